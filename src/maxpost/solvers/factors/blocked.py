"""The curvature of a model with many levels, in memory that grows with its non-zero entries."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.solvers.addition import Addition
from maxpost.solvers.factors.cholesky import BlockedFactor
from maxpost.solvers.factors.elimination import Arrow, block_diagonal, block_product
from maxpost.solvers.factors.interface import Curvature
from maxpost.solvers.factors.null_space import weak_directions
from maxpost.solvers.level_tie import LevelTie


@dataclass(frozen=True, eq=False)
class BlockedCurvature(Arrow, Curvature):
    """`unscaled` is a curvature of which this is that multiple. The two share a factor, as do repeated requests."""

    unscaled: "tuple[BlockedCurvature, float] | None" = None
    _last: list[tuple[BoolArray, BlockedFactor]] = field(default_factory=list, init=False, repr=False)

    def product(self, vector: Array) -> Array:
        own, further, others = (vector[self.order[run]] for run in self.runs)
        levels = block_product(self.blocks, own)
        if len(further):
            levels = np.concatenate([levels + self.links @ further, own @ self.links + self.among @ further])
            own = np.concatenate([own, further])
        on_others = own @ self.border + self.corner @ others
        return np.concatenate([levels + self.border @ others, on_others])[self.position]

    def plus(self, scale: float, addition: Addition | None) -> Self:
        from scipy.sparse import coo_array, diags_array

        parts = [self.blocks, self.links, self.among, self.border, self.corner]
        blocks, links, among, border, corner = parts if scale == 1 else (scale * part for part in parts)
        if addition is None or addition.is_zero:
            return self if scale == 1 else type(self)(self.order, blocks, links, among, border, corner, (self, scale))
        own, further, others = (self.order[run] for run in self.runs)
        groups = own.reshape(blocks.shape[:2])
        is_wide = [self.position[tie.places].min() < len(border) for tie in addition.ties]
        few = tuple(tie for tie, wide in zip(addition.ties, is_wide, strict=True) if not wide)
        blocks = blocks.copy() if scale == 1 else blocks
        np.einsum("ijj->ij", blocks)[...] += addition.diagonal[groups]
        if len(further):
            among = among + diags_array(addition.diagonal[further], format="csr")
        corner = Addition(addition.diagonal, few).only(others).added_to(corner.copy())
        total = type(self)(self.order, blocks, links, among, border, corner)
        for tie in (tie for tie, wide in zip(addition.ties, is_wide, strict=True) if wide):
            if isinstance(tie, LevelTie) and np.array_equal(tie.table, groups.T):
                np.add(total.blocks, tie.block, out=total.blocks)
                continue
            if isinstance(tie, LevelTie) and (cells := self._cells_of(tie)) is not None:
                total.blocks[cells] += tie.block[:, :, None]
                continue
            entries = coo_array(tie.matrix)
            total = total._with(tie.places[entries.row], tie.places[entries.col], entries.data)
        return total

    def _cells_of(self, tie: LevelTie) -> tuple[IntArray, ...] | None:
        """Among the blocks; None unless each of its levels lies in one."""
        groups, slots = np.divmod(self.position[tie.table], self.blocks.shape[1])
        is_inside = (groups == groups[0]).all() and groups.max() < len(self.blocks)
        return (groups[0], slots[:, None], slots) if is_inside else None

    def _with(self, rows: IntArray, columns: IntArray, entries: Array) -> Self:
        """Plus these entries. If some tie two groups together, the grouping joins the further levels."""
        from scipy.sparse import csr_array

        start, count = self.links.shape
        within = self.position[rows] - start, self.position[columns] - start
        if within[0].min(initial=0) >= 0 and within[0].max(initial=0) < count:
            among = self.among + csr_array((entries, within), shape=(count, count))
            return type(self)(self.order, self.blocks, self.links, among, self.border, self.corner)
        added = csr_array((entries, (rows, columns)), shape=(len(self.order),) * 2)
        (own, further, others), k = (self.order[run] for run in self.runs), self.blocks.shape[1]
        first, second = self.position[rows] // k, self.position[columns] // k
        if ((first != second) & (np.maximum(first, second) < len(self.blocks))).any():
            return self.of_sparse(self.to_sparse() + added, own[:0, None], np.concatenate([own, further]), others)
        more = self.of_sparse(added, own.reshape(-1, k), further, others)
        parts = (getattr(self, name) + getattr(more, name) for name in ("blocks", "links", "among", "border", "corner"))
        return type(self)(self.order, *parts)

    def factor(self, free: BoolArray | None = None) -> BlockedFactor:
        if self.unscaled is not None:
            return self.unscaled[0].factor(free).scaled(self.unscaled[1])
        free = np.ones(len(self.order), bool) if free is None else free.copy()
        if (last := next((each for each in self._last if np.array_equal(each[0], free)), None)) is None:
            self._last[:] = [last := (free, BlockedFactor(self, free, self.diagonal))]
        return last[1]

    def weak_directions(self, free: BoolArray) -> tuple[IntArray, Any]:
        return weak_directions(self, free)

    def columns(self, places: IntArray) -> Array:
        if ((own := self.position[places] - len(self.border)) < 0).any():
            return np.asarray(self.to_sparse()[places].toarray().T)
        return np.vstack([self.border[:, own], self.corner[:, own]]).take(self.position, 0)

    def to_dense(self) -> Array:
        return np.asarray(self.to_sparse().toarray())

    def to_sparse(self) -> Any:
        from scipy.sparse import block_array, csr_array

        levels = block_array([[block_diagonal(self.blocks), self.links], [self.links.T, self.among]])
        border = csr_array(self.border)
        whole = block_array([[levels, border], [border.T, csr_array(self.corner)]], format="csr")
        return whole[self.position][:, self.position]
