"""Dates that reach a model as something else: as Dask's text, without their offset, or through scikit-learn."""

import datetime
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import maxpost as mp
from maxpost.sklearn import MAPClassifier, MAPRegressor

STEPS = np.arange(40) % 5
DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(73 * STEPS, "D")  # a fifth of a year apart
NOISE = np.repeat([0.01, -0.01], 20)  # the same for every step, so it moves no slope
Y = STEPS + NOISE


@pytest.mark.parametrize(
    ("values", "slope"),
    [
        (list(DAYS.date), 5),
        (list(DAYS.to_pydatetime()), 5),
        ([datetime.timedelta(hours=12 * int(step)) for step in STEPS], 2),
        ([Decimal(int(step)) / 4 for step in STEPS], 4),
    ],
)
def test_objects_in_dask_are_what_they_were_in_pandas(values, slope):
    frame = pd.DataFrame({"d": pd.Series([*values, None], dtype=object), "y": [*Y, 9], "k": range(41)})
    table = dd.from_pandas(frame, 3)
    merged = table[["k", "d"]].merge(table[["k", "y"]].repartition(npartitions=2), on="k")
    for fit in mp.fit("y ~ d", table), mp.fit(merged[["d"]], merged.y):
        assert fit.params["d"] == pytest.approx(slope)
    assert mp.fit(table[["y"]], table.d).params["y"] == pytest.approx(1 / slope, rel=1e-3)  # the noise flattens it


def test_text_in_dask_stays_a_category():
    frame = pd.DataFrame({"d": DAYS.date, "text": DAYS.strftime("%Y-%m-%d"), "y": Y})
    table = dd.from_pandas(frame, 2)
    assert len(mp.fit("y ~ text", table).params) == 5
    assert len(mp.fit("y ~ d", table.assign(d=table.d.str[5:7])).params) == 5


def stamped(offsets):
    return pd.DataFrame({"d": DAYS.strftime("%Y-%m-%dT09:00") + np.take(offsets, STEPS, mode="wrap"), "y": Y})


@pytest.mark.parametrize("in_file", [False, True])
def test_a_date_without_an_offset_is_read_on_the_clock_of_the_fit(in_file, tmp_path):
    stamped(["+02:00"]).to_csv(tmp_path / "d.csv", index=False)
    mp.fit("y ~ C(d)", tmp_path / "d.csv" if in_file else stamped(["+02:00"]), prior="auto").save(tmp_path / "m.json")
    fit = mp.load(tmp_path / "m.json")
    local = pd.Timestamp("2023-10-20 09:00")
    for same in "2023-10-20 09:00", local, "2023-10-20T07:00Z", local.tz_localize("Europe/Berlin"):
        assert fit.predict({"d": [same]}) == pytest.approx([4], abs=0.01)
    assert fit.predict({"d": ["2023-10-20 07:00"]}) == pytest.approx([2], abs=0.01)  # a new level


def test_a_trend_within_a_day_keeps_the_offset_of_the_fit():
    hours = [datetime.datetime.fromisoformat(f"2023-05-01T1{step}:00-05:00") for step in STEPS]
    fit = mp.fit("y ~ d", {"d": hours, "y": Y})
    assert fit.predict({"d": ["2023-05-01 13:00", "2023-05-01 14:00"]}) == pytest.approx([3, 4], abs=1e-4)


def test_a_column_must_have_offsets_throughout():
    fit = mp.fit("y ~ d", {"d": DAYS.tz_localize("Asia/Tokyo"), "y": Y})
    with pytest.raises(mp.InputError, match="Give all of them an offset, or none"):
        fit.predict({"d": ["2023-03-15", "2023-01-01T00:00+09:00"]})
    assert fit.predict({"d": ["2023-03-15", "2023-01-01T00:00"]}) == pytest.approx([1, 0], abs=1e-6)


def test_among_several_offsets_a_level_needs_its_own(tmp_path):
    frame = stamped(["+01:00", "+02:00", "+02:00"])
    assert mp.fit("y ~ C(d)", frame).predict({"d": ["2023-10-20 09:00"]}) == pytest.approx([4])
    frame.to_csv(tmp_path / "d.csv", index=False)
    fit = mp.fit("y ~ C(d)", tmp_path / "d.csv", prior="auto")
    with pytest.raises(mp.InputError, match="Write each with its offset"):
        fit.predict({"d": ["2023-10-20 09:00"]})
    assert fit.predict({"d": ["2023-10-20 09:00+02:00"]}) == pytest.approx([4], abs=0.01)


def test_the_estimators_count_dates_in_years_whatever_the_container():
    frame = pd.DataFrame({"d": DAYS, "x": NOISE})
    model = MAPRegressor(prior=None).fit(frame, Y + np.resize([1e-6, -1e-6, 0], 40))
    assert model.coef_ == pytest.approx([5, 1], abs=1e-3)
    others = frame.astype({"d": "M8[s]"}), frame.assign(d=DAYS.date), pl.from_pandas(frame), pa.table(frame)
    for new in (*others, dd.from_pandas(frame, 2)):
        assert model.predict(new) == pytest.approx(Y, abs=1e-4)
    column = DAYS.to_numpy()[:, None]
    assert MAPClassifier().fit(column, STEPS > 1).score(column.astype("M8[D]"), STEPS > 1) == 1
    with pytest.raises(ValueError, match="2-dimensional"):
        MAPRegressor().fit(frame.d, Y)
    with pytest.raises(mp.InputError, match="'d' has a missing value"):
        model.predict(frame.assign(d=frame.d.shift()))
