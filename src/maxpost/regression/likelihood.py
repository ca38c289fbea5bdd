"""The passes over the rows that give the loss, its gradient and its curvature, at dispersion 1."""

from functools import partial
from itertools import combinations_with_replacement
from typing import Any, Literal, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.sources import Blocks
from maxpost.families import Family
from maxpost.regression.cases import Cases
from maxpost.solvers.conjugate import Outline
from maxpost.solvers.curvatures import ArrowCurvature, BlindCurvature, Curvature, DenseCurvature, ProductCurvature

# Extrapolating a quadratic loss down to a smaller share of itself would cancel too many digits.
_LEAST_EXTRAPOLATED_SHARE = 1e-3


class Form(NamedTuple):
    """Which curvature a pass makes. `span` holds the levels along an arrow's diagonal."""

    kind: Literal["dense", "arrow", "product"]
    observed: bool = False
    span: slice | None = None
    dtype: type = float


DENSE = Form("dense")


class Sums(NamedTuple):
    loss: float
    gradient: Array
    pearson: float
    information: Curvature | None


class Likelihood:
    """Remembers its last pass, since a new prior or dispersion often starts from the same place.

    With `extrapolate`, a quadratic loss whose curvature is known needs no further pass. With `keep`, each
    row's curvature is held between products, and not computed again for each.
    """

    def __init__(self, cases: Blocks[Cases], family: Family, intercept: bool, extrapolate: bool, keep: bool) -> None:
        self._cases, self._family, self._intercept = cases, family, intercept
        self._keep = keep
        self._extrapolate = extrapolate and family.is_quadratic
        self._last: tuple[Array, Form | None, Sums] | None = None

    @property
    def constant_information(self) -> Curvature | None:
        """The exact curvature of a quadratic loss, once a pass has made it."""
        if not self._family.is_quadratic or self._last is None or self._last[1] is None:
            return None
        return None if self._last[1].kind == "product" else self._last[2].information

    def sums(self, theta: Array, form: Form | None = None) -> Sums:
        if self._last is not None and form in (None, self._last[1]):
            place, known_form, known = self._last
            if place is theta or (place == theta).all():
                return known
            if (information := self.constant_information) is not None:
                if self._extrapolate:
                    bend = information.product(theta - place)
                    loss = known.loss + float((known.gradient + bend / 2) @ (theta - place))
                    if loss >= _LEAST_EXTRAPOLATED_SHARE * known.loss:
                        return Sums(loss, known.gradient + bend, 2 * loss, information)
                self._last = theta, known_form, self._pass(theta, None)._replace(information=information)
                return self._last[2]
        self._last = theta, form, self._pass(theta, form)
        return self._last[2]

    def _pass(self, theta: Array, form: Form | None) -> Sums:
        dense = form if form is not None and form.kind != "product" else None
        loss, gradient, pearson, *grams = self._cases.total(partial(_block_sums, theta, dense))
        information: Curvature | None = None
        if dense is not None and dense.span is not None:
            information = ArrowCurvature(grams[0], grams[1], grams[2], dense.span)
        elif dense is not None:
            information = dense_information(self._family, grams[0])
        elif form is not None and np.isfinite(loss):
            information = self._products(theta, form.observed)
        # A NaN in a column whose coefficient is 0 may show in the gradient alone.
        return Sums(float(loss) + 0 * float(gradient.sum()), gradient.ravel(), float(pearson), information)

    def _products(self, theta: Array, observed: bool) -> ProductCurvature:
        bent = self._cases.map(partial(_with_curvature, theta, observed), keep=self._keep)
        diagonal, leading = bent.total(_block_diagonal)
        shift = np.zeros(diagonal.shape[-1]) if self._family.is_blind else None
        outline = Outline(diagonal.ravel(), leading if self._intercept else None, shift)
        return ProductCurvature(lambda vector: bent.total(partial(_block_product, vector))[0].ravel(), outline)


def dense_information(family: Family, matrix: Array) -> DenseCurvature | BlindCurvature:
    return BlindCurvature(matrix, family.sets) if family.is_blind else DenseCurvature(matrix)


def block_hessian(cases: Cases, curvature: Array, dtype: type = float) -> Array:
    """The dense curvature in the coordinates, from each row's curvature in its predictors."""
    family, width = cases.family, cases.block.n_columns
    if family.shape == ():
        return cases.block.gram(cases.responses.weighted(curvature), dtype)
    hessian, known = np.zeros((family.sets, width, family.sets, width)), int(family.is_blind)
    for first, second in combinations_with_replacement(range(known, family.sets), 2):
        sign = 1 if first == second else -1  # positive weights halve the work
        weights = sign * cases.responses.weighted(family.pair(curvature, first, second))
        hessian[first, :, second] = hessian[second, :, first] = sign * cases.block.gram(weights, dtype)
    if known:
        hessian[0] = -hessian[1:].sum(axis=0)
        hessian[:, :, 0] = -hessian[:, :, 1:].sum(axis=2)
    return hessian.reshape(family.sets * width, family.sets * width)


def _block_sums(theta: Array, form: Form | None, cases: Cases) -> tuple[Any, ...]:
    responses, block = cases.responses, cases.block
    with np.errstate(all="ignore"):
        loss, slope, expected, observed = cases.terms(theta)
        total, pulls, pearson = responses.total(loss), responses.weighted(slope), 0.0
        if cases.family.is_quadratic:
            pearson = 2 * float(total)
        elif cases.family.has_dispersion:
            pearson = float(np.dot(pulls / np.maximum(expected, 1e-300), slope))
        sums = total, block.rmatvec(pulls), pearson
        if form is None:
            return sums
        curvature = observed if form.observed else expected
        if form.span is None:
            return (*sums, block_hessian(cases, curvature, form.dtype))
        (rest, levels), weights = block.split(form.span), responses.weighted(curvature)
        return (*sums, rest.gram(weights), rest.cross(levels, weights), levels.squared().rmatvec(weights))


def _with_curvature(theta: Array, observed: bool, cases: Cases) -> tuple[Cases, Array]:
    with np.errstate(all="ignore"):
        terms = cases.terms(theta)
    return cases, terms.observed if observed else terms.expected


def _block_diagonal(bent: tuple[Cases, Array]) -> tuple[Array, Array]:
    cases, curvature = bent
    weights = cases.responses.weighted(cases.family.own_curvatures(curvature))
    return cases.block.squared().rmatvec(np.abs(weights)), np.atleast_2d(cases.block.rmatvec(weights))


def _block_product(vector: Array, bent: tuple[Cases, Array]) -> tuple[Array]:
    cases, curvature = bent
    return (cases.block.rmatvec(cases.responses.weighted(cases.family.bend(curvature, cases.change(vector)))),)
