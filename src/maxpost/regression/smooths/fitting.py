"""Fits with learned scales, on more knots each time until no basis binds."""

from collections.abc import Callable
from math import log

from maxpost.errors import ConvergenceError
from maxpost.formula.encoder import Learned
from maxpost.regression.hyper.approach import Start
from maxpost.regression.hyper.automatic import fit_automatic
from maxpost.regression.hyper.evidence import FIXED_POINT
from maxpost.regression.hyper.fitted import Chosen, Fitted
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise, PriorPlan
from maxpost.regression.smooths.growth import binding_note, carried, enlarged, wanted_sizes, warn_of_interpolation

Posed = tuple[Problem, PriorPlan, Noise]

# The usual start frees a third of the waves. With fewer rows for each wave than this, it is made stiffer.
_ROWS_A_WAVE = 2

_FAR_ROWS = (
    "Some rows are fitted almost perfectly, as a far value or separation allows. Laplace's approximation fails there, "
    f"so the strengths are those of {FIXED_POINT}."
)


def fit_growing(learned: Learned, posed: Posed, pose: Callable[[Learned], Posed]) -> tuple[Fitted, Chosen]:
    """Among many rows, first guesses settle the knots as far as they can."""
    fitted, chosen = fit_automatic(*posed, Start(is_guess=True, shift=_shift(posed[0])))
    while True:
        wanted, is_guess = wanted_sizes(fitted), bool(fitted.scales and fitted.scales.is_guess)
        larger = enlarged(learned, wanted, fitted)
        if larger is None and not is_guess:
            break
        if larger is not None:
            learned, posed = larger, pose(larger)
        start = carried(fitted, posed[0])._replace(is_guess=is_guess and larger is not None, shift=_shift(posed[0]))
        try:
            fitted, chosen = fit_automatic(*posed, start)
        except ConvergenceError:
            if is_guess:
                raise
            break  # the fit on fewer knots is an optimum, and its note says that they bind
    warn_of_interpolation(fitted)
    notes = [chosen.note, *map(binding_note, wanted)]
    notes += [_FAR_ROWS] if fitted.scales and fitted.scales.method == FIXED_POINT else []
    return fitted, chosen._replace(note=" ".join(notes).strip())


def _shift(problem: Problem) -> float:
    """Where the noise is a coefficient, a curve through all the rows takes it to 0, and the search cannot leave."""
    waves = sum(len(curve.waves) for curve in problem.encoder.curves)
    if not (waves and problem.family.has_full_curvature):
        return 0.0
    return 4 * log(min(problem.totals.n / (_ROWS_A_WAVE * waves), 1))  # the free waves go as the variance's fourth root
