"""`s(…)` and `te(…)` as a formula writes them."""

import ast
import math
import operator
import re
from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias

from maxpost.errors import InputError
from maxpost.formula import limits
from maxpost.formula.expressions import CONSTANTS, Transformed, Variable, syntax_tree, variable_of, written

Period: TypeAlias = tuple[float, float]

SMOOTH_CALL = re.compile(r"(s|te)\s*\(")
_OF_EVERY_COLUMN = re.compile(r"s\s*\(\s*\.\s*(?=[,)])")

_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
}  # fmt: skip
_FEWEST_KNOTS = 3


class SmoothCall(NamedTuple):
    """`periods` and `sizes` have an entry for each operand, which is None where the formula gives none."""

    name: str
    operands: tuple[Variable, ...]
    by: Variable | None
    periods: tuple[Period | None, ...]
    sizes: tuple[int | None, ...]
    is_optional: bool = False
    """It comes from `s(.)`, and so is the plain column if that has labels or few values."""

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.operands if self.by is None else (*self.operands, self.by)


def parse_smooth(code: str, constants: Collection[str]) -> SmoothCall:
    """`s(.)` has no operands."""
    if dot := _OF_EVERY_COLUMN.match(code):
        call = _parsed(syntax_tree(f"s(`.`{code[dot.end() :]}"), constants)
        return call._replace(name=call.name.replace("`.`", ".", 1), operands=())
    return _parsed(syntax_tree(code), constants)


def for_column(dotted: SmoothCall, column: Variable) -> SmoothCall:
    return dotted._replace(name=dotted.name.replace(".", written(column), 1), operands=(column,), is_optional=True)


def _parsed(node: ast.expr, constants: Collection[str]) -> SmoothCall:
    name = ast.unparse(node)
    if not (isinstance(node, ast.Call) and ast.unparse(node.func) in ("s", "te")):
        raise InputError(f"{name:.80} is not allowed. A smooth is a term of its own, as in y ~ s(x) + z.")
    count = 1 if ast.unparse(node.func) == "s" else 2
    if len(node.args) != count:
        raise InputError(f"{name:.80} cannot be read. Write s(x) for a curve, and te(x, z) for a surface.")
    options = {item.arg: item.value for item in node.keywords}
    if options.keys() - {"by", "period", "k"}:
        raise InputError(
            f"In {name:.80}, the only options are by, period and k. There is no basis to choose: for a cycle write "
            "s(hour, period=24), and for an effect of each level (1 | g)."
        )
    operands = tuple(variable_of(operand, constants) for operand in node.args)
    by = variable_of(options["by"], constants) if "by" in options else None
    for each in (*operands, *filter(None, [by])):
        if isinstance(each.expression, Transformed) and each.expression.transform.fields:
            raise InputError(f"In {name:.80}, {each.name:.80} gives several columns. Use the column itself.")
    if len({*operands, by}) <= count:
        raise InputError(f"{name:.80} has one column twice. Use different ones.")
    periods, sizes = (_literal(options[key], name) if key in options else None for key in ("period", "k"))
    if count == 1:
        periods, sizes = (periods,), (sizes,)
    elif not isinstance(sizes, tuple):
        sizes = sizes, sizes
    periods = (None, None) if periods is None else periods
    if not isinstance(periods, tuple) or not len(periods) == len(sizes) == count:
        raise InputError(f"In {name:.80}, give an entry for each column, as in k=(5, 10) or period=(None, 24).")
    sizes = tuple(_size(size, name) for size in sizes)
    return SmoothCall(name, operands, by, tuple(_period(each, name) for each in periods), sizes)


def _literal(node: ast.expr, name: str) -> Any:
    match node:
        case ast.Constant(value=None | int() | float() as value):
            return value
        case ast.Name(id=word) if word in CONSTANTS:
            return CONSTANTS[word]
        case ast.Tuple(items) | ast.List(items):
            return tuple(_literal(item, name) for item in items)
        case ast.UnaryOp(ast.USub(), operand):
            return _literal(ast.BinOp(ast.Constant(0), ast.Sub(), operand), name)
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            sides = _literal(left, name), _literal(right, name)
            if all(isinstance(side, int | float) for side in sides) and (sides[1] or not isinstance(sign, ast.Div)):
                return _ARITHMETIC[type(sign)](*map(float, sides))
    raise InputError(f"In {name:.80}, {ast.unparse(node):.80} must be written out as a number.")


def _period(value: Any, name: str) -> Period | None:
    match value if isinstance(value, tuple) else (0, value):
        case (0, None) if value is None:
            return None
        case (int() | float() as start, int() | float() as end) if 0 < end - start < math.inf:
            return float(start), float(end)
    raise InputError(f"In {name:.80}, a period is a length above 0, as in 24, or the two ends that meet: (0.5, 12.5).")


def _size(value: Any, name: str) -> int | None:
    if value is None or (type(value) is int and _FEWEST_KNOTS <= value <= limits.BASIS_COLUMNS):
        return value
    raise InputError(f"In {name:.80}, k must be a whole number from {_FEWEST_KNOTS} to {limits.BASIS_COLUMNS:,}.")
