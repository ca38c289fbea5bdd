"""The solvers, on problems whose answers are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from maxpost.solvers.dense import dense_point
from maxpost.solvers.descent import StalledError, minimise
from maxpost.solvers.fixed_point import fixed_point
from maxpost.solvers.proximal import proximal_step


def test_rosenbrock_s_valley():
    optimum = minimise(
        lambda x: dense_point(optimize.rosen(x), optimize.rosen_der(x), optimize.rosen_hess(x)), np.array([-1.2, 1, 0])
    )
    np.testing.assert_allclose(optimum.x, 1, rtol=1e-8)


@np.errstate(over="ignore")
def test_the_way_down_an_exponential_is_short():
    def objective(x):
        return dense_point(float(np.exp(x[0]) - x[0]), np.exp(x) - 1, np.exp(x)[None])

    assert minimise(objective, np.array([600.0]), max_steps=40).x == pytest.approx(0, abs=1e-9)


def test_a_slope_without_end_stalls():
    with pytest.raises(StalledError):
        minimise(lambda x: dense_point(float(x[0]), np.ones(1), np.ones((1, 1))), np.zeros(1))


@given(st.integers(0, 2**32), st.integers(2, 30), st.integers(1, 40))
def test_the_proximal_step_meets_its_optimality_conditions(seed, rows, size):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(rows, size)) + rng.choice([0, 10]) * rng.normal(size=(rows, 1))
    x, centre, rate = rng.normal(size=size), rng.choice([0, 0.3], size), rng.uniform(0.1, 2, size)
    gradient, hessian = rng.normal(size=rows) @ A, A.T @ A
    step = proximal_step(x, gradient, hessian, rate, centre)
    slope, place = gradient + hessian @ step.direction, x + step.direction - centre
    resting = np.abs(place) < 1e-15
    np.testing.assert_allclose(slope[~resting], -(rate * np.sign(place))[~resting], atol=1e-6)
    assert (np.abs(slope[resting]) <= rate[resting] + 1e-6).all()
    fall = rate @ (np.abs(x - centre) - np.abs(place)) - (gradient + slope) @ step.direction / 2
    assert step.gap == pytest.approx(fall, abs=1e-8)


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (np.cos, 0.7390851332),
        (lambda x: x + 1e-3, 20),
        (lambda x: x + (1 if x < 1.5 else -1), 1.5),
        (lambda x: 0.999 * x + 0.001, 1),
    ],
    ids=["smooth", "drifting to a bound", "a jump", "slow"],
)
def test_fixed_points(update, expected):
    seen = []
    found = fixed_point(lambda x: seen.append(x) or update(x), 0, -20, 20, 1e-10)
    assert seen[-1] == found == pytest.approx(expected, rel=1e-6)
