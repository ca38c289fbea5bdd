"""Smooths with every family and option, and what a result says of them."""

import pickle
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.special import expit
from scipy.stats import t as student

import maxpost as mp
from maxpost.estimate.pictures import sections
from maxpost.regression.smooths import fitting
from maxpost.tables.files import storage

ROWS = 500


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(ROWS), "z": rng.random(ROWS), "g": rng.choice(["a", "b"], ROWS)})
    table["unit"], table["seen"] = rng.integers(0, 25, ROWS), rng.random(ROWS) < 0.8
    return table.assign(y=np.sin(6 * table.x) + table.z + rng.normal(0, 0.3, ROWS))


@pytest.fixture(scope="module")
def fit(table):
    return mp.fit("y ~ s(x, by=g) + g + te(z, unit)", table)


def assert_follows(fit, term, function):
    """The truth, less its mean over uniform rows, lies in the band but for a few places; and the band is narrow."""
    curve = fit.curve(term)
    truth = function(curve.index.to_numpy()) - function(np.linspace(0, 1, 999)).mean()
    truth += np.mean(curve.estimate - truth)
    assert np.mean((curve.lower < truth) & (truth < curve.upper)) > 0.75
    assert np.median(curve.upper - curve.lower) < 0.5 * np.ptp(truth)
    assert fit.smooths.p[term] < 1e-4


def wave(x):
    return np.sin(6 * x)


DRAWS = {
    "binomial": lambda rng, eta: rng.random(ROWS) < expit(eta),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "quasipoisson": lambda rng, eta: 2 * rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, ROWS)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta)),
    "inverse_gaussian": lambda rng, eta: rng.wald(np.exp(eta), 10),
    "tweedie": lambda rng, eta: rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
    "beta": lambda rng, eta: rng.beta(10 * expit(eta), 10 * expit(-eta)),
    "student_t": lambda rng, eta: eta + rng.standard_t(3, ROWS),
    "ordinal": lambda rng, eta: np.digitize(eta + rng.logistic(size=ROWS), [-1, 0, 1]),
    "weibull": lambda rng, eta: np.exp(eta) * rng.weibull(2, ROWS),
    "cox": lambda rng, eta: rng.exponential(np.exp(-eta)),
}


@pytest.mark.parametrize("family", DRAWS)
def test_every_family_finds_the_curve(family, table):
    y = DRAWS[family](np.random.default_rng(1), wave(table.x.to_numpy()))
    options = {"event": "seen"} if family in ("weibull", "cox") else {}
    assert_follows(mp.fit("y ~ s(x) + z", table.assign(y=y), family=family, **options), "s(x)", wave)


def test_a_softmax_has_a_curve_for_each_class(table):
    rng, x = np.random.default_rng(1), table.x.to_numpy()
    y = np.array(list("pqr"))[(np.outer(wave(x), [-1, 0, 1]) + rng.gumbel(size=(ROWS, 3))).argmax(axis=1)]
    curves = mp.fit("y ~ s(x)", table.assign(y=y)).curve("s(x)").estimate.unstack("class")
    np.testing.assert_allclose(curves.sum(axis=1), 0, atol=1e-9)
    assert np.abs(curves["r"] - curves["p"] - 2 * wave(curves.index.to_numpy())).mean() < 0.4


def test_further_formulas_take_smooths(table):
    rng = np.random.default_rng(1)
    y = table.z + np.exp(wave(table.x)) * rng.normal(size=ROWS)
    assert_follows(mp.fit("y ~ z", table.assign(y=y), scale="~ s(x)"), "scale:s(x)", wave)
    y = rng.poisson(8, ROWS) * (rng.random(ROWS) > expit(2 * wave(table.x)))
    for option in ("zero", "hurdle"):
        fit = mp.fit("y ~ s(z)", table.assign(y=y), family="poisson", **{option: "~ s(x)"})
        assert_follows(fit, "zero:s(x)", lambda x: 2 * wave(x))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_beside_groups(family, table):
    rng = np.random.default_rng(1)
    eta = wave(table.x) + rng.normal(0, 0.7, 25)[table.unit]
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    fit = mp.fit("y ~ s(x) + (1 | unit)", table.assign(y=y), family=family)
    assert_follows(fit, "s(x)", wave)
    assert 0.4 < fit.groups["unit"].sd.iloc[0] < 1.1


@pytest.mark.parametrize(
    "options",
    [
        {"prior": mp.Normal(0, 1)},
        {"prior": mp.Laplace(0, 1)},
        {"prior": "auto"},
        {"prior": {"g": "auto"}},
        {"cov": "robust"},
        {"cluster": "unit"},
    ],
    ids=str,
)
def test_beside_priors_and_sandwiches(options, table):
    assert_follows(mp.fit("y ~ s(x) + z + g", table, **options), "s(x)", wave)


def test_the_estimate_without_a_stated_prior_keeps_the_smooths_own(table):
    stated, plain = (mp.fit("y ~ s(x) + z", table, prior=prior) for prior in (mp.Normal(0, 1), None))
    np.testing.assert_allclose(stated.prior_effect().mle, plain.params, atol=1e-5)


@pytest.mark.parametrize(
    ("terms", "options"),
    [("s(x) + s(z) + te(x, z)", {"family": "beta"}), ("s(x, k=5) + s(z, k=5)", {"family": "student_t", "df": 4})],
)
def test_few_rows_leave_a_family_its_noise(terms, options, table):
    few = table[:40].assign(y=expit(table.y[:40]))
    fit = mp.fit(f"y ~ {terms}", few, **options)
    assert 0.02 < np.std(few.y - fit.predict(few)) < 0.1


def test_an_offset_is_taken_from_the_response(table):
    offset, plain = mp.fit("y ~ s(x)", table, offset="z"), mp.fit("I(y - z) ~ s(x)", table)
    np.testing.assert_allclose(offset.curve("s(x)"), plain.curve("s(x)"), atol=1e-5)


def test_two_values_give_the_t_test(table):
    few = table[:30].assign(x=1.0 * (table.x[:30] > 0.5), y=table.z[:30])
    line = mp.fit("y ~ x", few)
    expected = 2 * student.sf(abs(line.params["x"] / line.se["x"]), 28)
    assert mp.fit("y ~ s(x)", few).smooths.p["s(x)"] == pytest.approx(expected, abs=0.015)  # of 10,000 draws


def test_a_curve_that_separates_the_outcomes_is_significant(table):
    fit = mp.fit("y ~ s(x)", table.assign(y=np.abs(table.x - 0.5) < 0.2))
    assert fit.smooths.p["s(x)"] < 1e-10
    assert "separation" in str(fit)


def test_a_line_that_separates_them_needs_a_prior(table):
    table = table.assign(y=table.x > 0.5)
    with pytest.raises(mp.NoEstimateError, match="prior='auto'") as raised:
        mp.fit("y ~ s(x)", table)
    assert "jeffreys" not in str(raised.value)
    assert np.mean((mp.fit("y ~ s(x)", table, prior="auto").predict(table) > 0.5) == table.y) > 0.99


def test_many_curves_on_few_rows_predict_better_than_lines():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2150, 15))).add_prefix("x")
    table["y"] = rng.random(2150) < expit(2 * table.x0**2 - 2 + 2 * table.x1)
    curved, straight = (mp.fit(f"y ~ {terms}", table[:150], prior="auto") for terms in ("s(.)", "."))
    assert curved.score(table[150:]) < 0.8 * straight.score(table[150:])


@pytest.mark.parametrize(("columns", "prior"), [(60, "auto"), (25, None)])
def test_nearly_as_many_curves_as_rows_leave_the_noise(columns, prior):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(50, columns))).add_prefix("x")
    fit = mp.fit("y ~ s(.)", table.assign(y=table.x0**2 + rng.normal(0, 0.7, 50)), prior=prior)
    assert 0.35 < fit.sigma < 1.1
    assert fit.smooths.edf.idxmax() == "s(x0)"


def test_a_model_of_smooths_alone_has_no_picture_of_estimates(table):
    fit = mp.fit("y ~ 0 + s(x)", table)
    assert "s(x)" in str(fit)
    assert sections(fit)[0].heading == "Smooths"


def test_a_path_takes_no_smooth(table):
    with pytest.raises(mp.InputError, match="smooth"):
        mp.path("y ~ s(x) + z", table, prior="laplace")


def test_compare_counts_the_effective_parameters(table):
    fits = {terms: mp.fit(f"y ~ {terms}", table) for terms in ("x + z", "s(x)", "s(x) + z")}
    ranked = mp.compare(fits)
    assert list(ranked.index) == ["s(x) + z", "s(x)", "x + z"]
    assert ranked.effective_parameters.iloc[0] == pytest.approx(fits["s(x) + z"].smooths.edf.sum() + 3)


def test_the_summary_has_a_line_for_each_curve_and_none_for_a_function(fit):
    assert list(fit.params.index) == list(fit.table().index) == ["Intercept", "g[T.b]"]
    lines = [line for line in str(fit).splitlines() if line.startswith(("s(", "te("))]
    assert len(lines) == len(fit.smooths) == 3
    assert all(f"{edf:.2f}" in line for edf, line in zip(fit.smooths.edf, lines, strict=True))
    assert mp.fit([1, 2, 3], [1, 3, 2]).smooths.shape == (0, 2)


def test_a_curve_is_what_its_term_adds_to_a_prediction(fit):
    curve = fit.curve("s(x,by=g)").loc["b"]
    predicted = fit.predict({"x": curve.index, "g": "b", "z": 0.5, "unit": 3})
    assert np.ptp(predicted - curve.estimate) < 1e-9
    surface = fit.curve("te(z, unit)").reset_index()
    assert np.ptp(fit.predict(surface.assign(x=0.5, g="a")) - surface.estimate) < 1e-9
    with pytest.raises(mp.InputError, match=r"te\(z, unit\)"):
        fit.curve("s(z)")


def test_the_pictures_show_each_curve_with_its_band(fit):
    [smooths] = (section for section in sections(fit) if section.heading == "Smooths")
    titles = ["te(z, unit)", "Its 95% band, to each side", "s(x, by=g)"]
    assert sorted(panel.title for panel in smooths.panels) == sorted(titles)
    [curves] = (panel.layers for panel in smooths.panels if panel.title == titles[-1])
    assert [each.label for each in curves] == ["a", "b"]
    np.testing.assert_array_equal(curves[1].upper, fit.curve("s(x, by=g)").upper["b"])
    pyplot.close(fit.plot())


def test_a_saved_model_keeps_its_smooths(fit, table, tmp_path):
    fit.save(tmp_path / "fit.json")
    for loaded in (mp.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert str(loaded) == str(fit)
        pd.testing.assert_frame_equal(loaded.smooths, fit.smooths)
        pd.testing.assert_frame_equal(loaded.predict_interval(table * 1), fit.predict_interval(table))


def test_an_update_keeps_the_knots_and_the_strength(table):
    first = mp.fit("y ~ s(x)", table[:400])
    both, whole = first.update(table[400:]), mp.fit("y ~ s(x)", table)
    np.testing.assert_allclose(both.predict(table), whole.predict(table), atol=0.03)
    assert first.smooths.edf["s(x)"] < both.smooths.edf["s(x)"] < first.smooths.edf["s(x)"] + 1
    with pytest.raises(mp.InputError, match=r"learns its knots.*update"):
        mp.fit("y ~ s(x)", table[400:], prior=first)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_files_and_dask_give_the_fit_in_memory(family, table, tmp_path, monkeypatch):
    """With a basis that must grow."""
    table = table.assign(y=table.y + 2 * np.sin(40 * table.x)).sort_values("x")
    table["y"] = table.y if family == "gaussian" else 1 * (table.y > table.unit / 4 - 3)
    table.to_csv(tmp_path / "rows.csv", index=False)
    expected = mp.fit(formula := "y ~ s(x) + s(z) + g", table)
    monkeypatch.setattr(storage, "CHUNK_BYTES", 10_000)
    for source in (tmp_path / "rows.csv", dd.from_pandas(table, 3)):
        fit = mp.fit(formula, source)
        np.testing.assert_allclose(fit.smooths, expected.smooths, atol=5e-3)
        np.testing.assert_allclose(fit.predict_interval(table), expected.predict_interval(table), atol=1e-3)


def test_the_command_line_prints_the_smooths(table, tmp_path):
    table.to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-m", "maxpost", "fit", tmp_path / "rows.csv", "y ~ s(x) + z"]
    edf = mp.fit("y ~ s(x) + z", table).smooths.edf["s(x)"]
    assert ["s(x)", "20", f"{edf:.2f}", "<1e-16"] in map(
        str.split, subprocess.check_output(command, text=True).split("\n")
    )


def test_a_curve_through_overdispersed_counts_warns_and_the_remedies_work():
    rng = np.random.default_rng(0)
    x = rng.random(60)
    table = {"x": x, "y": rng.poisson(1e5 * np.exp(np.sin(6 * x) + rng.normal(0, 0.3, 60))), "row": np.arange(60)}
    with pytest.warns(mp.FitWarning, match="follow nearly every row"):
        mp.fit("y ~ s(x)", table, family="poisson")
    assert mp.fit("y ~ s(x)", table, family="negative_binomial").smooths.edf.item() < 10
    assert mp.fit("y ~ s(x) + (1 | row)", table, family="poisson").smooths.edf.item() < 10


def test_knots_on_which_no_optimum_is_found_leave_the_fit_on_fewer(monkeypatch):
    def failing(problem, *arguments):
        if problem.encoder.n_columns > 30:
            raise mp.ConvergenceError("None was found.")
        return fit_automatic(problem, *arguments)

    fit_automatic = fitting.fit_automatic
    monkeypatch.setattr(fitting, "fit_automatic", failing)
    x = np.linspace(0, 1, 300)
    table = {"x": x, "y": np.sin(45 * x) + np.random.default_rng(0).normal(0, 0.1, 300)}
    fit = mp.fit("y ~ s(x)", table)
    assert "the data call for more" in " ".join(str(fit).split())
    np.testing.assert_allclose(fit.predict(table), mp.fit("y ~ s(x, k=20)", table).predict(table), atol=1e-3)


def test_a_period_of_a_date_in_days_warns_and_one_in_years_is_the_seasons():
    days = np.arange(0, 1500, 5)
    season = np.sin(2 * np.pi * days / 365.25)
    table = pd.DataFrame({"day": pd.Timestamp("2015") + pd.to_timedelta(days, "D")})
    table["y"] = season + np.random.default_rng(0).normal(0, 0.3, len(days))
    with pytest.warns(mp.FitWarning, match="takes 365.25 years"):
        mp.fit("y ~ s(day, period=365.25)", table)
    assert np.abs(mp.fit("y ~ s(day, period=1)", table).predict(table) - season).max() < 0.2
