"""Counts, sensors and a scale for each reading, against the same likelihoods written out."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import maxpost as mp

X = np.linspace(0, 10, 40)
TRUTH = {"signal": 12.0, "centre": 5.0, "width": 0.8, "level": 1.5}
SENSORS = np.repeat(["b", "a", "c"], [12, 20, 8])


def peak(x, signal, centre, width, level):
    return level + signal * np.exp(-(((x - centre) / width) ** 2) / 2)


COUNTS = np.random.default_rng(0).poisson(peak(X, **TRUTH))
SCATTER = np.random.default_rng(0).normal(size=40) * np.repeat([0.1, 1, 3], [12, 20, 8])


def lowest(loss, start):
    return optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-10, "maxfev": 9999})


@pytest.mark.parametrize("start", [list(TRUTH.values()), [1, 4, 2, 0], [500, 6, 1, -3]])
def test_a_histogram_has_the_maximum_of_poissons_likelihood(start):
    fit = mp.fuse(COUNTS, peak, "poisson", x=X, start=start)
    written = mp.maximize(lambda **named: stats.poisson.logpmf(COUNTS, peak(X, **named)).sum(), TRUTH)
    assert fit.loglik == pytest.approx(written.loglik, abs=1e-9)
    assert_allclose(fit.table().iloc[:, :2], written.table().iloc[:, :2], rtol=1e-4)
    assert_allclose(fit.interval(method="profile"), written.interval(method="profile"), rtol=1e-5)
    assert fit.chi2 == pytest.approx(2 * (stats.poisson.logpmf(COUNTS, COUNTS).sum() - fit.loglik))
    assert fit.fitted.sum() == pytest.approx(COUNTS.sum())  # least squares loses about one count a bin


@pytest.mark.filterwarnings("ignore::maxpost.FitWarning")
@pytest.mark.parametrize("information", ["observed", "expected"])
def test_a_log_linear_curve_is_a_poisson_regression(information):
    fit = mp.fuse(COUNTS, lambda x, a, b: np.exp(a + b * x), "poisson", x=X, start=[0, 0], information=information)
    regression = mp.fit("y ~ x", pd.DataFrame({"y": COUNTS, "x": X}), family="poisson")
    assert_allclose(fit.cov, regression.cov, rtol=1e-4)  # second differences keep a third of the digits
    assert mp.compare({"curve": fit, "regression": regression}).delta_aic.max() < 1e-6


@pytest.mark.parametrize("size", [1, 10**9])
def test_counts_of_one_rate(size):
    counts = np.random.default_rng(0).poisson(2 * size, 7)
    fit = mp.fuse(counts, noise="poisson")
    assert (fit.params["x"], fit.se["x"]) == pytest.approx((counts.mean(), np.sqrt(counts.mean() / 7)), rel=1e-9)


def test_no_count_at_all_has_the_rule_of_three():
    assert mp.fuse(np.zeros(10), noise="poisson").interval().iloc[0].tolist() == pytest.approx([0, 0.3], rel=0.01)


@pytest.mark.filterwarnings("ignore::maxpost.FitWarning")
def test_a_far_count_counts_in_full():
    counts = np.bincount([18, 19, 19, 20, 20, 20, 20, 21, 21, 22] * 40 + [39], minlength=80)
    x = np.arange(80.0)
    fit = mp.fuse(counts, peak, "poisson", x=x, start=[100, 20, 1], fixed={"level": 0})
    values = np.repeat(x, counts)
    assert fit.fitted[39] < 1e-30
    assert fit.params[["centre", "width"]].tolist() == pytest.approx([values.mean(), values.std()], rel=1e-7)


@pytest.mark.filterwarnings("ignore::maxpost.FitWarning")
@settings(max_examples=12)
@given(st.integers(0, 2**31), st.sampled_from([0.3, 3, 300]))
def test_templates_are_the_fixed_point_of_em(seed, size):
    generator = np.random.default_rng(seed)
    templates = generator.random((30, 3)) ** 4
    counts, amounts = generator.poisson(templates @ [size, 0, 2 * size]), np.ones(3)
    fit = mp.fuse(counts, templates, "poisson", bounds=dict.fromkeys(["x0", "x1", "x2"], (0, None)))
    for _ in range(3000):
        amounts *= counts / (templates @ amounts) @ templates / templates.sum(axis=0)
    assert -1e-6 < fit.loglik - stats.poisson.logpmf(counts, templates @ amounts).sum() < 1e-2


def test_a_negative_expectation_is_refused_and_a_bound_mends_it():
    counts = np.random.default_rng(0).poisson(peak(X, **TRUTH | {"level": 0}))
    with pytest.raises(mp.NoEstimateError, match="fewer than 0 counts"):
        mp.fuse(counts, peak, "poisson", x=X, start=TRUTH)
    fit = mp.fuse(counts, peak, "poisson", x=X, start=TRUTH, bounds={"level": (0, None)})
    assert fit.params["level"] == 0
    band = fit.predict_interval([0.0])
    assert 0 <= band.lower[0] < 0.01 < band.upper[0] < 0.3


@pytest.mark.filterwarnings("ignore::maxpost.FitWarning")
@pytest.mark.parametrize("rate", [0.2, 2])
def test_the_deviance_of_sparse_bins_is_tested_at_its_level(rate):
    generator = np.random.default_rng(0)
    pvalues = np.array([mp.fuse(generator.poisson(rate, 300), noise="poisson").chi2_pvalue for _ in range(200)])
    assert np.mean(pvalues < 0.2) == pytest.approx(0.2, abs=0.07)  # by χ² on 299 df, 0 and 0.85


def test_a_peak_that_the_model_lacks_is_warned_of():
    with pytest.warns(mp.FitWarning, match="Poisson's law allows"):
        mp.fuse(COUNTS, noise="poisson")


@pytest.mark.parametrize("model", [np.vander(X, 2), lambda x0, x1: x0 * X + x1], ids=["matrix", "function"])
def test_each_sensor_gets_its_own_noise(model):
    z, masks = 2 * X + 1 + SCATTER, [label == SENSORS for label in "abc"]
    fit = mp.fuse(z, model, start={"x0": 0, "x1": 0}, sensors=SENSORS)

    def loss(p):
        return -stats.norm.logpdf(z, p[0] * X + p[1], np.exp(p[2:]) @ masks).sum()

    best = optimize.minimize(loss, [2, 1, 0, -2, 1], tol=1e-10)
    assert (fit.loglik, fit.effective_parameters) == (pytest.approx(-best.fun, abs=1e-7), 5)
    assert_allclose(fit.params, best.x[:2], rtol=1e-5)
    # The precise sensor settles most of the line, and loses most of two degrees of freedom.
    assert_allclose(fit.noise / np.exp(best.x[2:]), np.sqrt([20 / 20, 12 / 10.2, 8 / 8]), rtol=0.02)
    assert list(fit.auxiliary.index) == ["noise[a]", "noise[b]", "noise[c]"]


def test_two_sensors_have_the_limits_of_behrens_and_fisher():
    z, grid = 5 + SCATTER[7:17] * np.repeat([5, 1], 5), np.linspace(-5, 15, 40_001)
    density = np.prod([stats.t.pdf(grid, 4, part.mean(), stats.sem(part)) for part in (z[:5], z[5:])], axis=0)
    limits = mp.fuse(z, sensors=np.arange(10) // 5).interval().iloc[0]
    assert_allclose(np.interp(limits, grid, density.cumsum() / density.sum()), [0.025, 0.975], atol=0.005)


def test_of_two_sensors_that_disagree_the_better_mode_wins():
    z = np.r_[SCATTER[12:32], 20 + SCATTER[:12] / 100]
    assert mp.fuse(z, sensors=np.arange(32) < 20).params["x"] == pytest.approx(z[20:].mean(), abs=1e-5)


@pytest.mark.parametrize("z", [[1.0, 2, 3, 2.5], [1.0, 2, 3, 2.5, 2.5]])
def test_a_sensor_that_can_be_fitted_exactly_is_named(z):
    with pytest.raises(mp.NoEstimateError, match="sensor 'b' exactly"):
        mp.fuse(z, sensors=list("aaabb")[: len(z)])


@pytest.mark.filterwarnings("ignore::maxpost.FitWarning")
@pytest.mark.parametrize("law", [mp.StudentT(3, 0, 1), mp.Laplace(0.2, 2), mp.Gumbel(0, 1), mp.Normal(1, 2)], ids=repr)
@pytest.mark.parametrize("model", [np.vander(X, 2), lambda x0, x1: x0 * X + x1], ids=["matrix", "function"])
def test_a_law_with_a_scale_for_each_reading(model, law):
    scale = np.geomspace(0.1, 3, 40)
    z = 2 * X + 1 + scale * law.sample(40, 0)
    fit = mp.fuse(z, model, law, start={"x0": 0, "x1": 0}, scale=scale)
    best = lowest(lambda p: np.log(scale).sum() - law.logpdf((z - p[0] * X - p[1]) / scale).sum(), [2, 1])
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)
    divided = (lambda x0, x1: model(x0, x1) / scale) if callable(model) else model / scale[:, None]
    divided = mp.fuse(z / scale, divided, law, start={"x0": 0, "x1": 0})
    assert_allclose(fit.table(), divided.table(), rtol=1e-3)
    assert fit.chi2_pvalue == pytest.approx(divided.chi2_pvalue, rel=1e-4)


def test_relative_noise_gives_the_errors_of_curve_fit():
    scale = np.geomspace(0.1, 3, 40)
    z = peak(X, **TRUTH) + scale * SCATTER[::-1] / 9
    fit = mp.fuse(z, peak, x=X, start=TRUTH, scale=scale)
    best, cov = optimize.curve_fit(peak, X, z, list(TRUTH.values()), scale, xtol=1e-14, ftol=1e-14)
    assert_allclose([fit.params, fit.se], [best, np.sqrt(cov.diagonal())], rtol=1e-5)
    sd = np.sqrt(np.mean(np.square(fit.residuals / scale)))
    assert fit.loglik == pytest.approx(stats.norm.logpdf(fit.residuals, 0, sd * scale).sum())
    with pytest.raises(mp.InputError, match="with scale="):
        fit.update(z, x=X)


MISTAKES = {
    r"z\[1\] is 2.5.*raw counts": lambda: mp.fuse([1, 2.5], noise="poisson"),
    r"z\[0\] is -1": lambda: mp.fuse([-1, 2], noise="poisson"),
    "exposure in the model": lambda: mp.fuse([1, 2], noise="poisson", scale=2),
    "leave out noise": lambda: mp.fuse(X, noise=1, sensors=SENSORS),
    "a label for each": lambda: mp.fuse(X, sensors=["a"]),
    r"sensors\[1\] is missing": lambda: mp.fuse([1, 2, 3], sensors=["a", None, "a"]),
    r"scale\[0\] is 0": lambda: mp.fuse(X, scale=X),
    r"scale has shape \(2,\)": lambda: mp.fuse(X, scale=[1, 2]),
}


@pytest.mark.parametrize(("words", "call"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_explained(words, call):
    with pytest.raises(mp.InputError, match=words):
        call()
