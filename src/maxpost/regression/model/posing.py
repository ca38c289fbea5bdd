"""From the encoded rows to the problem that is solved."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from maxpost.designs.sources import InMemory, Source
from maxpost.errors import ConvergenceError
from maxpost.formula.encoder import Learned
from maxpost.regression.model.costs import SMALL_CELLS
from maxpost.regression.model.names import class_labels
from maxpost.regression.model.posterior import too_many_for_jeffreys
from maxpost.regression.model.problem import Problem, arithmetic
from maxpost.regression.model.specification import PriorPlan
from maxpost.solvers.descent import StalledError


@contextmanager
def working_on(learned: Learned) -> Iterator[None]:
    """Temporary files go when the work ends."""
    try:
        with arithmetic(learned.source.n_rows, learned.encoder.n_columns * max(len(class_labels(learned.encoder)), 1)):
            yield
    except StalledError as stalled:
        raise ConvergenceError(
            f"The optimum was not reached while the noise or the prior's scale was varied. {stalled} "
            "State the dispersion or theta, use the family's default link, or try another prior."
        ) from None
    finally:
        learned.close()


def posed(learned: Learned, plan: PriorPlan) -> Problem:
    encoder, source, size = learned.encoder, learned.source, len(plan.penalty.centre)
    problem = Problem.of(_retained(source, size), encoder, plan.family)
    if len(plan.sum_to_zero):
        problem = replace(problem, basis=replace(problem.basis, sum_to_zero=plan.sum_to_zero))
    centring = partial(problem.basis.coefficients.places, 0, constants=plan.family.has_cuts)
    if encoder.intercept and plan.penalty.has_kinks and plan.penalty.rate[centring()].any():
        problem = replace(problem, basis=replace(problem.basis, centre=None, remoteness=None))
    if plan.penalty.information_power and problem.strategy.exact_form(plan.penalty).kind == "product":
        raise too_many_for_jeffreys(size)
    return problem


def _retained(source: Source, size: int) -> Source:
    """A copy of the rows, if the `size` coefficients make a small fit."""
    return InMemory(source.rows.copy()) if isinstance(source, InMemory) and not is_large(source, size) else source


def is_large(source: InMemory, size: int) -> bool:
    return source.n_rows * size > SMALL_CELLS
