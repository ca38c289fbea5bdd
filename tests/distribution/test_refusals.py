"""Data without an estimate, and bad arguments. Each error names its cause, and its remedy gives a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy import inf

import maxpost as mp

TWO_SIDED = [
    "normal",
    "lognormal",
    "student_t",
    "laplace",
    "logistic",
    "gumbel",
    "gamma",
    "weibull",
    "loglogistic",
    "beta",
]
PATTERNS = {
    "constant": [0.3, 0.3, 0.3],
    "nothing shows the spread": mp.Censored([0.1, 0.2, 0.3], [0.4, 0.5, 0.35]),
    "every exact value": mp.Censored([0.3, 0.45, 0.7, 0.9], [inf, inf, inf, 0.9]),
    "every interval": mp.Censored([0.1, 0.2], [0.2, 0.3]),
    "right-censored": mp.Censored([0.1, 0.5], inf),
    "left-censored": mp.Censored(-inf, [0.1, 0.5]),
    # Those inspected early had failed and those inspected late had not, so the law spreads out for ever.
    "keeps improving": mp.Censored([-inf, -inf, 0.6, 0.7], [0.1, 0.2, inf, inf]),
    # One inspection shows one probability, which many laws give.
    "No estimate": mp.Censored([-inf, -inf, 0.5], [0.5, 0.5, inf]),
}


@pytest.mark.parametrize("name", TWO_SIDED)
@pytest.mark.parametrize("cause", PATTERNS)
def test_patterns_without_an_estimate(name, cause):
    with pytest.raises(mp.NoEstimateError, match=cause) as caught:
        mp.fit_distribution(PATTERNS[cause], name)
    assert caught.value.columns


@pytest.mark.parametrize("name", ["exponential", "poisson", "negative_binomial"])
def test_only_lower_limits(name):
    with pytest.raises(mp.NoEstimateError, match="right-censored"):
        mp.fit_distribution(mp.Censored([1, 5], inf), name)


@pytest.mark.parametrize("name", ["normal", "laplace", "gumbel", "student_t"])
def test_a_fixed_parameter_that_does_not_help(name):
    location, scale = list(mp.laws.LAWS[name].domains)[-2:]
    with pytest.raises(mp.NoEstimateError, match="constant"):
        mp.fit_distribution([3, 3, 3], name, fixed={location: 3})
    with pytest.raises(mp.NoEstimateError, match="right-censored"):
        mp.fit_distribution(mp.Censored([1, 2], inf), name, fixed={scale: 1})


def test_the_only_failure_is_the_longest_time():
    data = mp.Censored([300, 450, 700, 900], [inf, inf, inf, 900])
    with pytest.raises(mp.NoEstimateError, match="fixed=") as caught:
        mp.fit_distribution(data, "weibull")
    assert caught.value.columns == ["shape"]
    assert mp.fit_distribution(data, "exponential").law.rate == pytest.approx(1 / 2350)
    assert mp.fit_distribution(data, "weibull", fixed={"shape": 1}).law.scale == pytest.approx(2350)
    assert 2 < mp.fit_distribution(data, "weibull", prior={"shape": mp.LogNormal(0.7, 1)}).law.shape < 10


def test_a_prior_that_is_too_weak():
    with pytest.raises(mp.NoEstimateError, match="too weak"):
        mp.fit_distribution([3, 3, 3, 3], "normal", prior={"sd": mp.Gamma(2, 1)})
    fit = mp.fit_distribution([3, 3, 3, 3], "normal", prior={"sd": mp.LogNormal(0, 1)})
    assert fit.law.sd == pytest.approx(np.exp(-5))


@pytest.mark.parametrize("name", ["weibull", "gamma", "loglogistic", "lognormal", "beta"])
def test_zeros(name):
    x = np.array([0, 0, 1.5, 2, 3.5, 5]) / 10
    with pytest.raises(mp.NoEstimateError, match=r"zeros.*row 0 is 0 \(with 1 more"):
        mp.fit_distribution(x, name)
    assert np.isfinite(mp.fit_distribution(mp.Censored(x, np.maximum(x, 0.01)), name).se).all()


def test_the_exponential_law_allows_zeros():
    assert mp.fit_distribution([0, 0, 1.5, 2, 3.5, 5], "exponential").law.rate == pytest.approx(0.5)
    assert mp.fit_distribution(mp.Censored([0, 4], [0, inf]), "exponential").law.rate == pytest.approx(0.25)
    with pytest.raises(mp.NoEstimateError, match="every value is 0"):
        mp.fit_distribution([0, 0], "exponential")
    assert mp.fit_distribution([0, 0], "exponential", prior=mp.Gamma(1, 1)).law.rate == pytest.approx(2)


@pytest.mark.parametrize("name", ["normal", "logistic", "lognormal", "weibull", "gamma"])
def test_a_truncated_tail_heavier_than_the_law_can_give(name):
    x = np.exp(mp.Weibull(0.7, 0.5).quantile(np.linspace(0.01, 0.99, 50)))
    with pytest.raises(mp.NoEstimateError, match="truncation"):
        mp.fit_distribution(x, name, truncation=(1, None))


def test_counts_without_an_estimate():
    with pytest.raises(mp.NoEstimateError, match="every value is 1"):
        mp.fit_distribution([1, 1, 1], "poisson", truncation=(1, None))
    with pytest.raises(mp.NoEstimateError, match="every value is 0"):
        mp.fit_distribution([0, 0, 0], "negative_binomial")
    with pytest.raises(mp.NoEstimateError, match="theta falls"):
        mp.fit_distribution([1] * 30 + [2, 2, 3, 40, 300], "negative_binomial", truncation=(1, None))


def test_student_t_collapses_onto_a_repeated_value():
    x = np.append(np.zeros(30), mp.StudentT(3, 0, 1).sample(10, 0))
    with pytest.raises(mp.NoEstimateError, match="collapses"):
        mp.fit_distribution(x, "student_t")
    assert mp.fit_distribution(x, "student_t", fixed={"df": 5}).law.scale > 0


@pytest.mark.parametrize(
    ("x", "law", "options", "message"),
    [
        ([], "normal", {}, "empty"),
        ([1, np.nan, 2], "normal", {}, "row 1 is nan"),
        (pd.Series([1, None, 2], dtype="Int64"), "normal", {}, "dropna"),
        (np.ma.masked_equal([1, -999, 2], -999), "normal", {}, "row 1"),
        ([5, 1, inf], "normal", {"weights": [0, 1, 1]}, "row 2 is inf"),
        (["1", "2"], "normal", {}, "text"),
        (pd.Series(["1", "2"]), "normal", {}, "text"),
        (np.array([1, 2], "timedelta64[D]"), "normal", {}, "not times"),
        (np.ones((3, 2)), "normal", {}, "Censored"),
        ({"a": 1}, "normal", {}, "real numbers"),
        ([1j, 2], "normal", {}, "real numbers"),
        ([1, -2, -3], "gamma", {}, r"from 0 up, but row 1 is -2 \(with 1 more"),
        ([0.5, 50], "beta", {}, "from 0 to 1"),
        ([1, 2.5], "poisson", {}, "whole numbers"),
        ([1, 2], "bernoulli", {}, "row 1 is 2"),
        (mp.Censored([1, -inf], [1, 0]), "weibull", {}, "no value where row 1"),
        (mp.Censored([1, 2.2], [1, 2.8]), "poisson", {}, "no value where row 1"),
        ([1, 2], "wiebull", {}, "Did you mean 'weibull'"),
        ([1, 2], mp.Normal(0, 1), {}, "'normal'"),
        ([1, 2], None, {}, "Choose from"),
        ([1, 2], "normal", {"weights": [1, -1]}, r"weights\[1\] is -1"),
        ([1, 2], "normal", {"weights": [1, np.nan]}, r"weights\[1\] is nan"),
        ([1, 2], "normal", {"weights": [0, 0]}, "add up to 0"),
        ([1, 2], "normal", {"weights": [1]}, "each of the 2 rows"),
        ([1, 2], "normal", {"fixed": {"sigma": 1}}, "'mean', 'sd'"),
        ([1, 2], "normal", {"fixed": {"sd": 0}}, "above 0"),
        ([1, 2], "normal", {"fixed": [1]}, "dict"),
        ([1, 2], "normal", {"fixed": {"sd": 1}, "prior": {"sd": mp.Gamma(2, 1)}}, "sd is fixed"),
        ([1, 2], "normal", {"prior": {"maen": mp.Normal(0, 1)}}, "Did you mean 'mean'"),
        ([1, 2], "normal", {"prior": "auto"}, "mp.fit"),
        ([1, 2], "normal", {"truncation": 0}, "pair"),
        ([1, 2], "normal", {"truncation": (3, 0)}, "no room"),
        ([1, 2], "normal", {"truncation": (1.5, None)}, "outside the truncation, but row 0 is 1"),
        ([1, 2], "normal", {"truncation": ([0, 0, 0], None)}, "must match"),
        ([1, 2], "normal", {"fixed": {"mean": 0, "sd": 1e-200}}, "probability 0"),
    ],
)
def test_bad_input(x, law, options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit_distribution(x, law, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mp.Censored([1, 5], [2, 3]), "row 1"),
        (lambda: mp.Censored([inf], [inf]), "open"),
        (lambda: mp.Censored([1, 2], [3]), "must match"),
        (lambda: mp.Censored.right([1, 2], [1, 2]), "status == 2"),
        (lambda: mp.Censored.right([1, np.nan], [1, 1]), r"times\[1\]"),
    ],
)
def test_bad_intervals(make, message):
    with pytest.raises(mp.InputError, match=message):
        make()
