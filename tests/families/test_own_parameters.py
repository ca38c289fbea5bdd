"""Student's df, beta's phi, Tweedie's power and the quasi dispersions: at their optimum, at a limit, and with none."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import maxpost as mp


def rows(n=100, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=n), rng.normal(size=n)


def best_of_many_starts(x, y, df):
    """By the EM algorithm, from lines through pairs of rows."""
    X, pairs = np.column_stack([np.ones(len(x)), x]), np.random.default_rng(0).permutation(len(x)).reshape(-1, 2)
    lines = np.linalg.solve(X[pairs], y[pairs, None])[..., 0]
    sigma = np.median(np.abs(y - lines @ X.T), axis=1, keepdims=True)
    for _ in range(200):
        weights = (df + 1) / (df + ((y - lines @ X.T) / sigma) ** 2)
        lines = np.linalg.solve(X.T * weights[:, None] @ X, (weights * y @ X)[..., None])[..., 0]
        sigma = np.sqrt(np.average((y - lines @ X.T) ** 2, axis=1, weights=weights, keepdims=True))
    return stats.t.logpdf(y, df, lines @ X.T, sigma).sum(axis=1).max()


@pytest.mark.parametrize("outliers", ["far in x", "on a crossing line"])
def test_student_finds_the_best_of_several_modes(outliers):
    _, x, noise = rows(60)
    y = x + noise / 5
    if outliers == "far in x":
        x[:12], y[:12] = x[:12] + 10, y[:12] - 5
    else:
        y[:20] *= -1
    fit = mp.fit(x, y, family="student_t", df=1)
    assert fit.loglik == pytest.approx(best_of_many_starts(x, y, 1), abs=1e-6)
    assert mp.fit(x, y, family="student_t").params["x0"] == pytest.approx(1, abs=0.15)


def test_student_tells_of_a_second_mode_that_is_as_good():
    _, x, noise = rows(30)
    y = x + noise / 10
    with pytest.warns(mp.FitWarning, match="second optimum .* 'x0' is"):
        fit = mp.fit(np.r_[x, x], np.r_[y, -y], family="student_t", df=0.5)
    assert abs(fit.params["x0"]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("tied", "df"), [(40, None), (60, None), (60, 1), (90, 4)])
def test_exact_ties_leave_student_no_estimate_until_df_is_stated(tied, df):
    _, x, noise = rows()
    y = 1 + x + noise * (np.arange(100) >= tied)
    with pytest.raises(mp.NoEstimateError, match=f"passes through {tied} of the 100 rows") as error:
        mp.fit(x, y, family="student_t", df=df)
    enough = float(re.search(r"df=(\d+)", str(error.value))[1])
    assert mp.fit(x, y, family="student_t", df=enough).sigma > 0.1


def test_student_tells_of_ties_that_its_optimum_leaves_aside():
    _, x, noise = rows()
    with pytest.warns(mp.FitWarning, match="36% of the rows .* no bound"):
        fit = mp.fit(x, np.where(np.arange(100) < 36, -9, 5 + x + noise / 10), family="student_t", df=0.5)
    np.testing.assert_allclose(fit.params, [5, 1], atol=0.05)


@pytest.mark.parametrize(("family", "link"), [("student_t", np.asarray), ("beta", expit)])
def test_responses_on_the_curve_leave_no_scale(family, link):
    x = rows()[1]
    with pytest.raises(mp.NoEstimateError, match="passes through") as error:
        mp.fit(x, link(x), family=family)
    exact = mp.fit(x, link(x), family=re.search(r"family='(\w+)'", str(error.value))[1])
    np.testing.assert_allclose(exact.params, [0, 1], atol=1e-9)


def test_light_tails_give_the_normal_fit_with_a_note():
    rng, x, _ = rows()
    y = x + rng.uniform(size=100)
    with pytest.warns(mp.FitWarning, match="df is infinite"):
        fit = mp.fit(x, y, family="student_t")
    normal = mp.fit(x, y)
    np.testing.assert_allclose([*fit.params, fit.loglik], [*normal.params, normal.loglik])
    assert (fit.df, fit.auxiliary.upper["df"]) == (np.inf, np.inf)
    assert 5 < fit.auxiliary.lower["df"] < 50


def test_a_prior_on_df_keeps_it_finite():
    rng, x, z = rows()
    prior = {"log(df)": mp.Normal(3, 1), "*": "auto"}
    assert 20 < mp.fit(np.c_[x, z], x + rng.uniform(size=100), family="student_t", prior=prior).df < 200


@pytest.mark.parametrize("value", [0, 1, 35])
def test_a_beta_response_lies_strictly_inside(value):
    rng, x, _ = rows()
    y = np.r_[rng.beta(2, 3, 99), value]
    with pytest.raises(mp.InputError, match=f"is {value} in row 99.*quasibinomial"):
        mp.fit(x, y, family="beta")
    assert mp.fit(x, y.clip(0, 1), family="quasibinomial").params["Intercept"] == pytest.approx(-0.4, abs=0.2)


def test_beta_keeps_its_digits_where_phi_is_vast():
    _, x, noise = rows()
    y = expit(x) + 1e-7 * noise * np.sqrt(expit(x) * expit(-x))
    assert mp.fit(x, y, family="beta").phi == pytest.approx(1e14 / np.mean(noise**2), rel=0.05)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_quasi_family_scales_the_errors_by_pearsons_dispersion(family):
    rng, x, noise = rows()
    options = {"trials": np.full(100, 20)} if family == "binomial" else {}
    y = rng.binomial(20, expit(x + noise - 1))
    with pytest.warns(mp.FitWarning, match="overdispersed"):
        own = mp.fit(x, y, family=family, **options)
    quasi, mean = mp.fit(x, y, family=f"quasi{family}", **options), own.predict(x)
    pearson = np.sum((y - 20 * mean) ** 2 / (20 * mean * (1 - mean)) if options else (y - mean) ** 2 / mean)
    assert quasi.dispersion == pytest.approx(pearson / 98)
    np.testing.assert_allclose([quasi.params, quasi.se], [own.params, own.se * np.sqrt(pearson / 98)])
    assert np.isnan([quasi.loglik, quasi.aic, quasi.bic]).all()


def amounts(seed=0):
    rng, x, _ = rows(150, seed)
    mean = np.exp(1 + x / 2)
    return x, rng.gamma(rng.poisson(mean**0.6 / 1.2) * 1.5, 0.8 * mean**0.4)


def tweedie_loss(x, y, intercept, slope, log_dispersion, power):
    mean, numbers = np.exp(intercept + slope * x), np.arange(1, 40)[:, None]
    count, shape = mean ** (2 - power) / (np.exp(log_dispersion) * (2 - power)), (2 - power) / (power - 1)
    terms = stats.poisson.logpmf(numbers, count) + stats.gamma.logpdf(
        y + (y == 0), numbers * shape, 0, mean / count / shape
    )
    return -np.where(y == 0, -count, logsumexp(terms, axis=0)).sum()


def test_the_power_is_that_of_the_joint_maximum():
    x, y = amounts()
    fit = mp.fit(x, y, family="tweedie")
    best = optimize.minimize(
        lambda at: tweedie_loss(x, y, *at), [*fit.params, np.log(fit.dispersion), 1.45], method="SLSQP", tol=1e-11
    )
    np.testing.assert_allclose([*fit.params, fit.power, fit.loglik], [*best.x[[0, 1, 3]], -best.fun], atol=2e-5)
    slopes = lambda at: optimize.approx_fprime(at, lambda own: tweedie_loss(x, y, *own), 1e-5)  # noqa: E731
    errors = np.sqrt(np.linalg.inv(optimize.approx_fprime(best.x, slopes, 1e-4)).diagonal())
    assert fit.auxiliary.se["power"] == pytest.approx(errors[3], rel=0.02)
    stated = mp.fit(x, y, family="tweedie", power=fit.power)
    np.testing.assert_allclose([*fit.se, fit.dispersion, fit.aic], [*stated.se, stated.dispersion, stated.aic + 2])
    assert mp.fit(x, y, family="tweedie", dispersion=np.exp(best.x[2])).power == pytest.approx(fit.power, abs=1e-4)
    assert mp.fit("y ~ x", {"x": x, "y": y}, family="tweedie", scale="~ 1").power == pytest.approx(fit.power, abs=1e-6)


@pytest.mark.parametrize(("power", "family"), [(1.01, "quasipoisson"), (1.99, "gamma")])
def test_a_power_at_an_end_of_its_range_has_a_note(power, family):
    rng, x, _ = rows(300)
    y = rng.poisson(np.exp(x)) if power < 1.5 else rng.wald(np.exp(x), 5)
    with pytest.warns(mp.FitWarning, match=f"held at {power}.*family='{family}'"):
        fit = mp.fit(x, y, family="tweedie")
    assert fit.power == power
    assert fit.auxiliary.lower["power"] <= power <= fit.auxiliary.upper["power"]
    np.testing.assert_allclose(fit.params, mp.fit(x, y, family=family).params, atol=0.01)


def test_a_power_at_an_end_has_limits_beside_groups_too():
    rng, x, _ = rows(120)
    table = {"x": x, "g": np.arange(120) % 8, "y": rng.wald(np.exp(x + np.arange(120) % 8 / 8), 5)}
    with pytest.warns(mp.FitWarning, match="held at 1.99"):
        fit = mp.fit("y ~ x + (1 | g)", table, family="tweedie")
    assert 1.5 < fit.auxiliary.lower["power"] < 1.99


@pytest.mark.filterwarnings("ignore:.*df is infinite")
@pytest.mark.parametrize("family", ["student_t", "beta", "inverse_gaussian"])
def test_a_lasso_on_more_columns_than_rows_keeps_its_scale(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 60))
    y = 2 * X[:, 0] + rng.standard_t(3, 40)
    y = {"student_t": y, "beta": expit(y / 3), "inverse_gaussian": np.exp(y / 5)}[family]
    kept = mp.path(X, y, family=family, steps=5, ratio=0.3).params.iloc[-1] != 0
    assert kept["x0"]
    assert kept.sum() < 20
    assert 1e-3 < mp.fit(X, y, family=family, prior="auto(laplace)").auxiliary.estimate.iloc[0] < 1e3


@settings(max_examples=5)
@given(st.sampled_from(["student_t", "tweedie", "inverse_gaussian"]), st.integers(-8, 8), st.integers(0, 99))
def test_units_and_row_order_do_not_matter(family, exponent, seed):
    (x, y), unit, order = amounts(), 10.0**exponent, np.random.default_rng(seed).permutation(150)
    y = y + (family != "tweedie") * np.exp(x)
    fit, other = mp.fit(x, y, family=family), mp.fit(x[order] / unit + 5 / unit, y[order] * unit, family=family)
    np.testing.assert_allclose([fit.df or 0, fit.power or 0], [other.df or 0, other.power or 0], rtol=1e-6)
    expected = fit.quantile(x[:3], [0.9])
    pd.testing.assert_frame_equal(other.quantile((x[:3] + 5) / unit, [0.9]) / unit, expected, rtol=1e-4)
