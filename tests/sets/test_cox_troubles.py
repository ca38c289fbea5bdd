"""Rows that leave a Cox model no estimate, or that test its arithmetic."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from sets_oracle import FORMULA, columns, cox, efron, gap, lifetimes

import maxpost as mp
from maxpost.regression.sets import gathering
from maxpost.regression.solve import optimum

DATA = lifetimes()


@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_without_events_is_named_and_the_remedies_work(level):
    data = DATA.assign(event=DATA.event & (DATA.g != level))
    with pytest.raises(mp.NoEstimateError, match=r"prior='jeffreys'.*prior='auto'") as raised:
        cox(data)
    assert raised.value.columns == ["g"]
    for prior in ("jeffreys", "auto"):
        assert np.isfinite(cox(data, prior=prior).interval()).all(axis=None)


@pytest.mark.parametrize("rows", [20, 2000])
def test_columns_that_order_the_events_only_together_are_named(rows):
    data = lifetimes(1, rows).assign(time=lambda each: np.exp(each.x - each.z / 10))
    with pytest.raises(mp.NoEstimateError, match="monotone") as raised:
        cox(data)
    assert {"x", "z"} <= set(raised.value.columns)


def test_a_copy_of_the_time_is_named_before_any_descent(monkeypatch):
    monkeypatch.setattr(optimum, "solve", None)
    with pytest.raises(mp.NoEstimateError, match="monotone") as raised:
        cox(lifetimes(1, 2000).assign(left=lambda each: 2000 + each.time), "time ~ x + left")
    assert raised.value.columns == ["left"]


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(6, 14))
def test_tiny_tables_are_refused_exactly_when_a_programme_finds_no_optimum(seed, rows):
    data = lifetimes(seed, rows)
    X, time, entry = data[["x", "z", "w"]].to_numpy(), data.time.to_numpy(), data.entry.to_numpy()
    pairs = [X[i] - X[(entry < time[i]) & (time[i] <= time)] for i in np.flatnonzero(data.event)]
    if not pairs or np.linalg.matrix_rank(pairs := np.vstack(pairs)) < 3:
        return
    if linprog(-pairs.sum(axis=0), -pairs, np.zeros(len(pairs)), bounds=(-1, 1)).fun < -1e-7:
        with pytest.raises(mp.NoEstimateError):
            cox(data, "time ~ x + z + w", entry="entry")
    else:
        beta = cox(data, "time ~ x + z + w", entry="entry").params.to_numpy()
        assert gap(*efron(X, data, beta, entry="entry")[1:]) < 1e-9


@pytest.mark.parametrize("far", [99999, -99999, 1e9])
@pytest.mark.parametrize("event", [True, False])
def test_a_far_row_does_not_end_the_descent_early(far, event):
    data = pd.concat([DATA, DATA[:1].assign(x=far, time=0.5 if event else 9, entry=0, event=event)])
    beta = cox(data, entry="entry").params.to_numpy()
    assert gap(*efron(columns(data), data, beta, entry="entry")[1:]) < 1e-6


def test_late_rows_that_outweigh_the_earlier_ones_cost_no_digits():
    """A column grows with time, so that the last risks are e⁹⁰ times the first."""
    rng = np.random.default_rng(0)
    entry = rng.uniform(0, 30, 300)
    data = pd.DataFrame({"entry": entry, "x": 3 * entry + rng.normal(size=300), "event": True})
    data["time"] = entry + np.minimum(rng.exponential(size=300) / np.exp(data.x - 3 * entry), 2)
    fit = cox(data, "time ~ x", entry="entry", offset="x")
    loss, gradient, hessian = efron(data.x, data, fit.params.to_numpy(), entry="entry", offset="x")
    assert [fit.loglik, fit.se.x] == pytest.approx([-loss, hessian[0, 0] ** -0.5], rel=1e-8)
    assert gap(gradient, hessian) < 1e-12


def test_times_that_differ_by_rounding_are_tied():
    start = np.random.default_rng(0).uniform(0, 2020, len(DATA))
    years = DATA.assign(time=(start + DATA.time / 365) - start, entry=(start + DATA.entry / 365) - start)
    assert years.time.nunique() > DATA.time.nunique()
    fit, exact = cox(years, entry="entry"), cox(DATA, entry="entry")
    assert fit.loglik == pytest.approx(exact.loglik, rel=1e-12)
    assert "only by rounding" in fit.summary()
    np.testing.assert_allclose(fit.survival(DATA[:1], 5 / 365), exact.survival(DATA[:1], 5))


def test_what_the_baselines_absorb_is_aliased():
    data = DATA.assign(size=DATA.site.map({"n": 1e9 + 0.1, "s": 2.3, "w": 7.7}), twice=2 * DATA.z + 3)
    data["rest"] = data["size"] - data.x
    with pytest.warns(mp.FitWarning, match=r"size = a constant; twice = 2·z \+ a constant; rest = -1·x \+ a"):
        fit = cox(data, FORMULA + " + size + twice + rest", strata="site")
    assert fit.aliased == ["size", "twice", "rest"]
    plain = cox(DATA, strata="site")
    np.testing.assert_allclose(fit.survival(data[:5], 5), plain.survival(data[:5], 5))
    with pytest.warns(mp.FitWarning, match="aliased"):
        assert np.isnan(fit.predict(data[:1].assign(twice=0)))


def test_a_column_that_is_a_function_of_time_is_aliased():
    early, late = DATA.assign(time=DATA.time.clip(upper=6), event=DATA.event & (DATA.time <= 6)), DATA[DATA.time > 6]
    data = pd.concat([early.assign(entry=0, period=0), late.assign(entry=6, period=1)])
    with pytest.warns(mp.FitWarning, match="period = a constant"):
        assert cox(data, "time ~ x * period", entry="entry").aliased == ["period"]


def test_a_sandwich_says_what_it_cannot_see():
    data = DATA.assign(lone=DATA.index == DATA.index[DATA.event & (DATA.time == 3)][0])
    with pytest.warns(mp.FitWarning, match="No standard error for 'lone'"):
        assert cox(data, "time ~ x + lone", cov="robust").se.isna().tolist() == [False, True]
    two = cox(DATA.assign(c=DATA.g == "b"), "time ~ c", cluster="c")
    assert two.interval().isna().all(axis=None)


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"event": False}, {}, "No row has an event"),
        ({"time": DATA.time - 2}, {}, "'time' is -1.*cannot be negative"),
        ({"entry": DATA.time + 1}, {"entry": "entry"}, "before its entry"),
        ({"entry": DATA.time}, {"entry": "entry"}, "event at the very time of entry"),
        ({"time": np.arange(120)}, {"strata": "time"}, "nothing to compare"),
        ({}, {"precision": "w"}, "precision="),
        ({}, {"scale": "~ x"}, "only compares rows"),
        ({"x": DATA.x.where(DATA.index != 4, np.inf)}, {}, "'x'"),
    ],
)
def test_what_cannot_be_fitted_is_named(changes, options, words):
    with pytest.raises(mp.Error, match=words):
        cox(DATA.assign(**changes), **options)


def test_a_censored_response_serves_if_it_orders_the_events():
    right = mp.Censored(DATA.time, DATA.time.where(DATA.event))
    assert mp.fit(columns(DATA), right, family="cox").loglik == pytest.approx(cox(DATA).loglik)
    with pytest.raises(mp.InputError, match="family='weibull'"):
        mp.fit(columns(DATA), mp.Censored(DATA.time, DATA.time + 1), family="cox")


def test_a_gap_in_a_matrix_is_named():
    X = columns(DATA)
    X[7, 1] = np.nan
    with pytest.raises(mp.InputError, match=r"row 7.*'x1'"):
        mp.fit(X, DATA.time, family="cox")


def test_a_table_too_large_to_gather_is_refused(monkeypatch):
    import dask.dataframe as dd

    monkeypatch.setattr(gathering, "MOST_BYTES", 100)
    with pytest.raises(mp.InputError, match="all in memory"):
        cox(dd.from_pandas(DATA, npartitions=2))
