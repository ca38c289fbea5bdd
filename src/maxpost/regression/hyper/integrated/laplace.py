"""Laplace's approximation of the integral over the levels, on their observed curvature.

With the levels whitened, B their rows' curvature and C = (I + B)⁻¹, it is the objective at their mode plus
½·log det(I + B). Its derivatives follow the mode. Where Eₐ is the slope of the prior's covariance in a parameter,
Bₐ that of B, and P = I − C, twice the determinant's part of the Hessian is

    tr(C·Bₐᵦ) − tr(P·Eₐ·P·Eᵦ) − tr(C·Bₐ·C·Bᵦ) + tr(C·Eₐ·C·Bᵦ) + tr(C·Eᵦ·C·Bₐ).

The first trace is a sum over the rows. The others are taken with probes, each of which has signs on some of one
effect's levels (Tang and Saad 2012). That is exact for one grouping, or with a probe for each level, and otherwise errs
by a small share of what is a small part of the Hessian. The value and the gradient need no probes.

Where a level has two modes, I + B is singular at their meeting, and the approximation has no maximum. B can then be
the rows' expected information, which is never negative.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import inf, nan

import numpy as np

from maxpost.arrays import EPSILON, Array, IntArray
from maxpost.designs.sources import Blocks
from maxpost.priors.grouped import symmetric_units
from maxpost.regression.hyper.integrated.derivatives import LevelRows, determinant_bends, determinant_slope
from maxpost.regression.hyper.integrated.expansion import Expansion, Integrator
from maxpost.regression.hyper.integrated.levels import Levels, Motion
from maxpost.regression.hyper.integrated.panels import levels_in
from maxpost.regression.model.costs import MANY_LEVELS
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import PROMISED_NATS, StalledError
from maxpost.solvers.factors import Factor

# A term gets so many probes over the number of its levels: for a step, for standard errors, and in place of an inverse.
_STEP_PROBES, _ERROR_PROBES, _INVERSE_PROBES = 30, 300, 100_000
_MOST_INVERSE_PROBES = 4
# In numbers for each row: the whole Hessian is worth this many in every step. In numbers for all the rows: as many
# are nothing; with so many every level has a probe of its own; and so many take seconds.
_CHEAP_A_ROW, _FEW_CELLS, _EXACT_CELLS, _MOST_CELLS = 150, 1e6, 2e7, 3e9
# After so many evaluations, a model of the Hessian has shown that it leads too slowly.
_PATIENCE = 15
# The mode's last step is allowed for to first order, which leaves no more than this share of its gap.
_LEFT_OF_MODE = 0.1
# In relative changes: how far the mode is expected to follow its slope in the scales.
_LONGEST_MOVE = 1.0


@dataclass(frozen=True, eq=False)
class _Laplace(Expansion):
    """With what it was made from. `spread` has the determinant's curvature, and `slope` is the log determinant's
    gradient in the coordinates.
    """

    motion: Motion
    spread: Motion
    rows: Blocks[LevelRows]
    slope: Array


class Laplace(Integrator):
    """`start` has the user's values of the levels."""

    def __init__(self, levels: Levels, start: Array, *, is_expected: bool = False) -> None:
        self.levels, self._start, self._evaluations, self._is_expected = levels, start, 0, is_expected
        self._last: _Laplace | None = None
        self._rows: tuple[Problem, Blocks[LevelRows]] | None = None
        self._is_estimated = False

    @property
    def method(self) -> str:
        basis = " on the expected information" * self._is_expected
        return f"Laplace's approximation{basis}" + ", with traces from probes" * self._is_estimated

    def accept(self, found: Expansion) -> None:
        assert isinstance(found, _Laplace)
        self._last = found

    def latest(self) -> Array:
        """The user's values of the levels where the search last was."""
        return (
            self._start if (last := self._last) is None else self._users_levels(mode := last.motion.solution, mode.beta)
        )

    def mode(self, coefficients: Array, logs: Array, tolerance: float | None = None) -> Solution:
        if (last := self._last) is None:
            solution = self.levels.mode(coefficients, logs, self._start, tolerance)
            self._start = self._users_levels(solution, solution.beta)
            return solution
        change, solution = self.levels.scales.change(last.logs, logs), last.motion.solution
        move = np.append(coefficients - last.coefficients, change / max(np.abs(change).max() / _LONGEST_MOVE, 1))
        try:
            start = self._users_levels(solution, solution.beta + move @ last.motion.directions)
            return self.levels.mode(coefficients, logs, start, tolerance)
        except StalledError:
            return self.levels.mode(coefficients, logs, self.latest(), tolerance)

    def at(self, coefficients: Array, logs: Array, slack: float) -> Expansion:
        levels, count, self._evaluations = self.levels, len(coefficients), self._evaluations + 1
        solution = self.mode(coefficients, logs, slack / _LEFT_OF_MODE)
        motion, iterate, step = Motion(levels, solution, logs), solution.iterate, solution.step
        spread = Motion(levels, _informed(solution), logs) if self._is_expected else motion
        factor = spread.solution.iterate.factor
        # Among crossed levels an inverse costs several factors, and probes lead as well from afar.
        is_early = slack > PROMISED_NATS and not (levels.is_one_grouping or levels.is_small)
        is_early &= solution.problem.basis.n_free > MANY_LEVELS
        self._is_estimated = not is_early and not factor.is_direct
        is_probed = is_early or self._is_estimated
        probes = self._probes(_INVERSE_PROBES if self._is_estimated else _STEP_PROBES)
        solved = spread.covariance_times(probes)
        inverse = (motion.axes.coloured(probes), motion.axes.coloured(solved)) if is_probed else factor
        rows = self._level_rows(spread.solution.problem).map(partial(_at, iterate.beta, inverse), keep=True)
        slope = rows.total(determinant_slope)[0] / levels.dispersion
        taken = motion.axes.shares(probes - solved)
        df = np.tensordot(taken, probes) if is_probed else np.concatenate([each.sum(0) for each in _df(spread)])

        gradient = motion.directions @ slope / 2
        gradient[:count] += iterate.sums.gradient[levels.fixed] / levels.dispersion + step.direction @ motion.columns
        gradient[count:] += (df - motion.shares @ motion.effects) / 2
        determinant = nan if is_probed else factor.log_determinant() + 2 * motion.axes.log_determinant
        value = solution.value + (determinant + slope @ step.direction) / 2
        # The logarithm of a pivot loses as many digits as the pivot has cancelled.
        lost = 0 if is_probed else EPSILON * (16 / factor.least_pivot + 16 * abs(motion.axes.log_determinant))
        information = _information(motion, probes, solved)

        cells = self._cells(len(probes))
        affordable = _MOST_CELLS if self._evaluations > _PATIENCE else _FEW_CELLS
        is_exact = cells <= max(_CHEAP_A_ROW * self._n_rows, affordable)
        curvature = _with_held_curvatures(motion, information)
        if is_exact:
            curvature += self._bends(motion, spread, rows, slope, probes, solved)
        if not np.isfinite(gradient.sum() + curvature.sum()):
            raise StalledError("Laplace's approximation is not finite.")
        return _Laplace(
            coefficients,
            logs,
            float(value),
            gradient,
            curvature,
            is_exact,
            working=motion.hessian[:count, :count],
            noise=iterate.noise() + step.gap + lost,
            slack=slack if is_early else _LEFT_OF_MODE * step.gap,
            information=information,
            df=df,
            motion=motion,
            spread=spread,
            rows=rows,
            slope=slope,
        )

    def hessian(self, found: Expansion) -> Array:
        assert isinstance(found, _Laplace)
        is_small = self._cells(self.levels.problem.basis.n_free) <= _EXACT_CELLS
        probes = self._probes(inf if is_small else _ERROR_PROBES)
        is_known = found.is_exact and len(probes) <= len(self._probes(_STEP_PROBES))
        if is_known or self._is_estimated or self._cells(len(probes)) > _MOST_CELLS:
            return found.curvature
        solved = found.spread.covariance_times(probes)
        curvature = _with_held_curvatures(found.motion, _information(found.motion, probes, solved))
        return curvature + self._bends(found.motion, found.spread, found.rows, found.slope, probes, solved)

    def scores(self, found: Expansion, owners: list[IntArray], count: int) -> Array:
        assert isinstance(found, _Laplace)
        motion, levels, first = found.motion, self.levels, self.levels.terms[0]
        columns = levels.problem.basis.coefficients.spread(np.arange(levels.problem.basis.width))
        columns = columns[first.places[: len(owners[0])]]
        by_rows = partial(_row_scores, motion.directions, levels.fixed, columns, owners[0], count)
        scores, place = found.rows.total(by_rows)[0] / levels.dispersion, len(levels.fixed)
        for table, df, own in zip(motion.axes.tables, _df(found.spread), owners, strict=True):
            effects = motion.effects[table]
            for unit, each in zip(symmetric_units(len(table)), df.T, strict=True):
                by_level = (each - (effects * (unit @ effects)).sum(axis=0)) / 2
                scores[:, place] += np.bincount(np.tile(own, len(by_level) // len(own)), by_level, count)
                place += 1
        return np.asarray(scores)

    def _bends(
        self, motion: Motion, spread: Motion, rows: Blocks[LevelRows], slope: Array, probes: Array, solved: Array
    ) -> Array:
        """What the Hessian owes to the moves of the rows' curvatures."""
        count, axes, dispersion = len(self.levels.fixed), motion.axes, self.levels.dispersion
        adjoint = motion.covariance_times(axes.pulled(slope))
        vectors = axes.coloured(np.vstack([adjoint, probes, solved]))
        second, products = rows.total(partial(determinant_bends, motion.directions, vectors[0], vectors[1:]))
        products = axes.pulled(products) / dispersion
        right = spread.covariance_times(products[:, : len(probes)]).reshape(len(products), -1)
        crossed = np.zeros(second.shape)
        crossed[count:] = axes.shares(adjoint) @ motion.turns.T
        crossed[count:] += axes.shares(solved).reshape(len(second) - count, -1) @ right.T
        half = crossed + (second / dispersion - products[:, len(probes) :].reshape(len(right), -1) @ right.T) / 2
        return np.asarray((half + half.T) / 2)

    def _probes(self, resolution: float) -> Array:
        """Whitened. All the effects of a term have the same signs."""
        levels, size, found = self.levels, self.levels.problem.basis.size, []
        signs = 1.0 - 2 * np.random.default_rng(0).integers(2, size=size)
        for term in levels.terms:
            table, classes = term.places.reshape(term.order, -1), levels.n_classes(term)
            count = table.shape[1]
            colours = classes if levels.is_one_grouping else int(min(np.ceil(resolution / count), count))
            if resolution == _INVERSE_PROBES:  # these move the estimate, so the levels' names must not move them
                colours = min(colours, max(_MOST_INVERSE_PROBES, -(-_ERROR_PROBES // count)))
                table = table[:, np.abs(levels.problem.signed_ranks[table[0]]).argsort()]
            # A level's classes, which are tied most closely, get different probes.
            own = np.arange(count).reshape(-1, classes).T.ravel() % colours
            probes = np.zeros((term.order, colours, size))
            probes[np.arange(term.order)[:, None], own, table] = signs[term.places[:count]]
            found.append(probes.reshape(-1, size))
        return np.vstack(found)

    @property
    def _n_rows(self) -> float:
        totals = self.levels.problem.totals
        return float(totals.rows)

    def _cells(self, probes: int) -> float:
        """How many numbers the whole Hessian takes."""
        levels = self.levels
        parameters, count = len(levels.fixed) + len(levels.scales.names), len(levels.predictors)
        return self._n_rows * parameters * count * (len(levels.problem.family.predictors) + 2 * probes * count)

    def _level_rows(self, problem: Problem) -> Blocks[LevelRows]:
        if self._rows is None or self._rows[0] is not problem:
            prepare = partial(LevelRows.of, self.levels.columns, self.levels.predictors, self._is_expected)
            self._rows = problem, problem.batches.map(prepare, keep=problem.costs.keeps_blocks)
        return self._rows[1]

    def _users_levels(self, solution: Solution, beta: Array) -> Array:
        values = solution.problem.basis.to_user(beta) if solution.problem.basis.turns else beta.copy()
        values[self.levels.fixed] = 0
        return values


def _informed(mode: Solution) -> Solution:
    """With the expected information there."""
    posterior, problem = mode.posterior, mode.problem
    posterior = replace(posterior, problem=problem.with_family(problem.family.with_information()))
    return Solution(posterior.at(mode.iterate.beta, problem.strategy.exact_form(posterior.penalty)), mode.step)


@np.errstate(all="ignore")
def _at(beta: Array, inverse: Factor | tuple[Array, Array], rows: LevelRows) -> LevelRows:
    return rows.at(beta, inverse)


def _df(motion: Motion) -> list[Array]:
    """By term, each level's part of tr(P·E) for each scale."""
    factor, found = motion.solution.iterate.factor, []
    for table, inverse in zip(motion.axes.tables, motion.axes.inverses, strict=True):
        blocks = factor.inverse_diagonal()[table.T, None] if len(table) == 1 else factor.inverse_blocks(table.T)
        units = symmetric_units(len(table))
        whitened = (inverse.T @ units @ inverse).reshape(len(units), -1)
        found.append(units.trace(axis1=1, axis2=2) - blocks.reshape(len(blocks), -1) @ whitened.T)
    return found


def _with_held_curvatures(motion: Motion, information: Array) -> Array:
    """The Hessian, were the rows' curvatures to stay as they are."""
    hessian = motion.hessian.copy()
    hessian[-len(information) :, -len(information) :] -= information
    return hessian


def _information(motion: Motion, probes: Array, solved: Array) -> Array:
    """Fisher's about the scales, ½·tr(P·Eₐ·P·Eᵦ). A probe times E is another probe, or 0."""
    taken = probes - solved
    mixes = motion.axes.shares(probes) @ probes.T / np.vecdot(probes, probes)
    information = np.tensordot(motion.axes.shares(taken) @ taken.T, mixes, ((1, 2), (1, 2)))
    return np.asarray((information + information.T) / 4)


@np.errstate(all="ignore")
def _row_scores(
    directions: Array, fixed: IntArray, columns: IntArray, owners: IntArray, count: int, rows: LevelRows
) -> tuple[Array]:
    """By cluster. `owners` has that of each level of the category with these `columns`."""
    batch, responses = rows.batch, rows.batch.responses
    own = np.zeros((len(fixed), directions.shape[1]))
    own[np.arange(len(fixed)), fixed] = 1
    scores = (batch.changes(directions) * np.atleast_2d(rows.curvature_slope())).sum(axis=1) / 2
    scores[: len(fixed)] += (batch.changes(own) * np.atleast_2d(batch.family.terms(responses.y, rows.eta).slope)).sum(1)
    clusters = owners[levels_in(responses.rows, columns).codes - 1]
    return (np.array([np.bincount(clusters, each, count) for each in responses.weighted(scores)], float).T,)
