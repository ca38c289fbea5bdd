"""Everything that maxpost raises or warns."""

import os
import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches

_PACKAGE = os.path.dirname(__file__) + os.sep


class Error(Exception):
    """Base class of every maxpost error."""


class InputError(Error, ValueError):
    """The data or an argument cannot be used as given."""


class ChangedDataError(InputError):
    """A result needs the fit's rows again, and they have been changed in place since."""


class NoEstimateError(Error):
    """No finite optimum exists. `columns` names the terms at fault, where there are any."""

    def __init__(self, message: str, columns: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.columns = list(columns)


class ConvergenceError(Error):
    """An optimum may exist, but it was not reached."""


class FitWarning(UserWarning):
    """The result stands, but something about it needs attention."""


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def listed(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message, and count the rest."""
    everything = list(items)
    shown = ", ".join(repr(item) for item in everything[:most])
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name: it offers the nearest known one, or else lists them."""
    choices = list(known)
    by_lower_case = {choice.lower(): choice for choice in choices[:5000]}
    near = get_close_matches(str(name)[:200].lower(), by_lower_case, n=1)
    advice = f"Did you mean {by_lower_case[near[0]]!r}?" if near else f"Choose from {listed(choices, 16)}."
    return InputError(f"There is no {kind} {name!r}. {advice}")
