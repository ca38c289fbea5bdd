import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import maxpost as mp

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(400, 3)), columns=["x", "z", "w"]).assign(g=np.arange(400) % 40)
TABLE["y"] = 0.1 * TABLE.z + 0.35 * rng.normal(size=40)[TABLE.g] * (1 + TABLE.x) + rng.standard_t(12, 400)
TABLE["k"], TABLE["time"] = rng.poisson(2, 400) * (rng.random(400) > 0.05), np.exp(0.8 * TABLE.y)
TABLE["visits"], TABLE["heavy"] = rng.negative_binomial(12, 6 / 7, 400), rng.standard_t(7, 400)


def fitted(formula, options=(), table=TABLE):
    return mp.fit(formula, table, **dict(options))


def tested(smaller, larger):
    found = mp.compare({"smaller": smaller, "larger": larger}).p
    assert np.isnan(found["smaller"])
    return found["larger"]


tested.__test__ = False
POISSON = {"family": "poisson"}


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.parametrize(
    ("smaller", "larger", "shares"),
    [
        (("k ~ x", POISSON), ("k ~ x * z", POISSON), {2: 1}),
        (("visits ~ x", POISSON), ("visits ~ x", {"family": "negative_binomial"}), {1: 0.5}),
        (("k ~ x", POISSON), ("k ~ x + z", POISSON | {"zero": "~ 1"}), {1: 0.5, 2: 0.5}),
        (("heavy ~ x",), ("heavy ~ x", {"family": "student_t"}), {1: 0.5}),
        (("y ~ x",), ("y ~ x", {"scale": "~ x + z"}), {2: 1}),
        (("y ~ x", {"dispersion": 1.1}), ("y ~ x",), {1: 1}),
        (("time ~ x", {"family": "exponential"}), ("time ~ x", {"family": "weibull"}), {1: 1}),
        (("time ~ x", {"family": "cox"}), ("time ~ x + z", {"family": "cox"}), {1: 1}),
        (("y ~ x",), ("y ~ x + (1 | g)",), {1: 0.5}),
        (("y ~ x + (1 | g)",), ("y ~ x + z + (1 | g)",), {1: 1}),
        (("y ~ x + (1 | g)",), ("y ~ x + (x | g)",), {1: 0.5, 2: 0.5}),
        (("y ~ x + (x || g)",), ("y ~ x + (x | g)",), {1: 1}),
    ],
)
def test_nested_fits_have_their_law_also_when_loaded(smaller, larger, shares, tmp_path):
    fits = [fitted(*smaller), fitted(*larger)]
    statistic = 2 * (fits[1].loglik - fits[0].loglik)
    expected = sum(share * stats.chi2.sf(statistic, df) for df, share in shares.items())
    assert tested(*fits) == pytest.approx(expected, rel=1e-9)
    for number, fit in enumerate(fits):
        fit.save(tmp_path / f"{number}.json")
    assert tested(mp.load(tmp_path / "0.json"), mp.load(tmp_path / "1.json")) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [
        (("y ~ x",), ("y ~ z + w",)),
        (("y ~ x", {}, TABLE.assign(x=TABLE.w)), ("y ~ x + z",)),
        (("y ~ x",), ("y ~ 0 + x + z + w",)),
        (("y ~ x", {"offset": "w"}), ("y ~ x + z",)),
        (("y ~ x", {"precision": "time"}), ("y ~ x + z",)),
        (("y ~ x", {"dispersion": 1}), ("y ~ x + z", {"dispersion": 2})),
        (("y ~ x",), ("y ~ x + z", {"prior": mp.Normal(0, 10)})),
        (("y ~ x", {"cluster": "g"}), ("y ~ x + z", {"cluster": "g"})),
        (("y ~ x",), ("y ~ z + s(x)",)),
        (("y ~ (1 | g)",), ("y ~ C(g)",)),
        (("time ~ x", {"family": "lognormal"}), ("time ~ x + z", {"family": "weibull"})),
        (("k ~ x", POISSON), ("k ~ x", POISSON | {"hurdle": "~ 1"})),
        (("I(y > 0) ~ x",), ("I(y > 0) ~ x + z", {"link": "probit"})),
        (("I(y > 0) ~ x", {"prior": "jeffreys"}), ("I(y > 0) ~ x + z", {"prior": "jeffreys"})),
    ],
)
def test_others_have_none(smaller, larger):
    assert np.isnan(tested(fitted(*smaller), fitted(*larger)))


@pytest.mark.parametrize(
    ("smaller", "larger", "df"),
    [
        (("y ~ x",), ("y ~ poly(x, 3)",), 2),
        (("y ~ I(x + z)",), ("y ~ x + z",), 1),
        (("y ~ g",), ("y ~ C(g)",), 38),
        (("y ~ x", {"offset": "I(0.1 * z)"}), ("y ~ x + z",), 1),
        (("y ~ x", {}, TABLE[::-1]), ("y ~ x + z",), 1),
    ],
)
def test_nesting_is_found_where_names_do_not_show_it(smaller, larger, df):
    fits = fitted(*smaller), fitted(*larger)
    exact = stats.f.sf(
        np.expm1(2 * (fits[1].loglik - fits[0].loglik) / 400) * fits[1].residual_df / df, df, fits[1].residual_df
    )
    assert tested(*fits) == pytest.approx(exact, rel=0.1)


def test_arrays_are_nested_by_their_numbers_and_in_either_order():
    X = TABLE[["x", "z", "w"]].to_numpy()
    fits = {"all": mp.fit(X, TABLE.y), "last": mp.fit(X[:, 2:], TABLE.y), "first two": mp.fit(X[:, :2], TABLE.y)}
    assert mp.compare(fits).p.notna().to_dict() == {"all": True, "last": False, "first two": False}


def test_with_few_rows_p_is_that_of_the_exact_test():
    smaller, larger = (smf.ols(formula, TABLE[:12]).fit() for formula in ("y ~ x", "y ~ x + z + w"))
    found = tested(fitted("y ~ x", table=TABLE[:12]), fitted("y ~ x + z + w", table=TABLE[:12]))
    assert found == pytest.approx(larger.compare_f_test(smaller)[1], rel=1e-6)  # for two, Bartlett's factor is exact


def test_a_scale_of_zero_has_a_p_of_one():
    table = TABLE.assign(y=TABLE.y - TABLE.groupby("g").y.transform("mean"))
    assert tested(fitted("y ~ 1", table=table), fitted("y ~ (1 | g)", table=table)) == 1


def test_the_user_may_vouch_for_two_curves():
    line = mp.fuse(TABLE.y, model=lambda a: a * TABLE.z, start={"a": 0}, noise=1.3)
    bent = mp.fuse(TABLE.y, model=lambda a, b: a * TABLE.z + b * TABLE.z**2, start={"a": 0, "b": 0}, noise=1.3)
    assert np.isnan(tested(line, bent))
    found = mp.compare({"line": line, "bent": bent}, nested=True).p["bent"]
    assert found == pytest.approx(stats.chi2.sf(line.chi2 - bent.chi2, 1))
    with pytest.raises(mp.InputError, match="smaller first"):
        mp.compare({"bent": bent, "line": line}, nested=True)
