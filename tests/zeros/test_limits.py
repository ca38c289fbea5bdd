"""Each way in which a zero part or a scale has no finite estimate: its limit, or an error and its remedy."""

import re

import numpy as np
import pandas as pd
import pytest
from further_oracle import Model
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import brentq

import maxpost as mp
from maxpost.regression.model.strategy import Forced, forcing

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict the prior", "ignore:The counts are overdispersed")
ZIP, ZINB = Model("poisson", ("zero",)), Model("negative_binomial", ("zero",))


def few_zeros(rows=300, theta=None):
    """Half the zeros have become ones."""
    rng = np.random.default_rng(0)
    table = ZIP.rows(rows)
    mean = np.exp(0.8 + table.x / 2)
    y = rng.poisson(rng.gamma(theta, mean / theta) if theta else mean)
    return table.assign(y=np.where((y == 0) & (rng.random(rows) < 0.5), 1, y))


def refused(message, columns, formula, table, **options):
    """The fit under the prior that the error offers."""
    with pytest.raises(mp.NoEstimateError, match=message) as raised:
        mp.fit(formula, table, **options)
    assert raised.value.columns == columns
    fit = mp.fit(formula, table, **options, prior=eval(re.search(r"prior=(\{.*?\})", str(raised.value))[1]))
    assert np.isfinite(fit.interval()).all(axis=None)
    assert fit.summary()
    return fit


@pytest.mark.parametrize(("family", "theta"), [("poisson", None), ("negative_binomial", 2)])
@pytest.mark.parametrize("forced", [None, Forced(sample=0.5, preconditioned=True), Forced(streamed=True)])
def test_without_structural_zeros_the_fit_is_the_plain_one(family, theta, forced):
    table = few_zeros(theta=theta)
    with forcing(forced), pytest.warns(mp.FitWarning, match="structural zero is 0 in every row"):
        fit = mp.fit("y ~ x", table, family=family, zero="~ 1")
    plain = mp.fit("y ~ x", table, family=family)
    assert fit.params["zero:Intercept"] == -np.inf
    assert fit.table().loc["zero:Intercept"][1:].isna().all()
    assert_allclose(fit.params[:2], plain.params, atol=1e-4)
    assert fit.aic == pytest.approx(plain.aic + 2, abs=1e-5)


def test_a_limit_is_saved_and_predicts(tmp_path):
    table = few_zeros()
    with pytest.warns(mp.FitWarning, match="structural zero is 0|no more spread"):
        fit = mp.fit("y ~ x", table, family="negative_binomial", zero="~ 1")
    fit.save(tmp_path / "fit.json")
    loaded, plain = mp.load(tmp_path / "fit.json"), mp.fit("y ~ x", table, family="poisson")
    assert (loaded.theta, loaded.params["zero:Intercept"]) == (np.inf, -np.inf)
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.predict(table), plain.predict(table), rtol=1e-7)
    zero = loaded.predict_interval(table, kind="zero")
    assert not zero.estimate.any()
    assert zero.upper.isna().all()
    assert (fit.sample(3)["zero:Intercept"] == -np.inf).all()


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("part", ["zero", "hurdle"])
@pytest.mark.parametrize("cov", ["model", "robust"])
def test_a_level_without_zeros_leaves_the_others_as_they_are_alone(level, part, cov):
    table = ZIP.rows()
    table.loc[table.g == level, "y"] += 1
    options, others = {"family": "poisson", part: "~ g", "cov": cov}, table[table.g != level]
    with pytest.warns(mp.FitWarning, match="is 0 in some rows"):
        fit = mp.fit("y ~ g * x", table, **options)
    infinite = {"c": [0, 0, -np.inf], "a": [-np.inf, np.inf, np.inf]}[level]
    assert np.where(np.isfinite(fit.params), 0, fit.params).tolist() == [0] * 6 + infinite
    assert (fit.se.isna() == np.isinf(fit.params)).all()
    apart = mp.fit("y ~ g * x", others, **options)
    assert_allclose(fit.predict(others, kind="zero"), apart.predict(others, kind="zero"), rtol=1e-7)
    assert_allclose(
        fit.predict_interval(others), apart.predict_interval(others), rtol=0.02 if cov == "robust" else 1e-6
    )


@pytest.mark.parametrize("part", ["zero", "hurdle"])
def test_without_any_zeros(part):
    table = ZIP.rows().assign(y=lambda t: t.y + 1)
    with pytest.warns(mp.FitWarning, match="is 0 in every row"):
        fit = mp.fit("y ~ 1", table, family="poisson", **{part: "~ z"})
    mean = table.y.mean()
    truncated = brentq(lambda rate: rate / -np.expm1(-rate) - mean, 0.1, 10)
    assert_allclose(fit.params, [np.log(mean if part == "zero" else truncated), -np.inf, np.nan])
    assert not fit.aliased


@pytest.mark.parametrize(
    ("family", "part"), [("poisson", "zero"), ("negative_binomial", "hurdle"), ("gamma", "hurdle")]
)
def test_only_zeros(family, part):
    with pytest.raises(mp.NoEstimateError, match="'y' is 0 in every row"):
        mp.fit("y ~ x", ZIP.rows(50).assign(y=0), family=family, **{part: "~ 1"})


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_every_count_above_a_hurdle_is_one(family):
    table = ZIP.rows().assign(y=lambda t: 1 * (t.y > 0))
    with pytest.raises(mp.NoEstimateError, match=r"above 0 is 1.*family='binomial', without hurdle="):
        mp.fit("y ~ x", table, family=family, hurdle="~ z")


@pytest.mark.parametrize("model", [ZIP, ZINB, Model("poisson", ("hurdle",)), Model("gamma", ("hurdle",))], ids=str)
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_of_only_zeros(model, level):
    table, options = model.rows().assign(y=lambda t: t.y * (t.g != level)), model.options
    by_level = options | {model.parts[0]: "~ z + g"}
    refused("for certain", ["zero:g"], "y ~ x", table, **by_level)
    refused("only 0 in a level", ["g"], "y ~ x + g", table, **options)
    refused("only 0 in a level", ["g", "zero:g"], "y ~ x + g", table, **by_level)


def test_a_level_of_only_ones_above_a_hurdle():
    table = ZIP.rows().assign(y=lambda t: np.where(t.g == "b", t.y > 0, t.y))
    refused(r"g\[T.b\].*only 1", ["g"], "y ~ x + g", table, family="poisson", hurdle="~ 1")


@pytest.mark.parametrize("part", ["zero", "hurdle"])
@pytest.mark.parametrize("unit", [1, 1e6])
def test_a_column_that_separates_the_zeros(part, unit):
    table = ZIP.rows().assign(y=lambda t: (t.y + 1) * (t.z < 0.5), z=lambda t: unit * (t.z + 100))
    options = {"family": "poisson", part: "~ z"}
    assert refused("separation", ["zero:z"], "y ~ x", table, **options).params["zero:z"] * unit > 5
    assert np.isfinite(mp.fit("y ~ x", table, prior="jeffreys", **options).se).all()


def test_theta_is_infinite_beside_a_zero_part_or_in_one_level():
    rng = np.random.default_rng(0)
    table = ZINB.rows().assign(even=rng.binomial(10, 0.5, 300))
    with pytest.warns(mp.FitWarning, match="theta is infinite"):
        fit = ZINB.fit(even := table.assign(y=table.even * (table.y > 0)))
    assert_allclose(fit.params, ZIP.fit(even).params, rtol=1e-7)
    table["y"] = table.y.where(table.g != "c", table.even)
    with pytest.warns(mp.FitWarning, match="Theta is infinite in some rows"):
        fit = mp.fit("y ~ g", table, family="negative_binomial", scale="~ g")
    families = {"a": "negative_binomial", "b": "negative_binomial", "c": "poisson"}
    assert fit.params["scale:g[T.c]"] == np.inf
    assert fit.loglik == pytest.approx(
        sum(mp.fit("y ~ 1", rows, family=families[g]).loglik for g, rows in table.groupby("g"))
    )


def test_very_skewed_counts_above_a_hurdle_follow_the_logarithmic_series():
    y = np.r_[np.zeros(50), stats.zipf(2.2).rvs(200, random_state=0)]
    with pytest.warns(mp.FitWarning, match="logarithmic series"):
        fit = mp.fit("y ~ 1", {"y": y}, family="negative_binomial", hurdle="~ 1")
    law = stats.logser(brentq(lambda p: stats.logser.mean(p) - y[50:].mean(), 0.01, 0.999))
    assert (fit.theta, fit.params["Intercept"]) == (0, -np.inf)
    assert fit.loglik == pytest.approx(law.logpmf(y[50:]).sum() + 50 * np.log(0.2) + 200 * np.log(0.8), abs=1e-7)
    new = pd.DataFrame({"y": [0]})
    assert fit.predict(new) == pytest.approx(y.mean())
    assert fit.survival(new, 3).estimate.item() == pytest.approx(0.8 * law.sf(3), rel=1e-5)
    assert fit.quantile(new, 0.95).estimate.item() == law.isf(0.05 / 0.8)
    assert "logarithmic" in fit.summary()


@pytest.mark.parametrize("family", ["gaussian", "gamma", "lognormal"])
@pytest.mark.parametrize("copies", [1, 40])
def test_a_scale_that_collapses_onto_a_level(family, copies):
    table = Model("gamma", ("scale",)).rows()
    table.loc[: copies - 1, ["g", "y"]] = "d", 2.0
    refused(r"scale:g\[T.d\].*passes through", ["scale:g"], "y ~ g", table, family=family, scale="~ g")


def test_a_far_row_does_not_pull_the_scale_from_a_sound_optimum():
    table = Model("gaussian", ("scale",)).rows(40)
    table.loc[0, "z"] = -8
    assert abs(mp.fit("y ~ x", table, scale="~ z").params["scale:z"] - 0.4) < 0.3


def test_an_exact_fit_and_equal_amounts_have_no_scale():
    table = ZIP.rows(40)
    with pytest.raises(mp.NoEstimateError, match="passes through"):
        mp.fit("y ~ x", table.assign(y=1 + 2 * table.x), scale="~ z")
    with pytest.raises(mp.NoEstimateError, match="passes through"):
        mp.fit("y ~ 1", table.assign(y=3.0 * (table.y > 0)), family="gamma", hurdle="~ 1")


def test_a_path_passes_into_a_limit():
    """The zeros that the mean's column explains look structural until it has come in."""
    table = few_zeros().assign(y=lambda t: np.where(t.x > 1, 4 * t.y, t.y))
    found = mp.path("y ~ x", table, family="poisson", zero="~ 1", steps=5).params["zero:Intercept"]
    assert np.isfinite(found[0])
    assert found[4] == -np.inf


@pytest.mark.parametrize(("formula", "prior"), [("y ~ s(x)", None), ("y ~ x + z", "auto"), ("y ~ x + (1 | g)", None)])
def test_learned_scales_reach_the_limit_too(formula, prior):
    table = few_zeros()
    with pytest.warns(mp.FitWarning, match="structural zero is 0 in every row"):
        fit = mp.fit(formula, table, family="poisson", zero="~ 1", prior=prior)
    assert fit.params["zero:Intercept"] == -np.inf
    assert_allclose(fit.predict(table), mp.fit(formula, table, family="poisson", prior=prior).predict(table), rtol=0.03)
    assert fit.summary()
