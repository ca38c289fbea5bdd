"""From an analyst's sheet to next year's forecast, and what the written predictions say."""

import io
import json
import os
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
import xlsxwriter

import maxpost as mp
from maxpost.cli import main

MONTHS = pd.date_range("2018-01-01", periods=96, freq="MS")
YEARS = MONTHS.year + (MONTHS.day_of_year - 1) / (365 + MONTHS.is_leap_year)
SALES = (9000 + 500 * (YEARS - 2018) + 800 * (MONTHS.month == 12) + np.random.default_rng(0).normal(0, 50, 96)).round(2)


def write(frame, name):
    if name.endswith(".xlsx"):
        frame.to_excel(name, index=False)
    elif name.endswith(".parquet"):
        frame.to_parquet(name)
    elif name.endswith(".jsonl"):
        frame.to_json(name, orient="records", lines=True, date_format="iso")
    else:
        money = {"Sales": frame.Sales.map("${:,.2f}".format)} if "Sales" in frame else {}
        frame.assign(Month=frame.Month.dt.strftime("%b %d, %Y"), **money).to_csv(name, index=False)


@pytest.mark.parametrize("ending", ["xlsx", "csv", "parquet", "jsonl"])
def test_next_year_is_forecast_from_a_sheet(run, ending):
    write(pd.DataFrame({"Month": MONTHS, "Sales": SALES})[:84], f"sales.{ending}")
    write(pd.DataFrame({"Month": MONTHS[84:]}), f"next.{ending}")
    assert run("fit", f"sales.{ending}", "Sales ~ Month + C(month(Month))", "--save", "m.json").err == ""
    run("predict", "m.json", f"next.{ending}", "-o", "forecast.xlsx")
    design = np.column_stack([YEARS - 2018, np.eye(12)[MONTHS.month - 1]])
    expected = design[84:] @ np.linalg.lstsq(design[:84], SALES[:84])[0]
    sheet = openpyxl.load_workbook("forecast.xlsx").active
    assert [(cell.value, cell.number_format) for cell in sheet["A"][1:]] == [(day, "yyyy-mm-dd") for day in MONTHS[84:]]
    assert [cell.value for cell in sheet["B"][1:]] == pytest.approx(expected, rel=1e-9)


def test_the_order_of_day_and_month_is_a_flag(run):
    Path("d.csv").write_text("day,y\n01/01/2024,1\n01/02/2024,2\n01/03/2024,3.1\n01/04/2024,4\n")
    assert "--dayfirst for the first or --no-dayfirst" in run("fit", "d.csv", "y ~ day", status=2).err
    for flag, slope in (("--dayfirst", 12), ("--no-dayfirst", 366)):
        assert run("fit", "d.csv", "y ~ day", flag, "--json").json["params"]["day"] == pytest.approx(slope, rel=0.02)


def test_a_range_of_lines_can_be_pasted(run):
    Path("d.csv").write_text("g,y\na,1\nb,2\na,6\n\nLast year\ng,y\na,30\n")
    assert "--skip-rows 6-." in run("fit", "d.csv", "y ~ 1", status=2).err
    assert run("fit", "d.csv", "y ~ 1", "--skip-rows", "6-", "--json").json["params"]["Intercept"] == pytest.approx(3)


def test_zones_and_durations_in_info_and_dist(run):
    Path("d.csv").write_text("at,took\n" + "2024-03-31T08:00+02:00,12:00:00\n2024-03-31T06:00Z,1 days 12:00:00\n" * 9)
    assert run("info", "d.csv", "--json").json["columns"][0]["entropy"] == 0
    assert run("dist", "d.csv", "took", "--law", "exponential", "--json").json["params"]["rate"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["status ~ x"], "P(status=stayed)"),
        (["flag ~ x"], "P(flag=1)"),
        (["flag ~ x", "--family", "binomial", "--trials", "n"], "P(flag)"),
        (["flag ~ x", "--strata", "n", "--prior", "jeffreys"], "odds ratio"),
        (["n ~ x", "--family", "cox"], "hazard ratio"),
        (["log(n) ~ x"], "predicted log(n)"),
        (["n ~ x"], "upper"),
    ],
)
def test_predictions_say_what_they_are(run, arguments, name):
    Path("d.csv").write_text("x,status,flag,n\n1,left,0,3\n2,stayed,1,2\n3,left,0,2\n4,stayed,1,5\n5,stayed,1,4\n")
    run("fit", "d.csv", *arguments, "--save", "m.json")
    table = pd.read_csv(io.StringIO(run("predict", "m.json", "d.csv").out))
    assert list(table.columns[4:]) == list(dict.fromkeys(["estimate", "lower", "upper", name]))
    assert name == "upper" or table[name].equals(table["estimate"])


def test_a_row_of_empty_cells_keeps_its_place(run, line_model):
    Path("new.csv").write_text("x,g\n1,a\n,\n3,b\n")
    assert run("predict", line_model, "new.csv", "--kind", "none").out.splitlines()[2] == ",,"


TYPED = {
    "x": [1.0],
    "price": [Decimal("6558.10")],
    "at": [datetime(2024, 1, 31, 14, 5)],
    "day": [date(2024, 1, 31)],
    "took": [timedelta(hours=26)],
    "gap": [float("nan")],
}


def test_types_survive_in_every_output(run, line_model):
    pq.write_table(pa.table(TYPED), "new.parquet")
    run("predict", line_model, "new.parquet", "-o", "out.xlsx")
    row = [cell.value for cell in openpyxl.load_workbook("out.xlsx").active[2][:6]]
    assert row == [1, 6558.1, datetime(2024, 1, 31, 14, 5), datetime(2024, 1, 31), timedelta(hours=26), None]
    written = run("predict", line_model, "new.parquet").out.splitlines()[1]
    assert written.startswith('1,6558.10,2024-01-31 14:05:00,2024-01-31,"1 day, 2:00:00",')
    row = list(run("predict", line_model, "out.xlsx", "--json").json.values())
    assert row[:5] == [1, 6558.1, "2024-01-31T14:05:00", "2024-01-31", "1 day, 2:00:00"]


def test_text_in_a_workbook_stays_text(run, line_model):
    pd.DataFrame({"x": [1, 2], "code": ["10", "20"], "id": [10**17 + 1, 2]}).to_json("new.json", orient="records")
    run("predict", line_model, "new.json", "-o", "out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook("out.xlsx").active[2][:3]] == [1, "10", str(10**17 + 1)]


def test_a_telephone_number_is_not_run(run, line_model):
    Path("new.csv").write_text("x,phone\n1,+1-555-1234\n2,-5\n")
    assert [row.split(",")[1] for row in run("predict", line_model, "new.csv").out.splitlines()[1:]] == [
        "'+1-555-1234",
        "-5",
    ]


def test_a_workbook_that_cannot_be_written(run, line_model, monkeypatch):
    def fail(book):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(xlsxwriter.Workbook, "_store_workbook", fail)
    assert "No space left" in run("predict", line_model, "line.csv", "-o", "out.xlsx", status=2).err
    assert not [name for name in os.listdir() if "out" in name]


def test_a_pooled_model_of_many_levels_has_intervals(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": [f"g{at}" for at in range(5200)] * 2, "y": np.tile(rng.normal(size=5200), 2)})
    table.assign(y=table.y + rng.normal(size=10_400)).to_csv("d.csv", index=False)
    run("fit", "d.csv", "y ~ g", "--prior", "auto", "--save", "m.json")
    table[:3].to_csv("new.csv", index=False)
    written = pd.read_csv(io.StringIO(run("predict", "m.json", "new.csv").out))
    pd.testing.assert_frame_equal(written.iloc[:, 2:], mp.load("m.json").predict_interval(table[:3]))


def test_the_older_sandwich_is_a_flag(run, line_model):
    # Every residual is ±0.5, and x has a sum of squares of 5 about its mean.
    assert run("fit", "line.csv", "y ~ x", "--cov", "HC0", "--json").json["se"]["x"] == pytest.approx(0.5 / 5**0.5)


def test_windows_leaves_a_quoted_glob_alone(monkeypatch):
    calls = []
    monkeypatch.setattr(typer.Typer, "__call__", lambda *arguments, **options: calls.append(options))
    with pytest.raises(SystemExit):
        main(["info", "*.csv"])
    assert calls[0]["windows_expand_args"] is False


def test_a_report_needs_neither_a_back_end_nor_tex(line_model, folder):
    Path("matplotlibrc").write_text("text.usetex: True\n")
    command = [sys.executable, "-m", "maxpost", "fit", "line.csv", "y ~ x", "--report", "r.html", "--json"]
    done = subprocess.run(command, env=os.environ | {"MPLBACKEND": "no such"}, capture_output=True, check=True)
    assert json.loads(done.stdout)["params"]["x"] == pytest.approx(2)
    assert "image/svg+xml" in Path("r.html").read_text()
