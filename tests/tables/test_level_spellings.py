"""A level is the same level in whatever type it comes back."""

import datetime

import numpy as np
import pandas as pd
import pytest

import maxpost as mp

Y = [1.0, 1.2, 8.9, 9.1, 4.0, 4.4]
STAMPS = pd.to_datetime(["2024-01-01 09:30", "2024-01-02 00:00", "2024-03-01 12:00"])

# The three levels of a fit, and other ways to write the second.
CASES = {
    "integers": ([1, 2, 3], ["2", 2.0, "2.0", " 2", "02", np.float32(2), "2e0"]),
    "floats": ([1.0, 2.0, 3.5], [2, "2", "2.00"]),
    "fractions": ([0.1, 0.3, 0.7], ["0.3", ".30", np.float32(0.3), 0.1 + 0.2]),
    "single precision": (np.float32([0.1, 0.3, 0.7]), [0.3, "0.3"]),
    "large integers": ([2**60, 2**60 + 1, 5], [str(2**60 + 1), f"{2**60 + 1}.0"]),
    "integers past a float's digits": ([2**60 + 1, 2**61 + 1, 5], [float(2**61)]),
    "floats that lost digits": ([2.0**60, 2.0**61, 5.0], [2**61 + 1, str(2**61 + 1)]),
    "padded words": (["a@b.c", "é@b.c", "0f-1"], ["é@b.c\xa0", "e\u0301@b.c", "\té@b.c"]),
    "digits": (["1", "2", "x"], [2, 2.0, "2.0", "2 "]),
    "digits of floats": (["1.0", "2.0", "3.0"], [2, "2"]),
    "codes": (["01", "02", "03"], [2, 2.0]),
    "truths": ([False, True, False], ["True", "TRUE", "true", 1, 1.0, "1"]),
    "truths as text": (["FALSE", "TRUE", "unsure"], [True, "True"]),
    "words": (["a", "e\u0301 ", "c"], ["é"]),
    "timestamps": (STAMPS, ["2024-01-02", "2024-01-02 00:00:00", "2024-01-02T00:00:00.000", datetime.date(2024, 1, 2)]),
    "timestamps as text": (STAMPS.astype(str), [STAMPS[1], "2024-01-02", "2024-01-02T01:00+01:00"]),
    "declared timestamps": (pd.CategoricalIndex(STAMPS), [STAMPS[1], "2024-01-02 00:00:00"]),
    "zoned": (STAMPS.tz_localize("Asia/Tokyo"), ["2024-01-02 00:00:00+09:00", "2024-01-01T15:00Z", STAMPS[1]]),
    "quarters": (pd.period_range("2023Q4", periods=3, freq="Q"), ["2024Q1", "2024-01-01", STAMPS[0]]),
    "years": (pd.period_range("2023", periods=3, freq="Y"), [2024, STAMPS[0]]),
    "durations": (pd.to_timedelta([1, 36, 48], "h"), ["1 days 12:00:00", 1.5, np.timedelta64(36, "h"), "P1DT12H"]),
    "clocks": ([datetime.time(hour) for hour in (8, 9, 10)], ["09:00", datetime.timedelta(hours=9)]),
    "bands": (pd.interval_range(0, 3), [pd.Interval(1, 2), pd.Interval(1.0, 2.0), "(1, 2]"]),
}


def table_of(levels):
    return pd.DataFrame({"g": pd.Index(levels).repeat(2), "y": Y})


@pytest.mark.parametrize("prior", [None, "auto"])
@pytest.mark.parametrize("case", CASES)
def test_other_spellings(case, prior, tmp_path):
    levels, spellings = CASES[case]
    table = table_of(levels)
    fit = mp.fit("y ~ C(g)", table, prior=prior)
    fit.save(tmp_path / "fit.json")
    own = table[2:3]
    assert fit.predict(own)[0] > 8  # a new level would get about 5
    for spelling in spellings:
        new = {"g": [spelling], "y": own.y.to_numpy()}
        for model in (fit, mp.load(tmp_path / "fit.json")):
            assert model.predict(new) == pytest.approx(fit.predict(own)), spelling
        assert fit.score(new) == pytest.approx(fit.score(own))
        pd.testing.assert_series_equal(fit.update(new).params, fit.update(own).params)


@pytest.mark.parametrize("case", [case for case in CASES if case != "large integers"])
def test_through_a_text_file(case, tmp_path):
    table = table_of(CASES[case][0])
    table.to_csv(tmp_path / "a.csv", index=False)
    in_memory, from_file = (mp.fit("y ~ C(g)", data, prior="auto") for data in (table, tmp_path / "a.csv"))
    np.testing.assert_allclose(in_memory.predict(tmp_path / "a.csv"), in_memory.predict(table))
    np.testing.assert_allclose(from_file.predict(table), in_memory.predict(table), rtol=1e-6)


def test_a_file_that_wrote_its_codes_as_floats(tmp_path):
    (tmp_path / "a.csv").write_text("g,x\n2.0,1\n,1\n")
    for levels in ([1, 2, 3], ["1", "2", "3"]):
        predicted = mp.fit("y ~ C(g)", table_of(levels), prior="auto").predict(tmp_path / "a.csv")
        np.testing.assert_allclose(predicted, [9, np.nan], atol=0.05)


def test_a_new_level_takes_the_type_of_the_fit():
    for levels, new in [([1, 2, 3], ["2", "4"]), (["1", "2", "3"], [2.0, 4.0])]:
        fit = mp.fit("y ~ C(g)", table_of(levels), prior="auto")
        assert fit.predict({"g": new})[1] == pytest.approx(fit.params["Intercept"])
        later = fit.update({"g": new, "y": [9, 7]})
        assert list(later.params.index) == [*fit.params.index, "C(g)[4]"]


def test_a_row_that_does_not_count_adds_no_level():
    fit = mp.fit("y ~ g", table_of(list("abc")), prior="auto")
    later = fit.update({"g": list("ade"), "y": [1, 2, None]}, weights=[1, 0, 1])
    pd.testing.assert_series_equal(later.params, fit.update({"g": ["a"], "y": [1]}).params)


@pytest.mark.parametrize("prior", [None, "auto"])
def test_an_earlier_fit_as_the_prior(prior):
    earlier = mp.fit("y ~ C(g)", table_of([1, 2, 3]), prior=prior)
    expected = mp.fit("y ~ C(g)", table_of([1, 2, 3]), prior=earlier, dispersion=1)
    for levels in ([1.0, 2.0, 3.0], ["1.0", "2.0", "3.0"]):
        later = mp.fit("y ~ C(g)", table_of(levels), prior=earlier, dispersion=1)
        np.testing.assert_allclose(later.se, expected.se)


@pytest.mark.parametrize(
    ("levels", "options"),
    [
        ([1, 2, 3], "Treatment('2')"),
        (["1", "2", "3"], "levels=[2, 1, 3]"),
        (STAMPS, "Treatment('2024-01-02 00:00:00')"),
        (pd.date_range("2024-01", periods=3, freq="MS"), "levels=['2024-02', '2024-01', '2024-03']"),
    ],
)
def test_a_formula_may_spell_a_level_its_own_way(levels, options, tmp_path):
    table = table_of(levels)
    mp.fit(f"y ~ C(g, {options})", table).save(tmp_path / "fit.json")
    np.testing.assert_allclose(mp.load(tmp_path / "fit.json").params, [9, -7.9, -4.8])
    assert mp.fit(f"C(g, {options}) ~ 1", table).classes[0] == mp.fit("C(g) ~ 1", table).classes[1]


def test_classes():
    fit = mp.fit("y ~ 1", {"y": [1, 2, 2, 3]}, family="softmax")
    assert fit.score({"y": ["2.0"]}) == pytest.approx(np.log(2))
    assert mp.fit("y ~ 1", {"y": [True, True, True, False]}).score({"y": ["FALSE"]}) == pytest.approx(np.log(4))


def test_codes_that_differ_stay_apart():
    table = table_of(["1.1", "1.10", "007"])
    fit = mp.fit("y ~ g", table, prior="auto")
    np.testing.assert_allclose(fit.predict(table), np.repeat([1.1, 9, 4.2], 2), atol=0.05)
    with pytest.raises(mp.InputError, match=r"1\.1, which could be any of the fit's levels '1\.1', '1\.10'"):
        fit.predict({"g": [1.1]})
    with pytest.warns(mp.FitWarning, match="has '7' where the fit had '007'"):
        assert fit.predict({"g": ["7"]}) == pytest.approx(fit.params["Intercept"])


def test_codes_in_place_of_names_get_a_warning():
    for levels, new in [(["a", "b", "c"], [1]), ([1, 2, 3], ["b"])]:
        with pytest.warns(mp.FitWarning, match="where the fit had ones like"):
            mp.fit("y ~ C(g)", table_of(levels), prior="auto").predict({"g": new})
        with pytest.raises(mp.InputError, match="which the fit never saw"):
            mp.fit("y ~ C(g)", table_of(levels)).predict({"g": new})
