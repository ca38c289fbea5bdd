"""Regression and classification. The prior is Normal(0, 1) and `cov=None`, unless a title says otherwise."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

import maxpost as mp
from benchmarks import data, peers
from benchmarks.harness import Contest, Peer, workload
from benchmarks.objectives import Glm, Softmax

SKLEARN, INTELEX = "scikit-learn", "scikit-learn-intelex"


def ridge_contest(objective: Glm, rivals: Sequence[Peer], **options: Any) -> Contest:
    X, y = objective.X, objective.y
    return Contest(
        ours=lambda: mp.fit(X, y, prior=mp.Normal(0, 1), cov=None, **options).params.to_numpy(),
        peers=rivals,
        objective=objective,
        optimum=objective.least,
        data_bytes=X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes,
    )


def _flat_contest(objective: Glm, ours: Callable[[], Any], model: Callable[[], Any], **search: Any) -> Contest:
    """A flat-prior logistic fit against statsmodels. An answer is coefficients and standard errors."""

    def our_answer() -> tuple[Any, Any]:
        fit = ours()
        return fit.params, fit.se

    def their_answer(tolerance: float) -> tuple[Any, Any]:
        fit = model().fit(method="newton", tol=tolerance, disp=False)
        return fit.params, fit.bse

    def score(answer: tuple[Any, Any]) -> float:
        params, se = np.asarray(answer)
        return objective(params) if np.allclose(se, objective.standard_errors(params), rtol=1e-3, atol=0) else np.inf

    return Contest(
        ours=our_answer,
        peers=[Peer("statsmodels `Logit`", their_answer, peers.TOLERANCES, begin_at=0.1, **search)],
        objective=score,
        optimum=lambda answer: objective.least(np.asarray(answer[0])),
        data_bytes=objective.X.nbytes if len(objective.X) > 10_000 else None,
    )


def _logit(X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    """statsmodels gets its column of ones for nothing."""
    with_ones = np.column_stack([np.ones(len(X)), X])

    def model() -> Any:
        from statsmodels.discrete.discrete_model import Logit

        return Logit(y, with_ones)

    return model


@workload("logistic", "logistic, 1e6 × 50", target=5)
def logistic() -> Contest:
    X, y = data.logistic(1_000_000, 50)
    rivals = [peers.logistic(INTELEX, "lbfgs", X, y, 100), peers.logistic(SKLEARN, "lbfgs", X, y, 1e-4)]
    return ridge_contest(Glm(X, y), rivals, family="binomial")


@workload("raw-units", "the same in raw units, sorted by label", target=8)
def raw_units() -> Contest:
    X, y = data.logistic(1_000_000, 50)
    order = np.argsort(y, kind="stable")
    X, y = X[order], y[order]
    X += np.random.default_rng(1).uniform(-5, 5, 50)
    X *= np.geomspace(0.01, 1000, 50)
    rivals = [peers.glum("binomial", X, y, 1e-2), peers.logistic(SKLEARN, "newton-cholesky", X, y, 1)]
    return ridge_contest(Glm(X, y), rivals, family="binomial")


@workload("standard-errors", "the same, flat prior, with standard errors", target=15)
def standard_errors() -> Contest:
    X, y = data.logistic(1_000_000, 50)
    return _flat_contest(
        Glm(X, y, l2=0),
        lambda: mp.fit(X, y, family="binomial"),
        _logit(X, y),
        warm_up=lambda: _logit(X[:1000], y[:1000])().fit(disp=False),
        blas_threads=(None, 1),
    )


@workload("wide", "logistic, 1e5 × 500", target=3)
def wide() -> Contest:
    X, y = data.logistic(100_000, 500)
    rivals = [peers.logistic(INTELEX, "lbfgs", X, y, 10), peers.logistic(SKLEARN, "lbfgs", X, y, 1e-4)]
    return ridge_contest(Glm(X, y), rivals, family="binomial")


@workload("softmax", "softmax, 2e5 × 50, 10 classes", target=3)
def softmax() -> Contest:
    return softmax_contest(200_000, 50, 10)


def softmax_contest(rows: int, columns: int, classes: int) -> Contest:
    X, rng = data.correlated(rows, columns)
    eta = np.column_stack([data.predictor(X, rng, 1.0) for _ in range(classes)])
    y = np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)
    objective = Softmax(X, y)

    def ours() -> np.ndarray:
        fit = mp.fit(X, y, family="softmax", prior=mp.Normal(0, 1), cov=None)
        return fit.params.to_numpy().reshape(classes, -1)

    rivals = [peers.logistic(INTELEX, "lbfgs", X, y, 10), peers.logistic(SKLEARN, "lbfgs", X, y, 1e-4)]
    return Contest(ours, rivals, objective, objective.least, data_bytes=X.nbytes)


@workload("sparse", "sparse logistic, 2e5 × 1e5, 50 a row", target=6)
def sparse_words() -> Contest:
    X, y = data.words(200_000, 100_000, 50)
    rival = replace(peers.logistic(SKLEARN, "newton-cg", X, y, 1e-5), blas_threads=(1,))
    return ridge_contest(Glm(X, y), [rival], family="binomial")


@workload("flights", "nycflights13 by formula, 327,346 rows, 155 coefficients", target=2)
def flights() -> Contest:
    categories = ["carrier", "origin", "dest", "month", "hour"]
    numbers = ["distance", "air_time", "dep_delay", "day", "minute"]
    table = data.flights(categories, numbers)
    columns, y = table.drop(columns="late"), table.late.to_numpy()
    terms = " + ".join(columns)
    codes = [table[name].cat.codes.to_numpy() for name in categories]
    dummies = [sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), code)))[:, 1:] for code in codes]
    objective = Glm(sparse.hstack([*dummies, table[numbers].to_numpy()], format="csr").toarray(), y)
    return Contest(
        ours=lambda: mp.fit(
            f"late ~ {terms}", table, family="binomial", prior=mp.Normal(0, 1), cov=None
        ).params.to_numpy(),
        peers=[
            peers.glum("binomial", columns, y, 1e-3, drop_first=True, label="without a formula"),
            peers.glum("binomial", columns, y, 1e-3, drop_first=True, formula=terms, label="formula="),
        ],
        objective=objective,
        optimum=objective.least,
    )


@workload("gaussian", "gaussian, 1e6 × 50", target=2)
def gaussian() -> Contest:
    X, rng = data.correlated(1_000_000, 50)
    y = data.predictor(X, rng, 1.5) + rng.standard_normal(len(X))
    ridge = peers.estimator(SKLEARN, "Ridge", X, y, begin_at=None, alpha=1.0)
    return ridge_contest(Glm(X, y, power=0), [ridge])


def _log_link(draw: Callable[..., np.ndarray], dispersion: float, **options: Any) -> Contest:
    """maxpost estimates the dispersion, and its peers are given the true one. The optimum barely moves."""
    power = options.get("power") or {"poisson": 1, "gamma": 2}[options["family"]]
    X, rng = data.correlated(1_000_000, 50)
    y = draw(rng, np.exp(data.predictor(X, rng, 0.5))).astype(float)
    settings = {"power": power, "link": "log", "alpha": dispersion / len(y), "max_iter": 1000}
    rivals = [
        peers.estimator(SKLEARN, "TweedieRegressor", X, y, begin_at=begin_at, solver=solver, **settings)
        for solver, begin_at in (("lbfgs", 1e-4), ("newton-cholesky", 1e-2))
    ]
    rivals.append(peers.glum(f"tweedie ({power})", X, y, 1e-2, strength=dispersion, link="log"))
    return ridge_contest(Glm(X, y, power, dispersion), rivals, **options)


@workload("poisson", "Poisson, 1e6 × 50", target=4)
def poisson() -> Contest:
    return _log_link(lambda rng, mean: rng.poisson(mean), 1.0, family="poisson")


@workload("gamma", "gamma, 1e6 × 50", target=4)
def gamma() -> Contest:
    return _log_link(lambda rng, mean: rng.gamma(2, mean / 2), 0.5, family="gamma")


@workload("tweedie", "tweedie, power 1.5, 1e6 × 50", target=4)
def tweedie() -> Contest:
    def draw(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
        return rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))

    return _log_link(draw, 2.0, family="tweedie", power=1.5)


@workload("small", "logistic, 500 × 8, flat prior, with standard errors", target=1.5)
def small() -> Contest:
    X, y = data.logistic(500, 8)
    return _flat_contest(Glm(X, y, l2=0), lambda: mp.fit(X, y, family="binomial"), _logit(X, y))


@workload("small-formula", "the same by formula", target=2)
def small_formula() -> Contest:
    import pandas as pd

    X, y = data.logistic(500, 8)
    table = pd.DataFrame(X, columns=list("abcdefgh")).assign(y=y)
    formula = "y ~ " + " + ".join("abcdefgh")

    def model() -> Any:
        from statsmodels.formula.api import logit

        return logit(formula, table)

    return _flat_contest(Glm(X, y, l2=0), lambda: mp.fit(formula, table, family="binomial"), model)
