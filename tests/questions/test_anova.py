import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit

import maxpost as mp


def trial(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=rows), "z": rng.normal(size=rows), "copies": rng.integers(0, 3, rows)})
    table["a"], table["b"] = rng.choice(list("pqr"), rows, p=[0.5, 0.3, 0.2]), rng.choice(list("uv"), rows)
    table["g"] = np.arange(rows) % 30
    eta = 0.6 * table.x + 0.5 * (table.a == "q") + 0.4 * (table.a == "r") * (table.b == "v")
    table["y"], table["k"] = eta + rng.normal(size=rows), rng.poisson(np.exp(eta))
    table["won"] = (rng.random(rows) < expit(eta + rng.normal(size=30)[table.g])).astype(int)
    return table


TABLE = trial()


def loaded(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    return mp.load(tmp_path / "fit.json")


def deviance(formula, table=TABLE):
    return smf.glm(formula, table, family=sm.families.Poisson()).fit(tol=1e-12).deviance


@pytest.mark.parametrize("case", reference.cases("questions", "models", lambda case: "terms" in case["ask"]))
def test_reference_terms_and_wald(case):
    fit, expect = mp.fit(case["formula"], reference.table(case), family=case["family"]), case["expect"]
    expected = pd.DataFrame(expect["terms"]).T
    np.testing.assert_allclose(fit.anova().loc[expected.index, expected.columns], expected, rtol=case["rtol"])
    found = fit.test(*case["ask"]["wald"])
    assert {name: getattr(found, name) for name in expect["wald"]} == pytest.approx(expect["wald"], rel=case["rtol"])


def test_three_way_type_two_is_that_of_statsmodels():
    found = mp.fit("y ~ a * b * x + z", TABLE).anova()
    expected = sm.stats.anova_lm(smf.ols("y ~ a * b * x + z", TABLE).fit(), typ=2).loc[found.index]
    np.testing.assert_allclose(found[["statistic", "df", "p"]], expected[["F", "df", "PR(>F)"]], rtol=1e-8)
    assert found.columns.name == "F"
    assert (found.residual_df == 300 - 13).all()


@pytest.mark.parametrize("options", [{}, {"cov": None}, {"prior": mp.Normal(0, 0.5)}, {"prior": "auto"}])
def test_a_term_is_dropped_from_the_model_without_its_relatives_and_without_the_prior(options):
    found = mp.fit("k ~ x * z + y", TABLE, family="poisson", **options).anova()
    expected = {
        "x": deviance("k ~ z + y") - deviance("k ~ x + z + y"),
        "y": deviance("k ~ x * z") - deviance("k ~ x * z + y"),
    }
    assert found.statistic[list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)
    assert found.columns.name == "likelihood ratio"


@pytest.mark.parametrize(("family", "response"), [("gaussian", "y"), ("poisson", "k")])
def test_aliased_columns_count_by_rank(family, response):
    table = TABLE[(TABLE.a != "r") | (TABLE.b != "u")].assign(region=lambda t: t.g % 3, twice=lambda t: 2 * t.x)
    table["cell"] = table.a + table.b
    formula = f"{response} ~ C(g) + C(region) + a * b + x + twice"
    with pytest.warns(mp.FitWarning, match="cannot tell"):
        fit = mp.fit(formula, table, family=family)
    found = fit.anova()
    assert found.df.to_dict() == {"C(g)": 27, "C(region)": 0, "a": 2, "b": 1, "x": 0, "twice": 0, "a:b": 1}
    pd.testing.assert_series_equal(fit.anova(method="wald").df, found.df, check_names=False)
    own = sm.families.Poisson() if family == "poisson" else None
    small, large = (smf.glm(f"{response} ~ C({each}) + cell + x", table, family=own).fit() for each in ("region", "g"))
    expected = (small.deviance - large.deviance) / (27 * large.scale if own is None else 1)
    assert found.statistic["C(g)"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ a * x", {}), ("won ~ a * x", {}), ("y ~ a * x", {"cov": "robust"}), ("y ~ a * x", {"cluster": "g"})],
)
def test_weights_are_counts_and_units_do_not_matter(formula, options):
    repeated = TABLE.loc[TABLE.index.repeat(TABLE.copies)].assign(x=lambda t: 1e6 * t.x)
    weighted = mp.fit(formula, TABLE, weights="copies", **options).anova()
    pd.testing.assert_frame_equal(weighted, mp.fit(formula, repeated, **options).anova(), rtol=1e-6)


def split_plot():
    rng = np.random.default_rng(1)
    table = pd.DataFrame([(g, "pqr"[g % 3], b) for g in range(12) for b in "uvwx"], columns=["g", "a", "b"])
    return table.assign(y=2 * rng.normal(size=12)[table.g] + rng.normal(size=48))


def test_a_split_plot_has_its_two_error_strata_also_when_loaded(tmp_path):
    table = split_plot()
    fit = mp.fit("y ~ a * b + (1 | g)", table)
    between = stats.f_oneway(*(own.groupby("g").y.mean() for _, own in table.groupby("a")))
    table["within"] = table.y - table.groupby("g").y.transform("mean")
    sums = sm.stats.anova_lm(smf.ols("within ~ a * b", table).fit()).sum_sq
    within = sums["b"] / 3 / (sums["Residual"] / 27)
    for found in (fit.anova(), loaded(fit, tmp_path).anova()):
        np.testing.assert_allclose(found.loc["a"], [between.statistic, 2, between.pvalue, 9], rtol=1e-4)
        np.testing.assert_allclose(found.loc["b"], [within, 3, stats.f.sf(within, 3, 27), 27], rtol=1e-4)


def test_clusters_that_are_alike_give_hotellings_test():
    table = split_plot()
    changes = table.pivot(index="g", columns="b", values="y").diff(axis=1).iloc[:, 1:]
    square = 12 * changes.mean() @ np.linalg.solve(changes.cov(), changes.mean())
    found = mp.fit("y ~ b", table, cluster="g").anova().loc["b"]
    np.testing.assert_allclose(found, [square / 3, 3, stats.f.sf(square * 9 / 33, 3, 9), 9], rtol=1e-8)


def test_a_term_with_more_columns_than_clusters_has_no_test_and_the_others_have():
    fit = mp.fit("y ~ x + C(g)", TABLE, cluster=np.arange(300) // 30)
    with pytest.warns(mp.FitWarning, match=r"no test of 'C\(g\)'.*too few clusters"):
        found = fit.anova()
    assert np.isnan(found.p["C(g)"])
    assert found.p["x"] == pytest.approx(fit.table().p["x"])


def test_groups_in_another_family_have_the_ratio_of_marginal_likelihoods():
    full, smaller = (mp.fit(f"won ~ {terms} + (1 | g)", TABLE) for terms in ("x + a", "x"))
    assert full.anova("a").statistic["a"] == pytest.approx(2 * (full.loglik - smaller.loglik), abs=1e-5)


def test_a_pooled_category_is_tested_as_a_plain_one_and_is_noise_to_the_others():
    table = split_plot()
    found = mp.fit("y ~ a + C(g)", table, prior={"C(g)": "auto"}).anova()
    np.testing.assert_allclose(found.loc["a"], mp.fit("y ~ a + (1 | g)", table).anova().loc["a"], rtol=1e-4)
    small, large = (smf.ols(formula, table).fit() for formula in ("y ~ a", "y ~ C(g)"))
    assert found.p["C(g)"] == pytest.approx(large.compare_f_test(small)[1])


def test_a_smooth_has_its_own_test():
    fit = mp.fit("won ~ s(x) + a + z", TABLE)
    found = fit.anova()
    assert found.loc["s(x)", ["df", "p"]].tolist() == fit.smooths.loc["s(x)"].tolist()
    assert found.p["z"] == pytest.approx(fit.table().p["z"])
    assert np.isfinite(found).all(axis=None)


def test_each_part_has_its_terms():
    full = mp.fit("k ~ x + a", TABLE, family="poisson", hurdle="~ x + a")
    small, large = (smf.logit(f"I(1 * (k == 0)) ~ {terms}", TABLE).fit(disp=0) for terms in ("x", "x + a"))
    assert full.anova().loc["zero:a", ["statistic", "df"]].tolist() == pytest.approx([2 * (large.llf - small.llf), 2])


@pytest.mark.parametrize("prior", [mp.Normal(0, 2.5), "jeffreys"])
def test_separated_data_have_a_test_where_walds_sees_nothing(prior):
    table = pd.DataFrame({"arm": ["a"] * 30 + ["b"] * 30, "y": [0] * 30 + [0, 1] * 15})
    counts = np.array([[30, 0], [15, 15]]) + 0.5 * (prior == "jeffreys")  # Firth's adds a half to each cell
    expected = stats.chi2_contingency(counts, correction=False, lambda_=0).statistic
    assert mp.fit("y ~ arm", table, prior=prior).anova().statistic["arm"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("how", ["loaded", "pickled", "streamed"])
def test_without_rows_a_linear_model_has_its_f_and_another_says_what_to_do(how, tmp_path):
    def rowless(formula):
        if how == "streamed":
            return mp.fit(formula, dd.from_pandas(TABLE, 2))
        fit = mp.fit(formula, TABLE)
        return loaded(fit, tmp_path) if how == "loaded" else pickle.loads(pickle.dumps(fit))

    pd.testing.assert_frame_equal(rowless("y ~ a * x").anova(), mp.fit("y ~ a * x", TABLE).anova(), rtol=1e-6)
    with pytest.raises(mp.InputError, match="method='wald'"):
        (fit := rowless("won ~ a + x")).anova()
    expected = smf.logit("won ~ a + x", TABLE).fit(disp=0).wald_test_terms(scalar=True).table
    np.testing.assert_allclose(fit.anova(method="wald").statistic, expected.statistic[["a", "x"]], rtol=1e-3)


def test_an_update_tests_all_the_rows():
    updated = mp.fit("y ~ a + x", TABLE[:150], dispersion=1).update(TABLE[150:])
    np.testing.assert_allclose(updated.anova(), mp.fit("y ~ a + x", TABLE, dispersion=1).anova(), rtol=1e-7)


def test_many_rows_and_many_levels_take_other_routes_to_the_same_tests():
    table = trial(40_000).assign(firm=lambda t: t.index % 500)
    X, found = table[["x", "z"]].to_numpy(), mp.fit("k ~ x + z", table, family="poisson").anova()
    assert found.statistic["x"] == pytest.approx(deviance("k ~ z", table) - deviance("k ~ x + z", table), abs=2e-6)
    np.testing.assert_allclose(mp.fit(X, table.k, family="poisson").anova(), found, atol=4e-6)
    expected = stats.f_oneway(*(own for _, own in table.groupby("firm").y))
    np.testing.assert_allclose(mp.fit("y ~ C(firm)", table).anova().iloc[0, [0, 2]], expected, rtol=1e-6)


def test_refusals():
    fit = mp.fit("y ~ a + x", TABLE)
    assert list(fit.anova(["x"]).index) == ["x"]
    for ask, words in [
        (lambda: fit.anova("xx"), "Did you mean 'x'"),
        (lambda: fit.anova(method="score"), "no method"),
        (mp.fit("y ~ 1", TABLE).anova, "no term"),
        (mp.fit(np.eye(4, 9), [1.0, 2, 4, 3], prior=mp.Normal(0, 9)).anova, "data alone"),
        (mp.fit("y ~ x + (1 | g)", TABLE, cov=None).anova, "cov='model'"),
    ]:
        with pytest.raises(mp.InputError, match=words):
            ask()
