"""Entropy and divergences of arrays, against SciPy and 60-digit arithmetic."""

import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.distance import jensenshannon

import maxpost as mp

INF = np.inf


def random_rows(shape, axis=-1, seed=0, zeros=False):
    generator = np.random.default_rng(seed)
    weights = generator.random(shape) + 1e-3
    if zeros:
        weights[generator.random(shape) < 0.3] = 0
        np.moveaxis(weights, axis, 0)[0] = 1
    return weights / weights.sum(axis=axis, keepdims=True)


def exactly_scaled(side):
    total = mpmath.fsum(side)
    return [mpmath.mpf(value) / total for value in side]


def exact_kl(p, q):
    """Of the stored numbers, each side scaled to sum to exactly 1."""
    with mpmath.workdps(60):
        p, q = exactly_scaled(p), exactly_scaled(q)
        return float(mpmath.fsum(a * mpmath.log(a / b) for a, b in zip(p, q, strict=True) if a))


SHAPES = [
    ((7,), -1),
    ((200_001,), 0),
    ((30_001, 5), -1),
    ((5, 30_001), 0),
    ((70_001, 3), 0),
    ((2, 140_000), 1),
    ((300, 700), 0),
    ((4, 5, 6), 1),
    ((3, 200, 150, 3), -1),
]


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
@pytest.mark.parametrize("wrap", [lambda p: p, lambda p: mp.Counts(p * 37), lambda p: mp.Logits(np.log(p) + 9)])
def test_every_form_and_shape_matches_scipy(shape, axis, wrap):
    p, q = random_rows(shape, axis, 1, zeros=True), random_rows(shape, axis, 2)
    with np.errstate(divide="ignore"):
        left, right, surprise = wrap(p), wrap(q), -np.log(p)
    close = {"rtol": 1e-10, "atol": 1e-14}  # SciPy's own sums cancel for rows that are nearly equal
    assert_allclose(mp.entropy(left, axis=axis), stats.entropy(p, axis=axis), **close)
    assert_allclose(mp.kl(left, right, axis=axis, base=2), stats.entropy(p, q, base=2, axis=axis), **close)
    assert_allclose(mp.kl(right, left, axis=axis), stats.entropy(q, p, axis=axis), **close)
    assert_allclose(mp.cross_entropy(left, right, axis=axis), -special.xlogy(p, q).sum(axis=axis), **close)
    assert_allclose(mp.js(left, right, axis=axis), jensenshannon(p, q, axis=axis) ** 2, **close)
    assert_allclose(mp.surprisal(left, axis=axis), surprise, **close)


@pytest.mark.parametrize("measure", [mp.kl, mp.js, mp.cross_entropy])
def test_other_axes_broadcast(measure):
    p, q = random_rows((3, 1, 4), zeros=True), random_rows((5, 4), seed=1, zeros=True)
    expected = np.array([[measure(a[0], b) for b in q] for a in p])
    assert_allclose(measure(p, q), expected, rtol=1e-13)
    assert_allclose(measure(p[0, 0], q), expected[0], rtol=1e-13)
    assert_allclose(measure(p[0, 0], q.T, axis=0), expected[0], rtol=1e-13)
    assert_allclose(measure(p[:, 0], q[2]), expected[:, 2], rtol=1e-13)
    assert_allclose(measure(p.transpose(0, 2, 1), q[2], axis=1)[:, 0], expected[:, 2], rtol=1e-13)
    assert_allclose(measure(np.broadcast_to(p[0], (5, 4)), q[0]), [expected[0, 0]] * 5, rtol=1e-13)


def test_rounding_makes_no_divergence_negative_or_infinite():
    assert mp.kl([0.3, 0.7], [0.300000001, 0.699999999]) == pytest.approx(2.38095e-18, rel=1e-5, abs=0)
    assert 0 <= mp.js([1, 0], [1, 5e-324]) < 1e-300
    assert mp.kl([0.5, 0.5], [1, 1e-310]) == pytest.approx(356.207542, abs=1e-6)
    for tiny in (5e-324, 1e-310, 1e-300, 1e-289, 1e-280):
        assert mp.kl([0.3, 0.7], [1, tiny]) == pytest.approx(exact_kl([0.3, 0.7], [1, tiny]), rel=1e-14)
        assert mp.kl([1, tiny], [0.3, 0.7]) == pytest.approx(-np.log(0.3), rel=1e-14)
        assert mp.kl([1, tiny], [1, 0]) == INF
        assert mp.kl([1, tiny], [1, tiny]) == 0


@pytest.mark.parametrize("size", [2, 10, 300])
@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9, 1e-11])
def test_close_distributions_keep_their_digits(size, gap):
    p = random_rows(size)
    q = p * (1 + gap * np.random.default_rng(5).normal(size=size))
    q /= q.sum()
    with mpmath.workdps(60):
        middle = [(a + b) / 2 for a, b in zip(exactly_scaled(p), exactly_scaled(q), strict=True)]
    rtol = 1e-14 / gap  # one rounding of a ratio, relative to its distance from 1
    assert_allclose(mp.kl(p, q), exact_kl(p, q), rtol=rtol)
    assert_allclose(mp.kl(mp.Logits(np.log(p)), mp.Counts(q * 8)), exact_kl(p, q), rtol=rtol)
    assert_allclose(mp.js(p, q), (exact_kl(p, middle) + exact_kl(q, middle)) / 2, rtol=rtol)


def test_zeros_and_impossible_outcomes():
    assert str(mp.entropy([1, 0, 0])) == str(mp.surprisal(1)) == str(mp.cross_entropy([1, 0], [1, 0])) == "0.0"
    assert mp.kl([0.5, 0.5, 0], [0.5, 0.5, 0]) == 0
    assert mp.kl([0.5, 0.5], [1, 0]) == mp.cross_entropy([0.5, 0.5], [1, 0]) == mp.surprisal(0) == INF
    assert mp.js([1, 0], [0, 1], base=2) == pytest.approx(1, rel=1e-15)


def test_extreme_logits():
    up, down = mp.Logits([2000, -2000]), mp.Logits([-2000, 2000])
    assert mp.entropy(up) == mp.kl(up, up) == 0
    assert mp.kl(up, down) == mp.cross_entropy(up, down) == 4000
    assert mp.kl([0.5, 0.5], up) == pytest.approx(2000 - np.log(2), rel=1e-15)
    assert mp.kl(up, [1, 0]) == mp.cross_entropy(up, mp.Logits([0, -INF])) == INF
    assert mp.js(up, down) == pytest.approx(np.log(2), rel=1e-15)
    assert mp.surprisal(up).tolist() == [0, 4000]
    assert_allclose(mp.entropy(mp.Logits([0, -50])), 51 * np.exp(-50), rtol=1e-14)
    assert mp.entropy(mp.Logits([1e300, 1e300, -1e300])) == pytest.approx(np.log(2))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_narrow_floats_are_computed_in_float64(dtype):
    p, q = (random_rows((50, 100), seed=seed).astype(dtype) for seed in (1, 2))
    assert_allclose(mp.entropy(p), special.entr(p.astype(float)).sum(axis=1), rtol=1e-14)
    assert_allclose(mp.kl(p, q), special.kl_div(p.astype(float), q.astype(float)).sum(axis=1), rtol=1e-13)
    z = (p * 3000).astype(dtype)
    assert_allclose(mp.entropy(mp.Logits(z)), stats.entropy(special.softmax(z.astype(float), 1), axis=1))


def test_labels_align():
    p, q = {"a": 0.7, "b": 0.3}, pd.Series({"c": 0.1, "b": 0.5, "a": 0.4})
    expected = stats.entropy([0.7, 0.3, 0], [0.4, 0.5, 0.1])
    words = list("bababaaaaa")
    for left in (p, pd.Series(p), mp.Counts({"b": 3, "a": 7}), mp.Samples(words)):
        assert mp.kl(left, q) == pytest.approx(expected)
        assert mp.kl(left, mp.Logits(np.log(q))) == pytest.approx(expected)
        assert mp.kl(mp.Logits(np.log(q)), left) == INF
    assert mp.kl(mp.Samples(words), mp.Logits([0, 1])) == pytest.approx(mp.kl([0.7, 0.3], mp.Logits([0, 1])))
    assert mp.kl(mp.Samples([2] * 3 + [0] * 7), [0.4, 0.1, 0.5]) == pytest.approx(expected)
    with pytest.warns(mp.FitWarning, match="share no label"):
        assert mp.kl({"1": 1.0}, {1: 1.0}) == INF


def test_times_align():
    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[D]")
    assert mp.kl(mp.Samples(days), pd.Series(0.5, pd.date_range("2020", periods=2))) == 0


def test_tables_align_both_ways_and_keep_their_index():
    p = pd.DataFrame(random_rows((3, 2)), index=list("xyz"), columns=list("ab"))
    q = pd.DataFrame(random_rows((3, 2), seed=1), index=p.index, columns=p.columns)
    expected = pd.Series(stats.entropy(p, q, axis=1), index=p.index)
    pd.testing.assert_series_equal(mp.kl(p, q.iloc[::-1, ::-1]), expected)
    pd.testing.assert_series_equal(mp.kl(p.T, q.T.iloc[::-1], axis=0), expected)
    assert_allclose(mp.kl(pl.from_pandas(p), pl.from_pandas(q[["b", "a"]])), expected)


def test_surprisal_keeps_labels():
    assert mp.surprisal({"a": 0.5, "b": 0.25}, base=2) == {"a": 1, "b": 2}
    assert mp.surprisal(mp.Samples("abac"), base=2).to_dict() == {"a": 1, "b": 2, "c": 2}
    assert mp.surprisal(mp.Counts(pd.Series({"a": 1, "b": 0}))).to_dict() == {"a": 0, "b": INF}


CONTAINERS = {
    "list": list,
    "generator": iter,
    "numpy": np.array,
    "object": lambda v: np.array(v, dtype=object),
    "pandas": pd.Series,
    "pandas object": lambda v: pd.Series(v, dtype=object),
    "pandas nullable": lambda v: pd.Series(v).convert_dtypes(),
    "pandas category": lambda v: pd.Series(v, dtype="category"),
    "polars": pl.Series,
    "arrow": lambda v: pa.chunked_array([v[:7], v[7:]]),
    "arrow dictionary": lambda v: pa.array(v).dictionary_encode(),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("label", [str, int, lambda k: k * 10**12, lambda k: k / 4, bool])
@pytest.mark.parametrize("size", [40, 70_000])
def test_samples_in_any_container(container, label, size):
    labels = [label(k) for k in range(-3, 6)]
    values = [labels[k] for k in np.sort(np.random.default_rng(0).integers(0, 9, size)).tolist()]
    shares = pd.Series(values).value_counts(normalize=True)
    assert mp.entropy(mp.Samples(CONTAINERS[container](values))) == pytest.approx(stats.entropy(shares))
    assert mp.kl(mp.Samples(CONTAINERS[container](values)), shares.to_dict()) < 1e-28


@pytest.mark.parametrize("container", [name for name in CONTAINERS if name != "numpy"])
@pytest.mark.parametrize("value", ["a", 1, 0.5])
def test_a_missing_observation_is_located(container, value):
    with pytest.raises(mp.InputError, match=r"missing value .* position 66,000"):
        mp.entropy(mp.Samples(CONTAINERS[container]([value] * 66_000 + [None])))


def test_unusual_samples():
    assert mp.entropy(mp.Samples([1, "1", (1, 2), "a\0b", "a\0c"])) == pytest.approx(np.log(5))
    assert mp.entropy(mp.Samples(np.tile([0.0, -0.0], 3000))) == 0
    assert mp.entropy(mp.Samples(np.tile(np.array([-128, 127], "int8"), 200)), base=2) == 1
    assert mp.entropy(mp.Samples(np.array([2**64 - 1, 2**64 - 2], "uint64")), base=2) == 1
    assert mp.entropy(mp.Samples(pl.Series(["a", "b"] * 40_000, dtype=pl.Categorical)), base=2) == 1
    assert mp.entropy(mp.Samples(np.arange(1_500_000) * 7 % 300_000)) == pytest.approx(np.log(300_000))
    with pytest.warns(mp.FitWarning, match="bin them"):
        mp.entropy(mp.Samples(np.linspace(0, 1, 100)))


@pytest.mark.parametrize("outcomes", [3, 40])
@pytest.mark.parametrize("method", ["plugin", "chao_shen", "dirichlet"])
def test_samples_along_an_axis(outcomes, method):
    draws = np.random.default_rng(0).integers(0, outcomes, (12, 5))
    counts = (draws[:, :, None] == np.unique(draws)).sum(axis=0)
    assert_allclose(mp.entropy(mp.Samples(draws), axis=0, method=method), mp.entropy(mp.Counts(counts), method=method))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.entropy([4, 2, 1]), r"sums to 7.*mp.Counts\(p\)"),
        (lambda: mp.entropy([0.333] * 3), "sums to 0.999"),
        (lambda: mp.entropy(np.float32([0.333] * 3)), "sums to 0.999"),
        (lambda: mp.entropy([[0.5, 0.5], [0.5, 0.6]]), r"p\[1, :\] sums to 1.1"),
        (lambda: mp.entropy([[0.2, 0.5], [0.8, 0.5]]), "axis=0"),
        (lambda: mp.entropy([1.5, -0.5]), "-0.5 at position 1.*mp.Logits"),
        (lambda: mp.entropy(mp.Counts([-1, -2])), "negative"),
        (lambda: mp.entropy(mp.Counts([[1, 2], [0, 0]])), r"p\[1, :\] sum to 0"),
        (lambda: mp.entropy(mp.Counts([1, INF])), "inf at position 1"),
        (lambda: mp.entropy(np.append(np.full(99_999, 1e-5), np.nan)), "nan at position 99999"),
        (lambda: mp.kl({"a": 1.0}, {"a": 1.0, "b": np.nan}), "q has nan at outcome 'b'"),
        (lambda: mp.entropy(mp.Logits([0, INF])), "inf at position 1"),
        (lambda: mp.entropy(mp.Logits([0, np.nan])), "nan at position 1"),
        (lambda: mp.entropy(mp.Logits([-INF, -INF])), "All logits"),
        (lambda: mp.entropy(["a", "b"]), "mp.Samples"),
        (lambda: mp.entropy(pd.Series(["0.5", "0.5"])), "mp.Samples"),
        (lambda: mp.entropy([[1], [0.5, 0.5]]), "equal length"),
        (lambda: mp.entropy([]), "empty"),
        (lambda: mp.entropy(mp.Samples([])), "empty"),
        (lambda: mp.entropy(mp.Samples({"a": 3})), "mp.Counts"),
        (lambda: mp.entropy(mp.Samples(np.zeros((2, 5, 1)))), "one observation"),
        (lambda: mp.entropy(np.ma.array([0.5, 0.5], mask=[0, 1])), "nan at position 1"),
        (lambda: mp.entropy(0.3), r"\[p, 1 - p\]"),
        (lambda: mp.entropy([1.0], axis=1), "axis=1"),
        (lambda: mp.entropy([1.0], base=1), "base"),
        (lambda: mp.kl([1.0], [0.5, 0.5]), "1 outcomes and q has 2"),
        (lambda: mp.kl(np.eye(2), np.eye(2)[[0, 1, 1]]), "do not match"),
        (lambda: mp.kl({"b": 0.7, "a": 0.3}, [0.5, 0.5]), "cannot be matched"),
        (lambda: mp.kl(mp.Samples("ab"), [0.2, 0.3, 0.5]), "cannot be matched"),
        (lambda: mp.kl(pd.Series([0.5, 0.5], ["a", "a"]), {"a": 1}), "more than once"),
        (lambda: mp.kl({np.nan: 1.0}, {"a": 1}), "the label nan"),
        (lambda: mp.surprisal([0.5, 2]), "2.0 at position 1"),
        (lambda: mp.surprisal(-0.1), "between 0 and 1"),
        (lambda: mp.surprisal(0.5, 2), "base=2"),
    ],
)
def test_bad_input_says_what_to_pass(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()


def test_large_inputs_are_not_copied_or_written_to(monkeypatch):
    monkeypatch.setenv("MAXPOST_THREADS", "2")
    p = np.full((500_000, 10), 0.1)
    labels, flat, codes = np.arange(500_000) % 10, np.full(5_000_000, 2e-7), np.arange(5_000_000) % 7
    for array in (p, labels, flat, codes):
        array.flags.writeable = False
    calls = [
        lambda: mp.entropy(flat),
        lambda: mp.entropy(mp.Counts(p), axis=0),
        lambda: mp.kl(flat, mp.Logits(flat)),
        lambda: mp.js(flat, flat),
        lambda: mp.log_loss(labels, p),
        lambda: mp.mutual_information(codes, codes),
    ]
    mp.entropy(flat)  # imports are not the call's memory
    for call, inputs in zip(calls, [1, 1, 2, 2, 1, 2], strict=True):
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < inputs * flat.nbytes / 10


def test_threads_do_not_change_a_digit(monkeypatch):
    p, q = random_rows(300_000), random_rows(300_000, seed=1)
    results = set()
    for threads in "13":
        monkeypatch.setenv("MAXPOST_THREADS", threads)
        results.add((mp.entropy(p), mp.kl(p, mp.Logits(q))))
    assert len(results) == 1
