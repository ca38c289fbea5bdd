"""`maximize`: the user's own log-likelihood."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import isnan

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import EPSILON, Array, checked_positive
from maxpost.errors import ConvergenceError, InputError, listed
from maxpost.estimate.lazy import known
from maxpost.estimate.parametric import Curvature, Likelihood, Local, Posterior, solve
from maxpost.fusion.arguments import Bounds, UserFunction, checked_bounds, start_or_prior
from maxpost.fusion.conflict import retested
from maxpost.fusion.estimates import Maximum
from maxpost.fusion.rescaled import Rescaled
from maxpost.fusion.restarts import lowest, scattered, with_signs
from maxpost.fusion.retained import Kept
from maxpost.priors.parsing import parse_prior
from maxpost.solvers.descent import PROMISED_NATS
from maxpost.solvers.stencil import Stencil

# A whole curvature costs the square of the parameters in evaluations, at every step of every profile.
_MOST_SURVEYED = 6


def maximize(
    loglik: Callable[..., float],
    start: Mapping[str, float] | ArrayLike | None = None,
    bounds: Bounds | None = None,
    prior: object = None,
    *,
    n: float | None = None,
) -> Maximum:
    """The parameters that maximise `loglik` + log-prior, with standard errors from the curvature there.

    Args:
        loglik: Takes the parameters by name and returns one number: the log-likelihood in nats, summed over
            the data. It must be smooth near its maximum. Outside its domain it may return NaN or −inf.
        start: A first guess for each parameter. An earlier estimate as prior supplies it.
        bounds: (lower, upper) by name, with None for an open end. `loglik` is never called outside them.
        prior: A law for every parameter, a dict of laws by name, or an earlier estimate. The result is the
            posterior's mode in the parameters as named.
        n: The number of observations, which only `bic` needs.

    Raises:
        NoEstimateError: There is no single finite maximum in the parameters named in `.columns`.
        ConvergenceError: No start led to a smooth maximum.
    """
    if not callable(loglik):
        raise InputError("loglik must be a function of the parameters, such as `lambda p: 7 * np.log(p) + …`.")
    count, stated, prior = np.nan if n is None else checked_positive("n", n), prior, parse_prior(prior)
    named = start_or_prior(start, prior, loglik)
    limits = checked_bounds(bounds, tuple(named), named)
    function = UserFunction(loglik, named, "loglik")
    if np.prod(function.shape) != 1:
        raise InputError(f"loglik returns shape {function.shape}. It must return one number: add .sum().")
    with np.errstate(all="ignore"):
        kept = Kept.of(solve(_Stated(function, limits), [function.start], prior), None, eager=True)
    fields = kept.fields(retest=partial(retested, kept, stated))
    return Maximum(**fields, n=count, _fingerprint=known(None), _bounds=limits)


class _Stated(Likelihood):
    tolerance = 1e-17
    _noise = 0.0  # the roughness that the fit measured
    advice = (
        "Check that loglik is the log-likelihood, not its negative, and is smooth; if it ends at some value, "
        "state that in bounds. Then try another start, or a prior."
    )

    def __init__(self, function: UserFunction, bounds: tuple[Array, Array]) -> None:
        self._function, self.names = function, function.names
        self.lower, self.upper = bounds
        self._stencil = Stencil(self._value, *bounds, function.precision)

    def _value(self, x: Array) -> float:
        value = -float(self._function(x).item())
        if isnan(value) and (edge := (x == self.lower) | (x == self.upper)).any():
            # Such as 0·log(0): on a bound the limit counts, if there is one.
            inward = np.where(x == self.lower, 1, -1) * edge * np.maximum(EPSILON * np.abs(x), 1e-100)
            near, further = (-float(self._function(x + times * inward).item()) for times in (1, 4))
            return near if abs(near - further) < PROMISED_NATS else value
        return value

    def at(self, x: Array) -> Local:
        value = self._value(x)
        return Local(value, lambda: self._stencil.slopes(x, value), self._stencil.noise(value))

    def minimum(self, objective: Posterior, start: Array) -> Array:
        self._stencil.forget()
        objective.forget()
        return with_signs(objective, objective.descend(start), self._function.start)

    def information(self, x: Array, local: Local) -> Curvature:
        curvature, corners = self._stencil.trusted(x, local.value)
        if corners.any():
            raise ConvergenceError(
                f"loglik has a corner or a jump in {listed(np.array(self.names)[corners].tolist())} near its "
                "maximum, so no optimum or standard error can be verified. Smooth it; for absolute errors, "
                "use mp.fuse with noise=mp.Laplace(0, scale), or mp.fit_distribution."
            )
        return curvature

    def versions(self) -> Iterator["_Stated"]:
        for function in self._function.versions():
            version = _Stated(function, (self.lower, self.upper))
            version._noise = self._stencil.noise(0)
            yield version

    def near(self, x: Array, curvature: Curvature) -> Likelihood:
        if len(x) <= _MOST_SURVEYED:
            return self
        return Rescaled(self, self._value, curvature, max(self._noise, self.at(x).noise))

    def retries(self, objective: Posterior, start: Array, best: Callable[[], Array | None]) -> Iterator[Array]:
        """After a failure, the best of many starts. After a success, any that already beats it."""
        if (found := best()) is not None:
            starts = scattered(start, self.lower, self.upper, 24, 1)
            yield from lowest(starts, objective, 2, objective.at(found).value - 1e-3)
            return
        for other in lowest(scattered(start, self.lower, self.upper, 24 * len(start), 3), objective, 4):
            if best() is None:
                yield other
