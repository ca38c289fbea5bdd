"""Questions put to a fit. Where the peer is "the fit", a ratio of 0.2 means that the answer costs five fits."""

import time

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import maxpost as mp
from benchmarks import data
from benchmarks.harness import Contest, Measured, Peer, workload


def logistic_table(rows: int = 100_000, columns: int = 10) -> pd.DataFrame:
    X, y = data.logistic(rows, columns)
    return pd.DataFrame({"y": y} | {f"x{number}": column for number, column in enumerate(X.T)})


def _least_loss(X: np.ndarray, y: np.ndarray, offset: np.ndarray | float = 0.0) -> float:
    """Of a logistic regression, by Newton's method."""
    beta = np.zeros(X.shape[1])
    for _ in range(10):
        mean = expit(X @ beta + offset)
        beta += np.linalg.solve(X.T * (mean * (1 - mean)) @ X, X.T @ (y - mean))
    eta = X @ beta + offset
    return float((np.logaddexp(0, eta) - y * eta).sum())


def _against_the_fit(table: pd.DataFrame, ask, error, allowed: float) -> Contest:
    """Each answer is of a new fit, so that nothing is remembered."""

    def fitted():
        fit = mp.fit("y ~ .", table)
        assert fit.se.notna().all()
        return fit

    def ours() -> Measured:
        fit, start = fitted(), time.perf_counter()
        return Measured(ask(fit), time.perf_counter() - start)

    def score(answer) -> float:
        return error(answer) if isinstance(answer, np.ndarray) else 0.0

    return Contest(ours, [Peer("the fit", fitted, blas_threads=(None,))], score, optimum=0, allowed=allowed)


@workload("anova", "`anova()` of a logistic fit, 100,000 × 10", target=1 / 5)
def anova() -> Contest:
    table = logistic_table()
    X, y = np.column_stack([np.ones(len(table)), table.iloc[:, 1:]]), table.y.to_numpy()
    rises = np.array([_least_loss(np.delete(X, place, 1), y) for place in range(1, X.shape[1])]) - _least_loss(X, y)
    return _against_the_fit(
        table, lambda fit: fit.anova()["statistic"].to_numpy(), lambda found: np.abs(found / 2 - rises).max(), 2e-6
    )


@workload("profile", "one profile interval of that fit", target=1 / 4)
def profile() -> Contest:
    table = logistic_table()
    X, y = np.column_stack([np.ones(len(table)), table.iloc[:, 2:]]), table.y.to_numpy()
    least = _least_loss(np.column_stack([X, table.x0]), y) + ndtri(0.975) ** 2 / 2

    def error(limits: np.ndarray) -> float:
        return max(abs(_least_loss(X, y, limit * table.x0.to_numpy()) - least) for limit in limits)

    return _against_the_fit(table, lambda fit: fit.interval(method="profile", names=["x0"]).to_numpy()[0], error, 1e-5)
