"""Default limits, against closed forms and quadrature. Their coverage is in the study."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from oracle import MODELS, draw, losses, settings, with_ones
from reference import cases, table
from scipy import integrate, optimize, special, stats

import maxpost as mp

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict", "ignore:The counts are no more")
PRIORS = [None, "auto", "auto(laplace)", "jeffreys", "normal(0, 0.5)", "laplace(0, 0.3)", "student_t(3, 0, 0.5)"]


@pytest.mark.parametrize("prior", ["auto", "auto(laplace)"])
def test_a_learned_prior_gives_the_least_squares_limits_widened_to_its_estimate(prior):
    rng = np.random.default_rng(0)
    X = rng.normal(5, [1, 1e3, 1e-3, 1, 1, 1], (40, 6))
    y = 0.4 * X[:, 0] + rng.normal(size=40)
    fit, peer = mp.fit(X, y, prior=prior), sm.OLS(y, with_ones(X)).fit()
    lower, upper = peer.conf_int(0.2).T
    np.testing.assert_allclose(
        fit.interval(0.8).T, [np.minimum(lower, fit.params), np.maximum(upper, fit.params)], 1e-6
    )
    band, predicted = peer.get_prediction(with_ones(X)).conf_int(), fit.predict(X)
    expected = np.minimum(band[:, 0], predicted), np.maximum(band[:, 1], predicted)
    np.testing.assert_allclose(fit.predict_interval(X)[["lower", "upper"]].T, expected, rtol=1e-6)


def test_a_learned_prior_gives_no_limits_that_the_data_do_not():
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 50, 60)
    wide = mp.fit(X, y, prior="auto")
    assert wide.interval().isna().all(axis=None)
    assert "more columns than rows" in " ".join(wide.summary().split())
    twins = mp.fit(X[:, [0, 1, 2, 2]], y, prior="auto")
    assert twins.interval()["lower"].isna().tolist() == [False, False, False, True, True]
    np.testing.assert_allclose(twins.interval()[:3], sm.OLS(y, with_ones(X[:, :3])).fit().conf_int()[:3], rtol=1e-5)
    assert "No limits for 'x2', 'x3'" in twins.summary()


@pytest.mark.parametrize("prior", [mp.Laplace(0, 0.1), mp.StudentT(2, 0, 0.1), mp.Gamma(2, 5)], ids=str)
@pytest.mark.parametrize("slopes", [(0, 0), (0.8, 0.1)])
def test_limits_under_other_laws_are_the_posteriors(prior, slopes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 2)) @ [[1, 0.6], [0, 0.8]]
    y = X @ slopes + rng.normal(size=25)
    fit = mp.fit(X, y, prior=prior, dispersion=1, intercept=False)
    grid = np.linspace(-2, 2.5, 901)
    a, b, gram, pull = grid[:, None], grid, X.T @ X, X.T @ y
    logs = a * pull[0] + b * pull[1] - (gram[0, 0] * a**2 + gram[1, 1] * b**2) / 2 - gram[0, 1] * a * b
    density = np.exp(logs + prior.logpdf(a) + prior.logpdf(b))
    for place, marginal in enumerate((density.sum(axis=1), density.sum(axis=0))):
        below = integrate.cumulative_trapezoid(marginal, grid, initial=0)
        lower, upper = np.interp(fit.interval().iloc[place], grid, below / below[-1])
        assert 0.91 < upper - lower < 0.99  # as promised: the other coefficient's prior has a normal stand-in
    alone = mp.fit(X[:, 0], y, prior=prior, dispersion=1, intercept=False)
    below = integrate.cumulative_trapezoid(np.exp(b * pull[0] - gram[0, 0] * b**2 / 2 + prior.logpdf(b)), b, initial=0)
    assert np.interp(alone.interval().iloc[0], grid, below / below[-1]) == pytest.approx((0.025, 0.975), abs=5e-4)
    assert (fit.sample(2000, 0) >= prior.support[0]).all(axis=None)
    assert (fit.interval(0.9999)["lower"] >= prior.support[0]).all()


def test_firths_estimate_of_separated_groups_gets_its_profile():
    x, y = np.repeat([0, 1], 10), np.r_[np.ones(4), np.zeros(6), np.ones(10)]

    def profile(slope):
        def objective(intercept):
            eta = intercept + slope * x
            weights = special.expit(eta) * special.expit(-eta)
            return losses("binomial", "logit", y, eta).sum() - np.log(weights[0] * weights[-1]) / 2

        return optimize.minimize_scalar(objective, (-1, 1), tol=1e-12).fun

    fit = mp.fit(x, y, prior="jeffreys")
    least = profile(np.log(10.5 / 0.5 * 6.5 / 4.5))
    for limit in fit.interval().iloc[1]:
        assert 2 * (profile(limit) - least) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4)
    assert fit.table()["p"].iloc[1] == pytest.approx(stats.chi2.sf(2 * (profile(0) - least), 1), rel=1e-4)


def test_many_binary_columns_move_the_inner_limit_towards_zero():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20))
    fit = mp.fit(X, rng.logistic(size=200) < 1.5 * X[:, 0])
    (lower, upper), (wald_lower, wald_upper) = (fit.interval(method=each).iloc[1] for each in ("auto", "wald"))
    assert upper == wald_upper
    assert 0.05 < (wald_lower - lower) / 1.5 < 0.25  # by Sur and Candès, the MLE is about a sixth too large


@given(st.sampled_from(MODELS), st.sampled_from(PRIORS), st.integers(0, 2**32), st.sampled_from(["model", "robust"]))
def test_limits_hold_the_estimate_grow_with_the_level_and_count_weights(model, prior, seed, cov):
    rng = np.random.default_rng(seed)
    X, y = draw(rng, *model, 70, 2)
    weights = rng.integers(0, 4, 70)
    rows, options = rng.permutation(np.repeat(np.arange(70), weights)), {"prior": prior, "cov": cov, **settings(*model)}
    with warnings.catch_warnings(action="ignore", category=mp.FitWarning):
        fit, repeated = mp.fit(X, y, weights=weights, **options), mp.fit(X[rows], y[rows], **options)
    narrow, wide = fit.interval(0.8), fit.interval()
    assert (np.diff([wide.lower, narrow.lower, fit.params, narrow.upper, wide.upper], axis=0) >= 0).all()
    np.testing.assert_allclose(wide, repeated.interval(), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).interval(), wide, rtol=1e-12)


@pytest.mark.parametrize("power", [1.3, 1.7])
def test_tweedie_outcomes_keep_the_share_of_zeros(power):
    rng = np.random.default_rng(0)
    costs = (rng.random(3000) > 0.22) * rng.lognormal(6, 1.5, 3000)
    fit = mp.fit("y ~ 1", {"y": costs}, family="tweedie", power=power)
    lower, upper = fit.predict_interval({"y": [0]}, 0.5, "observation").iloc[0, 1:]
    assert 0.45 < np.mean((lower <= costs) & (costs <= upper)) - (lower == 0) * np.mean(costs == 0) < 0.8


def is_plain_poisson(case):
    return case["family"] == "poisson" and not {"prior", "separated"} & case.keys()


@pytest.mark.parametrize("case", cases("regression", where=is_plain_poisson))
def test_overdispersion_is_named_where_pearson_shows_it(case):
    options = {key: case[key] for key in ("family", "link", "offset", "weights") if key in case}
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = mp.fit(case["formula"], table(case), **options)
    y, mean = table(case).eval(case["formula"].split("~")[0]), fit.predict(table(case))
    ratio = np.sum((y - mean) ** 2 / mean) / (len(y) - len(fit.params))
    assert bool(caught) == (ratio > 2)
    assert all(f"{ratio:.3g} times" in str(each.message) and str(each.message) in fit.notes for each in caught)


@pytest.mark.parametrize("rows", [60, 80_000])
def test_overdispersion_and_its_remedies(rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=rows), "k": rng.negative_binomial(2, 0.2, rows)})
    with pytest.warns(mp.FitWarning, match="overdispersed.*family='negative_binomial' or cov='robust'"):
        assert "overdispersed" in mp.fit("k ~ x", data, family="poisson").summary()
    for remedy in ({"family": "negative_binomial"}, {"family": "poisson", "cov": "robust"}):
        assert mp.fit("k ~ x", data, **remedy).se["x"] == pytest.approx(np.sqrt((1 / 8 + 1 / 2) / rows), rel=0.35)
    counts = rng.multinomial(20, rng.dirichlet([2, 2, 2], rows))
    with pytest.warns(mp.FitWarning, match="binomial family allows.*Use family='quasibinomial' or cov='robust'"):
        mp.fit(data.x, counts[:, 0], trials=20)
    with pytest.warns(mp.FitWarning, match="softmax family allows"):
        mp.fit(data.x, counts)
    assert not mp.fit(data.x, rng.multinomial(20, [0.2, 0.3, 0.5], rows)).notes


def test_a_conflict_among_few_events_can_still_be_clear():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 30))
    y = rng.logistic(size=100) < X @ rng.normal(0, 0.5, 30)
    with pytest.warns(mp.FitWarning, match="contradict"):
        assert mp.fit(X, y, prior=mp.Normal(1.5, 0.3)).prior_conflict < 1e-6


def test_updates_under_a_learned_prior_keep_the_likelihoods_limits():
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 90, 6)
    options = {"prior": "auto", "dispersion": 1}
    updated = mp.fit(X[:30], y[:30], **options).update(X[30:60], y[30:60]).update(X[60:], y[60:])
    design = with_ones(X)
    mle, reach = (
        np.linalg.lstsq(design, y)[0],
        stats.norm.ppf(0.975) * np.sqrt(np.linalg.inv(design.T @ design).diagonal()),
    )
    np.testing.assert_allclose(updated.interval().T, [mle - reach, mle + reach], rtol=1e-6)


def test_an_update_of_softmax_under_a_learned_prior_is_near_the_joint_fit():
    X, y = draw(np.random.default_rng(0), "softmax", "log", 2000, 2)
    first, joint = (mp.fit(X[:rows], y[:rows], family="softmax", prior="auto") for rows in (1000, 2000))
    limits = joint.interval()
    np.testing.assert_allclose(first.update(X[1000:], y[1000:]).interval(), limits, atol=0.05 * np.diff(limits).min())
