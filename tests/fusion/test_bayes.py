from fractions import Fraction
from math import prod

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import maxpost as mp

PRIOR = {"ill": 0.01, "well": 0.99}


def test_a_screening_test():
    belief = mp.bayes(PRIOR, likelihood={"well": 0.05, "ill": 0.9})
    assert belief.posterior.to_dict() == pytest.approx({"ill": 0.009 / 0.0585, "well": 0.0495 / 0.0585})
    assert (belief.map, belief.mle, belief.evidence) == ("well", "ill", pytest.approx(0.0585))
    assert "'well'" in repr(belief)


@given(st.lists(st.tuples(*[st.integers(1, 200)] * 3), min_size=1, max_size=8))
def test_every_form_equals_exact_fractions(rows):
    joint = [
        Fraction(weight, 8) * prod(column) for weight, column in zip((1, 3, 4), zip(*rows, strict=True), strict=True)
    ]
    prior, table = pd.Series([1 / 8, 3 / 8, 1 / 2], list("abc")), pd.DataFrame(rows, columns=list("abc"))
    stepwise = prior
    for row in rows:
        stepwise = mp.bayes(stepwise, row)
    shuffled = table[list("cab")]
    forms = (rows, shuffled, shuffled.to_dict("list"), shuffled.to_dict("records"))
    for belief in (stepwise, mp.bayes(prior, log_likelihood=np.log(table)), *(mp.bayes(prior, f) for f in forms)):
        assert belief.posterior.to_numpy() == pytest.approx([float(part / sum(joint)) for part in joint], 1e-12)
    assert belief.evidence == pytest.approx(float(sum(joint)))


def test_a_hypothesis_that_underflowed_comes_back():
    belief = mp.bayes(PRIOR, {"ill": [0.001] * 1000, "well": [0.5] * 1000})
    assert belief.posterior["ill"] == 0
    assert belief.log_evidence == pytest.approx(np.log(0.99) + 1000 * np.log(0.5))
    assert belief.update({"ill": [0.5] * 1000, "well": [0.001] * 1000}).posterior["ill"] == pytest.approx(0.01)


def test_laws_and_data():
    belief = mp.bayes(None, {"fair": mp.Bernoulli(0.5), "bent": mp.Bernoulli(0.75)}, data=[1, 1, 0])
    assert belief.posterior["bent"] == pytest.approx(9 / 17)


def test_impossible_observations():
    with pytest.raises(mp.NoEstimateError, match="impossible"):
        mp.bayes({"a": 1, "b": 0}, {"a": 0, "b": 0.5})


@pytest.mark.parametrize(
    ("prior", "likelihood", "words"),
    [
        ({"a": 1, "b": 3}, {"a": 1, "b": 1}, "sums to 4"),
        ([1.5, -0.5], [1, 1], "negative"),
        (PRIOR, {"ill": 0.9, "Well": 0.1}, "'Well'"),
        (PRIOR, {"ill": -2.3, "well": -0.1}, "log_likelihood"),
        (PRIOR, {"ill": [0.9, 0.9], "well": [0.1]}, "same number"),
        (PRIOR, {"ill": np.nan, "well": 0.1}, "'ill'"),
        (PRIOR, [0.1, 0.2, 0.3], "has 3"),
        (PRIOR, {"ill": mp.Normal(0, 1), "well": mp.Normal(1, 1)}, "data="),
        (PRIOR, None, "either"),
        ({}, {}, "hypotheses"),
    ],
)
def test_bad_input(prior, likelihood, words):
    with pytest.raises(mp.InputError, match=words):
        mp.bayes(prior, likelihood)


@pytest.mark.parametrize(
    "prior", [mp.Counts({"a": 1, "b": 2}), mp.Logits({"a": 0, "b": np.log(2)}), {"a": 0.3333333333, "b": 2 / 3}]
)
def test_a_prior_is_read_as_the_information_measures_read_it(prior):
    assert mp.bayes(prior, {"a": 0.1, "b": 0.2}).posterior["a"] == pytest.approx(0.2)
