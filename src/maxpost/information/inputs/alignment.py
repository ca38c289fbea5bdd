"""Bringing two operands onto the same outcomes, by label where they have labels."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from maxpost.arrays import IntArray
from maxpost.errors import InputError, listed, warn
from maxpost.information.inputs.encoding import first_missing
from maxpost.information.inputs.operands import Operand, sample_index
from maxpost.tables.columns import plain_text


def aligned(p: Operand, q: Operand) -> tuple[Operand, Operand]:
    """The two operands with the same outcome in each place. A label absent from one has probability 0."""
    if p.index is not None and q.index is not None and not p.index.equals(q.index):
        q = replace(q, values=q.values[_row_order(p.index, q.index, "p and q")], index=p.index)
    if p.labels is not None and q.labels is not None:
        return _on_union(p, q)
    if p.labels is not None:
        return _on_positions(p, q), q
    if q.labels is not None:
        return p, _on_positions(q, p)
    if p.values.shape[-1] != q.values.shape[-1]:
        raise _mismatch(p, q)
    return p, q


def _mismatch(p: Operand, q: Operand) -> InputError:
    return InputError(
        f"{p.name} has {p.values.shape[-1]:,} outcomes and {q.name} has {q.values.shape[-1]:,}: the shapes "
        "do not match. Pass the same outcomes in the same order, or dicts or Series, which align by label."
    )


def _row_order(index: Any, other: Any, names: str) -> IntArray:
    """Where each entry of one pandas index lies in the other."""
    if len(index) == len(other) and index.is_unique and other.is_unique:
        rows: IntArray = other.get_indexer(index)
        if rows.min() >= 0:
            return rows
    raise InputError(
        f"{names} have different indexes, so their rows cannot be paired by label. "
        "Give them the same index, or pass one through .to_numpy() to pair them by position."
    )


def in_order_of(leader: Any, other: Any, names: str, axis: int = 0) -> Any:
    """`other` with its observations in the order of `leader`'s, if both are pandas objects of one length.

    An index that only numbers the rows, beside one with other labels, pairs by position.
    """
    if not (hasattr(leader, "axes") and hasattr(other, "axes")) or axis not in (0, -1, 1):
        return other
    index, along = leader.axes[axis % leader.ndim], axis % other.ndim
    theirs = other.axes[along]
    if len(index) != len(theirs) or index.equals(theirs):
        return other
    if _numbers_rows(index) or _numbers_rows(theirs):
        if index.sort_values().equals(theirs.sort_values()):
            raise InputError(
                f"{names} have the same index in different orders, so they could be paired by label or by "
                "position. Call .sort_index() on both for the first, or .to_numpy() for the second."
            )
        return other
    return other.take(_row_order(index, theirs, names), axis=along)


def in_columns_of(leader: Any, other: Any, axis: int) -> Any:
    """`other` with its samples in the order of `leader`'s, if both are pandas tables of them."""
    index, theirs = sample_index(leader, axis), sample_index(other, axis)
    if index is None or theirs is None or index.equals(theirs):
        return other
    return other.take(_row_order(index, theirs, "p and q"), axis=1 - axis % 2)


def _numbers_rows(index: Any) -> bool:
    return bool(index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))))


def places_of(labels: list[Any], name: str) -> dict[Any, int]:
    """The position of each label; none may repeat."""
    places = {label: place for place, label in enumerate(labels)}
    if (missing := first_missing(places)) is not None:
        raise InputError(f"{name} has the label {list(places)[missing]!r}. Give that outcome a name.")
    if len(places) < len(labels):
        repeated = next(label for place, label in enumerate(labels) if places[label] != place)
        raise InputError(f"{name} has the label {repeated!r} more than once. Give each outcome one entry.")
    return places


def spelt_alike(first: list[Any], second: list[Any], names: str) -> tuple[list[Any], list[Any]]:
    """Two lists of labels that are to be matched. Where bytes meet text, they are decoded."""
    kinds = {*map(type, first), *map(type, second)}
    if not all(any(issubclass(kind, wanted) for kind in kinds) for wanted in (bytes, str)):
        return first, second
    first, second = (
        [plain_text(each, names) if isinstance(each, bytes) else each for each in own] for own in (first, second)
    )
    return first, second


def _on_union(p: Operand, q: Operand) -> tuple[Operand, Operand]:
    if hasattr(p.labels, "equals") and p.labels.equals(q.labels):
        return p, q
    of_p, of_q = spelt_alike(p.labels.tolist(), q.labels.tolist(), f"{p.name} or {q.name}")
    places, theirs = places_of(of_p, p.name), places_of(of_q, q.name)
    own = len(places)
    q_places = np.array([places.setdefault(label, len(places)) for label in theirs])
    first, other = next(iter(places)), next(iter(theirs))
    if q_places.min() >= own and isinstance(first, str) != isinstance(other, str):
        warn(
            f"{p.name} and {q.name} share no label: one has labels like {first!r}, the other like {other!r}. "
            "If they mean the same outcomes, give them the same type."
        )
    labels = np.fromiter(places, object, len(places))
    return spread(p, np.arange(own), len(labels), labels), spread(q, q_places, len(labels), labels)


def spread(operand: Operand, places: IntArray, size: int, labels: Any = None) -> Operand:
    """Move the entries to `places` among `size` outcomes, of which the others are impossible."""
    shape = (*operand.values.shape[:-1], size)
    values = np.full(shape, -np.inf) if operand.kind == "logits" else np.zeros(shape, operand.values.dtype)
    values[..., places] = operand.values
    unseen = max(operand.unseen + len(places) - size, 0)
    return replace(operand, values=values, labels=labels, unseen=unseen)


def _on_positions(labelled: Operand, bare: Operand) -> Operand:
    size, labels = bare.values.shape[-1], labelled.labels.tolist()
    if labelled.kind != "counts" and len(labels) != size:
        raise _mismatch(labelled, bare)
    places_of(labels, labelled.name)
    places = implied_places(labels, size, labelled.order)
    # Text labels in an order of their own leave it open which order the bare array follows.
    if places is None or not (labelled.sampled or _are_positions(labels, size) or (np.diff(places) > 0).all()):
        raise InputError(
            f"{labelled.name} has the {len(labels):,} labels {listed(labels, 4)}, but the {size:,} entries "
            f"of {bare.name} have none, so they cannot be matched. Pass {bare.name} as a dict or Series."
        )
    return spread(labelled, places, size)


def _are_positions(labels: list[Any], size: int) -> bool:
    return all(isinstance(label, int | float | np.number | np.bool_) for label in labels) and all(
        0 <= label < size and label % 1 == 0 for label in labels
    )


def _declared_places(labels: list[Any], size: int, order: list[Any]) -> IntArray | None:
    rank = {label: place for place, label in enumerate(order)}
    ranks = np.array([rank[label] for label in labels])
    return ranks if len(order) == size else ranks.argsort().argsort() if len(labels) == size else None


def implied_places(labels: list[Any], size: int, order: list[Any] | None = None) -> IntArray | None:
    """Where distinct labels lie among `size` unlabelled entries, or None if that cannot be told.

    A declared `order` comes first: all of it, or else those of its labels that are present. Without one, whole
    numbers below `size` are positions, and other labels take their sorted order, if all are present.
    """
    if order is not None:
        if (places := _declared_places(labels, size, order)) is not None:
            return places
        if order != list(range(len(order))):
            return None
    if _are_positions(labels, size):
        return np.array(labels).astype(np.intp)
    if len(labels) == size:
        with suppress(TypeError):  # labels of mixed types have no order
            return np.argsort(sorted(range(size), key=labels.__getitem__))
    return None
