"""Groups outside the gaussian family: the greatest marginal likelihood, its errors, and the data that have none."""

import re
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from marginal_oracle import indicators
from scipy import optimize, special, stats

import maxpost as mp
from maxpost.regression.hyper.integrated import fitting, laplace, levels
from maxpost.regression.model.strategy import Forced, forcing

sys.path.insert(0, str(Path(__file__).parents[2]))
from benchmarks.marginal_convergence import judged, ordinary
from benchmarks.marginal_judge import LAWS, Judge, Model

pytestmark = pytest.mark.filterwarnings("ignore:The counts are overdispersed")
ONE = "y ~ x + (1 | g)"


def drawn(law, design="intercept", seed=1, **sizes):
    return Model.drawn(np.random.default_rng(seed), law, design, **sizes)


def in_fives(y):
    g, x = np.repeat(np.arange(40), 5), np.random.default_rng(0).normal(size=200)
    return pd.DataFrame({"g": g, "x": x, "y": y(g, x)})


def following(error):
    """The prior that a message offers."""
    return {
        name: mp.Normal(0, float(sd)) for name, sd in re.findall(r"'(sd[^']+)': mp.Normal\(0, ([\d.]+)", str(error))
    }


@pytest.mark.parametrize("case", reference.cases("mixed", "models", lambda case: case["family"] != "gaussian"))
def test_the_reference_answers(case):
    table, expect = reference.table(case), case.get("exact", case["expect"])
    fit = mp.fit(case["formula"], table, **{name: case.get(name) for name in ("family", "trials", "offset")})
    close = {"rel": 1e-5}  # the search ends 1e-11 nats from the optimum, which are 5e-6 errors
    assert fit.params[list(expect["coef"])].to_dict() == pytest.approx(expect["coef"], **close)
    assert fit.se[list(expect["se"])].to_dict() == pytest.approx(expect["se"], **close)
    assert fit.loglik == pytest.approx(expect["loglik"], abs=1e-6)
    assert (fit.theta or 0) == pytest.approx(expect.get("theta", 0), **close)
    for name, sds in expect["sd"].items():
        assert fit.groups[name].sd.to_dict() == pytest.approx(sds, **close)
    for name, pairs in expect.get("correlation", {}).items():
        found = {pair: fit.groups[name].correlation.loc[tuple(pair.split(","))] for pair in pairs}
        assert found == pytest.approx(pairs, **close)
    for name, modes in expect.get("modes", {}).items():
        for level, effects in modes.items():
            assert fit.groups[name].effects.loc[level].to_dict() == pytest.approx(effects, abs=1e-5)
    if "fitted" in expect:
        np.testing.assert_allclose(np.asarray(fit.predict(table))[case["rows"]], expect["fitted"], rtol=1e-5)


@pytest.mark.parametrize("design", ["intercept", "crossed"])
@pytest.mark.parametrize("law", LAWS)
def test_every_family_is_at_the_maximum_with_the_errors_of_all_its_parameters(law, design):
    model = drawn(law, design, groups=12)
    judge = Judge(model, fit := model.fit())
    gap, se = judge.verdict()
    assert gap < 1e-8
    assert fit.loglik == pytest.approx(judge.loglik(judge.estimate), abs=1e-6)
    np.testing.assert_allclose(fit.se[judge.names], se, rtol=1e-3)  # the judge's differences err by less


@pytest.mark.parametrize("seed", range(0, 200, 17))
def test_ordinary_models_converge(seed):
    found = judged(seed)
    assert (found.error, found.gap < 1e-6) == (None, True)


@pytest.mark.parametrize("design", ["intercept", "crossed", "correlated"])
def test_the_short_cuts_of_a_large_fit_keep_the_optimum(design, monkeypatch):
    model = drawn("binary", design, groups=250, size=6, sd=1.2)
    whole = model.fit()
    monkeypatch.setattr(levels, "_SMALL_CELLS", 0)
    for name in ("_CHEAP_A_ROW", "_FEW_CELLS") if design == "correlated" else ("_EXACT_CELLS",):
        monkeypatch.setattr(laplace, name, 0)
    with forcing(Forced("blocked")):
        fit = model.fit()
    assert fit.loglik == pytest.approx(whole.loglik, abs=1e-6)
    assert (abs(fit.params - whole.params) < np.sqrt(2e-6) * whole.se).all()
    np.testing.assert_allclose(fit.se, whole.se, rtol=2e-3)


def test_a_softmax_is_at_the_greatest_laplace_approximation():
    table = drawn("ordinal", groups=10).table.assign(y=lambda rows: np.minimum(rows.y, 2))
    fit, marks, own = mp.fit(ONE, table, family="softmax"), indicators(table.g), np.eye(3)[table.y]

    def loss(parameters):
        fixed, sd, v = (
            np.c_[np.ones(len(table)), table.x] @ np.c_[[0, 0], parameters[:4].reshape(2, 2)],
            parameters[4],
            0,
        )
        for _ in range(12):
            shares = special.softmax(fixed + sd * marks @ (v + np.zeros((10, 3))), axis=1)
            curvature = np.eye(3) + sd**2 * np.tensordot(marks.T, shares[:, :, None] * (np.eye(3) - shares[:, None]), 1)
            v = v + np.linalg.solve(curvature, (sd * marks.T @ (own - shares) - v)[..., None])[..., 0]
        return -np.log(shares[own > 0]).sum() + (np.square(v).sum() + np.linalg.slogdet(curvature)[1].sum()) / 2

    best = optimize.minimize(loss, [0, 0, 0, 0, 0.5], tol=1e-5)
    assert (fit.loglik, fit.groups["g"].sd.iloc[0]) == pytest.approx((-best.fun, abs(best.x[4])), abs=1e-5)


def test_auto_on_a_category_or_an_interaction_is_the_grouped_term():
    table = drawn("binary", "crossed", groups=30, sd=1.5).table.astype({"g": str, "top": str, "h": str})
    for term in ("g", "top:h"):
        bar, pooled = mp.fit(f"y ~ x + (1 | {term})", table), mp.fit(f"y ~ x + {term}", table, prior={term: "auto"})
        np.testing.assert_allclose(pooled.table().iloc[:2, :2], bar.table().iloc[:, :2], rtol=1e-6)
        np.testing.assert_allclose(pooled.auxiliary, bar.auxiliary, rtol=1e-5)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(["poisson", "gamma"]), st.sampled_from(["intercept", "uncorrelated"]))
def test_weights_order_and_units_change_nothing(seed, law, design):
    model = drawn(law, design, seed, groups=8)
    table = model.table.assign(w=lambda rows: np.arange(len(rows)) % 3 + (rows.g.diff() != 0))
    copies = table.loc[table.index.repeat(table.w)].sample(frac=1, random_state=0).assign(x=lambda rows: 1e5 * rows.x)
    weighted, repeated = (
        mp.fit(model.formula, *each, family=law, weights=w) for *each, w in [(table, "w"), (copies, None)]
    )
    assert weighted.loglik == pytest.approx(repeated.loglik, abs=1e-6)
    assert (abs(weighted.params - repeated.params * [1, 1e5, 1]) < 1e-3 * weighted.se).all()


def test_a_stream_and_dask_give_the_answer_in_memory(tmp_path):
    model = drawn("negative_binomial")
    (table := model.table.sample(frac=1, random_state=0)).to_parquet(tmp_path / "rows.parquet")
    for rows in (dd.from_pandas(table, 3), tmp_path / "rows.parquet"):
        with forcing(Forced(streamed=True)):
            fit = mp.fit(model.formula, rows, family="negative_binomial", cluster="top")
        np.testing.assert_allclose(fit.table(), model.fit(cluster="top").table(), rtol=1e-5)


@pytest.mark.parametrize("design", ["intercept", "uncorrelated"])
def test_a_sandwich_sums_the_groups_parts_of_the_marginal_gradient(design):
    model = drawn("poisson", design, groups=8, sd=1.2)
    fit, moves = model.fit(cluster="g"), 1e-3 * np.eye(3 + (2 if design == "uncorrelated" else 1))
    whole = Judge(model, fit)

    def gradient(judge, at):
        return np.array([judge.loglik(at + move) - judge.loglik(at - move) for move in moves]) / 2e-3

    parts = [Judge(Model(model.law, design, rows), fit) for _, rows in model.table.groupby("g")]
    scores = np.array([gradient(part, whole.estimate) for part in parts])
    ends = [gradient(whole, whole.estimate + move) - gradient(whole, whole.estimate - move) for move in moves]
    influence = scores @ np.linalg.inv(np.array(ends) / 2e-3)
    np.testing.assert_allclose(fit.se, np.sqrt(8 / 7 * np.square(influence).sum(axis=0))[:3], rtol=1e-3)
    np.testing.assert_allclose(model.fit(cov="robust").se, fit.se)


@pytest.mark.parametrize("law", [mp.Normal(0.2, 0.3), mp.Laplace(0, 0.15), mp.StudentT(3, 0, 0.3)])
def test_stated_priors_on_a_coefficient_and_on_a_scale(law):
    model, on_scale = drawn("binary", sd=1.5), mp.Gamma(4, 4)
    judge = Judge(model, model.fit(prior={"z": law, "sd(g)": on_scale}))

    def objective(each):
        return -judge.loglik(each) - law.logpdf(each[2]) - on_scale.logpdf(abs(each[3]))

    near = (judge.estimate + size * move for move in np.eye(4) for size in (-1e-4, 1e-4))
    assert objective(judge.estimate) < min(map(objective, near))


def test_a_profile_is_that_of_the_marginal_likelihood():
    model = drawn("binary", sd=1.5, groups=12)
    judge = Judge(model, fit := model.fit())
    upper = fit.interval(method="profile").loc["x", "upper"]
    held = optimize.minimize(
        lambda rest: -judge.loglik(np.insert(rest, 1, upper)), np.delete(judge.estimate, 1), tol=1e-4
    )
    assert 2 * (held.fun + fit.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_a_smooth_beside_binary_visits_is_not_drawn_towards_0():
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(600), 4), rng.uniform(-3, 3, 2400)
    y = rng.logistic(size=2400) < 2 * np.sin(x) + rng.normal(0, 2, 600)[g]
    fit, known = (mp.fit(f"y ~ {term} + (1 | g)", {"y": y, "x": x, "g": g}) for term in ("s(x)", "sin(x)"))
    assert fit.groups["g"].sd.iloc[0] == pytest.approx(known.groups["g"].sd.iloc[0], rel=0.02)


@pytest.mark.parametrize(
    ("options", "name", "limit", "note"),
    [({"family": "negative_binomial"}, "theta", np.inf, "no more spread"), ({"zero": "~ 1"}, "zero:", -np.inf, "is 0")],
)
def test_spread_that_the_groups_explain_ends_at_the_simpler_law(options, name, limit, note):
    model = drawn("poisson", seed=5, sd=1.5 if "zero" in options else 0.8)
    with pytest.warns(mp.FitWarning, match=note):
        fit = mp.fit(ONE, model.table, **{"family": "poisson"} | options)
    assert (fit.theta or fit.params[f"{name}Intercept"]) == limit
    assert fit.loglik == pytest.approx(mp.fit(ONE, model.table, family="poisson").loglik, abs=1e-6)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (lambda g, x: g % 2, "every row has the same 'y'"),
        (lambda g, x: (g % 3).astype(str), "every row has the same 'y'"),
        (lambda g, x: 1 * (x > 2 * np.sin(g)), "can fit nearly every 'y'"),
    ],
)
def test_levels_that_fit_every_outcome(y, cause):
    table = in_fives(y)
    with pytest.raises(mp.NoEstimateError, match=cause) as raised:
        mp.fit(ONE, table)
    assert 3 < mp.fit(ONE, table, prior=following(raised.value)).groups["g"].sd.iloc[0] < 15
    pooled = mp.fit("y ~ x + C(g)", table, prior="auto")
    assert np.isfinite(pooled.params).all()
    assert "nearly" in cause or any("does not bound" in note or "without limit" in note for note in pooled.notes)


def test_amounts_that_are_the_same_within_each_level():
    with pytest.raises(mp.NoEstimateError, match="no spread from which to estimate dispersion"):
        mp.fit(ONE, in_fives(lambda g, x: 1.0 + g), family="gamma")


def test_a_column_that_separates_is_named_and_a_prior_mends_it():
    table = in_fives(lambda g, x: 1 * (x > 0))
    with pytest.raises(mp.NoEstimateError, match=r"'x' can predict.*mp.Normal\(0, 2.5\)"):
        mp.fit(ONE, table)
    with pytest.warns(mp.FitWarning, match="contradict"):
        assert np.isfinite(mp.fit(ONE, table, prior=mp.Normal(0, 2.5)).se).all()


def test_a_link_with_an_edge_takes_laplaces_method_where_the_effects_reach_it():
    table = drawn("gamma", sd=0.2).table
    fit = mp.fit(ONE, table, family="gamma", link="inverse")
    assert "Laplace" in str(fit.summary())
    assert fit.loglik > mp.fit("y ~ x", table, family="gamma", link="inverse").loglik - 1e-6


def test_huge_counts_are_a_normal_model_of_their_logarithms():
    rng = np.random.default_rng(0)
    effects = rng.normal(13, 2, 40)
    fit = mp.fit(ONE, in_fives(lambda g, x: rng.poisson(np.exp(effects[g] + 0.3 * x))), family="poisson")
    found = fit.params["Intercept"], fit.groups["g"].sd.iloc[0], fit.se["Intercept"]
    assert found == pytest.approx((effects.mean(), effects.std(), effects.std() / np.sqrt(40)), rel=1e-3)


def test_too_many_other_coefficients_are_said(monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_COEFFICIENTS", 2)
    assert any("3 other coefficients are too many" in note for note in drawn("poisson").fit().notes)


@pytest.mark.parametrize("design", ["intercept", "correlated"], ids=["singular", "regular"])
def test_the_origin_of_a_slope_changes_nothing(design):
    table = drawn("binary", design, 1 + 3 * (design == "correlated"), groups=30, size=12).table.round({"x": 3})
    near, far = (mp.fit("y ~ x + (x | g)", table.assign(x=1000 * table.x + origin)) for origin in (0, 1.7e12))
    assert far.loglik == pytest.approx(near.loglik, abs=1e-5)  # the columns keep seven digits
    np.testing.assert_allclose(far.table().loc["x"].iloc[:2], near.table().loc["x"].iloc[:2], rtol=1e-4)
    np.testing.assert_allclose(
        far.predict(table.assign(x=1000 * table.x + 1.7e12)), near.predict(table.assign(x=1000 * table.x)), atol=1e-4
    )


def test_where_a_level_has_two_modes_the_determinant_is_that_of_the_expected_information():
    model = ordinary(95)[1]  # zero-inflated, with correlated slopes
    judge = Judge(model, fit := model.fit())
    gap, se = judge.verdict()
    assert "Laplace's approximation on the expected information" in str(fit.summary())
    assert gap < 1e-8
    assert fit.loglik == pytest.approx(judge.loglik(judge.estimate), abs=1e-6)
    np.testing.assert_allclose(fit.se[judge.names], se, rtol=1e-3)
