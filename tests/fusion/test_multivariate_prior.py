"""`MultivariateNormal`, as a law and as the prior of every kind of fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import maxpost as mp

MEAN, COV = np.array([0.5, -1, 0.2]), np.array([[1, 0.6, 0.1], [0.6, 2, -0.3], [0.1, -0.3, 0.5]])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 2))
H = np.column_stack([np.ones(12), X])
Z = H @ MEAN + RNG.normal(size=12)
TABLE = pd.DataFrame({"z": Z, "a": X[:, 0], "b": X[:, 1]})


def conjugate(precision, mean):
    cov = np.linalg.inv(H.T @ H + precision)
    return cov @ (H.T @ Z + precision @ mean), cov


def test_the_law_agrees_with_scipy():
    law, peer = mp.MultivariateNormal(MEAN, COV), stats.multivariate_normal(MEAN, COV)
    assert_allclose(law.logpdf(H), peer.logpdf(H), rtol=1e-12)
    assert_allclose([law.pdf(MEAN), law.entropy()], [peer.pdf(MEAN), law.to_scipy().entropy()], rtol=1e-12)
    assert_allclose(np.cov(law.sample(40_000, seed=0).T), COV, atol=0.06)  # four standard errors
    assert {law, pickle.loads(pickle.dumps(law))} == {law}
    assert_allclose(mp.MultivariateNormal([0, 0], [1, 4]).cov, np.diag([1, 4]))


@pytest.mark.parametrize(
    "fit",
    [
        lambda prior: mp.fuse(Z, H, 1, prior),
        lambda prior: mp.fuse(Z, lambda c, a, b: H @ [c, a, b], 1, prior),
        lambda prior: mp.maximize(lambda c, a, b: stats.norm.logpdf(Z - H @ [c, a, b]).sum(), prior=prior),
        lambda prior: mp.fit("z ~ a + b", TABLE, prior=prior, dispersion=1),
        lambda prior: mp.fit(X, Z, prior=prior, dispersion=1),
    ],
)
def test_gives_the_conjugate_posterior_and_is_saved(fit, tmp_path):
    estimate = fit(prior := mp.MultivariateNormal(MEAN, COV))
    mean, cov = conjugate(np.linalg.inv(COV), MEAN)
    assert_allclose(estimate.params, mean, atol=1e-6)
    assert_allclose(estimate.cov, cov, atol=1e-6)
    evidence = stats.multivariate_normal(H @ MEAN, H @ COV @ H.T + np.eye(12)).logpdf(Z)
    assert estimate.log_evidence == pytest.approx(evidence, abs=1e-5)
    estimate.save(tmp_path / "fit.json")
    loaded = mp.load(tmp_path / "fit.json")
    assert loaded.prior == prior
    assert loaded.summary() == estimate.summary()


@pytest.mark.parametrize(
    "prior",
    [
        mp.MultivariateNormal(MEAN[1:], COV[1:, 1:]),
        mp.MultivariateNormal({"b": 0.2, "a": -1}, pd.DataFrame(COV[1:, 1:], ["a", "b"], ["a", "b"])),
        {("b", "a"): mp.MultivariateNormal(MEAN[:0:-1], COV[:0:-1, :0:-1])},
    ],
)
def test_spares_the_intercept_and_matches_names(prior):
    precision = np.pad(np.linalg.inv(COV[1:, 1:]), (1, 0))
    fit = mp.fit("z ~ a + b", TABLE, prior=prior, dispersion=1)
    assert_allclose(fit.params, conjugate(precision, MEAN)[0], atol=1e-8)


def test_falls_on_the_parameters_of_a_law_that_are_not_fixed():
    x, prior = mp.StudentT(4, 1, 2).sample(30, seed=0), {"loc": mp.Normal(1, 0.5), "scale": mp.Normal(2, 0.3)}
    joint = mp.fit_distribution(x, "t", fixed={"df": 4}, prior=mp.MultivariateNormal([1, 2], [0.25, 0.09]))
    assert_allclose(joint.interval(), mp.fit_distribution(x, "t", fixed={"df": 4}, prior=prior).interval(), rtol=1e-6)
    assert joint.sample(3).shape == (3, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mp.MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "variance below 0"),
        (lambda: mp.MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: mp.MultivariateNormal([0, 0], [1, -1]), "negative"),
        (lambda: mp.MultivariateNormal([0, 0], COV), r"shape \(2, 2\)"),
        (lambda: mp.MultivariateNormal([0, np.nan], 1), "finite"),
        (lambda: mp.MultivariateNormal([0, 0], np.ones((2, 2))).logpdf([0, 0]), "singular"),
        (lambda: mp.fuse(Z, H, 1, mp.MultivariateNormal([0, 0], 1)), "2 entries, and falls on the 3"),
        (lambda: mp.fuse(Z, H, 1, mp.MultivariateNormal({"y": 0}, 1)), "named 'y'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mp.InputError, match=message):
        call()
