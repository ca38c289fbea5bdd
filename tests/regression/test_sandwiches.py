"""Robust and clustered errors, and their intervals."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from oracle import draw, with_ones
from reference import cases, table
from scipy import sparse, stats

import maxpost as mp


@pytest.mark.parametrize("case", cases("questions", "models", lambda case: "hc3" in case["ask"]))
def test_hc3_agrees_with_r(case):
    found = mp.fit(case["formula"], table(case), family=case["family"], cov="robust").se
    assert found.to_dict() == pytest.approx(case["expect"]["se_hc3"], rel=2 * case["rtol"])


@pytest.mark.parametrize("rows", [60, 9000])
def test_hc3_of_categories_and_interactions_beside_statsmodels(rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(size=rows) + 1e3, "z": rng.normal(size=rows)})
    data["g"], data["h"] = rng.choice(list("abcde"), rows), rng.choice(list("pqr"), rows)
    data["y"] = data.z * rng.normal(size=rows)
    found = mp.fit("y ~ x + g * z + h", data, cov="robust").se
    expected = smf.ols("y ~ x + g * z + h", data).fit().HC3_se
    np.testing.assert_allclose(found[expected.index], expected, rtol=1e-6)


def test_hc3_of_sparse_columns():
    rng = np.random.default_rng(0)
    X = sparse.random_array((8000, 12), density=0.05, rng=rng).tocsr()
    y, design = rng.normal(size=8000), with_ones(X.toarray())
    inverse = np.linalg.pinv(design)
    left_out = (y - design @ (inverse @ y)) / (1 - np.einsum("ij,ji->i", design, inverse))
    np.testing.assert_allclose(mp.fit(X, y, cov="robust").se, np.linalg.norm(inverse * left_out, axis=1), rtol=1e-7)


def test_hc3_of_softmax_is_the_one_step_jackknife():
    X, y = draw(np.random.default_rng(0), "softmax", "log", 60, 2)
    fit, design = mp.fit(X, y, family="softmax", cov="robust"), with_ones(X)
    chances = fit.predict(X)[:, 1:]
    scores = [np.kron(chance - (label == [1, 2]), row) for chance, label, row in zip(chances, y, design, strict=True)]
    hessians = np.array(
        [np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in zip(chances, design, strict=True)]
    )
    moves = np.linalg.solve(hessians.sum(axis=0) - hessians, np.array(scores)[..., None])[..., 0]
    np.testing.assert_allclose(fit.cov, moves.T @ moves, rtol=1e-7)


def test_two_equal_groups_get_students_interval():
    y, treated = np.random.default_rng(0).normal(size=8), np.arange(8) % 2
    fit, peer = mp.fit(treated, y, cov="robust"), stats.ttest_ind(y[1::2], y[::2])
    np.testing.assert_allclose(fit.interval(0.9).iloc[1], peer.confidence_interval(0.9))
    assert fit.table()["p"].iloc[1] == pytest.approx(peer.pvalue)


@pytest.mark.parametrize(("count", "size"), [(4, 5), (6, 20), (50, 3), (8, 20_000)])
def test_a_balanced_trial_gets_students_interval_on_its_clusters(count, size):
    rng = np.random.default_rng(0)
    cluster = rng.permutation(np.repeat(np.arange(count), size))
    y = rng.normal(size=count)[cluster] + rng.normal(size=len(cluster))
    means = np.bincount(cluster, y) / size
    fit, peer = mp.fit(cluster % 2, y, cluster=cluster), stats.ttest_ind(means[1::2], means[::2])
    np.testing.assert_allclose(fit.interval().iloc[1], peer.confidence_interval())
    np.testing.assert_allclose(fit.interval().iloc[0], stats.ttest_1samp(means[::2], 0).confidence_interval())
    assert fit.table()["p"].iloc[1] == pytest.approx(peer.pvalue)
    assert f"{count} clusters; intervals on {count // 2 - 1} to {count - 2} degrees" in fit.summary()


@given(st.integers(0, 2**32), st.sampled_from(["gaussian", "poisson", "softmax"]), st.booleans())
def test_weights_are_repeats_in_the_limits(seed, family, is_clustered):
    rng = np.random.default_rng(seed)
    X, y = draw(rng, family, "identity" if family == "gaussian" else "log", 90, 2)
    weights, cluster = rng.integers(0, 4, 90), rng.integers(0, 7, 90)
    rows = rng.permutation(np.repeat(np.arange(90), weights))
    weighted = mp.fit(X, y, family=family, weights=weights, cov="robust", cluster=cluster if is_clustered else None)
    repeated = mp.fit(X[rows], y[rows], family=family, cov="robust", cluster=cluster[rows] if is_clustered else None)
    np.testing.assert_allclose(weighted.table(), repeated.table(), rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(weighted.predict_interval(X), repeated.predict_interval(X), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("size", [10, 150_000])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_one_treated_and_one_control_cluster_have_no_error(family, size):
    data = {"law": np.repeat([0, 1], size), "y": np.random.default_rng(1).integers(0, 2, 2 * size)}
    with pytest.warns(mp.FitWarning, match="'Intercept', 'law'.*0 by construction.*leaving out cluster="):
        fit = mp.fit("y ~ law", data, family=family, cluster="law")
    assert fit.table().drop(columns="estimate").isna().all(axis=None)
    assert fit.predict_interval({"law": [0]})[["lower", "upper"]].isna().all(axis=None)
    assert (mp.fit("y ~ law", data, family=family).se > 0).all()


def test_one_treated_cluster_among_many_has_no_limits():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(12), 10)
    X = np.column_stack([cluster == 0, rng.normal(size=120)])
    fit = mp.fit(X, rng.normal(size=12)[cluster] + rng.normal(size=120), cluster=cluster)
    assert fit.table()[["lower", "p"]].isna().all(axis=1).tolist() == [False, True, False]
    assert "No limits or p-values for 'x0'" in fit.summary()
    assert fit.predict_interval(X[[0, 50]])["lower"].isna().tolist() == [True, False]
    assert fit.predict_interval(X[[0, 50]], kind="observation").notna().all(axis=None)


@pytest.mark.parametrize(("lone", "lost"), [("z", ["g[T.z]"]), ("a", ["Intercept", "g[T.b]", "g[T.c]"])])
def test_a_level_of_one_row_has_no_robust_error(lone, lost):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": [lone, *"bc" * 10], "x": rng.normal(size=21), "y": rng.normal(size=21)})
    with pytest.warns(mp.FitWarning, match="0 by construction.*cov='model'"):
        fit = mp.fit("y ~ g + x", data, cov="robust")
    assert fit.se.index[fit.se.isna()].tolist() == fit.table().index[fit.table()["p"].isna()].tolist() == lost
    # The row tells nothing of the slope, nor of the other levels' predictions.
    peer = smf.ols("y ~ g + x", data[1:]).fit()
    assert fit.se["x"] == pytest.approx(peer.HC3_se["x"])
    widths = fit.predict_interval(data).eval("upper - lower")
    assert widths[0] > 1.5 * widths[1:].median() > 0


def test_tiny_rates_are_no_vanishing_error():
    X, y = draw(np.random.default_rng(0), "poisson", "log", 200, 2)
    for options in ({"cov": "robust"}, {"cluster": np.arange(200) % 20}):
        first, second = (mp.fit(X, each, family="poisson", **options).interval()[1:] for each in (y, 1e-9 * y))
        np.testing.assert_allclose(first, second, rtol=1e-5)


def test_an_update_of_clustered_rows_has_no_limits():
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 90, 2)
    updated = mp.fit(X[:30], y[:30], cluster=np.arange(30) % 10).update(X[30:60], y[30:60]).update(X[60:], y[60:])
    assert updated.interval().isna().all(axis=None)
    assert updated.predict_interval(X)["lower"].isna().all()
    assert "Fit all the rows together" in " ".join(updated.summary().split())
