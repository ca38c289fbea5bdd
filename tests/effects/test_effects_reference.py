"""Effects, means and contrasts against R's answers, and Tukey's law against SciPy's."""

import numpy as np
import pytest
from reference import cases, table
from scipy import stats

import maxpost as mp
from maxpost.laws.studentised_range import range_quantile, range_tail


def fitted(case):
    return mp.fit(case["formula"], table(case), family=case["family"], offset=case.get("offset"))


def assert_rows(found, expected, case, **columns):
    assert list(found.index) == list(expected) or set(found.index) == set(expected)
    for name, row in expected.items():
        own = [found.loc[name, column] for column in columns]
        np.testing.assert_allclose(own, [row[key] for key in columns.values()], rtol=max(case["rtol"], 1e-6))


@pytest.mark.parametrize("case", cases("questions", "models", lambda case: "effects" in case["ask"]))
def test_effects(case):
    assert_rows(
        fitted(case).effects(case["ask"]["effects"]), case["expect"]["effects"], case, estimate="estimate", se="se"
    )


@pytest.mark.parametrize("case", cases("questions", "models", lambda case: "means" in case["ask"]))
def test_means_and_their_pairs(case):
    fit, column, expected = fitted(case), case["ask"]["means"], case["expect"]
    assert_rows(fit.means(column, scale="link"), expected["means"], case, estimate="estimate", se="se")
    for adjust, key in (("tukey", "p_tukey"), ("holm", "p_holm"), (None, "p")):
        pairs = fit.contrasts(column, scale="link", adjust=adjust)
        assert list(pairs.index) == list(expected["pairs"])
        assert_rows(pairs, expected["pairs"], case, estimate="estimate", se="se", p=key)


@pytest.mark.parametrize("df", [1, 2.5, 9, 200, 1e7, np.inf])
def test_the_range_of_two_is_student_however_far_the_tail(df):
    q = np.array([0, 0.01, 1, 4, 12, 40])
    np.testing.assert_allclose(range_tail(q, 2, np.full(6, df)), 2 * stats.t.sf(q / np.sqrt(2), df), rtol=1e-8)


@pytest.mark.parametrize(("count", "df"), [(3, 1), (3, 12), (10, 4), (10, np.inf), (100, 30), (1000, 3), (1000, 5000)])
def test_the_range_of_many_is_scipys(count, df):
    q = np.array([2.0, 5.0, 7.5])
    # SciPy's is 1 less an integral that is good to about 1e-10.
    expected = stats.studentized_range.sf(q, count, df)
    np.testing.assert_allclose(range_tail(q, count, np.full(3, df)), expected, rtol=1e-7, atol=1e-9)
    [quantile] = range_quantile(0.05, count, np.array([df]))
    assert stats.studentized_range.sf(quantile, count, df) == pytest.approx(0.05, rel=1e-7)


def test_quantiles_at_many_degrees_of_freedom():
    df = np.geomspace(1.5, 500, 40)
    np.testing.assert_allclose(range_tail(range_quantile(0.05, 6, df), 6, df), 0.05, rtol=1e-6)
