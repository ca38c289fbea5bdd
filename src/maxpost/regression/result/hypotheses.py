"""What type II asks of each term: that it adds nothing to the model which lacks the terms that contain it."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from maxpost.arrays import Array, IntArray
from maxpost.estimate.wald import MOST_RESTRICTIONS, UntestableError
from maxpost.formula.encoder import Encoder
from maxpost.regression.result.record import RegressionRecord
from maxpost.solvers.addition import dense
from maxpost.solvers.roots import Root

# Of null vectors in standard errors, which are known to about the square of this.
_DEPENDENT = 1e-7
_NONE = np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """`relatives` are the columns of the terms that contain this one. Both are in ascending order."""

    name: str
    columns: IntArray
    relatives: IntArray
    is_pooled: bool = False

    @property
    def both(self) -> IntArray:
        return np.union1d(self.columns, self.relatives)


def hypotheses(encoder: Encoder, pooled: frozenset[str] = frozenset()) -> list[Hypothesis]:
    """For all but the smooths. A term that is `pooled` is part of the noise, and contains none."""
    if isinstance(encoder.layout, int):
        names = enumerate(encoder.fixed_names[encoder.intercept :], encoder.intercept)
        return [Hypothesis(name, np.array([column]), _NONE) for column, name in names]
    terms = [
        (term, frozenset(coded.factors))
        for term, coded in zip(encoder.terms, encoder.layout.coded_terms, strict=True)
        if not term.smooth
    ]
    products = [(term.columns, factors) for term, factors in terms if len(factors) > 1 and term.name not in pooled]
    return [
        Hypothesis(
            term.name,
            np.array(term.columns, np.intp),
            np.concatenate([_NONE, *(np.array(columns, np.intp) for columns, other in products if factors < other)]),
            term.name in pooled,
        )
        for term, factors in terms
    ]


def restrictions(fit: RegressionRecord, root: Root, hypothesis: Hypothesis) -> tuple[IntArray, Array]:
    """The places of some coefficients, and the independent combinations of them that the hypothesis makes 0.

    They are the term's coefficients as they would be estimated without its relatives: those that are uncorrelated with
    the relatives' under the model's `root`.
    """
    if len(hypothesis.both) > MOST_RESTRICTIONS:
        raise UntestableError(
            f"A Wald test takes up to {MOST_RESTRICTIONS:,} coefficients, with those of interactions."
        )
    (places, rows), (theirs, of_relatives) = (
        _estimable(fit, root, own) for own in (hypothesis.both, hypothesis.relatives)
    )
    if not len(of_relatives) or len(rows) == len(of_relatives):
        return places, rows[: len(rows) - len(of_relatives)]
    relatives = np.zeros((len(of_relatives), len(places)))
    relatives[:, np.searchsorted(places, theirs)] = of_relatives
    noise, count = root.take(places).to_dense(), len(rows) - len(relatives)
    is_own = rows[:, ~np.isin(places, theirs)].any(axis=1)
    rows, others = (
        _standardised(rows[is_own] if is_own.sum() == count else rows, noise),
        _standardised(relatives, noise),
    )
    rows -= np.linalg.lstsq((others @ noise).T, (rows @ noise).T)[0].T @ others
    return places, rows if len(rows) == count else np.linalg.svd(rows @ noise)[0][:, :count].T @ rows


def _standardised(rows: Array, noise: Array) -> Array:
    sd = np.hypot.reduce(rows @ noise, axis=1, initial=0)
    return np.asarray(rows / np.where(sd > 0, sd, 1)[:, None])


def _estimable(fit: RegressionRecord, root: Root, columns: IntArray) -> tuple[IntArray, Array]:
    """The combinations that must be 0 for these columns to be idle. An aliased column outside them can take up some."""
    layout, predictor = fit._predictor.layout, fit._predictor
    is_aliased = np.asarray(layout.table(np.isnan(fit._values), False).any(axis=0))
    is_aliased[0] &= not layout.has_cuts
    outside = np.flatnonzero(~np.isin(np.flatnonzero(is_aliased), columns))
    columns = columns[~is_aliased[columns]]
    places, rows = layout.places(columns), np.eye(len(columns))
    if len(columns) and len(outside) and (ties := dense(predictor.null_vectors[columns][:, outside])).any():
        sd = root.sd()[places[-len(columns) :]]
        sd = np.where(sd > 0, sd, 1)
        ties = ties[:, ties.any(axis=0)] / sd[:, None]
        rows = null_space((ties / np.abs(ties).max(axis=0)).T, _DEPENDENT).T / sd
    classes = np.eye(len(places) // max(len(columns), 1))
    return places, np.kron(classes[1:] - classes[:1] if predictor.family.is_shift_invariant else classes, rows)
