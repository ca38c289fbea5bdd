"""Files of format version 1 open in every release. Never rewrite them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import maxpost as mp

FOLDER = Path(__file__).with_name("version_1")
NUMBERS = json.loads(FOLDER.with_name("version_1_numbers.json").read_text())


@pytest.fixture(scope="module")
def penguins():
    return pd.read_csv(Path(__file__).parents[2] / "examples" / "penguins.csv").dropna()


def test_regression(penguins):
    loaded = mp.load(FOLDER / "regression.json")
    # The same space of curves as the saved scale(), poly() and bs() span.
    terms = "bs(flipper_length_mm, df=4) + bill_length_mm + I(bill_length_mm**2) + bill_depth_mm + species * sex"
    peer = smf.ols(f"body_mass_g ~ {terms}", penguins).fit()
    expected = peer.get_prediction(penguins[::40]).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    np.testing.assert_allclose(loaded.predict_interval(penguins[::40]), expected, rtol=1e-8)
    np.testing.assert_allclose(loaded.update(penguins).params, loaded.params, rtol=1e-8)
    assert "333 used" in loaded.summary()


def test_a_pooled_term_still_predicts_a_new_level():
    loaded = mp.load(FOLDER / "pooled.json")
    expected = 1 / (1 + np.exp(-loaded.params["Intercept"] - 4000 * loaded.params["body_mass_g"]))
    assert loaded.predict({"body_mass_g": [4000], "species": ["Emperor"]}) == pytest.approx([expected])


def test_distribution(penguins):
    loaded = mp.load(FOLDER / "distribution.json")
    shape, _, scale = stats.gamma.fit(penguins.body_mass_g, floc=0)
    np.testing.assert_allclose(loaded.params, [shape, 1 / scale], rtol=1e-6)
    assert mp.compare({"then": loaded, "now": mp.fit("body_mass_g ~ 1", penguins)}).index[0] == "then"


def test_fusion():
    loaded = mp.load(FOLDER / "fusion.json")
    assert loaded.params["x"] == pytest.approx((1.2 + 0.7) / (2 + 0.25 / 4))
    assert loaded.update([1.0]).params["x"] == pytest.approx((1.2 + 0.7 + 1.0) / (3 + 0.25 / 4))


def test_likelihood():
    loaded = mp.load(FOLDER / "likelihood.json")
    assert loaded.params["p"] == pytest.approx((7 + 1) / (10 + 2))
    assert loaded.prior == {"p": mp.Beta(2, 2)}


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("saved_again", [False, True])
def test_every_number_is_as_the_first_release_gave_it(name, saved_again, penguins, tmp_path):
    loaded, expected = mp.load(FOLDER / f"{name}.json"), NUMBERS[name]
    if saved_again:
        loaded.save(tmp_path / "again.json")
        loaded = mp.load(tmp_path / "again.json")
    pd.testing.assert_frame_equal(loaded.table().reset_index(drop=True), pd.DataFrame(expected["table"]), rtol=1e-10)
    np.testing.assert_allclose(loaded.interval(0.8), expected["interval"], rtol=1e-10)
    for kind in expected.keys() & {"mean", "observation"}:
        np.testing.assert_allclose(loaded.predict_interval(penguins[::120], kind=kind), expected[kind], rtol=1e-10)
    if "quantile" in expected:
        np.testing.assert_allclose(loaded.quantile([0.1, 0.9]), expected["quantile"], rtol=1e-10)


def test_robust_opens_as_hc0():
    loaded = mp.load(FOLDER / "robust.json")
    assert loaded.cov_kind == "HC0"
    assert "HC0" in loaded.summary()


def test_many_levels_keep_their_intervals():
    """The file has a diagonal and a narrow root in place of a dense one, as those of over 5,000 coefficients do."""
    rows = np.arange(48)
    table = pd.DataFrame({"g": rows % 8, "x": np.sin(rows), "y": np.cos(rows**2) + rows % 8 / 4})
    loaded, peer = mp.load(FOLDER / "levels.json"), smf.ols("y ~ x + C(g)", table).fit()
    np.testing.assert_allclose(loaded.se[peer.bse.index], peer.bse)
    np.testing.assert_allclose(
        loaded.predict_interval(table)[["lower", "upper"]], peer.get_prediction(table).conf_int()
    )
    np.testing.assert_allclose(loaded.update(table).se, loaded.se / np.sqrt(2))
