"""One suite over every family and link, users' too: derivatives against differences, and each law against itself."""

import mpmath
import numpy as np
import pytest
from own_families import CONSTANTS
from scipy import stats

from maxpost.families import FAMILIES, UserFamily
from maxpost.families.dispersed import Dispersed
from maxpost.families.links import LINKS
from maxpost.families.zeros import Hurdle, ZeroInflated, has_zeros
from maxpost.laws.tweedie import tweedie_floor, tweedie_logpdf, tweedie_quantile

STATED = {"theta": 2.5, "power": 1.3, "df": 5.0}
LABELS = {"softmax": "abc", "ordinal": "abcd"}
BUILT_IN = [
    kind.stated(LINKS[link], "y", LABELS.get(name, ()), STATED)
    for name, kind in FAMILIES.items()
    if "strata" not in kind.row_options or name == "binomial"  # Cox's likelihood is no sum over rows
    for link in kind.links[: 1 if name == "softmax" else None]
]
FIRST = {family.name: family for family in reversed(BUILT_IN)}
BUILT_IN += [FIRST["softmax"].with_every_class()]
FREED = [family.freed(name) for family in BUILT_IN for name in family.limits]
FREE_THETA = FIRST["negative_binomial"].freed("theta")
DISPERSED = [Dispersed.around(FIRST[name]) for name in ("gaussian", "gamma", "inverse_gaussian", "tweedie")]
EVERY = [*BUILT_IN, *FREED, FREE_THETA.with_columns(theta=None), *DISPERSED, DISPERSED[-1].freed("power")]
EVERY += [family.with_information() for family in EVERY if family.has_information and family.shape]
EVERY = [*dict.fromkeys(EVERY), ZeroInflated.around(FREE_THETA), Hurdle.around(FREE_THETA), Hurdle.around(DISPERSED[1])]
EVERY += [UserFamily.of(kind()) for kind in CONSTANTS]
CONSTANT_VALUES = {"phi": 2.5, "df": 2.5, "dispersion": -0.5, "power": -0.5}
STEP = 1e-5


def over(families):
    return pytest.mark.parametrize(
        "family", families, ids=lambda each: f"{type(each).__name__}-{each.name}-{each.link.name}"
    )


def rows_for(family):
    """Responses, predictors, and a way in which to move those. A constant is the same in every row."""
    rng = np.random.default_rng(0)
    eta, way = rng.normal(size=(2, *family.shape, 6))
    if family.has_classes:
        return rng.dirichlet([1, 1, 1], 6).T, eta, way
    if family.has_cuts:
        eta[1:], way[1:] = np.array([[-1], [0.2], [0.5]]), way[1:, :1]
        return np.arange(6.0) % 4, eta, way
    y = (
        np.array([0.2, 0.99, 0.4, 0.1, 0.7, 0.9])
        if family.link.scale == "logit" or family.has_trials
        else np.arange(1.0, 7)
    )
    np.atleast_2d(eta)[0] = family.link.of_mean(rng.uniform(0.3, 0.7, 6))
    for place, predictor in enumerate(family.predictors[1:], 1):
        eta[place] = -1.2 if family.row_options else CONSTANT_VALUES.get(predictor.name, 0.7)
        way[place] = way[place, 0] if predictor.columns == () else way[place]
    return y, eta, way


def matrices(family, curvature):
    count = range(len(family.predictors))
    return np.array([[family.pair(curvature, first, second) for second in count] for first in count])


def along(function, eta, way):
    return (function(eta + STEP * way) - function(eta - STEP * way)) / (2 * STEP)


@over(EVERY)
def test_derivatives_are_those_of_the_loss(family):
    y, eta, way = rows_for(family)
    here, dispersion = family.terms(y, eta), 1 if family.has_full_curvature or family.has_cuts else 0.5
    slope = np.atleast_2d(here.slope * way).sum(axis=0)
    np.testing.assert_allclose(along(lambda eta: family.terms(y, eta).loss, eta, way), slope, rtol=1e-6)
    np.testing.assert_allclose(
        along(lambda eta: family.log_probability(y, eta, dispersion), eta, way), -slope / dispersion, rtol=1e-6
    )
    bent = family.hessian_product(here.observed, way)
    np.testing.assert_allclose(along(lambda eta: family.terms(y, eta).slope, eta, way), bent, rtol=1e-5, atol=1e-6)
    whole = matrices(family, here.observed)
    np.testing.assert_allclose(np.einsum("kln,ln->kn", whole, np.atleast_2d(way)), np.atleast_2d(bent), atol=1e-12)
    np.testing.assert_allclose(np.einsum("kkn->kn", whole), np.atleast_2d(family.own_curvatures(here.observed)))


def outcomes(family):
    """Responses, and the weight of each in a sum or an integral over all that the law can give."""
    if family.has_classes:
        return np.eye(3), np.ones(3)
    if np.all(family.is_discrete(np.ones(1))) or not family.has_likelihood:
        y = np.arange(2.0 if family.has_trials else 4.0 if family.has_cuts else 150)
        return y, np.ones(len(y))
    # The trapezoid rule converges geometrically on a scale that runs over the whole line.
    t, step = np.linspace(-40, 40, 8001, retstep=True)
    if family.link.scale == "logit":
        t = t[np.abs(t) < 30]
        return 1 / (1 + np.exp(-t)), step / (4 * np.cosh(t / 2) ** 2)
    if family.scale == "mean" and family.name != "Weibull":
        return np.sinh(t / 4), step * np.cosh(t / 4) / 4
    y = np.exp(t[t < (12 if family.name == "loglogistic" else 5)])
    return (np.r_[0, y], np.r_[1, step * y]) if has_zeros(family) else (y, step * y)


@over(EVERY)
def test_probabilities_sum_to_one_and_scores_have_the_information_as_their_variance(family):
    (y, weights), dispersion = outcomes(family), 0.5 if family.has_dispersion and family.has_likelihood else 1
    eta = np.repeat(rows_for(family)[1][..., :1], y.shape[-1], axis=-1)
    with np.errstate(all="ignore"):
        chances, terms = weights * np.exp(family.log_probability(y, eta, dispersion)), family.terms(y, eta)
    seen = chances > 1e-30
    chances, scores = chances[seen], np.atleast_2d(terms.slope)[:, seen] / dispersion
    assert chances.sum() == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(scores @ chances, 0, atol=1e-8)
    for curvature in (terms.expected, terms.observed):
        information = matrices(family, curvature)[..., seen] @ chances / dispersion
        # A curvature from differences is good to about 1e-6 in rows as far out as these.
        tolerance = 1e-5 if isinstance(family, UserFamily) else 1e-9
        np.testing.assert_allclose(scores * chances @ scores.T, information, rtol=tolerance, atol=tolerance / 10)
    if family.has_quantiles and not isinstance(family, UserFamily):
        check_cdf(family, y[seen], eta[..., seen], chances, dispersion)
    if family.has_cuts:
        np.testing.assert_allclose(chances, family.mean(eta)[:, 0])
    elif family.name != "Weibull":  # whose first parameter is not its mean
        np.testing.assert_allclose(y[..., seen] @ chances, family.mean(eta)[..., 0], rtol=1e-8)


@np.errstate(all="ignore")
def check_cdf(family, y, eta, chances, dispersion):
    """At the two quartiles. On a grid, a density's own cell counts half."""
    below = np.cumsum(chances)
    rows = below.searchsorted([0.25, 0.75])
    is_discrete = family.is_discrete(y[rows])
    found = family.cdf(y[rows], eta[..., rows], dispersion)
    np.testing.assert_allclose(found, below[rows] - np.where(is_discrete, 0, chances[rows] / 2), atol=1e-4)
    outcomes = family.outcome(stats.norm.ppf(found - 1e-7), eta[..., rows], dispersion)
    np.testing.assert_allclose(outcomes, y[rows], atol=1e-5)


@over(EVERY)
def test_the_slopes_of_the_curvatures(family):
    y, eta, way = rows_for(family)
    count = len(family.predictors)
    roots = np.random.default_rng(1).normal(size=(count, count, 6))
    variances = np.einsum("kjn,ljn->kln", roots, roots)
    slopes = {"observed": family.curvature_slope(y, eta, variances)}
    if getattr(family, "is_informed", True):
        slopes["expected"] = family.information_slope(eta, variances)
    # Differences of differences of differences keep three digits, and need a longer step.
    is_derived = isinstance(family, UserFamily) and not family.writes("derivatives")
    way, rtol = (100 * way, 2e-3) if is_derived else (way, 1e-6)
    for kind, slope in slopes.items():

        def trace(eta, kind=kind):
            return (matrices(family, getattr(family.terms(y, eta), kind)) * variances).sum(axis=(0, 1))

        np.testing.assert_allclose(along(trace, eta, way), np.atleast_2d(slope * way).sum(axis=0), rtol=rtol, atol=1e-8)


@over([family for family in BUILT_IN if family.has_classes or not family.shape])
def test_leverage_is_a_trace(family):
    y, eta, way = rows_for(family)
    expected = family.terms(y, eta).expected
    bends, others = matrices(family, expected).T, np.eye(len(family.predictors)) / np.atleast_2d(way**2).T[:, None]
    np.testing.assert_allclose(family.leverage(expected, way**2), np.linalg.solve(bends + others, bends).trace(0, 1, 2))


@pytest.mark.parametrize("y", [0, 3, 0.5, 1e9])
@pytest.mark.parametrize(
    ("eta", "log_theta"), [(1, 0), (1, 18), (-40, 2), (900, -3), (-900, 1), (20.7233, 20), (2, -25)]
)
@pytest.mark.parametrize("exposure", [1, 4])
def test_theta_as_a_predictor_keeps_its_digits(y, eta, log_theta, exposure):
    def loss(eta, log_theta):
        count, theta, odds = y * exposure, exposure * mpmath.exp(log_theta), mpmath.exp(eta - log_theta)
        arrangements = mpmath.loggamma(count + theta) - mpmath.loggamma(theta)
        return ((count + theta) * mpmath.log1p(odds) - count * mpmath.log(odds) - arrangements) / exposure

    with np.errstate(all="ignore"):
        family = FREE_THETA.given(np.array([exposure], float))
        found, base = (
            family.terms(np.array([y], float), np.array(at, float)[:, None]) for at in ((eta, log_theta), (0, 0))
        )
    with mpmath.workdps(60):
        orders = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
        expected = [loss(eta, log_theta) - loss(0, 0), *(mpmath.diff(loss, (eta, log_theta), each) for each in orders)]
    values = [*(found.loss - base.loss), *found.slope[:, 0], *found.observed[0, :, 0], found.observed[1, 1, 0]]
    # The mean itself is rounded, which shifts the slope by that share of the count.
    np.testing.assert_allclose(values, np.array(expected, float), rtol=1e-9, atol=1e-14 * (1 + y))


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


@pytest.mark.parametrize("ends", [(-40, -41), (36, 35), (1e-7, 0), (30, -30), (3, 2.9)])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_an_ordered_class_keeps_its_digits_in_the_tails_and_between_close_cuts(link, ends):
    above = {"logit": lambda x: 1 / (1 + mpmath.exp(x)), "probit": lambda x: mpmath.ncdf(-x)}
    above = above.get(link, lambda x: mpmath.exp(-mpmath.exp(x)))
    family, eta = FAMILIES["ordinal"].stated(LINKS[link], "y", "abc", {}), np.array([[0.0], [ends[1]], [ends[0]]])
    with np.errstate(all="ignore"), mpmath.workdps(400):
        expected = float(-mpmath.log(above(mpmath.mpf(ends[1])) - above(mpmath.mpf(ends[0]))))
        assert family.terms(np.ones(1), eta).loss[0] == pytest.approx(expected, rel=1e-8, abs=1e-15)


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
def test_tweedies_series_meets_the_saddlepoint(power):
    wide, narrow = tweedie_floor(np.ones(2), np.log(2e-3) + np.array([1e-12, -1e-12]), power).T
    np.testing.assert_allclose(wide[:2], narrow[:2], rtol=0, atol=1e-8)
    np.testing.assert_allclose(wide[2:], narrow[2:], rtol=0, atol=1e-4)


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
