"""Means over the law of a grouping's levels, whose errors include the doubt about that law."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit, logsumexp, softmax
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import maxpost as mp

NODES = np.linspace(-7, 7, 281)
SHARES = softmax(-(NODES**2) / 2)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_errors_are_the_delta_methods_over_coefficients_and_scale(family, tmp_path):
    rng, g = np.random.default_rng(0), np.arange(400) // 5
    x, arm = rng.normal(size=400), g % 2
    eta = 0.5 * x + 0.8 * arm - 0.5 + rng.normal(size=80)[g] * {"binomial": 2, "poisson": 0.7}[family]
    y = 1 * (rng.random(400) < expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    table = pd.DataFrame({"y": y, "x": x, "arm": np.array(["a", "b"])[arm], "g": g})
    fit, inverse = mp.fit("y ~ arm + x + (1 | g)", table, family=family), expit if family == "binomial" else np.exp

    def predictors(p, arm):
        return p[0] + p[1] * arm + p[2] * x + p[3] * NODES[:, None]

    def loglik(p):
        own = predictors(p, arm)
        rows = log_expit((2 * y - 1) * own) if family == "binomial" else y * own - np.exp(own)
        return logsumexp(rows.reshape(-1, 80, 5).sum(axis=2), axis=0, b=SHARES[:, None]).sum()

    def means(p):
        first, second = ((SHARES @ inverse(predictors(p, each))).mean() for each in (0, 1))
        return np.array([first, second, second - first])

    best = np.r_[fit.params[["Intercept", "arm[T.b]", "x"]], fit.groups["g"].sd]
    jacobian = approx_fprime(best, means, centered=True)
    se = np.sqrt(np.diag(jacobian @ np.linalg.solve(-approx_hess(best, loglik), jacobian.T)))
    fit.save(tmp_path / "model.json")
    for own in (fit, mp.load(tmp_path / "model.json")):
        found = pd.concat([own.means("arm", over="rows", data=table), own.effects("arm", data=table)])
        np.testing.assert_allclose(found.estimate, means(best), rtol=1e-6)
        np.testing.assert_allclose(found.se, se, rtol=1e-3)


def test_a_difference_of_shares_stays_between_minus_one_and_one():
    fit = mp.fit("k ~ g", {"k": [1, 9], "g": ["a", "b"]}, family="binomial", trials=[10, 10])
    for found in (fit.effects(), fit.contrasts("g")):
        assert found.iloc[0][["estimate", "upper"]].tolist() == pytest.approx([0.8, 1])
