"""`"auto"` on columns that are mostly one value, and on rows that are copies."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

import maxpost as mp


def word_counts(rng, documents=2500, words=1500):
    """Two topics that each tilt Zipf's law."""
    y = rng.integers(0, 2, documents)
    shares = np.exp(rng.normal(0, 0.25, (2, words))) / np.arange(1, words + 1)
    return sparse.csr_array(rng.poisson(50 * (shares / shares.sum(1, keepdims=True))[y]) * 1.0), y


def clicks(rng, rows=8000, buckets=1000):
    hashed = (rng.zipf(1.3, (rows, 6)) * 7919 + np.arange(6) * 131) % buckets
    X = sparse.csr_array((np.ones(hashed.size), (np.repeat(np.arange(rows), 6), hashed.ravel())), (rows, buckets))
    return X, rng.logistic(size=rows) < X @ rng.normal(0, 0.5, buckets) - 2


@pytest.mark.parametrize("kind", ["counts", "tf-idf", "clicks"])
def test_rare_columns_predict_as_well_as_in_raw_units(kind):
    X, y = (clicks if kind == "clicks" else word_counts)(np.random.default_rng(0))
    X, n = TfidfTransformer().fit_transform(X) if kind == "tf-idf" else X, len(y) // 5
    ours, raw = (mp.fit(X[:n], y[:n], prior=prior, cov=None) for prior in ("auto", mp.Auto(units="raw")))
    # Standardised by their spreads, these columns lose 0.03 nats and more.
    assert ours.score(X[n:], y[n:]) < raw.score(X[n:], y[n:]) + 0.005


def mixed_columns(rng, n=150):
    shares = np.array([1, 1, 0.6, 0.3, 0.24, 0.2, 0.1, 0.05, 0.03, 0.02, 0.02, 0.01])
    X = (rng.random((n, 12)) < shares) * np.where(np.arange(12) % 3, rng.normal(2, 1, (n, 12)), 1)
    X[:, 0] = rng.normal(size=n)
    return X, X @ rng.normal(0, 0.5, 12) + rng.normal(size=n)


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(["auto", "auto(laplace)"]), st.booleans())
def test_units_order_and_storage_do_not_matter(seed, prior, intercept):
    rng = np.random.default_rng(seed)
    X, y = mixed_columns(rng)
    weights, order = rng.integers(0, 4, len(y)), rng.permutation(len(y))
    options = {"prior": prior, "intercept": intercept, "cov": None}
    expected = mp.fit(X, y, weights=weights, **options).predict(X[weights > 0])
    moved = (X + intercept * rng.integers(-3, 4, 12)) * rng.choice([-1e3, -0.1, 7], 12)
    repeated = np.repeat(order, weights[order])
    fit = mp.fit(moved[repeated], y[repeated], **options)
    np.testing.assert_allclose(fit.predict(moved[weights > 0]), expected, atol=1e-5)


def test_large_sparse_dense_and_partitioned_columns_get_the_same_prior():
    X, y = mixed_columns(np.random.default_rng(0), 40_000)
    X[:, 8] += 5  # so that a sparse matrix stores its resting value
    X[:, 9] = np.sort(X[:, 9])
    options = {"prior": "auto", "cov": None}
    fits = [mp.fit(each, y, **options) for each in (X, sparse.csr_array(np.c_[X, np.zeros((len(y), 12))]))]
    fits.append(mp.fit(da.from_array(X, (3000, 12)), da.from_array(y, 3000), **options))
    moving = np.mean(np.median(X, axis=0) != X, axis=0)[4:8]
    for fit in fits:
        precisions = np.array([fit.prior[f"x{place}"].sd ** -2 for place in range(12)])
        units = precisions / precisions[0] * X[:, 0].var()
        np.testing.assert_allclose(units[2:4], X.var(axis=0)[2:4])
        np.testing.assert_allclose(units[4:7], (X.var(axis=0)[4:8] / (4 * moving))[:3])
        assert units[8] == pytest.approx(fits[0].prior["x0"].sd ** 2 / fits[0].prior["x8"].sd ** 2 * X[:, 0].var())
        assert units[8] > 4 * X[:, 8].var()


def test_no_cliff_as_a_column_grows_rare():
    rng = np.random.default_rng(0)
    x, values, y = rng.normal(size=(3, 400))
    ratios = []
    for count in range(92, 108):
        prior = mp.fit(np.c_[x, (3 + values / 10) * (np.arange(400) < count)], x + y, prior="auto", cov=None).prior
        ratios.append(prior["x1"].sd / prior["x0"].sd)
    assert np.abs(np.diff(np.log(ratios))).max() < 0.005


@pytest.mark.parametrize("prior", ["auto", "auto(laplace)"])
@pytest.mark.parametrize(
    ("family", "p"), [("gaussian", 40), ("gaussian", 300), ("binomial", 40), ("binomial", 300), ("softmax", 30)]
)
def test_copies_of_rows_do_not_vouch_for_each_other(family, p, prior):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1080, p))
    y = 1.5 * X[:, 0] + rng.normal(size=1080)
    y = {"gaussian": y, "binomial": y > 0, "softmax": np.digitize(y, [-1, 1])}[family]
    options = {"family": family, "prior": prior, "cov": None}
    once = mp.fit(X[:80], y[:80], **options).predict(X[80:])
    copied = np.arange(240) % 80
    fits = [mp.fit(X[copied], y[copied], **options), mp.fit(X[:80], y[:80], weights=np.full(80, 3), **options)]
    if family == "binomial":
        fits.append(mp.fit(X[:80], 3 * y[:80], trials=np.full(80, 3), **options))
    for fit in fits:
        np.testing.assert_allclose(fit.predict(X[80:]), once, atol=1e-4)


def test_a_resampled_table_predicts_about_as_well_as_its_distinct_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1150, 100))
    y, rows = rng.logistic(size=1150) < 2 * X[:, 0], rng.integers(0, 150, 300)
    resampled, distinct = (mp.fit(X[own], y[own], prior="auto", cov=None) for own in (rows, np.unique(rows)))
    assert resampled.score(X[150:], y[150:]) < distinct.score(X[150:], y[150:]) + 0.03


def test_replicates_leave_one_at_a_time():
    rng = np.random.default_rng(0)
    X = StandardScaler().fit_transform(np.repeat(rng.normal(size=(20, 30)), 4, axis=0))
    y = X @ rng.normal(0, 0.2, 30) + rng.normal(size=80)
    fit = mp.fit(X, y, prior="auto")
    ours, best = (
        RidgeCV(grid).fit(X, y) for grid in ([fit.dispersion / fit.prior["x0"].sd ** 2], np.geomspace(0.01, 1e4, 200))
    )
    assert ours.best_score_ == pytest.approx(best.best_score_, rel=1e-3)


def test_a_designs_few_points_may_repeat_with_the_same_response():
    X, y = np.eye(30), np.arange(30) % 2
    assert mp.fit(X, y, weights=np.full(30, 50), prior="auto", cov=None).score(X, y) < 0.05


def test_the_units_and_storage_of_weighted_words_do_not_matter():
    rng = np.random.default_rng(0)
    X, y = word_counts(rng, 300, 800)
    X = sparse.csr_array(TfidfTransformer().fit_transform(X))
    moved = (X.toarray() + (rng.random(800) < 0.05)) * rng.choice([-50, 0.01, 3], 800)
    expected = mp.fit(X, y, prior="auto", cov=None).predict(X)
    for each in (moved, sparse.csr_array(moved)):
        np.testing.assert_allclose(mp.fit(each, y, prior="auto", cov=None).predict(each), expected, atol=1e-5)


def test_whole_blocks_of_weight_zero_are_no_rows():
    X, y = mixed_columns(np.random.default_rng(0), 150_000)
    fits = mp.fit(X, y, weights=np.arange(len(y)) < 500, prior="auto"), mp.fit(X[:500], y[:500], prior="auto")
    np.testing.assert_allclose(fits[0].params, fits[1].params, atol=1e-6)
