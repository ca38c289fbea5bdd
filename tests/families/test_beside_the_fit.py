"""Resampled rows, residuals, far tails and remedies, in families that share no other code."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import maxpost as mp


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_a_row_s_copies_do_not_vouch_for_it(family):
    """The columns are noise, which a row that its own copies predict would seem to need."""
    rng = np.random.default_rng(1)
    X, times, events = rng.normal(size=(60, 14)), rng.weibull(1.5, 60), rng.random(60) < 0.7
    again = np.arange(180) % 60
    flat, once = (mp.fit(X, times, family=family, event=events, prior=each).params for each in (None, "auto"))
    repeated = mp.fit(X[again], times[again], family=family, event=events[again], prior="auto").params
    weighted = mp.fit(X, times, family=family, event=events, weights=3, prior="auto").params
    flat_size, once_size, size = (np.linalg.norm(each.filter(like="x")) for each in (flat, once, repeated))
    assert abs(size - once_size) < 0.25 * flat_size
    np.testing.assert_allclose(weighted, repeated, atol=1e-4)


def residuals_of(fit):
    [panel] = [each for each in fit._panels() if each.title == "Residuals"]
    return panel.layers[-1].y


def test_a_heavy_tail_does_not_hide_an_outlier_from_the_plot():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = x + rng.normal(size=200)
    y[7] = 50
    fit = mp.fit(x, y, family="student_t", df=4)
    expected = stats.norm.ppf(stats.t.cdf((y - fit.predict(x)) / fit.sigma, 4))
    np.testing.assert_allclose(residuals_of(fit), expected, atol=1e-6)


@pytest.mark.parametrize(("family", "part"), [("poisson", "zero"), ("poisson", "hurdle"), ("lognormal", "hurdle")])
def test_residuals_beside_zeros_are_normal_under_the_right_law(family, part):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    y = rng.poisson(np.exp(1.5 + 0.2 * x)) if family == "poisson" else rng.lognormal(x, 0.3)
    fit = mp.fit(x, y * (rng.random(1000) < 0.6), family=family, **{part: "~ x0"})
    assert stats.kstest(residuals_of(fit), "norm").pvalue > 0.05


@pytest.mark.parametrize("options", [{}, {"zero": "~ 1"}, {"scale": "~ x0"}])
def test_a_negative_binomial_s_survival_keeps_its_digits_far_out(options):
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=300), np.array([-1, 0, 2.5, 3, 400, np.inf])
    fit = mp.fit(x, rng.negative_binomial(3, 0.4, 300) * (rng.random(300) < 0.8), family="negative_binomial", **options)
    theta = fit.predict(x[:1], kind="scale") if "scale" in options else fit.theta
    mean = fit.predict(x[:1], kind="base" if "zero" in options else "mean")
    share = np.where(counts < 0, 1, fit.predict(x[:1]) / mean)
    expected = share * stats.nbinom.sf(counts, theta, theta / (theta + mean))
    np.testing.assert_allclose(fit.survival(x[:1], counts)["estimate"], expected, rtol=1e-8)


def test_so_do_beta_s_and_student_s():
    rng = np.random.default_rng(0)
    table = {"y": rng.beta(10, 30, 100)}
    fit = mp.fit("y ~ 1", table, family="beta")
    mean = fit.predict(table)[0]
    expected = stats.beta.sf(0.95, mean * fit.phi, (1 - mean) * fit.phi)
    np.testing.assert_allclose(fit.survival(table, 0.95)["estimate"], expected, rtol=1e-8)
    fit = mp.fit("y ~ 1", table, family="student_t", df=20)
    expected = stats.t.sf(9, 20, fit.params["Intercept"], fit.sigma)
    np.testing.assert_allclose(fit.survival(table, 9)["estimate"], expected, rtol=1e-8)


@pytest.mark.parametrize(("family", "curve"), [("gaussian", np.array), ("gaussian", np.ones_like), ("gamma", np.exp)])
def test_an_exact_fit_has_no_spread_to_explain(family, curve):
    x = np.linspace(-1, 1, 50)
    with pytest.raises(mp.NoEstimateError, match="Leave out scale="):
        mp.fit(x, curve(x), family=family, scale="~ x0")
    np.testing.assert_allclose(mp.fit(x, curve(x), family=family).predict(x), curve(x), atol=1e-6)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian", "lognormal"])
def test_the_dispersion_above_a_hurdle_is_an_attribute(family, tmp_path):
    rng = np.random.default_rng(0)
    table = {"y": rng.gamma(4, 1, 200) * (rng.random(200) < 0.7)}
    above = table["y"][table["y"] > 0]
    expected = {
        "gamma": 1 / stats.gamma.fit(above, floc=0)[0],
        "inverse_gaussian": np.mean(1 / above - 1 / above.mean()),
        "lognormal": np.log(above).var(),
    }
    fit = mp.fit("y ~ 1", table, family=family, hurdle="~ 1")
    fit.save(tmp_path / "fit.json")
    assert fit.dispersion == mp.load(tmp_path / "fit.json").dispersion == pytest.approx(expected[family], rel=1e-4)


def test_strata_in_a_list_are_names():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(3, size=(90, 2)), columns=["a", "b"]).assign(x=rng.random(90), t=rng.random(90))
    listed, named = (mp.fit("t ~ x", table, family="cox", strata=each) for each in (["a"], "a"))
    assert listed.loglik == named.loglik
    with pytest.raises(mp.InputError, match=r"table\[\['a', 'b'\]\]\.astype\(str\)\.agg\('/'\.join, axis=1\)"):
        mp.fit("t ~ x", table, family="cox", strata=["a", "b"])
    table["stratum"] = table[["a", "b"]].astype(str).agg("/".join, axis=1)
    joined, coded = (mp.fit("t ~ x", table, family="cox", strata=each) for each in ("stratum", 3 * table.a + table.b))
    assert joined.loglik == pytest.approx(coded.loglik)


@pytest.mark.parametrize(
    ("options", "common"), [({"family": "gamma"}, None), ({"family": "lognormal", "dispersion": 0.25}, 0.25)]
)
def test_a_hurdle_s_path_has_a_dispersion_only_if_its_steps_share_one(options, common):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=100), rng.gamma(4, 1, 100) * (rng.random(100) < 0.7)
    assert mp.path(x, y, hurdle="~ 1", **options).dispersion == common


def test_a_stated_sigma_above_a_hurdle_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    table = {"y": rng.gamma(4, 1, 50) * (rng.random(50) < 0.7)}
    mp.fit("y ~ 1", table, family="lognormal", hurdle="~ 1", dispersion=0.25).save(tmp_path / "fit.json")
    above = table["y"][table["y"] > 0]
    expected = len(above) / 50 * np.exp(np.log(above).mean() + 0.25 / 2)
    np.testing.assert_allclose(mp.load(tmp_path / "fit.json").predict(table), expected, rtol=1e-4)
