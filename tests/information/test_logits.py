"""A language model's logits: leading axes, padding, and the temperature."""

import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import maxpost as mp


def tokens(shape, classes, temperature=1.0, seed=0):
    rng = np.random.default_rng(seed)
    z = 3 * rng.normal(size=(*shape, classes))
    return (z / temperature + rng.gumbel(size=z.shape)).argmax(axis=-1), z


def losses(ids, z):
    return -np.take_along_axis(special.log_softmax(z, axis=-1), ids[..., None], -1)[..., 0]


@pytest.mark.parametrize(("shape", "classes"), [((9,), 5), ((3, 7), 60), ((2, 3, 4), 2), ((2, 3), 70_000), ((4, 1), 4)])
def test_leading_axes_and_padding(shape, classes):
    ids, z = tokens(shape, classes)
    each, mask = losses(ids, z), np.arange(ids.size).reshape(shape) % 3 > 0
    assert mp.log_loss(ids, mp.Logits(z)) == pytest.approx(each.mean(), rel=1e-12)
    z[~mask], expected = np.nan, pytest.approx(each[mask].mean(), rel=1e-12)
    padded = np.where(mask, ids, -100)
    assert mp.log_loss(padded, mp.Logits(z), ignore=-100) == expected
    assert mp.log_loss(padded.tolist(), special.softmax(z, axis=-1), ignore=-100) == expected
    assert mp.log_loss(padded, mp.Logits(z), weights=mask) == expected
    assert mp.log_loss(ids[..., None] == np.arange(classes), mp.Logits(z), weights=mask) == expected
    weights = 1.0 + ids % 2
    weighted = np.average(each[mask], weights=weights[mask])
    assert mp.log_loss(padded, mp.Logits(z), weights=weights, ignore=-100) == pytest.approx(weighted, rel=1e-12)


def test_shifted_logits_are_not_copied():
    ids, z = tokens((4, 100), 10_000)
    z = z.astype(np.float32)
    tracemalloc.start()
    loss = mp.log_loss(ids[:, 1:], mp.Logits(z[:, :-1]), ignore=-100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert loss == pytest.approx(losses(ids[:, 1:], z[:, :-1].astype(float)).mean(), rel=1e-12)
    assert peak < z.nbytes / 4 + 5e6 * mp.threads.thread_count()


def test_text_may_be_ignored():
    assert mp.log_loss(["a", "pad", "b"], [0.5, 7, 0.5], ignore="pad", base=2) == 1


def test_a_fault_is_named_in_a_row_that_counts():
    ids, z = tokens((2, 3), 4)
    ids[0, 0], z[0, 0], z[1, 2, 3] = -100, np.nan, np.nan
    with pytest.raises(mp.InputError, match=r"probabilities\[1, 2, :\] has nan at position 3"):
        mp.log_loss(ids, mp.Logits(z), ignore=-100)
    with pytest.raises(mp.InputError, match="at position 2"):
        mp.log_loss([-100, 0, np.nan], [0.5, 0.5, 0.5], ignore=-100)


@pytest.mark.parametrize(
    ("labels", "shape", "ignore", "message"),
    [
        ([[0, 1, -100]], (1, 3, 3), None, "ignore=-100"),
        ([[0, 1, 1]], (1, 5, 3), None, "np.moveaxis"),
        ([[-100, -100]], (1, 2, 3), -100, "At least one must count"),
        ([[0, 1], [1, -100]], (2, 2), -100, "ravel"),
        (np.ones((2, 2, 2)), (2, 2, 2), None, "ravel"),
        ([[0, 1]], (1, 2, 3), "0", "own type"),
        ([[0, 3]], (1, 2, 3), -100, "cannot be matched"),
    ],
)
def test_bad_labels(labels, shape, ignore, message):
    with pytest.raises(mp.InputError, match=message):
        mp.log_loss(np.array(labels), mp.Logits(np.zeros(shape)), ignore=ignore)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([2, 5, 100]), st.floats(0.7, 4), st.integers(-9, 9))
def test_the_temperature_has_the_least_loss_in_any_units(seed, classes, temperature, exponent):
    ids, z = tokens((10, 30), classes, temperature, seed)
    best = optimize.minimize_scalar(lambda t: losses(ids, z / np.exp(t)).mean(), tol=1e-10)
    found = mp.calibrate(z * 10.0**exponent, ids)
    # A search without derivatives finds half the digits.
    assert found.temperature == pytest.approx(np.exp(best.x) * 10.0**exponent, rel=1e-6)
    assert found.cross_entropy == pytest.approx(best.fun, rel=1e-9)
    assert found.uncalibrated_cross_entropy == pytest.approx(losses(ids, z * 10.0**exponent).mean())
    assert found.predict(z * 10.0**exponent) == pytest.approx(special.softmax(z / np.exp(best.x), axis=-1), abs=1e-6)


def test_log_odds_are_a_logistic_regression_through_the_origin():
    ids, z = tokens((400,), 2, 2.5)
    odds = z[:, 1] - z[:, 0]
    peer, found = sm.Logit(ids, odds).fit(disp=0), mp.calibrate(odds, np.array(["no", "yes"])[ids])
    assert found.temperature == pytest.approx(1 / peer.params[0])
    assert found.se == pytest.approx(peer.bse[0] / peer.params[0] ** 2, rel=1e-5)
    assert found.predict(odds) == pytest.approx(peer.predict())
    assert found.interval()[0] < 2.5 < found.interval()[1]
    assert f"{found.temperature:.4g}" in str(found)


def test_weights_are_counts_and_padding_and_masked_classes_are_nothing():
    ids, z = tokens((200,), 6, 2.0)
    weights = np.arange(200) % 3
    copies = mp.calibrate(np.repeat(z, weights, axis=0), np.repeat(ids, weights))
    wider = np.c_[z, np.full(200, -np.inf), np.full(200, np.finfo(np.float32).min)]
    for found in (
        mp.calibrate(z, ids, weights=weights),
        mp.calibrate(mp.Logits(wider), np.where(weights, ids, -100), weights=weights.clip(1), ignore=-100),
    ):
        assert vars(found) == pytest.approx(vars(copies))


def test_no_temperature():
    ids, z = tokens((50,), 4)
    with pytest.raises(mp.NoEstimateError, match="falls to 0"):
        mp.calibrate(z, z.argmax(axis=1))
    for useless in -z, np.zeros_like(z):
        with pytest.raises(mp.NoEstimateError, match="grows without limit"):
            mp.calibrate(useless, ids)
    with pytest.raises(mp.InputError, match="rule out the label"):
        mp.calibrate(np.where(np.arange(4) == ids[0], -np.inf, z), ids)
    with pytest.raises(mp.InputError, match="which come first"):
        mp.calibrate(ids, z)


def test_probabilities_are_not_taken_for_logits():
    ids, z = tokens((80,), 3, 2.0)
    p = special.softmax(z, axis=1)
    with pytest.raises(mp.InputError, match=r"np.log\(p\)"):
        mp.calibrate(p, ids)
    with pytest.raises(mp.InputError, match=r"logit\(p\)"):
        mp.calibrate(p[:, 0], ids == 0)
    assert mp.calibrate(np.log(p), ids).temperature == pytest.approx(mp.calibrate(z, ids).temperature)
