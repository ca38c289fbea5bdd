"""Columns of whole numbers that a prior pools, and that are therefore categories."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.sources import Blocks
from maxpost.errors import listed, warn
from maxpost.formula.evaluation import evaluate
from maxpost.formula.expressions import Variable, written
from maxpost.formula.further import prefixed
from maxpost.formula.parsing import Formula
from maxpost.formula.survey import Survey
from maxpost.tables.chunks import Chunk

# With two values a slope and a category are the same model.
_FEWEST_LEVELS = 3


def with_identifiers(formula: Formula, chunks: Blocks[Chunk], survey: Survey, named: Mapping[str, bool]) -> Formula:
    """`named` has the terms that the prior pools by name, and says of each whether it is known to be a category.

    One slope can teach no scale, so whole numbers are levels, unless a column of fractions shares their scale.
    """
    grouping = {formula.variables[place].name for bar in formula.bars for place in bar.grouping}
    smoothed = {place for _, places in formula.smooths for place in places}
    plain = {
        place: named[name]
        for place, variable in enumerate(formula.variables)
        if (name := prefixed(variable.predictor, variable.name)) in named and (place,) in formula.terms
        if not (variable.is_code or survey.levels[place] or variable.name in grouping or place in smoothed)
    }
    if not plain:
        return formula
    [by_chunk] = chunks.total(partial(_whole_values, [formula.variables[place] for place in plain]))
    found = {place: np.unique(np.concatenate(own)) for place, *own in zip(plain, *by_chunk, strict=True)}
    has_fractions = any(np.isnan(values).any() for place, values in found.items() if not plain[place])
    whole = [at for at, values in found.items() if len(values) >= _FEWEST_LEVELS and not np.isnan(values).any()]
    if has_fractions and (slopes := [formula.variables[place] for place in whole if not plain[place]]):
        name = written(slopes[0])
        warn(
            f"Under 'auto', the whole numbers in {listed(each.name for each in slopes)} get a slope. If they stand for "
            f"groups, write (1 | {name}). If they are amounts, I({name}) says so."
        )
    chosen = {place for place, is_known in plain.items() if is_known and len(found[place])}
    chosen |= set(() if has_fractions else whole)
    variables = (replace(each, as_category=True) if at in chosen else each for at, each in enumerate(formula.variables))
    return replace(formula, variables=tuple(variables)) if chosen else formula


def _whole_values(variables: Sequence[Variable], chunk: Chunk) -> tuple[list[list[Array]]]:
    """A few of each column's values, NaN if it has fractions, and nothing if it holds no numbers."""
    found: list[Array] = []
    for variable in variables:
        column = evaluate(variable.expression, chunk, {}) if chunk.n_rows else None
        if not isinstance(column, np.ndarray):
            found.append(np.zeros(0))
        else:
            found.append(np.full(1, np.nan) if (column % 1).any() else np.unique(column)[:_FEWEST_LEVELS] + 0.0)
    return ([found],)
