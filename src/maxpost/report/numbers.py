"""Numbers as a reader wants them."""

import math
import re
from collections.abc import Sequence

MISSING = "NaN"


def number(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, with an exponent only for the very small and the very large."""
    if math.isnan(value):
        return MISSING
    if value == 0:
        return "0"
    scientific = f"{value:.{digits - 1}e}"
    if not 1e-4 <= abs(value) < 10 ** max(digits, 7):
        return scientific
    return f"{value:,.{max(digits - 1 - int(scientific.partition('e')[2]), 0)}f}"


def count(value: float) -> str:
    """A number of rows or parameters, which weights and priors can make fractional."""
    return f"{value:,.0f}" if math.isclose(value, round(value, 0), rel_tol=1e-9) else number(value)


def pvalue(value: float) -> str:
    if math.isnan(value):
        return MISSING
    return "<1e-16" if value < 1e-16 else f"{value:.0e}" if value < 1e-4 else f"{value:.4f}"


def resolving_digits(value: float, se: float) -> int:
    """Enough significant digits of `value` to show the second digit of its standard error."""
    if not (0 < se < abs(value) < math.inf):
        return 4
    return min(max(math.floor(math.log10(abs(value))) - math.floor(math.log10(se)) + 2, 4), 13)


def on_decimal_points(cells: Sequence[str]) -> list[str]:
    """Pad the cells to one width, with their decimal points in line."""
    wholes = [len(re.split(r"\.|(?<=\d)e", cell)[0]) for cell in cells]
    widest = max(wholes, default=0)
    shifted = [" " * (widest - whole) + cell for cell, whole in zip(cells, wholes, strict=True)]
    width = max(map(len, shifted), default=0)
    return [cell.ljust(width) for cell in shifted]
