"""Fitted values, residuals, deviance and R², of every family."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from families.test_every_pairing import MODELS, QUASI, fit, law_at, losses, plain, table
from hypothesis import given
from hypothesis import strategies as st
from reference import cases
from reference import table as table_of
from scipy import sparse, stats

import maxpost as mp
from maxpost.tables.feeds import files

pytestmark = pytest.mark.filterwarnings("ignore:The counts are overdispersed")

IN_R = {
    "leverage": "leverage",
    "cooks": "cooks_distance",
    "deviance": "deviance_residual",
    "pearson": "pearson_residual",
}


@pytest.mark.parametrize("case", cases("questions", "models", lambda case: {"rows", "vif"} & set(case["ask"])))
def test_reference(case):
    options = {key: case[key] for key in ("family", "link", "trials") if key in case}
    found, expect = mp.fit(case["formula"], table_of(case), **options), case["expect"]
    rows = found.diagnostics().loc[case["ask"]["rows"]]
    for ours, theirs in IN_R.items():
        np.testing.assert_allclose(rows[ours], expect[theirs], rtol=1e-6)
    if "vif" in expect:
        assert found.vif().to_dict() == pytest.approx(expect["vif"], rel=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_fitted_values_and_residuals_follow_the_fitted_law(name):
    found, data = plain(name), table(name)
    mean = law_at(name, found, data).mean()
    np.testing.assert_allclose(found.fitted, mean, rtol=1e-8)
    if name == "cox":  # an event less the hazard gathered by Breslow's steps
        y = data.y.to_numpy()
        expected = data.seen - mean * ((y <= y[:, None]) @ (data.seen / ((y >= y[:, None]) @ mean)))
    elif mean.ndim == 2:
        expected = np.eye(mean.shape[1])[data.y] - mean
    else:
        expected = (data.y - mean).where(data.seen)
    np.testing.assert_allclose(found.residuals, expected, atol=1e-8)


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"cox", "softmax", "ordinal"}))
def test_pearson_residuals_divide_by_the_laws_sd(name):
    """That is at dispersion 1, in the families whose dispersion is found after the coefficients."""
    found, data = plain(name), table(name)
    law = law_at(name, found, data)
    if name == "tweedie":
        variance = found.dispersion * law.mean() ** found.power
    elif name in ("zero=", "hurdle="):
        variance = law.rest() * (law.base.var() + law.base.mean() ** 2) - law.mean() ** 2
    else:
        variance = law.var()
    unit = found.dispersion if name in ("gaussian", "gamma", "inverse_gaussian", "tweedie") else 1
    np.testing.assert_allclose(found.diagnostics().pearson, found.residuals / np.sqrt(variance / unit), rtol=1e-6)


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"cox", "softmax", "ordinal", *QUASI}))
def test_a_quantile_residual_is_the_rows_place_in_its_law(name):
    found, data = plain(name), table(name)
    scores, law, y = found.diagnostics()["quantile"], law_at(name, found, data), data.y.to_numpy()
    assert stats.kstest(scores, "norm").pvalue > 0.05
    if hasattr(law, "cdf"):
        below = law.cdf(y - 0.5 * hasattr(law.dist, "pmf"))
        above = np.where(data.seen, law.cdf(y), 1)
        slack = 0.04 if name in ("gamma", "inverse_gaussian") else 1e-8  # the likeliest dispersion is not Pearson's
        assert ((below - slack <= stats.norm.cdf(scores)) & (stats.norm.cdf(scores) <= above + slack)).all()


@pytest.mark.parametrize("name", ["cox", "softmax", "ordinal"])
def test_quantile_residuals_of_classes_and_hazards_are_normal_and_unrelated_to_the_columns(name):
    draws = [plain(name).diagnostics(seed)["quantile"] for seed in range(9)]
    scores = draws[0]
    assert np.median([stats.kstest(each, "norm").pvalue for each in draws]) > 0.1
    assert abs(scores.corr(table(name).x)) < 0.15
    if name != "softmax":  # whose classes have no direction
        assert abs(fit(name, "y ~ z").diagnostics()["quantile"].corr(table(name).x)) > 0.2
    assert scores.equals(plain(name).diagnostics()["quantile"])
    assert not scores.equals(draws[1])


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"cox", "softmax", "ordinal", "tweedie", *QUASI}))
def test_a_deviance_residual_is_twice_the_loss_beside_the_best_mean(name):
    found, data = plain(name), table(name)[:12]
    grid = data.loc[np.tile(data.index, 6001)].assign(x=np.linspace(-1, 1, 6001).repeat(12), z=0)
    params = found.params.copy()
    params["x"], grid["x"] = 1, 3 * grid.x + 30 * grid.x**9
    if name in ("zero=", "hurdle="):
        params["zero:Intercept"] = -40
    with np.errstate(all="ignore"):
        least = np.nanmin(losses(name, found, grid, params).reshape(-1, 12), axis=0)
    least = np.where((data.y == 0) & (name in ("zero=", "hurdle=")), 0, least)
    unit = found.dispersion if name in ("gaussian", "gamma", "inverse_gaussian") else 1
    residuals = found.diagnostics().deviance
    np.testing.assert_allclose(residuals[:12] ** 2, 2 * unit * (losses(name, found, data) - least), atol=2e-3)
    assert found.deviance == pytest.approx(np.square(residuals).sum())


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"cox"}))
def test_r2_is_zero_without_columns_and_grows_with_them(name):
    assert fit(name, "y ~ 1").r2 == pytest.approx(0, abs=1e-8)
    assert 0.03 < plain(name).r2 < 0.8


def test_r2_is_the_usual_one_for_least_squares_and_mcfaddens_for_classes():
    data = table("gaussian")
    assert plain("gaussian").r2 == pytest.approx(data.y.corr(plain("gaussian").fitted) ** 2)
    assert plain("gaussian").deviance == pytest.approx(np.square(plain("gaussian").residuals).sum())
    for name in ("binomial", "softmax", "ordinal"):
        assert plain(name).r2 == pytest.approx(1 - plain(name).loglik / fit(name, "y ~ 1").loglik)
        assert plain(name).deviance == pytest.approx(-2 * plain(name).loglik)
    with_offset, alone = (fit("poisson", formula, offset="z") for formula in ("y ~ x", "y ~ 1"))
    assert with_offset.r2 == pytest.approx(1 - with_offset.deviance / alone.deviance)


@pytest.mark.parametrize("name", MODELS)
def test_a_weight_is_so_many_copies(name):
    data = table(name)[:120]
    weighted, copied = fit(name, data=data, weights="copies"), fit(name, data=data.loc[data.index.repeat(data.copies)])
    found, expected = weighted.diagnostics(), copied.diagnostics().groupby(level=0).mean()
    assert list(found.index) == list(data.index[data.copies > 0])
    exact = ["pearson", "deviance", "leverage", "cooks"]
    np.testing.assert_allclose(found[exact], expected[exact], rtol=1e-4, atol=1e-6)
    for measure in ("deviance", "r2", "loo_cross_entropy"):
        assert getattr(weighted, measure) == pytest.approx(getattr(copied, measure), rel=1e-5)
    np.testing.assert_allclose(weighted.vif(), copied.vif(), rtol=1e-5)


@given(st.sampled_from(["gaussian", "binomial", "gamma", "softmax", "weibull"]), st.floats(-8, 8), st.randoms())
def test_units_and_order_do_not_matter(name, power, random):
    data = table(name).sample(frac=1, random_state=random.getrandbits(30))
    found = fit(name, data=data.assign(x=10**power * (data.x + 100)))
    columns = ["pearson", "deviance", "leverage", "cooks", "loo"]
    expected = plain(name).diagnostics().loc[data.index, columns]
    np.testing.assert_allclose(found.diagnostics()[columns], expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(found.vif(), plain(name).vif(), rtol=1e-6)


def test_rows_keep_their_labels_or_positions(tmp_path):
    data = table("gaussian")[:30].assign(x=lambda rows: rows.x.mask(rows.index % 7 == 3))
    used = np.flatnonzero(data.x.notna() & (data.copies > 0))
    labelled = data.set_axis(pd.MultiIndex.from_product([list("abc"), range(10)], names=["site", "visit"]))
    expected = mp.fit("y ~ x", labelled, weights="copies").residuals
    pd.testing.assert_index_equal(expected.index, labelled.index[used])
    data.to_csv(tmp_path / "rows.csv", index=False)
    for rows in (pl.from_pandas(data), data.to_dict("list"), tmp_path / "rows.csv"):
        pd.testing.assert_series_equal(mp.fit("y ~ x", rows, weights="copies").residuals, expected.set_axis(used))
    whole = labelled.dropna()
    for X in (whole[["x"]], whole.x, whole[["x"]].to_numpy()):
        pd.testing.assert_series_equal(mp.fit(X, whole.y, weights=whole.copies).residuals, expected)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "softmax"])
@pytest.mark.parametrize("prior", [None, mp.Normal(0, 1), mp.Laplace(0, 0.5)], ids=["flat", "ridge", "lasso"])
def test_sparse_columns_give_the_same(name, prior):
    data = table(name)
    X = np.column_stack([data.x * (data.g < 8), data.z * (data.g > 4), data.g % 4 == 1, data.g % 4 == 2])
    dense, thin = (mp.fit(each, data.y, family=name, prior=prior) for each in (X, sparse.csr_array(X)))
    np.testing.assert_allclose(thin.diagnostics(), dense.diagnostics(), rtol=1e-4, atol=1e-6)


def test_a_result_can_be_changed_without_harm():
    found = fit("poisson")
    before, fitted, rows = found.diagnostics(), found.fitted, found.diagnostics()
    fitted[:], rows.iloc[:], rows.index.name = 0, 0, "row"
    pd.testing.assert_frame_equal(found.diagnostics(), before)
    assert found.fitted.min() > 0


def test_without_the_rows_each_question_says_so(tmp_path, monkeypatch):
    found, data = plain("poisson"), table("poisson")
    found.diagnostics()
    found.save(tmp_path / "model.json")
    data.to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr(files, "MEMORY_BYTES", 1000)
    pickled = pickle.dumps(found)
    assert len(pickled) < 20_000
    for other in (
        mp.load(tmp_path / "model.json"),
        pickle.loads(pickled),
        fit("poisson", data=tmp_path / "rows.parquet"),
    ):
        for name in ("fitted", "residuals", "loo_cross_entropy", "diagnostics"):
            with pytest.raises(mp.InputError, match=f"^{name}.* needs the rows.*evaluate"):
                getattr(other, name)()
        np.testing.assert_allclose(other.evaluate(data), found.evaluate(data), rtol=1e-4)
        np.testing.assert_allclose(other.vif(), found.vif(), rtol=1e-4)


def test_arrays_that_were_changed_after_the_fit_are_noticed():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40_000, 20)), rng.normal(size=40_000)
    found = mp.fit(X, y)
    X *= 2
    with pytest.raises(mp.InputError, match="changed in place"):
        found.diagnostics()
