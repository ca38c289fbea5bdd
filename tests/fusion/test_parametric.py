import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import maxpost as mp
from maxpost.parametric.likelihood import ParametricLikelihood
from maxpost.parametric.solution import solve
from maxpost.solvers.local import LocalCurvature, LocalModel


class NormalSample(ParametricLikelihood):
    names = ("mean", "sd")
    lower, upper = np.array([-np.inf, 0]), np.full(2, np.inf)

    def __init__(self, values):
        self.n, self.mean, self.variance = len(values), np.mean(values), np.var(values)

    def at(self, x):
        n, off, sd = self.n, x[0] - self.mean, x[1]
        squares = (self.variance + off**2) / sd**2
        gradient = n * np.array([off / sd**2, (1 - squares) / sd])
        hessian = n / sd**2 * np.array([[1, -2 * off / sd], [-2 * off / sd, 3 * squares - 1]])
        return LocalModel(n * (np.log(sd) + squares / 2), lambda: (gradient, LocalCurvature(hessian)))


class LeastSquares(ParametricLikelihood):
    def __init__(self, matrix, target, lower, upper):
        self.names = tuple(f"x{place}" for place in range(matrix.shape[1]))
        self.matrix, self.target, self.lower, self.upper = matrix, target, lower, upper

    def at(self, x):
        misfit = self.matrix @ x - self.target
        curvature = LocalCurvature(np.zeros((len(x), len(x))), self.matrix)
        return LocalModel(misfit @ misfit / 2, lambda: (misfit @ self.matrix, curvature))


VALUES = np.array([1.0, 2.5, 2.0, 4.0, 3.1])


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("start", [(2, 1), (100, 1e-3), (-50, 1e4)])
def test_units_and_starts_do_not_matter(unit, start):
    found = solve(NormalSample(VALUES * unit), [np.array(start) * unit])
    assert found.mode.x / unit == pytest.approx([VALUES.mean(), VALUES.std()], rel=1e-9)
    assert found.covariance().se / unit == pytest.approx(VALUES.std() / np.sqrt([5, 10]), rel=1e-8)


def test_the_mode_is_in_the_parameters_as_named():
    found = solve(NormalSample(VALUES), [np.array([0, 5.0])], {"sd": mp.Gamma(3, 2)})
    stationary = optimize.brentq(lambda sd: (5 - 2) / sd - 5 * VALUES.var() / sd**3 + 2, 0.1, 5, xtol=1e-14)
    assert found.mode.x[1] == pytest.approx(stationary, rel=1e-9)


def test_a_likelihood_without_a_peak_names_the_parameter():
    with pytest.raises(mp.NoEstimateError) as caught:
        solve(NormalSample(np.ones(4)), [np.array([1, 1.0])])
    assert caught.value.columns == ["sd"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**31), st.integers(1, 7))
def test_bounds_match_bounded_least_squares(seed, size):
    rng = np.random.default_rng(seed)
    matrix, target = rng.normal(size=(12, size)) + rng.normal(size=(12, 1)), 3 * rng.normal(size=12)
    lower, upper = rng.choice([-np.inf, -0.3, 0], size), rng.choice([np.inf, 0.1, 0.7], size)
    expected = optimize.lsq_linear(matrix, target, (lower, upper), method="bvls", tol=1e-14)
    found = solve(LeastSquares(matrix, target, lower, upper), [np.zeros(size)])
    assert found.mode.x == pytest.approx(expected.x, abs=1e-9)
    assert list(np.isnan(found.covariance().se)) == list(expected.active_mask != 0)


def test_a_fixed_parameter_stays_and_spares_the_prior():
    found = solve(NormalSample(VALUES), [np.array([0, 5.0])], mp.Normal(0, 2), fixed=np.array([np.nan, 1.5]))
    precision = len(VALUES) / 1.5**2 + 1 / 2**2
    assert found.mode.x == pytest.approx([VALUES.sum() / 1.5**2 / precision, 1.5], rel=1e-12)
    assert found.covariance().se == pytest.approx([precision**-0.5, 0], rel=1e-12)
    assert found.mle()[0] == pytest.approx([VALUES.mean(), 1.5], rel=1e-12)
