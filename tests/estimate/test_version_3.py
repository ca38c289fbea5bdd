"""Files of format version 3 open in every release. Never rewrite them.

They are fits of the simulated `version_3/rows.csv`. `version_3_numbers.json` has what `answers` gave before saving.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import maxpost as mp
from maxpost.estimate.document import checksum

FOLDER = Path(__file__).with_name("version_3")
NUMBERS = json.loads(FOLDER.with_name("version_3_numbers.json").read_text())
ROWS = pd.read_csv(FOLDER / "rows.csv")
NEW = ROWS.iloc[[0, 17, 59]].assign(g=[0, 99, 5], x=[-0.4, 0.3, 2.9])


def answers(fit):
    found = {
        "table": fit.table(),
        "interval": fit.interval(0.8),
        "cov": fit.cov,
        "auxiliary": fit.auxiliary,
        "smooths": fit.smooths,
        "measures": [fit.loglik, fit.aic, fit.effective_parameters, fit.restricted_loglik or np.nan],
        "prediction": fit.predict_interval(NEW),
        "score": fit.score(ROWS[20:]),
    }
    for name, group in fit.groups.items():
        found |= {name: group.table(), f"{name} sd": group.sd, f"{name} correlation": group.correlation}
    if fit.family in ("gaussian", "poisson", "tweedie", "beta"):
        found["observation"] = fit.predict_interval(NEW, kind="observation")
    if fit.family in ("weibull", "lognormal", "loglogistic", "exponential", "cox"):
        found["survival"] = fit.survival(NEW, [0.5, 2])
    return {key: np.ravel(np.asarray(value, float)) for key, value in found.items()}


def test_every_file_has_its_numbers():
    assert {path.stem for path in FOLDER.glob("*.json")} == set(NUMBERS)


@pytest.mark.parametrize("name", NUMBERS)
def test_a_file_opens_whole_and_can_be_saved_again(name, tmp_path):
    loaded = mp.load(FOLDER / f"{name}.json")
    loaded.save(tmp_path / "again.json")
    again = mp.load(tmp_path / "again.json")
    assert again.summary() == loaded.summary()
    for found in (answers(loaded), answers(again)):
        assert list(found) == list(NUMBERS[name])
        for key, expected in NUMBERS[name].items():
            np.testing.assert_allclose(found[key], np.array(expected, float), rtol=1e-7, atol=1e-12, err_msg=key)


@pytest.mark.parametrize("name", ["groups", "groups_binary", "smooths", "ordinal", "zero_inflated", "weibull"])
def test_a_file_can_be_updated(name):
    """The same rows again leave the estimate about where it was, and narrow it."""
    loaded = mp.load(FOLDER / f"{name}.json")
    with warnings.catch_warnings(action="ignore", category=mp.FitWarning):
        later = loaded.update(ROWS)
    assert (abs(later.params - loaded.params) < loaded.se).all()
    assert (later.se < loaded.se).all()


def test_a_mixed_model_has_the_estimates_of_its_own_scales():
    loaded = mp.load(FOLDER / "groups.json")
    group, X = loaded.groups["g"], np.column_stack([np.ones(len(ROWS)), ROWS.x])
    of_level, is_same = (
        group.correlation.to_numpy() * np.outer(group.sd, group.sd),
        np.equal.outer(*[ROWS.g.values] * 2),
    )
    weighted = np.linalg.solve(X @ of_level @ X.T * is_same + loaded.sigma**2 * np.eye(len(X)), X)
    np.testing.assert_allclose(loaded.params, np.linalg.solve(weighted.T @ X, weighted.T @ ROWS.y), rtol=1e-6)


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.update(groups=None),
        lambda saved: saved["groups"].update(g=[]),
        lambda saved: saved["groups"]["g"]["root"].update(shape=[1, 4]),
        lambda saved: saved["groups"]["g"].pop("wide_root"),
        lambda saved: saved.update(latent=None),
        lambda saved: saved["latent"].update(named=[0, 0]),
        lambda saved: saved["latent"]["params"].pop(),
        lambda saved: saved.update(method=1),
    ],
)
def test_groups_that_do_not_fit_together_are_refused(damage, tmp_path):
    saved = json.loads((FOLDER / "groups.json").read_text())
    del saved["checksum"]
    damage(saved)
    (tmp_path / "damaged.json").write_text(json.dumps(saved | {"checksum": checksum(saved)}))
    with pytest.raises(mp.InputError, match="missing or not valid"):
        mp.load(tmp_path / "damaged.json")
