import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import maxpost as mp

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(60, 4)), columns=["a", "b", "c", "y"]).assign(g=list("pqr") * 20)
FIT, PEER = mp.fit("y ~ a + b + c + g", TABLE), smf.ols("y ~ a + b + c + g", TABLE).fit()


@pytest.mark.parametrize(
    ("texts", "theirs"),
    [
        (["a"], "a = 0"),
        (["a", "b = 2*c"], "a = 0, b = 2*c"),
        (["a = b = c"], "a = b, b = c"),
        (["-(a + b)/2 == 1e-1 - c*3"], "-0.5*a - 0.5*b + 3*c = 0.1"),
        (["g"], "g[T.q] = 0, g[T.r] = 0"),
        (["g[T.q]-g[T.r]"], "g[T.q] = g[T.r]"),
        ([["`g[T.q]` = 1", " a "]], "g[T.q] = 1, a = 0"),
        (["a", "b", "a + b", "2*a"], "a = 0, b = 0"),
    ],
)
def test_texts_give_the_f_test_of_statsmodels(texts, theirs):
    found, expected = FIT.test(*texts), PEER.f_test(theirs)
    assert (found.statistic, found.p) == pytest.approx((expected.fvalue, expected.pvalue), rel=1e-9)
    assert (found.df, found.residual_df) == (expected.df_num, 54)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a*b", "not linear"),
        ("1/a = 2", "not linear"),
        ("a/0", "divides by 0"),
        ("aa = 1", "Did you mean 'a'"),
        ("g[T.z] = 1", r"Did you mean 'g\[T"),
        ("a > 0", "equality"),
        ("a, b", "of its own"),
        ("a =", "ends too soon"),
        ("", "ends too soon"),
        ("(a", "ends too soon"),
        ("2 a", "cannot stand there"),
        ("a - a", "nothing of any parameter"),
        ("1e999*a", "too large"),
        ("a = 1 = a + 1", "contradict"),
        ("print(a)", "no parameter"),
        ("(" * 60 + "a" + ")" * 60, "nested more than 50"),
        ("-" * 5000 + "a", "nested more than 50"),
        ("a+" * 50_000 + "a", "up to 100,000 characters"),
        ("a=b=" * 1500 + "a", "up to 2,000 restrictions"),
        (3, "takes texts"),
        ([], "needs a restriction"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_refusals(text, words):
    with pytest.raises(mp.InputError, match=words):
        FIT.test(text)


@given(st.lists(st.sampled_from([*"abc012.+-*/=()` e[]", "g[T.q]", "1e308"]), max_size=12).map("".join))
def test_any_text_is_a_test_or_a_named_error(text):
    try:
        found = FIT.test(text)
    except mp.InputError:
        return
    assert 0 <= found.p <= 1


@pytest.mark.parametrize(
    "options",
    [{}, {"cov": "robust"}, {"cluster": np.arange(60) % 7}, {"prior": mp.Normal(0, 1)}, {"prior": "auto"}],
)
def test_a_limit_is_where_p_is_five_percent(options):
    fit = mp.fit("I(y + a > 0) ~ a + b + c", TABLE, **options)
    for limit in fit.interval(names="b").iloc[0]:
        assert fit.test(f"b = {limit!r}").p == pytest.approx(0.05)


def test_softmax_classes_that_sum_to_zero_have_one_restriction_fewer():
    fit = mp.fit("g ~ a + b", TABLE, prior=mp.Normal(0, 1e4))
    expected = smf.mnlogit("k ~ a + b", TABLE.assign(k=np.arange(60) % 3)).fit(disp=0)
    values, cov = expected.params.loc["a"], expected.cov_params().iloc[[1, 4], [1, 4]]
    assert mp.fit("g ~ a + b", TABLE).test("a").statistic == pytest.approx(values @ np.linalg.solve(cov, values))
    assert fit.test("p:a = q:a = r:a").statistic == pytest.approx(values @ np.linalg.solve(cov, values), rel=1e-5)


def test_laws_have_walds_test_and_with_few_values_one_that_agrees_with_the_limits():
    values = np.random.default_rng(1).normal(0.2, 1, 400)
    many, few = mp.fit_distribution(values, "normal"), mp.fit_distribution(values[:6], "normal")
    square = 400 * values.mean() ** 2 / values.var() + 800 * (1 / values.std() - 1) ** 2
    found = many.test("mean", "sd = 1")
    assert (found.statistic, found.p) == pytest.approx((square, stats.chi2.sf(square, 2)))
    for limit in stats.ttest_1samp(values[:6], 0).confidence_interval():
        assert few.test(f"mean = {limit}").p == pytest.approx(0.05)
    assert few.test(f"sd = {values[:6].std() * (6 / stats.chi2.ppf(0.025, 5)) ** 0.5}").p == pytest.approx(0.05)


def test_two_readings_agree_or_not():
    fit = mp.fuse([1.0, 2.0], model=np.eye(2), noise=[0.3, 0.4])
    assert fit.test("x0 = x1").p == pytest.approx(2 * stats.norm.sf(2))
    assert repr(fit.test("x0 = x1")) == "<Wald test: chi2(1) = 4.000, p = 0.0455>"


def test_what_has_no_error_cannot_be_tested():
    with pytest.raises(mp.InputError, match="fixed"):
        mp.fit_distribution(TABLE.y, "normal", fixed={"sd": 1}).test("sd = 2")
    with pytest.warns(mp.FitWarning):
        aliased = mp.fit("y ~ a + I(2*a)", TABLE)
    with pytest.raises(mp.InputError, match="no finite estimate"):
        aliased.test(aliased.aliased)
    with pytest.raises(mp.InputError, match="cov=None"):
        mp.fit("y ~ a", TABLE, cov=None).test("a")
