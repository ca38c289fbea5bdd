"""Gaussian mixed models by REML, from a table to the estimates and their errors.

An answer is the lower triangle of each grouping's covariance, and then the noise's variance.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload
from benchmarks.r import in_r


def slopes(rows: int, groups: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    g, x = (
        rng.permutation(rows) % groups if rows < 20 * groups else rng.integers(0, groups, rows),
        rng.normal(size=rows),
    )
    effects = rng.multivariate_normal([1, 0.5], [[1, 0.15], [0.15, 0.25]], groups)[g]
    return pd.DataFrame({"y": effects[:, 0] + effects[:, 1] * x + rng.normal(size=rows), "x": x, "g": g})


def crossed(rows: int, first: int, second: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    g, h, x = rng.integers(0, first, rows), rng.integers(0, second, rows), rng.normal(size=rows)
    y = 1 + 0.5 * x + rng.normal(0, 0.8, first)[g] + rng.normal(0, 0.5, second)[h] + rng.normal(size=rows)
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h})


def restricted_loss(table: pd.DataFrame, bars: Sequence[tuple[str, int]], answer: np.ndarray) -> float:
    """Minus the restricted log-likelihood, but for a constant, from Henderson's equations in a sparse factor."""
    fixed, columns, first = np.column_stack([np.ones(len(table)), table.x]), [], 0
    for name, order in bars:
        covariance, codes = np.zeros((order, order)), pd.factorize(table[name])[0]
        covariance[np.tril_indices(order)] = answer[first : (first := first + order * (order + 1) // 2)]
        values, axes = np.linalg.eigh(covariance / answer[-1])
        for effect in (fixed[:, :order] @ (axes * np.sqrt(np.maximum(values, 0)))).T:
            columns.append(sparse.csc_array((effect, (np.arange(len(table)), codes))))
    design = sparse.hstack([*columns, sparse.csc_array(np.column_stack([fixed, table.y]))], format="csc")
    matrix = design.T @ design + sparse.diags_array(1.0 * (np.arange(design.shape[1]) < design.shape[1] - 3))
    pivots = splu(matrix.tocsc(), "NATURAL", 0, options={"SymmetricMode": True}).U.diagonal()
    return (np.log(pivots[:-1]).sum() + pivots[-1] / answer[-1] + (len(table) - 2) * np.log(answer[-1])) / 2


def ours(formula: str, table: pd.DataFrame) -> mp.Estimate:
    fit = mp.fit(formula, table)
    assert fit.se is not None
    return fit


def scales_of(fit: mp.Estimate) -> np.ndarray:
    covariances = [each.correlation.fillna(0).to_numpy() * np.outer(each.sd, each.sd) for each in fit.groups.values()]
    return np.concatenate([*(each[np.tril_indices(len(each))] for each in covariances), [fit.dispersion]])


def glmm(formula: str, table: pd.DataFrame) -> np.ndarray:
    import glmm

    fit = glmm.fit(table, formula, satterthwaite=False)
    return np.concatenate([*fit.varcorr, [fit.dispersion]])


def mixedlm_rs(table: pd.DataFrame) -> np.ndarray:
    import mixedlm_rs

    fit = mixedlm_rs.mixedlm("y ~ x", table, groups="g", re_formula="~x").fit()
    assert fit.bse_fe is not None
    return np.r_[np.asarray(fit.cov_re)[np.tril_indices(2)], fit.scale]


def contest(table: pd.DataFrame, bars: Sequence[tuple[str, int]], *, with_lme4: bool = False) -> Contest:
    formula = " + ".join(["y ~ x", *(f"({'1 + x' if order > 1 else '1'} | {name})" for name, order in bars)])
    labelled = table.astype({name: "category" for name, _ in bars})
    peers = [Peer("glmm", partial(glmm, formula, labelled), blas_threads=(None,))]
    if len(bars) == 1:
        peers.append(Peer("mixedlm-rs", partial(mixedlm_rs, labelled)))
    if with_lme4:
        code = f"""found <- lmer({formula}, data); errors <- sqrt(diag(vcov(found)))
            c(unlist(lapply(VarCorr(found), function(each) each[upper.tri(each, TRUE)])), sigma(found)^2)"""
        peers = [in_r("lme4", "lme4", code, table)]

    def objective(answer: np.ndarray | mp.Estimate) -> float:
        return restricted_loss(table, bars, answer if isinstance(answer, np.ndarray) else scales_of(answer))

    return Contest(partial(ours, formula, labelled), peers, objective, data_bytes=table.memory_usage().sum())


@workload("random-slopes", "`(1 + x \\| g)`, gaussian, 200,000 rows, 10,000 groups", target=4)
def random_slopes() -> Contest:
    return contest(slopes(200_000, 10_000), [("g", 2)])


@workload("crossed-groups", "crossed groups, gaussian, 100,000 rows, 4,000 × 1,000", target=2)
def crossed_groups() -> Contest:
    return contest(crossed(100_000, 4000, 1000), [("g", 1), ("h", 1)])


@workload("few-slopes", "`(1 + x \\| g)`, gaussian, 180 rows", target=0.15)
def few_slopes() -> Contest:
    return contest(slopes(180, 18), [("g", 2)])


@workload("few-slopes-lme4", "the same, against lme4", target=8)
def few_slopes_lme4() -> Contest:
    return contest(slopes(180, 18), [("g", 2)], with_lme4=True)
