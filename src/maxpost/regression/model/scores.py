"""The rows' log-probabilities, with all their constants."""

from functools import partial
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.sources import Blocks
from maxpost.families import RowFamily
from maxpost.regression.model.averaging import log_mean_over_levels
from maxpost.regression.model.batch import Batch, Responses


class Scores(NamedTuple):
    log_probability: Array
    """For each dispersion asked for."""
    log_arrangements: float
    outcomes: float
    """Rows or trials."""


def scores(batches: Blocks[Batch], beta: Array, dispersions: list[float]) -> Scores:
    return batches.total(partial(_block_scores, beta, dispersions))


def log_probabilities(
    family: RowFamily, responses: Responses, eta: Array, dispersion: Array | float, unseen: Array | None = None
) -> Array:
    """Of one copy of each row. `unseen` is as in `Rows`."""
    logs = partial(family.log_probability, responses.y, dispersion=responses.dispersions(dispersion))
    if unseen is None:
        return logs(eta)
    if family.couples_rows:  # a new level has its mean hazard, as in a prediction
        return logs(eta + np.nan_to_num(unseen[:, 0]) / 2)
    return log_mean_over_levels(logs, eta, np.nan_to_num(unseen.T))


def _block_scores(beta: Array, dispersions: list[float], batch: Batch) -> Scores:
    family, responses = batch.family, batch.responses
    y, trials, eta, unseen = responses.y, responses.trials, batch.predictor(beta), responses.rows.unseen
    with np.errstate(all="ignore"):
        totals = [responses.count(log_probabilities(family, responses, eta, each, unseen)) for each in dispersions]
        strength = responses.strength if family.has_trials else None
        arrangements = 0.0 if strength is None else responses.count(family.log_arrangements(y, strength))
    outcomes = responses.count(np.ones(y.shape[-1]) if trials is None else trials)
    return Scores(np.array(totals), float(arrangements), float(outcomes))
