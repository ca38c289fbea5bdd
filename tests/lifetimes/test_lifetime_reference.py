"""Against R's `survreg`."""

import pandas as pd
import pytest
from reference import cases, table

import maxpost as mp


@pytest.mark.parametrize(
    "case", cases("families", "models", lambda case: case["family"] != "cox" and ("event" in case or "upper" in case))
)
def test_every_entry(case):
    data, expect, rtol = table(case), case["expect"], case["rtol"]
    censoring = {role: case[role] for role in ("event", "upper") if role in case}
    fit = mp.fit((case.get("time") or case["lower"]) + case["formula"], data, family=case["family"], **censoring)
    for found, key in ((fit.params, "coef"), (fit.se, "se")):
        pd.testing.assert_series_equal(found, pd.Series(expect[key])[found.index], rtol=rtol, atol=0, check_names=False)
    assert len(fit.params) == len(expect["coef"])
    assert fit.auxiliary.estimate["sigma"] == pytest.approx(expect["sigma"], rel=rtol)
    assert fit.loglik == pytest.approx(expect["loglik"], rel=rtol)
    rows = data.iloc[case["rows"]]
    fitted = fit.predict(rows) if case["family"] == "gaussian" else fit.quantile(rows, [0.5]).estimate
    assert list(fitted) == pytest.approx(expect["fitted"], rel=rtol)
