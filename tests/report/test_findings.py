"""What a regression's report opens with, and the pictures of its columns."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from families.test_every_pairing import MODELS, fit, plain, table
from matplotlib import pyplot
from scipy import stats
from sklearn.metrics import roc_auc_score

import maxpost as mp
from maxpost.report.wording import unmarked

pyplot.switch_backend("agg")

TEST = pd.DataFrame({"variant": list("AABB"), "bought": [1, 0, 1, 0], "n": [300, 2700, 390, 2610]})


def text_of(found, folder, **options):
    found.report(folder / "report.html", **options)
    page = (folder / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<.*?>", "", page)).split())


def sentences(found, **options):
    return list(map(unmarked, found._findings(**options).sentences))


def panels(found):
    return {unmarked(panel.title): panel for section in found._report().sections for panel in section.panels}


def test_an_ab_test_opens_with_the_two_rates_and_the_lift_also_when_loaded(tmp_path):
    found = mp.fit("bought ~ variant", TEST, weights="n")
    found.save(tmp_path / "model.json")
    # Wald's interval for a difference of two shares, and Katz's for their ratio.
    points = 3 + np.array([-196, 196]) * np.sqrt((0.1 * 0.9 + 0.13 * 0.87) / 3000)
    lifts = 130 * np.exp(np.array([-1.96, 1.96]) * np.sqrt(0.9 / 300 + 0.87 / 390)) - 100
    expected = (
        "The rate of bought is clearly higher where variant is B: 13.0%, against 10.0% for A. That is a difference of "
        "+3.00 points (95% interval +{:.2f} to +{:.2f}), or a lift of +30.0% (+{:.1f}% to +{:.1f}%)."
    ).format(*points, *lifts)
    for own in (found, mp.load(tmp_path / "model.json")):
        text = text_of(own, tmp_path)
        assert text.index(expected) < text.index("Odds ratios") < text.index("variant[T.B]") < text.index("nats")
        assert f"{390 * 2700 / 2610 / 300:.2f} (" in text


def test_what_could_be_chance_is_not_called_clear():
    found = mp.fit("bought ~ variant", TEST, weights=TEST.n // 30)
    assert "shows no clear difference by variant" in sentences(found)[0]


def test_a_clear_number_leads_before_an_unclear_one_unless_columns_are_named():
    found = fit("gaussian", "y ~ z + x")
    assert "clearly higher where x is" in sentences(found)[0]
    assert "no clear difference by z" in sentences(found, columns=["z", "x"])[0]


@pytest.mark.parametrize("name", MODELS)
def test_every_family_says_what_was_found_and_names_its_axes(name):
    found = plain(name)
    assert re.search(r"clearly (higher|lower) where x is", sentences(found)[0])
    assert "left out" in sentences(found)[-1]
    for panel in (own := panels(found)).values():
        assert not {unmarked(panel.x_label), unmarked(panel.y_label)} & {"value", "estimate"}
    assert {"x", "z"} <= own.keys()


@pytest.mark.parametrize("name", ["binomial", "ordinal", "poisson", "weibull", "cox", "zero="])
def test_a_loaded_model_that_is_given_its_rows_says_the_same(name, tmp_path):
    plain(name).save(tmp_path / "model.json")
    loaded = mp.load(tmp_path / "model.json")
    assert sentences(loaded, data=table(name))[0] == sentences(plain(name))[0]
    assert "rows given" in sentences(loaded, data=table(name))[-1]
    assert sentences(loaded)[0].startswith("Where x is higher by 1")
    with pytest.raises(mp.InputError, match="data="):
        loaded.plot("x")


def test_it_is_judged_on_rows_left_out():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 15)), rng.random(80) < 0.5
    found = mp.fit(X, y)
    left_out = [mp.fit(np.delete(X, row, 0), np.delete(y, row), cov=None).predict(X[[row]])[0] for row in range(80)]
    [section] = (each for each in found._findings().sections if each.heading.startswith("How well"))
    assert float(section.figures[0].value[:-1]) / 100 == pytest.approx(roc_auc_score(y, left_out), abs=0.02)
    assert roc_auc_score(y, found.predict(X)) > roc_auc_score(y, left_out) + 0.15
    assert section.panels[0].title == "Calibration, on rows left out"


def test_calibration_has_wilsons_interval():
    rows = pd.DataFrame({"k": [5, 20, 45] * 4, "g": list("abc") * 4, "n": 50})
    [points] = panels(mp.fit("k ~ g", rows, family="binomial", trials="n"))["Calibration, on rows left out"].layers
    np.testing.assert_allclose([points.x, points.y], [[0.1, 0.4, 0.9]] * 2)
    wilson = [stats.binomtest(4 * k, 200).proportion_ci(method="wilson") for k in (5, 20, 45)]
    np.testing.assert_allclose(np.transpose([points.lower, points.upper]), wilson)


def test_left_censored_rows_are_judged_by_their_likelihood():
    data = table("gaussian").assign(upper=lambda rows: rows.y.clip(lower=0), y=lambda rows: rows.y.where(rows.y > 0))
    found = fit("gaussian", data=data, upper="upper")
    assert (
        f"{np.exp(found.baseline_cross_entropy - found.loo_cross_entropy):.2f} times as likely" in sentences(found)[-1]
    )


def test_exposure_takes_no_credit_for_a_rate():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=200), "years": rng.lognormal(4, 1, 200)})
    rows["k"] = rng.poisson(rows.years)
    found = mp.fit("k ~ x", rows, family="poisson", offset="log(years)")
    assert "rate of k per unit of years" in sentences(found)[0]
    assert re.search(
        r"accounts for (none|[0-4]\.\d+%) of the variation in k that exposure leaves", sentences(found)[-1]
    )
    assert found.evaluate(rows).r2 > 0.95


@pytest.mark.parametrize("term", ["bs(z, df=5)", "s(z)"])
def test_a_spline_is_a_curve_with_the_band_of_its_predictions(term):
    data = table("gaussian", "smooth")
    found = fit("gaussian", f"y ~ {term}", data)
    assert re.search(r"follows a curve in z: it is highest near −?0(\.[0-3])?,", sentences(found)[0])
    curve, dots = panels(found)["z"].layers
    expected = found.predict_interval({"z": curve.x})
    np.testing.assert_allclose(np.transpose([curve.y, curve.lower, curve.upper]), expected, atol=1e-8)
    assert set(dots.y) <= set(data.y)


def test_a_surface_is_not_spoken_of_one_column_at_a_time():
    found = fit("gaussian", "y ~ te(x, z)", table("gaussian", "smooth"))
    assert sentences(found)[0] == "The mean y clearly changes with x and z together, as drawn under “Smooths”."
    assert len(sentences(found)) == 2


def test_the_clearer_effect_lies_farther_out_and_dummies_leave_room():
    data = table("gaussian").assign(z=lambda rows: rows.z / 1e4, g=lambda rows: rows.g.astype(str))
    [bars] = panels(fit("gaussian", "y ~ x + z + g", data))["95% intervals"].layers
    distances = dict(zip(bars.names, np.abs(bars.estimate), strict=True))
    assert distances["x"] > 5 * distances["z"]
    assert sum(name.startswith("g[") for name in distances) == 3


def test_a_column_is_plotted_with_a_line_for_each_level():
    data = table("poisson").assign(side=lambda rows: np.where(rows.z > 0, "left", "$right"))
    found = fit("poisson", "y ~ x + side", data)
    [axes] = (figure := found.plot("x", by="side")).axes
    pyplot.close(figure)
    assert [each.get_text() for each in axes.get_legend().get_texts()] == ["$right", "left"]
    x, y = axes.lines[1].get_data()
    np.testing.assert_allclose(y, found.predict({"x": x, "side": ["left"] * len(x)}))
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x", "mean y")
    for call, words in ((lambda: found.plot("w"), "no column"), (lambda: found.plot(by="side"), "needs a column")):
        with pytest.raises(mp.InputError, match=words):
            call()


def test_the_order_of_a_response_is_no_part_of_its_name():
    data = table("ordinal").assign(y=lambda rows: np.array(list("dcba"))[rows.y])
    found = fit("ordinal", 'C(y, levels=["d", "c", "b", "a"]) ~ x', data)
    assert sentences(found)[0].startswith("The chance that y is a is clearly higher")
