"""`zero=`, `hurdle=` and `scale=` against the reference answers and SciPy's laws, and with the other features."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
from further_oracle import MODELS, Model, slopes
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.optimize import minimize

import maxpost as mp
from maxpost.cli import main
from maxpost.regression.model.strategy import Forced, forcing

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict the prior")
every_model = pytest.mark.parametrize("model", MODELS, ids=str)
ZIP, ZINB = Model("poisson", ("zero",)), Model("negative_binomial", ("zero",))
SCALED = Model("gaussian", ("scale",))
three_models = pytest.mark.parametrize("model", [ZINB, Model("gamma", ("hurdle",)), SCALED], ids=str)


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.parametrize("case", reference.cases("families", "models", lambda case: "zero" in case or "scale" in case))
def test_the_reference_answers(case):
    table, expect, part = reference.table(case), case["expect"], "zero" if "zero" in case else "scale"
    option = "hurdle" if case["family"].startswith("hurdle") else part
    family = case["family"].removeprefix("zero_inflated_").removeprefix("hurdle_")
    fit = mp.fit(case["formula"], table, family=family, offset=case.get("offset"), **{option: case[part]})
    for key, found in (("coef", fit.params), ("se", fit.se)):
        wanted = expect[key] | {f"{part}:{name}": value for name, value in expect[f"{part}_{key}"].items()}
        assert found.to_dict() == pytest.approx(wanted, rel=10 * case["rtol"])
    assert fit.loglik == pytest.approx(expect["loglik"], rel=case["rtol"])
    assert (fit.theta or 0) == pytest.approx(expect.get("theta", 0), rel=10 * case["rtol"])
    assert_allclose(fit.predict(table.iloc[case["rows"]]), expect["fitted"], rtol=10 * case["rtol"])


@every_model
def test_the_fit_is_the_optimum_of_scipys_likelihood_and_has_its_curvature(model):
    table = model.rows()
    values = model.values(fit := model.fit(table, cov="HC0"))

    def scores(at):
        return slopes(lambda moved: model.logliks(moved, table), at)

    assert fit.loglik == pytest.approx(model.logliks(values, table).sum(), abs=1e-8)
    assert fit.aic == pytest.approx(2 * len(values) - 2 * fit.loglik)
    by_row, bread = scores(values), np.linalg.inv(-slopes(lambda at: scores(at).sum(axis=1), values))
    assert by_row.sum(axis=1) @ bread @ by_row.sum(axis=1) < 1e-9
    shown = slice(len(fit.params))
    assert_allclose(model.fit(table).se, np.sqrt(bread.diagonal())[shown], rtol=1e-5)
    assert_allclose(fit.se, np.sqrt(np.square(bread @ by_row).sum(axis=1))[shown], rtol=1e-5)


@every_model
def test_predictions_are_those_of_scipys_law_also_once_saved(model, tmp_path):
    model.fit(model.rows()).save(tmp_path / "fit.json")
    fit, new = mp.load(tmp_path / "fit.json"), model.rows(20, seed=1)
    values, trials = model.values(fit), new.trials if model.family == "binomial" else 1
    (law, chance), share = model.law(values, new), model.share(values, new)
    assert_allclose(fit.predict(new), share * law.mean() / trials)
    assert fit.score(new) == pytest.approx(
        (stats.binom.logpmf(new.y, trials, 0.5).sum() + np.log(2) * trials.sum() - model.logliks(values, new).sum())
        / trials.sum()
        if model.family == "binomial"
        else -model.logliks(values, new).mean()
    )
    limits = fit.predict_interval(new)
    assert ((limits.lower < limits.estimate) & (limits.estimate < limits.upper)).all()
    if model.has_zero_part:
        assert_allclose(fit.predict(new, kind="zero"), chance)
        assert_allclose(fit.predict(new, kind="base"), law.mean() / trials)
    if "scale" in model.parts:
        assert_allclose(fit.predict(new, kind="scale"), np.exp(values[-2] + values[-1] * new.z))
    if model.family != "binomial":
        is_zero = (share * law.sf(0) <= 0.3) & model.has_zero_part
        assert_allclose(fit.quantile(new, 0.7).estimate, np.where(is_zero, 0, law.isf(0.3 / share)), rtol=1e-7)
        assert_allclose(fit.survival(new, 0.6).estimate, share * law.sf(0.6), rtol=1e-7)


def test_tweedies_dispersion_by_level_is_each_levels_own_fit():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.repeat(["a", "b"], 60), "y": rng.gamma(2.0 * rng.poisson(np.repeat([1, 4], 60)))})
    fit = mp.fit("y ~ g", table, family="tweedie", power=1.4, scale="~ g")
    apart = (mp.fit("y ~ 1", rows, family="tweedie", power=1.4).loglik for _, rows in table.groupby("g"))
    assert fit.loglik == pytest.approx(sum(apart), abs=1e-6)


@settings(max_examples=12)
@given(st.sampled_from(MODELS), st.integers(0, 3), st.integers(-6, 6))
def test_weights_are_repeats_and_neither_order_nor_units_matter(model, seed, power):
    table = model.rows(seed=seed)
    repeated = table.loc[table.index.repeat(table.w)].sample(frac=1, random_state=0)
    weighted, plain = model.fit(table, weights="w"), model.fit(repeated.assign(z=repeated.z * 10.0**power))
    units = np.where(weighted.params.index.str.endswith(":z"), 10.0**power, 1)[:, None]
    columns = ["estimate", "se", "lower", "upper"]
    assert_allclose(plain.table()[columns] * units, weighted.table()[columns], rtol=1e-5, atol=1e-7)
    assert plain.loglik == pytest.approx(weighted.loglik, abs=1e-7)


@three_models
def test_every_container_and_strategy_gives_the_same_fit(model, tmp_path):
    table = model.rows(600)
    table.to_csv(tmp_path / "rows.csv", index=False)
    wanted, X = model.fit(table, "y ~ x + z"), table[["x", "z"]]
    by_place = model.options | {model.parts[0]: "~ x1"}
    fits = [model.fit(each, "y ~ x + z") for each in (tmp_path / "rows.csv", dd.from_pandas(table, 2))]
    fits += [mp.fit(each, table.y, **by_place) for each in (X.to_numpy(), sparse.csr_array(X))]
    fits.append(mp.fit(X, table.y, **model.options))
    for forced in (Forced(sample=0.5, preconditioned=True), Forced(sample=0.5, streamed=True)):
        with forcing(forced):
            fits.append(model.fit(table, "y ~ x + z"))
    for fit in fits:  # 1e-6 nats is a thousandth of an error
        assert_allclose((fit.params.to_numpy() - wanted.params) / wanted.se, 0, atol=2e-3)
        assert_allclose(fit.se, wanted.se, rtol=2e-3)


def test_a_gap_in_a_further_formulas_column_drops_the_row_and_an_offset_moves_only_the_mean():
    table = ZINB.rows()
    gaps = table.assign(z=table.z.where(table.index >= 7))
    fit, wanted = ZINB.fit(gaps, offset=np.log(3)), ZINB.fit(table[7:])
    assert fit.dropped == 7
    assert_allclose(fit.params, wanted.params - [np.log(3), 0, 0, 0], rtol=1e-7)
    assert np.isnan(fit.predict(gaps[5:9], offset=0.0)).tolist() == [True, True, False, False]


@three_models
@pytest.mark.parametrize("prior", [mp.Normal(0.2, 0.1), mp.Laplace(0, 0.2), mp.StudentT(3, 0, 0.3)], ids=repr)
def test_a_prior_covers_the_slopes_of_every_formula(model, prior):
    table = model.rows()
    values = model.values(model.fit(table, prior=prior))
    pull = slopes(lambda at: model.logliks(at, table).sum() + prior.logpdf(at[[1, 3]]).sum(), values, 1e-5)
    assert_allclose(pull, 0, atol=1e-4)


def test_a_prior_by_name_covers_that_coefficient_alone():
    table = ZIP.rows()
    values = ZIP.values(ZIP.fit(table, prior={"zero:Intercept": mp.Normal(1, 0.1)}))
    pull = slopes(lambda at: ZIP.logliks(at, table).sum(), values)
    assert_allclose(pull, [0, 0, (values[2] - 1) / 0.01, 0], atol=1e-4)


@pytest.mark.parametrize("model", [ZIP, Model("poisson", ("hurdle",)), Model("binomial", ("zero",))], ids=str)
def test_jeffreys_prior_has_the_information_summed_over_all_counts(model):
    table = model.rows(25)
    every = table.loc[table.index.repeat(45)].assign(y=np.tile(np.arange(45), len(table)))
    every = every[every.y <= every.trials] if model.family == "binomial" else every

    def objective(values):
        scores = slopes(lambda at: model.logliks(at, every), values)
        information = scores * np.exp(model.logliks(values, every)) @ scores.T
        return model.logliks(values, table).sum() + np.linalg.slogdet(information)[1] / 2

    assert_allclose(slopes(objective, model.values(model.fit(table, prior="jeffreys"))), 0, atol=1e-4)


def test_jeffreys_prior_on_a_normal_law_with_a_scale():
    """It is 1/sigma for each of the mean's coefficients."""
    table = SCALED.rows(30)
    fit, plain = SCALED.fit(table, scale="~ 1", prior="jeffreys"), mp.fit("y ~ x", table)
    assert np.exp(2 * fit.params["scale:Intercept"]) == pytest.approx(plain.dispersion * 28 / 32)


@three_models
def test_a_path_is_the_fits_at_its_scales(model):
    table = model.rows()
    path = mp.path("y ~ x + g", table, steps=4, **model.options)
    for scale, row in zip(path.scales, path.params.to_numpy(), strict=True):
        fit = model.fit(table, "y ~ x + g", prior=mp.Laplace(0, scale), theta=path.theta)
        assert_allclose(row, fit.params, atol=1e-5)


@three_models
def test_automatic_priors_and_smooths_predict_better_than_a_line_with_idle_columns(model):
    rng, part = np.random.default_rng(9), model.parts[0]
    rows = model.rows(2400).assign(**{f"n{each}": rng.normal(size=2400) for each in range(12)})
    table, new, idle = rows[:200], rows[200:], " + ".join(rows.columns[-12:])
    flat, auto = (model.fit(table, f"y ~ x + {idle}", **{part: f"~ z + {idle}"}, prior=each) for each in (None, "auto"))
    assert auto.score(new) < flat.score(new)
    bent = rows.assign(z=np.cbrt(rows.z))
    line, curve = (model.fit(bent[:800], **{part: each}) for each in ("~ z", "~ s(z)"))
    assert curve.score(bent[800:]) < line.score(bent[800:])
    assert curve.smooths.index.tolist() == [f"{'scale' if part == 'scale' else 'zero'}:s(z)"]


def test_a_hurdle_is_a_logistic_fit_beside_a_fit_of_the_other_rows():
    model = Model("gamma", ("hurdle",))
    table = model.rows()
    fit, zeros = model.fit(table), mp.fit("I(y == 0) ~ z", table)
    amounts = mp.fit("y ~ x", table[table.y > 0], family="gamma")
    assert_allclose(fit.params, np.r_[amounts.params, zeros.params], rtol=1e-7)
    assert fit.loglik == pytest.approx(amounts.loglik + zeros.loglik)


def test_compare_ranks_the_accounts_of_the_zeros():
    table = ZINB.rows(600)
    fits = {"inflated": ZINB.fit(table), "hurdle": ZINB.fit(table, zero=None, hurdle="~ 1")}
    ranked = mp.compare(fits | {"plain": ZINB.fit(table, zero=None)})
    assert ranked.index[0] == "inflated"
    assert ranked.effective_parameters.round().to_dict() == {"inflated": 5, "hurdle": 4, "plain": 3}


@pytest.mark.parametrize("seed", range(4))
def test_no_start_of_a_general_optimiser_ends_higher(seed):
    table = ZINB.rows(80, seed)
    with np.errstate(all="ignore"):
        ends = (
            minimize(lambda at: -ZINB.logliks(at, table).sum(), [0.5, 0, logit, 0, 0], options={"maxiter": 25}).fun
            for logit in (-3, 0.5)
        )
        assert ZINB.fit(table).loglik >= -min(ends) - 1e-6


def test_overdispersion_is_seen_beside_a_zero_part_and_many_zeros_are_offered_one():
    table = ZINB.rows()
    for part in ("zero", "hurdle"):
        with pytest.warns(mp.FitWarning, match="overdispersed.*family='negative_binomial'"):
            mp.fit("y ~ x", table, family="poisson", **{part: "~ z"})
    table = ZIP.rows()
    with pytest.warns(mp.FitWarning, match=rf"{(table.y == 0).sum()} rows are 0 where .* zero='~ 1'"):
        mp.fit("y ~ x", table, family="poisson")
    assert not ZIP.fit(table, zero="~ 1").notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zero": "~ z", "hurdle": "~ z", "family": "poisson"}, "two accounts of the same zeros"),
        ({"zero": "~ z"}, "needs a law for counts"),
        ({"zero": "z", "family": "poisson"}, "takes a formula without a left side"),
        ({"zero": "y ~ z", "family": "poisson"}, "takes a formula without a left side"),
        ({"zero": "~ q", "family": "poisson"}, "'q'"),
        ({"zero": "~ 0", "family": "poisson"}, "no coefficients"),
        ({"zero": "~ z", "family": "gamma"}, "hurdle="),
        ({"zero": "~ z", "family": "lognormal"}, "hurdle="),
        ({"zero": "~ z", "family": "quasipoisson"}, "likelihood"),
        ({"scale": "~ z", "family": "quasipoisson"}, "likelihood"),
        ({"scale": "~ z", "family": "softmax"}, "count or an amount"),
        ({"scale": "~ z", "family": "ordinal"}, "count or an amount"),
        ({"scale": "~ z", "family": "poisson"}, "negative_binomial"),
        ({"scale": "~ z", "family": "negative_binomial", "theta": 2}, "cannot be stated"),
        ({"scale": "~ z", "dispersion": 2}, "Leave it out"),
        ({"hurdle": "~ z", "family": "weibull", "event": "event"}, "takes no event="),
    ],
    ids=str,
)
def test_a_pairing_without_a_meaning_is_refused(options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit("y ~ x", ZIP.rows(60), **options)


def test_a_zero_part_needs_rows_of_several_trials():
    table = ZIP.rows(60).assign(y=lambda t: 1 * (t.y > 0))
    for part in ("zero", "hurdle"):
        with pytest.raises(mp.InputError, match="trials="):
            mp.fit("y ~ x", table, family="binomial", **{part: "~ z"})


def test_the_command_line_fits_and_predicts_a_part(tmp_path, capsys):
    table, rows, model = ZINB.rows(), str(tmp_path / "rows.csv"), str(tmp_path / "fit.json")
    table.to_csv(rows, index=False)
    flags = ["--family", "negative_binomial", "--zero", "~ z", "--scale", "~ 1", "--save", model]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", rows, "y ~ x", *flags])
    assert "zero:z" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        main(["predict", model, rows, "--kind", "zero", "--output", str(tmp_path / "zeros.csv")])
    found = pd.read_csv(tmp_path / "zeros.csv").filter(like="estimate").iloc[:, 0]
    assert_allclose(found, ZINB.fit(table).predict(table, kind="zero"), rtol=1e-5)


def test_a_constant_scale_has_about_the_limits_of_least_squares():
    table = SCALED.rows(15)
    limits, exact = SCALED.fit(table, scale="~ 1").interval(), mp.fit("y ~ x", table)
    assert_allclose(limits[:2], exact.interval(), rtol=1e-6)
    assert_allclose(np.exp(limits.iloc[2]), exact.auxiliary.loc["sigma", ["lower", "upper"]], rtol=0.1)


@pytest.mark.parametrize("zero", ["~ z", "~ z + g"])
def test_a_pooled_category_without_effect_leaves_the_other_estimates(zero):
    table = ZINB.rows()
    pooled = dict.fromkeys(["g", "zero:g"] if "g" in zero else ["g"], "auto")
    fit, plain = ZINB.fit(table, "y ~ x + g", zero=zero, prior=pooled | {"x": mp.Normal(0, 10)}), ZINB.fit(table)
    assert_allclose(fit.prior_effect().mle[["x", "zero:z"]], plain.params[["x", "zero:z"]], atol=0.05)
    assert "zero:z" in fit.summary()
