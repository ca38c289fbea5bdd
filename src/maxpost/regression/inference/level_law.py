"""The doubt about the levels' law, for a mean that is taken over it.

Under a link that bends, such a mean depends on the groups' covariances. Their errors go with those of the
coefficients: in a logistic model a larger sd comes with larger coefficients, and the two nearly cancel.
"""

from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.estimate.saved import Saved
from maxpost.formula.encoder import Encoder
from maxpost.priors.grouped import symmetric_units
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.grouping import runs_of
from maxpost.solvers.addition import Matrix, dense
from maxpost.solvers.dense import triangle


class LevelLaw(NamedTuple):
    """Each matrix has a row for every entry of every grouping's covariance, in order.

    Attributes:
        places: Of the coefficients that are no levels.
        slopes: The regression of the entries' errors on those coefficients' errors.
        residual: The root of the covariance of what that leaves.
    """

    places: IntArray
    slopes: Array
    residual: Array

    def entries(self) -> dict[str, object]:
        return self._asdict()

    @classmethod
    def read(cls, saved: Saved, encoder: Encoder, size: int) -> "LevelLaw":
        places, count = saved.vector("places"), _starts(encoder)[-1]
        if not np.isin(places, np.arange(size)).all():
            raise saved.wrong("places")
        slopes, residual = saved.matrix("slopes", count, len(places)), saved.matrix("residual", count, None)
        return cls(places.astype(np.intp), slopes, residual)

    def folded(self, in_coefficients: Matrix, in_entries: Matrix) -> tuple[Matrix, Array]:
        """From a CSR Jacobian in two parts: one in the coefficients alone, and the sd of each row's further error."""
        from scipy.sparse import csr_array

        own = csr_array((rows := dense(in_entries)) @ self.slopes)
        own = csr_array((own.data, self.places[own.indices], own.indptr), in_coefficients.shape)
        return in_coefficients + own, np.linalg.norm(rows @ self.residual, axis=1)


def level_law(refits: Refits) -> LevelLaw | None:
    """None where no mean depends on the groups' covariances."""
    scales, integral, basis = refits.fitted.scales, refits.fitted.integral, refits.solution.problem.basis
    encoder = refits.whole.encoder
    if scales is None or integral is None or integral.is_singular or not encoder.groups:
        return None
    root, starts = integral.parameter_root, _starts(encoder)
    runs = {run.name: run for run in runs_of(encoder.groups)}
    logs = {term.names[0]: scales.optimum.trial.logs[span] for term, span in scales.groups}
    entries, row = np.zeros((starts[-1], root.shape[1])), len(root) - sum(len(term.names) for term in integral.terms)
    for term in integral.terms:
        changes = root[row : (row := row + len(term.names))]
        if run := runs.get(term.names[0]):
            own, block = term.root(logs[run.name]), np.array(run.block)
            cells = starts[encoder.groups.index(run.group)] + block[:, None] * len(run.group.effects) + block
            entries[cells] = np.einsum("kab,ks->abs", own @ symmetric_units(term.order) @ own.T, changes)
    places = np.setdiff1d(np.flatnonzero(~refits.levels), basis.unestimated)
    combinations = basis.rows(places)[:, ~integral.is_level]
    errors = combinations @ root[: combinations.shape[1]]
    sd = np.linalg.norm(errors, axis=1)
    places, errors, sd = places[sd > 0], errors[sd > 0], sd[sd > 0]
    slopes = np.linalg.lstsq((errors / sd[:, None]).T, entries.T)[0].T / sd
    return LevelLaw(places, slopes, triangle((entries - slopes @ errors).T).T)


def _starts(encoder: Encoder) -> list[int]:
    return np.cumsum([0, *(len(group.effects) ** 2 for group in encoder.groups)]).tolist()  # type: ignore[no-any-return]
