"""`predict` adds to the input's rows and changes nothing else."""

import gzip
import io
import json
import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import maxpost as mp
from maxpost.tables.files import storage

NEW = ',id,x,note\n0,007,1.50," a, ""b""\nc"\n1,1e3,NA,-5\n2,9007199254740993,2,=1+1\n'


def test_cells_stay_as_written(run, line_model):
    Path("new.csv").write_text(NEW)
    outcome = run("predict", line_model, "new.csv", "--verbatim", "--level", 0.9)
    cells, given = (pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False) for text in (outcome.out, NEW))
    assert cells.iloc[:, :4].equals(given)
    half_width = stats.t.ppf(0.95, 2) * (0.5 / 4) ** 0.5  # x is at its mean
    assert cells.iloc[0, 4:].astype(float).to_dict() == pytest.approx(
        {"estimate": 4, "lower": 4 - half_width, "upper": 4 + half_width}
    )
    assert list(cells.iloc[1, 4:]) == ["", "", ""]
    assert "1 of 3 rows" in outcome.err


def test_a_spreadsheet_runs_no_cell(run, line_model):
    notes = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =1", "-5", "-1.5e-3", "-", "a=b"]
    Path("new.csv").write_text("x,=name\n" + "".join(f"1,{note}\n" for note in notes))
    outcome = run("predict", line_model, "new.csv")
    written = [line.split(",")[1] for line in outcome.out.splitlines()]
    assert written == ["'=name", *(f"'{note}" for note in notes[:5]), *notes[5:]]
    assert "--verbatim" in outcome.err
    run("predict", line_model, "new.csv", "-o", "out.xlsx")
    column = openpyxl.load_workbook("out.xlsx").active["B"]
    assert [(cell.value, cell.data_type) for cell in column] == [(note, "s") for note in ["=name", *notes]]


def test_decimal_commas_come_back(run, line_model):
    Path("new.csv").write_text("\ufeffx;estimate\n0,25;a\n")
    run("predict", line_model, "new.csv", "--kind", "none", "-o", "out.csv.gz")
    header, row = gzip.decompress(Path("out.csv.gz").read_bytes()).decode().splitlines()
    assert header == "\ufeffx;estimate;estimate_2"
    assert row.startswith("0,25;a;1,")


def test_formats_with_types(run, line_model):
    Path("new.csv").write_text(NEW)
    run("predict", line_model, "new.csv", "-o", "out.parquet")
    table = pq.read_table("out.parquet")
    assert table.to_pylist() == list(map(json.loads, run("predict", line_model, "new.csv", "--json").out.splitlines()))
    assert table.select(range(3)).to_pydict() == {
        "column1": [0, 1, 2],
        "id": ["007", "1e3", "9007199254740993"],
        "x": [1.5, None, 2],
    }


def test_parquet_columns_of_any_type_pass_through(run, line_model):
    given = pa.table({"x": pa.array([1, 2], pa.int8()), "g": ["a", None], "tags": [[1], []]})
    pq.write_table(given, "new.parquet")
    run("predict", line_model, "new.parquet", "-o", "out.parquet")
    assert pq.read_table("out.parquet").select(range(3)).equals(pq.read_table("new.parquet"))
    assert run("predict", line_model, "new.parquet").out.splitlines()[1].startswith("1,a,[1],")


def test_many_batches_and_files_keep_their_order(run, line_model, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", 200)
    Path("part1.csv").write_text("x,g\n" + "".join(f"{x},a\n\n" for x in range(150)))
    Path("part2.csv").write_text("g,x\n" + "".join(f"b,{x}\n" for x in range(150, 200)))
    table = pd.read_csv(io.StringIO(run("predict", line_model, "part*.csv").out))
    assert list(table["x"]) == list(range(200))
    assert list(table["estimate"]) == pytest.approx([1 + 2 * x for x in range(200)])


def test_a_late_error_leaves_no_output(run, line_model, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", 100)
    Path("new.csv").write_text("x\n" + "1\n" * 900 + "oops\n")
    Path("out.csv").write_text("earlier")
    before = sorted(os.listdir())
    for output in ([], ["-o", "out.csv"], ["-o", "out.xlsx"], ["-o", "out.parquet"]):
        assert "row 901" in run("predict", line_model, "new.csv", *output, status=2).err
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (before, "earlier")


def test_no_link_leads_to_an_input(run, line_model):
    os.symlink("line.csv", "soft.csv")
    os.link("line.csv", "hard.csv")
    for output in ("soft.csv", "hard.csv", line_model):
        assert "replace an input" in run("predict", line_model, "line.csv", "-o", output, status=2).err
    assert "replace an input" in run("update", line_model, "line.csv", "--save", line_model, status=2).err


def test_a_model_without_a_covariance_still_predicts(run, line_model):
    run("fit", "line.csv", "y ~ x", "--cov", "none", "--save", "quick.json")
    outcome = run("predict", "quick.json", "line.csv")
    assert outcome.out.startswith("x,y,estimate\n")
    assert "no intervals" in outcome.err


def test_softmax(run):
    Path("d.csv").write_text("y,g\na,01\nb,01\nc,01\nc,01\na,x\na,x\nb,x\nc,x\n")
    run("fit", "d.csv", "y ~ g", "--categorical", "g", "--save", "m.json")
    Path("new.csv").write_text("g\n01\n")
    row = run("predict", "m.json", "new.csv", "--json").json
    assert (row["g"], row["most_probable"]) == ("01", "c")
    assert [row[f"{label}:estimate"] for label in "abc"] == pytest.approx([0.25, 0.25, 0.5], abs=1e-3)
    assert row["c:lower"] < 0.5 < row["c:upper"]


@pytest.mark.parametrize("clusters", [["--cluster", "site,week"], ["--cluster", "site", "--cluster", "week"]])
def test_thousands_of_levels_and_two_way_clusters(run, clusters):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(30_000) // 5, "x": rng.normal(size=30_000), "y": rng.normal(size=30_000)})
    table[["site", "week"]] = rng.integers(40, size=(30_000, 2))
    table.to_csv("panel.csv", index=False)
    table[:20].to_csv("new.csv", index=False)
    assert "40 and 40 clusters" in run("fit", "panel.csv", "y ~ x + C(id)", *clusters, "--save", "panel.json").out
    found = pd.read_csv(io.StringIO(run("predict", "panel.json", "new.csv").out))[["estimate", "lower", "upper"]]
    expected = mp.fit("y ~ x + C(id)", table, cluster=["site", "week"]).predict_interval(table[:20])
    assert found.notna().all(axis=None)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert "one or two" in run("fit", "panel.csv", "y ~ x", "--cluster", "id,site,week", status=2).err
