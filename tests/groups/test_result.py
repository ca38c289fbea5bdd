"""What a fit with groups shows, against a linear mixed model in dense matrices and against closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import maxpost as mp

FORMULA = "y ~ x + (1 + x | g)"


def visits(seed=0, levels=12, rows=7):
    rng = np.random.default_rng(seed)
    level, x = np.repeat(np.arange(levels), rows), rng.uniform(0, 4, levels * rows)
    own = rng.multivariate_normal([0, 0], [[4, 0.8], [0.8, 1]], levels)[level]
    return pd.DataFrame({"g": 100 + level, "x": x, "y": 3 + x + own[:, 0] + own[:, 1] * x + rng.normal(size=len(x))})


TABLE = visits()
X = np.column_stack([np.ones(len(TABLE)), TABLE.x])
INDICATORS = pd.get_dummies(TABLE.g, dtype=float).to_numpy()
Z = np.hstack([INDICATORS, INDICATORS * X[:, 1:]])


@pytest.fixture(scope="module")
def fit():
    return mp.fit(FORMULA, TABLE)


def covariance_of(group):
    return group.correlation.to_numpy() * np.outer(group.sd, group.sd)


def greatest_likelihood(columns, y=TABLE.y):
    def loss(entries):
        root = np.array([[entries[0], 0], entries[1:3]])
        whole = Z @ np.kron(root @ root.T, np.eye(12)) @ Z.T + entries[3] ** 2 * np.eye(len(Z))
        weighted = np.linalg.solve(whole, columns)
        residual = y - columns @ np.linalg.solve(weighted.T @ columns, weighted.T @ y)
        return (np.linalg.slogdet(2 * np.pi * whole)[1] + residual @ np.linalg.solve(whole, residual)) / 2

    return -optimize.minimize(loss, [2, 0.4, 1, 1]).fun


def test_the_levels_are_the_best_linear_predictions_and_in_no_table(fit):
    group = fit.groups["g"]
    of_levels = np.kron(covariance_of(group), np.eye(12))
    inverse = np.linalg.inv(Z @ of_levels @ Z.T + fit.sigma**2 * np.eye(len(Z)))
    cov = np.linalg.inv(X.T @ inverse @ X)
    effects = of_levels @ Z.T @ inverse @ (TABLE.y - X @ (params := cov @ X.T @ inverse @ TABLE.y))
    np.testing.assert_allclose(fit.params, params, rtol=1e-6)
    np.testing.assert_allclose(fit.cov, cov, rtol=1e-6)
    np.testing.assert_allclose(group.effects, effects.reshape(2, 12).T, atol=1e-6)
    np.testing.assert_allclose(fit.predict(TABLE), X @ params + Z @ effects, atol=1e-6)
    assert list(group.effects.index) == list(range(100, 112))
    assert list(group.effects) == list(group.sd.index) == list(fit.table().index) == list(fit.sample(3))
    assert list(fit.table()) == ["estimate", "se", "lower", "upper", "df", "t", "p"]
    assert set(fit.auxiliary.index) == {"sigma", "sd(g)", "sd(x | g)", "cor(Intercept, x | g)"}

    left = inverse - inverse @ X @ cov @ X.T @ inverse
    at_known_scales = np.sqrt(np.diag(of_levels - of_levels @ Z.T @ left @ Z @ of_levels)).reshape(2, 12).T
    assert ((group.effects_se >= at_known_scales) & (group.effects_se < 1.3 * at_known_scales)).all(axis=None)
    one = group.table(0.9).loc[103, "x"]
    assert one.lower < group.effects.x[103] - 1.64 * one.se < one.estimate < one.upper
    assert fit.effective_parameters == pytest.approx(1 + len(Z) - fit.sigma**2 * np.trace(left))


def test_fits_are_compared_by_their_greatest_marginal_likelihoods(fit):
    fits = {"slope": fit, "none": mp.fit("y ~ 1 + (1 + x | g)", TABLE), "plain": mp.fit("y ~ x", TABLE)}
    ranking = mp.compare(fits)
    assert ranking.loglik[["slope", "none"]].tolist() == pytest.approx(
        [greatest_likelihood(X), greatest_likelihood(X[:, :1])], abs=1e-5
    )
    assert ranking.parameters.to_dict() == pytest.approx({"slope": 6, "none": 5, "plain": 3})
    assert fit.bic == pytest.approx(6 * np.log(len(Z)) - 2 * fit.loglik)
    likeliest = mp.fit(FORMULA, TABLE, reml=False)
    assert (likeliest.restricted_loglik, fits["plain"].restricted_loglik, fits["plain"].groups) == (None, None, {})
    assert likeliest.aic == pytest.approx(fit.aic, abs=1e-5)


def test_a_profile_follows_the_marginal_likelihood_with_its_scales(fit):
    upper = fit.interval(method="profile").upper.x
    fall = fit.loglik - greatest_likelihood(X[:, :1], TABLE.y - upper * TABLE.x)
    assert 2 * fall == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_a_new_level_has_the_law_of_all_levels(fit):
    new = pd.DataFrame({"g": [1, 2], "x": [0.0, 3.0], "y": [-2.0, 9.0]})
    rows = np.column_stack([np.ones(2), new.x])
    mean, variance = rows @ fit.params, np.diag(rows @ covariance_of(fit.groups["g"]) @ rows.T)
    np.testing.assert_allclose(fit.predict(new), mean)
    pd.testing.assert_frame_equal(fit.predict_interval(new[["x"]], groups=False), fit.predict_interval(new))
    law = stats.norm(mean, np.sqrt(variance + fit.sigma**2))
    outcome = fit.predict_interval(new, kind="observation")
    assert ((law.ppf(0.975) < outcome.upper) & (outcome.upper < law.ppf(0.999))).all()
    np.testing.assert_allclose(fit.quantile(new, [0.1]).estimate, law.ppf(0.1), rtol=1e-6)
    np.testing.assert_allclose(fit.survival(new, [5]).estimate, law.sf(5), rtol=1e-6)
    assert fit.score(new) == pytest.approx(-law.logpdf(new.y).mean())


def test_the_summary_has_a_row_for_each_scale_and_none_for_a_level(fit):
    for page in (fit.summary(), fit._repr_html_()):
        assert all(words in page for words in ("sd(x | g)", "cor(Intercept, x | g)", "g (12 levels)", "REML"))
        assert "103" not in page.replace("0.103", "")
        assert "singular" not in page


def test_the_picture_names_the_levels_in_order(fit):
    from matplotlib import pyplot

    figure = fit.plot()
    [axes] = (axes for axes in figure.axes if axes.get_title("left") == "Intercept | g")
    order = fit.groups["g"].effects.Intercept.sort_values(ascending=False).index
    assert [label.get_text() for label in axes.get_yticklabels()] == list(map(str, order))
    pyplot.close(figure)


@pytest.mark.parametrize("how", ["file", "pickle"])
def test_a_kept_fit_has_all_that_it_had(fit, how, tmp_path):
    fit.save(tmp_path / "fit.json")
    kept = mp.load(tmp_path / "fit.json") if how == "file" else pickle.loads(pickle.dumps(fit))
    new = pd.DataFrame({"g": [103, 7], "x": [1.0, 2.0]})
    assert (kept.summary(), kept.aic, kept.restricted_loglik) == (fit.summary(), fit.aic, fit.restricted_loglik)
    pd.testing.assert_frame_equal(kept.groups["g"].table(), fit.groups["g"].table())
    pd.testing.assert_frame_equal(kept.groups["g"].correlation, fit.groups["g"].correlation)
    for kind in ("mean", "observation"):
        pd.testing.assert_frame_equal(kept.predict_interval(new, 0.9, kind), fit.predict_interval(new, 0.9, kind))


def test_an_update_is_the_fit_of_all_rows_at_the_earlier_scales():
    is_first = (TABLE.g < 109) & (TABLE.index % 7 < 5)
    first = mp.fit(FORMULA, TABLE[is_first])
    of_levels = np.kron(covariance_of(first.groups["g"]), np.eye(12))
    inverse = np.linalg.inv(Z @ of_levels @ Z.T + first.sigma**2 * np.eye(len(Z)))
    params = np.linalg.solve(X.T @ inverse @ X, X.T @ inverse @ TABLE.y)
    effects = (of_levels @ Z.T @ inverse @ (TABLE.y - X @ params)).reshape(2, 12).T
    for later in (
        first.update(TABLE[~is_first]),
        mp.fit(FORMULA, TABLE[~is_first], prior=first, dispersion=first.dispersion),
    ):
        np.testing.assert_allclose(later.params, params, rtol=1e-6)
        np.testing.assert_allclose(later.groups["g"].effects, effects, atol=1e-6)
        pd.testing.assert_series_equal(later.groups["g"].sd, first.groups["g"].sd)
        assert later.predict_interval({"g": [7], "x": [1]}).notna().all(axis=None)


def test_a_scale_of_0_is_an_answer_with_its_explanation():
    table = pd.DataFrame({"g": np.repeat(list("abcdef"), 4), "y": np.tile([-2.0, -1, 1, 2], 6) + np.arange(24) / 50})
    fit = mp.fit("y ~ 1 + (1 | g)", table)
    group = fit.groups["g"]
    assert (group.sd.Intercept, group.effects.abs().max().Intercept) == (0, 0)
    assert (group.effects_se > 0.05).all(axis=None)
    assert fit.sigma == pytest.approx(table.y.std())
    text = " ".join(fit.summary().split())
    assert "singular" in text
    remedy = text.partition("pass prior=")[2].partition("}")[0]
    assert remedy.startswith("{'sd(g)': mp.Gamma(2, ")
    prior = {"sd(g)": mp.Gamma(2, float(remedy.rpartition(",")[2][:-1]))}
    assert mp.fit("y ~ 1 + (1 | g)", table, prior=prior).groups["g"].sd.Intercept > 0.1
    assert fit.update(table.assign(g=table.g.replace("a", "z"))).params.Intercept == pytest.approx(table.y.mean())


def test_a_correlation_of_1_is_an_answer_with_its_explanation():
    level, x = np.repeat(np.arange(8), 4), np.tile([0.0, 1, 2, 3], 8)
    table = pd.DataFrame({"g": level, "x": x, "y": level * (1 + x) + np.tile([1, -1, -1, 1], 8) * (-1.0) ** level})
    fit = mp.fit(FORMULA, table)
    assert fit.groups["g"].correlation.x.Intercept == 1
    assert "cor(Intercept, x | g) is exactly 1" in " ".join(fit.summary().split())
    later = fit.update(table.assign(g=table.g + 8))
    assert np.corrcoef(later.groups["g"].effects.T)[0, 1] == pytest.approx(1)
