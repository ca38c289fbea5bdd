"""Smooths: their bands, on average along the curve, and the test that a curve is 0."""

import numpy as np
import pandas as pd
from scipy.special import expit

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation

CURVES = {
    "a wave": lambda x: np.sin(2 * np.pi * x),
    "a bump": lambda x: 2 * np.exp(-(((x - 0.3) / 0.1) ** 2)) - 0.5,
    "a slight bend": lambda x: x + 1.5 * (x - 0.5) ** 2,
}


def drawn(rng, eta, family):
    """The mean, and a response."""
    if family == "gaussian":
        return eta, eta + rng.normal(0, 0.5, len(eta))
    if family == "binomial":
        return expit(eta), rng.random(len(eta)) < expit(eta)
    return np.exp(eta), rng.poisson(np.exp(eta)) if family == "poisson" else rng.gamma(2, np.exp(eta) / 2)


def band(rng, rows, family, curve, **options):
    x = rng.random(rows)
    mean, y = drawn(rng, CURVES[curve](x), family)
    fit = mp.fit("y ~ s(x)", {"x": x, "y": y}, family=family, **options)
    return covers(fit.predict_interval({"x": x}), mean)


def null_test(rng, rows, family):
    """Beside a real curve, in a column that is correlated with the idle one."""
    x = rng.random(rows)
    table = {"x": x, "z": x + rng.random(rows), "y": drawn(rng, CURVES["a wave"](x), family)[1]}
    return fires(mp.fit("y ~ s(x) + s(z)", table, family=family).smooths.p["s(z)"], 0.05)


@situation("a smooth's band, gaussian, 200 rows")
def _gaussian(rng):
    return {name: band(rng, 200, "gaussian", name) for name in CURVES}


@situation("a smooth's band, gaussian, 25 rows")
def _few_rows(rng):
    return {name: band(rng, 25, "gaussian", name) for name in CURVES}


@situation("a smooth's band, logistic, 400 rows")
def _binary(rng):
    return {name: band(rng, 400, "binomial", name) for name in CURVES}


@situation("a smooth's band, a wave in 100 rows")
def _other_families(rng):
    found = {family: band(rng, 100, family, "a wave") for family in ("binomial", "poisson", "gamma")}
    return found | {"robust": band(rng, 100, "gaussian", "a wave", cov="robust")}


@situation("the band of `te`, 300 rows")
def _surface(rng):
    table = pd.DataFrame({"x": rng.random(300), "z": rng.random(300)})
    mean, y = drawn(rng, np.sin(5 * table.x * table.z).to_numpy(), "gaussian")
    return {"mean": covers(mp.fit("y ~ te(x, z)", table.assign(y=y)).predict_interval(table), mean)}


@situation("the p-value of a smooth that is 0", alpha=0.05)
def _null(rng):
    shapes = (("gaussian", 30), ("gaussian", 200), ("binomial", 300))
    return {f"{family}, {rows} rows": null_test(rng, rows, family) for family, rows in shapes}


@situation("the p-value of a smooth that is 0, with sandwich errors", alpha=0.05)
def _null_with_a_sandwich(rng):
    cluster, x = np.arange(15).repeat(10), rng.random(150)
    uneven = mp.fit("y ~ s(x)", {"x": x, "y": (0.2 + 2 * x**2) * rng.normal(size=150)}, cov="robust")
    table = {"x": x + rng.normal(size=15)[cluster], "y": rng.normal(size=15)[cluster] + rng.normal(size=150)}
    clustered = mp.fit("y ~ s(x)", table, cluster=cluster)
    return {"robust": fires(uneven.smooths.p, 0.05), "15 clusters": fires(clustered.smooths.p, 0.05)}
