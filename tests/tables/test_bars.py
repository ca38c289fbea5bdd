"""Grouped terms: their columns, against indicators made by pandas."""

import json

import numpy as np
import pandas as pd
import pytest
from table_helpers import dense, learned

from maxpost.errors import InputError
from maxpost.formula.saving import encoder_from_dict, encoder_to_dict

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.normal(size=40),
        "x": RNG.uniform(1, 2, 40),
        "f": RNG.choice(["u", "v", "w"], 40),
        "a": RNG.choice([30, 10, 20], 40),
        "b": RNG.choice(list("pqrstuvwxyz"), 40),
    }
)
EFFECTS = {"Intercept": 1.0, "x": TABLE.x, "log(x)": np.log(TABLE.x), "x:f[T.v]": TABLE.x * (TABLE.f == "v")}
EFFECTS |= {"x:f[T.w]": TABLE.x * (TABLE.f == "w")}
EFFECTS |= {f"f[{mark}{level}]": TABLE.f == level for mark in ("", "T.") for level in "uvw"}


@pytest.mark.parametrize(
    ("bars", "expected"),
    [
        ("(1 | a)", {"a": [["Intercept"]]}),
        ("(x | a)", {"a": [["Intercept", "x"]]}),
        ("(x || a)", {"a": [["Intercept"], ["x"]]}),
        ("(1|a) + (0 + log(x) + x|a)", {"a": [["Intercept"], ["log(x)", "x"]]}),
        ("(x - 1 | b) + (1 | a)", {"b": [["x"]], "a": [["Intercept"]]}),
        ("(0 + f | a)", {"a": [["f[u]", "f[v]", "f[w]"]]}),
        ("(x * f | a)", {"a": [["Intercept", "x", "f[T.v]", "f[T.w]", "x:f[T.v]", "x:f[T.w]"]]}),
        ("(1 | a/b)", {"a": [["Intercept"]], "a:b": [["Intercept"]]}),
        ("(1 | a:b) + (0 + x | b:a)", {"a:b": [["Intercept"], ["x"]]}),
        ("(1 | a) + (1 | b) - (1 | a)", {"b": [["Intercept"]]}),
    ],
)
def test_each_effect_has_a_column_for_each_level(bars, expected):
    encoder, source, *_ = learned(f"y ~ x + {bars}", TABLE)
    assert encoder.fixed_names == ("Intercept", "x")
    assert {g.name: [[g.effects[at] for at in block] for block in g.blocks] for g in encoder.groups} == expected
    matrix = dense(source.rows.design)
    assert matrix.shape[1] == encoder.n_columns == len(encoder.names)
    for group in encoder.groups:
        labels = TABLE[group.name.split(":")].astype(str).agg(":".join, axis=1)
        indicators = pd.get_dummies(labels, dtype=float)
        assert list(map(str, encoder.levels_of(group))) == list(indicators)
        for effect, columns in zip(group.effects, group.table, strict=True):
            assert (matrix[:, columns] == indicators.mul(EFFECTS[effect], axis=0)).all(axis=None)
    loaded = encoder_from_dict(json.loads(json.dumps(encoder_to_dict(encoder))))
    assert (dense(next(loaded.chunks(TABLE, {})).rows.design) == matrix).all()


def test_a_dot_leaves_out_the_groupings_and_a_number_may_be_both_slope_and_grouping():
    assert learned("y ~ . - f + (1 | a/b)", TABLE).encoder.fixed_names == ("Intercept", "x")
    encoder = learned("y ~ a + (1 | a)", TABLE).encoder
    assert encoder.names == ("Intercept", "a", "Intercept|a[10]", "Intercept|a[20]", "Intercept|a[30]")


def test_a_new_combination_of_known_levels_is_a_new_level():
    table = pd.DataFrame({"y": [1.0, 2, 4], "x": [1.0, 2, 3], "a": [1, 1, 2], "b": ["p", "q", "p"]})
    encoder = learned("y ~ (x | a:b)", table).encoder
    [encoded] = encoder.chunks({"x": [5.0, 6, 7], "a": [2, 2, 0], "b": ["p", "q", "p"]}, {})
    assert encoded.unseen["a:b"].tolist() == [[0, 0], [1, 6], [1, 7]]
    assert dense(encoded.rows.design)[:, 1:].tolist() == [[0, 0, 1, 0, 0, 5], [0] * 6, [0] * 6]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x:(1 | a)", "part of an interaction"),
        ("y ~ (1 | a | b)", "one bar"),
        ("y ~ (1 + (1 | a) | b)", "one bar"),
        ("y ~ (| a)", "one bar"),
        ("y ~ (0 | a)", "needs an effect"),
        ("y ~ (x | 1)", "a column after it"),
        ("y ~ (1 | a) + (x | a)", "'Intercept' twice"),
        ("y ~ (y | a)", "both sides"),
        ("(1 | a) ~ x", "right of ~"),
        ("y ~ (1 | bs(x, df=4))", "several columns"),
        ("y ~ (1 | aa)", "aa"),
    ],
)
def test_a_wrong_bar_is_explained(formula, message):
    with pytest.raises(InputError, match=message):
        learned(formula, TABLE)
