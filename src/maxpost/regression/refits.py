"""The fit's rows under other priors: for profiles, the prior's effect, and its conflict with the data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from maxpost.arrays import Array, BoolArray
from maxpost.errors import ChangedDataError, Error
from maxpost.estimate.conflict import WARNING_LEVEL, conflict_pvalue
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.families import NegativeBinomial, Poisson
from maxpost.priors.penalty import Penalty
from maxpost.regression.fitted import Fitted, fit_stated
from maxpost.regression.kernel import same_span
from maxpost.regression.optimum import lowest_point
from maxpost.regression.posterior import Place, Posterior
from maxpost.regression.problem import Problem, arithmetic
from maxpost.regression.solving import Solution, solve
from maxpost.regression.uncertainty import in_user_terms, model_root
from maxpost.solvers.descent import Point, StalledError, minimise, newton_step

# With this many rows a column the likelihood is quadratic enough to screen for conflict, and to measure it.
_NEARLY_QUADRATIC_ROWS, _EXACTLY_QUADRATIC_ROWS = 200, 20_000
_AMPLE_ROWS = 15
# In multiplications for one dense curvature.
_AFFORDABLE_REFIT = 1e8


@dataclass(frozen=True, eq=False)
class Refits:
    """The `Live` side of a regression. `stated` marks the coefficients under a prior that was not learned."""

    fitted: Fitted
    stated: BoolArray

    @property
    def solution(self) -> Solution:
        return self.fitted.solution

    @property
    def penalty(self) -> Penalty:
        return self.solution.posterior.penalty

    @contextmanager
    def revisiting(self) -> Iterator[None]:
        with arithmetic(self._whole.totals.rows, len(self.solution.values)):
            self._check_unchanged()
            yield

    def _check_unchanged(self) -> None:
        """A large fit keeps the user's own arrays, and not a copy."""
        place = self.solution.place
        problem = place.posterior.problem
        if problem.is_small or problem.source.costly:
            return
        loss = replace(problem).likelihood.sums(place.theta).loss
        if not abs(loss - place.sums.loss) <= 1e-9 * abs(loss) + 100 * place.noise() * place.posterior.dispersion:
            raise ChangedDataError(
                "The data have been changed in place since the fit, and this result still needs them. "
                "Ask for it before you change them, or fit a copy."
            )

    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        with self.revisiting():
            return self._least(penalty, start)

    def unaided(self) -> tuple[Array, Array]:
        with self.revisiting():
            return self._unaided()

    def _least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        if penalty.is_flat and not self.penalty.is_flat:
            return start, self._unstated.value  # only the value is of use without the prior
        posterior = replace(self.solution.posterior, problem=self._whole, penalty=penalty, vetted=True)
        try:
            found = solve(posterior, self._whole.basis.from_user(np.nan_to_num(start)))
        except StalledError as stalled:
            if stalled.x is None or len(stalled.x) != self._whole.basis.size:
                raise
            # Held by the edge of a prior or of the mean's range.
            return self._whole.basis.to_user(stalled.x), posterior.at(stalled.x, None).value
        return found.values, found.value

    def _unaided(self) -> tuple[Array, Array]:
        size, problem = len(self.solution.values), self._levelled(self.penalty.covered)
        nothing = np.full(size, np.nan), np.full(size, np.nan)
        if size > MAX_DENSE_PARAMETERS or problem.basis.width > problem.totals.rows:
            return nothing
        if self.fitted.noise.estimates_theta and isinstance(problem.family, NegativeBinomial):
            problem = replace(problem, family=Poisson(problem.family.link))
        try:
            flat = fit_stated(problem, Penalty.flat(size), self.fitted.noise, exact=True)
        except Error:
            return nothing
        solution = flat.solution
        values, se = (
            solution.values.copy(),
            in_user_terms(solution, model_root(solution)).se * (np.nan if flat.is_exact else 1),
        )
        # A coefficient that the data can trade against an aliased one has no estimate of its own.
        basis, vectors = solution.problem.basis, solution.problem.null_vectors
        if vectors is not None:
            tangled = np.asarray(vectors[:, ~np.isin(basis.aliased, self._whole.basis.aliased)].any(axis=1))
            tangled[basis.aliased] = True
            values[np.tile(tangled, basis.sets)] = se[np.tile(tangled, basis.sets)] = np.nan
        return values, se

    def identified(self, covered: BoolArray) -> int:
        return self._unstated.problem.basis.n_free - self._other_coordinates(covered & self.stated)

    @property
    def can_test(self) -> bool:
        """Whether the fit without the stated prior is within reach."""
        return (~self._learned).sum() <= MAX_DENSE_PARAMETERS and not self.fitted.is_exact

    def conflict(self) -> float:
        if not self.can_test:
            return np.nan
        if (
            self.solution.problem.source.costly
            and not self._learned.any()
            and self._is_quadratic(_EXACTLY_QUADRATIC_ROWS)
        ):
            return self._approximate_conflict(self._quadratic_conflict[1])
        return conflict_pvalue(self, self.solution.values)

    def suspected_conflict(self) -> float | None:
        """Without a refit: the p-value if it is surely negligible, 1 if it is surely no alarm, else None."""
        if not self.can_test:
            return 1.0
        problem = self._whole
        if self._learned.any() or (problem.is_small and self._flat_factor_is_singular()):
            return None
        fall, is_sure = self._quadratic_conflict[1], self._is_quadratic(_NEARLY_QUADRATIC_ROWS)
        most = fall * (1.2 if is_sure else 3 if self.is_calibrated else 10)
        if problem.family.has_trials and not self.is_calibrated:
            most = self.solution.loss  # near separation, all of it can go
        if (
            problem.totals.rows * problem.basis.size**2 > _AFFORDABLE_REFIT
            and problem.basis.width < problem.totals.rows
        ):
            most = min(most, 1.5 * fall)  # a doubt is not worth many times the fit's own time
        if self._approximate_conflict(most) > 2 * WARNING_LEVEL:
            return 1.0
        mildest = self._approximate_conflict(0.8 * fall)
        return mildest if is_sure and mildest < 1e-12 and not self._flat_factor_is_singular() else None

    @property
    def is_calibrated(self) -> bool:
        """Whether there are enough events a coefficient for the conflict's χ² law to hold."""
        return self._is_quadratic(_AMPLE_ROWS)

    @cached_property
    def _whole(self) -> Problem:
        problem = self.solution.problem
        return problem if problem.basis.columns is None else problem.only(None)

    @property
    def _learned(self) -> BoolArray:
        return self.penalty.covered & ~self.stated

    def _levelled(self, released: BoolArray) -> Problem:
        """The problem as it must be once these coefficients lose their prior."""
        basis = self._whole.basis
        flat = (released | ~self.penalty.covered).reshape(basis.sets, -1).all(axis=0) & self._whole.family.is_blind
        return replace(self._whole, basis=replace(basis, levelled=np.flatnonzero(flat)))

    @cached_property
    def _unstated(self) -> Solution:
        """The fit without the stated prior. A learned one is part of the model, and stays."""
        penalty, kept, problem = self.penalty, self._learned, self._levelled(self.stated)
        if not kept.any() and (narrow := same_span(problem)) is not None:
            flat = Penalty.flat(narrow.basis.size)
            return lowest_point(Posterior(narrow, flat, self.solution.posterior.dispersion))
        learned = Penalty(kept * penalty.centre, kept * penalty.precision, kept * penalty.rate).as_normal_scores()
        return lowest_point(Posterior(problem, learned, self.solution.posterior.dispersion))

    def _other_coordinates(self, covered: BoolArray) -> int:
        free = self._whole.basis.free
        return int((~covered if free is None else ~covered & free).sum())

    def _is_quadratic(self, rows_a_column: int) -> bool:
        problem = self._whole
        events = problem.totals.rows * (1 if problem.family.has_dispersion else min(4 * problem.typical_curvature, 1))
        return problem.family.is_quadratic or events >= rows_a_column * problem.basis.width

    def _flat_factor_is_singular(self) -> bool:
        """Then the degrees of freedom are fewer than the coefficients, and only a refit counts them."""
        place, basis = (
            self.solution.place,
            self._levelled(self.stated).basis.only(self.solution.problem.basis.columns),
        )
        return basis.n_columns < self._whole.totals.rows and place.information.factor(basis.free).least_pivot < 1e-9

    def _approximate_conflict(self, fall: float) -> float:
        """With a quadratic likelihood, which falls that far from the fit to its own optimum."""
        problem, with_prior = self._whole, self._quadratic_conflict[0]
        rank = min(problem.basis.width, problem.totals.rows) * (problem.basis.sets - problem.family.is_blind)
        freedom = rank - self._other_coordinates(self.penalty.covered)
        unseen = max(freedom - self.solution.problem.basis.size, 0)  # columns outside a working set
        return float(chdtrc(freedom, 2 * max(with_prior + fall, 0) + unseen)) if freedom > 0 else 1.0

    @cached_property
    def _quadratic_conflict(self) -> tuple[float, float]:
        """The least penalised objective, and minus the least loss, both measured from the fit's own loss."""
        solution = self.solution
        place = solution.measured if solution.guide and solution.guide.is_patchy else solution.place
        basis = solution.problem.basis
        information = place.information.plus(1 / place.posterior.dispersion, None)
        slope = place.sums.gradient / place.posterior.dispersion
        fall = newton_step(
            slope, information.factor(self._levelled(self.stated).basis.only(basis.columns).free).solve
        ).gap
        scored = replace(place.posterior, penalty=self.penalty.as_normal_scores())
        if scored.penalty is self.penalty:
            return self.penalty.value(self.solution.values), fall

        def objective(theta: Array) -> Point:
            bend = information.product(theta - place.theta)
            change = float((slope + bend / 2) @ (theta - place.theta))
            sums = place.sums._replace(loss=change, gradient=slope + bend)
            model = Place(replace(scored, dispersion=1), theta, sums, information, None)
            return Point(model.value, model.step)

        try:
            return minimise(objective, place.theta, tolerance=1e-6).value, fall
        except StalledError:
            return objective(place.theta).value, fall
