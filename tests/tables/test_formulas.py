"""The allow-list, the limits, and the formulas that would otherwise mean something else in silence."""

import builtins
import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_helpers import learned, matrix

import maxpost as mp

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"y": rng.random(40), "x": rng.normal(size=40), "z": rng.random(40), "g": list("abcd") * 10})
WIDE = {f"c{at}": rng.integers(0, 3, 6) for at in range(2000)} | {"y": np.arange(6)}


def sum_of(count, pattern="c{}", joint=" + "):
    return joint.join(map(pattern.format, range(count)))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x**2", r"write I\(x\*\*2\)"),
        ("y ~ z + x^2", r"write I\(x\*\*2\)"),
        ("y ~ x*x", r"write I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"as in I\(x\*\*2\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ 0.5:x", r"inside I\(\)"),
        ("y ~ x > 0", r"inside I\(\)"),
        ("y - x ~ z", r"inside I\(\)"),
        ("y/x ~ z", r"inside I\(\)"),
        ("y ~ y + x", "on both sides"),
        ("y + x", "has the form"),
        ("y ~ ", "has the form"),
        ("poly(y, 2) ~ x", "cannot be the response"),
        ("y ~ factor(g)", r"Write C\("),
        ("~ x", "needs a response"),
        ("y ~ x ~ z", "cannot be read"),
        ("y ~ (x + z", "cannot be read"),
        ("y ~ x z", "cannot be read"),
        ("y ~ 0", "no coefficients"),
        ("y ~ x + 1 | g", "brackets of its own"),
        ("y ~ X", "Did you mean 'x'"),
        ("y ~ . - zz", "Did you mean 'z'"),
        ("y ~ np.log(z)", r"Write log\("),
        ("y ~ x + offset(z)", "beside the formula"),
        ("y ~ log(z, 2)", "one column and nothing else"),
        ("y ~ log(x)", r"log\(x\) has no finite value in row 0, where x is -1.*above 0"),
        ("y ~ I(1 / (z - z))", "no finite value in row 0"),
        ("y ~ I(exp(1000 * z) > 1)", r"exp\(1000 \* z\) has no finite value"),
        ("y ~ I(1e200 * z):I(2e200 * z)", "overflows in row 0"),
        ("y ~ log(g)", "column 'g' holds text"),
        ("y ~ I(g == 1)", "compares text with a number"),
        ("y ~ I(x & z)", "joins conditions"),
        ("y ~ I(x > 0 and z > 0)", "Join conditions"),
        ("y ~ log(poly(x, 2))", "several columns"),
        ("y ~ bs(x, df=k)", "cannot see variables"),
        ("y ~ bs(x, df=2)", "df must be a whole number from 3"),
        ("y ~ bs(x, knots=[50])", "within the bounds"),
        ("y ~ cr(x)", "df must be"),
        ("y ~ poly(I(x > 0), 2)", "less than the number of distinct values, 2"),
        ("y ~ scale(0 * x + 0.1)", "constant"),
        ("y ~ C(g, contr.sum)", "only contrast allowed"),
        ("y ~ C(g, levels=['a', 'b'])", "leaves out 'c', 'd'"),
        ("y ~ C(g, Treatment('e'))", "no row has the base 'e'"),
    ],
)
def test_refusals_say_what_to_write(formula, message):
    with pytest.raises(mp.InputError, match=message):
        learned(formula, TABLE)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        pytest.param("c0" + " " * 200_000, "length is past the limit", id="length"),
        pytest.param("(" * 5000 + "c0" + ")" * 5000, "nesting is past the limit", id="brackets"),
        pytest.param("abs(" * 150 + "c0" + ")" * 150, "nesting .* past the limit", id="calls"),
        pytest.param("abs(" * 5000 + "c0" + ")" * 5000, "cannot be read", id="more calls"),
        pytest.param("I(" + "-" * 20_000 + "c0)", "cannot be read", id="signs"),
        pytest.param("I(" + "c0 + " * 20_000 + "c0)", "cannot be read|nesting", id="sum"),
        pytest.param("\\'" * 50_000, "cannot", id="quotes"),
        pytest.param(f"({sum_of(30)})**20", "past the limit", id="power"),
        pytest.param(sum_of(40, joint="*"), "past the limit", id="product"),
        pytest.param(sum_of(17, joint=":"), "order is past the limit", id="order"),
        pytest.param(sum_of(12, "C(c{})", ":"), "products is past the limit", id="categories"),
        pytest.param(sum_of(8, "poly(c{}, 30, raw=True)", ":"), "columns is past the limit", id="columns"),
        pytest.param(sum_of(4, "poly(c{}, 30, raw=True)", ":"), "computed columns is past", id="computed"),
        (".**2", "past the limit"),
        ("I(9**9**9)", "uses no column"),
        ("I(c0 + 9**9**9)", "no finite value"),
        pytest.param(f"I(c0 + {'9' * 400})", "too large", id="digits"),
        ("poly(c0, 1000000000)", "from 1 to 30"),
        ("bs(c0, df=1000000000)", "to 1,000"),
        ("bs(c0, degree=1000000000)", "to 30"),
        ("cr(c0, df=1e9)", "to 1,000"),
    ],
)
def test_limits(right, message):
    with pytest.raises(mp.InputError, match=message):
        learned(f"y ~ {right}", WIDE)


def test_large_formulas_below_the_limits():
    assert len(learned("y ~ .", WIDE).encoder.names) == 2001
    assert len(learned(f"y ~ {sum_of(2000)}", WIDE).encoder.names) == 2001
    assert len(learned(f"y ~ ({sum_of(40)})**2", WIDE).encoder.names) == 1 + 40 + 780
    assert len(learned("y ~ (c0 + c1)**999999", WIDE).encoder.names) == 4


def test_too_many_columns_from_levels():
    ids = np.arange(2000)
    with pytest.raises(mp.InputError, match=r"'C\(a\):C\(b\)', the number of columns is past"):
        learned("a ~ C(a):C(b)", {"a": ids, "b": ids})


@pytest.mark.parametrize("name", ["a", "log", "class", "Sepal.Length", "µ", "_0", "a b", "x-ray", "(1)", "it's", "1"])
def test_any_column_name(name):
    table = {"y": [1, 2, 3], name: [1.0, 2.0, 4.0]}
    spellings = [f"`{name}`"] + [name] * (name.replace(".", "").isidentifier())
    for written in spellings:
        names, values = matrix(f"y ~ 0 + {written} + scale(log({written}))", table)
        assert names == [name, f"scale(log({written}))"]
        np.testing.assert_allclose(values, [[1, -1], [2, 0], [4, 1]], atol=1e-15)


@pytest.mark.parametrize("name", ["a b", "x-ray", "cost ($)"])
def test_missing_backticks_are_pointed_out(name):
    with pytest.raises(mp.InputError, match="in backticks"):
        learned(f"y ~ {name}", {"y": [1, 2], name: [1, 2]})


def test_levels_with_brackets():
    table = {"y": [1, 2, 3], "age": pd.cut([5, 15, 25], [0, 10, 20, 30])}
    names, _ = matrix("y ~ C(age, Treatment('(10, 20]'))", table)
    assert [name.rpartition("[T.")[2] for name in names[1:]] == ["(0, 10]]", "(20, 30]]"]


def test_the_dot_leaves_out_columns_with_another_role():
    assert matrix("log(y) ~ .", TABLE, weights="z", cluster="g")[0] == ["Intercept", "x"]


def test_small_integers_do_not_overflow():
    table = {"y": [1, 2], "a": np.array([100, 120], np.int8), "b": np.array([3, 250], np.uint8)}
    _, values = matrix("y ~ 0 + I(a**2) + I(b - 251) + poly(b, 2, raw=True) + a:b", table)
    assert values.tolist() == [[10_000, -248, 3, 9, 300], [14_400, -1, 250, 62_500, 30_000]]


@contextlib.contextmanager
def nothing_evaluated():
    """formulaic runs code only through `eval`."""
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtins, "eval", lambda *arguments: calls.append(arguments))
        yield
    assert not calls


@pytest.mark.parametrize(
    "code",
    [
        *("print(x)", "I(__import__('math').pi * x)", "I(x.__class__)", "I(x.sum())", "x[0]", "I(TABLE)"),
        *("I((lambda: x)())", "I([v for v in x])", "I(f'{x}')", "I((k := x))", "{len(x)}", "Q('x')", "log(*x)"),
        *("bs(x, **z)", "bs(x, _state=1)", "C(g, levels=sorted(g))", "C(g, Treatment(len(g)))", "I(x)(x)"),
        *("I(x if z else x)", "I(x @ x)", "I(x << 2)", "I('a' * 3 + x)", "log(`x`.real)", "I(x + 1j)"),
    ],
)
def test_code_is_refused_on_both_sides(code):
    learned("y ~ x", TABLE)  # imports may use eval
    for formula in (f"y ~ {code}", f"{code} ~ z"):
        with nothing_evaluated(), pytest.raises(mp.InputError):
            learned(formula, TABLE)


PIECES = [
    *"xzgy.01 2+-*/:^~|()[]{},=<>&%`'\"\\\n#_@",
    *("**", "%in%", "==", "I(", "C(", "log(", "bs(", "cr(", "poly(", "scale(", "df=", "levels=", "1e308"),
    *("lambda ", "len(", ".real", "True", "None", "Treatment(", "knots=", "degree=", "\0", "é", "x)", "3)"),
]
LITERALS = st.sampled_from(["0", "-1", "4", "2.5", "1e999", "True", "None", "'a'", "[]", "[0.5]", "['a', 1]", "x"])
OPTIONS = "df knots degree raw levels scale center ddof lower_bound upper_bound constraints include_intercept"
CALLS = st.builds(
    "{}({}{})".format,
    st.sampled_from(["bs", "cr", "poly", "scale", "center", "C", "log", "I"]),
    st.sampled_from(["x", "z", "g", "x > 0", "g == 'a'", "z * 1e308", "0 * x", "1 == 1 + 0 * x"]),
    st.lists(
        st.builds(", {}{}".format, st.sampled_from(["", *(f"{name}=" for name in OPTIONS.split())]), LITERALS),
        max_size=2,
    ).map("".join),
)


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | CALLS, st.sampled_from(["y ~ {}", "{} ~ z"]))
def test_any_text_gives_finite_columns_or_a_clear_error(text, template):
    learned("y ~ cr(x, df=3)", TABLE)
    with nothing_evaluated(), contextlib.suppress(mp.InputError):
        names, values = matrix(template.format(text), TABLE)
        assert values.shape == (len(TABLE), len(names))
        assert np.isfinite(values).all()
