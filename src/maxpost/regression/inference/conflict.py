"""Could these rows have come from this prior? The χ² test, and its law where events are too few for that."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import log

import numpy as np
from scipy.special import chdtrc

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError, Error, InputError, NoEstimateError
from maxpost.estimate.conflict import DOUBT, WARNING_LEVEL, conflict_pvalue
from maxpost.families.joint import JointFamily
from maxpost.regression.checks.censoring import events_for_sigma, lacks_events
from maxpost.regression.inference.refits import Refits
from maxpost.regression.inference.simulation import fits_of_prior_draws
from maxpost.regression.model.costs import MANY_LEVELS
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import Point, StalledError, Step, minimise, newton_step

# With this many rows a column the likelihood is quadratic enough to screen for conflict, and to measure it.
_NEARLY_QUADRATIC_ROWS, _EXACTLY_QUADRATIC_ROWS = 200, 20_000
_AMPLE_ROWS = 15
# In multiplications for one dense curvature.
_AFFORDABLE_REFIT, _AFFORDABLE_DRAWS = 1e8, 2e10
# The likelihood ratio is too large by about 1.5·p/events of itself, and its χ² law has a relative sd of √(2/p).
# With this many events times p^1.5, that is a tenth of the sd.
_AMPLE_EVENTS = 10
# A Cox model has no law to draw from. By simulation, its statistic is too large by up to the first number times
# p/events of itself. That holds well enough while p^1.5/events is under the second.
_COUPLED_INFLATION, _MOST_INFLATED = 0.7, 3
# Draws stop once this many reach the statistic. So many of the largest also give the slope of the tail.
_EXCEEDANCES = 10
_FEWEST_DRAWS, _MOST_DRAWS = 30, 100
_MOST_SIMULATED_CELLS = 2_000_000
# No draws would change the verdict on a p-value as clear as these.
_CLEAR, _HOPELESS = 0.99, 1e-9


@dataclass(frozen=True, eq=False)
class Conflict:
    """Clusters add `excess` to the statistic's mean, and it is scaled back by that (Rao and Scott 1981)."""

    refits: Refits
    excess: float = 0.0

    @property
    def can_test(self) -> bool:
        """Whether the fit without the stated prior is within reach."""
        refits = self.refits
        if self.has_too_few_rows:
            return False
        return refits.can_release(refits.stated) and refits.penalty.has_normal_scores and not refits.fitted.is_exact

    @property
    def has_too_few_rows(self) -> bool:
        """Whether the fit without the prior would lose its scale, or lie too far from the χ² law."""
        return lacks_events(self.refits.whole, self._rows_for_the_scale) or self._has_too_few_compared

    @property
    def _rows_for_the_scale(self) -> float:
        """Infinite unless a scale is among the coefficients, and so is estimated with no allowance for the others."""
        problem = self.refits.whole
        has_modes = isinstance(problem.family, JointFamily) and problem.family.has_modes
        return problem.totals.n if has_modes else events_for_sigma(problem)

    def pvalue(self) -> float:
        try:
            return self._pvalue() if self.can_test else np.nan
        except InputError:  # without the prior, too many columns are too nearly dependent
            return np.nan
        except (ConvergenceError, NoEstimateError):
            if not self.refits.whole.family.has_full_curvature:
                raise
            return np.nan  # without it a scale runs to an end

    def _pvalue(self) -> float:
        refits = self.refits
        if refits.learned.any():
            return conflict_pvalue(refits, refits.solution.values, self._tail)
        if refits.whole.source.costly and self._is_quadratic(_EXACTLY_QUADRATIC_ROWS):
            return self._score_pvalue(self._whole_score)
        if refits.whole.basis.size > MANY_LEVELS and self._least_pvalue > DOUBT:
            return self._least_pvalue  # the fit without the prior would be separated, and take a hundred steps
        pvalue = conflict_pvalue(refits, refits.solution.values, self._tail)
        # Near separation the fit without the prior gains far more than χ² allows for.
        return max(pvalue, self._calibrated()) if pvalue < _CLEAR and self._has_few_events else pvalue

    def suspected(self) -> float | None:
        """Without a refit: the p-value if it is surely negligible, 1 if it is surely no alarm, else None."""
        if not self.can_test:
            return 1.0
        problem, is_ample = self.refits.whole, self._is_quadratic(_AMPLE_ROWS)
        if self.refits.learned.any() or (problem.is_small and self._flat_factor_is_singular()):
            return None
        fall, is_sure = self._score.fall, self._is_quadratic(_NEARLY_QUADRATIC_ROWS)
        most = fall * (1.2 if is_sure else 3 if is_ample else 10)
        if self._has_outcomes and not is_ample:
            most = self.refits.solution.loss  # near separation, all of it can go
        if (
            problem.totals.rows * problem.basis.size**2 > _AFFORDABLE_REFIT
            and problem.basis.width < problem.totals.rows
        ):
            most = min(most, 1.5 * fall)  # a doubt is not worth many times the fit's own time
        if self._score_pvalue(self._score, most) > 2 * WARNING_LEVEL or self._least_pvalue > 2 * WARNING_LEVEL:
            return 1.0
        mildest = self._score_pvalue(self._score, 0.8 * fall, each_unseen=0)
        if not mildest < 1e-12 or self._flat_factor_is_singular():
            return None
        # With fewer rows, one pass shows whether the quadratic model's fall is really there.
        return mildest if is_sure or (is_ample and self._score.measured_fall() >= 0.8 * fall) else None

    def _tail(self, df: float, statistic: float) -> float:
        bartlett = 1 - (self.refits.whole.basis.size - df / 2) / self._rows_for_the_scale
        if self._is_inflated:
            bartlett = 1 / (1 + _COUPLED_INFLATION * df / float(self.refits.whole.totals.y))
        return float(chdtrc(df, bartlett * statistic / (1 + max(self.excess, 0) / df)))

    @property
    def _is_inflated(self) -> bool:
        return self.refits.whole.family.couples_rows and not self.refits.whole.whole_batch.sets.are_small

    @property
    def _has_too_few_compared(self) -> bool:
        size = int(self.refits.stated.sum())
        return self._is_inflated and bool(self.refits.whole.totals.y < max(2 * size, size**1.5 / _MOST_INFLATED))

    @property
    def _has_few_events(self) -> bool:
        problem = self.refits.whole
        if problem.family.has_full_curvature:  # its responses need not be events, and cannot be drawn
            return False
        # A binary row holds as much as one event when it is as likely as not: one bit.
        events = self.refits.solution.loss / log(2) if self._has_outcomes else float(problem.totals.y)
        return not problem.family.has_dispersion and events < _AMPLE_EVENTS * problem.basis.size**1.5

    @property
    def _has_outcomes(self) -> bool:
        """Whether each trial ends in one of a few classes."""
        return self.refits.whole.family.has_trials or self.refits.whole.family.has_cuts

    @property
    def _n_draws(self) -> int:
        """How many data sets there is time to draw from the prior and fit; 0 if too few to be of use."""
        problem = self.refits.whole
        if problem.family.couples_rows:  # it has no law from which to draw responses
            return 0
        cells = problem.totals.rows * problem.basis.size
        most = min(int(_AFFORDABLE_DRAWS / (20 * cells * problem.basis.size)), _MOST_DRAWS)
        return 0 if most < _FEWEST_DRAWS or cells > _MOST_SIMULATED_CELLS or problem.source.costly else most

    @property
    def _least_pvalue(self) -> float:
        """What no refit could lower, where the score statistic's χ² tail stands in for draws."""
        return self._score_pvalue(self._whole_score) if not self._n_draws and self._has_few_events else 0.0

    def _calibrated(self) -> float:
        """The score statistic, which is finite under separation, among those of data drawn from the prior.

        It is a sequential Monte Carlo test (Besag and Clifford 1991), with an exponential tail beyond the draws.
        Where draws would take too long, its χ² tail stands, which errs on the side of no alarm.
        """
        problem, by_chi2 = self.refits.whole, self._score_pvalue(self._whole_score)
        if by_chi2 < _HOPELESS or not self._n_draws:
            return by_chi2
        own, drawn = self._whole_score.statistic, []
        for solution in fits_of_prior_draws(self.refits.solution, problem, self._n_draws):
            try:
                drawn.append(_Score(self.refits, solution).statistic)
            except Error:
                continue
            if np.count_nonzero(np.array(drawn) >= own - 1e-6) == _EXCEEDANCES:
                return _EXCEEDANCES / len(drawn)
        if len(drawn) <= _EXCEEDANCES:
            return by_chi2
        threshold, *largest = np.sort(drawn)[-_EXCEEDANCES - 1 :]
        excess = (own - threshold) / max(float(np.sum(largest - threshold)), 1e-6)
        return float((_EXCEEDANCES + 1) / (len(drawn) + 1) * (1 + max(excess, 0)) ** -_EXCEEDANCES)

    @cached_property
    def _score(self) -> "_Score":
        return _Score(self.refits, self.refits.solution)

    @cached_property
    def _whole_score(self) -> "_Score":
        """A working set holds the columns with the greatest scores, so its statistic only bounds that of them all.
        And with few rows a column, the statistic has its χ² mean only under the expected information.
        """
        refits, whole = self.refits, self.refits.whole
        is_observed = whole.family.has_cuts or not whole.family.is_canonical
        is_informed = is_observed and self._has_few_events and not self._n_draws
        if refits.solution.problem is whole and not is_informed:
            return self._score
        form = whole.strategy.form(refits.penalty.as_normal_scores())
        beta = whole.basis.from_user(refits.solution.values)
        if is_informed:
            whole, form = whole.with_family(whole.family.with_information()), form._replace(observed=False)
        iterate = replace(refits.solution.posterior, problem=whole).at(beta, form)
        return _Score(refits, Solution(iterate, Step(0 * beta, 0.0)))

    def _is_quadratic(self, rows_a_column: int) -> bool:
        problem = self.refits.whole
        events = problem.totals.rows * (1 if problem.family.has_dispersion else min(4 * problem.typical_curvature, 1))
        return problem.family.is_quadratic or events >= rows_a_column * problem.basis.width

    def _flat_factor_is_singular(self) -> bool:
        """Then the degrees of freedom are fewer than the coefficients, and only a refit counts them."""
        refits = self.refits
        basis = refits.sum_to_zero(refits.stated).basis.only(refits.solution.problem.basis.columns)
        information = refits.solution.iterate.information
        return basis.n_columns < refits.whole.totals.rows and information.factor(basis.free).least_pivot < 1e-9

    def _score_pvalue(self, score: "_Score", fall: float | None = None, each_unseen: float = 1.0) -> float:
        """With a quadratic likelihood, which falls that far from the fit to its own optimum.

        A column outside a working set adds `each_unseen`. It was left out for its small score, so that is under 1.
        """
        refits, problem = self.refits, self.refits.whole
        layout = problem.basis.coefficients
        ranks = [min(own.stop - own.start, problem.totals.rows) for own in layout.slices]
        rank = sum(ranks[problem.family.is_shift_invariant :]) - layout.has_cuts
        df = rank - refits.other_coordinates(refits.penalty.covered) - refits.penalty.nullity
        unseen, fall = max(df - score.size, 0), score.fall if fall is None else fall
        return self._tail(df, 2 * max(score.with_prior + fall, 0) + each_unseen * unseen) if df > 0 else 1.0


class _Score:
    """The test on the likelihood's quadratic model: the least penalised objective `with_prior`, and the `fall` to
    the least loss, both measured from the fit's own loss.
    """

    def __init__(self, refits: Refits, solution: Solution) -> None:
        self.size = solution.problem.basis.size
        iterate = (
            solution.measured if solution.preconditioner and solution.preconditioner.is_patchy else solution.iterate
        )
        self._iterate, self._information = iterate, iterate.information.plus(1 / iterate.posterior.dispersion, None)
        self._slope = iterate.sums.gradient / iterate.posterior.dispersion
        free = refits.sum_to_zero(refits.stated).basis.only(solution.problem.basis.columns).free
        self._step, self.fall = newton_step(self._slope, self._information.factor(free).solve)
        self.with_prior = self._least_with_prior(solution)
        self.statistic = 2 * (self.with_prior + self.fall)

    def measured_fall(self) -> float:
        """Of the loss itself, over the model's step. The fall to the least loss is no smaller."""
        iterate = self._iterate
        there = iterate.posterior.problem.likelihood.sums(iterate.beta + self._step)
        return (iterate.sums.loss - there.loss) / iterate.posterior.dispersion

    def _least_with_prior(self, solution: Solution) -> float:
        iterate, penalty = self._iterate, solution.posterior.penalty
        scored = replace(iterate.posterior, penalty=penalty.as_normal_scores(), dispersion=1)
        if scored.penalty is penalty:
            return penalty.value(solution.values)

        def objective(beta: Array) -> Point:
            product = self._information.product(beta - iterate.beta)
            change = float((self._slope + product / 2) @ (beta - iterate.beta))
            sums = iterate.sums._replace(loss=change, gradient=self._slope + product)
            model = Iterate(scored, beta, sums, self._information, None)
            return Point(model.value, model.step)

        try:
            return minimise(objective, iterate.beta, tolerance=1e-6).value
        except StalledError:
            return objective(iterate.beta).value
