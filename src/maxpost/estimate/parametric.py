"""From a likelihood of a few named parameters and the user's prior to the fields of an `Estimate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.errors import ConvergenceError, InputError, NoEstimateError, listed
from maxpost.estimate.conflict import conflict_pvalue, warn_of_conflict
from maxpost.estimate.covariance import Covariance
from maxpost.estimate.later import Later, known
from maxpost.estimate.parametric_mode import Mode, best_mode, inverse_root, with_prior
from maxpost.estimate.parametric_model import Likelihood, Posterior
from maxpost.priors.assignment import assign
from maxpost.priors.forms import Prior
from maxpost.priors.parsing import parse_prior
from maxpost.priors.penalty import Penalty
from maxpost.solvers.local import Curvature, Local
from maxpost.solvers.proximal import on_kink

__all__ = ["Curvature", "Likelihood", "Local", "Posterior", "Solution", "least", "solve", "stated_prior"]


def stated_prior(prior: object, names: Sequence[str]) -> tuple[Prior, Penalty]:
    """The user's `prior=`, parsed, and its penalty. A lone law falls on every parameter."""
    parsed = parse_prior(prior)
    return parsed, Penalty.of(assign(parsed, names), len(names))


def solve(likelihood: Likelihood, starts: Sequence[Array], prior: object = None) -> "Solution":
    """The mode of the posterior in the parameters as named: the best verified optimum from `starts`.

    Raises `NoEstimateError`, with the parameters at fault in `.columns`, or `ConvergenceError`.
    """
    parsed, penalty = stated_prior(prior, likelihood.names)
    with np.errstate(all="ignore"):
        objective = Posterior(likelihood, penalty)
        mode = best_mode(objective, _starts(objective, [np.array(start, float) for start in starts]))
    return Solution(likelihood, parsed, penalty, mode)


def least(likelihood: Likelihood, penalty: Penalty, start: Array) -> tuple[Array, float]:
    """Where likelihood + `penalty` is least, and that value or infimum, unverified. Raises `StalledError`."""
    with np.errstate(all="ignore"):
        objective = Posterior(likelihood, penalty)
        x = likelihood.minimum(objective, objective.settled(start))
        return x, objective.at(x).value


def _starts(objective: Posterior, starts: list[Array]) -> list[Array]:
    """The starts, moved into the prior's support, and the prior's median: a law may add a second mode."""
    laws, (lower, upper, *_) = objective.penalty.laws(), objective.terrain
    if not laws:
        return starts
    if (clash := lower >= upper).any():
        names = [objective.likelihood.names[place] for place in np.flatnonzero(clash)]
        raise InputError(
            f"The prior of {listed(names)} allows no value within its bounds. Choose another law."
        )
    median, outside = starts[0].copy(), np.zeros((len(starts), len(lower)), bool)
    for places, law in laws:
        median[places] = law.quantile(0.5)
        outside[:, places] = ~np.isfinite(law.logpdf(np.array(starts)[:, places]))
    inside = np.where(np.isfinite(upper - lower), (lower + upper) / 2, np.clip(starts[0], lower, upper))
    median = np.where((median > lower) & (median < upper), median, inside)
    return [*np.where(outside, median, starts), median]


@dataclass(frozen=True, eq=False)
class Solution:
    """A verified mode. It is also the `Live` of the estimate made from its `fields`."""

    likelihood: Likelihood
    prior: Prior
    penalty: Penalty
    mode: Mode

    @classmethod
    def found(
        cls,
        likelihood: Likelihood,
        stated: tuple[Prior, Penalty],
        x: Array,
        loglik: float,
        information: Curvature,
        held: BoolArray,
    ) -> Self:
        """A mode that the caller has verified. `held` parameters are on a limit, and may be infinite."""
        prior, penalty = stated
        free = ~(held | on_kink(x, penalty.rate, penalty.centre)) if penalty.has_kinks else ~held
        with np.errstate(all="ignore"):
            upper = with_prior(information, penalty, x).among(free).upper()
        if upper is None:
            names = [likelihood.names[place] for place in np.flatnonzero(free)]
            raise NoEstimateError(f"The data do not determine {listed(names)}. {likelihood.advice}", names)
        return cls(
            likelihood, prior, penalty, Mode(x, np.nan, loglik, free, inverse_root(upper), information)
        )

    def fields(self, *, extra_parameters: float = 0, notes: Sequence[str] = ()) -> dict[str, Any]:
        """Every field of an `Estimate` but `n`, `residual_df` and `_fingerprint`. Warns of a prior conflict.

        `extra_parameters` were estimated outside the likelihood, and count for AIC.
        """
        conflict = self._conflict()
        warn_of_conflict(conflict)
        return {
            "names": self.likelihood.names,
            "notes": (*notes, *self._notes()),
            "_values": self.mode.x,
            "_covariance": self.covariance(),
            "_prior": known(self.prior),
            "_loglik": known(float(self.mode.loglik)),
            "_effective_parameters": Later(lambda: self.effective_parameters() + extra_parameters),
            "_log_evidence": Later(self._log_evidence),
            "_prior_conflict": known(conflict),
            "_live": self,
        }

    def covariance(self) -> Covariance:
        return _covariance(self.mode)

    def effective_parameters(self) -> float:
        """The share of each parameter's curvature that the data supply. One held by a kink counts 0."""
        x, free, root = self.mode.x, self.mode.free, self.mode.root
        if self.penalty.is_flat:
            return float(len(x))
        with np.errstate(all="ignore"):
            from_prior = self.penalty.smooth(x)[2][free] @ np.square(root).sum(axis=1)
        if self.penalty.root is not None:
            from_prior += np.square(self.penalty.root[:, free] @ root).sum()
        return max(float(len(x) - self._on_kink().sum() - from_prior), 0.0)

    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        return least(self.likelihood, penalty, start)

    def unaided(self) -> tuple[Array, Array]:
        mode, size = self.mode, len(self.mode.x)
        if not self.penalty.is_flat:
            try:
                with np.errstate(all="ignore"):
                    mode = best_mode(Posterior(self.likelihood, Penalty.flat(size)), [mode.x])
            except (NoEstimateError, ConvergenceError):
                return np.full(size, np.nan), np.full(size, np.nan)
        return mode.x, _covariance(mode).se

    def identified(self, covered: BoolArray) -> int:
        def rank(kept: BoolArray) -> int:
            among = self.mode.information.among(kept)
            if among.root is not None:
                among = among.without_hessian()
            if not np.isfinite(among.hessian).all() or among.upper() is not None:
                return int(kept.sum())
            return int(kept.sum()) - int(among.flat_axes().shape[1])

        return rank(np.ones_like(covered)) - (0 if covered.all() else rank(~covered))

    def _conflict(self) -> float | None:
        if self.penalty.is_flat:
            return None
        try:
            with np.errstate(all="ignore"):
                return conflict_pvalue(self, self.mode.x)
        except ConvergenceError:  # the likelihood alone grows without limit, so there is nothing to compare
            return np.nan

    def _log_evidence(self) -> float:
        mode = self.mode
        if not (self.penalty.covered.all() and mode.free.all() and mode.root.diagonal().all()):
            return np.nan
        volume = len(mode.x) * np.log(2 * np.pi) / 2 + np.log(np.abs(mode.root.diagonal())).sum()
        return float(mode.loglik + self.penalty.log_density(mode.x) + volume)

    def _on_kink(self) -> BoolArray:
        return on_kink(self.mode.x, self.penalty.rate, self.penalty.centre)

    def _notes(self) -> list[str]:
        if self.mode.free.all():
            return []
        names, kinked = np.array(self.likelihood.names), self._on_kink()
        places = {"on a bound": ~self.mode.free & ~kinked, "at the peak of a Laplace prior": kinked}
        return [
            f"No standard error for {listed(names[held].tolist())}: it lies {where}, where the normal "
            "approximation does not hold. The other errors take it as fixed."
            for where, held in places.items()
            if held.any()
        ]


def _covariance(mode: Mode) -> Covariance:
    if mode.free.all():
        return Covariance.from_root(mode.root)
    root = np.zeros((len(mode.x), len(mode.root)))
    root[mode.free] = mode.root
    return Covariance.from_root(root, ~mode.free)
