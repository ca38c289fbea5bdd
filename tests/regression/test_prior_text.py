"""Any text as a prior gives a prior or an `InputError`, and is never run."""

import warnings

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import maxpost as mp
from maxpost.laws import LAWS
from maxpost.priors.parsing import parse_prior_text

NAMES = [*LAWS, "elastic_net", "auto", "jeffreys", "flat", "Student-T", "__import__", "os.system", ""]
VALUES = [
    *("0", "1", "2.5", "-1", "1e-320", "1e308", "1e999", "-1e999", "inf", "-inf", "nan", "9" * 150),
    *("0x1f", "1_0", "[1]", "{[]: 1}", "()", "", "\0", "\ud800", "１", "#"),
    *("1j", "True", "None", "...", "laplace", "raw", "'1'", "'\\d'", "b'1'", "f'{1}'"),
    *("9**9**9", "*[1]", "**{}", "lambda: 1", "normal(0, 1)", "1if 1else 2", "(" * 90),
]  # fmt: skip
KEYWORDS = ["", "", "", "", "mean=", "sd=", "df=", "scale=", "l1=", "units=", "self="]

arguments = st.lists(st.tuples(st.sampled_from(KEYWORDS), st.sampled_from(VALUES)).map("".join), max_size=3)
calls = st.builds(lambda name, given: f"{name}({', '.join(given)})", st.sampled_from(NAMES), arguments)
soup = st.lists(st.sampled_from([*NAMES, *VALUES, *"(),= \n"]), max_size=8).map("".join)


@settings(max_examples=500)
@given(calls | soup | st.text())
@example("normal('\\d', 1)")
@example("normal(1if 1else 2, 1)")
@example("auto(units=[1])")
def test_any_text_gives_a_prior_or_an_input_error_and_no_warning(text):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            prior = parse_prior_text(text)
        except mp.InputError:
            prior = None
    assert not caught
    assert prior is None or type(prior).__module__.startswith(("maxpost.laws", "maxpost.priors"))


@given(st.floats(-1e100, 1e100), st.floats(1e-100, 1e100), st.sampled_from([str.lower, str.upper, str.title]))
def test_numbers_are_read_exactly(mean, sd, case):
    for text in (f"normal({mean!r}, {sd!r})", f" normal( sd={sd!r},mean={mean!r} ) "):
        prior = parse_prior_text(case(text))
        assert (type(prior), prior.mean, prior.sd) == (mp.Normal, mean, sd)


@pytest.mark.parametrize("text", ["{}", "normal({}, 1)", "normal(0, sd={})", "{}.close()", "normal(*[{}])"])
def test_code_is_not_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mp.InputError):
        parse_prior_text(text.format("open('ran', 'w')"))
    assert not list(tmp_path.iterdir())
