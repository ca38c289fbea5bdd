import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import maxpost as mp
from maxpost.estimate.pictures import sections

pyplot.switch_backend("agg")

AWKWARD = ["<script>x()</script>", r"$\frac{$", "_{{ 7*7 }}", "\x1b[31m\n", "東京"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def panel(fit, title):
    return next(found for section in sections(fit) for found in section.panels if found.title == title)


def test_every_fit_can_be_plotted(any_fit):
    figure = any_fit.plot()
    pyplot.close(figure)
    assert figure.axes
    assert all(axes.has_data() for axes in figure.axes)


def test_names_stay_text_in_a_self_contained_report(tmp_path):
    rng = np.random.default_rng(0)
    data = {"y": rng.choice(AWKWARD[1:3], 200), "g": rng.choice(["0", *AWKWARD], 200)}
    fit = mp.fit("y ~ g", data, prior=mp.Normal(0, 1))
    fit.report(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert all(address.startswith("data:image/svg+xml;base64,") for address in page.addresses)
    images = [ElementTree.fromstring(base64.b64decode(address.split(",")[1])) for address in page.addresses]
    drawn = "".join(text for image in images for text in image.itertext())
    for shown in (page.text, Page(fit._repr_html_()).text, drawn, fit.summary()):
        assert all(name in shown for name in (*AWKWARD[:3], AWKWARD[4]))
        assert "\x1b" not in shown
    assert not page.tags & {"script", "link", "iframe"}
    assert not re.search(r"url\(|@import", page.text)


def test_a_loaded_model_says_why_it_has_fewer_pictures(made, tmp_path):
    made("logistic").save(tmp_path / "model.json")
    mp.load(tmp_path / "model.json").report(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert len(page.addresses) == 1
    assert "need the rows" in page.text


def test_prior_likelihood_and_posterior_are_the_conjugate_ones(made):
    precision = 2 / 0.25 + 1 / 4
    expected = {"prior": (0, 2), "likelihood": (9.95, 0.5 / 2**0.5), "posterior": (79.6 / precision, precision**-0.5)}
    curves = {curve.label: curve for curve in panel(made("fused"), "x").layers}
    for label, (mean, sd) in expected.items():
        bell = np.exp(-(((curves[label].x - mean) / sd) ** 2) / 2)
        np.testing.assert_allclose(curves[label].y, bell, atol=1e-3)  # the grid may miss the very peak


def test_the_residuals_of_a_quasi_likelihood_are_pearsons(table):
    fit = mp.fit("k ~ x", table, family="quasipoisson")
    points, mean = panel(fit, "Residuals").layers[1], fit.predict(table)
    np.testing.assert_allclose(points.y, (table.k - mean) / np.sqrt(fit.dispersion * mean))


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_a_counts_residual_lies_within_its_step_of_the_law(table):
    fit = mp.fit("k ~ x", table, family="poisson")
    law, shares = stats.poisson(fit.predict(table)), stats.norm.cdf(panel(fit, "Residuals").layers[1].y)
    assert ((law.cdf(table.k - 1) - 1e-12 <= shares) & (shares <= law.cdf(table.k) + 1e-12)).all()


def test_thinning_keeps_an_outlier():
    y = np.random.default_rng(0).standard_normal(20_000)
    y[12_345] = 30
    points = panel(mp.fit(np.arange(20_000.0)[:, None], y), "Residuals").layers[1]
    assert len(points.y) < 2000
    assert points.y.max() == pytest.approx(30, rel=0.05)  # the outlier widens the noise by 2%


@pytest.mark.parametrize("step", ["M", "h"])
def test_dates_are_shown_as_dates(step, tmp_path):
    dates = np.datetime64("2019-03", step) + np.random.default_rng(0).permutation(40)
    sales = np.random.default_rng(1).normal(size=40)
    fit = mp.fit("sales ~ when", {"when": dates, "sales": sales})
    observed = panel(fit, "Over time").layers[0]
    assert (np.abs(observed.x - np.sort(dates)) < np.timedelta64(1, "s")).all()
    np.testing.assert_array_equal(observed.y, sales[np.argsort(dates)])
    figure = fit.plot()
    figure.canvas.draw()
    curve, over_time = (each for each in figure.axes if each.get_xlabel() == "when")
    for axes in (curve, over_time):
        assert {"M": "2021", "h": "12:00"}[step] in [label.get_text() for label in axes.get_xticklabels()]
    pyplot.close(figure)
    fit.report(tmp_path / "report.html")
