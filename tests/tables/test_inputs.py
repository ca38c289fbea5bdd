"""Every container gives the same rows, nothing large is copied, and bad input is named."""

import datetime
import re
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from table_helpers import all_rows, dense, learned, matrix

import maxpost as mp
from maxpost.designs.parts import Coded, Dense, Sparse
from maxpost.formula.encoder import ResponseRule

COLUMNS = {
    "y": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0],
    "x": [0.5, None, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5],
    "k": [30, 10, None, 10, 20, 30, 10, 20],
    "g": ["z", "only here", "a", None, "é", "a", "z", "a"],
    "flag": [True, False, True, False, None, False, True, False],
    "unused": [None] * 8,
}
NAMES = ["Intercept", "x", "C(k)[T.20]", "C(k)[T.30]", "g[T.z]", "flag"]
EXPECTED = [[1, 0.5, 0, 1, 1, 1], [1, 4.5, 0, 1, 0, 0], [1, 5.5, 0, 0, 1, 1], [1, 6.5, 1, 0, 0, 0]]


def nullable():
    return pd.DataFrame({name: pd.array(values) for name, values in COLUMNS.items()})


def masked(values, filler):
    return np.ma.masked_array([filler if v is None else v for v in values], [v is None for v in values])


CONTAINERS = {
    "dict of lists": lambda: COLUMNS,
    "records": lambda: [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)],
    "masked": lambda: {name: masked(values, values[0]) for name, values in COLUMNS.items()},
    "pandas nullable": nullable,
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas str": lambda: nullable().astype({"g": "str"}).where(nullable().notna()),
    "pandas python strings": lambda: nullable().astype({"g": "string[python]"}),
    "pandas arrow": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas repeated index": lambda: nullable().set_axis([0] * 8),
    "pandas categories": lambda: nullable().astype(
        {"g": pd.CategoricalDtype(["z", "never", "é", "a", "only here"]), "k": "category"}
    ),
    "pandas sparse": lambda: nullable().assign(x=pd.arrays.SparseArray(np.array(COLUMNS["x"], float))),
    "decimals": lambda: COLUMNS | {"x": [x and Decimal(x) for x in COLUMNS["x"]]},
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars lazy": lambda: pl.LazyFrame(COLUMNS),
    "polars categorical": lambda: pl.DataFrame(COLUMNS).cast({"g": pl.Categorical, "x": pl.Decimal(9, 2)}),
    "polars enum": lambda: pl.DataFrame(COLUMNS).cast({"g": pl.Enum(["é", "a", "z", "only here"])}),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
    "arrow in pieces": lambda: pa.concat_tables(
        pa.table(COLUMNS)[rows].set_column(3, "g", pa.array(COLUMNS["g"][rows]).dictionary_encode())
        for rows in (slice(3), slice(3, 8))
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_rows(container):
    result = learned("y ~ x + C(k) + g + flag", CONTAINERS[container]())
    rows = all_rows(result)
    assert (list(result.encoder.names), result.dropped) == (NAMES, 4)
    np.testing.assert_array_equal(dense(rows.design), EXPECTED)
    np.testing.assert_array_equal(rows.y, [1, 6, 7, 8])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_give_the_same_rows(tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    getattr(nullable().drop(columns="unused"), f"to_{suffix}")(path, index=False)
    names, values = matrix("y ~ x + C(k) + g + flag", path)
    assert names == NAMES
    np.testing.assert_array_equal(values, EXPECTED)
    assert matrix(str(path), "y")[0] == ["Intercept", "x", "k", "g[T.z]", "flag"]


X = np.array([[1, 0, 3], [0, 0, 5], [2, 1, 0], [0, 1, 1]])
Y = [1, 2, 3, 4]


@pytest.mark.parametrize(
    "convert",
    [
        *(np.asfortranarray, np.float32, np.int8, np.ndarray.tolist, np.ma.masked_array),
        *(sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix, sparse.dok_array),
        lambda values: values.astype(object),
    ],
)
def test_matrices(convert):
    names, values = matrix(convert(X), Y, intercept=False)
    assert names == ["x0", "x1", "x2"]
    np.testing.assert_array_equal(values, X)


def test_one_column_and_a_table_without_a_formula():
    assert matrix([1, 2, 3, 5], np.array(Y)[:, None])[0] == ["Intercept", "x0"]
    assert matrix(pd.Series([1, 2, 3, 5], name="dose"), Y)[0] == ["Intercept", "dose"]
    table = pd.DataFrame({0: [1, 2, 3, 5], "a b": list("uvuv"), "w": 2})
    assert matrix(table, Y, weights="w")[0] == ["Intercept", "0", "a b[T.v]"]
    assert matrix(table.to_records(index=False), Y, intercept=False)[0] == ["0", "a b[u]", "a b[v]", "w"]


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
def test_sparse_duplicates_are_added_without_overflow_in_a_copy(layout):
    data, places = np.array([100, 1, 100], np.int8), np.array([7, 2, 7], np.int32)
    starts = np.minimum(np.arange(201) * 3, 3).astype(np.int32)
    entries = (data, (0 * places, places)) if layout is sparse.coo_array else (data, places, starts)
    user = layout(entries, shape=(200, 200))
    (part,) = all_rows(learned(user, np.arange(200))).design.parts
    assert isinstance(part, Sparse)
    assert part.matrix.data.tolist() == [1, 200]
    assert (user.data.tolist(), places.tolist()) == ([100, 1, 100], [7, 2, 7])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda values: values,
        pd.DataFrame,
        lambda values: pd.DataFrame(values, copy=False),
        lambda values: pd.DataFrame(values).iloc[:, [0, 1, 2, 5, 4, 7, 9, 11, 12, 19]],
        lambda values: dict(enumerate(values.T)),
        lambda values: pl.DataFrame({str(at): column.copy() for at, column in enumerate(values.T)}),
    ],
)
def test_dense_columns_are_not_copied(wrap):
    values = np.random.default_rng(0).random((60_000, 20))
    data, y, weights = wrap(values), values[:, 0].copy(), np.ones(len(values))
    learned(data, y, weights=weights)  # what this imports is no copy
    tracemalloc.start()
    rows = all_rows(learned(data, y, weights=weights))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 10
    np.testing.assert_array_equal(dense(rows.design)[:, 1:], values if isinstance(data, dict) else data)


def test_categories_are_codes():
    table = {"y": Y * 3, "a": list("pqr") * 4, "b": list("uv") * 6, "x": np.arange(12.0)}
    parts = all_rows(learned("y ~ a*b*x", table)).design.parts
    assert [type(part) for part in parts] == [Coded, Coded, Dense, Coded, Coded, Coded, Coded]


def test_arrays_import_no_table_library():
    script = (
        "import sys, numpy; from maxpost.formula.learning import *;"
        "rule = ResponseRule('infer');"
        "learn(numpy.eye(2), ['a', 'b'], intercept=True, extras={}, rule=rule, every_level=bool);"
        "print({'pandas', 'formulaic', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("y", "kind", "trials", "labels", "expected"),
    [
        (["b", "a", "c", "a"], "infer", None, ("a", "b", "c"), [1, 0, 2, 0]),
        (np.array(["b", "a", "b", "a"]), "binary", None, ("a", "b"), [1, 0, 1, 0]),
        ([True, False, True, True], "infer", None, (False, True), [1, 0, 1, 1]),
        ([True, False, True, True], "number", None, None, [1, 0, 1, 1]),
        ([0, 1, 0.5, 1], "binary", None, None, [0, 1, 0.5, 1]),
        ([2, 1, 2, 1], "binary", None, (1, 2), [1, 0, 1, 0]),
        ([-1.0, 1.0, 1.0, 1.0], "binary", None, (-1, 1), [0, 1, 1, 1]),
        ([2, 1, 2, 0], "binary", 3, None, [2, 1, 2, 0]),
        ([10, 9, 10, 10**12], "labels", None, (9, 10, 10**12), [1, 0, 1, 2]),
        (pd.Categorical([3, 1, 3, 2], [3, 2, 1, 0]), "infer", None, (1, 2, 3), [2, 0, 2, 1]),
        (pd.Series([3, 1, 3, 2], dtype="category"), "number", None, None, [3, 1, 3, 2]),
    ],
)
def test_responses(y, kind, trials, labels, expected):
    result = learned(X, y, kind, trials=trials)
    assert result.encoder.labels == labels
    assert all(type(label) in (str, bool, int, float) for label in result.encoder.labels or ())
    assert all_rows(result).y.tolist() == expected
    assert all_rows(result).y.dtype == (float if labels is None else np.intp)


def test_matrix_responses():
    table = pd.DataFrame(X, columns=list("cab")).assign(x=Y)
    for result, classes in [
        (learned("c + a + b ~ .", table, "labels"), ("c", "a", "b")),
        (learned(table[["x"]], table[list("cab")], "labels"), ("c", "a", "b")),
        (learned(Y, X, "labels"), (0, 1, 2)),
        (learned(Y, X.tolist()), (0, 1, 2)),
    ]:
        assert (result.encoder.classes, len(result.encoder.names)) == (classes, 2)
        np.testing.assert_array_equal(all_rows(result).y, X)


def test_a_row_of_weight_zero_counts_for_nothing():
    table = {"y": list("abcab"), "g": list("uvwuv"), "x": [1, 2, -1, 3, None], "w": [1, 2, 0, 1, 0]}
    result = learned("y ~ g + log(x)", table, weights="w", cluster="g")
    assert (result.encoder.names, result.encoder.labels) == (("Intercept", "g[T.v]", "log(x)"), ("a", "b"))
    assert (result.dropped, all_rows(result).cluster[:, 0].tolist()) == (0, [0, 1, 0])
    assert learned(X, list("abca"), weights=[1, 2, 0, 1]).encoder.labels == ("a", "b")
    counts = ResponseRule("number", lambda y, trials: y < 0)
    assert all_rows(learned(X, [1, 2, -1, 3], counts, weights=[1, 2, 0, 1])).y.min() > 0


def test_gaps_beside_a_table():
    table = pd.DataFrame({"y": [1, 2, 3, np.nan], "x": [1, np.nan, 2, 3], "o": [np.nan, 1, 2, 3]})
    assert learned(table[["x"]], table.y).dropped == 2
    assert learned("y ~ x", table, offset="o").dropped == learned("y ~ x", table, offset=table.o).dropped == 3
    assert learned("y ~ x", table, offset=np.log(table.x.to_numpy())).dropped == 2


DAYS = [datetime.date(2024, 1, day) for day in (2, 1, 2, 10)]


@pytest.mark.parametrize(
    "days",
    [
        *(DAYS, np.array(DAYS, "M8[D]"), pd.Series(pd.to_datetime(DAYS)), pl.Series(DAYS)),
        *(pd.Series(pd.to_datetime(DAYS, utc=True)), pd.Series(pd.PeriodIndex(DAYS, freq="D"))),
    ],
)
def test_dates_as_categories_and_clusters(days):
    table = {"y": Y, "day": days}
    assert matrix("y ~ C(day)", table)[0][1:] == ["C(day)[T.2024-01-02]", "C(day)[T.2024-01-10]"]
    assert all_rows(learned("y ~ 1", table, cluster="day")).cluster[:, 0].tolist() == [1, 0, 1, 2]


def test_bytes_are_text_only_if_they_are_utf_8():
    words = ["é", "a", "é", "a"]
    for wrap in (list, np.array, pd.Series, pa.array, pl.Series):
        assert matrix("y ~ g", {"y": Y, "g": wrap([word.encode() for word in words])})[0][1:] == ["g[T.é]"]
        with pytest.raises(mp.InputError, match=r"Column 'g' holds b'\\xe9', which is not UTF-8"):
            learned("y ~ g", {"y": Y, "g": wrap([word.encode("latin-1") for word in words])})


def test_a_polars_column_of_objects():
    columns = {"y": Y, "g": ["b", "a", None, "b"], "x": [1.5, Decimal(2), 3, 4], "day": DAYS, "other": [object()] * 4}
    table = pl.DataFrame([pl.Series(name, values, dtype=pl.Object) for name, values in columns.items()])
    names, values = matrix("y ~ g + x + month(day)", table)
    assert (names[1], values[:, 1:].tolist()) == ("g[T.b]", [[1, 1.5, 1], [0, 2, 1], [1, 4, 1]])
    with pytest.raises(mp.InputError, match="neither a real number nor text"):
        learned("y ~ other", table)


def test_a_lazy_frame_computes_only_the_columns_in_use():
    frame = pl.LazyFrame({"y": Y, "*": [1, 2, 3, 5], "g": list("abab")}).with_columns(bad=pl.col("g").cast(pl.Int64))
    fit = mp.fit("y ~ `*`", frame)
    np.testing.assert_allclose(fit.predict(frame), np.polyval(np.polyfit([1, 2, 3, 5], Y, 1), [1, 2, 3, 5]))
    assert mp.fit("y ~ 1", frame).predict(frame) == pytest.approx([2.5] * 4)
    with pytest.raises(mp.InputError, match="no column 'x'"):
        mp.fit("y ~ x", {"y": Y, "x": Y[::-1]}).predict(frame)


def test_a_stored_index_is_a_predictor_only_by_name():
    frame = pd.DataFrame({"y": Y, "x": [1, 2, 3, 5]}, index=[7, 3, 9, 1])
    named = pa.table(frame.rename_axis("id"))
    for table in (
        named,
        pa.table(frame),
        pl.from_arrow(pa.table(frame)),
        frame.reset_index(names="__null_dask_index__"),
    ):
        assert matrix("y ~ .", table)[0] == matrix(table, "y")[0] == ["Intercept", "x"]
    assert matrix("y ~ . + id", named)[0] == ["Intercept", "x", "id"]
    by_position = mp.fit(frame.x.to_numpy(), Y)
    np.testing.assert_array_equal(by_position.predict(named.drop_columns("y")), by_position.predict(frame.x))


def test_the_advice_about_an_identifier_can_be_pasted():
    table = {"y": np.arange(1001) % 7, "x": np.arange(1001), "Customer ID": [f"c{row}" for row in range(1001)]}
    with pytest.raises(mp.InputError, match=r"C\(`Customer ID`\)") as refusal:
        learned("y ~ .", table)
    assert matrix(re.search("'(y ~ .*?)'", str(refusal.value))[1], table)[0] == ["Intercept", "x"]


def test_measurements_read_as_text_get_a_warning():
    table = {"y": range(21), "x": [*map(str, range(20)), "n.a."], "zip": list(map(str, range(21)))}
    with pytest.warns(mp.FitWarning, match="'x' holds text that is mostly numbers, and 'n.a.'"):
        learned("y ~ x", table)
    assert len(learned("y ~ C(x) + zip", table).encoder.names) == 41


FRAME = pd.DataFrame({"y": Y, "x": [1.0, 2.0, 0.0, 4.0], "g": list("abab")}, index=list("pqrs"))
POSITIVE = ResponseRule("number", lambda y, trials: y <= 0, "It must be above 0.")


@pytest.mark.parametrize(
    ("first", "second", "options", "message"),
    [
        (X, Y[:3], {}, "y has 3 rows, but the data have 4"),
        (X, None, {}, "Pass a formula and a table, or X and y"),
        (X, 3, {}, "y must have a value for each row"),
        (X[:0], [], {}, "no rows to use: there are none"),
        ("y ~ scale(x) + g", FRAME[:0], {}, "no rows to use: there are none"),
        ("y ~ scale(x)", FRAME.assign(x=np.nan), {}, "no values in 'x'"),
        ("y ~ x", {"y": [1, None], "x": [None, 1]}, {}, "every row has a missing value"),
        (X, Y, {"weights": 0}, "every weight is 0"),
        (X[None], Y, {}, r"the shape \(1, 4, 3\)"),
        (object(), Y, {}, "the type object"),
        ([[1, 2], [3]], [1, 2], {}, "rows of one length"),
        ([[1, "a"], [3, "b"]], [1, 2], {}, "Column 1 of X holds 'a'"),
        (X * 1j, Y, {}, "complex"),
        (np.ma.masked_equal(X, 2), Y, {}, "masked value in row 2"),
        (X, [1, np.nan, 2, 3], {}, "y is missing or NaN in row 1"),
        (X, ["a", "b", np.nan, "a"], {}, "y is missing or NaN in row 2"),
        (X, [1, 2, 3, np.inf], {}, "y is infinite in row 3"),
        (X, X, {"kind": "binary"}, "3 columns, which only softmax takes"),
        (X, Y, {"weights": [1, -1, 1, 1]}, "weights is -1 in row 1"),
        (X, Y, {"weights": X}, "weights must have one value a row"),
        (X, Y, {"weights": "w"}, "names a column, but X is an array"),
        (X, Y, {"precision": 0}, "precision is 0 in row 0"),
        (X, Y, {"trials": [1, 2, 2.5, 1]}, "trials is 2.5 in row 2"),
        (X, Y, {"offset": [0, 0, -np.inf, 0]}, "offset is infinite in row 2"),
        (X, Y, {"cluster": 1}, "cluster must have a value for each row"),
        ("x ~ y", FRAME, {"kind": POSITIVE}, r"'x' is 0 in row 2 \(index 'r'\). It must be above 0"),
        ("g ~ y", FRAME, {"kind": "number"}, "'g' is 'a' in row 0"),
        ("y ~ x", FRAME, {"weights": "g"}, "weights column 'g' must hold numbers"),
        ("y ~ x", FRAME, {"weights": "X"}, "Did you mean 'x'"),
        ("y ~ x", FRAME.assign(x=[1, np.inf, 2, 3]), {}, "Column 'x' is infinite in row 1"),
        ("y ~ x", FRAME.assign(x=[1, 2, "n/a", 3]), {}, "row 2 holds 'n/a'"),
        ("y ~ x", FRAME.assign(x=[[1]] * 4), {}, "holds lists"),
        ("y ~ x", pl.DataFrame({"y": Y, "x": [[1]] * 4}), {}, "holds lists"),
        ("y ~ x", FRAME.set_axis(list("yxx"), axis=1), {}, "More than one column is named 'x'"),
        ("y ~ .", FRAME.rename(columns={"x": "Intercept"}), {}, "both be named 'Intercept'"),
        ("y ~ x", {"y": Y, "x": [1, 2]}, {}, "'x' has 2 rows, but column 'y' has 4"),
        ("y ~ x", X, {}, "needs a table with named columns"),
        (FRAME, "y ~ x", {}, "The formula comes first"),
        (FRAME[["x"]], FRAME.y[::-1], {}, "index of y differs"),
        ("y ~ x", FRAME, {"weights": FRAME.y[::-1]}, "index of weights differs"),
        ("y ~ x", {"y": FRAME.y, "x": FRAME.x[::-1]}, {}, "index of column 'x' differs"),
        (np.arange(10_001), np.arange(10_001), {"kind": "labels"}, "classes .* limit of 10,000"),
    ],
)
def test_bad_input_is_named(first, second, options, message):
    with pytest.raises(mp.InputError, match=message):
        learned(first, second, **options)


@pytest.mark.parametrize("form", ["{}.5M|{}K", "FY24 wk{}|FY25 wk{}"])
def test_values_in_an_unknown_spelling_become_no_levels_in_silence(tmp_path, form):
    table = pd.DataFrame(
        {"x": [form.split("|")[at % 2].format(at // 2) for at in [*range(20), 0, 1, 2]], "y": range(23)}
    )
    table.to_csv(path := tmp_path / "a.csv", index=False)
    for data in (table, path):
        with pytest.warns(mp.FitWarning, match="'x' holds text such as .* 23 rows"):
            learned("y ~ x", data)
        assert len(learned("y ~ C(x)", data).encoder.names) == 20


def test_a_week_is_one_date_in_a_file_and_in_memory(tmp_path):
    (path := tmp_path / "a.csv").write_text("week,y\n2023-W01,1.5\n2023-W02,2.5\n2023-W03,4.5\n2023-W04,7.5\n")
    np.testing.assert_allclose(mp.fit("y ~ week", path).predict({"week": ["2023-W05", "2023-01-30"]}), 9)
