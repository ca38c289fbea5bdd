"""The scripts in examples/ run, and their answers are those of SciPy and of the textbook formulas."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special, stats

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_streptomycin():
    example = run("streptomycin")
    trial, fit = example["trial"], example["fit"]
    assert example["separating"] == ["condition"]
    assert (sum(trial["improved"]), sum(trial["patients"])) == (55, 107)

    # Firth's modified score is 0 at the estimate.
    X = np.column_stack([np.ones(6), [0, 0, 0, 1, 1, 1], [1, 0, 0] * 2, [0, 0, 1] * 2])
    p = special.expit(X @ fit.params.to_numpy())
    W = trial["patients"] * p * (1 - p)
    leverages = W * np.diag(X @ np.linalg.solve(X.T * W @ X, X.T))
    score = X.T @ (trial["improved"] - trial["patients"] * p + leverages * (0.5 - p))
    np.testing.assert_allclose(score, 0, atol=1e-6)
    assert example["odds_ratios"].loc["arm[T.streptomycin]", "lower"] > 1


def test_heart_transplants():
    example = run("heart_transplants")
    patients = example["patients"]
    logs = stats.CensoredData.right_censored(np.log(patients["survival"]), patients["censors"] == 0)
    law = stats.norm(*stats.norm.fit(logs))
    assert example["ranking"].index[0] == "lognormal"
    np.testing.assert_allclose(example["fit"].params, law.args, rtol=1e-4)
    assert example["one_year"]["estimate"].item() == pytest.approx(law.sf(np.log(365)), rel=1e-4)
    assert example["naive"]["estimate"].item() < example["one_year"]["lower"].item()


def test_carbon_dioxide():
    example = run("carbon_dioxide")
    params, covariance = optimize.curve_fit(
        lambda years, base, excess, rate: base + excess * np.exp(rate * years),
        example["years"],
        example["ppm"],
        p0=[280, 40, 0.02],
        sigma=example["covariance"],
        absolute_sigma=True,
    )
    np.testing.assert_allclose(example["fit"].params, params, rtol=1e-5)
    # SciPy's errors come from the expected information, and ours from the observed.
    np.testing.assert_allclose(example["fit"].se, np.sqrt(np.diag(covariance)), rtol=0.02)
    assert example["widening"] > 1.5
