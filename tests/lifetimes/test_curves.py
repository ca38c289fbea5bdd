"""`quantile` and `survival` of families that take no censoring."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import maxpost as mp

X = np.linspace(-1, 1, 40)
TABLE = pd.DataFrame({"x": X, "y": 1.0 + np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(2 + X)))})
LAWS = {
    "gaussian": lambda fit, mean: stats.norm(mean, fit.sigma),
    "poisson": lambda fit, mean: stats.poisson(mean),
    "negative_binomial": lambda fit, mean: stats.nbinom(fit.theta, fit.theta / (fit.theta + mean)),
}


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.parametrize("family", LAWS)
def test_against_scipy(family):
    fit, new = mp.fit("y ~ x", TABLE, family=family), TABLE.iloc[[30, 5]]
    law, times = LAWS[family](fit, fit.predict(new)[:, None]), [-1, 3.5, 12, 30 if "_" in family else 90]
    survival = fit.survival(new, times)
    assert survival.index.tolist() == [(row, time) for row in (30, 5) for time in times]
    np.testing.assert_allclose(survival.estimate, law.sf(times).ravel(), rtol=1e-6)
    np.testing.assert_allclose(fit.quantile(new, [0.1, 0.9]).estimate, law.ppf([0.1, 0.9]).ravel())


def test_the_limits_of_a_gaussian_median_are_those_of_the_mean():
    fit = mp.fit("y ~ x", TABLE)
    np.testing.assert_allclose(fit.quantile(TABLE[:3], 0.5, level=0.8), fit.predict_interval(TABLE[:3], level=0.8))


def test_an_incomplete_row_and_a_fit_without_a_covariance():
    found = mp.fit("y ~ x", TABLE, family="weibull", cov=None).survival({"x": [0, np.nan]}, 5)
    assert found.isna().to_numpy().tolist() == [[False, True, True], [True, True, True]]


def test_times_may_be_durations():
    fit = mp.fit("y ~ x", TABLE, family="weibull")
    pd.testing.assert_frame_equal(fit.survival(TABLE[:2], pd.to_timedelta([36], "h")), fit.survival(TABLE[:2], 1.5))


@pytest.mark.parametrize(
    ("method", "points", "message"),
    [("quantile", 50, "between 0 and 1"), ("quantile", [], "one or more"), ("survival", [1, np.nan], "missing value")],
)
def test_refusals(method, points, message):
    with pytest.raises(mp.InputError, match=message):
        getattr(mp.fit("y ~ x", TABLE), method)(TABLE, points)
