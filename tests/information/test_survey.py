import json

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score
from sklearn.metrics.cluster import contingency_matrix, expected_mutual_information

import maxpost as mp
from maxpost.information import sketches
from maxpost.information.discrete.chance import chance_information
from maxpost.information.survey import survey


def make_table(rows):
    generator = np.random.default_rng(0)
    size = np.sort(generator.normal(size=rows))
    return pa.table(
        {
            "id": [f"row {k}" for k in range(rows)],
            "large": size > 0.5,
            "size": size,
            "seconds": 1.7e9 + size,
            "time": (size * 1e6).astype("int64").astype("datetime64[s]"),
            "noise": generator.normal(size=rows),
            "shop": generator.integers(0, rows // 20, rows).astype(str),
            "grade": np.ma.array(np.round(size).astype(int), mask=generator.random(rows) < 0.1),
            "blank": pa.nulls(rows, pa.float64()),
        }
    )


def by_name(found):
    return {column.name: column for column in found.columns}


def test_each_kind_of_column():
    table = make_table(6000)
    found = survey([table], "large")
    columns, frame = by_name(found), table.to_pandas()
    assert [c.kind for c in found.columns] == [
        "identifier",
        "categories",
        *["binned"] * 4,
        "categories",
        "categories",
        "empty",
    ]
    for name in ("shop", "grade"):
        both = frame[[name, "large"]].dropna()
        assert columns[name].entropy == pytest.approx(stats.entropy(both[name].value_counts()))
        assert columns[name].mutual_information == pytest.approx(mutual_info_score(both[name], both["large"]))
        assert columns[name].pairs == len(both) == 6000 - columns[name].missing
    for name in ("size", "seconds", "time"):
        assert columns[name].entropy == pytest.approx(np.log(16), abs=0.01)
        assert columns[name].share > 0.9
    assert columns["id"].mutual_information is None
    assert columns["shop"].mutual_information > 0.02 > 0.005 > columns["shop"].beyond_chance
    assert columns["noise"].share < 0.002
    assert [column.name for column in found.ranked()[-2:]] == ["id", "blank"]
    in_bits = json.loads(json.dumps(found.to_dict(base=2), allow_nan=False))
    assert (in_bits["unit"], in_bits["columns"][2]["entropy"]) == ("bits", pytest.approx(4, abs=0.01))


@pytest.mark.parametrize("target", [None, "size", "shop", "grade"])
def test_batches_and_row_order_change_nothing(target):
    table = make_table(6000)
    whole = survey([table], target).to_dict()["columns"]
    for rows in (table, table.take(np.random.default_rng(1).permutation(6000))):
        pieces = survey([rows[:0], *rows.to_batches(700)], target).to_dict()["columns"]
        assert pieces == [pytest.approx(column, abs=1e-12) for column in whole]


@pytest.mark.parametrize(("rows", "levels"), [(12, 3), (300, 40), (3000, 5)])
def test_chance_is_the_exact_mean_over_shuffles(rows, levels):
    generator = np.random.default_rng(0)
    table = contingency_matrix(generator.geometric(2 / levels, rows), generator.integers(0, 2, rows))
    expected = expected_mutual_information(table, rows)
    assert chance_information(table.sum(1), table.sum(0)) == pytest.approx(expected, rel=1e-3)


def test_a_common_value_leaves_bins_for_the_rest():
    amounts = np.append(np.zeros(9000), np.arange(1, 1001) / 3)
    assert survey([pa.table({"amount": amounts})]).columns[0].outcomes == 16


def test_row_numbers_are_an_identifier_but_dates_are_not():
    numbers = np.arange(1, 101)
    table = pa.table({"row": numbers, "day": numbers.astype("datetime64[D]"), "late": numbers > 60})
    assert [c.kind for c in survey(table.to_batches(30), "late").columns] == ["identifier", "binned", "categories"]


def test_limits(monkeypatch):
    monkeypatch.setattr(sketches, "MOST_LEVELS", 500)
    monkeypatch.setattr(sketches, "MOST_PAIRS", 100)
    columns = by_name(survey(make_table(2000).to_batches(300), "large"))
    assert (columns["id"].how, columns["id"].entropy, columns["id"].missing) == ("identifier: over 500 values", None, 0)
    assert "not compared" in columns["shop"].how
    assert columns["grade"].share > 0.8


@pytest.mark.parametrize(
    ("target", "message"), [("sise", "Did you mean 'size'"), ("id", "identifier"), ("blank", "no values")]
)
def test_unfit_targets(target, message):
    with pytest.raises(mp.InputError, match=message):
        survey([make_table(100)], target)
