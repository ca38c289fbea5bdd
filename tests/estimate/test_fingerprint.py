import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maxpost.estimate.fingerprint import fingerprint, same_values


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.integers(0, 3)), min_size=1), st.integers(0, 5))
def test_weights_order_and_blocks_do_not_matter(pairs, cut):
    values, weights = np.array(pairs).T
    repeated = np.repeat(values, weights.astype(int))[::-1]
    in_blocks = fingerprint(repeated[:cut], None, False) + fingerprint(repeated[cut:], None, False)
    assert same_values(fingerprint(values, weights, False), in_blocks, weights.sum())


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0, 1e-12), (0, 1e12), (1.7e9, 100)])
def test_rounding_is_no_change_but_one_changed_value_is(shift, scale):
    values = shift + scale * np.random.default_rng(0).standard_normal(100_000)
    changed = np.r_[values[0] + scale, values[1:]]
    original = fingerprint(values, None, False)
    assert same_values(original, fingerprint(np.nextafter(values, np.inf), None, False), len(values))
    assert not same_values(original, fingerprint(changed, None, False), len(values))


@pytest.mark.parametrize(
    ("first", "second"),
    [([1, 5, 6], [2, 3, 7]), ([-1, 2], [1, -2]), ([0, 0, 1], [0, 1, 1]), ([[1, 2], [3, 4]], [[2, 1], [4, 3]])],
)
def test_equal_moments_or_sizes_are_not_enough(first, second):
    marks = [fingerprint(np.array(values), None, True) for values in (first, second)]
    assert not same_values(*marks, len(first))
