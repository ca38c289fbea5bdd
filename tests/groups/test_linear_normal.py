"""Gaussian mixed models: lme4's answers, the optimum on both objectives, and the limits that few groups call for."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from marginal_oracle import indicators, left_to_gain, reml
from scipy import stats

import maxpost as mp
from benchmarks.mixed import crossed
from benchmarks.mixed_judge import Judge, seeded
from maxpost.regression.hyper import evidence, search
from maxpost.regression.model.strategy import Forced, forcing
from maxpost.solvers.factors import cholesky

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict")
SCHOOLS = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": np.array([15, 10, 16, 11, 9, 11, 10, 18]), "g": range(8)}


@pytest.fixture(params=["sums", "factors"])
def objective(request, monkeypatch):
    """Large crossed models, and any prior that is not a ridge, are searched on the whole curvature's factor."""
    if request.param == "factors":
        monkeypatch.setattr(evidence, "linear_optimum", lambda *_: None)
    return request.param


def balanced(levels=6, rows=5, sd=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(levels, rows)) + sd * rng.normal(size=(levels, 1))
    return y, pd.DataFrame({"y": y.ravel(), "g": np.repeat(range(levels), rows)})


@pytest.mark.parametrize("kind", [None, "blocked"])
@pytest.mark.parametrize("case", reference.cases("mixed", "models", lambda case: case["family"] == "gaussian"))
def test_lme4s_answers_in_every_field(case, kind, objective):
    table, expect = reference.table(case), case["expect"]
    with forcing(Forced(kind)) if kind else nullcontext():
        fit = mp.fit(case["formula"], table)
        df = fit.table().df.to_dict()
    # A forced strategy stops as a large fit does, up to 1e-7 nats or 4e-4 errors from the optimum.
    rel = 2e-4 if kind else case["rtol"]
    close = {"rel": rel, "abs": rel * case.get("singular", 0)}
    assert fit.params.to_dict() == pytest.approx(expect["coef"], **close)
    assert fit.se.to_dict() == pytest.approx(expect["se"], **close)
    assert (fit.sigma, fit.restricted_loglik, fit.loglik) == pytest.approx(
        (expect["sigma"], expect["reml"], expect["loglik"]), **close
    )
    # A Hessian from differences has four digits.
    assert df == pytest.approx(expect["df"], rel=rel if objective == "sums" else 2e-4)
    np.testing.assert_allclose(fit.predict(table.iloc[case["rows"]]), expect["fitted"], rtol=rel)
    for name, sds in expect["sd"].items():
        group = fit.groups[name]
        assert group.sd.to_dict() == pytest.approx(sds, **close)
        for pair, correlation in expect.get("correlation", {}).get(name, {}).items():
            assert group.correlation.loc[*pair.split(",")] == pytest.approx(correlation, abs=rel)
        for level, modes in expect["modes"][name].items():
            assert group.effects.rename(index=str).loc[level].to_dict() == pytest.approx(modes, **close)


@pytest.mark.parametrize("seed", range(16))
def test_seeded_models_end_as_high_as_an_independent_search(seed, objective):
    model = seeded(seed)
    fit = mp.fit(model.formula, model.table)
    assert fit.restricted_loglik == pytest.approx(Judge(model).greatest([1.0]), abs=1e-6)
    likeliest = mp.fit(model.formula, model.table, reml=False)
    assert (fit.loglik, likeliest.loglik) == pytest.approx([Judge(model, reml=False).greatest([1.0])] * 2, abs=1e-6)


@pytest.mark.parametrize("seed", [107, 243])
def test_both_objectives_give_the_same_degrees_of_freedom_at_a_rank_of_one(seed, monkeypatch):
    model = seeded(seed)
    exact = mp.fit(model.formula, model.table)
    assert (exact.groups["g"].correlation.abs() == 1).all(axis=None)
    monkeypatch.setattr(evidence, "linear_optimum", lambda *_: None)
    np.testing.assert_allclose(mp.fit(model.formula, model.table).table().df, exact.table().df, rtol=1e-2)


@settings(max_examples=12)
@given(st.sampled_from([1, 3, 7, 9, 14, 47]), st.sampled_from([(1e8, 0), (1e-6, 2e-3), (1e4, 1.7e9)]), st.booleans())
def test_units_origins_order_and_repeats_change_nothing(seed, units, is_small):
    model, size = seeded(seed), 1e-8 if is_small else 1e6
    table = model.table.assign(w=np.arange(len(model.table)) % 3 + 1)
    copies = table.loc[table.index.repeat(table.w)].sample(frac=1, random_state=0)
    fit = mp.fit(model.formula, table, weights="w")
    other = mp.fit(model.formula, copies.assign(x=copies.x * units[0] + units[1], y=copies.y * size))
    assert other.loglik + len(copies) * np.log(size) == pytest.approx(fit.loglik, abs=1e-6)
    np.testing.assert_allclose(other.table().loc["x", ["t", "df"]], fit.table().loc["x", ["t", "df"]], rtol=1e-2)
    assert other.se["x"] * units[0] / size == pytest.approx(fit.se["x"], rel=1e-4)


@pytest.mark.parametrize("sd", [1e5, 1e7])
def test_levels_far_above_the_noise_give_the_analysis_of_variance(sd, objective):
    y, table = balanced(sd=sd)
    fit, within = mp.fit("y ~ (1 | g)", table), y.var(axis=1, ddof=1).mean()
    between = y.mean(axis=1).var(ddof=1)
    expected = within, np.sqrt(between - within / 5), np.sqrt(between / 6)
    assert (fit.dispersion, fit.groups["g"].sd.item(), fit.se.item()) == pytest.approx(expected, rel=1e-4)


def test_a_tiny_noise_beside_a_steep_slope_is_no_exact_fit():
    table = balanced()[1].assign(x=np.random.default_rng(1).normal(size=30))
    steep = mp.fit("y ~ x + (1 | g)", table.assign(y=table.y + 1e9 * table.x))
    assert steep.sigma == pytest.approx(mp.fit("y ~ x + (1 | g)", table).sigma, rel=1e-5)


@pytest.mark.parametrize("is_restricted", [True, False])
def test_a_balanced_trial_has_the_limits_of_a_t_test_on_its_means(is_restricted, objective):
    y, table = balanced(rows=20)
    fit = mp.fit("y ~ treated + (1 | g)", table.assign(treated=table.g % 2), reml=is_restricted)
    test = stats.ttest_ind(y.mean(axis=1)[1::2], y.mean(axis=1)[::2])
    # Maximum likelihood's limits rest on one step towards REML, in which the noise has a small part.
    close = {"rel": 1e-4 if is_restricted else 1e-2}
    assert fit.table().loc["treated", ["df", "p"]].tolist() == pytest.approx([4, test.pvalue], **close)
    assert fit.interval().loc["treated"].tolist() == pytest.approx(list(test.confidence_interval()), **close)


def test_the_noise_has_the_degrees_of_freedom_within_the_levels():
    y, table = balanced(levels=40, rows=2)
    squares = 40 * y.var(axis=1, ddof=1).mean()
    limits = mp.fit("y ~ (1 | g)", table).auxiliary.loc["sigma", ["lower", "upper"]]
    np.testing.assert_allclose(limits, np.sqrt(squares / stats.chi2.ppf([0.975, 0.025], 40)), rtol=1e-6)


def test_eight_schools_have_a_scale_of_0_and_effects_that_are_in_doubt():
    noise = {"precision": SCHOOLS["se"] ** -2.0, "dispersion": 1}
    fit = mp.fit("y ~ (1 | g)", SCHOOLS, **noise)
    assert (fit.groups["g"].sd.item(), fit.params.item()) == pytest.approx((0, 7.6856), abs=1e-4)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(SCHOOLS["y"], fit.params.item(), SCHOOLS["se"]).sum())
    # Gelman and others' posterior has sds of 5 to 8 for the schools, and an upper limit of 20 for the scale.
    assert fit.groups["g"].effects_se.Intercept.between(4, 10).all()
    assert 15 < fit.auxiliary.upper["sd(g)"] < 30
    assert mp.fit("y ~ C(g)", SCHOOLS, prior="auto", **noise).se.between(3, 10).all()


@pytest.mark.parametrize("law", [mp.Gamma(2, 0.5), mp.LogNormal(1, 0.3), mp.Normal(0, 0.5), mp.Gamma(1, 0.2)], ids=repr)
def test_a_prior_on_a_scale_gives_the_posterior_mode(law, objective):
    table = balanced(seed=3)[1].assign(precision=np.linspace(0.5, 2, 30))
    fit = mp.fit("y ~ (1 | g)", table, prior={"sd(g)": law}, precision="precision")
    same = indicators(table.g) @ indicators(table.g).T

    def loss(variances):
        return reml(table.y.to_numpy(), np.ones((30, 1)), variances[0] * same + np.diag(variances[1] / table.precision))

    found = np.array([fit.groups["g"].sd.item() ** 2, fit.dispersion])
    assert left_to_gain(lambda each: loss(each) - law.logpdf(np.sqrt(each[0])), found) < 1e-6
    assert fit.restricted_loglik == pytest.approx(-loss(found), abs=1e-8)


def test_a_stated_prior_beside_groups_is_integrated_out_with_them(objective):
    table = seeded(8).table
    fit = mp.fit("y ~ x + z + (1 | g)", table, prior={"z": mp.Normal(0.3, 0.1)})
    same, z = indicators(table.g) @ indicators(table.g).T, table.z.to_numpy()

    def loss(variances):
        covariance = variances[0] * same + 0.01 * np.outer(z, z) + variances[1] * np.eye(len(z))
        return reml(table.y.to_numpy() - 0.3 * z, table[["one", "x"]].to_numpy(), covariance)

    found = np.array([fit.groups["g"].sd.item() ** 2, fit.dispersion])
    assert left_to_gain(loss, found) < 1e-6
    assert fit.restricted_loglik == pytest.approx(-loss(found), abs=1e-7)


@pytest.mark.parametrize("bars", ["(1 | g) + (1 | h)", "(x | g) + (1 | h) + (1 | k)"])
def test_probes_among_crossed_levels_keep_the_promise(bars, monkeypatch):
    table = crossed(12_000, 500, 250).assign(k=lambda rows: rows.index % 40)
    table["y"] += 0.3 * np.sin(table.g) * table.x + 0.3 * np.sin(table.k)
    monkeypatch.setattr(evidence, "linear_optimum", lambda *_: None)
    monkeypatch.setattr(search, "_is_worth_probes", lambda *_: False)
    exact = mp.fit(f"y ~ x + {bars}", table)
    monkeypatch.setattr(search, "_is_worth_probes", lambda *_: True)
    probed = mp.fit(f"y ~ x + {bars}", table)
    assert np.isnan(probed._refittable.fitted.scales.optimum.trial.value)
    assert probed.restricted_loglik == pytest.approx(exact.restricted_loglik, abs=1e-6)
    np.testing.assert_allclose(probed.se, np.sqrt(np.diag(exact.cov)), rtol=1e-4)


def test_past_a_dense_factor_the_likelihood_and_the_levels_errors_are_as_near_as_the_note_says(monkeypatch):
    table, formula = crossed(12_000, 900, 700), "y ~ x + (1 | g) + (1 | h)"
    exact = mp.fit(formula, table)
    loglik, errors = exact.loglik, [exact.groups[name].effects_se for name in "gh"]
    for module in (search, cholesky):
        monkeypatch.setattr(module, "MOST_DENSE", 300)
    fit = mp.fit(formula, table)
    assert "are estimates" in " ".join(fit.notes)
    assert fit.loglik == pytest.approx(loglik, abs=0.3)
    for name, expected in zip("gh", errors, strict=True):
        np.testing.assert_allclose(fit.groups[name].effects_se, expected, rtol=0.01)


def test_an_effect_that_repeats_another_is_named():
    table = seeded(1).table.assign(twice=lambda rows: 2 * rows.x + 1)
    with pytest.raises(mp.InputError, match="the effect 'twice' is 0 in every row, or a combination"):
        mp.fit("y ~ x + (x + twice | g)", table)
    assert np.isfinite(mp.fit("y ~ x + (x | g)", table).loglik)
