"""Sums over rows of the response or its slopes, each with its exact Jacobian in the parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.blocks import row_blocks
from maxpost.designs.parts import RowChoice
from maxpost.designs.sources import ThreadedBlocks, add_up
from maxpost.errors import InputError
from maxpost.formula.inputs import NoSlopeError, constant
from maxpost.regression.result.effects.arguments import Arguments, Piece, through
from maxpost.regression.result.effects.interpolation import Nodes, nodes_for
from maxpost.regression.result.effects.limits import MOST_CELLS, MOST_EVALUATIONS, MOST_SUBGROUPS, enforce
from maxpost.regression.result.effects.quantities import Estimates, differences, stacked
from maxpost.regression.result.effects.sources import strength_of, taken
from maxpost.solvers.addition import Matrix
from maxpost.tables.chunks import Chunk
from maxpost.tables.columns import Column

# A block's temporaries stay in the cache, and it has enough rows to be worth the calls.
_BLOCK_CELLS, _FEWEST_ROWS, _MOST_ROWS = 2**20, 256, 2**14


class Rows:
    """One block."""

    def __init__(self, arguments: Arguments, chunk: Chunk) -> None:
        self.arguments, self.chunk, self.offset = arguments, chunk, chunk.numeric_roles().get("offset")
        self.weights = np.ones(chunk.n_rows) if chunk.weights is None else chunk.weights
        self.response = arguments.response.given(strength_of(chunk))

    @cached_property
    def pieces(self) -> list[Piece]:
        return self.arguments.pieces(self.chunk, self.arguments.every_term)

    @cached_property
    def eta(self) -> Array:
        return self.arguments.total(self.pieces, self.chunk.n_rows, self.offset)

    def gradient(self, pieces: Iterable[Piece], slopes: Array) -> Array:
        """Of the weighted sums of the quantities that have these slopes in the arguments."""
        slopes = slopes if self.chunk.weights is None else slopes * self.weights
        return self.arguments.gradient(pieces, slopes.reshape(-1, *slopes.shape[-2:]))


class Average(ABC):
    """Quantities that are sums over rows. Each has an entry for every output of the response."""

    n_passes = 1

    @abstractmethod
    def sums(self, rows: Rows) -> tuple[Any, ...]:
        """What is added up over the blocks."""

    def finished(self, sums: tuple[Any, ...]) -> Estimates:
        """A linear function of the sums."""
        return Estimates(*sums)


class Slope(Average):
    """The derivative in a number, through every term that reads it."""

    def __init__(self, arguments: Arguments, name: str) -> None:
        self._arguments, self._name, self._terms = arguments, name, arguments.terms_of([name])

    def sums(self, rows: Rows) -> tuple[Any, ...]:
        from scipy.sparse import csr_array

        arguments, count = self._arguments, rows.response.n_outputs
        try:
            pieces = arguments.pieces(rows.chunk, self._terms, self._name)
        except NoSlopeError:
            return np.full(count, np.nan), csr_array((count, arguments.size))
        direction = arguments.total(pieces, rows.chunk.n_rows)
        _, first, second = rows.response.slopes(rows.eta, direction[None])
        jacobian = rows.gradient(pieces, first) + (rows.gradient(rows.pieces, second) if len(second) else 0)
        return (first * direction).sum(axis=1) @ rows.weights, csr_array(jacobian)


class PlainSlopes(Average):
    """Those of numbers that enter only as they stand. Each moves all rows' predictors alike, so one pass serves all."""

    def __init__(self, arguments: Arguments, names: Sequence[str]) -> None:
        from scipy.sparse import csr_array

        inputs, count = arguments.inputs, arguments.response.n_arguments
        numbers, terms = np.array([(at, term) for at, name in enumerate(names) for term in inputs.terms_of[name]]).T
        places = arguments.places[:, inputs.starts[terms]]
        owners, pairs = np.nonzero(places >= 0)
        cells = np.ones(len(pairs)), (owners * len(names) + numbers[pairs], places[owners, pairs])
        self._matrix = csr_array(cells, (count * len(names), arguments.size))
        self._moves = (self._matrix @ arguments.values[:-1]).reshape(count, -1).T
        moved = np.unique(owners)
        is_few = len(names) <= len(moved)
        self._directions = self._moves if is_few else np.eye(count)[moved]
        self._mixing = np.eye(len(names)) if is_few else self._moves[:, moved]
        self._response = arguments.response
        if not self._response.is_linear:
            enforce(len(names) * self._response.n_outputs * arguments.fit._predictor.layout.size, MOST_CELLS)

    def sums(self, rows: Rows) -> tuple[Any, ...]:
        if rows.response.is_linear:
            return rows.response.slopes(np.zeros((self._moves.shape[1], 1))).first[..., 0] * rows.weights.sum(), None
        count = max(_BLOCK_CELLS // (rows.eta.size * rows.response.n_outputs), 1)
        found = []
        for stretch in row_blocks(len(self._directions), count):
            _, first, second = rows.response.slopes(rows.eta, self._directions[stretch, :, None])
            found.append(rows.gradient(rows.pieces, second))
        return first @ rows.weights, np.vstack(found)

    def finished(self, sums: tuple[Any, ...]) -> Estimates:
        from scipy.sparse import csr_array

        slopes, bends = sums
        jacobian = through(np.repeat(slopes[..., None], len(self._moves), axis=2), self._matrix)
        if bends is not None:
            used = np.flatnonzero(bends.any(axis=0))
            mixed = self._mixing @ bends[:, used].reshape(len(self._directions), -1)
            own = csr_array(mixed.reshape(jacobian.shape[0], len(used)))
            jacobian = jacobian + csr_array((own.data, used[own.indices], own.indptr), jacobian.shape)
        return Estimates((self._moves @ slopes.T).ravel(), jacobian)


class _AtValues(Average):
    """The response with every row at each of some `values`. With a `reference`, each other one less that one."""

    def __init__(self, arguments: Arguments, values: dict[str, Column], reference: int | None) -> None:
        self._arguments, self._values, self._reference = arguments, values, reference
        self._count = len(next(iter(values.values())))
        self._moving = arguments.terms_of([*values, *(each.name for each in arguments.inputs.steps_of(values))])
        self._others = arguments.terms_but(self._moving)

    def _rest(self, rows: Rows) -> tuple[list[Piece], Array]:
        pieces = self._arguments.pieces(rows.chunk, self._others)
        return pieces, self._arguments.total(pieces, rows.chunk.n_rows, rows.offset)

    def _compared(self, estimates: Estimates) -> Estimates:
        if self._reference is None:
            return estimates
        cells = np.arange(len(estimates.values)).reshape(self._count, -1)
        later = np.delete(cells, self._reference, axis=0)
        return differences(estimates, later.ravel(), np.tile(cells[self._reference], len(later)))


class _Rebuilt(_AtValues):
    """The terms that move are made again for each value."""

    @property
    def n_passes(self) -> int:  # type: ignore[override]
        return self._count

    def sums(self, rows: Rows) -> tuple[Any, ...]:
        from scipy.sparse import csr_array

        arguments, n_rows, (rest, eta) = self._arguments, rows.chunk.n_rows, self._rest(rows)
        found, shared, cells = [], None, 0
        for place in range(self._count):
            values = {name: constant(column, place, n_rows) for name, column in self._values.items()}
            pieces = arguments.pieces(arguments.inputs.with_values(rows.chunk, values), self._moving)
            value, first, _ = rows.response.slopes(eta + arguments.total(pieces, n_rows))
            if shared is None or not rows.response.is_linear:
                shared = rows.gradient(rest, first)
            found.append(Estimates(value @ rows.weights, csr_array(shared + rows.gradient(pieces, first))))
            enforce(cells := cells + found[-1].jacobian.nnz, MOST_CELLS)
        return stacked(found)

    def finished(self, sums: tuple[Any, ...]) -> Estimates:
        return self._compared(Estimates(*sums))


class _Shifted(_AtValues):
    """Where the terms that move read nothing else, a value shifts every row's arguments alike. The sums are smooth in
    that shift, so thousands of levels need only a few dozen passes.
    """

    def __init__(self, arguments: Arguments, values: dict[str, Column], reference: int | None) -> None:
        super().__init__(arguments, values, reference)
        chunk = arguments.inputs.with_values(Chunk(self._count, {}, {}, None, 0, None), values)
        self._matrix = arguments.matrix(arguments.pieces(chunk, self._moving), self._count)
        self._shifts = (self._matrix @ arguments.values[:-1]).reshape(-1, self._count).T
        self._nodes: Nodes = nodes_for(self._shifts, arguments.response)
        self.n_passes = len(self._nodes.shifts)

    def sums(self, rows: Rows) -> tuple[Any, ...]:
        from scipy.sparse import csr_array

        (rest, eta), values, slopes, jacobians = self._rest(rows), [], [], []
        for shift in self._nodes.shifts:
            value, first, _ = rows.response.slopes(eta + shift[:, None])
            values.append(value @ rows.weights)
            slopes.append(first @ rows.weights)
            jacobians.append(csr_array(rows.gradient(rest, first)))
        return np.array(values), np.array(slopes), _vstack(jacobians)

    def finished(self, sums: tuple[Any, ...]) -> Estimates:
        from scipy.sparse import csr_array, eye_array, kron

        (values, slopes, rest), mixing = sums, self._nodes.mixing
        own = (mixing @ slopes.reshape(len(slopes), -1)).reshape(self._count, *slopes.shape[1:])
        jacobian, values = through(own.transpose(1, 2, 0), self._matrix), (mixing @ values).ravel()
        if self._arguments.response.is_linear:
            values = values + np.einsum("lok,lk->lo", own, self._shifts).ravel()
            if self._reference is not None:  # the other terms cancel
                return self._compared(Estimates(values, jacobian))
        enforce(len(values) * len(np.unique(rest.indices)), MOST_CELLS)
        return self._compared(Estimates(values, jacobian + csr_array(kron(mixing, eye_array(own.shape[1]))) @ rest))


def at_values(arguments: Arguments, values: dict[str, Column], reference: int | None = None) -> Average:
    """The columns of `values` have one length, and each place in them is one setting of all the rows."""
    steps = arguments.inputs.steps_of(values)
    own = {*values, *(each.name for each in steps if each.columns <= values.keys())}
    is_apart = arguments.read_by(arguments.terms_of([*values, *(each.name for each in steps)])) <= own
    return (_Shifted if is_apart else _Rebuilt)(arguments, values, reference)


class Subgroups(NamedTuple):
    keys: list[tuple[Any, ...]]
    estimates: Estimates
    """Subgroup by subgroup, and within each in the order of the averages."""


def averaged(
    arguments: Arguments, averages: Sequence[Average], chunks: Iterator[Chunk], by: Sequence[str]
) -> Subgroups:
    """Over the rows that have each combination of the columns in `by`."""
    totals: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    response, cells = arguments.response, 0
    width = response.n_outputs * response.n_arguments * 4 + min(arguments.predictor.encoder.n_fixed, _FEWEST_ROWS)
    length = int(np.clip(_BLOCK_CELLS // width, _FEWEST_ROWS, _MOST_ROWS))
    for chunk in chunks:
        enforce(chunk.n_rows * sum(each.n_passes for each in averages), MOST_EVALUATIONS)
        for key, rows in _subgroups(arguments, chunk, by):
            blocks = [
                block if rows is None else rows[block]
                for block in row_blocks(len(range(chunk.n_rows) if rows is None else rows), length)
            ]
            weight, *sums = ThreadedBlocks[RowChoice](blocks).total(partial(_sums, arguments, averages, chunk))
            if weight:
                found = stacked([each.finished(own) for each, own in zip(averages, sums, strict=True)])
                enforce(cells := cells + found.jacobian.nnz * (key not in totals), MOST_CELLS)
                totals[key] = add_up([totals[key], (weight, *found)]) if key in totals else (weight, *found)
    if not totals:
        raise InputError("There are no complete rows with a weight above 0 to average over.")
    keys = sorted(totals)
    means = [
        Estimates(values / weight, jacobian / weight) for weight, values, jacobian in map(totals.__getitem__, keys)
    ]
    return Subgroups([tuple(label for _, label in key) for key in keys], stacked(means))


@np.errstate(all="ignore")
def _sums(arguments: Arguments, averages: Sequence[Average], chunk: Chunk, chosen: RowChoice) -> tuple[Any, ...]:
    rows = Rows(arguments, taken(chunk, chosen))
    return rows.weights.sum(), *(each.sums(rows) for each in averages)


def _subgroups(
    arguments: Arguments, chunk: Chunk, by: Sequence[str]
) -> Iterator[tuple[tuple[Any, ...], IntArray | None]]:
    """A key has, for each column, the level's place in the fit's order and the level. None stands for all the rows."""
    if not by:
        yield (), None
        return
    columns = [arguments.inputs.ranked(chunk, name) for name in by]
    order = np.lexsort([codes for codes, _ in columns[::-1]])
    starts = np.flatnonzero(np.any([np.diff(codes[order], prepend=-1) for codes, _ in columns], axis=0))
    enforce(len(starts), MOST_SUBGROUPS)
    for rows in np.split(order, starts[1:]):
        yield tuple(keys[codes[rows[0]]] for codes, keys in columns), rows


def _vstack(matrices: Sequence[Matrix]) -> Matrix:
    from scipy.sparse import vstack

    return vstack(matrices, format="csr")
