"""Additive models, on the four test functions of Gu and Wahba (1991).

Bases differ, so no objective is shared. An answer is the linear predictor in new rows, and its score the logarithm of
its root mean squared error. A peer gets the smallest basis with which that error is within a tenth of the least.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload
from benchmarks.r import in_r

FUNCTIONS = {
    "a": lambda x: 2 * np.sin(np.pi * x),
    "b": lambda x: np.exp(2 * x),
    "c": lambda x: 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10,
    "d": lambda x: 0 * x,
}
SIZES = (10, 20, 40)
_SCORED_ROWS = 500


def additive(rows: int, columns: str, family: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The table, and the true linear predictor."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.random(rows) for name in columns})
    eta = sum(FUNCTIONS[name](table[name].to_numpy()) for name in columns) / 2 - 4
    y = eta + rng.normal(size=rows) if family == "gaussian" else 1.0 * (rng.random(rows) < expit(eta))
    return table.assign(y=y), eta


def ours(table: pd.DataFrame, family: str) -> np.ndarray:
    fit = mp.fit("y ~ " + " + ".join(f"s({name})" for name in table.columns[:-1]), table, family=family)
    assert np.isfinite(fit.se).all()
    means = fit.predict(table[:_SCORED_ROWS])
    return means if family == "gaussian" else logit(means)


def mgcv(function: str, options: str, table: pd.DataFrame, family: str) -> Peer:
    terms = " + ".join(f"s({name}, bs = 'cr', k = tolerance)" for name in table.columns[:-1])
    code = f"predict({function}(y ~ {terms}, {family}, data, {options}), data[1:{_SCORED_ROWS}, ])"
    return in_r(f"mgcv's {function}({options})", "mgcv", code, table, SIZES)


def rust(table: pd.DataFrame, method: str) -> Peer:
    def run(size: int) -> np.ndarray:
        from mgcv_rust import Gam

        X = table.iloc[:, :-1]
        model = Gam(list(X), k_default=size, method=method).fit(X, table.y)
        assert np.isfinite(model.vcov_).all()
        return model.predict(X[:_SCORED_ROWS])

    return Peer(f"mgcv-rust, {method}", run, SIZES)


def contest(rows: int, columns: str, family: str, peers: Callable[[pd.DataFrame], list[Peer]]) -> Contest:
    table, eta = additive(rows, columns, family)
    return Contest(
        ours=lambda: ours(table, family),
        peers=peers(table),
        objective=lambda answer: float(np.log(np.mean((answer - eta[:_SCORED_ROWS]) ** 2)) / 2),
        allowed=0.1,
        unit="log error",
        data_bytes=int(table.memory_usage().sum()),
    )


@workload("smooths", "four smooths, logistic, 500,000 rows", target=6)
def large() -> Contest:
    options = "discrete = TRUE, nthreads = parallel::detectCores()"
    return contest(500_000, "abcd", "binomial", lambda table: [mgcv("bam", options, table, "binomial")])


@workload("small-smooths", "three smooths, gaussian, 2,000 rows", target=1)
def small() -> Contest:
    return contest(2000, "abc", "gaussian", lambda table: [rust(table, "fREML"), rust(table, "REML")])
