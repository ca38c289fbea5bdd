"""Models that could only exhaust the time or the memory are refused before any fit."""

import numpy as np
import pytest
from scipy import sparse
from table_helpers import learned

import maxpost as mp


def customers(n):
    return {"id": [f"u{row}" for row in range(n)], "number": np.arange(n), "x": np.sin(np.arange(n))}


def test_an_identifier_is_no_response():
    for response in ("id", "number", "x"):
        with pytest.raises(mp.InputError, match="201 different values in 201 rows"):
            mp.fit(f"{response} ~ 1", customers(201), family="softmax")
    assert len(learned("id ~ x", customers(200)).encoder.labels) == 200
    assert len(learned("id ~ x", customers(201), weights=5).encoder.labels) == 201


def test_an_identifier_is_a_category_only_when_declared_or_pooled():
    with pytest.raises(mp.InputError, match=r"'id' has another value in each of its 1,001 rows.*\. - id"):
        mp.fit("x ~ .", customers(1001))
    assert learned("x ~ id", customers(1000)).encoder.n_columns == 1000
    assert learned("x ~ C(id)", customers(1001)).encoder.n_columns == 1001
    assert learned("x ~ id", customers(1001), auto=["id"]).encoder.n_columns == 1002


def test_classes_times_columns():
    y = np.arange(20_000) % 10_000
    assert learned(sparse.eye_array(20_000, 4_999), y, "labels").encoder.n_columns == 5_000
    with pytest.raises(mp.InputError, match="5,001 columns for each of 10,000 classes, is past the limit"):
        mp.fit(sparse.eye_array(20_000, 5_000), y, family="softmax", prior="auto")


def test_computed_columns_times_rows():
    with pytest.raises(mp.InputError, match="40,000 for each of 50,001 rows, is past the limit"):
        mp.fit("number ~ bs(x, df=200):bs(abs(x), df=200)", customers(50_001))


def test_censored_times_are_pointed_to_their_options():
    with pytest.raises(mp.InputError, match="needs a family"):
        mp.fit([1.0, 2.0], mp.Censored.right([3, 4], [1, 0]))
    with pytest.raises(mp.InputError, match="event="):
        mp.fit("Surv(x, number) ~ 1", customers(3))
