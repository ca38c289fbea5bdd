"""With no family, a response of only 0 and 1 is binomial."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import logit, ndtri

import maxpost as mp
from maxpost.sklearn import MAPRegressor
from maxpost.tables.feeds import files as file_feed

# 10 of 40 without the treatment, and 30 of 40 with it.
TABLE = pd.DataFrame({"x": np.repeat([0.0, 1.0], 40), "y": np.repeat([0, 1, 0, 1], [30, 10, 10, 30])})
X, Y = TABLE[["x"]].to_numpy(), TABLE.y.to_numpy()
LOGISTIC = [logit(0.25), logit(0.75) - logit(0.25)]
LINEAR = [0.25, 0.5]


def assert_fit(fit, family, params):
    assert fit.family == family
    np.testing.assert_allclose(fit.params, params, atol=1e-3)  # 1e-6 nats from the optimum, with errors near 0.5


@pytest.mark.parametrize(
    "arguments",
    [
        *((X, Y.astype(kind)) for kind in (int, np.uint8, np.float32, object)),
        (X, Y.tolist()),
        (X, Y[:, None]),
        (sparse.csr_array(X), Y),
        (da.from_array(X, 30), da.from_array(Y, 30)),
        (TABLE, "y"),
        ("y ~ x", TABLE.astype("Float64")),
        ("y ~ x", pl.from_pandas(TABLE)),
        ("y ~ x", pa.table(TABLE)),
        ("y ~ x", dd.from_pandas(TABLE, 8)),
        ("I(y * 1) ~ x", TABLE),
    ],
)
def test_every_container(arguments):
    fit = mp.fit(*arguments)
    assert_fit(fit, "binomial", LOGISTIC)
    assert fit.classes == [0, 1]


@pytest.mark.parametrize(("last", "family"), [(1, "binomial"), (2, "gaussian"), (0.5, "gaussian"), (-1, "gaussian")])
def test_the_last_row_of_a_stream_counts(tmp_path, monkeypatch, last, family):
    monkeypatch.setattr(file_feed, "MEMORY_BYTES", 100)
    monkeypatch.setattr(file_feed, "CHUNK_BYTES", 200)
    table = TABLE.assign(y=[*Y[:-1], last])
    table.to_csv(tmp_path / "a.csv", index=False)
    for data in (table, tmp_path / "a.csv", dd.from_pandas(table, 5)):
        assert mp.fit("y ~ x", data).family == family


def test_rows_that_do_not_count_do_not_choose():
    table = pd.concat([TABLE.assign(w=1), pd.DataFrame({"x": [0, np.nan], "y": [7, 7], "w": [0, 1]})])
    assert_fit(mp.fit("y ~ x", table, weights="w"), "binomial", LOGISTIC)
    assert_fit(mp.fit(np.r_[0, X[:, 0]], np.r_[7, Y], weights=np.r_[0, np.ones(80)]), "binomial", LOGISTIC)


def test_stated_arguments():
    assert_fit(mp.fit(X, Y, family="gaussian"), "gaussian", LINEAR)
    assert_fit(mp.fit(X, Y, dispersion=0.2), "gaussian", LINEAR)
    assert_fit(mp.fit(X, Y, link="identity"), "binomial", LINEAR)
    assert_fit(mp.fit(X, Y, link="probit"), "binomial", [ndtri(0.25), 2 * ndtri(0.75)])
    assert_fit(mp.fit(X, Y, link="inverse"), "gaussian", [4, 4 / 3 - 4])


@pytest.mark.parametrize("value", [0, 1])
def test_a_batch_with_one_outcome_is_no_exact_fit(value):
    with pytest.raises(mp.NoEstimateError):
        mp.fit(X, np.full(80, value))
    fit = mp.fit("y ~ 1", {"y": [value] * 9}, prior="jeffreys")
    assert_fit(fit, "binomial", [logit((9 * value + 0.5) / 10)])


def test_the_path_ends_at_the_logistic_fit():
    np.testing.assert_allclose(mp.path(X, Y, ratio=1e-6, steps=5).params.iloc[-1], LOGISTIC, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{"family": "gaussian"}, {"family": "poisson"}, {"link": "probit"}, {"family": "tweedie", "power": 1.5}]
)
def test_an_earlier_fit_lends_its_family(options):
    earlier = mp.fit(X, Y, **options)
    for later in (mp.fit(X, Y, prior=earlier), earlier.update(X, Y)):
        assert later.link == earlier.link
        assert_fit(later, earlier.family, earlier.params)


def test_the_regressor_stays_one():
    regressor = MAPRegressor(prior=None).fit(X, Y)
    np.testing.assert_allclose([regressor.intercept_, *regressor.coef_], LINEAR)
