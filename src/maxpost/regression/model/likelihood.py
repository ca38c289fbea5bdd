"""The passes over the rows that give the loss, its gradient and its curvature, at dispersion 1."""

from functools import partial
from itertools import combinations_with_replacement
from typing import Any, Literal, NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.sources import Blocks, Least
from maxpost.families import RowFamily
from maxpost.families.base import Terms
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.solvers.conjugate import Outline
from maxpost.solvers.curvatures import (
    ArrowCurvature,
    Curvature,
    DenseCurvature,
    ProductCurvature,
    RootCurvature,
    ShiftInvariantCurvature,
)

# Extrapolating a quadratic loss down to a smaller share of itself would cancel too many digits.
_LEAST_EXTRAPOLATED_SHARE = 1e-3
# With no more columns than this, a Gram matrix for each pair of classes would be all overhead.
_NARROW = 4
# How much of a block is made dense at a time, for its root.
_ROOT_CELLS = 2**16

Kind = Literal["dense", "arrow", "product"]


class Form(NamedTuple):
    """Which curvature a pass makes. `span` holds the levels along an arrow's diagonal."""

    kind: Kind
    observed: bool = False
    span: slice | None = None
    dtype: type = float


DENSE = Form("dense")


class Sums(NamedTuple):
    """`least_curvature` is that of the row that adds least to the information, weight included; 0 if not known."""

    loss: float
    gradient: Array
    pearson: float
    information: Curvature | None
    least_curvature: float = 0.0


class Likelihood:
    """Remembers its last pass, since a new prior or dispersion often starts from the same iterate.

    With `extrapolate`, a quadratic loss whose curvature is known needs no further pass. With `keep`, each
    row's curvature is held between products, and not computed again for each. With `by_root`, a dense
    curvature comes from a QR factorisation of the rows.
    """

    def __init__(
        self,
        batches: Blocks[Batch],
        family: RowFamily,
        layout: Coefficients,
        intercept: bool,
        *,
        extrapolate: bool,
        keep: bool,
        by_root: bool,
    ) -> None:
        self._batches, self._family, self._layout, self._intercept = batches, family, layout, intercept
        self._keep, self._by_root = keep, by_root
        self._extrapolate = extrapolate and family.is_quadratic and not by_root
        self._last: tuple[Array, Form | None, Sums] | None = None

    @property
    def constant_information(self) -> Curvature | None:
        """The exact curvature of a quadratic loss, once a pass has made it."""
        if not self._family.is_quadratic or self._last is None or self._last[1] is None:
            return None
        return None if self._last[1].kind == "product" else self._last[2].information

    def sums(self, beta: Array, form: Form | None = None) -> Sums:
        if self._last is not None and form in (None, self._last[1]):
            iterate, known_form, known = self._last
            if iterate is beta or (iterate == beta).all():
                return known
            if (information := self.constant_information) is not None:
                if self._extrapolate:
                    bend = information.product(beta - iterate)
                    loss = known.loss + float((known.gradient + bend / 2) @ (beta - iterate))
                    if loss >= _LEAST_EXTRAPOLATED_SHARE * known.loss:
                        return Sums(loss, known.gradient + bend, 2 * loss, information)
                self._last = beta, known_form, self._pass(beta, None)._replace(information=information)
                return self._last[2]
        self._last = beta, form, self._pass(beta, form)
        return self._last[2]

    def corner(self, beta: Array, columns: IntArray, observed: bool) -> Curvature:
        """The information among a few of the columns."""
        return self._dense(self._batches.total(partial(_block_corner, beta, columns, observed, self._by_root))[0])

    def _pass(self, beta: Array, form: Form | None) -> Sums:
        if form is not None and form.kind == "product":  # its products need the same terms
            terms = self._batches.map(partial(_with_terms, beta), keep=self._keep)
            loss, gradient, pearson, *bends = terms.total(partial(_sums_of_terms, form, self._by_root))
        else:
            loss, gradient, pearson, *bends = self._batches.total(partial(_block_sums, beta, form, self._by_root))
        information: Curvature | None = None
        if form is not None and form.span is not None:
            information = ArrowCurvature(bends[1], bends[2], bends[3], form.span)
        elif form is not None and form.kind == "dense":
            information = self._dense(bends[1])
        elif form is not None and np.isfinite(loss):
            information = self._products(terms.map(partial(_curvature_of, form.observed), keep=self._keep), *bends[1:])
        # A NaN in a column whose coefficient is 0 may show in the gradient alone.
        loss = float(loss) + 0 * float(gradient.sum())
        return Sums(loss, gradient, float(pearson), information, float(bends[0].value) if bends else 0.0)

    def _dense(self, total: Array | RootCurvature) -> Curvature:
        return total if isinstance(total, RootCurvature) else dense_information(self._family, total)

    def _products(self, bent: Blocks[tuple[Batch, Array]], diagonal: Array, leading: Array) -> ProductCurvature:
        shift = np.zeros(self._layout.width) if self._family.is_shift_invariant else None
        outline = Outline(diagonal, self._layout.table(leading) if self._intercept else None, shift)
        return ProductCurvature(lambda vector: bent.total(partial(_block_product, vector))[0], outline)


def dense_information(family: RowFamily, matrix: Array) -> DenseCurvature | ShiftInvariantCurvature:
    return (
        ShiftInvariantCurvature(matrix, len(family.predictors)) if family.is_shift_invariant else DenseCurvature(matrix)
    )


def block_hessian(batch: Batch, curvature: Array, dtype: type = float) -> Array:
    """The dense curvature in the coordinates, from each row's curvature in its predictors."""
    family, block, layout, weighted = batch.family, batch.block, batch.coordinates, batch.responses.weighted
    if family.shape == ():
        return block.gram(weighted(curvature), dtype)
    count, width = layout.n_predictors, block.n_columns
    if family.has_classes and width <= _NARROW < count:
        outer = family.diagonal_and_outer(curvature)[1] * np.sqrt(weighted(np.ones(1)))
        spread = (outer[:, None] * block.to_dense().T).reshape(count * width, -1)
        hessian, own = -(spread @ spread.T), weighted(family.own_curvatures(curvature))
        for column, values in enumerate(block.to_dense().T):
            hessian.reshape(count, width, count, width)[range(count), column, range(count)] = block.rmatvec(
                own * values
            )
    else:
        hessian = np.zeros((layout.size, layout.size))
        for first, second in combinations_with_replacement(range(family.is_shift_invariant, count), 2):
            sign = 1 if first == second else -1  # positive weights halve the work
            gram = sign * layout.gram(
                block, first, second, sign * weighted(family.pair(curvature, first, second)), dtype
            )
            rows, columns = layout.slices[first], layout.slices[second]
            hessian[rows, columns], hessian[columns, rows] = gram, gram.T
    if family.is_shift_invariant:
        by_class = hessian.reshape(count, width, count, width)
        by_class[0] = -by_class[1:].sum(axis=0)
        by_class[:, :, 0] = -by_class[:, :, 1:].sum(axis=2)
    return hessian


def _block_root(batch: Batch, curvature: Array) -> RootCurvature:
    family, block = batch.family, batch.block
    size, weighted = batch.coordinates.size, np.atleast_2d(batch.responses.weighted(np.maximum(curvature, 0)))
    total, at_once = RootCurvature(np.zeros((0, size))), max(_ROOT_CELLS // max(size, 1), 2 * size) // len(weighted) + 1
    for start in range(0, block.n_rows, at_once):
        rows = slice(start, start + at_once)
        roots = np.sqrt(weighted[:, None, rows])
        if family.has_classes:
            # diag(p) − ppᵀ is the sum over the classes k of p[k]·(e[k] − p)(e[k] − p)ᵀ.
            shares, is_own = curvature[:, rows], np.eye(len(weighted), dtype=bool)[:, :, None]
            others = np.where(is_own, 0, shares).sum(axis=1)
            roots = roots * np.where(is_own, others, -shares)[:, -len(family.predictors) :]
        total += RootCurvature(np.einsum("ksn,nj->knsj", roots, block.to_dense(rows)).reshape(-1, size))
    return total


@np.errstate(all="ignore")
def _block_corner(beta: Array, columns: IntArray, observed: bool, by_root: bool, batch: Batch) -> tuple[Any]:
    curvature = _curvature_of(observed, _with_terms(beta, batch))[1]
    return ((_block_root if by_root else block_hessian)(batch.only(columns), curvature),)


def _block_sums(beta: Array, form: Form | None, by_root: bool, batch: Batch) -> tuple[Any, ...]:
    return _sums_of_terms(form, by_root, _with_terms(beta, batch))


def _with_terms(beta: Array, batch: Batch) -> tuple[Batch, Terms]:
    with np.errstate(all="ignore"):
        return batch, batch.terms(beta)


def _curvature_of(observed: bool, evaluated: tuple[Batch, Terms]) -> tuple[Batch, Array]:
    batch, terms = evaluated
    return batch, terms.observed if observed else terms.expected


def _sums_of_terms(form: Form | None, by_root: bool, evaluated: tuple[Batch, Terms]) -> tuple[Any, ...]:
    batch, (loss, slope, expected, observed) = evaluated
    responses, block = batch.responses, batch.block
    with np.errstate(all="ignore"):
        total, pulls, pearson = responses.total(loss), responses.weighted(slope), 0.0
        if batch.family.is_quadratic:
            pearson = 2 * float(total)
        elif batch.family.has_dispersion:
            pearson = float(np.dot(pulls / np.maximum(expected, 1e-300), slope))
        sums = total, batch.coordinates.gradient(block, pulls), pearson
        if form is None:
            return sums
        curvature = observed if form.observed else expected
        weights = responses.weighted(curvature)
        least = Least(np.minimum.reduce(weights, None, initial=np.inf))
        if form.kind == "product":
            own = responses.weighted(batch.family.own_curvatures(curvature))
            layout = batch.coordinates
            return (*sums, least, layout.gradient(block.squared(), np.abs(own)), layout.gradient(block, own))
        if form.span is None:
            dense = _block_root(batch, curvature) if by_root else block_hessian(batch, curvature, form.dtype)
            return (*sums, least, dense)
        rest, levels = block.split(form.span)
        shaft = levels.mapped(np.square).rmatvec(weights)
        return (*sums, least, rest.gram(weights), rest.cross(levels, weights), shaft)


def _block_product(vector: Array, bent: tuple[Batch, Array]) -> tuple[Array]:
    batch, curvature = bent
    return (batch.gradient(batch.family.hessian_product(curvature, batch.change(vector))),)
