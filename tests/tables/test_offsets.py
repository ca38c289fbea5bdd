"""An offset written as a function of columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import maxpost as mp
from maxpost.tables.feeds import files as file_feed

POLICIES = pd.DataFrame(
    {"claims": [1, 3, 0, 2, 5, 9], "years": [0.5, 1.5, 1, 0.25, 0.75, None], "town": list("aaabbb")}
)
RATES = np.array([4 / 3, 7 / 1])  # each town's claims over its years


@pytest.mark.parametrize("source", ["memory", "file", "stream", "dask"])
def test_the_rates_are_claims_over_exposure(source, tmp_path, monkeypatch):
    data = dd.from_pandas(POLICIES, chunksize=5) if source == "dask" else POLICIES
    if source in ("file", "stream"):
        POLICIES.to_csv(data := tmp_path / "policies.csv", index=False)
    if source == "stream":
        monkeypatch.setattr(file_feed, "MEMORY_BYTES", 1)
    fit = mp.fit("claims ~ .", data, family="poisson", offset="log(years)")
    assert (list(fit.params.index), fit.dropped) == (["Intercept", "town[T.b]"], 1)
    fit.save(tmp_path / "fit.json")
    for model in (fit, mp.load(tmp_path / "fit.json")):
        np.testing.assert_allclose(model.predict(data), POLICIES.years * RATES.repeat(3), rtol=1e-4)
        np.testing.assert_allclose(model.predict({"town": ["a", "b"]}, offset=0), RATES, rtol=1e-4)
        assert model.score(data) == pytest.approx(fit.cross_entropy)


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_a_column_of_that_name_comes_first():
    table = POLICIES.assign(**{"log(years)": 0.0})
    fit = mp.fit("claims ~ 1", table, family="poisson", offset="log(years)")
    assert np.exp(fit.params["Intercept"]) == pytest.approx(20 / 6)


@pytest.mark.parametrize(
    ("offset", "message"),
    [
        ("log(claims)", "no finite value in row 2, where claims is 0"),
        ("log(yaers)", "Did you mean 'years'"),
        ("np.log(years)", r"Write log\("),
        ("2*log(years)", r"inside I\(\)"),
        ("log(town)", "needs numbers"),
        ("scale(years)", "each row alone"),
        ("open(years)", "not allowed"),
    ],
)
def test_refusals(offset, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit("claims ~ 1", POLICIES, family="poisson", offset=offset)
