"""The values at which a question sets an input."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from maxpost.errors import InputError, listed
from maxpost.formula.inputs import Input, Inputs
from maxpost.formula.levels import Levels
from maxpost.regression.result.effects.arguments import Arguments
from maxpost.regression.result.effects.sources import Population, chunks_of
from maxpost.tables.chunks import ChunkRequest
from maxpost.tables.columns import Column, Labels, as_labels
from maxpost.tables.containers import as_table, is_single
from maxpost.tables.reading import read_chunk
from maxpost.tables.times import Times

# A number with more is a measurement, and its values are no levels that a reader would want a row for.
_FEW_VALUES = 50


class Setting(NamedTuple):
    column: Column
    labels: Sequence[Any]
    """As the table's index shows them."""
    is_list: bool = True


def every_level(own: Input) -> Setting:
    levels = own.levels or ()
    return Setting(Labels(np.arange(len(levels)), levels), levels)


def stated_values(inputs: Inputs, at: Any) -> dict[str, Setting]:
    if at is not None and not isinstance(at, Mapping):
        raise InputError(f"at= is a dict of values by column, such as {{'age': [30, 60]}}; got {at!r:.80}.")
    found = {}
    for name, values in (at or {}).items():
        own, is_one = inputs.find(name), isinstance(values, str) or not np.iterable(values)
        found[own.name] = _setting(inputs, own, [values] if is_one else values)._replace(is_list=not is_one)
    return found


def distinct_values(arguments: Arguments, own: Input, population: Population) -> Setting:
    found: set[Any] = set()
    with chunks_of(arguments, population, f"The choice of values for {own.name!r}") as chunks:
        for chunk in chunks:
            column = arguments.inputs.column(chunk, own.name)
            found.update(as_labels(column if chunk.weights is None else column[chunk.weights > 0]).used())
            if len(found) > _FEW_VALUES:
                raise InputError(
                    f"{own.name!r} is a number with over {_FEW_VALUES} values. Choose some, as in "
                    f"at={{{own.name!r}: {[min(found), max(found)]!r}}}, or ask for its slope with effects()."
                )
    return _setting(arguments.inputs, own, sorted(found))


def _setting(inputs: Inputs, own: Input, values: Any) -> Setting:
    """They are read as a table's column would be."""
    values = values if hasattr(values, "dtype") else list(values)
    if not len(values) or is_single(values):
        raise InputError(f"at= has no values for {own.name!r}.")
    times = {own.name: own.time} if own.time else {}
    request, table = ChunkRequest((own.name,), {}, {}, (), (), (), 0, {}, times), as_table({own.name: values})
    assert table is not None
    chunk = read_chunk(table, request, {})
    if chunk.dropped:
        raise InputError(f"at= has a missing value for {own.name!r}.")
    column = chunk.columns[own.name]
    labels = as_labels(column)
    if own.levels:
        places = Levels(own.levels, repr(own.name)).places(labels).take(labels.codes)
        if (places < 0).any():
            stranger = labels.levels[labels.codes[places.argmin()]]
            raise InputError(f"{own.name!r} has no level {stranger!r}. Choose from {listed(own.levels)}.")
        column, shown = Labels(places, own.levels), [own.levels[place] for place in places]
    elif isinstance(column, Labels) and isinstance(column.first, str) and inputs.terms_of[own.name]:
        raise InputError(f"{own.name!r} is a number, but at= has {column.first!r} for it.")
    elif isinstance(column, Times) and own.time is None:
        raise InputError(f"{own.name!r} is a number, but at= has {column.type.noun} for it.")
    else:
        shown = [labels.levels[code] for code in labels.codes]
    if len(set(shown)) < len(shown):
        raise InputError(f"at= has a value of {own.name!r} twice.")
    return Setting(column, shown)
