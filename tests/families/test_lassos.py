"""Laplace priors that are very strong, or that cover nearly as many columns as there are rows."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import maxpost as mp
from maxpost.regression.model.posterior import Walk

# Each has its options, and draws responses about a predictor.
LAWS = {
    "student_t": ({"family": "student_t", "df": 4}, lambda rng, eta: eta + rng.standard_t(4, len(eta)) / 2),
    "scale": ({"scale": "~ x0"}, lambda rng, eta: rng.normal(eta, 0.5)),
    "gamma's scale": ({"family": "gamma", "scale": "~ x0"}, lambda rng, eta: rng.gamma(5, np.exp(eta) / 5)),
    "beta": ({"family": "beta"}, lambda rng, eta: special.expit(rng.normal(eta, 0.4))),
    "zeros": (
        {"family": "negative_binomial", "zero": "~ 1"},
        lambda rng, eta: rng.poisson(rng.gamma(3, np.exp(eta + 1) / 3)) * (rng.random(len(eta)) > 0.3),
    ),
}


def dense(law, rows, columns):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    y = LAWS[law][1](rng, table.to_numpy() @ rng.laplace(0, 0.3, columns))
    return "y ~ " + " + ".join(table), table.assign(y=y)


def scattered(rows, scale, seed=0):
    """Two columns for every three rows, and ten entries in a row. The coefficients are drawn from a Laplace law."""
    rng, columns = np.random.default_rng(seed), 2 * rows // 3
    X = sparse.random_array((rows, columns), density=10 / columns, rng=rng, data_sampler=rng.normal, format="csr")
    return rng, X, X @ rng.laplace(0, scale, columns)


@pytest.mark.filterwarnings("ignore:The data contradict", "ignore:The chance of a structural zero")
@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(("rows", "columns"), [(60, 40), (200, 10)])
def test_limits_under_a_lasso_so_strong_that_the_curvature_is_indefinite(law, rows, columns):
    formula, table = dense(law, rows, columns)
    limits = mp.fit(formula, table, prior=mp.Laplace(0, 0.01), **LAWS[law][0]).interval()
    limits = limits.loc[table.columns[:-1], ["lower", "upper"]].to_numpy()
    assert (np.abs(limits) < 1.5).all()  # no true slope is so large, and the prior pulls towards 0


@pytest.mark.filterwarnings("ignore:The data contradict")
def test_those_limits_are_the_posteriors_by_importance_sampling():
    formula, table = dense("student_t", 60, 40)
    fit, rng = mp.fit(formula, table, family="student_t", df=4, prior=mp.Laplace(0, 0.01)), np.random.default_rng(0)
    slopes, others = rng.laplace(0, 0.01, (20_000, 40)), rng.uniform(-1.5, 1.5, (2, 20_000, 1))
    centres, sigmas = table.y.median() + others[0] + slopes @ table.to_numpy()[:, :-1].T, 2 * np.exp(others[1] / 2)
    weights = special.softmax(stats.t.logpdf(table.y, 4, centres, sigmas).sum(axis=1))
    draws = np.column_stack([table.y.median() + others[0], slopes])
    widths = np.diff(np.quantile(draws, [0.025, 0.975], axis=0, weights=weights, method="inverted_cdf"), axis=0)[0]
    limits = fit.interval()[:41]
    np.testing.assert_allclose(limits.upper - limits.lower, widths, rtol=0.2)  # the draws' own error is about 5%


@pytest.mark.parametrize(("family", "cuts"), [("binomial", [0]), ("ordinal", [-1, 0, 1])])
def test_a_true_prior_on_thousands_of_sparse_columns_is_in_no_conflict(family, cuts):
    rng, X, eta = scattered(3000, 0.15)
    fit = mp.fit(X, np.digitize(rng.logistic(eta), cuts), family=family, prior=mp.Laplace(0, 0.15))
    assert fit.prior_conflict > 0.05


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_a_far_too_narrow_prior_on_as_many_is():
    rng, X, eta = scattered(1200, 0.5)
    with pytest.warns(mp.FitWarning, match="contradict the prior"):
        mp.fit(X, rng.poisson(np.exp(eta / 2)), family="poisson", prior=mp.Laplace(0, 0.02))


def test_students_collapse_is_refused_in_few_steps(monkeypatch):
    rng, X, eta = scattered(600, 0.3)
    y, steps, step = eta + 0.3 * rng.standard_t(4, 600), [], Walk._step
    monkeypatch.setattr(Walk, "_step", lambda *arguments: steps.append(1) or step(*arguments))
    with pytest.raises(mp.NoEstimateError, match="a scale can fall to 0") as raised:
        mp.fit(X, y, family="student_t", prior=mp.Laplace(0, 0.3))
    assert len(steps) < 40  # sigma takes over 100 to reach the responses' rounding
    df = float(re.findall(r"df=(\d+)", str(raised.value))[0])
    assert 0.03 < mp.fit(X, y, family="student_t", df=df, prior=mp.Laplace(0, 0.3)).sigma < 0.6


@pytest.mark.parametrize("law", ["student_t", "beta"])
def test_a_true_prior_is_not_tested_where_the_fit_without_it_would_lose_its_scale(law):
    fit = mp.fit(*dense(law, 60, 35), prior=mp.Laplace(0, 0.3), **LAWS[law][0])
    assert np.isnan(fit.prior_conflict)
    assert "not tested for conflict" in str(fit.summary())
