"""One estimate of each kind, and of each kind of prior, on small seeded data."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest

import maxpost as mp


def _table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 4, 90), "g": rng.choice(list("abc"), 90)})
    table["log_time"] = np.log(rng.uniform(1, 3, 90))
    table["y"] = np.sin(table.x) + (table.g == "b") + rng.normal(0, 0.5, 90)
    table["k"] = rng.negative_binomial(2, 2 / (2 + np.exp(table.x / 2 + table.log_time)))
    table["sick"] = np.where(table.y + rng.logistic(size=90) > 1, "yes", "no")
    return table.assign(twice=2 * table.x, gappy=table.x.mask(table.index < 4))


TABLE = _table()
TIMES = np.exp(TABLE.y.to_numpy())
MAKERS = {
    "splines": lambda: mp.fit("y ~ bs(x, df=4) + poly(log_time, 2) + g", TABLE),
    "logistic": lambda: mp.fit("sick ~ scale(gappy) + g", TABLE, prior=mp.Normal(0, 2.5)),
    "softmax": lambda: mp.fit("g ~ y", TABLE, prior="normal(0, 1)"),
    "counts": lambda: mp.fit("k ~ x", TABLE, family="negative_binomial", offset="log_time", cov="robust"),
    "pooled": lambda: mp.fit("y ~ x + g", TABLE, prior={"g": "auto"}),
    "lasso": lambda: mp.fit("y ~ x + log_time", TABLE, prior={"log_time": mp.ElasticNet(50, 1), "*": None}),
    "firth": lambda: mp.fit("sick ~ y", TABLE.assign(sick=TABLE.y > 1), prior="jeffreys"),
    "aliased": lambda: mp.fit("y ~ x + twice", TABLE),
    "exact": lambda: mp.fit("twice ~ x", TABLE),
    "bare": lambda: mp.fit(TABLE[["x"]].to_numpy(), TABLE.k, family="tweedie", power=1.5, cov=None),
    "updated": lambda: mp.fit("y ~ x", TABLE[:50]).update(TABLE[50:]),
    "weibull": lambda: mp.fit_distribution(TIMES, "weibull", prior={"shape": mp.Gamma(2, 1)}),
    "censored": lambda: mp.fit_distribution(
        mp.Censored(np.minimum(TIMES, 3), np.where(TIMES > 3, np.inf, TIMES)), "gamma", fixed={"shape": 2}
    ),
    "limit": lambda: mp.fit_distribution([2, 3, 3, 2, 4], "negative_binomial"),
    "fused": lambda: mp.fuse([10.2, 9.7], noise=0.5, prior=mp.Normal(0, 2)),
    "coin": lambda: mp.maximize(
        lambda p: 7 * np.log(p) + 3 * np.log1p(-p), {"p": 0.5}, {"p": (0, 1)}, {"p": mp.Beta(2, 2)}
    ),
}


@cache
def _made(name):
    with warnings.catch_warnings(action="ignore", category=mp.FitWarning):
        return MAKERS[name]()


@pytest.fixture(scope="session")
def table():
    return TABLE


@pytest.fixture(scope="session")
def made():
    return _made


@pytest.fixture(params=MAKERS)
def any_fit(request):
    return _made(request.param)
