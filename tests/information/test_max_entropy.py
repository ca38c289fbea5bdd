import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import maxpost as mp

DIE = np.arange(1, 7)


def mean(x):
    return x


def square(x):
    return x**2


def test_no_constraint_is_uniform():
    found = mp.max_entropy(["a", "b", "c", "d"], base=2)
    assert_allclose(found.probabilities, 0.25, rtol=1e-15)
    assert (found.entropy, found.kl, found.multipliers.shape) == (2, 0, (0,))
    assert "2 bits" in repr(found)


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e-150, 0), (1e150, 0), (1, 1e15)])
def test_jaynes_die_in_any_units(unit, shift):
    multiplier = optimize.brentq(lambda m: special.softmax(m * DIE) @ DIE - 4.5, 0, 1, xtol=1e-15)
    found = mp.max_entropy(DIE * unit + shift, [(mean, 4.5 * unit + shift)])
    assert_allclose(found.probabilities, special.softmax(multiplier * DIE), rtol=1e-13)
    assert_allclose(found.multipliers * unit, [multiplier], rtol=1e-13)
    assert found.entropy == pytest.approx(1.61358, abs=1e-5)


def test_known_laws_come_out():
    k = np.arange(100_000)
    assert_allclose(mp.max_entropy(k, [(mean, 3)]).probabilities[:99], stats.geom(0.25).pmf(k[:99] + 1), rtol=1e-11)
    tilted = mp.max_entropy(range(1500), [(mean, 700)], prior=mp.Poisson(2))
    assert_allclose(tilted.probabilities, stats.poisson(700).pmf(k[:1500]), rtol=1e-9, atol=1e-200)
    x = np.linspace(-500, 500, 10_001)
    assert_allclose(mp.max_entropy(x, [(mean, 1), (square, 5)]).multipliers, [1 / 4, -1 / 8], rtol=1e-11)


@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([0.1, 1, 4]))
def test_a_tilted_prior_is_recovered_from_its_moments(seed, count, strength):
    generator = np.random.default_rng(seed)
    values, prior = generator.normal(size=(count, 30)), generator.dirichlet(np.ones(30))
    p = special.softmax(strength * generator.normal(size=count) @ values + np.log(prior))
    values *= 10.0 ** generator.integers(-9, 9, (count, 1))
    found = mp.max_entropy(range(30), zip(values, values @ p, strict=True), prior)
    assert_allclose(found.probabilities, p, atol=1e-10)
    assert found.kl == pytest.approx(stats.entropy(p, prior), abs=1e-8)


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        ([(mean, 6)], [0, 0, 0, 0, 0, 1]),
        ([(lambda x: x > 4, 0), (mean, 2.5)], [0.25, 0.25, 0.25, 0.25, 0, 0]),
        ([(mean, 3), (square, 9)], [0, 0, 1, 0, 0, 0]),
        ([(mean, 2.3), (square, 0.7 * 4 + 0.3 * 9)], [0, 0.7, 0.3, 0, 0, 0]),
        ([(mean, 3.5), (square, 18.5)], [0.5, 0, 0, 0, 0, 0.5]),
        ([(lambda x: x < 3, 0.6), (lambda x: x > 4, 0.4)], [0.3, 0.3, 0, 0, 0.2, 0.2]),
    ],
)
def test_targets_on_the_edge_give_exact_zeros(constraints, expected):
    found = mp.max_entropy(DIE, constraints)
    assert_allclose(found.probabilities, expected, rtol=1e-12, atol=0)
    assert np.isinf(found.multipliers).any()
    assert not np.isnan(found.multipliers).any()


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_any_face_is_found_and_a_step_beyond_it_refused(seed, count):
    generator = np.random.default_rng(seed)
    values, size = generator.normal(size=(count, 12)), generator.integers(1, count + 1)
    values[0] = np.where(np.arange(12) < size, 0, 0.1 + abs(values[0]))
    p = np.append(generator.dirichlet(np.ones(size)), np.zeros(12 - size))
    rotation = stats.ortho_group.rvs(count, random_state=generator)
    targets = values @ p
    found = mp.max_entropy(range(12), zip(rotation @ values, rotation @ targets, strict=True))
    assert_allclose(found.probabilities, p, atol=1e-10)
    targets[0] -= 1e-7
    with pytest.raises(mp.NoEstimateError, match="cannot be met"):
        mp.max_entropy(range(12), zip(rotation @ values, rotation @ targets, strict=True))


@pytest.mark.parametrize("tiny", [1e-6, 1e-12, 1e-40, 1e-200])
def test_targets_just_inside_the_edge(tiny):
    found = mp.max_entropy([0, 1], [(mean, tiny)])
    assert_allclose(found.probabilities, [1 - tiny, tiny], rtol=1e-10)
    assert_allclose(found.multipliers, special.logit(tiny), rtol=1e-10)


def test_redundant_constraints_change_nothing():
    alone = mp.max_entropy(DIE, [(mean, 4.5)])
    found = mp.max_entropy(DIE, [(lambda x: 1, 1), (mean, 4.5), (lambda x: 0.1 * x + 7, 7.45), (mean, 4.5)])
    assert_allclose(found.probabilities, alone.probabilities, rtol=1e-13)
    assert_allclose(found.multipliers, [0, *alone.multipliers, 0, 0], rtol=1e-13)


def test_a_constraint_lost_in_rounding_is_reported():
    with pytest.warns(mp.FitWarning, match=r"constraints\[1\] \(square\) had no effect"):
        mp.max_entropy(1e8 + DIE, [(mean, 1e8 + 3), (square, (1e8 + 3) ** 2 + 1)])
    far = mp.max_entropy(1e8 + DIE, [(mean, 1e8 + 3), (lambda x: (x - 1e8 - 3) ** 2, 1)])
    assert_allclose(far.probabilities @ np.array([DIE, DIE**2]).T, [3, 10])


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(2, 12))
def test_moments_of_a_nearly_degenerate_distribution_can_be_met(seed, count, size):
    generator = np.random.default_rng(seed)
    powers = generator.normal(size=size) ** np.arange(1, count + 1)[:, None]
    p = generator.dirichlet(np.full(size, 0.03))
    for values in (powers, generator.integers(0, 2, (count, size))):
        found = mp.max_entropy(range(size), zip(values, values @ p, strict=True))
        assert_allclose(values @ found.probabilities, values @ p, atol=1e-10 * abs(values).max())
        assert found.entropy >= stats.entropy(p) - 1e-7


def test_a_wide_support_does_not_hide_a_negative_variance():
    with pytest.raises(mp.NoEstimateError, match="square"):
        mp.max_entropy(range(5000), [(mean, 3), (square, 9 - 1e-7)])


def test_both_margins_of_a_table_give_independence():
    cells = [(a, b) for a in "xy" for b in range(3)]
    rows, columns = {"x": 0.3, "y": 0.7}, {0: 0.2, 1: 0.3, 2: 0.5}
    constraints = [(lambda c, v=v: v in c, share) for v, share in (rows | columns).items()]
    assert_allclose(mp.max_entropy(cells, constraints).probabilities, [rows[a] * columns[b] for a, b in cells])


def test_functions_of_one_outcome_and_labelled_priors():
    found = mp.max_entropy(DIE, [(math.log, 1.2), (lambda x: 1 if x in (2, 3) else 0, 0.3)])
    assert_allclose([found.probabilities @ np.log(DIE), found.probabilities[1:3].sum()], [1.2, 0.3])
    assert_allclose(mp.max_entropy("abc", prior=mp.Counts({"c": 3, "a": 1})).probabilities, [0.25, 0, 0.75])
    small = mp.max_entropy(np.array([10, 20, 30], "int8"), [(square, 500)])
    assert small.probabilities @ [100, 400, 900] == pytest.approx(500)


@pytest.mark.parametrize(
    ("constraints", "prior", "message"),
    [
        ([(square, 10), (mean, 7)], None, r"^constraints\[1\] \(mean\).*between 1 and 6"),
        ([(mean, 6 + 1e-9)], None, r"6.000000001"),
        ([(mean, 5)], [0.5, 0.5, 0, 0, 0, 0], "between 1 and 2 on the outcomes that the prior allows"),
        (
            [(lambda x: x % 2, 0.5), (mean, 3), (square, 8)],
            None,
            r"^constraints\[2\].*with constraints\[1\] \(mean\) = 3\. ",
        ),
        ([(mean, 3), (lambda x: 2 * x, 6.000001)], None, r"^constraints\[1\].*with constraints\[0\]"),
    ],
)
def test_the_constraint_at_fault_is_named(constraints, prior, message):
    with pytest.raises(mp.InputError, match=message) as caught:
        mp.max_entropy(DIE, constraints, prior)
    assert len(caught.value.columns) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((6,), "support must list"),
        (([],), "support must list"),
        (([1, 1],), "more than once"),
        ((DIE, (mean, 3)), "list of pairs"),
        ((DIE, [(3, mean)]), "list of pairs"),
        ((DIE, [(mean, np.nan)]), "expected value nan"),
        ((DIE, [([1, 2], 1.5)]), "each of the 6"),
        (([0, 1], [(np.log, -1)]), "-inf at the outcome 0"),
        ((DIE, [], [0.5, 0.5]), "each of the 6"),
        ((DIE, [], {"a": 1}), "no probability"),
        ((DIE, [], np.ones(6)), "mp.Counts"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(mp.InputError, match=message):
        mp.max_entropy(*arguments)


def test_a_function_that_raises_is_named():
    with pytest.raises(mp.InputError, match=r"constraints\[0\] \(log\) has no value"):
        mp.max_entropy([0, 1, 2], [(math.log, 0.2)])
