"""Two-way clusters, and fixed effects beside clusters."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import cases, table
from scipy import stats
from statsmodels.stats.sandwich_covariance import cov_cluster

import maxpost as mp
from maxpost.regression.inference import refits
from maxpost.regression.solve import dual


def panel(seed=0, firms=30, years=12):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.repeat(np.arange(firms * years), rng.integers(0, 3, firms * years)), years)

    def shocks():
        lasting = rng.normal(size=firms)[firm] * np.cos(year) + rng.normal(size=years)[year] * np.sin(firm)
        return lasting + rng.normal(size=firms)[firm] + rng.normal(size=years)[year] + rng.normal(size=len(firm))

    return pd.DataFrame({"firm": firm, "year": year, "x": shocks(), "z": shocks(), "y": shocks()})


def difference(peer, data):
    """V₁ + V₂ − V₁₂ from statsmodels' one-way matrices, each with the factor G/(G − 1) alone."""
    ways = [data.groupby(names).ngroup().to_numpy() for names in (["firm"], ["year"], ["firm", "year"])]
    first, second, both = (cov_cluster(peer, way, use_correction=False) * (way.max() + 1) / way.max() for way in ways)
    return pd.DataFrame(first + second - both, peer.params.index, peer.params.index)


@pytest.mark.parametrize("case", cases("questions", "models", lambda case: "cluster" in case["ask"]))
def test_two_ways_agree_with_r(case):
    found = mp.fit(case["formula"], table(case), family=case["family"], cluster=case["ask"]["cluster"]).se
    assert found.to_dict() == pytest.approx(case["expect"]["se_cluster"], rel=2 * case["rtol"])


def test_two_ways_beside_statsmodels_however_they_are_given():
    data = panel()
    expected = difference(smf.ols("y ~ x + z", data).fit(), data)
    pair = data[["firm", "year"]]
    for cluster in (
        ["firm", "year"],
        ("year", "firm"),
        [data.firm, data.year.to_numpy()],
        ["firm", list(data.year)],
        pair,
        pair.to_numpy(),
    ):
        fit = mp.fit("y ~ x + z", data, cluster=cluster)
        np.testing.assert_allclose(fit.cov, expected, rtol=1e-9)
        assert sorted(fit.clusters) == [12, 30]
    assert "30 and 12 clusters" in fit.summary()


@pytest.mark.parametrize("firms", [30, 600])
def test_slopes_keep_the_two_way_formula_beside_both_fixed_effects(firms):
    data, slopes = panel(firms=firms), ["x", "z"]
    dummies = pd.get_dummies(data[["firm", "year"]].astype(str), dtype=float).to_numpy()
    within = data[["y", *slopes]] - dummies @ np.linalg.lstsq(dummies, data[["y", *slopes]])[0]
    fit = mp.fit("y ~ x + z + C(firm) + C(year)", data, cluster=["firm", "year"])
    np.testing.assert_allclose(
        fit.cov.loc[slopes, slopes], difference(smf.ols("y ~ 0 + x + z", within).fit(), data), rtol=1e-7
    )
    assert np.linalg.eigvalsh(fit.cov).min() > -1e-12
    assert fit.interval().dropna().index.tolist() == slopes
    assert "negative" not in fit.summary()


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(3, 6), st.floats(-6, 6))
def test_two_ways_give_a_covariance_whatever_the_units(seed, years, power):
    rng = np.random.default_rng(seed)
    data = panel(seed, 12, years)
    data[["x", "z", "y"]] = rng.normal(size=(len(data), 3))
    fit = mp.fit("y ~ x + z", data, cluster=["firm", "year"])
    formula = difference(smf.ols("y ~ x + z", data).fit(), data).iloc[1:, 1:]
    assert np.linalg.eigvalsh(fit.cov).min() > -1e-12
    assert np.linalg.eigvalsh(fit.cov.iloc[1:, 1:] - formula).min() > -1e-12
    assert ("negative variance" in " ".join(fit.summary().split())) == (np.linalg.eigvalsh(formula).min() < 0)
    moved = mp.fit(
        "y ~ x + z", data.assign(x=(data.x + 50) * 10**power).sample(frac=1, random_state=0), cluster=["year", "firm"]
    )
    np.testing.assert_allclose(moved.table()[["t", "p"]][1:], fit.table()[["t", "p"]][1:], rtol=1e-5)


def test_weights_are_repeats_in_two_ways():
    data = panel()
    weights = np.random.default_rng(0).integers(0, 4, len(data))
    weighted = mp.fit("y ~ x + C(firm)", data, weights=weights, cluster=["firm", "year"])
    repeated = mp.fit("y ~ x + C(firm)", data.loc[data.index.repeat(weights)], cluster=["firm", "year"])
    np.testing.assert_allclose(weighted.table(), repeated.table(), rtol=1e-6)


def test_a_way_that_lies_within_the_other_changes_no_error():
    data = panel().eval("state = firm // 4")
    both, alone = (mp.fit("y ~ x + z", data, cluster=cluster) for cluster in (["firm", "state"], "state"))
    np.testing.assert_allclose(both.cov, alone.cov)
    np.testing.assert_allclose(both.interval(), alone.interval())


@pytest.mark.parametrize("firms", [8, 700])
def test_levels_within_clusters_cost_a_slope_no_degrees_of_freedom(firms):
    """With two periods, it is Student's test of the firms' differences."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.repeat(np.arange(firms), 2), "after": np.tile([0.0, 1.0], firms)})
    data["y"] = rng.normal(size=firms)[data.firm] + rng.normal(size=2 * firms)
    with pytest.warns(mp.FitWarning, match="0 by construction") if firms < 10 else nullcontext():
        fit = mp.fit("y ~ after + C(firm)", data, cluster="firm")
    assert "0 by construction" in " ".join(fit.summary().split())
    found = fit.table()
    peer = stats.ttest_rel(data.y[1::2], data.y[::2])
    np.testing.assert_allclose(
        found.loc["after", ["t", "lower", "upper"]], [peer.statistic, *peer.confidence_interval()]
    )
    assert found.drop("after")[["lower", "upper", "p"]].isna().all(axis=None)


def test_errors_that_were_put_off_outlive_a_change_of_the_data():
    rng = np.random.default_rng(0)
    data = dict(zip("abcdey", rng.normal(size=(6, 200_000)), strict=True)) | {"firm": np.arange(200_000) // 50}
    expected = mp.fit("y ~ a + b + c + d + e + C(firm)", data, cluster="firm").table()
    fit = mp.fit("y ~ a + b + c + d + e + C(firm)", data, cluster="firm")
    data["a"] *= 2  # columns so long are not copied
    np.testing.assert_allclose(fit.table(), expected, rtol=1e-3, atol=1e-5)
    assert "take the clusters as alike" in " ".join(fit.summary().split())


def test_levels_across_clusters_hide_half_of_a_variance_and_the_limits_restore_it():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"pair": np.repeat(np.arange(1500), 2), "x": np.tile([0.0, 1.0], 1500)})
    data["y"], data["site"] = rng.normal(size=3000), rng.permutation(3000) // 2
    fit, model = (mp.fit("y ~ x + C(pair)", data, **options) for options in ({"cluster": "site"}, {}))
    # The sandwich's own error is about 3% here.
    assert fit.se["x"] == pytest.approx(model.se["x"] / np.sqrt(2), rel=0.1)
    assert np.ptp(fit.interval().loc["x"]) == pytest.approx(np.ptp(model.interval().loc["x"]), rel=0.1)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (["firm", "year", "x"], "one or two columns"),
        (["firm", "yaer"], "'yaer'.*'year'"),
        (["firm", np.zeros(5)], "second cluster has 5 rows"),
        (["firm", "one"], "second cluster has a single value"),
        ([], "cluster has 0 rows"),
    ],
)
def test_what_cannot_be_clusters_is_named(cluster, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit("y ~ x", panel().assign(one=1), cluster=cluster)


def test_a_few_new_rows_among_many_levels_are_tested_without_a_kernel(monkeypatch):
    rng = np.random.default_rng(0)
    old, new = (
        pd.DataFrame({"firm": firm, "y": rng.normal(size=len(firm))})
        for firm in (np.repeat(np.arange(3000), 2), rng.integers(0, 3000, 500))
    )
    monkeypatch.delattr(dual.Block, "kernel")
    found = mp.fit("y ~ C(firm)", old, dispersion=1).update(new).prior_conflict
    later = new.groupby("firm").y
    squares = ((later.mean() - old.groupby("firm").y.mean()) ** 2 / (1 / later.size() + 1 / 2)).dropna()
    assert found == pytest.approx(stats.chi2.sf(squares.sum(), len(squares)), rel=1e-5)


def test_a_prior_that_the_score_test_clears_needs_no_separated_refit(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.repeat(np.arange(2000), 4)})
    data["y"] = rng.logistic(rng.normal(0, 0.5, 2000)[data.firm]) > 0
    monkeypatch.delattr(refits, "lowest_point")
    fit = mp.fit("y ~ 0 + C(firm)", data, prior=mp.Normal(0, 0.5))
    effects, events = fit.params.to_numpy(), data.groupby("firm").y.sum().to_numpy()
    chances = stats.logistic.cdf(effects)
    statistic = np.sum((effects / 0.5) ** 2 + (events - 4 * chances) ** 2 / (4 * chances * (1 - chances)))
    assert fit.prior_conflict == pytest.approx(stats.chi2.sf(statistic, 2000), rel=1e-3)


def trends(firms):
    rng = np.random.default_rng(0)
    firm, minute = np.divmod(np.arange(6 * firms), 6)
    x, y = rng.normal(size=(2, 6 * firms))
    return pd.DataFrame({"firm": pd.Categorical(firm), "minute": minute, "time": 1.7e9 + 60 * minute, "x": x, "y": y})


def detrended(data):
    """Least squares, once each firm's own line is taken out."""
    lines = np.vander(np.arange(6), 2)
    values = data[["x", "y"]].to_numpy().reshape(-1, 6, 2)
    left = pd.DataFrame((values - lines @ np.linalg.pinv(lines) @ values).reshape(-1, 2), columns=["x", "y"])
    peer = smf.ols("y ~ 0 + x", left).fit(cov_type="HC0")
    return pytest.approx([peer.params["x"], peer.bse["x"]], rel=1e-6)


def test_each_level_may_have_a_trend_in_unix_time():
    data = trends(250)
    fit = mp.fit("y ~ x + firm + firm:time", data, cov="HC0")
    assert [fit.params["x"], fit.se["x"]] == detrended(data)
    with pytest.warns(mp.FitWarning, match="cannot tell"):
        assert len(mp.fit("y ~ x + firm + firm:time + C(minute)", data).aliased) == 1


def test_too_many_such_trends_are_refused_with_a_remedy():
    data = trends(2600)
    with pytest.raises(mp.InputError, match=r"g:center\(t\)"):
        mp.fit("y ~ x + firm + firm:time", data)
    fit = mp.fit("y ~ x + firm + firm:center(time)", data, cov="HC0")
    assert [fit.params["x"], fit.se["x"]] == detrended(data)
    assert np.isnan(mp.fit("y ~ x + firm + firm:time", data, prior=mp.Normal(0, 1e-6)).prior_conflict)


@pytest.mark.parametrize("constant", ["size", "C(firm // 4)"])
def test_a_prior_that_rounding_hides_leaves_a_slope_its_error(constant):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.repeat(np.arange(500), 4), "x": rng.normal(size=2000), "y": rng.normal(size=2000)})
    data["size"] = rng.normal(size=500)[data.firm]
    fit = mp.fit(f"y ~ x + {constant} + C(firm)", data, dispersion=1, prior=mp.Normal(0, 1e8))
    within = data.x - data.groupby("firm").x.transform("mean")
    assert [fit.se["x"], fit.effective_parameters] == pytest.approx([1 / np.linalg.norm(within), 501], rel=1e-5)


@pytest.mark.filterwarnings("ignore:No standard error")
@pytest.mark.parametrize("errors", [{"cov": "robust"}, {"cluster": "site"}])
def test_a_row_that_its_own_slope_fits_changes_no_other_prediction(errors):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(241) // 8, "site": rng.integers(0, 60, 241)})
    data["x"], data["y"] = rng.normal(size=(2, 241))
    data.loc[240, "site"] = data.site[0]
    with_it, without = (
        mp.fit("y ~ C(firm) + C(firm):x", rows, prior={"C(firm)": mp.Normal(0, 0.5)}, **errors)
        for rows in (data, data[:-1])
    )
    np.testing.assert_allclose(with_it.predict_interval(data[:-1]), without.predict_interval(data[:-1]), atol=1e-3)


def test_the_limits_of_a_poorly_linked_second_category_cover():
    rng, covers = np.random.default_rng(0), []
    worker = np.repeat(np.arange(150), 5)
    data = pd.DataFrame({"worker": worker, "firm": worker % 70, "x": rng.normal(size=750)})
    for _ in range(40):
        fit = mp.fit("y ~ C(worker) + C(firm):x", data.assign(y=rng.normal(size=750)), cluster="worker")
        limits = fit.interval().dropna()
        covers += list(limits.lower * limits.upper < 0)
    assert np.mean(covers) > 0.9
