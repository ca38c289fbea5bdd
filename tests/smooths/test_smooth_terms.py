"""What a smooth is: its constraints, its growth, awkward columns, and the ways to write it wrongly."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from table_helpers import all_rows, learned

import maxpost as mp
from maxpost.designs import block
from maxpost.formula import layout
from maxpost.regression.hyper import approach
from maxpost.solvers.factors.dense import DenseFactor
from maxpost.solvers.factors.rows import row_covariances


def drawn(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.random(rows), "z": rng.random(rows), "g": rng.choice(["a", "b", "c"], rows)})
    table["noise"], table["chance"] = rng.normal(size=rows), rng.random(rows)
    return table.assign(y=np.sin(6 * table.x) + table.z**2 + 0.3 * table.noise)


def error(fit, table, truth):
    return np.sqrt(np.mean((fit.predict(table) - truth) ** 2))


@pytest.mark.parametrize("term", ["s(x)", "s(x, period=1)", "te(x, z)", "s(x, by=g) + g"])
def test_each_curve_sums_to_zero_over_all_the_rows(term):
    table, weights = drawn(), np.arange(300) % 3
    fit = mp.fit(f"y ~ {term}", table, weights=weights)
    mean = np.average(fit.predict(table.assign(g="a")), weights=weights)
    assert mean == pytest.approx(fit.params["Intercept"], abs=1e-10)


def test_a_straight_line_is_not_penalised():
    table = drawn()
    plain, tilted = (mp.fit("y ~ s(x)", table.assign(y=table.y + slope * table.x)) for slope in (0, 1000))
    np.testing.assert_allclose(tilted.predict(table) - 1000 * table.x, plain.predict(table), atol=1e-4)


def test_beyond_the_data_a_curve_goes_on_straight():
    table = drawn()
    fit = mp.fit("y ~ s(x)", table)
    for end, way in ((table.x.min(), -1), (table.x.max(), 1)):
        x = end + way * np.array([-1e-5, 0, 1, 100])
        slopes = np.diff(fit.predict({"x": x})) / np.diff(x)
        np.testing.assert_allclose(slopes, slopes[0], rtol=1e-6)


@pytest.mark.parametrize(("period", "start"), [("24", 0), ("(0.5, 24.5)", 0.5), ("2 * 12", 0)])
def test_a_cycle_meets_itself(period, start):
    table = drawn().assign(hour=lambda t: 72 * t.x, y=lambda t: np.cos(6 * np.pi * t.x) + 0.3 * t.noise)
    fit, hours = mp.fit(f"y ~ s(hour, period={period})", table), start + np.array([-1e-4, 0, 1e-4])
    around = fit.predict({"hour": hours})
    np.testing.assert_allclose(fit.predict({"hour": hours + 240}), around, atol=1e-9)
    assert abs(np.diff(around, 2)[0]) < 1e-8  # no kink
    assert error(fit, table, np.cos(6 * np.pi * table.x)) < 0.08


def test_by_a_number_is_a_coefficient_that_varies():
    table = drawn(600)
    truth = (table.z - 0.3) * (2 + 3 * np.sin(5 * table.x))
    assert (
        error(
            mp.fit("y ~ s(x, by=z)", table.assign(z=table.z - 0.3, y=truth + 0.3 * table.noise)),
            table.assign(z=table.z - 0.3),
            truth,
        )
        < 0.06
    )


def test_by_a_category_gives_each_level_its_own_strength():
    table = drawn(900).assign(y=lambda t: np.where(t.g == "a", np.sin(12 * t.x), t.x) + 0.3 * t.noise)
    edf = mp.fit("y ~ s(x, by=g) + g", table).smooths.edf
    assert list(edf.index) == [f"s(x, by=g)[{level}]" for level in "abc"]
    assert edf.iloc[0] > 8
    assert edf.iloc[1:].max() < 3


def test_a_surface_beside_its_margins_holds_only_the_interaction():
    table = drawn(600)
    formula = "y ~ s(x) + s(z) + te(x, z)"
    assert mp.fit(formula, table).smooths.p["te(x, z)"] > 0.001
    assert mp.fit(formula, table.assign(y=table.y + 2 * table.x * table.z)).smooths.p["te(x, z)"] < 1e-6


def test_the_dot_smooths_the_numeric_columns_with_ten_values():
    table = drawn()[["y", "x", "g"]].assign(nine=np.arange(300) % 9, ten=np.arange(300) % 10)
    dotted, spelt = (mp.fit(f"y ~ {terms}", table) for terms in ("s(.)", "s(x) + g + nine + s(ten)"))
    assert list(dotted.smooths.index) == ["s(x)", "s(ten)"]
    assert list(dotted.params.index) == ["Intercept", "g[T.b]", "g[T.c]", "nine"]
    np.testing.assert_allclose(dotted.predict(table), spelt.predict(table), atol=1e-9)
    assert list(mp.fit("y ~ s(.) - ten", table).smooths.index) == ["s(x)"]


def test_a_date_is_smoothed_as_its_year():
    days = pd.date_range("2021-01-01", periods=365)
    table = drawn(365).assign(day=days, year=2021 + np.arange(365) / 365)
    table["y"] = np.sin(2 * np.pi * table.year) + table.noise
    dated, plain = (mp.fit(f"y ~ s({name})", table) for name in ("day", "year"))
    np.testing.assert_allclose(dated.predict({"day": ["2022-01-01"]}), plain.predict({"year": [2022]}), atol=1e-6)
    assert dated.curve("s(day)").index[[0, -1]].round("s").equals(days[[0, -1]].rename("day"))


@pytest.mark.parametrize(("cycles", "family"), [(5, "gaussian"), (25, "gaussian"), (12, "binomial")])
def test_the_basis_grows_until_it_follows_quick_waves(cycles, family):
    table = drawn(1500)
    truth = 2 * np.sin(2 * np.pi * cycles * table.x)
    y = truth + table.noise if family == "gaussian" else table.chance < (truth := expit(truth))
    grown, fixed = (mp.fit(f"y ~ {term}", table.assign(y=y)) for term in ("s(x)", "s(x, k=8)"))
    assert error(grown, table, truth) < 0.35 * error(fixed, table, truth)
    assert fixed.smooths.edf.iloc[0] <= 7


def test_a_rare_class_does_not_pass_for_quick_waves():
    table = drawn(600)
    fit = mp.fit("y ~ s(x) + s(z)", table.assign(y=np.digitize(table.y, [-1, 1.8])), family="softmax")
    assert [term.smooth.means.size for term in fit._predictor.encoder.terms] == [20, 20]


@pytest.mark.parametrize("values", [2, 3, 4])
def test_few_values_give_their_means_at_most(values):
    table = drawn().assign(x=np.arange(300) % values, y=lambda t: 10 * np.cos(np.pi * t.x) + t.noise)
    fit = mp.fit("y ~ s(x)", table)
    np.testing.assert_allclose(fit.predict({"x": np.arange(values)}), table.groupby("x").y.mean(), atol=0.01)


@pytest.mark.parametrize("far", [1e3, -1e7])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_far_row_leaves_the_curve_alone(far, family):
    table = drawn().assign(y=lambda t: t.y if family == "gaussian" else t.chance < expit(t.y))
    near, with_far = (mp.fit("y ~ s(x)", rows) for rows in (table, pd.concat([table, table[:1].assign(x=far)])))
    band = near.predict_interval(table)
    assert (np.abs(with_far.predict(table) - band.estimate) < (band.upper - band.lower) / 2).all()


def test_a_shortened_gap_is_saved(tmp_path):
    table = drawn().assign(y=lambda t: t.chance < expit(t.y))
    table.loc[0, "x"] = 99999
    fit, new = mp.fit("y ~ s(x)", table), {"x": [-1, 0.5, 500, 2e5]}
    fit.save(tmp_path / "fit.json")
    np.testing.assert_array_equal(mp.load(tmp_path / "fit.json").predict(new), fit.predict(new))
    assert fit.curve("s(x)").index[-1] == pytest.approx(99999)


def test_a_value_too_far_to_resolve_the_others_is_refused():
    table = drawn()
    table.loc[0, "x"] = 1e20
    with pytest.raises(mp.InputError, match=r"reaches 1e\+20.*make it NaN"):
        mp.fit("y ~ s(x)", table)
    assert mp.fit("y ~ s(x)", table.replace(1e20, np.nan)).dropped == 1


def test_a_logarithm_of_a_very_skewed_column_is_followed():
    table = drawn(500).assign(x=lambda t: np.exp(2 * t.noise))
    y = np.log(table.x) + np.random.default_rng(1).normal(0, 0.5, 500)
    assert error(mp.fit("y ~ s(x)", table.assign(y=y)), table, np.log(table.x)) < 0.25


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("s(g)", r"is a category.*s\(x, by=g\)"),
        ("s(x, z)", r"te\(x, z\)"),
        ("s(x, bs='cc')", "period=24"),
        ("s(x):g", r"s\(x, by=g\)"),
        ("log(s(x))", "term of its own"),
        ("(s(x) | g)", "term of its own"),
        ("s(x, k=2)", "from 3 to 1,000"),
        ("s(x, k=z)", "written out"),
        ("s(x, period=0)", "above 0"),
        ("te(x, x)", "twice"),
        ("te(x, z, k=100)", "number of coefficients"),
        ("s(x, by=C(z))", "number of curves"),
        ("s(I(0 * x))", "0 in every row"),
        ("s(y)", "both sides"),
        ("s(x) + s(x, k=5)", "adds nothing"),
    ],
)
def test_a_wrong_smooth_is_refused(terms, words):
    with pytest.raises(mp.InputError, match=words):
        mp.fit(f"y ~ {terms}", drawn())


TERMS = st.sampled_from(["s(x) + s(z)", "te(x, z)", "s(x, by=g) + g", "s(x, period=1) + z"])


def assert_same(one, other, table, other_table=None, unit=1):
    limits = other.predict_interval(table if other_table is None else other_table) / unit
    np.testing.assert_allclose(one.predict_interval(table), limits, atol=2e-4)
    np.testing.assert_allclose(one.smooths, other.smooths, atol=2e-3)


@settings(max_examples=8)
@given(st.integers(0, 1000), TERMS, st.booleans())
def test_weights_are_repeats_in_any_order(seed, terms, is_binary):
    table, rng = drawn(200, seed), np.random.default_rng(seed)
    table["y"], weights = table.chance < expit(table.y) if is_binary else table.y, rng.integers(0, 3, 200)
    repeated = table.loc[rng.permutation(table.index.repeat(weights))]
    assert_same(mp.fit(f"y ~ {terms}", table, weights=weights), mp.fit(f"y ~ {terms}", repeated), table)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([1e-6, -3.0, 1e8]), st.sampled_from(["s(x) + s(z)", "te(x, z)"]))
def test_units_do_not_matter(seed, unit, terms):
    table = drawn(200, seed)
    other = table.assign(x=unit * (table.x + 1000), y=abs(unit) * table.y)
    assert_same(mp.fit(f"y ~ {terms}", table), mp.fit(f"y ~ {terms}", other), table, other, abs(unit))


@pytest.mark.parametrize(
    "terms", ["s(x) + s(z)", "te(x, z) + s(noise)", "te(x, z, by=g, k=4) + g", "te(x, z, by=noise)"]
)
def test_compiled_columns_multiply_as_dense_ones(terms, monkeypatch):
    monkeypatch.setattr(layout, "COMPILED_ROWS", 0)
    monkeypatch.setattr(block, "TINY_CELLS", 0)
    rows, rng = block.Block.gather(all_rows(learned(f"y ~ {terms}", drawn())).design), np.random.default_rng(0)
    dense, weights, beta = rows.to_dense(), rng.random(300), rng.normal(size=(2, rows.n_columns))
    gram, places = dense.T * weights @ dense, np.arange(rows.n_columns)
    np.testing.assert_allclose(rows.matvec(beta), beta @ dense.T, atol=1e-9)
    np.testing.assert_allclose(rows.rmatvec(weights), weights @ dense, atol=1e-9)
    np.testing.assert_allclose(rows.gram(weights), gram, atol=1e-8)
    np.testing.assert_allclose(rows.squared().rmatvec(weights), gram.diagonal(), atol=1e-8)
    curvature = gram + np.eye(len(gram))
    variances = np.vecdot(dense, np.linalg.solve(curvature, dense.T).T)
    np.testing.assert_allclose(row_covariances(DenseFactor(curvature), rows, places), variances, atol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "softmax"])
def test_the_short_cuts_for_many_rows_change_nothing(family, monkeypatch):
    table = drawn(2500).assign(y=lambda t: t.y + np.sin(30 * t.z) * (t.g == "a") + t.noise)
    if family != "gaussian":
        table["y"] = np.digitize(table.y, [0] if family == "binomial" else [0, 1])
    formula = "y ~ s(x) + s(z, by=g) + g + chance" if family != "softmax" else "y ~ te(x, z, k=5) + g"
    plain = mp.fit(formula, table, family=family)
    monkeypatch.setattr(layout, "COMPILED_ROWS", 0)
    monkeypatch.setattr(approach, "_MANY_ROWS", 0)
    monkeypatch.setattr(approach, "_ROWS_A_COEFFICIENT", 0)
    assert_same(plain, mp.fit(formula, table, family=family), table[:50])
