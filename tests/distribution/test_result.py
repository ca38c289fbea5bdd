"""What follows from a fit: priors, profiles, intervals, updating, saving and pictures."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import maxpost as mp
from maxpost.laws import LAWS

X = mp.Weibull(1.8, 0.3).sample(40, 5)
LIFETIMES = mp.Censored.right(np.minimum(X, 0.35), X < 0.35)
Z = stats.norm.ppf(0.975)


def test_conjugate_modes():
    flips = [1, 0, 0, 0, 0]
    assert mp.fit_distribution(flips, "bernoulli", prior=mp.Beta(2, 2)).law.p == pytest.approx(2 / 7)
    assert mp.fit_distribution([0, 0], "bernoulli", prior=mp.Beta(2, 2)).law.p == pytest.approx(1 / 4)
    assert mp.fit_distribution([0, 0], "bernoulli", prior=mp.Beta(1, 2)).law.p == 0
    fit = mp.fit_distribution([0, 0, 0], "poisson", prior="gamma(3, 5)")
    assert_allclose([fit.law.mean, fit.se["mean"]], [2 / 8, 2**0.5 / 8])


def test_a_normal_mean_under_a_normal_prior_is_exact():
    fit = mp.fit_distribution(X, "normal", fixed={"sd": 0.2}, prior=mp.Normal(0.4, 0.1))
    precision = 40 / 0.04 + 100
    assert_allclose(fit.table().iloc[0, :2], [(X.sum() / 0.04 + 40) / precision, precision**-0.5])
    assert fit.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(X - 0.4, cov=0.04 * np.eye(40) + 0.01))
    assert fit.prior_conflict == pytest.approx(stats.chi2.sf((X.mean() - 0.4) ** 2 / (0.001 + 0.01), 1))
    assert fit.effective_parameters == pytest.approx(1000 / precision)
    assert_allclose(fit.prior_effect().loc["mean"], [X.mean(), fit.law.mean, (fit.law.mean - X.mean()) / 0.001**0.5])


def test_updating_a_normal_mean_equals_the_joint_fit():
    first = mp.fit_distribution(X[:15], "normal", fixed={"sd": 0.2})
    joint = mp.fit_distribution(X, "normal", fixed={"sd": 0.2})
    assert_allclose(first.update(X[15:]).table().iloc[:, :2], joint.table().iloc[:, :2])


def test_updating_a_weibull_fit_is_close_to_the_joint_fit():
    x = mp.Weibull(2, 10).sample(3000, 0)
    x = x[x > 3]
    joint = mp.fit_distribution(x, "weibull", truncation=(3, None))
    updated = mp.fit_distribution(x[:2000], "weibull", truncation=(3, None)).update(x[2000:-1]).update(x[-1:])
    assert (abs(updated.params - joint.params) < 0.05 * joint.se).all()
    assert_allclose(updated.se, joint.se, rtol=0.03)


def test_an_infinite_estimate_is_no_prior():
    with pytest.warns(mp.FitWarning), pytest.raises(mp.InputError, match="theta is infinite"):
        mp.fit_distribution([3, 4, 5], "negative_binomial").update([4])
    stated = mp.fit_distribution([3, 4, 5], "negative_binomial", fixed={"theta": np.inf})
    assert stated.update([4]).law.mean == pytest.approx(4)


def test_a_wrong_prior_is_reported():
    with pytest.warns(mp.FitWarning, match="contradict"):
        fit = mp.fit_distribution(LIFETIMES, "weibull", prior={"shape": mp.Gamma(100, 10)})
    assert fit.prior_conflict < 1e-6


def test_the_better_of_two_modes():
    # The prior is either ignored, or obeyed at the price of a huge sd.
    with pytest.warns(mp.FitWarning):
        fit = mp.fit_distribution([0.0, 0.1, 0.2], "normal", prior={"mean": mp.Normal(100, 5)})
    assert fit.law.mean > 99


def test_kinks_and_bounds_of_a_prior():
    fit = mp.fit_distribution(X, "weibull", prior={"shape": mp.Laplace(2, 0.01)})
    assert_allclose([*fit.params, fit.se["shape"]], [2, np.mean(X**2) ** 0.5, np.nan])
    assert "peak of a Laplace prior" in fit.summary()
    bounded = mp.fit_distribution(X - 0.28, "normal", prior={"mean": mp.Exponential(1)}, fixed={"sd": 5})
    assert_allclose([bounded.law.mean, bounded.se["mean"]], [0, np.nan])


def test_prior_effect_where_the_data_alone_give_nothing():
    fit = mp.fit_distribution(mp.Censored([100, 200], np.inf), "exponential", prior=mp.Gamma(2, 1000))
    assert_allclose(fit.prior_effect().iloc[0], [np.nan, 1 / 1300, np.nan])


@pytest.mark.parametrize("name", [name for name, law in LAWS.items() if len(law.domains) > 1 and name != "pareto"])
def test_profile_limits_are_where_the_refitted_likelihood_falls(name):
    data = LIFETIMES
    if name in ("student_t", "negative_binomial"):
        data = mp.StudentT(2, 0, 1).sample(80, 0) if name == "student_t" else mp.NegativeBinomial(1, 5).sample(40, 0)
    if name == "generalised_pareto":
        data = mp.GeneralisedPareto(1, 0.2).sample(40, 0)
    fit = mp.fit_distribution(data, name)
    for parameter, limits in fit.interval(method="profile").iterrows():
        assert limits["lower"] < fit.params[parameter] < limits["upper"]
        falls = [fit.loglik - mp.fit_distribution(data, name, fixed={parameter: limit}).loglik for limit in limits]
        assert_allclose(falls, Z**2 / 2, rtol=1e-5)


def test_profile_of_a_rate_and_one_without_an_end():
    fit = mp.fit_distribution(X, "exponential")
    limits = [optimize.brentq(lambda r: 40 * (r - 1 - np.log(r)) - Z**2 / 2, *ends) for ends in ((0.1, 1), (1, 5))]
    assert_allclose(fit.interval(method="profile").iloc[0] * X.mean(), limits, rtol=1e-7)
    nearly_normal = mp.fit_distribution(mp.StudentT(8, 0, 1).quantile(np.linspace(0.003, 0.997, 80)), "student_t")
    assert nearly_normal.interval(method="profile").loc["df", "upper"] == np.inf


def test_profiles_from_a_limit():
    never = mp.fit_distribution([0] * 50, "bernoulli").interval(method="profile")
    assert_allclose(never.iloc[0], [0, -np.expm1(-(Z**2) / 100)], rtol=1e-8)
    x = np.linspace(0, 1, 50)
    with pytest.warns(mp.FitWarning):
        fit = mp.fit_distribution(x, "student_t")
    lower, upper = fit.interval(method="profile").loc["df"]
    assert upper == np.inf
    assert fit.loglik - mp.fit_distribution(x, "student_t", fixed={"df": lower}).loglik == pytest.approx(Z**2 / 2)


def test_a_profile_that_levels_off_reaches_the_end_of_the_range():
    # Above 0, an exponential law fits these almost as well, and a normal law's far tail is exponential.
    fit = mp.fit_distribution(mp.Gamma(1.4, 1).quantile(np.linspace(0.03, 0.97, 20)), "normal", truncation=(0, None))
    limits = fit.interval(method="profile")
    assert (limits.loc["mean", "lower"], limits.loc["sd", "upper"]) == (-np.inf, np.inf)


def test_wald_intervals_of_quantiles_and_survival_match_the_delta_method():
    fit = mp.fit_distribution(LIFETIMES, "weibull")
    (shape, scale), cov = fit.params, fit.cov.to_numpy()
    log_hazard = np.log(-np.log(0.9))
    slopes = np.array([-log_hazard / shape**2, 1 / scale])
    expected = np.log(scale) + log_hazard / shape + Z * np.sqrt(slopes @ cov @ slopes) * np.array([0, -1, 1])
    assert_allclose(fit.quantile([0.1], method="wald").loc[0.1], np.exp(expected), rtol=1e-6)
    slopes = np.array([np.log(0.5 / scale), -shape / scale])
    expected = shape * np.log(0.5 / scale) + Z * np.sqrt(slopes @ cov @ slopes) * np.array([0, 1, -1])
    assert_allclose(fit.survival(0.5, method="wald").loc[0.5], np.exp(-np.exp(expected)), rtol=1e-5)
    assert_allclose(fit.survival([-1, 0, np.inf]), [[1] * 3, [1] * 3, [0] * 3])
    assert_allclose(fit.quantile([0, 1]), [[0] * 3, [np.inf] * 3])


def test_quantile_intervals_of_counts_and_proportions():
    fit = mp.fit_distribution(mp.Poisson(400).sample(10, 0), "poisson")
    expected = stats.poisson.ppf(0.9, fit.table().loc["mean", ["estimate", "lower", "upper"]])
    assert_allclose(fit.quantile(0.9).iloc[0], expected, atol=1)
    assert_allclose(fit.quantile([0, 1]), [[0] * 3, [np.inf] * 3])
    lower, upper = mp.fit_distribution(X[:4], "beta").quantile(0.9999).iloc[0, 1:]
    assert 0 < lower < upper < 1


def test_an_estimate_survives_saving_and_pickling(tmp_path):
    fit = mp.fit_distribution(LIFETIMES, "gamma", fixed={"shape": 2}, truncation=(0.001, None), prior=mp.Gamma(2, 0.3))
    fit.save(tmp_path / "fit.json")
    assert repr(float(X.min())) not in (tmp_path / "fit.json").read_text()
    for copy in (mp.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert (copy.law, copy.fixed) == (fit.law, fit.fixed)
        assert_allclose(copy.survival([0.2, 1]), fit.survival([0.2, 1]))
        assert_allclose(copy.update([0.2, 0.3]).params, fit.update([0.2, 0.3]).params)
        with pytest.raises(mp.InputError, match="needs the rows"):
            copy.interval(method="profile")
    assert mp.load(tmp_path / "fit.json").summary() == fit.summary()
    assert np.float64(X.min()).tobytes() not in pickle.dumps(fit)


def test_an_infinite_limit_survives_saving(tmp_path):
    with pytest.warns(mp.FitWarning):
        mp.fit_distribution([3, 4, 5], "negative_binomial").save(tmp_path / "fit.json")
    assert mp.load(tmp_path / "fit.json").law.parameters == pytest.approx({"theta": np.inf, "mean": 4})


def test_summary_says_what_was_fitted():
    text = mp.fit_distribution(LIFETIMES, "weibull", truncation=(0.001, None)).summary()
    for fact in ("Weibull distribution", f"{(X >= 0.35).sum()} right-censored", "below 0.001"):
        assert fact in text


def test_comparison_with_a_regression_and_with_other_rows():
    law, line = mp.fit_distribution(X, "normal"), mp.fit("y ~ 1", {"y": X})
    assert_allclose(mp.compare({"law": law, "line": line})["weight"], 0.5)
    with pytest.raises(mp.InputError, match="different observations"):
        mp.compare({"law": law, "censored": mp.fit_distribution(LIFETIMES, "normal")})


@pytest.mark.parametrize(
    ("x", "name", "truncation"),
    [
        (X, "weibull", None),
        (X[X > 0.1], "gamma", (0.1, 2)),
        (LIFETIMES, "lognormal", None),
        (LIFETIMES, "weibull", (X / 10, None)),
        (mp.Censored(np.floor(X * 10), np.ceil(X * 10)), "weibull", None),
        (np.ceil(X * 10), "poisson", (1, None)),
        ([0, 0, 0], "bernoulli", None),
        ([2.0], "exponential", None),
    ],
)
def test_pictures(x, name, truncation):
    fit = mp.fit_distribution(x, name, truncation=truncation)
    overlay, quantiles = fit._panels()
    points = quantiles.layers[0]
    assert len(overlay.layers) == 2
    # The laws fit, so the points lie near the diagonal.
    assert np.median(np.abs(points.x - points.y)) <= 0.35 * np.abs(points.y).mean()


def test_report(tmp_path):
    mp.fit_distribution(LIFETIMES, "weibull", prior={"shape": mp.Gamma(2, 1)}).report(tmp_path / "fit.html")
    assert "Q-Q plot" in (tmp_path / "fit.html").read_text(encoding="utf-8")
