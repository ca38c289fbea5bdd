"""Models with `zero=`, `hurdle=` or `scale=`."""

import numpy as np
from scipy.special import expit

import maxpost as mp
from benchmarks.coverage.harness import covers, situation

MEAN, ZERO, SCALE = np.array([1.2, 0.5]), np.array([-0.7, 0.8]), np.array([-0.7, 0.4])
NEW, THETA, TRIALS = np.array([[0, 0], [1, -1], [-1, 0.5]]), 3.0, 10


def drawn(rng, family, eta, spread):
    mean = np.exp(eta)
    if family == "negative_binomial":
        return rng.poisson(rng.gamma(THETA, mean / THETA))
    if family == "gamma":
        return rng.gamma(1 / spread, mean * spread)
    if family in ("gaussian", "lognormal"):
        return rng.normal(eta, spread) if family == "gaussian" else rng.lognormal(eta, spread)
    return rng.poisson(mean) if family == "poisson" else rng.binomial(TRIALS, expit(eta))


def with_zeros(family, option, rows, rng):
    """The mean's formula has both columns, and the zeros' the second."""
    X = rng.normal(size=(rows, 2))
    y = drawn(rng, family, eta := MEAN[0] + MEAN[1] * X[:, 0], 0.5)
    while option == "hurdle" and not y.all():
        y = np.where(y == 0, drawn(rng, family, eta, 0.5), y)
    y = y * (rng.random(rows) > expit(ZERO[0] + ZERO[1] * X[:, 1]))
    fit = mp.fit(X, y, family=family, trials=TRIALS if family == "binomial" else None, **{option: "~ x1"})
    limits, chances = fit.interval(), expit(ZERO[0] + ZERO[1] * NEW[:, 1])
    found = {
        "slope": covers(limits.loc["x0"], MEAN[1]),
        "zeros' intercept": covers(limits.loc["zero:Intercept"], ZERO[0]),
        "zeros' slope": covers(limits.loc["zero:x1"], ZERO[1]),
    }
    if family in ("poisson", "negative_binomial") and option == "hurdle":
        return found
    eta = MEAN[0] + MEAN[1] * NEW[:, 0]
    mean = expit(eta) if family == "binomial" else np.exp(eta + 0.5**2 / 2 * (family == "lognormal"))
    return found | {"mean": covers(fit.predict_interval(NEW), (1 - chances) * mean)}


def with_scale(family, rows, rng):
    X = rng.normal(size=(rows, 2))
    y = drawn(rng, family, MEAN[0] + MEAN[1] * X[:, 0], np.exp(SCALE[0] + SCALE[1] * X[:, 1]))
    fit = mp.fit(X, y, family=family, scale="~ x1")
    limits, new = fit.interval(), rng.normal(size=(20, 2))
    outcomes = drawn(rng, family, MEAN[0] + MEAN[1] * new[:, 0], np.exp(SCALE[0] + SCALE[1] * new[:, 1]))
    return {
        "slope": covers(limits.loc["x0"], MEAN[1]),
        "scale's intercept": covers(limits.loc["scale:Intercept"], SCALE[0]),
        "scale's slope": covers(limits.loc["scale:x1"], SCALE[1]),
        "observation": covers(fit.predict_interval(new, kind="observation"), outcomes),
    }


def register(title, run, *arguments):
    situation(title)(lambda rng: run(*arguments, rng))


for _option, _family, _rows in (
    ("zero", "poisson", 60),
    ("zero", "negative_binomial", 100),
    ("zero", "binomial", 40),
    ("hurdle", "poisson", 40),
    ("hurdle", "negative_binomial", 60),
    ("hurdle", "gamma", 30),
    ("hurdle", "lognormal", 30),
):
    register(f"{_family} with {_option}=, {_rows} rows", with_zeros, _family, _option, _rows)
for _family, _rows in (("gaussian", 20), ("gamma", 30)):
    register(f"{_family} with scale=, {_rows} rows", with_scale, _family, _rows)


@situation("the overdispersion test, 60 zero-inflated Poisson counts", alpha=0.01)
def _overdispersion(rng):
    X = rng.normal(size=(60, 2))
    y = rng.poisson(np.exp(MEAN[0] + MEAN[1] * X[:, 0])) * (rng.random(60) > 0.3)
    return {"fires": any("overdispersed" in note for note in mp.fit(X, y, family="poisson", zero="~ 1").notes)}
