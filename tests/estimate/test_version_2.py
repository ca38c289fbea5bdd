"""Files of format version 2 open in every release. Never rewrite them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, stats

import maxpost as mp
from maxpost.estimate.document import checksum

FOLDER = Path(__file__).with_name("version_2")


def test_a_learned_prior_keeps_the_likelihoods_limits():
    loaded = mp.load(FOLDER / "auto.json")
    penguins = pd.read_csv(Path(__file__).parents[2] / "examples" / "penguins.csv").dropna()[::8]
    peer = smf.ols("body_mass_g ~ flipper_length_mm + bill_depth_mm", penguins).fit()
    np.testing.assert_allclose(loaded.interval(0.99), peer.conf_int(0.01), rtol=1e-6)
    band = loaded.predict_interval(penguins)[["lower", "upper"]]
    np.testing.assert_allclose(band, peer.get_prediction(penguins).conf_int(), rtol=1e-6)


def test_clusters_keep_their_degrees_of_freedom():
    loaded, means = mp.load(FOLDER / "clustered.json"), np.sin(np.arange(24)).reshape(6, 4).mean(1) + np.arange(6) % 3
    peer = stats.ttest_ind(means[1::2], means[::2])
    np.testing.assert_allclose(loaded.interval(0.9).loc["treated"], peer.confidence_interval(0.9))
    assert (loaded.clusters, loaded.table()["p"]["treated"]) == (6, pytest.approx(peer.pvalue))


def test_a_lasso_keeps_its_posterior():
    grid = np.linspace(-3, 3, 6001)
    below = integrate.cumulative_trapezoid(stats.norm.pdf(grid, 0.5, 0.5) * np.exp(-4 * np.abs(grid)), grid, initial=0)
    limits = mp.load(FOLDER / "lasso.json").interval(0.8).loc["x"]
    assert np.interp(limits, grid, below / below[-1]) == pytest.approx([0.1, 0.9], abs=1e-3)


def test_dates_stay_a_trend():
    slope, intercept = np.polyfit(np.arange(2020, 2026), [1, 3, 2, 5, 4, 6], 1)
    assert mp.load(FOLDER / "dates.json").predict({"day": ["2030-01-01"]}) == pytest.approx([intercept + 2030 * slope])


def test_a_law_keeps_its_limits():
    loaded, expected = mp.load(FOLDER / "distribution.json"), stats.ttest_1samp([4.1, 5.3, 4.8, 6.0, 5.5], 0)
    np.testing.assert_allclose(loaded.interval().loc["mean"], expected.confidence_interval())
    median = loaded.quantile([0.5]).iloc[0][["lower", "upper"]]
    np.testing.assert_allclose(median, expected.confidence_interval(), rtol=0.02)  # a band is not an exact pivot


ROWS = np.arange(48)
PANEL = pd.DataFrame(
    {"g": ROWS % 8, "h": ROWS // 12, "c": ROWS // 8, "x": np.sin(ROWS), "y": np.cos(ROWS**2) + ROWS % 8 / 4}
)
PEER = smf.ols("y ~ x + C(g) + C(h)", PANEL)


def by_cluster(*names):
    groups = PANEL.groupby(list(names)).ngroup()
    found = PEER.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False})
    return found.cov_params() * groups.nunique() / (groups.nunique() - 1)


@pytest.mark.parametrize("name", ["levels", "levels_robust", "levels_clustered", "levels_updated"])
def test_many_levels_keep_their_covariance(name):
    """These have the form that thousands of levels give a root."""
    loaded, model = mp.load(FOLDER / f"{name}.json"), PEER.fit().cov_params()
    others = {
        "levels_robust": PEER.fit(cov_type="HC3").cov_params(),
        "levels_clustered": by_cluster("c"),
        "levels_updated": model / 2,
    }
    np.testing.assert_allclose(loaded.cov.loc[model.index, model.index], others.get(name, model), atol=1e-10)
    np.testing.assert_allclose(
        loaded.update(PANEL).se[model.index] ** 2, np.diag(model) / (2 + (name == "levels_updated"))
    )
    assert loaded.predict_interval(PANEL, kind="observation").notna().all(axis=None)


def test_two_ways_keep_their_slope():
    loaded, expected = (
        mp.load(FOLDER / "levels_two_ways.json"),
        by_cluster("g") + by_cluster("h") - by_cluster("g", "h"),
    )
    assert (loaded.clusters, loaded.se["x"] ** 2) == ((8, 4), pytest.approx(expected.loc["x", "x"]))


def test_a_curvature_that_was_not_factored_keeps_its_reason():
    loaded = mp.load(FOLDER / "unfactored.json")
    assert loaded.se.dropna().to_dict() == pytest.approx(PEER.fit().bse[["Intercept", "x"]].to_dict())
    with pytest.raises(mp.InputError, match="too closely tied"):
        loaded.sample(1)


def test_packed_vectors_masks_and_sparse_dependences_are_read():
    loaded = mp.load(FOLDER / "levels_aliased.json")
    np.testing.assert_allclose(loaded.interval().loc["x"], PEER.fit().conf_int().loc["x"])
    with pytest.warns(mp.FitWarning, match="1 of the new rows depend on an aliased"):
        found = loaded.predict(PANEL[:2].assign(half=[0, 1]))
    np.testing.assert_allclose(found, [PEER.fit().fittedvalues[0], np.nan])


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved, root: root.update(core=99),
        lambda saved, root: root.update(core=root["loadings"]),
        lambda saved, root: root.update(links=root["loadings"]),
        lambda saved, root: root.update(own=None),
        lambda saved, root: saved["arrays"][root["loadings"]].update(columns=saved["arrays"][root["own"]]["columns"]),
        lambda saved, root: saved["arrays"][root["own"]].update(shape=[len(saved["params"]), 1]),
        lambda saved, root: saved["arrays"][root["own"]].update(shape=[len(saved["params"]), 10**12]),
        lambda saved, root: saved.update(arrays=[1] * 9),
    ],
)
def test_parts_of_a_root_that_do_not_fit_together_are_refused(damage, tmp_path):
    saved = json.loads((FOLDER / "levels_clustered.json").read_text())
    del saved["checksum"]
    damage(saved, saved["covariance_root"])
    (tmp_path / "damaged.json").write_text(json.dumps(saved | {"checksum": checksum(saved)}))
    with pytest.raises(mp.InputError, match="missing or not valid"):
        mp.load(tmp_path / "damaged.json")
