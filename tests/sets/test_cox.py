"""Cox regression against R's survival package, and against its definition."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import cases, table
from scipy import sparse
from scipy.optimize import minimize
from sets_oracle import FORMULA, columns, cox, efron, gap, lifetimes

import maxpost as mp
from maxpost.regression.model.strategy import Forced, forcing

ROLES = {"entry": "entry", "strata": "site", "offset": "o"}
DATA = lifetimes()


@pytest.mark.parametrize("case", cases("families", "models", lambda case: case["family"] == "cox"))
def test_every_entry_of_the_reference(case):
    data, expect, rtol = table(case), case["expect"], case["rtol"]
    options = {role: case[role] for role in ("entry", "strata") if role in case}
    fit = cox(data, "time" + case["formula"], **options)
    assert fit.params.to_dict() == pytest.approx(expect["coef"], rel=rtol)
    assert fit.se.to_dict() == pytest.approx(expect["se"], rel=rtol)
    assert [fit.loglik, fit.concordance] == pytest.approx([expect["loglik"], expect["concordance"]], rel=rtol)
    curves = fit.survival(pd.DataFrame(case["new"]), case["times"])
    assert list(curves.estimate) == pytest.approx(np.ravel(expect["survival"]), rel=rtol)
    if "cluster" in case:
        clustered = cox(data, "time" + case["formula"], cluster=case["cluster"], **options)
        assert clustered.se.to_dict() == pytest.approx(expect["se_cluster"], rel=rtol)


def test_weights_are_the_repeated_rows_of_coxph():
    """survival 3.5's answers, to nine digits. Its clustered errors lack the factor G/(G − 1)."""
    fit, robust, clustered = (
        cox(DATA, weights="w", **ROLES, **errors) for errors in ({}, {"cov": "HC0"}, {"cluster": "c"})
    )
    found = [fit.params, fit.se, robust.se, clustered.se * np.sqrt(23 / 24), fit.proportional_hazards.statistic]
    expected = [
        [0.751546029, 0.0225396866, 0.133156514, 0.29625453],
        [0.0955030531, 0.00900392314, 0.205203587, 0.206246289],
        [0.0920428219, 0.00853416476, 0.201698222, 0.193470512],
        [0.133759273, 0.0107112072, 0.217804484, 0.348585459],
        [4.38674934, 0.0101476175, 0.906505513, 6.87121871],
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-7)
    assert list(fit.proportional_hazards.df) == [1, 1, 2, 4]
    assert fit.concordance == pytest.approx(0.652934253, rel=1e-8)


def _everything(fit, new):
    errors = fit.interval().to_numpy().ravel()
    curves = fit.survival(new, [2, 6]).to_numpy().ravel(), fit.quantile(new, 0.4).to_numpy().ravel()
    tests = fit.proportional_hazards.statistic
    return np.r_[fit.params, errors, fit.loglik, fit.baseline_cross_entropy, fit.concordance, tests, *curves]


@pytest.mark.parametrize("errors", [{}, {"cov": "robust"}, {"cluster": "c"}, {"prior": "jeffreys"}], ids=str)
def test_weights_equal_repeats_in_any_order_in_every_output(errors):
    data = DATA.assign(w=DATA.w - 1)
    repeated = data.loc[data.index.repeat(data.w)].sample(frac=1, random_state=0)
    fits = cox(data, weights="w", **ROLES, **errors), cox(repeated, **ROLES, **errors)
    np.testing.assert_allclose(*(_everything(fit, DATA[:3]) for fit in fits), rtol=1e-6)


@given(st.integers(0, 10**6), st.sets(st.sampled_from(list(ROLES))), st.floats(-6, 6), st.floats(-1e6, 1e6))
def test_the_optimum_and_its_errors_are_the_definitions_in_any_units(seed, roles, power, shift):
    data, options = lifetimes(seed, 70), {role: ROLES[role] for role in roles}
    fit = cox(data.assign(z=(data.z + shift) * 10**power, time=data.time / 7, entry=data.entry / 7), **options)
    units = np.array([1, 10**power, 1, 1])
    loss, gradient, hessian = efron(columns(data), data, fit.params.to_numpy() * units, **options)
    assert gap(gradient, hessian) < 1e-12
    assert fit.loglik == pytest.approx(-loss, rel=1e-10)
    np.testing.assert_allclose(fit.se * units, np.sqrt(np.linalg.inv(hessian).diagonal()), rtol=1e-6)


def test_large_ties_are_summed_exactly():
    """Each copy has a term of its own in the definition, and a few nodes stand for hundreds here."""
    data = DATA[:14].assign(time=np.arange(14) % 3, w=[1, 30, 333, 7, 100, 2, 64] * 2)
    fit, repeated = cox(data, "time ~ x", weights="w"), data.loc[data.index.repeat(data.w)]
    loss, gradient, hessian = efron(repeated.x, repeated, fit.params.to_numpy())
    assert [fit.loglik, fit.se.x] == pytest.approx([-loss, hessian[0, 0] ** -0.5], rel=1e-10)
    assert gap(gradient, hessian) < 1e-12
    assert np.isfinite(cox(data.assign(w=data.w * 1e9), "time ~ x", weights="w").se.x)


def test_splitting_the_rows_changes_nothing_but_their_number():
    long = DATA[DATA.time - DATA.entry > 2]
    pieces = pd.concat(
        [DATA.drop(long.index), long.assign(time=long.entry + 2, event=False), long.assign(entry=long.entry + 2)]
    )
    fits = [cox(data.assign(person=data.index), entry="entry", cluster="person") for data in (DATA, pieces)]
    found = [np.r_[fit.params, fit.se, fit.loglik, fit.concordance, fit.proportional_hazards.p] for fit in fits]
    np.testing.assert_allclose(*found, rtol=1e-8)


@given(st.integers(0, 10**6), st.booleans())
def test_concordance_counts_every_pair(seed, is_tied):
    data = lifetimes(seed, 60)
    data = data.assign(x=data.x.round() if is_tied else data.x)
    fit = cox(data, "time ~ x", entry="entry", strata="site", weights="w")
    first, second = (data.iloc[each.ravel()].reset_index() for each in np.indices((60, 60)))
    outlasts = (second.time > first.time) | ((second.time == first.time) & ~second.event)
    pairs = first.event * outlasts * (second.entry < first.time) * (first.site == second.site) * first.w * second.w
    assert fit.concordance == pytest.approx(
        np.average(np.sign(fit.params.x * (first.x - second.x)), weights=pairs) / 2 + 0.5
    )


@pytest.mark.parametrize(
    "forced",
    [
        Forced(),
        Forced(preconditioned=True),
        Forced(preconditioned=True, sample=0.5),
        Forced("product"),
        Forced(screened=True),
        Forced(screened=True, swept=True),
        Forced(streamed=True),
    ],
    ids=str,
)
@pytest.mark.parametrize("cov", ["model", None])
def test_every_strategy_stops_within_the_promise(forced, cov):
    data = lifetimes(1, 600)
    for prior in (None, mp.Normal(0, 0.5), mp.Laplace(0, 0.3)):
        with forcing(forced):
            beta = cox(data, entry="entry", prior=prior, cov=cov).params.to_numpy()
        _, gradient, hessian = efron(columns(data), data, beta, entry="entry")
        if isinstance(prior, mp.Laplace):
            gradient = np.where(beta, gradient + np.sign(beta) / 0.3, np.maximum(np.abs(gradient) - 1 / 0.3, 0))
        elif prior:
            gradient, hessian = gradient + 4 * beta, hessian + 4 * np.eye(4)
        assert gap(gradient, hessian) < 1e-6


def test_many_rows_on_threads_agree_with_their_weights():
    """These take a sample's start, and products in stretches."""
    data = lifetimes(2, 300)
    wide = data.assign(**{f"v{k}": np.random.default_rng(k + 10).normal(5, 1, 300) for k in range(12)})
    formula = " + ".join([FORMULA, *(f"v{k}" for k in range(12))])
    fit, weighted = cox(wide.loc[wide.index.repeat(300)], formula), cox(wide, formula, weights=300)
    assert (np.abs(fit.params - weighted.params) < 0.0015 * fit.se).all()  # 1e-6 nats
    np.testing.assert_allclose(fit.se, weighted.se, rtol=1e-4)


def test_jeffreys_prior_is_firths_correction():
    def objective(beta):
        loss, _, hessian = efron(DATA[["x"]][:40], DATA[:40], beta, entry="entry")
        return loss - np.linalg.slogdet(hessian)[1] / 2

    fit = cox(DATA[:40], "time ~ x", entry="entry", prior="jeffreys")
    assert fit.params.x == pytest.approx(minimize(objective, [0.5], tol=1e-7).x[0], abs=1e-5)


@pytest.mark.parametrize("formula", ["time ~ x + (1 | c)", "time ~ x + C(c)"])
def test_a_frailty_is_at_the_top_of_laplaces_approximation(formula):
    data = lifetimes(3, 60).assign(c=np.arange(60) % 6)
    data = data.assign(time=np.ceil(data.time * np.exp(data.c / 3)))
    fit, X = cox(data, formula, prior=None if "|" in formula else {"c": "auto"}), np.c_[data.x, np.eye(6)[data.c]]

    def objective(sd):
        beta, precision = np.zeros(7), np.diag([0] + [sd**-2] * 6)
        for _ in range(6):
            loss, gradient, hessian = efron(X, data, beta)
            beta = beta - np.linalg.solve(hessian + precision, gradient + precision @ beta)
        return (
            loss
            + beta @ precision @ beta / 2
            + np.linalg.slogdet((hessian + precision)[1:, 1:])[1] / 2
            + 6 * np.log(sd)
        )

    [sd] = fit.auxiliary.estimate
    below, here, above = (objective(sd * np.exp(step)) for step in (-0.01, 0, 0.01))
    assert (above - below) ** 2 / (8 * (above + below - 2 * here)) < 1e-6
    assert fit.loglik == pytest.approx(-here, abs=1e-6)


def test_too_many_frailties_for_a_matrix_still_give_the_slope_and_the_scale():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(24_000) // 6, "x": rng.normal(size=24_000), "event": True})
    data["time"] = rng.exponential(size=24_000) / np.exp(0.5 * data.x + rng.normal(0, 0.5, 4000)[data.g])
    fit = cox(data, "time ~ x + (1 | g)")
    assert [fit.params.x, fit.auxiliary.estimate["sd(g)"]] == pytest.approx([0.5, 0.5], abs=0.03)  # 3 errors
    assert "no log-likelihood" in " ".join(fit.summary().split())


def test_a_path_is_the_fits_at_its_scales():
    path = mp.path(FORMULA, DATA, family="cox", event="event", strata="site", steps=4, ratio=0.002)
    assert not path.params.iloc[0].any()
    fit = cox(DATA, strata="site", prior=mp.Laplace(0, path.scales[-1]))
    np.testing.assert_allclose(path.params.iloc[-1], fit.params, atol=1e-6)


@pytest.mark.parametrize("prior", ["auto", "auto(laplace)"])
def test_an_automatic_prior_predicts_with_more_columns_than_rows(prior):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (1100, 160))
    time = rng.exponential(size=1100) / np.exp(X[:, :3].sum(axis=1) - 9)
    fit = mp.fit(X[:100], time[:100], family="cox", prior=prior, cov=None)
    nothing = np.log(np.arange(1, 1001)).mean()
    assert fit.score(X[100:], time[100:]) < nothing - (0.3 if "laplace" in prior else 0.03)


def test_a_smooth_finds_a_bend():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 800)
    fit = mp.fit("time ~ s(x)", {"x": x, "time": rng.exponential(size=800) / np.exp(np.sin(2 * x))}, family="cox")
    curve = fit.curve("s(x)")
    assert np.abs(curve.estimate - np.sin(2 * curve.index) + np.sin(2 * x).mean()).mean() < 0.1
    assert fit.proportional_hazards.df["s(x)"] == 1


def test_every_container_gives_the_same_fit(tmp_path):
    import dask.dataframe as dd
    import polars as pl

    DATA.to_csv(tmp_path / "rows.csv", index=False)
    expected = cox(DATA, cluster="c", **ROLES)
    for data in (tmp_path / "rows.csv", pl.DataFrame(DATA.to_dict("list")), dd.from_pandas(DATA, npartitions=3)):
        fit = cox(data, cluster="c", **ROLES)
        np.testing.assert_allclose(_everything(fit, DATA[:2]), _everything(expected, DATA[:2]), rtol=1e-8)
        assert expected.score(data) == pytest.approx(expected.cross_entropy)
    for X in (columns(DATA), sparse.csr_array(columns(DATA))):
        fit = mp.fit(X, DATA.time, family="cox", event=DATA.event, **{role: DATA[at] for role, at in ROLES.items()})
        np.testing.assert_allclose(fit.params, expected.params, rtol=1e-8)


def test_there_is_no_intercept_and_predict_gives_the_hazard_ratio():
    fit = cox(DATA, offset="o")
    assert fit.names == cox(DATA, "time ~ 0 + x + z + g").names == ("x", "z", "g[T.b]", "g[T.c]")
    np.testing.assert_allclose(fit.predict(DATA), np.exp(columns(DATA) @ fit.params + DATA.o))
    new = lifetimes(5)
    assert fit.score(new) == pytest.approx(efron(columns(new), new, fit.params.to_numpy(), offset="o")[0] / len(new))
    with pytest.warns(mp.FitWarning, match=r"center\(x\)"):
        cox(shifted := DATA.assign(x=DATA.x + 2000)).predict(shifted)


def test_an_update_treats_its_rows_as_a_further_stratum():
    first, second = lifetimes(6, 1500), lifetimes(7, 1500)
    together = cox(pd.concat([first.assign(part=0), second.assign(part=1)]), strata="part")
    assert (np.abs(cox(first).update(second).params - together.params) < 0.05 * together.se).all()


def test_only_likelihoods_of_the_same_sets_are_compared():
    fit = cox(DATA)
    assert mp.compare({"small": cox(DATA, "time ~ z"), "large": fit}).index[0] == "large"
    for other in (cox(DATA, strata="site"), mp.fit(FORMULA, DATA, family="weibull", event="event")):
        with pytest.raises(mp.InputError, match="same family, strata="):
            mp.compare({"cox": fit, "other": other})


def test_crossing_hazards_are_remarked_on_and_drawn():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=300), "arm": np.arange(300) % 2, "event": True})
    data["time"] = rng.weibull(np.where(data.arm, 0.6, 2))
    fit = cox(data, "time ~ x + arm")
    assert "most clearly in 'arm'." in " ".join(fit.summary().split())
    assert "seem not" not in cox(data, "time ~ x", strata="arm").summary()
    survival, effect, _ = fit._panels()
    assert (survival.title, effect.title) == ("Survival by predicted risk", "arm over time")
    assert effect.layers[1].lower[0] > fit.params.arm > effect.layers[1].upper[-2]
