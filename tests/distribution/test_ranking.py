import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import maxpost as mp
from maxpost.laws import LAWS


@pytest.mark.parametrize(
    "law",
    [mp.Weibull(3, 10), mp.LogNormal(0, 1), mp.StudentT(2, 0, 1), mp.Beta(0.6, 0.8), mp.NegativeBinomial(1, 5)],
    ids=repr,
)
def test_the_true_law_comes_first(law):
    x = law.sample(3000, 1)
    table = mp.rank_distributions(x)
    assert table.index[0] == law.name
    assert list(table.columns) == ["loglik", "aic", "bic", "weight", "ks"]
    assert table["aic"].is_monotonic_increasing
    assert table["weight"].sum() == pytest.approx(1)
    assert {LAWS[name].discrete for name in table.index} == {law.discrete}


def test_ks_is_scipys():
    x = mp.Gamma(2, 1).sample(1500, 0)
    for name, distance in mp.rank_distributions(x)["ks"].items():
        assert distance == pytest.approx(stats.kstest(x, mp.fit_distribution(x, name).law.to_scipy().cdf).statistic)


def test_ks_of_counts_and_under_truncation():
    counts, k = np.array([1, 1, 2, 5, 5, 7]), np.arange(20)
    fitted = mp.fit_distribution(counts, "poisson", truncation=(1, None)).law.to_scipy()
    gaps = (counts[:, None] <= k).mean(axis=0) - (1 - fitted.sf(k) / fitted.sf(0))
    table = mp.rank_distributions(counts, truncation=(1, None))
    assert table.loc["poisson", "ks"] == pytest.approx(np.abs(gaps).max())


def test_ks_of_censored_data_is_against_kaplan_meier():
    x, limit = mp.Weibull(2, 5).sample(60, 0).round(1), np.linspace(2, 9, 60).round(1)
    times, died = np.minimum(x, limit), x <= limit
    curve = stats.ecdf(stats.CensoredData.right_censored(times, ~died)).cdf
    data, at = mp.Censored.right(times, died), np.concatenate([times, times - 1e-9])
    gaps = curve.evaluate(at) - mp.fit_distribution(data, "weibull").law.cdf(at)
    assert mp.rank_distributions(data, "weibull").loc["weibull", "ks"] == pytest.approx(np.abs(gaps).max())


def test_ks_of_inspections_is_against_the_isotonic_fit():
    ages, failed = np.array([1, 2, 3, 4, 5, 6.0]), np.array([0, 1, 0, 0, 1, 1], bool)
    data = mp.Censored(np.where(failed, -np.inf, ages), np.where(failed, ages, np.inf))
    gaps = np.array([0, 1 / 3, 1 / 3, 1 / 3, 1, 1]) - mp.fit_distribution(data, "normal").law.cdf(ages)
    # The last inspection adds nothing to the one before it.
    assert mp.rank_distributions(data, ["normal"])["ks"].item() == pytest.approx(np.abs(gaps[:-1]).max(), abs=1e-5)


def test_weights_are_counts():
    x, weights = np.array([0.5, 1.2, 3.3, 4.1, 9.0, -1]), [1, 2, 3, 2, 2, 0]
    weighted, repeated = (mp.rank_distributions(x, weights=weights), mp.rank_distributions(np.repeat(x, weights)))
    assert list(weighted.index) == list(repeated.index)
    assert_allclose(weighted, repeated, rtol=1e-6)


def test_which_laws_are_tried():
    assert set(mp.rank_distributions([0, 1, 1]).index) == {"bernoulli", "poisson", "negative_binomial"}
    assert "weibull" in mp.rank_distributions([3, 9, 4, 12], "continuous").index
    with_zero = mp.rank_distributions([0, 1.5, 2, 7])
    assert "exponential" in with_zero.index
    assert "zeros" in with_zero.attrs["left_out"]["weibull"]
    with pytest.warns(mp.FitWarning, match="leaves out 'gamma'"):
        assert list(mp.rank_distributions([-1.5, 1, 2], ["gamma", mp.Normal]).index) == ["normal"]
    with pytest.raises(mp.InputError, match="cannot be ranked together"):
        mp.rank_distributions([1, 2, 3], ["poisson", "normal"])
    with pytest.raises(mp.NoEstimateError, match="right-censored"):
        mp.rank_distributions(mp.Censored([1, 2], np.inf))
    with pytest.raises(mp.NoEstimateError, match="constant"):
        mp.rank_distributions([2.5, 2.5, 2.5])


@pytest.mark.parametrize(("step", "counts"), [(1, True), (25, False), (1e12, False), (1e20, False)])
def test_whole_numbers_in_round_steps_are_measurements(step, counts):
    values = step * (1.0 + mp.NegativeBinomial(5, 20).sample(60, seed=0))
    assert ("poisson" in mp.rank_distributions(values).index) == counts
