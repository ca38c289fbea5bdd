"""A whole fit under stated priors: the optimum, with the noise settled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from maxpost.arrays import BoolArray
from maxpost.families import RowFamily
from maxpost.priors.forms import Prior
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.auxiliary import optimum_with_constant, with_constant
from maxpost.regression.hyper.dispersion import Unknowns, estimate_hyperparameters
from maxpost.regression.hyper.integral import Integral
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise
from maxpost.regression.solve.dual import Reduction
from maxpost.regression.solve.modes import better
from maxpost.regression.solve.optimum import find_optimum
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start, flat_dispersion, rough_dispersion
from maxpost.solvers.descent import PROMISED_NATS

if TYPE_CHECKING:
    from maxpost.regression.hyper.pools import Pool
    from maxpost.regression.hyper.scale_errors import LearnedScales

# Where more columns than rows leave no noise to see, the dispersion stops at this share of the response's.
_LEAST_DISPERSION_SHARE = 1e-9
# Below the first share a flat fit is exact. The second still lets the prior settle what the rows leave open.
_EXACT_SHARE, _EXACT_WORKING_SHARE = 1e-27, 1e-15


@dataclass(frozen=True, eq=False)
class Fitted:
    """`is_exact` says that no residuals are left. The posterior's dispersion is then only a working value.

    `reduced` is the same fit in fewer coordinates, which gives the effective number and the evidence exactly.
    """

    solution: Solution
    noise: Noise
    is_exact: bool = False
    reduced: Solution | None = None
    scales: "LearnedScales | None" = None
    integral: Integral | None = None
    """Where the coefficients maximise a likelihood with the levels integrated out, and so are not at the joint mode."""
    pool: "Pool | None" = None
    """A lone learned term, whose scale was chosen by leaving rows out."""

    @property
    def held_family(self) -> RowFamily:
        """With a parameter that was freed held at its estimate."""
        family = self.solution.problem.family
        for name in self.noise.freed:
            family = family.with_held(**{name: float(family.predictors[-1].link.mean(self.solution.values[-1]))})
        return family


class Chosen(NamedTuple):
    """What an automatic prior settled on."""

    prior: Callable[[Prior], Prior]
    """Fills in the user's prior."""
    note: str
    stated: BoolArray
    """The coefficients under the prior's other, stated parts."""


def first_posterior(problem: Problem, penalty: Penalty, noise: Noise) -> tuple[Posterior, Unknowns]:
    """The posterior at a first dispersion, and what is still to be settled."""
    if noise.estimated and not all(map(problem.family.is_at_limit, noise.estimated)):
        problem = replace(problem, family=problem.family.with_held(**problem.family.limits))
    posterior = Posterior(problem, penalty, noise.dispersion or 1.0)
    if noise.dispersion is not None or not problem.family.has_dispersion:
        return posterior, Unknowns(auxiliary=noise.estimated)
    beta = baseline_start(problem, Penalty.flat(len(penalty.centre)))
    dispersion = rough_dispersion(problem, beta)
    least = _LEAST_DISPERSION_SHARE * dispersion
    # Starting from the flat-prior value lets a wrong prior show as conflict, and not as noise.
    if penalty.covered.any() and (flat := flat_dispersion(problem, beta, dispersion)) is not None:
        if flat > _EXACT_SHARE * dispersion:
            dispersion, least = flat, min(least, flat / 1000)
        else:
            dispersion = least = _EXACT_WORKING_SHARE * dispersion
    return replace(posterior, dispersion=dispersion), Unknowns(least, noise.estimated)


def fit_stated(problem: Problem, penalty: Penalty, noise: Noise, *, exact: bool = False) -> Fitted:
    estimates_dispersion = problem.family.has_dispersion and noise.dispersion is None
    has_scales = estimates_dispersion or bool(noise.estimated)
    if problem.strategy.tries_dual(has_scales=has_scales) and (reduction := Reduction.of(problem, penalty)) is not None:
        small = fit_stated(reduction.problem, reduction.penalty, noise)
        solution = reduction.expanded(small.solution)
        # A kernel squares the columns, and so loses those that are tiny beside others.
        if abs(solution.value - small.solution.value) <= PROMISED_NATS + solution.iterate.noise():
            return Fitted(solution, noise, small.is_exact, small.solution)
        if not has_scales:
            return Fitted(solution, noise)
    posterior, unknowns = first_posterior(problem, penalty, noise)
    if noise.estimated and problem.family.shape and not penalty.information_power:
        return _noting_constants(Fitted(optimum_with_constant(posterior, *noise.estimated, exact=exact), noise))
    solution, is_exact = estimate_hyperparameters(
        find_optimum(posterior, exact=exact, certify=unknowns.is_empty), unknowns, exact=exact
    )
    if penalty.is_nonquadratic and estimates_dispersion and not is_exact:
        # The mode that was best at the first dispersion need not be so at the last.
        other = find_optimum(solution.posterior, exact=exact)
        if better(solution, other) is other:
            solution, is_exact = estimate_hyperparameters(other, unknowns, exact=exact)
    return Fitted(solution, noise, is_exact)


def with_constants_freed(fitted: Fitted) -> Fitted:
    """Beside several predictors, a parameter that was estimated by turns joins them, unless it is at its limit."""
    solution, family = fitted.solution, fitted.solution.problem.family
    if not family.shape or solution.posterior.penalty.information_power:
        return fitted
    for name in fitted.noise.estimated:
        if name in family.limits and not family.is_at_limit(name):
            fitted = _noting_constants(replace(fitted, solution=with_constant(solution, name)))
    return fitted


def _noting_constants(fitted: Fitted) -> Fitted:
    names, held = fitted.noise.estimated, fitted.solution.problem.family.held
    estimated, freed = (tuple(name for name in names if (name in held) == is_held) for is_held in (True, False))
    return replace(fitted, noise=fitted.noise._replace(estimated=estimated, freed=freed))
