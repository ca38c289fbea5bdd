"""The uncertainty of an estimate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.solvers.roots import Root

MAX_DENSE_PARAMETERS = 5000
"""Past this many parameters no dense matrix over all of them is formed."""


@dataclass(frozen=True, eq=False)
class Covariance:
    """`se` is NaN where the normal approximation does not hold, and such a row of `root` is 0.

    `root` is None where only some standard errors could be had. `note` says why, or what else a reader must know.
    """

    se: Array
    root: Root | None
    note: str = ""

    @classmethod
    def of(cls, root: Root, undefined: BoolArray | None = None) -> Self:
        if undefined is None or not undefined.any():
            return cls(root.sd(), root)
        return cls(np.where(undefined, np.nan, root.sd()), root.scaled(1.0 - undefined))
