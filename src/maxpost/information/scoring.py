"""The log loss of predicted probabilities."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.information.inputs.alignment import aligned
from maxpost.information.inputs.operands import Operand, read
from maxpost.information.inputs.predictions import Batch, Labelled, as_columns, class_count, events, read_labelled
from maxpost.information.inputs.tiles import is_short, open_strip, spans_of, sum_terms
from maxpost.information.kinds import Counts
from maxpost.information.terms import cross_entropy_terms
from maxpost.information.units import nats_per_unit


@np.errstate(all="ignore")
def log_loss(
    labels: Any,
    probabilities: Any,
    classes: Any = None,
    weights: Any = None,
    *,
    ignore: Any = None,
    base: float | None = None,
) -> float:
    """−Σ w·log p(label) / Σ w: the cross-entropy from the labels to the predictions, in nats per row.

    Nothing is clipped: a label that was given probability 0 costs `inf`.

    Args:
        labels: Shape `(n,)`, numbers or text. Or soft labels: a matrix `(n, classes)` of probabilities or
            counts, or proportions `(n,)` beside predictions of that shape.
        probabilities: Shape `(n, classes)`, each row summing to 1; or shape `(n,)`, the probability of the
            second of two classes. `Logits` of either shape are scores, or log-odds. Before the classes there may
            be any number of axes, such as `(batch, tokens)`, which `labels` and `weights` then have too.
        classes: The label of each column, in order. Left out, they are a table's column names; else the order
            that the labels declare, as an ordered categorical does; else whole numbers are positions; else
            the labels in sorted order, all of which must then occur.
        weights: How many rows each row counts as. A row of weight 0 is ignored, whatever it holds.
        ignore: The label of further rows to ignore, such as −100 for padding.
        base: 2 gives bits.
    """
    unit = nats_per_unit(base)
    data = read_labelled(labels, probabilities, "probabilities", classes, weights, ignore)
    predicted = data.predicted
    if data.is_soft:
        observed = read(Counts(data.labels if predicted.values.ndim <= 2 else data.column), "labels")
        return _soft_loss(data.filled(observed), data) / unit
    if predicted.values.ndim == 1 and predicted.labels is None and _has_fractions(data.counted_column):
        if predicted.values.dtype.kind != "f" and predicted.kind == "probabilities":
            raise InputError("The arguments look swapped: pass the labels first, then the probabilities.")
        return _soft_loss(_two_columns(data.filled(read(np.asarray(data.column), "labels"))), data) / unit
    return (max(float(data.total(partial(_batch_loss, predicted))) / data.total_weight, 0.0) + 0.0) / unit


def _two_columns(predicted: Operand) -> Operand:
    return predicted.with_values(as_columns(predicted, predicted.values), predicted.labels)


def _batch_loss(predicted: Operand, batch: Batch) -> float:
    logs = (_event_logs if predicted.values.ndim == 1 else _class_logs)(predicted, batch)
    return -float(logs.sum() if batch.weights is None else logs @ batch.weights)


def _event_logs(predicted: Operand, batch: Batch) -> Array:
    """log p of what happened, from the probability or log-odds of an event."""
    second = events(predicted, batch.values)
    if predicted.kind == "logits":
        odds = second * (2.0 * batch.chosen - 1)
        logs: Array = np.minimum(odds, 0) - np.log1p(np.exp(-abs(odds)))
    else:  # each logarithm is of 1 where the other applies; log1p keeps what 1 − p would round away
        missed = 1.0 - batch.chosen
        logs = np.log(np.maximum(second, missed)) + np.log1p(-second * missed)
    return logs


def _class_logs(predicted: Operand, batch: Batch) -> Array:
    """log p of each row's chosen column."""
    classes, chosen = class_count(predicted), batch.chosen
    spans, by_column = spans_of(classes), is_short(classes) and predicted.kind == "logits"
    strip = open_strip(predicted, batch.values, spans, by_column)
    logs: Array = np.empty(len(chosen))
    for span in spans:
        tile = strip.tile(span)
        if len(spans) == 1:
            logs = tile.logs_at(chosen)
        else:
            inside = (chosen >= span.start) & (chosen < span.stop)
            logs[inside] = tile.logs_at(np.where(inside, chosen - span.start, 0))[inside]
    strip.finish()
    return logs


def _has_fractions(column: Any) -> bool:
    """Whether the labels are proportions, and not two classes."""
    if isinstance(column, list):
        return any(isinstance(label, float) and 0 < label < 1 for label in set(column))
    is_float = str(getattr(column, "dtype", getattr(column, "type", ""))).lower().startswith(("float", "double"))
    return is_float and bool(((np.asarray(column) > 0) & (np.asarray(column) < 1)).any())


def _soft_loss(observed: Operand, data: Labelled) -> float:
    """A row of counts weighs as much as the observations in it."""
    if observed.values.ndim != 2:
        raise InputError(f"labels must have the shape (rows,) or (rows, classes); got {observed.values.shape}.")
    predicted = _two_columns(data.filled(data.predicted))
    if predicted.values.ndim > 2:
        observed = replace(observed, values=observed.values.reshape(predicted.values.shape), axis=-1)
    if observed.labels is None or predicted.labels is None:
        observed.labels = predicted.labels = None
    observed.index = None
    observed, predicted = aligned(observed, predicted)
    totals = observed.values.sum(axis=-1, dtype=float).reshape(-1) * (1 if data.weights is None else data.weights)
    empty: Any = ~observed.values.any(axis=-1, keepdims=True)
    if empty.any() and not empty.all():
        observed.values = np.where(empty, 1, observed.values)
    costs = sum_terms(cross_entropy_terms, observed, predicted).reshape(-1)
    if not (counted := totals > 0).any():
        raise InputError("Every row has weight 0 or no counts. At least one row must count.")
    return max(float(costs[counted] @ totals[counted] / totals.sum()), 0.0) + 0.0
