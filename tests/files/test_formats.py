"""Workbooks, Parquet, JSON Lines, globs and standard input."""

import bz2
import gc
import io
import lzma
import os
import pickle
import zipfile
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import maxpost as mp
from maxpost.tables.files import File, open_table


def read(path, **options):
    return open_table(File(path, **options)).read().to_pydict()


def workbook(path, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path)
    return path


def test_a_sheet_below_notes_and_a_title(tmp_path):
    rows = [[], [None, "Report"], [None, "g", "x", "ok"], [None, "a", 0.1, True], [], [None, "b", "2", False]]
    path = workbook(tmp_path / "a.xlsx", notes=[["Read me"], ["first"]], data=rows)
    assert read(path) == {"g": ["a", "b"], "x": [0.1, 2], "ok": [True, False]}
    assert open_table(path).describe_row(1) == f"row 2 (line 6 of {path})"


def test_two_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path / "a.xlsx", old=[["x", "y"], [1, 2]], new=[["x", "y"], [3, 4]])
    with pytest.raises(mp.InputError, match="sheets 'old', 'new'"):
        read(path)
    with pytest.raises(mp.InputError, match="Did you mean 'new'"):
        read(path, sheet="New")
    assert read(path, sheet="new") == {"x": [3], "y": [4]}


def test_merged_and_error_cells(tmp_path):
    path = workbook(tmp_path / "a.xlsx", ["A2:A3"], data=[["g", "x"], ["a", 1], [None, "#DIV/0!"], ["b", 3]])
    with pytest.raises(mp.InputError, match="'#DIV/0!' in row 2"):
        read(path)
    assert read(path, na="#DIV/0!") == {"g": ["a", "a", "b"], "x": [1, None, 3]}


def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "x", 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(mp.InputError, match="XFD1048576"):
        read(tmp_path / "a.xlsx")


def test_zstandard_in_several_frames(saved):
    frames = [pa.compress(text, "zstd", asbytes=True) for text in (b"x,g\n1,a\n", b"2,b\n")]
    assert read(saved(b"".join(frames))) == {"x": [1, 2], "g": ["a", "b"]}
    with pytest.raises(mp.InputError, match="cut off"):
        read(saved(b"".join(frames)[:-2]))


def test_other_formats_are_named_as_such(saved, tmp_path):
    for content in (lzma.compress(b"x\n1\n"), bz2.compress(b"x\n1\n"), pickle.dumps({"x": [1]}), b"ARROW1\0\0"):
        with pytest.raises(mp.InputError, match="is not CSV, Excel, Parquet or JSON"):
            read(saved(content))
    with pytest.raises(mp.InputError, match="orient='records'"):
        read(saved('{"x": {"0": 1, "1": 2}, "y": {"0": 3, "1": 4}}'))
    with pytest.raises(mp.InputError, match="password"):
        read(saved(b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le")))
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("content.xml", "")
    with pytest.raises(mp.InputError, match=r"OpenDocument file. Save it as .xlsx"):
        read(tmp_path / "a.ods")


def test_json(saved):
    lines = '{"x": 1, "g": "a"}\n\n{"g": null, "x": 2.5, "more": [1.10, {"k": "v"}]}\n'
    expected = {"x": [1, 2.5], "g": ["a", None], "more": [None, '[1.1, {"k": "v"}]']}
    assert read(saved(lines, "a.jsonl")) == expected
    assert read(saved("[" + lines.replace("\n\n", ",") + "]", "a.json")) == expected
    assert read(saved('{"id": 9007199254740993}'), categorical="id") == {"id": ["9007199254740993"]}
    with pytest.raises(mp.InputError, match=r"Line 4 .* not valid JSON"):
        read(saved(lines + '{"x": '))
    assert read(saved('{"x": -99.0}\n{"x": 1}'), na="-99") == {"x": [None, 1]}
    with pytest.raises(mp.InputError, match="nested too deeply"):
        read(saved('{"x": ' + "[" * 100_000 + "]" * 100_000 + "}"))


def test_parquet_files_get_one_type(tmp_path):
    pq.write_table(pa.table({"x": [1], "g": [None], "d": [Decimal("0.3")]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"g": ["a"], "x": [2.5], "d": [Decimal("1.10")]}), tmp_path / "2.parquet")
    assert read(tmp_path) == read(tmp_path / "*.parquet") == {"x": [1, 2.5], "g": [None, "a"], "d": [0.3, 1.1]}
    pq.write_table(pa.table({"g": ["a"], "x": ["b"], "d": [1.0]}), tmp_path / "3.parquet")
    with pytest.raises(mp.InputError, match=r"'x' holds text in .*3.parquet"):
        read(tmp_path)


def test_parquet_text_that_looks_missing(tmp_path):
    pq.write_table(pa.table({"g": ["a", "NA"], "x": [-99.0, 1.5], "t": ["2", "NA"]}), path := tmp_path / "a")
    with pytest.warns(mp.FitWarning, match=r"the text 'NA' in row 2 .* na=\['NA'\]"):
        assert read(path)["g"] == ["a", "NA"]
    assert read(path, not_na="NA")["g"] == ["a", "NA"]
    assert read(path, na=["NA", -99], numeric="t") == {"g": ["a", None], "x": [None, 1.5], "t": [2, None]}


def test_a_glob_matches_columns_by_name(saved, tmp_path):
    saved("x,g\n1.5,a\n", "1.csv")
    saved("x,g\n", "2.csv")
    last = saved("g;x\nb;2,5\n", "3.csv")
    assert read(tmp_path / "*.csv") == {"x": [1.5, 2.5], "g": ["a", "b"]}
    assert open_table(tmp_path / "*.csv").describe_row(1) == f"row 1 (line 2 of {last})"
    with pytest.raises(mp.InputError, match="every file"):
        read(tmp_path / "*.csv", skip_rows=9)
    saved("g,y\nc,1\n", "4.csv")
    with pytest.raises(mp.InputError, match=r"no column in .*4.csv called 'x'"):
        read(tmp_path / "*.csv")


def test_a_name_with_brackets_is_no_glob(saved):
    saved("x\n1\n", "a1.csv")
    assert read(saved("x\n2\n", "a[1].csv")) == {"x": [2]}


def test_standard_input_is_read_once_and_its_copy_goes(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"x\n1\n")))
    file = File("-")
    assert open_table(file).read().to_pydict() == open_table(file).read().to_pydict() == {"x": [1]}
    copy = file.stored[0].path
    del file
    gc.collect()
    assert not os.path.exists(copy)


@pytest.mark.parametrize(
    "options",
    [{"sep": "ab"}, {"decimal": ";"}, {"decimal": ",", "thousands": ","}, {"encoding": "hex"}, {"header_row": -1}],
)
def test_impossible_options_are_refused(options):
    with pytest.raises(mp.InputError):
        File("a.csv", **options)
