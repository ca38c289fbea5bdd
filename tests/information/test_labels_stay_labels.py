"""Values that repeat well are counted wherever the call asks for counts."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

import maxpost as mp

GENERATOR = np.random.default_rng(0)
COIN = GENERATOR.integers(0, 2, 200)
CODES, GRADES = GENERATOR.integers(0, 50, 200), GENERATOR.integers(0, 15, 200) / 2


@pytest.mark.parametrize("y", [CODES, GRADES])
def test_conditional_entropy_counts_y_as_entropy_does(y):
    table = pd.crosstab(COIN, y).to_numpy()
    assert mp.conditional_entropy(y, given=COIN) == pytest.approx(entropy(table.ravel()) - entropy(table.sum(axis=1)))


def test_a_method_for_counts_takes_grades_as_labels():
    table = pd.crosstab(COIN, GRADES).to_numpy()
    plugin = entropy(table.sum(axis=0)) + entropy(table.sum(axis=1)) - entropy(table.ravel())
    correction = (np.count_nonzero(table) - sum(table.shape) + 1) / 400
    assert mp.mutual_information(GRADES, COIN, method="miller_madow") == pytest.approx(plugin - correction)
    halves = GRADES[:100], GRADES[100:]
    as_text = mp.kl(*(mp.Samples(half.astype(str)) for half in halves), method="shrinkage")
    assert mp.kl(*map(mp.Samples, halves), method="shrinkage") == pytest.approx(as_text)
