"""Predictions beside the labels that came true, as `log_loss` and `calibrate` take them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, BoolArray, IntArray, checked_weights, declared_order, real_numbers
from maxpost.blocks import BLOCK, map_blocks, row_blocks
from maxpost.errors import InputError, listed
from maxpost.information.inputs.alignment import implied_places, in_order_of, places_of, spelt_alike
from maxpost.information.inputs.encoding import as_array, as_column, encode_rows, library_of
from maxpost.information.inputs.operands import Operand, read, refuse, refuse_entry
from maxpost.information.kinds import Counts, Logits, Samples
from maxpost.tables.containers import computed

# The label that PyTorch and Transformers give to padding.
_PADDING = -100


class Batch(NamedTuple):
    """Some rows' predictions, the column of each row's label, and the rows' weights."""

    values: NDArray[Any]
    chosen: IntArray
    weights: Array | None


@dataclass(frozen=True)
class Labelled:
    """A label for each prediction. Leading axes are numbered as one, and the predictions are never copied whole.

    Attributes:
        labels: As given. `column` is the same as one column, or a matrix of soft labels.
        counted: Which rows count, if not all do. The others may hold anything.
    """

    predicted: Operand
    labels: Any
    column: Any
    weights: Array | None
    counted: BoolArray | None

    @property
    def class_count(self) -> int:
        return class_count(self.predicted)

    @property
    def is_soft(self) -> bool:
        return bool(getattr(self.column, "ndim", 1) > 1)

    @cached_property
    def total_weight(self) -> float:
        if self.weights is None:
            return len(self.column) if self.counted is None else int(self.counted.sum())
        return float(self.weights.sum(dtype=float, where=True if self.counted is None else self.counted))

    @cached_property
    def counted_column(self) -> Any:
        return self.column if self._places is None else _at_rows(self.column, self._places)

    def filled(self, operand: Operand) -> Operand:
        """A copy with a sure first class in the rows that do not count, so that no fault is found in them."""
        if self.counted is None:
            return operand
        values = operand.values
        if values.ndim == 1:
            return replace(operand, values=np.where(self.counted, values, False))
        counted = self.counted.reshape(*values.shape[:-1], 1)
        return replace(operand, values=np.where(counted, values, np.arange(values.shape[-1]) == 0))

    @np.errstate(all="ignore")
    def total(self, function: Callable[[Batch], Any]) -> Any:
        """The sum of `function` over batches of the rows that count."""
        blocks, columns_of = self._blocks, self._columns_of
        try:
            return sum(map_blocks(lambda at: function(self._batch(blocks[at], columns_of(at))), range(len(blocks))))
        except InputError:
            if self.counted is None:
                raise
            # The fault that was named may lie in a row that does not count.
            predicted = self.filled(self.predicted)
            as_columns(predicted, predicted.values)
            refuse(predicted)

    def _batch(self, rows: slice, chosen: IntArray) -> Batch:
        values = self.predicted.values
        places: Any = rows if self._places is None else self._places[rows]
        weights = None if self.weights is None else self.weights[places].astype(float, copy=False)
        if values.ndim > 2:
            places = np.unravel_index(np.r_[places], values.shape[:-1])
        return Batch(values[places], chosen, weights)

    @cached_property
    def _places(self) -> IntArray | None:
        return None if self.counted is None else np.flatnonzero(self.counted)

    @cached_property
    def _blocks(self) -> list[slice]:
        return row_blocks(len(self.counted_column), max(min(2 * BLOCK // self.class_count, BLOCK // 2), 1))

    @cached_property
    def _columns_of(self) -> "_LabelColumns":
        order = declared_order(self.labels)
        return _LabelColumns(self.counted_column, self._places, order, self._blocks[0].stop, self.predicted)


def read_labelled(labels: Any, predictions: Any, name: str, classes: Any, weights: Any, ignore: Any) -> Labelled:
    labels = labels.values if isinstance(labels, Samples | Counts) else labels
    table = predictions.values if isinstance(predictions, Logits | Counts) else predictions
    labels, table, weights = computed({"labels": labels, name: table, "weights": weights}).values()
    predictions = type(predictions)(table) if isinstance(predictions, Logits | Counts) else table
    weights = in_order_of(table, weights, f"{name} and weights")
    labels = in_order_of(table, labels, f"{name} and labels")
    predicted, column = read_predictions(predictions, name, classes), as_column(labels, "labels")
    if isinstance(column, list) and column and isinstance(column[0], tuple) and predicted.labels is None:
        column = labels = real_numbers(column, "labels", "If each tuple is a class, pass classes=[...].")
    if predicted.values.ndim > 2:
        column, weights = _flattened(column, weights, predicted)
    elif getattr(column, "ndim", 1) == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if predicted.values.ndim <= 2 and len(column) != len(predicted.values):
        raise InputError(
            f"There are {len(column):,} labels and {len(predicted.values):,} rows of {name}. "
            "Pass one row for each label, with a column for each class."
        )
    weights = None if weights is None else checked_weights(weights, len(column))
    counted = None if weights is None or weights.all() else weights > 0
    if ignore is not None:
        counted = _other_than(ignore, column) & (True if counted is None else counted)
        if not counted.any():
            raise InputError(f"Every label that has a weight is {ignore!r}, which is ignored. At least one must count.")
    return Labelled(predicted, labels, column, weights, None if counted is None or counted.all() else counted)


def _flattened(column: Any, weights: Any, predicted: Operand) -> tuple[Any, Any]:
    shape, given = predicted.values.shape, getattr(column, "shape", (len(column),))
    if given not in (shape, shape[:-1]):
        raise InputError(
            f"{predicted.name} has the shape {shape}, with the classes last, so labels must have the shape "
            f"{shape[:-1]}; got {given}. If the classes lie along another axis, move it with np.moveaxis."
        )
    if given == shape:
        column = real_numbers(column, "labels")
        totals = column.sum(axis=-1, dtype=float)
        # Padding may be all 0. Rows of counts cannot be told from a map of yes and no.
        if (abs(totals[totals > 0] - 1) > Operand("labels", "probabilities", column).tolerance).any():
            raise InputError(
                f"labels has the shape of {predicted.name}, {shape}, but does not sum to 1 along its last axis. "
                "If each entry is a yes or no of its own, flatten both with .ravel()."
            )
    if weights is not None and (weights := real_numbers(weights, "weights")).ndim:
        if weights.shape != shape[:-1]:
            raise InputError(f"weights must have the shape {shape[:-1]}, one for each label; got {weights.shape}.")
        weights = weights.reshape(-1)
    return column.reshape(prod(shape[:-1]), *given[len(shape) - 1 :]), weights


def _other_than(ignore: Any, column: Any) -> BoolArray:
    if getattr(column, "ndim", 1) > 1:
        raise InputError(
            "ignore= needs one label for each row, and a further axis of predictions for the classes. If each entry "
            "is a yes or no of its own, flatten both with .ravel(); beside soft labels, pass weights= of 0."
        )
    values = np.fromiter(column, object, len(column)) if isinstance(column, list) else as_array(column)
    is_text = isinstance(ignore, str)
    if np.ndim(ignore) or (values.dtype.kind in ("biuf" if is_text else "UT")):
        raise InputError(f"ignore must be one label, of the labels' own type; got {ignore!r:.60}.")
    if values.dtype == object:
        return np.array([(value == ignore) is not True for value in values.tolist()])
    return np.asarray(values != ignore)


def _at_rows(column: Any, rows: IntArray) -> Any:
    if isinstance(column, np.ndarray) or library_of(column) == "polars":
        return column[rows]
    return column.take(rows) if hasattr(column, "take") else list(map(list(column).__getitem__, rows))


def read_predictions(predictions: Any, name: str, classes: Any = None) -> Operand:
    """Of the shape (..., classes), or (rows,) for the second of two."""
    if isinstance(predictions, Mapping):  # a dict of columns
        predicted = replace(read(list(predictions.values()), name, axis=0), axis=-1)
        predicted.labels = np.fromiter(predictions, object)
    else:
        predicted = read(predictions, name)
    values = predicted.values
    is_single = values.ndim == 1 or values.shape[-1] == 1
    if not values.size or (values.ndim == 1 and predicted.kind == "counts") or (is_single and values.ndim > 2):
        raise InputError(f"{name} must have the shape (..., classes) or (rows,); got {values.shape}.")
    if is_single and predicted.kind != "counts":
        predicted = predicted.with_values(values.reshape(-1), None)
    elif type(predicted.labels).__name__ == "RangeIndex" and predicted.labels[0] == 0:
        predicted.labels = None  # a table made from an array: its columns are numbered, not named
    if classes is None:
        return predicted
    if isinstance(classes, set | frozenset | str) or not np.iterable(classes):
        raise InputError(f"classes must list the label of each column, in order; got {classes!r:.60}.")
    stated = np.fromiter(np.asarray(classes).tolist() if library_of(classes) == "torch" else classes, object)
    if len(stated) != class_count(predicted):
        raise InputError(
            f"classes has {len(stated):,} entries, but the {name} are of {class_count(predicted):,} "
            "classes. List the label of each column, in order."
        )
    named = predicted.labels is not None and set(predicted.labels.tolist()) == set(stated)
    if named and predicted.labels.tolist() != stated.tolist():
        raise InputError(
            f"classes has the order {listed(stated)}, but the columns of {name} are named "
            f"{listed(predicted.labels.tolist())}. Leave classes out to go by the names."
        )
    return predicted.with_values(predicted.values, stated)


def class_count(predicted: Operand) -> int:
    return 2 if predicted.values.ndim == 1 else int(predicted.values.shape[-1])


def events(predicted: Operand, rows: NDArray[Any]) -> Array:
    """Some rows of the second of two classes' probabilities or log-odds, checked."""
    found, values = rows.astype(float, copy=False), predicted.values
    low, high = (-np.inf, np.inf) if predicted.kind == "logits" else (0, 1)
    if not (found.min() >= low and found.max() <= high):
        remedy = "A probability lies between 0 and 1; for log-odds pass mp.Logits(...), without NaN."
        refuse_entry(predicted.with_values(values, None), ~((values >= low) & (values <= high)), remedy)
    return found


def as_columns(predicted: Operand, rows: NDArray[Any]) -> NDArray[Any]:
    """Some rows of the predictions with a column for each class, also where there are two."""
    if rows.ndim > 1:
        return rows
    second = events(predicted, rows)
    # Logits have the larger at 0, so that log-odds of +inf can be said.
    return (np.minimum([-second, second], 0) if predicted.kind == "logits" else np.array([1 - second, second])).T


class _LabelColumns:
    """The column of each row's label, by blocks of `step` rows. The labels are hashed once, and kept as small codes."""

    def __init__(
        self, column: Any, places: IntArray | None, order: list[Any] | None, step: int, predicted: Operand
    ) -> None:
        def encode_block(rows: slice) -> tuple[IntArray, IntArray, list[Any]]:
            codes, labels = encode_rows(column, rows, "labels", places)
            used = np.flatnonzero(np.bincount(codes))
            return codes.astype(np.min_scalar_type(len(labels))), used, as_array(labels)[used].tolist()

        # Whole blocks of rows, but enough of them to be worth a call.
        self.step, self.together = step, max(2 * BLOCK // step, 1)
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
    classes = class_count(predicted)
    if predicted.labels is not None:
        spelt, named = spelt_alike(seen, predicted.labels.tolist(), "labels or classes")
        known = places_of(named, "classes")
        if strangers := [label for label in spelt if label not in known]:
            raise InputError(
                f"The labels {listed(strangers)} are not among the classes {listed(known)}. "
                "Pass classes=[...] with the label of each column, in order."
            )
        return {label: known[name] for label, name in zip(seen, spelt, strict=True)}
    if _PADDING in seen and all(label == _PADDING or label in range(classes) for label in seen):
        raise InputError(
            f"The label {_PADDING} looks like padding. Pass ignore={_PADDING}; or, if it is a class, classes=[...] "
            "with the label of each column, in order."
        )
    places = implied_places(seen, classes, order)
    if places is None:
        raise InputError(
            f"The {len(seen):,} labels {listed(seen)} cannot be matched to {classes:,} unnamed classes. "
            "Pass classes=[...] with the label of each column, in order, and the label of any padding as ignore=."
        )
    return dict(zip(seen, places.tolist(), strict=True))
