"""Tests and limits where first-order theory is not enough: few earlier values, or many parameters."""

import numpy as np
import pytest
from scipy import stats

import maxpost as mp

pytestmark = pytest.mark.filterwarnings("ignore::maxpost.FitWarning")


def normal(x):
    return lambda mean, sd: -len(x) * np.log(sd) - np.square((x - mean) / sd).sum() / 2


def first_fit(x):
    return mp.maximize(normal(x), {"mean": 0, "sd": 1}, {"sd": (0, None)})


def ideal(count):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


def test_five_close_values_do_not_contradict_a_spread_that_an_f_test_allows(tmp_path):
    few, more = ideal(5) / 2.2, ideal(25)
    assert stats.f.cdf(few.var(ddof=1) / more.var(ddof=1), 4, 24) > 0.05
    first = first_fit(few)
    first.save(tmp_path / "first.json")
    pvalue = first.update(normal(more)).prior_conflict
    assert pvalue > 0.05
    assert mp.load(tmp_path / "first.json").update(normal(more)).prior_conflict == pytest.approx(pvalue, rel=1e-3)
    assert mp.maximize(normal(more), bounds={"sd": (0, None)}, prior=first).prior_conflict == pytest.approx(pvalue)


@pytest.mark.parametrize("more", [ideal(25) + 4, ideal(25) * 10])
def test_a_real_change_after_few_values_still_warns(more):
    with pytest.warns(mp.FitWarning, match="contradict the prior"):
        first_fit(ideal(10)).update(normal(more))


def test_a_true_laplace_prior_on_more_parameters_than_readings_is_rarely_contradicted():
    generator, law, fired = np.random.default_rng(0), mp.Laplace(0, 1), 0
    for _ in range(120):
        matrix = generator.normal(size=(5, 40))
        z = generator.normal(matrix @ law.sample(40, generator))
        fired += mp.fuse(z, matrix, 1, law).prior_conflict < 0.05
    assert 1 <= fired <= stats.binom.ppf(0.999, 120, 0.05)
    assert mp.fuse(10 * z, matrix, 1, law).prior_conflict < 1e-6


def test_a_cauchy_prior_is_tested_only_where_the_readings_determine_every_parameter():
    matrix, cauchy = np.random.default_rng(0).normal(size=(3, 5)), mp.StudentT(1, 0, 1)
    fit = mp.fuse([0.5, 1, -1], matrix, 1, cauchy)
    assert np.isnan(fit.prior_conflict)
    assert "no finite variance" in " ".join(fit.notes)
    assert mp.fuse([0.5, 1, -1], matrix[:, :2], 1, cauchy).prior_conflict > 0.05


@pytest.mark.parametrize(
    ("noise", "readings", "parameters"),
    [(mp.Gumbel(3, 0.1), 32, 14), (mp.Gumbel(0, 5), 12, 9), (mp.Laplace(0, 1), 12, 10)],
)
def test_the_agreement_of_many_parameters_fails_as_often_as_it_says(noise, readings, parameters):
    generator = np.random.default_rng(0)
    pvalues = [
        mp.fuse(noise.sample(readings, generator), generator.normal(size=(readings, parameters)), noise).chi2_pvalue
        for _ in range(200)
    ]
    assert np.mean(np.array(pvalues) < 0.2) == pytest.approx(0.2, abs=2.5 * np.sqrt(0.2 * 0.8 / 200))


def test_a_spread_beside_many_coefficients_has_the_limits_of_least_squares():
    generator, rows, columns = np.random.default_rng(0), 40, 30
    matrix, y = generator.normal(size=(rows, columns)), generator.normal(size=rows)

    def loglik(sd, **slopes):
        return -rows * np.log(sd) - np.square((y - matrix @ list(slopes.values())) / sd).sum() / 2

    start = {"sd": 1.0} | {f"b{place}": 0.0 for place in range(columns)}
    limits = mp.maximize(loglik, start, {"sd": (0, None)}).interval().to_numpy()
    squares, freedom = np.linalg.lstsq(matrix, y)[1][0], rows - columns
    errors = np.sqrt(squares / freedom * np.linalg.inv(matrix.T @ matrix).diagonal())
    assert 0.93 < -np.diff(stats.chi2.cdf(squares / limits[0] ** 2, freedom))[0] < 0.98
    assert 2 * stats.t.cdf(np.diff(limits[1:])[:, 0] / 2 / errors, freedom) - 1 == pytest.approx(0.95, abs=0.015)
