"""The learned scales as a result knows them, whichever objective they were found on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm
from maxpost.regression.hyper.scale_doubt import Doubt
from maxpost.regression.hyper.scoring import Optimum
from maxpost.regression.hyper.traces import spent_by_others
from maxpost.regression.solve.solution import Solution


@dataclass(frozen=True, eq=False)
class LearnedScales:
    """Only `roots` is free of work. The rest may evaluate the objective again, and so read the rows if `reads_rows`.

    Attributes:
        solution: The coefficients at these scales.
        method: Such as "REML", for the summary.
        loglik: The greatest marginal likelihood, which beside REML takes a search of its own; None if it is not known.
        is_open: The scales of which the data say nothing; None for none.
        integrated: Which of the user's coefficients the objective integrates out; None for all, as REML does.
        integrates_smooths: Whether `loglik` integrates out every learned term, and not the groups' levels alone.
        is_guess: They are only the start of a further fit.
    """

    optimum: Optimum[Any]
    solution: Solution
    method: str
    loglik: Callable[[], float] | None = None
    restricted_loglik: Callable[[], float] | None = None
    is_open: BoolArray | None = None
    integrated: BoolArray | None = None
    integrates_smooths: bool = False
    reads_rows: bool = True
    is_guess: bool = False

    @property
    def loglik_terms(self) -> Sequence[LearnedTerm]:
        """Those whose coefficients `loglik` integrates out."""
        return self.optimum.scales.terms if self.integrates_smooths else [term for term, _ in self.groups]

    def roots(self) -> dict[str, Array]:
        """By the name of its first scale, the root of the covariance of each run of correlated effects, shape
        (effects, rank). A scale of 0 or a correlation of ±1 lowers the rank.
        """
        is_kept = ~(self.optimum.is_zero | self._is_open & (self.optimum.trial.df < 0.5))
        return {
            term.names[0]: term.root(self.optimum.trial.logs[span])[:, is_kept[span][: term.order]]
            for term, span in self.groups
        }

    def wide_roots(self) -> dict[str, Array]:
        """For the limits of a new level, which allow for the doubt about the scales."""
        return {term.names[0]: term.root(self.doubt.wide_logs[span]) for term, span in self.groups}

    @np.errstate(all="ignore")
    def rows(self, may_refit: bool = True) -> dict[str, Auxiliary]:
        """For `fit.auxiliary`. Without `may_refit` it reads no rows, and its errors are rougher."""
        scales, found = self.optimum.scales, dict[str, Auxiliary]()
        for term, span in zip(scales.terms, scales.spans, strict=True):
            if term.is_reported and term.held is None:
                found |= (self.doubt if may_refit else self.rough_doubt).rows(term, span)
        return found

    @np.errstate(all="ignore")
    def residual_df(self, plain: float) -> float:
        """Of an estimated dispersion, where the rows less the effective number are `plain`."""
        is_shown = any(term.is_reported for term in self.optimum.scales.terms)
        return (
            float(np.fmin(self.doubt.residual_df, plain)) if is_shown and self.optimum.scales.has_dispersion else plain
        )

    @cached_property
    def doubt(self) -> Doubt:
        optimum = self.optimum
        if self.integrated is None:
            return self._doubt_under(optimum.hessian, 0 * optimum.trial.df)
        spent = spent_by_others(self.solution.measured, optimum.scales, optimum.trial.logs, self.integrated)
        return self._doubt_under(optimum.hessian, spent)

    @cached_property
    def rough_doubt(self) -> Doubt:
        """Which reads no rows."""
        trial = self.optimum.trial
        return self._doubt_under(trial.information if trial.hessian is None else trial.hessian, 0 * trial.df)

    def _doubt_under(self, hessian: Array, spent: Array) -> Doubt:
        scales = self.optimum.scales
        is_wanted = [term.is_reported for term in scales.terms for _ in term.names] + [True] * scales.has_dispersion
        return Doubt(self.optimum, hessian, self._is_open, spent, np.array(is_wanted))

    @property
    def _is_open(self) -> BoolArray:
        return np.zeros(len(self.optimum.change), bool) if self.is_open is None else self.is_open

    @property
    def groups(self) -> list[tuple[GroupCovariance, slice]]:
        placed = zip(self.optimum.scales.terms, self.optimum.scales.spans, strict=True)
        return [(term, span) for term, span in placed if isinstance(term, GroupCovariance)]
