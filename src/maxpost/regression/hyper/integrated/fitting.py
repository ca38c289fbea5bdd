"""A whole fit that maximises the likelihood with the groups' levels integrated out, over all other parameters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError, InputError, NoEstimateError, listed
from maxpost.families.zeros import ZeroInflated
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.penalty import Penalty
from maxpost.priors.terms import Ridge
from maxpost.regression.checks.existence import SeparationError
from maxpost.regression.hyper.approach import NO_START, Start
from maxpost.regression.hyper.evidence import first_logs, rough_information
from maxpost.regression.hyper.fitted import Fitted, first_posterior, fit_stated
from maxpost.regression.hyper.integrated.constants import Constants
from maxpost.regression.hyper.integrated.existence import EndlessScaleError, check_levels_vary
from maxpost.regression.hyper.integrated.levels import predictor_of, without_levels
from maxpost.regression.hyper.integrated.search import Search
from maxpost.regression.hyper.marginal import Marginal
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.hyper.restraint import restrained
from maxpost.regression.hyper.standardising import Columns
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise
from maxpost.regression.solve.limits import from_inside
from maxpost.solvers.descent import StalledError

# The coefficients that are not integrated out have a dense curvature, and a dense one with the levels.
_MOST_COEFFICIENTS, _MOST_CELLS = 3000, 1e8
# In logits or logarithms. From a variance that is too large one step is enough, and from one too small it is not.
_LEAST_FIRST_VARIANCE = 0.25

_JOINT = "The scales maximise the evidence over all the coefficients instead, and those are at their joint mode"


def fit_integrated(
    problem: Problem,
    stated: Penalty,
    terms: Sequence[LearnedTerm],
    noise: Noise,
    columns: Columns | None,
    start: Start = NO_START,
) -> Fitted | str:
    """Where the evidence over all the coefficients is to serve instead, it gives what a summary should say of that."""
    family = problem.family
    if family.is_quadratic or family.couples_rows:
        return ""
    terms = [_as_group(problem, term) for term in restrained(problem, terms)]
    groups = [term for term in terms if isinstance(term, GroupCovariance)]
    if not family.has_likelihood and problem.encoder.groups:
        raise _without_likelihood(problem)
    if not groups or not family.has_likelihood:
        return ""
    count = problem.basis.size - sum(len(term.places) for term in groups)
    if count > _MOST_COEFFICIENTS or count * problem.basis.size > _MOST_CELLS:
        return (
            f"The {count:,} other coefficients are too many to be estimated with the levels integrated out. {_JOINT}, "
            "which is too near 0 where levels have only a few binary rows or small counts."
        )
    others = Marginal([term for term in terms if not isinstance(term, GroupCovariance)], stated=stated)
    posterior, marginal = first_posterior(problem, stated, noise)[0], Marginal([*groups, *others.terms], stated=stated)
    logs = first_logs(marginal, rough_information(problem, marginal, columns, start), posterior.dispersion, start)
    for term, span in zip(groups, marginal.spans, strict=False):
        if predictor_of(problem, term).link.scale != "mean" and term.names[0] not in start.logs:
            logs[span] = term.start(logs, max(posterior.dispersion, _LEAST_FIRST_VARIANCE * term.first))

    def searched(*, is_expected: bool) -> Fitted:
        search = replace(_started(posterior.problem, groups, others, logs.copy(), noise), is_expected=is_expected)
        search.run()
        if search.states_kinks():
            search.run()
        return search.fitted()

    try:
        check_levels_vary(problem, groups)
        try:
            return searched(is_expected=False)
        except StalledError:
            if not (_may_fold(problem, groups) and family.has_full_curvature and family.has_information):
                raise
            return searched(is_expected=True)
    except EndlessScaleError as error:
        if any(group.name in error.columns for group in problem.encoder.groups):
            raise NoEstimateError(str(error), error.columns) from None
        return f"The marginal likelihood does not bound the scale of {listed(error.columns)}. {_JOINT}."
    except SeparationError as separated:
        raise NoEstimateError(str(separated), separated.columns) from None
    except StalledError as stalled:
        if problem.encoder.groups:
            raise _not_reached(problem, groups, stalled) from None
        return f"No maximum of the likelihood was found with the levels integrated out. {_JOINT}."


def _may_fold(problem: Problem, groups: list[GroupCovariance]) -> bool:
    """Whether the integral is Laplace's, in a family in which a level's effects can have two modes."""
    family = problem.family
    return sum(term.order for term in groups) > 1 and not (family.is_convex_in_mean or family.has_edge)


def _as_group(problem: Problem, term: LearnedTerm) -> LearnedTerm:
    """A pooled term such as `a:b` or `x:g`, which has one effect in each row, is a grouping like any other."""
    if not isinstance(term, Pool) or term.term is None or term.law != "normal":
        return term
    [own] = (each.columns for each in problem.encoder.terms if each.name == term.term)
    is_one_part = slice(own.start, own.stop) in problem.glimpse.skeleton.spans
    if not is_one_part or len(term.places) < len(problem.basis.coefficients.places(own)):
        return term
    return replace(
        GroupCovariance.of(term.term, ("Intercept",), term.places), axes=np.array([[term.unit]]), first=term.first
    )


def _started(problem: Problem, groups: list[GroupCovariance], others: Marginal, logs: Array, noise: Noise) -> Search:
    """At the fit without the levels, which has the same dependent columns and the same separation."""
    penalty = others.posterior(Posterior(problem, others.stated), logs[len(logs) - len(others.names) :]).penalty
    for term in groups:  # so that no check takes their columns for flat ones
        information = problem.totals.weight * problem.typical_curvature
        penalty = penalty.plus(term.places, Ridge(np.full(len(term.places), information)))
    alone, estimated = without_levels(problem, groups), tuple(set(noise.estimated) & set(problem.family.limits))
    first = fit_stated(alone if alone.basis.size else problem, penalty, noise._replace(estimated=estimated))
    if first.is_exact:
        raise NoEstimateError("The fit is exact without the groups, so nothing is left for them. Drop those terms.")
    whole = replace(first.solution.problem.only(None), kind=problem.kind, by_root=False, remark="")
    whole = whole.with_family(first.held_family) if first.noise.freed else whole
    # A part that was not needed may be so, once the levels take up some of the spread.
    whole, beta = from_inside(whole, whole.basis.from_user(first.solution.values[: whole.basis.size]))
    return Search(
        groups, others.terms, others.stated, Constants(whole, noise, first.solution.posterior.dispersion), beta, logs
    )


def _without_likelihood(problem: Problem) -> InputError:
    family, remedy = problem.family, "family='negative_binomial'"
    if family.has_trials:
        remedy = "family='binomial', with a further term (1 | row) for a column that numbers the rows"
    return InputError(f"A grouped term needs a likelihood to integrate, and {family.name} has none. Use {remedy}.")


def _not_reached(problem: Problem, groups: list[GroupCovariance], stalled: StalledError) -> ConvergenceError:
    family, names = problem.family, [name for term in groups for name in term.names[: term.order]]
    remedy = (
        f"The data may not bound {listed(names, 4)}. Drop a grouped term, or pass a prior on its scale, such as "
        f"prior={{{names[0]!r}: mp.Normal(0, {np.linalg.norm(groups[0].axes[0]):.1g})}}."
    )
    if family.has_edge:
        remedy = (
            f"Under the {family.link.name} link a level's effect can leave the mean's range. Use {family.links[0]!r}."
        )
    elif _may_fold(problem, groups):
        remedy = (
            "In this family a level's effects can have two modes, and Laplace's approximation has no maximum where "
            f"they meet. Keep one term such as (1 | {groups[0].group}), which is integrated exactly"
            + ", or pass hurdle= for zero=" * isinstance(family, ZeroInflated)
            + "."
        )
    return ConvergenceError(f"The greatest marginal likelihood was not reached. {stalled} {remedy}")
