"""A few sums by which two fits know that they saw the same observations, in whatever order or blocks."""

from collections.abc import Sequence

import numpy as np

from maxpost.arrays import Array, BoolArray

# Saved models hold these sums, so their definition cannot change.
_FREQUENCIES = (0.0003, 0.7, 700.3, 700_000.3)
_LARGEST_LOG = 800.0
_TOLERANCE = 1e-9

SIZE = 2 + len(_FREQUENCIES)


def fingerprint(values: Array, weights: Array | None, discrete: bool | BoolArray) -> Array:
    """Weighted sums over a block of observations. Add the results of several blocks.

    Args:
        values: What the log-likelihood is the probability of, shape (n,): measurements, counts, successes,
            or the codes of labels. Shape (n, k) for a row of class counts, or the ends of a censored value.
        weights: How many times each row counts.
        discrete: Whether the likelihood gives each row a probability, and not a density.
    """
    columns = np.atleast_2d(np.asarray(values, dtype=float).T)
    counts = np.ones(columns.shape[1]) if weights is None else np.asarray(weights, dtype=float)
    sums = np.zeros(SIZE)
    sums[0] = np.sum(counts * discrete)
    for place, column in enumerate(columns, start=1):
        # Triangle waves in log|value| are bounded and continuous: they see a change in any of the first
        # ten digits, in any units, and not the rounding of the last.
        logs = np.log(np.abs(column), out=np.full(len(column), -_LARGEST_LOG), where=np.abs(column) > 0)
        phase = np.minimum(logs, _LARGEST_LOG) + np.sqrt(place + 1) * np.where(column < 0, 2, 1)
        sums[1] += np.sum(counts * (column > 0))
        for wave, frequency in enumerate(_FREQUENCIES, start=2):
            turns = frequency * phase
            sums[wave] += np.sum(counts * np.abs(turns - np.rint(turns)))
    return sums


def censored_fingerprint(lower: Array, upper: Array, weights: Array | None, discrete: bool) -> Array:
    """Of values that lie in (lower, upper], or are exact where the two are equal."""
    exact, weights = lower == upper, np.ones(len(lower)) if weights is None else weights
    ends = np.column_stack([lower[~exact], upper[~exact]])
    return fingerprint(lower[exact], weights[exact], discrete) + fingerprint(ends, weights[~exact], True)


def same_values(first: Sequence[float], second: Sequence[float], n: float) -> bool:
    return bool(np.allclose(first[1:], second[1:], rtol=0, atol=_TOLERANCE * n))


def same_measure(first: Sequence[float], second: Sequence[float], n: float) -> bool:
    """Whether as many rows have a probability, and not a density, in both."""
    return abs(first[0] - second[0]) <= _TOLERANCE * n
