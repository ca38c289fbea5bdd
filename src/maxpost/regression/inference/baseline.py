"""A Cox model's cumulative hazard at η = 0, with what the errors of its survival curves need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.parts import Coded
from maxpost.designs.rows import Rows
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.inference.keyed import indicator
from maxpost.regression.model.batch import Batch
from maxpost.regression.sets.risk_sets import Hazards, stacks
from maxpost.regression.sets.spans import Segments
from maxpost.regression.solve.solution import Solution

# Past so many means, they are kept only each time that the hazard has grown by this share. They move by less than that
# share of a column's spread meanwhile, and only the limits rest on them.
_MOST_MEANS, _GROWTH = 200_000, 0.02
# At so many shares of each stratum's events, the clusters show how far the hazard's own variance is too small.
_CHECKPOINTS = 8


@dataclass(frozen=True, eq=False)
class Baseline:
    """At each time with an event, stratum by stratum. Its steps are Efron's.

    Attributes:
        logs: Of the cumulative hazard.
        variances: Of `logs`, if the coefficients were known.
        knots: The places of the times that have `means`. Each stratum's last is among them.
        means: How `logs` fall with each coefficient, shape (knots, coefficients); None for a fit without limits.
        windows: For each stratum, when its first row entered and its last one left.
        df: Of the variances, where they come from clusters.
    """

    times: Array
    strata: IntArray
    logs: Array
    variances: Array
    knots: IntArray
    means: Array | None
    windows: Array
    df: float

    @classmethod
    def of(cls, solution: Solution, *, has_limits: bool) -> Self:
        problem, basis = solution.problem, solution.problem.basis
        if basis.columns is not None or basis.corrections is not None:
            problem = replace(problem, basis=basis.plain())
        batch, centre = problem.whole_batch, np.zeros(basis.width) if basis.centre is None else basis.centre
        hazards, line = batch.sets.at(batch.predictor(solution.values)), batch.sets.line
        assert isinstance(hazards, Hazards)
        strata, (logs, variances) = Segments(np.diff(line.strata, prepend=-1) > 0), hazards.baseline_steps()
        peaks = np.maximum.reduceat(logs, np.flatnonzero(strata.starts)).take(strata.codes - 1)
        steps = np.maximum(np.exp(logs - peaks), np.sqrt(np.finfo(float).tiny))
        totals = strata.running(steps.copy())
        variances = strata.running(variances * steps**2) / totals**2
        logs, knots, means = np.log(totals) + peaks - centre @ solution.values, np.arange(len(logs)), None
        df = np.inf
        if len(knots) * basis.width > _MOST_MEANS:
            is_new = strata.starts | (np.diff(np.floor(logs / _GROWTH), prepend=0) != 0)
            knots = np.flatnonzero(np.append(is_new[1:], True))
        if has_limits and basis.width <= MAX_DENSE_PARAMETERS:
            means = np.empty((len(knots), basis.width))
            for some in stacks(basis.width, max(len(logs) // 8, 1)):
                own = hazards.step_means(batch.block.select(np.arange(basis.width)[some]))
                means[:, some] = (strata.running(own * steps)[:, knots] / totals[knots]).T + centre[some]
            if (clusters := batch.responses.rows.cluster) is not None:
                variances *= _design_effects(batch, hazards, strata, steps, variances * totals**2)
                df = min(len(indicator(way)[0]) for way in clusters.T) - 1.0
        return cls(line.times, line.strata, logs, variances, knots, means, _windows(batch.responses.rows), df)

    @cached_property
    def bounds(self) -> IntArray:
        """Where each stratum's times begin, and where the last one's end."""
        return np.searchsorted(self.strata, np.arange(len(self.windows) + 1))


def _windows(rows: Rows) -> Array:
    """A stratum without rows has NaN."""
    strata, time = np.zeros(rows.design.n_rows, np.intp) if rows.strata is None else rows.strata, np.asarray(rows.y)
    windows = np.full((2, strata.max() + 1), -np.inf)
    np.maximum.at(windows[0], strata, 0.0 if rows.entry is None else -rows.entry)
    np.maximum.at(windows[1], strata, time)
    return np.where(windows[1] > -np.inf, [0 - windows[0], windows[1]], np.nan).T


def _design_effects(batch: Batch, hazards: Hazards, strata: Segments, steps: Array, variances: Array) -> Array:
    """The variance of each cumulative hazard by the clusters' residuals, over the model's `variances`; at least 1."""
    sets, rows = hazards.sets, batch.responses.rows
    assert rows.cluster is not None
    lasts = np.flatnonzero(np.append(strata.starts[1:], True))
    counted = strata.running(sets.totals.copy())
    parts = np.ceil(_CHECKPOINTS * counted / counted[lasts][strata.codes - 1]).astype(np.intp).clip(1, _CHECKPOINTS)
    own_strata, effects = np.append(strata.codes, 0)[sets.line.end - 1] * (sets.components > 0), np.ones(len(steps))
    for way in rows.cluster.T:
        cells, marks = indicator(way * (strata.count + 1) + own_strata)
        owners = Coded(cells % (strata.count + 1), strata.count)
        counts = owners.rmatvec(np.ones(len(cells)))
        for part in np.unique(parts):
            residuals = marks.rmatvec(sets.weighted(hazards.emphasised(steps / sets.totals * (parts <= part)).slope))
            expected = np.maximum.reduceat(variances * (parts <= part), np.flatnonzero(strata.starts))
            ratios = np.nan_to_num(owners.rmatvec(residuals**2) * counts / (counts - 1) / expected, posinf=1)
            effects += (parts == part) * np.maximum(ratios - 1, 0)[strata.codes - 1]
    return effects
