"""A whole fit that maximises the likelihood with the groups' levels integrated out, over all other parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError, InputError, NoEstimateError, listed
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.penalty import Penalty
from maxpost.priors.terms import Ridge
from maxpost.regression.hyper.approach import NO_START, Start
from maxpost.regression.hyper.evidence import first_logs, rough_information
from maxpost.regression.hyper.fitted import Fitted, first_posterior, fit_stated
from maxpost.regression.hyper.integrated.constants import Constants, LimitError
from maxpost.regression.hyper.integrated.existence import EndlessScaleError, check_levels_vary, check_sizes
from maxpost.regression.hyper.integrated.expansion import Expansion, Integrator
from maxpost.regression.hyper.integrated.laplace import Laplace
from maxpost.regression.hyper.integrated.levels import Levels, without_levels
from maxpost.regression.hyper.integrated.maximum import Maximum
from maxpost.regression.hyper.integrated.profile import Profile, Profiled
from maxpost.regression.hyper.integrated.quadrature import Quadrature
from maxpost.regression.hyper.marginal import Marginal
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.hyper.restraint import restrained
from maxpost.regression.hyper.scale_errors import LearnedScales
from maxpost.regression.hyper.scales import Scales
from maxpost.regression.hyper.scoring import Optimum
from maxpost.regression.hyper.standardising import Columns
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import PROMISED_NATS, StalledError, Step

# The coefficients that are not integrated out have a dense curvature, and a dense one with the levels.
_MOST_COEFFICIENTS, _MOST_CELLS = 3000, 1e8


def fit_integrated(
    problem: Problem,
    stated: Penalty,
    terms: Sequence[LearnedTerm],
    noise: Noise,
    columns: Columns | None,
    start: Start = NO_START,
) -> Fitted | None:
    """The groups come first among the `terms`. None where the evidence over all the coefficients is to serve."""
    if not _can_integrate(problem, terms):
        return None
    posterior, marginal = (
        first_posterior(problem, stated, noise)[0],
        Marginal(restrained(problem, terms), stated=stated),
    )
    logs = first_logs(marginal, rough_information(problem, marginal, columns, start), posterior.dispersion, start)
    try:
        return _fitted(posterior.problem, marginal, logs, noise)
    except EndlessScaleError as error:
        if problem.encoder.groups:
            raise NoEstimateError(str(error), error.columns) from None
        return None  # "auto" promises a finite answer


def _can_integrate(problem: Problem, terms: Sequence[LearnedTerm]) -> bool:
    family, groups = problem.family, [term for term in terms if isinstance(term, GroupCovariance)]
    if not groups or family.is_quadratic or family.couples_rows:
        return False
    if not family.has_likelihood and problem.encoder.groups:
        remedy = "family='negative_binomial'"
        if family.has_trials:
            remedy = "family='binomial', with a further term (1 | row) for a column that numbers the rows"
        raise InputError(
            f"A grouped term needs a likelihood to integrate, and the {family.name} family has none. Use {remedy}."
        )
    count = problem.basis.size - sum(len(term.places) for term in groups)
    return family.has_likelihood and count <= _MOST_COEFFICIENTS and count * problem.basis.size <= _MOST_CELLS


def _fitted(problem: Problem, marginal: Marginal, logs: Array, noise: Noise) -> Fitted:
    groups = [term for term in marginal.terms if isinstance(term, GroupCovariance)]
    check_levels_vary(problem, groups)
    # Without the levels, the fit has the same dependent columns and the same separation.
    others, count = marginal.terms[len(groups) :], sum(len(term.names) for term in groups)
    penalty = (
        Marginal(others, stated=marginal.stated).posterior(Posterior(problem, marginal.stated), logs[count:]).penalty
    )
    for term in groups:
        penalty = penalty.plus(
            term.places, Ridge(np.full(len(term.places), problem.totals.weight * problem.typical_curvature))
        )
    alone = without_levels(problem, groups)
    estimated = tuple(name for name in noise.estimated if name in problem.family.limits)
    first = fit_stated(alone if alone.basis.size else problem, penalty, noise._replace(estimated=estimated))
    if first.is_exact:
        raise NoEstimateError(
            "The fit is exact without the groups, so nothing is left for them. Drop the grouped terms."
        )
    start = replace(first.solution.problem.only(None), kind=problem.kind, by_root=False)
    start = start.with_family(first.held_family) if first.noise.freed else start
    constants = Constants(start, noise, first.solution.posterior.dispersion)
    values = first.solution.values[: start.basis.size]
    search = _Search(groups, others, marginal.stated, constants, start.basis.from_user(values), logs)
    try:
        search.run()
        if search.states_kinks():
            search.run()
        return search.fitted()
    except StalledError as stalled:
        names = [name for term in marginal.terms for name in term.names]
        raise ConvergenceError(
            f"The greatest marginal likelihood was not reached. {stalled} The data may not bound {listed(names, 4)}, "
            f"or the family's own spread beside them. Drop a grouped term, or pass a prior on its scale, such as "
            f"prior={{{names[0]!r}: mp.Gamma(2, 2)}}."
        ) from None


@dataclass(eq=False)
class _Search:
    """Its state is where the last descent ended. `beta` has all the coordinates of the constants' problem."""

    groups: list[GroupCovariance]
    learned: Sequence[LearnedTerm]
    stated: Penalty
    constants: Constants
    beta: Array
    logs: Array
    integrator: Integrator | None = None

    @property
    def n_scales(self) -> int:
        return sum(len(term.names) for term in self.groups)

    def states_kinks(self) -> bool:
        """Gives each automatic Laplace prior the variance of the best normal one, if there is any."""
        kept, logs = list[LearnedTerm](), [self.logs[: self.n_scales]]
        for term, own in Scales(self.learned).by_term(self.logs[self.n_scales :]):
            if isinstance(term, Pool) and term.law == "laplace":
                self.stated = term.with_variance(self.stated, own)
            else:
                kept, logs = [*kept, term], [*logs, own]
        is_changed, self.learned, self.logs = len(kept) < len(self.learned), kept, np.concatenate(logs)
        return is_changed

    def run(self) -> None:
        """A parameter that has a limit stays there only if the likelihood falls on the way in."""
        name = self.constants.name
        if name is None:
            return self._descend(frees_held=False)
        if not self.constants.problem.family.is_at_limit(name):
            try:
                return self._descend(frees_held=True, is_watched=True)
            except LimitError as astray:
                self.constants = self.constants.holding(astray.limit)
        self._descend(frees_held=False)
        if (inside := self._better_inside()) is not None:
            self.constants = inside
            self._descend(frees_held=True)
        return None

    def _prepared(self, constants: Constants, frees_held: bool) -> tuple[Integrator, Array]:
        problem, values, dispersion = constants.freed(frees_held)
        levels, earlier = Levels(problem, self.groups, dispersion), self.integrator
        if levels.is_one_effect:
            integrator: Integrator = Quadrature(levels, earlier if isinstance(earlier, Quadrature) else None)
        else:
            start = np.zeros(problem.basis.size)
            if isinstance(earlier, Laplace):
                start[: len(self.beta)] = earlier.latest()[: len(self.beta)]
            integrator = Laplace(levels, start)
        return integrator, np.append(self.beta, values)[levels.fixed]

    def _descend(self, frees_held: bool, is_watched: bool = False) -> None:
        self.integrator, start = self._prepared(self.constants, frees_held)
        levels, size = self.integrator.levels, len(self.beta)
        family, added = levels.problem.family, levels.problem.basis.size - size

        def moved(coefficients: Array, logs: Array) -> None:
            self.beta[levels.fixed[: len(start) - added]] = coefficients[: len(start) - added]
            self.logs[: len(logs)] = logs
            self.constants = self.constants.at(family, coefficients[len(start) - added :])

        def watch(found: Expansion) -> None:
            check_sizes(levels, found.logs)
            try:
                if is_watched:
                    self.constants.watch(family, start[-1], found.coefficients[-1])
            except LimitError:
                moved(found.coefficients, found.logs)
                raise

        self.profile = Profile(self.integrator, self.stated.padded(added), self.learned, start, watch)
        self.optimum: Optimum[Profiled] = self.profile.optimum(self.logs.copy())
        self.coefficients = self.optimum.trial.coefficients_at(self.optimum.logs)
        moved(self.coefficients, self.optimum.logs)

    def _better_inside(self) -> Constants | None:
        """With the held parameter at the first trial value that is past its best; None if that is its limit."""
        found, integrator, earlier = None, None, None
        for value in self.constants.trial_values():
            constants = self.constants.holding(float(value))
            if integrator is None:
                integrator, coefficients = self._prepared(constants, frees_held=True)
            coefficients[-1] = place = constants.freed(True)[1][-1]
            outwards = np.sign(place if earlier is None else earlier - place)
            try:
                slope = integrator.at(coefficients, self.logs[: self.n_scales], PROMISED_NATS).gradient[
                    len(coefficients) - 1
                ]
            except StalledError:
                break
            if not slope * outwards > 0:
                return found and constants
            found, earlier = constants, place
        return found

    def fitted(self) -> Fitted:
        assert self.integrator is not None
        integrator, constants, size = self.integrator, self.constants, len(self.beta)
        mode, noise = integrator.mode(self.coefficients, self.logs[: self.n_scales]), constants.noise
        problem, stated = constants.problem, self.stated
        if constants.name and problem.family.shape and mode.problem.basis.size > size:  # it stays a constant
            problem, noise = constants.freed(True)[0], noise._replace(estimated=(), freed=noise.estimated)
            stated, size = stated.padded(1), size + 1
        if mode.problem.basis.turns:
            problem = replace(problem, basis=replace(problem.basis, turns=mode.problem.basis.turns))
        marginal = Marginal([*self.groups, *self.learned], stated=stated)
        posterior = marginal.posterior(Posterior(problem, stated, constants.dispersion), self.logs)
        iterate, step = mode.iterate, mode.step
        if size < mode.problem.basis.size:
            form = problem.strategy.exact_form(posterior.penalty)
            iterate, step = posterior.at(mode.beta[:size], form), Step(np.zeros(size), 0.0)
        posterior = replace(posterior, tilt=self._tilt(iterate, step))
        solution = Solution(Iterate(posterior, iterate.beta, iterate.sums, iterate.information, iterate.form), step)
        integral = Maximum(self.profile, self.optimum, self.coefficients, mode, solution)
        scales = LearnedScales(
            integral.with_errors(), solution, integrator.method, integral.loglik, integrated=integral.is_level
        )
        return Fitted(solution, noise, scales=scales, integral=integral)

    def _tilt(self, iterate: Iterate, step: Step) -> Array:
        """What integrating the levels out adds to the gradient of the loss in the other coordinates."""
        assert self.integrator is not None
        found, fixed, tilt = self.optimum.trial.expansion, self.integrator.levels.fixed, np.zeros(len(iterate.beta))
        move = np.append(self.coefficients - found.coefficients, self.optimum.change[: self.n_scales])
        given = (iterate.sums.gradient + iterate.information.product(step.direction)) / iterate.posterior.dispersion
        fixed = fixed[fixed < len(tilt)]
        tilt[fixed] = (found.gradient + found.curvature @ move)[: len(fixed)] - given[fixed]
        return tilt
