import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import maxpost as mp

WEIGHT = st.one_of(st.just(0.0), st.floats(1e-300, 1), st.floats(0.01, 1))


@st.composite
def two_distributions(draw):
    pairs = st.lists(st.tuples(WEIGHT, WEIGHT), min_size=1, max_size=12).map(np.array)
    weights = draw(pairs.filter(lambda w: w.any(axis=0).all()))
    return tuple((weights / weights.sum(axis=0)).T)


@given(two_distributions())
def test_cross_entropy_is_entropy_plus_kl(pair):
    p, q = pair
    assert mp.cross_entropy(p, q) == pytest.approx(mp.entropy(p) + mp.kl(p, q), rel=1e-12, abs=1e-15)


@given(two_distributions())
def test_divergences_vanish_only_at_equality(pair):
    p, q = pair
    assert mp.kl(p, p) == mp.js(p, p) == 0
    distance = abs(p - q).sum()
    assert mp.kl(p, q) >= distance**2 / 2 * (1 - 1e-6) - 1e-30 and mp.kl(p, q) >= 0  # noqa: PT018  Pinsker
    assert max(distance**2 / 8 * (1 - 1e-6) - 1e-30, 0) <= mp.js(p, q) == mp.js(q, p) <= np.log(2)


@given(two_distributions())
def test_entropy_falls_short_of_log_n_by_the_kl_from_uniform(pair):
    p, uniform = pair[0], np.full(len(pair[0]), 1 / len(pair[0]))
    assert 0 <= mp.entropy(p) <= np.log(len(p))
    assert mp.entropy(p) == pytest.approx(np.log(len(p)) - mp.kl(p, uniform), abs=1e-14)


@given(st.lists(st.integers(0, 9), min_size=1), st.floats(0.1, 20))
def test_mean_log_likelihood_is_minus_the_cross_entropy(draws, mean):
    shares = dict(enumerate(np.bincount(draws) / len(draws)))
    for law in (mp.Poisson(mean), mp.Normal(mean, 2)):
        peer = law.to_scipy()
        expected = pytest.approx(-(peer.logpmf if law.discrete else peer.logpdf)(draws).mean())
        assert mp.cross_entropy(mp.Samples(draws), law) == expected
        assert mp.cross_entropy(shares, law) == expected
    q = np.arange(1, 11) / 55
    assert mp.cross_entropy(mp.Samples(draws), q) == pytest.approx(-np.log(q[draws]).mean())


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from("abc")), min_size=1))
def test_the_chain_rule(pairs):
    x, y = zip(*pairs, strict=True)
    of_x, of_y, left = (mp.entropy(mp.Samples(x)), mp.entropy(mp.Samples(y)), mp.conditional_entropy(y, given=x))
    assert mp.entropy(mp.Samples(pairs)) == pytest.approx(of_x + left, abs=1e-14)
    assert 0 <= mp.mutual_information(y, x) == pytest.approx(of_y - left, abs=1e-14)


@given(st.integers(0, 10**6), st.sampled_from([("binomial", "ab"), ("softmax", "zyx")]))
def test_a_fit_has_the_log_loss_of_its_predictions(seed, model):
    generator, (family, classes) = np.random.default_rng(seed), model
    x, y = generator.normal(size=(60, 2)), generator.permutation(np.resize(list(classes), 60))
    weights = generator.integers(0, 4, 60)
    fit = mp.fit(x, y, family=family, weights=weights, prior=mp.Normal(0, 3))
    assert fit.cross_entropy == pytest.approx(mp.log_loss(y, fit.predict(x), weights=weights), rel=1e-9)


def test_the_same_holds_for_trials_and_counts():
    generator = np.random.default_rng(0)
    x, counts = generator.normal(size=(40, 2)), generator.integers(1, 9, (40, 3))
    trials = counts.sum(axis=1)
    fit = mp.fit(x, counts[:, 0], family="binomial", trials=trials)
    assert fit.cross_entropy == pytest.approx(mp.log_loss(counts[:, 0] / trials, fit.predict(x), weights=trials))
    fit = mp.fit(x, counts, family="softmax")
    assert fit.cross_entropy == pytest.approx(mp.log_loss(counts, fit.predict(x)))
