"""A quick part of the coverage study, and that the study can fail."""

import sys
from pathlib import Path

import numpy as np
import pytest

import maxpost as mp

sys.path.insert(0, str(Path(__file__).parents[2]))
from benchmarks.coverage.harness import Situation, covers, situations, study

# Those that Wald's limits missed by most, with runs enough to tell.
QUICK = {
    "4 clusters of 20": 150,
    "robust, 30 rows, a skewed column, noise that grows with it": 150,
    '`"auto"`, 100 rows, 20 columns, 3 real effects': 60,
    '`"auto"`, logistic, 150 rows, 10 columns': 60,
    "a Laplace prior, gaussian, 30 rows, 10 columns": 40,
    "theta": 60,
    "negative binomial, 20 rows, theta estimated": 200,
    "prior conflict, logistic, 100 rows, 30 columns": 30,
}
CHANCE = 0.005


@pytest.mark.parametrize("title", QUICK)
def test_a_situation_holds(title):
    [situation] = (each for each in situations() if each.title == title)
    for rate in study(situation, QUICK[title]):
        assert rate.holds(CHANCE), rate


def test_an_interval_that_is_too_narrow_is_found_out():
    def run(rng):
        cluster = np.repeat(np.arange(4), 20)
        fit = mp.fit(cluster < 2, rng.normal(size=4)[cluster] + rng.normal(size=80), cluster=cluster)
        return {"treatment": covers(fit.interval(method="wald").iloc[1], 0)}

    [rate] = study(Situation("", "Wald's limits", run), 150)
    assert not rate.holds(CHANCE)
