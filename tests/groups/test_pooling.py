"""Categories under "auto", priors on scales, and groupings that cannot be estimated."""

import numpy as np
import pandas as pd
import pytest

import maxpost as mp

RNG = np.random.default_rng(3)
LEVEL = np.repeat(np.arange(15), 6)
TABLE = pd.DataFrame({"id": 300 + LEVEL, "g": [f"g{each:02}" for each in LEVEL], "x": RNG.normal(size=90)})
ETA = 0.5 * TABLE.x + RNG.normal(0, 1.2, 15)[LEVEL]
TABLE = TABLE.assign(
    gaussian=ETA + RNG.normal(size=90),
    binomial=1 * (ETA + RNG.logistic(size=90) > 0),
    poisson=RNG.poisson(np.exp(ETA)),
    row=np.arange(90),
)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_pooled_category_is_a_grouped_term_whose_levels_are_parameters(family, tmp_path):
    grouped = mp.fit(f"{family} ~ x + (1 | g)", TABLE, family=family)
    pooled = mp.fit(f"{family} ~ x + g", TABLE, family=family, prior={"g": "auto"})
    pooled.save(tmp_path / "pooled.json")
    again = mp.fit(f"{family} ~ x + g", TABLE, family=family, prior=mp.load(tmp_path / "pooled.json").prior)
    for fit in (pooled, again):
        np.testing.assert_allclose(fit.params, [*grouped.params, *grouped.groups["g"].effects.Intercept], atol=1e-5)
        np.testing.assert_allclose(fit.groups["g"].sd, grouped.groups["g"].sd, rtol=1e-5)
    assert pooled.prior["g"].sd == pytest.approx(grouped.groups["g"].sd.Intercept, rel=1e-5)
    assert (pooled.loglik, pooled.aic) == pytest.approx((grouped.loglik, grouped.aic), abs=1e-5)
    pd.testing.assert_frame_equal(pooled.table()[:2], grouped.table(), rtol=1e-4)
    assert pooled.table().p[2:].isna().all()
    assert "g[g03]" not in pooled.summary()


@pytest.mark.parametrize(("terms", "prior"), [("(1 | g)", None), ("C(g)", {"g": "auto"})])
def test_an_update_integrates_its_new_levels_out(terms, prior):
    """At their modes, these levels would move the slope by over an error."""
    rng, level = np.random.default_rng(0), np.repeat(np.arange(500), 3)
    table = pd.DataFrame({"g": level, "x": rng.normal(size=1500)})
    table["y"] = table.x - 1 + rng.normal(0, 2.5, 500)[level] + rng.logistic(size=1500) > 0
    first = mp.fit(f"y ~ x + {terms}", table[:600], prior=prior)
    [group] = first.groups.values()
    whole = mp.fit("y ~ x + (1 | g)", table, prior={"g": mp.Normal(0, group.sd.Intercept)})
    for later in (first.update(table[600:]), mp.fit(f"y ~ x + {terms}", table[600:], prior=first)):
        assert (abs(later.params[:2] - whole.params) < 0.2 * whole.se).all()
        assert next(iter(later.groups.values())).sd.Intercept == group.sd.Intercept
        assert np.isfinite(later.prior_effect().mle.x)


def test_a_pooled_product_of_categories_is_a_grouping_by_both():
    table = TABLE.assign(pair=(TABLE.row // 3).astype(str))  # of the 450 combinations, 30 have rows
    table["poisson"] *= 1 + 2 * (TABLE.row // 3 % 2)
    grouped = mp.fit("poisson ~ x + (1 | g/pair)", table, family="negative_binomial")
    pooled = mp.fit("poisson ~ x + g/pair", table, family="negative_binomial", prior={"g": "auto", "g:pair": "auto"})
    assert (pooled.loglik, pooled.aic) == pytest.approx((grouped.loglik, grouped.aic), abs=1e-5)
    expected, found = grouped.groups["g:pair"].effects, pooled.groups["g:pair"].effects
    assert expected.std().Intercept > 0.01
    np.testing.assert_allclose(found.loc[expected.index], expected, atol=1e-3)
    assert found.Intercept["g03:7"] == pooled.params["g[g03]:pair[7]"]


def test_whole_numbers_that_are_pooled_by_name_are_levels():
    fit, expected = mp.fit("gaussian ~ x + id", TABLE, prior={"id": "auto"}), mp.fit("gaussian ~ x + (1 | id)", TABLE)
    np.testing.assert_allclose(fit.predict(TABLE), expected.predict(TABLE), atol=1e-5)
    assert "I(id)" in fit.summary()
    assert mp.fit("gaussian ~ x + id", TABLE, prior=fit.prior).names == fit.names
    assert len(mp.fit("gaussian ~ x + I(id)", TABLE, prior={"I(id)": "auto"}).params) == 3
    assert len(mp.fit("gaussian ~ x + id", TABLE, prior="auto").params) == 3
    with pytest.warns(mp.FitWarning, match=r"\(1 \| id\)"):
        assert len(mp.fit("gaussian ~ x + id", TABLE, prior={"id": "auto", "x": "auto"}).params) == 3


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("gaussian ~ x + (1 | row)", {}),
        ("binomial ~ x + (1 + x | row)", {}),
        ("gaussian ~ x + C(row)", {"prior": "auto"}),
        ("exp(gaussian) ~ x + (1 | row)", {"family": "lognormal"}),
        ("C(poisson) ~ x + (1 | row)", {"family": "ordinal"}),
    ],
)
def test_one_row_a_level_is_refused_where_nothing_shows_its_spread(formula, options):
    with pytest.raises(mp.InputError, match="a level for each of the 90 rows"):
        mp.fit(formula, TABLE, **options)


def test_one_row_a_level_is_fitted_beside_known_noise_or_counts():
    fit = mp.fit("gaussian ~ 1 + (1 | row)", TABLE, precision=2, dispersion=1)
    assert fit.groups["row"].sd.Intercept ** 2 == pytest.approx(TABLE.gaussian.var() - 1 / 2, rel=1e-5)
    assert 0.7 < mp.fit("poisson ~ x + (1 | row)", TABLE, family="poisson").groups["row"].sd.Intercept < 1.7


@pytest.mark.parametrize("terms", ["g + (1 | g)", "(1 | g) + (1 | id)", "(1 + I(row % 2) | I(row // 2))"])
def test_scales_that_the_data_cannot_tell_are_not_passed_off_as_estimates(terms):
    with pytest.warns(mp.FitWarning, match="do not determine 'sd"):
        fit = mp.fit(f"gaussian ~ {terms}", TABLE)
    assert "do not determine" in fit.summary()
    assert "singular" not in fit.summary()


def test_a_stated_sd_is_held_and_not_counted():
    fit = mp.fit("gaussian ~ 1 + (1 | g)", TABLE, prior={"g": mp.Normal(0, 2)}, dispersion=1)
    means = TABLE.groupby("g").gaussian.mean()
    np.testing.assert_allclose(fit.groups["g"].effects.Intercept, (means - means.mean()) * 4 / (4 + 1 / 6))
    assert (fit.groups["g"].sd.Intercept, fit.aic) == pytest.approx((2, 2 - 2 * fit.loglik))


def test_a_prior_on_a_scale_is_named_in_any_spacing_and_leaves_the_tests():
    fit = mp.fit("gaussian ~ x + (x || g)", TABLE, prior={"sd(x|g)": "gamma(400, 200)"})
    assert fit.groups["g"].sd.x == pytest.approx(2, rel=0.05)
    assert fit.table().p.notna().all()


def test_only_terms_without_a_prior_are_tested():
    table = mp.fit("gaussian ~ x + (1 | g)", TABLE, prior={"x": mp.Normal(0, 0.3)}).table()
    assert table.p.isna().tolist() == [False, True]
    np.testing.assert_allclose(table.mle, mp.fit("gaussian ~ x + (1 | g)", TABLE).params, atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "prior", "message"),
    [
        ("(1 | g)", {"sd(h)": mp.Gamma(2, 1)}, r"sd\(g\)"),
        ("(1 | g)", {"sd(g)": mp.Poisson(2)}, "continuous law"),
        ("(1 | g)", {"sd(g)": "jeffreys"}, "continuous law"),
        ("(1 | g)", {"g": mp.Laplace(0, 1)}, r"C\(g\)"),
        ("(x | g)", {"g": mp.Normal(0, 1)}, r"sd\(g\)"),
        ("(1 | g)", {"g": mp.Normal(0, 1), "sd(g)": mp.Gamma(2, 1)}, "does not learn"),
        ("(1 | g)", "jeffreys", "Jeffreys"),
        ("(1 | I(x > 9))", None, "one level"),
    ],
)
def test_a_prior_or_a_grouping_that_cannot_be_used_is_explained(formula, prior, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit(f"gaussian ~ x + {formula}", TABLE, prior=prior)


def test_a_path_has_no_groups():
    with pytest.raises(mp.InputError, match="grouped term"):
        mp.path("gaussian ~ x + (1 | g)", TABLE)
