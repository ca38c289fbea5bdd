"""From a chunk to the arguments of the response, piece by piece, so that a question can swap the pieces that move.

Each argument is linear in the *parameters*: the fit's coefficients, and then the entries of each grouping's covariance.
The variance zᵀGz that a new level adds to a predictor has the products of the effects z as its columns.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, IntArray, made_finite
from maxpost.designs.block import Block
from maxpost.designs.design import Design
from maxpost.designs.parts import Coded, Dense
from maxpost.formula.inputs import Inputs, Placed
from maxpost.formula.layout import CodedGroup
from maxpost.regression.result.effects.response import Response
from maxpost.regression.result.prediction import GroupChoice, Predictor
from maxpost.regression.result.record import RegressionRecord
from maxpost.solvers.addition import Matrix
from maxpost.tables.chunks import Chunk


class Piece(NamedTuple):
    """Columns that add to some of the arguments. `places` has the parameter of each for each, or −1."""

    block: Block
    arguments: IntArray
    places: IntArray


class Terms(NamedTuple):
    """Places among the layout's terms and its groupings."""

    fixed: Sequence[int]
    grouped: Sequence[int] = ()
    has_constants: bool = False


@dataclass(frozen=True, eq=False)
class Arguments:
    """`predictor` has forgotten the levels of the groupings whose law is averaged over."""

    fit: RegressionRecord
    predictor: Predictor
    inputs: Inputs
    response: Response

    @classmethod
    def of(
        cls, fit: RegressionRecord, inputs: Inputs, scale: str, groups: GroupChoice, stated: Collection[str]
    ) -> Self:
        """A grouping keeps its levels if `groups` says so, or if the question states all its columns."""
        layout, whole = inputs.layout, fit._predictor
        chosen = whole.knowing(groups).encoder.layout
        forgotten = [
            name
            for group in layout.coded_groups
            if (name := layout.name_of(group.factors)) in getattr(chosen, "forgotten", ())
            and not inputs.read_by(group.factors) <= set(stated)
        ]
        kept = [name for name in {*whole.group_roots, *whole.level_variances} if name not in forgotten]
        predictor = whole.knowing([name for name in kept if not np.isnan(whole.level_variances.get(name, 0))])
        # A level that is kept may still be new, so only a pole is a reason to leave its variance out.
        random = [
            each for each in whole.encoder.groups if each.name in forgotten or whole.family.link.name != "inverse"
        ]
        varied = sorted({owner for group in random for owner in _owners(whole, group.columns.start)})
        return cls(fit, predictor, inputs, Response.of(whole.family, scale, tuple(varied)))

    @cached_property
    def values(self) -> Array:
        """The parameters, and a last 0 for the place −1."""
        roots = (self.predictor.group_roots[group.name] for group in self.predictor.encoder.groups)
        return np.concatenate([made_finite(self.fit._values), *((root @ root.T).ravel() for root in roots), [0]])

    @property
    def size(self) -> int:
        return len(self.values) - 1

    @cached_property
    def places(self) -> IntArray:
        """Of the coefficients, by predictor and column; −1 where there is none."""
        return self.predictor.layout.table(np.arange(self.predictor.layout.size), -1)

    @cached_property
    def every_term(self) -> Terms:
        layout = self.inputs.layout
        return Terms(range(len(layout.coded_terms)), range(len(layout.coded_groups)), True)

    def is_kept(self, group: CodedGroup) -> bool:
        return self.inputs.layout.name_of(group.factors) not in self._forgotten

    @property
    def _forgotten(self) -> Collection[str]:
        return getattr(self.predictor.encoder.layout, "forgotten", ())

    @cached_property
    def read_by_groups(self) -> list[frozenset[str]]:
        """The inputs that bear on what each grouping adds."""
        found = []
        for group in self.inputs.layout.coded_groups:
            effects = [place for bar in group.bars for term in bar.terms for place in term.factors]
            if self.is_kept(group):
                effects += group.factors
            found.append(self.inputs.read_by(effects if self.is_kept(group) or self.response.varied else ()))
        return found

    def read_by(self, terms: Terms) -> frozenset[str]:
        fixed = (place for number in terms.fixed for place in self.inputs.layout.coded_terms[number].factors)
        return self.inputs.read_by(fixed).union(*(self.read_by_groups[number] for number in terms.grouped))

    def terms_of(self, names: Collection[str]) -> Terms:
        fixed = sorted({number for name in names for number in self.inputs.terms_of[name]})
        return Terms(fixed, [number for number, own in enumerate(self.read_by_groups) if not own.isdisjoint(names)])

    def terms_but(self, terms: Terms) -> Terms:
        fixed, grouped, _ = self.every_term
        return Terms(sorted({*fixed} - {*terms.fixed}), sorted({*grouped} - {*terms.grouped}), True)

    def pieces(self, chunk: Chunk, terms: Terms, along: str | None = None) -> list[Piece]:
        """Of these terms, or of their derivatives `along` a number."""
        parts, pieces, layout = self.inputs.parts(chunk, terms.fixed, along), list[Piece](), self.predictor.layout
        for number in terms.grouped:
            self._add_group(chunk, number, along, parts, pieces)
        intercept = terms.has_constants and self.predictor.encoder.intercept
        if parts or intercept:
            places = self.places[:, np.concatenate([np.arange(int(intercept)), *(each.columns for each in parts)])]
            owners, design = np.flatnonzero((places >= 0).any(axis=1)), tuple(each.part for each in parts)
            pieces.append(Piece(Block.gather(Design(chunk.n_rows, design, intercept)), owners, places[owners]))
        if terms.has_constants and layout.constants:
            owners, places = np.arange(len(layout.columns), layout.n_predictors), np.arange(layout.size)
            pieces.append(
                Piece(Block.gather(Design(chunk.n_rows, (), True)), owners, layout.constants_in(places)[:, None])
            )
        return pieces

    def _add_group(
        self, chunk: Chunk, number: int, along: str | None, parts: list[Placed], pieces: list[Piece]
    ) -> None:
        group, term = self.inputs.layout.coded_groups[number], self.predictor.encoder.groups[number]
        if not (self.is_kept(group) or self.response.varied):
            return
        effects, is_new = self.inputs.effects(chunk, group, along), np.ones(1, bool)
        if self.is_kept(group):
            codes = self.inputs.level_codes(chunk, group)
            parts += (Placed(own, Coded(codes, term.n_levels, z)) for own, z in zip(term.table, effects, strict=True))
            is_new = codes == 0
        owners = [
            self.response.varied.index(at)
            for at in _owners(self.predictor, term.columns.start)
            if at in self.response.varied
        ]
        if owners and is_new.any():
            products = effects[:, None] * (effects if along is None else self.inputs.effects(chunk, group))
            products = products if along is None else products + products.swapaxes(0, 1)
            columns = Dense((products * is_new).reshape(-1, chunk.n_rows).T)
            earlier = sum(len(each.effects) ** 2 for each in self.predictor.encoder.groups[:number])
            places = self.predictor.layout.size + earlier + np.arange(columns.n_columns)
            block, count = Block.gather(Design(chunk.n_rows, (columns,), False)), self.predictor.layout.n_predictors
            pieces.append(Piece(block, count + np.array(owners), np.tile(places, (len(owners), 1))))

    def total(self, pieces: Iterable[Piece], n_rows: int, offset: Array | None = None) -> Array:
        """What they add to each argument, shape (arguments, rows)."""
        eta = np.zeros((self.response.n_arguments, n_rows))
        for block, arguments, places in pieces:
            eta[_as_index(arguments)] += block.matvec(self.values[places])
        if offset is not None:
            eta[0] += offset
        return eta

    def gradient(self, pieces: Iterable[Piece], slopes: Array) -> Array:
        """The transpose of `total`: from slopes of shape (quantities, arguments, rows) to (quantities, parameters)."""
        found = np.zeros((len(slopes), len(self.values)))
        for block, arguments, places in pieces if len(slopes) else ():
            sums = block.rmatvec(slopes[:, _as_index(arguments)].reshape(-1, block.n_rows))
            # A place may come twice, as the product rule gives a column twice.
            np.add.at(found.T, places.ravel(), sums.reshape(len(slopes), -1).T)
        return found[:, :-1]

    def matrix(self, pieces: Iterable[Piece], n_rows: int) -> Matrix:
        """`total` as a CSR array, with all the rows of one argument and then of the next."""
        from scipy.sparse import csr_array

        total = csr_array(shape := (self.response.n_arguments * n_rows, self.size))
        for block, arguments, places in pieces:
            entries = block.to_sparse().tocoo()
            rows, columns = arguments[:, None] * n_rows + entries.row, places[:, entries.col]
            cells = np.broadcast_to(entries.data, rows.shape)[columns >= 0], (rows[columns >= 0], columns[columns >= 0])
            total += csr_array(cells, shape)
        return total


def through(slopes: Array, matrix: Matrix) -> Matrix:
    """The Jacobian of each row's outputs, from their slopes (outputs, arguments, rows) and `Arguments.matrix`."""
    from scipy.sparse import csr_array

    outputs, arguments, rows = np.nonzero(slopes)
    n_outputs, _, n_rows = slopes.shape
    cells = slopes[outputs, arguments, rows], (rows * n_outputs + outputs, arguments * n_rows + rows)
    return csr_array(cells, (n_rows * n_outputs, matrix.shape[0])) @ matrix


def _owners(predictor: Predictor, column: int) -> list[int]:
    return [place for place, own in enumerate(predictor.layout.columns) if own is None or column in own]


def _as_index(ascending: IntArray) -> Any:
    """A slice spares a copy."""
    is_run = len(ascending) and ascending[-1] - ascending[0] == len(ascending) - 1
    return slice(ascending[0], ascending[-1] + 1) if is_run else ascending
