"""Every answer is a function of predictions. The oracle takes differences of `predict`, in columns and coefficients."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit

import maxpost as mp
from maxpost.regression.result.effects.questions import marginal_effects

ROWS = 160


@cache
def made():
    r = np.random.default_rng(3)
    t = pd.DataFrame({"x": r.uniform(0.5, 3, ROWS), "z": r.normal(size=ROWS), "g": r.choice(list("abc"), ROWS)})
    t = t.assign(h=r.choice(["u", "v"], ROWS), k=r.integers(1, 4, ROWS), site=r.integers(0, 8, ROWS))
    t["d"] = pd.Timestamp("2019-01-01 12:00") + pd.to_timedelta(r.integers(0, 1000, ROWS), "D")
    t["start"] = t.d - pd.to_timedelta(r.integers(30, 300, ROWS), "D")
    eta = 0.5 * np.sin(2 * t.x) + 0.4 * t.z + 0.4 * (t.g == "b") + (r.normal(size=8) * 0.8)[t.site]
    eta += (r.normal(size=8) * 0.5)[t.site] * t.z
    noisy = eta + r.logistic(size=ROWS)
    return t.assign(
        real=eta + 0.5 * r.standard_t(4, ROWS),
        yes=noisy > 0,
        grade=np.digitize(noisy, [-1, 0.5, 2]),
        count=r.poisson(np.exp(0.7 + eta / 2) * r.gamma(3, 1 / 3, ROWS)) * (r.random(ROWS) < expit(1 + t.z)),
        share=expit(noisy / 2),
        time=np.exp(eta / 2 + 0.3 * r.normal(size=ROWS)),
        seen=r.random(ROWS) < 0.8,
        hits=r.binomial(t.k + 2, expit(eta)),
        tries=t.k + 2,
        exposure=r.uniform(1, 2, ROWS),
    )


def predicted(fit, rows, **options):
    if fit._predictor.encoder.extra_columns.get("trials") and "hurdle" in str(fit._predictor.encoder.submodels):
        return fit.predict_interval(rows, **options)["estimate"].to_numpy()
    return fit.predict(rows, **options)


def slope(fit, rows, name, **options):
    step, unit = 1e-5, 1.0
    if rows[name].dtype.kind == "M":
        step, unit = pd.Timedelta("1h"), 24e-5 * (365 + rows[name].dt.is_leap_year.to_numpy())
    up, down = (predicted(fit, rows.assign(**{name: rows[name] + move}), **options) for move in (step, -step))
    return ((up - down).T * unit / 2e-5).mean(axis=-1)


def level_mean(fit, rows, name, level, **options):
    return predicted(fit, rows.assign(**{name: level}), **options).mean(axis=0)


def assert_delta(found, fit, function):
    """The errors are the norms of the function's changes along the columns of the covariance's root."""
    np.testing.assert_allclose(found.estimate, function(fit), rtol=2e-6, atol=1e-8)
    root = np.nan_to_num(fit._root("").to_dense())
    ends = ([function(replace(fit, _values=fit._values + step * axis)) for axis in root.T] for step in (1e-3, -1e-3))
    np.testing.assert_allclose(found.se, np.linalg.norm(np.subtract(*ends) / 2e-3, axis=0), rtol=2e-4, atol=1e-7)


def assert_jacobian(fit, columns, function, **options):
    """Quicker: the Jacobian along one random direction, and the errors that it gives."""
    found, root = fit.effects(columns, **options), np.nan_to_num(fit._root("").to_dense())
    np.testing.assert_allclose(found.estimate, function(fit), rtol=2e-6, atol=1e-8)
    moves = marginal_effects(fit, columns, **options).jacobian[:, : len(root)] @ root
    np.testing.assert_allclose(found.se, np.linalg.norm(moves, axis=1), rtol=1e-9)
    direction = np.random.default_rng(0).normal(size=root.shape[1])
    up, down = (function(replace(fit, _values=fit._values + step * root @ direction)) for step in (1e-3, -1e-3))
    np.testing.assert_allclose((moves @ direction - (up - down) / 2e-3) / found.se, 0, atol=2e-4)


def assert_effects(fit, numbers, categories=(), rows=None, **options):
    rows = made() if rows is None else rows

    def function(each):
        found = [slope(each, rows, name, **options) for name in numbers]
        for name in categories:
            first, *others = (level_mean(each, rows, name, level, **options) for level in sorted(set(rows[name])))
            found += [own - first for own in others]
        return np.ravel(found)

    assert_jacobian(fit, [*numbers, *categories], function, **options)


MODELS = {
    "gaussian": ("real", {}),
    "log link": ("time", {"link": "log"}),
    "gaussian scale": ("real", {"scale": "~ z"}),
    "student": ("real", {"family": "student_t"}),
    "tobit": ("real", {"family": "gaussian", "event": "seen"}),
    "logit": ("yes", {}),
    "probit": ("yes", {"link": "probit"}),
    "cloglog": ("yes", {"link": "cloglog"}),
    "trials": ("hits", {"family": "quasibinomial", "trials": "tries"}),
    "matched": ("yes", {"family": "binomial", "strata": "site"}),
    "beta": ("share", {"family": "beta", "scale": "~ z"}),
    "softmax": ("grade", {"family": "softmax"}),
    "softmax prior": ("grade", {"family": "softmax", "prior": mp.Normal(0, 2)}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "ordinal cloglog": ("grade", {"family": "ordinal", "link": "cloglog"}),
    "poisson": ("count", {"family": "quasipoisson", "offset": "log(exposure)", "cluster": "site"}),
    "negative binomial": ("count", {"family": "negative_binomial"}),
    "zero": ("count", {"family": "negative_binomial", "zero": "~ z"}),
    "hurdle": ("count", {"family": "negative_binomial", "hurdle": "~ z + g"}),
    "hurdle trials": ("hits", {"family": "binomial", "trials": "tries", "hurdle": "~ z"}),
    "hurdle lognormal": ("count", {"family": "lognormal", "hurdle": "~ z", "scale": "~ x"}),
    "gamma inverse": ("time", {"family": "gamma", "link": "inverse"}),
    "tweedie": ("count", {"family": "tweedie", "power": 1.4}),
    "weibull": ("time", {"family": "weibull", "event": "seen", "scale": "~ z"}),
    "loglogistic": ("time", {"family": "loglogistic", "event": "seen"}),
    "exponential": ("time", {"family": "exponential"}),
    "cox": ("time", {"family": "cox", "event": "seen"}),
    "lasso": ("yes", {"prior": mp.Laplace(0, 1000)}),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_family(name):
    response, options = MODELS[name]
    fit = mp.fit(f"{response} ~ log(x) * h + z + g", made(), **options)
    assert_effects(fit, ["x", "z"], ["g", "h"])


@pytest.mark.parametrize(
    ("terms", "numbers", "categories"),
    [
        ("x * z + I(x**2) + I(z / x) + I(x**z)", ["x", "z"], []),
        ("exp(z) + sqrt(x) + abs(z) + log1p(x):cos(z) + sin(-x) + log10(x) + I(x % 0.7)", ["x", "z"], []),
        ("poly(x, 3) + scale(z):center(x) + poly(z, 2, raw=True)", ["x", "z"], []),
        ("bs(x, df=5, lower_bound=0.7, upper_bound=2.8) + h:cr(z, df=3, constraints='center')", ["x", "z"], ["h"]),
        ("bs(log(x), df=3, degree=1, lower_bound=-0.5, upper_bound=1, extrapolation='clip')", ["x"], []),
        ("x + I((x > 2) * (x - 2)) + I(z * (g == 'a')) + g", ["x", "z"], ["g"]),
        ("C(k) + k:z + g:h", ["z"], ["k", "g"]),
        ("s(x, k=5) + s(z, by=h, k=4) + h", ["x", "z"], ["h"]),
        ("te(x, z, k=3)", ["x", "z"], []),
        ("s(x, period=3, k=5) + s(log(exposure), by=z, k=4)", ["x", "z", "exposure"], []),
        ("center(d) + I((d - start) / 100) + I((d >= '2020-06-01') * (d - '2020-06-01') / 100)", ["d", "start"], []),
    ],
)
def test_a_column_is_followed_through_its_terms(terms, numbers, categories):
    fit = mp.fit(f"time ~ {terms}", made(), family="gamma")
    assert_effects(fit, numbers, categories)


@pytest.mark.parametrize("groups", [True, False])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("real ~ z + g + (1 + z | site)", None),
        ("yes ~ z + g + (1 + z | site)", None),
        ("count ~ z + g + (1 + z | site)", "negative_binomial"),
        ("grade ~ z + g + (1 | site)", "ordinal"),
    ],
)
def test_groups_give_the_means_that_predict_does(formula, family, groups):
    fit, rows = mp.fit(formula, made(), family=family), made()
    first, second = (level_mean(fit, rows, "g", level, groups=groups) for level in "ab")
    found = fit.effects(groups=groups).estimate
    np.testing.assert_allclose(found["z"], slope(fit, rows, "z", groups=groups), rtol=1e-6)
    np.testing.assert_allclose(found["g[T.b]"], second - first, rtol=1e-6)


@pytest.mark.parametrize("kind", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{"family": "quasipoisson"}, {"family": "negative_binomial", "hurdle": "~ ."}])
def test_a_matrix_is_its_table(kind, options):
    rows = made()[["x", "z", "exposure"]].set_axis(["x0", "x1", "x2"], axis=1)
    X, named = kind(rows.to_numpy()), mp.fit(rows, made()["count"], **options)
    fit = mp.fit(X, made()["count"], **options)
    assert_effects(named, ["x0", "x1", "x2"], rows=rows)
    for found in (fit.effects(), fit.effects(data=X), fit.effects(data=rows)):
        pd.testing.assert_frame_equal(found, named.effects(), rtol=1e-6)
    for over in ("grid", "rows"):
        found, expected = (each.means("x1", at={"x1": [0, 1]}, over=over) for each in (fit, named))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["logit", "softmax", "softmax prior", "ordinal", "hurdle", "weibull", "cox"])
def test_means_without_other_categories_are_predictions_at_the_mean_row(name):
    response, options = MODELS[name]
    fit, rows = mp.fit(f"{response} ~ log(x) * g + z", made(), **options), made()
    grid = pd.DataFrame({"g": list("abc"), "x": rows.x.mean(), "z": rows.z.mean()})
    assert_delta(fit.means("g"), fit, lambda each: each.predict(grid).ravel())

    def pairs(each):
        a, b, c = each.predict(grid)
        return np.ravel([b - a, c - a, c - b])

    assert_delta(fit.contrasts("g"), fit, pairs)
    if name in ("logit", "softmax", "ordinal"):
        limits = fit.predict_interval(grid).to_numpy().reshape(-1, 3)
        np.testing.assert_allclose(fit.means("g")[["estimate", "lower", "upper"]], limits, rtol=1e-7)


@pytest.mark.parametrize("terms", ["s(x, k=5) + g", "x * g", "x + I(x > 2) + z:g"])
def test_means_over_the_rows(terms):
    fit, rows = mp.fit(f"yes ~ {terms}", made()), made()
    found = fit.means("x", by="g", at={"x": [1, 2.5]}, over="rows")
    assert list(found.index) == [(g, x) for g in "abc" for x in (1, 2.5)]
    assert_delta(
        found, fit, lambda each: np.array([level_mean(each, rows[rows.g == g], "x", x) for g, x in found.index])
    )


@pytest.mark.parametrize("options", [{}, {"link": "cloglog"}, {"family": "gaussian"}])
def test_many_levels_are_interpolated_to_rounding(options):
    r = np.random.default_rng(0)
    rows = pd.DataFrame({"g": np.arange(3000) % 60, "x": r.normal(size=3000)})
    rows["y"] = 1 * (r.random(3000) < expit(rows.x + 0.5 * np.sin(rows.g)))
    fit = mp.fit("y ~ x + C(g)", rows, **options)
    means = np.array([level_mean(fit, rows, "g", level) for level in range(60)])
    np.testing.assert_allclose(fit.effects("g").estimate, means[1:] - means[0], atol=1e-11)
    few = fit.contrasts("g", at={"g": [0, 7, 31]}, over="rows", adjust=None)
    np.testing.assert_allclose(fit.effects("g").loc[["g[T.7]", "g[T.31]"]], few[:2], rtol=1e-8)
