"""Reading distributions in cache-sized tiles, which are checked and normalised while they are hot.

A strip is a group of whole distributions. It is one tile where they are short, and many where they are long.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.blocks import BLOCK, each_group, map_blocks, row_blocks
from maxpost.errors import InputError
from maxpost.information.inputs.operands import Operand, refuse

_SHORT = 48  # NumPy is slow along rows shorter than this, so their tiles are stored by column
_ONES = np.ones(2 * BLOCK)
_WHOLE = [slice(None)]


def row_sums(tile: Array) -> Array:
    sums: Array = tile @ _ONES[: tile.shape[1]]
    return sums


def row_dots(left: Array, right: Array) -> Array:
    by_row = len(left) == len(right) == 1 or (left.flags.c_contiguous and right.flags.c_contiguous)
    dots: Array = np.vecdot(left, right) if by_row else np.einsum("ij,ij->i", left, right)
    return dots


def _pick(tile: Array, columns: IntArray) -> Array:
    """One entry of each row. Taking from the flat tile is several times faster than two indices."""
    rows, width = tile.shape
    if tile.flags.f_contiguous and rows > 1:
        tile, columns = tile.T, columns * rows + np.arange(rows)
    elif rows > 1:
        columns = columns + np.arange(0, tile.size, width)
    picked: Array = tile.ravel().take(columns)
    return picked


class Tile:
    """Probabilities `p` in float64, with a row for each distribution. `least` is the smallest of them."""

    def __init__(self, p: Array, least: float) -> None:
        self.p, self.least = p, least

    def possible(self) -> BoolArray:
        return self.p > 0

    def logs(self) -> Array:
        """log p, with 0 in place of −inf, so that a product with p = 0 vanishes."""
        return np.log(self.p if self.least > 0 else self.p + (self.p == 0))

    def logs_at(self, columns: IntArray) -> Array:
        """log p at one column of each row."""
        return np.log(_pick(self.p, columns))


class _LogitTile(Tile):
    """Keeps the logarithms, which stay exact where the probabilities underflow."""

    def __init__(self, shifted: Array, powers: Array, excess: Array) -> None:
        self._shifted, self._powers, self._excess = shifted, powers, excess

    @cached_property
    def p(self) -> Array:  # type: ignore[override]
        return self._powers * (1 / (1 + self._excess))

    @cached_property
    def least(self) -> float:  # type: ignore[override]
        return float(self.p.min())

    def possible(self) -> BoolArray:
        return self._shifted > -np.inf

    def logs(self) -> Array:
        logs = self._shifted - np.log1p(self._excess)
        return logs if self.least > 0 else np.where(self.possible(), logs, 0.0)

    def logs_at(self, columns: IntArray) -> Array:
        return _pick(self._shifted, columns) - np.log1p(self._excess[:, 0])


class Strip:
    """Rows of probabilities. `finish` checks their sums, once every tile has been read."""

    def __init__(self, operand: Operand, rows: NDArray[Any], spans: list[slice], by_column: bool) -> None:
        self.operand, self.spans, self.by_column = operand, spans, by_column
        self.rows = rows[:1] if rows.strides[0] == 0 else rows  # one distribution, broadcast
        self._sums: list[Array] = []
        if len(spans) == 1:
            self.rows = self._load(spans[0])
        self._prepare()

    def _load(self, span: slice) -> Array:
        return np.asarray(self.rows[:, span], float, order="F" if self.by_column else "K")

    def _prepare(self) -> None:
        """Find what normalises each row."""

    def _least(self, tile: Array) -> float:
        least = tile.min()
        if not least >= 0:
            refuse(self.operand)
        return float(least)

    def tile(self, span: slice) -> Tile:
        p = self._load(span)
        self._sums.append(row_sums(p))
        return Tile(p, self._least(p))

    def finish(self) -> None:
        if self._sums and not abs(reduce(np.add, self._sums) - 1).max() <= self.operand.tolerance:
            refuse(self.operand)


class _CountStrip(Strip):
    def _prepare(self) -> None:
        self._totals = reduce(np.add, map_blocks(lambda span: row_sums(self._load(span)), self.spans))[:, None]
        if not (self._totals.min() > 0 and self._totals.max() < np.inf):
            refuse(self.operand)

    def tile(self, span: slice) -> Tile:
        p = self._load(span) / self._totals
        return Tile(p, self._least(p))


class _LogitStrip(Strip):
    def _prepare(self) -> None:
        tops = map_blocks(lambda span: self.rows[:, span].max(axis=1), self.spans)
        self._top = np.asarray(reduce(np.maximum, tops), float)[:, None]
        if not np.isfinite(self._top).all():
            refuse(self.operand)
        self._kept = self._exponentiate(self.spans[0]) if len(self.spans) == 1 else None
        ties, rest = reduce(np.add, map_blocks(self._split_sum, self.spans))
        self._excess = (ties - 1 + rest)[:, None]

    def _exponentiate(self, span: slice) -> tuple[Array, Array]:
        shifted = np.subtract(self.rows[:, span], self._top, dtype=float)
        return shifted, np.exp(shifted)

    def _split_sum(self, span: slice) -> Array:
        """The ones and the rest apart, so that a sum of 1 + 1e-20 keeps its small part."""
        powers = (self._kept or self._exponentiate(span))[1]
        ones = np.floor(powers)
        return np.array([row_sums(ones), row_sums(np.subtract(powers, ones, out=ones))])

    def tile(self, span: slice) -> Tile:
        return _LogitTile(*(self._kept or self._exponentiate(span)), self._excess)


_STRIPS = {"probabilities": Strip, "counts": _CountStrip, "logits": _LogitStrip}


def open_strip(operand: Operand, rows: NDArray[Any], spans: list[slice], by_column: bool) -> Strip:
    return _STRIPS[operand.kind](operand, rows, spans, by_column)


def spans_of(outcomes: int, width: int = BLOCK) -> list[slice]:
    return _WHOLE if outcomes <= width else row_blocks(outcomes, width)


def is_short(outcomes: int) -> bool:
    return outcomes < _SHORT


def _broadcast(operands: tuple[Operand, ...]) -> list[NDArray[Any]]:
    arrays = [operand.values for operand in operands]
    if arrays[0].shape == arrays[-1].shape:
        return arrays
    try:
        return list(np.broadcast_arrays(*arrays))
    except ValueError:
        p, q = operands
        raise InputError(
            f"{p.name} holds distributions in the shape {p.values.shape[:-1]} and {q.name} in the shape "
            f"{q.values.shape[:-1]}, which do not match. Pass as many of each, or a single one."
        ) from None


def sum_terms(terms: Callable[..., Array], *operands: Operand) -> Array:
    """Σ over the outcomes, for each distribution. `terms` takes a tile of each operand and gives row sums."""
    arrays = _broadcast(operands)
    shape, outcomes = arrays[0].shape[:-1], arrays[0].shape[-1]
    result = np.empty(shape)
    # Threads wait less for each other with larger tiles, which must stay a small share of the input.
    room = sum(operand.values.nbytes // (2 if operand.kind == "logits" else 1) for operand in operands)
    size = 2 * BLOCK if room > 1000 * BLOCK else BLOCK
    width = min(outcomes, size)
    # Where neighbouring distributions lie side by side in memory, a tile takes many of them.
    across = result.size > 1 and 0 < abs(arrays[0].strides[-2]) < abs(arrays[0].strides[-1])
    if across:
        width = min(width, max(size // shape[-1], 64))
    spans = spans_of(outcomes, width)

    def sum_strip(group: tuple[Any, ...]) -> None:
        strips = [
            open_strip(operand, array[group].reshape(-1, outcomes), spans, across or is_short(outcomes))
            for operand, array in zip(operands, arrays, strict=True)
        ]
        sums = reduce(np.add, map_blocks(lambda span: terms(*[strip.tile(span) for strip in strips]), spans))
        for strip in strips:
            strip.finish()
        result[group] = sums.reshape(result[group].shape) if len(sums) > 1 else sums[0]

    each_group(sum_strip, arrays[0].shape, size // width)
    return result


def log_probabilities(operand: Operand) -> Array:
    """log p of every outcome, in the shape of `operand.values`."""
    outcomes = operand.values.shape[-1]
    result, spans = np.empty(operand.values.shape), spans_of(outcomes)

    def fill(group: tuple[Any, ...]) -> None:
        strip = open_strip(operand, operand.values[group].reshape(-1, outcomes), spans, is_short(outcomes))
        target = result[group].reshape(-1, outcomes)

        def fill_tile(span: slice) -> None:
            tile = strip.tile(span)
            target[:, span] = tile.logs() if tile.least > 0 else np.where(tile.possible(), tile.logs(), -np.inf)

        map_blocks(fill_tile, spans)
        strip.finish()

    each_group(fill, result.shape)
    return result
