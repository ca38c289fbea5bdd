"""One suite over every family and link: derivatives against differences, densities against SciPy."""

import mpmath
import numpy as np
import pytest
from scipy import stats

from maxpost.families import FAMILIES
from maxpost.families.links import LINKS
from maxpost.laws.tweedie import tweedie_logpdf, tweedie_quantile

PARAMETERS = {"negative_binomial": [(2.5,)], "tweedie": [(1.3,)], "softmax": [(3, True), (3, False)]}
EVERY = [
    kind(LINKS[link], *parameters)
    for name, kind in FAMILIES.items()
    for link in kind.links[: 1 if name == "softmax" else None]
    for parameters in PARAMETERS.get(name, [()])
]
every_family = pytest.mark.parametrize("family", EVERY, ids=lambda family: f"{family.name}-{family.link.name}")
STEP = 1e-6


def rows_for(family):
    rng = np.random.default_rng(0)
    if family.shape:
        return (
            rng.dirichlet([1, 1, 1], 6).T,
            rng.normal(size=(len(family.predictors), 6)),
            rng.normal(size=(len(family.predictors), 6)),
        )
    y = np.array([0.2, 1, 0.4, 1, 0.7, 0.9]) if family.has_trials else np.arange(1.0, 7)
    return y, family.predictor(rng.uniform(0.1, 0.9, 6)), rng.normal(size=6)


@every_family
def test_derivatives_are_those_of_the_loss(family):
    y, eta, way = rows_for(family)
    here, above, below = (family.terms(y, eta + size * way) for size in (0, STEP, -STEP))
    along = np.atleast_2d(here.slope * way).sum(axis=0)
    np.testing.assert_allclose((above.loss - below.loss) / (2 * STEP), along, rtol=1e-6)
    np.testing.assert_allclose(
        (above.slope - below.slope) / (2 * STEP), family.hessian_product(here.observed, way), rtol=1e-6, atol=1e-8
    )
    # The loss is linear in y, so the expected curvature is the observed one at the mean.
    np.testing.assert_allclose(here.expected, family.terms(family.mean(eta), eta).observed, rtol=1e-10)
    logs = [family.log_probability(y, eta + size * way, 0.5) for size in (STEP, -STEP)]
    np.testing.assert_allclose((logs[1] - logs[0]) / (2 * STEP), along / 0.5, rtol=1e-5)


@every_family
def test_the_slope_of_the_information(family):
    y, eta, way = rows_for(family)
    roots = np.random.default_rng(1).normal(size=(len(family.predictors), len(family.predictors), 6))
    variances = np.einsum("kjn,ljn->kln", roots, roots)

    def trace(eta):
        expected = family.terms(y, eta).expected
        return sum(
            family.pair(expected, k, j) * variances[k, j]
            for k in range(len(family.predictors))
            for j in range(len(family.predictors))
        )

    slope = np.atleast_2d(family.information_slope(eta, variances) * way).sum(axis=0)
    np.testing.assert_allclose(
        (trace(eta + STEP * way) - trace(eta - STEP * way)) / (2 * STEP), slope, rtol=1e-6, atol=1e-8
    )


@every_family
def test_leverage_is_a_trace(family):
    y, eta, way = rows_for(family)
    expected, sets = family.terms(y, eta).expected, range(len(family.predictors))
    bends = np.array([[family.pair(expected, k, j) for k in sets] for j in sets]).T
    others = np.eye(len(family.predictors)) / np.atleast_2d(way**2).T[:, None]
    np.testing.assert_allclose(family.leverage(expected, way**2), np.linalg.solve(bends + others, bends).trace(0, 1, 2))


@pytest.mark.parametrize("eta", [-300, -35, -8, 3, 6, 30])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_binomial_tails(link, eta):
    logs = {
        "logit": (lambda x: -mpmath.log1p(mpmath.exp(x)), lambda x: -mpmath.log1p(mpmath.exp(-x))),
        "probit": (lambda x: mpmath.log(mpmath.ncdf(-x)), lambda x: mpmath.log(mpmath.ncdf(x))),
        "cloglog": (lambda x: -mpmath.exp(x), lambda x: mpmath.log(-mpmath.expm1(-mpmath.exp(x)))),
    }[link]
    with np.errstate(all="ignore"):
        terms = FAMILIES["binomial"](LINKS[link]).terms(np.array([0.0, 1.0]), np.full(2, float(eta)))
    with mpmath.workdps(250):
        np.testing.assert_allclose(terms.loss, [-float(log(eta)) for log in logs], rtol=1e-9, atol=1e-240)
        np.testing.assert_allclose(terms.slope, [-float(mpmath.diff(log, eta)) for log in logs], rtol=1e-9, atol=1e-240)


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
@pytest.mark.parametrize("dispersion", [0.002, 0.1, 3])
def test_tweedie_is_a_poisson_sum_of_gammas(power, dispersion):
    count, shape = 2 ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    numbers = np.arange(1, 20_000)
    amounts, shares = (stats.gamma(numbers * shape, scale=2 / (count * shape)), stats.poisson.pmf(numbers, count))
    y = np.array([1.7, 2, 2.4])
    expected = [-count, *(np.log(shares @ amounts.pdf(each)) for each in y)]
    np.testing.assert_allclose(tweedie_logpdf(np.r_[0, y], np.full(4, 2.0), dispersion, power), expected, rtol=1e-9)
    [quantile] = tweedie_quantile(np.array([0.9]), np.array([2.0]), dispersion, power)
    assert np.exp(-count) + shares @ amounts.cdf(quantile) == pytest.approx(0.9, abs=1e-8)
