"""Which columns of a Gram matrix are, as far as it can tell, combinations of earlier ones."""

from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray

RESOLUTION = 1e-7
"""Below this share, a Gram matrix holds too few of a residual's digits."""
_PANEL = 64


class Residuals(NamedTuple):
    """Column j of `vectors` takes from column j what the earlier sound columns explain of it."""

    vectors: Array
    doubtful: BoolArray
    """Too little is left for this Gram matrix to say how much."""
    vanishing: BoolArray
    """What is left is certainly no more than the columns' own rounding."""


def residuals(
    gram: Array, skipped: BoolArray, rounding: Array | float = 0.0, diagonal: Array | None = None
) -> Residuals:
    """Gram-Schmidt in the given order. Only sound columns, and no skipped ones, explain later ones.

    `rounding` is the length of each column's rounding errors. `diagonal` has the columns' squares, if `gram`
    is what an elimination left of them.
    """
    size, squares = len(gram), gram.diagonal() if diagonal is None else diagonal
    scale = np.sqrt(np.where(squares > 0, squares, 1))
    unit = gram / np.outer(scale, scale)
    vectors, inverse_squares = np.eye(size), np.zeros(size)
    floors = rounding / scale
    doubtful, vanishing = np.zeros(size, bool), np.zeros(size, bool)
    for start in range(0, size, _PANEL):
        done, panel = slice(0, start), slice(start, start + _PANEL)
        overlaps = vectors[done, done].T @ unit[done, panel]
        shares = overlaps * inverse_squares[done, None]
        vectors[done, panel] = -vectors[done, done] @ shares
        left = unit[panel, panel] - overlaps.T @ shares
        for local, column in enumerate(range(size)[panel]):
            if skipped[column]:
                continue
            square, growth = left[local, local], vectors[:, column] @ vectors[:, column]
            longest = np.sqrt(max(square, 0) + 64 * EPSILON * growth * (squares[column] > 0))
            vanishing[column] = longest <= floors @ np.abs(vectors[:, column])
            doubtful[column] = square <= RESOLUTION * growth and not vanishing[column]
            if vanishing[column] or doubtful[column]:
                continue
            inverse_squares[column] = 1 / square
            share = left[local, local + 1 :] / square
            vectors[:, column + 1 : panel.stop] -= np.outer(vectors[:, column], share)
            left[local + 1 :, local + 1 :] -= np.outer(left[local, local + 1 :], share)
    return Residuals(vectors * scale / scale[:, None], doubtful, vanishing)
