"""Panel regression: flat effects for many units and periods, with errors clustered by unit."""

from typing import Any

import numpy as np
import pandas as pd

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload

COLUMNS = [f"x{number}" for number in range(5)]
# The libraries count the levels differently in their small-sample corrections, which differ by up to this factor.
_MOST_CORRECTION = 1.06


def panel(rows: int, units: int, periods: int, family: str) -> pd.DataFrame:
    """The columns are correlated with both effects. Every unit has a count above 0, so that its effect is finite."""
    rng = np.random.default_rng(0)
    unit, period = rng.integers(0, units, rows), rng.integers(0, periods, rows)
    effects = rng.normal(0, 0.5, units)[unit] + rng.normal(0, 0.3, periods)[period]
    X = rng.normal(size=(rows, len(COLUMNS))) + 0.5 * effects[:, None]
    eta = X @ np.linspace(-0.2, 0.3, len(COLUMNS)) + effects
    y = eta + rng.normal(size=rows) if family == "gaussian" else rng.poisson(np.exp(0.5 + eta)).astype(float)
    table = pd.DataFrame(X, columns=COLUMNS).assign(unit=unit, period=period, y=y)
    return table[np.bincount(unit, np.abs(y))[unit] > 0].reset_index(drop=True)


def reference(table: pd.DataFrame, family: str) -> np.ndarray:
    """The slopes and their uncorrected clustered errors, by reweighted least squares on alternating projections."""
    codes, y = [table[name].to_numpy() for name in ("unit", "period")], table.y.to_numpy()
    X, is_linear = np.array(table[COLUMNS].T), family == "gaussian"
    eta, slopes = y if is_linear else np.log((y + y.mean()) / 2), np.zeros(len(X))

    def within(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        totals = [np.maximum(np.bincount(code, weights), 1e-300) for code in codes]
        while True:
            for code, total in zip(codes, totals, strict=True):
                values = values - (means := np.bincount(code, weights * values) / total)[code]
            if np.abs(means).max() < 1e-9:
                return values

    while True:
        weights = np.ones(len(y)) if is_linear else np.exp(eta)
        working = y if is_linear else eta + y / weights - 1
        X, left = np.array([within(column, weights) for column in X]), within(working, weights)
        bread = np.linalg.inv((X * weights) @ X.T)
        before, slopes = slopes, bread @ (X @ (weights * left))
        left -= slopes @ X
        if is_linear or np.abs(slopes - before).max() < 1e-8:
            scores = bread @ [np.bincount(codes[0], weights * left * column) for column in X]
            return np.array([slopes, np.linalg.norm(scores, axis=1)])
        eta = working - left


def ours(table: pd.DataFrame, family: str) -> np.ndarray:
    fit = mp.fit(f"y ~ {' + '.join(COLUMNS)} + C(unit) + C(period)", table, family=family, cluster="unit")
    return np.array([fit.params[COLUMNS], fit.se[COLUMNS]])


def pyfixest(table: pd.DataFrame, family: str, tolerance: float) -> np.ndarray:
    import pyfixest as pf

    options: dict[str, Any] = {"vcov": {"CRV1": "unit"}, "copy_data": False, "store_data": False, "lean": True}
    options |= {"demeaner": pf.MapDemeaner(fixef_tol=tolerance)}
    formula = f"y ~ {' + '.join(COLUMNS)} | unit + period"
    if family == "gaussian":
        fit = pf.feols(formula, table, **options)
    else:
        fit = pf.fepois(formula, table, iwls_tol=tolerance, **options)
    return np.array([fit.coef(), fit.se()])


def contest(family: str) -> Contest:
    table = panel(1_000_000, 50_000, 500, family)
    slopes, errors = reference(table, family)

    def error(answer: np.ndarray) -> float:
        ratios = answer[1] / errors
        correction = np.clip(ratios.mean(), 1, _MOST_CORRECTION)
        return float(max(np.abs((answer[0] - slopes) / errors).max(), np.abs(ratios / correction - 1).max()))

    tolerances = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
    return Contest(
        ours=lambda: ours(table, family),
        peers=[Peer("pyfixest", lambda tolerance: pyfixest(table, family, tolerance), tolerances, begin_at=1e-4)],
        objective=error,
        optimum=0,
        unit="errors",
        data_bytes=int(table.memory_usage().sum()),
    )


@workload("panel", "panel, gaussian, 1e6 × 5, 50,000 + 500 flat levels, clustered", target=2)
def gaussian() -> Contest:
    return contest("gaussian")


@workload("poisson-panel", "the same, Poisson", target=3)
def poisson() -> Contest:
    return contest("poisson")
