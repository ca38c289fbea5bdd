"""Random laws, censoring, truncation, weights, fixed values and priors: the optimum, or a named error."""

import numpy as np
import pytest
from distribution_oracle import PEERS, draw_problem
from hypothesis import given, settings
from hypothesis import strategies as st

import maxpost as mp


@pytest.mark.parametrize("name", PEERS)
@settings(max_examples=6, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6))
def test_no_other_search_does_better(name, seed):
    problem = draw_problem(name, seed, sizes=(15, 60, 200))
    _, least, _ = problem.simplex(problem.truth, 0.5, 150)
    try:
        fit = problem.fit()
    except mp.NoEstimateError:
        # The simplex must find no peak either: it runs off, or a second one ends somewhere else.
        end, _, travel = problem.simplex(problem.truth, 0.5)
        assert travel > 4 or problem.simplex(end, 1.5)[2] > 0.01 or abs(problem.loglik(end)) < 1e-9
        return
    values = fit.params.to_numpy()
    assert fit.loglik == pytest.approx(problem.loglik(values), rel=1e-8, abs=1e-8)
    # Near an infinite limit SciPy's own formulas are no more accurate than this.
    assert problem.objective(values) <= least + (1e-6 if np.isfinite(values).all() else 2e-5)


@pytest.mark.parametrize("name", [name for name in PEERS if name != "laplace"])
def test_covariance_is_the_inverse_of_the_curvature(name):
    checked = 0
    for seed in range(5):
        problem = draw_problem(name, seed, sizes=(400,))
        if problem.window[0] == problem.window[1] or (problem.lower < problem.upper).all():
            continue
        fit = problem.fit()
        if fit.se.isna().any():
            continue
        # Along the columns of the covariance's root, and between them, the curvature is 1.
        variances, axes = np.linalg.eigh(fit.cov.to_numpy())
        root = (axes * np.sqrt(np.abs(variances)))[:, len(problem.fixed) :]
        for direction in (*root.T, root.sum(axis=1) / root.shape[1] ** 0.5):
            heights = [problem.objective(fit.params.to_numpy() + step * direction) for step in (-2e-3, 0, 2e-3)]
            assert np.diff(heights, 2)[0] / 4e-6 == pytest.approx(1, rel=2e-3)
        checked += 1
    assert checked
