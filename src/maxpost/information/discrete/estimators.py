"""Estimates of the entropy of the distribution behind some counts.

Each takes `counts` and `bins` with a row for each sample: `bins[i, j]` outcomes were each seen `counts[i, j]`
times. A long row shrinks to its few distinct counts, and a billion unseen outcomes are one entry.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import log
from typing import Any

import numpy as np

from maxpost.arrays import Array, checked_positive
from maxpost.blocks import each_group
from maxpost.errors import InputError, unknown, warn
from maxpost.information.discrete.posterior import dirichlet_mean, nsb_mean
from maxpost.information.inputs.operands import Operand, refuse, refuse_entry
from maxpost.information.inputs.tally import tally
from maxpost.information.inputs.tiles import Tile, is_short, row_dots, sum_terms
from maxpost.information.terms import entropy_terms

METHODS = ("plugin", "miller_madow", "chao_shen", "shrinkage", "dirichlet", "nsb")

Estimator = Callable[[Array, Array], Array]

_LONG = 512  # from here a row is worth reducing to its distinct counts


def _frequencies(counts: Array, bins: Array) -> tuple[Array, Array]:
    size = row_dots(counts, bins)
    return counts / size[:, None], size


def grouped_entropy(p: Array, bins: Array) -> Array:
    """The entropy where `bins` outcomes have each probability."""
    return -row_dots(p * bins, Tile(p, 0).logs())


def miller_madow(counts: Array, bins: Array) -> Array:
    p, size = _frequencies(counts, bins)
    return grouped_entropy(p, bins) + (row_dots(np.sign(counts), bins) - 1) / (2 * size)


def chao_shen(counts: Array, bins: Array) -> Array:
    p, size = _frequencies(counts, bins)
    singletons = np.minimum(row_dots((counts == 1).astype(float), bins), size - 1)
    p *= (1 - singletons / size)[:, None]
    chance_seen = -np.expm1(size[:, None] * np.log1p(-p))
    return grouped_entropy(p, bins / (chance_seen + (p == 0)))


def shrinkage_strength(counts: Array, bins: Array) -> Array:
    """The weight of the uniform distribution that minimises squared error (Hausser and Strimmer 2009)."""
    p, size = _frequencies(counts, bins)
    variance = row_dots(p * (1 - p), bins)
    distance = (size - 1) * row_dots((p - 1 / bins.sum(axis=1, keepdims=True)) ** 2, bins)
    strength: Array = np.divide(variance, distance, out=np.ones_like(size), where=distance > variance)
    return strength


def shrinkage(counts: Array, bins: Array, strength: Array | None = None) -> Array:
    weight = (shrinkage_strength(counts, bins) if strength is None else strength)[:, None]
    p = (1 - weight) * _frequencies(counts, bins)[0] + weight / bins.sum(axis=1, keepdims=True)
    return grouped_entropy(p, bins)


def dirichlet(counts: Array, bins: Array, concentration: float) -> Array:
    return dirichlet_mean(counts + concentration, bins)


def each_row(function: Callable[[Array, Array], Any], counts: Array, bins: Array) -> Array:
    """Apply a costly function of one sample to each row. Rows with the same counts share the work."""
    results, known = [], {}
    for row, row_bins in zip(counts, bins, strict=True):
        distinct, places = np.unique(row, return_inverse=True)
        distinct_bins = np.bincount(places, row_bins).astype(float)
        key = distinct.tobytes(), distinct_bins.tobytes()
        if key not in known:
            known[key] = function(distinct, distinct_bins)
        results.append(known[key])
    return np.array(results)


def checked_method(method: str, concentration: float | None) -> float:
    """Check the two arguments together, and give the concentration to use."""
    if not isinstance(method, str) or method not in METHODS:
        raise unknown("method", method, METHODS)
    if concentration is None:
        return 1.0
    if method != "dirichlet" and concentration != 1:
        raise InputError(f'concentration belongs to method="dirichlet", not to {method!r}.')
    return checked_positive("concentration", concentration)


def estimate(operand: Operand, method: str, concentration: float = 1.0) -> Array:
    """The entropy of each distribution, in nats."""
    if method == "plugin":
        nats = sum_terms(entropy_terms, operand)
        return np.minimum(nats, log(operand.values.shape[-1]), out=nats)  # rounding can pass the bound
    if method == "dirichlet":
        return over_counts(partial(dirichlet, concentration=concentration), operand, method)
    estimators: dict[str, Estimator] = {
        "miller_madow": miller_madow,
        "chao_shen": chao_shen,
        "shrinkage": shrinkage,
        "nsb": partial(each_row, nsb_mean),
    }
    return over_counts(estimators[method], operand, method)


def shrunk(operand: Operand, unseen: int) -> Operand:
    """Counts as their shrinkage frequencies, with one last entry for all of the `unseen` outcomes."""
    weight = over_counts(shrinkage_strength, replace(operand, unseen=unseen, all_seen_assumed=False), "shrinkage")[
        ..., None
    ]
    counts = operand.values
    floor = weight / (counts.shape[-1] + unseen)
    p = (1 - weight) * counts / counts.sum(axis=-1, keepdims=True, dtype=float) + floor
    return operand.with_values(np.concatenate([p, floor * unseen], axis=-1), None)


def _doubt_that_all_were_seen(operand: Operand) -> None:
    """The share of outcomes seen once estimates the probability of those never seen (Good and Turing)."""
    once, size = np.count_nonzero(operand.values == 1), operand.values.sum()
    if once >= max(10, size / 20):
        warn(
            f"This estimate takes the outcomes seen in {operand.name} to be all there are, but {once:,} "
            f"of its {size:,} observations occur once, so many are likely unseen and the result too low. "
            'Pass mp.Samples(..., outcomes=how many are possible), or use method="chao_shen".'
        )


def over_counts(estimator: Estimator, operand: Operand, method: str, extra: tuple[int, ...] = ()) -> Array:
    """Check the counts and apply `estimator`, whose result for one sample has the shape `extra`."""
    if operand.kind != "counts":
        raise InputError(
            f"method={method!r} corrects for the size of a sample, which {operand.kind} do not tell. "
            f"Pass mp.Counts({operand.name}) or mp.Samples({operand.name})."
        )
    shape, outcomes = operand.values.shape[:-1], operand.values.shape[-1]
    result = np.empty(shape + extra)
    if operand.all_seen_assumed and method not in ("miller_madow", "chao_shen"):
        _doubt_that_all_were_seen(operand)

    def fill(group: tuple[Any, ...]) -> None:
        rows = operand.values[group].reshape(-1, outcomes)
        if len(rows) == 1 and outcomes > _LONG:
            if not rows.min() >= 0:
                refuse(operand)
            counted = tally({operand.name: rows[0]})
            rows, multiples = counted.labels[0][None], counted.margin(0)
        else:
            multiples = np.ones(outcomes, np.int64)
        counts = np.zeros((len(rows), rows.shape[1] + 1), order="F" if is_short(outcomes) else "C")
        counts[:, :-1] = rows
        bins = np.broadcast_to(np.append(multiples, float(operand.unseen)), counts.shape)
        sizes = row_dots(counts, bins)
        if not (counts.min() >= 0 and sizes.min() > 0 and sizes.max() < np.inf):
            refuse(operand)
        if method != "dirichlet" and rows.dtype.kind == "f" and (np.floor(rows) != rows).any():
            remedy = f"{method!r} needs whole counts: pass how often each outcome was seen."
            refuse_entry(operand, operand.values % 1 > 0, remedy)
        result[group] = estimator(counts, bins).reshape(result[group].shape)

    each_group(fill, operand.values.shape)
    return result
