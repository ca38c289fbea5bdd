"""Dates and durations are one thing in every container: a year with its fraction, and days."""

import datetime
import json
from pathlib import Path
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_helpers import learned, matrix, predicted

import maxpost as mp
from maxpost.formula.saving import encoder_from_dict, encoder_to_dict
from maxpost.tables.feeds import files as file_feed

HERE = Path(__file__).parent
CALENDAR = "y ~ 0 + d + year(d) + month(d) + weekday(d) + hour(d) + day_of_year(d)"
BERLIN = ZoneInfo("Europe/Berlin")


def year_of(moment):
    """By Python's own calendar."""
    moment = moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment
    start, end = (datetime.datetime(moment.year + more, 1, 1) for more in (0, 1))
    return moment.year + (moment - start) / (end - start)


def calendar_of(moments):
    return [[year_of(t), t.year, t.month, t.weekday(), t.hour, t.timetuple().tm_yday] for t in moments]


def values_of(terms, **columns):
    return matrix(f"y ~ 0 + {terms}", {"y": 1.5, **columns})[1]


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-15)  # in a year, 60 microseconds


MOMENTS = st.lists(
    st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2200, 1, 1)).map(lambda t: t.replace(microsecond=0)),
    min_size=1,
    max_size=4,
)


@given(MOMENTS)
def test_timestamps_in_every_container(moments):
    series = pd.Series(moments)
    columns = [
        *(moments, np.array(moments, object), list(series), [t.isoformat() for t in moments], series.astype(str)),
        *(series.dt.as_unit(unit) for unit in ("s", "ms", "ns")),
        *(series.to_numpy(), series.astype("category"), series.astype("timestamp[ms][pyarrow]")),
        *(series.dt.tz_localize("UTC"), series.dt.to_period("s"), pd.DatetimeIndex(moments)),
        *(pa.array(moments), pa.array(moments).dictionary_encode(), pl.Series(moments)),
    ]
    for column in columns:
        assert_same(matrix(CALENDAR, {"y": 1.5, "d": column})[1], calendar_of(moments))


@given(st.lists(st.dates(), min_size=1, max_size=4).filter(lambda days: max(days).year < 9999))
def test_days_in_every_container(days):
    expected = calendar_of([datetime.datetime(day.year, day.month, day.day) for day in days])
    for column in (days, np.array(days, "M8[D]"), pd.Series(days), pa.array(days), pa.array(days, pa.date64())):
        assert_same(matrix(CALENDAR, {"y": 1.5, "d": column})[1], expected)
    assert_same(matrix(CALENDAR, pl.DataFrame({"y": 1.5, "d": days}))[1], expected)


def test_the_middle_of_a_year_and_the_start_of_a_period():
    assert values_of("d", d=[datetime.date(2024, 7, 2)]).item() == 2024.5
    months = pd.period_range("2023-12", periods=2, freq="M")
    for column in (months, list(months), np.array(["2023-12", "2024-01"], "M8[M]"), pa.array(pd.Series(months))):
        assert_same(values_of("d", d=column).ravel(), [2023 + 334 / 365, 2024])
    assert matrix("y ~ C(d)", {"y": 1.5, "d": months})[0][1:] == ["C(d)[T.2024-01]"]


ZONED = [datetime.datetime(*parts, tzinfo=BERLIN) for parts in [(2024, 1, 1), (2024, 3, 31, 1), (2024, 7, 1, 23, 30)]]


def zoned_columns():
    series = pd.Series(ZONED)
    offsets = pa.array([t.utcoffset().seconds // 60 for t in ZONED], pa.int16())
    return [
        *(ZONED, series, series.astype(object), series.astype("category"), pa.array(series), pl.Series(series)),
        [t.isoformat() for t in ZONED],
        pa.StructArray.from_arrays([pa.array(series.dt.tz_convert("UTC")), offsets], ["timestamp", "offset_minutes"]),
    ]


def test_a_zone_gives_the_calendar_its_clock_and_the_trend_its_instant():
    for column in zoned_columns():
        assert_same(matrix(CALENDAR, {"y": 1.5, "d": column})[1], calendar_of(ZONED))


def test_a_model_keeps_its_zone():
    series = pd.Series(ZONED)
    encoder = learned(CALENDAR, {"y": 1.5, "d": series}).encoder
    encoder = encoder_from_dict(json.loads(json.dumps(encoder_to_dict(encoder))))
    others = series.dt.tz_convert("UTC"), series.dt.tz_convert("Asia/Tokyo"), series.dt.tz_localize(None)
    for column in (*zoned_columns(), *others):
        assert_same(predicted(encoder, {"d": column}), calendar_of(ZONED))
    local = [t.replace(tzinfo=None) for t in ZONED]
    assert_same(predicted(learned(CALENDAR, {"y": 1.5, "d": local}).encoder, {"d": series}), calendar_of(local))


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=4))
def test_durations_in_every_container(seconds):
    spans = [datetime.timedelta(seconds=each) for each in seconds]
    series, start = pd.Series(spans), datetime.datetime(2024, 2, 28, 6)
    days = np.array(seconds)[:, None] / 86_400
    for column in (
        spans,
        np.array(seconds, "m8[s]"),
        series,
        series.dt.as_unit("ns"),
        pa.array(spans),
        pl.Series(spans),
    ):
        assert_same(values_of("t", t=column), days)
    assert_same(values_of("I(1 * t)", t=series.astype(str)), days)
    ends = [start + span for span in spans]
    assert_same(values_of("I(b - a) + I(b - '2024-02-28 06:00')", a=start, b=ends), np.hstack([days, days]))
    assert_same(values_of("I(a + t / 2 + 0.5 * t - a)", a=start, t=spans), days)
    assert_same(values_of("I(b - t)", b=ends, t=spans), year_of(start))


def test_times_of_day():
    times = [datetime.time(6), datetime.time(18, 45), None]
    for column in (times, pa.array(times), pa.array(times, pa.time32("s")), pl.Series(times)):
        assert_same(values_of("t + hour(t) + I(t > '12:00')", t=column), [[0.25, 6, 0], [18.75 / 24, 18, 1]])
        assert matrix("y ~ C(t)", {"y": 1.5, "t": column})[0][1:] == ["C(t)[T.18:45:00]"]


DAYS = pd.to_datetime(["2024-02-29", "2024-03-01", "2024-03-02"])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(d >= '2024-03-01')", [0, 1, 1]),
        ("I('2024-03-01' < d)", [0, 0, 1]),
        ("I(d == '2024-03-01')", [0, 1, 0]),
        ("I(d != '2024-03-01 00:00:00')", [1, 0, 1]),
        ("I(d < '2024-03')", [1, 0, 0]),
        ("I((d > '2024-02-29') & (weekday(d) < 5))", [0, 1, 0]),
        ("I(d - '2024-02-28' > '1 days')", [0, 1, 1]),
        ("I(d - '2024-02-28' == 2)", [0, 1, 0]),
        ("I(d > 2024.165)", [0, 0, 1]),
        ("month(d + '30 days')", [3, 3, 4]),
        ("I(d - 2024)", np.array([59, 60, 61]) / 366),
        ("center(d)", np.array([-1, 0, 1]) / 366),
        ("scale(d)", [-1, 0, 1]),
        ("scale(d, center='2024-03-02', scale=False)", np.array([-2, -1, 0]) / 366),
        ("log(d - '2024-02-28')", np.log([1, 2, 3])),
        ("sin(2 * pi * d)", np.sin(2 * np.pi * np.array([59, 60, 61]) / 366)),
        ("cos(pi * weekday(d))", [-1, 1, -1]),
        ("month(d):weekday(d)", [6, 12, 15]),
    ],
)
def test_expressions(term, expected):
    for column in (DAYS, DAYS.astype(str), pd.Categorical(DAYS)):
        np.testing.assert_allclose(values_of(term, d=column).ravel(), expected, atol=1e-9)  # rounding of the year


def test_a_comparison_reads_the_local_clock_unless_it_names_a_zone():
    terms = "I(d >= '2024-01-01') + I(d >= '2024-01-01T00:00Z')"
    assert values_of(terms, d=ZONED[:1]).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(d > '01/03/2024')", "Write a date as '2024-03-31'"),
        ("I(d == 'spring')", "no date or duration"),
        ("I(d > '2024-02-30')", "Write a date as"),
        ("I(d > 2024-10-15)", "put the date in quotes"),
        ("I(d > 20240301)", "put the date in quotes"),
        ("I(d > 10/15/2024)", "put the date in quotes"),
        ("I(x > '2024-03-01')", "needs dates, but 'x' holds values like 1"),
        ("I(g > '2024-03-01')", "needs dates, but 'g' holds values like '1 March'"),
        ("I(d > '3 days')", "a date against a duration"),
        ("month(x)", "needs dates, but 'x' holds values like 1"),
        ("month(g)", "needs dates, but 'g' holds values like '1 March'"),
        ("month(d - d)", "needs dates, but 'd - d' holds durations"),
        ("month(dirty)", "'dirty' is 'soon' in row 1"),
        ("dayofweek(d)", r"Write weekday\("),
        ("I(d & (x > 0))", "joins conditions"),
        ("I(d + 1e30 * (d - '2024-01-01'))", "beyond 100,000 years"),
        ("mixed", "mixes kinds of value"),
    ],
)
def test_mistakes(term, message):
    columns = {"x": [1, 2, 3], "g": "1 March", "dirty": ["2024-01-01", "soon", "2024-01-03"]}
    with pytest.raises(mp.InputError, match=message):
        values_of(term, d=DAYS, mixed=[DAYS[0], DAYS[1], DAYS[1] - DAYS[0]], **columns)


def test_missing_dates_drop_their_rows():
    series = pd.Series([DAYS[0], pd.NaT, DAYS[2]])
    columns = [series, list(series), series.dt.tz_localize("UTC"), series.dt.to_period("D"), series.astype("category")]
    for column in (*columns, pa.array(series), pl.Series(series), [DAYS[0].date(), None, DAYS[2].date()]):
        assert values_of("day_of_year(d)", d=column).ravel().tolist() == [60, 62]
    with pytest.raises(mp.InputError, match="NaN in row 1"):
        mp.fit(series.to_numpy(), [1, 2, 4])


MONTHS = pd.date_range("2017-01-01", periods=60, freq="MS")
YEARS = np.array([year_of(month) for month in MONTHS])
SALES = pd.DataFrame({"month": MONTHS, "sales": 12 * (YEARS - 2017) + 5 * (MONTHS.month == 12) + np.cos(range(60))})
SEASONAL = "sales ~ month + C(month(month))"


def test_a_forecast_from_any_container(tmp_path):
    X = np.column_stack([YEARS - 2017, np.eye(12)[MONTHS.month - 1]])
    slope, *by_month = np.linalg.lstsq(X, SALES.sales)[0]
    future = pd.to_datetime(["2022-01-01", "2022-12-01"])
    expected = slope * np.array([5, 5 + 334 / 365]) + np.array(by_month)[[0, 11]]
    for table in (SALES, pl.from_pandas(SALES).lazy(), pa.table(SALES), dd.from_pandas(SALES, 4)):
        fit = mp.fit(SEASONAL, table)
        assert list(fit.params.index[:3]) == ["Intercept", "month", "C(month(month))[T.2]"]
        assert fit.params["month"] == pytest.approx(slope)
        fit.save(tmp_path / "fit.json")
        for column in (
            *(future, future.date, future.to_period("M"), future.astype(str), ["2022-01", "2022-12"]),
            *(pl.Series(future.date.tolist()), [2022, 2022 + 334 / 365]),
        ):
            np.testing.assert_allclose(mp.load(tmp_path / "fit.json").predict({"month": column}), expected)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_stream_whose_clocks_change(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(file_feed, "MEMORY_BYTES", 100)
    monkeypatch.setattr(file_feed, "CHUNK_BYTES", 500)
    moments = pd.date_range("2024-01-01", periods=40, freq="205h", tz="Europe/London")
    table, path = pd.DataFrame({"y": 1.5, "d": moments}), tmp_path / f"a.{suffix}"
    getattr(table, f"to_{suffix}")(path, index=False)
    expected = calendar_of(moments.to_pydatetime())
    assert_same(matrix(CALENDAR, path)[1], expected)
    assert_same(predicted(learned(CALENDAR, table).encoder, path), expected)
    assert_same(predicted(learned(CALENDAR, path).encoder, table), expected)


def test_an_update_continues_the_trend():
    whole = mp.fit(SEASONAL, SALES, dispersion=1)
    later = mp.fit(SEASONAL, SALES[:36], dispersion=1).update(SALES[36:].astype({"month": str}))
    np.testing.assert_allclose(later.params, whole.params, rtol=1e-6)


@pytest.mark.parametrize(
    "term", ["poly({}, 2)", "bs({}, df=5)", "cr({}, df=3, constraints='center')", "{}*g", "I({} > 2019.5):{}"]
)
def test_a_date_is_its_year_in_any_term(term):
    table = SALES.assign(years=YEARS, g=list("ab") * 30)
    assert_same(*(matrix("sales ~ " + term.replace("{}", name), table)[1] for name in ("month", "years")))


def test_knots_may_be_dates():
    dated = matrix("sales ~ bs(month, knots=['2019-01-01'], upper_bound='2023-01-01')", SALES)[1]
    assert_same(dated, matrix("sales ~ bs(month, knots=[2019], upper_bound=2023)", SALES)[1])
    with pytest.raises(mp.InputError, match=r"month is '2022-03-01' in row 0.* from '2017-01-01' to '2021-12-01'"):
        mp.fit("sales ~ bs(month, df=4, extrapolation='raise')", SALES).predict({"month": "2022-03-01"})


def test_x_and_y():
    line = np.polyfit(YEARS, SALES.sales, 1)
    forms = [SALES[["month"]], SALES.month, SALES.month.to_numpy(), MONTHS, MONTHS.date, MONTHS.tz_localize("UTC")]
    for X in forms:
        fit = mp.fit(X, SALES.sales)
        for new in (*forms, MONTHS.astype(str).tolist()):
            np.testing.assert_allclose(fit.predict(new), np.polyval(line, YEARS), atol=1e-8)


def test_a_trend_over_a_minute():
    seconds = np.arange(60.0)
    table = {"t": pd.Timestamp("2024-05-01") + pd.to_timedelta(seconds, "s"), "y": seconds + np.cos(seconds)}
    expected = np.polyval(np.polyfit(seconds, table["y"], 1), seconds)
    np.testing.assert_allclose(mp.fit("y ~ t", table).predict(table), expected, atol=1e-4)  # a year has 7 µs steps


def test_durations_as_the_response_and_the_exposure():
    table = {"start": DAYS[0], "end": DAYS + pd.Timedelta(days=1), "stay": pd.to_timedelta([1, 2, 3], "D"), "n": 4}
    for response in ("stay", "I(end - start)"):
        assert mp.fit(f"{response} ~ 1", table).params.item() == pytest.approx(2)
    assert mp.fit("I(stay - '1 days') ~ 1", {"stay": table["stay"][:2]}).family == "gaussian"
    for offset in ("log(stay)", "log(end - start)"):
        fit = mp.fit("n ~ 1", table, family="poisson", offset=offset)
        np.testing.assert_allclose(fit.predict(table), [2, 4, 6])
    assert mp.fit("n ~ 1", table | {"n": [0, 0, 4]}, weights="stay").params.item() == pytest.approx(2)
    with pytest.raises(mp.InputError, match="must hold numbers or durations"):
        mp.fit("n ~ 1", table, weights="end")


@pytest.mark.parametrize(
    ("fitted", "new", "message"),
    [
        (DAYS, [45_352], "'d' is 45352 in row 0, but must hold dates"),
        (DAYS, np.array([10**17], "M8[s]"), "beyond 100,000 years"),
        (DAYS - DAYS[0], np.array([1], "m8"), "without a unit"),
        (DAYS, [3], "'d' is 3 in row 0, but must hold dates"),
        (DAYS, ["2024-03-01", "01/03/2024"], "'d' is '01/03/2024' in row 1, but must hold dates"),
        (DAYS, DAYS - DAYS[0], "holds durations, but must hold dates"),
        (DAYS - DAYS[0], DAYS, "holds dates, but must hold durations"),
        ([1, 2, 3], DAYS, "needs numbers, but column 'd' holds dates"),
        ([1, 2, 3], DAYS - DAYS[0], "needs numbers, but column 'd' holds durations"),
    ],
)
def test_new_data_of_another_kind(fitted, new, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit("y ~ d", {"y": [1, 2, 4], "d": fitted}).predict({"d": new})


def test_partitions_must_agree_that_a_column_is_dates():
    parts = [SALES[:30], SALES[30:].assign(month=3.0)]
    with pytest.raises(mp.InputError, match=r"'month' holds times .* some partitions only"):
        mp.fit("sales ~ month", dd.from_map(lambda at: parts[at], [0, 1], meta=SALES[:0], enforce_metadata=False))


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d/%m/%Y", "%Y-%m"])
def test_dates_as_text_stay_text_with_a_warning(layout):
    table = SALES.assign(month=MONTHS.strftime(layout))
    with pytest.warns(mp.FitWarning, match="'month' holds dates as text"):
        assert len(learned("sales ~ month", table).encoder.names) == 60
    assert len(learned("sales ~ C(month)", table).encoder.names) == 60


def test_pi_is_a_column_if_the_fit_had_one(tmp_path):
    table = {"y": [1, 2, 4], "r": [1.0, 2.0, 3.0]}
    for columns, pi in ((table, np.pi), (table | {"pi": 3}, 3)):
        mp.fit("y ~ 0 + I(pi * r)", columns, offset="log(pi * r)").save(tmp_path / "fit.json")
        fit = mp.load(tmp_path / "fit.json")
        assert fit.predict({"r": [1], "pi": 3}) == pytest.approx(pi * fit.params.item() + np.log(pi))
    with pytest.raises(mp.InputError, match="no column 'pi'"):
        fit.predict(table)


def test_a_version_1_model_with_dates_as_categories():
    fit = mp.load(HERE / "dates_as_categories_version_1.json")
    table = pd.DataFrame(
        {
            "day": DAYS,
            "zoned": ZONED,
            "quarter": pd.period_range("2024Q1", periods=3, freq="Q"),
            "span": pd.to_timedelta([1, 36, 48], "h"),
            "clock": [datetime.time(hour) for hour in (8, 9, 10)],
        }
    )
    levels = {
        "day": ["2024-02-29", "2024-03-01", "2024-03-02"],
        "zoned": ["2023-12-31T23:00", "2024-03-31", "2024-07-01T21:30"],
        "quarter": ["2024Q1", "2024Q2", "2024Q3"],
        "span": ["3600.0 s", "129600.0 s", "172800.0 s"],
        "clock": ["08:00:00", "09:00:00", "10:00:00"],
    }
    effects = [fit.params[[f"C({name})[{level}]" for level in own]].to_numpy() for name, own in levels.items()]
    expected = fit.params["Intercept"] + sum(effects) + fit.params["I(day == '2024-03-01')"] * np.array([0, 1, 0])
    for new in (table, table.astype(str), pa.table(table)):
        np.testing.assert_allclose(fit.predict(new), expected)


@pytest.mark.parametrize(
    "held", [{"kind": "era"}, {"zone": "Nowhere/Else"}, {"zone": "../zone"}, {"period": "??"}, {"zone": 3}]
)
def test_a_damaged_record_of_a_date(held):
    encoder = learned("sales ~ month", SALES).encoder
    state = encoder_to_dict(encoder)
    state["times"]["month"] |= held
    with pytest.raises(mp.InputError, match="damaged"):
        encoder_from_dict(state)
