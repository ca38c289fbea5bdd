import re
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.formula.api as smf

import maxpost as mp


def line(fit, start):
    return next(text for text in fit.summary().splitlines() if text.startswith(start))


def numbers(text):
    return [float(found.replace(",", "")) for found in re.findall(r"(?<![\w^])-?\d[\d,]*\.?\d*(?:e[-+]\d+)?", text)]


def test_text_html_and_table_hold_the_same_estimates(any_fit):
    assert str(any_fit) == any_fit.summary() == repr(any_fit.summary())
    for name, value in any_fit.table().estimate.items():
        cell = line(any_fit, name + " ")[len(name) :].split()[0]
        assert float(cell.replace(",", "")) == pytest.approx(value, rel=6e-4, nan_ok=True)  # four digits
        assert cell in any_fit._repr_html_()
    assert "\n" not in repr(any_fit)


@pytest.mark.parametrize(("model", "family", "statistic"), [(smf.ols, "gaussian", "t"), (smf.poisson, "poisson", "z")])
@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_the_table_is_that_of_statsmodels(table, model, family, statistic):
    peer, ours = (model("k ~ g + x", table).fit(disp=False), mp.fit("k ~ g + x", table, family=family).table(0.9))
    assert list(ours) == ["estimate", "se", "lower", "upper", statistic, "p"]
    expected = np.column_stack([peer.params, peer.bse, peer.conf_int(0.1), peer.tvalues, peer.pvalues])
    np.testing.assert_allclose(ours, expected, rtol=1e-5)  # the peer's own tolerance, magnified in a tail


def test_rows_and_bits():
    # A fair coin that g reveals in three cases of four: 1 − H(1/4) = 0.1887 bits.
    data = {"y": ["no", "yes"] * 2 + ["no"], "g": ["a", "a", "b", "b", None], "w": [3, 1, 1, 3, 1]}
    fit = mp.fit("y ~ g", data, weights="w")
    assert line(fit, "Rows").endswith("4 used (their weights add up to 8), 1 dropped for missing values")
    assert line(fit, "Event").endswith("'yes', against 'no'")
    assert line(fit, "Explained").endswith("0.1887 bits per row (18.9%)")
    grouped = mp.fit("k ~ g", {"k": [1, 3], "g": ["a", "b"]}, family="binomial", trials=[4, 4])
    assert line(grouped, "Explained").endswith("0.1887 bits per trial (18.9%)")


def test_what_the_prior_did(made):
    # (10.2 + 9.7) / (2 + 0.25 / 4) against the mean, whose error is 0.5 / √2.
    assert numbers(line(made("fused"), "x "))[-2:] == [9.95, -0.85]
    assert "CONTRADICT" in line(made("fused"), "Prior conflict")
    assert "no clear conflict" in line(made("coin"), "Prior conflict")
    assert "the data alone give no estimate" in " ".join(made("firth").summary().split())
    assert "mle" not in made("splines").summary()


def test_a_wide_fit_is_abridged_but_its_table_is_not():
    rng = np.random.default_rng(0)
    fit = mp.fit(rng.standard_normal((400, 250)), rng.standard_normal(400))
    assert len(fit.summary().splitlines()) < 50
    assert "30 of 251 parameters are shown" in fit.summary()
    assert numbers(line(fit, "x249")[4:])[0] == pytest.approx(fit.params["x249"], rel=6e-4)
    assert len(fit.table()) == 251


def test_a_bad_level_is_refused(made):
    with pytest.raises(mp.InputError, match="between 0 and 1"):
        made("bare").summary(95)


def test_text_needs_neither_pandas_nor_rich():
    script = "import sys, maxpost as mp; str(mp.fuse([1, 2])); print({'pandas', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_changing_a_result_changes_no_other():
    fit = mp.fuse([1, 3], noise=1)
    params = fit.params
    params.iloc[0], params.index.name = 7, "renamed"
    assert (fit.params["x"], fit.se.index.name) == (pytest.approx(2), None)


def test_a_slope_of_dates_says_its_unit():
    days = np.array([0, 400, 800, 1300])
    data = {"y": [1, 2, 4, 5], "day": np.datetime64("2020-01-01") + days, "stay": (days % 7).astype("m8[D]")}
    assert line(mp.fit("y ~ day + stay", data), "Times").endswith("day in years; stay in days")
