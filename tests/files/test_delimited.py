"""CSV as people save it gives the clean file's table, or a message whose remedy does."""

import csv
import gzip
import io
import re

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import maxpost as mp
from maxpost.cli.passing import input_rows
from maxpost.tables.files import File, open_table, storage

CLEAN = "site,unit price,n\nnorth,1.5,3\nsouth,-2.25,10\nnorth,1200.75,7\n"
TABLE = {"site": ["north", "south", "north"], "unit price": [1.5, -2.25, 1200.75], "n": [3, 10, 7]}
CONTINENTAL = CLEAN.replace(",", ";").replace(".", ",")


def read(path, columns=None, **options):
    return open_table(File(path, **options)).read(columns).to_pydict()


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": CONTINENTAL,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": CONTINENTAL.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("10\n", "10\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": CLEAN.replace("\n", "\n\n") + "   \n",
    "rows of separators": CLEAN.replace("3\n", "3\n,,\n") + ", ,\n",
    "title": "Prices by site\n\n" + CLEAN,
    "title padded by Excel": "Prices,,\n,,\n" + CLEAN,
    "title with commas above semicolons": "Prices, by site, 2024\n" + CONTINENTAL,
    "details above": "Exported,2024\nBy,Ann\n\n" + CLEAN,
    "comments": "# Source: a, b, c\n" + CLEAN,
    "group names": "Where,Values,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CONTINENTAL,
    "padding": CLEAN.replace(",", " , ").replace("south", "\xa0south"),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "padded quotes": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "last separator": CLEAN.replace("\n", ",\n"),
    "last separator but in the header": CLEAN.replace("\n", ",\n").replace("n,\n", "n\n"),
    "row names": ",site,unit price,n\n0,north,1.5,3\n1,south,-2.25,10\n2,north,1200.75,7\n",
    "other spellings": CLEAN.replace("1.5", "+15E-1").replace("-2.25", "−2.25"),
    "thousands commas": CLEAN.replace("1200.75", '"1,200.75"'),
    "thousands points": CONTINENTAL.replace("1200", "1.200"),
    "thousands spaces": CONTINENTAL.replace("1200", "1\u202f200"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "a line end too many": CLEAN.replace("\n", "\r\r\n"),
    "aligned": "site    unit price    n\nnorth         1.50    3\nsouth        -2.25   10\nnorth      1200.75    7\n",
    "R's write.table": '"site" "unit price" "n"\n"1" "north" 1.5 3\n"2" "south" -2.25 10\n"3" "north" 1200.75 7\n',
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("chunk_bytes", [7, storage.CHUNK_BYTES])
@pytest.mark.parametrize("form", SAME)
def test_a_saved_form_gives_the_clean_table(form, chunk_bytes, saved, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", chunk_bytes)
    assert read(saved(SAME[form])) == TABLE


SETTLED = {
    "total": (CLEAN + "Total,1200,20\n", "'Total'", {"skip_rows": [5]}),
    "UTF-16": (CLEAN.encode("utf-16"), "not UTF-8", {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("form", SETTLED)
def test_the_remedy_for_a_doubt_gives_the_clean_table(form, saved):
    content, named, remedy = SETTLED[form]
    with pytest.raises(mp.InputError, match=re.escape(named)) as raised:
        read(saved(content))
    ((name, value),) = remedy.items()
    assert f"{name}={value!r}" in str(raised.value)
    assert read(saved(content), **remedy) == TABLE


@pytest.mark.parametrize(
    ("content", "mark"),
    [('g,x\na,"1,234"\nb,987\n', ","), ("g;x\na;1,234\nb;987\n", ","), ("g;x\na;1.234\nb;987\n", ".")],
)
def test_three_digits_after_a_mark_are_not_guessed(content, mark, saved):
    with pytest.raises(mp.InputError, match=rf"'x' holds '1{mark}234' in row 1 .* 1234 or 1.234"):
        read(saved(content))
    assert read(saved(content), thousands=mark)["x"] == [1234, 987]
    assert read(saved(content), decimal=mark)["x"] == [1.234, 987]


def test_another_column_can_prove_the_decimal_mark(saved):
    assert read(saved("x;y\n1,234;0,5\n"))["x"] == [1.234]
    with pytest.raises(mp.InputError, match=r"1234 or 1\.234"):
        read(saved("x;y\n1.234;0,5\n"))


def test_a_dirty_cell_far_down_is_named(saved, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", 50_000)
    path = saved("y,x\n\n" + "1,2.5\n" * 60_000 + "1,2.5 kg\n" + "0,1\n" * 9)
    with pytest.raises(mp.InputError, match=r"'x' holds '2.5 kg' in row 60,001 \(line 60,003 of "):
        read(path)
    assert read(path, na="2.5 kg")["x"][59_999:60_002] == [2.5, None, 1]
    assert len(read(path, ["y"])["y"]) == 60_010


def test_bytes_that_are_not_utf8_are_placed(saved):
    path = saved("x,town\n1,Bern\n2,Zürich\n".encode("cp1252"))
    with pytest.raises(mp.InputError, match=r"Line 3 .*Z\\xfcrich.*encoding='cp1252'"):
        read(path)
    assert read(path, encoding="cp1252")["town"] == ["Bern", "Zürich"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("x,y\n", "no rows"),
        ("1.5,2\n3,4\n", "no row of column names"),
        ("north,2\nsouth,4\n", "no row of column names"),
        ("x,x\n1,2\n", "2 columns called 'x'"),
        ("x,y\n1,2\n3,4\n5", "Line 4 .* has 1 cell,"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "Line 4 .* has 3 cells"),
        ("x,y,\n1,2,\n3,4,5\n", "Line 3 .* has 3 cells"),
        ('x,y\n1,"a\n2,b\n3,c\n', "line 2 .* never closed"),
        ('x,y\n1,"a\n2,b\n3,"c\n4,d\n', "line 2 .* never closed"),
        ('x\n\n"a\nb', "line 3 .* never closed"),
        ('x,y\n1,a\n2,"b', "line 3 .* never closed"),
        (gzip.compress(CLEAN.encode() * 50)[:-20], "cut off or damaged"),
        (b"PAR1 and no more", "cut off or damaged"),
        (b"PK\x03\x04 and no more", "cut off or damaged"),
    ],
)
def test_a_broken_file_is_refused(content, message, saved):
    with pytest.raises(mp.InputError, match=message):
        read(saved(content))


def test_a_row_past_the_limit_is_refused(saved, small_chunks, monkeypatch):
    monkeypatch.setattr(storage, "MAX_ROW_BYTES", 500)
    with pytest.raises(mp.InputError, match="longer than the limit"):
        read(saved('x,y\n1,"a\n' + "2,b\n" * 500))


def test_headers(saved):
    assert read(saved("1.5,2\n3,4\n"), header_row=0) == {"column1": [1.5, 3], "column2": [2, 4]}
    assert read(saved("# x,y\n1,2\n3,4\n")) == {"x": [1, 3], "y": [2, 4]}
    assert read(saved("Title\nland,2019,2020\na,1,2\n")) == {"land": ["a"], "2019": [1], "2020": [2]}
    assert read(saved("# of items,x\na,2\n")) == {"# of items": ["a"], "x": [2]}
    assert read(saved("x,,z\na,b,c\nd,e,f\n")) == {"x": ["a", "d"], "z": ["c", "f"]}
    assert read(saved("0,1\n5,6\n")) == {"0": [5], "1": [6]}
    assert read(saved("a,b\nx,y\n1,2\n"), header_row=2) == {"x": [1], "y": [2]}
    assert read(saved("mass\n1,5\n2\n3,25\n")) == {"mass": [1.5, 2, 3.25]}
    assert read(saved("x  y\n1 2\n3   4\n"), sep=" ") == {"x": [1, 3], "y": [2, 4]}


def test_a_row_that_lacks_only_the_columns_read_is_kept(saved):
    assert read(saved("a,b,c\n1,2,3\n,,4\nNA,NA,NA\n,,\n"), ["b"]) == {"b": [2, None, None]}


def test_totals(saved):
    rows = "x,y\n" + "".join(f"{x},{x * x}\n" for x in range(1, 7))
    with pytest.raises(mp.InputError, match="21 in column 'x' is the sum"):
        read(saved(rows + "21,91\n"))
    assert read(saved(rows + "21,91\n"), keep_last_row=True)["x"][-1] == 21
    assert read(saved(rows + "21,441\n"))["x"][-1] == 21
    assert read(saved("surgery,days\ntotal,3\npartial,2\ntotal,4\n"))["days"] == [3, 2, 4]


CELLS = st.text("ab ,;\"\n\r'é", max_size=6).map(lambda text: f"k{text}k")


@settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(st.tuples(st.floats(allow_nan=False), CELLS), min_size=1, max_size=12),
    sep=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    chunk_bytes=st.integers(3, 300),
)
@example(rows=[(0.0, "k,\r,k")] * 3, sep=";", quoting=csv.QUOTE_MINIMAL, chunk_bytes=3)
def test_what_the_csv_module_writes_comes_back(rows, sep, quoting, chunk_bytes, saved, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", chunk_bytes)
    text = io.StringIO()
    csv.writer(text, delimiter=sep, quoting=quoting).writerows([("x", "note"), *rows])
    table = read(saved(text.getvalue()), categorical="note", decimal=".", keep_last_row=True)
    assert list(zip(table["x"], table["note"], strict=True)) == rows


@pytest.mark.filterwarnings("ignore::maxpost.errors.FitWarning")
@settings(max_examples=200, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from([*',;\t"\n\n\r #{[.-e01x\0', "\n1,2", "x,y\n", "NA", "\udcff"]), max_size=25))
def test_any_bytes_give_a_table_or_an_input_error(saved, pieces):
    try:
        table = open_table(saved("".join(pieces).encode("utf-8", "surrogateescape")))
        rows = len(table.read())
    except mp.InputError:
        return
    assert rows <= sum(map(len, input_rows(table, typed=False))) == sum(map(len, input_rows(table, typed=True)))


def test_an_array_on_one_line_is_refused(saved):
    with pytest.raises(mp.InputError, match="more cells than the limit of 1,000,000"):
        read(saved("1," * 1_000_001))
