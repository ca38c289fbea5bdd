"""Numbers as a reader wants them."""

import math

MISSING = "NaN"


def number(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, with an exponent only for the very small and the very large."""
    if math.isnan(value):
        return MISSING
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def count(value: float) -> str:
    """A number of rows or parameters, which weights and priors can make fractional."""
    return f"{value:,.0f}" if math.isclose(value, round(value, 0), rel_tol=1e-9) else number(value)


def pvalue(value: float) -> str:
    if math.isnan(value):
        return MISSING
    return "<1e-16" if value < 1e-16 else f"{value:.0e}" if value < 1e-4 else f"{value:.4f}"
