"""Stated priors, and what follows from a posterior: evidence, conflict, effect, updating."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracle import draw, gain_left, losses, settings, with_ones
from scipy import integrate, special, stats

import maxpost as mp

quietly = pytest.mark.filterwarnings("ignore:The data contradict")


def test_laplace_prior_reaches_the_optimum():
    table = {"a": [2, 3, 5, 6, 7, 9, 4, 8], "b": [9, 7, 8, 4, 6, 3, 5, 8], "y": [0, 0, 0, 1, 1, 1, 1, 0]}
    fit = mp.fit("y ~ a + b", table, family="binomial", prior=mp.Laplace(0, 1))
    np.testing.assert_allclose(fit.params, [8.746437, 0.021356, -1.382675], atol=1e-6)


@quietly
def test_a_laplace_prior_holds_coefficients_exactly_at_its_centre():
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 30, 3)
    fit = mp.fit(
        X, y, prior={"x0": mp.Laplace(0.3, 1e-3), "x1": "laplace(0, 0.001)", "Intercept": "laplace(0.1, 1e-3)"}
    )
    assert fit.params[:3].tolist() == [0.1, 0.3, 0]
    assert fit.se.isna().tolist() == [True, True, True, False]
    assert "kink" in fit.summary()
    with pytest.raises(mp.InputError, match="exact zero"):
        fit.update(X, y)


@quietly
def test_a_dict_mixes_priors_by_term_and_coefficient():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=60), "b": rng.normal(size=60), "g": rng.choice(list("uvw"), 60)})
    table["y"] = rng.poisson(np.exp(table.a / 2))
    prior = {"a": mp.StudentT(4, 0, 0.2), "g": "laplace(0, 0.5)", "g[T.w]": mp.Normal(1, 0.5), "*": mp.Gamma(3, 10)}
    fit = mp.fit("y ~ a + b + g", table, family="poisson", prior=prior)
    design = with_ones(np.column_stack([table.a, table.b, table.g == "v", table.g == "w"]))

    def smooth(b):
        log_prior = (
            stats.t.logpdf(b[1], 4, 0, 0.2) + stats.gamma.logpdf(b[2], 3, scale=0.1) + stats.norm.logpdf(b[4], 1, 0.5)
        )
        return losses("poisson", "log", table.y.to_numpy(), design @ b).sum() - log_prior

    assert gain_left(smooth, fit.params.to_numpy(), np.array([0, 0, 0, 2, 0]), 0.1) < 1e-9


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"x00": "normal(0, 1)"}, "Did you mean 'x0'"),
        ("normal(0)", r"normal\(mean, sd\)"),
        ("normal(0, -1)", "sd"),
        ("__import__('os').system('true')", "cannot be read"),
        ("nomal(0, 1)", "Did you mean 'normal'"),
        (0.5, "cannot be a float"),
        (mp.Poisson(2), "continuous"),
        ({"x0": "jeffreys"}, "alone"),
        ({"Intercept": "auto"}, "intercept"),
    ],
)
def test_a_bad_prior_is_refused(prior, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit([1, 2, 3, 5], [1, 3, 2, 5], prior=prior)


def test_a_mode_on_the_edge_of_the_prior_is_named():
    with pytest.raises(mp.NoEstimateError, match="edge") as raised:
        mp.fit([1, 2, 3, 5], [5, 3, 2, 1], prior=mp.Exponential(1))
    assert raised.value.columns == ["x0"]


@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "probit"), ("softmax", "log"), ("gamma", "inverse"), ("tweedie", "log")]
)
def test_jeffreys_adds_half_the_log_determinant(family, link):
    X, y = draw(np.random.default_rng(3), family, link, 25, 2)
    fit, design = mp.fit(X, y, prior="jeffreys", **settings(family, link)), with_ones(X)

    def objective(values):
        if family == "softmax":
            eta = np.pad(design @ values.reshape(2, 3).T, ((0, 0), (1, 0)))
            shares = special.softmax(eta, axis=1)[:, 1:]
            information = sum(
                np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in zip(shares, design, strict=True)
            )
        else:
            eta = design @ values
            probit = stats.norm.pdf(eta) ** 2 / (special.ndtr(eta) * special.ndtr(-eta))
            information = (
                design.T * {"binomial": probit, "gamma": eta**-2, "tweedie": np.exp(0.6 * eta)}[family] @ design
            )
        return losses(family, link, y, eta, fit.dispersion).sum() - np.linalg.slogdet(information)[1] / 2

    assert gain_left(objective, fit.params.to_numpy(), scale=fit.se.to_numpy()) < 1e-10


@pytest.mark.parametrize(("n", "p"), [(30, 3), (40, 300)])
def test_a_linear_normal_model_in_closed_form(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    y = X @ rng.normal(0.2, 0.5, p) + rng.normal(0, 2, n)
    fit = mp.fit(X, y, intercept=False, prior=mp.Normal(0.2, 0.5), dispersion=4)
    cov = np.linalg.inv(X.T @ X / 4 + 4 * np.eye(p))
    np.testing.assert_allclose(fit.params, cov @ (X.T @ y / 4 + 0.8), atol=1e-9)
    np.testing.assert_allclose(fit.cov, cov, atol=1e-12)
    marginal = stats.multivariate_normal(X.sum(axis=1) * 0.2, 4 * np.eye(n) + X @ X.T / 4)
    assert fit.log_evidence == pytest.approx(marginal.logpdf(y))
    assert fit.effective_parameters == pytest.approx(np.trace(cov @ X.T @ X / 4))
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, X @ fit.params, 2).sum())
    np.testing.assert_allclose(np.cov(fit.sample(40_000, 0).iloc[:, :3].T), cov[:3, :3], atol=0.03 * cov[0, 0])
    explained = y - marginal.mean
    statistic = (
        explained @ np.linalg.solve(marginal.cov, explained) - np.sum((y - X @ np.linalg.lstsq(X, y)[0]) ** 2) / 4
    )
    assert fit.prior_conflict == pytest.approx(stats.chi2.sf(statistic, min(n, p)), rel=1e-6)


@quietly
@pytest.mark.parametrize(("n", "p", "sd"), [(30, 3, 0.3), (60, 90, 0.03), (60, 500, 0.01)])
def test_the_dispersion_is_a_fixed_point(n, p, sd):
    X, y = draw(np.random.default_rng(1), "gaussian", "identity", n, p)
    fit, design = mp.fit(X, y, prior=mp.Normal(0, sd)), with_ones(X)
    hat = design @ np.linalg.solve(design.T @ design + np.diag(np.arange(p + 1) > 0) * fit.dispersion / sd**2, design.T)
    np.testing.assert_allclose(fit.predict(X), hat @ y, atol=1e-7)
    assert fit.dispersion == pytest.approx(np.sum((y - hat @ y) ** 2) / (n - np.trace(hat)), rel=1e-6)
    assert fit.effective_parameters == pytest.approx(np.trace(hat) + 1)


def test_evidence_is_near_the_integral_for_a_logistic_fit():
    X, y = draw(np.random.default_rng(0), "binomial", "logit", 200, 1)
    fit = mp.fit(X, y, family="binomial", prior=mp.StudentT(5, 0, 1))
    a, b = (np.linspace(value - 6 * se, value + 6 * se, 81) for value, se in zip(fit.params, fit.se, strict=True))
    logs = -losses("binomial", "logit", y, a[:, None, None] + b[:, None] * X[:, 0]).sum(axis=2) + stats.t.logpdf(b, 5)
    exact = np.log(integrate.trapezoid(integrate.trapezoid(np.exp(logs), b), a))
    assert fit.log_evidence == pytest.approx(exact, abs=0.03)  # Laplace's method errs by about 1/n
    assert np.isnan([mp.fit(X, y > 0, prior=prior).log_evidence for prior in (None, "laplace(0, 1)", "jeffreys")]).all()


@pytest.mark.parametrize(
    ("family", "prior"),
    [
        ("gaussian", mp.Normal(0.2, 0.3)),
        ("binomial", mp.Normal(0, 0.3)),
        ("poisson", mp.Laplace(0, 0.1)),
        ("gaussian", mp.StudentT(3, 0, 0.2)),
    ],
    ids=str,
)
def test_conflict_is_uniform_when_the_prior_is_true(family, prior):
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(150):
        X = rng.normal(size=(150, 3))
        eta = X @ prior.sample(3, rng)
        y = {"gaussian": eta + rng.normal(size=150), "binomial": rng.logistic(size=150) < eta}.get(family)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = mp.fit(X, rng.poisson(np.exp(eta)) if y is None else y, family=family, prior=prior, cov=None)
        pvalues.append(fit.prior_conflict)
        assert bool(caught) == (fit.prior_conflict < 0.01)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


@quietly
def test_conflict_fires_when_a_wrong_prior_does_harm():
    rng, worse, fired = np.random.default_rng(0), [], []
    for _ in range(100):
        X = rng.normal(size=(20, 3))
        fit = mp.fit(X, X.sum(axis=1) + rng.normal(size=20), prior=mp.Normal(-0.5, 0.25))
        errors = ((fit.prior_effect()[["mle", "map"]][1:] - 1) ** 2).sum()
        worse.append(errors["map"] > errors["mle"])
        fired.append(fit.prior_conflict < 0.01)
    assert sum(worse) > 95
    assert np.array(fired)[worse].mean() > 0.95


@pytest.mark.parametrize("prior", ["normal(2, 0.1)", "laplace(2, 0.01)"])
def test_a_large_fit_warns_of_conflict(prior):
    X, y = draw(np.random.default_rng(0), "binomial", "logit", 50_000, 6)
    with pytest.warns(mp.FitWarning, match="contradict"):
        fit = mp.fit(X, y > 0, prior=prior, cov=None)
    assert fit.prior_conflict < 1e-6


def test_prior_effect():
    X, y = draw(np.random.default_rng(0), "binomial", "logit", 60, 2)
    fit, peer = mp.fit(X, y > 0, prior="normal(0, 0.5)"), sm.Logit(y, with_ones(X)).fit(disp=False)
    effect = fit.prior_effect()
    np.testing.assert_allclose(effect["mle"], peer.params)
    np.testing.assert_allclose(effect["shift"], (fit.params - peer.params) / peer.bse)
    assert mp.fit(X, y > 0).prior_conflict is mp.fit(X, y > 0, prior="auto").prior_conflict is None
    separated = mp.fit(X, X[:, 0] > 0, prior="normal(0, 5)")
    assert separated.prior_effect()["mle"].isna().all()
    assert 0 < separated.prior_conflict < 1


@pytest.mark.parametrize("prior", [None, "normal(0, 1)"])
@pytest.mark.parametrize("cov", ["model", "robust"])
def test_update_is_exact_for_a_linear_normal_model(prior, cov):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": 1.7e9 + 10 * rng.normal(size=60), "g": list("abc") * 20, "y": rng.normal(size=60)})
    first = mp.fit("y ~ t + g", table[:30], dispersion=1, prior=prior, cov=cov)
    stepwise, joint = (
        first.update(table[30:31]).update(table[31:]),
        mp.fit("y ~ t + g", table, dispersion=1, prior=prior),
    )
    by_prior = mp.fit("y ~ t + g", table[30:], dispersion=1, prior=first)
    for found in (stepwise, by_prior):
        np.testing.assert_allclose(found.params, joint.params, rtol=1e-5)
        np.testing.assert_allclose(found.se, joint.se, rtol=1e-6)


@pytest.mark.parametrize("prior", [None, "normal(0, 1)"])
@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "logit"), ("softmax", "log"), ("poisson", "log"), ("gamma", "log")]
)
def test_update_is_near_the_joint_fit(family, link, prior):
    X, y = draw(np.random.default_rng(1), family, link, 2000, 3)
    options = {"prior": prior, "dispersion": 0.25 if family == "gamma" else None, **settings(family, link)}
    stepwise, joint = (mp.fit(X[:1000], y[:1000], **options).update(X[1000:], y[1000:]), mp.fit(X, y, **options))
    # The error of a normal approximation falls like 1/√n standard errors.
    assert ((stepwise.params - joint.params).abs() / joint.se).max() < 0.1
    np.testing.assert_allclose(stepwise.se, joint.se, rtol=0.03)


@quietly
@pytest.mark.parametrize(("formula", "cause"), [("y ~ g", "reference level"), ("y ~ center(x)", "transform")])
def test_an_earlier_fit_whose_names_changed_meaning_is_refused(formula, cause):
    table = pd.DataFrame({"g": list("aabbccbbcc"), "x": range(10), "y": [1, 2, 3, 5, 4, 6, 4, 3, 5, 4]})
    earlier = mp.fit(formula, table[:6])
    with pytest.raises(mp.InputError, match=cause):
        mp.fit(formula, table[6:], prior=earlier)
    assert earlier.update(table[6:]).n == 4


def test_profile_of_a_linear_model_is_the_t_interval():
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 12, 2)
    np.testing.assert_allclose(
        mp.fit(X + 50, y).interval(0.9, "profile"), sm.OLS(y, with_ones(X + 50)).fit().conf_int(0.1), rtol=1e-7
    )


@pytest.mark.parametrize("prior", ["normal(0, 1)", "laplace(0, 2)", "jeffreys", "student_t(4, 0, 1)"])
def test_profiles_are_near_wald_limits_with_many_rows(prior):
    X, y = draw(np.random.default_rng(2), "softmax", "log", 1500, 1, strength=1)
    fit = mp.fit(X, y, family="softmax", prior=prior)
    if prior.startswith(("normal", "jeffreys")):
        assert ((fit.interval(method="profile") - fit.interval()).abs().max(axis=1) / fit.se).max() < 0.1
    else:
        limits = fit.interval(method="profile").dropna()
        assert ((limits.lower < fit.params[limits.index]) & (fit.params[limits.index] < limits.upper)).all()


def test_softmax_with_every_coefficient_on_its_kink():
    X, y = draw(np.random.default_rng(0), "softmax", "log", 60, 2)
    assert not mp.fit(X, y, family="softmax", intercept=False, prior="laplace(0, 0.001)").params.any()


@pytest.mark.parametrize("seed", range(25))
def test_jeffreys_takes_the_best_of_its_modes(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=15) ** 3
    y = 1.0 * (rng.logistic(size=15) < 2 * x)

    def objective(a, b):
        eta = a[..., None] + b[..., None] * x
        w = special.expit(eta) * special.expit(-eta)
        determinant = w.sum(-1) * (w * (x - (w @ x / w.sum(-1))[..., None]) ** 2).sum(-1)
        return (np.logaddexp(0, eta) - y * eta).sum(-1) - np.log(determinant) / 2

    grid = objective(*np.meshgrid(np.linspace(-3, 3, 61), np.linspace(-2, 12, 141)))
    assert objective(*mp.fit(x, y > 0, prior="jeffreys").params.to_numpy()) <= grid.min()


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_rare_column_raises_no_false_conflict(family):
    X, y = draw(np.random.default_rng(0), family, "log", 100_000, 6)
    X[:, 5] = np.arange(len(y)) >= len(y) - 3
    assert mp.fit(X, y, family=family, prior=mp.Normal(0, 10), cov=None).prior_conflict > 0.9
