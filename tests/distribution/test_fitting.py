"""Closed forms, limits, and the promises: units, weights, row order and containers do not matter."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import maxpost as mp

EXAMPLES = [
    mp.Normal(5, 2),
    mp.LogNormal(1, 0.6),
    mp.StudentT(2.5, 5, 2),
    mp.Laplace(5, 2),
    mp.Logistic(5, 2),
    mp.Gumbel(5, 2),
    mp.Exponential(0.3),
    mp.Gamma(3, 0.7),
    mp.Weibull(1.7, 6),
    mp.LogLogistic(3, 4),
    mp.Beta(2, 5),
    mp.Bernoulli(0.3),
    mp.Poisson(4),
    mp.NegativeBinomial(1.5, 6),
]
every_law = pytest.mark.parametrize("law", EXAMPLES, ids=lambda law: law.name)
with_units = pytest.mark.parametrize("law", EXAMPLES[:10], ids=lambda law: law.name)
on_the_line = pytest.mark.parametrize("law", [law for law in EXAMPLES if law.support[0] < 0], ids=lambda law: law.name)


def mixed(law, size=120, seed=3):
    """Exact, left-, right- and interval-censored rows."""
    x = law.sample(size, seed).astype(float)
    low, high = law.quantile([0.2, 0.85])
    ends = [[-np.inf, low], [low, high], [high, np.inf]]
    lower, upper = np.array(ends)[(x > low).astype(int) + (x > high)].T
    exact = np.arange(size) % 3 > 0
    return np.where(exact, x, lower), np.where(exact, x, upper)


def assert_same(fit, other, rtol=1e-7):
    assert_allclose(fit.params, other.params, rtol=rtol)
    assert_allclose(fit.se, other.se, rtol=10 * rtol)
    assert_allclose([fit.loglik, fit.bic], [other.loglik, other.bic], rtol=1e-11)


def test_closed_forms():
    x = mp.Gamma(3, 1).sample(40, 0)
    n, mean, sd, median = len(x), x.mean(), x.std(), np.median(x)
    distance = np.abs(x - median).mean()
    for name, values, errors in [
        ("normal", [mean, sd], [sd, sd / 2**0.5]),
        ("lognormal", [np.log(x).mean(), np.log(x).std()], np.log(x).std() / np.sqrt([1, 2])),
        ("exponential", [1 / mean], [1 / mean]),
        ("laplace", [median, distance], [distance, distance]),
    ]:
        fit = mp.fit_distribution(x, name)
        assert_allclose(fit.params, values, rtol=1e-13)
        assert_allclose(fit.se, np.array(errors) / n**0.5, rtol=1e-12)
        assert fit.loglik == pytest.approx(fit.law.to_scipy().logpdf(x).sum(), rel=1e-13)
    assert_allclose(mp.fit_distribution([1, 0, 0, 0], "bernoulli").table().iloc[0, :2], [0.25, 3**0.5 / 8])
    assert_allclose(mp.fit_distribution([1, 5, 0, 3], "poisson").table().iloc[0, :2], [2.25, 0.75])


@every_law
def test_weights_are_counts_in_any_order(law):
    lower, upper = mixed(law)
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 4, len(lower))
    rows = rng.permutation(np.repeat(np.arange(len(lower)), weights))
    weighted = mp.fit_distribution(mp.Censored(lower, upper), law.name, weights=weights)
    repeated = mp.fit_distribution(mp.Censored(lower[rows], upper[rows]), law.name)
    assert_same(weighted, repeated)
    assert len(mp.compare({"weighted": weighted, "repeated": repeated})) == 2


@every_law
@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_the_size_of_the_weights_only_scales_the_errors(law, factor):
    data = mp.Censored(*mixed(law))
    plain, scaled = mp.fit_distribution(data, law.name), mp.fit_distribution(data, law.name, weights=factor)
    assert_allclose(scaled.params, plain.params, rtol=1e-6)
    assert_allclose(scaled.se * factor**0.5, plain.se, rtol=1e-5)


def test_a_row_of_weight_zero_is_no_row():
    fit = mp.fit_distribution([1, np.nan, -3, 2, 4], "gamma", weights=[1, 0, 0, 1, 1])
    assert_same(fit, mp.fit_distribution([1, 2, 4], "gamma"))


@with_units
@pytest.mark.parametrize("unit", [1e-200, 1e-12, 1e12, 1e200])
def test_units_do_not_matter(law, unit):
    lower, upper = mixed(law)
    floor, levels = law.quantile(1e-4), [0.3, 0.9]
    plain = mp.fit_distribution(mp.Censored(lower, upper), law.name, truncation=(floor, None))
    scaled = mp.fit_distribution(mp.Censored(unit * lower, unit * upper), law.name, truncation=(unit * floor, None))
    assert_allclose(scaled.quantile(levels) / unit, plain.quantile(levels), rtol=1e-6)
    assert scaled.loglik + (lower == upper).sum() * np.log(unit) == pytest.approx(plain.loglik, abs=1e-8)


@on_the_line
@pytest.mark.parametrize("shift", [1.7e9, -1e12])
def test_a_shift_only_moves_the_location(law, shift):
    lower, upper = ((ends + shift) - shift for ends in mixed(law))
    plain = mp.fit_distribution(mp.Censored(lower, upper), law.name)
    moved = mp.fit_distribution(mp.Censored(lower + shift, upper + shift), law.name)
    digit = np.spacing(abs(shift))  # the location cannot be stated more finely
    assert_allclose(moved.law.quantile([0.1, 0.8]) - shift, plain.law.quantile([0.1, 0.8]), atol=5 * digit)
    assert_allclose(moved.se, plain.se, rtol=1e-6 + 5 * digit)


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("gamma", "normal"),
        ("lognormal", "normal"),
        ("beta", "normal"),
        ("loglogistic", "logistic"),
        ("weibull", "gumbel"),
    ],
)
@pytest.mark.parametrize("censored", [False, True])
def test_a_positive_law_far_from_zero_is_its_limit_on_the_line(name, limit, censored):
    x, sign = mp.Normal(0.7, 1e-9).sample(50, 0), -1 if name == "weibull" else 1
    upper = np.where(censored & (np.arange(50) < 10), x + 2e-9, x)
    fit = mp.fit_distribution(mp.Censored(x, upper), name)
    expected = mp.fit_distribution(mp.Censored(*[sign * x, sign * upper][::sign]), limit)
    # Each value has about seven digits of its deviation.
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-4)
    assert fit.law.variance == pytest.approx(expected.law.variance, rel=1e-3, abs=0)
    widths = [np.diff(each.quantile(0.5).to_numpy()[0, 1:]) for each in (fit, expected)]
    assert_allclose(*widths, rtol=0.02)


@every_law
def test_many_rows_give_the_fit_of_their_counts(law):
    lower, upper = mixed(law, 400)
    counted = mp.fit_distribution(mp.Censored(lower, upper), law.name, weights=600)
    many = mp.fit_distribution(mp.Censored(np.tile(lower, 600), np.tile(upper, 600)), law.name)
    assert_same(many, counted, rtol=1e-6)  # a large fit stops 1e-10 nats short
    x = law.sample(333, 1)
    assert_same(mp.fit_distribution(np.repeat(x, 600), law.name), mp.fit_distribution(x, law.name, weights=600), 1e-6)


@pytest.mark.parametrize("name", ["weibull", "gumbel", "student_t", "logistic"])
def test_one_wild_value_among_many(name):
    x = np.append(mp.Gamma(40, 1).sample(300, 0), [1e-9, 1e7])
    weights = np.append(np.full(300, 100), [1, 1])
    assert_same(mp.fit_distribution(np.repeat(x, weights), name), mp.fit_distribution(x, name, weights=weights), 1e-6)


@pytest.mark.parametrize(
    "container",
    [list, tuple, pd.Series, pl.Series, pa.array, pd.DataFrame, lambda x: pd.Series(x, dtype="Int8"), np.float32],
)
def test_containers(container):
    x = [100, 120, 90, 7, 55]
    assert_same(mp.fit_distribution(container(x), "weibull"), mp.fit_distribution(np.array(x, float), mp.Weibull))


def test_the_fit_keeps_its_own_copy_of_the_rows():
    x = mp.Weibull(2, 1).sample(30, 0)
    fit, untouched = mp.fit_distribution(x, "gumbel"), mp.fit_distribution(x.copy(), "gumbel")
    x *= 10
    assert_allclose(fit.interval(method="profile"), untouched.interval(method="profile"))


def test_open_ends_may_be_infinite_or_missing():
    plain = mp.fit_distribution(mp.Censored([0, 2, 3, 5], [1, 2, 4, np.inf]), "weibull")
    assert_same(plain, mp.fit_distribution(mp.Censored([np.nan, 2, 3, 5], [1, 2, 4, None]), "weibull"))
    fit = mp.fit_distribution(mp.Censored.right([3, 5, 8], [True, False, True]), "exponential")
    assert fit.law.rate == pytest.approx(2 / 16)


@pytest.mark.parametrize("law", EXAMPLES[:11], ids=lambda law: law.name)
def test_very_narrow_intervals_are_exact_values(law):
    x = law.sample(41, 0)
    upper = x + 1e-12 * np.abs(x)
    exact, narrow = mp.fit_distribution(x, law.name), mp.fit_distribution(mp.Censored(x, upper), law.name)
    assert_allclose(narrow.params, exact.params, rtol=1e-5)
    # The interval that holds a Laplace law's peak pulls neither way, so that row's information is missed.
    assert_allclose(narrow.se, exact.se, rtol=2 / 41 if law.name == "laplace" else 1e-4)
    assert narrow.loglik == pytest.approx(exact.loglik + np.log(upper - x).sum(), abs=1e-6)


def test_intervals_over_several_powers_of_ten():
    fit = mp.fit_distribution(mp.Censored([2, 20, 20, 200, 2000], [20, 200, 200, 2000, 20000]), "weibull")
    assert_allclose([*fit.params, fit.loglik], [0.469722, 491.434, -7.539745], rtol=2e-6)


def test_ages_at_entry():
    entry, ages, died = np.array([0, 2, 5, 1.0]), np.array([4, 3, 9, 6.0]), [1, 0, 1, 1]
    fit = mp.fit_distribution(mp.Censored.right(ages, died), "exponential", truncation=(entry, None))
    rate = 3 / (ages - entry).sum()
    assert_allclose([fit.law.rate, fit.se["rate"], fit.loglik], [rate, rate / 3**0.5, 3 * np.log(rate) - 3])


def test_truncation_of_counts_includes_its_ends():
    x = [1, 1, 2, 3, 1, 4]
    mean = optimize.brentq(lambda mean: mean / -np.expm1(-mean) - 2, 0.1, 5)
    for floor in (0.5, 1):
        assert mp.fit_distribution(x, "poisson", truncation=(floor, None)).law.mean == pytest.approx(mean)


def test_fixed_parameters():
    x = mp.Weibull(2, 5).sample(25, 0)
    fit = mp.fit_distribution(x, "weibull", fixed={"shape": 2})
    scale = np.mean(x**2) ** 0.5
    assert_allclose(fit.table().iloc[:, :2], [[2, 0], [scale, scale / 10]])
    assert (fit.fixed, fit.effective_parameters) == ({"shape": 2}, 1)
    stated = mp.fit_distribution(x, "gamma", fixed={"shape": 2, "rate": 0.5})
    assert stated.aic == pytest.approx(-2 * stats.gamma.logpdf(x, 2, scale=2).sum())
    as_normal = mp.fit_distribution(x, "student_t", fixed={"df": np.inf})
    assert_allclose(as_normal.params, [np.inf, x.mean(), x.std()])
    shape = mp.fit_distribution(x, "gamma", fixed={"rate": 1e6}).law.shape
    assert special.digamma(shape) == pytest.approx(np.log(1e6 * x).mean(), rel=1e-12)


def test_a_fixed_value_far_from_the_data():
    x = mp.Normal(0, 1).sample(30, 0)
    fit = mp.fit_distribution(x, "gumbel", fixed={"scale": 1e-4})
    assert fit.law.loc == pytest.approx(-1e-4 * special.logsumexp(-x / 1e-4, b=1 / 30), rel=1e-12)
    assert mp.fit_distribution(x, "normal", fixed={"mean": 1e9}).law.sd == pytest.approx(1e9)


@pytest.mark.parametrize("censored", [False, True])
@pytest.mark.parametrize(
    ("name", "simpler", "parameter"), [("negative_binomial", "poisson", "theta"), ("student_t", "normal", "df")]
)
def test_an_infinite_limit_is_reported(name, simpler, parameter, censored):
    x = np.array([2, 3, 3, 2, 5, 4, 5, 6.0])
    data = mp.Censored(x, np.where(censored & (x == 3), np.inf, x))
    with pytest.warns(mp.FitWarning, match=f"{parameter} is infinite"):
        fit = mp.fit_distribution(data, name)
    limit = mp.fit_distribution(data, simpler)
    assert_allclose(fit.params, [np.inf, *limit.params], rtol=1e-7)
    assert_allclose(fit.se, [np.nan, *limit.se], rtol=1e-6)
    assert fit.aic == pytest.approx(limit.aic + 2)
    assert f"{parameter} is infinite" in fit.summary()
    assert_allclose(fit.survival(4, method="wald"), limit.survival(4, method="wald"), rtol=1e-5)
    # The data also allow a finite value, and so a heavier tail.
    assert fit.survival(30)["upper"].item() > 10 * limit.survival(30)["upper"].item()


@pytest.mark.parametrize(("x", "name", "value"), [(0, "bernoulli", 0), (1, "bernoulli", 1), (0, "poisson", 0)])
def test_a_probability_or_mean_on_its_bound(x, name, value):
    fit = mp.fit_distribution([x] * 7, name)
    assert_allclose([*fit.params, *fit.se, fit.loglik], [value, np.nan, 0], atol=1e-300)
    assert "on a bound" in fit.summary()
    # At the far limit, seven such values have a chance of 5%.
    assert_allclose(fit.survival(0).iloc[0, 1:], [0.05 ** (1 / 7), 1] if value else [0, 1 - 0.05 ** (1 / 7)])
    assert fit.survival(0, method="wald")[["lower", "upper"]].isna().all(axis=None)


def test_slight_overdispersion_is_not_taken_for_the_limit():
    k = np.arange(60)
    weights = 1e12 * stats.nbinom.pmf(k, 2e4, 2e4 / (2e4 + 5))
    assert_allclose(mp.fit_distribution(k, "negative_binomial", weights=weights).params, [2e4, 5], rtol=1e-5)


def test_laplace_location_is_the_middle_of_a_flat_stretch():
    x = np.array([1, 2, 6, 20.0])
    assert mp.fit_distribution(x, "laplace").law == mp.Laplace(4, 5.75)
    assert mp.fit_distribution([1, 2, 6], "laplace", weights=[0.1, 0.2, 0.3]).law.loc == 4
    # Censoring above the median leaves the location alone; the scale is the distance per exact value.
    fit = mp.fit_distribution(mp.Censored(x, [1, 2, 6, np.inf]), "laplace")
    assert_allclose(fit.params, [4, 23 / 3])


@pytest.mark.parametrize(
    ("name", "values", "fixed", "expected"),
    [
        ("weibull", [0, 0, 1.5, 2, 3.5, 5], {"shape": 1}, {"scale": 2}),
        ("gamma", [0, 0, 1.5, 2, 3.5, 5], {"shape": 1}, {"rate": 0.5}),
        ("beta", [0, 0.2, 0.5], {"a": 1}, {"b": -3 / np.log(0.8 * 0.5)}),
        ("beta", [1, 0.8, 0.5], {"b": 1}, {"a": -3 / np.log(0.8 * 0.5)}),
    ],
)
def test_a_shape_fixed_at_1_allows_values_on_the_edge(name, values, fixed, expected):
    fit = mp.fit_distribution(values, name, fixed=fixed)
    assert fit.params.to_dict() == pytest.approx(fixed | expected, rel=1e-9)
    assert fit.loglik == pytest.approx(fit.law.to_scipy().logpdf(values).sum(), rel=1e-9)


def test_counts_truncated_at_0_keep_their_zeros():
    counts = [1, 1, 2, 1, 3, 1, 2]
    with pytest.warns(mp.FitWarning, match=r"truncation=\(1, None\)"):
        assert mp.fit_distribution(counts, "poisson", truncation=(0, None)).law.mean == pytest.approx(11 / 7)
    mean = mp.fit_distribution(counts, "poisson", truncation=(1, None)).params["mean"]
    assert mean / -np.expm1(-mean) == pytest.approx(np.mean(counts), rel=1e-6)
    assert mp.fit_distribution([0, *counts], "poisson", truncation=(0, None)).law.mean == pytest.approx(11 / 8)
