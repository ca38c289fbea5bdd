"""What a reader of a regression must be told: the warnings, and the summary's other notes."""

import numpy as np

from maxpost.arrays import IntArray
from maxpost.errors import listed, warn
from maxpost.regression.checks.collinearity import describe_aliasing
from maxpost.regression.checks.runaways import limit_notes
from maxpost.regression.hyper.dispersion import effective_df
from maxpost.regression.hyper.fitted import Fitted
from maxpost.regression.inference.covariance import NO_LEVERAGES, Errors
from maxpost.regression.inference.overdispersion import HARMFUL_RATIO, can_be_overdispersed, overdispersion
from maxpost.regression.inference.refits import Refits
from maxpost.regression.inference.rivals import rival_notes
from maxpost.regression.model.names import coefficient_names


def remarks(refits: Refits, errors: Errors | None) -> tuple[list[str], list[str]]:
    """The warnings and the notes. `errors` is None without a covariance."""
    fitted, solution = refits.fitted, refits.solution
    warnings, notes = _warnings(fitted, errors), _notes(fitted, errors)
    trusts_the_variance = (
        not (errors and errors.sandwich) and not fitted.noise.estimated and can_be_overdispersed(solution)
    )
    if refits.informed and trusts_the_variance and (excess := overdispersion(solution, effective_df(refits.informed))):
        (warnings if excess.ratio > HARMFUL_RATIO else notes).append(excess.message)
    return warnings, notes


def _warnings(fitted: Fitted, errors: Errors | None) -> list[str]:
    problem, messages = fitted.solution.problem, []
    if len(problem.basis.aliased):
        messages.append(describe_aliasing(problem))
    if empty := problem.encoder.outcome.empty:
        messages.append(
            f"No row has {problem.encoder.response!r} in {listed(empty)}. Such a class is likeliest with no chance at "
            "all, so it has no cut of its own and no column in a prediction."
        )
    if any(map(problem.family.is_at_limit, fitted.noise.estimated)):
        messages.append(problem.family.limit_note)
    messages += limit_notes(problem) + rival_notes(fitted)
    if errors is None or errors.kind == "model" or errors.is_singular:
        return messages
    if errors.sandwich is None:
        warn(NO_LEVERAGES)  # the covariance itself carries the note
    elif not errors.is_put_off and not errors.spares_the_slopes and (message := vanishing_message(errors)):
        messages.append(message)
    return messages


def vanishing_message(errors: Errors) -> str | None:
    if errors.kind == "model" or not errors.vanishing.any():
        return None
    unit, remedy = ("cluster", "by leaving out cluster=") if errors.kind == "cluster" else ("row", "with cov='model'")
    return (
        f"No standard error for {_listed(errors, np.flatnonzero(errors.vanishing))}: the "
        f"fit passes through a {unit} that they rest on, so its residuals are 0 by construction and a sandwich "
        f"cannot see their error. Compare groups of several {unit}s each, or trust the model's variance, {remedy}."
    )


def _notes(fitted: Fitted, errors: Errors | None) -> list[str]:
    solution, notes = fitted.solution, []
    penalty = solution.posterior.penalty
    if fitted.is_exact:
        notes.append("The fit is exact: no residuals are left from which to estimate the noise.")
    if errors is not None and penalty.has_kinks:
        if len(held := np.flatnonzero((penalty.rate > 0) & (solution.values == penalty.centre))):
            notes.append(
                f"The prior holds {_listed(errors, held)} exactly at its centre, where the "
                "posterior has a kink and no standard error. The other errors take that choice as given, "
                "and the limits do not."
            )
    elif errors is not None and errors.is_singular and not fitted.is_exact:
        notes.append("The curvature at the optimum is singular, so there are no standard errors.")
    return notes


def _listed(errors: Errors, places: IntArray) -> str:
    names = coefficient_names(errors.solution.problem.encoder, errors.solution.problem.family)
    return listed((names[place] for place in places), 4)
