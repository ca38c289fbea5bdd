"""`maximize`, and the estimate that it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array, IntArray, checked_positive
from maxpost.errors import InputError
from maxpost.estimate.lazy import known
from maxpost.estimate.record import SAVED_LEVEL
from maxpost.estimate.refittable import with_rows
from maxpost.fusion.bounded import BoundedEstimate
from maxpost.fusion.inference.conflict import retested
from maxpost.fusion.inference.retained import RetainedFit
from maxpost.fusion.model.function import UserFunction
from maxpost.fusion.model.gradient import UserGradient
from maxpost.fusion.model.loglik import UserLikelihood
from maxpost.fusion.model.parameters import Bounds, Fixed, Parameters, Start, start_or_prior
from maxpost.parametric.solution import solve
from maxpost.priors.forms import JointNormal
from maxpost.priors.parsing import parse_prior
from maxpost.report.numbers import count
from maxpost.report.records import Description

_MOST_STRETCH = 3.0  # an earlier limit may be infinite, where the new data set one


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Maximum(BoundedEstimate):
    """The result of `maximize`. `n` and `bic` are NaN unless the number of observations was stated."""

    kind = "likelihood"

    # The fit that this one updates, if that had no earlier one: a long chain is normal, and must not be held.
    _first: Maximum | None = None

    def update(
        self, loglik: Callable[..., float], *, start: Mapping[str, ArrayLike] | None = None, n: float | None = None
    ) -> Maximum:
        """`maximize` for more data, with this posterior's normal approximation as the prior."""
        if not callable(loglik):
            raise InputError("update takes the log-likelihood of the new data, as a function of the parameters.")
        function, everything = self._continued(loglik, start)
        updated = maximize(function, everything, self._named_bounds(), self, n=n, fixed=self.fixed)
        return updated if isinstance(self._prior(), JointNormal) else replace(updated, _first=self)

    @np.errstate(all="ignore")
    def _walked_limits(self, level: float, places: IntArray) -> Array:
        """The first fit's normal approximation lacks its longer tail, which is put back as far as that fit counts."""
        if (first := self._first) is None:
            return super()._walked_limits(level, places)
        limits = super()._walked_limits(level, np.arange(len(self.names)))
        old, se = slice(len(first.names)), first._uncertainty("Intervals").se[:, None]
        excess = np.abs(first._limits(SAVED_LEVEL) - first._values[:, None]) / se / first._critical(SAVED_LEVEL) - 1
        weights = np.square(self._uncertainty("Intervals").se[old, None] / se)
        extra = (limits[old] - self._values[old, None]) * np.fmin(np.fmax(weights * excess, 0), _MOST_STRETCH)
        limits[old] += np.where(np.isfinite(extra), extra, 0)
        return np.clip(limits.T, *with_rows(self._refittable, "Limits").ends).T[places]

    def _without_rows(self) -> Self:
        return replace(super()._without_rows(), _first=None)

    def _description(self) -> Description:
        facts = {"Observations": count(self.n)} if isfinite(self.n) else {}
        return Description("Your own log-likelihood", facts | self._bound_facts())


def maximize(
    loglik: Callable[..., float],
    start: Start | None = None,
    bounds: Bounds | None = None,
    prior: object = None,
    *,
    fixed: Fixed | None = None,
    gradient: Callable[..., Any] | None = None,
    n: float | None = None,
) -> Maximum:
    """The parameters that maximise `loglik` + log-prior, with standard errors from the curvature there.

    Args:
        loglik: Takes the parameters by name and returns one number: the log-likelihood in nats, summed over
            the data. It must be smooth near its maximum. Outside its domain it may return NaN or −inf.
        start: A first guess for each parameter: a number, or an array, whose entries are named `w[0]`, `w[1]`, …
            An earlier estimate as prior supplies it.
        bounds: (lower, upper) by name, with None for an open end. `loglik` is never called outside them.
        prior: A law for every parameter, a dict of laws by name, or an earlier estimate. The result is the
            posterior's mode in the parameters as named.
        fixed: Values by name, of parameters that are not to be estimated; or names to hold at their start.
            Here and in `bounds` and `prior`, `w` stands for a whole array, and `w[0]` for one entry.
        gradient: Takes the same arguments, and returns the derivatives of `loglik`: a dict by name, or one
            array. It saves calls where there are many parameters, and is checked against differences.
        n: The number of observations, which only `bic` needs.

    Raises:
        NoEstimateError: There is no single finite maximum in the parameters named in `.columns`.
        ConvergenceError: No start led to a smooth maximum.
    """
    if not callable(loglik):
        raise InputError("loglik must be a function of the parameters, such as `lambda p: 7 * np.log(p) + …`.")
    count, stated, prior = np.nan if n is None else checked_positive("n", n), prior, parse_prior(prior)
    parameters = Parameters.of(start_or_prior(start, prior, loglik, fixed), bounds, fixed)
    function = UserFunction(loglik, parameters, "loglik")
    if np.prod(function.shape) != 1:
        raise InputError(f"loglik returns shape {function.shape}. It must return one number: add .sum().")
    likelihood = UserLikelihood(function, None if gradient is None else UserGradient(gradient, function, "loglik"))
    with np.errstate(all="ignore"):
        fit = RetainedFit.of(solve(likelihood, [function.start], prior), None, eager=True)
    fields = fit.fields(retest=partial(retested, fit, stated))
    return Maximum(
        **fields, n=count, _fingerprint=known(None), _bounds=parameters.bounds, _fixed=parameters.fixed_names
    )
