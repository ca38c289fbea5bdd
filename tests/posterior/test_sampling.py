"""Every family has a posterior, a sampler can be given its density, and what has none says so."""

import numpy as np
import pandas as pd
import pytest
from families.test_every_pairing import MODELS, QUASI, fit, losses, plain, table
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import maxpost as mp
from maxpost.estimate.posterior.weights import Weights

WITH_A_LIKELIHOOD = sorted(set(MODELS) - set(QUASI))


@pytest.mark.parametrize("name", WITH_A_LIKELIHOOD)
def test_with_many_rows_it_is_near_the_approximation(name):
    # Under a flat prior, the likelihood of no structural zeros would leave it improper.
    found = fit(name, prior={"zero:Intercept": mp.Normal(-1, 0.3)}) if name == "zero=" else plain(name)
    drawn = found.posterior(500)
    summary = drawn.table().loc[found.params.index]
    np.testing.assert_allclose((summary["mean"] - found.params) / found.se, 0, atol=0.6)
    np.testing.assert_allclose(summary.sd / found.se, 1.05, atol=0.25)
    assert len(drawn.draws) == 500
    assert drawn.pareto_k < 0.7


@pytest.mark.parametrize("name", WITH_A_LIKELIHOOD)
def test_under_a_flat_prior_its_density_follows_scipys_likelihood(name):
    found = plain(name)
    draws = found.sample(3, seed=0)
    expected = np.array([-losses(name, found, table(name), row).sum() for _, row in draws.iterrows()])
    np.testing.assert_allclose(np.diff(found.log_posterior(draws)), np.diff(expected), atol=1e-6)


def test_draws_come_in_any_form_and_are_impossible_out_of_range():
    found = plain("gaussian")
    draws = found.posterior(5).draws
    logs = found.log_posterior(draws)
    np.testing.assert_allclose(found.log_posterior(draws.to_numpy()), logs)
    assert found.log_posterior(draws.iloc[2].to_dict()) == pytest.approx(logs[2])
    assert found.log_posterior(draws.iloc[2].to_dict() | {"sigma": -1}) == -np.inf
    with pytest.raises(mp.InputError, match="lacks 'z'"):
        found.log_posterior(draws.drop(columns="z"))


def test_a_seed_repeats_and_weights_are_counts():
    data = table("poisson")
    weighted, repeated = fit("poisson", weights="copies"), fit("poisson", data=data.loc[data.index.repeat(data.copies)])
    draws = weighted.posterior(200).draws
    pd.testing.assert_frame_equal(weighted.posterior(200).draws, draws)
    np.testing.assert_allclose(weighted.log_posterior(draws), repeated.log_posterior(draws))
    assert not weighted.posterior(200, seed=1).draws.equals(weighted.posterior(200).draws)


def test_an_improper_posterior_is_refused_with_a_remedy_that_works():
    rng = np.random.default_rng(0)
    found = mp.fit("y ~ 1 + (1 | g)", {"y": rng.normal(size=20) + 3 * (np.arange(20) % 2), "g": np.arange(20) % 2})
    with pytest.raises(mp.NoEstimateError, match=r"improper.*sd\(g\).*posterior\(prior="):
        found.posterior()
    assert found.posterior(500, prior={"sd(g)": mp.StudentT(3, 0, 4)}).pareto_k < 0.7


def test_weights_that_cannot_be_trusted_are_refused():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 120))
    with pytest.raises(mp.ConvergenceError, match=r"Pareto k.*log_posterior"):
        mp.fit(X, X[:, 0] > 0, prior=mp.Normal(0, 30)).posterior(500)


def test_other_refusals(tmp_path):
    plain("poisson").save(tmp_path / "model.json")
    refused = {
        "needs a likelihood": plain("quasipoisson").posterior,
        "rows": mp.load(tmp_path / "model.json").posterior,
        "n must be": lambda: plain("poisson").posterior(10**9),
        "dict of laws": lambda: plain("gaussian").posterior(prior={"x": mp.Normal(0, 1)}),
    }
    for words, call in refused.items():
        with pytest.raises(mp.InputError, match=words):
            call()
    with pytest.warns(mp.FitWarning, match="no allowance for cluster="):
        fit("poisson", cluster="g").posterior(100)


@given(st.floats(0.1, 1.2), st.floats(-300, 300))
def test_the_shape_of_a_pareto_tail_is_found_at_any_scale(k, shift):
    weights = stats.genpareto.ppf((np.arange(20_000) + 0.5) / 20_000, k)
    assert Weights.smoothed(np.log(weights) + shift).k == pytest.approx(k, abs=0.04)
