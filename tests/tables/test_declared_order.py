"""Levels and classes come in the order that their container declares, and otherwise sorted."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_helpers import matrix

import maxpost as mp
from maxpost.arrays import declared_order
from maxpost.sklearn import MAPClassifier

ORDER = ["low", "never", "mid", "high"]
VALUES = ["mid", "high", "low", "high", "mid", "low"]
ORDERED = pd.Categorical(VALUES, ORDER, ordered=True)
DECLARED = {
    "categorical": ORDERED,
    "series": pd.Series(ORDERED),
    "index": pd.CategoricalIndex(ORDERED),
    "arrow": pa.array(ORDERED),
    "arrow in pieces": pa.chunked_array([pa.array(ORDERED[:2]), pa.array(ORDERED[2:])]),
    "pandas arrow": pd.Series(pd.arrays.ArrowExtensionArray(pa.array(ORDERED))),
    "polars enum": pl.Series(VALUES, dtype=pl.Enum(ORDER)),
}
UNDECLARED = {
    "list": VALUES,
    "categorical": ORDERED.as_unordered(),
    "arrow": pa.array(ORDERED.as_unordered()),
    "polars": pl.Series(VALUES, dtype=pl.Categorical),
}


@pytest.mark.parametrize("kind", DECLARED)
def test_the_declared_order(kind):
    assert declared_order(DECLARED[kind]) == ORDER


@pytest.mark.parametrize("kind", UNDECLARED)
def test_no_declared_order(kind):
    assert declared_order(UNDECLARED[kind]) is None


@pytest.mark.parametrize("kind", [*DECLARED, *(f"no {kind}" for kind in UNDECLARED)])
def test_levels_and_classes(kind):
    values = DECLARED[kind] if kind in DECLARED else UNDECLARED[kind.removeprefix("no ")]
    first, *others = ["low", "mid", "high"] if kind in DECLARED else ["high", "low", "mid"]
    table = {"g": values, "y": [5, 9, 1, 11, 7, 3]}
    means = {"low": 2, "mid": 6, "high": 10}
    for term in ("g", "C(g)"):
        expected = {"Intercept": means[first]} | {f"{term}[T.{level}]": means[level] - means[first] for level in others}
        params = mp.fit(f"y ~ {term}", table).params
        assert (list(params.index), params.to_dict()) == (list(expected), pytest.approx(expected))
    assert (
        mp.fit("g ~ 1", table).classes == mp.fit(table["y"], values, prior="normal(0, 9)").classes == [first, *others]
    )


def test_the_formula_outranks_the_container():
    table = {"g": ORDERED, "y": range(6)}
    assert [name[-5:] for name in matrix("y ~ C(g, levels=['high', 'mid', 'low'])", table)[0][1:]] == [".mid]", ".low]"]
    assert [name[-5:] for name in matrix("y ~ C(g, Treatment('mid'))", table)[0][1:]] == [".low]", "high]"]


@pytest.mark.parametrize("order", [["Low", "High"], [1, 0], [True, False]])
def test_the_event_is_the_last_in_the_order(order, tmp_path):
    y = pd.Categorical.from_codes([0, 1, 1, 1], order, ordered=True)
    fit = mp.fit("y ~ 1", {"y": y})
    fit.save(tmp_path / "fit.json")
    for model in (fit, mp.load(tmp_path / "fit.json")):
        assert model.classes == order
        assert model.params["Intercept"] == pytest.approx(np.log(3))
        assert model.score({"y": order[1:]}) == pytest.approx(-np.log(0.75))


def test_bands_come_in_the_order_of_their_values():
    bands = pd.cut([3, 7, 15, 150] * 2, [0, 5, 10, 100, 200])
    plain = pd.IntervalIndex(bands[::-1])
    frames = [pd.DataFrame({"y": range(8), "g": g}) for g in (bands, bands.as_unordered(), plain)]
    for table in (*frames, pa.table(frames[0]), pa.table(frames[2]), dd.from_pandas(frames[0], 3)):
        assert matrix("y ~ g", table)[0][1:] == ["g[T.(5, 10]]", "g[T.(10, 100]]", "g[T.(100, 200]]"]


def in_parts(*orders):
    """Each part has a row of each of its own categories: as one Arrow table, and in Dask."""
    parts = [pd.DataFrame({"y": 1.0, "g": pd.Categorical(order, order, ordered=True)}) for order in orders]
    return pa.concat_tables(map(pa.table, parts)), dd.from_map(lambda at: parts[at], range(len(parts)), meta=parts[0])


@settings(max_examples=10)
@given(st.permutations("abcdef"), st.lists(st.sets(st.integers(0, 5), min_size=1), max_size=3), st.randoms())
def test_parts_that_declare_some_levels_each(order, subsets, random):
    orders = [order[:4], order[3:], *([order[at] for at in sorted(subset)] for subset in subsets)]
    random.shuffle(orders)
    for table in in_parts(*orders):
        assert matrix("y ~ 0 + g", table)[0] == [f"g[{level}]" for level in order]


def test_parts_that_disagree():
    for table in in_parts(["b", "a", "c"], ["a", "b"]):
        with pytest.raises(mp.InputError, match="different orders for 'a', 'b'"):
            matrix("y ~ g", table)
        assert len(matrix("y ~ C(g, levels=['b', 'a', 'c'])", table)[0]) == 3


def test_dask_reads_the_order_from_parquet(tmp_path):
    dd.from_pandas(pd.DataFrame({"g": ORDERED, "y": range(6)}), 3).to_parquet(tmp_path)
    assert matrix("y ~ g", dd.read_parquet(tmp_path))[0][1:] == ["g[T.mid]", "g[T.high]"]


def test_an_update_with_a_new_level_keeps_the_order():
    earlier = mp.fit("y ~ g", {"g": ORDERED, "y": [5, 9, 1, 11, 7, 3]}, prior="auto")
    later = earlier.update({"g": ["added"], "y": earlier.predict({"g": ["added"]})})
    assert [name for name in later.params.index if "added" not in name] == list(earlier.params.index)
    np.testing.assert_allclose(later.params[earlier.params.index], earlier.params, atol=1e-9)


def test_the_classifier_keeps_its_classes_sorted():
    x = np.repeat([0.0, 1.0], 4)[:, None]
    y = pd.Series(pd.Categorical.from_codes([0, 0, 0, 1, 0, 1, 1, 1], ["Low", "High"], ordered=True))
    classifier = MAPClassifier(prior=None).fit(pd.DataFrame(x, columns=["x"]), y)
    assert classifier.classes_.tolist() == ["High", "Low"]
    assert classifier.coef_[0, 0] == pytest.approx(-np.log(9), abs=1e-3)
    np.testing.assert_allclose(classifier.predict_proba(pd.DataFrame({"x": [1.0]})), [[0.75, 0.25]], atol=1e-3)
