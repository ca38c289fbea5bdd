"""Fits of public data, computed in R."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import cases, table

import maxpost as mp


@pytest.mark.parametrize("case", cases("distribution"))
def test_reference_case(case):
    data, expected = table(case), case["expect"]
    x = data[case["column"]] if "column" in case else mp.Censored(data[case["lower"]], data[case["upper"]])
    weights = data[case["weights"]] if "weights" in case else None
    fit = mp.fit_distribution(x, case["law"], weights=weights, truncation=case.get("truncation"))
    assert list(fit.params.index) == list(expected["params"])
    assert_allclose(fit.params, pd.Series(expected["params"]), rtol=case["rtol"])
    assert_allclose(fit.loglik, expected["loglik"], rtol=case["rtol"])
    if "se" in expected:
        assert_allclose(fit.se, pd.Series(expected["se"]), rtol=case["rtol"])
