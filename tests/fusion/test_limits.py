"""Default limits of `fuse` and `maximize`, against pivots and quadrature, and after the caller's data change."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import maxpost as mp

TAILS = np.array([0.025, 0.975])
X = mp.Normal(5, 2).sample(10, 0)
T = np.linspace(0, 4, 8)
Z = 2 * np.exp(-T) + mp.Normal(0, 0.3).sample(8, 0)


def decay(a, b):
    return a * np.exp(-b * T)


def normal_loglik(mean, sd, x):
    return stats.norm.logpdf(x, mean, sd).sum()


def chances(values, log_density, limits):
    weights = np.exp(log_density - log_density.max())
    return [weights[np.broadcast_to(values, weights.shape) < limit].sum() / weights.sum() for limit in limits]


@pytest.mark.parametrize("noise", [0.3, None])
def test_a_curve_has_the_limits_of_the_sum_of_squares(noise):
    fit = mp.fuse(Z, decay, noise, start=[1, 1])
    least = fit.residuals @ fit.residuals
    rise = 0.09 * stats.chi2.ppf(0.95, 1) if noise else least * stats.f.ppf(0.95, 1, 6) / 6
    for b in fit.interval().loc["b"]:
        shape = decay(1, b)
        assert Z @ Z - (Z @ shape) ** 2 / (shape @ shape) - least == pytest.approx(rise, rel=1e-3)


def test_heavy_tailed_noise_has_pitmans_limits():
    grid = np.linspace(-20, 30, 20_001)
    limits = mp.fuse(X[:4], noise=mp.StudentT(3, 0, 2)).interval().iloc[0]
    assert_allclose(chances(grid, stats.t.logpdf(X[:4, None], 3, grid, 2).sum(axis=0), limits), TAILS, atol=0.002)


@pytest.mark.parametrize("count", [1, 3, 9, 101])
def test_a_median_covers_by_its_own_law(count):
    fit = mp.fuse(stats.laplace.ppf((np.arange(count) + 0.5) / count), noise=mp.Laplace(0, 1))
    beyond = stats.binom.sf(count // 2, count, stats.laplace.sf(fit.interval().iloc[0, 1]))
    assert 2 * beyond == pytest.approx(0.05, abs=0.013)


def test_under_a_prior_the_limits_are_the_posteriors():
    a, b = np.linspace(-1, 5, 600)[:, None], np.linspace(0.005, 12, 1200)
    density = stats.norm.logpdf(a, 2, 0.5) + stats.lognorm.logpdf(b, 0.7)
    density = density + sum(stats.norm.logpdf(z, a * np.exp(-b * t), 0.3) for z, t in zip(Z, T, strict=True))
    limits = mp.fuse(Z, decay, 0.3, {"a": mp.Normal(2, 0.5), "b": mp.LogNormal(0, 0.7)}, start=[1, 1]).interval()
    assert_allclose(chances(a, density, limits.loc["a"]), TAILS, atol=0.004)
    assert_allclose(chances(b, density, limits.loc["b"]), TAILS, atol=0.004)


@pytest.mark.parametrize("reading", [-0.001, -0.5, -1.1])
@pytest.mark.parametrize("size", [1, 60])
def test_from_a_bound_the_limit_is_that_of_the_normal_law_cut_there(reading, size):
    fit = mp.fuse(np.full(size, reading), np.eye(size), 1, bounds={f"x{place}": (0, None) for place in range(size)})
    assert_allclose(fit.interval(), [[0, stats.truncnorm.ppf(0.95, -reading, np.inf, reading)]] * size, rtol=0.005)


@pytest.mark.parametrize(
    ("spread", "bounds"), [(abs, {"s": (0, None)}), (float, None), (np.sqrt, {"s": (1e-6, None)}), (np.exp, None)]
)
def test_a_normal_likelihood_has_students_limits_however_its_spread_is_named(spread, bounds):
    limits = mp.maximize(lambda m, s: normal_loglik(m, spread(s), X), [1, 1], bounds).interval()
    # The modified root's own error at ten values is 1%.
    assert_allclose(limits.loc["m"] - X.mean(), stats.t.ppf(TAILS, 9) * stats.sem(X), rtol=0.015)
    lower, upper = np.sqrt(10 * X.var() / stats.chi2.isf(TAILS, 9))
    assert 0.9 * lower < spread(limits.loc["s", "lower"]) < lower
    assert spread(limits.loc["s", "upper"]) == pytest.approx(upper, rel=0.01)


def test_many_parameters_have_students_limits_for_few_evaluations():
    matrix, y, calls = np.random.default_rng(0).normal(size=(120, 30)), mp.Normal(0, 1).sample(120, 1), []

    def loglik(sd, **slopes):
        calls.append(1)
        return -120 * np.log(sd) - np.square(y - matrix @ list(slopes.values())).sum() / 2 / sd**2

    fit = mp.maximize(loglik, {"sd": 1} | {f"b{place}": 0 for place in range(30)})
    widths = np.diff(fit.interval())[1:, 0]
    assert len(calls) < 15 * 31**2  # a whole curvature at each step of each walk would take ten times as many
    variances = np.linalg.lstsq(matrix, y)[1] / 90 * np.linalg.inv(matrix.T @ matrix).diagonal()
    assert_allclose(widths, 2 * stats.t.ppf(0.975, 90) * np.sqrt(variances), rtol=0.02)  # Wald's are 15% short


def test_limits_and_draws_stay_within_the_bounds(tmp_path):
    fit = mp.maximize(lambda p: np.log(p) + 19 * np.log(1 - p), [0.5], {"p": (0, 1)})
    fit.save(tmp_path / "fit.json")
    for each in (fit, mp.load(tmp_path / "fit.json")):
        assert 0 < each.interval(0.999).iloc[0, 0] < each.interval().iloc[0, 0] < 0.05 < each.interval().iloc[0, 1] < 1
        assert each.sample(2000, seed=0)["p"].between(0, 1, "neither").all()
    none = mp.maximize(lambda p: 20 * np.log(1 - p), [0.5], {"p": (0, 1)})
    assert_allclose(none.interval().iloc[0], [0, 1 - 0.05 ** (1 / 20)], rtol=0.05)  # the plain profile's is 34% short


def test_a_function_that_fails_far_from_the_optimum_has_limits():
    def fussy(mean, sd):
        if sd < 1e-3:
            raise RuntimeError("the solver gave up")
        return normal_loglik(mean, sd, X)

    assert_allclose(
        mp.maximize(fussy, [5, 2]).interval(), mp.maximize(partial(normal_loglik, x=X), [5, 2]).interval(), rtol=1e-4
    )


def test_fits_made_in_a_loop_keep_their_own_data():
    samples, buffer, rebound, refilled = mp.Normal(5, 2).sample(30, 3).reshape(3, 10), np.empty(10), [], []
    for x in samples:
        buffer[:] = x
        rebound.append(mp.maximize(lambda mean, sd: normal_loglik(mean, sd, x), [5, 2]))  # noqa: B023
        refilled.append(mp.maximize(partial(normal_loglik, x=buffer), {"mean": 5, "sd": 2}))
    for own, *fits in zip(samples, rebound, refilled, strict=True):
        expected = mp.maximize(partial(normal_loglik, x=own), {"mean": 5, "sd": 2}).interval()
        for fit in fits:
            assert_allclose(fit.interval(), expected, rtol=1e-6)


def test_a_matrix_may_be_reused():
    matrix = np.column_stack([np.ones(8), T])
    fit, expected = (mp.fuse(Z, each, mp.StudentT(3, 0, 0.5)) for each in (matrix, matrix.copy()))
    matrix *= 2
    assert fit.interval().equals(expected.interval())


def test_a_change_that_no_snapshot_escapes_is_noted():
    held = {"t": T.copy()}
    # On its bound, `a` hides the change from the value at the estimate.
    fit = mp.fuse(-Z, lambda a: a * np.exp(-held["t"]), 1.0, start=[1], bounds={"a": (0, None)})
    held["t"] *= 2
    assert "changed" in fit.summary()
    assert "changed" in pickle.loads(pickle.dumps(fit)).summary()


@pytest.mark.parametrize("offset", [-1e-4, -3e-5, 3e-5, 1e-4])
@pytest.mark.parametrize("error", [-2, 2])
def test_a_knot_beside_a_reading_is_determined(offset, error):
    t = np.linspace(0, 10, 201)
    knot = t[100] + offset
    # Errors at right angles to the model's slopes leave the truth a local optimum.
    slopes = np.column_stack([t**0, t, np.maximum(t - knot, 0), t > knot])
    errors = np.where(np.arange(201) == 100, error, 0.0)
    errors -= slopes @ np.linalg.lstsq(slopes, errors)[0]
    z = slopes @ [1, 0.5, -2, 0] + errors
    fit = mp.fuse(z, lambda a, b, c, k: a + b * t + c * np.maximum(t - k, 0), 1.0, start=[1, 0.5, -2, knot])
    assert fit.chi2 <= errors @ errors + 1e-6
    assert fit.params["k"] == pytest.approx(knot, abs=fit.se["k"])


@pytest.mark.filterwarnings("ignore:The readings disagree")
@pytest.mark.parametrize("seed", range(2, 9))
def test_two_clusters_that_tie_on_a_few_readings_are_settled_on_all(seed):
    generator = np.random.default_rng(seed)
    t, tight, loose = generator.uniform(1, 2, 4000), generator.normal(0, 0.3, 4000), generator.normal(0, 1.5, 4000)
    z = np.where(np.arange(4000) < 1897, 20 * t + tight, -20 * t + loose)
    peaks = (
        optimize.minimize_scalar(lambda x: -stats.cauchy.logpdf(z - x * t).sum(), bounds=near).fun
        for near in ((19, 21), (-21, -19))
    )
    assert mp.fuse(z, t, mp.StudentT(1, 0, 1)).loglik == pytest.approx(-min(peaks), abs=1e-5)


def test_a_limit_that_reaches_a_bound_is_the_bound():
    for reading in np.linspace(0.11, 0.29, 10):
        assert mp.fuse([reading], noise=1, bounds={"x": (0.1, 0.3)}).interval().iloc[0].tolist() == [0.1, 0.3]


def test_an_update_keeps_the_long_tail_of_few_values(tmp_path):
    mp.maximize(partial(normal_loglik, x=X), {"mean": 5, "sd": 2}).save(tmp_path / "fit.json")
    first = mp.load(tmp_path / "fit.json")
    # With no news, the normal approximation alone would reach only to Wald's limit.
    updated = first.update(lambda mean, sd: 0.0)
    assert updated.interval().loc["sd", "upper"] == pytest.approx(
        np.sqrt(10 * X.var() / stats.chi2.ppf(0.025, 9)), rel=0.01
    )
    assert pickle.loads(pickle.dumps(updated)).interval().equals(updated.interval())


def test_an_update_is_tested_on_the_freedom_of_its_noise():
    # This is the two-sample t test, with the variance of the first sample alone.
    t = (X[4:].mean() - X[:4].mean()) / X[:4].std(ddof=1) / np.sqrt(1 / 4 + 1 / 6)
    assert mp.fuse(X[:4]).update(X[4:]).prior_conflict == pytest.approx(2 * stats.t.sf(abs(t), 3))
