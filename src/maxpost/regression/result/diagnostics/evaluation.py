"""How well a fit predicts rows that it has not seen. It needs none of its own, and reads the new ones once."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.design import Design
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory, Source
from maxpost.families import RowFamily
from maxpost.families.joint import JointFamily
from maxpost.regression.inference.measures import baseline_cross_entropy
from maxpost.regression.model.averaging import mean_over_levels
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise
from maxpost.regression.model.totals import Glimpse, totals_of
from maxpost.regression.result.diagnostics.measures import Tally, measures_of, names_for, tally
from maxpost.regression.result.diagnostics.rows import FittedRows, first, without_columns
from maxpost.regression.result.new_data import cross_entropy_on, rows_to_score
from maxpost.regression.result.record import RegressionRecord


def evaluate(fit: RegressionRecord, data: Any, y: Any, extras: dict[str, Any]) -> dict[str, float]:
    family, basis = fit._predictor.family, Basis(fit._predictor.layout)
    names = names_for(family, extras.keys() & {"event", "upper"} != set() or fit.observations is not None)
    with rows_to_score(fit, data, y, extras) as source:
        is_exact = fit._scoring_dispersion() == 0
        cross_entropy = cross_entropy_on(fit, source, 1.0 if is_exact else fit._scoring_dispersion())
        found = {
            "cross_entropy": np.nan if is_exact else cross_entropy,
            "baseline_cross_entropy": baseline(fit, source),
        }
        if np.isnan(cross_entropy):  # some rows have no prediction
            return found | dict.fromkeys(names, np.nan)
        total = source.blocks().total(partial(_block_tally, names, family, basis, np.nan_to_num(fit._values)))
        return found | measures_of(names, family, total)


def baseline(fit: RegressionRecord, source: Source) -> float:
    """The cross-entropy of the intercept and the offset alone, fitted to these rows."""
    predictor, family = fit._predictor, fit._predictor.family
    if isinstance(source, InMemory) and not family.couples_rows:
        source = InMemory(without_columns(source.rows))
    glimpse = Glimpse(Design(0, (), True), 0)
    problem = Problem(source, predictor.encoder, family, Basis(predictor.layout), totals_of(source, family), glimpse)
    if isinstance(family, JointFamily):  # a start belongs to the rows, and a loaded family has none
        problem = replace(problem, family=replace(family, start=()))
    is_stated = family.has_dispersion and fit.dispersion > 0 and np.isinf(fit.residual_df)
    estimated = fit._even_if_changed(lambda each: tuple(filter(each._auxiliary().__contains__, family.held)))
    found = baseline_cross_entropy(problem, Noise(fit.dispersion if is_stated else None, estimated), source)
    return found if np.isfinite(found) else np.nan


@np.errstate(all="ignore")
def _block_tally(names: tuple[str, ...], family: RowFamily, basis: Basis, values: Array, rows: Rows) -> Tally:
    batch = Batch.of(rows, family, basis)
    eta, unseen = batch.predictor(values), batch.responses.rows.unseen
    own = FittedRows.of(rows, family, eta)
    mean = own.mean if unseen is None else mean_over_levels(own.family, eta, np.nan_to_num(unseen.T))
    return tally(names, own, mean, first(eta))
