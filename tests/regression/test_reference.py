"""Fits of public data against R, and NIST's certified least-squares answers."""

import numpy as np
import pytest
from reference import cases, table

import maxpost as mp

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict the prior", "ignore:The counts are overdispersed")


def prior_of(case):
    match case.get("prior"):
        case {"kind": "normal", "scale": scale}:
            return mp.Normal(0, scale)
        case {"kind": "laplace", "scale": scale}:
            return mp.Laplace(0, scale)
        case {"kind": "student_t", "scale": scale, "df": df}:
            return mp.StudentT(df, 0, scale)
        case {"kind": "jeffreys"}:
            return "jeffreys"


def fit(case, data=None, **more):
    keys = "family", "link", "power", "dispersion", "weights", "trials", "offset"
    settings = {key: case[key] for key in keys if key in case}
    return mp.fit(case["formula"], table(case) if data is None else data, prior=prior_of(case), **settings, **more)


def assert_by_name(found, expected, rtol):
    assert sorted(found.index) == sorted(expected)
    np.testing.assert_allclose(found[list(expected)], list(expected.values()), rtol=rtol)


@pytest.mark.parametrize("case", cases("regression"))
def test_agrees_with_r(case):
    if case.get("separated"):
        with pytest.raises(mp.NoEstimateError) as raised:
            fit(case)
        assert raised.value.columns == case["columns"]
        assert all(name in str(raised.value) for name in case["coefficients"])
        return
    # The reference is good to its own rtol, and so is a small fit, which goes on to rounding.
    found, expect, rtol = fit(case), case["expect"], 2 * case["rtol"]
    assert_by_name(found.params, expect["coef"], rtol)
    assert found.dropped == case.get("dropped", 0)
    for name in expect.keys() & {"loglik", "dispersion", "theta"}:
        assert getattr(found, name) == pytest.approx(expect[name], rel=rtol)
    if "se" in expect:
        assert_by_name(found.se, expect["se"], rtol)
    if "se_sandwich" in expect:
        assert_by_name(fit(case, cov="HC0").se, expect["se_sandwich"], rtol)
    if "se_cluster" in expect:
        assert_by_name(fit(case, cluster=case["cluster"]).se, expect["se_cluster"], rtol)
    if "profile" in expect:
        limits = found.interval(method="profile").loc[list(expect["profile"])]
        np.testing.assert_allclose(limits, list(expect["profile"].values()), rtol=1e-6)
    np.testing.assert_allclose(fit(case, case["data"]).params, found.params, rtol=1e-9)


@pytest.mark.parametrize("case", cases("linear", "nist"))
def test_nist_linear_sets_to_six_digits(case):
    found = mp.fit(case["formula"], table(case))
    assert found.aliased == []
    assert_by_name(found.params, case["certified"], 1e-6)
    if case["residual_sd"] == 0:
        assert found.dispersion == 0
    else:
        assert_by_name(found.se, case["certified_sd"], 1e-6)
        assert np.sqrt(found.dispersion) == pytest.approx(case["residual_sd"], rel=1e-6)
