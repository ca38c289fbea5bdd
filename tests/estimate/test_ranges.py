"""Draws, and limits without the rows, stay in each parameter's range."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import maxpost as mp
from maxpost.estimate.ranges import Unbounded

SCORES = np.linspace(-6, 6, 25)[:, None]


def around(centre, se, lower, upper):
    return Unbounded.around(np.array([centre]), np.array([se]), (np.array([lower]), np.array([upper])))


def test_the_scales_are_the_logarithm_and_the_logit():
    np.testing.assert_allclose(around(5.0, 2.0, 1.0, np.inf).value(2 * SCORES), 1 + 4 * np.exp(SCORES / 2))
    np.testing.assert_allclose(around(-4.0, 2.0, -np.inf, 0.0).value(2 * SCORES), -4 * np.exp(-SCORES / 2))
    expected = special.expit(special.logit(0.2) + 0.1 * SCORES / 0.16)
    np.testing.assert_allclose(around(0.2, 0.1, 0.0, 1.0).value(0.1 * SCORES), expected)


def test_next_to_a_bound_draws_are_half_normal():
    draws = around(1e-12, 2.0, 0.0, np.inf).draws(2 * SCORES, np.array([2.0]))
    np.testing.assert_allclose(draws, stats.halfnorm.ppf(special.ndtr(SCORES), scale=2), rtol=1e-5, atol=1e-10)


@given(st.floats(1e-9, 1 - 1e-9), st.floats(-12, 6), st.floats(-100, 100), st.sampled_from([1, np.inf]))
def test_draws_keep_their_order_and_their_range(centre, log_se, log_unit, upper):
    unit = 10**log_unit
    se = 10**log_se * unit
    draws = around(centre * unit, se, 0.0, upper * unit).draws(se * SCORES, np.array([se]))[:, 0] / unit
    assert np.isfinite(draws).all()
    assert (np.diff([0, *draws, upper]) >= -1e-9).all()


def test_draws_of_a_rare_chance_are_near_its_posterior():
    fit = mp.maximize(lambda p: np.log(p) + 19 * np.log(1 - p), {"p": 0.5}, {"p": (0, 1)})
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        draws = each.sample(20_000, 0)["p"]
        assert 0 < draws.min() < draws.max() < 1
        assert 0.91 < np.diff(stats.beta(2, 20).cdf(np.quantile(draws, [0.025, 0.975]))) < 0.99


def test_a_loaded_model_keeps_its_limits_and_stretches_them(any_fit, tmp_path):
    if "se" not in any_fit.table():
        with pytest.raises(mp.InputError, match="cov=None"):
            any_fit.interval()
        return
    any_fit.save(tmp_path / "model.json")
    loaded = mp.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.interval(), any_fit.interval())
    narrow, usual, wide = (loaded.interval(level).dropna() for level in (0.9, 0.95, 0.99))
    for inner, outer in ((narrow, usual), (usual, wide)):
        assert ((outer["lower"] <= inner["lower"]) & (inner["upper"] <= outer["upper"])).all()
