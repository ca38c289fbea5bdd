"""The measures of continuous data. A tolerance is about three standard errors of the estimate."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.metrics import mutual_info_score

import maxpost as mp
from maxpost.information.measured.neighbours import space_of

rounded_or_not = pytest.mark.parametrize("digits", [12, 2, 1])


def correlated(rho, size=3000, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, size))
    return x, rho * x + np.sqrt(1 - rho**2) * noise


def shifted_classes(shift, size=3000):
    """A unit normal that a fair coin shifts, the coin, and their mutual information by quadrature."""
    generator = np.random.default_rng(0)
    coin = generator.integers(0, 2, size)
    grid = np.linspace(-10, 10 + shift, 4001)
    density = (stats.norm.pdf(grid) + stats.norm.pdf(grid, shift)) / 2
    truth = -integrate.simpson(density * np.log(density), x=grid) - stats.norm.entropy()
    return generator.normal(size=size) + shift * coin, coin, truth


@rounded_or_not
@pytest.mark.parametrize("rho", [0, 0.6, 0.95])
def test_two_normal_measurements(rho, digits):
    x, y = np.round(correlated(rho), digits)
    found = mp.mutual_information(x, y)
    assert found == pytest.approx(-np.log1p(-(rho**2)) / 2, abs=0.05 if rho else 0.025)
    assert found == pytest.approx(mutual_info_regression(x[:, None], y, random_state=0)[0], abs=0.05)


@rounded_or_not
@pytest.mark.parametrize("shift", [0, 1, 3])
def test_a_measurement_and_a_label(shift, digits):
    x, coin, truth = shifted_classes(shift)
    x = x.round(digits)
    found = mp.mutual_information(x, np.array(["no", "yes"])[coin])
    assert found == pytest.approx(truth, abs=0.03 if shift else 0.012)
    assert found == pytest.approx(mutual_info_classif(x[:, None], coin, random_state=0)[0], abs=0.03)
    assert mp.conditional_entropy(coin, given=x) == pytest.approx(np.log(2) - truth, abs=0.03)
    assert mp.conditional_entropy(coin, given=x, discrete=False) == pytest.approx(np.log(2) - truth, abs=0.03)


def test_noise_ranks_last():
    generator = np.random.default_rng(0)
    y = generator.integers(0, 2, 2000)
    table = pd.DataFrame(
        {
            "noise": generator.normal(50, 2, 2000).round(2),
            "copy": y ^ (generator.random(2000) < 0.2),
            "town": generator.choice(list("abc"), 2000),
            "row": np.arange(2000),
        }
    )
    with pytest.raises(mp.InputError, match=r"x\['row'\] has 2,000 distinct whole numbers.*discrete=False"):
        mp.mutual_information(table, y, axis=0)
    found = mp.mutual_information(table, y, axis=0, discrete=False)
    assert found["copy"] == pytest.approx(np.log(2) - stats.entropy([0.2, 0.8]), abs=0.03)
    assert found.drop("copy").max() < 0.015
    assert mp.mutual_information(table.row, y, discrete=True) == pytest.approx(stats.entropy(np.bincount(y)))


def test_two_columns_of_ages_are_mostly_chance_as_codes():
    first, second = np.random.default_rng(0).integers(18, 90, (2, 2000))
    with pytest.raises(mp.InputError, match="discrete="):
        mp.mutual_information(first, second)
    assert mp.mutual_information(first, second, discrete=False) < 0.03
    assert mp.mutual_information(first, second, discrete=True, method="shrinkage") < 0.03


def test_labels_stay_labels():
    generator = np.random.default_rng(0)
    y, ids, ages = generator.integers(0, 2, 2000), generator.integers(0, 900, 2000), generator.integers(18, 90, 2000)
    stars = generator.integers(1, 11, 2000)
    cases = [(ages, ages), (stars / 2, stars), (ids.astype(str), ids), (pd.Series(ids, dtype="category"), ids)]
    cases += [(mp.Samples(ids / 7, outcomes=900), ids), (pa.array(ids).dictionary_encode(), ids)]
    for x, codes in cases:
        assert mp.mutual_information(x, y) == pytest.approx(mutual_info_score(codes, y))


def test_a_pile_at_zero():
    """Both are 0 together, or else independent: the information is the entropy of that choice."""
    generator = np.random.default_rng(0)
    x, y = generator.exponential(size=(2, 3000)) * (generator.random(3000) < 0.3)
    assert mp.mutual_information(x, y) == pytest.approx(stats.entropy([0.3, 0.7]), abs=0.03)
    assert mp.mutual_information(x, y[::-1]) < 0.015


@pytest.mark.parametrize("is_resampled", [False, True])
def test_copies_of_rows_are_no_dependence(is_resampled):
    x, y = correlated(0)
    rows = np.random.default_rng(1).integers(0, 3000, 6000) if is_resampled else np.arange(9000) % 3000
    assert mp.mutual_information(x[rows], y[rows]) < 0.025
    assert mp.mutual_information(x[rows], y[rows] > 0) < 0.015
    assert mp.kl(mp.Samples(x[rows]), mp.Samples(y[rows])) < 0.025


def test_several_variables_together():
    generator = np.random.default_rng(0)
    (a, b, noise), coin = generator.normal(size=(3, 3000)), generator.integers(0, 2, 3000)
    assert mp.mutual_information(list(zip(a, b, strict=True)), a + b + noise) == pytest.approx(np.log(3) / 2, abs=0.06)
    flipped = (a > 0) ^ (coin > 0)
    assert mp.mutual_information(a, flipped) < 0.015
    assert mp.conditional_entropy(flipped, given=list(zip(a, np.array(list("ht"))[coin], strict=True))) < 0.02
    left = mp.conditional_entropy(a + noise / 2, given=a, discrete=False)
    assert left == pytest.approx(stats.norm.entropy(0, 0.5), abs=0.05)
    joint = mp.entropy(mp.Samples(list(zip(a, a + noise / 2, strict=True))), discrete=False)
    assert joint == pytest.approx(stats.multivariate_normal(cov=[[1, 1], [1, 1.25]]).entropy(), abs=0.07)
    p, q = (mp.Samples(list(zip(*pair, strict=True))) for pair in ((a, b), (noise + 1, generator.normal(size=3000))))
    assert mp.kl(p, q) == pytest.approx(0.5, abs=0.1)
    assert mp.js(p, q) == pytest.approx(mp.js(mp.Normal(a.mean(), 1), mp.Normal(1 + noise.mean(), 1)), abs=0.025)


@rounded_or_not
@pytest.mark.parametrize(("mean", "sd", "size"), [(0, 1, 3000), (1, 1, 3000), (0, 2, 1000), (0.5, 1.5, 20_000)])
def test_divergences_between_samples(mean, sd, size, digits):
    generator = np.random.default_rng(0)
    p, q = (mp.Samples(each.round(digits)) for each in (generator.normal(size=3000), generator.normal(mean, sd, size)))
    # The normal laws of the samples' own moments, which share the samples' luck.
    laws, is_same = [mp.Normal(each.values.mean(), each.values.std()) for each in (p, q)], (mean, sd) == (0, 1)
    kl = mp.kl(*laws)
    assert mp.kl(p, q) == pytest.approx(kl, abs=0.02 if is_same else 0.05)
    assert mp.js(p, q) == pytest.approx(mp.js(*laws), abs=0.004 if is_same else 0.02)
    assert mp.js(q, p) == pytest.approx(mp.js(p, q), abs=1e-12)
    assert mp.kl(p, laws[1]) == pytest.approx(kl, abs=0.06)
    assert mp.cross_entropy(p, q, discrete=False) == pytest.approx(kl + stats.norm.entropy(), abs=0.1)


def test_a_rare_value_that_one_large_sample_lacks_is_not_impossible():
    p, q = np.round(correlated(0, 200_000), 1)
    assert mp.kl(mp.Samples(p), mp.Samples(q), discrete=True) == np.inf
    assert mp.kl(mp.Samples(p), mp.Samples(q)) < 0.001


def test_samples_far_apart_and_of_whole_numbers():
    x, y = correlated(0)
    assert mp.js(mp.Samples(x), mp.Samples(y + 100), base=2) == pytest.approx(1, abs=0.01)
    p, q = (mp.Samples((1000 * each).round()) for each in (x, y))
    with pytest.raises(mp.InputError, match="discrete=False"):
        mp.js(p, q)
    assert mp.js(p, q, discrete=False) < 0.004
    with pytest.raises(mp.InputError, match="discrete=False"):  # 8 rows to a value
        mp.js(*(mp.Samples((170 * each).round()) for each in (x, y)))


def test_tables_of_samples():
    x, y = correlated(0)
    first, second = pd.DataFrame({"a": x, "b": x + 1}), pd.DataFrame({"b": y, "a": y + 2})
    expected = pd.Series({name: mp.js(mp.Samples(first[name]), mp.Samples(second[name])) for name in first})
    pd.testing.assert_series_equal(mp.js(mp.Samples(first), mp.Samples(second), axis=0), expected)
    assert mp.js(mp.Samples([x, x + 1]), mp.Samples(y))[1] == expected["b"]
    assert mp.js(mp.Samples([x.round()] * 2), mp.Samples(y))[0] == mp.js(mp.Samples(x.round()), mp.Samples(y))
    mixed = mp.Samples(first.assign(a=pd.Categorical(x)))
    assert mp.js(mixed, mp.Samples(second), axis=0).tolist() == [pytest.approx(np.log(2)), expected["b"]]
    entropies = mp.entropy(mp.Samples(first * [1, 2]), discrete=False, axis=0, base=2)
    assert entropies["b"] - entropies["a"] == pytest.approx(1)


@rounded_or_not
@pytest.mark.parametrize("law", [stats.norm(5, 3), stats.expon(0, 20), stats.cauchy(), stats.uniform(0, 9)])
def test_differential_entropy(law, digits):
    x = law.rvs(5000, random_state=0).round(digits)
    assert mp.entropy(mp.Samples(x), discrete=False) == pytest.approx(law.entropy(), abs=0.06)


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 10**6), st.integers(40, 300), st.sampled_from([1, 2, 12]), st.sampled_from([-3.7, 1e-9, 1e5 / 7]))
def test_units_and_order_do_not_matter(seed, size, digits, factor):
    x, y = np.round(correlated(0.7, size, seed), digits)
    order = np.random.default_rng(seed).permutation(size)
    u, v = (x[order] + 0.123) * factor, (y[order] + 0.123) * factor
    assert mp.mutual_information(np.exp(y[order]), u) == pytest.approx(mp.mutual_information(x, y), abs=1e-12)
    assert mp.mutual_information(y[order] > 0, u) == pytest.approx(mp.mutual_information(x, y > 0), abs=1e-12)
    for measure in (mp.kl, mp.js):
        expected = measure(mp.Samples(x), mp.Samples(y))
        assert measure(mp.Samples(u), mp.Samples(v)) == pytest.approx(expected, abs=1e-12)
    expected = mp.entropy(mp.Samples(x), discrete=False) + np.log(abs(factor))
    assert mp.entropy(mp.Samples(u), discrete=False) == pytest.approx(expected, abs=1e-9)


def test_the_container_does_not_matter():
    x, y = np.round(correlated(0.7, 2500), 2)
    decimals = [Decimal(f"{value:.2f}") for value in x]
    for same in (x.tolist(), x.astype("float32"), pl.Series(x), pd.Series(x, dtype="Float64"), pa.array(decimals)):
        assert mp.mutual_information(same, y) == pytest.approx(mp.mutual_information(x, y), abs=1e-12)
    assert mp.kl(mp.Samples(iter(x)), mp.Samples(decimals)) == mp.kl(mp.Samples(x), mp.Samples(x))
    times = np.datetime64("2024-01-01") + (100 * x).round().astype(int)
    for same in (times, times.tolist(), pd.Series(times).dt.tz_localize("UTC")):
        assert mp.mutual_information(same, y, discrete=False) == pytest.approx(mp.mutual_information(x, y), abs=1e-12)


@settings(max_examples=150, deadline=None)
@given(st.lists(st.tuples(*[st.sampled_from([0.5, 1.5, 2, 3.25, 7, 9, 11.5, np.inf])] * 3), min_size=1, max_size=30))
def test_tiny_samples_give_numbers(rows):
    a, b, c = map(list, zip(*rows, strict=True))
    pairs = list(zip(a, b, strict=True))
    for x in (a, pairs, list(zip(a, map(str, b), strict=True))):
        assert 0 <= mp.mutual_information(x, c, discrete=False) < np.inf
        p, q = mp.Samples(x), mp.Samples(x[: len(x) // 2 + 1])
        assert 0 <= mp.js(p, q, discrete=False) <= np.log(2)
        assert mp.kl(p, q, discrete=False) >= 0


@settings(max_examples=60, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 3), st.sampled_from([4, 30, 3000]))
def test_neighbours_agree_with_all_distances(seed, dimensions, extent):
    generator = np.random.default_rng(seed)
    rows, centres = generator.integers(0, extent, (2, 60, dimensions))
    wanted = generator.integers(1, 9, 60)
    found = space_of(*np.unique(rows, axis=0, return_counts=True)).reach(centres, wanted)
    distances = np.sort(np.abs(centres[:, None] - rows).max(axis=2))
    radius = distances[np.arange(60), wanted - 1, None]
    np.testing.assert_array_equal(found, [radius[:, 0], (distances < radius).sum(1), (distances == radius).sum(1)])


X, Y = correlated(0.5, 100)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.mutual_information(X, Y, discrete="auto"), "discrete must be True"),
        (lambda: mp.mutual_information(X, Y, method="nsb"), "x holds measurements.*discrete=True"),
        (lambda: mp.mutual_information(mp.Counts(np.eye(2)), discrete=False), "observations"),
        (lambda: mp.conditional_entropy(Y, given=X), "y holds measurements.*discrete=False"),
        (lambda: mp.kl(mp.Samples(X), mp.Samples(Y), method="shrinkage"), "holds measurements"),
        (lambda: mp.kl(mp.Samples(X), [0.5, 0.5], discrete=False), r"mp.Samples\(q\)"),
        (lambda: mp.js(mp.Samples("ab"), mp.Samples("ba"), discrete=False), "needs numbers"),
        (lambda: mp.entropy(X, discrete=False), r"mp.Samples\(p\)"),
        (lambda: mp.entropy(mp.Samples("abc"), discrete=False), "needs numbers"),
        (lambda: mp.entropy(mp.Samples(X.clip(0)), discrete=False), "piles up on the value 0"),
        (lambda: mp.entropy(mp.Samples([*X, np.inf]), discrete=False), "infinite value"),
        (lambda: mp.entropy(mp.Samples([*X, np.nan]), discrete=False), "missing value"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()


@pytest.mark.parametrize("digits", [(2, 12), (12, 1), (1, 2), (0, 12)])
def test_samples_that_were_rounded_differently(digits):
    x, y = correlated(0, 4000)
    p, q = mp.Samples((8 * x).round(digits[0])), mp.Samples((10 * y).round(digits[1]))
    laws = mp.Normal(0, 8 * x.std()), mp.Normal(0, 10 * y.std())
    assert mp.kl(p, q) == pytest.approx(mp.kl(*laws), abs=0.025)
    assert mp.js(p, q) == pytest.approx(mp.js(*laws), abs=0.007)
    assert mp.js(mp.Samples(x.round(1).astype("float32")), mp.Samples(y.round(1))) < 0.004
