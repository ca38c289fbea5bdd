"""The rows that a question averages over: the fit's own, or those of any table, file or stream."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.parts import Dense, RowChoice, Sparse
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory
from maxpost.errors import InputError
from maxpost.formula.kept import restored_columns
from maxpost.formula.layout import Layout
from maxpost.regression.model.names import refuse_non_finite
from maxpost.regression.result.effects.arguments import Arguments
from maxpost.regression.result.record import RegressionRecord
from maxpost.tables.chunks import Chunk, ChunkRequest
from maxpost.tables.columns import Column, Labels
from maxpost.tables.containers import is_single
from maxpost.tables.feeds import open_feed
from maxpost.tables.reading import read_chunk

_ROLES = ("weights", "offset", "trials", "precision")
_NO_COLUMNS = ChunkRequest((), {}, {}, (), (), (), 0, {})


class Population(NamedTuple):
    """As the user gave them. Without `data` the rows are the fit's own, and a `Chunk` is some of those."""

    data: Any = None
    weights: Any = None
    offset: Any = None


def own_rows(fit: RegressionRecord, purpose: str = "This") -> Chunk:
    """The columns as the table had them, in the rows of the fit's design. Read them under the fit's `Watch`."""
    refits, layout = fit._refittable, fit._predictor.encoder.layout
    source = refits and refits.whole.source
    if not (refits and isinstance(source, InMemory)) or (isinstance(layout, Layout) and refits.origin.columns is None):
        raise InputError(
            f"{purpose} averages over rows, which a loaded, pickled or streamed fit does not hold. "
            "Pass them as data=: a table, a matrix or a file's path."
        )
    return table_rows(layout, source.rows, refits.origin.columns)


def table_rows(layout: Layout | int, rows: Rows, kept: Mapping[str, Column] | None) -> Chunk:
    """Encoded rows, with the columns that their table had. `kept` are those that the design does not hold."""
    design = rows.design
    roles = {role: values for role in _ROLES if (values := getattr(rows, role)) is not None}
    if isinstance(layout, Layout):
        return Chunk(design.n_rows, restored_columns(layout, design, kept or {}), roles, None, 0, None)
    matrix = design.parts[0] if layout else None
    assert matrix is None or isinstance(matrix, Dense | Sparse)
    return Chunk(design.n_rows, {}, roles, matrix, 0, None)


@contextmanager
def chunks_of(
    arguments: Arguments, population: Population, purpose: str, further: Sequence[str] = ()
) -> Iterator[Iterator[Chunk]]:
    """Complete rows, with a column for each input and for each of the `further` names."""
    fit, inputs = arguments.fit, arguments.inputs
    if population.offset is not None and arguments.predictor.family.has_classes:
        raise InputError("A softmax model takes no offset.")
    if isinstance(population.data, Chunk):
        yield iter([inputs.completed(population.data)])
    elif population.data is not None:
        yield (inputs.completed(chunk) for chunk in _new_rows(arguments, population, further) if chunk.n_rows)
    else:
        if further:
            raise InputError(
                f"{further[0]!r} is not in the model, and a fit keeps no other columns. Check the name, or pass the "
                "table as data=."
            )
        chunk = own_rows(fit, purpose)
        assert fit._refittable is not None
        with fit._refittable.watch.reading():
            yield iter([inputs.completed(_with_roles(chunk, population))])


def taken(chunk: Chunk, rows: RowChoice) -> Chunk:
    columns = {name: column[rows] for name, column in chunk.columns.items()}
    for name, column in columns.items():
        if isinstance(column, Labels):  # a fit keeps its codes in a narrow type
            columns[name] = replace(column, codes=column.codes.astype(np.intp, copy=False))
    roles = {role: column[rows] for role, column in chunk.roles.items()}
    count = len(range(chunk.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
    return Chunk(count, columns, roles, chunk.matrix and chunk.matrix.take(rows), 0, None)


def strength_of(chunk: Chunk) -> Array | None:
    given: list[Any] = [chunk.roles[role] for role in ("trials", "precision") if role in chunk.roles]
    return np.prod(given, axis=0) if given else None


def _with_roles(chunk: Chunk, population: Population) -> Chunk:
    """With the weights or the offset that the question states in the place of the fit's."""
    given = {role: own for role in ("weights", "offset") if (own := getattr(population, role)) is not None}
    for role, values in given.items():
        if isinstance(values, str) or not is_single(values):
            raise InputError(f"{role}= is for the rows of data=. Pass the table too.")
    stated = read_chunk(Dense(np.empty((chunk.n_rows, 0))), _NO_COLUMNS, given).roles if given else {}
    return replace(chunk, roles=chunk.roles | stated)


def _new_rows(arguments: Arguments, population: Population, further: Sequence[str]) -> Iterator[Chunk]:
    predictor, data = arguments.predictor, population.data
    encoder, named = predictor.encoder, predictor.encoder.extra_columns
    extras = {
        "weights": population.weights,
        "offset": named.get("offset") if population.offset is None else population.offset,
    }
    if predictor.has_offset and extras["offset"] is None:
        raise InputError("This model was fitted with an offset, so these rows need one too. Pass offset=.")
    roles = ["weights"] * (population.weights is None) + ["trials", "precision"] * arguments.response.needs_strength
    extras |= _where_present(data, {role: named[role] for role in roles if role in named})
    if arguments.response.needs_strength and predictor.family.has_trials and "trials" not in extras:
        raise InputError(
            "A hurdle's mean depends on the trials. Fit with trials= as a column's name, and pass that column."
        )
    pooled, first = {term.name for term in encoder.terms}, 0
    for chunk, encoded in encoder.read(data, extras, further):
        refuse_non_finite(encoded.rows.design, encoder, first)
        for name in pooled.intersection(encoded.unseen):
            raise InputError(
                f"These rows have a level of {name!r} that the fit never saw. Leave them out, or fit with (1 | {name}) "
                "in the place of that term."
            )
        first += chunk.n_rows
        yield chunk


def _where_present(table: Any, named: Mapping[str, str]) -> dict[str, str]:
    columns = open_feed(table).names_as_in(named.values()) if named else ()
    return {role: column for role, column in named.items() if column in columns}
