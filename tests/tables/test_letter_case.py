"""A file's headings in another letter case give the clean file's result."""

import numpy as np
import pandas as pd
import pytest

import maxpost as mp
from maxpost.tables.feeds.dask import OnWorkers

CLEAN = pd.DataFrame(
    {
        "y": [1, 3, 2, 6, 5, 9],
        "unit price": [1, 2, 3, 4, 5, 6],
        "g": [1, 2] * 3,
        "c": [0, 1, 1, 0, 0, 2],
        "w": [1, 2] * 3,
    }
)


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_headings_in_capitals(tmp_path, write):
    path = tmp_path / f"shouted.{write[3:]}"
    getattr(CLEAN.rename(columns=str.upper), write)(path, index=False)
    found, expected = (mp.fit("y ~ log(`unit price`) + C(g) + c", data, weights="w") for data in (path, CLEAN))
    pd.testing.assert_series_equal(found.params, expected.params)
    np.testing.assert_allclose(expected.predict(path), expected.predict(CLEAN))
    assert expected.score(path) == pytest.approx(expected.cross_entropy)


def test_workers_match_letter_case_and_keep_partition_columns(tmp_path):
    CLEAN.rename(columns=str.upper).to_parquet(tmp_path, partition_cols=["G"])
    found, expected = (mp.fit("y ~ g + c", data, weights="w") for data in (OnWorkers(tmp_path), CLEAN))
    pd.testing.assert_series_equal(found.params, expected.params)


def test_two_headings_that_fit_are_not_guessed_between(tmp_path):
    CLEAN.rename(columns={"g": "Dose", "c": "DOSE"}).to_csv(tmp_path / "two.csv", index=False)
    with pytest.raises(mp.InputError, match="no column 'dose'"):
        mp.fit("y ~ dose", tmp_path / "two.csv")


@pytest.mark.parametrize("formula", ["", " "])
def test_a_blank_formula_is_not_taken_for_a_file(formula):
    with pytest.raises(mp.InputError, match="A formula has the form"):
        mp.fit(formula, CLEAN)
