import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.metrics import mutual_info_score

import maxpost as mp


def related(size, levels):
    generator = np.random.default_rng(0)
    x = generator.integers(0, levels, size)
    return x, (x + generator.integers(0, 3, size)) % (levels + 1)


@pytest.mark.parametrize(("size", "levels"), [(30, 3), (150_000, 7), (150_000, 1500)])
def test_pairs_and_tables_match_scikit_learn(size, levels):
    x, y = related(size, levels)
    expected, table = mutual_info_score(x, y), sparse.coo_array((np.ones(size), (x + 1, y))).toarray()
    left = stats.entropy(np.bincount(y)) - expected
    for pair in [(x, y), (x.astype(str).tolist(), pl.Series(y)), (mp.Samples(x / 2), pd.Series(y).astype(str))]:
        assert mp.mutual_information(*pair) == pytest.approx(expected, rel=1e-10)
        assert mp.conditional_entropy(pair[1], given=pair[0]) == pytest.approx(left, rel=1e-10)
    for given in (mp.Counts(table), table / size, mp.Counts(sparse.csr_array(table))):
        assert mp.mutual_information(given) == pytest.approx(expected, rel=1e-10)
        assert mp.conditional_entropy(given) == pytest.approx(left, rel=1e-10)


def test_the_ends_are_exact():
    x, y = np.repeat([0, 1, 2], 7), np.tile([0, 0, 1, 1, 1, 2, 3], 3)
    assert mp.mutual_information(x, y) == mp.conditional_entropy(x % 2, given=x) == 0
    assert mp.mutual_information(mp.Logits([[0, -np.inf], [-np.inf, 0]]), base=2) == pytest.approx(1)
    nearly = 0.25 + 1e-9 * np.array([[1, -1], [-1, 1]])
    assert_allclose(mp.mutual_information(nearly), 8e-18, rtol=1e-5)


def test_along_an_axis():
    x, y = related(200, 4)
    table = pd.DataFrame({"x": x, "noise": x[::-1], "y": y})
    expected = pd.Series({name: mutual_info_score(table[name], y) for name in table})
    pd.testing.assert_series_equal(mp.mutual_information(table, table["y"], axis=0), expected)
    assert_allclose(mp.mutual_information(y, table.to_numpy().T), expected)
    assert_allclose(mp.mutual_information(mp.Counts([np.eye(2), np.ones((2, 2))]), base=2), [1, 0])


def test_series_pair_by_their_index():
    x, y = (pd.Series(values, index=np.arange(200) * 2) for values in related(200, 4))
    assert mp.mutual_information(x, y.sort_values()) == pytest.approx(mutual_info_score(x, y))
    with pytest.raises(mp.InputError, match="different orders"):
        mp.mutual_information(x.reset_index(drop=True), y.reset_index(drop=True).sort_values())


@pytest.mark.parametrize("method", ["miller_madow", "chao_shen", "nsb", "dirichlet", "shrinkage"])
def test_small_sample_methods(method):
    x, y = related(40, 5)
    table = pd.crosstab(x, y).to_numpy()
    if method == "dirichlet":  # the mean over the posterior, by simulation: its standard error is 3e-4
        draws = np.random.default_rng(0).dirichlet(table.ravel() + 1, 50_000).reshape(-1, *table.shape)
        margins = stats.entropy(draws.sum(1), axis=1) + stats.entropy(draws.sum(2), axis=1)
        expected = pytest.approx((margins - stats.entropy(draws.reshape(len(draws), -1), axis=1)).mean(), abs=1e-3)
    elif method == "shrinkage":
        p = table / 40
        weight = (1 - (p**2).sum()) / (39 * ((p - 1 / p.size) ** 2).sum())
        expected = pytest.approx(mp.mutual_information(weight / p.size + (1 - weight) * p))
    else:
        parts = [mp.entropy(mp.Counts(c), method=method) for c in (table.sum(0), table.sum(1), table.ravel())]
        expected = pytest.approx(parts[0] + parts[1] - parts[2])
    assert mp.mutual_information(x, y, method=method) == expected
    assert mp.mutual_information(mp.Counts(table), method=method) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1, 2, 3]), "must be paired"),
        (([1, 2], [1, np.nan]), "y has a missing value"),
        ((np.arange(50), np.arange(50) % 2), "x has 50 distinct whole numbers.*discrete="),
        (([[3, 1], [1, 3]],), "sums to 8.*mp.Counts"),
        ((mp.Counts([[3, -1], [1, 3]]),), "negative"),
        (([0, 1, 1],), "must be a table"),
        ((mp.Counts([1, 2]), mp.Counts([1, 2])), "must be observations"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(mp.InputError, match=message):
        mp.mutual_information(*arguments)


def test_a_single_column_is_one_variable():
    x, y = np.array([1, 2, 2, 1]), [0, 1, 1, 0]
    assert mp.mutual_information(x[:, None], y) == pytest.approx(np.log(2))
    assert mp.conditional_entropy(y, given=pd.DataFrame({"x": x})) == 0
    assert mp.entropy(mp.Samples(pd.MultiIndex.from_arrays([x, y]))) == pytest.approx(np.log(2))


def test_labels_that_are_pairs_make_a_table():
    rows = pd.DataFrame({"x": list("aaabbb"), "y": list("uuvvvv")})
    remainder = stats.entropy([2, 1]) / 2
    counted = rows.value_counts()
    for joint in (mp.Counts(counted), dict(counted / 6), mp.Logits(np.log(counted))):
        assert mp.conditional_entropy(joint) == pytest.approx(remainder)
        assert mp.mutual_information(joint) == pytest.approx(stats.entropy([2, 4]) - remainder)
