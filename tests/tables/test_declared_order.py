"""Levels and classes come in the order that their container declares, and otherwise sorted."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from maxpost.arrays import declared_order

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
