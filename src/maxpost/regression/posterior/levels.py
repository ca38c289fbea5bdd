"""One grouping's levels, integrated out of each draw one by one, where the likelihood is not normal.

Each level's integral is a lattice rule with a random shift. That is unbiased, so the weights stay exact (Tran, Scharth,
Pitt and Kohn 2013), and a node picked by its weight is a draw of the level.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.priors.terms import LOG_TWO_PI
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.regression.posterior import stacks
from maxpost.regression.posterior.rows import Copies
from maxpost.regression.sets.gathering import Gathered

FINE_NODES = (89, 987)
"""For one effect and for more, where the integral itself is the answer."""

_NODES = (1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144)
_NEWTON_STEPS = 2
# Newton's steps cost as much as so many nodes.
_STEPS_IN_NODES = 6
_REPLICATES = 6
# The nodes follow the logistic law, whose tails outlast the prior's. Of this scale it is nearest the standard normal,
# and with each doubling of the nodes along an axis it pays to widen it by so much.
_SCALE, _WIDENING = 0.6, 0.1


class Given(NamedTuple):
    """All but the levels, for some draws, and the quadratic model's law of the standardised effects."""

    beta: Array
    dispersions: Array
    roots: Array
    means: Array
    factors: Array

    def only(self, draws: slice | IntArray) -> "Given":
        beta, dispersions, roots, means, factors = self
        return Given(beta[draws], dispersions[draws], roots[..., draws], means[:, draws], factors[:, :, draws])


class LevelIntegral:
    """`places` are those of the levels' coordinates, in the shape (effects, levels)."""

    def __init__(self, problem: Problem, places: IntArray) -> None:
        batch = replace(problem, source=Gathered.of(problem.source)).whole_batch
        marks, numbers = np.zeros((2, len(places), problem.basis.size))
        for effect, own in enumerate(places):
            marks[effect, own], numbers[effect, own] = 1, np.arange(len(own))
        entries = batch.changes(marks)
        # A row that no effect moves may count for any level.
        codes = np.rint(np.nan_to_num(batch.changes(numbers) / entries).max(axis=(0, 1))).astype(np.intp)
        order = codes.argsort(kind="stable")
        batch = Batch.of(batch.responses.rows.take(order), problem.family, problem.basis)
        self._copies, self._entries, self._codes = Copies(batch, problem.family), entries[..., order], codes[order]
        self._moved = np.flatnonzero(entries.any(axis=(0, 2))).tolist()
        self._seen, self._starts = np.unique(self._codes, return_index=True)
        self._n_levels = places.shape[1]

    def best_nodes(self, given: Given) -> int:
        """For one typical draw: the number at which the noise that is left in its weight costs less than more nodes."""
        generator, costs = np.random.default_rng(0), list[float]()
        repeated = given.only(np.zeros(_REPLICATES, np.intp))
        for count in _NODES:
            noise = self.integrals(repeated, count, generator)[0].var(axis=0, ddof=1).sum()
            costs.append(np.log(count + _STEPS_IN_NODES) + 3 * np.nan_to_num(noise, nan=np.inf))
            if min(costs) < np.log(count + _STEPS_IN_NODES):
                break
        return _NODES[int(np.argmin(costs))]

    def integrals(self, given: Given, count: int, generator: np.random.Generator | None) -> tuple[Array, Array]:
        """The logarithm of each level's, shape (draws, levels), and a draw of its standardised effects."""
        at_once = self._copies.at_once
        pieces = (given.only(slice(first, first + at_once)) for first in range(0, len(given.beta), at_once))
        logs, effects = zip(*(self._of_few(each, count, generator) for each in pieces), strict=True)
        return np.concatenate(logs), np.concatenate(effects, axis=1)

    def _of_few(self, given: Given, count: int, generator: np.random.Generator | None) -> tuple[Array, Array]:
        eta, (order, *shape) = self._copies.predictors(given.beta), given.means.shape
        means, lower = self._modes(eta, given)
        scale, copies = _SCALE + _WIDENING * np.log2(count) / order, self._copies.batch.responses.copies
        shifts = 0.5 / count if generator is None else generator.random(means.shape)
        logs, chosen = np.full(shape, -np.inf), means
        for node in _lattice(count, order):
            shares = node[:, None, None] + shifts
            shares -= shares >= 1
            below, above = np.log(shares), np.log1p(-shares)
            effects = means + stacks.solved(lower, scale * (below - above), transposed=True)
            rows = self._copies.log_probabilities(self._with(eta, given.roots, effects), given.dispersions)
            own = self._sums(rows if copies is None else rows * copies) - (effects**2 / 2 + below + above).sum(axis=0)
            own[np.isnan(own)] = -np.inf
            logs = np.logaddexp(logs, own)
            if generator is not None:  # so each node is the last to be taken with the chance of its weight
                chosen = np.where(generator.standard_exponential(shape) > logs - own, effects, chosen)
        return logs - stacks.log_determinants(lower) + order * (np.log(scale) - LOG_TWO_PI / 2) - np.log(count), chosen

    def _modes(self, eta: Array, given: Given) -> tuple[Array, Array]:
        """Near enough. Where a level's curvature is not positive, the quadratic model's serves."""
        means, lower, roots = given.means, given.factors, given.roots
        for _ in range(_NEWTON_STEPS):
            slopes, curvatures = self._copies.derivatives(self._with(eta, roots, means), self._entries)
            slope = np.einsum("cad,cdj->adj", roots / given.dispersions, self._sums(slopes)) + means
            halfway = np.einsum("cad,cedj->aedj", roots / given.dispersions, self._sums(curvatures))
            own = stacks.cholesky(stacks.plus_identity(np.einsum("aedj,ebd->abdj", halfway, roots)))
            lower = np.where(stacks.log_determinants(own) >= 0, own, lower)
            step = np.nan_to_num(stacks.solved(lower, stacks.solved(lower, slope), transposed=True), posinf=0, neginf=0)
            means = means - step / np.maximum(np.abs(step).max(axis=0), 1)
        return means, lower

    def _with(self, eta: Array, roots: Array, standardised: Array) -> Array:
        by_row, moved = np.einsum("abd,bdj->adj", roots, standardised).take(self._codes, axis=-1), eta.copy()
        for predictor in self._moved:
            moved[predictor] += np.einsum("an,adn->dn", self._entries[:, predictor], by_row)
        return moved

    def _sums(self, values: Array) -> Array:
        sums = np.zeros((*values.shape[:-1], self._n_levels))
        sums[..., self._seen] = np.add.reduceat(values, self._starts, axis=-1)
        return sums


@cache
def _lattice(count: int, order: int) -> Array:
    """The best of Korobov's, by the usual measure P₂ of the error for smooth periodic functions."""
    powers = np.array([[pow(base, power, count) for power in range(order)] for base in range(1, count // 2 + 2)])
    nodes = np.arange(count)[:, None] * powers[:, None] % count / count
    return np.asarray(nodes[(1 + 2 * np.pi**2 * (nodes**2 - nodes + 1 / 6)).prod(axis=2).sum(axis=1).argmin()])
