"""The marginal likelihood: its gradient, its optimum, and the errors of the scales."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import assume, given
from hypothesis import strategies as st
from marginal_oracle import differences, indicators, laplace, left_to_gain, reml
from oracle import settings, with_ones
from scipy import stats

import maxpost as mp
from maxpost.regression.hyper import automatic, evidence, scoring, search
from maxpost.regression.hyper.marginal import Evaluation
from maxpost.regression.model.strategy import Forced, Strategy, forcing
from maxpost.regression.solve.descent import walk

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict", "ignore:.*more spread")
BOTH = {"g": "auto", "h": "auto"}
MODELS = [
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("binomial", "cloglog"),
    ("poisson", "log"),
    ("negative_binomial", "log"),
    ("gamma", "log"),
    ("tweedie", "log"),
]


def crossed(family="gaussian", n=160, levels=(20, 6), sds=(0.8, 0.5), seed=0):
    rng = np.random.default_rng(seed)
    (g, h), x = (rng.integers(0, count, n) for count in levels), rng.normal(size=n)
    eta = 0.5 * x + rng.normal(0, sds[0], levels[0])[g] + rng.normal(0, sds[1], levels[1])[h]
    y = {
        "gaussian": lambda: eta + rng.normal(size=n),
        "binomial": lambda: rng.logistic(size=n) < eta,
        "softmax": lambda: np.digitize(eta + rng.logistic(size=n), [-0.7, 0.7]),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(rng.gamma(1.5, np.exp(1 + eta) / 1.5)),
        "gamma": lambda: rng.gamma(4, np.exp(eta) / 4),
        "tweedie": lambda: rng.gamma(1.5 * rng.poisson(np.exp(0.6 * eta)), np.exp(0.4 * eta) / 1.5),
    }[family]()
    return pd.DataFrame({"y": y * 1, "x": x, "g": pd.Categorical(g), "h": pd.Categorical(h)})


def variances(fit):
    return np.array([fit.prior[term].sd ** 2 for term in "gh"])


def covariance(table, g, h, noise):
    first, second = indicators(table.g), indicators(table.h)
    return g * first @ first.T + h * second @ second.T + noise * np.eye(len(table))


@pytest.fixture
def searches(monkeypatch):
    """Each evaluation that a fit makes on its rows, with the evidence over all coefficients as its objective."""
    made = []

    class Noted(Evaluation):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            made.append(self)

    monkeypatch.setattr(search, "Evaluation", Noted)
    monkeypatch.setattr(evidence, "linear_optimum", lambda *_: None)
    monkeypatch.setattr(automatic, "fit_integrated", lambda *_: "")
    return made


def assert_exact_gradient(last):
    def at(logs):
        posterior = last.marginal.posterior(last.solution.posterior, logs)
        return Evaluation(last.marginal, logs, walk(posterior, last.solution.beta, posterior.observed_form))

    logs, step = last.logs + np.linspace(0.7, -0.5, len(last.logs)), 1e-3
    slopes = [(at(logs + step * axis).value - at(logs - step * axis).value) / (2 * step) for axis in np.eye(len(logs))]
    # The differences themselves err by a third derivative, of up to 100, times step² / 6.
    np.testing.assert_allclose(at(logs).gradient, slopes, atol=2e-5)
    assert np.abs(slopes).max() > 0.1


@pytest.mark.parametrize("kind", ["dense", "blocked"])
@pytest.mark.parametrize(("family", "link"), [("gaussian", "identity"), ("softmax", "log"), *MODELS])
def test_the_gradient_agrees_with_differences(family, link, kind, searches):
    known = {"dispersion": 0.5} if family in ("gamma", "tweedie") else {}
    table = crossed(family).assign(x=lambda table: table.x + 50, w=np.arange(160) % 3)
    prior = BOTH | {"x": mp.Normal(0.2, 0.3)}
    with forcing(Forced(kind)):
        mp.fit("y ~ x + g + h", table, prior=prior, weights="w", **settings(family, link), **known)
        assert_exact_gradient(searches[-1])


@pytest.mark.parametrize("family", ["gaussian", "poisson", "softmax"])
def test_the_gradient_beside_a_heavy_tailed_prior_and_under_summed_matrices(family, searches):
    tensor = [np.kron(differences(5, 2), np.eye(4)), np.kron(np.eye(5), differences(4, 1))]
    prior = {"g": mp.PenaltyMatrix(tensor), "h": "auto", "x": mp.StudentT(3, 0, 0.2)}
    known = {"dispersion": 1} if family == "gaussian" else {}
    mp.fit("y ~ x + g + h", crossed(family, 300), family=family, prior=prior, **known)
    assert_exact_gradient(searches[-1])


def test_the_gradient_of_a_users_family_with_two_parameters(searches):
    class Weibull(mp.Family):
        parameters = {"scale": "log", "shape": "log"}  # noqa: RUF012

        def log_probability(self, y, scale, shape):
            return np.log(shape / y) + shape * np.log(y / scale) - (y / scale) ** shape

    fit = mp.fit("y ~ x + g + h", crossed("gamma"), family=Weibull(), prior=BOTH)
    assert_exact_gradient(searches[-1])
    assert fit.auxiliary.se.notna().all()


@given(st.integers(0, 10**6), st.integers(2, 15), st.integers(2, 8), st.sampled_from([0, 0.2, 1, 30]))
def test_a_gaussian_fit_is_at_the_greatest_restricted_likelihood(seed, first, second, sd):
    table = crossed(n=45, levels=(first, second), sds=(sd, 0.4), seed=seed)
    fit = mp.fit("y ~ x + g + h", table, prior=BOTH)

    def objective(each):
        return reml(table.y.to_numpy(), with_ones(table.x), covariance(table, *each))

    assert left_to_gain(objective, np.r_[variances(fit), fit.dispersion]) < 1e-6


@pytest.mark.parametrize(("family", "link"), [*MODELS, ("softmax", "log")])
def test_other_families_are_at_the_greatest_laplace_approximation(family, link, searches):
    table = crossed(family)
    fit = mp.fit("y ~ x + g + h", table, prior=BOTH, **settings(family, link))
    design, classes = (
        np.c_[with_ones(table.x), indicators(table.g), indicators(table.h)],
        3 if family == "softmax" else 1,
    )
    held = {"dispersion": fit.dispersion, "theta": fit.theta}

    def objective(each):
        own = np.r_[0, 0, np.repeat(1 / each, [20, 6])]
        # No likelihood sees the classes' common shift, so a prior on that of the flat columns changes nothing.
        precision = np.kron(np.eye(classes), np.diag(own)) + np.kron(np.ones((classes,) * 2), np.diag(own == 0)) * (
            classes > 1
        )
        value = laplace(family, link, design, table.y.to_numpy(), precision, fit.params.to_numpy(), **held)
        return value + classes * np.log(each) @ [20, 6] / 2

    assert left_to_gain(objective, variances(fit)) < 1e-6


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_evidence_is_what_is_maximised(link, searches):
    table = crossed("binomial")
    fit = mp.fit("y ~ g", table, link=link, prior="auto")
    for factor in (0.998, 1.002):
        near = type(fit.prior["g"])(0, factor * fit.prior["g"].sd)
        assert mp.fit("y ~ g", table, link=link, prior={"g": near}).log_evidence < fit.log_evidence


def is_scalar_reml(case):
    return case["family"] == "gaussian" and "correlation" not in case["expect"]


@pytest.mark.parametrize("case", reference.cases("mixed", "models", is_scalar_reml))
def test_lme4s_answers(case):
    table, expect = reference.table(case), case["expect"]
    terms = {}
    for group, effects in expect["sd"].items():
        table[name := group.replace(":", "_")] = table[group.split(":")].astype(str).agg("/".join, axis=1)
        terms |= {name if effect == "Intercept" else f"{effect}:{name}": sd for effect, sd in effects.items()}
    formula = " + ".join([re.split(r" \+ \(", case["formula"])[0], *terms])
    fit = mp.fit(formula, table, prior=dict.fromkeys(terms, "auto"))
    close = {"rel": case["rtol"], "abs": case["rtol"] * case.get("singular", 0)}
    assert {term: fit.auxiliary.estimate[f"sd({term})"] for term in terms} == pytest.approx(terms, **close)
    assert np.sqrt(fit.dispersion) == pytest.approx(expect["sigma"], **close)
    assert fit.params[list(expect["coef"])].to_dict() == pytest.approx(expect["coef"], **close)
    assert fit.se[list(expect["se"])].to_dict() == pytest.approx(expect["se"], **close)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "softmax", "gamma"])
def test_weights_units_order_and_container_change_no_scale(family, tmp_path):
    table = crossed(family).assign(w=np.arange(160) % 4).astype({"g": str, "h": str})
    table[["g", "h"]] = "level " + table[["g", "h"]]
    copies = table.loc[table.index.repeat(table.w)].sample(frac=1, random_state=0).assign(x=lambda rows: 1e6 * rows.x)
    table.to_parquet(tmp_path / "rows.parquet")
    options = {"family": family, "prior": BOTH}
    expected = mp.fit("y ~ x + g + h", copies, **options).auxiliary.loc[["sd(g)", "sd(h)"]]
    for rows, forced in [
        (table, None),
        (dd.from_pandas(table, 3), None),
        (tmp_path / "rows.parquet", Forced(streamed=True)),
    ]:
        with forcing(forced):
            found = mp.fit("y ~ x + g + h", rows, weights="w", **options).auxiliary
        # 1e-10 nats are this share of a scale that rests on six levels.
        np.testing.assert_allclose(found.loc[expected.index], expected, rtol=2e-5)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
def test_few_evaluations_are_enough(family, searches):
    mp.fit("y ~ x + g + h", crossed(family, 20_000, (1500, 40)), family=family, prior=BOTH, cov=None)
    assert len(searches) <= 6


@pytest.mark.parametrize("family", ["gaussian", "binomial", "softmax"])
def test_probes_come_near_the_exact_scales_in_any_order(family, monkeypatch, searches):
    table = crossed(family, 3000, (150, 60))
    exact = mp.fit("y ~ x + g + h", table, family=family, prior=BOTH, cov=None).auxiliary.loc[["sd(g)", "sd(h)"]]
    monkeypatch.setattr(Strategy, "exact_form", lambda self, penalty: self.form(penalty)._replace(observed=False))
    renamed = table.sample(frac=1, random_state=0).assign(g=lambda rows: pd.Categorical(rows.g.astype(int) * 37 % 150))
    with forcing(Forced("product")):
        first, second = (
            mp.fit("y ~ x + g + h", rows, family=family, prior=BOTH, cov=None).auxiliary.estimate[exact.index]
            for rows in (table, renamed)
        )
    assert np.isnan(searches[-1].value)
    # A probe is a draw from the prior, so eight of them err by less than an eighth of the scale's own variance.
    assert (np.abs(first - exact.estimate) < exact.se / np.sqrt(8)).all()
    np.testing.assert_allclose(first, second, rtol=1e-5)


def test_a_search_that_runs_out_raises(monkeypatch):
    monkeypatch.setattr(scoring, "_MAX_STEPS", 2)
    with pytest.raises(mp.ConvergenceError, match=r"not reached in 'sd\(g\)', 'sd\(h\)'.*State these scales"):
        mp.fit("y ~ x + g + h", crossed(), prior=BOTH)


def test_levels_that_separate_the_outcomes_get_a_finite_scale_and_a_note():
    fit = mp.fit("y ~ g", {"g": list("ab") * 40, "y": [0, 1] * 40}, prior="auto")
    assert 0.99 < fit.predict({"g": ["b"]})[0] < 1 - 1e-4
    assert any("rises without limit with 'sd(g)'" in note for note in fit.notes)
    assert fit.auxiliary.loc["sd(g)"].drop("estimate").isna().all()


@given(st.integers(0, 10**6), st.sampled_from(["gaussian", "binomial", "poisson", "softmax"]), st.booleans())
def test_tiny_and_degenerate_models_get_an_answer(seed, family, is_summed):
    rng = np.random.default_rng(seed)
    table = crossed(family, rng.choice([20, 60]), rng.choice([2, 5, 40], 2), rng.choice([0, 0.3, 2], 2), seed)
    size = table.g.nunique()
    prior = {"*": "auto"} | ({"g": mp.PenaltyMatrix([differences(size, 1), np.eye(size)])} if is_summed else {})
    assume(table.y.nunique() > 1)
    assert np.isfinite(mp.fit("y ~ x + g + h", table, family=family, prior=prior).params).all()


def test_the_limits_of_a_scale_are_exact_in_a_balanced_design():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(8, 5)) + rng.normal(size=(8, 1))
    found = mp.fit("y ~ C(g)", {"g": np.repeat(range(8), 5), "y": y.ravel()}, prior="auto", dispersion=1).auxiliary
    total = y.mean(axis=1).var(ddof=1)
    sd, limits = np.sqrt(total - 1 / 5), np.sqrt(7 * total / stats.chi2.ppf([0.975, 0.025], 7) - 1 / 5)
    np.testing.assert_allclose(found.loc["sd(C(g))"], [sd, total * np.sqrt(2 / 7) / (2 * sd), *limits], rtol=1e-7)


def test_the_error_of_a_scale_among_binary_rows_is_that_of_the_evidence(searches):
    table = crossed("binomial", 300, (60, 1), (1.2, 0))
    sd, se, *_ = mp.fit("y ~ g", table, prior="auto").auxiliary.loc["sd(g)"]
    design = with_ones(indicators(table.g))
    size = design.shape[1] - 1

    def objective(each):
        precision = np.diag(np.r_[0, np.full(size, each**-2)])
        return laplace("binomial", "logit", design, table.y.to_numpy(), precision) + size * np.log(each)

    bend = (objective(sd + 0.01) - 2 * objective(sd) + objective(sd - 0.01)) / 0.01**2
    assert se == pytest.approx(bend**-0.5, rel=2e-3)


@pytest.mark.parametrize("response", ["0 * x", "3 + 0 * x", "x", "x + g.cat.codes % 3"])
def test_a_fit_without_residuals_is_exact(response):
    table = crossed()
    table["y"] = table.eval(response, engine="python")
    fit = mp.fit("y ~ x + g", table, family="gaussian", prior={"g": "auto"})
    assert fit.dispersion == 0
    np.testing.assert_allclose(fit.predict(table), table.y, atol=1e-6)


def test_weights_that_leave_no_rows_are_named():
    with pytest.raises(mp.InputError, match="weights sum to 1,"):
        mp.fit("y ~ x + g", crossed(), prior={"g": "auto"}, weights=np.full(160, 1 / 160))


def test_a_scale_of_0_is_an_answer():
    y = np.random.default_rng(0).normal(size=(8, 5))
    y -= 0.7 * y.mean(axis=1, keepdims=True)
    fit = mp.fit("y ~ C(g)", {"g": np.repeat(range(8), 5), "y": y.ravel()}, prior="auto")
    estimate, se, lower, upper = fit.auxiliary.loc["sd(C(g))"]
    assert (estimate, lower, np.isnan(se), 0.3 < upper < 2) == (0, 0, True, True)
    assert fit.dispersion == pytest.approx(y.var(ddof=1))
    assert "is exactly 0" in " ".join(str(fit.summary()).split())


def test_scales_that_the_data_cannot_tell_apart_have_no_errors():
    table = crossed().assign(h=lambda rows: rows.g)
    alone = mp.fit("y ~ x + g", table, prior={"g": "auto"})
    twice = mp.fit("y ~ x + g + h", table, prior=BOTH)
    assert variances(twice).sum() == pytest.approx(alone.prior["g"].sd ** 2)
    assert twice.auxiliary.se[["sd(g)", "sd(h)"]].isna().all()
    beside_flat = mp.fit("y ~ x + g + h", table, prior={"g": "auto"})
    assert beside_flat.auxiliary.loc["sd(g)"].drop("estimate").isna().all()
    np.testing.assert_allclose(beside_flat.se["h[T.3]"], mp.fit("y ~ x + h", table).se["h[T.3]"])


@pytest.mark.parametrize("seed", range(6))
def test_a_stated_lasso_beside_a_learned_scale(seed):
    table = crossed(seed=seed)
    table[[f"z{each}" for each in range(30)]] = np.random.default_rng(seed + 10).normal(size=(160, 30))
    fit = mp.fit("y ~ . - h", table, prior={"g": "auto", "*": mp.Laplace(0, 0.06)})
    plain = mp.fit("y ~ x + g", table, prior={"g": "auto"}).auxiliary.loc["sd(g)"]
    assert abs(fit.prior["g"].sd - plain.estimate) < plain.se / 2
    np.testing.assert_allclose(mp.fit("y ~ . - h", table, prior=fit.prior).params, fit.params, atol=1e-7)


@pytest.mark.parametrize(("seed", "family"), [(94, "poisson"), (140, "gaussian"), (335, "softmax"), (541, "binomial")])
def test_summed_matrices_whose_search_once_ran_off_or_went_round(seed, family):
    rng = np.random.default_rng(seed)
    table = crossed(family, rng.choice([20, 60]), rng.choice([2, 5, 40], 2), rng.choice([0, 0.3, 2], 2), seed)
    size = table.g.nunique()
    prior = {"*": "auto", "g": mp.PenaltyMatrix([differences(size, 1), np.eye(size)])}
    assert np.isfinite(mp.fit("y ~ x + g + h", table, family=family, prior=prior).params).all()
