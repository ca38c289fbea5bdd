"""The parameters that are no coefficients, and families that a user writes."""

import numpy as np

import maxpost as mp
from benchmarks.coverage.harness import covers, situation
from benchmarks.coverage.regression import simulated


class Weibull(mp.Family):
    parameters = {"scale": "log", "shape": "log"}  # noqa: RUF012

    def log_probability(self, y, scale, shape):
        z = shape * np.log(y / scale)
        return np.log(shape / y) + z - np.exp(z)

    def quantile(self, probability, scale, shape):
        return scale * (-np.log1p(-probability)) ** (1 / shape)


def theta(rng, rows, columns, truth):
    X = rng.normal(size=(rows, columns))
    y = rng.poisson(rng.gamma(truth, np.exp(1.5 + X[:, 0] / 2) / truth))
    return covers(mp.fit(X, y, family="negative_binomial").auxiliary.loc["theta"], truth)


@situation("theta")
def _theta(rng):
    return {
        "1, from 20 rows and 4 coefficients": theta(rng, 20, 3, 1),
        "2, from 200 rows and 31 coefficients": theta(rng, 200, 30, 2),
        "30, from 100 rows": theta(rng, 100, 1, 30),
    }


@situation("the noise's size, 25 rows")
def _dispersion(rng):
    found = {}
    for family, truth in {"gaussian": 1, "gamma": 1, "tweedie": 2}.items():
        X, y = simulated(rng, family, 25, np.array([1, 0.5, 0]))
        fit = mp.fit(X, y, family=family, power=1.5 if family == "tweedie" else None)
        found[family] = covers(fit.auxiliary.iloc[0], truth)
    return found


@situation("sigma, 20 clusters of 10 that share most of their noise")
def _clustered_sigma(rng):
    cluster, x = np.repeat(np.arange(20), 10), rng.normal(size=200)
    y = x + 0.8 * rng.normal(size=20)[cluster] + 0.6 * rng.normal(size=200)
    return {"sigma": covers(mp.fit(x, y, cluster=cluster).auxiliary.iloc[0], 1)}


@situation("a user's Weibull family, 20 rows, 4 coefficients")
def _own_family(rng):
    X = rng.normal(size=(40, 3))
    y = (scale := np.exp(1 + X[:, 0] / 2)) * rng.weibull(1.5, 40)
    fit = mp.fit(X[:20], y[:20], family=Weibull())
    return {
        "intercept": covers(fit.interval().iloc[0], 1),
        "slope": covers(fit.interval().iloc[1], 0.5),
        "shape": covers(fit.auxiliary.iloc[0], 1.5),
        "scale": covers(fit.predict_interval(X[20:]), scale[20:]),
        "a new observation": covers(fit.predict_interval(X[20:], kind="observation"), y[20:]),
    }


@situation('a user\'s Weibull family under `"auto"`, 100 rows, 15 columns')
def _own_family_learned(rng):
    X = rng.normal(size=(100, 15))
    fit = mp.fit(X, np.exp(1 + X[:, 0] / 2) * rng.weibull(1.5, 100), family=Weibull(), prior="auto")
    return {"the real effect": covers(fit.interval().iloc[1], 0.5), "shape": covers(fit.auxiliary.iloc[0], 1.5)}
