"""`posterior()` against conjugate laws and quadrature. Tolerances are some four Monte Carlo errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import betaln, gammaln, log_expit, logsumexp

import maxpost as mp

DRAWS = 8000
LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])
SCHOOLS = pd.DataFrame(
    {"school": list("ABCDEFGH"), "y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]}
)  # Rubin (1981)


def assert_follows(draws, cdf):
    """The true chance below each of the draws' quantiles."""
    errors = (cdf(np.quantile(draws, LEVELS)) - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) / DRAWS)
    assert np.abs(errors).max() < 5


def marginal(logs, grid, axis):
    """The distribution function along one axis of a log-density on a grid."""
    masses = np.exp(logs - logs.max()).sum(axis=tuple(set(range(logs.ndim)) - {axis}))
    return lambda x: np.interp(x, grid, (masses.cumsum() - masses / 2) / masses.sum())


def test_a_linear_model_has_students_law_and_its_noise_an_inverse_chi_square():
    rng = np.random.default_rng(0)
    x = rng.normal(size=9)
    y = 1e3 + 2 * x + rng.normal(size=9)
    line, found = stats.linregress(x, y), mp.fit("y ~ x", {"x": x, "y": y}).posterior(DRAWS)
    squares = np.square(y - line.intercept - line.slope * x).sum()
    assert list(found.draws) == ["Intercept", "x", "sigma"]
    assert_follows(found.draws.x, stats.t(7, line.slope, line.stderr).cdf)
    assert_follows(found.draws.sigma, lambda sigma: stats.chi2.sf(squares / sigma**2, 7))
    assert np.isnan(found.log_evidence)
    assert "proper prior" in " ".join(found.notes)


def test_a_normal_prior_and_a_known_noise_have_their_evidence():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(12, 3)), rng.normal(size=12)
    found = mp.fit(X, y, prior=mp.Normal(0, 2), dispersion=1.5, intercept=False).posterior(DRAWS)
    covariance = np.linalg.inv(X.T @ X / 1.5 + np.eye(3) / 4)
    assert_follows(found.draws.x1, stats.norm((covariance @ X.T @ y / 1.5)[1], covariance[1, 1] ** 0.5).cdf)
    assert found.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(y, cov=4 * X @ X.T + 1.5 * np.eye(12)))


@pytest.mark.parametrize("successes", [0, 1, 6])
def test_a_share_has_a_beta_law_also_on_its_bound(successes):
    outcomes = np.arange(10) < successes
    found = mp.fit_distribution(outcomes, "bernoulli", prior={"p": mp.Beta(1, 3)}).posterior(DRAWS)
    assert_follows(found.draws.p, stats.beta(1 + successes, 13 - successes).cdf)
    assert found.log_evidence == pytest.approx(betaln(1 + successes, 13 - successes) - betaln(1, 3), abs=0.02)


def test_a_rate_has_a_gamma_law():
    counts = np.array([0, 2, 1])
    found = mp.fit_distribution(counts, "poisson", prior=mp.Gamma(2, 0.5)).posterior(DRAWS)
    assert_follows(found.draws.iloc[:, 0], stats.gamma(5, scale=1 / 3.5).cdf)
    expected = gammaln(5) - 5 * np.log(3.5) + 2 * np.log(0.5) - gammaln(counts + 1).sum()
    assert found.log_evidence == pytest.approx(expected, abs=0.02)


def test_readings_with_an_unknown_noise_have_students_law():
    z = np.array([9.7, 10.4, 10.1, 9.9, 10.6])
    assert_follows(mp.fuse(z).posterior(DRAWS).draws.iloc[:, 0], stats.t(4, z.mean(), stats.sem(z)).cdf)


def test_any_likelihood_with_two_modes_has_both():
    def loglik(a):
        return np.logaddexp(np.log(0.7) + stats.norm.logpdf(a, 3, 0.3), np.log(0.3) + stats.norm.logpdf(a, -3, 0.5))

    found = mp.maximize(loglik, start={"a": 2.5}).posterior(2000)
    assert (found.draws.a < 0).mean() == pytest.approx(0.3, abs=0.03)
    assert "2 modes" in " ".join(found.notes)


@pytest.mark.parametrize("prior", [mp.Normal(0, 10), mp.StudentT(3, 0, 2.5), mp.Laplace(0, 5)], ids=repr)
def test_separated_data_under_a_weak_prior(prior):
    x = np.array([-2, -1.5, -1, -0.4, 0.3, 0.8, 1.4, 2.2])
    fit = mp.fit("y ~ x", {"x": x, "y": x > 0}, prior={"Intercept": mp.Normal(0, 10), "x": prior})
    a, u = np.linspace(-45, 45, 601), np.linspace(-3, 8, 701)
    b = np.sinh(u)
    logs = log_expit(np.sign(x) * (a[:, None, None] + b[:, None] * x)).sum(axis=2)
    logs += stats.norm.logpdf(a, 0, 10)[:, None] + prior.to_scipy().logpdf(b) + np.log(np.cosh(u))
    found = fit.posterior(DRAWS)
    assert_follows(found.draws.Intercept, marginal(logs, a, 0))
    assert_follows(found.draws.x, marginal(logs, b, 1))
    assert found.log_evidence == pytest.approx(logsumexp(logs) + np.log(0.15 * 11 / 700), abs=0.04)
    assert found.draws.x.median() > 1.5 * fit.params["x"]  # which the normal approximation cannot know


def test_eight_schools():
    fit = mp.fit("y ~ 1 + (1 | school)", SCHOOLS, precision=1 / SCHOOLS.se**2, dispersion=1)
    found, y, variances = fit.posterior(DRAWS), SCHOOLS.y.to_numpy(), SCHOOLS.se.to_numpy() ** 2.0
    mu, tau = np.linspace(-50, 66, 581)[:, None], np.arange(0.05, 120, 0.1)
    logs = stats.norm.logpdf(y, mu[..., None], np.sqrt(variances + tau[:, None] ** 2)).sum(axis=2)
    assert fit.groups["school"].sd.item() == 0
    assert_follows(found.draws["sd(school)"], marginal(logs, tau, 1))
    assert_follows(found.draws.Intercept, marginal(logs, mu[:, 0], 0))
    weights, kept = np.exp(logs - logsumexp(logs)), tau**2 / (tau**2 + variances[0])
    first = stats.norm(mu + kept * (y[0] - mu), np.sqrt(kept * variances[0]))
    [column] = found.draws.filter(regex=r"\[A\]").columns
    assert_follows(
        found.draws.Intercept + found.draws[column], lambda ends: [(weights * first.cdf(x)).sum() for x in ends]
    )


def test_the_scale_of_binary_groups_against_quadrature():
    successes = np.array([0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 0, 2])
    table = {"k": successes, "n": np.full(12, 6), "g": np.arange(12)}
    fit = mp.fit("k ~ 1 + (1 | g)", table, family="binomial", trials="n", prior={"sd(g)": mp.Gamma(2, 1)})
    a, sd, z = np.linspace(-5, 5, 81), np.arange(0.04, 9, 0.08), np.linspace(-6, 6, 121)
    eta = a[:, None, None] + sd[:, None] * z
    levels = (k * log_expit(eta) + (6 - k) * log_expit(-eta) - z**2 / 2 for k in successes)
    logs = sum(logsumexp(each, axis=2) for each in levels) + stats.gamma.logpdf(sd, 2)
    found = fit.posterior(DRAWS)
    assert_follows(found.draws["sd(g)"], marginal(logs, sd, 1))
    assert_follows(found.draws.Intercept, marginal(logs, a, 0))


def test_a_censored_weibull_law_against_quadrature():
    times, failed = np.array([3.0, 5, 8, 9, 12, 12, 12]), np.arange(7) < 4
    prior = {"shape": mp.Gamma(2, 1), "scale": mp.LogNormal(2, 1)}
    fit = mp.fit_distribution(mp.Censored(times, np.where(failed, times, np.inf)), "weibull", prior=prior)
    shape, scale = np.geomspace(0.05, 12, 300), np.geomspace(1, 900, 400)
    law = stats.weibull_min(shape[:, None, None], scale=scale[:, None])
    logs = np.where(failed, law.logpdf(times), law.logsf(times)).sum(axis=2)
    logs += (stats.gamma.logpdf(shape, 2) + np.log(shape))[:, None] + stats.norm.logpdf(np.log(scale), 2)
    found = fit.posterior(DRAWS)
    assert_follows(found.draws["shape"], marginal(logs, shape, 0))
    assert_follows(found.draws["scale"], marginal(logs, scale, 1))
