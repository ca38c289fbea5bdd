"""Each way in which censored rows leave no estimate, and its remedy."""

import numpy as np
import pandas as pd
import pytest

import maxpost as mp
from maxpost.regression.model.strategy import Forced, forcing

LAWS = ["weibull", "lognormal", "loglogistic", "gaussian"]
NAN = np.nan


def wards(rows=60, seed=0, watched=1.0):
    """Nobody in ward c has the event. Those rows were `watched` that long."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=rows), "ward": np.resize(list("abc"), rows)})
    table["time"], table["event"] = rng.lognormal(2 + table.x / 2, 0.5), rng.random(rows) < 0.7
    table.loc[table.ward == "c", ["time", "event"]] = watched, False
    return table


@pytest.mark.parametrize("family", [*LAWS, "exponential"])
@pytest.mark.parametrize("watched", [1e-9, 8.0])
def test_a_level_without_events(family, watched):
    """Rows that were censored very early have no slope even at the start."""
    table = wards(watched=-1e3 if family == "gaussian" and watched < 1 else watched)
    options = {"family": family, "event": "event"}
    with pytest.raises(mp.NoEstimateError, match=r"ward\[T.c\].*without events, in 20 of 60 rows") as raised:
        mp.fit("time ~ x + ward", table, **options)
    assert raised.value.columns == ["ward"]
    for prior in (mp.Normal(0, 3), {"ward": "auto"}):
        assert np.isfinite(mp.fit("time ~ x + ward", table, prior=prior, **options).interval()).all(axis=None)


@pytest.mark.parametrize("forced", [Forced(sample=0.4), Forced(streamed=True), Forced("blocked"), Forced("product")])
def test_a_level_without_events_under_every_strategy(forced):
    with forcing(forced), pytest.raises(mp.NoEstimateError, match="ward"):
        mp.fit("time ~ x + ward", wards(300), family="weibull", event="event")


def test_a_level_without_events_beside_a_scale_formula_or_as_the_reference():
    for formula, options in (("time ~ ward", {"scale": "~ x"}), ("time ~ C(ward, levels=['c', 'a', 'b'])", {})):
        with pytest.raises(mp.NoEstimateError, match=r"ward.*without events"):
            mp.fit(formula, wards(), family="weibull", event="event", **options)


def test_a_level_that_is_bounded_on_both_sides_has_an_estimate():
    table = wards().assign(upper=lambda t: t.time.where(t.event))
    table.loc[2, ["time", "upper"]] = NAN, 9.0
    assert np.isfinite(mp.fit("time ~ ward", table, family="weibull", upper="upper").se).all()


def test_a_level_whose_rows_all_ended_soon_after_their_entry():
    table = wards().assign(upper=lambda t: t.time.where(t.event), entry=0.1)
    table.loc[table.ward == "c", ["time", "upper"]] = NAN, 9.0
    with pytest.raises(mp.NoEstimateError, match="ward"):
        mp.fit("time ~ ward", table, family="weibull", upper="upper", entry="entry")


@pytest.mark.parametrize(
    ("options", "message"), [({"event": "never"}, "no row has the event"), ({"upper": "upper"}, "left-censored")]
)
def test_all_rows_censored_on_one_side(options, message):
    table = wards().assign(never=0, upper=lambda t: t.time, time=lambda t: t.time if "event" in options else 0)
    with pytest.raises(mp.NoEstimateError, match=message):
        mp.fit("time ~ x", table, family="weibull", **options)
    prior = {"Intercept": mp.Normal(5 if "event" in options else -1, 3), "*": mp.Normal(0, 1)}
    assert np.isfinite(mp.fit("time ~ x", table, family="weibull", prior=prior, dispersion=0.25, **options).se).all()


SIGMA_RUNS = {
    "two events and a line": ([2, 8, 1, 3], [2, 8, NAN, NAN], [0, 1, 0, 1], "every exact value.*there are 2"),
    "one value": ([5, 5, 5, 5], [5, 5, 5, 5], None, "every exact value"),
    "the last row is the event": ([2, 3, 4, 9], [NAN, NAN, NAN, 9], None, "there is 1"),
    "intervals that overlap": ([1, 2, 3, 2], [4, 5, 6, 7], None, "within the bounds of every row.*falls to 0"),
    "intervals that touch": ([1, 1, 3, 3], [3, 3, 6, 6], None, "falls to 0"),
    "ordered inspections": ([1, 2, NAN, NAN], [NAN, NAN, 5, 6], None, "falls to 0"),
    "inspections the wrong way": ([NAN, 2, NAN, 6, 7], [1, NAN, 3, NAN, NAN], None, "sigma grows without limit"),
    "one inspection": ([NAN, 4, NAN, 4, 4], [4, NAN, 4, NAN, NAN], None, "fit every sigma alike"),
}


@pytest.mark.parametrize("family", LAWS)
@pytest.mark.parametrize("case", SIGMA_RUNS)
def test_sigma_at_an_end(family, case):
    lower, upper, x, message = SIGMA_RUNS[case]
    table, formula = {"lower": lower, "upper": upper, "x": x or lower}, "lower ~ x" if x else "lower ~ 1"
    with pytest.raises(mp.NoEstimateError, match=rf"{message}.*dispersion=sigma\*\*2") as raised:
        mp.fit(formula, table, family=family, upper="upper")
    assert raised.value.columns == ["sigma"]
    stated = mp.fit(formula, table, family=family, upper="upper", dispersion=4)
    assert stated.sigma == 2
    assert np.isfinite(stated.se).all()


@pytest.mark.parametrize("family", ["weibull", "lognormal", "loglogistic"])
def test_late_entries_with_a_tail_heavier_than_the_law_can_give(family):
    """log(time / entry) is more spread than an exponential variable, which is the limit of all three."""
    entry = np.linspace(1, 1.1, 40)
    table = {"entry": entry, "time": entry * np.exp(np.random.default_rng(1).exponential(size=40) ** 2)}
    table["time"][:5] = entry[:5] * np.exp([9, 12, 15, 18, 21])
    table["time"][-20:] = entry[-20:] * 1.001
    with pytest.raises(mp.NoEstimateError, match="far tail"):
        mp.fit("time ~ 1", table, family=family, entry="entry")
    assert np.isfinite(mp.fit("time ~ 1", table, family="exponential", entry="entry").loglik)
