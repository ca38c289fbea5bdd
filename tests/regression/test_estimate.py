"""What a regression's result gives, beside statsmodels, and how bad arguments are refused."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracle import draw, settings, with_ones
from scipy import sparse, stats

import maxpost as mp


def test_a_linear_model_beside_statsmodels():
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 25, 3)
    precision = np.random.default_rng(1).uniform(0.2, 3, 25)
    fit, peer = mp.fit(X, y, precision=precision), sm.WLS(y, with_ones(X), precision).fit()
    np.testing.assert_allclose(fit.cov, peer.cov_params())
    np.testing.assert_allclose(fit.interval(0.9), peer.conf_int(0.1))
    np.testing.assert_allclose([fit.loglik, fit.aic, fit.bic], [peer.llf, peer.aic + 2, peer.bic + np.log(25)])
    np.testing.assert_allclose(mp.fit(X, y, precision=precision, cov="robust").se, peer.HC3_se)
    np.testing.assert_allclose(mp.fit(X, y, precision=precision, cov="HC0").se, peer.HC0_se)
    expected = peer.get_prediction(with_ones(X), weights=precision).summary_frame()
    np.testing.assert_allclose(fit.predict_interval(X), expected[["mean", "mean_ci_lower", "mean_ci_upper"]])
    limits = fit.predict_interval(X, kind="observation", precision=precision)
    np.testing.assert_allclose(limits[["lower", "upper"]], expected[["obs_ci_lower", "obs_ci_upper"]])


def test_limits_of_a_probability_beside_statsmodels():
    X, y = draw(np.random.default_rng(0), "binomial", "logit", 80, 2)
    expected = sm.GLM(y, with_ones(X), sm.families.Binomial()).fit(tol=1e-14).get_prediction(with_ones(X)).conf_int()
    np.testing.assert_allclose(mp.fit(X, y > 0).predict_interval(X)[["lower", "upper"]], expected, rtol=1e-6)
    two_classes = mp.fit(X, np.where(y, "b", "a"), family="softmax").predict_interval(X)
    np.testing.assert_allclose(two_classes["b"][["lower", "upper"]], expected, rtol=1e-6)
    np.testing.assert_allclose(two_classes["a"][["upper", "lower"]], 1 - expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "link"),
    [("gaussian", "log"), ("gamma", "inverse"), ("poisson", "log"), ("negative_binomial", "log"), ("tweedie", "log")],
)
def test_outcome_intervals_cover(family, link):
    X, y = draw(np.random.default_rng(0), family, link, 5000, 2)
    limits = mp.fit(X[:3000], y[:3000], **settings(family, link)).predict_interval(X[3000:], 0.8, "observation")
    # A count can sit on a limit, so the level lies between the shares with and without the limits.
    assert np.mean((limits.lower < y[3000:]) & (y[3000:] < limits.upper)) < 0.83
    assert np.mean((limits.lower <= y[3000:]) & (y[3000:] <= limits.upper)) > 0.77


def test_outcome_interval_of_successes():
    fit = mp.fit("k ~ 1", {"k": [3e8], "n": [1e9]}, trials="n")
    limits = fit.predict_interval({"n": [1]}, kind="observation", trials=50)
    np.testing.assert_allclose(limits.iloc[0, 1:] * 50, stats.binom.interval(0.95, 50, 0.3))


def test_precision_is_an_exposure_or_a_number_of_trials():
    rng = np.random.default_rng(0)
    x, size = rng.normal(size=40), rng.integers(1, 9, 40)
    counts = rng.binomial(size, 0.4)
    pairs = [
        ({"family": "poisson", "offset": np.log(size)}, {"family": "poisson"}),
        ({"trials": size}, {"family": "binomial"}),
    ]
    for as_counts, as_rates in pairs:
        first, second = mp.fit(x, counts, **as_counts), mp.fit(x, counts / size, precision=size, **as_rates)
        np.testing.assert_allclose(
            [*first.params, *first.se, first.loglik], [*second.params, *second.se, second.loglik]
        )


def test_robust_and_clustered_softmax_errors_beside_statsmodels():
    X, y = draw(np.random.default_rng(0), "softmax", "log", 300, 2)
    model, groups = sm.MNLogit(y, with_ones(X)), np.arange(300) % 17
    peer = model.fit(disp=False, tol=1e-12)
    scores, bread = model.score_obs(peer.params), np.asarray(peer.cov_params())
    np.testing.assert_allclose(
        mp.fit(X, y, family="softmax", cov="HC0").cov, bread @ scores.T @ scores @ bread, rtol=1e-6
    )
    sums = pd.DataFrame(scores).groupby(groups).sum().to_numpy()
    np.testing.assert_allclose(
        mp.fit(X, y, family="softmax", cluster=groups).cov, bread @ sums.T @ sums @ bread * 17 / 16, rtol=1e-6
    )


def test_clusters_across_many_blocks():
    rng = np.random.default_rng(0)
    X, y = draw(rng, "gaussian", "identity", 150_000, 6)
    groups = rng.integers(0, 30_000, len(y))
    peer = sm.OLS(y, with_ones(X)).fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False})
    count = len(np.unique(groups))
    np.testing.assert_allclose(mp.fit(X, y, cluster=groups).se, peer.bse * np.sqrt(count / (count - 1)), rtol=1e-7)


def test_the_baseline_keeps_the_offset():
    table, offset = {"y": [1, 4, 9, 30], "x": [0, 1, 0, 1]}, np.log([1, 2, 10, 20])
    fit = mp.fit("y ~ x", table, family="poisson", offset=offset)
    assert fit.baseline_cross_entropy == pytest.approx(2.153071, abs=1e-6)
    with pytest.raises(mp.InputError, match="offset"):
        fit.predict(table)
    np.testing.assert_allclose(fit.predict(table, offset), np.exp(offset) * [10 / 11, 34 / 22, 10 / 11, 34 / 22])
    named = mp.fit("y ~ x", table | {"e": offset}, family="poisson", offset="e")
    assert named.score(table | {"e": offset}) == pytest.approx(fit.cross_entropy)


def test_missing_values_are_counted_and_predicted_as_nan():
    table = pd.DataFrame({"x": [1, 2, np.nan, 4, 5], "y": [3, 5, 6, 9, 12]}, index=list("vwxyz"))
    fit = mp.fit("y ~ center(x)", table)
    np.testing.assert_allclose(fit.params, [7.25, 2.2])
    assert (fit.dropped, fit.rows) == (1, 4)
    assert np.isnan(fit.predict(table)).tolist() == [False, False, True, False, False]
    assert fit.predict_interval(table).index.tolist() == list("vwxyz")
    assert np.isnan(fit.predict(table[2:3])).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("prior", [None, "normal(0, 1)", "laplace(0, 0.01)", "auto", "jeffreys", "student_t(3, 0, 1)"])
@pytest.mark.parametrize(
    ("n", "p", "container"), [(30, 3, np.asarray), (60_000, 9, np.asarray), (40, 500, sparse.csr_array)]
)
def test_a_value_that_is_not_finite_is_located(value, prior, n, p, container):
    X, y = draw(np.random.default_rng(0), "binomial", "logit", n, p)
    fit = mp.fit(X, y, prior="normal(0, 1)", cov=None, dispersion=1)
    X[n - 3, 2] = value
    for call in (
        lambda: mp.fit(container(X), y, prior=prior),
        lambda: mp.fit(container(X), y > 0, prior=prior),
        lambda: fit.predict(container(X)),
        lambda: fit.score(container(X), y),
    ):
        with pytest.raises(mp.InputError, match=f"row {n - 3:,}.*'x2'"):
            call()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, -2, 3], {"family": "poisson"}, "negative"),
        ([1, 0, 3], {"family": "gamma"}, "tweedie"),
        ([1, 2, 3], {"family": "binomial"}, "softmax"),
        ([1, 2, 5], {"trials": [4, 4, 4]}, "trials"),
        ([[0.5, 0.3], [1, 0], [0, 1]], {}, "sum to 1"),
        ([1, 2, 3], {"family": "poison"}, "Did you mean 'poisson'"),
        ([1, 2, 3], {"family": "poisson", "link": "logit"}, "no logit link"),
        ([1, 2, 3], {"family": "tweedie", "power": 2.5}, "power"),
        ([1, 2, 3], {"family": "poisson", "dispersion": 2}, "dispersion"),
        ([1, 2, 3], {"theta": 2}, "negative_binomial"),
        ([1, 2, 3], {"dispersion": -1}, "above 0"),
        ([1, 2, 3], {"weights": [1, -1, 1]}, "weights"),
        ([1, 2, 4], {"weights": [0.1, 0.1, 0.1]}, "precision="),
        ([1, 2, 3], {"cov": "sandwich"}, "robust"),
        ([1, 2, 4], {"cluster": [1, 1, 1]}, "single value"),
        ([1, 2], {}, "2"),
        (list("abc"), {"offset": [1, 2, 3]}, "offset"),
    ],
)
def test_bad_arguments_are_refused(y, options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit([1.0, 2, 3], y, **options)


def test_an_estimate_is_immutable_and_pickles_without_its_rows():
    X, y = draw(np.random.default_rng(0), "softmax", "log", 5000, 2)
    fit = mp.fit(X, y, family="softmax", prior="normal(0, 1)")
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.dispersion = 2
    params = fit.params
    params[:] = 0
    assert fit.params.all()
    copy = pickle.loads(pickled := pickle.dumps(fit))
    assert len(pickled) < 10_000
    assert (copy.loglik, copy.prior_conflict) == (fit.loglik, fit.prior_conflict)
    np.testing.assert_array_equal(copy.predict(X), fit.predict(X))
    with pytest.raises(mp.InputError, match="cov='model'"):
        _ = mp.fit(X, y, cov=None).se


@pytest.mark.parametrize("family", ["poisson", "gamma", "negative_binomial", "tweedie"])
@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_outcome_interval_of_an_unseen_level_against_simulation(family):
    rng = np.random.default_rng(0)
    level = np.repeat(np.arange(60), 10)
    mean = np.exp(5 + rng.normal(0, 1.5, 60))[level]
    y = rng.poisson(mean * rng.gamma(4, 1 / 4, 600)) + 1
    fit = mp.fit("y ~ C(g)", {"g": level, "y": y}, prior="auto", **settings(family, "log"))
    means = np.exp(rng.normal(fit.params["Intercept"], np.hypot(fit.se["Intercept"], fit.prior["C(g)"].sd), 200_000))
    phi, theta = fit.dispersion, fit.theta
    draws = {
        "poisson": lambda: rng.poisson(means),
        "gamma": lambda: rng.gamma(1 / phi, means * phi),
        "negative_binomial": lambda: rng.poisson(rng.gamma(theta, means / theta)),
        "tweedie": lambda: rng.gamma(1.5 * rng.poisson(means**0.6 / (0.6 * phi)), 0.4 * phi * means**0.4),
    }[family]()
    limits = fit.predict_interval({"g": [-1]}, 0.9, "observation").iloc[0]
    for limit, share in ((limits.lower, 0.05), (limits.upper, 0.95)):
        assert np.mean(draws < limit) - 0.015 < share < np.mean(draws <= limit) + 0.015


@pytest.mark.parametrize("family", ["poisson", "gamma", "negative_binomial", "tweedie"])
def test_outcome_intervals_far_outside_the_data(family):
    X, y = draw(np.random.default_rng(0), family, "log", 2000, 1, strength=5)
    limits = mp.fit(X, y, **settings(family, "log")).predict_interval([-1e4, -40, 40, 300, 1e4], kind="observation")
    assert (limits.lower >= 0).all()
    assert (limits.lower <= limits.estimate).all()
    assert ((limits.upper >= limits.estimate) | (limits.estimate < 0.01)).all()


def test_columns_that_the_fit_took_by_name_are_used_where_present():
    table = {"y": [1.0, 3, 2, 5], "p": [100.0] * 4, "w": [1, 2, 1, 1]}
    fit = mp.fit("y ~ 1", table, precision="p", weights="w")
    assert fit.predict_interval(table, kind="observation").equals(
        fit.predict_interval({"y": [0] * 4}, kind="observation", precision=100)
    )
    assert fit.score({"y": table["y"], "p": table["p"]}) == fit.score(table, weights=1)


def test_a_prior_s_key_may_be_spelt_as_in_the_formula():
    fit = mp.fit("y ~ I(x**2)", {"x": [1, 2, 3, 4], "y": [1, 5, 8, 17]}, prior={"I(x**2)": "laplace(1, 1e-6)"})
    assert fit.params["I(x ** 2)"] == 1
    table = {"g": [1, 2, 3] * 3, "x": range(9), "y": [1, 5, 8, 2, 4, 9, 0, 6, 7]}
    assert set(mp.fit("y ~ C(g) + x:C(g)", table, prior={"g": "auto", "g:x": "auto"}).prior) == {"C(g)", "x:C(g)"}
