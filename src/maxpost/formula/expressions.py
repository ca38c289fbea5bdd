"""The allow-list: a function call in a formula becomes a small tree of known operations, and is never run."""

import ast
import keyword
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from maxpost.errors import InputError, listed
from maxpost.formula import limits
from maxpost.formula.transforms import TRANSFORMS, Transform
from maxpost.tables.times import CALENDAR, from_objects, read_time

FUNCTIONS = "log", "log1p", "log10", "exp", "sqrt", "abs", "sin", "cos"
CONSTANTS = {"pi": math.pi}
"""Each has this meaning only for a table without a column of its name."""
COMPARISONS = "<", "<=", ">", ">=", "==", "!="
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.BitAnd: "&", ast.BitOr: "|", ast.Invert: "~", ast.USub: "negative", ast.UAdd: "positive",
}  # fmt: skip
_CALLS = "C", "I", "s", "te", *TRANSFORMS, *FUNCTIONS, *CALENDAR
_ALLOWED = f"A formula may use arithmetic, comparisons, and {', '.join(_CALLS)}."
_INSTEAD = {
    "factor": "Write C(…). ",
    "ns": "Write cr(…). ",
    **dict.fromkeys(("s", "te"), "A smooth is a term of its own, as in y ~ s(log(x)) + z. "),
    **dict.fromkeys(("ti", "t2"), "Write te(x, z), which leaves out what s(x) and s(z) beside it hold. "),
    "Surv": "Give the time as the response, and beside the formula event='status' and a family such as 'cox'. ",
    "strata": "Give it beside the formula, as in strata='site'. ",
    "cluster": "Give it beside the formula, as in cluster='id'. ",
    "frailty": "Write a grouped term, such as (1 | site). ",
    "offset": "Give it beside the formula, as in offset='log(exposure)'. ",
    **dict.fromkeys(("dayofweek", "day_of_week", "wday"), "Write weekday(…). "),
    **dict.fromkeys(("dayofyear", "yday"), "Write day_of_year(…). "),
    "cbind": "Give successes as the response, and their totals with the trials option. ",
}
_REFERENCE_KEYWORDS = {"contr.treatment": "base", "Treatment": "reference"}
# The options of a transform that are values of its column, and so may be written as dates.
_POSITIONS = "center", "knots", "lower_bound", "upper_bound"

QUOTED = r"""`[^`]*`|(?<!\\)(?:'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+")"""
_WORDS = re.compile(rf"{QUOTED}|\.?\d[\w.]*|[^\W\d][\w.]*+(?:\s*\()?")
_PYTHON_WORDS = {"True", "False", "None", "and", "or", "not", "if", "else", "in", "is"}


@dataclass(frozen=True)
class Name:
    column: str


@dataclass(frozen=True)
class Constant:
    value: float | str


@dataclass(frozen=True)
class Operation:
    text: str
    operator: str = field(compare=False)
    operands: tuple["Expression", ...] = field(compare=False)


@dataclass(frozen=True)
class Transformed:
    """A transform that learns from the data. What it learned is kept under `text`."""

    text: str
    transform: Transform = field(compare=False)
    operand: "Expression" = field(compare=False)


Expression: TypeAlias = Name | Constant | Operation | Transformed


@dataclass(frozen=True)
class Variable:
    """One factor as the formula writes it."""

    name: str
    expression: Expression
    is_code: bool = False
    """`name` is an expression, and not the name of a column."""
    as_category: bool = False
    order: tuple[Any, ...] | None = None
    reference: Any = None
    predictor: str = ""
    """Whose formula it is in, if not the mean's."""


def column_variable(name: str) -> Variable:
    return Variable(name, Name(name))


def parse_variable(code: str, constants: Collection[str] = ()) -> Variable:
    """Check a call such as `log(x)` or `C(g)` against the allow-list. It is named as formulaic names it.

    `constants` are those of `CONSTANTS` that name no column.
    """
    return variable_of(syntax_tree(code), constants, is_bare=False)


def variable_of(node: ast.expr, constants: Collection[str], *, is_bare: bool = True) -> Variable:
    """If it `is_bare`, a name alone is that column as it stands."""
    name = ast.unparse(node)
    if is_bare and isinstance(node, ast.Name):
        return column_variable(name.strip("`"))
    if isinstance(node, ast.Call) and _function_name(node) == "C":
        variable = _category(node, name, constants)
    else:
        variable = Variable(name, _expression(node, constants, outermost=True), is_code=True)
    if not any(isinstance(part, Name) for part in walk(variable.expression)):
        raise InputError(f"{name:.80} uses no column. Remove it, or put the column's name in backticks.")
    return variable


def walk(expression: Expression) -> Iterator[Expression]:
    """Every part of an expression, inner ones first."""
    if isinstance(expression, Operation):
        for operand in expression.operands:
            yield from walk(operand)
    elif isinstance(expression, Transformed):
        yield from walk(expression.operand)
    yield expression


def columns_used(variables: Sequence[Variable]) -> tuple[str, ...]:
    parts = (part for variable in variables for part in walk(variable.expression))
    return tuple(dict.fromkeys(part.column for part in parts if isinstance(part, Name)))


def tests_for_one_value(operation: Operation) -> bool:
    return operation.operator in ("==", "!=") and isinstance(operation.operands[-1], Constant)


def constants_beside(columns: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in CONSTANTS if name not in columns)


def written(variable: Variable) -> str:
    """As a formula must have it."""
    is_plain = variable.is_code or (
        re.fullmatch(r"[^\W\d][\w.]*", variable.name) and variable.name not in _PYTHON_WORDS
    )
    return variable.name if is_plain else f"`{variable.name}`"


def syntax_tree(code: str) -> ast.expr:
    """Python's parse of the code, where a column's name need not be a Python name."""
    hidden: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        word = match[0]
        if word[0] in "'\".0123456789" or word[-1] == "(" or word in _PYTHON_WORDS:
            return word
        if word.isascii() and word.isidentifier() and not keyword.iskeyword(word) and word[0] != "_":
            return word
        hidden[f"_{len(hidden)}"] = word
        return f" _{len(hidden) - 1} "

    limits.enforce(len(code), limits.FORMULA_CHARACTERS, "The formula's length", "Shorten it.")
    try:
        tree = ast.parse(_WORDS.sub(hide, code).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"{code!r:.80} cannot be read. Check its brackets, and put unusual column names in backticks."
        ) from None
    pending: list[tuple[ast.AST, int]] = [(tree, 1)]
    while pending:
        node, depth = pending.pop()
        limits.enforce(depth, limits.NESTING, f"The nesting of {code:.40}…", "Compute it as a column.")
        if isinstance(node, ast.Name):
            node.id = hidden.get(node.id, node.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, int) and abs(node.value) > 1e300:
            raise InputError(f"{code:.40}… holds a number that is too large.")
        elif isinstance(node, ast.JoinedStr):
            raise InputError(f"{code:.80} is not allowed. {_ALLOWED}")
        pending.extend((child, depth + 1) for child in ast.iter_child_nodes(node))
    return tree


def _expression(node: ast.expr, constants: Collection[str], *, outermost: bool = False) -> Expression:
    operands: list[ast.expr]
    operator: ast.AST
    match node:
        case ast.Name(id=name):
            return Constant(CONSTANTS[name]) if name in constants else Name(name.strip("`"))
        case ast.Constant(value=int() | float() as number):
            return Constant(float(number))
        case ast.Call():
            return _call(node, constants, outermost)
        case ast.BinOp(op=ast.BitXor()):
            raise InputError(f"In {ast.unparse(node):.80}, ^ is not a power. Write ** instead, as in I(x**2).")
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [ast.Constant(value=str() as label)]):
            return Operation(ast.unparse(node), _OPERATORS[type(test)], (_expression(left, constants), Constant(label)))
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            operands = [left, right]
        case ast.UnaryOp(operator, operand):
            operands = [operand]
        case _:
            operator, operands = node, []
    if type(operator) not in _OPERATORS:
        hint = "Join conditions as in (a > 0) & (b < 1). " if isinstance(node, ast.BoolOp | ast.Compare) else ""
        raise InputError(f"{ast.unparse(node):.80} is not allowed. {hint}{_ALLOWED}")
    text, symbol = ast.unparse(node), _OPERATORS[type(operator)]
    return Operation(text, symbol, tuple(_operand(operand, symbol, text, constants) for operand in operands))


def _operand(node: ast.expr, operator: str, text: str, constants: Collection[str]) -> Expression:
    """Quoted text is a date or a duration here."""
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str) and operator in (*COMPARISONS, "+", "-")):
        return _expression(node, constants)
    if read_time(node.value) is None:
        raise InputError(
            f"In {text:.80}, {node.value!r:.40} is not allowed. Write a date as '2024-03-31' or '2024-03-31 09:30', "
            "a duration as '7 days', and a test of text as g == 'a'."
        )
    return Constant(node.value)


def _call(node: ast.Call, constants: Collection[str], outermost: bool) -> Expression:
    function, text = _function_name(node), ast.unparse(node)
    if function in TRANSFORMS:
        kind = TRANSFORMS[function]
        options = {name: _literal(value, text) for name, value in _arguments(node, kind.arguments).items()}
        options |= {name: _as_number(options[name]) for name in _POSITIONS if name in options}
        try:
            transform = kind(**options)
        except InputError as error:
            raise InputError(f"In {text:.80}, {error}") from None
        if transform.fields is not None and not outermost:
            raise InputError(f"{text:.80} gives several columns, so it cannot be used inside an expression.")
        return Transformed(text, transform, _expression(node.args[0], constants))
    if function == "I" or function in FUNCTIONS or function in CALENDAR:
        _arguments(node, ())
        operand = _expression(node.args[0], constants)
        return operand if function == "I" else Operation(text, function, (operand,))
    if function == "C":
        raise InputError(f"{text:.80} is a category, so it cannot be used inside an expression.")
    plain = function.rpartition(".")[2]
    hint = f"Write {plain}(…). " if plain in (*FUNCTIONS, *CALENDAR) else _INSTEAD.get(plain, "")
    raise InputError(f"The function {function!r:.80} is not allowed. {hint}{_ALLOWED}")


def _as_number(option: Any) -> Any:
    if isinstance(option, tuple):
        return tuple(map(_as_number, option))
    time = read_time(option) if isinstance(option, str) else None
    return option if time is None else float(from_objects([time]).numbers()[0])


def _category(node: ast.Call, name: str, constants: Collection[str]) -> Variable:
    options = _arguments(node, ("contrasts", "levels"))
    order = reference = None
    if "levels" in options:
        order = _literal(options["levels"], name)
        if not isinstance(order, tuple) or len(set(order)) < len(order):
            raise InputError(f"In {name:.80}, levels must be a list without repeats.")
    match options.get("contrasts"):
        case None | ast.Name(id="contr.treatment" | "Treatment"):
            pass
        case ast.Call(args=values, keywords=keywords) as call if (
            len(values) + len(keywords) <= 1
            and (expected := _REFERENCE_KEYWORDS.get(_function_name(call)))
            and all(item.arg == expected for item in keywords)
        ):
            for value in (*values, *(item.value for item in keywords)):
                reference = _literal(value, name)
        case _:
            raise InputError(f"In {name:.80}, the only contrast allowed is contr.treatment(base='level').")
    return Variable(name, _expression(node.args[0], constants), True, True, order, reference)


def _function_name(node: ast.Call) -> str:
    return ast.unparse(node.func)


def _arguments(node: ast.Call, names: Sequence[str]) -> dict[str, ast.expr]:
    """The arguments after the first, by name."""
    options = dict(zip(names, node.args[1:], strict=False))
    valid = 1 <= len(node.args) <= len(names) + 1
    for item in node.keywords:
        valid = valid and item.arg in names and item.arg not in options
        options[str(item.arg)] = item.value
    if not valid:
        more = f", then any of {listed(names)}" if names else " and nothing else"
        raise InputError(f"In {ast.unparse(node):.80}, {_function_name(node)} takes one column{more}.")
    return options


def _literal(node: ast.expr, text: str, *, nested: bool = False) -> Any:
    match node:
        case ast.Constant(value=None | int() | float() | str() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items) if not nested:
            return tuple(_literal(item, text, nested=True) for item in items)
    raise InputError(
        f"In {text:.80}, {ast.unparse(node):.80} must be written out as a number, a quoted text or a list "
        "of them. A formula cannot see variables."
    )
