"""Tell exactly dependent columns from merely ill-conditioned ones, and make both harmless.

A Gram matrix squares the condition number, so it cannot tell the two apart. Each doubtful column is
therefore replaced by its residual from the earlier columns, computed from the rows, and looked at again.
Among many levels thousands can be doubtful, so there the residuals' lengths are taken from the rows first.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.sources import Blocks
from maxpost.errors import ConvergenceError, InputError, listed
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.information import Form, summed_gram
from maxpost.regression.model.names import search_non_finite, terms_of
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.model.problem import Problem
from maxpost.solvers.addition import Addition, Matrix, dense
from maxpost.solvers.dependence import residuals
from maxpost.solvers.factors import Curvature
from maxpost.solvers.factors.null_space import cleaned, echelon

# A residual this small a share of the columns that made it is rounding, also after 15 digits of a text file.
_ROUNDING = 2e-14
_MAX_ROUNDS = 12
# Dependent indicators combine with whole numbers, which a Gram matrix misses by less than this.
_NEARLY_WHOLE = 1e-6
# Each replaced column is dense, so a blocked curvature takes no more than these.
_MOST_REPLACED = 100
# Up to this share of the columns, nearly dependent levels are chance, and are left for the certificate to judge.
_MOST_BY_CHANCE = 0.02
_DENSE_NULL_CELLS = 10**6


def flat_columns(posterior: Posterior) -> BoolArray:
    """The columns with some coefficient that only the data can hold."""
    return np.asarray(posterior.problem.basis.coefficients.table(posterior.penalty.improper).any(axis=0))


def rank_checked(posterior: Posterior, columns: IntArray | None = None) -> Problem:
    """The problem in a basis where these columns, with the prior's help, are far from dependent."""
    layout = posterior.problem.basis.coefficients
    if all(own is None for own in layout.columns):
        return _among(posterior, columns)
    # Columns may depend on each other, as long as no one predictor has them all.
    subsets = [layout.columns_of(number) for number in range(len(layout.columns))]
    for own in subsets:
        if len(chosen := own if columns is None else np.intersect1d(own, columns)):
            posterior = replace(posterior, problem=_among(posterior, chosen))
    problem, basis = posterior.problem, posterior.problem.basis
    vectors = basis.combinations()
    if problem.null_vectors is not None:
        vectors = np.hstack([vectors, dense(problem.null_vectors)])
    for column, vector in zip(np.r_[basis.replaced, basis.aliased], vectors.T, strict=True):
        if any(column in own and np.delete(vector, own).any() for own in subsets):
            raise InputError(
                f"{problem.encoder.names[column]!r} depends on other columns in one predictor, and not in another. "
                "Drop it from the former."
            )
    return problem


def _among(posterior: Posterior, columns: IntArray | None) -> Problem:
    problem = posterior.problem
    basis = _by_column(problem.basis, columns)
    chosen = np.arange(basis.width) if columns is None else columns
    prior = _prior_curvature(posterior, problem.typical_curvature)
    known, nulls = basis.aliased, None
    sizes: Array = np.zeros(basis.width)
    spreads = sizes
    places: IntArray
    for _ in range(_MAX_ROUNDS):
        form = Form("dense") if problem.kind == "dense" else problem.strategy.gram_form(basis, posterior.penalty)
        batches = problem.costs.blocks().map(partial(Batch.of, family=problem.family, basis=basis))
        gram = summed_gram(form, basis.coordinates, batches).plus(1, basis.curvature(prior))
        if not np.isfinite(gram.diagonal).all():
            search_non_finite(problem.source, problem.encoder)
            raise InputError("The squares of the columns overflow. Rescale those with values beyond 1e150.")
        if not sizes.any():
            spreads = _spread_over(chosen, np.sqrt(gram.diagonal / problem.totals.weight), basis.width)
            if problem.family.couples_rows:  # its matrix lacks what the sets absorb, which has rounding too
                spreads = np.sqrt(replace(problem, basis=basis.plain()).column_squares / problem.totals.weight)
            sizes = spreads if basis.centre is None else spreads + np.abs(basis.centre)
        lengths = sizes * np.sqrt(problem.totals.weight)
        lengths[basis.replaced] = lengths @ np.abs(basis.combinations())
        free, rounding = ~np.isin(chosen, basis.aliased), _ROUNDING * lengths[chosen]
        if form.partition is None:
            found = residuals(gram.to_dense(), ~free, rounding)
            places = np.flatnonzero(found.vanishing | found.doubtful)
            vectors, vanishing = found.vectors[:, places], found.vanishing[places]
        else:
            places, vectors, vanishing = _among_levels(gram, free, rounding, batches, basis.curvature(prior))
            if len(doubtful := chosen[places[~vanishing]]) > _MOST_REPLACED:
                if problem.basis.size <= MAX_DENSE_PARAMETERS:
                    return _among(replace(posterior, problem=replace(problem, kind="dense")), columns)
                _refuse_unless_chance(problem, doubtful)
                places, vectors, vanishing = places[vanishing], vectors[:, vanishing], vanishing[vanishing]
        if not len(places):
            break
        troubled, vectors, aliased = chosen[places], _combined(basis, chosen, vectors), basis.aliased
        if vanishing.any():
            nulls = _joined(nulls, vectors[:, vanishing])
            own = np.r_[np.setdiff1d(aliased, known), troubled[vanishing]]
            own, nulls = (own, nulls) if form.partition is None else echelon(nulls, spreads)
            aliased, nulls = np.union1d(known, own), nulls[:, np.argsort(own)]
            if not np.isin(troubled[vanishing], own).all():  # the others' residuals lean on these
                basis = replace(basis, aliased=aliased, replaced=known[:0], corrections=None)
                continue
        had_replaced = basis.corrections is not None
        basis = _rebased(basis, troubled[~vanishing], vectors[:, ~vanishing].toarray(), aliased)
        if vanishing.all() and (basis.corrections is not None or not had_replaced):
            break
    else:
        raise ConvergenceError("The columns are too nearly dependent to tell apart. Drop some, or add a prior.")
    problem = _in_basis(problem, basis)
    return (
        problem
        if nulls is None
        else _with_null_vectors(problem, np.setdiff1d(basis.aliased, known), nulls, sizes, spreads)
    )


def rebalanced(iterate: Iterate) -> Problem:
    """With residuals in the place of flat columns that are weak under this iterate's curvature.

    The intercept is one if the reference level's counts are a billionth of all.
    """
    problem, basis = iterate.posterior.problem, iterate.posterior.problem.basis
    if problem.family.shape or basis.columns is not None:
        return problem
    places, vectors = iterate.curvature.weak_directions(
        flat_columns(iterate.posterior) & (True if basis.free is None else basis.free)
    )
    if not 0 < len(places) <= _MOST_REPLACED or np.isin(places, basis.replaced).all():
        return problem
    vectors = _combined(basis, np.arange(basis.width), vectors).toarray()
    return _in_basis(problem, _rebased(basis, places, vectors, basis.aliased))


def rank_rechecked(posterior: Posterior, columns: IntArray) -> Problem:
    """With these columns checked as well as those that already were."""
    basis = posterior.problem.basis
    involved = np.flatnonzero(basis.combinations().any(axis=1))
    return rank_checked(posterior, np.union1d(columns, involved))


def rank_checked_where_flat(posterior: Posterior, beta: Array) -> Problem:
    """For a fit that forms no dense curvature: only the flat columns can be aliased."""
    problem, flat = posterior.problem, np.flatnonzero(flat_columns(posterior))
    if len(flat) <= problem.intercept:
        return problem
    if problem.strategy.gram_form(_by_column(problem.basis, flat), posterior.penalty).kind != "product":
        return rank_checked(posterior, None if len(flat) == problem.basis.width else flat)
    advice = f"Past {MAX_DENSE_PARAMETERS:,} coefficients none is dropped for you: pass a prior, such as 'auto'."
    if len(flat) > problem.totals.rows:
        raise InputError(f"{problem.totals.rows:,} rows cannot determine {len(flat):,} columns. {advice}")
    iterate = posterior.at(beta, problem.strategy.form(posterior.penalty))
    if not np.isfinite(iterate.value):
        return problem
    # What a solve cannot recover of an arbitrary vector lies in the curvature's null space.
    scale = np.sqrt(np.where(iterate.curvature.diagonal > 0, iterate.curvature.diagonal, 1))
    probe = np.random.default_rng(0).uniform(1, 2, len(beta)) / scale
    probe *= True if iterate.active is None else iterate.active
    factor, image = iterate.factor, iterate.curvature.product(probe)
    solved = factor.solve(image, 1e-9)
    lost = problem.basis.coordinates.table(np.abs((probe - solved) * scale)).max(axis=0)
    if lost.max() > 1e-2:
        terms = terms_of(problem.encoder, np.flatnonzero(lost > lost.max() / 100))
        raise InputError(f"The columns of {listed(terms)} are empty or depend on each other. {advice}")
    return problem


def describe_aliasing(problem: Problem) -> str:
    """Each aliased column as a combination of the others, for a warning."""
    assert problem.null_vectors is not None
    names, sentences = problem.encoder.names, []
    for column, vector in zip(problem.basis.aliased, dense(problem.null_vectors[:, :5]).T, strict=False):
        others = [other for other in np.flatnonzero(vector) if other != column]
        sums = " ".join(f"{-vector[other]:+.6g}·{names[other]}" for other in others[:6]).removeprefix("+")
        sums += " …" * (len(others) > 6)
        if problem.family.couples_rows:
            sums = f"{sums} + a constant" if sums else "a constant"
        sentences.append(f"{names[column]} = {sums or 0}")
    more = len(problem.basis.aliased) - len(sentences)
    if problem.family.couples_rows:
        return (
            f"Among the rows that are compared with each other, {'; '.join(sentences)}"
            f"{f'; and {more:,} more' * bool(more)}. Each stratum's baseline takes up a constant, so such a column's "
            "coefficient is NaN. Drop it: its products with other columns can still be estimated."
        )
    return (
        f"In every row, {'; '.join(sentences)}{f'; and {more:,} more' * bool(more)}. The data cannot tell such a "
        "column from the others, so its coefficient is NaN. Drop it, or pass a prior."
    )


def _prior_curvature(posterior: Posterior, typical: float) -> Addition:
    """Column by column, on the scale of the Gram matrix."""
    layout, whole = posterior.problem.basis.coefficients, posterior.penalty.typical_curvature
    scales = np.full(len(layout.columns), posterior.dispersion / typical)
    scales[1 : len(posterior.problem.encoder.submodels)] = 1  # a further formula's predictor has no units
    ties = (
        tie.only(np.arange(len(tie.places)), layout.columns_of(number)[tie.places]).scaled(scale)
        for number, scale in enumerate(scales if whole.ties else ())
        for tie in whole.only(np.arange(layout.size)[layout.slices[number]]).ties
    )
    return Addition((scales[:, None] * layout.table(whole.diagonal, np.inf)).min(axis=0), tuple(ties))


def _among_levels(
    gram: Curvature, free: BoolArray, rounding: Array, batches: Blocks[Batch], prior: Addition
) -> tuple[IntArray, Any, BoolArray]:
    """The weak columns, what is left of each, and whether the rows show that to be rounding."""
    places, vectors = gram.weak_directions(free)
    if not len(places):
        return places, vectors, np.zeros(0, bool)
    whole = np.rint(vectors.data)
    np.copyto(vectors.data, whole, where=(whole != 0) & (np.abs(vectors.data - whole) < _NEARLY_WHOLE))
    [squares] = batches.total(partial(_residual_squares, vectors.tocsr()))
    vanishing = (np.sqrt(squares) <= rounding @ abs(vectors)) & (prior.whole_diagonal() @ abs(vectors) == 0)
    return places, vectors, vanishing


def _refuse_unless_chance(problem: Problem, doubtful: IntArray) -> None:
    if len(doubtful) > _MOST_BY_CHANCE * problem.basis.width:
        raise InputError(
            f"{len(doubtful):,} columns of {listed(terms_of(problem.encoder, doubtful))} are so nearly dependent on "
            "others that their estimates would be mostly rounding. That happens where each level has a slope on a "
            "column far from 0, such as a time: subtract its mean, as in g:center(t), or each level's own."
        )


def _residual_squares(vectors: Any, batch: Batch) -> tuple[Array]:
    weights = batch.responses.weighted(np.ones(batch.block.n_rows))
    return (weights @ (batch.block.to_sparse() @ vectors).power(2),)


def _by_column(basis: Basis, columns: IntArray | None) -> Basis:
    return replace(basis, coefficients=Coefficients(basis.width), columns=columns, sum_to_zero=np.zeros(0, np.intp))


def _in_basis(problem: Problem, basis: Basis) -> Problem:
    whole = replace(problem.basis, replaced=basis.replaced, corrections=basis.corrections, aliased=basis.aliased)
    return replace(problem, basis=whole)


def _joined(left: Matrix | None, right: Matrix) -> Any:
    from scipy.sparse import csc_array, hstack

    return right if left is None else hstack([csc_array(left), right], format="csc")


def _spread_over(chosen: IntArray, values: Array, width: int) -> Array:
    spread = np.zeros((width, *values.shape[1:]))
    spread[chosen] = values
    return spread


def _combined(basis: Basis, chosen: IntArray, vectors: Matrix) -> Any:
    """Combinations of the basis's columns, as combinations of the centred ones in a CSC array."""
    from scipy.sparse import csc_array

    own = csc_array(vectors)
    spread = csc_array((own.data, chosen[own.indices], own.indptr), (basis.width, own.shape[1]))
    return spread if basis.corrections is None else spread + csc_array(basis.corrections) @ spread[basis.replaced]


def _rebased(basis: Basis, doubtful: IntArray, combinations: Array, aliased: IntArray) -> Basis:
    vectors = dict(
        zip(np.r_[basis.replaced, doubtful].tolist(), np.hstack([basis.combinations(), combinations]).T, strict=True)
    )
    replaced = np.setdiff1d(list(vectors), aliased).astype(np.intp)
    corrections = np.array([vectors[column] for column in replaced.tolist()]).T.reshape(basis.width, -1)
    # A residual that leans on an aliased column would move that column's coefficient, so it is found anew.
    if not len(replaced) or corrections[aliased].any():
        return replace(basis, aliased=aliased, replaced=replaced[:0], corrections=None)
    corrections[replaced, np.arange(len(replaced))] -= 1
    return replace(basis, aliased=aliased, replaced=replaced, corrections=corrections)


def _with_null_vectors(problem: Problem, own: IntArray, nulls: Any, sizes: Array, spreads: Array) -> Problem:
    from scipy.sparse import csc_array, vstack

    basis, vectors = problem.basis, cleaned(nulls, spreads)
    vectors += csc_array((1 - vectors[own, np.arange(len(own))], (own, np.arange(len(own)))), vectors.shape)
    tolerances = (1e-7 * spreads + 1e-11 * sizes) @ abs(vectors)
    if basis.returned_centre is not None:
        first = vectors[[0]].toarray()[0] - basis.returned_centre @ vectors
        vectors = vstack([csc_array([first * (np.abs(first) >= tolerances / 10)]), vectors[1:]], format="csc")
    if problem.null_vectors is not None and problem.null_tolerances is not None:
        order = np.argsort(np.r_[np.setdiff1d(basis.aliased, own), own])
        vectors = _joined(problem.null_vectors, vectors)[:, order]
        tolerances = np.r_[problem.null_tolerances, tolerances][order]
    is_few = basis.width * len(tolerances) <= max(_DENSE_NULL_CELLS, 2 * vectors.nnz)
    return replace(problem, null_vectors=vectors.toarray() if is_few else vectors, null_tolerances=tolerances)
