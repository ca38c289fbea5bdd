import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import maxpost as mp
from maxpost.information.discrete.estimators import METHODS
from maxpost.information.discrete.interval import interval_ends
from maxpost.information.discrete.posterior import dirichlet_variance


@pytest.mark.parametrize("case", reference.cases("entropy"))
@pytest.mark.parametrize("method", METHODS)
def test_reference_cases(case, method):
    counts, rtol = np.array(case["counts"]), case["nsb_rtol" if method == "nsb" else "rtol"]
    samples = mp.Samples(np.repeat(np.arange(len(counts)), counts), outcomes=len(counts))
    for argument in (mp.Counts(counts), samples, mp.Counts([counts, counts[::-1]])):
        assert_allclose(mp.entropy(argument, method=method), case["expect"][method], rtol=rtol)


def test_closed_forms():
    counts = mp.Counts([3, 1, 0])
    plugin = stats.entropy([3, 1])
    assert mp.entropy(counts, method="miller_madow") == pytest.approx(plugin + 1 / 8)
    p = np.array([0.75, 0.25]) * 0.75
    assert mp.entropy(counts, method="chao_shen") == pytest.approx((special.entr(p) / (1 - (1 - p) ** 4)).sum())
    weight = (1 - 10 / 16) / (3 * (10 / 16 - 1 / 3))
    shrunk = weight / 3 + (1 - weight) * np.array([0.75, 0.25, 0])
    assert mp.entropy(counts, method="shrinkage") == pytest.approx(stats.entropy(shrunk))
    assert mp.kl([0.2, 0.3, 0.5], counts, method="shrinkage") == pytest.approx(stats.entropy([2, 3, 5], shrunk))
    assert mp.js(mp.Samples("aaab", outcomes=3), {"a": 1}, method="shrinkage") == pytest.approx(
        mp.js(shrunk, [1, 0, 0])
    )


def test_dirichlet_moments_against_integrals():
    posterior = stats.beta(3.5, 1.5)
    mean, square = (posterior.expect(lambda p, k=k: (special.entr(p) + special.entr(1 - p)) ** k) for k in (1, 2))
    assert mp.entropy(mp.Counts([3, 1]), method="dirichlet", concentration=0.5) == pytest.approx(mean)
    assert dirichlet_variance(np.array([3.5, 1.5]), np.ones(2)) == pytest.approx(square - mean**2)


@pytest.mark.parametrize("counts", [[5, 0], [1, 0, 0], [7, 7, 7], [40, 1, 1, 0, 0], [3] * 200, [0, 1, 2, 4] * 60])
def test_nsb_against_adaptive_quadrature(counts):
    counts, size = np.array(counts), len(counts)
    steps = np.concatenate([np.arange(count) for count in counts])

    def weighted(t, offset):
        beta = np.exp(t)
        evidence = np.log(beta + steps).sum() - np.log(size * beta + np.arange(len(steps))).sum()
        slope = size * special.polygamma(1, size * beta + 1) - special.polygamma(1, beta + 1)
        alpha = counts + beta
        mean = special.digamma(alpha.sum() + 1) - alpha @ special.digamma(alpha + 1) / alpha.sum()
        return np.exp(evidence + offset) * slope * beta * np.array([1, mean])

    mass, total = integrate.quad_vec(weighted, -35, 22, args=(len(steps) * np.log(size),), epsrel=1e-7)[0]
    assert mp.entropy(mp.Counts(counts), method="nsb") == pytest.approx(total / mass, rel=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_extremes(method):
    assert mp.entropy(mp.Counts([9]), method=method) == 0
    assert 0 <= mp.entropy(mp.Counts([1, 0, 0]), method=method) <= np.log(3) + 1e-15
    for scale in (10**9, 10**15):
        huge = mp.Counts(np.array([5, 3, 2, 0]) * scale)
        assert mp.entropy(huge, method=method) == pytest.approx(stats.entropy([5, 3, 2]), rel=1e-7)
    assert np.isfinite(mp.entropy(mp.Samples("abcabd", outcomes=10**30), method=method))


@pytest.mark.parametrize(
    ("p", "size"),
    [
        (np.ones(20), 100),
        (1 / np.arange(1, 101), 50),
        (1 / np.arange(1, 1001), 300),
        (1 / np.arange(1, 1001) ** 1.5, 300),
        (0.7 ** np.arange(30), 40),
        ([0.9, 0.1], 30),
        ([0.95, 0.05], 40),
    ],
)
def test_the_interval_covers(p, size):
    p = np.divide(p, np.sum(p))
    lower, upper = mp.entropy_interval(np.random.default_rng(0).multinomial(size, p, 150))
    # 150 trials at 95% fall below 88% about once in 5,000 seeds.
    assert np.mean((lower <= stats.entropy(p) + 1e-14) & (stats.entropy(p) - 1e-14 <= upper)) >= 0.88


def test_many_rare_outcomes_call_for_their_number():
    words = list(range(30)) + [0] * 20
    with pytest.warns(mp.FitWarning, match="outcomes="):
        capped = mp.entropy(mp.Samples(words), method="nsb")
    assert capped <= np.log(30) < mp.entropy_interval(mp.Samples(words, outcomes=1000))[1]


@pytest.mark.parametrize("size", [30, 2000])
def test_the_interval_allows_for_a_long_unseen_tail(size):
    p = 1 / np.arange(1, 10_001)
    counts = np.random.default_rng(0).multinomial(size, p / p.sum(), 100)
    samples = np.array([np.repeat(np.arange(10_000), row) for row in counts])
    for lower, upper in (mp.entropy_interval(counts), mp.entropy_interval(mp.Samples(samples))):
        assert np.mean((lower <= stats.entropy(p)) & (stats.entropy(p) <= upper)) >= 0.88
        assert np.median(upper - lower) < 50 / size**0.5
    assert mp.entropy_interval(counts[0][counts[0] > 0]) == pytest.approx((lower[0], upper[0]))


def test_outcomes_that_never_repeat_have_no_upper_limit():
    lower, upper = mp.entropy_interval(mp.Samples(range(40)))
    assert (np.log(40) < lower, upper) == (True, np.inf)
    assert mp.entropy_interval(mp.Samples(range(40), outcomes=10**30))[1] == pytest.approx(np.log(1e30))


@settings(max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 3, 8, 9, 50, 10**9]), st.integers(1, 3000)), min_size=1, max_size=4),
    st.sampled_from([0, 1, 7, 5000, 10**8, 10**12]),
    st.booleans(),
)
def test_any_counts_give_nested_limits(groups, unseen, is_open):
    counts, bins = np.array([[(0, unseen), *groups]], float).transpose(2, 0, 1)
    [inner], [outer] = (interval_ends(counts, bins, level, is_open=is_open) for level in (0.8, 0.99))
    assert 0 <= outer[0] <= inner[0] <= inner[1] <= outer[1] <= (np.inf if is_open else np.log(bins.sum()))


@pytest.mark.parametrize("size", [10, 20])
@pytest.mark.parametrize(("common", "rare"), [([0.5], 1000), ([0.9], 100), ([0.3, 0.3], 300), ([0.8], 2)])
def test_few_draws_cover_beside_common_outcomes(common, rare, size):
    p = np.r_[common, np.full(rare, (1 - sum(common)) / rare)]
    draws = np.sort(np.random.default_rng(0).multinomial(size, p, 2000))
    patterns, repeats = np.unique(draws, axis=0, return_counts=True)
    lower, upper = mp.entropy_interval(patterns)
    assert repeats @ ((lower <= stats.entropy(p)) & (stats.entropy(p) <= upper)) >= 0.91 * 2000


@pytest.mark.parametrize("size", [10, 15, 20])
def test_few_tosses_cover_whatever_the_coin(size):
    heads, p = np.arange(size + 1)[:, None], np.linspace(0.005, 0.495, 99)
    lower, upper = np.array(mp.entropy_interval(np.hstack([heads, size - heads])))[..., None]
    truth = stats.entropy([p, 1 - p])
    # Exact. The steps of so few counts keep it from the usual 91% at single values of p.
    assert (stats.binom.pmf(heads, size, p) * ((lower <= truth) & (truth <= upper))).sum(axis=0).min() > 0.9


def test_the_interval_of_a_large_sample_is_the_delta_method():
    p = np.array([0.5, 0.3, 0.2])
    half = 1.6448536 * np.sqrt((p @ np.log(p) ** 2 - stats.entropy(p) ** 2) / 1e6)
    assert_allclose(np.subtract(mp.entropy_interval(p * 1e6, 0.9), stats.entropy(p)), [-half, half], rtol=0.01)


@pytest.mark.parametrize("counts", [[4, 2, 1, 0], [9], [1, 0], [50, 0], [1] * 6 + [0] * 14, [10**12] * 2])
def test_intervals_nest_around_the_estimate(counts):
    inner, outer = (mp.entropy_interval(counts, 0.8, base=2), mp.entropy_interval(mp.Counts(counts), 0.99, base=2))
    estimate = mp.entropy(mp.Counts(counts), method="nsb", base=2)
    assert 0 <= outer[0] <= inner[0] <= estimate <= inner[1] <= outer[1] <= np.log2(len(counts)) + 1e-15


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.entropy([0.5, 0.5], method="nsb"), "mp.Counts"),
        (lambda: mp.entropy(mp.Counts([1.5, 2]), method="miller_madow"), "whole counts"),
        (lambda: mp.entropy(mp.Counts([1, -2]), method="dirichlet"), "negative"),
        (lambda: mp.entropy(mp.Counts([1.0] * 999 + [np.nan]), method="nsb"), "nan at position 999"),
        (lambda: mp.entropy(mp.Counts([0, 0]), method="shrinkage"), "sum to 0"),
        (lambda: mp.entropy(mp.Counts([1]), method="miller-madow"), "Did you mean 'miller_madow'"),
        (lambda: mp.entropy(mp.Counts([1]), concentration=0.5), "dirichlet"),
        (lambda: mp.entropy(mp.Samples("abc", outcomes=2)), "at least the 3 seen"),
        (lambda: mp.kl(mp.Counts([1]), [1], method="nsb"), "shrinkage"),
        (lambda: mp.entropy_interval([0.5, 0.5]), "whole counts"),
        (lambda: mp.entropy_interval([1, 2], 95), "level"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()
