"""Excel, JSON and Parquet keep their types, and what they hide is said."""

import json
import struct
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import maxpost as mp
from maxpost.tables.files import open_table


@pytest.fixture(params=["xlsx", "jsonl"])
def typed(request, tmp_path):
    """Write columns in a format whose cells have types."""

    def write(**columns):
        path, rows = tmp_path / f"data.{request.param}", list(zip(*columns.values(), strict=True))
        if request.param == "jsonl":
            path.write_text(
                "".join(json.dumps(dict(zip(columns, row, strict=True)), default=str) + "\n" for row in rows)
            )
            return path
        book = openpyxl.Workbook()
        for row in [list(columns), *rows]:
            book.active.append(row)
        book.save(path)
        return path

    return write


def test_a_number_is_not_parsed_again(typed, read):
    path = typed(x=[1.125, 2.25, "1.250,5", "n/a"], n=[1, 2, 3, 4])
    assert read(path, thousands=".")["x"] == read(path)["x"] == [1.125, 2.25, 1250.5, None]


def test_text_that_spells_numbers_stays_text(typed, read, remedies):
    assert read(typed(x=["10", "20", "10"], n=[1, 2, 4]))["x"] == ["10", "20", "10"]
    assert read(typed(x=["$1,200.50", "$3"], n=[1, 2]))["x"] == [1200.5, 3]
    as_numbers, as_labels = remedies("stored as text, such as '1.5'", read, path := typed(x=["1.5", "2"], n=[1, 2]))
    assert (read(path, **as_numbers)["x"], read(path, **as_labels)["x"]) == ([1.5, 2], ["1.5", "2"])
    with pytest.warns(mp.FitWarning, match=r"stored as text.*numeric=\['x'\]"):
        assert read(typed(x=[str(at) for at in range(12)], n=range(12)))["x"][11] == "11"


def test_a_number_among_labels_is_one_of_them(typed, read):
    assert read(typed(x=["a", "b", 1, "c"], n=[1, 2, 3, 4]))["x"] == ["a", "b", "1", "c"]


def test_dates_and_durations(typed, read):
    table = read(
        typed(
            day=[date(2024, 1, 31), datetime(2024, 2, 1, 8, 30), "2024-03-01", None],
            span=[timedelta(hours=26), timedelta(minutes=90), None, timedelta(0)],
            clock=[time(6), time(18, 30), None, time(0, 0, 1)],
        )
    )
    assert table["day"] == [datetime(2024, 1, 31), datetime(2024, 2, 1, 8, 30), datetime(2024, 3, 1), None]
    assert table["span"] == [timedelta(hours=26), timedelta(minutes=90), None, timedelta(0)]
    assert table["clock"] == [timedelta(hours=6), timedelta(hours=18.5), None, timedelta(seconds=1)]


def test_dates_that_excel_may_have_turned_round(read, remedies, tmp_path):
    """An American Excel that opens 01/02/2024, 05/02/2024, 13/02/2024."""
    book = openpyxl.Workbook()
    for row in (["day", "n"], [date(2024, 1, 2), 1], [date(2024, 5, 2), 2], ["13/02/2024", 4]):
        book.active.append(row)
    book.save(path := tmp_path / "a.xlsx")
    assert read(path, **remedies("swapped their days and months", read, path)[0])["day"][2] == datetime(2024, 2, 13)


def test_a_cell_of_another_type_is_named(typed, read):
    with pytest.raises(mp.InputError, match="'True' in row 3"):
        read(typed(x=[1.5, 2.5, True], n=[1, 2, 4]))


def test_a_late_number_shows_that_json_text_is_numbers(read, saved, small_chunks):
    assert read(saved('{"x": "1"}\n' * 20 + '{"x": 2}\n', "a.jsonl"), keep_last_row=True)["x"] == [1] * 20 + [2]


def formulas(path, values):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("data")
        sheet.write_row(1, 1, ["x", "twice"])
        for row, x in enumerate([0, 1, 3], 2):
            sheet.write(row, 1, x)
            sheet.write_formula(row, 2, f"=2*B{row + 1}", None, *[2 * x] * values)
    return path


def test_formulas_that_were_never_calculated(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "twice"], [0, "=2*A2"], [1, "=2*A3"], [3, "=2*A4"]):
        book.active.append(row)
    book.save(tmp_path / "empty.xlsx")
    for path in (tmp_path / "empty.xlsx", formulas(tmp_path / "zeros.xlsx", values=False)):
        with pytest.raises(mp.InputError, match="'twice' holds a formula that was never calculated in row 1"):
            read(path)
        assert read(path, ["x"]) == {"x": [0, 1, 3]}
    assert read(formulas(tmp_path / "saved.xlsx", values=True))["twice"] == [0, 2, 6]


def test_rows_of_nothing_but_such_formulas_do_not_vanish(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], [2, 5], ["=A3+1", "=2*A4"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(mp.InputError, match="never calculated in row 3"):
        read(tmp_path / "a.xlsx")


def test_hidden_rows_are_named(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], [3, 4], [5, 6], [7, 8]):
        book.active.append(row)
    book.active.row_dimensions.group(3, 4, hidden=True)
    book.save(path := tmp_path / "a.xlsx")
    with pytest.warns(mp.FitWarning, match=r"hidden.*lines 3-4.*skip_rows=\['3-4'\].*keep_rows=\['3-4'\]"):
        assert read(path)["x"] == [1, 3, 5, 7]
    assert (read(path, skip_rows=["3-4"])["x"], read(path, keep_rows=["3-4"])["x"]) == ([1, 7], [1, 3, 5, 7])


def binary_workbook(path, cells):
    """The fewest records of [MS-XLSB] that hold numbers, given by row and column."""

    def record(kind, data=b""):
        return bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + bytes([len(data)]) + data

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    rows = b"".join(
        record(0, struct.pack("<I", row) + bytes(13)) + record(5, struct.pack("<IId", column, 0, value))
        for (row, column), value in cells.items()
    )
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        link = f'<Relationship Id="rId1" Type="{kind}" Target="worksheets/sheet1.bin"/>'
        archive.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{link}</Relationships>")
        sheets = record(156, bytes(8) + text("rId1") + text("data")) + record(144)
        archive.writestr("xl/workbook.bin", sheets + record(157) + record(132))
        archive.writestr(
            "xl/worksheets/sheet1.bin", record(148, bytes(16)) + record(145) + rows + record(146) + record(130)
        )
    return path


def test_a_stray_cell_in_a_binary_workbook(read, tmp_path):
    cells = {(0, 0): 1.5, (1, 0): 2.5}
    assert read(binary_workbook(tmp_path / "a.xlsb", cells), header_row=0) == {"column1": [1.5, 2.5]}
    with pytest.raises(mp.InputError, match="XFD1048576"):
        read(binary_workbook(tmp_path / "b.xlsb", cells | {(1_048_575, 16_383): 1}))


def test_parquets_missing_codes_are_values(read, tmp_path):
    table = {"x": [-99.0, 1.5], "n": [-99, 2], "g": ["-99.0", "a"], "f": pa.array([9.9, 1], pa.float32())}
    pq.write_table(pa.table(table), path := tmp_path / "a.parquet")
    assert read(path, na=[-99.0, 9.9]) == {"x": [None, 1.5], "n": [None, 2], "g": [None, "a"], "f": [None, 1]}


def test_pandas_types_come_back(tmp_path):
    order = pd.Categorical(["high", "low", "high"], ["low", "middle", "high"], ordered=True)
    pd.DataFrame({"shop": pd.Categorical([3, 1, 3]), "size": order}).to_parquet(path := tmp_path / "a.parquet")
    table = open_table(path).read()
    assert table.schema.types == [pa.dictionary(pa.int32(), pa.int64()), pa.dictionary(pa.int32(), pa.string(), True)]
    assert table["size"].chunk(0).dictionary.to_pylist() == ["low", "middle", "high"]


FRAME = pd.DataFrame({"x": [1.0, 2, 3, 4], "year": [2023, 2023, 2024, 2024], "zip": ["01", "02", "01", "02"]})


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "*/*/*"])
def test_a_partitioned_folder(read, tmp_path, pattern):
    FRAME.to_parquet(root := tmp_path / "day=1" / "table", partition_cols=["year", "zip"])
    (root / "_temporary" / "0").mkdir(parents=True)
    FRAME[["x"]].to_parquet(root / "_temporary" / "0" / "part.parquet")
    (root / "_SUCCESS").touch()
    assert read(root / pattern) == FRAME.to_dict("list")
    assert read(root / pattern, ["year"]) == {"year": list(FRAME.year)}


@pytest.mark.parametrize("index", [None, "__null_dask_index__", "when"])
def test_a_stored_index_is_a_predictor_only_by_name(tmp_path, index):
    frame = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1.5, 2.5, 4.5, 7.5]}, index=pd.Index([7, 3, 9, 4], name=index))
    frame.to_parquet(path := tmp_path / "a.parquet")
    assert mp.fit("y ~ .", path).params.to_dict() == pytest.approx({"Intercept": 1, "x": 2})
    assert index != "when" or list(mp.fit("y ~ when", path).params.index) == ["Intercept", "when"]


def test_a_date_is_one_thing_in_every_file(tmp_path):
    at = pd.date_range("2024-03-28", periods=24, freq="7h", tz="Europe/Berlin")
    frame = pd.DataFrame({"at": at, "local": at.tz_localize(None), "y": [each * each % 7 for each in range(24)]})
    frame = frame.assign(month=pd.period_range("2020-01", periods=24, freq="M"), took=(at - at[0]) * frame.y)
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for formula in ("y ~ at + hour(at)", "y ~ local + weekday(local)", "y ~ month + took"):
        for name in ("a.csv", "a.parquet"):
            pd.testing.assert_series_equal(mp.fit(formula, tmp_path / name).params, mp.fit(formula, frame).params)


def test_partitions_of_dates_and_of_nothing(read, tmp_path):
    pq.write_to_dataset(pa.table({"x": [1, 2], "day": [date(2024, 1, 31), None]}), tmp_path, partition_cols=["day"])
    assert read(tmp_path) == {"x": [1, 2], "day": [datetime(2024, 1, 31), None]}


def test_partitions_that_the_files_hold_too(read, tmp_path):
    table = {"town": ["New York", "a/b"], "dose": [1.5, 2.5], "y": [1.0, 2.0]}
    pl.DataFrame(table).write_parquet(tmp_path / "polars", partition_by=["town", "dose"])
    pd.DataFrame(table).to_parquet(tmp_path / "pandas", partition_cols=["town", "dose"])
    assert read(tmp_path / "polars") == read(tmp_path / "pandas") == table


def test_a_glob_drops_no_file_of_another_format(read, tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_csv(tmp_path / "b.csv")
    with pytest.raises(mp.InputError, match="not of one format"):
        read(tmp_path / "*")


def test_a_delta_table_is_refused(read, tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["year"])
    (tmp_path / "_delta_log").mkdir()
    for path in (tmp_path, tmp_path / "year=2024", tmp_path / "**" / "*.parquet"):
        with pytest.raises(mp.InputError, match="Delta table"):
            read(path)
