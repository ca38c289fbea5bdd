"""Values that cost a pass over the data, and so are computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Later(Generic[Value]):
    """Call it for its value. A pickle holds the value, and never the rows behind it."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute = compute

    def __call__(self) -> Value:
        value = self._compute()
        self._compute = lambda: value
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return known, (self(),)


def known(value: Value) -> Later[Value]:
    return Later(lambda: value)
