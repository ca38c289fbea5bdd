"""Separation among censored rows: the location runs away beyond their bounds, whatever sigma is.

With sigma held, the rows are a one-predictor family's, and the exact check of such a family applies.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import NoEstimateError
from maxpost.families.base import Ends, LinearPredictor, RowFamily, Terms
from maxpost.families.censored import CensoredFamily
from maxpost.families.joint import delegated
from maxpost.laws.censored import named_counts
from maxpost.priors.penalty import Penalty
from maxpost.regression.checks.collinearity import flat_columns
from maxpost.regression.checks.existence import SeparationError, check_separation
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.likelihood import Sums
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.model.problem import Problem

# A row that escapes loses a few times the descent's gap. Without a row under these, a small fit is spared the check.
_LOOSE_GAPS, _LOOSE_NATS = 1000, 1e-12
# With fewer events a coefficient, a fit under a weak prior all but passes through them, and sigma collapses.
_LEAST_EVENTS = 2


@dataclass(frozen=True)
class _LocationAlone(RowFamily):
    """`others` are the values of the other predictors. Without them, every row that can escape counts as doing so."""

    base: CensoredFamily
    others: tuple[float, ...] | None

    name, scale, row_options = map(delegated, ("name", "scale", "row_options"))
    is_convex = can_escape = True

    @property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        return self.base.predictors[:1]

    def given(self, strength: Array | None, ends: Ends | None = None) -> Self:
        return replace(self, base=self.base.given(strength, ends))

    def terms(self, y: Array, eta: Array) -> Terms:
        if self.others is None:
            return Terms(0 * y, 0 * y, 1 + 0 * y, 1 + 0 * y)
        loss, slope, _, curvature = self.base.terms(y, np.vstack([eta, np.outer(self.others, np.ones(len(eta)))]))
        own = np.abs(self.base.pair(curvature, 0, 0))
        return Terms(loss, slope[0], own, own)

    def _escape_ways(self, y: Array) -> Array:
        return self.base._escape_ways(y)

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        raise NotImplementedError("It only marks the rows that escape.")

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("The base family applies the link.")


def events_for_sigma(problem: Problem) -> float:
    """About how many rows keep sigma from falling. Infinite unless it is a censored family's estimated constant."""
    if not isinstance(problem.family, CensoredFamily) or not problem.basis.coefficients.constants:
        return np.inf
    if problem.totals.censoring is None:
        return problem.totals.n
    exact, above, below, between, _ = problem.totals.censoring
    return float(exact + between + min(above, below))


def lacks_events(problem: Problem, events: float | None = None) -> bool:
    return (events_for_sigma(problem) if events is None else events) < _LEAST_EVENTS * problem.basis.coefficients.size


def check_censoring(posterior: Posterior) -> None:
    """Raise if a flat intercept alone runs away."""
    problem, counts = posterior.problem, posterior.problem.totals.censoring
    if counts is None or not problem.intercept or not isinstance(problem.family, CensoredFamily):
        return
    kinds = list(named_counts(counts))
    if kinds in (["right-censored"], ["left-censored"]) and flat_columns(posterior)[0]:
        role = "event" if "event" in problem.encoder.outcome.roles else "upper"
        cause = "no row has the event" if role == "event" else f"every row is {kinds[0]}"
        bounds, response = "lower" if kinds == ["right-censored"] else "upper", problem.encoder.response
        sigma = "" if "sigma" in problem.family.held else ", and state sigma by dispersion=sigma**2"
        raise NoEstimateError(
            f"No finite estimate exists: {cause}, so the data give only {bounds} bounds of {response!r}, and the "
            f"intercept moves without limit. Check {role}=. If it is right, pass a prior that covers the intercept, "
            f"such as prior={{'Intercept': mp.Normal(guess, sd), '*': mp.Normal(0, 1)}}{sigma}.",
            ["Intercept"],
        )


def check_location(posterior: Posterior, beta: Array | None = None, gap: float = np.inf) -> None:
    """At the end of a descent, which has that `gap`; or without one, by the pattern of the rows alone."""
    problem, family, layout = posterior.problem, posterior.problem.family, posterior.problem.basis.coordinates
    assert isinstance(family, CensoredFamily)
    if problem.totals.censoring is None or (problem.intercept and 0 not in problem.basis.coefficients.columns_of(0)):
        return
    least = _LOOSE_GAPS * gap + _LOOSE_NATS * problem.lightness
    if beta is not None and problem.is_small and not problem.batches.total(partial(_loose_rows, beta, least))[0]:
        return
    is_held = beta is not None and len(layout.columns) == 1
    beta = np.zeros(layout.size) if beta is None else beta
    alone = _LocationAlone(family.link, family, tuple(layout.constants_in(beta)) if is_held else None)
    penalty = _first(posterior.penalty, problem.basis.coefficients.slices[0].stop)
    held, own = replace(posterior, problem=problem.with_family(alone), penalty=penalty), beta[layout.slices[0]]
    form = held.problem.strategy.form(penalty)
    if is_held and form.kind != "dense":  # among very many columns the check goes by Newton's step
        iterate = held.at(own, form)
    else:
        iterate = Iterate(held, own, Sums(0.0, 0 * own, 0.0, None), None, None)
    try:
        check_separation(iterate, gap if is_held else np.inf)
    except SeparationError as separated:
        raise NoEstimateError(str(separated), separated.columns) from None


@np.errstate(all="ignore")
def _loose_rows(beta: Array, least: float, batch: Batch) -> tuple[int]:
    return (int(np.count_nonzero(np.abs(batch.responses.weighted(batch.terms(beta).loss)) < least)),)


def _first(penalty: Penalty, size: int) -> Penalty:
    """On the first coefficients. A term that ties them to later ones holds them."""
    precision = penalty.precision[:size].copy()
    for places, _ in penalty.terms:
        if places.max() >= size:
            precision[places[places < size]] += 1
    within = tuple(term for term in penalty.terms if term[0].max() < size)
    return Penalty(penalty.centre[:size], precision, penalty.rate[:size], within)
