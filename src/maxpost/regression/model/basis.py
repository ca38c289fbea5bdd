"""The coordinates in which a fit is solved, and the linear map from them to the user's coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.block import Block
from maxpost.designs.design import Design
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.turns import Turn
from maxpost.solvers.addition import Addition, RootTie, Tie

# In spreads: a column nearer to 0 than the first needs no centring, and one beyond the second needs a copy.
_NEAR, _FAR = 2.0, 1e6

# A tie of more coefficients than this is carried into the coordinates by a sparse map.
_FEW_TIED = 200

_NONE: IntArray = np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False)
class Basis:
    """Coordinates are flat vectors like the coefficients, over the columns in use.

    Attributes:
        coefficients: The layout of the user's coefficients.
        centre: What is taken from each column, and given back through the intercept.
        remoteness: Each centre in spreads, where it is taken off inside the products. None where blocks
            are centred as they are copied.
        replaced: Columns so nearly dependent on earlier ones that their residuals stand in for them.
        corrections: For each replaced column, what is added of the others, shape (width, replaced).
        aliased: Columns that depend exactly on earlier ones, and keep the coefficient 0.
        sum_to_zero: Columns whose softmax coefficients, one for every class, are made to sum to 0.
        columns: The only columns in use, or None for all.
        turns: Of correlated effects. They come before all the other changes.
        frozen: The places of coordinates that keep values which are as good as infinite.
        endless: By place, the user's coefficients that go with them: ±infinity, or NaN where any value would do.
        is_absorbed: Whether the likelihood cannot see the centre, so that no intercept need give it back.
    """

    coefficients: Coefficients
    centre: Array | None = None
    remoteness: Array | None = None
    replaced: IntArray = field(default_factory=lambda: _NONE)
    corrections: Array | None = None
    aliased: IntArray = field(default_factory=lambda: _NONE)
    sum_to_zero: IntArray = field(default_factory=lambda: _NONE)
    columns: IntArray | None = None
    turns: tuple[Turn, ...] = ()
    frozen: IntArray = field(default_factory=lambda: _NONE)
    endless: Mapping[int, float] = field(default_factory=dict)
    is_absorbed: bool = False

    @classmethod
    def centred(cls, centre: Array, spread: Array | None, coefficients: Coefficients) -> Self:
        """Without a `spread`, blocks are centred as they are copied."""
        if spread is None:
            return cls(coefficients, centre)
        remoteness = np.where(centre == 0, 0, np.abs(centre) / spread)
        if remoteness.max() <= _NEAR:
            return cls(coefficients)
        return cls(coefficients, centre, remoteness if remoteness.max() <= _FAR else None)

    @cached_property
    def coordinates(self) -> Coefficients:
        """The layout of the coordinates."""
        return self.coefficients if self.columns is None else self.coefficients.only(self.columns)

    @property
    def returned_centre(self) -> Array | None:
        """What the intercept gives back."""
        return None if self.is_absorbed else self.centre

    @property
    def width(self) -> int:
        return self.coefficients.width

    @property
    def n_columns(self) -> int:
        return self.width if self.columns is None else len(self.columns)

    @property
    def size(self) -> int:
        return self.coordinates.size

    @cached_property
    def free(self) -> BoolArray | None:
        """Which coordinates the solver may move; None for all."""
        if not len(self.unestimated) and not len(self.sum_to_zero) and not len(self.frozen):
            return None
        free = np.ones(self.coefficients.size, bool)
        free[self.unestimated] = free[self.sum_to_zero] = free[self.frozen] = False
        return free[self.places]

    @cached_property
    def unestimated(self) -> IntArray:
        """The user's coefficients that stay 0: those of the aliased columns, and an intercept beside cuts."""
        return self.coefficients.places(np.r_[0, self.aliased] if self.coefficients.has_cuts else self.aliased)

    def with_ends(self, values: NDArray[Any], fill: float | None = None) -> NDArray[Any]:
        """The user's coefficients with their limits, or `fill`, in the place of finite stand-ins."""
        if self.endless:
            values = values.copy()
            values[list(self.endless)] = list(self.endless.values()) if fill is None else fill
        return values

    @property
    def n_free(self) -> int:
        return self.size if self.free is None else int(self.free.sum())

    @cached_property
    def places(self) -> IntArray | slice:
        """Where the coordinates lie among the user's coefficients."""
        return slice(None) if self.columns is None else self.coefficients.places(self.columns, constants=True)

    @cached_property
    def rounding(self) -> Array | float:
        """How many times larger than its column each coordinate's terms are inside a product."""
        return 1.0 if self.remoteness is None else 1 + self.coefficients.spread(self.remoteness)[self.places]

    def block(self, design: Design) -> Block:
        subtract = self.centre is not None and self.remoteness is None
        for turn in self.turns:
            design = turn.design(design)
        if self.columns is not None and self.corrections is None:
            centre = None if self.centre is None else self.centre[self.columns]
            return Block.gather(design.select(self.columns), centre, subtract)
        block = Block.gather(design, self.centre, subtract)
        if self.corrections is not None:
            block = block.replace(self.replaced, block.matvec(self.combinations().T).T)
        return block if self.columns is None else block.select(self.columns)

    def combinations(self) -> Array:
        """Each replaced column as a combination of the centred ones, shape (width, replaced)."""
        vectors = np.zeros((self.width, 0)) if self.corrections is None else self.corrections.copy()
        vectors[self.replaced, np.arange(len(self.replaced))] += 1
        return vectors

    def only(self, columns: IntArray | None) -> Self:
        return replace(self, columns=columns)

    def plain(self) -> Self:
        """With all the columns, and only their centres changed."""
        return type(self)(self.coefficients, self.centre, self.remoteness, is_absorbed=self.is_absorbed)

    def to_user(self, beta: Array) -> Array:
        """The user's coefficients at these coordinates. Both lie along the last axis."""
        values = np.zeros((*beta.shape[:-1], self.coefficients.size))
        values[..., self.places] = beta
        table = self.coefficients.table(values)
        if self.corrections is not None:
            table += table[..., self.replaced] @ self.corrections.T
        if self.returned_centre is not None:
            table[..., 0] -= table @ self.returned_centre
        for turn in self.turns:
            turn.apply(turn.axes, table)
        self._level(table)
        return self._into_cuts(self._flat(table, values))

    def from_user(self, values: Array) -> Array:
        table = self.coefficients.table(values).copy()
        for turn in self.turns:
            turn.apply(np.linalg.inv(turn.axes), table)
        if self.returned_centre is not None:
            table[:, 0] += table @ self.returned_centre
        if self.corrections is not None:
            own = np.linalg.solve(self.combinations()[self.replaced], table[:, self.replaced].T)
            table -= (self.corrections @ own).T
        table[:, self.sum_to_zero] -= table[0, self.sum_to_zero]
        table[:, self.aliased] = 0
        return self._into_cuts(self._flat(table, values))[self.places]

    def pull_back(self, gradient: Array) -> Array:
        """A gradient in the user's coefficients, as one in these coordinates."""
        table = self.coefficients.table(gradient).copy()
        for turn in self.turns:
            turn.apply(turn.axes.T, table)
        if self.coefficients.has_cuts:
            table[..., 0, 0] = -self.coefficients.constants_in(gradient).sum(axis=-1)
        self._level(table)
        if self.returned_centre is not None:
            table -= table[..., :1] * self.returned_centre
        if self.corrections is not None:
            table[..., self.replaced] += table @ self.corrections
        return self._flat(table, gradient)[..., self.places]

    def curvature(self, addition: Addition) -> Addition:
        """A curvature in the user's coefficients, as one in these coordinates."""
        if self.turns:
            for turn in self.turns:
                addition = turn.curvature(addition, self.coefficients)
            return self.unturned.curvature(addition)
        diagonal, ties = addition.diagonal, [self._carried(tie) for tie in addition.ties]
        if len(mixed := self.mixed[diagonal[self.mixed] != 0]):
            rows, weights, diagonal = self.rows(mixed), diagonal[mixed], diagonal.copy()
            diagonal[mixed], places = 0, np.flatnonzero(rows.any(axis=0))
            ties.append(RootTie(places, rows[:, places], weights))
        return Addition(diagonal[self.places], tuple(ties))

    @cached_property
    def unturned(self) -> Self:
        return replace(self, turns=())

    def _carried(self, tie: Tie) -> Tie:
        is_mixed = np.zeros(self.coefficients.size, bool)
        is_mixed[self.mixed] = True
        is_mixed = is_mixed[tie.places]
        if self.columns is None and not is_mixed.any():
            return tie
        moved = np.full(self.coefficients.size, -1)
        moved[self.places] = np.arange(self.size)
        plain, rows = np.flatnonzero(~is_mixed & (moved[tie.places] >= 0)), self.rows(tie.places[is_mixed])
        row, column = rows.nonzero()
        places, targets = np.unique(np.r_[moved[tie.places[plain]], column], return_inverse=True)
        sources, entries = np.r_[plain, np.flatnonzero(is_mixed)[row]], np.r_[np.ones(len(plain)), rows[row, column]]
        if len(tie.places) > _FEW_TIED:
            from scipy.sparse import csr_array

            return tie.through(csr_array((entries, (sources, targets)), (len(tie.places), len(places))), places)
        mapping = np.zeros((len(tie.places), len(places)))
        mapping[sources, targets] = entries
        return tie.through(mapping, places)

    @cached_property
    def mixed(self) -> IntArray:
        """The user's coefficients that are more than one coordinate, but for the turns."""
        mixed = np.zeros(self.width, bool)
        mixed[:1] = self.returned_centre is not None
        mixed[self.sum_to_zero] = True
        if self.corrections is not None:
            mixed |= self.corrections.any(axis=1)
        return self.coefficients.places(mixed, constants=self.coefficients.has_cuts and bool(mixed[0]))

    def rows(self, coefficients: IntArray) -> Array:
        """These of the user's coefficients, each as a combination of the coordinates."""
        return self.pull_back(np.asarray(coefficients[:, None] == np.arange(self.coefficients.size), float))

    def _flat(self, table: Array, values: Array) -> Array:
        """With the constants as in `values`, since no change of the columns touches them."""
        return self.coefficients.flat(table, self.coefficients.constants_in(values))

    def _into_cuts(self, values: Array) -> Array:
        """In place, with the intercept moved into any cuts."""
        if self.coefficients.has_cuts:
            self.coefficients.constants_in(values)[:] -= values[..., :1]
            values[..., 0] = 0
        return values

    def _level(self, table: Array) -> None:
        if len(self.sum_to_zero):
            table[..., self.sum_to_zero] -= table[..., self.sum_to_zero].mean(axis=-2, keepdims=True)
