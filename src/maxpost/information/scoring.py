"""The log loss of predicted probabilities."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from maxpost.arrays import Array, IntArray, checked_weights, declared_order, real_numbers
from maxpost.blocks import BLOCK, map_blocks, row_blocks
from maxpost.errors import InputError, listed
from maxpost.information.inputs.alignment import aligned, implied_places, in_order_of, places_of, spelt_alike
from maxpost.information.inputs.encoding import as_array, as_column, encode_rows, library_of
from maxpost.information.inputs.operands import Operand, read, refuse_entry
from maxpost.information.inputs.tiles import is_short, open_strip, spans_of, sum_terms
from maxpost.information.kinds import Counts, Logits, Samples
from maxpost.information.terms import cross_entropy_terms
from maxpost.information.units import nats_per_unit
from maxpost.tables.containers import computed


def log_loss(
    labels: Any, probabilities: Any, classes: Any = None, weights: Any = None, *, base: float | None = None
) -> float:
    """−Σ w·log p(label) / Σ w: the cross-entropy from the labels to the predictions, in nats per row.

    Nothing is clipped: a label that was given probability 0 costs `inf`.

    Args:
        labels: Shape `(n,)`, numbers or text. Or soft labels: a matrix `(n, classes)` of probabilities or
            counts, or proportions `(n,)` beside predictions of that shape.
        probabilities: Shape `(n, classes)`, each row summing to 1; or shape `(n,)`, the probability of the
            second of two classes. `Logits` of either shape are scores, or log-odds.
        classes: The label of each column, in order. Left out, they are a table's column names; else the order
            that the labels declare, as an ordered categorical does; else whole numbers are positions; else
            the labels in sorted order, all of which must then occur.
        weights: How many rows each row counts as. A row of weight 0 is ignored, whatever it holds.
        base: 2 gives bits.
    """
    unit = nats_per_unit(base)
    labels = labels.values if isinstance(labels, Samples | Counts) else labels
    table = probabilities.values if isinstance(probabilities, Logits | Counts) else probabilities
    labels, table, weights = computed({"labels": labels, "probabilities": table, "weights": weights}).values()
    probabilities = type(probabilities)(table) if isinstance(probabilities, Logits | Counts) else table
    weights = in_order_of(table, weights, "probabilities and weights")
    labels = in_order_of(table, labels, "probabilities and labels")
    predicted, column = _read_predictions(probabilities, classes), as_column(labels, "labels")
    if isinstance(column, list) and column and isinstance(column[0], tuple) and predicted.labels is None:
        column = labels = real_numbers(column, "labels", "If each tuple is a class, pass classes=[...].")
    if getattr(column, "ndim", 1) == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if len(column) != len(predicted.values):
        raise InputError(
            f"There are {len(column):,} labels and {len(predicted.values):,} rows of probabilities. "
            "Pass one row for each label, with a column for each class."
        )
    row_weights = None if weights is None else checked_weights(weights, len(column))
    try:
        return _loss(labels, column, predicted, row_weights) / unit
    except InputError:
        if row_weights is None or row_weights.all():
            raise
        # A row of weight 0 is no row, whatever it holds. Only now is it worth a copy to leave such rows out.
        with suppress(InputError):
            rows = np.flatnonzero(row_weights)
            kept = replace(predicted, values=predicted.values[rows], index=None)
            column = _at_rows(column, rows)
            # Only a table's names and a declared order are not in the column.
            labels = _at_rows(labels, rows) if library_of(labels) in ("pandas", "polars", "pyarrow") else column
            return _loss(labels, column, kept, row_weights[rows]) / unit
        raise


def _at_rows(column: Any, rows: IntArray) -> Any:
    if isinstance(column, np.ndarray) or library_of(column) == "polars":
        return column[rows]
    return column.take(rows) if hasattr(column, "take") else list(map(list(column).__getitem__, rows))


@np.errstate(all="ignore")
def _loss(labels: Any, column: Any, predicted: Operand, weights: Array | None) -> float:
    if getattr(column, "ndim", 1) > 1:
        return _soft_loss(read(Counts(labels), "labels"), predicted, weights)
    if predicted.values.ndim == 1 and predicted.labels is None and _has_fractions(column):
        if predicted.values.dtype.kind != "f" and predicted.kind == "probabilities":
            raise InputError("The arguments look swapped: pass the labels first, then the probabilities.")
        return _soft_loss(_two_columns(read(np.asarray(column), "labels")), predicted, weights)
    return _hard_loss(column, declared_order(labels), predicted, weights)


def _read_predictions(probabilities: Any, classes: Any) -> Operand:
    if isinstance(probabilities, Mapping):  # a dict of columns
        predicted = replace(read(list(probabilities.values()), "probabilities", axis=0), axis=-1)
        predicted.labels = np.fromiter(probabilities, object)
    else:
        predicted = read(probabilities, "probabilities")
    values = predicted.values
    if values.ndim > 2 or not len(values) or (values.ndim == 1 and predicted.kind == "counts"):
        raise InputError(f"probabilities must have the shape (rows, classes) or (rows,); got {values.shape}.")
    if values.ndim == 1 or (values.shape[1] == 1 and predicted.kind != "counts"):
        predicted = predicted.with_values(values.reshape(-1), None)
    elif type(predicted.labels).__name__ == "RangeIndex" and predicted.labels[0] == 0:
        predicted.labels = None  # a table made from an array: its columns are numbered, not named
    if classes is None:
        return predicted
    if isinstance(classes, set | frozenset | str) or not np.iterable(classes):
        raise InputError(f"classes must list the label of each column, in order; got {classes!r:.60}.")
    stated = np.fromiter(np.asarray(classes).tolist() if library_of(classes) == "torch" else classes, object)
    if len(stated) != _class_count(predicted):
        raise InputError(
            f"classes has {len(stated):,} entries, but the probabilities are of {_class_count(predicted):,} "
            "classes. List the label of each column, in order."
        )
    named = predicted.labels is not None and set(predicted.labels.tolist()) == set(stated)
    if named and predicted.labels.tolist() != stated.tolist():
        raise InputError(
            f"classes has the order {listed(stated)}, but the columns of probabilities are named "
            f"{listed(predicted.labels.tolist())}. Leave classes out to go by the names."
        )
    return predicted.with_values(predicted.values, stated)


def _class_count(predicted: Operand) -> int:
    return 2 if predicted.values.ndim == 1 else int(predicted.values.shape[1])


def _weighted_sum(costs: Array, weights: Array | None) -> float:
    """A row of weight 0 is no row, even where it costs inf."""
    if weights is None:
        return float(costs.sum())
    total = costs @ weights.astype(float, copy=False)
    return float(costs[weights > 0] @ weights[weights > 0] if np.isnan(total) else total)


def _events(predicted: Operand, rows: slice) -> Array:
    """The second of two classes' probabilities or log-odds, checked."""
    events, values = predicted.values[rows].astype(float, copy=False), predicted.values
    low, high = (-np.inf, np.inf) if predicted.kind == "logits" else (0, 1)
    if not (events.min() >= low and events.max() <= high):
        remedy = "A probability lies between 0 and 1; for log-odds pass mp.Logits(...), without NaN."
        refuse_entry(predicted.with_values(values, None), ~((values >= low) & (values <= high)), remedy)
    return events


def _two_columns(predicted: Operand) -> Operand:
    events = _events(predicted, slice(None))
    if predicted.kind == "logits":  # with the larger at 0, so that log-odds of +inf can be said
        return predicted.with_values(np.minimum([-events, events], 0).T, predicted.labels)
    return predicted.with_values(np.array([1 - events, events]).T, predicted.labels)


def _event_logs(predicted: Operand, rows: slice, happened: IntArray) -> Array:
    """log p of what happened, from the probability or log-odds of an event."""
    events = _events(predicted, rows)
    if predicted.kind == "logits":
        odds = events * (2.0 * happened - 1)
        logs: Array = np.minimum(odds, 0) - np.log1p(np.exp(-abs(odds)))
    else:  # each logarithm is of 1 where the other applies; log1p keeps what 1 − p would round away
        missed = 1.0 - happened
        logs = np.log(np.maximum(events, missed)) + np.log1p(-events * missed)
    return logs


def _class_logs(predicted: Operand, rows: slice, chosen: IntArray) -> Array:
    """log p of each row's chosen column."""
    classes = _class_count(predicted)
    spans, by_column = spans_of(classes), is_short(classes) and predicted.kind == "logits"
    strip = open_strip(predicted, predicted.values[rows], spans, by_column)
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


def _hard_loss(column: Any, order: list[Any] | None, predicted: Operand, weights: Array | None) -> float:
    blocks = row_blocks(len(column), max(min(2 * BLOCK // _class_count(predicted), BLOCK // 2), 1))
    columns_of = _LabelColumns(column, order, blocks, predicted, weights)
    logs_of = _event_logs if predicted.values.ndim == 1 else _class_logs

    def block_loss(number: int) -> float:
        rows = blocks[number]
        logs = logs_of(predicted, rows, columns_of(number))
        return -_weighted_sum(logs, None if weights is None else weights[rows])

    total = sum(map_blocks(block_loss, range(len(blocks))))
    return max(total / (len(column) if weights is None else float(weights.sum(dtype=float))), 0.0) + 0.0


class _LabelColumns:
    """The column of each row's label, block by block. The labels are hashed once, and kept as small codes."""

    def __init__(
        self, column: Any, order: list[Any] | None, blocks: list[slice], predicted: Operand, weights: Array | None
    ) -> None:
        def encode_block(rows: slice) -> tuple[IntArray, IntArray, list[Any]]:
            codes, labels = encode_rows(column, rows, "labels")
            # A label of weight 0, such as −100 for padding, must not take the place of a class.
            used = np.flatnonzero(np.bincount(codes, None if weights is None else weights[rows].astype(float)))
            return codes.astype(np.min_scalar_type(len(labels))), used, as_array(labels)[used].tolist()

        # Whole blocks of rows, but enough of them to be worth a call.
        self.step = blocks[0].stop
        self.together = max(2 * BLOCK // self.step, 1)
        self.parts = map_blocks(encode_block, row_blocks(len(column), self.step * self.together))
        seen = list(dict.fromkeys(label for _, _, labels in self.parts for label in labels))
        column_of = _columns_by_label(seen, order, predicted)
        self.lookups = [np.zeros(used.max(initial=0) + 1, np.intp) for _, used, _ in self.parts]
        for lookup, (_, used, labels) in zip(self.lookups, self.parts, strict=True):
            lookup[used] = [column_of[label] for label in labels]

    def __call__(self, block: int) -> IntArray:
        part, place = divmod(block, self.together)
        return self.lookups[part].take(self.parts[part][0][place * self.step :][: self.step], mode="clip")


def _columns_by_label(seen: list[Any], order: list[Any] | None, predicted: Operand) -> dict[Any, int]:
    classes = _class_count(predicted)
    if predicted.labels is not None:
        spelt, named = spelt_alike(seen, predicted.labels.tolist(), "labels or classes")
        known = places_of(named, "classes")
        if strangers := [label for label in spelt if label not in known]:
            raise InputError(
                f"The labels {listed(strangers)} are not among the classes {listed(known)}. "
                "Pass classes=[...] with the label of each column, in order."
            )
        return {label: known[name] for label, name in zip(seen, spelt, strict=True)}
    places = implied_places(seen, classes, order)
    if places is None:
        raise InputError(
            f"The {len(seen):,} labels {listed(seen)} cannot be matched to {classes:,} unnamed classes. "
            "Pass classes=[...] with the label of each column, in order, and give any padding the weight 0."
        )
    return dict(zip(seen, places.tolist(), strict=True))


def _has_fractions(column: Any) -> bool:
    """Whether the labels are proportions, and not two classes."""
    if isinstance(column, list):
        return any(isinstance(label, float) and 0 < label < 1 for label in set(column))
    is_float = str(getattr(column, "dtype", getattr(column, "type", ""))).lower().startswith(("float", "double"))
    return is_float and bool(((np.asarray(column) > 0) & (np.asarray(column) < 1)).any())


def _soft_loss(observed: Operand, predicted: Operand, weights: Array | None) -> float:
    """A row of counts weighs as much as the observations in it."""
    if predicted.values.ndim == 1:
        predicted = _two_columns(predicted)
    if observed.values.ndim != 2:
        raise InputError(f"labels must have the shape (rows,) or (rows, classes); got {observed.values.shape}.")
    if observed.labels is None or predicted.labels is None:
        observed.labels = predicted.labels = None
    observed.index = None
    observed, predicted = aligned(observed, predicted)
    totals = observed.values.sum(axis=1, dtype=float)
    empty: Any = ~observed.values.any(axis=1)
    if empty.any() and not empty.all():
        observed.values = np.where(empty[:, None], 1, observed.values)
    costs = sum_terms(cross_entropy_terms, observed, predicted)
    totals = totals if weights is None else totals * weights
    if not totals.any():
        raise InputError("Every row has weight 0 or no counts. At least one row must count.")
    return max(_weighted_sum(costs, totals) / float(totals.sum()), 0.0) + 0.0
