"""Conditional logistic regression."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize
from sets_oracle import clogit, conditional, gap, matched

import maxpost as mp
from maxpost.regression.model.strategy import Forced, forcing
from maxpost.regression.sets import matched_sets

DATA = matched()


def test_it_is_clogit_and_statsmodels():
    from statsmodels.discrete.conditional_models import ConditionalLogit

    fit = clogit(DATA)
    found = [*fit.params, *fit.se, fit.loglik, -fit.baseline_cross_entropy * fit.n]
    # survival 3.5, to nine digits.
    assert found == pytest.approx([1.05698885, -0.315581698, 0.274874423, 0.413158955, -46.4005337, -57.4386069])
    mixed = DATA[DATA.groupby("set").y.transform("nunique") == 2]
    peer = ConditionalLogit(mixed.y, mixed[["x", "z"]], groups=mixed.set)
    assert peer.loglike(fit.params.to_numpy()) == pytest.approx(fit.loglik)
    assert f"{DATA.set.nunique() - mixed.set.nunique()} sets have no case or no control" in fit.summary()


def test_strata_alone_imply_the_family():
    for y in (DATA.y, DATA.y == 1):
        assert mp.fit("y ~ x + z", DATA.assign(y=y), strata="set").loglik == clogit(DATA).loglik
    with pytest.raises(mp.InputError, match="family='cox'"):
        mp.fit("x ~ z", DATA, strata="set")


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0, 1e3, 1e8]))
def test_it_sums_over_every_choice_of_the_cases(seed, one_case, shift):
    data = matched(seed, 30, 8, one_case)
    fit = clogit(data.assign(x=data.x + shift * data.set).sample(frac=1, random_state=0))
    loss, gradient, hessian = conditional(data, fit.params.to_numpy())
    assert gap(gradient, hessian) < 1e-9
    assert fit.loglik == pytest.approx(-loss, abs=1e-10 + 1e-13 * shift)  # the shifted column is rounded
    np.testing.assert_allclose(fit.se, np.sqrt(np.linalg.inv(hessian).diagonal()), rtol=1e-5)


@pytest.mark.parametrize("counts", [[7, 3, 2, 9], [700, 300, 20_000, 9000]], ids=str)
def test_one_table_gives_the_conditional_odds_ratio(counts):
    data = pd.DataFrame({"y": [1, 1, 0, 0], "x": [1, 0, 1, 0], "set": 0})
    expected = stats.contingency.odds_ratio(np.reshape(counts, (2, 2))).statistic
    assert np.exp(clogit(data, "y ~ x", weights=counts).params.x) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("options", [{}, {"cov": "robust"}, {"prior": "auto"}], ids=str)
def test_weights_equal_repeats(options):
    weights = np.arange(len(DATA)) % 3
    fits = clogit(DATA, weights=weights, **options), clogit(DATA.loc[DATA.index.repeat(weights)], **options)
    found = [np.r_[fit.params, fit.interval().upper, fit.loglik, fit.concordance] for fit in fits]
    np.testing.assert_allclose(*found, rtol=1e-5)


@pytest.mark.parametrize("one_case", [True, False])
def test_a_sandwich_takes_each_set_whole(one_case):
    data = matched(1, 25, 5, one_case)
    robust, clustered = clogit(data, cov="HC0"), clogit(data, cluster="set")
    beta = robust.params.to_numpy()
    scores = np.array([conditional(rows, beta)[1] for _, rows in data.groupby("set")])
    moves = scores @ np.linalg.inv(conditional(data, beta)[2])
    np.testing.assert_allclose([robust.se, clustered.se * np.sqrt(24 / 25)], [np.linalg.norm(moves, axis=0)] * 2)


def test_a_sample_of_whole_sets_leads_to_the_same_optimum():
    data = matched(3, 1500, 3, one_case=True)
    with forcing(Forced(preconditioned=True, sample=0.3)):
        fit = clogit(data)
    exact = clogit(data)
    assert (np.abs(fit.params - exact.params) < 0.0015 * exact.se).all()  # 1e-6 nats


def test_jeffreys_prior_is_firths_correction():
    data = matched(2, 8)

    def objective(beta):
        loss, _, hessian = conditional(data, beta)
        return loss - np.linalg.slogdet(hessian)[1] / 2

    fit = clogit(data, prior="jeffreys")
    np.testing.assert_allclose(fit.params, minimize(objective, fit.params + 0.1, tol=1e-6).x, atol=1e-4)


def test_pairs_that_all_agree_have_no_estimate_but_firths():
    data = pd.DataFrame({"set": np.arange(18) // 2, "y": ["ill", "healthy"] * 9, "x": [1, 0] * 9})
    with pytest.raises(mp.NoEstimateError, match=r"'x'.*prior='jeffreys'"):
        clogit(data, "y ~ x")
    assert clogit(data, "y ~ x", prior="jeffreys").params.x == pytest.approx(np.log(9.5 / 0.5))


def test_separation_among_several_cases_is_found():
    with pytest.raises(mp.NoEstimateError, match="monotone") as raised:
        clogit(DATA.assign(v=DATA.y - DATA.x), "y ~ x + z + v")
    assert set(raised.value.columns) == {"x", "v"}


def test_a_matching_column_is_aliased_and_its_product_is_not():
    data = DATA.assign(age=30.1 + DATA.set)
    with pytest.warns(mp.FitWarning, match="age = a constant"):
        fit = clogit(data, "y ~ x * age")
    assert fit.aliased == ["age"]
    assert fit.score(data.assign(set=data.set + 100)) == pytest.approx(fit.cross_entropy)


def test_a_saved_model_predicts_scores_and_updates(tmp_path):
    fit, new = clogit(DATA), matched(5)
    assert fit._panels()[0].title == "Calibration"
    fit.save(tmp_path / "sets.json")
    loaded = mp.load(tmp_path / "sets.json")
    assert loaded.summary() == fit.summary()
    np.testing.assert_allclose(loaded.predict(new[["x", "z"]]), np.exp(new[["x", "z"]] @ fit.params))
    assert loaded.score(new) == pytest.approx(conditional(new, fit.params.to_numpy())[0] / len(new))
    together = clogit(pd.concat([DATA, new.assign(set=new.set + 100)]))
    assert (np.abs(loaded.update(new).params - together.params) < 0.2 * together.se).all()


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"set": DATA.index}, {}, "No matched set has both"),
        ({"y": DATA.y / 2}, {}, "a case or a control"),
        ({}, {"weights": 1.5}, "no whole number"),
        ({}, {"trials": 2}, "their numbers as weights="),
        ({}, {"link": "probit"}, "no probit link"),
        ({}, {"event": "z"}, "event= belongs to"),
        ({"y": DATA.set.map(lambda own: "abc"[own % 3])}, {}, "two"),
    ],
)
def test_what_cannot_be_fitted_is_named(changes, options, words):
    with pytest.raises(mp.Error, match=words):
        clogit(DATA.assign(**changes), **options)


def test_too_many_rows_are_refused_at_once(monkeypatch):
    monkeypatch.setattr(matched_sets, "MOST_CELLS", 100)
    with pytest.raises(mp.InputError, match="at most 25 rows"):
        clogit(DATA)
