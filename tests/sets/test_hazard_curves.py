"""A Cox model's survival curves and quantiles."""

import json

import numpy as np
import pandas as pd
import pytest
from sets_oracle import columns, cox, lifetimes

import maxpost as mp
from maxpost.cli import main
from maxpost.estimate.document import checksum
from maxpost.regression.inference import baseline

DATA = lifetimes()
NEW = pd.DataFrame({"x": [-1, 0.5], "z": [45, 60], "g": ["a", "b"], "site": ["n", "w"]})


@pytest.fixture(scope="module")
def fit():
    return cox(DATA, entry="entry", strata="site", weights="w")


def test_they_are_those_of_survfit(fit):
    """survival 3.5 on the repeated rows, with `conf.type = "log-log"`. It has NA for infinity."""
    expected = [
        [0.875765342, 0.680538341, 0.590682911, 0.561580866, 0.219359787, 0.0274657749],
        [0.781779954, 0.529343878, 0.421098863, 0.34702248, 0.096885384, 0.00378769907],
        [0.931011802, 0.792265019, 0.725802484, 0.730103913, 0.373086896, 0.0985139232],
    ]
    np.testing.assert_allclose(fit.survival(NEW, [3, 8, 15]).T, expected, rtol=1e-7)
    times = [[8, 5, 21], [np.inf, 21, np.inf], [2, 1, 4], [5, 3, 8]]
    assert fit.quantile(NEW, [0.3, 0.6]).to_numpy().tolist() == times


def test_before_the_first_event_the_limit_is_the_rule_of_three():
    data = pd.DataFrame({"time": np.arange(50) // 2 + 5, "x": [1, -1] * 25, "event": True})
    found = cox(data, "time ~ x").survival({"x": [0]}, [0, 4]).to_numpy()
    np.testing.assert_allclose(found, [[1, 1, 1], [1, 0.025 ** (1 / 49.5), 1]], rtol=1e-4)


def test_without_terms_each_stratum_has_nelson_and_aalens_curve():
    data = pd.DataFrame({"time": [1, 2, 3, 4] * 2, "event": [1, 0, 1, 1] * 2, "site": [*"aaaabbbb"]})
    fit, hazard = cox(data, "time ~ 1", strata="site"), 1 / 4 + 1 / 2
    limits = hazard * np.exp(np.array([0, 1, -1]) * 1.959964 * np.sqrt(1 / 16 + 1 / 4) / hazard)
    np.testing.assert_allclose(fit.survival(data[:1], 3).iloc[0], np.exp(-limits), rtol=1e-6)
    assert [fit.loglik, fit.aic] == pytest.approx([-2 * np.log(8), 4 * np.log(8)])


def test_past_the_last_row_the_curve_is_only_a_bound(fit):
    last = DATA.time[DATA.site == "n"].max()
    with pytest.warns(mp.FitWarning, match=f"followed past {last:g}"):
        (estimate, _, upper), later = fit.survival(NEW[:1], [last, last + 1]).to_numpy()
    assert later.tolist() == [estimate, 0, upper]


def test_a_stratum_must_be_known_and_may_lack_events():
    data = DATA.assign(event=DATA.event & (DATA.site != "w"))
    fit = mp.fit(columns(data), data.time, family="cox", event=data.event, strata=data.site)
    assert fit.survival(columns(NEW), 5, strata=NEW.site).iloc[1].tolist() == [1, 0, 1]
    assert fit.quantile(columns(NEW), 0.5, strata=NEW.site).iloc[1].tolist() == [np.inf, 0, np.inf]
    with pytest.raises(mp.InputError, match="Pass strata="):
        fit.survival(columns(NEW), 5)
    with pytest.raises(mp.InputError, match="stratum that the fit had no rows of"):
        fit.survival(columns(NEW), 5, strata=["n", "elsewhere"])


def test_a_far_column_and_a_missing_cell_do_no_harm(fit):
    shifted = cox(DATA.assign(x=DATA.x + 1e5), entry="entry", strata="site", weights="w")
    found = shifted.survival(NEW.assign(x=[np.nan, 0.5 + 1e5]), 8)
    assert found.iloc[0].isna().all()
    np.testing.assert_allclose(found.iloc[1], fit.survival(NEW, 8).iloc[1], rtol=1e-7)


def test_fewer_means_hardly_move_the_limits(monkeypatch):
    data = lifetimes(1, 3000)
    data["time"] += np.random.default_rng(0).random(3000)
    whole = cox(data, strata="site").survival(NEW, [1.5, 8, 20])
    monkeypatch.setattr(baseline, "_MOST_MEANS", 0)
    fit = cox(data, strata="site")
    assert len(fit._baseline().means) < data.event.sum() / 2
    np.testing.assert_allclose(fit.survival(NEW, [1.5, 8, 20]), whole, rtol=2e-3)


def test_copies_within_clusters_do_not_narrow_the_band():
    data = lifetimes(2, 400).assign(time=lambda each: each.time + np.linspace(0, 0.9, 400))
    once, clustered = cox(data), cox(pd.concat([data] * 4).reset_index(), cluster="index")
    widths = [np.diff(fit.survival(NEW, [3, 8])[["lower", "upper"]]) for fit in (once, clustered)]
    np.testing.assert_allclose(*widths, rtol=0.12)  # a sandwich of 400 rows is itself uncertain


def test_a_new_level_has_the_mean_curve_of_the_levels():
    data = lifetimes(3, 300).assign(c=np.arange(300) % 10, o=0.0)
    data["time"] *= np.exp(data.c / 4)
    fit = cox(data, "time ~ x + C(c)", prior={"c": "auto"}, offset="o")
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    effects = fit.auxiliary.estimate.iloc[0] * nodes - fit.params["C(c)[0]"]
    each = fit.survival(pd.DataFrame({"x": 0, "c": 0, "o": effects}), 20).estimate
    found = fit.survival({"x": [0], "c": [99], "o": [0]}, 20).estimate.iloc[0]
    assert found == pytest.approx(np.average(each, weights=weights), rel=1e-5)


@pytest.mark.parametrize("options", [{"cluster": "c"}, {"cov": None}, {"prior": "auto"}], ids=str)
def test_a_saved_model_gives_the_same(options, tmp_path):
    fit = cox(DATA, entry="entry", strata="site", **options)
    fit.save(tmp_path / "cox.json")
    loaded = mp.load(tmp_path / "cox.json")
    assert loaded.summary() == fit.summary()
    assert loaded.score(DATA) == fit.score(DATA)
    pd.testing.assert_frame_equal(loaded.survival(NEW, [3, 8]), fit.survival(NEW, [3, 8]))
    pd.testing.assert_frame_equal(loaded.quantile(NEW, 0.4), fit.quantile(NEW, 0.4))
    assert fit.survival(NEW, 3).lower.isna().all() == (fit.cov_kind is None)


@pytest.mark.parametrize("damage", [{"knots": [0]}, {"logs": [0.0]}, {"windows": None}], ids=str)
def test_a_damaged_baseline_is_refused(fit, damage, tmp_path):
    entries = fit.to_dict()
    entries["sets"]["baseline"] |= damage
    del entries["checksum"]
    (tmp_path / "cox.json").write_text(json.dumps(entries | {"checksum": checksum(entries)}))
    with pytest.raises(mp.InputError, match=next(iter(damage))):
        mp.load(tmp_path / "cox.json")


def test_rows_that_were_changed_give_no_curves(tmp_path):
    rng = np.random.default_rng(0)
    X, time = rng.normal(size=(30_000, 8)), rng.integers(1, 50, 30_000).astype(float)
    fit, loglik = (mp.fit(X, time, family="cox"), mp.fit(X, time, family="cox").loglik)
    X *= 2
    assert fit.loglik == loglik
    assert "Concordance" not in fit.summary()
    fit.save(tmp_path / "cox.json")
    for each in (fit, mp.load(tmp_path / "cox.json")):
        with pytest.raises(mp.Error, match="changed in place"):
            each.survival(X[:1], 5)


def test_the_command_line_fits_reports_and_predicts(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("rows.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    roles = "--family cox --event event --entry entry --strata site --weights w --save cox.json --report cox.html"
    for command in (f"fit rows.csv time~x+z+g {roles}", "predict cox.json new.csv --survival 8 -o out.csv"):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        assert not ended.value.code
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, -3:], fit.survival(NEW, 8))
    assert "Proportional hazards" in (tmp_path / "cox.html").read_text(encoding="utf-8")
