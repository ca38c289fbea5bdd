"""The dates and numbers that `dask.dataframe.from_pandas` turns into text, as it does every column of objects."""

from typing import Any

import pandas as pd

# As pandas' infer_dtype names them. Whole numbers are left as text, since they may be codes.
_KINDS = "date", "datetime", "time", "timedelta", "period", "decimal", "floating", "mixed-integer-float"


def objects_by_text(frame: Any) -> dict[Any, pd.Series]:
    """For each such column of a Dask DataFrame or Series, its original values, indexed by their text."""
    dtypes = frame.dtypes.items() if frame.ndim == 2 else [(frame.name, frame.dtype)]
    texts = {label: dtype for label, dtype in dtypes if isinstance(dtype, pd.StringDtype)}
    found: dict[Any, pd.Series] = {}
    for step in frame.expr.walk() if texts else ():
        if type(step).__name__ != "FromPandas":
            continue
        source = step.operand("frame")._data
        for label, column in source.items() if source.ndim == 2 else [(source.name, source)]:
            if label in texts and column.dtype == object and pd.api.types.infer_dtype(column) in _KINDS:
                values = pd.concat([found.get(label), column.dropna()])
                values.index = pd.Index(values.astype(texts[label]))
                found[label] = values[~values.index.duplicated()]
    return found


def with_objects(partition: Any, objects: dict[Any, pd.Series]) -> Any:
    """A column stays text if it has been rewritten since."""
    if partition.ndim == 1:
        restored = partition.map(objects[partition.name])
        return restored if restored.count() == partition.count() else partition
    partition = partition.copy(deep=False)
    for label in objects:
        partition[label] = with_objects(partition[label], objects)
    return partition
