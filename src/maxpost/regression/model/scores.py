"""The rows' log-probabilities, with all their constants."""

from functools import partial
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.sources import Blocks
from maxpost.regression.model.averaging import log_mean_over_levels
from maxpost.regression.model.batch import Batch


class Scores(NamedTuple):
    log_probability: Array
    """For each dispersion asked for."""
    log_arrangements: float
    outcomes: float
    """Rows or trials."""


def scores(batches: Blocks[Batch], beta: Array, dispersions: list[float]) -> Scores:
    return batches.total(partial(_block_scores, beta, dispersions))


def _block_scores(beta: Array, dispersions: list[float], batch: Batch) -> Scores:
    family, responses = batch.family, batch.responses
    y, trials, eta = responses.y, responses.trials, batch.predictor(beta)
    with np.errstate(all="ignore"):
        totals, unseen = [], responses.rows.unseen
        if family.couples_rows and unseen is not None:  # a new level has its mean hazard, as in a prediction
            eta, unseen = eta + np.nan_to_num(unseen[:, 0]) / 2, None
        for dispersion in dispersions:
            logs = partial(family.log_probability, y, dispersion=responses.dispersions(dispersion))
            totals.append(
                responses.count(
                    logs(eta) if unseen is None else log_mean_over_levels(logs, eta, np.nan_to_num(unseen.T))
                )
            )
        strength = responses.strength if family.has_trials else None
        arrangements = 0.0 if strength is None else responses.count(family.log_arrangements(y, strength))
    outcomes = responses.count(np.ones(y.shape[-1]) if trials is None else trials)
    return Scores(np.array(totals), float(arrangements), float(outcomes))
