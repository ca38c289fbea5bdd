"""`mp.path`: the coefficients under a whole range of prior strengths."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from maxpost.arrays import Array, checked_positive
from maxpost.errors import InputError, NoEstimateError, warn
from maxpost.families import Family
from maxpost.families.beta import BetaFamily
from maxpost.families.dispersed import Dispersed
from maxpost.families.student import StudentFamily
from maxpost.families.zeros import without_zeros
from maxpost.formula.learning import learn
from maxpost.priors.parsing import parse_prior
from maxpost.priors.penalty import Penalty
from maxpost.regression.checks.censoring import lacks_events
from maxpost.regression.checks.collinearity import describe_aliasing
from maxpost.regression.hyper.dispersion import estimate_hyperparameters
from maxpost.regression.hyper.fitted import first_posterior, fit_stated
from maxpost.regression.model.further import further_formulas
from maxpost.regression.model.names import coefficient_names
from maxpost.regression.model.posing import posed, working_on
from maxpost.regression.model.posterior import Posterior, Preconditioner
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import FamilyChoice, Noise, plan_prior, respelt
from maxpost.regression.solve.descent import certified, solve, solve_unscreened, takes_cheap_passes, walk
from maxpost.regression.solve.limits import may_run, settled_again
from maxpost.regression.solve.optimum import find_optimum
from maxpost.regression.solve.screening import (
    HOLDING_STRENGTH,
    gradient_ratios,
    gradients_at,
    greatest_gradient_ratios,
    needed_columns,
    on_all_columns,
    strongest_that_matters,
    widened,
)
from maxpost.regression.solve.solution import Solution

if TYPE_CHECKING:
    import pandas as pd

MAX_STEPS = 10_000
_STEPS_A_CHECK = 3


@dataclass(frozen=True, eq=False)
class Path:
    """Row k of `params` is what `fit` gives under the prior with scale `scales[k]`, at this `dispersion`, `theta`,
    `power` and `df`.

    Attributes:
        scales: Ascending: a Laplace prior's scale, a normal prior's sd, or 1/l1 of an elastic net.
        dispersion: For a lifetime or a censored response it is None, since each step has its own sigma. With fewer
            than two events a coefficient, sigma is held as it is at the first step, and this is its square. It is None
            for `student_t` and `beta` too, whose sigma or phi is so held with up to two rows a coefficient.
    """

    names: tuple[str, ...]
    scales: Array
    dispersion: float | None
    theta: float | None
    power: float | None
    df: float | None
    _values: Array

    @property
    def params(self) -> pd.DataFrame:
        """A row for each step and a column for each coefficient, in the columns' own units."""
        import pandas as pd

        return pd.DataFrame(self._values, columns=pd.Index(self.names), copy=True)

    def __repr__(self) -> str:
        reach = f"{self.scales[0]:.4g} to {self.scales[-1]:.4g}"
        return f"<path of {len(self.names):,} coefficients over {len(self.scales)} scales, {reach}>"


def path(
    X: Any,
    y: Any = None,
    *,
    family: str | Family | None = None,
    link: str | None = None,
    prior: object = "laplace",
    steps: int = 50,
    ratio: float = 0.01,
    weights: Any = None,
    precision: Any = None,
    trials: Any = None,
    offset: Any = None,
    event: Any = None,
    upper: Any = None,
    entry: Any = None,
    strata: Any = None,
    zero: str | None = None,
    hurdle: str | None = None,
    scale: str | None = None,
    intercept: bool = True,
    dispersion: float | None = None,
    theta: float | None = None,
    power: float | None = None,
    df: float | None = None,
) -> Path:
    """Fit from the strongest prior that matters down to `ratio` times its strength, in `steps` geometric steps.

    The data and the family are given as to `fit`. A dispersion, theta, power or df that is not stated is estimated
    once and then held: without a prior where the rows are more than twice the coefficients, else at the first step.

    Args:
        prior: `"laplace"` (the lasso), `"normal"` (ridge), an `ElasticNet` whose two parts keep their proportion,
            or a dict of these by name, in which None leaves a term unpenalised.
    """
    if isinstance(steps, bool) or not isinstance(steps, Integral) or not 1 <= steps <= MAX_STEPS:
        raise InputError(f"steps must be a whole number from 1 to {MAX_STEPS:,}; got {steps!r}.")
    if checked_positive("ratio", ratio) >= 1:
        raise InputError(f"ratio must lie between 0 and 1, such as 0.01; got {ratio!r}.")
    choice = FamilyChoice(family, link, dispersion, theta, power, df)
    extras = {"weights": weights, "precision": precision, "trials": trials, "offset": offset, "cluster": None}
    extras |= {"event": event, "upper": upper, "entry": entry, "strata": strata}
    parsed = parse_prior(_with_unit_scales(prior))
    rule = choice.rule(trials is not None, hurdle is not None, has_strata=strata is not None)
    further = further_formulas(zero, hurdle, scale)
    learned = learn(X, y, intercept=intercept, extras=extras, rule=rule, further=further, every_level=lambda _: False)
    with working_on(learned):
        if learned.encoder.groups:
            raise InputError("A path learns no scales, so it takes no grouped term. Call mp.fit for each strength.")
        if learned.encoder.curves:
            raise InputError("A path learns no scales, so it takes no smooth. Write bs(x, df=5), or call mp.fit.")
        likelihood, noise = choice.resolved(learned.encoder, extras)
        plan = plan_prior(respelt(parsed, learned.encoder), learned.encoder, likelihood)
        shape = plan.penalty
        if plan.automatic or shape.is_flat or shape.terms or (shape.has_kinks and not shape.rate[shape.covered].all()):
            raise InputError(
                "A path needs prior='laplace', prior='normal' or an ElasticNet, on at least one coefficient."
            )
        null = _null_solution(problem := posed(learned, plan), shape, noise)
        if lacks_events(problem) and not shape.covered[-1]:
            shape, held = shape.trimmed(), problem.family.with_held(sigma=float(np.exp(null.values[-1])))
            null = _null_solution(problem.with_family(held), shape, noise)
        elif _could_pass_through_the_rows(null.problem):
            null = _with_constants_held(null)
        strongest = _strongest(null, shape)
        strengths = strongest * ratio ** np.linspace(0, 1, steps)
        values = _along(null, shape, strengths)
    problem = null.problem
    if len(problem.basis.aliased):
        warn(describe_aliasing(problem))
        values[:, problem.basis.unestimated] = np.nan
    scales = 1 / (strengths * shape.rate.max()) if shape.has_kinks else (strengths * shape.precision.max()) ** -0.5
    theta, power, df = map(problem.family.held.get, ("theta", "power", "df"))
    names, shown = coefficient_names(problem.encoder, problem.family), problem.basis.coefficients.shown
    common: float | None = null.posterior.dispersion
    base = without_zeros(problem.family)
    if "sigma" in base.options or isinstance(base, StudentFamily | BetaFamily | Dispersed):
        common = problem.family.held["sigma"] ** 2 if "sigma" in problem.family.held else None
    return Path(names[shown], scales, common, theta, power, df, values[:, shown])


def _could_pass_through_the_rows(problem: Problem) -> bool:
    """Then a weak prior would let a scale among the predictors fall to 0."""
    has_scale = isinstance(problem.family, StudentFamily | BetaFamily) and not problem.encoder.submodels
    return has_scale and problem.totals.n <= 2 * problem.basis.coefficients.size


def _with_constants_held(null: Solution) -> Solution:
    problem, layout = null.problem, null.problem.basis.coefficients
    held = replace(problem, basis=replace(problem.basis, frozen=layout.constants_in(np.arange(layout.size))))
    return solve(replace(null.posterior, problem=held), null.beta)


def _with_unit_scales(prior: object) -> object:
    if isinstance(prior, Mapping):
        return {name: _with_unit_scales(single) for name, single in prior.items()}
    return f"{prior}(0, 1)" if isinstance(prior, str) and prior.lower() in ("laplace", "normal") else prior


def _scaled(shape: Penalty, strength: float) -> Penalty:
    return replace(shape, rate=strength * shape.rate, precision=strength * shape.precision)


def _null_solution(problem: Problem, shape: Penalty, noise: Noise) -> Solution:
    """The fit of everything unpenalised, with the others at their priors' centres."""
    flat = Penalty.flat(problem.basis.size)
    has_unknowns = noise.estimated or (noise.dispersion is None and problem.family.has_dispersion)
    if has_unknowns and problem.totals.n > 2 * problem.basis.size:
        with suppress(NoEstimateError, InputError):
            if not (mle := fit_stated(problem, flat, noise, exact=problem.family.is_quadratic)).is_exact:
                problem = problem.with_family(mle.held_family) if noise.estimated else problem
                noise = Noise(mle.solution.posterior.dispersion)
    posterior, unknowns = first_posterior(problem, flat, noise)
    holding = replace(flat, centre=shape.centre, rate=HOLDING_STRENGTH * shape.covered)
    return estimate_hyperparameters(
        find_optimum(replace(posterior, penalty=holding), exact=problem.family.is_quadratic), unknowns
    )[0]


def _strongest(null: Solution, shape: Penalty) -> float:
    places = np.flatnonzero(shape.covered)
    if shape.has_kinks:
        # A hair more, so that rounding cannot let a coefficient go at the first step.
        strongest = strongest_that_matters(null, shape.rate, places) * (1 + 1e-11)
    else:
        # A normal prior holds nothing exactly. This one leaves the best coefficient a tenth of a nat to gain.
        ratios = gradients_at(null.problem.only(None), [null])[0, places]
        strongest = 5 * float(np.max(ratios**2 / shape.precision[places]))
    if not strongest > 0:
        raise InputError("No penalised column explains anything of the response, so every prior gives the same fit.")
    return strongest


def _along(null: Solution, shape: Penalty, strengths: Array) -> Array:
    """With many columns, several steps share one working set, and one pass checks them against the others."""
    whole = null.problem if null.problem.basis.columns is None else null.problem.only(None)
    if not whole.strategy.is_screened(shape):
        posterior = replace(null.posterior, problem=whole, rank_checked=True)
        return np.array([_shown(each) for each in _steps(posterior, null, shape, strengths)])
    rows: list[Array] = []
    if whole.strategy.is_swept(shape):
        posterior, beta = replace(null.posterior, problem=whole, rank_checked=True), on_all_columns(null)
        for strength in strengths:
            solution = solve(replace(posterior, penalty=_scaled(shape, strength)), beta)
            rows.append(solution.values)
            beta = on_all_columns(solution)
        return np.array(rows)
    last, gradient = null, gradients_at(whole, [null])[0]
    chosen = np.zeros(whole.basis.width, bool)
    while len(rows) < len(strengths):
        ahead = strengths[len(rows) :][:_STEPS_A_CHECK]
        chosen |= needed_columns(on_all_columns(last), shape, whole.basis)
        ratios = gradient_ratios(gradient, _scaled(shape, ahead[-1]), whole.basis)
        chosen = widened(chosen, ratios, max(100, int(chosen.sum())))
        posterior = replace(null.posterior, problem=whole.only(np.flatnonzero(chosen)), rank_checked=True)
        found = _steps(posterior, last, shape, ahead)
        for solution, gradient in zip(found, gradients_at(whole, found), strict=True):
            ratios = greatest_gradient_ratios(gradient, solution, whole)
            if (ratios[~chosen] > 1).any():
                chosen = widened(chosen, ratios, 100) & (solution is found[0])
                break
            rows.append(_shown(solution))
            last = solution
        else:
            chosen[:] = False
    return np.array(rows)


def _shown(solution: Solution) -> Array:
    return solution.problem.basis.with_ends(solution.values)


def _steps(posterior: Posterior, last: Solution, shape: Penalty, strengths: Array) -> list[Solution]:
    """Each step starts where the last two point."""
    found: list[Solution] = []
    beta = on_all_columns(last)[posterior.problem.basis.places]
    for number, strength in enumerate(strengths):
        if number > 1 and not posterior.problem.family.is_quadratic and posterior.problem.family.is_convex:
            ahead = beta + (beta - found[-2].beta) * strength / strengths[number - 1]
            beta = np.where(ahead * beta > 0, ahead, 0)
        posterior = replace(posterior, penalty=_scaled(shape, strength))
        preconditioner, form = (
            found[-1].as_preconditioner() if found else None,
            posterior.problem.strategy.form(posterior.penalty),
        )
        if number % posterior.problem.strategy.steps_a_preconditioner == 0 and takes_cheap_passes(
            posterior.problem, form, True
        ):
            preconditioner = Preconditioner(posterior.at(beta, form).information, posterior.problem, beta)
        if may_run(posterior):  # a limit can come or go as the prior weakens
            found.append(settled_again(posterior, beta))
        elif posterior.problem.likelihood.constant_information and not posterior.problem.strategy.is_small:
            # The one step is exact.
            found.append(certified(walk(posterior, beta, form, tolerance=np.inf)))
        else:
            found.append(
                solve_unscreened(
                    posterior, beta, preconditioner=preconditioner, exact=posterior.problem.family.is_quadratic
                )
            )
        beta = found[-1].beta
        if may_run(posterior):
            continue
        if found[-1].problem.basis is not posterior.problem.basis:  # it was certified in other coordinates
            return found + _steps(found[-1].posterior, found[-1], shape, strengths[number + 1 :])
        posterior = found[-1].posterior
    return found
