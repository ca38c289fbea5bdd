"""The sandwich over rows, HC3 or HC0. A row's trials are one observation, and its copies are several."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.designs.sources import add_up
from maxpost.families import RowFamily
from maxpost.regression.inference.bread import (
    LEAST_SHARE,
    ROUNDING,
    Allowance,
    Bread,
    Sandwich,
    influences,
    residual_size,
)
from maxpost.regression.inference.inverse import in_user_terms
from maxpost.regression.inference.levels import LevelSlots
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.blocked import block_grams, blocked_information
from maxpost.solvers.addition import Matrix
from maxpost.solvers.factors import Factor
from maxpost.solvers.roots import Root, semidefinite_root

FULL_LEVERAGE = 1 - 1e-6
"""A row with a leverage this near 1 has a residual of nothing but rounding."""


Pair = Callable[[int, int], Array]
"""Each row's weight between two of its predictors."""


class _Levers(NamedTuple):
    """What HC3 needs."""

    basis: Basis
    factor: Factor
    dispersion: float
    influence: Array
    levels: LevelSlots


@dataclass(frozen=True)
class _SparseSum:
    """A sum to which few blocks add."""

    total: Any = None

    def __add__(self, other: "_SparseSum") -> "_SparseSum":
        if self.total is None or other.total is None:
            return other if self.total is None else self
        return _SparseSum(add_up([(self.total,), (other.total,)])[0])


class Robust(Sandwich):
    """With `leaves_out`, each residual is that of the fit without its row."""

    def __init__(self, bread: Bread, leaves_out: bool) -> None:
        self.bread, iterate, levers = bread, bread.inverse.iterate, None
        self._partition = iterate.form.partition if iterate.form and iterate.factor.is_direct else None
        if leaves_out:
            influence = bread.influence(bread.followed)
            levers = _Levers(bread.problem.basis, iterate.factor, bread.dispersion, influence, bread.levels)
        gram: Callable[[Batch, Pair], Any] = _meat
        if self._partition is not None:
            gram = partial(block_grams, self._partition)
        elif not iterate.factor.is_direct:
            gram = partial(_turned_meat, bread.inverse.root.core)
        sums = bread.problem.batches.total(partial(_row_sums, bread.beta, gram, levers))
        self._meat, self._unseen, self._spread, self._followed_sums, self._slot_sums = sums

    @cached_property
    def root(self) -> Root:
        meat = self._matrix(self._meat)
        return self._around(meat if self._unseen.total is None else meat + self._unseen_meat)

    @cached_property
    def vanishing(self) -> BoolArray:
        bread = self.bread
        vanishing = bread.vanishing(self.root, self._spread)
        if self._unseen.total is not None:
            vanishing |= bread.relative(self._around(self._unseen_meat)) > ROUNDING
        return vanishing

    def allowance(self) -> Allowance:
        bread, levels, relative = self.bread, self.bread.levels, self.bread.relative(self.root)
        sums = np.zeros((4, len(relative)))
        sums[:, bread.followed] = self._followed_sums
        if len(levels.places):
            loads = levels.loads(self._slot_sums[0], bread.from_rows)
            sums[0, levels.places] = levels.total(loads, self._slot_sums[1])
            sums[1:, levels.places] = levels.total(loads, self._slot_sums[2:], 2)
        return row_allowance(bread, relative, sums, bread.problem.totals.n)

    @cached_property
    def _unseen_meat(self) -> Matrix:
        """The model's word on the rows that the fit passes through."""
        return self.bread.dispersion * self._matrix(self._unseen.total)

    def _matrix(self, total: Any) -> Matrix:
        layout = self.bread.problem.basis.coordinates
        return total if self._partition is None else blocked_information(self._partition, layout, total).to_sparse()

    def _around(self, meat: Matrix) -> Root:
        inverse, meat = self.bread.inverse, meat / self.bread.dispersion**2
        is_turned = inverse.solved is not None
        root = Root(inverse.root.core @ semidefinite_root(meat)) if is_turned else inverse.root.around(meat)
        return in_user_terms(root, inverse.problem.basis)


def row_allowance(bread: Bread, relative: Array, sums: Array, count: float) -> Allowance:
    """From each variance over the model's, and the sums of the `row_moments` of so many observations."""
    expected, active = bread.from_rows + sums[0], bread.inverse.iterate.active
    together, apart = expected**2 / sums[1:3]
    # Beside one far row, the terms hardly move together. The fit then takes one degree of freedom from them.
    spent = len(bread.beta) if active is None else active.sum()
    df = np.minimum(np.maximum(together, apart - 1), count - spent)
    # Unequal noise can leave fewer, which the terms themselves show: a squared normal's square has the mean 3.
    df = np.fmin(df, 3 * (relative * bread.dispersion) ** 2 / sums[3] - 2)
    return bread.allowance(relative * bread.from_rows / expected, df)


@np.errstate(all="ignore")
def _row_sums(beta: Array, gram: Callable[[Batch, Pair], Any], levers: _Levers | None, batch: Batch) -> tuple[Any, ...]:
    """The meat; the information of rows that the fit passes through; and the sums for the degrees of freedom."""
    family, responses, terms = batch.family, batch.responses, batch.terms(beta)
    slopes, strength = np.atleast_2d(terms.slope), 1.0 if responses.strength is None else responses.strength
    spread = residual_size(batch, slopes, terms.expected)
    unseen = _SparseSum()
    followed_sums: Array | float = 0.0
    slot_sums: Array | float = 0.0
    if levers is not None:
        # A row of less than one copy is left out whole.
        whole = 1.0 if responses.copies is None else np.minimum(responses.copies, 1)
        variances = batch.covariances(levers.factor) * (strength * whole / levers.dispersion)
        slopes, leverage = when_left_out(family, slopes, terms.expected, variances)
        if (is_full := leverage > FULL_LEVERAGE).any():
            unseen = _SparseSum(gram(batch, lambda k, m: family.pair(terms.expected, k, m) * is_full))
            slopes, leverage = np.where(is_full, 0, slopes), np.where(is_full, np.nan, leverage)
        if len(levers.influence) and len(rows := np.flatnonzero(leverage > LEAST_SHARE)):
            heavy = batch if len(rows) == len(leverage) else Batch.of(responses.rows.take(rows), family, levers.basis)
            followed_sums = _followed_sums(
                heavy, slopes[:, rows], terms.expected[..., rows], leverage[rows], levers.influence
            )
        if levers.levels.size:
            slot_sums = _slot_sums(batch, slopes, terms.expected, leverage, levers.levels)
    return gram(batch, lambda k, m: slopes[k] * slopes[m] * strength), unseen, spread, followed_sums, slot_sums


def _meat(batch: Batch, pair: Pair) -> Array:
    layout = batch.coordinates
    meat = np.empty((layout.size, layout.size))
    for first, second in combinations_with_replacement(range(layout.n_predictors), 2):
        gram = layout.gram(batch.block, first, second, batch.responses.weighted(pair(first, second)))
        meat[layout.slices[first], layout.slices[second]], meat[layout.slices[second], layout.slices[first]] = (
            gram,
            gram.T,
        )
    return meat


def _turned_meat(axes: Array, batch: Batch, pair: Pair) -> Array:
    """axesᵀ · meat · axes, where the axes are few."""
    changes, count = batch.changes(axes.T), batch.coordinates.n_predictors
    weights = batch.responses.weighted(np.array([[pair(k, m) for m in range(count)] for k in range(count)]))
    return np.tensordot(np.einsum("akn,kmn->amn", changes, weights), changes, ((1, 2), (1, 2)))


def when_left_out(family: RowFamily, slopes: Array, curvature: Array, variances: Array) -> tuple[Array, Array]:
    """Each row's slopes at the fit without it, to first order, and its leverage."""
    if (sets := len(variances)) == 1:
        leverage = family.hessian_product(curvature, variances[0])[0]
        return slopes / (1 - leverage), leverage
    hats = np.array([family.hessian_product(curvature, column) for column in variances]).T
    # The trace shares the leverage among the classes. Only where it is large can one of them have it all.
    traces = np.einsum("nkk->n", hats)
    leverage, large = traces / (sets - family.is_shift_invariant), traces > FULL_LEVERAGE
    leverage[large] = np.linalg.eigvals(hats[large]).real.max(axis=1)
    hats[leverage > FULL_LEVERAGE] = 0
    return np.linalg.solve(np.eye(sets) - hats, slopes.T[..., None])[..., 0].T, leverage


def row_moments(copies: Array | None, strengths: Array | None, shares: Array, moves: Array, leverage: Array) -> Array:
    """For each row: what HC3 adds to a variance's mean; and the square of its term, as the model expects it if the
    terms move together or apart, and as it is. `shares` and `moves` are those of a row of strength 1.
    """
    strength, whole = 1.0 if strengths is None else strengths, 1.0 if copies is None else np.minimum(copies, 1)
    shares, growth = shares * strength, 1 / (1 - leverage)
    apart = np.square(shares * growth) * whole
    return np.array([shares * (growth - 1), apart * growth, apart, np.square(np.square(moves * strength)) * whole])


def _followed_sums(batch: Batch, slopes: Array, curvature: Array, leverage: Array, influence: Array) -> Array:
    sums = []
    for changes, products in influences(batch, curvature, influence):
        shares, moves = np.einsum("ckn,ckn->cn", changes, products), np.einsum("ckn,kn->cn", changes, slopes)
        moments = row_moments(batch.responses.copies, batch.responses.strength, shares, moves, leverage)
        sums.append(batch.responses.count(moments.reshape(4 * len(shares), -1)))
    return np.hstack([each.reshape(4, -1) for each in sums])


def _slot_sums(batch: Batch, slopes: Array, curvature: Array, leverage: Array, levels: LevelSlots) -> Array:
    """The information of each slot's rows, and their moments at a load of 1."""
    responses, sums = batch.responses, np.zeros((5, levels.size))
    own, copies = np.atleast_2d(batch.family.own_curvatures(curvature)), responses.copies
    for predictor, slots, entries in levels.marks(responses.rows):
        shares = np.abs(own[predictor]) * entries**2
        moments = np.nan_to_num(row_moments(copies, responses.strength, shares, slopes[predictor] * entries, leverage))
        terms = (responses.weighted(shares), *(moments if copies is None else moments * copies))
        sums += [np.bincount(slots, each, levels.size) for each in terms]
    return sums
