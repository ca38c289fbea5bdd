"""Smooths against mgcv's answers, and against smoothing splines worked out from their kernel."""

import numpy as np
import pandas as pd
import pytest
from reference import cases, table
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

import maxpost as mp

# The spreads are the largest differences seen among three bases, and no bounds.
SPREADS = 2
LINKS = {"identity": lambda mean: mean, "logit": logit, "log": np.log}


@pytest.mark.parametrize("case", cases("smooth", "models"))
def test_mgcv(case):
    formula, expect = case["formula"], case["expect"]
    for ends in case.get("period", {}).values():
        formula = formula.replace("bs='cc'", f"period={tuple(ends)}")
    fit = mp.fit(formula, table(case), family=case["family"])
    found, mean, se = fit.predict_interval(pd.DataFrame(case["new"])), *np.array([expect["mean"], expect["mean_se"]])

    assert np.abs((found.estimate - mean) / se).max() < SPREADS * case["spread"]
    edf = fit.effective_parameters - (case["family"] in ("gaussian", "gamma"))
    assert abs(edf - expect["edf"]) < SPREADS * case["spread_edf"]
    for name, value in expect.get("coef", {}).items():
        # 0.0014 errors is 1e-6 nats.
        assert abs(fit.params[name] - value) < (SPREADS * case["spread_coef"] + 0.0014) * expect["se"][name]
        assert fit.se[name] == pytest.approx(expect["se"][name], rel=SPREADS * case["spread_se"])

    # A band also holds the doubt about the strengths and the noise, which mgcv's error leaves out.
    link = LINKS[fit.link]
    widths = (link(found.upper) - link(found.lower)) / (2 * 1.96) / (link(mean + 1e-6 * se) - link(mean)) * 1e-6
    assert 1 - SPREADS * case["spread_se"] < widths.min()
    assert widths.max() < 1.25 + case["spread_se"]


def kernel(a, b):
    """Of twice integrated white noise, whose posterior mean is the cubic smoothing spline (Wahba 1978)."""
    least, most = np.minimum.outer(a, b), np.maximum.outer(a, b)
    return least**2 * (3 * most - least) / 6


def spline_by_reml(x, y, new):
    lines = np.c_[np.ones(len(x)), x]

    def solved(log):
        inverse = np.linalg.inv(np.exp(log) * kernel(x, x) + np.eye(len(x)))
        gram = lines.T @ inverse @ lines
        line = np.linalg.solve(gram, lines.T @ inverse @ y)
        weights = inverse @ (y - lines @ line)
        value = (len(x) - 2) * np.log(y @ weights) + np.linalg.slogdet(gram)[1] - np.linalg.slogdet(inverse)[1]
        left = inverse - inverse @ lines @ np.linalg.solve(gram, lines.T @ inverse)
        return value, line[0] + line[1] * new + np.exp(log) * kernel(new, x) @ weights, len(x) - left.trace()

    best = min(np.arange(-10.0, 16), key=lambda log: solved(log)[0])
    return solved(minimize_scalar(lambda log: solved(log)[0], bounds=(best - 1, best + 1), options={"xatol": 1e-7}).x)


@pytest.mark.parametrize("seed", range(5))
def test_a_knot_at_every_value_gives_the_smoothing_spline_by_reml(seed):
    rng, new = np.random.default_rng(seed), np.linspace(0, 3, 31)
    x = 1 + rng.random(14)[rng.integers(0, 14, 50)]
    y = np.sin(2 * seed * x) + rng.normal(0, 0.3, 50)
    _, expected, edf = spline_by_reml(x, y, new)
    fit = mp.fit("y ~ s(x)", {"x": x, "y": y})
    np.testing.assert_allclose(fit.predict({"x": new}), expected, atol=2e-4)
    assert fit.smooths.edf["s(x)"] == pytest.approx(edf - 1, abs=1e-3)


def test_a_logistic_curve_maximises_laplaces_approximation():
    rng, x = np.random.default_rng(0), np.linspace(1, 2, 12)
    y = rng.binomial(20, expit(np.sin(6 * x)))
    columns = np.c_[np.ones(12), x, np.linalg.cholesky(kernel(x, x))]

    def solved(log):
        precision, beta = np.diag([0, 0, *[np.exp(-log)] * 12]), np.zeros(14)
        for _ in range(12):
            p = expit(columns @ beta)
            curvature = columns.T * (20 * p * (1 - p)) @ columns + precision
            beta += np.linalg.solve(curvature, columns.T @ (y - 20 * p) - precision @ beta)
        loss = -y @ np.log(p) - (20 - y) @ np.log1p(-p)
        return 2 * loss + beta @ precision @ beta + np.linalg.slogdet(curvature)[1] + 12 * log, p

    expected = solved(minimize_scalar(lambda log: solved(log)[0], bounds=(0, 12), options={"xatol": 1e-7}).x)[1]
    fit = mp.fit("y ~ s(x)", {"x": x, "y": y}, trials=20)
    np.testing.assert_allclose(fit.predict({"x": x}), expected, atol=1e-5)
