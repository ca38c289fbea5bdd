import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import mutual_info_score
from sklearn.metrics.cluster import contingency_matrix, expected_mutual_information

import maxpost as mp
from benchmarks.information import shifted_normals


def beyond_chance(x, y):
    return mutual_info_score(x, y) - expected_mutual_information(contingency_matrix(x, y, sparse=True), len(x))


def test_correlated_normals_have_their_closed_form():
    rng, rho = np.random.default_rng(0), np.array([0, 0.1, 0.3, -0.5, 0.7, 0.9, 0.99])
    y = rng.normal(size=20_000)
    X = rho * y[:, None] + np.sqrt(1 - rho**2) * rng.normal(size=(len(y), len(rho)))
    # The standard error of the figure itself is about |ρ|/√n.
    assert (abs(mp.feature_information(X, y) + np.log(1 - rho**2) / 2) < 0.001 + 3 * abs(rho) / np.sqrt(len(y))).all()


def test_normals_beside_a_label():
    rng, shifts = np.random.default_rng(1), np.array([0, 0.3, 1, 2, 4])
    y = rng.integers(0, 2, 20_000)
    truth = np.array([shifted_normals(shift) for shift in shifts])
    found = mp.feature_information(rng.normal(shifts * y[:, None]), y)
    assert (abs(found - truth) < 0.0005 + 3 * np.sqrt(2 * abs(truth) / len(y))).all()


@pytest.mark.parametrize("levels", [3, 40, 600])
def test_codes_and_text_lose_the_mean_of_all_shuffles(levels):
    rng = np.random.default_rng(levels)
    x = rng.integers(0, levels, 3000)
    y = np.where(rng.random(3000) < 0.5, rng.integers(0, 4, levels)[x], rng.integers(0, 4, 3000))
    found = mp.feature_information({"code": x, "text": x.astype(str)}, y)
    assert found.tolist() == pytest.approx([beyond_chance(x, y)] * 2, abs=1e-6)
    assert mp.feature_information(y, x, base=2) == pytest.approx(beyond_chance(x, y) / np.log(2), abs=1e-6)


def test_no_kind_of_noise_outranks_a_weak_signal():
    rng, n = np.random.default_rng(2), 4000
    y = rng.integers(0, 2, n)
    table = {
        "weak": rng.normal(0.3 * y),
        "identifier": [f"user{at}" for at in range(n)],
        "row": np.arange(n),
        "hash": rng.integers(2**62, 2**62 + 10**6, n),
        "age": rng.integers(18, 90, n),
        "constant": np.ones(n),
        "empty": np.full(n, np.nan),
        "day": np.datetime64("2020-01-01") + rng.integers(0, 900, n),
        "noise": rng.standard_cauchy(n),
    }
    found = mp.feature_information(table, y)
    assert found["weak"] == pytest.approx(shifted_normals(0.3), abs=0.006)
    assert found.drop("weak").max() < 0.002
    assert found["identifier"] == found["constant"] == found["empty"] == 0


def test_waves_spreads_and_gaps_are_seen():
    rng, n = np.random.default_rng(3), 5000
    x = rng.random(n)
    y = np.sin(60 * x) > 0
    X = np.c_[x, np.where(y, np.nan, rng.random(n)), rng.normal(0, 1 + 2 * y)]
    wave, gap, spread = mp.feature_information(X, y)
    assert 0.62 < wave < np.log(2)
    assert gap == pytest.approx(np.log(2), abs=0.005)
    assert spread > 0.1


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 300), st.sampled_from([1, 2, 7, 60, 0]))
def test_storage_and_row_order_change_nothing(seed, n, classes):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, classes, n) if classes else rng.normal(size=n)
    X = (rng.normal(size=(n, 8)) + y[:, None] * rng.random(8) * 3).round(rng.integers(0, 4))
    X[rng.random(X.shape) < [0, 0, 0.2, 0.5, 0.9, 0.99, 1, 0.5]] = 0
    X[rng.random(n) < 0.2, -1] = np.nan
    expected, order = mp.feature_information(X, y), rng.permutation(n)
    for same in sparse.csr_array(X), sparse.csc_matrix(X), pd.DataFrame(X), np.ma.masked_invalid(X), X.tolist():
        assert np.asarray(mp.feature_information(same, y)) == pytest.approx(expected, abs=1e-10)
    assert mp.feature_information(X[order], y[order]) == pytest.approx(expected)
    assert (expected >= 0).all()


def test_a_monotone_change_of_measurements_changes_nothing():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(500, 3))
    y = X @ [0, 0.4, 2] + rng.normal(size=500)
    assert mp.feature_information(np.exp(X) * 1e-200, y**3) == pytest.approx(mp.feature_information(X, y))


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_every_table_gives_a_series_by_column(container):
    y = ["a", "b"] * 30
    table = {"text": [None if label == "a" else "x" for label in y], "flag": [label == "a" for label in y]}
    found = mp.feature_information(container(table), y)
    assert found.to_dict() == pytest.approx(dict.fromkeys(table, beyond_chance(y, y)))


def test_it_selects_words_in_scikit_learn():
    rng = np.random.default_rng(5)
    y = rng.integers(0, 3, 3000)
    rates = np.full((3, 400), 0.01)
    rates[[0, 1, 2], [7, 99, 300]] = 0.15
    X = sparse.csr_matrix(rng.poisson(rates[y]))
    before = X.copy()
    assert SelectKBest(mp.feature_information, k=3).fit(X, y).get_support(indices=True).tolist() == [7, 99, 300]
    assert not (before != X).nnz


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.ones((3, 2)), [1, 2], "3 rows and y has 2"),
        (np.ones((3, 2)), [1, None, 2], "missing value at position 1"),
        (np.ones((3, 2, 2)), [1, 2, 3], "shape"),
        (np.ones((3, 2)), np.ones((3, 2)), "one value a row"),
        ({"a": [1, 2]}, "a", "the values themselves"),
        ("table.csv", [1, 2], "maxpost info"),
        (np.ones((0, 2)), [], "empty"),
    ],
)
def test_bad_input(X, y, message):
    with pytest.raises(mp.InputError, match=message):
        mp.feature_information(X, y)
