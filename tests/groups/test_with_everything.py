"""Groups beside the other features: each pairing gives the fit that a plainer call gives."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import maxpost as mp
from maxpost.cli import main
from maxpost.tables.feeds import files as file_feed

RNG = np.random.default_rng(5)
LEVEL = np.repeat(np.arange(14), 8)
TABLE = pd.DataFrame({"g": LEVEL, "x": RNG.normal(size=112), "w": RNG.integers(0, 4, 112)})
TABLE["y"] = RNG.normal(0, 2, 14)[LEVEL] + (1 + RNG.normal(size=14)[LEVEL]) * TABLE.x + RNG.normal(size=112)
FORMULA = "y ~ x + (1 + x | g)"


@pytest.fixture(scope="module")
def fit():
    return mp.fit(FORMULA, TABLE)


def numbers(fit):
    group = fit.groups["g"]
    parts = fit.table(), fit.auxiliary, group.table(), [fit.loglik, fit.restricted_loglik, fit.aic, fit.bic]
    return np.concatenate([np.ravel(part) for part in parts])


def assert_same(fit, expected):
    """A search that ends 1e-6 nats short may be a thousandth of an error away."""
    np.testing.assert_allclose(numbers(fit), numbers(expected), rtol=1e-3, atol=1e-3)


def test_weights_are_counts():
    assert_same(mp.fit(FORMULA, TABLE, weights="w"), mp.fit(FORMULA, TABLE.loc[TABLE.index.repeat(TABLE.w)]))


def test_an_offset_is_taken_off_the_response(fit):
    moved = TABLE.assign(y=TABLE.y + TABLE.w)
    assert_same(found := mp.fit(FORMULA, moved, offset="w"), fit)
    np.testing.assert_allclose(found.predict(moved, groups=False), fit.predict(TABLE, groups=False) + TABLE.w)


@settings(max_examples=8)
@given(st.integers(-6, 6), st.integers(-6, 6), st.integers(0, 100))
def test_units_and_row_order_do_not_matter(fit, x_power, y_power, seed):
    x_unit, y_unit = 10.0**x_power, 10.0**y_power
    found = mp.fit(FORMULA, TABLE.assign(x=TABLE.x * x_unit, y=TABLE.y * y_unit).sample(frac=1, random_state=seed))
    units = np.array([y_unit, y_unit / x_unit])
    for name in ("sd", "effects", "effects_se"):
        np.testing.assert_allclose(getattr(found.groups["g"], name) / units, getattr(fit.groups["g"], name), atol=1e-3)
    np.testing.assert_allclose(found.table()[["df", "p"]], fit.table()[["df", "p"]], rtol=1e-3)
    assert found.loglik + 112 * np.log(y_unit) == pytest.approx(fit.loglik, abs=1e-5)


def test_a_stream_and_dask_give_the_fit_in_memory(fit, tmp_path, monkeypatch):
    import dask.dataframe as dd

    shuffled = TABLE.sample(frac=1, random_state=0)
    assert_same(mp.fit(FORMULA, dd.from_pandas(shuffled.reset_index(drop=True), npartitions=3)), fit)
    shuffled.to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.setattr(file_feed, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(file_feed, "CHUNK_BYTES", 2000)
    streamed = mp.fit(FORMULA, tmp_path / "rows.csv")
    assert streamed._refittable is None
    assert_same(streamed, fit)


def test_clusters_that_hold_the_groups_give_the_marginal_models_sandwich(fit):
    clustered, group, X = mp.fit(FORMULA, TABLE, cluster=LEVEL // 2), fit.groups["g"], np.c_[np.ones(112), TABLE.x]
    of_level = group.correlation.to_numpy() * np.outer(group.sd, group.sd)
    inverse = np.linalg.inv(X @ of_level @ X.T * (LEVEL[:, None] == LEVEL) + fit.sigma**2 * np.eye(112))
    scores = (X.T * (inverse @ (TABLE.y - X @ fit.params))).reshape(2, 7, 16).sum(axis=2)
    moves = np.linalg.solve(X.T @ inverse @ X, scores)
    np.testing.assert_allclose(clustered.cov, moves @ moves.T * 7 / 6, rtol=1e-6)
    assert np.isfinite(clustered.groups["g"].table()).all(axis=None)


def test_a_balanced_trial_clustered_by_its_groups_has_the_t_test_of_their_means():
    means = TABLE.groupby("g").y.mean()
    expected = stats.ttest_ind(means[1::2], means[::2])
    found = mp.fit("y ~ I(g % 2) + (1 | g)", TABLE, cluster="g").table().iloc[1]
    assert [found.lower, found.upper, found.df] == pytest.approx([*expected.confidence_interval(), 12], rel=1e-6)


@pytest.mark.parametrize("errors", [{"cov": "robust"}, {"cluster": np.arange(112) % 8}, {"cluster": ["g", "w"]}])
def test_every_sandwich_keeps_the_part_of_the_error_that_is_the_levels(fit, errors):
    np.testing.assert_allclose(mp.fit(FORMULA, TABLE, **errors).se, fit.se, rtol=0.3)


def test_a_prediction_can_keep_some_groupings_and_needs_only_their_columns():
    nested = mp.fit("y ~ 1 + (1 | g/I(x > 0))", TABLE)
    expected = nested.params.Intercept + nested.groups["g"].effects.Intercept[TABLE.g]
    assert nested.groups["g:I(x > 0)"].sd.Intercept > 0
    np.testing.assert_allclose(nested.predict(TABLE[["g"]], groups=["g"]), expected)
    for wrong, message in ((["h"], "no grouping 'h'"), (None, "True, False or a list")):
        with pytest.raises(mp.InputError, match=message):
            nested.predict(TABLE, groups=wrong)


def test_a_grouping_is_a_category_in_any_type(fit):
    days = pd.to_datetime("2024-01-01") + pd.to_timedelta(TABLE.g, "D")
    for column in (days, TABLE.g + 0.5, TABLE.g.map("{:02}".format).astype("category")):
        assert_same(found := mp.fit(FORMULA, other := TABLE.assign(g=column)), fit)
        np.testing.assert_allclose(found.predict(other[::9]), fit.predict(TABLE[::9]))


def test_the_command_line_fits_lists_and_predicts(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    (table := TABLE.assign(g="=" + TABLE.g.astype(str))).to_csv("rows.csv", index=False)
    expected = mp.fit(FORMULA, table, reml=False, prior={"sd(x | g)": mp.Gamma(2, 1)})
    options = "--no-reml", "--prior", "sd(x | g)=gamma(2, 1)", "--save", "fit.json"
    assert run("fit", "rows.csv", FORMULA, *options) == expected.summary() + "\n"
    levels = pd.read_csv(io.StringIO(run("groups", "fit.json", "--level", "0.9")))
    assert levels.iloc[1, :3].tolist() == ["g", "'=0", "x"]
    np.testing.assert_allclose(levels.iloc[:, 3:], expected.groups["g"].table(0.9))
    table[["x"]].to_csv("new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict", "fit.json", "new.csv", "--no-groups")))
    np.testing.assert_allclose(predicted.iloc[:, 1:], expected.predict_interval(table, groups=False))


@pytest.mark.parametrize("seed", [0, 4])
def test_a_singular_covariance_keeps_the_limits_near_the_errors(seed):
    """With 70 groups, Student's t and the allowance for the scales add only a little."""
    rng = np.random.default_rng(seed)
    g = rng.integers(0, 70, 400)
    table = {"g": g, "x": rng.uniform(0, 10, 400), "y": rng.logistic(size=400) < rng.normal(0, 0.8, 70)[g]}
    fit = mp.fit("y ~ x + (1 + x | g)", table)
    assert abs(fit.groups["g"].correlation.iloc[0, 1]) == pytest.approx(1)
    found = fit.table()
    assert ((found.upper - found.lower) / (2 * 1.96 * found.se)).max() < 1.2
    assert fit.groups["g"].effects_se["Intercept"].max() < 2


@pytest.mark.parametrize("seed", [0, 4])
def test_vast_counts_give_the_error_of_a_mean_of_known_levels(seed):
    rng = np.random.default_rng(seed)
    g = rng.integers(0, 70, 400)
    fit = mp.fit("y ~ (1 | g)", {"g": g, "y": rng.poisson(1e9 * np.exp(rng.normal(size=70))[g])}, family="poisson")
    assert fit.se["Intercept"] == pytest.approx(fit.groups["g"].sd["Intercept"] / np.sqrt(len(set(g))), rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"reml": False}, {"prior": "auto"}, {"family": "poisson"}])
def test_an_idle_grouping_beside_a_smooth_costs_one_parameter(options):
    rng = np.random.default_rng(0)
    x = np.tile(rng.random(100), 3)
    y = np.tile(rng.poisson(np.exp(2 + np.sin(12 * x[:100]))), 3)  # every group has the same rows
    table = {"x": x, "y": y, "g": np.arange(3).repeat(100)}
    plain, grouped = (mp.fit(f"y ~ s(x, k=15){term}", table, **options) for term in ("", " + (1 | g)"))
    assert grouped.aic - plain.aic == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("seed", range(4))
def test_a_weak_column_under_auto_has_about_the_limits_of_a_flat_one(family, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(300, 3)), columns=["x", "z", "v"]).assign(g=rng.integers(0, 30, 300))
    table["y"] = 1.0 * (rng.logistic(size=300) < 0.15 * table.x + rng.normal(size=30)[table.g])
    flat, auto = (mp.fit("y ~ x + z + v + (1 | g)", table, family=family, prior=each) for each in (None, "auto"))
    widths = [np.ptp(each.interval().loc["x"]) for each in (flat, auto)]
    assert widths[1] == pytest.approx(widths[0], rel=0.3)


def test_the_correlation_of_well_measured_levels_has_fishers_limits():
    rng = np.random.default_rng(0)
    g, x = np.arange(10).repeat(20), rng.normal(size=200)
    levels = rng.normal(size=(10, 2))
    fit = mp.fit("y ~ x + (x | g)", {"g": g, "x": x, "y": levels[g, 0] + levels[g, 1] * x + rng.normal(0, 0.01, 200)})
    found = fit.auxiliary.loc["cor(Intercept, x | g)", ["lower", "upper"]]
    np.testing.assert_allclose(found, stats.pearsonr(*levels.T).confidence_interval(), atol=0.04)
