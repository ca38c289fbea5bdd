"""Separation, dependent columns and optima at a limit."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import maxpost as mp


def blamed(*arguments, **options):
    with pytest.raises(mp.NoEstimateError) as raised:
        mp.fit(*arguments, **options)
    return raised.value.columns


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "tweedie"])
@pytest.mark.parametrize("y", [[2, 3, 1, 4, 0, 0], [0, 0, 1, 4, 2, 3]], ids=["last level", "reference level"])
def test_a_level_of_zero_counts(family, y):
    table, options = ({"y": y, "g": list("aabbcc")}, {"family": family, "power": 1.5 if family == "tweedie" else None})
    assert blamed("y ~ g", table, **options) == ["g"]


def test_the_remedy_gives_a_fit():
    table = {"y": [2, 3, 1, 4, 0, 0], "g": list("aabbcc")}
    # Firth's estimate adds half a count to each level of a saturated Poisson model.
    firth = mp.fit("y ~ g", table, family="poisson", prior="jeffreys")
    np.testing.assert_allclose(firth.predict({"g": list("abc")}), [2.75, 2.75, 0.25])
    assert mp.fit("y ~ g", table, family="poisson", prior="auto").predict({"g": ["c"]})[0] > 0


def test_an_exact_fit_is_no_separation():
    fit = mp.fit("y ~ g", {"y": [4, 10, 25], "g": list("abc")}, family="poisson")
    np.testing.assert_allclose(fit.params, np.log([4, 2.5, 6.25]))


@pytest.mark.parametrize("cov", [None, "model"])
@pytest.mark.parametrize(("family", "link"), [("binomial", "logit"), ("binomial", "cloglog"), ("poisson", "log")])
def test_two_rows_among_two_hundred_thousand(family, link, cov):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200_000, 6)), rng.integers(0, 2, 200_000)
    X[:, 4], rare = 0, np.flatnonzero(y == (family == "binomial"))[[77, 50_000]]
    X[rare, 4] = 1
    assert blamed(X, y, family=family, link=link, cov=cov) == ["x4"]
    table = {"y": y, "x": X[:, 0], "g": np.where(X[:, 4], 0, rng.integers(1, 4, 200_000))}
    assert blamed("y ~ x + C(g)", table, family=family, link=link, cov=cov) == ["C(g)"]
    y[rare[0]] = 1 - y[rare[0]]
    assert np.isfinite(mp.fit(X, y, family=family, link=link, cov=cov).params).all()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("n", [40, 50_000])
def test_complete_separation_names_only_the_terms_needed(link, n):
    X = np.random.default_rng(1).normal(size=(n, 5)) * [1, 1e-6, 1, 1e6, 1]
    assert blamed(X, X[:, 1] > 3e-7, link=link) == ["x1"]
    assert blamed(X, X[:, 0] + X[:, 3] / 1e6 > 0, link=link) == ["x0", "x3"]


def test_separation_with_ties_on_the_boundary():
    assert blamed([1, 2, 3, 3, 4, 5], [0, 0, 0, 1, 1, 1], family="binomial") == ["x0"]


def test_many_columns_that_separate_by_chance():
    rng = np.random.default_rng(0)
    assert len(blamed(rng.normal(size=(200, 150)), rng.random(200) < 0.5)) > 50


@pytest.mark.parametrize("n", [50, 100_000])
def test_a_strong_but_finite_effect_is_fitted(n):
    x = np.linspace(-1, 1, n)
    y = x > 0
    y[[n // 2 - 1, n // 2]] = True, False
    fit = mp.fit(x, y)
    # In steps of x the problem is the same for any n, and its score equation is a quick series.
    steps = np.arange(25) + 0.5
    slope = fit.params["x0"] * (x[1] - x[0])
    assert steps @ special.expit(-slope * steps) == pytest.approx(0.5, abs=1e-5)


def test_softmax_separation():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=90), "g": rng.choice(list("uvw"), 90), "y": rng.choice(list("abc"), 90)})
    for label in "ac":
        assert blamed("y ~ x + g", table[(table.g != "v") | (table.y != label)]) == ["g"]
    assert blamed("y ~ x + g", table.assign(x=table.x + 10 * (table.y == "a"))) == ["x"]
    assert blamed(table[["x"]], np.eye(3)[rng.integers(0, 2, 90)]) == ["Intercept"]


def test_only_flat_terms_can_separate():
    table = {"y": [0, 0, 1, 1, 0, 1, 1, 1], "x": [1, 2, 3, 1, 2, 3, 1, 2], "g": list("aaaaaabb")}
    for other in ("normal(0, 1)", "laplace(0, 1)", "auto"):
        assert blamed("y ~ x + g", table, family="binomial", prior={"x": other}) == ["g"]
        assert np.isfinite(mp.fit("y ~ x + g", table, family="binomial", prior={"g": other}).params).all()


@pytest.mark.parametrize(("family", "y"), [("binomial", [1, 1, 1]), ("binomial", list("aaa")), ("poisson", [0, 0, 0])])
def test_one_outcome_throughout(family, y):
    assert blamed([1, 2, 4], y, family=family, prior="normal(0, 1)") == ["Intercept"]


def test_a_log_link_cannot_reach_a_negative_group_mean():
    assert blamed("y ~ g", {"y": [2, 3, 0.5, -1.5], "g": list("aabb")}, link="log") == ["g"]


def test_an_optimum_on_the_edge_of_the_range_is_named():
    table = {"k": [2, 5, 9, 10], "x": [0, 1, 2, 3], "n": [10] * 4}
    with pytest.raises(mp.NoEstimateError, match=r"edge.*link='logit'"):
        mp.fit("k ~ x", table, family="binomial", link="log", trials="n")


def test_separation_among_thousands_of_flat_levels():
    rng = np.random.default_rng(0)
    table = {"g": np.repeat(np.arange(5200), 3), "x": rng.normal(size=15_600), "y": 1 + rng.poisson(2, 15_600)}
    assert mp.fit("y ~ x + C(g)", table, family="poisson").se["x"] < 0.01
    with pytest.warns(mp.FitWarning, match=r"In every row, C\(g\)\[T.5199\] = "):
        assert mp.fit("y ~ g + C(g)", table, family="poisson").params.isna().sum() == 1
    table["y"][30:33] = 0
    assert blamed("y ~ x + C(g)", table, family="poisson") == ["C(g)"]


def test_underdispersed_counts_give_the_poisson_limit():
    table = {"y": [2, 3, 3, 2, 5, 4, 5, 6], "x": [0, 0, 0, 0, 1, 1, 1, 1]}
    with pytest.warns(mp.FitWarning, match="theta is infinite"):
        fit = mp.fit("y ~ x", table, family="negative_binomial")
    np.testing.assert_allclose(fit.params, np.log([2.5, 2]))
    assert (fit.theta, fit.loglik) == (np.inf, pytest.approx(-12.950436))


def test_one_huge_count_does_not_hide_overdispersion():
    table = {"y": [0, 0, 0, 9, 0, 14, 0, 1, 0, 11, 100_000], "g": list("aaaaaaaaaab")}
    fit = mp.fit("y ~ g", table, family="negative_binomial")
    assert fit.theta < 1
    with pytest.warns(mp.FitWarning, match="overdispersed"):
        assert fit.loglik > mp.fit("y ~ g", table, family="poisson").loglik + 10


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_unscaled_columns_are_not_aliased(container):
    X = container(np.array([[1e7, 0], [3e7, 1], [2e7, 1], [5e7, 0], [4e7, 1], [6e7, 0]]))
    fit = mp.fit(X, [2, 9, 7, 6, 9, 7])
    np.testing.assert_allclose(fit.params, [1, 1e-7, 13 / 3])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "softmax"])
@pytest.mark.parametrize("n", [60, 60_000])
def test_dependent_columns(family, n):
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, n))
    y = rng.integers(0, 3 if family == "softmax" else 2, n)
    X = np.column_stack([a, b, 0.1 * a - 3 * b + 2, np.full(n, 0.1), c, np.zeros(n), c + 1e9])
    with pytest.warns(mp.FitWarning, match=r"x2 = 2·Intercept \+0.1·x0 -3·x1; x3 = 0.1·Intercept; x5 = 0"):
        fit = mp.fit(X, y, family=family)
    assert {name.split(":")[-1] for name in fit.aliased} == {"x2", "x3", "x5", "x6"}
    plain = mp.fit(X[:, [0, 1, 4]], y, family=family)
    np.testing.assert_allclose(fit.params.dropna(), plain.params, atol=1e-6)
    np.testing.assert_allclose(fit.se.dropna(), plain.se, rtol=1e-5)
    assert fit.aic == pytest.approx(plain.aic)
    np.testing.assert_allclose(fit.predict(X), plain.predict(X[:, [0, 1, 4]]), atol=1e-6)
    with pytest.warns(mp.FitWarning, match="aliased"):
        assert np.isnan(fit.predict(X[:1] + 1e-3 * np.eye(7)[2])).all()


def test_nearly_dependent_columns_are_fitted():
    rng = np.random.default_rng(0)
    a, z, noise = rng.normal(size=(3, 200))
    y = a + 2 * z + noise
    fit, plain = mp.fit(np.column_stack([a, a + 1e-9 * z]), y), mp.fit(np.column_stack([a, z]), y)
    assert fit.params["x1"] * 1e-9 == pytest.approx(plain.params["x1"], rel=1e-6)
    assert fit.se["x1"] * 1e-9 == pytest.approx(plain.se["x1"], rel=1e-6)


def test_an_empty_cell_of_an_interaction_is_not_predicted():
    table = {"a": list("ppppqq"), "b": list("uuvvuu"), "y": [1, 3, 6, 8, 4, 6]}
    with pytest.warns(mp.FitWarning, match=r"a\[T.q\]:b\[T.v\]"):
        fit = mp.fit("y ~ a*b", table)
    np.testing.assert_allclose(fit.params, [2, 3, 5, np.nan])
    with pytest.warns(mp.FitWarning, match="NaN"):
        np.testing.assert_allclose(fit.predict({"a": list("ppqq"), "b": list("uvuv")}), [2, 7, 5, np.nan])
    with pytest.warns(mp.FitWarning, match="cannot tell"):
        np.testing.assert_allclose(fit.update(table).params, fit.params)
    with pytest.raises(mp.InputError, match="all the rows together"):
        fit.update({"a": ["q"], "b": ["v"], "y": [3]})


def test_more_flat_columns_than_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8, 20)), rng.normal(size=8)
    with pytest.warns(mp.FitWarning, match="8 more"):
        fit = mp.fit(X, y)
    assert (fit.aliased, fit.dispersion) == ([f"x{place}" for place in range(7, 20)], 0)
    np.testing.assert_allclose(fit.predict(X), y)
    assert fit.se.isna().all()


@pytest.mark.parametrize("prior", [None, "normal(0, 5)", "laplace(0, 5)", "jeffreys"])
@pytest.mark.parametrize(("family", "link"), [("gaussian", "identity"), ("gamma", "log")])
def test_an_exact_fit_has_dispersion_zero(prior, family, link):
    x = np.arange(6.0)
    fit = mp.fit(x, np.exp(0.1 + 0.3 * x) if link == "log" else 0.1 + 0.3 * x, family=family, prior=prior)
    np.testing.assert_allclose(fit.params, [0.1, 0.3])
    assert (fit.dispersion, fit.se.tolist(), fit.loglik) == (0, [0, 0], np.inf)
    assert "exact" in fit.summary()


@pytest.mark.parametrize("prior", [None, "normal(0, 5)", "auto", "auto(laplace)"])
@pytest.mark.parametrize("value", [0, 0.1])
def test_a_constant_response(prior, value):
    fit = mp.fit(np.arange(7.0), np.full(7, value), family="gaussian", prior=prior)
    np.testing.assert_allclose(fit.params, [value, 0], atol=1e-15)
    assert fit.dispersion == 0


def test_separation_among_many_classes():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 15)), rng.integers(0, 30, 3000)
    assert mp.fit(X, y, family="softmax").se.max() < 0.3
    X[:, 7] = (rng.random(3000) < 0.3) & (y != 11)
    assert blamed(X, y, family="softmax", cov=None) == ["x7"]
