"""Ties, outliers, rounding, and input that is refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mixture_oracle import PAIRS, clusters, drawn

import maxpost as mp

BELL = drawn([mp.Normal(0, 1)], [200])
TWO = drawn(PAIRS["normal"], (80, 120))


@pytest.mark.parametrize("extra", [[50.0], [0.5] * 40, [4.0] * 40], ids=["outlier", "ties within", "ties beside"])
def test_no_component_collapses(extra):
    x = np.r_[BELL, extra]
    with pytest.warns(mp.FitWarning, match="Component 1 rests on too few different values"):
        fit = mp.fit_mixture(x, 2)
    assert fit.components[1].mean == pytest.approx(extra[0], abs=0.01)
    assert 0.02 < fit.components[1].sd < 0.3
    assert fit.components[0].sd == pytest.approx(BELL.std(), rel=0.03)
    assert fit.interval().loc[["mean[1]", "sd[1]"]].isna().all(axis=None)
    assert fit.interval().loc[["weight[1]", "mean[0]"]].notna().all(axis=None)


def test_without_a_prior_a_collapse_is_an_error_whose_remedy_works():
    x = [1.0, 1.0, 1.0, 1.0, 2.0, 3.1, 3.9, 50.0]
    with pytest.raises(mp.NoEstimateError, match="Leave out prior=None"):
        mp.fit_mixture(x, 3, prior=None)
    with pytest.warns(mp.FitWarning):
        assert np.isfinite(mp.fit_mixture(x, 3).loglik)


@pytest.mark.parametrize("law", ["normal", "logistic"])
def test_the_prior_swamps_neither_a_narrow_peak_nor_far_components(law):
    peak = mp.fit_mixture(drawn([mp.Normal(0, 10), mp.Normal(3, 0.001)], (900, 100)), 2, law)
    assert peak.components[1].variance ** 0.5 == pytest.approx(0.001, rel=0.2)
    far = mp.fit_mixture(drawn([mp.Normal(0, 1), mp.Normal(7, 1), mp.Normal(1e7, 1)], (60, 60, 60)), law=law)
    np.testing.assert_allclose([each.variance**0.5 for each in far.components], [1, 1, 1], rtol=0.25)


@pytest.mark.parametrize(
    ("law", "truth"), [("normal", mp.Normal(0, 1)), ("normal", mp.Normal(0, 3)), ("gamma", mp.Gamma(30, 3))]
)
def test_rounding_makes_no_components(law, truth):
    x = drawn([truth], [3000]).round()
    fit = mp.fit_mixture(x, law=law)
    assert fit.components[0].parameters == pytest.approx(mp.fit_distribution(x, law).law.parameters, rel=1e-4)
    assert len(fit.components) == 1


def test_a_column_of_two_values_leaves_a_spread():
    x, labels = clusters(300, 2, 2, 5)
    with pytest.warns(mp.FitWarning, match="narrower than the rounding"):
        fit = mp.fit_mixture(np.column_stack([x, labels]), 2)
    np.testing.assert_allclose([law.cov[2, 2] for law in fit.components], 1 / 12, rtol=0.01)


@pytest.mark.parametrize("prior", ["weak", None])
def test_more_components_than_the_counts_need(prior):
    counts = np.repeat([0, 1, 2, 3, 4], [5, 20, 30, 20, 5])
    with pytest.warns(mp.FitWarning, match="need fewer components"):
        fit = mp.fit_mixture(counts, 2, "poisson", prior=prior)
    assert fit.loglik == pytest.approx(mp.fit_distribution(counts, "poisson").loglik, abs=1e-3)


def test_components_that_lie_on_lines_keep_a_spread():
    with pytest.warns(mp.FitWarning, match="has the prior's"):
        fit = mp.fit_mixture(np.c_[TWO, BELL])  # both come from the same standard draws
    assert fit.weights == pytest.approx([0.4, 0.6], abs=0.01)
    assert np.linalg.eigvalsh(fit.components[0].cov)[0] > 1e-6


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.sampled_from([1, 3]), st.floats(-12, 12), st.floats(-1e4, 1e4))
def test_units_order_and_weights_change_nothing(seed, columns, power, shift):
    generator, x = np.random.default_rng(seed), clusters(500, columns, 3, 3, seed)[0]
    weights, units = generator.integers(0, 4, 500), 10.0 ** (power * np.linspace(1, -1, columns))
    repeated = generator.permutation(np.repeat(x, weights, axis=0) + shift) * units
    fit, other = mp.fit_mixture(x, 2, weights=weights), mp.fit_mixture(repeated, 2)
    np.testing.assert_allclose(other.predict((x + shift) * units), fit.predict(x), atol=1e-6)
    assert other.loglik == pytest.approx(fit.loglik - fit.n * np.log(units).sum(), abs=1e-5)
    assert other.se["weight[0]"] == pytest.approx(fit.se["weight[0]"], rel=1e-5)


@pytest.mark.parametrize("law", ["gamma", "weibull", "exponential", "laplace", "student_t"])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_other_laws_in_any_units(law, unit):
    x = drawn(PAIRS[law], (60, 90))
    np.testing.assert_allclose(mp.fit_mixture(x * unit, 2, law).weights, mp.fit_mixture(x, 2, law).weights, rtol=1e-6)


def test_threads_change_no_digit(monkeypatch):
    x, found = clusters(40_000, 5, 4, 2)[0], []
    for threads in "13":
        monkeypatch.setenv("MAXPOST_THREADS", threads)
        found.append(mp.fit_mixture(x, 4).params)
    assert found[0].equals(found[1])


def test_the_rows_are_neither_written_to_nor_leaned_on():
    x = TWO.copy()
    x.flags.writeable = False
    expected = mp.fit_mixture(x, 2).table()
    fit = mp.fit_mixture(changed := TWO.copy(), 2)
    changed[:] = 0
    assert fit.table().equals(expected)


def test_a_table_is_read_by_name():
    table = pd.DataFrame(clusters(200, 2, 2, 4)[0], columns=["length", "width"])
    fit = mp.fit_mixture(table, 2)
    expected = mp.fit_mixture(table.to_numpy(), 2).predict(table.to_numpy())
    np.testing.assert_allclose(fit.predict(table[["width", "length"]].assign(label="a")), expected)
    np.testing.assert_allclose(fit.predict(table.iloc[0].tolist()), expected[:1])
    assert fit.components[0].names == ("length", "width")
    assert np.isnan(fit.predict([[np.nan, 1.0]])).all()
    with pytest.raises(mp.InputError, match="width"):
        fit.predict(table[["length"]])
    with pytest.raises(mp.InputError, match="1 column, but the mixture has 2"):
        fit.predict(np.zeros(5))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"x": []}, "empty"),
        ({"x": [1, 2, np.nan]}, "Row 2 of x is nan"),
        ({"x": pd.DataFrame({"a": [1.0, 2], "b": ["u", "v"]})}, "'b' does not hold numbers"),
        ({"x": np.zeros((2, 2, 2))}, "shape"),
        ({"x": np.zeros((3, 500))}, "from 1 to 200"),
        ({"x": mp.Censored([1, 2], [1, 3])}, "exact values"),
        ({"x": [1, 2, 2], "components": 3}, "2 different rows"),
        ({"x": [1, 2.5], "law": "poisson"}, "Row 1 of x is 2.5"),
        ({"x": [1, 0], "law": "gamma"}, "numbers above 0"),
        ({"x": [0.5, 1], "law": "beta"}, "below 1"),
        ({"x": np.eye(3), "law": "gamma"}, "only normal"),
        ({"law": "bernoulli"}, "one Bernoulli law"),
        ({"law": "norml"}, "Did you mean 'normal'"),
        ({"prior": "auto"}, '"weak", or None'),
        ({"weights": -np.ones(200)}, "at least 0"),
        *(({"components": each}, "whole number") for each in (0, 2.5, True, "normal", [], 10**6, range(1, 10**12))),
    ],
)
def test_bad_input(arguments, words):
    with pytest.raises(mp.InputError, match=words):
        mp.fit_mixture(**{"x": TWO} | arguments)


def test_columns_without_a_spread_of_their_own_are_named():
    table = pd.DataFrame({"a": TWO, "b": BELL[::-1], "same": 3.0, "total": TWO + BELL[::-1]})
    with pytest.raises(mp.NoEstimateError, match="Leave them out") as raised:
        mp.fit_mixture(table)
    assert raised.value.columns == ["same", "total"]
    assert len(mp.fit_mixture(table.drop(columns=raised.value.columns)).components) == 2
    with pytest.raises(mp.NoEstimateError, match="1 different row"):
        mp.fit_mixture(np.ones(9))
