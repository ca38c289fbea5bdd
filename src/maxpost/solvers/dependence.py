"""Which columns of a Gram matrix are, as far as it can tell, combinations of earlier ones."""

from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray

# Below this share, a Gram matrix holds too few of a residual's digits.
_RESOLUTION = 1e-7
_PANEL = 64


class Residuals(NamedTuple):
    """Column j of `vectors` takes from column j what the earlier sound columns explain of it."""

    vectors: Array
    norms: Array
    """Upper bounds on the length of what is left."""
    doubtful: BoolArray


def residuals(gram: Array, skipped: BoolArray) -> Residuals:
    """Gram-Schmidt in the given order. A doubtful or skipped column explains nothing of later ones."""
    size = len(gram)
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    unit = gram / np.outer(scale, scale)
    vectors, inverse_squares = np.eye(size), np.zeros(size)
    norms, doubtful = np.zeros(size), np.zeros(size, bool)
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
            norms[column] = np.sqrt(max(square, 0) + 64 * EPSILON * growth * unit[column, column])
            if square <= _RESOLUTION * growth:
                doubtful[column] = True
                continue
            inverse_squares[column] = 1 / square
            share = left[local, local + 1 :] / square
            vectors[:, column + 1 : panel.stop] -= np.outer(vectors[:, column], share)
            left[local + 1 :, local + 1 :] -= np.outer(left[local, local + 1 :], share)
    return Residuals(vectors * scale / scale[:, None], norms * scale, doubtful)
