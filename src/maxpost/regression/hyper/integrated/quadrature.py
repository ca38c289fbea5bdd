"""The integral over one scalar effect a group, by adaptive quadrature (Liu and Pierce 1994).

An effect is sd·v, with v standard normal, so the sd is one more coefficient, whose column is v. The gradient is then
the posterior mean of the rows' own, and the Hessian is that of theirs less the variance of the gradient (Louis 1982).
In a large group those two all but cancel. So v is taken to move with the parameters as its mode does, which changes no
integral, and leaves a gradient that hardly varies.

The rule is checked wherever it is used. With f minus the logarithm of a group's integrand, E[f′] = 0 and
E[(v − c)·f′] = 1 for any c (Stein's identity). What a rule leaves of these is how its result moves with the centre and
the spacing of its nodes, which is several times its error.
"""

from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, IntArray
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, Least
from maxpost.families.base import Terms
from maxpost.regression.hyper.integrated.expansion import Expansion, Integrator
from maxpost.regression.hyper.integrated.levels import Levels
from maxpost.regression.hyper.integrated.panels import Panel, panels_of
from maxpost.regression.hyper.integrated.rules import FEWEST_NODES, MOST_NODES, enough_nodes, rule
from maxpost.regression.model.information import block_hessian
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import StalledError

# A panel's rows at one node stay in the cache, and its scores at all the nodes in little memory.
_PANEL_ROWS, _PANEL_CELLS = 2**14, 2**20
# In a group's posterior sds: after a Newton step this short, the nodes are centred well enough.
_NEAR_MODE = 0.5
_MOST_MODE_STEPS = 100
# Of a group's loss.
_ROUNDING = 16 * EPSILON
# A group's error: the most that still leads the way, and the least that is asked for.
_ROUGHEST, _FINEST = 3e-3, 1e-13
# An error under this that twice the nodes do not halve is the rounding of the rows' terms.
_NOISY = 1e-5
# No rule converges quickly where the integrand is cut off. A search may stray so often to where none does at all.
_MOST_BESIDE_AN_EDGE, _MOST_FAILURES = 100, 3


class UnresolvedError(Exception):
    """No rule that is worth its time gives some level's integral."""


class _Integral(NamedTuple):
    """Of some panels, in the coefficients and lastly the sd.

    Attributes:
        error: A generous bound on that of `value`.
        shares: The sums of the first two powers of the share of each effect's variance that its rows take away.
        is_resolved: Whether the most nodes were enough, as the least over the panels.
        scores: For each panel, its groups' codes and their parts of the gradient, shape (parameters, groups).
    """

    value: float
    gradient: Array
    hessian: Array
    error: float
    shares: Array
    is_resolved: Least
    scores: list[tuple[IntArray, Array]]


class Quadrature(Integrator):
    """An `earlier` one, for the same rows under another family, lends its panels and its modes."""

    def __init__(self, levels: Levels, earlier: "Quadrature | None" = None) -> None:
        problem, [term], [predictor] = levels.problem, levels.scales.terms, levels.predictors
        self.levels, columns, basis = levels, levels.columns, levels.others.basis
        length = min(_PANEL_ROWS // len(problem.family.predictors), _PANEL_CELLS // (basis.size + 1))
        self._rows: Blocks[Rows] = earlier._rows if earlier else panels_of(problem, columns, max(length, 1))
        self._effects: Array = earlier._effects if earlier else np.zeros(len(term.places) + 1)
        self._rules: dict[int, tuple[int, float]] = {}
        self._most_nodes, self._failures = _MOST_BESIDE_AN_EDGE if problem.family.has_edge else MOST_NODES, 0
        keeps = levels.others.costs.keeps_blocks and not problem.source.costly
        self._panels = self._rows.map(partial(Panel.of, problem.family, basis, columns, predictor), keep=keeps)

    @property
    def method(self) -> str:
        return f"adaptive quadrature with {max(count for count, _ in self._rules.values())} points"

    def at(self, coefficients: Array, logs: Array, slack: float) -> Expansion:
        # Were all the groups' errors of one sign, they would move the optimum by about that slack.
        found = self._integral(coefficients, logs, sqrt(slack / len(self._effects)))
        half = self._sd(logs) / 2
        stretch = np.append(np.ones(len(coefficients)), half)
        gradient, hessian = stretch * found.gradient, found.hessian * np.outer(stretch, stretch)
        hessian[-1, -1] -= gradient[-1] / 2
        spread = found.error, slack, np.array([[found.shares[1] / 2]]), found.shares[:1]
        return Expansion(coefficients, logs, found.value, gradient, hessian, True, hessian[:-1, :-1], *spread)

    def mode(self, coefficients: Array, logs: Array) -> Solution:
        start = np.zeros(self.levels.problem.basis.size)
        start[self.levels.scales.terms[0].places] = self._effects[1:]
        return self.levels.mode(coefficients, logs, start)

    def value(self, found: Expansion, coefficients: Array, logs: Array, nats: float) -> float | None:
        return None if found.noise <= nats else self._integral(coefficients, logs, nats / len(self._effects)).value

    def scores(self, found: Expansion, owners: list[IntArray], count: int) -> Array:
        integral = self._integral(found.coefficients, found.logs, sqrt(found.slack / len(self._effects)))
        codes, scores = (np.concatenate(part, axis=-1) for part in zip(*integral.scores, strict=True))
        scores[-1] *= self._sd(found.logs) / 2
        return np.array([np.bincount(owners[0][codes - 1], own, count) for own in scores], float).T

    def _sd(self, logs: Array) -> float:
        return abs(float(self.levels.terms[0].root(logs)[0, 0]))

    def _integral(self, beta: Array, logs: Array, tolerance: float) -> _Integral:
        """With an `error` of at most `tolerance` a group."""
        tolerance = min(max(tolerance, _FINEST), _ROUGHEST)
        found = self._panels.total(partial(self._of_panel, beta, self._sd(logs), tolerance))
        if not np.isfinite(found.value + found.hessian.sum()):
            raise StalledError("The marginal likelihood is not finite.")
        if not found.is_resolved.value:
            self._failures += 1
            message = f"The integral over some level's effect is not resolved by {self._most_nodes:,} points."
            raise (UnresolvedError if self._failures > _MOST_FAILURES or not self._rules else StalledError)(message)
        return found

    @np.errstate(all="ignore")
    def _of_panel(self, beta: Array, sd: float, tolerance: float, panel: Panel) -> _Integral:
        integrand = _Integrand(panel, panel.batch.predictor(beta), sd, self.levels.dispersion)
        centre, width = integrand.mode(self._effects[panel.levels] / sd)
        count, error = self._rules.get(key := int(panel.levels[0]), (FEWEST_NODES, tolerance))
        fewer, earlier = 0, np.inf
        while True:
            count = min(enough_nodes(count, error, tolerance), self._most_nodes)
            nodes = _Nodes(integrand, centre, width, count)
            error = float(nodes.errors.mean())
            if count >= 2 * fewer:
                count, error = (fewer, tolerance) if earlier / 2 < error < _NOISY else (count, error)
                fewer, earlier = count, error
            if not error > tolerance or count == self._most_nodes:
                break
        if error <= tolerance:
            self._effects[panel.levels], self._rules[key] = sd * centre, (count, error)
        return nodes.integral(error <= tolerance)


@dataclass(frozen=True, eq=False)
class _Integrand:
    """The groups' joint densities of their rows and v. `eta` has the predictors at v = 0."""

    panel: Panel
    eta: Array
    sd: float
    dispersion: float

    def moved(self, v: Array) -> Array:
        """The predictor that has the effects."""
        return self.panel.own(self.eta) + self.panel.changes(self.sd * v)

    def terms(self, moved: Array) -> Terms:
        batch, eta = self.panel.batch, moved
        if batch.family.shape:
            eta = self.eta.copy()
            eta[self.panel.predictor] = moved
        return batch.family.terms(batch.responses.y, eta)

    def mode(self, v: Array) -> tuple[Array, Array]:
        """Near each group's mode, and the width there, by Newton's method. A step that loses is cut."""
        panel, family, own = self.panel, self.panel.batch.family, self.panel.predictor
        best, least, step, curvature = 0 * v, np.full(len(v), np.inf), v, np.ones(len(v))
        for _ in range(_MOST_MODE_STEPS):
            terms = self.terms(self.moved(v := best + step))
            value = panel.sums(terms.loss) / self.dispersion + v * v / 2
            slope = self.sd / self.dispersion * panel.sums(panel.multiplied(panel.own(terms.slope))) + v
            bend = panel.sums(panel.multiplied(panel.multiplied(family.pair(terms.observed, own, own))))
            is_lower = (value <= least) & np.isfinite(value + slope + bend)
            best, least = np.where(is_lower, v, best), np.where(is_lower, value, least)
            curvature = np.where(is_lower, 1 + self.sd**2 / self.dispersion * np.abs(bend), curvature)
            step = np.where(is_lower, -slope / curvature, step / 4)
            if (step * step * curvature < _NEAR_MODE**2).all():
                break
        return best + step, curvature**-0.5


class _Nodes:
    """The integrand at the nodes of one rule. Arrays have the nodes on their first axis."""

    def __init__(self, integrand: _Integrand, centre: Array, width: Array, count: int) -> None:
        self._integrand, panel = integrand, integrand.panel
        self._unit, log_weights = rule(count)
        self._centre, self._width, self._v = centre, width, centre + np.outer(self._unit, width)
        middle, spacing = integrand.moved(centre), panel.changes(integrand.sd * width)
        losses = np.empty(self._v.shape)
        for number, node in enumerate(self._unit):
            loss, slope, _, curvature = integrand.terms(middle + node * spacing)
            if not number:
                self._slopes, self._curvatures = (np.empty((count, *each.shape)) for each in (slope, curvature))
            losses[number], self._slopes[number], self._curvatures[number] = panel.sums(loss), slope, curvature
        self._pulls = panel.sums(panel.multiplied(panel.own(self._slopes))) / integrand.dispersion
        logs = log_weights[:, None] - losses / integrand.dispersion - self._v**2 / 2
        top = np.fmax.reduce(np.where(np.isfinite(self._pulls), logs, -np.inf))
        self._shares = np.exp(logs - top)
        if not (is_inside := (self._shares > EPSILON**2) & np.isfinite(self._pulls)).all():  # the others may overflow
            self._shares[~is_inside] = self._pulls[~is_inside] = 0
            far = np.flatnonzero(~is_inside.all(axis=1))
            for number, is_outside in zip(far.tolist(), panel.spread(~is_inside[far]), strict=True):
                for part in (self._slopes, self._curvatures):
                    np.copyto(part[number], 0, where=is_outside)
        total = self._shares.sum(axis=0)
        self._shares /= total
        self._values = -(top + np.log(total * width))
        self._slopes_in_v = integrand.sd * self._pulls + self._v
        slopes = self._shares * self._slopes_in_v * width
        self._rounding = _ROUNDING * (1 + np.abs(top))
        self.errors = np.maximum(np.abs(slopes.sum(axis=0)) + np.abs(self._unit @ slopes - 1) - self._rounding, 0)

    def integral(self, is_resolved: bool) -> _Integral:
        panel, dispersion, shares, v = self._integrand.panel, self._integrand.dispersion, self._shares, self._v
        hessian, across, bends = self._mean_curvatures()
        follows = across / bends
        scores = panel.scores(self._slopes.reshape(len(v), -1, panel.batch.block.n_rows))
        scores = np.concatenate([scores if dispersion == 1 else scores / dispersion, (v * self._pulls).T[None]])
        scores -= follows[..., None] * self._slopes_in_v.T
        means = np.einsum("pgk,kg->pg", scores, shares)
        scores -= means[..., None]
        scores *= np.sqrt(shares.T)
        deviations = scores.reshape(len(scores), -1)
        hessian -= follows @ across.T + deviations @ deviations.T
        taken = 1 - (np.square(self._unit) @ shares - np.square(self._unit @ shares)) * self._width**2
        value, error = self._values.sum(), (self.errors + self._rounding).sum()
        sums, scored = np.array([taken.sum(), taken @ taken]), [(panel.levels, means)]
        return _Integral(value, means.sum(axis=1), hessian, error, sums, Least(is_resolved), scored)

    def _mean_curvatures(self) -> tuple[Array, Array, Array]:
        """The posterior means of f's second derivatives: in the parameters; and by group, in each and v, and in v.

        They follow from those of the rows' curvatures against 1, v and v².
        """
        integrand, curvatures = self._integrand, self._curvatures
        panel, ratio = integrand.panel, integrand.sd / integrand.dispersion
        batch, family, own = panel.batch, panel.batch.family, panel.predictor
        curvatures *= panel.spread(self._shares).reshape(len(curvatures), *[1] * (curvatures.ndim - 2), -1)
        powers = self._unit ** np.arange(3)[:, None]
        moments = (powers @ curvatures.reshape(len(curvatures), -1)).reshape(3, *curvatures.shape[1:])
        pairs = [sorted((own, other)) for other in range(len(family.predictors))]
        with_own = panel.multiplied(np.array([[family.pair(each, *pair) for pair in pairs] for each in moments]))
        plain, first, second = panel.sums(panel.multiplied(with_own[:, own]))
        by_column, centre, width = panel.scores(with_own[:2]), self._centre, self._width
        by_v = centre * plain + width * first
        hessian = np.empty((batch.coordinates.size + 1,) * 2)
        hessian[:-1, :-1] = block_hessian(batch, moments[0])
        hessian[-1, :-1] = hessian[:-1, -1] = by_column[..., 0] @ centre + by_column[..., 1] @ width
        hessian[-1, -1] = centre @ by_v + width @ (centre * first + width * second)
        bends = 1 + integrand.sd * ratio * plain
        # The mean of f′ is 0. Taking it away leaves pulls that hardly vary, so the shares' rounding does not matter.
        pulls = self._pulls - ratio * plain / bends * self._slopes_in_v
        with_sd = ratio * by_v + np.einsum("kg,kg->g", self._shares, pulls)
        return hessian / integrand.dispersion, np.vstack([ratio * by_column[..., 0], with_sd]), bends
