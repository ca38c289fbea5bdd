"""Counts with a zero part."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload
from benchmarks.r import in_r

THETA = 2.0
_PSCL = """
f <- pscl::{call}(y ~ . | ., data, dist = "{dist}", reltol = tolerance)
c(f$coefficients$count, {sign} * f$coefficients$zero, log(as.numeric(f$theta)))
"""


def counts(rows: int, columns: int, family: str) -> pd.DataFrame:
    """Every column bears on both parts. About three rows in ten are structural zeros."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    mean, logit = np.array([[1], [-1]]) + rng.normal(0, 0.6 / np.sqrt(columns), (2, columns)) @ X.T
    mean = np.exp(mean) * (1 if family == "poisson" else rng.gamma(THETA, 1 / THETA, rows))
    y = rng.poisson(mean) * (rng.random(rows) > expit(logit))
    return pd.DataFrame({"y": y} | {f"x{number}": column for number, column in enumerate(X.T)})


def ours(table: pd.DataFrame, family: str, option: str) -> np.ndarray:
    fit = mp.fit("y ~ .", table, family=family, **{option: "~ ."})
    assert fit.se.notna().all()
    return np.append(fit.params, [] if fit.theta is None else np.log(fit.theta))


def statsmodels(table: pd.DataFrame, family: str, tolerance: float) -> np.ndarray:
    from statsmodels.discrete import count_model

    X = np.column_stack([np.ones(len(table)), table.iloc[:, 1:]])
    kind = count_model.ZeroInflatedPoisson if family == "poisson" else count_model.ZeroInflatedNegativeBinomialP
    found = kind(table.y.to_numpy(), X, X).fit(disp=0, maxiter=1000, gtol=tolerance)
    assert np.isfinite(found.bse).all()
    zero, mean, alpha = np.split(found.params, [X.shape[1], 2 * X.shape[1]])
    return np.r_[mean, zero, -np.log(alpha)]


def contest(rows: int, columns: int, family: str, option: str, *, with_r: bool = True) -> Contest:
    table = counts(rows, columns, family)
    X, y = np.column_stack([np.ones(rows), table.iloc[:, 1:]]), table.y.to_numpy()

    def loss(answer: np.ndarray) -> float:
        mean, zero, theta = np.split(answer, [columns + 1, 2 * columns + 2])
        mean, zero, theta = np.exp(X @ mean), expit(X @ zero), np.exp(theta)
        law = stats.nbinom(theta, theta / (theta + mean)) if len(theta) else stats.poisson(mean)
        chances = (1 - zero) * (law.pmf(y) if option == "zero" else (y > 0) * law.pmf(y) / law.sf(0))
        return -float(np.log(chances + zero * (y == 0)).sum())

    call, sign = ("zeroinfl", 1) if option == "zero" else ("hurdle", -1)
    code = _PSCL.format(call=call, sign=sign, dist="poisson" if family == "poisson" else "negbin")
    peers = [in_r(f"pscl `{call}`", "pscl", code, table, (1e-8, 1e-10, 1e-12))] * with_r
    if option == "zero":
        warm_up = partial(statsmodels, table[:2000], family, 1e-2)
        peers.append(Peer("statsmodels", partial(statsmodels, table, family), (1e-4, 1e-5, 1e-6), (None,), warm_up))
    return Contest(lambda: ours(table, family, option), peers, loss, data_bytes=int(table.memory_usage().sum()))


@workload("zero-inflated", "zero-inflated negative binomial, 200,000 × 20 in both parts", target=30)
def inflated() -> Contest:
    return contest(200_000, 20, "negative_binomial", "zero", with_r=False)


@workload("hurdle", "hurdle negative binomial, 50,000 × 10 in both parts", target=1)
def hurdle() -> Contest:
    return contest(50_000, 10, "negative_binomial", "hurdle")


@workload("small-zero-inflated", "zero-inflated negative binomial, 500 × 4 in both parts", target=1)
def small() -> Contest:
    return contest(500, 4, "negative_binomial", "zero")


@workload("small-inflated-poisson", "zero-inflated Poisson, 500 × 4 in both parts", target=1)
def small_poisson() -> Contest:
    return contest(500, 4, "poisson", "zero")


@workload("small-hurdle", "hurdle negative binomial, 500 × 4 in both parts", target=1)
def small_hurdle() -> Contest:
    return contest(500, 4, "negative_binomial", "hurdle")
