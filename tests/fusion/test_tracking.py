"""Kalman's filter, against the textbook's recursion, the joint normal law of all readings, and closed forms."""

import gc
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import maxpost as mp

F, H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
Q = 0.1 * np.outer([0.5, 1], [0.5, 1])  # a random acceleration, of rank 1
START = mp.MultivariateNormal({"position": 0, "speed": 1}, [4, 1])


def textbook(mean, cov, z, model, noise):
    seen = ~np.isnan(z)
    z, model, noise = z[seen], model[seen], noise[np.ix_(seen, seen)]
    if not seen.any():
        return mean, cov, 0.0
    spread = model @ cov @ model.T + noise
    gain = np.linalg.solve(spread, model @ cov).T
    evidence = stats.multivariate_normal(model @ mean, spread).logpdf(z)
    return mean + gain @ (z - model @ mean), cov - gain @ spread @ gain.T, evidence


def gram(rng, size, rank):
    root = rng.normal(size=(size, rank))
    return root @ root.T


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), size=st.integers(1, 11), count=st.integers(1, 4), correlated=st.booleans())
def test_equals_the_textbook_with_singular_matrices_and_missing_readings(seed, size, count, correlated):
    rng = np.random.default_rng(seed)
    mean, cov = rng.normal(size=size), gram(rng, size, rng.integers(size + 1))
    sd = rng.uniform(0.5, 2, count)
    noise = gram(rng, count, count + 2) if correlated else np.diag(sd**2)
    track = mp.MultivariateNormal(mean, cov).update(None, noise=noise if correlated else sd)
    for _ in range(5):
        motion, disturbance = rng.normal(size=(size, size)) / size**0.5, gram(rng, size, rng.integers(size + 1))
        control, model = rng.normal(size=size), rng.normal(size=(count, size))
        mean, cov = motion @ mean + control, motion @ cov @ motion.T + disturbance
        z = np.where(rng.random(count) < 0.3, np.nan, model @ mean + 0.3 * rng.normal(size=count))
        track = track.advance(motion, disturbance, control=control).update(z, model=model)
        assert_allclose(track.innovations, z - model @ mean, atol=1e-9)
        mean, cov, evidence = textbook(mean, cov, z, model, noise)
        assert_allclose(track.params, mean, atol=1e-9)
        assert_allclose(track.cov, cov, atol=1e-9)
        assert_allclose([track.log_evidence, track.n], [evidence, np.isfinite(z).sum()], atol=1e-9)


@pytest.mark.parametrize("noise", [0.7, [0.5, 1, 2], np.eye(3) + 0.4, mp.Normal(0.3, 0.7)], ids=repr)
def test_a_step_says_all_that_fuse_says_and_the_noise_carries_over(noise):
    model, z = np.array([[1.0, 0], [1, 1], [1, 0.5]]), [1.2, 2.5, 1.1]
    ahead = mp.fuse([0.1, 1, 0.4], model, noise, mp.MultivariateNormal([0, 1], [4, 1])).advance(F, Q)
    step, fused = ahead.update(z, model=model), mp.fuse(z, model, noise, ahead)
    for name in [
        "params",
        "cov",
        "loglik",
        "aic",
        "bic",
        "log_evidence",
        "prior_conflict",
        "chi2",
        "chi2_df",
        "chi2_pvalue",
    ]:
        assert_allclose(getattr(step, name), getattr(fused, name), rtol=1e-7, err_msg=name)
    assert_allclose(step.interval(method="profile"), fused.interval(), rtol=1e-7)


def test_settles_on_the_solution_of_riccatis_equation():
    track = START.update(0, H, noise=2)
    for time in range(1, 200):
        track = track.advance(F, Q).update(time, H)
    assert_allclose(track.advance(F, Q).cov, linalg.solve_discrete_are(F.T, H.T, Q, [[4]]), rtol=1e-10)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_a_vague_start_without_disturbance_is_least_squares_in_any_units(unit):
    """The textbook's recursion loses every digit here."""
    z, units = np.arange(30) + np.random.default_rng(0).normal(size=30), np.array([1, unit])
    track = mp.MultivariateNormal([0, 0], 1e20 * units**2).update(z[0], H, 1)
    for reading in z[1:]:
        track = track.advance(F * units[:, None] / units, 0).update(reading, H)
    design = np.column_stack([np.ones(30), np.arange(30) - 29])
    assert_allclose(track.params / units, np.linalg.lstsq(design, z)[0], rtol=1e-9)
    assert_allclose(track.cov / np.outer(units, units), np.linalg.inv(design.T @ design), rtol=1e-9)


def test_one_quantity_needs_no_matrices():
    track = mp.fuse([3.0], noise=2).advance(1, 5).update(4.3)
    assert_allclose([track.params["x"], track.se["x"] ** 2], [3 + 1.3 * 9 / 13, 36 / 13])


def test_tables_are_matched_by_name():
    names, ahead = ["speed", "position"], START.advance(F, Q, control=[0, 2])
    turned = (pd.DataFrame(matrix[::-1, ::-1], names, names) for matrix in (F, Q))
    by_name = START.advance(*turned, control={"speed": 2}).update(2.5, pd.DataFrame({"speed": [1]}), 1)
    assert_allclose(by_name.table(), ahead.update(2.5, [0, 1], 1).table())


def test_a_function_and_heavy_tails_go_through_fuse():
    ahead = START.advance(F, Q)
    by_function = ahead.update([1.4, None], lambda position: [position, position**2], [0.5, 3])
    by_matrix = ahead.update([1.4, None], [[1, 0], [5, 5]], [0.5, 3])
    assert_allclose(by_function.table(), by_matrix.table(), rtol=1e-6)
    assert_allclose(by_function.innovations, by_matrix.innovations)
    with warnings.catch_warnings(action="ignore", category=mp.FitWarning):
        resistant = ahead.update([1, 1.1, 80], [[1, 0]] * 3, mp.StudentT(3, 0, 0.5))
    assert abs(resistant.advance(F, Q).update(2, H).params["position"] - 2) < 0.1


def test_reused_arrays_change_nothing():
    motion, disturbance, noise, z, model = F.copy(), Q.copy(), np.array([[4.0]]), np.array([1.5]), H.copy()
    track, again = (START.advance(motion, disturbance).update(z, model, noise) for _ in range(2))
    expected = again.to_dict()
    for array in (motion, disturbance, noise, z, model):
        array *= 3
    assert track.to_dict() == expected
    assert_allclose(START.advance(F, disturbance).cov, F @ START.cov @ F.T + 3 * Q)


@pytest.mark.parametrize("noise", [2, [2, 1], [[4, 1], [1, 2]], mp.Normal(0.1, 2)], ids=repr)
@pytest.mark.parametrize("z", [None, [1.0, np.nan], [1.0, 0.5]], ids=repr)
def test_goes_on_after_saving_and_pickling(noise, z, tmp_path):
    track = START.advance(F, Q).update(z, np.eye(2), noise)
    track.save(tmp_path / "track.json")
    for copy in (mp.load(tmp_path / "track.json"), pickle.loads(pickle.dumps(track))):
        assert copy.summary() == track.summary()
        assert_array_equal(*(each.advance(F, Q).update([2, 1], np.eye(2)).table() for each in (copy, track)))


def test_memory_does_not_grow():
    track, sizes = START.update(0, H, 1), []
    tracemalloc.start()
    for time in range(1, 1001):
        track = track.advance(F, Q * (1 + 1 / time)).update(time, H)
        if time % 500 == 0:
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 4000  # one kept number for each step would be more


def test_warns_only_of_readings_that_chance_cannot_explain():
    ahead = START.advance(F, Q)
    assert ahead.update(1 + 4 * 6.025**0.5, H, 1).prior_conflict == pytest.approx(2 * stats.norm.sf(4))
    with pytest.warns(mp.FitWarning, match="far from where the track predicted"):
        ahead.update(30, H, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: START.advance(np.eye(3), Q), r"F has shape \(3, 3\)"),
        (lambda: START.advance(F * np.nan, Q), r"F\[0, 0\] is nan"),
        (lambda: START.advance(lambda x: x, Q), "Jacobian"),
        (lambda: START.advance(F, np.array([[1, 2], [2, 1]])), "variance below 0"),
        (lambda: START.advance(F, np.array([[1, np.inf], [0, 1]])), r"Q\[0, 1\] is inf"),
        (lambda: START.advance(F, Q, control=[1]), "one for each"),
        (lambda: START.advance(1e100, 0).advance(1e100, 0), "past the range"),
        (lambda: START.update(1, H), "noise="),
        (lambda: START.update(1, noise=1), "model="),
        (lambda: START.update(1, H, 0), "above 0"),
        (lambda: START.update(np.inf, H, 1), r"z\[0\] is inf"),
        (lambda: START.update(1, H * np.nan, 1), r"model\[0, 0\] is nan"),
        (lambda: START.update([1, 2], H, 1), "each of the 2 readings"),
        (lambda: START.update(1, pd.DataFrame({"sped": [1]}), 1), "Did you mean 'speed'"),
        (lambda: START.update([1, 2], F, [1, 2]).update(1, H), "that of 2 readings"),
        (lambda: mp.fuse([1], noise=1, bounds={"x": (0, None)}).advance(1, 1), "bounds of 'x'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()
