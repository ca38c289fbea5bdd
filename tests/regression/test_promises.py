"""Units, weights, row order, containers and threads do not matter, and the user's arrays stay as they are."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from oracle import MODELS, draw, settings
from scipy import sparse
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import maxpost as mp

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict", "ignore:The counts are no more spread")
models, seeds = st.sampled_from(MODELS), st.integers(0, 2**32)
priors = st.sampled_from([None, "auto", "auto(laplace)", "jeffreys", "normal(0, 0.5)", "laplace(0, 0.3)"])


def assert_close(found, expected, **tolerances):
    """NaN is close to nothing."""
    np.testing.assert_allclose(found, expected, equal_nan=False, **tolerances)


def assert_same_fit(first, second, prior, rtol=1e-6):
    """Only a lasso's zeros lack a standard error, and only a smooth proper prior has an evidence."""
    assert_close(first.params, second.params, rtol=rtol, atol=1e-8)
    is_zero = (first.params == 0).to_numpy()
    assert "laplace" in str(prior) or not is_zero.any()
    assert first.se.isna().tolist() == second.se.isna().tolist() == is_zero.tolist()
    assert_close(first.se[~is_zero], second.se[~is_zero], rtol=rtol)
    for name in ("loglik", "aic", "bic", "dispersion", "cross_entropy", "baseline_cross_entropy"):
        assert_close(getattr(first, name), getattr(second, name), rtol=rtol, err_msg=name)
    if prior in ("auto", "normal(0, 0.5)"):
        assert_close(first.log_evidence, second.log_evidence, rtol=rtol)
    else:
        assert np.isnan([first.log_evidence, second.log_evidence]).all()
    if prior in ("normal(0, 0.5)", "laplace(0, 0.3)"):
        assert_close(first.prior_conflict, second.prior_conflict, rtol=1e-4, atol=1e-12)
    else:
        assert first.prior_conflict is second.prior_conflict is None
    known = np.isfinite(first.auxiliary["estimate"])  # an infinite theta has no standard error
    assert_close(first.auxiliary[known], second.auxiliary[known], rtol=100 * rtol)
    assert_close(first.auxiliary.drop(columns="se"), second.auxiliary.drop(columns="se"), rtol=100 * rtol)


@example(("softmax", "log"), "auto", 0, np.asarray)
@given(models, st.sampled_from([None, "auto", "jeffreys"]), seeds, st.sampled_from([np.asarray, sparse.csr_array]))
def test_units_do_not_matter(model, prior, seed, container):
    X, y = draw(np.random.default_rng(seed), *model, 120, 4)
    moved = X * [1e-7, 1e9, 3e5, 1] + [0, 0, 1.7e9, 1e6]
    first, second = (mp.fit(container(each), y, prior=prior, **settings(*model)) for each in (X, moved))
    assert_close(second.predict(moved), first.predict(X), rtol=1e-6, atol=1e-8)
    assert_close(second.predict_interval(moved), first.predict_interval(X), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("shift", [1e4, 1e9])
@pytest.mark.parametrize("cov", [None, "model"])
def test_a_shifted_column_among_many_rows(shift, cov):
    X, y = draw(np.random.default_rng(0), "binomial", "logit", 100_000, 12)
    first, second = (mp.fit(each, y, family="binomial", cov=cov) for each in (X, X + shift * (np.arange(12) == 2)))
    assert_close(second.params[1:], first.params[1:], atol=1e-5)  # 0.0014 of a standard error


def test_softmax_under_a_prior_takes_a_unix_time():
    X, y = draw(np.random.default_rng(0), "softmax", "log", 200, 1)
    fit = mp.fit(1.7e9 + 3e7 * X, y, family="softmax", prior="normal(0, 1)")
    assert_close(fit.predict(1.7e9 + 3e7 * X), mp.fit(X, y, family="softmax").predict(X), atol=1e-7)
    # The data fix the differences between the classes, and only the prior their common part.
    assert_close(fit.se[["0:x0", "1:x0", "2:x0"]], 3**-0.5, rtol=1e-6)


@given(models, priors, seeds, st.sampled_from(["model", "robust"]))
def test_weights_are_repeats_in_any_order(model, prior, seed, cov):
    rng = np.random.default_rng(seed)
    X, y = draw(rng, *model, 70, 3)
    weights = rng.integers(0, 4, 70)
    rows = rng.permutation(np.repeat(np.arange(70), weights))
    options = {"prior": prior, "cov": cov, **settings(*model)}
    assert_same_fit(mp.fit(X, y, weights=weights, **options), mp.fit(X[rows], y[rows], **options), prior)


@pytest.mark.parametrize("prior", [None, "auto", "normal(0, 1)"])
def test_counts_are_repeats(prior):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(15, 2)), rng.integers(0, 6, (15, 3))
    rows, labels = np.nonzero(counts)
    rows, labels = np.repeat(rows, counts[rows, labels]), np.repeat(labels, counts[rows, labels])
    pairs = [
        (mp.fit(X, counts, prior=prior), mp.fit(X[rows], labels, family="softmax", prior=prior)),
        (mp.fit(X, counts[:, 0], trials=counts.sum(axis=1), prior=prior), mp.fit(X[rows], labels == 0, prior=prior)),
    ]
    for counted, repeated in pairs:
        assert_close(counted.params, repeated.params, rtol=1e-6, atol=1e-9)
        assert_close(counted.se, repeated.se, rtol=1e-6)
        assert counted.cross_entropy == pytest.approx(repeated.cross_entropy)
        assert counted.baseline_cross_entropy == pytest.approx(repeated.baseline_cross_entropy)


@given(models, priors, seeds)
def test_containers_do_not_matter(model, prior, seed):
    X, y = draw(np.random.default_rng(seed), *model, 80, 3)
    X = X.astype(np.float32).astype(float)
    X.flags.writeable = y.flags.writeable = False
    columns = {f"x{place}": X[:, place] for place in range(3)}
    expected = mp.fit(X, y, prior=prior, **settings(*model))
    containers = [X.astype(np.float32), np.asfortranarray(X), sparse.coo_array(X), columns]
    for each in [*containers, pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)]:
        found = mp.fit(each, y, prior=prior, **settings(*model))
        assert_close(found.params, expected.params, rtol=1e-6, atol=1e-9)
        assert_close(found.predict(each), expected.predict(X), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("family", ["binomial", "softmax"])
def test_many_blocks_in_any_layout_and_on_any_threads(family, monkeypatch):
    X, y = draw(np.random.default_rng(0), family, "logit", 60_000, 10)
    X = (X * (np.abs(X) > 1.6)).astype(np.float32).astype(float)
    expected = mp.fit(X, y, family=family, cov="robust")
    wider = np.repeat(X, 2, axis=1)[:, ::2]
    layouts = [np.asfortranarray(X), X.astype(np.float32), sparse.csc_array(X), wider, pl.DataFrame(X)]
    for threads, each in zip([1, 3, 2, 5, 2], layouts, strict=True):
        monkeypatch.setenv("MAXPOST_THREADS", str(threads))
        found = mp.fit(each, y, family=family, cov="robust")
        assert_close(found.params.to_numpy(), expected.params.to_numpy(), atol=1e-6)
        assert_close(found.se.to_numpy(), expected.se.to_numpy(), rtol=1e-5)


@given(seeds, st.floats(0.05, 5))
def test_priors_are_the_familiar_penalties(seed, scale):
    rng = np.random.default_rng(seed)
    X, y = draw(rng, "gaussian", "identity", 50, 4)
    ridge, lasso = (mp.fit(X, y, prior=law(0, scale)) for law in (mp.Normal, mp.Laplace))
    assert_close(ridge.params[1:], Ridge(ridge.dispersion / scale**2).fit(X, y).coef_, atol=1e-9)
    peer = Lasso(lasso.dispersion / (50 * scale), tol=1e-14, max_iter=100_000).fit(X, y)
    assert_close(lasso.params[1:], peer.coef_, atol=1e-8)
    peer = LogisticRegression(C=scale**2, solver="newton-cholesky", tol=1e-13).fit(X, y > 0)
    assert_close(mp.fit(X, y > 0, prior=mp.Normal(0, scale)).params[1:], peer.coef_[0], atol=1e-7)


@given(models, seeds)
def test_least_cross_entropy_is_greatest_likelihood(model, seed):
    X, y = draw(np.random.default_rng(seed), *model, 90, 2)
    best, other = (mp.fit(X, y, prior=prior, **settings(*model)) for prior in (None, "normal(0.02, 0.02)"))
    assert best.cross_entropy == pytest.approx(-best.loglik / 90)
    assert best.score(X, y) == pytest.approx(best.cross_entropy)
    assert best.cross_entropy < min(other.cross_entropy, best.baseline_cross_entropy)
    assert best.baseline_cross_entropy == pytest.approx(mp.fit("y ~ 1", {"y": y}, **settings(*model)).cross_entropy)


def test_extra_memory_stays_under_a_quarter_of_x():
    import tracemalloc

    X, y = draw(np.random.default_rng(0), "binomial", "logit", 200_000, 40)
    for each in (X, np.asfortranarray(X), pd.DataFrame(X, copy=False)):
        tracemalloc.start()
        mp.fit(each, y, family="binomial")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.nbytes / 4


@pytest.mark.parametrize("prior", [None, "auto", "auto(laplace)"])
@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_the_unit_of_precision_goes_into_the_dispersion(prior, unit):
    X, y = draw(np.random.default_rng(0), "gamma", "log", 40, 5)
    first, second = (mp.fit(X, y, family="gamma", prior=prior, precision=each) for each in (1, unit))
    assert_close([*second.params, second.dispersion / unit], [*first.params, first.dispersion], rtol=1e-6)


def test_weights_are_repeats_where_a_flat_fit_is_exact():
    X, y = np.eye(3, 5), np.array([3.784, 0.7516, 0.3157])
    for rows, weights in (([0, 1, 2], [3, 2, 2]), ([0, 0, 0, 1, 1, 2, 2], None)):
        fit = mp.fit(X[rows], y[rows], weights=weights, intercept=False, prior="normal(0.5, 0.3)")
        assert_close(fit.params, [*y, 0.5, 0.5])
        assert_close(fit.se, [0, 0, 0, 0.3, 0.3], atol=1e-6)
        assert fit.dispersion == 0
