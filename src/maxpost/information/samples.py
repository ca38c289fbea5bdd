"""Observations that may be measurements: one sample at a time, to the estimator that suits it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError
from maxpost.information.discrete.chance import tolerated_bias
from maxpost.information.inputs.encoding import Categories, as_column, library_of
from maxpost.information.inputs.operands import Operand, observations_last, sample_index
from maxpost.information.inputs.tally import tally
from maxpost.information.inputs.tiles import sum_terms
from maxpost.information.kinds import Samples
from maxpost.information.measured.estimators import TwoSamples, differential_entropy
from maxpost.information.measured.variables import (
    Part,
    are_plain_codes,
    are_surely_labels,
    classified,
    have_fine_fractions,
    joint_codes,
    parts_of,
    refuse_ambiguous,
)
from maxpost.information.terms import js_terms

# Rows to an occupied cell. Two samples of one law are expected to lie within thousandths of a nat.
_AMPLE_IN_TWO_SAMPLES = 100


def kept(values: Any, name: str) -> Any:
    """Observations in a form that can be read more than once. A pandas object keeps its labels."""
    return values if library_of(values) == "pandas" else as_column(values, name)


def each_sample(function: Callable[[dict[str, Any]], float], variables: dict[str, Any], axis: int) -> Array:
    """Call `function` with one sample of each variable, by name, for each place that their other axes span."""
    batches = [_named_samples(variable, name, axis) for name, variable in variables.items()]
    try:
        batches = list(np.broadcast_arrays(*batches))
    except ValueError:
        shapes = " and ".join(str(batch.shape) for batch in batches)
        raise InputError(f"The variables come in the shapes {shapes}, which differ.") from None
    result = np.empty(batches[0].shape)
    for place in np.ndindex(result.shape):
        result[place] = function(dict(batch[place] for batch in batches))
    return result


def _named_samples(variable: Any, name: str, axis: int) -> Any:
    """An array of pairs (name, column). The columns of a pandas table keep their own types."""
    values = variable.values if isinstance(variable, Samples) else variable
    if library_of(values) == "pandas" and values.ndim == 2 and axis == 0 and min(values.shape) > 1:
        named = ((f"{name}[{label!r}]", as_column(column, name)) for label, column in values.items())
        return np.fromiter(named, object)
    column = observations_last(as_column(values, name), axis, name)
    batch = np.empty(column.shape[:-1] if isinstance(column, np.ndarray) else (), object)
    for place in np.ndindex(batch.shape):
        batch[place] = (f"{name}'s sample {', '.join(map(str, place))}", column[place]) if place else (name, column)
    return batch


def first_index(variables: Sequence[Any], axis: int) -> Any:
    """The names of the samples, from the first of these that is a pandas table."""
    return next((index for each in variables if (index := sample_index(each, axis)) is not None), None)


def declared(variable: Any, column: Any, discrete: bool | None) -> bool | None:
    """`discrete`, which is true by default of a categorical and of `Samples` with a number of outcomes."""
    if discrete is not None:
        return discrete
    kind = getattr(column, "dtype", getattr(column, "type", None))
    is_categorical = isinstance(column, Categories) or hasattr(kind, "ordered")  # pandas' and Arrow's types say so
    return True if is_categorical or (isinstance(variable, Samples) and variable.outcomes is not None) else None


def refuse_method(method: str, parts: Sequence[Part]) -> None:
    if method != "plugin":
        name = next(part.name for part in parts if part.is_measured)
        raise InputError(
            f"method={method!r} corrects the counts of labels, but {name} holds measurements. Leave method out, "
            "or pass discrete=True if each value is an outcome of its own."
        )


def measured_parts(column: Any, name: str, discrete: bool | None) -> tuple[list[Part], Any]:
    """One sample's parts, and the counts of its cells."""
    counted = tally({name: column})
    return classified(parts_of(counted.labels[0], counted.codes[0], name), discrete, len(column)), counted.counts


def require_numbers(parts: Sequence[Part]) -> None:
    if not any(part.is_measured for part in parts):
        raise InputError(f"discrete=False needs numbers, but {parts[0].name} holds labels. Leave discrete out.")


def are_measurements(samples: Samples, name: str, discrete: bool | None, axis: int) -> bool:
    """Beside a continuous law, any numbers are, unless they have only a few values."""
    if discrete is not None:
        return not discrete

    def has_many(sample: dict[str, Any]) -> float:
        [(name, column)] = sample.items()
        [part, *_] = measured_parts(column, name, None)[0]
        return part.is_measured or (part.kind == "whole" and not are_plain_codes(part))

    return bool(each_sample(has_many, {name: samples}, axis).all())


def sample_entropies(samples: Samples, name: str, method: str, axis: int) -> Array:
    """The differential entropy of each sample."""

    def of_sample(sample: dict[str, Any]) -> float:
        [(name, column)] = sample.items()
        parts, counts = measured_parts(column, name, False)
        require_numbers(parts)
        refuse_method(method, parts)
        return differential_entropy(parts, counts)

    return each_sample(of_sample, {name: samples}, axis)


def go_one_by_one(p: Samples, q: Samples, discrete: bool | None, axis: int) -> bool:
    """Whether these are arrays of samples that may be measurements. Arrays of labels are counted all at once."""
    if discrete or max(getattr(each.values, "ndim", 1) for each in (p, q)) == 1:
        return False
    columns = (observations_last(as_column(each.values, name), axis, name) for name, each in (("p", p), ("q", q)))
    return discrete is not None or any(have_fine_fractions(np.asarray(column)) for column in columns)


def two_samples(p: Operand, q: Operand, discrete: bool | None, method: str) -> TwoSamples | None:
    """Two counted samples as measurements, or None where they are labels."""
    if discrete or (discrete is None and isinstance(p.labels[0], str)):
        return None
    if discrete is None and are_surely_labels(p.labels) and are_surely_labels(q.labels):
        return None
    sizes = [float(each.values.sum()) * each.values.shape[-1] / each.values.size for each in (p, q)]
    rows = 4 / (1 / sizes[0] + 1 / sizes[1])  # two equal samples of this total would be as noisy
    labels = [np.asarray(each.labels) for each in (p, q)]
    kinds = {each.dtype.kind for each in labels}
    joined = np.concatenate(labels, dtype=None if len(kinds) == 1 or kinds <= set("biuf") else object)
    parts = parts_of(joined, np.arange(len(joined)), f"{p.name} with {q.name}")
    if p.values.ndim > 1 or q.values.ndim > 1:
        most = max(int(np.count_nonzero(each.values, axis=-1).max()) for each in (p, q))
        parts, is_biased = [part._replace(size=most) for part in parts], None
    else:
        counts = np.concatenate([p.values, q.values])
        is_biased = partial(_differ_by_chance, parts, counts, len(p.values), rows)
        # A value that one sample lacks by chance would make the counts' KL infinite.
        is_shared = all(2 * part.size <= len(counts) for part in parts)
        if discrete is not None or not is_shared or rows < _AMPLE_IN_TWO_SAMPLES * len(counts):
            parts = classified(parts, discrete, rows, prefers_labels=method != "plugin")
    if discrete is None and method == "plugin":
        refuse_ambiguous(parts, rows, None if any(part.is_measured for part in parts) else is_biased)
    if discrete is not None:
        require_numbers(parts)
    if not any(part.is_measured for part in parts):
        return None
    refuse_method(method, parts)
    return TwoSamples(parts, Part("sample", np.repeat([0, 1], list(map(len, labels))), 2, None, "labels"), counts)


def _differ_by_chance(parts: Sequence[Part], counts: IntArray, split: int, rows: float) -> bool:
    """Whether two counted samples' JS is mostly chance. The first has the cells up to `split`."""
    codes = joint_codes(parts, len(counts))
    values = int(codes.max()) + 1
    sides = (
        Operand("p", "counts", np.bincount(codes[own], counts[own], values))
        for own in (slice(split), slice(split, None))
    )
    return (values - 1) / (2 * rows) > tolerated_bias(float(sum_terms(js_terms, *sides)))
