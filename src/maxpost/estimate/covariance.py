"""The uncertainty of an estimate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray

MAX_DENSE_PARAMETERS = 5000
"""Past this many parameters no dense covariance is formed."""


@dataclass(frozen=True, eq=False)
class Covariance:
    """`se` is NaN where the normal approximation does not hold, and such a row of `root` is 0.

    The covariance is `root @ root.T`. A root keeps the digits that the matrix itself would lose to
    cancellation, as when a column is a Unix time. It is None where only `se` is known.
    """

    se: Array
    root: Array | None

    @classmethod
    def from_root(cls, root: Array, undefined: BoolArray | None = None) -> Self:
        se = np.sqrt(np.square(root).sum(axis=1))
        if undefined is not None and undefined.any():
            se[undefined], root = np.nan, np.where(undefined[:, None], 0, root)
        return cls(se, root)
