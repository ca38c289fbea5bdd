"""`event`, `upper` and `entry`, however they are given."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import maxpost as mp
from maxpost.sklearn import MAPRegressor
from maxpost.tables.feeds import files as file_feed

NAN = np.nan
PUMPS = pd.DataFrame(
    {
        "hours": [4.0, 9, 6, 12, 7, 8, 3, 10],
        "failed": [1, 1, 0, 1, 1, 0, 1, 0],
        "since": [0.0, 3, 3, 5, 1, 0, 0, 2],
        "site": list("aaaabbbb"),
    }
)
# An exponential law's mean is the time at risk over the events.
MEANS = np.array([20 / 3, 25 / 2])
VISITS = pd.DataFrame({"lo": [NAN, NAN, 2, 4, 0, 3, 5, 6, NAN], "hi": [2, 3, 4, NAN, 5, 3, 9, np.inf, NAN]})


def means(fit):
    return np.exp(fit.params.cumsum()).to_numpy()


@pytest.fixture(params=["pandas", "polars", "arrow", "file", "stream", "dask"])
def contain(request, tmp_path, monkeypatch):
    def on_disk(table):
        table.to_csv(tmp_path / "rows.csv", index=False)
        return tmp_path / "rows.csv"

    if request.param == "stream":
        monkeypatch.setattr(file_feed, "MEMORY_BYTES", 1)
    others = {"polars": pl.from_pandas, "arrow": pa.table, "dask": lambda table: dd.from_pandas(table, chunksize=2)}
    return {"pandas": pd.DataFrame, **others}.get(request.param, on_disk)


def test_events_and_entries_in_every_container(contain):
    table = contain(PUMPS.assign(failed=PUMPS.failed.map({1: "Yes", 0: "no"})))
    fit = mp.fit("hours ~ .", table, family="exponential", event="failed", entry="since")
    np.testing.assert_allclose(means(fit), MEANS, rtol=1e-4)
    assert fit.score(table) == pytest.approx(fit.cross_entropy)


def test_a_gap_in_one_end_is_open_and_in_both_a_dropped_row(contain):
    fit = mp.fit("lo ~ 1", contain(VISITS.assign(unit=7)), family="weibull", upper="hi")
    law = mp.fit_distribution(mp.Censored(VISITS.lo[:-1], VISITS.hi[:-1]), "weibull")
    assert (fit.rows, fit.dropped) == (8, 1)
    assert fit.loglik == pytest.approx(law.loglik, abs=1e-6)


@pytest.mark.parametrize(
    "event",
    [
        "status == 2",
        "status=2",
        "word=dead",
        "I(word == 'dead')",
        "word != 'alive'",
        PUMPS.failed,
        PUMPS.failed.to_numpy(bool),
        "flag",
    ],
)
def test_ways_to_give_the_event(event):
    table = PUMPS.assign(status=PUMPS.failed + 1, word=np.where(PUMPS.failed, "dead", "alive"))
    table["flag"] = PUMPS.failed.astype("category")
    fit = mp.fit("hours ~ site", table, family="exponential", event=event, entry=PUMPS.since)
    np.testing.assert_allclose(means(fit), MEANS)


def test_a_censored_object_as_the_response():
    X, y = (PUMPS.site == "b").to_numpy(float), mp.Censored.right(PUMPS.hours, PUMPS.failed)
    fit = mp.fit(X, y, family="exponential", entry=PUMPS.since)
    np.testing.assert_allclose(means(fit), MEANS)
    assert fit.score(X, y, entry=PUMPS.since) == pytest.approx(fit.cross_entropy)
    with pytest.raises(mp.InputError, match="Pass upper=, or event=1"):
        fit.score(X, PUMPS.hours, entry=PUMPS.since)
    assert fit.score(X, PUMPS.hours, entry=PUMPS.since, event=1) > fit.cross_entropy
    with pytest.raises(mp.InputError, match="Pass entry="):
        fit.update(X, y)


def test_durations_from_dates_are_days_also_where_a_date_is_missing():
    start = pd.Series(pd.date_range("2024-01-01", periods=len(VISITS)))
    days = VISITS.replace(np.inf, NAN)
    table = {"start": start} | {end: start + pd.to_timedelta(days[end], "D") for end in days}
    fit = mp.fit("I(lo - start) ~ 1", table, family="weibull", upper="hi - start")
    assert fit.loglik == pytest.approx(mp.fit("lo ~ 1", VISITS, family="weibull", upper="hi").loglik)
    with pytest.raises(mp.InputError, match=r"I\(end - start\)"):
        mp.fit("hi ~ 1", table, family="weibull")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"failed": PUMPS.failed + 1}, {}, 'event is 2 in row 0.*event="status == 2"'),
        ({"failed": ["dead", "alive"] * 4}, {}, "event is 'dead' in row 0.*status == 'dead'"),
        ({"hours": PUMPS.hours - 3}, {}, "is 0 in row 6. A lifetime must be above 0"),
        ({"hours": PUMPS.hours - 5}, {}, "is -1 in row 0. A lifetime must be above 0"),
        ({"since": PUMPS.since + 4}, {"entry": "since"}, "is 6 in row 2, before its entry at 7"),
        ({"end": 8}, {"event": None, "upper": "end"}, "is 9 in row 1, above its upper end of 8"),
        ({}, {"upper": "hours"}, "Leave out one"),
        ({}, {"family": None}, "event= needs a family.*'weibull'"),
        ({}, {"family": "poisson"}, "event= belongs to the families 'weibull'"),
        ({}, {"strata": "site"}, "strata= belongs to"),
        ({}, {"event": "faild"}, "Did you mean 'failed'"),
    ],
)
def test_refusals(changes, options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit("hours ~ 1", PUMPS.assign(**changes), **{"family": "weibull", "event": "failed"} | options)


@pytest.mark.parametrize("smooth", [False, True])
def test_a_censored_response_in_scikit_learn(smooth):
    X, y = (PUMPS[["site"]] == "b").to_numpy(float), mp.Censored.right(PUMPS.hours, PUMPS.failed)
    model = MAPRegressor("exponential", None, smooth=smooth).fit(X, y)
    np.testing.assert_allclose(model.predict([[0], [1]]), [31 / 3, 28 / 2])
    pairs = PUMPS.failed.to_numpy(bool)[:, None] & (PUMPS.hours.to_numpy()[:, None] < PUMPS.hours.to_numpy())
    assert model.score(X, y) == pytest.approx(((X.T - X + 1) / 2)[pairs].mean())


def test_a_least_squares_fit_takes_no_censored_rows_later():
    with pytest.raises(mp.InputError, match="event=True"):
        mp.fit("hours ~ 1", PUMPS).score(PUMPS, event="failed")
    assert np.isfinite(mp.fit("hours ~ 1", PUMPS, family="gaussian", event=True).score(PUMPS, event="failed"))
