"""Other layouts, shapes and interfaces than the main workloads have. The target is only to be no slower."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

import maxpost as mp
from benchmarks import data, peers
from benchmarks.harness import Contest, workload
from benchmarks.objectives import Glm
from benchmarks.regression import INTELEX, SKLEARN, ridge_contest, softmax_contest


def _logistic(X: np.ndarray, y: np.ndarray, given: Any = None) -> Contest:
    """Both sides get `given`, if there is one: the same values in another container."""
    given = X if given is None else given
    rivals = [peers.logistic(INTELEX, "lbfgs", given, y, 1), peers.logistic(SKLEARN, "lbfgs", given, y, 1e-4)]
    if X.shape[1] <= 100:
        rivals.append(peers.logistic(SKLEARN, "newton-cholesky", given, y, 1e-2))

    def ours() -> np.ndarray:
        return mp.fit(given, y, family="binomial", prior=mp.Normal(0, 1), cov=None).params.to_numpy()

    return replace(ridge_contest(Glm(X, y), rivals), ours=ours)


@workload("float32", "logistic, 5e5 × 50, float32", target=1)
def float32() -> Contest:
    X, y = data.logistic(500_000, 50)
    return _logistic(X.astype(np.float32).astype(float), y, X.astype(np.float32))


@workload("column-major", "the same, float64, column-major", target=1)
def column_major() -> Contest:
    X, y = data.logistic(500_000, 50)
    return _logistic(np.asfortranarray(X), y)


@workload("polars", "the same from Polars", target=1)
def polars() -> Contest:
    import polars as pl

    X, y = data.logistic(500_000, 50)
    return _logistic(X, y, pl.DataFrame(X))


@workload("estimator", "the same through `MAPClassifier`", target=1)
def estimator() -> Contest:
    from maxpost.sklearn import MAPClassifier

    X, y = data.logistic(500_000, 50)
    return replace(_logistic(X, y), ours=lambda: peers.coefficients(MAPClassifier(mp.Normal(0, 1)).fit(X, y)))


@workload("rare", "logistic, 1e6 × 20, 1 positive in 10,000", target=1)
def rare() -> Contest:
    X, rng = data.correlated(1_000_000, 20)
    return _logistic(X, data.events(data.predictor(X, rng, 1.0) - 9.7, rng))


@workload("collinear", "logistic, 2e5 × 50, columns correlated by 0.999", target=1)
def collinear() -> Contest:
    X, rng = data.correlated(200_000, 50)
    X += 30 * rng.standard_normal((len(X), 1))
    return _logistic(X, data.events(data.predictor(X, rng, 1.5), rng))


@workload("medium", "logistic, 5,000 × 50", target=1)
def medium() -> Contest:
    return _logistic(*data.logistic(5000, 50))


@workload("few-rows", "logistic, 500 × 10,000", target=1)
def few_rows() -> Contest:
    X, y = data.logistic(500, 10_000)
    return replace(_logistic(X, y), optimum=Glm(sparse.csr_array(X), y).least)


@workload("few-rows-ridge", "gaussian, 500 × 10,000", target=1)
def few_rows_ridge() -> Contest:
    X, rng = data.correlated(500, 10_000)
    y = data.predictor(X, rng, 1.5) + rng.standard_normal(len(X))
    ridge = peers.estimator(SKLEARN, "Ridge", X, y, begin_at=None, alpha=1.0)
    return replace(ridge_contest(Glm(X, y, power=0), [ridge], dispersion=1), optimum=np.inf)


@workload("classes", "softmax, 2e4 × 30, 100 classes", target=1)
def classes() -> Contest:
    return softmax_contest(20_000, 30, 100)


@workload("crossed", "Poisson, 3e5 rows, crossed categories of 2,000 and 1,500 levels", target=1)
def crossed() -> Contest:
    import pandas as pd

    rng = np.random.default_rng(0)
    codes = {name: rng.integers(0, levels, 300_000) for name, levels in (("a", 2000), ("b", 1500))}
    y = rng.poisson(np.exp(sum(rng.normal(0, 0.4, 2000)[code] for code in codes.values()))).astype(float)
    table = pd.DataFrame(codes).astype("category")
    X = sparse.hstack(
        [sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), code)))[:, 1:] for code in codes.values()], "csr"
    )
    rival = peers.estimator(SKLEARN, "PoissonRegressor", X, y, begin_at=1e-6, alpha=1 / len(y), max_iter=5000)
    return replace(
        ridge_contest(Glm(X, y, power=1), [rival]),
        ours=lambda: mp.fit(table, y, family="poisson", prior=mp.Normal(0, 1), cov=None).params.to_numpy(),
        data_bytes=None,
    )


@workload("wide-lasso", "Laplace prior, gaussian, 1,000 × 5,000", target=1)
def wide_lasso() -> Contest:
    X, rng = data.correlated(1000, 5000)
    y = data.predictor(X, rng, 3.0, active=20) + rng.standard_normal(len(X))
    objective = Glm(X, y, power=0, l1=80, l2=0)
    return Contest(
        ours=lambda: mp.fit(X, y, prior=mp.Laplace(0, 1 / 80), dispersion=1, cov=None).params.to_numpy(),
        peers=[peers.estimator(library, "Lasso", X, y, begin_at=1e-4, alpha=0.08) for library in ("skglm", SKLEARN)],
        objective=objective,
        optimum=objective.least,
        data_bytes=X.nbytes,
    )
