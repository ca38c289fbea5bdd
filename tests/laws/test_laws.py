"""One suite for every law: against SciPy, its own total probability, and differences."""

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import maxpost as mp
from maxpost.laws import LAWS

EXAMPLES = [
    mp.Normal(1.5, 2),
    mp.LogNormal(0.3, 0.8),
    mp.LogNormal(-2, 0.04),
    mp.StudentT(4.5, 1, 2),
    mp.StudentT(40, -3, 0.1),
    mp.StudentT(np.inf, 1, 2),
    mp.Laplace(-1, 0.5),
    mp.Logistic(2, 3),
    mp.Gumbel(1, 0.7),
    mp.Exponential(2.5),
    mp.Gamma(0.6, 2),
    mp.Gamma(35, 0.1),
    mp.Weibull(0.8, 3),
    mp.Weibull(25, 100),
    mp.LogLogistic(5, 2),
    mp.LogLogistic(30, 2),
    mp.Beta(0.7, 2.5),
    mp.Beta(30, 14),
    mp.GEV(1, 2, 0.2),
    mp.GEV(1, 2, -0.3),
    mp.GEV(-4, 0.5, 0),
    mp.GeneralisedPareto(2, 0.2, 5),
    mp.GeneralisedPareto(2, -0.3),
    mp.Pareto(3, 4.5),
    mp.Bernoulli(0.3),
    mp.Poisson(0.4),
    mp.Poisson(60),
    mp.NegativeBinomial(0.5, 8),
    mp.NegativeBinomial(40, 25),
    mp.NegativeBinomial(np.inf, 3),
]
LEVELS = np.array([1e-6, 0.003, 0.1, 0.37, 0.6, 0.95, 0.9999])

every_law = pytest.mark.parametrize("law", EXAMPLES, ids=repr)
continuous = pytest.mark.parametrize("law", [law for law in EXAMPLES if not law.discrete], ids=repr)
discrete = pytest.mark.parametrize("law", [law for law in EXAMPLES if law.discrete], ids=repr)


def test_the_examples_cover_all_the_laws():
    assert {law.name for law in EXAMPLES} == set(LAWS)
    assert len(LAWS) == 17


@every_law
def test_agrees_with_scipy(law):
    peer = law.to_scipy()
    if law.name == "pareto":  # SciPy's own loses digits at the lower end, and this is the same law
        assert_allclose(peer.ppf(LEVELS), law.quantile(LEVELS))
        peer = mp.GeneralisedPareto(law.scale / law.shape, 1 / law.shape, law.scale).to_scipy()
    x = peer.ppf(LEVELS)
    if law.name == "student_t":  # before SciPy 1.17 its quantile has ten digits, and its cdf all
        x -= (peer.cdf(x) - LEVELS) / peer.pdf(x)
    # SciPy's log-densities lose about three digits to cancellation at these shapes.
    assert_allclose(law.logpdf(x), peer.logpmf(x) if law.discrete else peer.logpdf(x), rtol=1e-11, atol=1e-12)
    assert_allclose(law.cdf(x), peer.cdf(x), rtol=1e-11)
    assert_allclose(law.sf(x), peer.sf(x), rtol=1e-10)
    assert_allclose(law.quantile(LEVELS), x, rtol=1e-11)
    assert_allclose([law.expectation, law.variance], peer.stats(), rtol=1e-10)
    assert_allclose(law.entropy(), peer.entropy(), rtol=1e-7)  # SciPy integrates or sums some of them


@continuous
def test_density_integrates_to_the_cdf(law):
    nodes, weights = np.polynomial.legendre.leggauss(40)
    edges = law.quantile(np.linspace(0.05, 0.95, 19))
    halves = np.diff(edges) / 2
    assert_allclose(law.pdf(edges[:-1, None] + np.outer(halves, 1 + nodes)) @ weights * halves, 0.05, rtol=1e-11)


@discrete
def test_probabilities_add_up_to_the_cdf(law):
    k = np.arange(1500)
    assert_allclose(np.cumsum(law.pdf(k)), law.cdf(k), rtol=1e-12)
    assert law.cdf(k[-1]) == 1
    assert law.logpdf(0.5) == -np.inf
    assert law.cdf(0.5) == law.cdf(0)


@discrete
def test_quantile_inverts_the_cdf_at_its_steps(law):
    k = law.quantile(LEVELS)
    assert_array_equal(law.quantile(law.cdf(k)), k)


@continuous
def test_derivatives_match_differences(law):
    x = law.quantile(LEVELS[1:-1])
    step = 1e-5 * np.minimum(law.quantile(0.6) - law.quantile(0.4), x - law.support[0])
    first, second = law.logpdf_derivatives(x)
    assert_allclose(first, (law.logpdf(x + step) - law.logpdf(x - step)) / (2 * step), rtol=1e-6)
    slopes = law.logpdf_derivatives(x + step)[0] - law.logpdf_derivatives(x - step)[0]
    assert_allclose(second, slopes / (2 * step), rtol=1e-6)


@every_law
def test_draws_follow_the_law_and_the_seed(law):
    draws = law.sample(20_000, seed=1)
    x = law.quantile(LEVELS)
    assert_allclose((draws[:, None] <= x).mean(axis=0), law.cdf(x), atol=0.015)  # four standard errors
    assert_array_equal(draws, law.sample(20_000, 1))
    assert law.sample(0).shape == (0,)


@every_law
def test_ends_missing_values_and_shapes(law):
    x = np.array([-np.inf, np.nan, np.inf])
    assert_array_equal(law.logpdf(x), [-np.inf, np.nan, -np.inf])
    assert_array_equal(law.cdf(x), [0, np.nan, 1])
    assert_array_equal(law.sf(x), [1, np.nan, 0])
    assert_array_equal(law.quantile([0, np.nan, 1]), [law.support[0], np.nan, law.support[1]])
    assert law.logpdf(law.support[0] - 1) == -np.inf
    for method in (law.logpdf, law.cdf, law.logsf, law.quantile):
        assert isinstance(method(0.5), float)
        assert method(np.full((2, 3), 0.5, dtype="float32")).shape == (2, 3)
        assert method([]).shape == (0,)


@every_law
def test_is_an_immutable_value(law):
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(law, next(iter(law.parameters)), 1.0)
    assert {law, pickle.loads(pickle.dumps(law)), type(law)(*law.parameters.values())} == {law}


@every_law
@pytest.mark.parametrize("bad", [np.nan, -np.inf, "1", None, True, [1.0], 1j, pytest.param(10**400, id="huge")])
def test_a_bad_parameter_is_named(law, bad):
    for name in law.parameters:
        with pytest.raises(mp.InputError, match=f"'s {name} must be"):
            dataclasses.replace(law, **{name: bad})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.Normal(0, 0), "sd must be a finite number above 0"),
        (lambda: mp.Bernoulli(1.2), "from 0 to 1"),
        (lambda: mp.Normal(0, 1).quantile(95), "such as 0.95"),
        (lambda: mp.Normal(0, 1).cdf("a"), "real number"),
        (lambda: mp.Normal(0, 1).sample(2.5), "whole number"),
        (lambda: mp.Normal(0, 1).sample(2, seed=-1), "seed"),
        (lambda: mp.Poisson(1e30).sample(2), "too large"),
        (lambda: mp.Poisson(1).logpdf_derivatives(1), "counts"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()


def test_repr():
    assert repr(mp.Normal(0, 2.5)) == "Normal(mean=0, sd=2.5)"


@pytest.mark.parametrize("kind", [mp.Gamma, mp.Weibull, mp.LogLogistic, mp.Beta])
def test_density_at_zero_is_its_limit(kind):
    assert kind(0.5, 2).logpdf(0) == np.inf
    assert kind(1.5, 2).logpdf(0) == -np.inf
    assert kind(1, 2).logpdf(0) == pytest.approx(kind(1, 2).logpdf(1e-14))
    assert_allclose(kind(1, 2).logpdf_derivatives(0), kind(1, 2).logpdf_derivatives(1e-5), atol=1e-4)


@pytest.mark.parametrize("law", [mp.Bernoulli(0), mp.Poisson(0), mp.NegativeBinomial(2, 0)], ids=repr)
def test_a_law_that_is_always_zero(law):
    assert_array_equal(law.pdf([0, 1]), [1, 0])
    assert_array_equal(law.logsf([0, 3]), -np.inf)
    assert (law.quantile(0.9), law.entropy(), law.sample(5, 0).max()) == (0, 0, 0)


def test_moments_that_do_not_exist():
    assert np.isnan(mp.StudentT(1, 0, 1).expectation)
    assert mp.StudentT(2, 0, 1).variance == mp.LogLogistic(2, 1).variance == np.inf
    assert mp.LogLogistic(1, 1).expectation == np.inf


@pytest.mark.parametrize("kind", LAWS.values())
@settings(max_examples=40, derandomize=True, deadline=None)
@given(exponents=st.lists(st.floats(-6, 12), min_size=3, max_size=3))
def test_any_parameters_give_probabilities(kind, exponents):
    values = [10**exponent for exponent in exponents]
    law = kind(1 / (1 + values[0])) if kind is mp.Bernoulli else kind(*values[: len(kind.domains)])
    sizes = 10.0 ** np.arange(-300, 301, 15)
    x = np.concatenate([-sizes[::-1], sizes])
    below, above = law.logcdf(x), law.logsf(x)
    assert not np.isnan(law.logpdf(x)).any()
    assert_allclose(np.exp(below) + np.exp(above), 1, rtol=1e-9)
    assert (below[1:] >= below[:-1] * (1 + 1e-9)).all()
    assert (above[1:] <= above[:-1] * (1 - 1e-9)).all()
