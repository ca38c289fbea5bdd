import math

import mpmath
import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import maxpost as mp

Z = np.array([5.1, 3.0, 1.9, 1.1, 0.7, 0.4])
T = np.arange(6.0)
FUNCTIONS = ("exp", "log", "sin", "cos", "pi")
quiet = pytest.mark.filterwarnings("ignore::maxpost.FitWarning")


def decay(a, b):
    return a * np.exp(-b * T)


def exact_decay():
    """The optimum and its expected and observed standard errors at noise 0.1, from the analytic derivatives."""

    def rows(x):
        return np.array([decay(1, x[1]), -T * decay(*x)])

    x = optimize.root(lambda x: rows(x) @ (Z - decay(*x)), [5, 0.5], tol=1e-14).x
    cross, own = (Z - decay(*x)) @ (T * decay(1, x[1])), -(Z - decay(*x)) @ (T * T * decay(*x))
    gram = rows(x) @ rows(x).T
    return x, *(0.1 * np.sqrt(np.linalg.inv(gram + rest).diagonal()) for rest in (0, [[0, cross], [cross, own]]))


BEST, SE, OBSERVED_SE = exact_decay()


def nist(case):
    data = pd.read_csv(case["data"])
    scope = {name: getattr(np, name) for name in (*FUNCTIONS, "arctan")}
    scope |= {name: data[name].to_numpy(float) for name in data}
    return eval(case["response"], scope), eval(f"lambda {','.join(case['certified'])}: {case['model']}", scope)


@pytest.mark.parametrize("start", ["start1", "start2"])
@pytest.mark.parametrize("case", reference.cases("nonlinear", "nist"))
def test_nist(case, start):
    z, model = nist(case)
    fit = mp.fuse(z, model, start=case[start])
    assert fit.params.to_dict() == pytest.approx(case["certified"], 1e-6, 0)
    # Lanczos1's residuals are only a few hundred times their own rounding.
    assert fit.se.to_dict() == pytest.approx(case["certified_sd"], 2e-3 if case["name"] == "Lanczos1" else 1e-5, 0)


# The sets where the two informations differ most, and the worst conditioned.
TELLING = (None, "BoxBOD", "MGH09", "Thurber", "Bennett5", "MGH10", "Lanczos1", "Rat43")


@pytest.mark.parametrize("case", [case for case in reference.cases("nonlinear", "nist") if case.id in TELLING])
def test_observed_information_matches_forty_digits(case):
    z, model = nist(case)
    fit = mp.fuse(z, model, start=case["start2"], information="observed")
    rows = pd.read_csv(case["data"]).to_dict("records")
    scope = {name: getattr(mpmath, name) for name in FUNCTIONS} | {"arctan": mpmath.atan}
    residual = compile(f"{case['response']} - ({case['model']})", "model", "eval")

    def loss(*x):
        named = dict(zip(fit.names, x, strict=True))
        return sum(eval(residual, scope, row | named) ** 2 for row in rows) / 2

    with mpmath.workdps(40):
        units = np.eye(len(fit.names), dtype=int)
        x = [mpmath.mpf(value) for value in fit.params]
        hessian = mpmath.matrix([[mpmath.diff(loss, x, one + other) for one in units] for other in units])
        se = [fit.noise * float(mpmath.sqrt((hessian**-1)[place, place])) for place in range(len(x))]
    assert fit.se.to_numpy() == pytest.approx(se, 1e-4, 0)


@pytest.mark.parametrize("case", reference.cases("linear", "nist"))
def test_nist_linear(case):
    from formulaic import model_matrix

    y, matrix = model_matrix(case["formula"], pd.read_csv(case["data"]).astype(float))
    fit = mp.fuse(y.to_numpy(), matrix.to_numpy())
    certified, sd = (np.array([case[key][name] for name in matrix]) for key in ("certified", "certified_sd"))
    # Wampler5's standard errors are ten million times its coefficients.
    assert (np.abs(fit.params.to_numpy() - certified) <= 1e-6 * np.abs(certified) + 1e-11 * sd).all()


T32 = T.astype("float32")
ROUGH = {
    "float32 array": lambda a, b: a * np.exp(-b * T32),
    "float32 series": lambda a, b: a * np.exp(-b * pd.Series(T32)),
    "float32 throughout": lambda a, b: np.float32(a) * np.exp(-np.float32(b) * T32),
    "float32 in hiding": lambda a, b: (np.float32(a) * np.exp(-np.float32(b) * T32)).astype(float),
    "one float32 parameter": lambda a, b: a * np.exp(-float(np.float32(b)) * T),
    "six decimals": lambda a, b: np.round(decay(a, b), 6),
    "a list from math": lambda a, b: [a * math.exp(-(math.sqrt(b) ** 2) * t) for t in T],
    "an equation solved": lambda a, b: integrate.odeint(lambda y, _: -b * y, a, T)[:, 0],
}


@pytest.mark.parametrize("start", [(1, 1), (5, 0.5), (0, 0)])
@pytest.mark.parametrize("model", ROUGH.values(), ids=ROUGH)
def test_a_model_of_low_precision(model, start):
    fit = mp.fuse(Z, model, 0.1, start=start)
    assert (fit.params.to_numpy() - BEST) / SE == pytest.approx([0, 0], abs=1e-3)
    assert fit.se.to_numpy() == pytest.approx(SE, rel=1e-3)
    observed = mp.fuse(Z, model, 0.1, start=start, information="observed")
    assert observed.se.to_numpy() == pytest.approx(OBSERVED_SE, rel=1e-3)


@given(st.integers(-20, 20), st.integers(-20, 20), st.booleans())
def test_units_do_not_matter(size, time, bounded):
    size, time = 10.0**size, 10.0**time
    fit = mp.fuse(
        Z * size,
        lambda a, tau: a * np.exp(-T * time / tau),
        0.1 * size,
        start={"a": 4 * size, "tau": time},
        bounds={"tau": (0, None)} if bounded else None,
    )
    assert fit.params.to_numpy() / [size, time] == pytest.approx([BEST[0], 1 / BEST[1]], rel=1e-9)
    assert fit.se.to_numpy() / [size, time] == pytest.approx([SE[0], SE[1] / BEST[1] ** 2], rel=1e-6)


def test_si_units():
    fit = mp.fuse(Z * 1e9, lambda a, tau: a * np.exp(-T * 1e-9 / tau), 1e8, start=[4e9, 1e-9])
    assert fit.params.to_numpy() == pytest.approx([5.079384e9, 1.979010e-9], 1e-6, 0)
    assert fit.se.to_numpy() == pytest.approx([9.387e7, 6.82e-11], 1e-3, 0)


@pytest.mark.parametrize("size", [1e-15, 1e-6, 1e9, 1e15])
@pytest.mark.parametrize("start", [0, 1])
def test_a_careless_start_for_an_amplitude(size, start):
    fit = mp.fuse(Z * size, decay, 0.1 * size, start={"a": start, "b": 1})
    assert fit.params.to_numpy() / [size, 1] == pytest.approx(BEST, rel=1e-8)


@pytest.mark.parametrize(("epoch", "baseline"), [(1.7e9, 0), (0, 1e8), (1.7e9, 1e6)])
def test_origins_do_not_matter(epoch, baseline):
    t = np.arange(-20, 21) / 4
    z = 3 * np.exp(-((t - 0.4) ** 2) / 2) + np.round(np.random.default_rng(0).normal(size=41) * 100) / 1024

    def fitted(epoch, baseline):
        return mp.fuse(
            z + baseline,
            lambda a, at, width, level: level + a * np.exp(-(((t + epoch - at) / width) ** 2) / 2),
            0.1,
            start={"a": 1, "at": epoch + 1, "width": 2, "level": baseline},
        )

    plain, moved = fitted(0, 0), fitted(epoch, baseline)
    assert (moved.params - [0, epoch, 0, baseline]).to_numpy() == pytest.approx(plain.params.to_numpy(), abs=1e-5)
    assert moved.se.to_numpy() == pytest.approx(plain.se.to_numpy(), rel=1e-4)


def test_a_badly_conditioned_polynomial_equals_its_matrix():
    year = np.arange(2000.0, 2025)
    z = np.random.default_rng(0).normal(size=25)
    fit = mp.fuse(z, lambda a, b, c: a + b * year + c * year**2, 1, start=[0, 0, 0])
    exact = mp.fuse(z, np.vander(year, 3, increasing=True), 1)
    assert ((fit.params.to_numpy() - exact.params) / exact.se).abs().max() < 1e-5
    assert fit.se.to_numpy() == pytest.approx(exact.se.to_numpy(), rel=1e-5)


UNDETERMINED = {
    "product": (lambda a, b, c: a * c * np.exp(-b * T), ["a", "c"]),
    "sum": (lambda a, b, c: a * np.exp(-(b + c) * T), ["b", "c"]),
    "exponent": (lambda a, b, c: a * np.exp(c - b * T), ["a", "c"]),
    "unused": (lambda a, b, c: decay(a, b), ["c"]),
    "flattening": (lambda a, b, c: decay(a, b) - np.exp(-c) * (Z - decay(*BEST)), ["c"]),
    "rounded": (lambda a, b, c: (a * c * np.exp(-b * T)).astype("float32"), ["a", "c"]),
}


@pytest.mark.parametrize("noise", [0.1, None, mp.StudentT(4, 0, 0.1)], ids=repr)
@pytest.mark.parametrize(("model", "names"), UNDETERMINED.values(), ids=UNDETERMINED)
def test_undetermined_parameters_are_named(model, names, noise):
    with pytest.raises(mp.NoEstimateError) as caught:
        mp.fuse(Z, model, noise, start={"a": 4, "b": 0.4, "c": 0.7})
    assert caught.value.columns == names


@pytest.mark.parametrize("shape", [lambda b: np.exp(-b * T), lambda b: 1 + np.tanh(b * T), lambda b: 1 / (b + T)])
@pytest.mark.parametrize("noise", [0.1, None])
def test_the_shape_of_nothing_is_undetermined(shape, noise):
    with pytest.raises(mp.NoEstimateError) as caught:
        mp.fuse(0 * T, lambda a, b: a * shape(b), noise, start=[1, 1])
    assert "b" in caught.value.columns


@pytest.mark.parametrize("prior", [None, mp.Normal(0, 10)], ids=repr)
@pytest.mark.parametrize("model", ROUGH.values(), ids=ROUGH)
def test_readings_without_noise(model, prior):
    fit = mp.fuse(model(5.0, 0.5), model, prior=prior, start=[1, 1])
    assert fit.params.to_numpy() == pytest.approx([5, 0.5], rel=1e-5)
    assert fit.se.max() < 1e-3


def test_a_prior_settles_what_the_readings_cannot():
    fit = mp.fuse(Z, UNDETERMINED["sum"][0], 0.1, {"c": mp.Normal(0.2, 0.05)}, start=[4, 0.4, 0.7])
    assert fit.params.to_numpy() == pytest.approx([BEST[0], BEST[1] - 0.2, 0.2])
    assert fit.se.to_numpy() == pytest.approx([SE[0], np.hypot(SE[1], 0.05), 0.05], rel=1e-5)
    assert fit.prior_effect()["mle"].isna().all()


NOISES = [None, mp.StudentT(3, 0, 0.05), mp.Logistic(0, 0.05), mp.Laplace(0, 0.05), mp.Gumbel(0, 0.1)]
PRIORS = [mp.Normal(0.45, 0.05), mp.Gamma(20, 40), mp.Laplace(0.5, 0.01), mp.StudentT(3, 0.4, 0.1), mp.Beta(5, 5)]


@quiet
@pytest.mark.parametrize("prior", PRIORS, ids=repr)
@pytest.mark.parametrize("noise", NOISES, ids=repr)
def test_every_noise_and_prior_reach_the_optimum(noise, prior):
    covariance = 0.01 * 0.6 ** np.abs(T - T[:, None])
    fit = mp.fuse(Z, decay, noise or covariance, {"b": prior}, start={"a": 1, "b": 1})
    density = noise or stats.multivariate_normal(cov=covariance)

    def loss(x):
        return -density.logpdf(Z - decay(*x)).sum() - prior.logpdf(x[1])

    found = optimize.minimize(loss, [5, 0.49], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-9})
    assert loss(fit.params.to_numpy()) <= found.fun + 1e-7
    assert fit.loglik == pytest.approx(density.logpdf(fit.residuals).sum())


def test_a_profile_is_where_the_least_squares_have_risen():
    limits = mp.fuse(Z, decay, 0.1, start=[1, 1]).interval(method="profile")
    for b in limits.loc["b"]:
        shape = decay(1, b)
        squares = Z @ Z - (Z @ shape) ** 2 / (shape @ shape) - np.square(Z - decay(*BEST)).sum()
        assert squares / 0.01 == pytest.approx(stats.chi2.ppf(0.95, 1))


def test_a_profile_can_be_open():
    fit = mp.fuse([5, 0.5, 0.1, -0.2, 0.1, 0], decay, 0.4, start=[1, 1])
    assert fit.interval(method="profile").loc["b", "upper"] == np.inf


@quiet
def test_the_model_is_never_called_outside_its_bounds():
    def guarded(a, b):
        assert 0 <= a <= 10
        assert 0.55 <= b <= 2
        return decay(a, b)

    fit = mp.fuse(Z, guarded, 0.1, start=[0, 2], bounds={"a": (0, 10), "b": (0.55, 2)})
    shape = decay(1, 0.55)
    assert fit.params.to_numpy() == pytest.approx([Z @ shape / (shape @ shape), 0.55])
    assert fit.se.to_numpy() == pytest.approx([0.1 / np.linalg.norm(shape), np.nan], nan_ok=True)
    fit.interval(method="profile")


@quiet
@pytest.mark.parametrize("seed", range(12))
def test_a_model_with_corners(seed):
    t = np.arange(15) / 2
    z = 2 * np.maximum(t - 2.5, 0) + np.random.default_rng(seed).normal(0, 1e-3, 15)
    fit = mp.fuse(z, lambda a, knot: a * np.maximum(t - knot, 0), 1e-3, start=[1.5, 2.2])
    shapes = np.maximum(t - 2.5 - np.arange(-2000, 2001)[:, None] * 1e-6, 0)
    slopes = shapes @ z / np.square(shapes).sum(axis=1)
    assert fit.chi2 <= np.square(z - slopes[:, None] * shapes).sum(axis=1).min() / 1e-6 + 2e-6


def test_a_width_keeps_the_sign_of_its_start():
    t = np.linspace(-3, 3, 30)
    for width in np.linspace(2, 30, 15):
        fit = mp.fuse(np.exp(-t * t), lambda a, s: a * np.exp(-((t / s) ** 2)), 0.1, start=[0.3, width])
        assert fit.params["s"] == pytest.approx(1)


def test_data_that_changed_after_the_fit_are_noticed():
    t = T.copy()
    fit = mp.fuse(Z, lambda a, b: a * np.exp(-b * t), 0.1, {"b": mp.Normal(0.5, 1)}, start=[1, 1])
    t *= 2
    assert fit.prior_effect()["mle"].to_numpy() == pytest.approx(BEST)
    with pytest.raises(mp.InputError, match="has changed"):
        fit.interval(method="profile")
