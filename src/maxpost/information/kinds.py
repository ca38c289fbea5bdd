"""Wrappers that say what an argument holds. A bare array, dict or Series is probabilities."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each outcome was seen: an array, a dict, a Series or a table.

    Give an entry for every possible outcome, zeros included: `shrinkage`, `dirichlet` and `nsb` use their
    number. The plug-in estimate also takes weights that are not whole numbers.
    """

    values: Any


@dataclass(frozen=True, eq=False)
class Samples:
    """Observed outcomes, one entry for each observation: numbers, text, tuples, or the letters of a string.

    Equal values are one outcome, but for measurements: see `discrete` in `entropy` and `kl`. `outcomes` is how
    many are possible, seen or not. Left out, `entropy_interval` estimates it, and `shrinkage`, `dirichlet` and
    `nsb` take those seen to be all.
    """

    values: Any
    outcomes: int | None = None


@dataclass(frozen=True, eq=False)
class Logits:
    """Log-probabilities up to a constant: p = exp(z) / Σ exp(z). `-inf` marks an impossible outcome."""

    values: Any
