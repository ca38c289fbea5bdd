"""Profiles and contours, against profiles that have a closed form or that another optimiser finds."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import maxpost as mp

RISE, JOINT = stats.chi2.ppf(0.95, [1, 2]) / 2
T, Z = np.arange(6.0), np.array([5.1, 3.0, 1.9, 1.1, 0.7, 0.4])


def area(outline):
    a, b = outline.to_numpy().T
    return (a[:-1] @ b[1:] - a[1:] @ b[:-1]) / 2


def logistic(size, rows):
    generator = np.random.default_rng(0)
    matrix = generator.normal(size=(rows, size)) + generator.normal(size=(rows, 1))
    y = generator.random(rows) < special.expit(matrix @ generator.normal(size=size) / size**0.5)
    return matrix, y


def least_logistic(matrix, y, held):
    """By Newton's method."""
    free = [place for place in range(matrix.shape[1]) if place not in held]
    offset, rest, w = matrix[:, list(held)] @ list(held.values()), matrix[:, free], np.zeros(len(free))
    for _ in range(12):
        p = special.expit(offset + rest @ w)
        w += np.linalg.solve(rest.T * p * (1 - p) @ rest, (y - p) @ rest)
    return -special.log_expit((2 * y - 1) * (offset + rest @ w)).sum()


def test_the_profiles_of_21_parameters_take_a_few_gradients_each():
    (matrix, y), calls = logistic(21, 300), []

    def loglik(w):
        calls.append(1)
        return special.log_expit((2 * y - 1) * (matrix @ w)).sum()

    fit = mp.maximize(loglik, {"w": np.zeros(21)})
    assert len(calls) < 1300
    calls.clear()
    limits = fit.interval(method="profile").to_numpy()
    assert len(calls) < 42 * 21 * 5
    rises = [least_logistic(matrix, y, {place: limit}) + fit.loglik for place in range(21) for limit in limits[place]]
    assert_allclose(rises, RISE, atol=1e-4)
    outline = fit.contour("w[3]", "w[0]", points=12).to_numpy()
    assert_allclose([least_logistic(matrix, y, {3: a, 0: b}) + fit.loglik for a, b in outline], JOINT, atol=1e-3)


@settings(max_examples=10)
@given(st.integers(0, 2**31), st.integers(1, 9), st.integers(2, 30))
def test_a_normal_model_has_the_profiles_of_its_closed_form(seed, size, spare):
    generator, rows = np.random.default_rng(seed), size + spare
    matrix, y = generator.normal(size=(rows, size)), generator.normal(size=rows)
    w, [squares] = np.linalg.lstsq(matrix, y)[:2]
    fit = mp.maximize(
        lambda w, s: -rows * np.log(s) - np.square((y - matrix @ w) / s).sum() / 2,
        {"w": np.zeros(size), "s": 1},
        {"s": (0, None)},
    )
    limits = fit.interval(method="profile").to_numpy()
    excess = np.square(limits[:-1] - w[:, None]) / np.linalg.inv(matrix.T @ matrix).diagonal()[:, None]
    assert_allclose(rows / 2 * np.log1p(excess / squares), RISE, atol=2e-4)
    ratios = squares / rows / limits[-1] ** 2
    assert_allclose(rows / 2 * (ratios - 1 - np.log(ratios)), RISE, atol=2e-4)


@pytest.mark.parametrize("bend", [0.1, 1, 5])
def test_a_bent_valley(bend):
    def loglik(a, b, c):
        return -(a * a + ((b - bend * a * a) / 0.3) ** 2 + (c - a * b) ** 2) / 2

    fit = mp.maximize(loglik, [0.5, 0.5, 0.5])
    a = np.linspace(-1, 1, 200_001) * np.sqrt(2 * RISE)
    highest = (bend * a * a + 0.3 * np.sqrt(np.maximum(2 * RISE - a * a, 0))).max()
    assert_allclose(fit.interval(method="profile").iloc[:2], [a[[0, -1]], [-0.3 * a[-1], highest]], rtol=1e-5)
    outline = fit.contour("a", "b", points=150)
    assert_allclose(-loglik(outline.a, outline.b, outline.a * outline.b), JOINT, atol=3e-3)
    # The bend is a shear, which keeps the ellipse's area.
    assert area(outline) == pytest.approx(2 * np.pi * JOINT * 0.3, rel=0.02)


def test_a_contour_of_least_squares_is_the_ellipse_of_the_f_test():
    matrix = np.vander(T + 100, 3)
    fit = mp.fuse(Z, matrix)
    outline = fit.contour("x2", "x0", 0.9)
    assert (list(outline), len(outline)) == (["x2", "x0"], 100)
    assert outline.iloc[0].equals(outline.iloc[-1])
    apart, cov = (outline - fit.params[outline.columns]).to_numpy(), fit.cov.loc[outline.columns, outline.columns]
    assert_allclose((apart * np.linalg.solve(cov, apart.T).T).sum(axis=1), 2 * stats.f.ppf(0.9, 2, 3), rtol=1e-3)


@pytest.mark.parametrize("reading", [0.7, 0, -1.5])
def test_a_contour_runs_along_a_bound(reading):
    fit = mp.fuse([reading, 3], np.eye(2), 1, bounds={"x0": (0, None)})
    outline = fit.contour("x0", "x1")
    radius = np.sqrt(2 * JOINT + min(reading, 0) ** 2)
    assert outline.x0.min() == 0
    assert_allclose(np.hypot(outline.x0 - reading, outline.x1 - 3)[outline.x0 > 0], radius, rtol=1e-3)
    segment = radius**2 * np.arccos(-reading / radius) + reading * np.sqrt(radius**2 - reading**2)
    assert area(outline) == pytest.approx(segment, rel=0.005)


def test_an_open_region_has_a_gap():
    z = np.array([5, 0.5, 0.1, -0.2, 0.1, 0])
    fit = mp.fuse(z, lambda a, b: a * np.exp(-b * T), 0.4, start=[1, 1])
    with pytest.warns(mp.FitWarning, match="is open"):
        outline = fit.contour("a", "b")
    assert outline.a.isna().sum() == 1
    a, b = outline.dropna().to_numpy().T[:, :, None]
    assert_allclose((np.square(z - a * np.exp(-b * T)).sum(axis=1) / 0.16 - fit.chi2) / 2, JOINT, atol=3e-3)


def test_the_contour_of_a_law():
    x = stats.gamma.rvs(3, size=12, random_state=0)
    fit = mp.fit_distribution(x, "gamma")
    shape, rate = fit.contour("shape", "rate", points=40).to_numpy().T[:, :, None]
    assert_allclose(fit.loglik - stats.gamma.logpdf(x, shape, scale=1 / rate).sum(axis=1), JOINT, atol=3e-3)


def test_the_contour_and_the_profile_of_a_regression():
    matrix, y = logistic(3, 40)
    fit = mp.fit("y ~ 0 + a + b + c", pd.DataFrame(matrix, columns=list("abc")).assign(y=y))
    outline = fit.contour("a", "c", points=12).to_numpy()
    assert_allclose([least_logistic(matrix, y, {0: a, 2: c}) + fit.loglik for a, c in outline], JOINT, atol=3e-3)
    assert fit.profile("b", [1.0]).rise[1.0] == pytest.approx(
        least_logistic(matrix, y, {1: 1.0}) + fit.loglik, abs=1e-4
    )


@pytest.mark.parametrize("noise", [0.1, mp.Laplace(0, 0.1)], ids=repr)
def test_a_profile_as_a_table(noise):
    fit = mp.fuse(Z, lambda a, b: a * np.exp(-b * T), noise, start=[1, 1])
    table = fit.profile("b")
    assert (list(table), table.index.name) == (["rise", "a"], "b")
    assert min(table.rise.iloc[[0, -1]]) > RISE
    law = mp.Normal(0, 0.1) if noise == 0.1 else noise
    for b, row in table.iloc[::10].iterrows():
        best = optimize.minimize_scalar(lambda a, b=b: -law.logpdf(Z - a * np.exp(-b * T)).sum(), (4, 6), tol=1e-12)
        assert (row.rise, row.a) == pytest.approx((best.fun + fit.loglik, best.x), abs=1e-4)


@pytest.mark.parametrize(
    ("names", "words"), [(("a", "a"), "two different"), (("a", "B"), "no parameter 'B'"), (("a", "c"), "is fixed")]
)
def test_a_contour_that_cannot_be_had(names, words):
    fit = mp.maximize(lambda a, b, c: -a * a - b * b - c, [1, 1, 1], fixed="c")
    with pytest.raises(mp.InputError, match=words):
        fit.contour(*names)
