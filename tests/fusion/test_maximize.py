import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import maxpost as mp

Z, T = np.array([5.1, 3.0, 1.9, 1.1, 0.7, 0.4]), np.arange(6.0)
UNIT = {"p": (0, 1)}


def coin(heads, tails):
    return lambda p: special.xlogy(heads, p) + special.xlog1py(tails, -p)


@pytest.mark.filterwarnings("ignore::maxpost.FitWarning")
@given(st.integers(0, 10**6), st.integers(0, 50), st.floats(0.001, 0.999))
def test_a_beta_prior_gives_the_conjugate_mode(heads, tails, start):
    fit = mp.maximize(coin(heads, tails), {"p": start}, UNIT, {"p": mp.Beta(2, 3)})
    p = (heads + 1) / (heads + tails + 3)
    se = ((heads + 1) / p**2 + (tails + 2) / (1 - p) ** 2) ** -0.5
    assert fit.params["p"] == pytest.approx(p, abs=1e-6 * se)
    assert fit.se["p"] == pytest.approx(se, rel=1e-5)


def test_evidence_profile_and_prior_effect():
    fit = mp.maximize(coin(700, 300), {"p": 0.5}, UNIT, mp.Beta(2, 2), n=1000)
    # Laplace's approximation is off by about 1/n.
    assert fit.log_evidence == pytest.approx(special.betaln(702, 302) - special.betaln(2, 2), abs=2e-3)
    assert fit.prior_effect().loc["p", "mle"] == pytest.approx(0.7)
    for p in fit.interval(method="profile").loc["p"]:
        assert 2 * (coin(701, 301)(701 / 1002) - coin(701, 301)(p)) == pytest.approx(stats.chi2.ppf(0.95, 1))


@pytest.mark.parametrize(("heads", "tails", "edge"), [(0, 10, 0), (10, 0, 1)])
def test_a_maximum_on_a_bound(heads, tails, edge):
    fit = mp.maximize(coin(heads, tails), {"p": 0.5}, UNIT)
    assert fit.params["p"] == edge
    assert np.isnan(fit.se["p"])


def test_a_bound_where_the_function_has_no_value():
    fit = mp.maximize(lambda p: 0 * math.log(p) + 10 * math.log(1 - p), {"p": 0.5}, UNIT)
    assert fit.params["p"] == pytest.approx(0, abs=1e-9)
    assert np.isnan(fit.se["p"])


@given(st.integers(-15, 15), st.integers(-15, 15), st.sampled_from([(4, 1), (1, 0.2), (50, 30)]))
def test_units_do_not_matter(size, time, start):
    size, time = 10.0**size, 10.0**time
    observed = mp.fuse(Z, lambda a, tau: a * np.exp(-T / tau), 0.1, start=[5, 2], information="observed")

    def loglik(a, tau):
        assert tau >= 0
        return -np.square((Z * size - a * np.exp(-T * time / tau)) / (0.1 * size)).sum() / 2

    fit = mp.maximize(loglik, {"a": start[0] * size, "tau": start[1] * time}, {"tau": (0, None)})
    assert fit.params.to_numpy() / [size, time] == pytest.approx([5.079384, 1.979010], rel=1e-6)
    assert fit.se.to_numpy() / [size, time] == pytest.approx(observed.se.to_numpy(), rel=1e-5)


@given(st.integers(0, 2**31), st.sampled_from([0, 1e3, 1.7e9]), st.sampled_from([1e-3, 1, 1e3]))
def test_a_normal_sample(seed, origin, sd):
    x = origin + np.random.default_rng(seed).normal(size=50) * sd
    fit = mp.maximize(
        lambda mean, sd: -np.square((x - mean) / sd).sum() / 2 - 50 * np.log(sd), {"mean": origin, "sd": 1}
    )
    near = x - origin  # exact, where the mean of x itself would be rounded
    se = near.std() / np.sqrt([50, 100])
    assert (fit.params.to_numpy() - [origin, 0] - [near.mean(), near.std()]) / se == pytest.approx(
        [0, 0], abs=3e-3 if origin > 1e6 else 1e-6
    )
    assert fit.se.to_numpy() == pytest.approx(se, rel=1e-3)


@pytest.mark.parametrize("origin", [0, 2000, 1e6])
def test_strongly_correlated_parameters(origin):
    rng = np.random.default_rng(0)
    t = np.linspace(-5, 5, 200)
    y = rng.random(200) < special.expit(0.3 + 0.5 * t)
    matrix = np.column_stack([np.ones(200), t])
    best = optimize.root(lambda x: (y - special.expit(matrix @ x)) @ matrix, [0, 0], tol=1e-13).x
    p = special.expit(matrix @ best)
    se = np.sqrt(np.linalg.inv(matrix.T * p * (1 - p) @ matrix)[1, 1])
    fit = mp.maximize(lambda a, b: -np.logaddexp(0, (1 - 2 * y) * (a + b * (t + origin))).sum(), [0, 0])
    assert fit.params["b"] == pytest.approx(best[1], abs=1e-4 * se)
    assert fit.se["b"] == pytest.approx(se, rel=1e-4)


@pytest.mark.parametrize("convert", [np.float32, float])
def test_a_likelihood_in_float32(convert):
    x = np.random.default_rng(0).normal(3, 2, 100).astype("float32")

    def loglik(mean, sd):
        return convert((-np.square((x - np.float32(mean)) / np.float32(sd)) / 2 - np.log(np.float32(sd))).sum())

    fit = mp.maximize(loglik, {"mean": 1, "sd": 1})
    assert fit.params.to_numpy() == pytest.approx([x.mean(), x.std()], abs=0.005 * 0.14)
    assert fit.se.to_numpy() == pytest.approx(x.std() / np.sqrt([100, 200]), rel=0.01)


NO_MAXIMUM = {
    "sum": (lambda a, b: -np.square(Z - a - b).sum(), ["a", "b"]),
    "product": (lambda a, b: -np.square(Z - a * b).sum(), ["a", "b"]),
    "unused": (lambda a, b: -np.square(Z - a).sum(), ["b"]),
    "separation": (lambda a, b: -np.square(Z - a).sum() - np.logaddexp(0, -b), ["b"]),
    "slow": (lambda a, b: -np.square(Z - a).sum() - 1 / b**2, ["b"]),
    "slope": (lambda a, b: b - np.square(Z - a).sum(), ["b"]),
    "spike": (lambda a, b: -np.square(Z - a).sum() - np.log(b), ["b"]),
    "upside down": (lambda a, b: (a - 3) ** 2 + (b - 1) ** 2, None),
}


@pytest.mark.parametrize(("loglik", "names"), NO_MAXIMUM.values(), ids=NO_MAXIMUM)
def test_no_maximum(loglik, names):
    with pytest.raises(mp.NoEstimateError) as caught:
        mp.maximize(loglik, {"a": 1, "b": 2})
    assert caught.value.columns == names or (names is None and caught.value.columns)


@pytest.mark.parametrize("count", [5, 6])
def test_a_corner_gets_no_made_up_error(count):
    with pytest.raises(mp.Error, match=r"(?i)smooth"):
        mp.maximize(lambda m: -np.abs(Z[:count] - m).sum(), {"m": 1})


def test_a_start_on_a_saddle_is_left():
    fit = mp.maximize(lambda a, b: -((a * a - 1) ** 2) - b * b, {"a": 0, "b": 0})
    assert fit.params.abs().to_numpy() == pytest.approx([1, 0], abs=1e-8)


def test_a_tie_goes_to_the_start_and_a_higher_peak_wins():
    assert mp.maximize(lambda a: -((a * a - 1) ** 2), {"a": -3}, {"a": (-5, 5)}).params["a"] == pytest.approx(-1)
    fit = mp.maximize(lambda m: stats.cauchy.logpdf([-8, 5, 5.5, 6], m).sum(), {"m": -8}, {"m": (-10, 10)})
    assert fit.params["m"] == pytest.approx(5.5, abs=0.1)


def test_update_is_exact_for_a_normal_likelihood():
    first = mp.maximize(lambda m: -np.square(Z[:3] - m).sum() / 18, {"m": 0})
    both = first.update(lambda m: -np.square(Z[3:] - m).sum() / 18)
    assert (both.params["m"], both.se["m"]) == pytest.approx((Z.mean(), 3 / np.sqrt(6)))


def test_a_start_outside_the_domain_is_explained():
    with pytest.raises(mp.InputError, match="At the start, loglik raised ValueError"):
        mp.maximize(lambda p: math.log(p), {"p": -1})


def test_a_parameter_on_a_bound_or_a_kink_has_a_profile():
    rise = stats.chi2.ppf(0.95, 1) / 2
    none_of_ten = mp.maximize(lambda p: 10 * np.log1p(-p), {"p": 0.5}, {"p": (0, 1)})
    assert none_of_ten.interval(method="profile").loc["p"].tolist() == pytest.approx([0, -np.expm1(-rise / 10)])
    held = mp.maximize(lambda a: -((a - 1) ** 2), {"a": 1}, prior=mp.Laplace(0, 0.1))
    expected = [6 - np.sqrt(36 + rise), np.sqrt(16 + rise) - 4]
    assert held.interval(method="profile").loc["a"].tolist() == pytest.approx(expected)


def test_a_spread_that_collapses_has_no_estimate():
    with pytest.raises(mp.NoEstimateError, match="'s'"):
        mp.maximize(lambda m, s: mp.Normal(m, s).logpdf([1, 1]).sum(), {"m": 0, "s": 1}, {"s": (0, None)})


def test_a_wide_prior_ends_a_profile_that_the_likelihood_leaves_open():
    # Away from its peak the likelihood is level, one nat lower, so the prior alone makes the rest of the rise.
    fit = mp.maximize(lambda a: np.exp(-a * a / 2), {"a": 0.1}, prior=mp.Normal(0, 1e4))
    limit = 1e4 * np.sqrt(stats.chi2.ppf(0.95, 1) - 2)
    assert fit.interval(method="profile").loc["a"].tolist() == pytest.approx([-limit, limit])
