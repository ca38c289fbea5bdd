"""Measures of laws, against textbook forms and SciPy's densities under a separate quadrature."""

from dataclasses import replace
from itertools import permutations, product

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import maxpost as mp

INF = np.inf
REAL = [mp.Normal(1, 2), mp.StudentT(7, 0.5, 1.5), mp.Laplace(0, 1), mp.Logistic(2, 0.8), mp.Gumbel(0, 3)]
POSITIVE = [mp.LogNormal(0.2, 0.6), mp.Exponential(0.7), mp.Gamma(2.5, 2), mp.Weibull(1.5, 2), mp.LogLogistic(6, 1)]
CONTINUOUS = [*REAL, *POSITIVE, mp.Beta(2, 3)]
DISCRETE = [mp.Bernoulli(0.3), mp.Poisson(4), mp.NegativeBinomial(2, 6)]


def nudged(law, share):
    return replace(law, **{name: value * (1 + share * k) for k, (name, value) in enumerate(law.parameters.items(), 1)})


def peer_logpdf(law, x):
    if isinstance(law, mp.Laplace):  # SciPy's underflows
        return -abs(x - law.loc) / law.scale - np.log(2 * law.scale)
    return law.to_scipy().logpdf(x)


def by_scipy(p, q):
    """KL and JS by the tanh-sinh rule, cut at every kink and edge."""
    if p.discrete:
        k = np.arange(3000)
        weights, logs = np.ones(len(k)), [law.to_scipy().logpmf(k) for law in (p, q)]
    else:
        t = np.arange(-4.5, 4.5, 1 / 64)
        u, du = np.exp(np.pi / 2 * np.sinh(t)), np.exp(np.pi / 2 * np.sinh(t)) * np.pi / 2 * np.cosh(t) / 64
        x = np.concatenate([-u, u / (1 + u), 1 + u])
        weights = np.concatenate([du, du / (1 + u) ** 2, du])
        with np.errstate(all="ignore"):
            logs = [peer_logpdf(law, x) for law in (p, q)]
    with np.errstate(all="ignore"):
        a, b = np.exp(logs)
        middle = (a + b) / 2
        js = weights @ np.where(middle > 1e-300, special.rel_entr(a, middle) + special.rel_entr(b, middle), 0) / 2
        return weights @ np.where(a > 1e-200, a * (logs[0] - logs[1]), 0), js


PAIRS = [
    *permutations(CONTINUOUS, 2),
    *permutations(DISCRETE, 2),
    *((law, nudged(law, 0.3)) for law in CONTINUOUS + DISCRETE),
]


@pytest.mark.parametrize(("p", "q"), PAIRS, ids=repr)
def test_every_pair(p, q):
    kl, js = by_scipy(p, q)
    assert_allclose([mp.kl(p, q), mp.js(p, q)], [kl, js], rtol=1e-8)
    assert_allclose(mp.cross_entropy(p, q, base=2), (p.to_scipy().entropy() + kl) / np.log(2), rtol=1e-8)


@pytest.mark.parametrize("law", CONTINUOUS + DISCRETE, ids=repr)
def test_close_laws_keep_their_digits(law):
    """Both divergences are quadratic in a small change, and JS is then a quarter of KL."""
    quadratic = by_scipy(law, nudged(law, 1e-4))[0] * 1e-10
    assert_allclose(mp.kl(law, nudged(law, 1e-9)), quadratic, rtol=2e-3)
    assert_allclose(mp.js(law, nudged(law, 1e-9)), quadratic / 4, rtol=2e-3)
    assert mp.kl(law, law) == mp.js(law, law) == 0
    assert mp.entropy(law) == pytest.approx(law.to_scipy().entropy())


@pytest.mark.parametrize("unit", [1e-200, 1e-12, 1e12, 1e200])
def test_units_do_not_matter(unit):
    def pairs(c):
        return [
            (mp.StudentT(5, c, 2 * c), mp.Logistic(0, c)),
            (mp.Gamma(0.5, 1 / c), mp.Weibull(2, 3 * c)),
            (mp.LogNormal(np.log(c), 1), mp.Laplace(c, c)),
            (mp.Normal(c, c), mp.Normal(0, 3 * c)),
            (mp.Normal(c, c), mp.Exponential(1 / c)),
        ]

    for (scaled, plain), measure in product(zip(pairs(unit), pairs(1), strict=True), (mp.kl, mp.js)):
        assert_allclose(measure(*scaled), measure(*plain), rtol=1e-9)


def test_far_from_zero_and_far_apart():
    near = mp.kl(mp.Normal(0, 1e-6), mp.Logistic(0, 1e-6))
    assert_allclose(mp.kl(mp.Normal(1e9, 1e-6), mp.Logistic(1e9, 1e-6)), near, rtol=1e-12)
    assert_allclose(mp.js(mp.Normal(0, 1), mp.Laplace(1e6, 1e-3)), np.log(2), rtol=1e-12)
    p = mp.Laplace(1e6, 1e-3)
    assert_allclose(mp.cross_entropy(p, mp.Normal(0, 1)), (1e12 + 2e-6 + np.log(2 * np.pi)) / 2, rtol=1e-12)


@pytest.mark.parametrize(
    "p",
    [
        mp.StudentT(2.01, 0, 1),
        mp.Beta(0.01, 0.02),
        mp.Gamma(1e-3, 1),
        mp.LogNormal(0, 4),
        mp.LogLogistic(2.1, 1),
        mp.Weibull(0.1, 1),
    ],
    ids=repr,
)
def test_awkward_laws_under_a_normal_cost_their_second_moment(p):
    expected = (p.to_scipy().var() + p.to_scipy().mean() ** 2 + np.log(2 * np.pi)) / 2
    assert_allclose(mp.cross_entropy(p, mp.Normal(0, 1)), expected, rtol=1e-8)


def test_tails_that_outlast_float64():
    """−log q grows like 2·log x, whose mean is finite however heavy the tail."""
    with mpmath.workdps(25):
        cost = mpmath.quad(
            lambda t: mpmath.log1p(mpmath.exp(2 * t)) / 400 / mpmath.cosh(t / 200) ** 2, [-50, 0, 50, 1e3, 1e4]
        )
    cauchy = mp.StudentT(1, 0, 1)
    assert_allclose(mp.cross_entropy(mp.LogLogistic(0.01, 1), cauchy), np.log(np.pi) + float(cost), rtol=1e-9)


def test_a_vague_gamma_has_most_of_its_mass_below_any_float():
    mean, variance = special.digamma(1e-3), special.polygamma(1, 1e-3)
    expected = mean + (variance + mean**2 + np.log(2 * np.pi)) / 2
    assert_allclose(mp.cross_entropy(mp.Gamma(1e-3, 1), mp.LogNormal(0, 1)), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (mp.StudentT(2, 0, 1e-9), mp.Normal(0, 1)),
        (mp.StudentT(1.9, 0, 1), mp.StudentT(INF, 0, 1)),
        (mp.StudentT(1, 0, 1), mp.Laplace(0, 1)),
        (mp.StudentT(0.5, 0, 1), mp.Logistic(0, 1)),
        (mp.StudentT(500, 0, 1), mp.Gumbel(0, 100)),
        (mp.Laplace(0, 1), mp.Gumbel(0, 1)),
        (mp.LogLogistic(2, 1), mp.Weibull(2, 1)),
        (mp.LogLogistic(1, 1), mp.Gamma(2, 1)),
        (mp.Normal(1e6, 1), mp.Gamma(2, 1)),
        (mp.Poisson(1e-9), mp.Bernoulli(0.5)),
        (mp.Poisson(1), mp.Poisson(0)),
        (mp.Bernoulli(0.5), mp.Bernoulli(1)),
        (mp.Poisson(0), mp.Bernoulli(1)),
        (mp.Poisson(3), mp.Normal(3, 1)),
        (mp.Normal(3, 1), mp.Poisson(3)),
    ],
    ids=repr,
)
def test_infinite_divergences(p, q):
    assert mp.kl(p, q) == mp.cross_entropy(p, q) == INF
    assert 0 < mp.js(p, q) <= np.log(2)


def test_large_parameters():
    with mpmath.workdps(50):
        a, b = mpmath.mpf(1e12), mpmath.mpf(3e12)
        exact = (a - b) * mpmath.digamma(a) - mpmath.loggamma(a) + mpmath.loggamma(b) + b * mpmath.log(a / b) + b - a
    assert_allclose(mp.kl(mp.Gamma(1e12, 1e12), mp.Gamma(3e12, 3e12)), float(exact), rtol=1e-12)
    small, large = 1e7, 3e7  # geometric laws, whose sums have too many terms to add one by one
    exact = small * np.log1p((small - large) / (large * (1 + small))) + np.log((1 + large) / (1 + small))
    assert_allclose(mp.kl(mp.NegativeBinomial(1, small), mp.NegativeBinomial(1, large)), exact, rtol=1e-8)
    normal_limit = (np.log(2) - 0.5) / 2
    assert_allclose(mp.kl(mp.Poisson(1e10), mp.NegativeBinomial(1e10, 1e10)), normal_limit, rtol=1e-7)


def test_a_law_beside_outcomes():
    law, draws = mp.Poisson(2), [0, 1, 1, 4]
    p, q = np.array([0.25, 0.5, 0, 0, 0.25] + [0] * 60), stats.poisson(2).pmf(np.arange(65))
    for given in (mp.Samples(draws), p[:5], {4: 0.25, 0: 0.25, 1: 0.5}, mp.Counts([1, 2, 0, 0, 1])):
        assert mp.kl(given, law) == pytest.approx(stats.entropy(p, q))
        assert mp.cross_entropy(given, law) == pytest.approx(-np.log(q[draws]).mean())
        assert mp.js(law, given) == pytest.approx(mp.js(p, q))
        assert mp.kl(law, given) == INF
    assert mp.kl(mp.Bernoulli(0.3), [0.5, 0.4, 0.1]) == pytest.approx(stats.entropy([0.7, 0.3, 0], [0.5, 0.4, 0.1]))
    assert mp.kl(mp.Samples([0, -1]), law) == mp.cross_entropy(mp.Samples([0.5]), law) == INF
    assert mp.surprisal(law, 3) == pytest.approx(-np.log(q[3]))
    with pytest.raises(mp.InputError, match="cross_entropy"):
        mp.kl(mp.Samples(draws), mp.Normal(0, 1))
    with pytest.raises(mp.InputError, match="nan at position 1"):
        mp.cross_entropy(mp.Samples([1, np.nan]), mp.Normal(0, 1))
    with pytest.raises(mp.InputError, match="law of numbers"):
        mp.kl({"a": 1}, law)
