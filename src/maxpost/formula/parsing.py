"""A formula's text, expanded into terms.

formulaic can run Python while it parses, so it gets the formula with a placeholder for each name and call.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

from maxpost.errors import InputError, unknown
from maxpost.formula import limits
from maxpost.formula.expressions import (
    QUOTED,
    Constant,
    Transformed,
    Variable,
    column_variable,
    columns_used,
    constants_beside,
    parse_variable,
    written,
)
from maxpost.formula.smooths.calls import SMOOTH_CALL, SmoothCall, for_column, parse_smooth
from maxpost.tables.containers import in_case_of

Product: TypeAlias = tuple[int, ...]
"""The factors of a term, as places among the variables. The intercept has none."""
_Terms: TypeAlias = dict[frozenset[int], Product]

_ONE = ()
_OPERATORS = re.compile(r"[-+~*/:^]+|in")
_ESCAPED_BRACKETS = {ord(mark): f"\\x{ord(mark):02x}" for mark in "()[]{}`"}
_SMOOTH = "s(…)"
_SMOOTH_ALONE = (
    "A smooth is a term of its own on the right of ~. For a curve in each level write s(x, by=g), and for two numbers "
    "together te(x, z)."
)
_FEWER_TERMS = "Use fewer terms, or interactions of a lower order."
_HOW_TO_GROUP = "Write a grouped term in brackets of its own, as in 'y ~ x + (1 + x | g)'."


class Bar(NamedTuple):
    """`(intercept + terms | grouping)`. With `||`, the effects are not `correlated`."""

    grouping: Product
    intercept: bool
    terms: tuple[Product, ...]
    correlated: bool


class _BarTree(NamedTuple):
    effects: Any
    groupings: Any
    correlated: bool


@dataclass(frozen=True)
class Formula:
    responses: tuple[Variable, ...]
    variables: tuple[Variable, ...]
    terms: tuple[Product, ...]
    intercept: bool
    bars: tuple[Bar, ...] = ()
    smooths: tuple[tuple[SmoothCall, Product], ...] = ()
    """Each with the places of its `variables`."""


def formula_of_columns(names: Iterable[str]) -> Formula:
    variables = tuple(map(column_variable, names))
    return Formula((), variables, tuple((place,) for place in range(len(variables))), True)


@lru_cache(maxsize=32)
def parse_formula(text: str, columns: tuple[str, ...], reserved: tuple[str, ...], any_case: bool) -> Formula:
    """`.` stands for the columns that are neither in the response, nor after a bar, nor `reserved`.

    With `any_case`, the columns take the letter case in which the formula writes them.
    """
    limits.enforce(len(text), limits.FORMULA_CHARACTERS, "The formula's length", "Use . for many columns.")
    if "~" not in text.rstrip()[:-1]:
        raise InputError(f"A formula has the form 'response ~ a + b'; got {text!r:.80}.")
    places: dict[Variable, int] = {}
    smooths: dict[int, SmoothCall] = {}
    left, right, bar_trees = _syntax_tree(text, places, columns, smooths)
    named = list(places)
    if any_case:
        columns = in_case_of(columns, columns_used(named))
        reserved = in_case_of(reserved, columns)
    known = set(columns)
    for name in columns_used(named):
        if name not in known:
            raise _unquoted(text, columns, name) or unknown("column", name, columns)
    responses = tuple(dict.fromkeys(named[place] for place in _response_places(left)))
    after_bars = [named[place] for tree in bar_trees.values() for place in _leaves(tree.groupings)]
    taken = {*columns_used([*responses, *after_bars]), *reserved}
    others = [places.setdefault(column_variable(name), len(places)) for name in columns if name not in taken]
    dots = _smoothed_dots(smooths, others, places)
    variables = list(places)
    expansion = _Expansion(variables, others, dots)
    try:
        products = expansion.ordered(right)
        if any(len(term) > 1 and not bar_trees.keys().isdisjoint(term) for term in products):
            raise InputError("A grouped term cannot be part of an interaction. Write a slope as (1 + x | g).")
        trees = [bar_trees[term[0]] for term in products if term and term[0] in bar_trees]
        products = [term for term in products if bar_trees.keys().isdisjoint(term)]
        bars = [bar for tree in trees for bar in _bars(tree, expansion, places)]
        misplaced = [*(term for term in products if len(term) > 1), tuple(_leaves(left))]
        misplaced += (term for bar in bars for term in (*bar.terms, bar.grouping))
        variables = list(places)
        if smooths and any(variables[at].name == _SMOOTH for term in misplaced for at in term):
            raise InputError(_SMOOTH_ALONE)
        calls = [smooths[term[0]] for term in products if term and term[0] in smooths]
        products = [term for term in products if smooths.keys().isdisjoint(term)]
    except RecursionError:
        raise InputError("The formula's signs are nested too deeply. Join its terms with +.") from None
    for response in responses:
        if isinstance(response.expression, Transformed) and response.expression.transform.fields:
            raise InputError(f"{response.name} gives several columns, so it cannot be the response.")
        is_smoothed = any(response in call.variables for call in calls)
        if is_smoothed or any((places[response],) in terms for terms in (products, *(bar.terms for bar in bars))):
            raise InputError(f"The response {response.name!r} is on both sides of the formula. Remove one.")
    used: dict[int, int] = {}

    def renumbered(*terms: Product) -> tuple[Product, ...]:
        return tuple(tuple(used.setdefault(place, len(used)) for place in term) for term in terms if term)

    terms = renumbered(*products)
    bars = [bar._replace(terms=renumbered(*bar.terms), grouping=renumbered(bar.grouping)[0]) for bar in bars]
    smoothed = tuple((call, renumbered(tuple(places[each] for each in call.variables))[0]) for call in calls)
    return Formula(responses, tuple(variables[place] for place in used), terms, _ONE in products, tuple(bars), smoothed)


def _smooth_place(call: SmoothCall, places: dict[Variable, int], smooths: dict[int, SmoothCall]) -> int:
    for each in call.variables:
        places.setdefault(each, len(places))
    place = places.setdefault(Variable(_SMOOTH, Constant(call.name), True), len(places))
    smooths[place] = call
    return place


def _smoothed_dots(
    smooths: dict[int, SmoothCall], others: Sequence[int], places: dict[Variable, int]
) -> dict[int, dict[int, int]]:
    """By the place of each `s(.)`, and then by that of a column, the place of the column's smooth.

    A column that has an `s` of its own is left out, and that of `by` stands as it is.
    """
    variables, dots = list(places), {place: call for place, call in smooths.items() if not call.operands}
    own = columns_used([call.operands[0] for call in smooths.values() if len(call.operands) == 1])
    columns = [at for at in others if variables[at].name not in own] if dots else []
    return {
        place: {
            at: at if variables[at] == call.by else _smooth_place(for_column(call, variables[at]), places, smooths)
            for at in columns
        }
        for place, call in dots.items()
    }


def _bars(tree: _BarTree, expansion: "_Expansion", places: dict[Variable, int]) -> list[Bar]:
    """One for each grouping, as `a/b` has two. What stands after the bar is placed again, as a category."""
    effects, groupings = expansion.ordered(tree.effects), [term for term in expansion.ordered(tree.groupings) if term]
    if not (effects and groupings):
        raise InputError(f"A grouped term needs an effect before its bar, and a column after it. {_HOW_TO_GROUP}")
    bars = []
    for grouping in groupings:
        categories = [replace(expansion.variables[place], as_category=True) for place in grouping]
        for each in categories:
            if isinstance(each.expression, Transformed) and each.expression.transform.fields:
                raise InputError(f"{each.name} gives several columns, so it cannot stand after a bar.")
        own = tuple(places.setdefault(each, len(places)) for each in categories)
        bars.append(Bar(own, _ONE in effects, tuple(filter(None, effects)), tree.correlated))
    return bars


def _leaves(node: Any) -> list[int]:
    """The places of the variables in a tree."""
    pending, places = [node], []
    while pending:
        if _symbol(node := pending.pop()):
            pending += node.args
        elif node.token[0] == "v":
            places.append(int(node.token[1:]))
    return places


def _syntax_tree(
    text: str, places: dict[Variable, int], columns: Sequence[str], smooths: dict[int, SmoothCall]
) -> tuple[Any, Any, dict[int, _BarTree]]:
    """Both sides of the formula, and its grouped terms by place. A leaf named `v3` is the variable whose place is 3.

    It fills in `places`, and `smooths` by place.
    """
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    # The tokenizer would count a bracket inside a quoted level, such as '(0, 10]'.
    escaped = re.sub(QUOTED, lambda m: m[0] if m[0][0] == "`" else m[0].translate(_ESCAPED_BRACKETS), text)
    words: list[str] = []
    opened: list[int] = []
    bars: dict[int, _BarTree] = {}
    constants = constants_beside(columns)
    try:
        for token in tokenize(escaped):
            kind, word = token.kind.value, token.token
            if kind == "python" and SMOOTH_CALL.match(word):
                word = f"v{_smooth_place(parse_smooth(word, constants), places, smooths)}"
            elif kind in ("name", "python"):
                variable = column_variable(word) if kind == "name" else parse_variable(word, constants)
                word = f"v{places.setdefault(variable, len(places))}"
            elif kind == "operator" and _OPERATORS.fullmatch(word):
                word = "%in%" if word == "in" else word
            elif word in ("|", "||") and opened:
                pass
            elif word == "(":
                opened.append(len(words))
                limits.enforce(len(opened), limits.NESTING, "The formula's nesting", "Use fewer brackets.")
            elif word == ")":
                start = opened.pop()
                if {"|", "||"}.intersection(inside := words[start + 1 :]):
                    place = places.setdefault(Variable("(… | …)", Constant(" ".join(inside)), True), len(places))
                    bars[place], word = _bar_tree(inside, bars), f"v{place}"
                    del words[start:]
            elif not (kind == "value" and re.fullmatch(r"\.|0|[1-9]\d{0,5}", word, re.ASCII)):
                raise _unquoted(text, columns) or _stray(word)
            words.append(word)
        tree = _parser().get_ast(" ".join(words), context={})
    except (FormulaicError, IndexError, KeyError):
        advice = "Check its brackets, and that + joins its terms."
        raise _unquoted(text, columns) or InputError(f"The formula {text!r:.200} cannot be read. {advice}") from None
    if _symbol(tree) != "~" or len(tree.args) != 2:
        raise InputError(f"The formula {text!r:.80} needs a response on the left of ~, as in 'y ~ a + b'.")
    if bars and not bars.keys().isdisjoint(_leaves(tree.args[0])):
        raise InputError(f"A grouped term belongs on the right of ~. {_HOW_TO_GROUP}")
    return tree.args[0], tree.args[1], bars


def _bar_tree(words: list[str], earlier: dict[int, _BarTree]) -> _BarTree:
    """Each side of the bar is read as a formula's right side is, so it has an intercept unless it says otherwise."""
    at, *more = (at for at, word in enumerate(words) if word in ("|", "||"))
    if more or "~" in words or not 0 < at < len(words) - 1 or any(f"v{place}" in words for place in earlier):
        raise InputError(f"A grouped term has one bar, with effects before it and columns after it. {_HOW_TO_GROUP}")
    sides = (_parser().get_ast(" ".join(["y ~", *side]), context={}).args[1] for side in (words[:at], words[at + 1 :]))
    return _BarTree(next(sides), next(sides), words[at] == "|")


@cache
def _parser() -> Any:
    from formulaic.parser import DefaultFormulaParser

    return DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if hasattr(node, "operator") else None


def _response_places(node: Any) -> list[int]:
    leaves = []
    while _symbol(node) == "+" and len(node.args) == 2:
        node, last = node.args
        leaves.append(last)
    leaves.append(node)
    if any(_symbol(leaf) or leaf.token[0] != "v" for leaf in leaves):
        raise InputError(
            "The response must be one column, or a column for each class joined by +. "
            "Put arithmetic inside I(), as in I(a / b) ~ x, and a name with other marks in backticks."
        )
    return [int(leaf.token[1:]) for leaf in reversed(leaves)]


class _Expansion:
    """formulaic's algebra of terms, in its order, at a cost linear for sums and capped for products."""

    def __init__(self, variables: Sequence[Variable], others: Sequence[int], dots: dict[int, dict[int, int]]) -> None:
        self.variables, self.others, self.dots = variables, others, dots
        self.steps = -4 * len(variables)

    def ordered(self, node: Any) -> list[Product]:
        return sorted(self.of(node).values(), key=len)

    def of(self, node: Any) -> _Terms:
        pending = []
        while _symbol(node) and len(node.args) == 2:  # a long sum is too deep to recurse into
            pending.append(node)
            node = node.args[0]
        terms = self._operand(node)
        for step in reversed(pending):
            terms = self._combined(step, terms)
            most = limits.TERMS + len(self.others) * (1 + len(self.dots))
            limits.enforce(len(terms), most, "The formula's number of terms", _FEWER_TERMS)
        return terms

    def _operand(self, node: Any) -> _Terms:
        symbol = _symbol(node)
        if symbol == ".":
            self._spend(len(self.others))
            return {frozenset([place]): (place,) for place in self.others}
        if symbol:
            signs = []
            while _symbol(node) and len(node.args) == 1:
                signs.append(_symbol(node))
                node = node.args[0]
            return self.of(node) if set(signs) == {"+"} else {}
        if node.token != "1" and node.token[0] != "v":
            raise _stray(node.token)
        product = _ONE if node.token == "1" else (int(node.token[1:]),)
        if product and product[0] in self.dots:
            self._spend(len(self.others))
            return {frozenset([place]): (place,) for place in self.dots[product[0]].values()}
        return {frozenset(product): product}

    def _combined(self, node: Any, left: _Terms) -> _Terms:
        symbol = _symbol(node)
        if symbol in ("**", "^"):
            return self._power(left, node)
        right = self.of(node.args[1])
        if symbol == "-":
            for key in right:
                left.pop(key, None)
                for by_column in self.dots.values():  # s(.) - x
                    left.pop(frozenset(by_column.get(place, place) for place in key), None)
            return left
        if symbol == "+":
            return _joined(left, right)
        if symbol in (":", "*"):
            if left == right and [len(term) for term in left.values()] == [1]:
                raise self._not_a_power(left, f"{symbol} itself")
            products = self._products(left, right)
            return products if symbol == ":" else _joined(_joined(left, right), products)
        outer, inner = (left, right) if symbol == "/" else (right, left)
        common = tuple(dict.fromkeys(place for term in outer.values() for place in term))
        return _joined(outer, self._products({frozenset(common): common}, inner))

    def _power(self, base: _Terms, node: Any) -> _Terms:
        exponent = getattr(node.args[1], "token", "")
        if len(base) == 1 and _symbol(node.args[0]) != ".":
            raise self._not_a_power(base, f"{_symbol(node)} {exponent if exponent.isdecimal() else 'n'}")
        if not exponent.isdecimal():
            raise InputError("The order of interactions must be a whole number, as in (a + b + c)**2.")
        terms = base
        for _ in range(min(int(exponent), len(base) + 1) - 1):
            terms = self._products(terms, base)
        return terms

    def _products(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        terms: _Terms = {}
        for left_key, left_term in left.items():
            for right_key, right_term in right.items():
                if (key := left_key | right_key) not in terms:
                    limits.enforce(len(key), limits.FACTORS_IN_A_TERM, "A term's order", _FEWER_TERMS)
                    terms[key] = tuple(dict.fromkeys(left_term + right_term))
            limits.enforce(len(terms), limits.TERMS, "The formula's number of terms", _FEWER_TERMS)
        return terms

    def _spend(self, steps: int) -> None:
        self.steps += steps
        limits.enforce(self.steps, limits.EXPANSION_STEPS, "The formula's number of products", _FEWER_TERMS)

    def _not_a_power(self, base: _Terms, how: str) -> InputError:
        name = ":".join(written(self.variables[place]) for term in base.values() for place in term) or "1"
        return InputError(f"In a formula, {name} {how} means plain {name}. For a power, write I({name}**2).")


def _joined(terms: _Terms, more: _Terms) -> _Terms:
    for key, term in more.items():
        terms.setdefault(key, term)
    return terms


def _stray(word: str) -> InputError:
    if "|" in word:
        return InputError(f"{word!r:.40} cannot stand here in a formula. {_HOW_TO_GROUP}")
    return InputError(
        f"{word!r:.40} cannot stand here in a formula. Put arithmetic inside I(), as in I(2 * x), "
        "and a column's name in backticks if it is a number or has other marks."
    )


def _unquoted(text: str, columns: Sequence[str], piece: str = "") -> InputError | None:
    """The error for a column with a space or a mark in its name, if the formula has one outside backticks."""
    bare = re.sub(QUOTED, "", text[:10_000])
    for name in columns:
        if piece in name and not re.fullmatch(r"[\w.]*|\W*", name) and name in bare:
            return InputError(f"Write the column {name!r} in backticks in the formula: `{name}`.")
    return None
