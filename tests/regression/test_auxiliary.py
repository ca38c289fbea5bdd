"""Theta, sigma and the dispersion: their estimates, errors and limits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import draw, with_ones
from reference import cases, table
from scipy import optimize, special, stats

import maxpost as mp
from maxpost.regression.model.strategy import Forced, forcing
from maxpost.tables.feeds import files

COUNTS = {"family": "negative_binomial"}


def counts(seed=0, n=150):
    return draw(np.random.default_rng(seed), "negative_binomial", "log", n, 2)


def loglik(y, mean, theta):
    return stats.nbinom.logpmf(y, theta, theta / (theta + mean)).sum()


def theta_scores(y, mean, theta):
    """Each row's slope and information in theta, as MASS::theta.ml has them."""
    total = mean + theta
    slope = special.digamma(y + theta) - special.digamma(theta) + np.log(theta / total) + 1 - (y + theta) / total
    bend = (
        special.polygamma(1, theta) - special.polygamma(1, y + theta) - 1 / theta + 2 / total - (y + theta) / total**2
    )
    return slope, bend


@pytest.mark.parametrize("case", cases("regression", where=lambda case: "theta" in case.get("expect", ())))
def test_theta_has_the_error_of_glm_nb(case):
    """The reference has R's coefficients and theta, and R's formula gives the error from those."""
    data, theta = table(case), case["expect"]["theta"]
    columns = pd.get_dummies(data, prefix_sep="[T.").add_suffix("]").assign(Intercept=1)
    mean = np.exp(columns[list(case["expect"]["coef"])].astype(float) @ list(case["expect"]["coef"].values()))
    se = theta_scores(data[case["formula"].split()[0]], mean, theta)[1].sum() ** -0.5
    row = mp.fit(case["formula"], data, **COUNTS).auxiliary.loc["theta"]
    np.testing.assert_allclose(row[["estimate", "se"]], [theta, se], rtol=1e-7)
    assert row.lower < theta < row.upper


def test_theta_agrees_with_statsmodels():
    from statsmodels.discrete.discrete_model import NegativeBinomial

    X, y = counts(n=2000)
    peer, fit = NegativeBinomial(y, with_ones(X)).fit([1, 0, 0, 0.6], "newton", disp=0), mp.fit(X, y, **COUNTS)
    np.testing.assert_allclose([*fit.params, 1 / fit.theta], peer.params, rtol=1e-7)
    # Its error also has the observed cross terms, whose expectation is 0.
    assert fit.auxiliary.se["theta"] == pytest.approx(peer.bse[-1] * fit.theta**2, rel=1e-3)


@pytest.mark.filterwarnings("ignore:The counts are no more spread")
@pytest.mark.parametrize(("n", "theta"), [(25, 1.5), (300, 30), (300, 1e9), (20_000, 2)])
def test_thetas_limits_are_where_the_adjusted_likelihood_falls(n, theta):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, 2))
    y = rng.poisson(rng.gamma(theta, np.exp(1 + X[:, 0] / 2) / theta))
    fit = mp.fit(X, y, **COUNTS)
    mean, (_, _, lower, upper) = fit.predict(X), fit.auxiliary.loc["theta"]

    def adjusted(log):
        theta = np.exp(log)
        information = with_ones(X).T * ((y + theta) * theta * mean / (theta + mean) ** 2) @ with_ones(X)
        return np.linalg.slogdet(information)[1] / 2 - loglik(y, mean, theta)

    least = optimize.minimize_scalar(adjusted, bounds=(-3, 14)).fun
    # Every row is taken to have a like share of the determinant, which is worth a tenth of the fall at most.
    assert adjusted(np.log(lower)) - least == pytest.approx(1.92, abs=0.2)
    assert adjusted(14) - least < 1.92 if upper == np.inf else abs(adjusted(np.log(upper)) - least - 1.92) < 0.2


def test_an_infinite_theta_is_an_answer():
    with pytest.warns(mp.FitWarning, match="theta is infinite"):
        row = mp.fit("y ~ 1", {"y": [2, 3, 4] * 20}, **COUNTS).auxiliary.loc["theta"]
    assert (row.estimate, row.upper, np.isnan(row.se)) == (np.inf, np.inf, True)
    assert 3 < row.lower < np.inf


@pytest.mark.filterwarnings("ignore:The data contradict")
@pytest.mark.parametrize(
    "forced", [None, Forced(preconditioned=True), Forced("product"), Forced(preconditioned=True, sample=0.4)], ids=str
)
@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([None, 0.2]), st.booleans())
def test_theta_and_the_coefficients_are_best_together(forced, seed, sd, has_precision):
    X, y = counts(seed, 80)
    exposure = np.arange(80) % 3 + 1.0 if has_precision else np.ones(80)
    with forcing(forced):
        fit = mp.fit(
            X,
            y / exposure,
            prior=sd and mp.Normal(0, sd),
            precision=exposure if has_precision else None,
            cov=None,
            **COUNTS,
        )

    def objective(x):
        prior = x[1:3] @ x[1:3] / 2 / (sd or np.inf) ** 2
        return prior - loglik(y, exposure * np.exp(with_ones(X) @ x[:3]), exposure * np.exp(x[3]))

    found = np.r_[fit.params, np.log(fit.theta)]
    assert objective(found) - optimize.minimize(objective, found + 0.1).fun < 1e-6


def test_sigma_has_the_chi_squared_limits():
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 12, 2)
    squares = np.linalg.lstsq(with_ones(X), y)[1][0]
    sigma, (upper, lower) = np.sqrt(squares / 9), np.sqrt(squares / np.array(stats.chi2.interval(0.95, 9)))
    np.testing.assert_allclose(mp.fit(X, y).auxiliary.loc["sigma"], [sigma, sigma / 18**0.5, lower, upper])


def test_a_gamma_dispersion_has_the_error_that_it_shows():
    rng = np.random.default_rng(0)
    rows = pd.concat(mp.fit("y ~ 1", {"y": rng.gamma(2, size=1000)}, family="gamma").auxiliary for _ in range(200))
    assert rows.se.mean() == pytest.approx(rows.estimate.std(), rel=0.15)  # three times the simulation's error
    assert set(rows.index) == {"dispersion"}


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
def test_clusters_of_copies_know_no_more_than_their_rows(family):
    X, y = counts(n=400)
    rows = np.repeat(np.arange(400), 4)
    robust, clustered = mp.fit(X, y, family=family, cov="robust"), mp.fit(X[rows], y[rows], family=family, cluster=rows)
    np.testing.assert_allclose(clustered.auxiliary, robust.auxiliary, rtol=0.02)  # their degrees of freedom differ
    if family == "negative_binomial":
        slope, bend = theta_scores(y, robust.predict(X), robust.theta)
        assert robust.auxiliary.se["theta"] == pytest.approx(np.linalg.norm(slope) / bend.sum())


@pytest.mark.parametrize("options", [{"family": "poisson", "cov": "robust"}, {"dispersion": 2}, COUNTS | {"theta": 2}])
def test_it_is_empty_where_nothing_else_is_estimated(options):
    found = mp.fit(*counts(), **options).auxiliary
    assert (found.shape, list(found.columns)) == ((0, 4), ["estimate", "se", "lower", "upper"])


@pytest.mark.parametrize(
    "options", [{}, COUNTS, COUNTS | {"cluster": "firm"}, {"family": "tweedie", "power": 1.5}], ids=str
)
def test_it_is_shown_saved_streamed_and_kept_by_an_update(options, tmp_path, monkeypatch):
    X, y = counts(n=1500)
    data = pd.DataFrame({"x": X[:, 0], "y": y, "firm": np.arange(1500) % 40})
    fit = mp.fit("y ~ x", data, **options)
    assert f"95% limits {fit.auxiliary.lower.iloc[0]:.4g}" in " ".join(fit.summary().split())
    fit.save(tmp_path / "model.json")
    for other in (mp.load(tmp_path / "model.json"), fit.update(data[:50])):
        pd.testing.assert_frame_equal(other.auxiliary, fit.auxiliary)
    monkeypatch.setattr(files, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(files, "CHUNK_BYTES", 20_000)
    data.to_csv(tmp_path / "rows.csv", index=False)
    streamed = mp.fit("y ~ x", tmp_path / "rows.csv", **options)
    assert streamed._refittable is None
    np.testing.assert_allclose(streamed.auxiliary, fit.auxiliary, rtol=1e-4, equal_nan=False)


def test_without_a_covariance_or_from_an_old_file_it_has_the_estimates():
    fit = mp.fit(*counts(), cov=None, **COUNTS)
    np.testing.assert_array_equal(fit.auxiliary, [[fit.theta, np.nan, np.nan, np.nan]])
    old = mp.load(Path(__file__).parents[1] / "estimate" / "version_1" / "regression.json")
    np.testing.assert_allclose(old.auxiliary.loc["sigma"], [old.dispersion**0.5, np.nan, np.nan, np.nan])


def test_changed_rows_cost_theta_its_error_and_say_so():
    X, y = counts(n=80_000)
    fit = mp.fit(X, y, **COUNTS)
    X *= 2
    with pytest.warns(mp.FitWarning, match="changed in place"):
        np.testing.assert_array_equal(fit.auxiliary, [[fit.theta, np.nan, np.nan, np.nan]])
