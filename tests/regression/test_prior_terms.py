"""Penalty matrices, and terms that users write."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from marginal_oracle import differences, indicators, laplace, left_to_gain, log_pseudo_determinant, reml
from oracle import draw, gain_left, losses, with_ones
from scipy import linalg, sparse, stats

import maxpost as mp
from maxpost.priors.semidefinite import Semidefinite
from maxpost.regression.model.strategy import Forced, forcing

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict", "ignore:.*more spread")


def lags(n=120, p=10, family="gaussian", seed=0, wiggle=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    eta = X @ (wiggle * np.sin(np.linspace(0, 4, p)) + np.linspace(0.3, -0.2, p))
    if family == "softmax":
        return X, np.digitize(eta + rng.logistic(size=n), [-0.7, 0.7])
    return X, eta + rng.normal(size=n) if family == "gaussian" else rng.poisson(np.exp(eta))


def walk_of(levels, n, seed=0):
    rng = np.random.default_rng(seed)
    day, x = np.r_[np.arange(levels), rng.integers(0, levels, n - levels)], rng.normal(size=n)
    return pd.DataFrame({"day": day, "x": x, "y": x + rng.normal(0, 0.3, levels).cumsum()[day] + rng.normal(size=n)})


def steps(size):
    rows = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(size - 1, size))
    return rows.T @ rows


def restricted(X, y, precision, rank, noise):
    """Minus the log evidence, with a unit density on the intercept and along orthonormal null vectors."""
    bends, axes = linalg.eigh(precision)
    flat, random = with_ones(X @ axes[:, :-rank]), X @ axes[:, -rank:] / np.sqrt(bends[-rank:])
    return reml(y, flat, random @ random.T + noise * np.eye(len(y)))


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(0, 4))
def test_a_matrix_is_taken_apart_whatever_its_units(seed, rank, nullity):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(rank, rank + nullity)) * 10 ** rng.uniform(-4, 4, rank + nullity)
    found = Semidefinite.of(root.T @ root)
    assert found.rank == rank
    assert found.log_determinant == pytest.approx(2 * np.log(linalg.svdvals(root)).sum(), abs=1e-4)
    assert (np.abs(root @ found.null) < 1e-7 * np.abs(root).max()).all()
    whitened = root @ found.draws(np.eye(rank + nullity))
    np.testing.assert_allclose(whitened @ whitened.T, np.eye(rank), atol=1e-5)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_large_sparse_matrix_is_taken_apart_as_a_dense_one(order):
    matrix = linalg.block_diag(differences(250, order), 7 * differences(100, order), np.zeros((1, 1)))
    found, rank = Semidefinite.of(sparse.csr_array(matrix)), 350 - 2 * order
    assert found.rank == rank
    assert found.log_determinant == pytest.approx(log_pseudo_determinant(matrix, rank), abs=1e-6)
    draws = found.draws(np.eye(351))
    assert np.trace(draws.T @ matrix @ draws) == pytest.approx(rank)
    np.testing.assert_allclose(matrix @ found.null, 0, atol=1e-10)


@pytest.mark.parametrize(
    "forced", [None, Forced("product"), Forced(streamed=True), Forced(preconditioned=True)], ids=str
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("order", [0, 2])
def test_a_stated_matrix_gives_the_closed_form(order, container, forced):
    X, y = lags()
    X += 40
    matrix, design = differences(10, order), with_ones(X)
    with forcing(forced):
        fit = mp.fit(X, y, prior=mp.PenaltyMatrix(container(matrix), 30), dispersion=2)
    covariance = np.linalg.inv(design.T @ design / 2 + linalg.block_diag(0, 30 * matrix))
    np.testing.assert_allclose(fit.params, covariance @ design.T @ y / 2, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(fit.cov, covariance, rtol=1e-6)
    assert fit.effective_parameters == pytest.approx(np.trace(covariance @ design.T @ design) / 2)
    assert fit.log_evidence == pytest.approx(-restricted(X, y, 30 * matrix, 10 - order, 2), abs=1e-6)
    np.testing.assert_allclose(fit.interval().upper - fit.params, 1.959964 * fit.se, rtol=1e-6)


@pytest.mark.parametrize("strength", [1e-3, 1e9, 1e16])
def test_the_null_space_stays_flat_under_any_strength(strength):
    X, y = lags()
    rows = np.sqrt(strength) * np.c_[np.zeros(8), np.diff(np.eye(10), 2, axis=0)]
    expected = linalg.lstsq(np.vstack([rows, with_ones(X)]), np.r_[np.zeros(8), y], lapack_driver="gelsy")[0]
    fit = mp.fit(X, y, prior=mp.PenaltyMatrix(differences(10, 2), strength), dispersion=1)
    np.testing.assert_allclose(fit.params, expected, atol=1e-6)


def test_the_conflict_has_a_degree_of_freedom_for_each_penalised_direction():
    X, y = lags()
    flat, rows = mp.fit(X, y, dispersion=1), np.c_[np.zeros(8), np.diff(np.eye(10), 2, axis=0)]
    bends = rows @ flat.params
    statistic = bends @ np.linalg.solve(rows @ flat.cov.to_numpy() @ rows.T + np.eye(8) / 300, bends)
    fit = mp.fit(X, y, prior=mp.PenaltyMatrix(differences(10, 2), 300), dispersion=1)
    assert fit.prior_conflict == pytest.approx(stats.chi2.sf(statistic, 8))


@pytest.mark.parametrize("wiggle", [0, 0.3, 3])
@pytest.mark.parametrize("p", [10, 60])
def test_a_learned_strength_is_at_the_greatest_restricted_likelihood(p, wiggle):
    X, y = lags(p=p, wiggle=wiggle, seed=1)
    fit = mp.fit(X, y, prior=mp.PenaltyMatrix(differences(p, 2)))
    found = np.array([1 / fit.prior.strength, fit.dispersion])
    assert (
        left_to_gain(
            lambda each: restricted(X, y, differences(p, 2) / (each[0] / p**3), p - 2, each[1]), found * [p**3, 1]
        )
        < 1e-6
    )
    np.testing.assert_allclose(mp.fit(X, y, prior=fit.prior).params, fit.params, atol=1e-6)
    np.testing.assert_allclose(
        fit.interval().upper - fit.params, stats.t.ppf(0.975, fit.residual_df) * fit.se, rtol=1e-6
    )
    assert fit.prior_conflict is None


def test_a_straight_line_is_recognised():
    X, _ = lags(p=40)
    noise = np.random.default_rng(0).normal(size=120)
    y = X @ np.linspace(1, -1, 40) + noise - X @ np.linalg.lstsq(X, noise)[0]
    fit = mp.fit(X, y, prior=mp.PenaltyMatrix(differences(40, 2)))
    assert fit.auxiliary.estimate["sd(coefficients)"] == 0
    assert fit.effective_parameters == pytest.approx(4, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_several_matrices_on_the_same_columns(seed):
    X, y = lags(200, 20, "poisson", seed, wiggle=0.15)
    parts = [np.kron(differences(5, 2), np.eye(4)), np.kron(np.eye(5), differences(4, 2))]
    fit = mp.fit(X, y, family="poisson", prior=mp.PenaltyMatrix(parts))
    # Both are diagonal in the product of their eigenvectors, where no strength rounds the other away.
    (first, left), (second, right) = (linalg.eigh(differences(size, 2)) for size in (5, 4))
    first[:2] = second[:2] = 0

    def objective(each):
        bends = np.add.outer(first / each[0], second / each[1]).ravel() * 1e3
        value = laplace("poisson", "log", with_ones(X @ np.kron(left, right)), y, np.diag(np.r_[0, bends]))
        return value - np.log(bends[bends > 0]).sum() / 2

    assert left_to_gain(objective, 1e3 / np.array(fit.prior.strength)) < 1e-6


def test_a_matrix_falls_on_a_term_or_on_a_list_in_its_order():
    X, y = lags(p=4)
    table, matrix = pd.DataFrame(X, columns=list("abcd")).assign(y=y), differences(3, 1) + np.diag([0, 1, 5])
    design, places = with_ones(X), [4, 1, 2]
    precision = np.zeros((5, 5))
    precision[np.ix_(places, places)] = 20 * matrix
    expected = np.linalg.solve(design.T @ design + precision, design.T @ y)
    labelled = pd.DataFrame(matrix, list("dab"), list("dab"))
    for prior in ({("d", "a", "b"): mp.PenaltyMatrix(matrix, 20)}, {"*": mp.PenaltyMatrix(labelled, 20), "c": None}):
        np.testing.assert_allclose(mp.fit("y ~ .", table, prior=prior, dispersion=1).params, expected)
    np.testing.assert_allclose(mp.fit(X, y, prior=mp.PenaltyMatrix(precision, 1), dispersion=1).params, expected)
    spline = mp.fit("y ~ bs(a, df=6) + b", table, prior={"bs(a, df=6)": mp.PenaltyMatrix(np.eye(6), 4)})
    np.testing.assert_allclose(
        spline.params, mp.fit("y ~ bs(a, df=6) + b", table, prior={"bs(a, df=6)": "normal(0, 0.5)"}).params
    )


@pytest.mark.parametrize("term", ["C(day)", "C(day, Treatment(7))"])
def test_a_walk_over_levels_is_the_same_for_any_reference(term):
    table = walk_of(15, 90)
    design = np.c_[indicators(table.day), table.x]
    beta = np.linalg.solve(design.T @ design + linalg.block_diag(5 * differences(15, 1), 0), design.T @ table.y)
    labelled = pd.DataFrame(differences(15, 1), range(15), range(15)).iloc[
        np.arange(15) * 4 % 15, np.arange(15) * 4 % 15
    ]
    for matrix in (steps(15), labelled):
        fit = mp.fit(f"y ~ {term} + x", table, prior={term: mp.PenaltyMatrix(matrix, 5)}, dispersion=1)
        np.testing.assert_allclose(fit.predict(table), design @ beta)


@pytest.mark.parametrize("absent", [0, 4])
@pytest.mark.parametrize("declared", ["labels", "formula", "category"])
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_a_level_without_rows_is_predicted_from_its_neighbours(ridge, declared, absent):
    table, matrix = walk_of(10, 80).query("day != @absent"), differences(10, 1) + ridge * np.eye(10)
    design = np.c_[np.eye(10)[table.day], np.ones(len(table))]
    beta = np.linalg.lstsq(design.T @ design + linalg.block_diag(5 * matrix, 0), design.T @ table.y)[0]
    term = f"C(day, levels={list(range(10))})" if declared == "formula" else "C(day)"
    if declared == "labels":
        matrix = pd.DataFrame(matrix, list(range(10)), list(range(10)))
    if declared == "category":
        table = table.assign(day=pd.Categorical(table.day, range(10), ordered=True))
    fit = mp.fit(f"y ~ {term}", table, prior={term: mp.PenaltyMatrix(matrix, 5)}, dispersion=1)
    np.testing.assert_allclose(fit.predict({"day": range(10)}), beta[:10] + beta[10])
    assert np.isfinite([fit.prior_conflict, *fit.interval().upper, len(str(fit.summary()))]).all()


def test_a_matrix_of_kinship_gives_each_level_a_coefficient(tmp_path):
    table, kinship = walk_of(15, 90), 0.7 ** np.abs(np.subtract.outer(range(15), range(15)))
    fit = mp.fit("y ~ C(day) + x", table, prior={"day": mp.PenaltyMatrix(np.linalg.inv(kinship))})
    related = indicators(table.day) @ kinship @ indicators(table.day).T

    def objective(each):
        return reml(table.y.to_numpy(), with_ones(table.x), each[0] * related + each[1] * np.eye(90))

    assert left_to_gain(objective, np.r_[fit.auxiliary.estimate["sd(C(day))"] ** 2, fit.dispersion]) < 1e-6
    fit.save(tmp_path / "fit.json")
    for each in (fit, mp.load(tmp_path / "fit.json")):
        limits = each.predict_interval({"day": [3, 99], "x": [0, 0]})
        assert limits.estimate[1] == pytest.approx(fit.params["Intercept"])
        assert limits.upper.isna().tolist() == [False, True]
    with pytest.raises(mp.InputError, match="no row for"):
        fit.update({"day": [99], "x": [0.0], "y": [1.0]})


def test_a_walk_over_thousands_of_levels():
    table = walk_of(12_000, 50_000)
    fit = mp.fit("y ~ C(day) + x", table, prior={"day": mp.PenaltyMatrix(steps(12_000))})
    found = fit.auxiliary.loc["sd(C(day))"]
    assert abs(found.estimate - 0.3) < 3 * found.se < 0.02
    design = sparse.hstack([sparse.eye_array(12_000, format="csr")[table.day], table[["x"]]], "csc")
    penalty = sparse.block_diag([fit.prior["C(day)"].strength * fit.dispersion * steps(12_000), [[0]]])
    beta = sparse.linalg.spsolve((design.T @ design + penalty).tocsc(), design.T @ table.y)
    np.testing.assert_allclose(fit.predict(table), design @ beta, atol=1e-5)


def test_flat_directions_are_checked_for_collinearity_and_separation():
    X, y = lags(p=4)
    X[:, 3] = 5 - X[:, :3].sum(axis=1)
    prior = mp.PenaltyMatrix(differences(4, 1), 10)
    with pytest.warns(mp.FitWarning, match="x3 ="):
        fit = mp.fit(X, y, prior=prior, dispersion=1)
    design = with_ones(X)
    beta = np.linalg.lstsq(design.T @ design + linalg.block_diag(0, 10 * differences(4, 1)), design.T @ y)[0]
    np.testing.assert_allclose(fit.predict(X), design @ beta)

    X, _ = lags(p=4)
    with pytest.raises(mp.NoEstimateError, match="separation"):
        mp.fit(X, X.sum(axis=1) > 0, prior=prior)
    with pytest.raises(mp.NoEstimateError, match="separation"):
        mp.fit(X, X.sum(axis=1) > 0, prior=mp.PenaltyMatrix(differences(4, 1)))
    assert np.isfinite(mp.fit(X, X[:, 0] > X[:, 1], prior=prior).se).all()


@pytest.mark.parametrize("order", [0, 1])
def test_each_class_has_the_matrix(order):
    X, y = lags(200, 5, "softmax")
    design, matrix = with_ones(X), differences(5, order)
    fit = mp.fit(X, y, family="softmax", prior=mp.PenaltyMatrix(matrix))
    renamed = mp.fit(X, (y + 1) % 3, family="softmax", prior=mp.PenaltyMatrix(matrix))
    np.testing.assert_allclose(np.roll(fit.predict(X), 1, axis=1), renamed.predict(X), atol=1e-7)
    null = linalg.null_space(linalg.block_diag(0, matrix))

    def objective(each):
        precision = np.kron(np.eye(3), linalg.block_diag(0, matrix / each[0])) + np.kron(np.ones((3, 3)), null @ null.T)
        return laplace("softmax", "log", design, y, precision) + 3 * (5 - order) * np.log(each[0]) / 2

    assert left_to_gain(objective, np.array([1 / fit.prior.strength])) < 1e-6
    assert 0 < mp.fit(X, y, family="softmax", prior=fit.prior).prior_conflict < 1


class Sech(mp.PriorTerm):
    """The logistic law of scale 0.2, written out."""

    def at(self, x):
        return 2 * np.logaddexp(x / 0.4, -x / 0.4).sum(), np.tanh(x / 0.4) / 0.2, 12.5 / np.cosh(x / 0.4) ** 2

    def log_normaliser(self, size):
        return -size * np.log(0.2)


class FewJumps(mp.PriorTerm):
    """Student's t on the differences of neighbours, which is not convex, and leaves their level flat."""

    def __init__(self, container=np.asarray):
        self.container = container

    def at(self, x):
        rows = np.diff(np.eye(len(x)), axis=0)
        jumps = rows @ x
        spread = 0.03 + jumps**2
        bends = 4 * (0.03 - jumps**2) / spread**2
        return 2 * np.log(spread).sum(), 4 * jumps / spread @ rows, self.container((rows.T * bends) @ rows)


def test_a_written_term_agrees_with_the_law_that_it_is():
    X, y = draw(np.random.default_rng(0), "binomial", "logit", 150, 4)
    own, law = (mp.fit(X, y, prior=prior) for prior in (Sech(), mp.Logistic(0, 0.2)))
    np.testing.assert_allclose(own.params, law.params, rtol=1e-7)
    np.testing.assert_allclose(own.se, law.se, rtol=1e-7)
    assert (own.log_evidence, own.aic) == pytest.approx((law.log_evidence, law.aic))
    np.testing.assert_allclose(own.interval(method="profile"), law.interval(method="profile"), atol=1e-4)
    assert np.isnan(own.prior_conflict)
    assert "no known tails" in " ".join(str(own.summary()).split())


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_written_term_that_ties_coefficients(container):
    X, y = lags(family="poisson")
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    fit = mp.fit("y ~ .", table, family="poisson", prior=FewJumps(container))

    def objective(beta):
        return losses("poisson", "log", y, with_ones(X) @ beta).sum() + FewJumps().at(beta[1:])[0]

    assert gain_left(objective, fit.params.to_numpy()) < 1e-6
    streamed = mp.fit("y ~ .", dd.from_pandas(table, 3), family="poisson", prior=FewJumps(container))
    np.testing.assert_allclose(streamed.params, fit.params, atol=1e-5)
    with pytest.raises(mp.NoEstimateError, match="separation"):
        mp.fit(X, X.sum(axis=1) > 0, prior=FewJumps(container))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda x: (x @ x, x, 2 + 0 * x), "gradient from Wrong.at is not the derivative of its value"),
        (lambda x: (x @ x, 2 * x, np.eye(len(x))), "Hessian from Wrong.at is not the derivative of its gradient"),
        (lambda x: (x @ x, 2.001 * x, 2.001 + 0 * x), "gradient from"),
        (lambda x: (-(x @ x), 2 * x, 2 + 0 * x), "negative log-prior"),
        (lambda x: (x @ x + x.sum() ** 2, 2 * x + 2 * x.sum(), 4 + 0 * x), "Hessian from"),
        (lambda x: (x @ x, np.clip(2 * x, -5, 5), 2.0 * (abs(x) < 2.5)), "gradient from"),
        (lambda x: (x * x, 2 * x, 2 + 0 * x), "value must be one number"),
        (lambda x: (x @ x, 2 * x, np.eye(7)), r"shape \(3, 3\) or of shape \(3,\)"),
        (lambda x: x @ x, "a value, a gradient and a Hessian"),
        (lambda x: (-np.log(x).sum(), -1 / x, x**-2), "middle"),
    ],
)
def test_wrong_derivatives_are_refused(answer, message):
    class Wrong(mp.PriorTerm):
        def at(self, x):
            return answer(x)

    with pytest.raises(mp.InputError, match=message):
        mp.fit(*lags(p=3), prior=Wrong())
    with pytest.raises(mp.InputError, match=message):
        mp.fuse([1, 2, 3], model=np.eye(3), noise=1, prior=Wrong())


def test_each_class_has_a_written_term():
    X, y = lags(200, 5, "softmax")
    fit = mp.fit(X, y, family="softmax", prior=FewJumps())

    def objective(beta):
        table = beta.reshape(3, -1) - beta.reshape(3, -1).mean(axis=0)
        return losses("softmax", "log", y, with_ones(X) @ table.T).sum() + sum(
            FewJumps().at(own[1:])[0] for own in table
        )

    assert gain_left(objective, fit.params.to_numpy()) < 1e-6
    own, law = (mp.fit(X, y, family="softmax", prior=prior) for prior in (Sech(), mp.Logistic(0, 0.2)))
    assert (own.log_evidence, *own.params) == pytest.approx((law.log_evidence, *law.params))


def test_a_term_with_a_support_names_its_middle():
    class Positive(mp.PriorTerm):
        def at(self, x):
            return (3 * x - np.log(x)).sum(), 3 - 1 / x, x**-2

        def middle(self, size):
            return np.full(size, 0.5)

    X, y = lags(p=3)
    np.testing.assert_allclose(mp.fit(X, y, prior=Positive()).params, mp.fit(X, y, prior=mp.Gamma(2, 3)).params)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mp.PenaltyMatrix(np.diff(np.eye(4), axis=0)), "square"),
        (lambda: mp.PenaltyMatrix(np.triu(np.ones((4, 4)))), "symmetric"),
        (lambda: mp.PenaltyMatrix(np.ones((4, 4)) - np.eye(4) / 2), "semidefinite"),
        (lambda: mp.PenaltyMatrix(np.diag([1, 1, 1, -1e-9])), "semidefinite"),
        (lambda: mp.PenaltyMatrix(np.full((4, 4), np.nan)), "finite"),
        (lambda: mp.PenaltyMatrix("matrix"), "numbers"),
        (lambda: mp.PenaltyMatrix(np.eye(4), 0), "strength"),
        (lambda: mp.PenaltyMatrix([np.eye(4), np.eye(4)], 1), "2 positive numbers"),
        (lambda: mp.PenaltyMatrix([np.eye(4), np.eye(3)]), "same size"),
        (lambda: mp.PenaltyMatrix(np.eye(3)), "3 rows, but it falls on 4 coefficients: 'x0'"),
        (lambda: mp.PenaltyMatrix(pd.DataFrame(np.eye(4), list("abcd"), list("abcd"))), "no row of its own for 'x0'"),
        (lambda: {("x0", "x9"): mp.PenaltyMatrix(np.eye(2))}, "x9"),
        (lambda: {("x0", "x1"): mp.PenaltyMatrix(np.eye(2)), "x1": "normal(0, 1)"}, "twice"),
        (lambda: {("x0", "x0"): mp.PenaltyMatrix(np.eye(2))}, "twice"),
        (lambda: Sech, "instance"),
    ],
)
def test_a_bad_matrix_is_refused(make, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit(*lags(p=4), prior=make())


def test_a_large_sparse_matrix_that_is_indefinite_is_refused():
    with pytest.raises(mp.InputError, match="semidefinite"):
        Semidefinite.of(sparse.csr_array(steps(500) - 0.01 * sparse.eye_array(500)))


@pytest.mark.parametrize(
    "prior",
    [mp.PenaltyMatrix(differences(4, 1)), mp.PenaltyMatrix([np.eye(4), differences(4, 2)], (1, 9)), Sech()],
    ids=["learned", "stated", "written"],
)
def test_a_saved_fit_holds_no_code(prior, tmp_path):
    X, y = lags(p=6)
    key = ("x3", "x0", "x1", "x2")
    fit = mp.fit(X, y, prior={key: prior, "x4": mp.Laplace(0, 1)})
    fit.save(tmp_path / "fit.json")
    json.loads((tmp_path / "fit.json").read_text())
    for loaded in (mp.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(loaded.predict_interval(X), fit.predict_interval(X))
        pd.testing.assert_frame_equal(loaded.interval(0.9), fit.interval(0.9), atol=1e-6)
        assert "x3, …, x2" in str(loaded.summary())
        assert loaded.sample(3).shape == (3, 7)
    loaded = mp.load(tmp_path / "fit.json")
    if isinstance(prior, Sech):
        with pytest.raises(mp.InputError, match="only the name of Sech"):
            mp.fit(X, y, prior=loaded.prior)
    else:
        np.testing.assert_allclose(mp.fit(X, y, prior=loaded.prior).params, fit.params, atol=1e-7)


def test_an_update_carries_the_matrix():
    X, y = lags()
    prior = mp.PenaltyMatrix(differences(10, 2), 50)
    first, whole = (mp.fit(X[:rows], y[:rows], prior=prior, dispersion=1) for rows in (8, 120))
    np.testing.assert_allclose(first.update(X[8:], y[8:]).params, whole.params)


def test_terms_beyond_regression():
    X, y = lags(p=4)
    prior = mp.PenaltyMatrix(differences(4, 1), 40)
    expected = mp.fit(X, y, prior=prior, intercept=False, dispersion=1)
    fused = mp.fuse(y, model=X, noise=1, prior=prior)
    start = dict.fromkeys("abcd", 0.0)
    maximized = mp.maximize(lambda a, b, c, d: stats.norm.logpdf(y - X @ [a, b, c, d]).sum(), start, prior=prior)
    for found in (fused, maximized):
        np.testing.assert_allclose(found.params, expected.params, rtol=1e-6)
        np.testing.assert_allclose(found.se, expected.se, rtol=1e-5)
        assert (found.log_evidence, found.prior_conflict) == pytest.approx(
            (expected.log_evidence, expected.prior_conflict), rel=1e-4
        )
    written = mp.fit(X, y, prior=FewJumps(), intercept=False, dispersion=1)
    np.testing.assert_allclose(mp.fuse(y, model=X, noise=1, prior=FewJumps()).params, written.params, rtol=1e-6)
    own, law = (mp.fit_distribution(y, "normal", prior={"mean": each}) for each in (Sech(), mp.Logistic(0, 0.2)))
    np.testing.assert_allclose(own.params, law.params)
    with pytest.raises(mp.InputError, match="strength=1"):
        mp.fuse(y, model=X, noise=1, prior=mp.PenaltyMatrix(np.eye(4)))


def test_several_matrices_give_draws_of_their_sum():
    X, y = lags()
    first, second = differences(10, 2), np.eye(10)
    fit = mp.fit(X, y, prior=mp.PenaltyMatrix([first, second], [3, 2]))
    values = np.array([0.0, 1.0])
    expected = -(values**2) / (2 * np.linalg.inv(3 * first + 2 * second)[0, 0])
    np.testing.assert_allclose(fit._penalty().log_marginal(1, values), expected)


def test_a_term_may_be_changed_after_its_fit():
    class Ridged(mp.PriorTerm):
        def at(self, x):
            return self.strength * x @ x / 2, self.strength * x, np.full(len(x), self.strength)

    (X, y), term = lags(p=2), Ridged()
    term.strength = 1.0
    fit = mp.fit(X, y, prior=term, dispersion=1)
    term.strength = 1000.0
    covariance = np.linalg.inv(with_ones(X).T @ with_ones(X) + np.diag([0, 1, 1]))
    reach = stats.norm.ppf(0.975) * np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(fit.interval(method="profile").upper, covariance @ with_ones(X).T @ y + reach, atol=1e-4)
    with pytest.raises(mp.InputError, match=r"Pass Ridged\(\)"):
        mp.fit(X, y, prior=Ridged)


def test_a_range_of_optima_gives_no_error_of_zero():
    level = np.arange(200) % 4
    for seed in range(4):
        table = {"g": level.astype(str), "y": np.random.default_rng(seed).gamma(3, np.exp(level))}
        assert (mp.fit("y ~ g", table, family="gamma", prior="auto(laplace)").se != 0).all()


def test_readings_outside_a_terms_support_start_from_its_middle():
    class Positive(mp.PriorTerm):
        def at(self, x):
            return -np.log(x).sum(), -1 / x, 1 / x**2

        def middle(self, size):
            return np.ones(size)

    # The root of x − z = 1/x.
    assert mp.fuse([-1.5], noise=1, prior=Positive()).params["x"] == pytest.approx(0.5)
    assert mp.maximize(lambda x: -((x + 1.5) ** 2) / 2, {"x": -1}, prior=Positive()).params["x"] == pytest.approx(0.5)


def test_limits_pass_where_a_support_ties_two_parameters():
    class Ordered(mp.PriorTerm):
        def at(self, x):
            gap, way = x[0] - x[1], np.array([1.0, -1])
            return gap - np.log(gap), way * (1 - 1 / gap), np.outer(way, way) / gap**2

        def middle(self, size):
            return np.array([2.0, 1])

    x = stats.gamma.rvs(2, size=12, random_state=3) * 0.7
    grid = np.linspace(0.02, 16, 400)
    shape, rate = np.meshgrid(grid, grid)
    gap, likelihood = np.maximum(shape - rate, 0), stats.gamma.pdf(x[:, None, None], shape, scale=1 / rate).prod(0)
    mass = (likelihood * gap * np.exp(-gap)).sum(axis=1)
    upper = np.interp(0.975, (mass.cumsum() - mass / 2) / mass.sum(), grid)
    fit = mp.fit_distribution(x, "gamma", prior=Ordered())
    assert upper > 1.1 * fit.params["shape"]
    assert fit.interval().upper["rate"] == pytest.approx(upper, rel=0.03)
