"""Rows that are no data are left out with a word, or refused in one message. Rows of data stay."""

import re

import numpy as np
import pytest

import maxpost as mp

pytestmark = pytest.mark.usefixtures("any_chunks")

HEADER, TOP, BOTTOM = "g,x,y\n", "a,1,2\nb,2,4\na,3,5\n", "b,4,9\na,5,9\nb,6,14\n"
CLEAN = HEADER + TOP + BOTTOM
TABLE = {"g": list("ababab"), "x": [1, 2, 3, 4, 5, 6], "y": [2, 4, 5, 9, 9, 14]}

LEFT_OUT = {
    "units": (HEADER + ",kg,m/s\n" + TOP + BOTTOM, "line 2 "),
    "units that name every column": (HEADER + "code,kg,m2\n" + TOP + BOTTOM, "line 2 "),
    "comments": (HEADER + TOP + "# moved, see log\n" + BOTTOM + "# end\n", "lines 5, 9 "),
    "files joined end to end": (HEADER + TOP + "\ufeff" + HEADER + BOTTOM, "line 5 "),
    "a rule and a notice": (CLEAN + "__________\n© Statistics office, 2024\n", "lines 8-9 "),
    "a source": (CLEAN + "Source: survey\n", "line 8 "),
    "notes padded by Excel": (CLEAN + ",,\nProvisional,,\n* revised,,\n,,\n", "lines 9-10 "),
    "more footnotes than rows": (
        CLEAN + "\nFootnotes:\n" + "".join(f'{at},"Rounded, as in table {at}."\n' for at in range(63)),
        "lines 9-72 ",
    ),
    "totals with a gap": (HEADER + TOP + "Subtotal,,11\n" + BOTTOM + "Grand Total,,43\n", "lines 5, 9 "),
    "a summary of another form": (CLEAN + "\nSummary\ngroup,mean\na,5.3\n", "lines 9-11 "),
}


@pytest.mark.parametrize("form", LEFT_OUT)
def test_what_is_plainly_no_data_is_left_out_and_named(read, saved, form):
    content, lines = LEFT_OUT[form]
    for columns in (["g", "x", "y"], ["g"]):
        with pytest.warns(mp.FitWarning, match=f"Left out {lines}") as caught:
            assert read(saved(content), columns) == {name: TABLE[name] for name in columns}
        assert len(caught) == 1
    assert read(saved(content), skip_rows=re.findall(r"[\d-]+", lines)) == TABLE


IN_DOUBT = {
    "totals": (HEADER + TOP + "Total,6,11\n" + BOTTOM + "Total,15,32\n", "totals.*lines 5, 9"),
    "totals by name": (HEADER + TOP + "a Total,6,11\n" + BOTTOM + "b Total,15,32\n", "totals.*lines 5, 9"),
    "an average": (CLEAN + "Average,3.5,7.2\n", "totals.*line 8"),
    "headings": (HEADER + TOP + "South\n" + BOTTOM[:6] + "East\n" + BOTTOM[6:], "1 cell.*lines 5, 7"),
    "a cut": (CLEAN + "a,7", "2 cells.*line 8"),
    "a second table": (CLEAN + "\nLast year\n" + CLEAN, "Line 9 .*second table"),
    "one without an empty row": (CLEAN + "Last year,,\n" + CLEAN, "Line 8 .*second table"),
    "one with other names": (CLEAN + ",,\nTargets,,\nk,low,high\nc,1,2\n", "Line 9 .*second table"),
    "one without a title": (CLEAN + "\nk,low,high\nc,1,2\n", "Line 9 .*second table"),
}


@pytest.mark.parametrize("form", IN_DOUBT)
def test_one_remedy_settles_all_the_rows_in_doubt(read, saved, remedies, form):
    content, cause = IN_DOUBT[form]
    assert read(saved(content), **remedies(cause, read, saved(content), columns=["g"])[0] | {"columns": None}) == TABLE


def test_rows_in_doubt_can_be_kept(read, saved, remedies):
    path = saved("firm,y\nShell,3\nTotal,2\nBP,4\nEni,1\n")
    assert read(path, **remedies("Line 3", read, path)[1])["y"] == [3, 2, 4, 1]
    path = saved(HEADER + TOP + "\nLast year\n" + HEADER + BOTTOM)
    with pytest.warns(mp.FitWarning, match="line 7"):
        assert read(path, **remedies("second table", read, path)[1]) == TABLE


@pytest.mark.parametrize(
    "rows",
    [
        "Total Recall,1\nUp,2\nThe Sum of All Fears,3\nHer,2\n",
        "Good,1\nAverage,2\nPoor,3\nGood,3\nAverage,1\n",
        "Total,9\nTotal,7\nPartial,2\nPartial,4\nPartial,3\nPartial,1\n",
        "summer,1\nwinter,2\nsummer,4\n",
        "Aruba,\nChad,1\nBosnia and Herzegovina,\nPeru,2\nWest Bank and Gaza,\n",
        "#1 seed,1\n#ff0000,2\n",
    ],
)
def test_labels_that_only_resemble_notes_are_data(read, saved, rows):
    assert read(saved("name,y\n" + rows))["name"] == [row.split(",")[0] for row in rows.splitlines()]


def test_a_surveys_questions_are_no_respondents(read, saved):
    questions, answers = "Q1,Q2\nCome again?,Travelled by\n", "Yes,Car\nNo,Bus\n"
    codes = '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n'
    with pytest.warns(mp.FitWarning, match="lines 2-3"):
        assert read(saved(questions + codes + answers)) == {"Q1": ["Yes", "No"], "Q2": ["Car", "Bus"]}
    with pytest.warns(mp.FitWarning, match=r"line 2 .*keep_rows=\[2\]"):
        assert read(path := saved(questions + answers * 4))["Q1"] == ["Yes", "No"] * 4
    assert read(path, keep_rows=2)["Q1"][0] == "Come again?"


@pytest.mark.parametrize("cells", [["1", "2", "4"], ["u", "v", "w"]])
def test_a_repeated_header_whose_first_name_is_empty(read, saved, cells):
    with pytest.warns(mp.FitWarning, match="line 4 "):
        assert read(saved(",g,y\n0,a,{}\n1,b,{}\n,g,y\n0,a,{}\n".format(*cells)))["g"] == ["a", "b", "a"]


def test_titles_and_comments_are_no_header(read, saved, remedies):
    table, clean = {"x": [1, 3], "y": [2, 4]}, "x,y\n1,2\n3,4\n"
    for above in ("Sales, 2024\n", "Sales,by region\n\n", "#exported,today\n", "Account:,Ann\n"):
        assert read(saved(above + clean)) == table
    path = saved("Sales,by region\n" + clean)
    assert read(path, **remedies("no column 'x' on line 1", read, path, columns=["x", "y"])[0]) == table
    with pytest.warns(mp.FitWarning, match="lines 1, 3 "):
        assert read(saved("# a, b, c\n1,2\n# d,e\n3,4\n"), header_row=0) == {"column1": [1, 3], "column2": [2, 4]}
    assert read(saved("#,g\n1,a\n2,b\n")) == {"#": [1, 2], "g": ["a", "b"]}
    assert read(saved("# x y\n1.0 2.0\n3.0 4.0\n")) == table


def test_a_larger_table_below_does_not_hide_the_first(read, saved, remedies):
    path = saved("g,y\na,1\nb,2\n\n" + CLEAN)
    with pytest.warns(mp.FitWarning, match="lines 5-11"):
        assert read(path, **remedies("tables from line 1 and from line 5", read, path)[0])["y"] == [1, 2]


WEATHER = """Northfield (Airport)
Location 507800E 176700N, Lat 51.479 Lon -0.449, 25m amsl
Estimated data is marked with a * after the value.
   yyyy  mm   tmax    rain     sun
              degC      mm   hours
   1948   1    8.9    85.0     ---
   1948   2    7.9*   26.0     ---
   1948   3   14.2            90.5
   1948   4   15.4    35.0   120.1#
   1948   5   18.1   157.0   130.0#  Provisional
   1948   6   19.1    67.0   200.0
"""


def test_a_weather_stations_aligned_columns(read, saved):
    with pytest.warns(mp.FitWarning, match="line 5 "):
        table = read(saved(WEATHER))
    assert table["tmax"] == [8.9, 7.9, 14.2, 15.4, 18.1, 19.1]
    assert table["rain"] == [85, 26, None, 35, 157, 67]
    assert table["sun"] == [None, None, 90.5, 120.1, 130, 200]


def test_one_column_with_spaces_stays_one(read, saved):
    assert read(saved("home address\n12 High St\n3 Low Rd\n")) == {"home address": ["12 High St", "3 Low Rd"]}
    assert list(read(saved("start time\n2024-01-01 10:00\n2024-01-02 11:00\n"))) == ["start time"]


def test_a_bank_statement(read, saved):
    content = (
        'Account:,12345678\nOpening balance,"£1,000.00"\n\nDate,Payee,Out,Balance\n'
        '02/01/2024,"GROCER, LEEDS",£12.50,£987.50\n09/01/2024,TOTAL FUEL,£40.00,£947.50\n'
        '15/01/2024,SALARY,,"£3,047.50"\n\nClosing balance,,,"£3,047.50"\n'
    )
    with pytest.warns(mp.FitWarning, match="line 9 "):
        table = read(saved(content))
    assert ([day.day for day in table["Date"]], table["Balance"]) == ([2, 9, 15], [987.5, 947.5, 3047.5])


@pytest.mark.parametrize(
    "content", ["x,z\n1,a\n,\n\n3,b\nNA,NA\n,\n", 'x\n1\n""\n3\nNA\n""\n\n', "x\n1\n\n3\nNA\nNA\n"]
)
def test_a_row_of_missing_cells_keeps_its_place_among_the_predictions(saved, content):
    fit = mp.fit("y ~ x", {"x": [0, 1, 2, 3], "y": [1.5, 2.5, 4.5, 7.5]})
    np.testing.assert_allclose(fit.predict(saved(content)), [3, np.nan, 7, np.nan, np.nan])


def test_lines_come_singly_or_in_ranges(read, saved):
    for lines in ([3, "5-6"], [range(5, 7), 3], ["3", 5, np.int64(6)]):
        assert read(saved(CLEAN), skip_rows=lines)["x"] == [1, 3, 6]
    assert read(saved(CLEAN), skip_rows="4-")["x"] == [1, 2]
    assert read(saved(CLEAN), skip_rows=range(2, 8, 2))["x"] == [2, 4, 6]
    for wrong in ("9-8", "x", -1):
        with pytest.raises(mp.InputError, match="'8-12'"):
            mp.File("a.csv", skip_rows=wrong)
