"""R's answers for the families that need no further option."""

import numpy as np
import pandas as pd
import pytest
import reference

import maxpost as mp

OWN = ("ordinal", "beta", "student_t", "inverse_gaussian")


@pytest.mark.parametrize("case", reference.cases("families", "models", lambda case: case["family"] in OWN))
def test_every_field_agrees_with_r(case):
    table, expect, rtol = reference.table(case), dict(case["expect"]), case["rtol"]
    if "levels" in case:
        response = case["formula"].split()[0]
        table[response] = pd.Categorical(table[response], case["levels"], ordered=True)
    fit = mp.fit(
        case["formula"], table, **{key: case[key] for key in ("family", "link", "weights", "df") if key in case}
    )
    coef, se = expect.pop("coef"), expect.pop("se")
    if "cuts" in expect:
        names = [f"cut[{low}|{high}]" for low, high in zip(case["levels"], case["levels"][1:], strict=False)]
        coef, se = (
            coef | dict(zip(names, expect.pop("cuts"), strict=True)),
            se | dict(zip(names, expect.pop("cuts_se"), strict=True)),
        )
        assert fit.classes == case["levels"]
    if "se_expected" in expect:  # as for gamma, the errors are those of glm
        se, likeliest = expect.pop("se_expected"), expect.pop("dispersion_ml")
        stated = mp.fit(case["formula"], table, family=case["family"], dispersion=likeliest)
        assert stated.loglik == pytest.approx(expect["loglik"], rel=rtol)
    assert fit.params.to_dict() == pytest.approx(coef, rel=rtol)
    assert fit.se.to_dict() == pytest.approx(se, rel=rtol)
    np.testing.assert_allclose(fit.predict(table.iloc[case["rows"]]), expect.pop("fitted"), rtol=rtol)
    assert {name: getattr(fit, name) for name in expect} == pytest.approx(expect, rel=rtol)
    own = {name: value for name, value in expect.items() if name != "loglik"}
    assert fit.auxiliary.estimate.to_dict() == pytest.approx(own, rel=rtol)
