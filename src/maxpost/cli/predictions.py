"""Predictions beside the rows that they are for."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from maxpost.errors import InputError, warn
from maxpost.regression.result.curves import LIMITS, Question
from maxpost.regression.result.prediction import PARTS


def meaning(estimate: Any, kind: str) -> str | None:
    """What `estimate` stands for, where a reader could not take it for the response's own column."""
    response = estimate._predictor.encoder.outcome
    if kind in PARTS:
        return f"{kind} part of {response.name}"
    if estimate._predictor.family.couples_rows:
        return "hazard ratio" if estimate.family == "cox" else "odds ratio"
    if estimate.family == "binomial":
        is_share = "trials" in estimate._predictor.encoder.extra_columns
        return f"P({response.name})" if is_share else f"P({response.name}={estimate.classes[-1]})"
    is_computed = any(variable.is_code for variable in response.variables)
    return f"predicted {response.name}" if is_computed and not estimate.classes else None


def curves(
    estimate: Any, table: Any, points: Mapping[Any, Any], level: float, has_limits: bool, options: Mapping[str, Any]
) -> Iterator[pd.DataFrame]:
    """Columns such as `quantile 0.5:estimate`, for the `points` of each kind of question."""
    questions = [Question.of(kind, own) for kind, own in points.items() if own]
    limits = LIMITS if has_limits else LIMITS[:1]
    names = [f"{kind} {point:.15g}:{limit}" for kind, own in questions for point in own for limit in limits]
    for chunks in zip(*(estimate._curves(table, each, level, **options) for each in questions), strict=True):
        found = np.hstack(chunks)[: len(limits)]
        yield pd.DataFrame(found.T.reshape(found.shape[-1], len(names)), columns=names)


def levels_of(estimate: Any, level: float) -> Iterator[pa.Table]:
    """For each grouping, a row for each effect of each level. A fit without a covariance has only the estimates."""
    for name, group in estimate.groups.items():
        table = group.effects.stack().to_frame("estimate") if estimate.cov_kind is None else group.table(level)
        levels, effects = zip(*table.index, strict=True)
        labels = {"grouping": [name] * len(table), "level": list(map(str, levels)), "effect": effects}
        yield pa.table(labels | {heading: pa.array(own.to_numpy(), from_pandas=True) for heading, own in table.items()})


def beside_input(
    cells: Iterator[pa.Table], predictions: Iterator[pd.DataFrame], meaning: str | None
) -> Iterator[pa.Table]:
    """Join two streams of the same rows, which are cut into batches at different places."""
    waiting: pa.Table | None = None
    rows = unpredicted = 0
    for frame in predictions:
        added = _as_columns(frame)
        added = added.append_column(meaning, added["estimate"]) if meaning else added
        rows, unpredicted = rows + len(added), unpredicted + added.column(0).null_count
        while len(added):
            if (waiting is None or not len(waiting)) and (waiting := next(cells, None)) is None:
                raise _changed()
            size = min(len(waiting), len(added))
            names = waiting.column_names + _unused(added.column_names, waiting.column_names)
            yield pa.Table.from_arrays(waiting[:size].columns + added[:size].columns, names)
            waiting, added = waiting[size:], added[size:]
    if (waiting is not None and len(waiting)) or next(cells, None) is not None:
        raise _changed()
    if not rows:
        raise InputError("The data have no rows.")
    if unpredicted:
        warn(f"{unpredicted:,} of {rows:,} rows have no prediction, as a value that the model needs is missing.")


def _as_columns(frame: pd.DataFrame) -> pa.Table:
    columns = {}
    if frame.columns.nlevels > 1:
        probabilities = frame.xs("estimate", axis="columns", level=1)
        best = pa.array(probabilities.to_numpy().argmax(axis=1), mask=probabilities.isna().any(axis=1).to_numpy())
        columns["most_probable"] = pa.array([str(label) for label in probabilities.columns]).take(best)
    for name, values in frame.items():
        heading = f"{name[0]}:{name[1]}" if isinstance(name, tuple) else name
        columns[heading] = pa.array(values.to_numpy(), from_pandas=True)
    return pa.table(columns)


def _unused(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """The names, with _2, _3, … after each if the input has one of them, as an earlier prediction does."""
    choices = ([name if number == 1 else f"{name}_{number}" for name in names] for number in count(1))
    return next(choice for choice in choices if set(taken).isdisjoint(choice))


def _changed() -> InputError:
    return InputError("The data changed while they were read. Run the command again.")
