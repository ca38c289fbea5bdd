"""How near some predictions are to their responses, by the measures that suit the family. Blocks of rows add up."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.designs.groups import stacked
from maxpost.designs.rows import Rows
from maxpost.errors import Error
from maxpost.families import Binomial, RowFamily, link_for
from maxpost.families.censored import CensoredFamily
from maxpost.families.partial import Cox
from maxpost.regression.result.diagnostics.rows import FittedRows
from maxpost.regression.sets.bound import sets_of
from maxpost.regression.sets.concordance import concordance

# Predictors that differ by less than this share of the largest are equal: a product rounds equal rows differently.
_SAME = 1e-12


class Tally(NamedTuple):
    """Weighted by the copies and the trials. The lists have an entry for each block, where they are needed.

    Attributes:
        hits: How many outcomes were the likeliest class.
        squares: Of the errors.
        moments: The weight of the responses, their mean, and their squares about that.
        chances: Each row's predictor, and how many events and other outcomes it had.
        ranked: The rows, and their predictors.
    """

    weight: float
    hits: float
    squares: float
    moments: list[tuple[float, float, float]]
    chances: list[Array]
    ranked: list[tuple[Rows, Array]]


def names_for(family: RowFamily, is_censored: bool) -> tuple[str, ...]:
    if type(family) is Binomial:
        return "accuracy", "auc", "brier"
    if family.predicts_classes:
        return ("accuracy", "brier", "concordance")[: 2 + family.has_cuts]
    if family.couples_rows or is_censored:
        return ("concordance",)
    return ("rmse", "r2", "concordance")[: 2 + isinstance(family, CensoredFamily)]


def tally(names: tuple[str, ...], rows: FittedRows, mean: Array, eta: Array) -> Tally:
    """`eta` is the first predictor."""
    y, weights, weight = rows.y, rows.outcomes, float(rows.outcomes.sum())
    found = Tally(weight, 0.0, 0.0, [], [], [(rows.responses.rows, eta)] if "concordance" in names else [])
    if "auc" in names:
        hits, squares = np.where(mean > 0.5, y, 1 - y), np.square(y - mean) + y * (1 - y)
        found.chances.append(np.array([eta, weights * y, weights * (1 - y)]))
    elif "brier" in names:
        hits = np.take_along_axis(y, mean.argmax(axis=0)[None], 0)[0]
        squares = (np.square(y - mean) + y * (1 - y)).sum(axis=0)
    elif "rmse" in names and weight:
        hits, squares, centre = 0 * y, np.square(y - mean), float(weights @ y) / weight
        found.moments.append((weight, centre, float(weights @ np.square(y - centre))))
    else:
        return found
    return found._replace(hits=float(weights @ hits), squares=float(weights @ squares))


def measures_of(names: tuple[str, ...], family: RowFamily, total: Tally) -> dict[str, float]:
    """One that the rows cannot give, such as the AUC of one class, is NaN."""
    formulas: dict[str, Callable[[], float]] = {
        "accuracy": lambda: total.hits / total.weight,
        "auc": lambda: _auc(np.hstack(total.chances)),
        "brier": lambda: total.squares / total.weight,
        "rmse": lambda: np.sqrt(total.squares / total.weight),
        "r2": lambda: _r2(total),
        "concordance": lambda: _concordance(family, total.ranked),
    }
    return {name: float(formulas[name]()) if total.weight else np.nan for name in names}


def _r2(total: Tally) -> float:
    weights, means, squares = np.array(total.moments).T
    spread = squares.sum() + weights @ np.square(means - (centre := np.average(means, weights=weights)))
    return 1 - total.squares / spread if spread > total.weight * (_SAME * centre) ** 2 else np.nan


def starts_a_run(rising: Array) -> BoolArray:
    """Which of these sorted predictors are above the one before."""
    return np.asarray(np.diff(rising, prepend=-np.inf) > _SAME * np.abs(rising[[0, -1]]).max())


def _auc(table: Array) -> float:
    """The share of the pairs of an event and another outcome that are in the right order. Equal ones count a half."""
    eta, events, others = table.take(table[0].argsort(), axis=1)
    if len(starts := np.flatnonzero(starts_a_run(eta))) < len(eta):
        events, others = np.add.reduceat(events, starts), np.add.reduceat(others, starts)
    pairs = events.sum() * others.sum()
    return float(events @ (others.cumsum() - others / 2) / pairs) if pairs else np.nan


def _concordance(family: RowFamily, blocks: list[tuple[Rows, Array]]) -> float:
    """NaN where left or interval censoring hides the order of the events."""
    rows = blocks[0][0] if len(blocks) == 1 else stacked([rows for rows, _ in blocks])
    eta = np.concatenate([eta for _, eta in blocks])
    try:
        if family.couples_rows:
            return concordance(sets_of(rows, family), eta)
        sets = sets_of(replace(rows, precision=None), Cox(link_for(Cox, None)))
    except Error:
        return np.nan
    return concordance(sets, eta if family.link.name == "inverse" else -eta)
