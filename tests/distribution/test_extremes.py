"""The laws of extremes: reference answers, SciPy's likelihood, thresholds and return levels."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import maxpost as mp

Z = stats.norm.isf(0.025)
MAXIMA = mp.GEV(30, 8, 0.15).sample(60, 0)
LOSSES = mp.GeneralisedPareto(2, 0.3).sample(1000, 1)


@pytest.mark.parametrize("case", reference.cases("mixtures", "models", lambda case: "periods" in case))
def test_reference_answers(case):
    expect, x = case["expect"], reference.table(case)[case["column"]]
    fit = mp.fit_distribution(x, case["law"], threshold=case.get("threshold"))
    assert fit.params.to_dict() == pytest.approx(expect["params"], rel=case["rtol"])
    assert fit.se.to_dict() == pytest.approx(expect["se"], rel=case["rtol"])
    assert fit.loglik == pytest.approx(expect["loglik"], rel=case["rtol"])
    assert_allclose(fit.return_level(case["periods"])["estimate"], expect["return_level"], rtol=case["rtol"])
    band = fit.quantile(1 - len(x) / fit.n / np.array(case["periods"]), method="wald")
    se = (band.upper - band.lower if case["law"] == "gev" else band.estimate * np.log(band.upper / band.lower)) / (
        2 * Z
    )
    assert_allclose(se, expect["return_level_se"], rtol=1e-4)


@pytest.mark.parametrize("name", ["gev", "generalised_pareto"])
@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([-0.3, 0, 0.004, 0.3, 1.2]),
    unit=st.sampled_from([1e-8, 1, 1e9]),
    is_censored=st.booleans(),
)
def test_no_search_improves_on_the_estimate(name, seed, shape, unit, is_censored):
    def law(scale, shape, loc=0):
        return stats.genextreme(-shape, loc, scale) if name == "gev" else stats.genpareto(shape, 0, scale)

    x, weights = law(1, shape).rvs(150, random_state=seed), np.arange(150) % 3 + 1
    ended = ~(is_censored & (np.arange(150) % 5 == 0))

    def loss(values):
        peer = law(*values)
        return -np.nan_to_num(weights @ np.where(ended, peer.logpdf(x), peer.logsf(x)), nan=-1e300, neginf=-1e300)

    fit = mp.fit_distribution(mp.Censored.right(x * unit, ended), name, weights=weights)
    own = [fit.law.scale / unit, fit.law.shape, *([fit.law.loc / unit] if name == "gev" else [])]
    assert fit.loglik + weights @ ended * np.log(unit) == pytest.approx(-loss(own), abs=1e-7)
    assert loss(own) < optimize.minimize(loss, own, method="Nelder-Mead", options={"maxfev": 60}).fun + 1e-7


def test_a_return_level_has_about_its_profile_limits():
    x, reduced = mp.GEV(30, 8, 0.15).sample(400, 2), -np.log(0.99)
    fit = mp.fit_distribution(x, "gev")

    def fall(level):
        def loss(values):
            scale, shape = values
            loc = level - scale * (reduced**-shape - 1) / shape
            return min(-stats.genextreme.logpdf(x, -shape, loc, scale).sum(), 1e300)

        return fit.loglik + optimize.minimize(loss, fit.params.iloc[1:], method="Nelder-Mead").fun

    _, lower, upper = fit.return_level(100).iloc[0]
    # The correction for the other parameters moves each root by about a tenth.
    assert_allclose(np.sqrt([2 * fall(lower), 2 * fall(upper)]), Z, atol=0.15)


def test_a_threshold_keeps_the_values_strictly_above_it(tmp_path):
    x = np.r_[LOSSES, 5, 5]
    fit, excess = mp.fit_distribution(x, "GPD", threshold=5), mp.fit_distribution(x[x > 5] - 5, "generalised_pareto")
    assert (fit.n, fit.law.threshold) == ((x > 5).sum(), 5)
    assert_allclose(fit.table(), excess.table(), rtol=1e-6)
    known, levels = excess.quantile(1 - len(x) / fit.n / 50).iloc[0] + 5, fit.return_level(50).iloc[0]
    assert levels.estimate == pytest.approx(known.estimate)
    assert levels.lower < known.lower < known.upper < levels.upper
    fit.save(tmp_path / "tail.json")
    loaded = mp.load(tmp_path / "tail.json")
    assert (loaded.law, loaded.summary()) == (fit.law, fit.summary())
    assert loaded.return_level(50).equals(fit.return_level(50))
    more = np.r_[x, np.zeros(len(x))]
    together = mp.fit_distribution(np.r_[x, more], "GPD", threshold=5)
    assert_allclose(loaded.update(more).return_level(500), together.return_level(500), rtol=0.03)


def test_pareto_has_closed_forms():
    x = mp.Pareto(2, 1.5).sample(25, 0)
    fit, total = mp.fit_distribution(x, "pareto"), np.log(x / x.min()).sum()
    assert_allclose(fit.params, [x.min(), 25 / total])
    least = x.min() * np.exp(-stats.f.ppf(0.95, 2, 48) * total / 25 / 24)
    assert_allclose(fit.interval(), [[least, x.min()], stats.chi2.ppf([0.025, 0.975], 48) / (2 * total)])
    hill = mp.fit_distribution(x, "pareto", threshold=3)
    assert_allclose(hill.params, [3, 1 / np.log(x[x > 3] / 3).mean()])


def test_without_a_peak_the_error_has_a_remedy_that_works():
    x = [6, 8, 9.5, 9.9, 10]
    with pytest.raises(mp.NoEstimateError, match=r"prior=\{'shape': mp.Normal\(0, 0.2\)\}"):
        mp.fit_distribution(x, "gev")
    assert -1 < mp.fit_distribution(x, "gev", prior={"shape": mp.Normal(0, 0.2)}).law.shape < 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: mp.fit_distribution(MAXIMA, "gev", threshold=30), "truncation="),
        (lambda: mp.fit_distribution(LOSSES, "GPD", threshold=1e6), "No value lies above"),
        (lambda: mp.fit_distribution(LOSSES, "GPD", threshold=np.nan), "threshold must be"),
        (lambda: mp.fit_distribution(LOSSES, "pareto", threshold=0), "above 0"),
        (lambda: mp.fit_distribution(LOSSES, "pareto", threshold=2, fixed={"scale": 1}), "is its threshold"),
        (lambda: mp.fit_distribution(mp.Censored([1, 6, 7], [6, 6, 7]), "GPD", threshold=5), "row 0"),
        (lambda: mp.fit_distribution(LOSSES, "GPD", threshold=5).return_level(2), "exceeds the threshold"),
        (lambda: mp.fit_distribution(MAXIMA, "gev").return_level(0.99), "more than 1"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(mp.InputError, match=words):
        call()


def test_they_are_ranked_only_if_named():
    assert "gev" not in mp.rank_distributions(MAXIMA).index
    ranking = mp.rank_distributions(MAXIMA, ["gev", "gumbel", stats.skewnorm])
    assert ranking.loglik["gev"] == pytest.approx(
        -stats.genextreme.nnlf(stats.genextreme.fit(MAXIMA), MAXIMA), abs=1e-4
    )


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (mp.GEV(1, 2, 0.1), mp.GEV(0, 3, 0.1)),
        (mp.GEV(1, 2, -0.2), mp.Normal(2, 3)),
        (mp.Normal(1, 1), mp.GEV(0, 2, 0)),
        (mp.GeneralisedPareto(1, -0.3), mp.Exponential(2)),
        (mp.Exponential(2), mp.GeneralisedPareto(1, 0.3)),
        (mp.Pareto(2, 3), mp.Pareto(1, 2)),
    ],
    ids=repr,
)
def test_divergences_are_those_of_quadrature(p, q):
    own, other = p.to_scipy(), q.to_scipy()
    expected = integrate.quad(lambda share: own.logpdf(x := own.ppf(share)) - other.logpdf(x), 0, 1, limit=200)[0]
    assert mp.kl(p, q) == pytest.approx(expected, rel=1e-6)
