"""Vectors, fixed values and stated derivatives, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import maxpost as mp

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(200, 12)) + GENERATOR.normal(size=(200, 1))
Y = X @ GENERATOR.normal(size=12) + 2 * GENERATOR.normal(size=200)
W, [SQUARES] = np.linalg.lstsq(X, Y)[:2]
UNIT_COV = np.linalg.inv(X.T @ X)
START, POSITIVE = {"w": np.zeros(12), "s": 1.0}, {"s": (0, None)}
T, Z = np.arange(6.0), np.array([5.1, 3.0, 1.9, 1.1, 0.7, 0.4])


def loglik(w, s):
    return -200 * np.log(s) - np.square(Y - X @ w).sum() / 2 / s**2


def gradient(w, s):
    residuals = Y - X @ w
    return {"w": residuals @ X / s**2, "s": residuals @ residuals / s**3 - 200 / s}


def decay(x, a, b, c=0.0):
    return a * np.exp(-b * x) + c


def counted(function):
    def counting(**named):
        counting.calls += 1
        return function(**named)

    counting.calls = 0
    return counting


@pytest.mark.parametrize("stated", [None, gradient, lambda w, s: np.append(*gradient(w, s).values())])
def test_a_vector_has_the_estimates_and_errors_of_least_squares(stated):
    fit, s = mp.maximize(loglik, START, POSITIVE, gradient=stated), np.sqrt(SQUARES / 200)
    assert fit.names == (*(f"w[{place}]" for place in range(12)), "s")
    assert_allclose(fit.arguments["w"], W, atol=1e-6)
    assert loglik(**fit.arguments) == pytest.approx(fit.loglik)
    assert_allclose(fit.se, s * np.sqrt([*UNIT_COV.diagonal(), 1 / 400]), rtol=1e-4)
    assert_allclose(fit.cov.iloc[:12, :12], s * s * UNIT_COV, atol=1e-4 * s * s * UNIT_COV.max())


def test_a_gradient_saves_calls():
    generator = np.random.default_rng(1)
    matrix, signs = generator.normal(size=(600, 60)), generator.choice([-1, 1], 600)
    function = counted(lambda w: special.log_expit(signs * (matrix @ w)).sum())
    fit = mp.maximize(
        function, {"w": np.zeros(60)}, gradient=lambda w: signs * special.expit(-signs * (matrix @ w)) @ matrix
    )
    chances = special.expit(matrix @ fit.params)
    assert np.abs(((signs > 0) - chances) @ matrix).max() < 1e-5
    assert_allclose(fit.se**2, np.linalg.inv(matrix.T * chances * (1 - chances) @ matrix).diagonal(), rtol=1e-5)
    assert function.calls < 60 * 59 / 2  # fewer than the pairs alone would take


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda w, s: {name: -part for name, part in gradient(w, s).items()}, "not of its negative"),
        (lambda w, s: gradient(w, s) | {"s": gradient(w, s)["s"] + 50 / s}, "in 's'"),
        (
            lambda w, s: gradient(w, s) | {"w": gradient(w, s)["w"] * s},
            r"in 'w\[",
        ),  # right at the start, and 0 at the end
        (lambda w, s: gradient(w, s)["w"], r"shape \(12,\)"),
        (lambda w, s: {"w": gradient(w, s)["w"]}, "no derivative in 's'"),
    ],
)
def test_a_wrong_gradient_is_refused(wrong, words):
    with pytest.raises(mp.InputError, match=words):
        mp.maximize(loglik, START, POSITIVE, gradient=wrong)


def test_a_jacobian_is_used_and_checked():
    def slopes(x, a, b):
        return np.column_stack([decay(x, 1, b), -x * decay(x, a, b)])

    plain, stated = (mp.fuse(Z, decay, 0.1, x=T, start=[1, 1], gradient=each) for each in (None, slopes))
    assert_allclose(stated.table(), plain.table(), rtol=1e-6)
    rows = slopes(T, *stated.params)
    assert_allclose(stated.cov, 0.01 * np.linalg.inv(rows.T @ rows), rtol=1e-7)
    with pytest.raises(mp.InputError, match="in 'b'"):
        mp.fuse(Z, decay, 0.1, x=T, start=[1, 1], gradient=lambda x, a, b: slopes(x, a, b) * [1, 2])


@pytest.mark.parametrize("start", [START, {"w": np.zeros(12)}, np.zeros(12)], ids=["overruled", "left out", "bare"])
def test_a_fixed_spread_gives_normal_limits(start):
    fit = mp.maximize(loglik, start, fixed={"s": 2}, n=200)
    reach = stats.norm.ppf(0.975) * 2 * np.sqrt([*UNIT_COV.diagonal(), 0])
    for method in ("auto", "profile", "wald"):
        assert_allclose(fit.interval(method=method), np.r_[W, 2][:, None] + np.outer(reach, [-1, 1]), atol=1e-4)
    assert (fit.fixed, fit.se["s"], fit.effective_parameters) == ({"s": 2}, 0, 12)
    assert (fit.sample(5, seed=0)["s"] == 2).all()
    assert "s = 2" in fit.summary()


NOISES = [0.1, None, mp.StudentT(4, 0, 0.1), mp.Laplace(0, 0.1), 0.01 * (np.eye(6) + 0.3)]


@pytest.mark.filterwarnings("ignore::maxpost.FitWarning")
@pytest.mark.parametrize("prior", [None, mp.Normal(1, 5)], ids=repr)
@pytest.mark.parametrize("noise", NOISES, ids=lambda noise: type(noise).__name__)
def test_a_fixed_value_is_one_written_into_the_model(noise, prior):
    matrix = pd.DataFrame({"a": np.exp(-T / 2), "b": T, "c": 1.0})
    pairs = [
        (
            mp.fuse(Z, lambda a, c, b: decay(T, a, b, c), noise, prior, start={"a": 4, "b": 1}, fixed={"c": 0.05}),
            mp.fuse(Z, lambda a, b: decay(T, a, b, 0.05), noise, prior, start=[4, 1]),
        ),
        (mp.fuse(Z, matrix, noise, prior, fixed={"c": 0.05}), mp.fuse(Z - 0.05, matrix[["a", "b"]], noise, prior)),
    ]
    for fixed, written in pairs:
        assert_allclose(fixed.table().drop("c"), written.table(), rtol=2e-3, atol=1e-6)
        for name in ("loglik", "aic", "chi2_df", "chi2_pvalue", "residual_df", "log_evidence", "prior_conflict"):
            found, expected = np.array([getattr(fixed, name), getattr(written, name)], float)
            assert found == pytest.approx(expected, rel=1e-4, nan_ok=True), name


@settings(max_examples=8)
@given(st.sets(st.integers(0, 11), min_size=1), st.integers(-6, 6))
def test_any_entries_may_be_fixed_in_any_units(held, power):
    unit, free = 10.0**power, [place for place in range(12) if place not in held]
    fit = mp.maximize(
        lambda w, s: loglik(w / unit, s), {"w": np.full(12, unit), "s": 1}, POSITIVE, fixed=[f"w[{i}]" for i in held]
    )
    expected = np.ones(12)
    expected[free] = np.linalg.lstsq(X[:, free], Y - X[:, list(held)].sum(axis=1))[0]
    assert_allclose(fit.arguments["w"] / unit, expected, atol=1e-5)


def test_a_vector_takes_one_prior_and_one_pair_of_bounds(tmp_path):
    ridge = mp.maximize(loglik, START, prior={"w": mp.Normal(0, 0.9)}, fixed={"s": 2})
    assert_allclose(ridge.arguments["w"], np.linalg.solve(X.T @ X + 4 / 0.81 * np.eye(12), Y @ X), atol=1e-6)
    ridge.save(tmp_path / "fit.json")
    loaded = mp.load(tmp_path / "fit.json")
    assert (loaded.fixed, loaded.summary()) == ({"s": 2}, ridge.summary())
    assert_allclose(loaded.interval(0.8), ridge.interval(0.8), atol=1e-4)
    twice = loaded.update(loglik)
    assert_allclose(twice.arguments["w"], np.linalg.solve(X.T @ X + 2 / 0.81 * np.eye(12), Y @ X), atol=1e-4)
    from scipy.optimize import nnls

    assert_allclose(mp.maximize(loglik, START, {"w": (0, None)}, fixed="s").arguments["w"], nnls(X, Y)[0], atol=1e-6)


def test_a_matrix_of_parameters_and_a_function_that_writes_to_it():
    target = np.arange(6.0).reshape(2, 3)

    def spoiling(m):
        m -= target
        return -np.square(m).sum()

    start = np.zeros((2, 3))
    fit = mp.maximize(spoiling, {"m": start})
    assert (fit.params["m[1, 2]"], start.any()) == (pytest.approx(5), False)


MISTAKES = {
    "no parameter to fix 'S'": {"fixed": {"S": 1}},
    "Every parameter is fixed": {"fixed": ["w", "s"]},
    r"fixed\['w'\] has shape \(2,\)": {"fixed": {"w": [1, 2]}},
    "outside its bounds": {"fixed": {"s": -1}, "bounds": POSITIVE},
    "cannot have a prior": {"fixed": {"s": 1}, "prior": {"s": mp.Gamma(2, 1)}},
    "the limit is 5,000": {"start": {"w": np.zeros(10**6), "s": 1}},
    "is empty": {"start": {"w": [], "s": 1}},
    "must be a function": {"gradient": True},
}


@pytest.mark.parametrize(("words", "options"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_explained(words, options):
    with pytest.raises(mp.InputError, match=words):
        mp.maximize(loglik, **{"start": START} | options)
