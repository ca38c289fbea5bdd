"""Files of format version 2 open in every release. Never rewrite them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, stats

import maxpost as mp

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
