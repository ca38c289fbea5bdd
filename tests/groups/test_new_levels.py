"""A level that the fit never saw, against integrals over the levels' law."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import maxpost as mp
from maxpost.families.links import LINKS
from maxpost.families.scalar import Binomial, GammaFamily
from maxpost.regression.model.averaging import log_mean_over_levels, mean_over_levels

INVERSE_LINKS = {"logit": special.expit, "probit": special.ndtr, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}


def over_normal(function, mean, sd, **options):
    return integrate.quad(
        lambda at: function(at) * stats.norm.pdf(at, mean, sd), mean - 9 * sd, mean + 9 * sd, **options
    )[0]


@pytest.mark.parametrize("link", INVERSE_LINKS)
def test_a_probability_is_averaged_however_wide_the_law(link):
    eta, sd = np.array([-6.0, -1.6, 0.3, 2.0]), np.array([0.1, 4.0, 1.0, 9.0])
    expected = [over_normal(INVERSE_LINKS[link], *pair, points=[0], epsabs=0) for pair in zip(eta, sd, strict=True)]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(mean_over_levels(Binomial(LINKS[link]), eta, sd[None] ** 2), expected, rtol=1e-7)


def test_an_inverse_link_far_from_its_pole_has_its_mean():
    found = mean_over_levels(GammaFamily(LINKS["inverse"]), np.array([2.0]), np.array([[0.04]]))
    assert found == pytest.approx([over_normal(np.reciprocal, 2, 0.2)], rel=1e-9)


def test_a_density_is_averaged_however_narrow_or_far():
    y, noise = np.array([0.3, 40.0, -2.0, 1.0, 5.0]), np.array([1, 1, 1e-5, 100, 0.1])
    variances = np.array([[1.0, 4, 9, 1, 0]])
    found = log_mean_over_levels(lambda eta: stats.norm.logpdf(y, eta, noise), np.zeros(5), variances)
    np.testing.assert_allclose(found, stats.norm.logpdf(y, 0, np.sqrt(noise**2 + variances[0])), rtol=1e-8)


def test_a_pooled_category_predicts_and_scores_a_new_level():
    rng = np.random.default_rng(0)
    level = np.repeat(np.arange(30), 8)
    table = pd.DataFrame({"g": level.astype(str), "x": rng.normal(size=240)})
    table["y"] = rng.poisson(np.exp(1 + 0.3 * table.x + rng.normal(0, 0.8, 30)[level]))
    fit = mp.fit("y ~ x + g", table, family="poisson", prior={"g": "auto"})
    new = pd.DataFrame({"g": ["new", "newer"], "x": [0.5, -1], "y": [0, 60]})
    eta, sd = fit.params["Intercept"] + fit.params["x"] * new.x, fit.prior["g"].sd
    np.testing.assert_allclose(fit.predict(new), np.exp(eta + sd**2 / 2))
    np.testing.assert_allclose(fit.predict(new[["x"]], groups=False), fit.predict(new))
    np.testing.assert_allclose(fit.predict(new.assign(g="3"), groups=False), fit.predict(new))
    chances = [
        over_normal(lambda at, y=y: stats.poisson.pmf(y, np.exp(at)), own, sd, points=[4], epsabs=0)
        for y, own in zip(new.y, eta, strict=True)
    ]
    assert fit.score(new) == pytest.approx(-np.mean(np.log(chances)), rel=1e-6)


def test_the_classes_of_a_softmax_have_independent_levels():
    rng = np.random.default_rng(1)
    level = np.repeat(np.arange(20), 15)
    scores = [0, 1, -1] + rng.normal(0, 1.5, (20, 3))[level] + rng.gumbel(size=(300, 3))
    table = {"g": level.astype(str), "y": np.array(list("abc"))[scores.argmax(axis=1)]}
    fit = mp.fit("y ~ g", table, prior="auto")
    draws = fit.params.filter(like="Intercept").to_numpy() + rng.normal(0, fit.prior["g"].sd, (400_000, 3))
    np.testing.assert_allclose(fit.predict({"g": ["new"]})[0], special.softmax(draws, axis=1).mean(axis=0), atol=3e-3)
