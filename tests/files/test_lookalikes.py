"""Cells and rows that resemble something else are read rightly, or get a message whose remedies work."""

import json
import re
from datetime import date, datetime, timedelta

import numpy as np
import pytest

import maxpost as mp
from maxpost.tables.files import delimited, rows
from maxpost.tables.times import read_time


@pytest.mark.parametrize(
    "days",
    [
        [date(2024, 1, 13) + timedelta(at) for at in range(16)],
        [date(year, month, 1) for year in range(2013, 2025) for month in (1, 7)],
        [date(year, 12, 31) for year in range(2013, 2025)],
    ],
)
def test_a_year_of_two_digits_may_come_first(column, remedies, any_chunks, days):
    cells = [f"{day:%y/%m/%d}" for day in days]
    day_first, year_first, _ = remedies(f"may be .* or {days[0]}", column, cells)
    assert [each.date() for each in column(cells, **year_first)] == days
    assert column(cells, **day_first)[0].day == days[0].year % 100


@pytest.mark.parametrize(
    ("form", "start"), [("%d/%m/%y", 2024), ("%m/%d/%y", 2024), ("%d.%m.%y", 2014), ("%y-%m-%d", 1998)]
)
def test_the_values_settle_where_the_year_stands(column, form, start):
    days = [datetime(start, 1, 1) + timedelta(11 * at) for at in range(40)]
    assert column([day.strftime(form) for day in days]) == days


def test_ticked_answers_are_no_decimals(column, remedies, read, saved, any_chunks):
    as_numbers, as_labels = remedies("'1,2' in row 2.*list of choices", column, cells := ["2", "1,2", "1,3"])
    assert column(cells, **as_numbers) == column(cells, decimal=",") == [2, 1.2, 1.3]
    assert column(cells, **as_labels) == column(cells, {"labels": ["x"]}) == cells
    assert column([*cells, "3,1"]) == [2, 1.2, 1.3, 3.1]
    assert read(saved("x;g\n1,2;a\n1,3;b\n"))["x"] == [1.2, 1.3]


def test_a_point_before_the_euro_may_mark_thousands(column, remedies):
    thousands, decimal, _ = remedies(r"1234 or 1\.234", column, cells := ["1.234 €", "2.500 €"])
    assert (column(cells, **thousands), column(cells, **decimal)) == ([1234, 2500], [1.234, 2.5])


def test_amounts_with_several_marks_are_no_labels(column):
    with pytest.raises(mp.InputError, match=r"'5\.00 CR' in row 1"):
        column(["5.00 CR", "7.25 DR", "8.10 DR", "9.99 CR"])
    assert column(ratings := ["1 Poor", "2 Fair", "3 Good", "4 Great"]) == ratings


def test_one_remedy_for_all_numbers_stored_as_text(read, saved, remedies):
    path = saved(json.dumps([{"x": "1.5", "y": "-2", "p": "17%"}, {"x": "2.5", "y": "3", "p": "5%"}]), "a.json")
    assert read(path, **remedies("stored as text", read, path)[0]) == {"x": [1.5, 2.5], "y": [-2, 3], "p": [0.17, 0.05]}


def test_a_firm_called_total_is_not_left_out_for_one_gap(read, saved, remedies):
    path = saved("firm,y,z\nShell,3,1\nTotal,2,\nBP,4,5\nEni,1,3\n")
    assert read(path, **remedies("Line 3", read, path)[1])["y"] == [3, 2, 4, 1]


@pytest.mark.parametrize("grand_total", ["", ",21,150.5\n"])
def test_subtotals_without_a_label(read, saved, remedies, grand_total):
    path = saved("g,x,y\na,1,20.5\na,2,11\na,3,30\n,,61.5\nb,4,40\nb,5,24\nb,6,25\n,,89\n" + grand_total)
    left_out, kept = remedies("row of totals", read, path, columns=["y"])
    assert read(path, **left_out)["y"] == [20.5, 11, 30, 40, 24, 25]
    assert 61.5 in read(path, **kept)["y"]


def test_a_total_at_the_end_of_a_long_file_reveals_those_before(read, saved, small_chunks, monkeypatch):
    for module in (rows, delimited):
        monkeypatch.setattr(module, "QUICK_LINES", 10)
    half = "1,a,2\n2,b,5\n" * 20 + ",Subtotal,140\n"
    path = saved("x,g,y\n" + half * 2)
    with pytest.warns(mp.FitWarning, match="lines 42, 83"):
        assert read(path, ["y"])["y"] == [2, 5] * 40


def test_a_duration_that_pandas_misreads_is_none():
    assert [read_time(text) for text in ("PT1.5H", "PT1", "PT1H30M")] == [None, None, timedelta(minutes=90)]


def test_text_with_both_marks_is_an_amount(read, saved):
    path = saved(json.dumps([{"x": "4.605,49", "y": "1 200.5"}, {"x": "12,00", "y": "3"}]), "a.json")
    assert read(path) == {"x": [4605.49, 12], "y": [1200.5, 3]}


def test_months_in_other_languages(column):
    cells = ["3 mag 2024", "3 de maio de 2024", "2024年5月3日"]
    assert column(cells) == [datetime(2024, 5, 3)] * 3


def test_a_first_respondent_with_rare_answers_stays(read, saved):
    answers = "yes,car\nno,bus\n" * 4
    assert read(saved("Q1,Q2\nmaybe,tram\n" + answers))["Q1"][0] == "maybe"
    with pytest.warns(mp.FitWarning, match="line 2 "):
        assert read(saved("Q1,Q2\nResponse,Response\n" + answers))["Q1"][0] == "yes"


def test_the_margin_of_a_pivot_table(read, saved, remedies):
    path = saved("g,y\na,1\nb,2\nc,6\nAll,3\n")
    assert read(path, **remedies("Line 5", read, path)[0])["y"] == [1, 2, 6]


@pytest.mark.parametrize(
    "days", ["22/03/05 23/07/05 24/01/06", "13/05/09 24/11/09", "21/01/05 22/01/05 23/01/05 24/01/05"]
)
def test_a_few_dates_do_not_prove_where_the_year_stands(column, remedies, days):
    _, year_first, _ = remedies("may be", column, cells := days.split())
    assert [f"{day:%y/%m/%d}" for day in column(cells, **year_first)] == cells


def test_days_across_a_month_of_one_year_do(column):
    assert column(["03/01/24", "17/01/24", "29/02/24"])[0] == datetime(2024, 1, 3)


GROUPS = ["a,1,20.5\na,2,11\na,3,30\n", "b,4,40\nb,5,-24\nb,6,25\n", "c,7,33\n", "d,8,90\nd,9,12\nd,10,51\n"]
SUBTOTALS = [",,61.5\n", ",,41\n", ",,33\n", ",,153\n"]


@pytest.mark.parametrize("totalled", [[0], [0, 1], [0, 1, 2], [3], [0, 3]])
@pytest.mark.parametrize("label", ["", "a"])
def test_subtotals_in_a_file_that_ends_in_data(read, saved, remedies, any_chunks, totalled, label):
    body = "".join(rows + (label + SUBTOTALS[at]) * (at in totalled) for at, rows in enumerate(GROUPS))
    header = "g,x,y\n" if not label else "g,item,y\n"
    path = saved(header + re.sub(r"(?m)^(\w),(?=\d)", r"\1,item " if label else r"\1,", body + "e,11,7\ne,12,8\n"))
    left_out, kept = remedies("sum of the rows above", read, path, columns=["y"])
    assert read(path, **left_out)["y"] == [20.5, 11, 30, 40, -24, 25, 33, 90, 12, 51, 7, 8]
    assert len(read(path, **kept)["y"]) == 12 + len(totalled)


def test_missing_labels_are_seldom_taken_for_subtotals(read, saved):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(200):
        labels, counts = rng.choice(["a", "b", ""], 40, p=[0.47, 0.47, 0.06]), rng.integers(1, 100, 40)
        try:
            read(saved("g,y\n" + "".join(f"{g},{y}\n" for g, y in zip(labels, counts, strict=True))))
        except mp.InputError:
            refused += 1
    assert refused <= 3  # a count is the sum of the two above it in about 1 row of 200, and half of the gaps must be


@pytest.mark.parametrize("shown", ["{}", '"${:,.2f}"'])
def test_a_total_far_from_both_ends(read, saved, remedies, small_chunks, monkeypatch, shown):
    for module in (rows, delimited):
        monkeypatch.setattr(module, "QUICK_LINES", 10)
    half = f"1,a,{shown.format(20)}\n2,b,{shown.format(50)}\n" * 20
    with pytest.warns(mp.FitWarning, match="line 42 "):
        assert read(saved(f"x,g,y\n{half},Subtotal,{shown.format(1400)}\n{half}"), ["y"])["y"] == [20, 50] * 40
    for label, cause in (("Total", "Line 42 .* totals"), ("", "line 42 .* totals")):
        path = saved(f"x,g,y\n{half}60,{label},{shown.format(1400)}\n{half}")
        assert read(path, **remedies(cause, read, path, columns=["y"])[0])["y"] == [20, 50] * 40
