"""Whatever the family, prior, design and weights: the optimum or a named error, never a wrong number."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import MEANS, MODELS, POWER, draw, gain_left, is_separated, losses, with_ones
from oracle import settings as model_settings
from scipy import optimize, sparse, special, stats

import maxpost as mp

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict", "ignore:The counts are")

PRIORS = {
    "flat": (None, lambda b: 0, 0),
    "normal": (mp.Normal(0.1, 0.4), lambda b: np.sum((b - 0.1) ** 2) / 0.32, 0),
    "laplace": (mp.Laplace(0, 0.2), lambda b: 0, 5),
    "elastic net": (mp.ElasticNet(2, 3), lambda b: 1.5 * np.sum(b**2), 2),
    "student": (mp.StudentT(3, 0, 0.2), lambda b: -np.sum(stats.t.logpdf(b, 3, 0, 0.2)), 0),
}


def least_mean(family, link, design, y, counts, offset, penalty):
    """In size, at the best fit that SciPy finds. Only a mean that reaches or tends to 0 leaves no estimate."""

    def objective(b):
        with np.errstate(all="ignore"):
            value = counts @ losses(family, link, y, design @ b + offset) + penalty(b[1:])
        return value if np.isfinite(value) else 1e30

    start = np.eye(design.shape[1])[0] * {"identity": y.mean() + 2, "inverse": 1 / np.abs(y).mean(), "log": 0}[link]
    inside = [] if family == "gaussian" else [optimize.LinearConstraint(design, 1e-5 - offset)]
    options = {"ftol": 1e-14, "maxiter": 1000}
    found = optimize.minimize(objective, start, method="SLSQP", constraints=inside, options=options)
    return np.abs(MEANS[link](design @ found.x + offset)).min()


@pytest.mark.parametrize(
    ("family", "link", "y"), [("poisson", "identity", [0, 0, 1, 9]), ("gaussian", "log", [-1, -2, 0, 9])]
)
def test_a_refusal_is_judged_by_an_outside_fit(family, link, y):
    X, y = np.array([[0.0], [1], [2], [3]]), np.array(y, float)
    with pytest.raises(mp.NoEstimateError):
        mp.fit(X, y, family=family, link=link)
    check_optimum(family, link, "flat", X, y)
    assert least_mean(family, link, with_ones(X), y + 5, np.ones(4), 0, lambda b: 0) > 1


def check_optimum(family, link, prior, X, y, weights=None, offset=None, container=np.asarray):
    law, smooth_penalty, rate = PRIORS[prior]
    design, counts = with_ones(X), np.ones(len(y)) if weights is None else weights
    try:
        fit = mp.fit(container(X), y, prior=law, weights=weights, offset=offset, **model_settings(family, link))
    except mp.NoEstimateError:
        used = counts > 0
        if link in ("identity", "inverse") or family == "gaussian":
            assert (family, link) != ("gaussian", "identity")  # least squares always has an optimum
            rows = (part[used] for part in (design, y, counts, 0 * y if offset is None else offset))
            assert least_mean(family, link, *rows, lambda b: smooth_penalty(b) + rate * np.hypot(b, 1e-6).sum()) < 1e-4
            return
        assert len(set(y[used])) == 1 or is_separated(family, design[used][:, : None if law is None else 1], y[used])
        return
    if family == "softmax":
        y = np.searchsorted(fit.classes, y).clip(max=len(fit.classes) - 1)
    if law is None and family not in ("gaussian", "gamma") and link != "identity":
        assert not is_separated(family, design[counts > 0], y[counts > 0])

    def objective(values):
        by_class = values.reshape(-1, design.shape[1])
        eta = design @ by_class.T
        eta = np.pad(eta, ((0, 0), (len(fit.classes) - len(by_class), 0))) if family == "softmax" else eta[:, 0]
        rows = losses(family, link, y, eta + (0 if offset is None else offset), fit.dispersion, fit.theta)
        return counts[counts > 0] @ rows[counts > 0] + smooth_penalty(by_class[:, 1:])

    values = fit.params.to_numpy()
    rates = rate * (np.arange(len(values)) % design.shape[1] > 0)
    assert gain_left(objective, values, rates, np.clip(np.nan_to_num(fit.se.to_numpy(), nan=0.01), 1e-4, 1)) < 1e-6


@settings(max_examples=150)
@given(
    st.sampled_from(MODELS),
    st.sampled_from(list(PRIORS)),
    st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array, pd.DataFrame]),
    st.integers(14, 60),
    st.integers(1, 4),
    st.integers(0, 2**32),
)
def test_small_fits(model, prior, container, n, p, seed):
    rng = np.random.default_rng(seed)
    X, y = draw(rng, *model, n, p, strength=rng.choice([0.5, 2]))
    weights = rng.integers(0, 4, n) + 1.0 * (np.arange(n) < 10) if rng.random() < 0.5 else None
    has_offset = rng.random() < 0.3 and model[0] != "softmax" and model[1] != "inverse"
    if rng.random() < 0.3:
        X[:, -1] = np.isin(np.arange(n), rng.choice(10, 2, replace=False))
    check_optimum(*model, prior, X, y, weights, 0.3 * rng.normal(size=n) if has_offset else None, container)


@pytest.mark.parametrize("prior", ["flat", "normal", "laplace"])
@pytest.mark.parametrize(("family", "link"), [("binomial", "probit"), ("poisson", "log"), ("gaussian", "identity")])
@pytest.mark.parametrize("cov", [None, "model"])
def test_large_sorted_fits_with_a_rare_column(family, link, prior, cov):
    """Newton's decrement from a full dense Hessian says how far the answer is from the optimum."""
    rng = np.random.default_rng(5)
    X, y = draw(rng, family, link, 120_000, 12)
    X[:, 3] = np.isin(np.arange(len(y)), np.r_[np.flatnonzero(y > 0)[:3], np.flatnonzero(y < 1)[:2]])
    order = np.argsort(y, kind="stable")
    X, y = X[order], y[order]
    law, _, rate = PRIORS[prior]
    fit = mp.fit(X, y, prior=law, cov=cov, **model_settings(family, link))
    design, values, step = with_ones(X), fit.params.to_numpy(), 1e-4
    below, here, above = (losses(family, link, y, design @ values + h, fit.dispersion) for h in (-step, 0, step))
    slopes = np.arange(13) > 0
    precision = slopes * (prior == "normal") / 0.16
    gradient = (above - below) / (2 * step) @ design + precision * (values - 0.1) + rate * slopes * np.sign(values)
    hessian = design.T * ((above - 2 * here + below) / step**2) @ design + np.diag(precision)
    free = values != 0
    assert gradient[free] @ np.linalg.solve(hessian[np.ix_(free, free)], gradient[free]) / 2 < 1e-6
    assert (np.abs(gradient[~free]) <= rate).all()


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("prior", [mp.Normal(0, 0.3), mp.Laplace(0, 0.3)], ids=repr)
def test_more_columns_than_rows(family, container, prior):
    rng = np.random.default_rng(2)
    X, y = draw(rng, family, mp.fit([[0], [1], [0], [1]], [0, 0, 1, 1], family=family).link, 60, 700, strength=1.5)
    X *= rng.random(X.shape) < 0.2
    fit = mp.fit(
        container(X), y, family=family, prior=prior, cov=None, dispersion=0.5 if family == "gaussian" else None
    )
    values = fit.params.to_numpy()
    pull = (y - fit.predict(X)) @ with_ones(X) / fit.dispersion
    assert abs(pull[0]) < 1e-4
    if isinstance(prior, mp.Normal):
        np.testing.assert_allclose(pull[1:] * 0.09, values[1:], atol=1e-5)
    else:
        np.testing.assert_allclose(pull[1:][values[1:] != 0] * 0.3, np.sign(values[1:][values[1:] != 0]), atol=1e-5)
        assert np.abs(pull[1:] * 0.3).max() < 1 + 1e-5


def test_heavy_tailed_prior_finds_the_better_of_two_modes():
    x, noise = np.ones((4, 1)), np.array([0.3, -0.3, 0.1, -0.1])
    grid = np.linspace(-1, 5, 600_001)
    for centre in (1.5, 2.0, 2.5, 3.0):
        fit = mp.fit(x, centre + noise, intercept=False, dispersion=1, prior=mp.StudentT(1, 0, 0.02))
        objective = 2 * (grid - centre) ** 2 - stats.t.logpdf(grid, 1, 0, 0.02)
        assert fit.params["x0"] == pytest.approx(grid[objective.argmin()], abs=2e-5)


def test_twin_columns_under_a_heavy_tailed_prior_leave_the_saddle():
    x = np.linspace(-1, 1, 50)
    fit = mp.fit(np.column_stack([x, x]), 6 * x, dispersion=0.1, prior=mp.StudentT(2, 0, 0.5))
    assert sorted(fit.params[["x0", "x1"]]) == pytest.approx([0.08, 5.92], abs=0.02)


def test_a_far_outlier_hides_nothing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = rng.random(100) < 1 / (1 + np.exp(-x))
    expected = mp.fit(x, y).params
    for far in (1e4, 1e7, 1e9):
        np.testing.assert_allclose(mp.fit(np.r_[x, far], np.r_[y, True]).params, expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_log_binomial_reaches_an_optimum_near_the_edge(seed):
    rng = np.random.default_rng(seed)
    x = rng.random(80)
    y = 1.0 * (rng.random(80) < np.exp(-1.5 + 1.3 * x))

    def objective(b):
        eta = b[0] + b[1] * x
        return losses("binomial", "log", y, eta).sum() if eta.max() < 0 else np.inf

    try:
        fit = mp.fit(x, y, family="binomial", link="log")
    except mp.NoEstimateError:
        # At the best point of the edge, where the last row has probability 1, a step inside must cost.
        def along_edge(slope, inside):
            return objective([-inside - slope * x.max(), slope])

        slope = optimize.minimize_scalar(along_edge, bounds=(0.01, 9), args=(1e-12,)).x
        assert along_edge(slope, 1e-4) > along_edge(slope, 1e-12)
    else:
        assert gain_left(objective, fit.params.to_numpy(), scale=1e-3) < 1e-6


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma", "tweedie"])
@pytest.mark.parametrize("intercept", [True, False])
def test_heavy_tailed_columns_and_large_counts(family, intercept):
    rng = np.random.default_rng(0)
    X = np.exp(2.5 * rng.normal(size=(20_000, 6))) / 10
    mean = np.exp(8 + np.clip(X @ rng.normal(size=6), -4, 4))
    y = rng.poisson(rng.gamma(1.5, mean / 1.5)) + 1.0 * (family == "gamma")
    fit = mp.fit(X, y, intercept=intercept, **model_settings(family, "log"))
    design, values = with_ones(X) if intercept else X, fit.params.to_numpy()

    # The slope and curvature of each row's loss, in a form that survives predictors beyond ±700.
    eta = design @ values
    if family == "negative_binomial":
        share = special.expit(eta - np.log(fit.theta))
        slope, bend = (y + fit.theta) * share - y, (y + fit.theta) * share * (1 - share)
    else:
        power = {"poisson": 1, "gamma": 2, "tweedie": POWER}[family]
        fitted, seen = np.exp((2 - power) * eta), y * np.exp(np.where(y > 0, (1 - power) * eta, 0))
        slope, bend = fitted - seen, (2 - power) * fitted + (power - 1) * seen
    gradient = slope @ design
    assert gradient @ np.linalg.solve(design.T * bend @ design, gradient) / (2 * fit.dispersion) < 1e-6


def test_a_far_row_of_zero_claims():
    X, y = draw(np.random.default_rng(0), "tweedie", "log", 40, 1, strength=3)
    expected = mp.fit(X, y, family="tweedie", power=1.5).params
    far = -1e6 * np.sign(expected["x0"])
    np.testing.assert_allclose(
        mp.fit(np.r_[X[:, 0], far], np.r_[y, 0], family="tweedie", power=1.5).params, expected, rtol=1e-6
    )


def test_a_heavy_tailed_prior_on_wide_sparse_data():
    rng = np.random.default_rng(0)
    X = sparse.random_array((1000, 6000), density=0.003, rng=rng, format="csr", data_sampler=lambda size: np.ones(size))
    y = X[:, :600] @ rng.normal(size=600) + rng.normal(size=1000)
    fit = mp.fit(X, y, prior=mp.StudentT(3, 0, 0.1), dispersion=0.4)
    slopes = fit.params.to_numpy()[1:]
    assert np.abs((fit.predict(X) - y) @ X / 0.4 + 4 * slopes / (0.03 + slopes**2)).max() < 1e-3


@pytest.mark.parametrize("seed", range(8))
def test_an_uneven_descent_does_not_stop_early(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(4, (70_000, 25))
    y = rng.poisson(np.exp(np.clip(X @ rng.normal(0, 0.09, 25), -5, 5)))
    design, mean = with_ones(X), mp.fit(X, y, family="poisson", cov=None).predict(X)
    gradient = (mean - y) @ design
    assert gradient @ np.linalg.solve(design.T * mean @ design, gradient) / 2 < 1e-6
