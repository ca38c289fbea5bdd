import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maxpost.report.numbers import count, number, on_decimal_points, pvalue, resolving_digits


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.5, "0.5000"),
        (-0.0, "0"),
        (0.99999, "1.000"),
        (-12345.678, "-12,346"),
        (0.00012346, "0.0001235"),
        (1.979e-9, "1.979e-09"),
        (5.0794e9, "5.079e+09"),
        (math.inf, "inf"),
        (math.nan, "NaN"),
    ],
)
def test_number(value, text):
    assert number(value) == text


@given(st.floats(-1e300, 1e300, allow_subnormal=False))
def test_four_digits_survive(value):
    assert float(number(value).replace(",", "")) == pytest.approx(value, rel=5.001e-4, abs=0)


def test_a_precise_estimate_keeps_the_digits_that_its_error_reaches():
    assert number(299.792458, resolving_digits(299.792458, 0.00012)) == "299.79246"


def test_counts_and_pvalues():
    assert [count(value) for value in (327346.0, 2.9999999999999, 2.5)] == ["327,346", "3", "2.500"]
    assert [pvalue(value) for value in (0.04996, 3.2e-7, 0)] == ["0.0500", "3e-07", "<1e-16"]


def test_decimal_points_line_up():
    assert on_decimal_points(["-12.5", "0.125", "1,000"]) == ["  -12.5  ", "    0.125", "1,000    "]
