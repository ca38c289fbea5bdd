"""Tell exactly dependent columns from merely ill-conditioned ones, and make both harmless.

A Gram matrix squares the condition number, so it cannot tell the two apart. Each doubtful column is
therefore replaced by its residual from the earlier columns, computed from the rows, and looked at again.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import ConvergenceError, InputError, listed
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.names import search_non_finite, terms_of
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.solvers.addition import Addition
from maxpost.solvers.dependence import residuals

# A residual this small a share of the columns that made it is rounding, also after 15 digits of a text file.
_ROUNDING = 2e-14
_MAX_ROUNDS = 12


def flat_columns(posterior: Posterior) -> BoolArray:
    """The columns with some coefficient that has no proper prior."""
    return np.asarray(posterior.problem.basis.coefficients.table(~posterior.penalty.covered).any(axis=0))


def rank_checked(posterior: Posterior, columns: IntArray | None = None) -> Problem:
    """The problem in a basis where these columns, with the prior's help, are far from dependent."""
    problem = posterior.problem
    basis = replace(
        problem.basis, coefficients=Coefficients(problem.basis.width), columns=columns, sum_to_zero=np.zeros(0, np.intp)
    )
    chosen = np.arange(basis.width) if columns is None else columns
    prior = _prior_curvature(posterior, problem.typical_curvature)
    nulls: dict[int, Array] = {}
    sizes: Array = np.zeros(basis.width)
    spreads = sizes
    for _ in range(_MAX_ROUNDS):
        gram = _gram(problem, basis) + basis.curvature(prior).to_dense()
        if not np.isfinite(gram).all():
            search_non_finite(problem.source, problem.encoder)
            raise InputError("The squares of the columns overflow. Rescale those with values beyond 1e150.")
        if not sizes.any():
            spreads = _spread_over(chosen, np.sqrt(gram.diagonal() / problem.totals.weight), basis.width)
            sizes = spreads if basis.centre is None else spreads + np.abs(basis.centre)
        lengths = sizes * np.sqrt(problem.totals.weight)
        lengths[basis.replaced] = lengths @ np.abs(basis.combinations())
        found = residuals(gram, np.isin(chosen, basis.aliased), _ROUNDING * lengths[chosen])
        troubled = found.vanishing | found.doubtful
        combined = _combined(basis, chosen, found.vectors[:, troubled])
        vectors = dict(zip(chosen[troubled].tolist(), combined.T, strict=True))
        nulls |= {column: vectors[column] for column in chosen[found.vanishing].tolist()}
        basis = _rebased(basis, {column: vectors[column] for column in chosen[found.doubtful].tolist()}, nulls)
        if not found.doubtful.any() and (basis.corrections is not None or not found.vanishing.any()):
            break
    else:
        raise ConvergenceError("The columns are too nearly dependent to tell apart. Drop some, or add a prior.")
    whole = replace(problem.basis, replaced=basis.replaced, corrections=basis.corrections, aliased=basis.aliased)
    problem = replace(problem, basis=whole)
    return _with_null_vectors(problem, nulls, sizes, spreads) if nulls else problem


def rank_rechecked(posterior: Posterior, columns: IntArray) -> Problem:
    """With these columns checked as well as those that already were."""
    basis = posterior.problem.basis
    involved = np.flatnonzero(basis.combinations().any(axis=1))
    return rank_checked(posterior, np.union1d(columns, involved))


def rank_checked_without_matrix(posterior: Posterior, beta: Array) -> Problem:
    """For a fit that forms no dense curvature: only the flat columns can be aliased."""
    problem, flat = posterior.problem, np.flatnonzero(flat_columns(posterior))
    if len(flat) <= problem.intercept:
        return problem
    if len(flat) <= MAX_DENSE_PARAMETERS:
        return rank_checked(posterior, flat)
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
    for column, vector in list(zip(problem.basis.aliased, problem.null_vectors.T, strict=True))[:5]:
        others = [other for other in np.flatnonzero(vector) if other != column]
        sums = " ".join(f"{-vector[other]:+.6g}·{names[other]}" for other in others[:6]).removeprefix("+")
        sentences.append(f"{names[column]} = {sums or 0}{' …' * (len(others) > 6)}")
    more = len(problem.basis.aliased) - len(sentences)
    return (
        f"In every row, {'; '.join(sentences)}{f'; and {more:,} more' * bool(more)}. The data cannot tell such a "
        "column from the others, so its coefficient is NaN. Drop it, or pass a prior."
    )


def _prior_curvature(posterior: Posterior, typical: float) -> Addition:
    """Column by column, on the scale of the Gram matrix."""
    penalty, basis, scale = posterior.penalty, posterior.problem.basis, posterior.dispersion / typical
    layout, whole = basis.coefficients, penalty.typical_curvature
    full = (places for places in layout.table(np.arange(layout.size), -1) if places.min() >= 0)
    ties = tuple(tie.scaled(scale) for places in full for tie in whole.only(places).ties)
    return Addition(scale * layout.table(whole.diagonal, np.inf).min(axis=0), ties)


def _gram(problem: Problem, basis: Basis) -> Array:
    return problem.source.blocks().map(partial(Batch.of, family=problem.family, basis=basis)).total(_block_gram)[0]


@np.errstate(all="ignore")
def _block_gram(batch: Batch) -> tuple[Array]:
    return (batch.block.gram(batch.responses.weighted(np.ones(batch.block.n_rows))),)


def _spread_over(chosen: IntArray, values: Array, width: int) -> Array:
    spread = np.zeros((width, *values.shape[1:]))
    spread[chosen] = values
    return spread


def _combined(basis: Basis, chosen: IntArray, vectors: Array) -> Array:
    """Combinations of the basis's columns, as combinations of the centred ones."""
    vectors = _spread_over(chosen, vectors, basis.width)
    return vectors if basis.corrections is None else vectors + basis.corrections @ vectors[basis.replaced]


def _rebased(basis: Basis, doubtful: dict[int, Array], nulls: dict[int, Array]) -> Basis:
    aliased = np.union1d(basis.aliased, list(nulls)).astype(np.intp)
    vectors = dict(zip(basis.replaced.tolist(), basis.combinations().T, strict=True)) | doubtful
    replaced = np.setdiff1d(list(vectors), aliased).astype(np.intp)
    corrections = np.array([vectors[column] for column in replaced.tolist()]).T.reshape(basis.width, -1)
    # A residual that leans on an aliased column would move that column's coefficient, so it is found anew.
    if not len(replaced) or corrections[aliased].any():
        return replace(basis, aliased=aliased, replaced=replaced[:0], corrections=None)
    corrections[replaced, np.arange(len(replaced))] -= 1
    return replace(basis, aliased=aliased, replaced=replaced, corrections=corrections)


def _with_null_vectors(problem: Problem, nulls: dict[int, Array], sizes: Array, spreads: Array) -> Problem:
    basis = problem.basis
    vectors = np.array([nulls[column] for column in sorted(nulls)]).T
    vectors[np.abs(vectors) * spreads[:, None] < 1e-9 * (spreads @ np.abs(vectors))] = 0
    vectors[sorted(nulls), np.arange(len(nulls))] = 1
    tolerances = (1e-7 * spreads + 1e-11 * sizes) @ np.abs(vectors)
    if basis.centre is not None:
        vectors[0] -= basis.centre @ vectors
        vectors[0, np.abs(vectors[0]) < tolerances / 10] = 0
    if problem.null_vectors is not None and problem.null_tolerances is not None:
        order = np.argsort(np.r_[np.setdiff1d(basis.aliased, list(nulls)), sorted(nulls)])
        vectors = np.hstack([problem.null_vectors, vectors])[:, order]
        tolerances = np.r_[problem.null_tolerances, tolerances][order]
    return replace(problem, null_vectors=vectors, null_tolerances=tolerances)
