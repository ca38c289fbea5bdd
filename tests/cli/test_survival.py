"""Censored regression on the command line."""

import io

import numpy as np
import pandas as pd
import pytest


def test_fit_score_and_curves(run, folder):
    """An exponential law's mean is the time at risk over the events: here 20 / 2."""
    (folder / "pumps.csv").write_text("hours,status,since\n4,2,0\n9,1,3\n12,2,2\n")
    options = "--family", "exponential", "--event", "status=2", "--entry", "since", "--save", "pumps.json"
    assert "2 events, 1 right-censored" in run("fit", "pumps.csv", "hours ~ 1", *options).out
    assert run("score", "pumps.json", "pumps.csv", "--json").json["cross_entropy"] == pytest.approx(
        (2 * np.log(10) + 2) / 3
    )
    found = pd.read_csv(io.StringIO(run("predict", "pumps.json", "pumps.csv", "--quantile", 0.5, "--survival", 5).out))
    np.testing.assert_allclose(found["quantile 0.5:estimate"], 10 * np.log(2))
    np.testing.assert_allclose(found["survival 5:estimate"], np.exp(-0.5))
