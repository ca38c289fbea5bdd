"""Any continuous SciPy law, judged by SciPy's own fit and densities, and by our laws where they are the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import maxpost as mp

SHAPES = {
    **dict.fromkeys(("cauchy", "expon", "halfnorm", "laplace", "levy_l", "uniform", "semicircular"), ()),
    "skewnorm": (4,),
    "gamma": (3,),
    "lomax": (1.9,),
    "genextreme": (-0.1,),
    "weibull_max": (2.9,),
    "dweibull": (2.1,),
    "dgamma": (1.5,),
    "beta": (3, 4),
    "johnsonsu": (1, 2),
    "exponweib": (2.9, 2),
}
SKEWED = stats.skewnorm.rvs(4, size=200, random_state=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")
@pytest.mark.parametrize("name", SHAPES)
def test_the_likelihood_is_no_lower_than_scipys_or_the_truths(name):
    law, truth = getattr(stats, name), (*SHAPES[name], 3, 2)
    x = law.rvs(*truth, size=300, random_state=1)
    fit = mp.fit_distribution(x, law)
    assert list(fit.names) == [*(law.shapes or "").replace(",", "").split(), "loc", "scale"]
    assert fit.loglik == pytest.approx(law.logpdf(x, *fit.params).sum(), abs=1e-6)
    assert fit.loglik > max(law.logpdf(x, *each).sum() for each in (law.fit(x), truth)) - 1e-4


@pytest.mark.parametrize("unit", [1e-6, 1e8])
def test_censoring_truncation_and_weights_are_as_for_our_own_law(unit):
    x = unit * (1 + mp.Weibull(2, 5).sample(80, 0))
    rows = mp.Censored(x, np.select([np.arange(80) % 4 == 0, np.arange(80) % 4 == 1], [np.inf, x + unit], x))
    options = {"weights": np.arange(80) % 3, "truncation": (unit, None)}
    own = mp.fit_distribution(rows, "weibull", **options)
    fit = mp.fit_distribution(rows, stats.weibull_min, fixed={"loc": 0}, **options)
    assert_allclose(fit.params[["c", "scale"]], own.params, rtol=1e-5)
    assert_allclose(fit.se[["c", "scale"]], own.se, rtol=1e-3)
    assert_allclose(fit.interval(method="profile").loc[["c", "scale"]], own.interval(method="profile"), rtol=1e-4)


def test_an_end_that_rests_on_a_value_has_limits_that_hold_the_exact_ones():
    x = stats.expon.rvs(3, 2, size=40, random_state=0)
    fit = mp.fit_distribution(x, stats.expon)
    assert_allclose(fit.params, [x.min(), x.mean() - x.min()], rtol=1e-6)
    reach = stats.f.ppf(0.95, 2, 78) * (x.mean() - x.min()) / 39
    assert np.isnan(fit.se["loc"])
    assert reach < x.min() - fit.interval().lower["loc"] < 2 * reach


def test_it_is_saved_by_name_and_serves_as_a_prior(tmp_path):
    fit = mp.fit_distribution(SKEWED, "scipy.skewnorm")
    under = mp.fuse([1.2, 0.7], noise=0.5, prior=fit.law)
    for each in (fit, under):
        each.save(tmp_path / "model.json")
        assert mp.load(tmp_path / "model.json").summary() == each.summary()
    assert mp.load(tmp_path / "model.json").prior == fit.law
    assert_allclose(fit.quantile([0.1, 0.9]).estimate, stats.skewnorm.ppf([0.1, 0.9], *fit.params))


def test_a_law_of_ones_own_is_fitted_but_not_saved(tmp_path):
    class Secant(stats.rv_continuous):
        def _pdf(self, x):
            return 1 / (np.pi * np.cosh(x))

        def _cdf(self, x):
            return 2 / np.pi * np.arctan(np.exp(x))

    fit = mp.fit_distribution(SKEWED, Secant(name="secant"))
    assert_allclose(fit.params, stats.hypsecant.fit(SKEWED), rtol=1e-3)
    with pytest.raises(mp.InputError, match="holds no code"):
        fit.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_an_infinite_likelihood_is_an_error_whose_remedy_works():
    x = stats.gamma.rvs(0.5, size=100, random_state=0)
    with pytest.raises(mp.NoEstimateError, match=r"fixed=\{'loc': 0\}"):
        mp.fit_distribution(x, stats.gamma)
    assert_allclose(mp.fit_distribution(x, stats.gamma, fixed={"loc": 0}).params, stats.gamma.fit(x, floc=0), rtol=1e-5)


@pytest.mark.parametrize(
    ("law", "words"),
    [
        (stats.norm(0, 1), "without calling it"),
        (stats.poisson, "mp.maximize"),
        ("scipy.skewnrom", "skewnorm"),
        ("scipy.ttest_ind", "continuous SciPy law"),
        (stats.vonmises, "'scale': 1"),
    ],
    ids=range(5),
)
def test_what_is_no_continuous_law_is_refused(law, words):
    with pytest.raises(mp.InputError, match=words):
        mp.fit_distribution(SKEWED, law)
