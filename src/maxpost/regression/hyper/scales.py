"""The space in which the learned scales lie, and what an objective tells of a place in it.

A place is held as `logs`: the logarithm of each variance, and the matrix logarithm of each covariance. A change from
there is relative: a variance becomes variance·(1 + d), and a covariance LLᵀ becomes L·(I + D)·Lᵀ. A marginal
likelihood is smooth in such a change all the way to 0, and to a correlation of ±1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.priors.grouped import GroupCovariance, symmetric_units
from maxpost.priors.learned import LearnedTerm, SummedMatrices
from maxpost.solvers.descent import StalledError


class Trial:
    """An objective, in nats, at `logs`. Its derivatives are in the relative change.

    Attributes:
        value: NaN where only the gradient is known.
        information: A semidefinite stand-in for the curvature, such as Fisher's.
        hessian: The curvature itself, if it is at hand.
        noise: The rounding error of `value`.
        is_precise: Whether the gradient is right to rounding, and not only as far as an inner solve went.
        log_prior: That of the scales, which the search has taken from `value`.
        is_fading: The variances that the search has seen to matter the less the more they grow.
        df: For each variance, the effective number of its coefficients; for the dispersion, the residual one.
        ranks: The most that each `df` can be.
    """

    logs: Array
    value: float
    gradient: Array
    information: Array
    df: Array
    ranks: Array
    hessian: Array | None = None
    noise: float = 0.0
    is_precise: bool = False
    log_prior: float = 0.0
    is_fading: BoolArray | bool = False

    def accept(self) -> None:
        """The search has moved here. It may raise `StalledError`."""


Objective = Callable[[Array, float], Trial]
"""From logs, and the nats by which an inner solve may fall short. Outside its domain it raises `StalledError`."""


@dataclass(frozen=True, eq=False)
class Scales:
    """`logs` has those of each term in turn, and last that of the dispersion if it is estimated."""

    terms: Sequence[LearnedTerm]
    has_dispersion: bool = False

    @cached_property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate((len(term.names) for term in self.terms), initial=0))]

    @cached_property
    def is_variance(self) -> BoolArray:
        return np.concatenate([*(term.is_variance for term in self.terms), [True] * self.has_dispersion]).astype(bool)

    @cached_property
    def is_graded(self) -> BoolArray:
        return np.array([term.is_graded for term in self.terms for _ in term.names] + [False] * self.has_dispersion)

    @cached_property
    def is_held(self) -> BoolArray:
        held = [term.held is not None for term in self.terms for _ in term.names]
        return np.array(held + [False] * self.has_dispersion)

    @cached_property
    def is_summand(self) -> BoolArray:
        """The variances of matrices that add up to one precision."""
        summed = [isinstance(term, SummedMatrices) for term in self.terms for _ in term.names]
        return np.array(summed + [False] * self.has_dispersion)

    @cached_property
    def has_sums(self) -> bool:
        return any(isinstance(term, SummedMatrices) for term in self.terms)

    @cached_property
    def matrices(self) -> list[tuple[GroupCovariance, slice]]:
        """The covariances of more than one effect."""
        placed = zip(self.terms, self.spans, strict=True)
        return [(term, span) for term, span in placed if isinstance(term, GroupCovariance) and term.order > 1]

    @cached_property
    def cells(self) -> IntArray:
        """For each entry of a change, the two variances that it lies between; shape (2, entries)."""
        cells = np.arange(len(self.is_variance))[None].repeat(2, axis=0)
        for term, span in self.matrices:
            cells[:, span] = span.start + _cells_of(term.order)
        return cells

    def by_term(self, logs: Array) -> list[tuple[LearnedTerm, Array]]:
        return [(term, logs[span]) for term, span in zip(self.terms, self.spans, strict=True)]

    def moved(self, logs: Array, change: Array) -> Array:
        moved: Array = logs + np.log1p(change * self.is_variance)
        for term, span in self.matrices:
            moved[span] = term.moved(logs[span], change[span])
        return moved

    def transport(self, origin: Array, logs: Array) -> Array:
        """The matrix that takes a change at `origin` to the same change of the variances at `logs`."""
        matrix = np.diag(np.exp(origin - logs))
        for term, span in self.matrices:
            matrix[span, span] = term.transport(origin[span], logs[span])
        return matrix

    def change(self, origin: Array, logs: Array) -> Array:
        """That which moves `origin` to `logs`."""
        return np.asarray(self.transport(logs, origin) @ self.is_variance - self.is_variance)

    def with_priors(self, trial: Trial) -> Trial:
        """Adds, in place and only once, minus the log-density of each prior on a standard deviation."""
        if trial.log_prior:
            return trial
        for term, span in zip(self.terms, self.spans, strict=True):
            for name, law in term.scale_priors.items():
                variance, slopes = (each[term.names.index(name)] for each in term.variances(trial.logs[span]))
                sd, weights = np.sqrt([variance]), np.zeros(len(trial.logs))
                weights[span] = slopes / variance
                slope, bend = law.logpdf_derivatives(sd)
                curvature = (slope * sd - bend * sd**2) / 4 * np.outer(weights, weights)
                density = float(law.logpdf(sd)[0])
                if not np.isfinite(density):
                    raise StalledError(f"{name} has left the range of its prior.")
                trial.value, trial.log_prior = trial.value - density, trial.log_prior + density
                trial.gradient = trial.gradient - slope * sd / 2 * weights
                trial.information = trial.information + np.sign(curvature.trace()) * curvature
                trial.hessian = None if trial.hessian is None else trial.hessian + curvature
        return trial


@cache
def _cells_of(order: int) -> IntArray:
    return np.array(np.triu(symmetric_units(order)).nonzero()[1:])
