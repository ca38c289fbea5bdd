"""Numbers become labels in one way, whichever route their range and count select."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from maxpost.tables.codes import FEW
from maxpost.tables.columns import as_labels

TYPES = st.one_of(
    arrays.boolean_dtypes(), arrays.integer_dtypes(), arrays.unsigned_integer_dtypes(), arrays.floating_dtypes()
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(arrays.arrays(TYPES, st.integers(1, 8), elements={"allow_nan": False}), st.sampled_from([1, FEW + 1]))
def test_labels_are_the_sorted_distinct_values(values, copies):
    column = np.tile(values, copies)
    labels = as_labels(column)
    assert labels.levels == sorted(set(values.tolist()))
    assert [labels.levels[code] for code in labels.codes] == column.tolist()
    assert "-0.0" not in map(str, labels.levels)
