"""Finding and counting a point's neighbours, among points with whole-number coordinates.

A distance is the largest difference in any coordinate. It is exact, so ties are found as ties.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import IntArray
from maxpost.blocks import map_blocks, row_blocks

_QUERIES_AT_ONCE = 1 << 12
_PLACES_TO_A_POINT = 16


class Reach(NamedTuple):
    """A distance from each centre, how many rows lie nearer, and how many lie at just that distance."""

    radius: IntArray
    inside: IntArray
    shell: IntArray


class Space(ABC):
    """Points of shape `(points, dimensions)`, none below 0, each standing for some rows."""

    @abstractmethod
    def within(self, centres: IntArray, radius: IntArray) -> IntArray:
        """How many rows lie at most this far from each centre."""

    @abstractmethod
    def reach(self, centres: IntArray, wanted: IntArray) -> Reach:
        """At the least distance that takes in the `wanted` number of rows, which the space must hold."""

    def around(self, centres: IntArray, radius: IntArray) -> Reach:
        inside = self.within(centres, radius - 1)
        return Reach(radius, inside, self.within(centres, radius) - inside)


class Line(Space):
    def __init__(self, points: IntArray, counts: IntArray) -> None:
        self._places, self._counts = points[:, 0], counts
        # A table of the rows below each place is far quicker than a search, unless there are many groups.
        is_compact = self._places.max() < _PLACES_TO_A_POINT * len(points)
        self._table = np.bincount(self._places + 1, counts).cumsum().astype(np.int64) if is_compact else None

    @cached_property
    def _rows(self) -> IntArray:
        return np.sort(np.repeat(self._places, self._counts))

    def _below(self, places: IntArray) -> IntArray:
        return self._rows.searchsorted(places) if self._table is None else self._table.take(places, mode="clip")

    def within(self, centres: IntArray, radius: IntArray) -> IntArray:
        found: IntArray = self._below(centres[:, 0] + radius + 1) - self._below(centres[:, 0] - radius)
        return np.maximum(found, 0)

    def reach(self, centres: IntArray, wanted: IntArray) -> Reach:
        """The nearest rows are a run of the sorted ones, whose start is bisected."""
        rows, at, last = self._rows, centres[:, 0], len(self._rows) - 1
        place = self._below(at)
        low, high = np.maximum(place - wanted, 0), np.minimum(place, len(rows) - wanted)
        for _ in range(int(wanted.max(initial=0)).bit_length()):
            middle = (low + high) >> 1
            is_early = (at - rows[middle] > rows[np.minimum(middle + wanted, last)] - at) & (middle < high)
            low, high = np.where(is_early, middle + 1, low), np.where(is_early, high, middle)
        return self.around(centres, np.maximum(at - rows[low], rows[low + wanted - 1] - at))


class Cloud(Space):
    """In two dimensions or more. The points are distinct, so that many ties cost no more than one."""

    def __init__(self, points: IntArray, counts: IntArray) -> None:
        self._points, self._counts = points, counts

    @cached_property
    def _tree(self) -> Any:
        return _tree_of(self._points)

    @cached_property
    def _trees_by_bit(self) -> dict[int, Any]:
        """A tree counts points and not rows, so each binary digit of the counts has its own."""
        marked = {1 << bit: self._counts >> bit & 1 > 0 for bit in range(int(self._counts.max()).bit_length())}
        return {value: self._tree if has.all() else _tree_of(self._points[has]) for value, has in marked.items()}

    def within(self, centres: IntArray, radius: IntArray) -> IntArray:
        trees, found = self._trees_by_bit, np.zeros(len(centres), np.int64)

        def count(rows: slice) -> None:
            for value, tree in trees.items():
                found[rows] += value * tree.query_ball_point(centres[rows], radius[rows], np.inf, return_length=True)

        map_blocks(count, row_blocks(len(centres), _QUERIES_AT_ONCE))
        return np.where(radius < 0, 0, found)

    def reach(self, centres: IntArray, wanted: IntArray) -> Reach:
        tree, counts = self._tree, np.append(self._counts, 0)  # a neighbour that does not exist has the last place
        radius, inside, shell = np.empty((3, len(centres)), np.int64)
        is_cut_short = np.empty(len(centres), bool)

        def search(rows: slice) -> None:
            distances, places = tree.query(centres[rows], int(wanted[rows].max()) + 1, p=np.inf)
            distances, found = distances.T.copy(), counts[places.T.copy()]
            nearer = (found.cumsum(axis=0) < wanted[rows]).sum(axis=0)
            radius[rows] = reached = np.take_along_axis(distances, nearer[None], 0)[0]
            inside[rows], shell[rows] = (
                (found * is_in).sum(0) for is_in in (distances < reached, distances == reached)
            )
            is_cut_short[rows] = distances[-1] == reached

        map_blocks(search, row_blocks(len(centres), _QUERIES_AT_ONCE))
        if is_cut_short.any():
            shell[is_cut_short] = self.within(centres[is_cut_short], radius[is_cut_short]) - inside[is_cut_short]
        return Reach(radius, inside, shell)


def _tree_of(points: IntArray) -> Any:
    from scipy.spatial import cKDTree

    return cKDTree(points, balanced_tree=False, compact_nodes=False)


def space_of(points: IntArray, counts: IntArray) -> Space:
    return Line(points, counts) if points.shape[1] == 1 else Cloud(points, counts)
