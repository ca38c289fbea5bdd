"""Names, column order and values equal those of formulaic's own model matrix."""

import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from table_helpers import all_rows, dense, learned, predicted

import maxpost as mp
from maxpost.formula.saving import encoder_from_dict, encoder_to_dict

rng = np.random.default_rng(0)
N = 90
TABLE = pd.DataFrame(
    {
        "y": rng.normal(size=N),
        "x": rng.normal(size=N),
        "z": rng.uniform(1, 5, N).round(1),
        "k": rng.integers(2, 5, N),
        "flag": rng.random(N) < 0.5,
        "a": rng.choice(["p", "q", "r"], N),
        "b": rng.choice(["u", "v"], N),
        "c": rng.choice(["m", "n", "o", "l"], N),
        "odd name": rng.uniform(1, 2, N),
    }
)
FACTORS = [
    *("x", "z", "flag", "a", "b", "c", "C(k)", "log(z)", "I(x**2)", "poly(x, 2)", "bs(z, df=4)"),
    *("bs(x, df=4, include_intercept=True)", "C(c, contr.treatment(base='n'))"),
]


def check(formula, table=TABLE):
    expected = formulaic.model_matrix(formula, table, context={}).rhs
    result = learned(formula, table)
    assert list(result.encoder.names) == list(expected.columns)
    np.testing.assert_allclose(dense(all_rows(result).design), expected.to_numpy(float), atol=1e-11)
    spans = [term.columns for term in result.encoder.terms]
    expected_spans = [places for term, places in expected.model_spec.term_indices.items() if term != "1"]
    assert [list(span) for span in spans] == expected_spans
    loaded = encoder_from_dict(json.loads(json.dumps(encoder_to_dict(result.encoder), allow_nan=False)))
    assert loaded.names == result.encoder.names
    np.testing.assert_allclose(predicted(loaded, table[3:9]), expected.to_numpy(float)[3:9], atol=1e-11)


@pytest.mark.parametrize(
    "right",
    [
        *FACTORS,
        *("1", ".", ". - a", "(. - c)**2", "0 + a:b", "a:b:c", "a + a:b:c", "x - 1", "-1 + a + b", "a/b/x"),
        *("b %in% a", "(a + b + x)^3", "(a + x)*(b + z) - a:z", "`odd name` + log(`odd name`):a", "{x*z}"),
        *("center(x) + scale(z)", "scale(x, center=False)", "scale(z, ddof=0)", "I(center(x)**2)"),
        *("poly(z, 5)", "poly(x, degree=3, raw=True)", "poly(scale(log(z)), 2)", "exp(-x) + log10(z)"),
        *("bs(x)", "bs(x, df=9, degree=2)", "bs(z, knots=[2, 3.5])", "bs(x, df=3, degree=0)"),
        "bs(x, df=6, lower_bound=-1, upper_bound=1, extrapolation='clip')",
        "bs(x, df=6, lower_bound=-1, upper_bound=1, extrapolation='zero')",
        *("cr(x, df=5)", "cr(z, df=6)", "cr(z, df=4, constraints='center')", "cr(x, knots=[0, 1])"),
        *("C(a, levels=['r', 'p', 'q'])", "C(a, Treatment('q')):x", 'C(a,Treatment(reference="r"))*b'),
        *("C(z > 3)", "C(flag)", "I(x > 0)", "I((x > 0) & ~flag)", "I(a == 'q')", "I(k % 2 + z // 2)"),
        *("a:bs(x, df=4)", "bs(x, df=4):a", "a:poly(x, 2):b", "poly(x, 2):bs(z, df=3)", "x:a:z"),
    ],
)
def test_chosen_formulas(right):
    check(f"y ~ {right}")


def joined(parts):
    operators = st.sampled_from([" + ", " + ", ":", ":", "*", "/", " - "])
    pair = st.builds("({}{}{})".format, parts, operators, parts)
    return pair | st.builds("({} + {} + {})**2".format, parts, parts, parts)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from(FACTORS), joined, max_leaves=5), st.sampled_from(["", "0 + "]))
def test_drawn_formulas(right, start):
    formula = f"y ~ {start}{right}"
    try:
        learned(formula, TABLE)
    except mp.InputError as error:
        assume(not any(reason in str(error) for reason in ("means plain", "no coefficients", "is empty")))
    check(formula)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.permutations(["a", "b", "c", "C(k)", "x"]), min_size=1, max_size=4), st.data())
def test_rank_reduction_without_the_lower_terms(orders, data):
    terms = [":".join(order[: data.draw(st.integers(1, 4))]) for order in orders]
    check(f"y ~ {data.draw(st.sampled_from('01'))} + {' + '.join(terms)}")
