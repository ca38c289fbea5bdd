"""What a column of text becomes. No number turns into a label, and no label into a number, in silence."""

import pyarrow as pa
import pytest

import maxpost as mp
from maxpost.tables.files import open_table


def test_numbers_are_the_nearest_float(column):
    hard = ["0.1", "2.2250738585072011e-308", "5e-324", "1.00000000000000011102230246251565404236316680908203126"]
    assert column(hard) == [float(text) for text in hard]


def test_missing_values(column):
    assert column(["1", "NA", " n/a ", "", "NaN", "#N/A", "-nan(ind)", "None", "2"]) == [1, *[None] * 7, 2]
    assert column(["None", "NA", " n/a", "Na", "low"]) == ["None", None, None, "Na", "low"]
    assert column(["NA", "ZA", ""], not_na="NA") == ["NA", "ZA", None]
    assert column(["-99", "1", " -99"], na=-99) == [None, 1, None]


def test_truth_values(column):
    assert column(["TRUE", "false", "", "True"]) == [True, False, None, True]
    assert column(["yes", "no"]) == ["yes", "no"]


@pytest.mark.parametrize("cells", [["7", "007"], ["9007199254740992", "9007199254740993"]])
def test_identifiers_are_never_merged(column, cells):
    with pytest.raises(mp.InputError, match=rf"'{cells[1]}' in row 2.*numeric=\['x'\].*categorical=\['x'\]"):
        column(cells)
    assert column(cells, categorical="x") == cells
    assert column(cells, {"labels": ["x"]}) == cells
    assert column(cells, {"surveyed": ["x"]}) == cells
    assert column(cells, numeric="x") == [float(cells[0])] * 2


@pytest.mark.parametrize("cells", [["?"] * 9 + ["1.5", "2.5"], ["1", "0x10"], ["<0.1", "2", "3"], ["#DIV/0!"] * 2])
def test_numbers_with_dirt_do_not_become_labels(column, cells):
    with pytest.raises(mp.InputError, match="not a plain number"):
        column(cells)
    assert column(cells, categorical="x") == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd", "4th"],
        ["<25", "25-29", ">35"],
        ["2010-11", "2011-12"],
        ["1.2.10", "1.3.11"],
        ["P1D", "P2D"],
        ["A", "B", "1"],
    ],
)
def test_labels_with_digits_stay_labels(column, cells):
    assert column(cells) == cells


def test_invisible_differences_make_no_new_label(column):
    assert set(column(["Café x", "Cafe\u0301 x", " Café\xa0x "])) == {"Café x"}


def test_one_word_spelled_twice_is_queried(column):
    with pytest.raises(mp.InputError, match=r"'Male' in row 3 .* and 'male'"):
        column(["male", "female", "Male"])
    with pytest.warns(mp.FitWarning, match="'Aa'"):
        assert column(["AA", "Aa"]) == ["AA", "Aa"]


def test_every_batch_has_the_same_types(saved, small_chunks):
    table = open_table(saved("a,b,c,d\n" + "1,,,\n" * 50 + "1.5,x,2,true\n"))
    (schema,) = {batch.schema for batch in table.batches()}
    assert schema.types == [pa.float64(), pa.dictionary(pa.int32(), pa.string()), pa.float64(), pa.bool_()]


def test_late_cells(column, small_chunks):
    assert column(["true"] * 50 + ["maybe"])[-2:] == ["true", "maybe"]
    assert column(["1"] * 50 + ["1b"], {"labels": ["x"]})[-2:] == ["1", "1b"]
    with pytest.raises(mp.InputError, match=r"'unknown' in row 1 .*na=\['unknown'\]"):
        column(["unknown"] * 50 + [f"{number}.5" for number in range(20)])
