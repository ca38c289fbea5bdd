"""Far tails and huge shapes, against the textbook formulas in 120-digit arithmetic."""

import mpmath
import numpy as np
import pytest
from mpmath import exp, log, loggamma, mpf
from numpy.testing import assert_allclose

import maxpost as mp
from maxpost.laws import shapes
from maxpost.laws.densities import negative_binomial_logpdf, negative_binomial_theta_derivatives


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(120):
        yield


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


LOGPDF = {
    "normal": lambda x, m, s: -(((x - m) / s) ** 2) / 2 - log(s * mpmath.sqrt(2 * mpmath.pi)),
    "lognormal": lambda x, m, s: LOGPDF["normal"](log(x), m, s) - log(x),
    "student_t": lambda x, v, m, s: (
        -(v + 1) / 2 * log(1 + ((x - m) / s) ** 2 / v) - log_beta(v / 2, 0.5) - log(v) / 2 - log(s)
    ),
    "laplace": lambda x, m, s: -abs(x - m) / s - log(2 * s),
    "logistic": lambda x, m, s: -(x - m) / s - 2 * log(1 + exp(-(x - m) / s)) - log(s),
    "gumbel": lambda x, m, s: -(x - m) / s - exp(-(x - m) / s) - log(s),
    "exponential": lambda x, r: log(r) - r * x,
    "gamma": lambda x, a, r: a * log(r * x) - r * x - loggamma(a) - log(x),
    "weibull": lambda x, k, s: log(k / x) + k * log(x / s) - (x / s) ** k,
    "loglogistic": lambda x, k, s: log(k / x) + k * log(x / s) - 2 * log(1 + (x / s) ** k),
    "beta": lambda x, a, b: (a - 1) * log(x) + (b - 1) * mpmath.log1p(-x) - log_beta(a, b),
    "poisson": lambda k, m: k * log(m) - m - loggamma(k + 1),
    "negative_binomial": lambda k, t, m: t * log(t / (t + m)) + k * log(m / (t + m)) - log_beta(t, k + 1) - log(t + k),
}


def exact_logpdf(law, x):
    return LOGPDF[law.name](mpf(x), *map(mpf, law.parameters.values()))


def exact_log_tail(law, x, side):
    """The density summed or integrated outwards from x, in steps that start at its own rate of decay."""
    peak = exact_logpdf(law, x)
    if law.discrete:
        total, k = mpf(0), int(x) + (side > 0)
        while k >= 0 and (term := exp(exact_logpdf(law, k) - peak)) > 1e-17 * total:
            total, k = total + term, k + side
        return peak + log(total)
    if law.name == "beta":
        place, back = (lambda t: 1 / (1 + exp(-t))), log(mpf(x) / (1 - mpf(x)))
        stretch = lambda t: -t - 2 * log(1 + exp(-t))  # noqa: E731
    elif law.support[0] == 0:
        place, back, stretch = exp, log(x), lambda t: t
    else:
        place, back, stretch = mpmath.sinh, mpmath.asinh(x), lambda t: log(mpmath.cosh(t))

    def height(t):
        return exact_logpdf(law, place(t)) + stretch(t)

    reach = 1 / abs(mpmath.diff(height, back, h=mpf(10) ** -40))
    nodes, weights = np.polynomial.laguerre.laggauss(24)
    terms = [exp(height(back + side * reach * node) + node - peak) for node in map(mpf, nodes)]
    return peak + log(reach * mpmath.fdot(terms, weights.tolist()))


TAILS = [
    (mp.Normal(1, 2), -1e4, 90),
    (mp.LogNormal(1, 0.5), 1e-200, 1e30),
    (mp.StudentT(3, 0, 1), -1e200, 1e90),
    (mp.StudentT(0.1, 0, 1), -1e200, 1e20),
    (mp.StudentT(300, 0, 1), -500, 9),
    (mp.StudentT(1e12, 0, 1), -60, 8),
    (mp.Laplace(1, 2), -5000, 80),
    (mp.Logistic(1, 2), -5000, 80),
    (mp.Gumbel(1, 2), -20, 5000),
    (mp.Exponential(1e-30), 1e-300, 1e34),
    (mp.Gamma(2.5, 3), 1e-200, 1000),
    (mp.Gamma(0.01, 1e-30), 1e-300, 1e32),
    (mp.Gamma(500, 1), 10, 5000),
    (mp.Gamma(1e8, 1), 1e8 - 6e4, 1e8 + 6e4),
    (mp.Gamma(1e14, 1), 1e14 - 5e8, 1e14 + 7e7),
    (mp.Weibull(3, 1e10), 1e-300, 1e12),
    (mp.LogLogistic(3, 1e-10), 1e-300, 1e300),
    (mp.Beta(2.5, 40), 1e-200, 1 - 1e-12),
    (mp.Beta(3, 1e13), 1e-25, 1e-9),
    (mp.Beta(2.0**34, 2.0**34), 0.5 - 2.0**-12, 0.5 + 2.0**-15),
    (mp.Beta(2.0**44, 3 * 2.0**44), 0.25 - 2.0**-18, 0.25 + 2.0**-18),
    (mp.Poisson(2000), 3, 9000),
    (mp.Poisson(2e4), 19_000, 21_500),
    (mp.NegativeBinomial(900, 2000), 2, 20_000),
    (mp.NegativeBinomial(0.3, 2), None, 10_000),
    (mp.NegativeBinomial(1e14, 900), 5, 3000),
    (mp.NegativeBinomial(1e14, 100), 40, 180),
]


@pytest.mark.parametrize(("law", "low", "high"), TAILS, ids=repr)
def test_far_tails(law, low, high):
    for x, side, small, large in ((low, -1, law.logcdf, law.logsf), (high, 1, law.logsf, law.logcdf)):
        if x is not None:
            expected = exact_log_tail(law, x, side)
            assert_allclose(law.logpdf(x), float(exact_logpdf(law, x)), rtol=1e-13)
            assert_allclose(small(x), float(expected), rtol=1e-11)  # the accuracy of the quadrature
            assert_allclose(large(x), float(mpmath.log1p(-exp(expected))), rtol=1e-9, atol=1e-305)


@pytest.mark.parametrize("size", [2.0**power for power in (-20, -3, 0, 3, 4, 10, 24, 50)])
def test_log_density_keeps_its_digits_at_any_shape(size):
    laws = [
        mp.Gamma(size, 1),
        mp.Beta(size, 3 * size),
        mp.Beta(2, size),
        mp.StudentT(size, 0, 1),
        mp.Poisson(size),
        mp.NegativeBinomial(size, 7),
        mp.NegativeBinomial(3, size),
    ]
    for law in laws:
        x = np.array([-2.0, 0.3]) if law.name == "student_t" else law.quantile([0.02, 0.5, 0.99])
        x = x[(x != 0) & (x != 1)] if not law.discrete else x
        if law.name == "beta":  # so that b·x − a·(1 − x) is exact, and the question well posed
            x = x.astype("float32").astype(float)
            x = x[(x > 0) & (x < 1)]
        assert_allclose(law.logpdf(x), [float(exact_logpdf(law, one)) for one in x], rtol=1e-13, atol=2e-14)


@pytest.mark.parametrize(("law", "low", "high"), [case for case in TAILS if not case[0].discrete], ids=repr)
def test_quantiles_far_out(law, low, high):
    for level in (1e-200, 1e-30, 1e-7, 1 - 2.0**-23, 1 - 2.0**-40):
        x = law.quantile(level)
        margin = 1e-11 * abs(x) + 1e-300 if np.isfinite(x) else 0
        below = law.logcdf([min(x - margin, 1e308), max(x + margin, -1e308)])
        assert below[0] <= np.log(level) <= below[1]


@pytest.mark.parametrize("theta", [1e-4, 0.7, 11.5, 300, 1e7, 1e14])
def test_theta_derivatives(theta):
    k, mean = np.array([0, 1, 9, 400]), np.array([2.5, 0.01, 4, 350])
    found = negative_binomial_theta_derivatives(k, theta, mean)
    for order in (1, 2):
        expected = [
            mpmath.diff(lambda t, y=y, m=m: LOGPDF["negative_binomial"](y, t, m), mpf(theta), order)
            for y, m in zip(map(mpf, k.tolist()), map(mpf, mean.tolist()), strict=True)
        ]
        assert_allclose(found[order - 1], np.array(expected, dtype=float), rtol=1e-10)


def test_infinite_theta_is_poisson():
    assert_allclose(negative_binomial_logpdf([0, 2], np.inf, [3, 3]), [-3, np.log(4.5) - 3], rtol=1e-14)
    assert_allclose(negative_binomial_theta_derivatives([0, 2], np.inf, 3), 0)


@pytest.mark.parametrize("df", [0.01, 1, 23, 25, 1e5, 1e13])
def test_peak_of_student_t_in_df(df):
    expected = [mpmath.diff(lambda v: LOGPDF["student_t"](0, v, 0, 1), mpf(df), order) for order in (1, 2)]
    assert_allclose(shapes.StudentShape(df).log_peak_derivatives, np.array(expected, dtype=float), rtol=1e-11)


@pytest.mark.parametrize(
    "shape",
    [shapes.NORMAL, shapes.LAPLACE, shapes.LOGISTIC, shapes.GUMBEL_MIN, shapes.GUMBEL_MAX, shapes.StudentShape(3)],
)
def test_tail_derivatives_match_differences(shape):
    z, step = np.array([-30, -3, -0.4, 0.2, 2, 30]), 1e-5
    for tail in (shape.below, shape.above):
        here, ahead, behind = tail(z), tail(z + step), tail(z - step)
        for order in (0, 1):
            assert_allclose(here[order + 1], (ahead[order] - behind[order]) / (2 * step), rtol=1e-6, atol=1e-9)


def test_entropy_and_variance_of_nearly_normal_laws():
    laws = [mp.Gamma(1e14, 3), mp.Beta(1e14, 2e14), mp.Poisson(1e12), mp.NegativeBinomial(1e12, 1e12)]
    for law in [*laws, mp.StudentT(1e14, 0, 2)]:
        assert law.entropy() == pytest.approx(np.log(2 * np.pi * np.e * law.variance) / 2, rel=1e-9)
    assert mp.Weibull(1e9, 1).variance == pytest.approx(np.pi**2 / 6e18, rel=1e-8, abs=0)


def test_entropy_of_a_wide_geometric_law():
    mean = 3e6
    assert mp.NegativeBinomial(1, mean).entropy() == pytest.approx(np.log1p(mean) + mean * np.log1p(1 / mean))


@pytest.mark.parametrize("law", [mp.Poisson(3), mp.Poisson(40), mp.NegativeBinomial(2, 5), mp.Bernoulli(0.3)])
def test_a_level_on_a_step_of_the_cdf_gives_that_step(law):
    k = np.arange(law.quantile(1 - 1e-9))
    assert np.array_equal(law.quantile(law.to_scipy().cdf(k)), k)


def test_a_huge_theta_keeps_its_mean_in_scipy():
    assert mp.NegativeBinomial(1e18, 3).to_scipy().mean() == 3
