"""Automatic scales, partial pooling and the path."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from marginal_oracle import indicators, laplace, left_to_gain
from oracle import draw, settings, with_ones
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression, RidgeCV, enet_path
from sklearn.preprocessing import StandardScaler

import maxpost as mp

quietly = pytest.mark.filterwarnings("ignore:The data contradict")


@pytest.mark.parametrize(("n", "p"), [(60, 10), (50, 80), (60, 600)])
def test_auto_is_exact_leave_one_out_for_a_linear_model(n, p):
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", n, p, strength=0.3)
    X *= np.geomspace(1e-3, 1e3, p)
    fit = mp.fit(X, y, prior="auto")
    alphas = fit.dispersion / (np.array([fit.prior[f"x{place}"].sd for place in range(p)]) * X.std(axis=0)) ** 2
    np.testing.assert_allclose(alphas, alphas[0])
    standard = StandardScaler().fit_transform(X)
    ours, best = (RidgeCV(grid).fit(standard, y) for grid in (alphas[:1], np.geomspace(1e-3, 1e6, 300)))
    assert ours.best_score_ == pytest.approx(best.best_score_, rel=1e-3)
    np.testing.assert_allclose(fit.predict(X), ours.predict(standard), atol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "softmax"])
def test_auto_is_near_the_best_of_real_leave_one_out(family):
    X, y = draw(np.random.default_rng(1), family, "logit", 50, 6, strength=1.2)
    X = StandardScaler().fit_transform(X)
    sd = next(iter(mp.fit(X, y, family=family, prior="auto").prior.values())).sd

    def left_out(sd):
        model, others = LogisticRegression(C=sd**2, solver="newton-cholesky"), ~np.eye(50, dtype=bool)
        return -np.mean(
            [model.fit(X[rest], y[rest]).predict_log_proba(X[~rest])[0, int(y[~rest][0])] for rest in others]
        )

    assert left_out(sd) < min(left_out(sd / 1.6), left_out(sd * 1.6))


@quietly
@pytest.mark.parametrize("prior", ["auto", "auto(laplace)"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "softmax", "negative_binomial", "tweedie"])
def test_the_filled_in_prior_gives_the_same_fit(family, prior):
    link = {"gaussian": "identity", "binomial": "logit"}.get(family, "log")
    X, y = draw(np.random.default_rng(0), family, link, 150, 5)
    table = pd.DataFrame(X, columns=list("abcde")).assign(
        y=y, g=np.digitize(y + 3 * X[:, 0] ** 3, [-1, 0.5, 1, 2, 4]).astype(str)
    )
    for formula in ("y ~ a + b + c + d + e", "y ~ a + b + g"):
        fit = mp.fit(formula, table, prior=prior, **settings(family, link))
        again = mp.fit(formula, table, prior=fit.prior, **settings(family, link))
        np.testing.assert_allclose(again.predict(table), fit.predict(table), rtol=1e-5, atol=1e-7)


def test_auto_laplace_finds_the_few_columns_that_matter():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 400))
    fit = mp.fit(X, X[:, :3] @ [2, -2, 2] + rng.normal(size=100), prior=mp.Auto("laplace"))
    assert set(fit.params[1:].abs().nlargest(3).index) == {"x0", "x1", "x2"}
    assert (fit.params == 0).sum() > 340


def test_auto_on_thousands_of_sparse_columns():
    rng = np.random.default_rng(0)
    X = sparse.random_array((9000, 5200), density=0.004, rng=rng, format="csr")
    eta = X @ rng.normal(0, 0.7, 5200)
    y = rng.logistic(size=9000) < eta
    fit = mp.fit(X[:6000], y[:6000], prior="auto")
    truth = mp.fit(X[:6000], y[:6000], prior="normal(0, 0.7)")
    assert fit.score(X[6000:], y[6000:]) < truth.score(X[6000:], y[6000:]) + 0.01
    with pytest.raises(mp.InputError, match="5,000"):
        _ = fit.cov


def stores(rng, n, levels, sd=0.7):
    store, x = rng.integers(0, levels, n), rng.normal(size=n)
    effects = rng.normal(0, sd, levels)
    return pd.DataFrame(
        {"store": np.char.add("s", store.astype(str)), "x": x, "y": 1 + x + effects[store] + rng.normal(size=n)}
    )


@pytest.mark.parametrize("levels", [12, 450])
def test_pooling_agrees_with_a_mixed_model(levels):
    table = stores(np.random.default_rng(0), 8 * levels, levels)
    fit = mp.fit("y ~ x + store", table, prior={"store": "auto"})
    peer = smf.mixedlm("y ~ x", table, groups="store").fit(reml=True, method="powell", ftol=1e-14)
    assert fit.prior["store"].sd ** 2 == pytest.approx(peer.cov_re.iloc[0, 0], rel=1e-4)
    assert fit.dispersion == pytest.approx(peer.scale, rel=1e-4)
    np.testing.assert_allclose(fit.params[:2], peer.fe_params, rtol=1e-4)
    assert fit.params["store[s3]"] == pytest.approx(peer.random_effects["s3"].iloc[0], rel=1e-3)


def test_crossed_categories_agree_with_the_balanced_closed_form():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 2, (15, 1)) + rng.normal(0, 0.8, 9) + rng.normal(size=(15, 9))
    a, b = np.indices(y.shape).reshape(2, -1)
    fit = mp.fit("y ~ C(a) + C(b)", {"a": a, "b": b, "y": y.ravel()}, prior="auto")
    noise = np.sum((y - y.mean(0) - y.mean(1, keepdims=True) + y.mean()) ** 2) / (14 * 8)
    found = [fit.dispersion, fit.prior["C(a)"].sd ** 2, fit.prior["C(b)"].sd ** 2]
    np.testing.assert_allclose(
        found, [noise, y.mean(1).var(ddof=1) - noise / 9, y.mean(0).var(ddof=1) - noise / 15], rtol=1e-7
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_category_without_effect_is_pooled_as_the_closed_form_says(seed):
    y = np.random.default_rng(seed).normal(size=(10, 6))
    fit = mp.fit("y ~ C(g)", {"g": np.repeat(np.arange(10), 6), "y": y.ravel()}, prior="auto")
    between = max(y.mean(1).var(ddof=1) - y.var(1, ddof=1).mean() / 6, 0)
    assert fit.prior["C(g)"].sd ** 2 == pytest.approx(between, abs=1e-7)


def test_a_new_level_is_predicted_at_the_centre_and_can_be_learned():
    table = stores(np.random.default_rng(0), 200, 20)
    fit, new = (mp.fit("y ~ x + store", table, prior={"store": "auto"}, dispersion=1), {"store": ["new"], "x": [0]})
    limits = fit.predict_interval(new).iloc[0]
    assert limits.estimate == pytest.approx(fit.params["Intercept"])
    at_known_sd = mp.fit("y ~ x + store", table, prior=fit.prior, dispersion=1).predict_interval(new).iloc[0]
    assert at_known_sd.upper - limits.estimate == pytest.approx(
        1.959964 * np.hypot(fit.se["Intercept"], fit.prior["store"].sd)
    )
    assert limits.upper > at_known_sd.upper
    extra = pd.DataFrame({"store": ["new", "s1"], "x": [0.0, 1], "y": [2.5, 2]})
    joint = mp.fit("y ~ x + store", pd.concat([table, extra]), prior=fit.prior, dispersion=1)
    np.testing.assert_allclose(fit.update(extra).params, joint.params, rtol=1e-7)
    with pytest.raises(mp.InputError, match="'new'"):
        mp.fit("y ~ x + store", table).predict(new)


@pytest.mark.parametrize("prior", ["auto", "auto(laplace)"])
def test_renaming_levels_and_classes_changes_nothing(prior):
    table = stores(np.random.default_rng(0), 300, 6, sd=1.5)
    table["y"] = np.array(list("abcd"))[np.digitize(table.y, table.y.quantile([0.25, 0.5, 0.75]))]
    renamed = table.replace({"store": {"s0": "z"}, "y": {"a": "e"}})
    first, second = (mp.fit("y ~ x + store", each, prior=prior).predict(each) for each in (table, renamed))
    np.testing.assert_allclose(second, np.roll(first, -1, axis=1), atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_twenty_thousand_pooled_levels(family):
    table = stores(np.random.default_rng(0), 200_000, 20_000)
    data = table.assign(y=table.y > 1) if family == "binomial" else table
    fit = mp.fit(
        "y ~ x + store", data, family=family, link="probit" if family == "binomial" else None, prior={"store": "auto"}
    )
    # Three standard errors of a scale from so many levels, and for binary rows the bias of Laplace's method, about 1%.
    assert fit.prior["store"].sd == pytest.approx(0.7, rel=0.02 if family == "gaussian" else 0.03)
    assert 0 < fit.se["store[s7]"] < 0.7
    assert np.isfinite([fit.aic, *fit.predict({"store": ["new"], "x": [0]})]).all()


def test_a_path_starts_where_the_first_coefficient_lets_go():
    X, y = [[0, 1], [1, 0], [2, 2], [3, 1], [4, 3], [5, 0]], [1, 4, 3, 20, 7, 40]
    path = mp.path(X, y, family="poisson", offset=np.log([1, 3, 1, 6, 1, 8]))
    assert path.params.iloc[0].tolist() == [pytest.approx(np.log(75 / 20)), 0, 0]
    assert path.params.iloc[1, 1:].any()
    np.testing.assert_allclose(path.scales, np.geomspace(1, 100, 50) / 46.75)


@pytest.mark.parametrize(("n", "p"), [(80, 10), (8000, 40), (70, 900)])
@pytest.mark.parametrize("l2", [0, 0.5])
def test_a_path_agrees_with_coordinate_descent(n, p, l2):
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", n, p)
    path = mp.path(X, y, prior=mp.ElasticNet(1, l2), steps=20, ratio=0.05)
    alphas = (1 + l2) * path.dispersion / path.scales / n
    peer = enet_path(X - X.mean(0), y - y.mean(), l1_ratio=1 / (1 + l2), alphas=alphas, tol=1e-13, max_iter=10**5)[1]
    np.testing.assert_allclose(path.params.iloc[:, 1:], peer.T, atol=1e-6)


@quietly
@pytest.mark.parametrize(("n", "p"), [(200, 5), (30_000, 10), (60, 400)])
@pytest.mark.parametrize("family", ["binomial", "softmax"])
@pytest.mark.parametrize("law", [mp.Laplace, mp.Normal])
def test_each_step_of_a_path_is_a_fit(n, p, family, law):
    X, y = draw(np.random.default_rng(0), family, "logit", n, p, strength=1.5)
    path = mp.path(X, y, family=family, prior={"x0": None, "*": law.name}, steps=12, ratio=0.05)
    for step in (0, 5, 11):
        fit = mp.fit(X, y, family=family, prior={"x0": None, "*": law(0, path.scales[step])}, cov=None)
        np.testing.assert_allclose(path.params.iloc[step], fit.params, atol=2e-5)
    assert with_ones(X).shape[1] * (3 if family == "softmax" else 1) == path.params.shape[1]


@pytest.mark.parametrize(
    "options", [{"steps": 0}, {"ratio": 1}, {"prior": "auto"}, {"prior": None}, {"prior": "student_t(3, 0, 1)"}]
)
def test_a_path_refuses_what_it_cannot_do(options):
    with pytest.raises(mp.InputError):
        mp.path([1, 2, 3, 5], [1, 3, 2, 5], **options)


@pytest.mark.parametrize("seed", range(6))
def test_several_weak_pools_reach_the_greatest_evidence(seed, monkeypatch):
    monkeypatch.setattr("maxpost.regression.hyper.automatic.fit_integrated", lambda *_: "")
    rng = np.random.default_rng(seed)
    table = {"a": rng.normal(size=70), "g": rng.choice(list("pqr"), 70), "h": rng.choice(list("uvw"), 70)}
    y = rng.logistic(size=70) < 0.4 * table["a"] + 0.5 * (table["g"] == "p")
    fit = mp.fit("y ~ a + g * h", table | {"y": y}, prior="auto")
    blocks = [table["a"][:, None], *map(indicators, (table["g"], table["h"], np.char.add(table["g"], table["h"])))]
    sizes = [block.shape[1] for block in blocks]

    def objective(variances):
        precision = np.diag(np.r_[0, np.repeat(1 / variances, sizes)])
        return laplace("binomial", "logit", with_ones(np.hstack(blocks)), y, precision) + np.log(variances) @ sizes / 2

    assert left_to_gain(objective, np.array([fit.prior[term].sd ** 2 for term in ("a", "g", "h", "g:h")])) < 1e-6


def test_a_pooled_fit_as_the_prior_of_a_new_one():
    table = stores(np.random.default_rng(0), 120, 8)
    later = pd.concat([table[100:], pd.DataFrame({"store": ["a new one"], "x": [0.0], "y": [2.5]})])
    earlier = mp.fit("y ~ x + store", table[:100], prior={"store": "auto"}, dispersion=1)
    by_prior, updated = mp.fit("y ~ x + store", later, prior=earlier, dispersion=1), earlier.update(later)
    new = {"store": ["a new one", "unseen", later.store.iloc[0]], "x": [0, 1, 2]}
    np.testing.assert_allclose(by_prior.predict_interval(new), updated.predict_interval(new))
    with pytest.raises(mp.InputError, match="pooled in only one"):
        mp.fit("y ~ x + store", table, prior={"*": mp.fit("y ~ x + store", table), "store": "auto"})


@quietly
@pytest.mark.parametrize("levels", [15, 6000])
def test_a_stated_prior_beside_a_pooled_term_is_tested(levels):
    table = stores(np.random.default_rng(0), 6 * levels, levels)
    fit = mp.fit("y ~ x + store", table, prior={"store": "auto", "x": mp.Normal(1.2, 0.1)}, dispersion=1)
    unaided = mp.fit("y ~ x + store", table, prior={"store": fit.prior["store"]}, dispersion=1)
    score = (unaided.params["x"] - 1.2) / np.hypot(unaided.se["x"], 0.1)
    assert fit.prior_conflict == pytest.approx(2 * stats.norm.sf(abs(score)), rel=1e-5)


@quietly
@pytest.mark.parametrize("classes", [2, 4])
def test_a_lasso_favours_none_of_an_even_number_of_classes(classes):
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 200, 3)
    labels = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    first, second = (
        mp.fit(X, each, family="softmax", prior="laplace(0, 1)") for each in (labels, (labels + 1) % classes)
    )
    np.testing.assert_allclose(np.roll(first.params, 4), second.params, atol=1e-7)
    np.testing.assert_allclose(np.roll(first.se, 4), second.se, rtol=1e-6)


def test_intervals_among_thousands_of_pooled_levels(tmp_path):
    y = np.random.default_rng(0).normal(size=(5100, 3)) + np.random.default_rng(1).normal(size=(5100, 1))
    table = {"g": np.repeat(np.arange(5100), 3), "y": y.ravel()}
    learned = mp.fit("y ~ C(g)", table, prior="auto", dispersion=1)
    fit = mp.fit("y ~ C(g)", table, prior=learned.prior, dispersion=1)  # whose limits take the scale as known
    fit.save(tmp_path / "model.json")
    between = fit.prior["C(g)"].sd ** 2
    of_mean, shrunk = (between + 1 / 3) / 5100, 1 / (1 + 3 * between)
    variances = [between * shrunk + shrunk**2 * of_mean, between + of_mean]
    for each in (fit, mp.load(tmp_path / "model.json")):
        limits = each.predict_interval({"g": [7, -1]})
        np.testing.assert_allclose(limits.upper - limits.estimate, stats.norm.ppf(0.975) * np.sqrt(variances))


@pytest.mark.parametrize("weights", [None, np.tile([1.5, 2.5], 50)], ids=["plain", "importance weights"])
def test_auto_is_not_fooled_by_rows_that_it_can_separate(weights):
    scores = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1100, 300))
        y = rng.logistic(size=1100) < X[:, 0]
        scores.append(mp.fit(X[:100], y[:100], weights=weights, prior="auto", cov=None).score(X[100:], y[100:]))
    assert max(scores) < np.log(2) + 0.1


def test_a_fit_through_its_rows_is_scored_with_the_noise_of_new_ones():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(1050, 1000))
    y = X[:, 0] + rng.normal(size=1050)
    fit = mp.fit(X[:50], y[:50], prior="auto", cov=None)
    best = np.log(2 * np.pi * np.e * np.mean((fit.predict(X[50:]) - y[50:]) ** 2)) / 2
    assert best <= fit.score(X[50:], y[50:]) < best + 0.1


def test_levels_that_take_up_all_the_spread_leave_theta_infinite():
    rng = np.random.default_rng(1)
    table = {"id": np.arange(600).astype(str), "k": rng.poisson(np.exp(rng.normal(size=600)))}
    with pytest.warns(mp.FitWarning, match="theta is infinite"):
        assert mp.fit("k ~ id", table, family="negative_binomial", prior="auto").theta == np.inf


def test_a_lasso_on_an_even_number_of_levels_has_standard_errors():
    rng = np.random.default_rng(0)
    table = {"g": list("abcd") * 50, "x": rng.normal(size=200)}
    table["y"] = table["x"] + np.tile([-2, -1, 1, 2], 50) + rng.normal(size=200)
    fit, flat = (mp.fit("y ~ x + g", table, prior=prior, dispersion=1) for prior in ("auto(laplace)", None))
    assert (fit.se["x"], fit.effective_parameters) == (pytest.approx(flat.se["x"]), 5)
    widths = [each.predict_interval(table).eval("upper - lower") for each in (fit, flat)]
    # The limits come from the whole posterior, in which the prior's kink narrows them by a few parts in a thousand.
    assert (widths[0] < widths[1]).all()
    np.testing.assert_allclose(*widths, rtol=0.005)


@quietly
@pytest.mark.parametrize("family", ["binomial", "softmax"])
def test_a_sparse_lasso_and_its_path_agree_with_the_dense_ones(family):
    X, y = draw(np.random.default_rng(0), family, "logit", 150, 500, strength=2)
    X *= np.random.default_rng(1).random(X.shape) < 0.04
    paths = [mp.path(each, y, family=family, steps=6, ratio=0.2) for each in (X, sparse.csr_array(X))]
    np.testing.assert_allclose(paths[0].params, paths[1].params, atol=1e-5)
    prior = mp.ElasticNet(0.3, 0.1)
    fits = [mp.fit(each, y, family=family, prior=prior, weights=1 + y) for each in (X, sparse.csr_array(X))]
    np.testing.assert_allclose(fits[0].params, fits[1].params, atol=1e-5)
