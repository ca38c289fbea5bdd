"""Censored regression against SciPy's laws, and with the other features."""

import pickle
import warnings

import dask.dataframe as dd
import mpmath
import numpy as np
import pandas as pd
import pytest
from censored_oracle import LAWS, log_likelihoods, recedes
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import maxpost as mp
from maxpost.regression.model.strategy import Forced, forcing
from maxpost.tables.feeds import files as file_feed

FORMULA, ROLES = "lo ~ x + z", {"upper": "hi", "entry": "entry"}


def visits(family="weibull", rows=80, seed=0):
    """Rows of every kind. A third enter late."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    value, kind = 1 + x / 2 + 0.6 * LAWS[family].rvs(size=rows, random_state=rng), np.arange(rows) % 5
    lo = np.where(kind == 1, -np.inf, value - (kind > 2) * rng.random(rows))
    hi = np.where(kind == 3, np.inf, value + np.isin(kind, (1, 4)) * rng.random(rows))
    ends = {"lo": lo, "hi": hi, "entry": value - np.where(np.arange(rows) % 3, 30, 1 + rng.random(rows))}
    return pd.DataFrame({"x": x, "z": z} | (ends if family == "gaussian" else {k: np.exp(v) for k, v in ends.items()}))


def loss_of(family, table):
    def loss(point, offset=0, precision=1):
        eta = point[0] + table[["x", "z"]].to_numpy() @ point[1:3] + offset
        ends = table[["lo", "hi", "entry"]].to_numpy().T
        return -log_likelihoods(family, eta, np.exp(point[3]) / np.sqrt(precision), *ends)

    return loss


def point_of(fit):
    return np.r_[fit.params, np.log(fit.sigma)]


def slopes(function, point, step=1e-4):
    return np.array([function(point + step * axis) - function(point - step * axis) for axis in np.eye(4)]) / (2 * step)


@pytest.mark.parametrize("family", LAWS)
def test_the_optimum_its_errors_and_sandwiches(family):
    table = visits(family).assign(shift=lambda t: t.z**2 / 4, exactness=np.resize([1, 4, 0.5], 80))
    table["ward"], options = np.arange(80) // 4, {"family": family, "offset": "shift", "precision": "exactness"}
    fit = mp.fit(FORMULA, table, **ROLES, **options)

    def losses(point):
        return loss_of(family, table)(point, table["shift"].to_numpy(), table.exactness.to_numpy())

    scores = slopes(losses, point := point_of(fit))
    bread = np.linalg.inv(slopes(lambda at: slopes(losses, at).sum(axis=1), point))
    assert fit.loglik == pytest.approx(-losses(point).sum(), abs=1e-8)
    assert fit.score(table) == pytest.approx(losses(point).mean())
    assert np.abs(scores.sum(axis=1)).max() < 1e-4  # the error of the differences
    np.testing.assert_allclose(np.r_[fit.se, fit.auxiliary.se / fit.sigma], np.sqrt(bread.diagonal()), rtol=1e-5)
    by_ward = scores.reshape(4, 20, 4).sum(axis=2) * np.sqrt(20 / 19)
    for kind, sums in (({"cov": "HC0"}, scores), ({"cluster": "ward"}, by_ward)):
        se = mp.fit(FORMULA, table, **ROLES, **options, **kind).se
        np.testing.assert_allclose(se, np.linalg.norm(bread @ sums, axis=1)[:3], rtol=1e-4)


@given(st.integers(0, 10**6), st.sampled_from(list(LAWS)))
def test_an_estimate_exists_just_where_a_linear_programme_says(seed, family):
    rng = np.random.default_rng(seed)
    X = np.c_[np.arange(9) < 3, rng.normal(size=9).round()]
    values = np.exp(rng.normal(size=9).round())
    lower, upper = values, np.where(rng.random(9) < 0.5, values * rng.choice([1, 3]), np.inf)
    design = np.c_[np.ones(9), X]
    if np.linalg.matrix_rank(design) == 3 and recedes(family, design, lower, upper):
        with pytest.raises(mp.NoEstimateError):
            mp.fit(X, lower, upper=upper, family=family)
    elif np.linalg.matrix_rank(design) == 3:
        assert np.isfinite(mp.fit(X, lower, upper=upper, family=family).se).all()


@given(st.integers(0, 10**6), st.sampled_from(list(LAWS)), st.sampled_from([1e-9, 1e9]))
def test_weights_are_counts_and_units_and_order_do_not_matter(seed, family, unit):
    table, rng = visits(family, 40, seed), np.random.default_rng(seed)
    weights = rng.integers(0, 4, 40)
    fit = mp.fit(FORMULA, table, family=family, weights=weights, **ROLES)
    copies = table.iloc[rng.permutation(np.arange(40).repeat(weights))]
    other = mp.fit(FORMULA, copies * unit, family=family, **ROLES)
    factor = 1 if family == "gaussian" else unit
    np.testing.assert_allclose(other.interval().loc[["x", "z"]] * factor, fit.interval().loc[["x", "z"]], atol=1e-5)
    np.testing.assert_allclose(other.quantile(table[:2] * unit, 0.2) / unit, fit.quantile(table[:2], 0.2), atol=1e-4)


@pytest.mark.parametrize("family", LAWS)
@pytest.mark.parametrize("far", [-30.0, 6.5, 30.0])
def test_a_bound_far_in_a_tail_keeps_its_digits(family, far):
    fit = mp.fit("lo ~ 1", visits(family), family=family, upper="hi", dispersion=1)
    tails = {
        "weibull": lambda z: mpmath.exp(-mpmath.exp(z)),
        "loglogistic": lambda z: 1 / (1 + mpmath.exp(z)),
    }
    above = tails.get(family, lambda z: mpmath.ncdf(-z))
    for low, high in ((far, np.inf), (-np.inf, far), (far, far + 0.5), (far, far + 1e-7)):
        ends = fit.params.iloc[0] + np.array([low, high])
        lo, hi = ends if family == "gaussian" else np.exp(ends)
        with mpmath.workdps(250):
            z = [
                (mpmath.mpf(end) if family == "gaussian" else mpmath.log(end)) - fit.params.iloc[0] for end in (lo, hi)
            ]
            expected = float(
                -mpmath.log((1 if low == -np.inf else above(z[0])) - (0 if high == np.inf else above(z[1])))
            )
        assert fit.score({"lo": [lo], "hi": [hi]}) == pytest.approx(expected, rel=1e-9, abs=1e-240)


@pytest.mark.parametrize("forced", [None, Forced(sample=0.2), Forced(sample=0.2, streamed=True)])
def test_a_far_row_that_a_sample_misses(forced):
    """Under the other rows' law its loss overflows."""
    time = np.exp(1e-3 * np.random.default_rng(0).gumbel(size=2000))
    time[1001] = 1e3
    with forcing(forced):
        fit = mp.fit("time ~ 1", {"time": time}, family="weibull")
    assert fit.loglik == pytest.approx(mp.fit_distribution(time, "weibull").loglik, abs=1e-6)


@pytest.mark.parametrize(
    ("prior", "law"),
    [(mp.Normal(0, 0.2), stats.norm(0, 0.2)), (mp.StudentT(3, 0, 0.2), stats.t(3, 0, 0.2)), (mp.Laplace(0, 0.1), None)],
)
def test_stated_priors(prior, law):
    table = visits()
    fit = mp.fit(FORMULA, table, family="weibull", prior=prior, **ROLES)

    def objective(point):
        return loss_of("weibull", table)(point).sum() - (law or stats.laplace(0, 0.1)).logpdf(point[1:3]).sum()

    moves = 1e-4 * np.vstack([np.eye(4), -np.eye(4)])
    assert objective(point_of(fit)) < min(objective(point_of(fit) + move) for move in moves)
    assert np.isfinite(fit.interval()).all(axis=None)


def test_a_path_ends_at_fits_under_its_priors():
    path = mp.path(FORMULA, table := visits(), family="weibull", steps=4, **ROLES)
    assert not path.params.iloc[0, 1:].any()
    fit = mp.fit(FORMULA, table, family="weibull", prior=mp.Laplace(0, path.scales[2]), **ROLES)
    np.testing.assert_allclose(path.params.iloc[2], fit.params, atol=1e-4)


def test_without_censoring_the_limits_are_nearly_those_of_least_squares():
    table = visits("gaussian", 60).query("lo == hi")
    plain, tobit = mp.fit(FORMULA, table), mp.fit(FORMULA, table, family="gaussian", upper="hi")
    np.testing.assert_allclose(tobit.interval(), plain.interval(), rtol=1e-4)
    assert tobit.dispersion == pytest.approx(plain.dispersion * 21 / 24)
    assert mp.compare({"plain": plain, "tobit": tobit}).delta_aic.max() < 1e-6


def test_compare_takes_the_same_bounds_however_they_are_given():
    table = visits().query("lo == hi or hi == inf").assign(failed=lambda t: t.lo == t.hi)
    fits = {
        "event": mp.fit("lo ~ 1", table, family="weibull", event="failed"),
        "upper": mp.fit("lo ~ 1", table, family="weibull", upper="hi"),
        "law": mp.fit_distribution(mp.Censored(table.lo, table.hi), "weibull"),
    }
    assert mp.compare(fits).delta_aic.max() < 1e-6
    for other in ({}, {"event": ~table.failed}, {"event": "failed", "entry": "entry"}):
        with pytest.raises(mp.InputError, match="different observations"):
            mp.compare(fits | {"other": mp.fit("lo ~ 1", table, family="weibull", **other)})


@pytest.mark.parametrize("options", [{}, {"dispersion": 0.36}])
def test_an_update_comes_near_the_fit_of_all_the_rows(options):
    table = visits(rows=600)
    whole = mp.fit(FORMULA, table, family="weibull", **ROLES, **options)
    updated = mp.fit(FORMULA, table[:597], family="weibull", **ROLES, **options).update(table[597:])
    np.testing.assert_allclose(updated.interval(), whole.interval(), atol=0.1 * whole.se.min())
    assert updated.sigma == pytest.approx(whole.sigma, rel=1e-3)


@pytest.mark.parametrize(
    ("family", "options"),
    [("gaussian", {}), ("exponential", {}), ("weibull", {"dispersion": 0.3}), ("lognormal", {"scale": "~ z"})],
)
def test_saved_and_pickled(family, options, tmp_path):
    table = visits("gaussian" if family == "gaussian" else "weibull")
    fit = mp.fit(FORMULA, table, family=family, **ROLES, **options)
    fit.save(tmp_path / "fit.json")
    for other in (mp.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert (other.sigma, other.score(table)) == pytest.approx((fit.sigma, fit.score(table)))
        assert str(other.summary()) == str(fit.summary())
        pd.testing.assert_frame_equal(other.survival(table[:3], [1, 2]), fit.survival(table[:3], [1, 2]))


def test_a_stream_and_dask(tmp_path, monkeypatch):
    (table := visits(rows=300)).to_parquet(tmp_path / "rows.parquet")
    fit = mp.fit(FORMULA, table, family="weibull", **ROLES)
    monkeypatch.setattr(file_feed, "MEMORY_BYTES", 1)
    for rows in (tmp_path / "rows.parquet", dd.from_pandas(table, npartitions=3)):
        other = mp.fit(FORMULA, rows, family="weibull", **ROLES)
        np.testing.assert_allclose(other.interval(), fit.interval(), atol=1e-3 * fit.se.min())
        np.testing.assert_allclose(other.quantile(rows, 0.5), fit.quantile(table, 0.5), rtol=1e-3)
        assert other.observations == fit.observations


def test_the_summary_counts_the_events():
    table = visits().assign(copies=2)
    fit = mp.fit(FORMULA, table, family="weibull", weights="copies", upper="hi")
    assert fit.observations == {"exact": 64, "right-censored": 32, "left-censored": 32, "interval-censored": 32}
    assert "64 exact, 32 right-censored, 32 left-censored, 32 interval-censored" in str(fit.summary())
    assert "32 events, 48 right-censored" in str(
        mp.fit("hi ~ x", table.clip(upper=9), family="weibull", event="hi == lo").summary()
    )


@pytest.mark.parametrize("family", LAWS)
def test_means_quantiles_and_survival(family):
    fit, new = mp.fit(FORMULA, visits(family), family=family, **ROLES), pd.DataFrame({"x": [0, 2], "z": 1}, ["a", "b"])
    eta = fit.params.Intercept + new.x.to_numpy()[:, None] * fit.params.x + fit.params.z
    law = {
        "weibull": stats.weibull_min(1 / fit.sigma, scale=np.exp(eta)),
        "lognormal": stats.lognorm(fit.sigma, scale=np.exp(eta)),
        "loglogistic": stats.fisk(1 / fit.sigma, scale=np.exp(eta)),
        "gaussian": stats.norm(eta, fit.sigma),
    }[family]
    shares, times = [1e-30, 0.5, 1 - 2**-30], [-1, 0, 2, 15, np.inf]
    np.testing.assert_allclose(fit.predict(new), law.mean().ravel())
    for found, expected in ((fit.quantile(new, shares), law.ppf(shares)), (fit.survival(new, times), law.sf(times))):
        np.testing.assert_allclose(found.estimate, expected.ravel(), rtol=1e-6)
        assert ((found.lower <= found.estimate) & (found.estimate <= found.upper)).all()
    # The two bands are one.
    limits = fit.quantile(new[:1], 0.3).iloc[0]
    band = fit.survival(new[:1], [limits.lower, limits.upper])
    assert [band.lower.iloc[0], band.upper.iloc[1]] == pytest.approx([0.7, 0.7], abs=1e-3)


@pytest.mark.parametrize(("sigma", "is_infinite"), [(0.9, False), (1.1, True)])
def test_a_mean_that_is_infinite_or_may_be(sigma, is_infinite):
    table = {"time": np.exp(sigma * stats.logistic.ppf(np.arange(0.5, 40) / 40))}
    fit = mp.fit("time ~ 1", table, family="loglogistic")
    assert ("mean is infinite" in str(fit.summary())) == is_infinite
    if is_infinite:
        with pytest.warns(mp.FitWarning, match=r"infinite.*quantile\("):
            limits = fit.predict_interval(table).iloc[0]
    else:
        limits = fit.predict_interval(table).iloc[0]
    assert np.isinf(limits).tolist() == [is_infinite, False, True]


@pytest.mark.parametrize("family", ["weibull", "gaussian"])
def test_the_curves_of_a_new_level_mix_those_of_all_levels(family):
    table = visits(family).assign(ward=lambda t: (3 * t.x).round().astype(str))
    fit = mp.fit("lo ~ ward", table, family=family, upper="hi", prior="auto")
    sd, new = fit.auxiliary.estimate["sd(ward)"], {"ward": ["new"]}

    def above(time):
        def given_level(score):
            own = time if family == "gaussian" else np.log(time)
            return LAWS[family].sf((own - fit.params.Intercept - sd * score) / fit.sigma)

        scores = np.linspace(-8, 8, 2001)
        return np.average(given_level(scores), weights=stats.norm.pdf(scores))

    assert fit.survival(new, 2).estimate.iloc[0] == pytest.approx(above(2), rel=1e-6)
    decile = optimize.brentq(lambda time: above(time) - 0.1, 0.1, 100)
    assert fit.quantile(new, 0.9).estimate.iloc[0] == pytest.approx(decile, rel=1e-6)


def test_the_pictures_show_kaplan_and_meiers_curve():
    table = {"time": [1.0, 2, 3, 4, 5], "failed": [1, 0, 1, 1, 0]}
    survival, quantiles = mp.fit("time ~ 1", table, family="weibull", event="failed")._panels()
    seen = survival.layers[0]
    np.testing.assert_allclose(np.interp([0.5, 1.5, 3.5, 5], seen.x, seen.y), [1, 4 / 5, 8 / 15, 4 / 15])
    assert len(quantiles.layers[0].x) == 3


def test_the_model_in_the_picture_allows_for_late_entry():
    rng = np.random.default_rng(0)
    x, entry = rng.normal(size=4000), rng.uniform(1, 2, 4000)
    time = np.exp(0.7 + x / 3) * rng.weibull(3, 4000)
    table = pd.DataFrame({"time": time, "x": x, "entry": entry}).query("time > entry")
    layers = mp.fit("time ~ x", table, family="weibull", entry="entry")._panels()[0].layers
    for seen, model in zip(layers[:3], layers[3:], strict=True):
        assert np.abs(np.interp(model.x, seen.x, seen.y) - model.y).max() < 0.08  # three errors of the curve


def wide(columns):
    """Three columns matter, and there are about 40 events."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, columns))
    life, watched = np.exp(2 + X[:, :3].sum(axis=1) * 0.7) * rng.weibull(2, 60), rng.exponential(25, 60)
    return X, mp.Censored.right(np.minimum(life, watched), life < watched)


@pytest.mark.parametrize("columns", [15, 100])
def test_a_lasso_path_where_the_curvature_is_indefinite_or_sigma_would_collapse(columns):
    path = mp.path(*wide(columns), family="weibull", steps=8, ratio=0.1)
    assert (path.dispersion is None) == (columns == 15)
    with warnings.catch_warnings(action="ignore", category=mp.FitWarning):  # of conflict
        fit = mp.fit(*wide(columns), family="weibull", prior=mp.Laplace(0, path.scales[4]), dispersion=path.dispersion)
    np.testing.assert_allclose(path.params.iloc[4], fit.params, atol=1e-3)
    assert (fit.params.iloc[1:4] > 0.1).all()


@pytest.mark.parametrize(("prior", "columns"), [("auto", 30), ("auto", 100), ("auto(laplace)", 100)])
def test_auto_with_fewer_events_than_it_takes_to_estimate_sigma(prior, columns, tmp_path):
    X, y = wide(columns)
    fit = mp.fit(X, y, family="weibull", prior=prior)
    assert "So was sigma" in str(fit.summary())
    assert (fit.params.iloc[1:4] > 0.1).all()
    assert 0.25 < fit.sigma < 1.1  # the truth is 0.5, and the responses alone give 1.2
    fit.save(tmp_path / "fit.json")
    np.testing.assert_allclose(mp.load(tmp_path / "fit.json").quantile(X[:2], 0.9), fit.quantile(X[:2], 0.9))


def test_limits_under_a_lasso_so_strong_that_the_curvature_is_indefinite():
    X, y = wide(40)
    fit = mp.fit(X, y, family="weibull", prior=mp.Laplace(0, 0.05))
    limits = pd.concat([fit.interval()[:1], np.log(fit.auxiliary), np.log(fit.quantile(X[:2], 0.5))])
    assert (limits.upper - limits.lower < 4).all()  # the log times themselves span 6


def test_the_limits_allow_for_the_intercepts_bias_among_many_columns():
    """To first order an exponential law's is minus the slopes over twice the events."""
    X, y = wide(10)
    fit = mp.fit(X, y, family="exponential")
    assert fit.interval().iloc[0].mean() - fit.params.iloc[0] == pytest.approx(10 / 2 / fit.observations["exact"])
