"""Files of format version 3 that are no regressions open in every release. Never rewrite them.

They are fits of simulated values. `version_3_kinds_numbers.json` has what `answers` gave before saving.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import maxpost as mp

FOLDER = Path(__file__).with_name("version_3_kinds")
QUESTIONS = {
    "gev": lambda fit: fit.return_level([10, 100]),
    "generalised_pareto": lambda fit: fit.return_level([100, 1000]),
    "pareto": lambda fit: fit.return_level([100, 1000]),
    "scipy_law": lambda fit: fit.quantile([0.1, 0.9]),
    "mixture": lambda fit: fit.predict([[0, 1], [2, 2]]),
    "mixture_of_counts": lambda fit: fit.predict([0, 4, 9]),
    "histogram": lambda fit: fit.predict_interval([0.5, 2], model=decay),
    "sensors": lambda fit: fit.auxiliary,
    "array_parameter": lambda fit: fit.derive(lambda p: p["w"].sum()),
    "track": lambda fit: fit.advance(1, 0.1).update([0.4, 1.1], np.eye(2)).table(),
}


def decay(x, height, rate):
    return height * np.exp(-rate * x)


def answers(name, fit):
    found = {"table": fit.table(), "cov": fit.cov, "loglik": fit.loglik, "own": QUESTIONS[name](fit)}
    return {key: np.ravel(np.asarray(value, float)) for key, value in found.items()}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_file_opens_whole_and_can_be_saved_again(name, tmp_path):
    numbers = json.loads(FOLDER.with_name("version_3_kinds_numbers.json").read_text())[name]
    loaded = mp.load(FOLDER / f"{name}.json")
    loaded.save(tmp_path / "again.json")
    for fit in (loaded, mp.load(tmp_path / "again.json")):
        for key, found in answers(name, fit).items():
            np.testing.assert_allclose(found, np.array(numbers[key], float), rtol=1e-6, atol=1e-12, err_msg=key)
