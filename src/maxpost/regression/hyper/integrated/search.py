"""The descents that lead to the greatest marginal likelihood, with a family's parameters inside or at their limits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from maxpost.arrays import Array
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.fitted import Fitted
from maxpost.regression.hyper.integrated.constants import Constants
from maxpost.regression.hyper.integrated.existence import check_sizes, check_spread
from maxpost.regression.hyper.integrated.expansion import Expansion, Integrator
from maxpost.regression.hyper.integrated.laplace import Laplace
from maxpost.regression.hyper.integrated.levels import Levels
from maxpost.regression.hyper.integrated.maximum import Maximum
from maxpost.regression.hyper.integrated.profile import Profile, Profiled
from maxpost.regression.hyper.integrated.quadrature import Quadrature, UnresolvedError
from maxpost.regression.hyper.marginal import Marginal
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.hyper.scale_errors import LearnedScales
from maxpost.regression.hyper.scales import Scales
from maxpost.regression.hyper.scoring import Optimum
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.solve.limits import at_ends, moves_far
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import PROMISED_NATS, StalledError, Step

# In the logarithm of a variance, for a second start.
_NARROWER = 8.0


class LimitError(Exception):
    """The last constant seems to be running to this `limit`."""

    def __init__(self, limit: float) -> None:
        self.limit = limit


@dataclass(eq=False)
class Search:
    """Its state is where the last descent ended. `beta` has all the coordinates of the constants' problem.

    `is_expected` puts Laplace's approximation on the expected information.
    """

    groups: list[GroupCovariance]
    learned: Sequence[LearnedTerm]
    stated: Penalty
    constants: Constants
    beta: Array
    logs: Array
    integrator: Integrator | None = None
    is_expected: bool = False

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
        if name is not None and not self.constants.problem.family.is_at_limit(name):
            try:
                self._settle(frees_held=True, is_watched=True)
                return
            except LimitError as astray:
                self.constants = self.constants.holding(astray.limit)
        self._settle(frees_held=False)
        if name is not None and (inside := self._better_inside()) is not None:
            self.constants = inside
            self._settle(frees_held=True)

    def _settle(self, *, frees_held: bool, is_watched: bool = False) -> None:
        """Descend, and hold whatever runs to an end at which a further formula's part of the law is a simpler one."""
        self._descend(frees_held, is_watched)
        if self.constants.problem.encoder.submodels and self._is_running:
            solution, problem = self.fitted().solution, self.constants.problem
            basis, beta = at_ends(solution.posterior, solution.beta)
            if len(basis.frozen) > len(problem.basis.frozen):
                basis = replace(problem.basis, frozen=basis.frozen, endless=basis.endless)
                self.constants = replace(self.constants, problem=replace(problem, basis=basis))
                self.beta = beta[: len(self.beta)].copy()
                self._descend(frees_held, is_watched)

    @property
    def _is_running(self) -> bool:
        solution = self.optimum.trial.solution
        return moves_far(solution.problem, solution.step.direction)

    def _prepared(self, constants: Constants, frees_held: bool) -> tuple[Integrator, Array]:
        problem, values, dispersion = constants.freed(frees_held)
        levels, earlier = Levels(problem, self.groups, dispersion), self.integrator
        if levels.is_one_effect and not isinstance(earlier, Laplace):
            integrator: Integrator = Quadrature(levels, earlier if isinstance(earlier, Quadrature) else None)
        else:
            start = np.zeros(problem.basis.size)
            if isinstance(earlier, Laplace):
                start[: len(self.beta)] = earlier.latest()[: len(self.beta)]
            integrator = Laplace(levels, start, is_expected=self.is_expected)
        return integrator, np.append(self.beta, values)[levels.fixed]

    def _descend(self, frees_held: bool, is_watched: bool) -> None:
        self.integrator, start = self._prepared(self.constants, frees_held)
        levels, family = self.integrator.levels, self.integrator.levels.problem.family
        added = levels.problem.basis.size - len(self.beta)
        own = len(start) - added

        def moved(coefficients: Array, logs: Array) -> None:
            self.beta[levels.fixed[:own]], self.logs[: len(logs)] = coefficients[:own], logs
            self.constants = self.constants.at(family, coefficients[own:])

        def watch(found: Expansion) -> None:
            check_sizes(levels, found.logs)
            check_spread(levels, start, found.coefficients)
            if is_watched and (limit := self.constants.limit_near(family, start[-1], found.coefficients[-1])):
                moved(found.coefficients, found.logs)
                raise LimitError(limit)

        self.profile = Profile(self.integrator, self.stated.padded(added), self.learned, start, watch)
        try:
            self.optimum: Optimum[Profiled] = self.profile.optimum(self.logs.copy())
        except UnresolvedError as unresolved:
            if not family.has_edge:
                if (last := self.profile.last) is not None:
                    check_sizes(levels, last.logs, is_stuck=True)
                raise StalledError(str(unresolved)) from None
            # A normal effect can take the mean out of its range, so there is no integral but near the mode.
            self.integrator = Laplace(levels, np.zeros(levels.problem.basis.size))
            return self._descend(frees_held, is_watched)
        if family.has_edge and not self.learned:
            self._try_narrow(start, watch)
        self.coefficients = self.optimum.trial.coefficients_at(self.optimum.logs)
        return moved(self.coefficients, self.optimum.logs)

    def _try_narrow(self, start: Array, watch: Callable[[Expansion], None]) -> None:
        """The rows near an edge can give the likelihood a second maximum, at wider scales than its best."""
        first, integrator = self.profile, self.profile.integrator
        other = Profile(integrator, first.others.stated, (), start, watch)
        with suppress(StalledError, UnresolvedError):
            found = other.optimum(self.logs - _NARROWER * (other.scales.is_variance & ~other.scales.is_held))
            if found.trial.value < self.optimum.trial.value - PROMISED_NATS:
                self.profile, self.optimum = other, found
        integrator.accept(self.optimum.trial.expansion)

    def _better_inside(self) -> Constants | None:
        """With the held parameter at the first trial value that is past its best; None if that is its limit."""
        trials = [self.constants.holding(value) for value in self.constants.trial_values().tolist()]
        places = [each.freed(True)[1][-1] for each in trials]
        (integrator, coefficients), found = self._prepared(trials[0], frees_held=True), None
        for constants, coefficients[-1] in zip(trials, places, strict=True):
            try:
                gradient = integrator.at(coefficients, self.logs[: self.n_scales], PROMISED_NATS).gradient
            except (StalledError, UnresolvedError):
                break
            if not gradient[len(coefficients) - 1] * (places[0] - places[1]) > 0:
                return found and constants
            found = constants
        return found

    def fitted(self) -> Fitted:
        assert self.integrator is not None
        integrator, constants, size = self.integrator, self.constants, len(self.beta)
        # Derivatives are along the trial's axes. The last step turns those, which swamps an axis that has no variance.
        logs = self.optimum.trial.logs if self.optimum.scales.matrices else self.logs
        mode, noise = integrator.mode(self.coefficients, logs[: self.n_scales]), constants.noise
        problem, stated = constants.problem, self.stated
        if constants.name and problem.family.shape and mode.problem.basis.size > size:  # it stays a constant
            problem, noise = constants.freed(True)[0], noise._replace(estimated=(), freed=noise.estimated)
            stated, size = stated.padded(1), size + 1
        if turns := integrator.levels.turns(mode):
            problem = replace(problem, basis=replace(problem.basis, turns=turns))
        marginal = Marginal([*self.groups, *self.learned], stated=stated)
        posterior = marginal.posterior(Posterior(problem, stated, constants.dispersion), logs)
        iterate, step = mode.iterate, mode.step
        if size < mode.problem.basis.size:
            form = problem.strategy.exact_form(posterior.penalty)
            iterate, step = posterior.at(mode.beta[:size], form), Step(np.zeros(size), 0.0)
        posterior = replace(posterior, tilt=self._tilt(iterate, step))
        solution = Solution(Iterate(posterior, iterate.beta, iterate.sums, iterate.information, iterate.form), step)
        integral = Maximum(self.profile, self.optimum, self.coefficients, mode, solution)
        scales = LearnedScales(
            integral.with_errors(),
            solution,
            integrator.method,
            integral.loglik,
            is_open=integral.is_open,
            integrated=integral.is_level,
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
