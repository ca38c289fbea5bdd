"""The sizes past which a formula or a response is refused, and not attempted."""

from maxpost.errors import InputError

FORMULA_CHARACTERS = 200_000
NESTING = 100
TERMS = 50_000
FACTORS_IN_A_TERM = 16
COLUMNS = 2_000_000
COMPUTED_COLUMNS = 50_000
"""Columns of transforms and numeric products. Unlike those of a category, each is held in full."""
COMPUTED_VALUES = 2_000_000_000
"""Those columns times the rows, for a table in memory."""
BASIS_COLUMNS = 1_000
CURVES = 100
"""Levels of a category that each have a smooth of their own."""
SMOOTH_COLUMNS = 5_000
DEGREE = 30
CLASSES = 10_000
ORDERED_CLASSES = 200
"""A row's predictors have a covariance of this size squared."""
LONE_CLASSES = 200
"""Classes of a response in which nearly every row has its own."""
LONE_LEVELS = 1_000
"""Levels of a category in which every row has its own."""
GROUP_EFFECTS = 50
"""Effects of one grouping. Correlated, they have 1,275 scales."""
COMBINATIONS = 2**62
"""Of the levels of a grouping's categories, so that one integer can stand for each."""
COEFFICIENTS = 50_000_000
EXPANSION_STEPS = 500_000


def enforce(amount: int, limit: int, what: str, remedy: str) -> None:
    if amount > limit:
        raise InputError(f"{what} is past the limit of {limit:,}. {remedy}")
