"""The rows that findings are averaged over and drawn beside: their columns, their responses and their predictions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from maxpost.arrays import IntArray, made_finite
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory, spread_out
from maxpost.errors import InputError
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.names import search_non_finite
from maxpost.regression.model.posing import working_on
from maxpost.regression.result.diagnostics.diagnosis import diagnosis_of
from maxpost.regression.result.diagnostics.rows import FittedRows, counted_places
from maxpost.regression.result.effects.sources import own_rows, table_rows, taken
from maxpost.regression.result.findings.measure import Measure
from maxpost.regression.result.new_data import learned_rows
from maxpost.regression.result.record import RegressionRecord
from maxpost.tables.chunks import Chunk

# The mean of so many predictions errs by under a hundredth of their spread, which no picture shows.
_SAMPLED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Cases:
    """The weights of `chunk` are each row's outcomes, or for a rate its exposure. `are_own` if they were fitted."""

    chunk: Chunk
    rows: FittedRows
    are_own: bool

    @classmethod
    def own(cls, fit: RegressionRecord) -> Self:
        assert fit._refittable is not None
        source = fit._refittable.whole.source
        assert isinstance(source, InMemory)
        with fit._refittable.watch.reading():
            return cls._of(fit, own_rows(fit), source.rows, diagnosis_of(fit).rows, are_own=True)

    @classmethod
    def given(cls, fit: RegressionRecord, data: Any, y: Any, extras: dict[str, Any]) -> Self:
        learned, predictor = learned_rows(fit, data, y, extras), fit._predictor
        with working_on(learned):
            if not isinstance(source := learned.source, InMemory):
                raise InputError("data= must fit in memory. Pass a sample of the rows, as a table.")
            if not len(counted_places(source.rows)):
                raise InputError("No row of data= has any trials or counts.")
            search_non_finite(source, predictor.encoder)
            eta = Batch.of(source.rows, predictor.family, Basis(predictor.layout)).predictor(made_finite(fit._values))
            chunk = table_rows(predictor.encoder.layout, source.rows, learned.origin.columns)
            return cls._of(fit, chunk, source.rows, FittedRows.of(source.rows, predictor.family, eta), are_own=False)

    @classmethod
    def _of(cls, fit: RegressionRecord, chunk: Chunk, whole: Rows, rows: FittedRows, *, are_own: bool) -> Self:
        chunk = chunk if chunk.n_rows == len(rows) else taken(chunk, counted_places(whole))
        roles = chunk.roles | {"weights": rows.outcomes}
        if Measure.of(fit).per_exposure:
            roles["weights"] = rows.outcomes * np.exp(roles.pop("offset"))  # type: ignore[arg-type]
        return cls(replace(chunk, roles=roles), rows, are_own)

    @cached_property
    def sampled(self) -> IntArray:
        """Evenly by their predictions, so that their mean is close to that of all."""
        if len(self.rows) <= _SAMPLED_ROWS:
            return np.arange(len(self.rows))
        order = np.argsort(np.atleast_2d(self.rows.eta)[0])
        return np.sort(order[spread_out(_SAMPLED_ROWS, len(order))])
