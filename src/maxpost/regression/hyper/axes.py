"""The axes in which a grouping's effects are measured, so that neither their units nor their origin matter."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.rows import Rows
from maxpost.designs.sources import light_total
from maxpost.errors import InputError, listed
from maxpost.families import RowFamily
from maxpost.priors.grouped import GroupCovariance
from maxpost.regression.hyper.pools import first_strengths
from maxpost.regression.hyper.scales import Scales
from maxpost.regression.model.batch import Responses
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.turns import Turn
from maxpost.solvers.dense import Cholesky

# Above this pivot a Gram matrix has digits enough for the axes. Each further pass finds six more of an effect's.
_SOUND_PIVOT, _MAX_PASSES = 1e-10, 3
# An effect that the others explain but for this share of its size is theirs, but for rounding.
_LEAST_OWN_SHARE = 1e-13
# Below this pivot, a precision would cost the data's curvature beside it more than three digits.
_TURNED_PIVOT = 1e-3


def standardised(problem: Problem, term: GroupCovariance) -> GroupCovariance:
    """With the axes in which its effects' columns are orthonormal over the rows, by repeated Cholesky QR."""
    layout, skeleton = problem.basis.coefficients, problem.glimpse.skeleton
    first = [span.start for span in skeleton.spans].index(_first_column(problem, term))
    parts, axes, sizes = slice(first, first + term.order), np.eye(term.order), None
    strength = float(first_strengths(problem)[int(np.searchsorted(layout.intercepts, term.places[0], "right")) - 1])
    if all(getattr(part, "values", None) is None for part in skeleton.parts[parts]):
        return replace(term, first=strength)
    for number in range(_MAX_PASSES):
        moments = partial(_effect_moments, problem.family, parts, axes if number else None)
        gram = light_total(problem.source, moments)[0] / problem.totals.weight
        sizes, factor = np.sqrt(gram.diagonal()) if sizes is None else sizes, Cholesky(gram)
        is_sound = factor.least_pivot > _SOUND_PIVOT
        axes = axes @ (factor if is_sound else Cholesky.mended(gram)).inverse_root()
        is_own = (sizes * axes.diagonal() < 1 / _LEAST_OWN_SHARE) & (sizes > 0)
        if is_sound and is_own.all():
            return replace(term, axes=axes, first=strength)
    raise InputError(
        f"In the grouping {term.group!r}, the effect {listed([term.effects[int(is_own.argmin())]])} is 0 in every row, "
        "or a combination of those before it, so the data cannot tell how it varies. Leave it out of that term."
    )


def turned(problem: Problem, scales: Scales, logs: Array) -> Problem:
    """With coordinates along the principal axes of each covariance that rounding would harm; else the same problem."""
    turns = known = {turn.columns.start: turn for turn in problem.basis.turns}
    for term, span in scales.matrices:
        start, whitener = _first_column(problem, term), term.whitener(logs[span])
        whitener = whitener @ turns[start].axes if start in turns else whitener
        if Cholesky(whitener.T @ whitener).least_pivot < _TURNED_PIVOT:
            axes = term.axes @ term.principal(logs[span])[1] / np.exp(np.log(term.axes.diagonal()).mean())
            width = next(span.stop - start for span in problem.glimpse.skeleton.spans if span.start == start)
            turns = turns | {start: Turn(slice(start, start + term.order * width), axes)}
    return problem if turns is known else replace(problem, basis=replace(problem.basis, turns=tuple(turns.values())))


def _first_column(problem: Problem, term: GroupCovariance) -> int:
    layout, place = problem.basis.coefficients, int(term.places[0])
    number = int(np.searchsorted(layout.intercepts, place, "right")) - 1
    place, columns = place - layout.slices[number].start, layout.columns[number]
    return place if columns is None else int(columns[place])


def _effect_moments(family: RowFamily, parts: slice, axes: Array | None, rows: Rows) -> tuple[Array]:
    responses = Responses.of(rows, family)
    effects: Any = responses.rows.design.parts[parts]
    values: Any = [np.ones(len(each.codes)) if each.values is None else each.values for each in effects]
    values = values if axes is None else axes.T @ np.array(values)
    return (np.array([[np.dot(left, right) for right in values] for left in map(responses.weighted, values)]),)
