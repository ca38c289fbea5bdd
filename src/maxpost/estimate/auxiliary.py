"""What is known of a parameter that is no coefficient, such as the noise's size."""

from math import nan
from typing import NamedTuple


class Auxiliary(NamedTuple):
    """In the parameter's own units, with 95% limits. NaN stands for what is not known."""

    estimate: float
    se: float = nan
    lower: float = nan
    upper: float = nan
