"""Results where a category has many levels. Small problems take the large ones' form by a forced strategy."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import sparse
from scipy.sparse import linalg
from statsmodels.genmod import families

import maxpost as mp
from maxpost.regression.inference import inverse, keyed, levels
from maxpost.regression.model.strategy import Forced, forcing
from maxpost.solvers import roots
from maxpost.solvers.factors import cholesky, schur

FORMULA = "y ~ x + z + firm + year"
ERRORS = {
    "model": {},
    "robust": {"cov": "robust"},
    "HC0": {"cov": "HC0"},
    "nested": {"cluster": "firm"},
    "crossed": {"cluster": "site"},
    "two-way": {"cluster": ["region", "site"]},
}


def panel(family="gaussian", firms=70, years=5, each=10, seed=0):
    rng = np.random.default_rng(seed)
    firm, rows = np.repeat(np.arange(firms), each), firms * each
    year = rng.integers(years, size=rows)
    data = pd.DataFrame({"x": rng.normal(size=rows), "z": 2000 + rng.normal(size=rows) + np.sin(firm)})
    eta = 0.4 * rng.normal(size=firms)[firm] + 0.2 * np.cos(year) + 0.3 * data.x
    noise = rng.normal(size=rows) * (1 + (data.x > 0))
    draws = {
        "poisson": rng.poisson(np.exp(eta + 1)),
        "softmax": np.array(list("abc"))[np.digitize(eta + noise, [-0.6, 0.6])],
    }
    data["y"] = draws.get(family, eta + noise)
    data["firm"], data["year"] = (pd.Series(codes).map("{:06}".format) for codes in (firm, year))
    return data.assign(region=firm // 3, site=rng.integers(25, size=rows), w=rng.integers(1, 3, rows))


def fitted(kind, *arguments, **options):
    with forcing(Forced(kind)):
        return mp.fit(*arguments, **options)


def assert_same(found, expected, new, tolerance=1e-5):
    close = {"rtol": tolerance, "atol": tolerance / 10}
    pd.testing.assert_frame_equal(found.table(), expected.table(), **close)
    pd.testing.assert_frame_equal(found.cov, expected.cov, **close)
    for kind in ("mean",) if found.family == "softmax" else ("mean", "observation"):
        pd.testing.assert_frame_equal(
            found.predict_interval(new, kind=kind), expected.predict_interval(new, kind=kind), **close
        )
    measures = [[fit.effective_parameters, fit.log_evidence, fit.prior_conflict or 0] for fit in (found, expected)]
    # For classes, the test of conflict counts draws from the prior, which differ with its root.
    np.testing.assert_allclose(*np.array(measures)[:, : 2 if found.family == "softmax" else 3], **close)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize(
    ("family", "prior"),
    [
        ("gaussian", None),
        ("poisson", None),
        ("gaussian", "auto"),
        ("poisson", {"firm": mp.Laplace(0, 0.4)}),
        ("softmax", {"firm": mp.Normal(0, 0.5)}),
    ],
    ids=["flat", "counts", "pooled", "laplace", "softmax"],
)
def test_the_blocked_form_gives_what_the_dense_one_does(family, prior, errors, tmp_path):
    data, options = panel(family), {"family": family, "prior": prior, "weights": "w", **ERRORS[errors]}
    blocked, dense = (fitted(kind, FORMULA, data, **options) for kind in ("blocked", "dense"))
    assert [fit._root("").is_dense for fit in (blocked, dense)] == [False, True]
    assert_same(blocked, dense, data[::40], 1e-5 if family == "gaussian" else 1e-3)
    blocked.save(tmp_path / "fit.json")
    for copy in (mp.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(blocked))):
        assert_same(copy, blocked, data[::40], 1e-12)
        assert copy.summary() == blocked.summary()


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("is_costly", [False, True])
def test_categories_of_few_levels_may_be_blocked_too(errors, is_costly, monkeypatch):
    data = panel(firms=24)
    blocked, dense = (fitted(kind, FORMULA, data, **ERRORS[errors]) for kind in ("blocked", "dense"))
    expected = dense.predict_interval(data)
    if is_costly:  # as with a second category of thousands
        monkeypatch.setattr(roots, "_MANY_SHARED", 0)
        blocked = fitted("blocked", FORMULA, data, **ERRORS[errors])
    assert_same(blocked, dense, data[::20])
    np.testing.assert_allclose(blocked.predict_interval(data), expected, rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_blocked_form_beside_statsmodels(family):
    data = panel(family)
    model = smf.glm(FORMULA, data, family={"gaussian": families.Gaussian, "poisson": families.Poisson}[family]())
    by_site = {"cov_type": "cluster", "cov_kwds": {"groups": data.site, "use_correction": False}}
    for errors, options, factor in (("model", {}, 1), ("HC0", {"cov_type": "HC0"}, 1), ("crossed", by_site, 25 / 24)):
        fit, peer = fitted("blocked", FORMULA, data, family=family, **ERRORS[errors]), model.fit(tol=1e-12, **options)
        np.testing.assert_allclose(fit.se[peer.bse.index], peer.bse * np.sqrt(factor), rtol=1e-4)


def test_leverages_and_predictions_beside_statsmodels():
    data = panel()
    peer = smf.ols(FORMULA, data).fit()
    np.testing.assert_allclose(
        fitted("blocked", FORMULA, data, cov="robust").se[peer.bse.index], peer.HC3_se, rtol=1e-6
    )
    new = data.assign(year=data.year[::-1].to_numpy())  # firms in years in which they were not seen
    found = fitted("blocked", FORMULA, data).predict_interval(new, kind="observation")
    np.testing.assert_allclose(found[["lower", "upper"]], peer.get_prediction(new).conf_int(obs=True), atol=1e-6)


@pytest.mark.parametrize("errors", ["model", "robust", "crossed"])
def test_levels_that_are_eliminated_in_several_stages(errors, monkeypatch):
    data = panel(firms=140, each=4).assign(year=lambda data: data.region.astype(str))
    options = {"prior": {"firm": "auto", "year": mp.Normal(0, 0.5)}, "dispersion": 2.5, **ERRORS[errors]}
    dense = fitted("dense", FORMULA, data, **options)
    monkeypatch.setattr(cholesky, "MOST_DENSE", 10)
    staged = fitted("blocked", FORMULA, data, **options)
    assert len(staged._root("").core) < 10
    assert_same(staged, dense, data[::40], 1e-4)
    assert_same(staged.update(data[::3]), dense.update(data[::3]), data[::40], 1e-4)


@pytest.mark.parametrize("errors", ["model", "robust", "crossed"])
def test_draws_have_the_covariance(errors):
    fit = fitted("blocked", FORMULA, panel(), **ERRORS[errors])
    draws = fit.sample(20_000, seed=0)
    # A correlation of so many draws has an error of 0.007, and the largest of 3,000 is four times that.
    np.testing.assert_allclose(draws.cov() / np.outer(fit.se, fit.se), fit.cov / np.outer(fit.se, fit.se), atol=0.04)


@pytest.mark.parametrize("prior", [None, {"firm": mp.Normal(0, 0.4)}], ids=["flat", "normal"])
@pytest.mark.parametrize("start", [0, 1.7e9], ids=["near", "far"])
def test_updates_add_up_to_one_fit(prior, start, tmp_path):
    data, options = panel().eval("z = z + @start"), {"prior": prior, "dispersion": 2.5}
    whole = mp.fit(FORMULA, data, **options)
    with forcing(Forced("blocked")):
        mp.fit(FORMULA, data[::3], **options).update(data[1::3]).save(tmp_path / "fit.json")
        earlier = mp.load(tmp_path / "fit.json")
        later = earlier.update(data[2::3]), mp.fit(FORMULA, data[2::3], prior=earlier, dispersion=2.5)
    for fit in later:
        assert not fit._root("").is_dense
        assert (abs(fit.params - whole.params) < 1e-3 * whole.se).all()
        np.testing.assert_allclose(fit.se, whole.se, rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "softmax"])
@pytest.mark.parametrize("lacking", ["firm", "year"])
def test_an_earlier_fit_of_other_levels_is_the_same_prior_in_either_form(family, lacking):
    data, found = panel(family, years=8), []
    first, second = data[data.firm > "000004"][::2], data[data[lacking] != data[lacking].max()][1::2]
    for kind in ("blocked", "dense"):
        with forcing(Forced(kind)):
            earlier = mp.fit(FORMULA, first, prior={"firm": "auto", "year": "auto"})
            found.append((earlier.update(second), mp.fit(FORMULA, second, prior=earlier)))
    for blocked, dense in zip(*found, strict=True):
        assert_same(blocked, dense, second[::20], 2e-3)


def test_a_large_earlier_fit_lends_the_levels_that_later_rows_lack():
    data = panel(firms=9000, years=30, each=4)
    data.loc[[1, 5], "year"] = "000025"  # so that the first firm stays the reference
    options = {"prior": {"firm": mp.Normal(0, 0.4)}, "dispersion": 2.5}
    is_early = (data.year < "000020") | (data.index % 4 == 0)
    later = mp.fit(FORMULA, data[~is_early], prior=mp.fit(FORMULA, data[is_early], **options), dispersion=2.5)
    whole, years = mp.fit(FORMULA, data, **options), [name for name in later.names if not name.startswith("firm")]
    assert len(years) == 32
    np.testing.assert_allclose(
        later.table().loc[years, ["estimate", "se"]], whole.table().loc[years, ["estimate", "se"]], rtol=1e-4, atol=1e-5
    )
    with pytest.raises(mp.InputError, match=r"lacks.*update\(table\)"):
        mp.fit("y ~ x + firm + year", data, prior=whole)
    assert whole.update(data[:50]).n == 50


@pytest.mark.parametrize("errors", ["robust", "crossed", "two-way"])
@pytest.mark.parametrize("prior", [None, {"firm": mp.Normal(0, 0.4)}], ids=["flat", "normal"])
def test_the_levels_limits_are_nearly_those_of_following_each(errors, prior, monkeypatch):
    data, options = panel(each=16), {"prior": prior, **ERRORS[errors]}
    data["region"] = np.random.default_rng(1).integers(40, size=len(data))
    together = mp.fit("y ~ x + firm + year", data, **options).interval().diff(axis=1).upper
    monkeypatch.setattr(levels, "FEW_LEVELS", 1000)
    each = mp.fit("y ~ x + firm + year", data, **options).interval().diff(axis=1).upper
    assert each.notna().all()
    np.testing.assert_allclose(together, each, rtol=0.03)


@pytest.mark.parametrize("errors", ERRORS)
def test_a_stream_gives_what_a_table_does(errors, monkeypatch):
    import dask.dataframe as dd

    monkeypatch.setattr(keyed, "_FEW_ENTRIES", 50)
    data = panel().sample(frac=1, random_state=0).reset_index(drop=True)
    streamed = fitted("blocked", FORMULA, dd.from_pandas(data, npartitions=3), **ERRORS[errors])
    assert_same(streamed, mp.fit(FORMULA, data, **ERRORS[errors]), data[::40])


@pytest.mark.parametrize("kind", ["product", "blocked"])
def test_without_a_direct_factor_the_slopes_have_errors_and_the_rest_a_reason(kind, monkeypatch, tmp_path):
    data, slopes = panel(years=70, each=20), ["Intercept", "x", "z"]
    options = {"prior": {"firm": mp.Normal(0, 0.4), "year": mp.Normal(0, 0.4)}, "dispersion": 2.5}
    exact = {errors: mp.fit(FORMULA, data, **options, **ERRORS[errors]) for errors in ERRORS}
    monkeypatch.setattr(cholesky, "MOST_DENSE", 0)
    monkeypatch.setattr(schur, "_MOST_NEIGHBOURS", -1)
    if kind == "product":
        monkeypatch.setattr("maxpost.regression.model.strategy.Strategy._explicit", lambda *_: ("product", np.inf))
        np.testing.assert_allclose(fitted(kind, FORMULA, data, **options).se, exact["model"].se, rtol=1e-5)
        monkeypatch.setattr(inverse, "_AFFORDABLE_KERNEL", 0)
    for errors in ("HC0", "crossed", "two-way", "model"):
        fit = fitted(kind, FORMULA, data, **options, **ERRORS[errors])
        np.testing.assert_allclose(fit.se[slopes[1:]], exact[errors].se[slopes[1:]], rtol=1e-5)
        np.testing.assert_allclose(fit.interval().loc[slopes[1:]], exact[errors].interval().loc[slopes[1:]], atol=3e-3)
        assert fit.se.drop(slopes).isna().all()
        assert "only 3 have a standard error" in " ".join(fit.summary().split())
    np.testing.assert_allclose(fit.predict_interval(data[:5]), exact["model"].predict_interval(data[:5]), atol=1e-4)
    np.testing.assert_allclose(fit.sample(400, seed=0).std(), exact["model"].se, rtol=0.2)
    fit.save(tmp_path / "fit.json")
    for each, rows in ((fit, inverse.MOST_SOLVES + 1), (mp.load(tmp_path / "fit.json"), 5)):
        with pytest.warns(mp.FitWarning, match="limits are NaN.*too closely tied"):
            assert each.predict_interval(data[:rows]).isna().sum().tolist() == [0, rows, rows]
    with pytest.warns(mp.FitWarning, match="cov='HC0'"):
        assert fitted(kind, FORMULA, data, **options, cov="robust").se.isna().all()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_far_more_columns_than_rows_have_errors_under_a_normal_prior(family):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(40, 9000)) * np.r_[30, 10, np.ones(8998)] + 5, rng.integers(0, 3, 40)
    options = {"dispersion": 1} if family == "gaussian" else {}
    prior = {"*": mp.Normal(0, 0.02), "x1": None}
    fit = mp.fit(X, rng.poisson(3, 40), family=family, prior=prior, weights=weights, **options)
    rows = np.column_stack([np.ones(40), X]) * np.sqrt(weights * (1 if options else fit.predict(X)))[:, None]
    precision = np.r_[0, 2500, 0, np.full(8998, 2500)]
    curvature = linalg.LinearOperator((9001, 9001), lambda v: rows.T @ (rows @ v) + precision * v)
    for place in (0, 1, 2, 500):
        column = linalg.cg(curvature, np.eye(1, 9001, place)[0], rtol=1e-12)[0]
        assert fit.se.iloc[place] == pytest.approx(np.sqrt(column[place]), rel=1e-4)
    assert fit.interval().notna().all(axis=None)
    assert fit.predict_interval(X[:3]).notna().all(axis=None)


def test_a_wide_lasso_predicts_with_intervals_or_says_why_not():
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 30_000), density=0.002, rng=rng, format="csr")
    y = X[:, :40] @ np.full(40, 8.0) + rng.normal(size=3000)
    fit = mp.fit(X, y, prior=mp.Laplace(0, 0.2), dispersion=1)
    kept = np.flatnonzero(fit.params)
    columns = np.column_stack([np.ones(3000), X[:, kept[1:] - 1].toarray()])
    covariance = np.linalg.inv(columns.T @ columns)
    np.testing.assert_allclose(fit.se.iloc[kept], np.sqrt(covariance.diagonal()), rtol=1e-6)
    reach = fit.predict_interval(X[:50]).eval("upper - estimate")
    np.testing.assert_allclose(reach, 1.959964 * np.sqrt(np.vecdot(columns @ covariance, columns))[:50], rtol=1e-5)
    assert (fit.sample(3, seed=0).iloc[:, fit.params.to_numpy() == 0] == 0).all(axis=None)
    assert "There are no limits" in fit.summary()


@pytest.mark.parametrize(
    "options", [{"cluster": "region"}, {"prior": {"firm": "auto"}, "cov": "robust"}], ids=["flat", "pooled"]
)
def test_all_but_the_dense_matrix_works_in_little_memory(options, tmp_path):
    data = panel(firms=12_000, years=70, each=4)
    tracemalloc.start()
    try:
        fit = mp.fit(FORMULA, data, **options)
        assert np.isfinite(fit.table().loc[["x", "z", "year[T.000005]"]]).all(axis=None)
        assert len(fit.summary().splitlines()) < 100  # beside pooled firms, it has room for every year
        assert fit.sample(3, seed=0).shape == (3, len(fit.names))
        fit.save(tmp_path / "fit.json")
        loaded = mp.load(tmp_path / "fit.json")
        assert loaded.predict_interval(data[:100], kind="observation").notna().all(axis=None)
        assert np.isfinite(loaded.update(data[::5]).se).all()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 12_000**2 / 5  # of a dense covariance
    assert (tmp_path / "fit.json").stat().st_size < 1000 * 12_000
    with pytest.raises(mp.InputError, match=r"dense matrix.*\.se"):
        fit.cov  # noqa: B018


def test_profiles_of_many_levels_are_exact_or_left_out_with_one_warning():
    data = panel(firms=3000, each=6)
    fit = mp.fit(FORMULA, data)
    np.testing.assert_allclose(fit.interval(method="profile"), fit.interval(method="wald"), rtol=1e-4, atol=1e-4)
    counts = mp.fit(
        "y ~ x + firm", panel("poisson", firms=3000, each=6), family="poisson", prior={"firm": mp.Normal(0, 0.5)}
    )
    with pytest.warns(mp.FitWarning, match="2,999 levels") as caught:
        limits = counts.interval(method="profile")
    assert (len(caught), limits.dropna().index.tolist()) == (1, ["Intercept", "x"])
    np.testing.assert_allclose(limits.dropna(), counts.interval(method="wald")[:2], atol=1e-3)
