"""Logistic mixed models by their marginal likelihood, from a table to the estimates and their errors.

An answer is the coefficients, and then each grouping's variance.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, log_expit, logsumexp

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload
from benchmarks.mixed import ours
from benchmarks.r import in_r

SLOPES = {"a": 0.5, "b": -0.3, "c": 0.2}
_GRID = np.linspace(-7, 7, 71)


def visits(rows: int, **groupings: tuple[int, float]) -> pd.DataFrame:
    """Each grouping has so many levels, with that sd."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, len(SLOPES))), columns=list(SLOPES))
    eta = table.to_numpy() @ list(SLOPES.values()) - 0.5
    for name, (count, sd) in groupings.items():
        table[name] = pd.Categorical(codes := rng.integers(0, count, rows))
        eta += rng.normal(0, sd, count)[codes]
    return table.assign(y=1.0 * (rng.logistic(size=rows) < eta))


def _parts(table: pd.DataFrame, answer: np.ndarray, names: str):
    eta, rows = answer[0] + table[list(SLOPES)].to_numpy() @ answer[1:4], np.arange(len(table))
    marks = [sparse.csr_array((np.ones(len(table)), (rows, table[name].cat.codes))) for name in names]
    return eta, 2 * table.y.to_numpy() - 1, marks, np.sqrt(answer[4:])


def exact_loss(table: pd.DataFrame, answer: np.ndarray) -> float:
    """By the trapezoid rule, but for a constant."""
    eta, signs, [marks], [sd] = _parts(table, answer, "g")
    return -logsumexp([log_expit(signs * (eta + sd * v)) @ marks - v * v / 2 for v in _GRID], axis=0).sum()


def laplace_loss(table: pd.DataFrame, answer: np.ndarray) -> float:
    eta, signs, marks, sds = _parts(table, answer, "gh")
    design = sparse.hstack([sd * each for sd, each in zip(sds, marks, strict=True)], format="csr")
    v = step = np.zeros(design.shape[1])
    while step is v or np.abs(step).max() > 1e-9:
        miss = expit(-signs * (eta + design @ v))
        factor = cho_factor((design.T @ design.multiply((miss * (1 - miss))[:, None])).toarray() + np.eye(len(v)))
        v = v + (step := cho_solve(factor, (signs * miss) @ design - v))
    return -log_expit(signs * (eta + design @ v)).sum() + v @ v / 2 + np.log(factor[0].diagonal()).sum()


def glmm(formula: str, table: pd.DataFrame, points: int = 1) -> np.ndarray:
    import glmm

    fit = glmm.fit(table, formula, family="binomial", nagq=int(points))
    return np.concatenate([fit.beta, *fit.varcorr])


def contest(table: pd.DataFrame, *, with_lme4: bool = False) -> Contest:
    """A peer's quadrature counts with the fewest points that are accurate enough."""
    names = [name for name in "gh" if name in table]
    formula = " + ".join(["y ~ a + b + c", *(f"(1 | {name})" for name in names)])
    points = (1, 3, 5, 7, 9, 15, 25) if len(names) == 1 else ()
    peer = Peer("glmm", partial(glmm, formula, table), points, blas_threads=(None,))
    if with_lme4:
        code = f"""found <- glmer({formula}, data, binomial, nAGQ = tolerance); errors <- sqrt(diag(vcov(found)))
            c(fixef(found), unlist(VarCorr(found)))"""
        peer = in_r("lme4", "lme4", code, table.astype({"g": int}), points)

    def objective(answer: np.ndarray | mp.Estimate) -> float:
        if not isinstance(answer, np.ndarray):
            answer = np.concatenate([answer.params, *(answer.groups[name].sd ** 2 for name in names)])
        return (exact_loss if points else laplace_loss)(table, answer)

    return Contest(partial(ours, formula, table), [peer], objective, data_bytes=table.memory_usage().sum())


@workload("logistic-groups", "`(1 \\| g)`, logistic by quadrature, 100,000 rows, 10,000 groups", target=6)
def logistic_groups() -> Contest:
    return contest(visits(100_000, g=(10_000, 1.0)))


@workload("logistic-crossed", "crossed groups, logistic, 50,000 rows, 2,000 × 300", target=2)
def logistic_crossed() -> Contest:
    return contest(visits(50_000, g=(2000, 1.0), h=(300, 0.5)))


@workload("logistic-few", "`(1 \\| g)`, logistic by quadrature, 800 rows, 200 groups", target=1)
def logistic_few() -> Contest:
    return contest(visits(800, g=(200, 1.5)))


@workload("logistic-few-lme4", "the same, against lme4", target=8)
def logistic_few_lme4() -> Contest:
    return contest(visits(800, g=(200, 1.5)), with_lme4=True)
