"""From a likelihood of a few named parameters and the user's prior to the fields of an `Estimate`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import chdtrc

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import ConvergenceError, InputError, NoEstimateError, listed
from maxpost.estimate.conflict import conflict_pvalue, warn_of_conflict
from maxpost.estimate.covariance import Covariance
from maxpost.estimate.evidence import log_evidence
from maxpost.estimate.lazy import Lazy, known
from maxpost.estimate.profile import HeldFit, ProfilePoint, penalised_limits
from maxpost.parametric.likelihood import Mode, ParametricLikelihood, ParametricPosterior, Search, prior_centre
from maxpost.parametric.modes import best_mode
from maxpost.parametric.vectors import vector_places
from maxpost.priors.assignment import assign
from maxpost.priors.forms import Prior
from maxpost.priors.parsing import parse_prior
from maxpost.priors.penalty import Penalty
from maxpost.priors.supplied import Supplied
from maxpost.solvers.proximal import on_kink
from maxpost.solvers.roots import Root


def stated_prior(prior: object, names: Sequence[str], fixed: Collection[str] = ()) -> tuple[Prior, Penalty]:
    """The user's `prior=`, parsed, and its penalty. A lone law falls on every parameter that is not `fixed`."""
    parsed = parse_prior(prior)
    for name in fixed:
        if isinstance(parsed, dict) and parsed.get(name) is not None:
            raise InputError(f"{name} is fixed, so it cannot have a prior too. Leave it out of one of them.")
    estimated = np.flatnonzero([name not in fixed for name in names])
    own = [names[place] for place in estimated.tolist()]
    assignments = assign(parsed, own, [vector_places(own)] if isinstance(parsed, dict) else ())
    return parsed, Penalty.of([each._replace(places=estimated[each.places]) for each in assignments], len(names))


def prior_of(likelihood: ParametricLikelihood, prior: object, fixed: Array | None = None) -> tuple[Prior, Penalty]:
    """`stated_prior`, for the parameters of a likelihood that are not fixed."""
    values = likelihood.fixed if fixed is None else fixed
    return stated_prior(prior, likelihood.names, set(compress(likelihood.names, values == values)))


def solve(
    likelihood: ParametricLikelihood, starts: Sequence[Array], prior: object = None, fixed: Array | None = None
) -> "ParametricFit":
    """The mode of the posterior in the parameters as named: the best verified optimum from `starts`.

    `fixed` is NaN for the parameters to estimate.
    Raises `NoEstimateError`, with the parameters at fault in `.columns`, or `ConvergenceError`.
    """
    parsed, penalty = prior_of(likelihood, prior, fixed)
    with np.errstate(all="ignore"):
        objective = ParametricPosterior(likelihood, penalty, fixed)
        mode = best_mode(objective, _starts(objective, [np.array(start, float) for start in starts]))
    return ParametricFit(likelihood, parsed, penalty, mode, objective.fixed)


def least(
    likelihood: ParametricLikelihood, penalty: Penalty, start: Array, fixed: Array | None = None
) -> tuple[Array, float]:
    """Where likelihood + `penalty` is least, and that value or infimum, unverified. Raises `StalledError`."""
    with np.errstate(all="ignore"):
        objective = ParametricPosterior(likelihood, penalty, fixed)
        x = likelihood.minimum(objective, objective.projected(start))
        return x, objective.at(x).value


def _starts(objective: ParametricPosterior, starts: list[Array]) -> list[Array]:
    """The starts, moved into the prior's support, and the prior's median: a law may add a second mode."""
    penalty, (lower, upper, *_) = objective.penalty, objective.constraints
    if not penalty.is_nonquadratic:
        return starts
    if (clash := (lower >= upper) & ~objective.held).any():
        names = [objective.likelihood.names[place] for place in np.flatnonzero(clash)]
        raise InputError(f"The prior of {listed(names)} allows no value within its bounds. Choose another law.")
    median, outside = prior_centre(penalty, starts[0]), np.zeros((len(starts), len(lower)), bool)
    for places, term in penalty.terms:
        if isinstance(term, Supplied):
            outside[:, places] = [[not np.isfinite(term.at(start[places])[0])] for start in starts]
    for places, law in penalty.laws():
        outside[:, places] = ~np.isfinite(law.logpdf(np.array(starts)[:, places]))
    inside = np.where(np.isfinite(upper - lower), (lower + upper) / 2, np.clip(starts[0], lower, upper))
    median = np.where((median > lower) & (median < upper), median, inside)
    return [*np.where(outside, median, starts), median]


@dataclass(frozen=True, eq=False)
class ParametricFit:
    """A verified mode. It is also the `Refittable` of the estimate made from its `fields`."""

    likelihood: ParametricLikelihood
    prior: Prior
    penalty: Penalty
    mode: Mode
    fixed: Array

    def objective(self, penalty: Penalty | None = None) -> ParametricPosterior:
        """Under the fit's own prior, or another."""
        return ParametricPosterior(self.likelihood, penalty or self.penalty, self.fixed)

    @cached_property
    def held(self) -> BoolArray:
        """The parameters that were stated and not estimated. `fixed` is NaN for the others."""
        held: BoolArray = self.fixed == self.fixed
        return held

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """The range of each parameter, within the prior's support."""
        return self.objective().constraints[:2]

    def fields(
        self, *, extra_parameters: float = 0, notes: Sequence[str] = (), retest: Callable[[float], float] | None = None
    ) -> dict[str, Any]:
        """Every field of an `Estimate` but `n`, `residual_df` and `_fingerprint`. Warns of a prior conflict.

        `extra_parameters` were estimated outside the likelihood, and count for AIC. `retest` revises the
        conflict's p-value.
        """
        conflict = self._conflict()
        if retest and conflict is not None:
            conflict = retest(conflict)
        warn_of_conflict(conflict)
        return {
            "names": self.likelihood.names,
            "notes": (*notes, *self._notes()),
            "_values": self.mode.x,
            "_covariance": known(self.covariance()),
            "_prior": known(self.prior),
            "_loglik": known(float(self.mode.loglik)),
            "_effective_parameters": Lazy(lambda: self.effective_parameters() + extra_parameters),
            "_log_evidence": Lazy(self._log_evidence),
            "_prior_conflict": known(conflict),
            "_refittable": self,
        }

    def covariance(self) -> Covariance:
        return self._covariance(self.mode)

    def root(self) -> Array:
        """Of the covariance of all the parameters."""
        return _padded_root(self.mode)

    def effective_parameters(self) -> float:
        """The share of each parameter's curvature that the data supply. One held by a kink counts 0."""
        x, free, root = self.mode.x, self.mode.free, self.mode.root
        estimated = len(x) - np.count_nonzero(self.held)
        if self.penalty.is_flat:
            return float(estimated)
        with np.errstate(all="ignore"):
            from_prior = np.vdot(self.penalty.hessian(x)[free][:, free] @ root, root)
        return max(float(estimated - self._on_kink().sum() - from_prior), 0.0)

    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        return least(self.likelihood, penalty, start, self.fixed)

    def holding(self, values: Array, places: IntArray, units: Array) -> HeldFit:
        return self._holding(places, self.objective(), self.likelihood.search)

    def _holding(self, places: IntArray, objective: ParametricPosterior, search: Search) -> HeldFit:
        def at(start: Array, values: Array) -> ProfilePoint:
            held = objective.holding(places, values)
            found = search(held, held.projected(start))
            if not found.value < np.inf:  # the start may be impossible with these values, and the mode's others not
                found = search(held, held.projected(self.mode.x))
            return ProfilePoint(found.x, found.value, "lost" if found.trouble == "unbounded" else "found")

        with np.errstate(all="ignore"):
            return HeldFit(
                ProfilePoint(self.mode.x, objective.at(self.mode.x).value), at, np.array(self.ends)[:, places]
            )

    def profile_limits(self, values: Array, se: Array, critical: float) -> Array:
        return penalised_limits(self.least, self.penalty, values, se, critical)

    @np.errstate(all="ignore")
    def mle(self) -> tuple[Array, Array]:
        try:
            mode = self.mode if self.penalty.is_flat else self._flat_mode()
        except (NoEstimateError, ConvergenceError):
            return np.where(self.held, self.mode.x, np.nan), np.where(self.held, 0, np.nan)
        return mode.x, self._covariance(mode).se

    def identified(self, covered: BoolArray) -> int:
        def rank(kept: BoolArray) -> int:
            assert self.mode.information is not None
            among = self.mode.information.among(kept)
            if among.root is not None:
                among = among.without_hessian()
            if not np.isfinite(among.hessian).all() or among.upper() is not None:
                return int(kept.sum())
            return int(kept.sum()) - int(among.flat_axes().shape[1])

        rest = ~covered & ~self.held
        return rank(~self.held) - (rank(rest) if rest.any() else 0)

    def _flat_mode(self) -> Mode:
        return best_mode(self.objective(Penalty.flat(len(self.fixed))), [self.mode.x])

    def _covariance(self, mode: Mode) -> Covariance:
        """A stated parameter has an error of 0, and one on a bound or a kink has none."""
        root = _padded_root(mode)
        se = np.hypot.reduce(root, axis=1, initial=0)  # squares could underflow
        return Covariance(se if root is mode.root else np.where(mode.free | self.held, se, np.nan), Root(root))

    def _conflict(self) -> float | None:
        if self.penalty.is_flat:
            return None
        try:
            with np.errstate(all="ignore"):
                return conflict_pvalue(self, self._off_edges(), self.tail)
        except ConvergenceError:  # the likelihood alone grows without limit, so there is nothing to compare
            return np.nan

    def tail(self, df: float, statistic: float) -> float:
        """The chance that twice a log-likelihood ratio is greater."""
        return float(chdtrc(df, statistic))

    def _off_edges(self) -> Array:
        """The mode, or the prior's median where it lies at the edge of the support, whose normal score is infinite."""
        x = self.mode.x.copy()
        for places, law in self.penalty.laws():
            x[places] = np.where(np.isin(x[places], law.support), law.quantile(0.5), x[places])
        return x

    def _log_evidence(self) -> float:
        mode = self.mode
        if not (self.penalty.covered & mode.free)[~self.held].all():
            return np.nan
        return log_evidence(mode.loglik, self.penalty, mode.x, len(mode.root), -2 * np.linalg.slogdet(mode.root)[1])

    def _on_kink(self) -> BoolArray:
        return on_kink(self.mode.x, self.penalty.rate, self.penalty.centre)

    def _notes(self) -> list[str]:
        return [] if len(self.mode.root) == len(self.mode.x) else self._without_errors(~self.mode.free & ~self.held)

    def _without_errors(self, stuck: BoolArray) -> list[str]:
        names, kinked = np.array(self.likelihood.names), self._on_kink()
        places = {"on a bound of its range": stuck & ~kinked, "at the peak of a Laplace prior": stuck & kinked}
        others = " The other errors take it as fixed." if self.mode.free.any() else ""
        return [
            f"No standard error for {listed(names[there].tolist())}: it lies {where}, where the normal "
            f"approximation does not hold.{others}"
            for where, there in places.items()
            if there.any()
        ]


def _padded_root(mode: Mode) -> Array:
    if len(mode.root) == len(mode.x):
        return mode.root
    root = np.zeros((len(mode.x), len(mode.root)))
    root[mode.free] = mode.root
    return root
