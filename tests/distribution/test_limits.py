"""Default limits, against pivots, posteriors by quadrature, and the promises about units, weights and saving."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import maxpost as mp
from maxpost.distribution.data.observations import Group
from maxpost.laws import LAWS

TAILS = np.array([0.025, 0.975])
X = mp.Normal(5, 2).sample(10, 0)
LIVES = np.sort(mp.Weibull(1.5, 100).sample(50, 1))
SIX_FAILURES = mp.Censored.right(np.minimum(LIVES, LIVES[5]), np.arange(50) < 6)
TRUTHS = {law.name: law for law in (
    mp.Normal(1, 2), mp.LogNormal(0, 1), mp.StudentT(3, 0, 1), mp.Laplace(0, 1), mp.Logistic(0, 1), mp.Gumbel(0, 1),
    mp.Exponential(2), mp.Gamma(2, 1), mp.Weibull(1.5, 3), mp.LogLogistic(3, 1), mp.Beta(2, 3), mp.Bernoulli(0.3),
    mp.Poisson(2), mp.NegativeBinomial(1, 4), mp.GEV(0, 1, 0.3), mp.GeneralisedPareto(1, 0.8), mp.Pareto(1, 2),
)}  # fmt: skip
pytestmark = pytest.mark.filterwarnings("ignore:The estimate of")


def chances(values, log_density, limits):
    """The probability below each limit, on a grid."""
    weights = np.exp(log_density - log_density.max())
    return [weights[np.broadcast_to(values, weights.shape) < limit].sum() / weights.sum() for limit in limits]


@pytest.mark.parametrize("level", [0.8, 0.95, 0.999])
def test_a_normal_law_has_students_and_the_chi_square_limits(level):
    squares = stats.chi2.interval(level, 9)[::-1]
    expected = [stats.t.interval(level, 9, X.mean(), stats.sem(X)), np.sqrt(10 * X.var() / np.array(squares))]
    assert_allclose(mp.fit_distribution(X, "normal").interval(level), expected)
    assert_allclose(mp.fit_distribution(np.exp(X), "lognormal").interval(level), expected)


def test_a_fixed_parameter_costs_no_degree_of_freedom():
    known_sd = mp.fit_distribution(X, "normal", fixed={"sd": 2}).interval()
    assert_allclose(known_sd, [stats.norm.interval(0.95, X.mean(), 2 / 10**0.5), [2, 2]])
    known_mean = mp.fit_distribution(X, "normal", fixed={"mean": 5}).interval()
    assert_allclose(known_mean.loc["sd"], np.sqrt(np.square(X - 5).sum() / stats.chi2.isf(TAILS, 10)))


def test_the_modified_root_finds_the_pivots_that_it_was_not_told():
    # The tolerances are its own error, at 10 values and at 3. Wald's limits are off by 15% and more.
    as_t = mp.fit_distribution(X, "student_t", fixed={"df": np.inf}).interval()
    assert_allclose(as_t.loc["loc"] - X.mean(), stats.t.ppf(TAILS, 9) * stats.sem(X), rtol=0.015)
    rate = stats.gamma.ppf(TAILS, 3) / X[:3].sum()
    assert_allclose(mp.fit_distribution(X[:3], "exponential").interval().iloc[0], rate)
    assert_allclose(mp.fit_distribution(X[:3], "gamma", fixed={"shape": 1}).interval().loc["rate"], rate, rtol=0.002)


@pytest.mark.parametrize("count", [0, 1, 4, 19, 20])
def test_counts_have_mid_p_limits(count):
    flips = np.arange(20) < count
    for name, law in (("bernoulli", lambda p: stats.binom(20, p)), ("poisson", lambda mean: stats.poisson(20 * mean))):
        for limit, tail in zip(mp.fit_distribution(flips, name).interval().iloc[0], TAILS, strict=True):
            if not (limit == count / 20 and count in (0, 20)):
                assert law(limit).sf(count) + law(limit).pmf(count) / 2 == pytest.approx(tail)


def test_a_weibull_law_has_the_exact_conditional_limits():
    # They are the posterior's under the prior 1/σ (Lawless 1978).
    x = LIVES[3::10]
    fit = mp.fit_distribution(x, "weibull")
    shape, scale = np.geomspace(0.05, 20, 700)[:, None], np.geomspace(1, 1e4, 1500)
    density = sum(stats.weibull_min.logpdf(each, shape, scale=scale) for each in x)
    limits = fit.interval()
    assert_allclose(chances(shape, density, limits.loc["shape"]), TAILS, atol=0.003)
    assert_allclose(chances(scale, density, limits.loc["scale"]), TAILS, atol=0.004)
    tenth = stats.weibull_min.ppf(0.1, shape, scale=scale)
    assert_allclose(chances(tenth, density, fit.quantile(0.1).iloc[0, 1:]), TAILS, atol=0.007)


@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_a_normal_quantile_has_the_limits_of_the_noncentral_t(share):
    limits = mp.fit_distribution(X, "normal").quantile(share).iloc[0, 1:]
    pivot = stats.nct(9, stats.norm.ppf(share) * 10**0.5)
    assert_allclose(pivot.cdf((limits - X.mean()) / stats.sem(X)), TAILS, atol=0.005)


def test_under_a_prior_the_limits_are_the_posteriors():
    flips = mp.fit_distribution([1, 0, 0, 0, 0], "bernoulli", prior=mp.Beta(2, 3)).interval().iloc[0]
    assert_allclose(stats.beta.cdf(flips, 3, 7), TAILS, atol=0.003)
    # From a bound, all 5% lie on the one side.
    none = mp.fit_distribution([0, 0], "poisson", prior=mp.Exponential(1))
    assert_allclose(none.interval().iloc[0], [0, stats.expon.ppf(0.95) / 3], rtol=1e-4)
    assert 0 < none.prior_conflict < 1


def test_few_failures_leave_the_range_alone():
    fit = mp.fit_distribution(SIX_FAILURES, "weibull")
    assert fit.interval(0.99, "wald").loc["scale", "lower"] < 0 < fit.interval(0.99).loc["scale", "lower"]
    assert_allclose(fit.table()[["lower", "upper"]], fit.interval())
    assert (fit.sample(2000, seed=0) > 0).all(axis=None)


def test_survival_and_quantile_bands_are_one():
    fit = mp.fit_distribution(SIX_FAILURES, "weibull")
    _, early, late = fit.quantile(0.1).iloc[0]
    assert_allclose([fit.survival(early)["lower"].item(), fit.survival(late)["upper"].item()], 0.9)


def test_a_large_sample_has_the_delta_methods_limits():
    fit = mp.fit_distribution(mp.Gamma(3, 2).sample(100_000, 0), "gamma")
    assert_allclose(fit.interval().diff(axis=1), fit.interval(method="wald").diff(axis=1), rtol=1e-4)
    widths = [np.diff(fit.quantile([0.01, 0.7], method=method).iloc[:, 1:]) for method in ("auto", "wald")]
    assert_allclose(*widths, rtol=0.003)


def test_limits_are_infinite_where_the_data_set_none():
    fit = mp.fit_distribution([2, 3, 3, 2, 5, 4, 5, 6], "negative_binomial")
    lower, upper = fit.interval().loc["theta"]
    assert 0 < lower < fit.interval(method="profile").loc["theta", "lower"] < upper == np.inf


@pytest.mark.parametrize("count", [1, 300])
def test_a_narrow_prior_keeps_its_tails(count):
    prior = mp.StudentT(3, X.mean(), 1e-4)
    fit = mp.fit_distribution(X, "normal", weights=count, fixed={"sd": 2}, prior=prior)
    assert_allclose(prior.cdf(fit.interval().loc["mean"]), TAILS, atol=0.01)  # Wald's would leave 9% on each side


@pytest.mark.parametrize(("prior", "shares"), [(mp.Laplace(0, 1), TAILS), (mp.Exponential(1), [0, 0.95])])
def test_a_prior_far_narrower_than_the_data_sets_the_limits(prior, shares):
    fit = mp.fit_distribution(1e12 * (X - 5), "logistic", prior={"loc": prior})
    assert_allclose(fit.interval().loc["loc"], prior.to_scipy().ppf(shares), rtol=1e-3)


@pytest.mark.parametrize("name", LAWS)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), censored=st.booleans())
def test_limits_nest_hold_the_estimate_and_count_weights(name, seed, censored):
    x, counts = TRUTHS[name].sample(12, seed).astype(float), np.arange(12) % 3 + 1
    upper = np.where(censored & (name != "bernoulli") & (np.arange(12) < 3), np.inf, x)
    fit = mp.fit_distribution(mp.Censored(x, upper), name, weights=counts)
    narrow, wide = fit.interval(0.5).to_numpy(), fit.interval().to_numpy()
    least, most = np.array([domain[:2] for domain in LAWS[name].domains.values()]).T
    ladder = np.array([least, wide[:, 0], narrow[:, 0], fit.params, narrow[:, 1], wide[:, 1], most])
    assert (ladder[:-1] <= ladder[1:]).all()
    repeated = mp.fit_distribution(mp.Censored(x.repeat(counts), upper.repeat(counts)), name)
    assert_allclose(repeated.interval(), wide, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("unit", [1e-9, 3e11])
def test_units_do_not_matter(unit):
    fit = mp.fit_distribution(SIX_FAILURES, "weibull")
    other = mp.fit_distribution(mp.Censored(unit * SIX_FAILURES.lower, unit * SIX_FAILURES.upper), "weibull")
    assert_allclose(other.interval(), fit.interval().to_numpy() * [[1], [unit]], rtol=1e-6)
    assert_allclose(other.quantile(0.1), unit * fit.quantile(0.1), rtol=1e-6)


@pytest.mark.parametrize("name", ["weibull", "student_t", "poisson"])
def test_a_loaded_model_has_the_same_bands(name, tmp_path):
    fit = mp.fit_distribution(np.round(X), name)
    fit.save(tmp_path / "fit.json")
    for copy in (mp.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.quantile([0.1, 0.9]).equals(fit.quantile([0.1, 0.9]))
        assert copy.survival([3, 7]).equals(fit.survival([3, 7]))
        # Another level is stretched from the saved one, which brings it nearer than that to its own.
        stretched, saved, own = (
            each.survival(5, level).iloc[0, 1:] for each, level in ((copy, 0.8), (copy, 0.95), (fit, 0.8))
        )
        assert (abs(stretched - own) < abs(saved - own) / 2).all()


def test_an_update_of_few_values_has_the_limits_of_all_of_them(tmp_path):
    more = mp.Normal(5, 2).sample(8, 1)
    mp.fit_distribution(X, "normal").save(tmp_path / "fit.json")
    updated = mp.load(tmp_path / "fit.json").update(more)
    assert_allclose(updated.interval(), mp.fit_distribution([*X, *more], "normal").interval(), rtol=1e-4)


def test_an_update_of_few_failures_has_nearly_the_limits_of_all_of_them():
    lives = mp.Weibull(1.5, 100).sample(100, 2)

    def stopped(rows):
        return mp.Censored.right(np.minimum(lives[rows], 25), lives[rows] < 25)

    updated = mp.fit_distribution(stopped(slice(50)), "weibull").update(stopped(slice(50, None)))
    assert_allclose(updated.interval(), mp.fit_distribution(stopped(slice(None)), "weibull").interval(), rtol=0.15)


def test_an_update_may_end_level_on_a_bound():
    # The normal prior's pull at 0 just cancels that of as many zeros.
    assert mp.fit_distribution([1, 0, 0, 1, 1, 0], "poisson").update([0] * 6).law.mean == 0


@pytest.mark.parametrize(
    ("lower", "upper", "name", "truncation"),
    [(-99, np.inf, "weibull", None), (-np.inf, 3, "beta", None), (0.1, np.inf, "normal", (0.2, None))],
)
def test_a_censoring_limit_that_could_not_have_been_seen_is_refused(lower, upper, name, truncation):
    x = [0.3, 0.4, 0.45, 0.5, 0.7]
    with pytest.raises(mp.InputError, match=r"censoring limit .* row 5 is"):
        mp.fit_distribution(mp.Censored([*x, lower], [*x, upper]), name, truncation=truncation)
    assert mp.fit_distribution(x, name, truncation=truncation).n == 5


def test_a_bin_may_overhang_the_support():
    rounded = np.round(mp.Exponential(1).sample(30, 0))
    overhanging, cut = (mp.Censored(np.maximum(rounded - 0.5, floor), rounded + 0.5) for floor in (-1, 0))
    assert mp.fit_distribution(overhanging, "gamma").law == mp.fit_distribution(cut, "gamma").law


@pytest.mark.parametrize("sign", [1, -1])
def test_two_peaks_that_tie_on_a_few_rows_are_settled_on_all(sign):
    # The rows that find a start are evenly split, and all the others lie on one side.
    x, few = np.full(40_000, 20.0 * sign), Group("exact", np.arange(40_000), None).thinned().values
    x[few] = np.resize([20, -20], len(few))
    fit = mp.fit_distribution(x, "student_t", fixed={"df": 1, "scale": 1})
    peak = optimize.minimize_scalar(
        lambda loc: -stats.cauchy.logpdf(x, loc).sum(), bounds=sorted([19 * sign, 21 * sign])
    )
    assert fit.loglik == pytest.approx(-peak.fun, abs=1e-5)


def test_dask_columns_stay_paired():
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    table = pd.DataFrame({"k": np.arange(400), "age": mp.Weibull(2, 1).sample(400, 0)})
    other = pd.DataFrame({"k": table.k, "failed": table.age < 1, "count": 1 + (table.age > 0.5)})
    lazy = dd.from_pandas(table, 8).merge(dd.from_pandas(other, 8), on="k")
    censored = mp.fit_distribution(mp.Censored.right(lazy.age, lazy.failed), "weibull")
    assert_allclose(censored.params, mp.fit_distribution(mp.Censored.right(table.age, other.failed), "weibull").params)
    weighted = mp.fit_distribution(lazy.age, "normal", weights=lazy["count"])
    assert weighted.law.mean == pytest.approx(np.average(table.age, weights=other["count"]))
    fused = mp.fuse(lazy.age, noise=lazy["count"])
    assert fused.params["x"] == pytest.approx(np.average(table.age, weights=other["count"] ** -2.0))
