"""What is learned from one table, applied to another."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_helpers import all_rows, dense, learned, matrix, predicted

import maxpost as mp
from maxpost.formula.encoder import ResponseRule
from maxpost.formula.saving import encoder_from_dict, encoder_to_dict

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"y": list("nynyyn"), "x": [1.0, 2, 3, 4, 5, 7], "g": list("aabbcc"), "h": list("uvuvuv"), "o": 0.5}
)
INFER = ResponseRule("infer")
TRANSFORMS = "y ~ center(x) + scale(x) + poly(x, 3) + bs(x, df=7) + cr(x, df=4, constraints='center')"


@given(st.integers(0, 1000), st.sampled_from([30, 3000]), st.sampled_from([0, 1, 8]))
def test_weights_are_counts_in_any_row_order(seed, n, digits):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"y": 0, "x": (5 * rng.normal(size=n)).round(digits), "w": rng.integers(0, 4, n)})
    repeated = table.loc[table.index.repeat(table.w)].sample(frac=1, random_state=0)
    weighted, plain = learned(TRANSFORMS, table, weights="w").encoder, learned(TRANSFORMS, repeated).encoder
    np.testing.assert_allclose(predicted(weighted, repeated), predicted(plain, repeated), atol=1e-11)
    knots = np.quantile(repeated.x, np.linspace(0, 1, 6))
    np.testing.assert_allclose(weighted.states["bs(x, df=7)"]["knots"], knots, atol=1e-11)


@pytest.mark.parametrize("weight", [0.1, 1 / 50, 1e-9])
def test_equal_small_weights_leave_the_knots_alone(weight):
    table = {"y": np.zeros(50), "x": rng.normal(size=50)}
    knots = learned("y ~ bs(x, df=9)", table, weights=weight).encoder.states["bs(x, df=9)"]["knots"]
    np.testing.assert_allclose(knots, np.quantile(table["x"], np.linspace(0, 1, 8)))


@pytest.mark.parametrize(("factor", "shift"), [(1e-150, 0), (1e150, 0), (1, 1.7e9)])
def test_units_do_not_change_a_transform(factor, shift):
    x = rng.integers(0, 1000, 40)
    formula = "y ~ scale(x) + poly(x, 6) + bs(x, df=5)"
    moved = matrix(formula, {"y": x, "x": x * factor + shift})[1]
    np.testing.assert_allclose(moved, matrix(formula, {"y": x, "x": x})[1], atol=1e-8)


def test_incomplete_rows_are_left_out_before_a_transform_sees_them():
    table = {"y": [3, 5, 6, 9, 12, None], "x": [1, 2, np.nan, 4, 5, 100]}
    assert matrix("y ~ center(x)", table)[1][:, 1].tolist() == [-2, -1, 1, 2]


def test_outside_the_bounds_of_a_spline():
    new = {"x": [2, 8, 9, 10]}
    with pytest.raises(mp.InputError, match=r"x is 8 in row 1, but bs\(x.*\) is defined only from 1 to 7"):
        predicted(learned("y ~ bs(x, extrapolation='raise')", TABLE).encoder, new)
    t = (np.array(new["x"]) - 1) / 6
    bernstein = np.column_stack([3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    extended = learned("y ~ 0 + bs(x, extrapolation='extend')", TABLE).encoder
    np.testing.assert_allclose(predicted(extended, new), bernstein)
    natural = predicted(learned("y ~ cr(x, df=4)", TABLE).encoder, new)
    np.testing.assert_allclose(np.diff(natural[1:], 2, axis=0), 0, atol=1e-13)


@pytest.mark.parametrize(
    "options", ["", "df=6", "knots=[1, 3]", "knots=[3, 7]", "degree=1, knots=[2]", "df=5, include_intercept=True"]
)
def test_a_spline_goes_on_straight_with_its_slope_at_the_bound(options):
    encoder, step = learned(f"y ~ 0 + bs(x, {options})", TABLE).encoder, 1e-6
    for bound, outward in ((1, -1), (7, 1)):
        further, near, *outside = predicted(encoder, {"x": bound + outward * np.array([-2 * step, -step, 1, 3])})
        expected = near + np.outer([1, 3], near - further) / step
        np.testing.assert_allclose(outside, expected, atol=1e-4)  # the difference is off by about `step`


def test_new_tables_match_by_name():
    encoder = learned(TABLE[["x", "g"]], TABLE.y).encoder
    expected = [[1, 9, 0, 1]]
    row = {"other": "?", "g": "c", "x": 9}
    for new in (row, [row], pd.Series(row), pl.DataFrame([row]), pd.DataFrame([row], dtype="category")):
        assert predicted(encoder, new).tolist() == expected
    with pytest.raises(mp.InputError, match="no column 'g'"):
        predicted(encoder, {"x": [1]})
    with pytest.raises(mp.InputError, match="needs numbers, but column 'x' holds text"):
        predicted(encoder, {"x": ["1"], "g": ["a"]})
    with pytest.raises(mp.InputError, match="must be a table with the columns 'x', 'g'"):
        predicted(encoder, np.ones((1, 3)))


def test_matrices_match_by_position():
    for first in (np.eye(2), {"a": [1, 0], "b": [0, 1]}):
        encoder = learned(first, [1, 2]).encoder
        assert predicted(encoder, [[3, 4]]).tolist() == predicted(encoder, [3, 4]).tolist() == [[1, 3, 4]]
        with pytest.raises(mp.InputError, match="has 3 columns, but the model was fitted to 2"):
            predicted(encoder, np.eye(3))
    encoder = learned(np.eye(2), [1, 2]).encoder
    for new in ({"p": [3], "q": [4]}, {"x1": [4], "other": [0], "x0": [3]}):
        assert predicted(encoder, new).tolist() == [[1, 3, 4]]


def test_incomplete_new_rows_are_marked():
    encoder = learned("y ~ log(x) + g + poly(x, 2):h", TABLE, offset="o").encoder
    new = {"x": [1, None, 2, 3], "g": ["a", "never", None, "b"], "h": "u", "o": [1, 2, 3, None]}
    (chunk,) = encoder.chunks(new, encoder.extra_columns)
    assert (chunk.kept.tolist(), chunk.rows.offset.tolist()) == ([True, False, False, False], [1])
    for nothing in (TABLE[:0], {"x": [None], "g": [None], "h": [None]}):
        assert predicted(encoder, nothing).shape == (0, len(encoder.names))


def test_a_new_level_is_named():
    encoder = learned("y ~ g + g:x", TABLE, auto=["g"]).encoder
    with pytest.raises(mp.InputError, match="'g' has the level 'd' in row 1, which the fit never saw"):
        predicted(encoder, {"g": ["a", "d"], "x": 1})


def test_text_levels_stay_text_in_a_new_file(tmp_path):
    encoder = learned("y ~ C(g)", TABLE.assign(g=["007", "007", "12", "12", "x", "x"])).encoder
    (tmp_path / "new.csv").write_text("g,x\n12,1\n")
    assert predicted(encoder, tmp_path / "new.csv").tolist() == [[1, 1, 0]]


def test_every_level_terms_take_new_levels():
    encoder = learned("y ~ g + x:g + g:h", TABLE, auto=["g", "x:g", "g:h"]).encoder
    assert encoder.names[:7] == ("Intercept", "g[a]", "g[b]", "g[c]", "x:g[a]", "x:g[b]", "x:g[c]")
    assert [(len(term.columns), term.every_level) for term in encoder.terms] == [(3, 1), (3, 1), (6, 1)]
    new = {"g": ["b", "ab"], "h": ["v", "u"], "x": [2, 3], "y": ["y", "y"]}
    (chunk,) = encoder.chunks(new, {})
    assert dense(chunk.rows.design).tolist() == [[1, 0, 1, 0, 0, 2, 0, 0, 0, 0, 0, 1, 0], [1] + [0] * 12]
    assert {name: list(rows) for name, rows in chunk.unseen.items()} == {"g": [0, 1], "x:g": [0, 9], "g:h": [0, 1]}
    wider = encoder.widened(new)
    marked = dense(all_rows(wider.rows(new, None, {}, INFER)).design)[1]
    assert np.array(wider.names)[marked != 0].tolist() == ["Intercept", "g[ab]", "x:g[ab]", "g[ab]:h[u]"]


def test_pooled_levels_do_not_stand_in_for_the_intercept():
    assert matrix("y ~ 0 + g + h", TABLE, auto=["g"])[0] == ["g[a]", "g[b]", "g[c]", "h[u]", "h[v]"]


def test_new_rows_keep_the_fitted_labels():
    encoder = learned("y ~ x", TABLE).encoder
    assert all_rows(encoder.rows({"y": ["y"], "x": [1]}, None, {}, INFER)).y.tolist() == [1]
    with pytest.raises(mp.InputError, match="'y' is 'maybe' in row 0, but the model's classes are 'n', 'y'"):
        encoder.rows({"y": ["maybe"], "x": [1]}, None, {}, INFER)
    encoder = learned([1, 2], pd.DataFrame({"b": [1, 2], "a": [3, 4]})).encoder
    assert all_rows(encoder.rows([1], pd.DataFrame({"a": [5], "b": [6]}), {}, INFER)).y.tolist() == [[6, 5]]
    with pytest.raises(mp.InputError, match="pass both"):
        encoder.rows([1], None, {}, INFER)


def test_the_event_can_be_chosen():
    for response in ("C(y, levels=['y', 'n'])", "C(y, Treatment('y'))"):
        assert learned(f"{response} ~ x", TABLE).encoder.labels == ("y", "n")


ENCODER = learned("y ~ bs(x, df=4) + C(g, Treatment('b')):poly(x, 2) + h", TABLE, offset="o", auto=["h"]).encoder


def test_copies_encode_alike():
    for encoder, new in ((ENCODER, TABLE), (learned(np.eye(2), [True, False]).encoder, np.eye(2))):
        loaded = encoder_from_dict(json.loads(json.dumps(encoder_to_dict(encoder))))
        for copy in (loaded, pickle.loads(pickle.dumps(encoder))):
            assert (encoder_to_dict(copy), copy.terms) == (encoder_to_dict(encoder), encoder.terms)
            np.testing.assert_array_equal(predicted(copy, new), predicted(encoder, new))


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [path for key in keys for path in [(key,), *((key, *rest) for rest in places_in(value[key]))]]


@pytest.mark.parametrize("wrong", [None, -1, 99, 1.5, True, "print(x)", [], [[]], {}, float("nan")])
def test_any_edit_gives_a_usable_encoder_or_a_clear_error(wrong):
    refused = 0
    for *path, last in places_in(encoder_to_dict(ENCODER)):
        parent = state = encoder_to_dict(ENCODER)
        for key in path:
            parent = parent[key]
        parent[last] = wrong
        try:
            encoder = encoder_from_dict(state)
            assert predicted(encoder, TABLE).shape == (len(TABLE), len(encoder.names))
        except mp.InputError:
            refused += 1
    assert refused > 40


def test_fits_from_formulas():
    ages = {"age": np.array([10, 20, 30, 40, 50], "int8"), "y": [2, 5, 10, 17, 26]}
    np.testing.assert_allclose(mp.fit("y ~ I(age**2)", ages).params, [1, 0.01])
    fit = mp.fit("y ~ center(x)", {"x": [1, 2, np.nan, 4, 5], "y": [3, 5, 6, 9, 12]})
    assert (fit.params.tolist(), fit.dropped) == (pytest.approx([7.25, 2.2]), 1)


def test_an_empty_cell_is_not_predicted():
    with pytest.warns(mp.FitWarning, match=r"a\[T.q\]:b\[T.v\]"):
        fit = mp.fit("y ~ a*b", {"a": list("ppppqq"), "b": list("uuvvuu"), "y": [1, 3, 6, 8, 4, 6]})
    np.testing.assert_allclose(fit.params, [2, 3, 5, np.nan])
    with pytest.warns(mp.FitWarning, match="aliased"):
        np.testing.assert_allclose(fit.predict({"a": list("ppqq"), "b": list("uvuv")}), [2, 7, 5, np.nan])
