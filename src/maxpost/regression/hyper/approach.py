"""A start for the scales among many rows: a whole search on each Newton step's parabola, which takes no pass.

That is Gu's (1992) performance iteration. It takes the rows' curvatures as fixed, so the exact search still follows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

from maxpost.arrays import Array
from maxpost.priors.grouped import GroupCovariance
from maxpost.regression.hyper.marginal import Evaluation, Marginal
from maxpost.regression.hyper.scoring import Optimum
from maxpost.regression.hyper.search import rough_optimum
from maxpost.regression.model.information import Form
from maxpost.regression.model.likelihood import Sums
from maxpost.regression.model.posterior import DOUBTFUL_PIVOT, Iterate, Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start, sample_start
from maxpost.solvers.descent import StalledError

# With fewer rows in all, or for each coefficient, a pass costs little beside a trial's own algebra.
_MANY_ROWS, _ROWS_A_COEFFICIENT = 5000, 40
_MOST_PASSES = 6
# A parabola holds well enough for a first guess while its step gains under this many nats for a row of curvature 1.
_NEAR = 0.01
# In nats: of the search on a parabola, and the last parabola's gain.
_TOLERANCE, _LAST_GAIN = 1e-9, 3.0


class Start(NamedTuple):
    """What a fit of the same rows on fewer knots found.

    Attributes:
        logs: By the name of a scale; "" is the dispersion.
        values: The user's coefficients.
        is_guess: Whether a first guess is all that is wanted, if the rows are many.
        shift: Added to the usual first logs of the smooths.
    """

    logs: Mapping[str, float] = {}
    values: Array | None = None
    is_guess: bool = False
    shift: float = 0.0


NO_START = Start()


@dataclass(frozen=True, eq=False)
class _Parabola:
    """Stands in for a `Likelihood` near an iterate."""

    iterate: Iterate

    def sums(self, beta: Array, form: Form | None = None) -> Sums:
        known, step = self.iterate.sums, beta - self.iterate.beta
        product = self.iterate.information.product(step)
        rise = float((known.gradient + product / 2) @ step)
        return Sums(known.loss + rise, known.gradient + product, known.pearson + 2 * rise, known.information)


@dataclass(frozen=True, eq=False)
class _Expanded(Problem):
    likelihood: _Parabola = field(default=None, kw_only=True)  # type: ignore[assignment]


def approached(posterior: Posterior, marginal: Marginal, logs: Array, start: Start) -> Optimum[Evaluation] | None:
    """None where that would save nothing, or the parabolas mislead."""
    if not _is_worthwhile(posterior, marginal):
        return None
    problem, posterior = posterior.problem, marginal.posterior(posterior, logs)
    if start.values is None:
        beta = sample_start(posterior, baseline_start(problem, posterior.penalty), exact=True)
    else:
        beta = problem.basis.from_user(start.values)
    iterate, own = posterior.at(beta, posterior.observed_form), {each.name for each in fields(Problem)}
    for _ in range(_MOST_PASSES):
        if not iterate.factor.least_pivot > DOUBTFUL_PIVOT:
            return None
        expanded = _Expanded(**{name: getattr(problem, name) for name in own}, likelihood=_Parabola(iterate))
        first = replace(iterate.posterior, problem=expanded).at(iterate.beta, iterate.form)
        try:
            found = rough_optimum(marginal, Solution(first, first.step()), logs, _TOLERANCE)
        except StalledError:
            return None
        logs, mode = found.logs, found.trial.solution
        step = mode.beta - iterate.beta
        gain = float(step @ iterate.information.product(step)) / 2
        if start.is_guess and gain < _NEAR * problem.totals.weight * problem.typical_curvature:
            return found
        if gain < _LAST_GAIN * mode.posterior.dispersion:
            return found
        before = mode.posterior.at(iterate.beta, iterate.form).value
        iterate = replace(mode.posterior, problem=problem).at(mode.beta, iterate.form)
        if not iterate.value < before:
            return None
    return None


def _is_worthwhile(posterior: Posterior, marginal: Marginal) -> bool:
    problem, family = posterior.problem, posterior.problem.family
    is_many = problem.source.costly or problem.totals.rows > max(_MANY_ROWS, _ROWS_A_COEFFICIENT * problem.basis.size)
    if not (is_many and problem.encoder.curves and marginal.stated.is_normal):
        return False
    is_plain = family.is_convex and not (family.is_quadratic or family.has_full_curvature)
    is_grouped = any(isinstance(term, GroupCovariance) for term in marginal.terms)
    return is_plain and not is_grouped and posterior.observed_form.kind == "dense"
