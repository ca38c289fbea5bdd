"""Peaks over a threshold: the rows that a law of the tail is fitted to, and how often such a row comes."""

from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from maxpost.arrays import Array
from maxpost.distribution.data.sample import Sample
from maxpost.errors import InputError
from maxpost.laws import GeneralisedPareto, Pareto
from maxpost.laws.base import POSITIVE, REAL, LawKind
from maxpost.laws.extremes import Above


class Exceedances(NamedTuple):
    """Of so many `rows`, so many lay `above` the threshold."""

    threshold: float
    above: float
    rows: float

    def shares(self, level: float) -> Array:
        """The share above the threshold, and Jeffreys's limits for it."""
        if self.above == self.rows:  # the others were left out beforehand
            return np.ones(3)
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.append(self.above / self.rows, betaincinv(self.above + 0.5, self.rows - self.above + 0.5, tails))


def law_above(law: LawKind, threshold: Any, fixed: Any) -> tuple[LawKind, Any]:
    """The kind of law that begins at the threshold, and the values that are then fixed."""
    if law.name not in (GeneralisedPareto.name, Pareto.name):
        raise InputError(
            f"threshold= is for the 'generalised_pareto' and 'pareto' laws. To fit the {law.name} law to the values "
            "above a limit, pass only those, with truncation=(limit, None)."
        )
    if not (domain := POSITIVE if law is Pareto else REAL).holds(threshold):
        raise InputError(f"threshold must be {domain.wording}; got {threshold!r}.")
    if law is not Pareto:
        return Above(float(threshold)), fixed
    if fixed is not None and not hasattr(fixed, "items"):
        return law, fixed  # to be refused where it is read
    fixed = {"scale": threshold} | dict({} if fixed is None else fixed)
    if fixed["scale"] != threshold:
        raise InputError("The pareto law's scale is its threshold. Leave it out of fixed=.")
    return law, fixed


def rows_above(sample: Sample, threshold: float) -> Sample:
    kept = sample.upper > threshold
    if (unsure := kept & (sample.lower < threshold)).any():
        raise InputError(
            f"It is not known on which side of the threshold of {threshold:g} a value lies: {sample.describe(unsure)}. "
            "Choose a threshold at the end of such an interval."
        )
    if not kept.any():
        greatest = sample.upper.max(initial=-inf)
        raise InputError(f"No value lies above the threshold of {threshold:g}: the greatest is {greatest:g}. Lower it.")
    lower, upper = sample.lower[kept], sample.upper[kept]
    return replace(
        sample,
        lower=lower,
        upper=lower if (lower == upper).all() else upper,
        weights=None if sample.weights is None else sample.weights[kept],
        floor=sample.floor[kept] if sample.floor.ndim else sample.floor,
        ceiling=sample.ceiling[kept] if sample.ceiling.ndim else sample.ceiling,
        rows=np.flatnonzero(kept) if sample.rows is None else sample.rows[kept],
    )
