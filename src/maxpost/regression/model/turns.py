"""Other coordinates for the correlated effects of a grouping, the same in every level.

Along the principal axes of their covariance, a precision that is all but infinite rounds away no other.
"""

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.designs.design import Design
from maxpost.designs.parts import Coded
from maxpost.priors.penalty import Penalty
from maxpost.priors.terms import Quadratic
from maxpost.regression.model.coefficients import Coefficients
from maxpost.solvers.addition import Addition, Matrix, MatrixTie, Tie
from maxpost.solvers.level_tie import LevelTie


class Turn(NamedTuple):
    """`columns` has all the levels of one effect, and then of the next. The user's effects are `axes` times the
    coordinates. Its determinant is ±1, so no density changes.
    """

    columns: slice
    axes: Array

    def design(self, design: Design) -> Design:
        first, parts = [span.start for span in design.spans].index(self.columns.start), list(design.parts)
        effects: list[Any] = parts[first : first + len(self.axes)]
        for number, axis in enumerate(self.axes.T, first):
            terms = [own.scaled(share) for own, share in zip(effects, axis, strict=True) if share]
            values = np.broadcast_to(reduce(np.add, terms), design.n_rows)
            parts[number] = Coded(effects[0].codes, effects[0].n_columns, values)
        return replace(design, parts=tuple(parts))

    def apply(self, matrix: Array, table: Array) -> None:
        """Multiplies each level's entries by the matrix, in place. The columns lie along the last axis."""
        own = table[..., self.columns]
        own[...] = (matrix @ own.reshape(*own.shape[:-1], len(matrix), -1)).reshape(own.shape)

    def to_sparse(self, width: int) -> Matrix:
        """From the coordinates of all the columns to the user's."""
        from scipy.sparse import block_diag, eye_array, kron

        start, stop = self.columns.start, self.columns.stop
        own = kron(self.axes, eye_array((stop - start) // len(self.axes)))
        return block_diag([eye_array(start), own, eye_array(width - stop)], format="csr")

    def curvature(self, addition: Addition, layout: Coefficients) -> Addition:
        """A curvature in the user's coefficients, as one in the turned ones."""
        diagonal, ties = addition
        if layout.table(diagonal)[:, self.columns].any():
            from scipy.sparse import diags_array

            own, diagonal = layout.places(self.columns), diagonal.copy()
            ties += (MatrixTie(own, diags_array(diagonal[own], format="csr"), bool((diagonal[own] >= 0).all())),)
            diagonal[own] = 0
        return Addition(diagonal, tuple(self._tie(tie, layout) for tie in ties))

    def penalty(self, penalty: Penalty, layout: Coefficients) -> Penalty | None:
        """The same prior on the turned coefficients; None if it has more than a covariance on these columns."""
        terms, is_turned = [], self._marks(layout)
        for places, term in penalty.terms:
            if is_turned[places].any():
                if not (isinstance(term, Quadratic) and isinstance(term.tie, LevelTie)):
                    return None
                term = replace(term, tie=term.tie.turned(self.axes))
            terms.append((places, term))
        return None if (penalty.precision + penalty.rate)[is_turned].any() else replace(penalty, terms=tuple(terms))

    def _marks(self, layout: Coefficients) -> BoolArray:
        marks = np.zeros(layout.width, bool)
        marks[self.columns] = True
        return layout.spread(marks, False)

    def _tie(self, tie: Tie, layout: Coefficients) -> Tie:
        if not self._marks(layout)[tie.places].any():
            return tie
        if isinstance(tie, LevelTie):
            return tie.turned(self.axes)
        from scipy.sparse import block_diag, eye_array

        whole = self.to_sparse(layout.width)
        blocks = [whole if own is None else whole[own][:, own] for own in layout.columns]
        rows = block_diag([*blocks, eye_array(layout.constants)], format="csr")[tie.places]
        return tie.through(rows[:, places := np.unique(rows.indices)], places)
