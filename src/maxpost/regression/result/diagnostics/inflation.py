"""Fox and Monette's (1992) generalised variance inflation factor, from the covariance of the coefficients."""

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import InputError
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.result.record import RegressionRecord
from maxpost.solvers.addition import dense
from maxpost.solvers.dense import Cholesky, inverse_root, triangle
from maxpost.solvers.roots import Root

# Of a null vector's largest part, in errors of the coefficients: a smaller one is rounding.
_LEAST_PART = 1e-7


@np.errstate(invalid="ignore")
def inflation_factors(fit: RegressionRecord) -> dict[str, float]:
    """Each formula's terms are compared with each other. A sandwich has no part in it."""
    layout, terms = fit._predictor.layout, _terms(fit)
    if (count := sum(map(len, terms.values())) * len(layout.columns)) > MAX_DENSE_PARAMETERS:
        raise InputError(
            f"vif() needs the correlations among all the coefficients, and these {count:,} are past the limit of "
            f"{MAX_DENSE_PARAMETERS:,}. Fit the terms in question without the largest category, or write it as (1 | g)."
        )
    covariance = fit._uncertainty("vif()") if fit._model_covariance is None else fit._model_covariance()
    if covariance.root is None:
        raise InputError(f"vif() cannot be had. {covariance.note}")
    places = layout.table(np.arange(layout.size), -1)
    is_known, found = np.isfinite(covariance.se), dict.fromkeys(terms, np.nan)
    for owners in [places] if fit._predictor.family.has_classes else places[:, None]:
        own = {name: owners[:, columns] for name, columns in terms.items() if owners[0, columns[0]] >= 0}
        found |= _among(own, covariance.root, is_known, fit._predictor.family.is_shift_invariant)
    is_tangled = _tangled(fit, covariance.se)
    return found | {name: np.inf for name, columns in terms.items() if is_tangled[columns].any()}


def _terms(fit: RegressionRecord) -> dict[str, range]:
    """The columns of each, but for the groups."""
    encoder = fit._predictor.encoder
    if isinstance(encoder.layout, int):
        return {name: range(at, at + 1) for at, name in enumerate(encoder.names) if at >= encoder.intercept}
    groupings = {each.name for each in fit._groupings}
    return {term.name: term.columns for term in encoder.terms if term.columns and term.name not in groupings}


def _among(terms: dict[str, IntArray], root: Root, is_known: BoolArray, is_shift_invariant: bool) -> dict[str, float]:
    """det(C)·det(P) over a term's coefficients, where P is the inverse of the covariance C among all the terms'."""
    if not terms:
        return {}
    table, owners = np.hstack(list(terms.values())), np.arange(len(terms)).repeat([t.shape[1] for t in terms.values()])
    own = root.take(table.ravel())
    rows = (own.core if own.is_dense else _square_root(own)).reshape(*table.shape, -1)
    rows, is_known = np.where(is_known[table][..., None], rows, 0), is_known[table]
    if is_shift_invariant:  # only the differences from a class are measured; under a lasso, from one that stays at 0
        reference = is_known.argmin(axis=0), np.arange(table.shape[1])
        rows, is_known[reference] = rows - rows[reference], False
    rows, owners = rows[is_known], np.broadcast_to(owners, table.shape)[is_known]
    rows = rows / np.abs(rows).max(axis=1, keepdims=True, initial=0)
    if not len(rows) or rows.shape[1] < len(rows) or not np.isfinite(rows).all():
        return {}
    inverse, sizes = inverse_root(triangle(rows.T)), np.bincount(owners, minlength=len(terms))
    logs = np.bincount(owners, np.log(np.vecdot(rows, rows) * np.vecdot(inverse, inverse)), len(terms))
    for term in np.flatnonzero(sizes > 1):
        logs[term] = sum(Cholesky.of_root(each[owners == term].T).log_determinant() for each in (rows, inverse))
    return dict(zip(terms, np.where(sizes > 0, np.exp(logs), np.nan).tolist(), strict=True))


def _square_root(root: Root) -> Array:
    return np.asarray(Cholesky(root.columns(np.arange(root.size))).upper.T)


def _tangled(fit: RegressionRecord, se: Array) -> BoolArray:
    """The columns that are aliased, and those that they depend on."""
    predictor = fit._predictor
    if not predictor.null_tolerances.size:
        return np.zeros(predictor.layout.width, bool)
    errors = np.fmax.reduce(predictor.layout.table(se, np.nan), axis=0)[:, None]
    vectors = np.abs(dense(predictor.null_vectors))
    parts = np.nan_to_num(vectors / errors)
    return np.asarray(((parts > _LEAST_PART * parts.max(axis=0)) | (np.isnan(errors) & (vectors == 1))).any(axis=1))
