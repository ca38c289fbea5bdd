"""The passes over the rows that give the loss, its gradient and its curvature, at dispersion 1."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.sources import Blocks, Least
from maxpost.families import RowFamily
from maxpost.families.base import Terms
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.information import DENSE, Form, block_information, summed_information
from maxpost.solvers.factors import Curvature, Outline, ProductCurvature

# Extrapolating a quadratic loss down to a smaller share of itself would cancel too many digits.
_LEAST_EXTRAPOLATED_SHARE = 1e-3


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
                    product = information.product(beta - iterate)
                    loss = known.loss + float((known.gradient + product / 2) @ (beta - iterate))
                    if loss >= _LEAST_EXTRAPOLATED_SHARE * known.loss:
                        return Sums(loss, known.gradient + product, 2 * loss, information)
                self._last = beta, known_form, self._pass(beta, None)._replace(information=information)
                return self._last[2]
        self._last = beta, form, self._pass(beta, form)
        return self._last[2]

    def corner(self, beta: Array, columns: IntArray, observed: bool) -> Curvature:
        """The information among a few of the columns."""
        [total] = self._batches.total(partial(_block_corner, beta, columns, observed, self._by_root))
        return summed_information(DENSE, self._family, self._layout, total)

    def _pass(self, beta: Array, form: Form | None) -> Sums:
        if form is not None and form.kind == "product":  # its products need the same terms
            terms = self._batches.map(partial(_with_terms, beta), keep=self._keep)
            loss, gradient, pearson, *curvatures = terms.total(partial(_sums_of_terms, form, self._by_root))
        else:
            loss, gradient, pearson, *curvatures = self._batches.total(partial(_block_sums, beta, form, self._by_root))
        information: Curvature | None = None
        if form is not None and form.kind != "product":
            information = summed_information(form, self._family, self._layout, curvatures[1])
        elif form is not None and np.isfinite(loss):
            information = self._products(
                terms.map(partial(_curvature_of, form.observed), keep=self._keep), *curvatures[1:]
            )
        # A NaN in a column whose coefficient is 0 may show in the gradient alone.
        loss = float(loss) + 0 * float(gradient.sum())
        return Sums(loss, gradient, float(pearson), information, float(curvatures[0].value) if curvatures else 0.0)

    def _products(self, curved: Blocks[tuple[Batch, Array]], diagonal: Array, leading: Array) -> ProductCurvature:
        shift = np.zeros(self._layout.width) if self._family.is_shift_invariant else None
        outline = Outline(diagonal, self._layout.table(leading) if self._intercept else None, shift)
        return ProductCurvature(lambda vector: curved.total(partial(_block_product, vector))[0], outline)


@np.errstate(all="ignore")
def _block_corner(beta: Array, columns: IntArray, observed: bool, by_root: bool, batch: Batch) -> tuple[Any]:
    curvature = _curvature_of(observed, _with_terms(beta, batch))[1]
    return (block_information(DENSE, by_root, batch.only(columns), curvature),)


def _block_sums(beta: Array, form: Form | None, by_root: bool, batch: Batch) -> tuple[Any, ...]:
    return _sums_of_terms(form, by_root, _with_terms(beta, batch))


@np.errstate(all="ignore")
def _with_terms(beta: Array, batch: Batch) -> tuple[Batch, Terms]:
    return batch, batch.terms(beta)


def _curvature_of(observed: bool, evaluated: tuple[Batch, Terms]) -> tuple[Batch, Array]:
    batch, terms = evaluated
    return batch, terms.observed if observed else terms.expected


@np.errstate(all="ignore")
def _sums_of_terms(form: Form | None, by_root: bool, evaluated: tuple[Batch, Terms]) -> tuple[Any, ...]:
    batch, (loss, slope, expected, observed) = evaluated
    responses, block = batch.responses, batch.block
    total, scores, pearson = responses.total(loss), responses.weighted(slope), 0.0
    if batch.family.is_quadratic:
        pearson = 2 * float(total)
    elif batch.family.has_dispersion:
        pearson = float(np.dot(scores / np.maximum(expected, 1e-300), slope))
    sums = total, batch.coordinates.gradient(block, scores), pearson
    if form is None:
        return sums
    curvature = observed if form.observed else expected
    least = Least(0.0 if batch.family.couples_rows else responses.weighted(curvature).min(initial=np.inf))
    if form.kind == "product":
        own = responses.weighted(batch.family.own_curvatures(curvature))
        layout = batch.coordinates
        return (*sums, least, layout.gradient(block.squared(), np.abs(own)), layout.gradient(block, own))
    return (*sums, least, block_information(form, by_root, batch, curvature))


def _block_product(vector: Array, curved: tuple[Batch, Array]) -> tuple[Array]:
    batch, curvature = curved
    return (batch.gradient(batch.family.hessian_product(curvature, batch.change(vector))),)
