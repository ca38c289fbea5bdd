"""The posterior of a few named parameters, for importance sampling."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.posterior.defaults import FAR_START, PositivePrior, priors_from, with_stated
from maxpost.estimate.posterior.sampler import MOST_COORDINATES, too_many
from maxpost.estimate.posterior.target import DirectTarget, Priors, Ranges, Start, within
from maxpost.parametric.solution import ParametricFit
from maxpost.priors.densities import log_densities, log_mass


class ParametricTarget(DirectTarget):
    """The fit's own objective, in which a flat prior is flat in the parameter as named.

    `defaults` are the priors of parameters that must have one. Those that are not the fit's come last, and a subclass
    adds them.
    """

    def __init__(self, fit: ParametricFit, stated: object, defaults: Sequence[PositivePrior] = ()) -> None:
        self.fit, self.names, self.is_free = fit, fit.likelihood.names, ~fit.held
        self.labels, self.positives = tuple(compress(self.names, self.is_free)), with_stated(defaults, stated)
        self.mode, self.root = fit.mode.x[self.is_free], fit.root()[self.is_free]
        lower, upper = (end[self.is_free] for end in fit.ends)
        self.is_doubtful = fit.penalty.improper[self.is_free] & ~np.isfinite(upper - lower)
        self.placed = [(self.labels.index(each.name), each) for each in self.positives if each.name in self.labels]
        for place, prior in self.placed:
            (lower[place], upper[place]), self.is_doubtful[place], self.root[place] = prior.ends, False, 0
            self.mode[place] = np.clip(min(self.mode[place], FAR_START), *prior.ends)
        self.ranges = Ranges(lower, upper)

    def start(self) -> Start:
        if len(self.labels) > MOST_COORDINATES:
            raise too_many(len(self.labels))
        return super().start()

    def columns(self, free: Array) -> Array:
        whole = np.tile(self.fit.fixed, (len(free), 1))
        whole[:, self.is_free] = free
        return whole

    def log_density(self, free: Array) -> Array:
        whole = self.columns(free)
        return self.log_likelihood(whole) + self.log_prior(free, whole)

    def log_likelihood(self, whole: Array) -> Array:
        return -np.array([self.fit.likelihood.at(draw).value for draw in whole])

    def log_prior(self, free: Array, whole: Array) -> Array:
        own = sum(prior.log_density(free[:, place]) for place, prior in self.placed)
        return log_densities(self.fit.penalty, whole) + own

    def from_prior(self, generator: np.random.Generator) -> Array:
        penalty = self.fit.penalty
        if penalty.is_flat or not penalty.has_normal_scores:
            return self.mode
        own = penalty.drawn(generator, self.fit.mode.x)[self.is_free]
        return np.append(own, self.mode[len(own) :])

    def priors(self) -> Priors:
        fit, (lower, upper) = self.fit, self._bounds
        is_flat = fit.penalty.improper & self.is_free & ~np.isin(self.names[: len(lower)], self._with_defaults)
        is_uniform = is_flat & ~fit.penalty.covered & np.isfinite(upper - lower)
        mass = log_mass(fit.penalty, lower, upper) + np.log((upper - lower)[is_uniform]).sum()
        return priors_from(mass, self.positives, list(compress(self.names, is_flat & ~is_uniform)))

    def remedy(self, label: str) -> str:
        return f"Fit again with a proper prior on it, as in prior={{{label!r}: mp.Normal(mean, sd)}}, or with bounds."

    def log_posterior(self, columns: Mapping[str, Array], count: int) -> Array:
        given = [columns.get(name, np.full(count, mode)) for name, mode in zip(self.labels, self.mode, strict=True)]
        free = np.array(given).reshape(-1, count).T
        return within(self.ranges.holds(free), self.log_density, free)

    @cached_property
    def _with_defaults(self) -> list[str]:
        return [each.name for each in self.positives]

    @property
    def _bounds(self) -> tuple[Array, Array]:
        return self.fit.likelihood.lower, self.fit.likelihood.upper
