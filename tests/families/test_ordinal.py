"""Ordered classes: where the order comes from, the cuts in the intercept's place, and data without an estimate."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, sparse, stats

import maxpost as mp
from maxpost.regression.model.strategy import Forced, forcing

LEVELS = ["low", "mid", "high", "top"]
CUTS = ["cut[low|mid]", "cut[mid|high]", "cut[high|top]"]
LAWS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


def ordered(codes, levels=LEVELS):
    return pd.Categorical.from_codes(codes, levels, ordered=True)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=300), rng.integers(0, 3, 300)
    code = np.digitize(x + g / 2 + rng.logistic(size=300), [-0.5, 0.7, 2])
    return pd.DataFrame({"x": x, "g": np.array(list("abc"))[g], "code": code, "y": ordered(code)})


def columns(table):
    return np.column_stack([table.x, table.g == "b", table.g == "c"])


def chances(X, values, link="logit"):
    slopes, cuts = np.split(np.asarray(values), [X.shape[1]])
    return np.diff(LAWS[link].cdf(np.r_[-np.inf, cuts, np.inf] - (X @ slopes)[:, None]))


def loss(X, code, values, link="logit"):
    return -np.log(chances(X, values, link)[np.arange(len(X)), code]).sum()


@pytest.mark.parametrize("link", LAWS)
def test_the_optimum_and_its_curvature_are_those_of_the_cumulative_law(table, link):
    fit, X = mp.fit("y ~ x + g", table, family="ordinal", link=link), columns(table)
    values = fit.params[["x", "g[T.b]", "g[T.c]", *CUTS]].to_numpy()
    assert list(fit.params.index[-3:]) == CUTS
    assert len(fit.params) == 6
    assert fit.auxiliary.empty
    assert not fit.aliased
    assert fit.loglik == pytest.approx(-loss(X, table.code, values, link))
    assert fit.aic == 12 - 2 * fit.loglik
    steps = 1e-3 * np.eye(6)
    rises = np.array([[loss(X, table.code, values + a + b, link) - loss(X, table.code, values + a - b, link)
                       - loss(X, table.code, values - a + b, link) + loss(X, table.code, values - a - b, link)
                       for a in steps] for b in steps])  # fmt: skip
    np.testing.assert_allclose(fit.cov, np.linalg.inv(rises / 4e-6), rtol=1e-4, atol=1e-7)
    assert np.abs(optimize.approx_fprime(values, lambda at: loss(X, table.code, at, link))).max() < 1e-4
    np.testing.assert_allclose(fit.predict(table), chances(X, values, link), rtol=1e-8, atol=1e-15)


def test_two_classes_are_the_binomial_model(table):
    two = table.assign(y=table.code > 1)
    for prior in (None, "jeffreys", mp.Laplace(0, 0.7)):
        fit, same = (
            mp.fit("y ~ x + g", two, family=each, prior=prior, cov="robust") for each in ("ordinal", "binomial")
        )
        np.testing.assert_allclose(np.roll(fit.params, 1) * [-1, 1, 1, 1], same.params, atol=1e-6)
        np.testing.assert_allclose(np.roll(fit.se, 1), same.se, rtol=1e-5)
        if prior is None:
            fit, same = (mp.fit("y ~ x + g", two, family=each) for each in ("ordinal", "binomial"))
            np.testing.assert_allclose(fit.predict_interval(two)[True], same.predict_interval(two), rtol=1e-7)


def test_a_class_has_the_limits_of_the_delta_method_on_its_logit(table):
    fit, X = mp.fit("y ~ x + g", table, family="ordinal"), columns(table)[:1]
    slopes = optimize.approx_fprime(fit.params.to_numpy(), lambda at: stats.logistic.ppf(chances(X, at)[0]))
    reach = stats.norm.ppf(0.975) * np.sqrt(np.einsum("ck,kl,cl->c", slopes, fit.cov, slopes))
    limits = stats.logistic.cdf(stats.logistic.ppf(chances(X, fit.params)) + np.outer([0, -1, 1], reach))
    np.testing.assert_allclose(fit.predict_interval(table[:1])[LEVELS].to_numpy().reshape(4, 3), limits.T, rtol=1e-5)


def test_every_way_to_give_the_order_gives_one_fit(table):
    expected, text = mp.fit("y ~ x", table, family="ordinal"), table.assign(y=table.y.astype(str))
    with pytest.raises(mp.InputError, match=r"which order .* as in C\(y, levels="):
        mp.fit("y ~ x", text, family="ordinal")
    with pytest.raises(mp.InputError, match="which order"):
        mp.fit("y ~ x", text.astype({"y": "category"}), family="ordinal")
    enum = pl.DataFrame({"x": table.x.to_numpy(), "y": pl.Series(list(text.y), dtype=pl.Enum(LEVELS))})
    for arguments in [
        (f"C(y, levels={LEVELS}) ~ x", text),
        ("y ~ x", enum),
        (table[["x"]], table.y),
        ("y ~ 0 + x", table),
    ]:
        pd.testing.assert_series_equal(mp.fit(*arguments, family="ordinal").params, expected.params)
    numbers = mp.fit(table.x.to_numpy(), 5 * table.code.to_numpy() - 5, family="ordinal")
    assert list(numbers.params.index[1:]) == ["cut[-5|0]", "cut[0|5]", "cut[5|10]"]
    np.testing.assert_allclose(numbers.params, expected.params)


def test_the_cuts_take_up_a_remote_column_and_an_offset(table):
    near = mp.fit("y ~ x", table, family="ordinal")
    far = mp.fit("y ~ x", table.assign(x=table.x + 1e7), family="ordinal", offset=np.full(300, 40.0))
    np.testing.assert_allclose(far.params[CUTS] - 1e7 * far.params["x"] - 40, near.params[CUTS], atol=1e-6)
    np.testing.assert_allclose([far.se["x"], far.loglik], [near.se["x"], near.loglik], rtol=1e-8)


def test_a_column_that_depends_on_the_cuts_is_aliased(table):
    with pytest.warns(mp.FitWarning, match="cannot tell"):
        fit = mp.fit("y ~ x + g + a", table.assign(a=1.0 * (table.g == "a")), family="ordinal")
    assert fit.aliased == ["a"]
    pd.testing.assert_series_equal(fit.params.dropna(), mp.fit("y ~ x + g", table, family="ordinal").params)


@pytest.mark.parametrize("law", [mp.Normal(1, 0.1), mp.Laplace(1, 0.2)])
def test_a_cut_takes_a_prior_and_the_intercept_none(table, law):
    shifted = table.assign(x=table.x + 3)
    with pytest.raises(mp.InputError, match=r"cut\[low\|mid\]"):
        mp.fit("y ~ x", shifted, family="ordinal", prior={"Intercept": law})
    fit = mp.fit("y ~ x", shifted, family="ordinal", prior={CUTS[0]: law})

    def objective(at):
        return loss(shifted[["x"]].to_numpy(), table.code, at) - law.logpdf(at[1])

    assert (
        objective(fit.params.to_numpy())
        <= optimize.minimize(objective, fit.params + 0.01, method="Nelder-Mead").fun + 1e-6
    )


@pytest.mark.parametrize("code", [0, 3])
@pytest.mark.parametrize("link", LAWS)
def test_a_level_in_an_outer_class_is_separation(table, code, link):
    table = table.assign(y=ordered(np.where(table.g == "a", code, table.code)))
    with pytest.raises(mp.NoEstimateError, match=r"'g'.* rule out classes.*prior='jeffreys' or prior='auto'") as error:
        mp.fit("y ~ x + g", table, family="ordinal", link=link)
    assert error.value.columns == ["g"]
    if link == "logit":
        for prior in ("jeffreys", "auto"):
            assert mp.fit("y ~ x + g", table, family="ordinal", prior=prior).params.abs().max() < 12


def test_a_column_that_ranks_the_classes_is_separation_and_one_that_splits_them_is_not(table):
    with pytest.raises(mp.NoEstimateError, match=r"\(separation\): 'z' can"):
        mp.fit("y ~ x + z", table.assign(z=table.code + np.linspace(0, 0.9, 300)), family="ordinal")
    with pytest.raises(mp.NoEstimateError, match=r"\(separation\): 'z' can"):
        mp.fit("y ~ x + z", table.assign(z=1.0 * (table.code > 1)), family="ordinal")
    inner = table.assign(y=ordered(np.where(table.g == "a", 1, table.code)))
    assert mp.fit("y ~ x + g", inner, family="ordinal").se.max() < 1
    far = pd.concat([table, table[table.code == 3][:1].assign(x=1e10)])
    expected = mp.fit("y ~ x", table, family="ordinal").params
    np.testing.assert_allclose(mp.fit("y ~ x", far, family="ordinal").params, expected, atol=1e-5)


def test_an_empty_class_is_left_out_with_a_note(table):
    wider = table.assign(y=table.y.cat.set_categories(["low", "never", *LEVELS[1:]]))
    with pytest.warns(mp.FitWarning, match="No row has 'y' in 'never'"):
        fit = mp.fit("y ~ x", wider, family="ordinal")
    assert fit.classes == LEVELS
    assert "never" in str(fit.summary())
    with pytest.raises(mp.NoEstimateError, match="at least two"):
        mp.fit("code ~ x", table[table.code == 1], family="ordinal")
    with pytest.raises(mp.InputError, match="limit of 200"):
        mp.fit("x ~ g", table, family="ordinal")


def test_a_class_of_one_row_keeps_its_cuts_in_order(table):
    rare = pd.concat([table[table.code != 1], table[table.code == 1][:1]])
    fit = mp.fit("y ~ x", rare, family="ordinal", prior="auto")
    assert fit.params["x"] == pytest.approx(mp.fit("y ~ x", rare, family="ordinal").params["x"], rel=0.1)
    assert (np.diff(fit.sample(200, seed=0)[CUTS]) >= 0).all()
    with pytest.raises(mp.NoEstimateError, match="never have the class 'mid'"):
        fit.update(table[table.code != 1], weights=np.full((table.code != 1).sum(), 5))


@pytest.mark.parametrize(
    "forced",
    [Forced("product"), Forced("blocked"), Forced(preconditioned=True, sample=0.4), Forced(screened=True, swept=True)],
)
@pytest.mark.parametrize("prior", [None, mp.Normal(0, 1), mp.Laplace(0, 0.7)])
def test_every_strategy_reaches_the_same_optimum(table, forced, prior):
    table = table.assign(x=table.x + 5)
    expected = mp.fit("y ~ x + g", table, family="ordinal", prior=prior)
    with forcing(forced):
        fit = mp.fit("y ~ x + g", table, family="ordinal", prior=prior)
    np.testing.assert_allclose(fit.params, expected.params, atol=2e-3)
    np.testing.assert_allclose(fit.se, expected.se, rtol=1e-3)


def test_many_levels_and_sparse_columns():
    rng = np.random.default_rng(1)
    g, x = np.arange(9000) % 450, rng.normal(50, 1, 9000)
    code = np.digitize(x - 50 + rng.logistic(size=9000), [-1, 0, 1])
    fit = mp.fit("y ~ x + C(g)", {"y": code, "x": x, "g": g}, family="ordinal")
    X = sparse.hstack([x[:, None], sparse.eye(450, format="csr")[g][:, 1:]])
    with forcing(Forced("dense")):
        same = mp.fit(X, code, family="ordinal")
    np.testing.assert_allclose(fit.params, same.params, atol=1e-3)
    np.testing.assert_allclose(fit.se, same.se, rtol=1e-4)
    with pytest.raises(mp.NoEstimateError, match=r"T\.7\]"):
        mp.fit("y ~ x + C(g)", {"y": np.where(g == 7, 3, code), "x": x, "g": g}, family="ordinal")
