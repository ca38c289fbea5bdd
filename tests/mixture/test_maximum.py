"""The estimate is the maximum, and its errors are the curvature's."""

import numpy as np
import pytest
import reference
from mixture_oracle import PAIRS, clusters, drawn, em, joint, loglik, loglik_of_pair
from scipy import optimize, stats
from scipy.special import softmax

import maxpost as mp


@pytest.mark.parametrize("case", reference.cases("mixtures", "models", lambda case: "components" in case))
def test_reference_answers(case):
    x, expected = reference.table(case)[case["column"]], case["expect"]
    fit, weak = (mp.fit_mixture(x, case["components"], prior=prior) for prior in (None, "weak"))
    assert fit.loglik == pytest.approx(expected["loglik"], rel=case["rtol"])
    # The default prior is worth a ninth of a row to a component that has three.
    for each, rtol in ((fit, case["rtol"]), (weak, 0.02)):
        np.testing.assert_allclose(each.weights, expected["params"]["weight"], rtol=rtol)
        for name in ("mean", "sd"):
            np.testing.assert_allclose([getattr(law, name) for law in each.components], expected["params"][name], rtol)
    assert len(mp.fit_mixture(x).components) == case["components"]


@pytest.mark.parametrize("law", PAIRS)
def test_every_law_reaches_the_maximum_near_the_truth(law):
    x, kind = drawn(PAIRS[law], (120, 180)), type(PAIRS[law][0])
    fit = mp.fit_mixture(x, 2, law, prior=None)
    assert fit.loglik == pytest.approx(loglik(x, fit.weights, fit.components), abs=1e-8)
    assert fit.bic == pytest.approx((len(fit.params) - 1) * np.log(300) - 2 * fit.loglik)
    assert fit.components[0].expectation < fit.components[1].expectation
    np.testing.assert_allclose(fit.predict(x), softmax(joint(x, fit.weights, fit.components), axis=1), atol=1e-10)
    assert fit.score(x) == pytest.approx(-fit.loglik / 300)
    assert fit.loglik > loglik(x, [0.4, 0.6], PAIRS[law])
    assert fit.loglik - 0.01 < mp.fit_mixture(x, 2, law).loglik <= fit.loglik + 1e-9

    second = len(fit.params) // 2
    free, se = np.delete(fit.params.to_numpy(), second), np.delete(fit.se.to_numpy(), second)
    if law in ("laplace", "pareto"):
        return
    steps = np.diag(1e-3 * se)

    def height(step):
        return loglik_of_pair(x, kind, free + step)

    slopes = np.array([height(step) - height(-step) for step in steps]) / 2e-3
    assert np.abs(slopes).max() < 1e-4  # in nats for each standard error
    bends = np.array(
        [
            [height(a + b) + height(-a - b) - 2 * fit.loglik for a in steps[: row + 1]] + [0] * (len(se) - row - 1)
            for row, b in enumerate(steps)
        ]
    )
    own = bends.diagonal() / 4
    curvature = np.tril(bends - own - own[:, None]) / 2e-6
    curvature += np.tril(curvature, -1).T
    np.testing.assert_allclose(np.sqrt(np.linalg.inv(-curvature).diagonal()), 1, rtol=2e-3)


def test_a_laplace_mixture_is_best_among_all_pairs_of_values():
    x = drawn(PAIRS["laplace"], (20, 30))
    fit = mp.fit_mixture(x, 2, "laplace", prior=None)
    first, second = (
        share * stats.laplace.pdf(x, x[:, None], law.scale)
        for share, law in zip(fit.weights, fit.components, strict=True)
    )
    assert fit.loglik == pytest.approx(np.log(first[:, None] + second).sum(axis=-1).max(), abs=1e-9)


@pytest.mark.parametrize("law", PAIRS)
def test_one_component_is_the_plain_fit(law):
    x = drawn(PAIRS[law][:1], [61])
    fit, plain = mp.fit_mixture(x, 1, law, prior=None), mp.fit_distribution(x, law)
    np.testing.assert_allclose(fit.params[1:], plain.params, rtol=1e-6)
    assert (fit.weights, fit.se.iloc[0], fit.bic) == (1, 0, pytest.approx(plain.bic))


@pytest.mark.parametrize(
    ("rows", "columns", "count", "apart"),
    [(300, 2, 3, 3), (1000, 4, 3, 1), (12_000, 6, 4, 1), (6000, 3, 8, 6), (1500, 25, 3, 1), (3000, 20, 2, 0.1)],
)
def test_several_columns_reach_what_em_does_from_the_truth(rows, columns, count, apart):
    x, labels = clusters(rows, columns, count, apart)
    fit = mp.fit_mixture(x, count)
    assert fit.loglik == pytest.approx(loglik(x, fit.weights, fit.components), abs=1e-6)
    assert fit.loglik > em(x, np.eye(count)[labels], 10) - 1e-3
    assert np.all(np.diff([law.mean[0] for law in fit.components]) > 0)
    plain = mp.fit_mixture(x, count, prior=None) if rows * columns < 20_000 else fit
    assert em(x, plain.predict(x), 5) - plain.loglik < (1e-3 if plain is fit else 1e-6)


def test_errors_of_components_that_lie_apart_have_closed_forms():
    x, _ = clusters(900, 2, 2, 50)
    fit = mp.fit_mixture(x, 2, prior=None)
    share, law = fit.weights[0], fit.components[0]
    n, sd = 900 * share, np.sqrt(law.cov.diagonal())
    expected = [
        np.sqrt(share * (1 - share) / 900),
        *sd / n**0.5,
        *sd / (2 * n) ** 0.5,
        (1 - (law.cov[0, 1] / sd.prod()) ** 2) / n**0.5,
    ]
    np.testing.assert_allclose(fit.se[:6], expected, rtol=1e-6)
    assert fit.names[:6] == ("weight[0]", "mean[0,x0]", "mean[0,x1]", "sd[0,x0]", "sd[0,x1]", "correlation[0,x0,x1]")


def test_the_limits_of_a_small_far_component_are_students():
    x = drawn([mp.Normal(0, 1), mp.Normal(100, 1)], (200, 6))
    limits, few = mp.fit_mixture(x, 2, prior=None).interval(), x[200:]
    np.testing.assert_allclose(limits.loc["mean[1]"], stats.t.interval(0.95, 5, few.mean(), stats.sem(few)))
    np.testing.assert_allclose(limits.loc["sd[1]"], np.sqrt(6 * few.var() / stats.chi2.ppf([0.975, 0.025], 5)))


@pytest.mark.parametrize("place", [0, 2])
def test_a_profile_limit_is_where_the_likelihood_has_fallen(place):
    x = drawn([mp.Poisson(2), mp.Poisson(6)], (80, 120))
    fit = mp.fit_mixture(x, 2, "poisson", prior=None)
    others = np.delete(fit.params.to_numpy()[[0, 1, 3]], place)
    for limit in fit.interval(method="profile").iloc[[0, 1, 3][place]]:
        held = optimize.minimize(
            lambda free, limit=limit: -loglik_of_pair(x, mp.Poisson, np.insert(free, place, limit)),
            others,
            method="SLSQP",
            bounds=np.delete([(0.01, 0.99), (0.1, 20), (0.1, 20)], place, axis=0),
        )
        assert fit.loglik + held.fun == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=2e-3)


@pytest.mark.parametrize(("columns", "count"), [(1, 1), (1, 4), (3, 1), (3, 5)])
def test_bic_finds_the_number(columns, count):
    x = (
        clusters(800, columns, count, 5)[0]
        if columns > 1
        else drawn([mp.Normal(5 * k, 1) for k in range(count)], [200] * count)
    )
    fit = mp.fit_mixture(x)
    assert len(fit.components) == count == fit.candidates.bic.idxmin()
    assert fit.bic == fit.candidates.bic[count] == pytest.approx(mp.fit_mixture(x, count).bic, abs=1e-3)
    assert list(mp.fit_mixture(x, [count + 1, count]).candidates.index) == [count, count + 1]


def test_ends_of_a_range_are_answers():
    zeros = np.repeat(range(8), [157, 18, 34, 34, 25, 17, 10, 5])  # with fewer ones than a Poisson law gives
    weak, plain = (mp.fit_mixture(zeros, 2, "poisson", prior=prior) for prior in ("weak", None))
    assert plain.components[0].mean == 0 < weak.components[0].mean
    # The second is then the mean of a Poisson law without its zeros.
    mean = plain.components[1].mean
    assert mean / -np.expm1(-mean) == pytest.approx(zeros[zeros > 0].mean())
    assert plain.interval().loc["mean[0]", "lower"] == 0 < plain.interval().loc["mean[0]", "upper"] < 0.3
    light = mp.fit_mixture(np.r_[np.linspace(0, 1, 50), np.linspace(9, 11, 50)], 2, "student_t")
    assert [law.df for law in light.components] == [np.inf, np.inf]
    assert np.isnan(light.se["df[0]"])
    assert 2 < light.interval().loc["df[0]", "lower"] < light.interval().loc["df[0]", "upper"] == np.inf
