"""A user's argument as an array of distributions, and the message for one that is not valid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import declared_order, real_numbers
from maxpost.errors import InputError, warn
from maxpost.information.inputs.encoding import as_array, as_column, encode_rows, library_of
from maxpost.information.inputs.tally import looks_continuous, tally
from maxpost.information.kinds import Counts, Logits, Samples
from maxpost.tables.codes import without_unused

Kind = Literal["probabilities", "counts", "logits"]

MOST_SAMPLE_CELLS = 1 << 28

# The square root of the precision, as numpy.random.choice and scikit-learn allow; 5 roundings for float16.
_SUM_TOLERANCE = {2: 5e-3, 4: 2**-11.5}


@dataclass(slots=True)
class Operand:
    """Distributions along the last axis of `values`, which is a view of the user's array where possible."""

    name: str
    kind: Kind
    values: NDArray[Any]
    labels: Any = None  # of the outcomes: an array or a pandas Index
    index: Any = None  # of the distributions, where they came in a pandas table
    axis: int = -1  # where the outcomes lay in the user's array
    sampled: bool = False  # the labels are only those seen, in no particular order
    unseen: int = 0  # possible outcomes that have no entry
    all_seen_assumed: bool = False  # samples with no stated number of outcomes
    order: list[Any] | None = None  # of the outcomes, where the samples declare one

    @property
    def tolerance(self) -> float:
        """How far from 1 probabilities of this dtype may sum."""
        return _SUM_TOLERANCE.get(self.values.itemsize, 2**-26) if self.values.dtype.kind == "f" else 0.0

    def with_values(self, values: NDArray[Any], labels: Any) -> "Operand":
        return replace(self, values=values, labels=labels)


def checked_axis(axis: int, shape: tuple[int, ...], name: str) -> int:
    if not (isinstance(axis, int | np.integer) and -len(shape) <= axis < len(shape)):
        raise InputError(f"axis={axis!r} is not an axis of {name}, which has shape {shape}.")
    return int(axis) % len(shape)


def read(
    argument: Any, name: str, axis: int = -1, *, keep_labels: bool = True, paired: bool = False, doubt: bool = True
) -> Operand:
    """Unwrap an argument. Its values are checked later, block by block, as they are used.

    One distribution that is `paired` with an array of them ignores `axis`, which is the array's. With `doubt`,
    samples that look like measurements get a warning.
    """
    if isinstance(argument, Samples):
        return _read_samples(argument, name, axis, keep_labels, doubt)
    if hasattr(argument, "_as_prior"):
        raise InputError(f"{name} is an estimate, not a distribution. For a fitted law, pass fit.law.")
    kind: Kind = "probabilities"
    if isinstance(argument, Counts | Logits):
        kind, argument = "counts" if isinstance(argument, Counts) else "logits", argument.values
    axes: list[Any] = [None, None]
    if isinstance(argument, Mapping):
        axes[0], argument = np.fromiter(argument, object, len(argument)), list(argument.values())
    elif hasattr(argument, "axes"):
        axes[: argument.ndim] = argument.axes
    elif hasattr(argument, "columns"):
        axes[1] = np.array(getattr(argument, "column_names", argument.columns), dtype=object)
    values = real_numbers(argument, name, f"For observed outcomes pass mp.Samples({name}).")
    if values.ndim == 0:
        raise InputError(
            f"{name} must have an entry for each outcome; got the single value {argument!r}. "
            "For an event of probability p, pass [p, 1 - p]."
        )
    if values.ndim == 1 and (paired or axis in (0, -1)):
        operand = Operand(name, kind, values, axes[0])
    else:
        axis = checked_axis(axis, values.shape, name)
        labels, index = (axes[axis], axes[1 - axis]) if values.ndim == 2 else (None, None)
        if labels is None and axes[0] is not None:
            raise InputError(f"{name} is a dict, so it must have one number for each outcome.")
        moved = values if axis == values.ndim - 1 else np.moveaxis(values, axis, -1)
        operand = Operand(name, kind, moved, labels, index if library_of(index) == "pandas" else None, axis)
    if not operand.values.shape[-1]:
        raise InputError(f"{name} is empty: a distribution needs at least one outcome.")
    return operand


def observations_last(column: Any, axis: int, name: str) -> Any:
    """A column from `as_column`, with the observations along the last axis if it has several."""
    shape = column.shape if isinstance(column, np.ndarray) else (len(column),)
    if 0 in shape:
        raise InputError(f"{name} is empty: there must be at least one observation.")
    axis = checked_axis(axis, shape, name)
    if len(shape) == 1:
        return column
    if shape[axis] == 1 and max(shape) > 1:
        if len(shape) == 2:  # a single column, or a single row, holds one sample
            return column.reshape(-1)
        raise InputError(
            f"{name} has shape {shape}, so along this axis each sample has one observation. "
            "Pass the axis along which the observations lie."
        )
    return np.moveaxis(column, axis, -1)


def _read_samples(samples: Samples, name: str, axis: int, keep_labels: bool, doubt: bool) -> Operand:
    column = observations_last(as_column(samples.values, name), axis, name)
    if getattr(column, "ndim", 1) == 1:
        counted = tally({name: column})
        counts, labels, size = counted.margin(0), counted.labels[0], len(column)
    else:
        counts, labels = _count_rows(column, name, keep_labels)
        size = column.size
    if doubt and samples.outcomes is None and looks_continuous(labels, size):
        warn(
            f"{name} has {len(labels):,} distinct values in {size:,} observations, and each counts as an "
            "outcome of its own. For measurements, bin them first, or pass discrete=False to mp.entropy or "
            "mp.cross_entropy."
        )
    unseen = unseen_outcomes(samples, len(labels), name) + len(labels) - counts.shape[-1]
    labels = as_array(labels) if keep_labels else None
    if labels is not None and labels.dtype.kind in "mM":  # NumPy's own times equal no others
        import pandas as pd

        labels = pd.Index(labels)
    order = declared_order(samples.values) if keep_labels else None
    index, assumed = sample_index(samples, axis), samples.outcomes is None and counts.ndim == 1
    return Operand(name, "counts", counts, labels, index, axis, True, unseen, assumed, order)


def unseen_outcomes(samples: Any, seen: int, name: str) -> int:
    """How many more outcomes than those seen the user says are possible."""
    if not isinstance(samples, Samples) or samples.outcomes is None:
        return 0
    if not isinstance(samples.outcomes, int | np.integer) or samples.outcomes < seen:
        raise InputError(
            f"outcomes must be the number of possible outcomes, at least the {seen:,} seen in {name}; "
            f"got {samples.outcomes!r}."
        )
    return int(samples.outcomes) - seen


def sample_index(samples: Any, axis: int) -> Any:
    """The names of the samples, where they are the columns or rows of a pandas table."""
    axes = getattr(samples.values if isinstance(samples, Samples) else samples, "axes", ())
    return axes[1 - axis % 2] if len(axes) == 2 else None


def _count_rows(samples: NDArray[Any], name: str, keep_labels: bool) -> tuple[NDArray[Any], Any]:
    """Counts for each sample in an array of them."""
    codes, labels = without_unused(*encode_rows(samples.ravel(), slice(0, samples.size), name))
    codes, width = codes.reshape(-1, samples.shape[-1]), len(labels)
    if not keep_labels and width > codes.shape[1]:  # number each row's outcomes afresh
        ordered = np.sort(codes)
        codes, width = (np.diff(ordered, prepend=ordered[:, :1]) > 0).cumsum(axis=1), codes.shape[1]
    if len(codes) * width > MOST_SAMPLE_CELLS:
        raise InputError(
            f"{name} holds {len(codes):,} samples over {width:,} outcomes, more than the "
            f"{MOST_SAMPLE_CELLS:,} counts that one call makes. Pass fewer samples at a time."
        )
    counts = np.bincount((codes + width * np.arange(len(codes))[:, None]).ravel(), minlength=len(codes) * width)
    return counts.reshape(*samples.shape[:-1], width), labels


def refuse(operand: Operand) -> NoReturn:
    """Find and name the first fault of an operand that failed a quick check."""
    name, kind, values = operand.name, operand.kind, operand.values
    if kind == "logits":
        refuse_entry(operand, ~(values < np.inf), "Logits must be finite, or -inf for an impossible outcome.")
        which = _which(operand, np.all(values == -np.inf, axis=-1))
        raise InputError(f"All logits of {which} are -inf. At least one outcome must be possible.")
    refuse_entry(operand, ~np.isfinite(values), f"Pass finite {kind}, with 0 for an outcome that never occurs.")
    refuse_entry(
        operand,
        values < 0,
        f"{kind.capitalize()} cannot be negative. For scores or log-probabilities pass mp.Logits({name}), "
        f"and for observed outcomes mp.Samples({name}).",
    )
    with np.errstate(over="ignore"):
        totals = values.sum(axis=-1, dtype=float)
        if kind == "counts":
            bad = (totals == 0) | (totals == np.inf)
            raise InputError(
                f"The counts of {_which(operand, bad)} sum to {totals[bad].flat[0]:g}. "
                "A distribution needs a finite total above 0."
            )
        errors = np.abs(totals - 1)
        bad = errors >= min(errors.max(), np.nextafter(operand.tolerance, 1))
        other_axis = values.ndim == 2 and np.allclose(values.sum(axis=0, dtype=float), 1)
    advice = (
        f"For counts, weights or rounded probabilities pass mp.Counts({name}), which divides by the total; "
        f"for observed outcomes mp.Samples({name}); for scores mp.Logits({name})."
    )
    if other_axis:
        advice = f"It sums to 1 the other way: transpose it, or pass axis={1 - operand.axis % 2}."
    raise InputError(
        f"Probabilities must sum to 1, but {_which(operand, bad)} sums to {totals[bad].flat[0]:.10g}. {advice}"
    )


def refuse_entry(operand: Operand, bad: Any, remedy: str) -> None:
    """Raise for the first entry marked `bad`, if there is one."""
    if not bad.any():
        return
    *row, outcome = (int(place) for place in np.unravel_index(bad.argmax(), bad.shape))
    where = f"position {outcome}"
    if operand.labels is not None:
        where = f"outcome {operand.labels[outcome : outcome + 1].tolist()[0]!r}"
    within = _which(operand, bad.any(axis=-1))
    raise InputError(f"{within} has {operand.values[(*row, outcome)]} at {where}. {remedy}")


def _which(operand: Operand, bad: Any) -> str:
    """Name the first of the distributions marked `bad`, as the user would index it."""
    if operand.values.ndim == 1:
        return operand.name
    places = [str(place) for place in np.unravel_index(bad.argmax(), bad.shape)]
    places.insert(operand.axis % operand.values.ndim, ":")
    return f"{operand.name}[{', '.join(places)}]"
