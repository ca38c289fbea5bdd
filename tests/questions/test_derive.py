import math

import numpy as np
import pandas as pd
import pytest
import reference
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import maxpost as mp
from maxpost.estimate.functions import ratio

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(80, 3)), columns=["a", "b", "c"]).assign(g=list("pqrs") * 20)
TABLE["y"] = 1 + TABLE.a + 0.5 * TABLE.b + rng.normal(size=80)
TABLE["won"], TABLE["time"] = (TABLE.y > 1).astype(int), np.exp(TABLE.y)
FIT = mp.fit("y ~ a + b + c", TABLE)


def fieller(values, cov, critical):
    (top, bottom), square = values, critical**2
    form = [bottom**2 - square * cov[1, 1], 2 * (square * cov[0, 1] - top * bottom), top**2 - square * cov[0, 0]]
    return np.sort(np.roots(form)) if form[0] > 0 else [-np.inf, np.inf]


@pytest.mark.parametrize("case", reference.cases("questions", "models", lambda case: "ratio" in case["ask"]))
def test_reference_ratio(case):
    fit = mp.fit(case["formula"], reference.table(case), **{key: case[key] for key in ("family", "link", "trials")})
    top, bottom = case["ask"]["ratio"]
    found = fit.derive(lambda p: p[top] / p[bottom])
    assert found[["estimate", "se"]].to_dict() == pytest.approx(case["expect"]["ratio"], rel=case["rtol"])


@given(st.floats(-30, 30), st.floats(-6, 6).filter(lambda z: abs(z) > 1e-3), st.floats(-0.99, 0.99), st.integers(-9, 9))
def test_a_ratio_has_fiellers_limits_in_any_units(top, bottom, correlation, power):
    units = np.array([1.0, 10.0**power])
    values, cov = (
        np.array([top, bottom]) * units,
        np.array([[1, correlation], [correlation, 1]]) * np.outer(units, units),
    )
    fit = mp.fuse(values, model=np.eye(2), noise=cov)
    found, slopes = fit.derive(lambda p: p["x0"] / p["x1"]), np.array([1, -values[0] / values[1]]) / values[1]
    assert found.se == pytest.approx(np.sqrt(slopes @ cov @ slopes), rel=1e-6)
    expected = fieller(values, cov, stats.norm.ppf(0.975))
    np.testing.assert_allclose(found[["lower", "upper"]], expected, rtol=1e-6, atol=1e-6 * found.se)


@pytest.mark.parametrize("bottom", ["b", "c"])
def test_a_regressions_ratio_takes_students_quantile(bottom):
    peer = smf.ols("y ~ a + b + c", TABLE).fit()
    expected = fieller(
        peer.params[["a", bottom]],
        peer.cov_params().loc[["a", bottom], ["a", bottom]].to_numpy(),
        stats.t.ppf(0.95, 76),
    )
    found = FIT.derive(lambda p: p["a"] / p[bottom], level=0.9)
    np.testing.assert_allclose(found[["lower", "upper"]], expected, rtol=1e-7)
    assert np.isinf(found.upper) == (bottom == "c")
    rows = np.eye(4)[[1, 2 + (bottom == "c")]]
    np.testing.assert_allclose(ratio(FIT, rows @ FIT.params, rows, 0.9), found, rtol=1e-7)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: mp.fit("won ~ a + b", TABLE, cluster="g"),
        lambda: mp.fit("won ~ a + b", TABLE[:25], prior="jeffreys"),
        lambda: mp.fit("y ~ c + a", TABLE, prior=mp.Laplace(0, 0.03), dispersion=30),
        lambda: mp.fit("y ~ a + (1 | g)", TABLE),
        lambda: mp.fit_distribution(TABLE.time[:8], "weibull"),
        lambda: mp.maximize(
            lambda q, p: 19 * np.log1p(-p) + np.log(p) - q**2, {"q": 1, "p": 0.5}, bounds={"p": (0, 1)}
        ),
    ],
)
def test_a_function_of_one_parameter_has_its_limits_carried_over(fit, tmp_path):
    fit = fit()
    name = fit.names[1]
    fit.save(tmp_path / "fit.json")
    for each in (fit, mp.load(tmp_path / "fit.json")):
        found = each.derive(lambda p: {"same": p[name], "falling": math.exp(-p[name])})
        np.testing.assert_allclose(found.loc["same"], fit.table().loc[name].iloc[:4], rtol=1e-8)
        np.testing.assert_allclose(found.iloc[1, [3, 2]], np.exp(-fit.interval().loc[name]), rtol=1e-8)


def test_a_linear_function_has_the_limits_of_a_prediction():
    found = FIT.derive(lambda p: np.array([[1, 2, 0, 1], [1, 0, 3, 0]]) @ p)
    expected = FIT.predict_interval({"a": [2, 0], "b": [0, 3], "c": [1, 0]})
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-8)


def test_edges_poles_and_turning_points():
    fit, z = mp.fuse([0.5, 0.0], model=np.eye(2), noise=1.0), stats.norm.ppf(0.975)
    functions = {
        "log": (lambda p: math.log(p.x0), [-np.inf, math.log(0.5 + z)]),
        "root": (lambda p: np.sqrt(p.x0), [0, (0.5 + z) ** 0.5]),
        "square": (lambda p: p.x0**2, [0, (0.5 + z) ** 2]),
        "flat here": (lambda p: p.x1**2, [0, z**2]),
        "even pole": (lambda p: p.x0**-2, [(0.5 + z) ** -2, np.inf]),
        "odd pole": (lambda p: -1 / p.x0, [-np.inf, np.inf]),
        "constant": (lambda p: 3, [3, 3]),
        "greater": (lambda p: max(p.x0, p.x1), [0.25 - (z**2 / 2 - 1 / 16) ** 0.5, 0.5 + z]),
    }
    for name, (function, expected) in functions.items():
        np.testing.assert_allclose(fit.derive(function)[2:], expected, rtol=1e-3, atol=1e-5, err_msg=name)


def test_a_familys_own_parameter_is_there_by_its_name():
    fit = mp.fit("time ~ a", TABLE, family="weibull")
    np.testing.assert_allclose(fit.derive(lambda p: p["sigma"]), fit.auxiliary.loc["sigma"], rtol=1e-7)


def test_a_few_among_many_levels_take_few_calls():
    table, calls = pd.DataFrame({"g": np.arange(6000) % 3000, "y": np.random.default_rng(1).normal(size=6000)}), []
    fit = mp.fit("y ~ C(g)", table)
    found = fit.derive(lambda p: calls.append(1) or p["C(g)[T.7]"] - p["C(g)[T.2999]"])
    assert found.se == pytest.approx(fit.sigma)
    assert len(calls) < 300


@pytest.mark.parametrize(
    ("function", "words"),
    [("a / b", "takes a function"), (lambda p: p["aa"], "Did you mean 'a'"), (lambda p: "a", "must give a number")],
)
def test_refusals(function, words):
    with pytest.raises(mp.InputError, match=words):
        FIT.derive(function)


@pytest.mark.parametrize(
    ("formula", "options", "kind"),
    [
        ("won ~ a", {}, "odds ratio"),
        ("won ~ a", {"family": "poisson"}, "rate ratio"),
        ("won ~ a", {"link": "cloglog"}, "hazard ratio"),
        ("time ~ a", {"family": "cox"}, "hazard ratio"),
        ("time ~ a", {"family": "weibull"}, "time ratio"),
        ("time ~ a", {"family": "gamma"}, "ratio of means"),
        ("log(time) ~ a", {}, "ratio of geometric means"),
        ("won ~ a", {"link": "probit"}, None),
        ("y ~ a", {}, None),
    ],
)
def test_ratios_are_named_or_refused(formula, options, kind):
    fit = mp.fit(formula, TABLE, **options)
    if kind is None:
        with pytest.raises(mp.InputError, match="no logarithms of ratios"):
            fit.table(ratios=True)
        return
    found = fit.table(ratios=True)
    assert found.columns.name == kind
    np.testing.assert_allclose(found.loc["a"].iloc[:4], fit.derive(lambda p: np.exp(p["a"])), rtol=1e-7)
    np.testing.assert_array_equal(found.p, fit.table().p)


def test_an_odds_ratio_is_the_cross_product():
    table = {"exposed": [0, 0, 1, 1], "ill": [0, 1, 0, 1], "count": [50, 10, 20, 30]}
    found = mp.fit("ill ~ exposed", table, weights="count").table(ratios=True).loc["exposed"]
    reach = stats.norm.ppf(0.975) * np.sqrt(np.reciprocal(table["count"], dtype=float).sum())
    np.testing.assert_allclose(found[["estimate", "lower", "upper"]], 7.5 * np.exp([0, -reach, reach]))


@pytest.mark.parametrize("method", ["auto", "wald", "profile"])
def test_named_limits_are_rows_of_all(method):
    for fit, names, rows in [
        (mp.fit("won ~ a + g", TABLE), ["g", "a"], ["g[T.q]", "g[T.r]", "g[T.s]", "a"]),
        (mp.fit("y ~ s(b) + a", TABLE), "a", ["a"]),
        (mp.fit_distribution(TABLE.time, "gamma"), ["rate"], ["rate"]),
    ]:
        pd.testing.assert_frame_equal(fit.interval(0.9, method, names=names), fit.interval(0.9, method).loc[rows])
        with pytest.raises(mp.InputError, match="no parameter 'nope'"):
            fit.interval(method=method, names=["nope"])
