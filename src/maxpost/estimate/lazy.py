"""Values that cost a pass over the data, and so are computed on first use."""

from collections.abc import Callable
from math import nan
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Lazy(Generic[Value]):
    """Call it for its value. A pickle holds the value, and never the rows behind it.

    `otherwise` is shown and saved in its place if the rows have changed before it was asked for.
    """

    def __init__(self, compute: Callable[[], Value], otherwise: object = nan) -> None:
        self._compute, self.otherwise = compute, otherwise

    def __call__(self) -> Value:
        value = self._compute()
        self._compute = lambda: value
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return known, (self(),)


def known(value: Value) -> Lazy[Value]:
    return Lazy(lambda: value)
