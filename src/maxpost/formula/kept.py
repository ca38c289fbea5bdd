"""The table's columns that a fit keeps beside its design, so that it can later follow one through its terms."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from maxpost.designs.design import Design
from maxpost.designs.parts import Dense
from maxpost.formula.expressions import Name, columns_used
from maxpost.formula.layout import Layout
from maxpost.tables.chunks import Chunk
from maxpost.tables.columns import Column, Labels
from maxpost.tables.times import Times


def kept_columns(layout: Layout, chunk: Chunk) -> dict[str, Column]:
    """Copies of those that the design does not hold as they stand. A mere category takes a byte or two a row."""
    plain, kept = _plain_columns(layout), dict[str, Column]()
    for factor in layout.factors:
        expression = factor.variable.expression
        if not isinstance(expression, Name):
            names = columns_used([factor.variable])
        elif factor.levels:
            if expression.column not in kept and expression in chunk.labelled:
                kept[expression.column] = _copied(chunk.labelled[expression])
            continue
        else:
            names = (expression.column,)
        for name in names:
            if name not in plain or name in kept or not isinstance(chunk.columns[name], np.ndarray):
                kept[name] = _copied(chunk.columns[name])
    return kept


def restored_columns(layout: Layout, design: Design, kept: Mapping[str, Column]) -> dict[str, Column]:
    """All of them again, the others as views of the design."""
    columns, starts = dict(kept), np.array([span.start - design.intercept for span in design.spans])
    for name, place in _plain_columns(layout).items():
        if name not in kept:
            part = design.parts[number := int(starts.searchsorted(place, "right")) - 1]
            assert isinstance(part, Dense)
            columns[name] = part.values[:, place - starts[number]]
    return columns


def _plain_columns(layout: Layout) -> dict[str, int]:
    """The numbers that are a term by themselves, and their places after the intercept."""
    plain, place = {}, 0
    for term in layout.coded_terms:
        factor = layout.factors[term.factors[0]]
        is_alone = len(term.factors) == 1 and len(term.codings) == 1 and not factor.levels
        if is_alone and isinstance(expression := factor.variable.expression, Name):
            plain[expression.column], place = place, place + 1
        else:
            place += layout.term_width(term)
    return plain


def _copied(column: Column) -> Column:
    if isinstance(column, Labels):
        return replace(column, codes=column.codes.astype(np.min_scalar_type(len(column.levels))))
    return replace(column, values=column.values.copy()) if isinstance(column, Times) else column.copy()
