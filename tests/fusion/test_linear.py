import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, stats

import maxpost as mp

seeds = st.integers(0, 2**31)
quiet = pytest.mark.filterwarnings("ignore::maxpost.FitWarning")


def system(seed, n=12, k=3):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(n, k)) + rng.normal(size=(n, 1))
    mixing = rng.normal(size=(n, 2 * n)) / np.sqrt(2 * n)
    return matrix, mixing @ mixing.T, matrix @ rng.normal(size=k) + mixing @ rng.normal(size=2 * n)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_two_readings_under_a_normal_prior(unit):
    fit = mp.fuse([1.2 * unit, 0.7 * unit], noise=0.5 * unit, prior=mp.Normal(0, 2 * unit))
    assert fit.params["x"] / unit == pytest.approx(1.9 / (2 + 0.25 / 4), rel=1e-15)
    assert fit.se["x"] / unit == pytest.approx((2 / 0.25 + 1 / 4) ** -0.5, rel=1e-14)


@quiet
@given(seeds, st.sampled_from(["one", "each", "covariance"]), st.booleans())
def test_closed_forms(seed, form, with_prior):
    matrix, covariance, z = system(seed)
    noise = {"one": 0.8, "each": np.sqrt(covariance.diagonal()), "covariance": covariance}[form]
    covariance = covariance if form == "covariance" else np.eye(12) * noise**2
    fit = mp.fuse(z, matrix, noise, mp.Normal(0.3, 2) if with_prior else None)
    weight = np.linalg.inv(covariance)
    information = matrix.T @ weight @ matrix
    posterior = np.linalg.inv(information + with_prior * np.eye(3) / 4)
    mean = posterior @ (matrix.T @ weight @ z + with_prior * 0.3 / 4)
    mle = np.linalg.solve(information, matrix.T @ weight @ z)
    assert list(fit.params.index) == ["x0", "x1", "x2"]
    assert fit.params.to_numpy() == pytest.approx(mean, abs=1e-12)
    assert fit.cov.to_numpy() == pytest.approx(posterior, abs=1e-12)
    assert fit.loglik == pytest.approx(stats.multivariate_normal(matrix @ mean, covariance).logpdf(z))
    assert fit.chi2 == pytest.approx((z - matrix @ mean) @ weight @ (z - matrix @ mean))
    least = (z - matrix @ mle) @ weight @ (z - matrix @ mle)
    assert fit.chi2_pvalue == pytest.approx(stats.chi2.sf(least, 9))
    assert fit.effective_parameters == pytest.approx(np.trace(posterior @ information))
    assert fit.prior_effect()["mle"].to_numpy() == pytest.approx(mle)
    if with_prior:
        marginal = stats.multivariate_normal(matrix.sum(axis=1) * 0.3, covariance + 4 * matrix @ matrix.T)
        assert fit.log_evidence == pytest.approx(marginal.logpdf(z))
        surprise = (mle - 0.3) @ np.linalg.solve(np.linalg.inv(information) + 4 * np.eye(3), mle - 0.3)
        assert fit.prior_conflict == pytest.approx(stats.chi2.sf(surprise, 3))


def test_a_profile_of_a_linear_model_is_its_wald_interval():
    matrix, covariance, z = system(1)
    fit = mp.fuse(z, matrix, covariance, mp.Normal(0, 3))
    assert fit.interval(method="profile").to_numpy() == pytest.approx(fit.interval().to_numpy(), abs=1e-7)


@quiet
@given(seeds)
def test_readings_fused_one_by_one_give_the_joint_fit(seed):
    matrix, covariance, z = system(seed, n=6)
    sd = np.sqrt(covariance.diagonal())
    joint = mp.fuse(z, matrix, sd, mp.Normal(0, 5))
    fit = mp.fuse(z[0], matrix[0], sd[0], mp.Normal(0, 5))
    evidence = fit.log_evidence
    for row in range(1, 6):
        reading = z[row], matrix[row], sd[row]
        fit = fit.update(*reading) if row % 2 else mp.fuse(*reading, prior=fit)
        evidence += fit.log_evidence
    assert fit.params.to_numpy() == pytest.approx(joint.params.to_numpy(), abs=1e-11)
    assert fit.cov.to_numpy() == pytest.approx(joint.cov.to_numpy(), abs=1e-11)
    assert evidence == pytest.approx(joint.log_evidence)


def test_an_update_that_reads_some_parameters_moves_the_others_too():
    first = pd.DataFrame({"a": [1, 1, 1], "b": [0, 1, 2]})
    fit = mp.fuse([1.0, 2.1, 2.9], first, 0.2)
    joint = mp.fuse([1.0, 2.1, 2.9, 1.2], pd.DataFrame({"a": [1, 1, 1, 0], "b": [0, 1, 2, 1]}), 0.2)
    for model in (pd.DataFrame({"b": [1]}), lambda b: b, [0, 1]):
        assert fit.update([1.2], model).params.to_dict() == pytest.approx(joint.params.to_dict())


@quiet
@pytest.mark.parametrize("prior", [mp.Normal(1, 2), mp.Gamma(3, 1), mp.Laplace(0, 2), mp.StudentT(3, 0, 1)])
def test_both_tests_are_uniform_when_prior_and_noise_are_true(prior):
    rng = np.random.default_rng(5)
    fits = [mp.fuse(x + 0.2 * rng.normal(size=4), noise=0.2, prior=prior) for x in prior.sample(100, 3)]
    assert stats.kstest([fit.prior_conflict for fit in fits], "uniform").pvalue > 0.01
    assert stats.kstest([fit.chi2_pvalue for fit in fits], "uniform").pvalue > 0.01


def test_each_warning_blames_its_own_cause():
    with pytest.warns(mp.FitWarning) as caught:
        fit = mp.fuse([10.0, 10.1, 14.0], noise=0.1)
    assert ["disagree" in str(one.message) and "z[2]" in str(one.message) for one in caught] == [True]
    assert fit.se["x"] == pytest.approx(0.1 / np.sqrt(3))
    with pytest.warns(mp.FitWarning) as caught:
        mp.fuse([10.0, 10.1], noise=0.1, prior=mp.Normal(0, 0.1))
    assert ["contradict the prior" in str(one.message) for one in caught] == [True]


@given(seeds, st.sampled_from([1e-12, 1, 1e12]))
def test_estimated_noise_is_ordinary_least_squares(seed, unit):
    matrix, _, z = system(seed)
    fit = mp.fuse(z * unit, matrix)
    expected, (squares,), *_ = np.linalg.lstsq(matrix, z)
    se = np.sqrt(squares / 9 * np.linalg.inv(matrix.T @ matrix).diagonal())
    assert fit.noise / unit == pytest.approx(np.sqrt(squares / 9))
    assert fit.interval()["upper"].to_numpy() / unit == pytest.approx(expected + stats.t.ppf(0.975, 9) * se)
    loglik = stats.norm.logpdf(fit.residuals, 0, unit * np.sqrt(squares / 12)).sum()
    assert fit.aic == pytest.approx(8 - 2 * loglik)
    assert np.isnan(fit.chi2_pvalue)


def test_estimated_noise_under_a_prior_is_a_fixed_point():
    matrix, _, z = system(2)
    fit = mp.fuse(z, matrix, prior=mp.Normal(0, 1))
    smoother = np.linalg.solve(matrix.T @ matrix + fit.noise**2 * np.eye(3), matrix.T)
    assert fit.params.to_numpy() == pytest.approx(smoother @ z)
    assert fit.noise**2 == pytest.approx(fit.residuals @ fit.residuals / (12 - np.trace(smoother @ matrix)))


@pytest.mark.parametrize("prior", [None, mp.Normal(0, 5)])
@pytest.mark.parametrize("value", [0, 0.1, 3.0])
def test_an_exact_fit_has_no_noise(value, prior):
    fit = mp.fuse([value] * 3, prior=prior)
    assert (fit.params["x"], fit.se["x"], fit.noise) == (pytest.approx(value), 0, 0)
    assert "exactly" in str(fit)


def test_a_large_offset_costs_no_digits():
    deviations = np.round(np.random.default_rng(0).normal(size=100_000) * 2**10) / 2**20
    fit = mp.fuse(2**30 + deviations, noise=2**-10)
    assert fit.params["x"] - 2**30 == pytest.approx(deviations.mean(), abs=2**-22)
    assert fit.chi2 == pytest.approx(100_000 * deviations.var() * 2**20)


def test_containers_and_blocks_do_not_matter():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(9000, 20)) * (rng.random((9000, 20)) < 0.2)
    matrix[:, -1] = np.arange(9000) == 8998
    z = rng.normal(size=9000)
    z.flags.writeable = matrix.flags.writeable = False
    for model in (matrix, np.asfortranarray(matrix), sparse.coo_array(matrix), pd.DataFrame(matrix)):
        assert mp.fuse(z, model, 1).params.to_numpy() == pytest.approx(np.linalg.lstsq(matrix, z)[0])


@pytest.mark.parametrize("noise", [1.0, None, mp.StudentT(4, 0, 1), mp.Laplace(0, 1)])
def test_dependent_columns_are_named(noise):
    matrix, _, z = system(3, k=4)
    matrix[:, 3] = 1e9 * matrix[:, 1]
    with pytest.raises(mp.NoEstimateError) as caught:
        mp.fuse(z, matrix, noise)
    assert caught.value.columns == ["x1", "x3"]
    with warnings.catch_warnings(action="ignore", category=mp.FitWarning):
        assert mp.fuse(z, matrix, noise, {"x1": mp.Normal(0, 2)}).se["x1"] == pytest.approx(2, rel=1e-5)


@quiet
@given(seeds)
def test_a_laplace_prior_meets_the_conditions_of_the_lasso(seed):
    matrix, _, z = system(seed, k=6)
    fit = mp.fuse(z, matrix, 1, mp.Laplace(0.1, 0.2), bounds={"x0": (-0.2, 0.4)})
    x, pull = fit.params.to_numpy(), fit.residuals @ matrix
    moved = (x != 0.1) & (x != -0.2) & (x != 0.4)
    assert pull[moved] == pytest.approx(5 * np.sign(x - 0.1)[moved])
    assert (np.abs(pull[x == 0.1]) <= 5 + 1e-9).all()
    assert list(fit.se.notna()) == list(moved)


LAWS = [mp.StudentT(4, 0.1, 0.5), mp.Logistic(0, 0.5), mp.Gumbel(0, 0.7), mp.Gamma(6, 2), mp.LogNormal(1, 0.4)]


@quiet
@pytest.mark.parametrize("law", LAWS, ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_a_law_of_noise_matches_a_direct_search(law, seed):
    matrix = np.column_stack([np.ones(25), np.linspace(-1, 1, 25)])
    z, frozen = matrix @ [1, 2] + law.sample(25, seed), law.to_scipy()
    fit = mp.fuse(z, matrix, law)

    def loss(x):
        return -frozen.logpdf(z - matrix @ x).sum()

    found = optimize.minimize(loss, [1, 2], method="Nelder-Mead", options={"xatol": 1e-7})
    assert fit.params.to_numpy() == pytest.approx(found.x, abs=1e-6)
    assert fit.loglik == pytest.approx(-found.fun)
    bends = -(frozen.logpdf(fit.residuals + np.array([[-1e-4], [0], [1e-4]])).T @ [1, -2, 1]) / 1e-8
    assert fit.cov.to_numpy() == pytest.approx(np.linalg.inv(matrix.T * bends @ matrix), rel=1e-4, abs=1e-7)


@quiet
@given(seeds)
def test_students_noise_finds_the_best_of_its_modes(seed):
    rng = np.random.default_rng(seed)
    z = rng.choice([0, 4, 9, 30], 7) + 0.3 * rng.normal(size=7)
    grid = np.linspace(-2, 32, 3401)[:, None]
    logliks = stats.t.logpdf(z - grid, 2, scale=0.3).sum(axis=1)
    assert mp.fuse(z, noise=mp.StudentT(2, 0, 0.3)).loglik >= logliks.max() - 1e-9
    prior = mp.Normal(rng.uniform(0, 30), rng.uniform(0.3, 3))
    fit = mp.fuse(z, noise=mp.StudentT(2, 0, 0.3), prior=prior)
    assert fit.loglik + prior.logpdf(fit.params["x"]) >= (logliks + prior.logpdf(grid[:, 0])).max() - 1e-9


def test_students_noise_names_an_outlier_and_warns_only_of_a_split():
    fit = mp.fuse([10.2, 9.7, 10.0, 10.1, 500], noise="student_t(4, 0, 0.5)")
    assert fit.params["x"] == pytest.approx(10, abs=0.01)
    assert "z[4]" in fit.notes[0]
    with pytest.warns(mp.FitWarning, match="disagree"):
        mp.fuse([0, 100], noise=mp.StudentT(4, 0, 0.5))


@quiet
@given(seeds)
def test_laplace_noise_is_least_absolute_deviations(seed):
    matrix, _, z = system(seed, n=15)
    identity = np.eye(15)
    program = optimize.linprog(
        [0] * 3 + [1] * 30,
        A_eq=np.hstack([matrix, identity, -identity]),
        b_eq=z,
        bounds=[(None, None)] * 3 + [(0, None)] * 30,
    )
    fit = mp.fuse(z, matrix, mp.Laplace(0, 0.5))
    assert fit.loglik == pytest.approx(-program.fun / 0.5, abs=1e-7)
    assert fit.cov.to_numpy() == pytest.approx(0.25 * np.linalg.inv(matrix.T @ matrix))
    for count in (14, 15):
        assert mp.fuse(z[:count], noise=mp.Laplace(0, 1)).params["x"] == np.median(z[:count])


def test_a_parameter_on_its_bound_has_no_standard_error():
    fit = mp.fuse([-0.3, -0.1], noise=0.5, bounds={"x": (0, None)})
    assert fit.params["x"] == 0
    assert np.isnan(fit.se["x"])
    assert "on a bound" in str(fit)


@pytest.mark.filterwarnings("ignore:The readings disagree")
@pytest.mark.parametrize("outlier", [1e3, 1e6, -1e3, -1e6])
def test_gumbel_noise_with_a_far_reading(outlier):
    z = np.array([1, 2, 3, outlier])
    expected = np.log(4) - np.logaddexp.reduce(-z)
    assert mp.fuse(z, noise=mp.Gumbel(0, 1)).params["x"] == pytest.approx(expected, abs=1e-6)
