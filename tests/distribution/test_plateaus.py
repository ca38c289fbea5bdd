"""Truncation can leave a likelihood that stays level while a parameter runs to the end of its range."""

import numpy as np
import pytest
from scipy import optimize, stats

import maxpost as mp


def test_limits_beside_a_plateau_nest_and_take_weights_as_counts():
    values, counts, cut = [0.36, 0.4, 0.367, 0.109, 0.372], [1, 1, 2, 1, 1], (0.1089, None)
    weighted = mp.fit_distribution(values, "beta", weights=counts, truncation=cut)
    repeated = mp.fit_distribution(np.repeat(values, counts)[::-1], "beta", truncation=cut)
    assert weighted.interval().to_numpy() == pytest.approx(repeated.interval().to_numpy(), rel=1e-3)
    lower = [weighted.interval(level).lower["b"] for level in (0.5, 0.8, 0.95, 0.99)]
    assert lower == sorted(lower, reverse=True)


def test_a_walk_that_is_lost_keeps_the_ground_that_it_covered():
    values = [2, 0, 10, -1, 3, 2, 1, 3, -1, 5, 2, 1, 0, 4, 1, -2, -2, 3, 3, -1]
    counts = [1, 1, 1, 2, 1, 1, 1, 1, 2, 2, 2, 2, 2, 1, 2, 2, 1, 1, 2, 2]
    options = {"weights": counts, "truncation": (-2, None), "prior": {"df": mp.LogNormal(np.log(4), 0.5)}}
    fit = mp.fit_distribution(values, "student_t", **options)
    far = mp.fit_distribution(values, "student_t", fixed={"loc": -6}, **options)
    assert fit.loglik - far.loglik < 1.92  # so the plain likelihood ratio allows it
    assert fit.interval().lower["loc"] < -6


def test_a_limit_past_the_largest_float_is_infinite():
    one_failure = mp.Censored.right([1] + [100] * 1000, observed=[1] + [0] * 1000)
    assert mp.fit_distribution(one_failure, "weibull").interval().upper["scale"] == np.inf


def test_a_law_that_collapses_onto_the_last_digit_does_not_hide_the_peak():
    values = [0.6550326382784856, -1.077452272806115, 1.1012468790485321, 0.6919972649460273, 1.2443822617654827]
    ceiling = 1.5963768740808346
    fit = mp.fit_distribution(values, "student_t", truncation=(None, ceiling))
    peak = optimize.minimize(
        lambda x: len(values) * stats.t.logcdf(ceiling, *x) - stats.t.logpdf(values, *x).sum(),
        [1, 1, 0.5],
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-12},
    )
    assert fit.params.to_numpy() == pytest.approx(peak.x, rel=1e-5)


def test_a_truncated_laplace_law_that_can_collapse_has_no_estimate():
    one_value = mp.Censored.right([-0.196, -0.196], observed=[0, 1])
    with pytest.raises(mp.NoEstimateError, match="nothing shows the spread"):
        mp.fit_distribution(one_value, "laplace", truncation=(None, 0.533), prior={"loc": mp.Normal(4, 400)})
