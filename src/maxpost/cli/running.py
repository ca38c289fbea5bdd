"""What every command shares: exit statuses, messages, signals and the options for reading a file."""

import inspect
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any

import typer

from maxpost.cli.arguments import Data, reading_options
from maxpost.cli.showing import respelled, tell
from maxpost.errors import Error, FitWarning, InputError, listed

BAD_INPUT, NO_ESTIMATE = 2, 3
_BY_SIGNAL = 128  # a shell's status for a process that a signal ended is this plus the signal's number
_SIGPIPE = 13


class _Stopped(BaseException):
    """A signal asks the process to end. Unwinding removes temporary and half-written files."""


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command. Where it takes `data`, it gets a `File` made from DATA and the reading options."""
    parameters = list(inspect.signature(function).parameters.values())
    reading = inspect.signature(reading_options).parameters
    reads = any(parameter.name == "data" for parameter in parameters)

    @wraps(function)
    def command(context: typer.Context, **given: Any) -> None:
        if status := _status_of(lambda: run(context.args, given)):
            raise typer.Exit(status)

    def run(surplus: list[str], given: dict[str, Any]) -> None:
        if surplus:
            raise InputError(
                f"There are too many arguments: {listed(surplus)}. Put quotes around a formula, a glob or a "
                "name with spaces, so that the shell passes it as one."
            )
        function(**(with_file(given) if reads else given))

    def with_file(given: dict[str, Any]) -> dict[str, Any]:
        from maxpost.tables.files import File

        options = {name: given.pop(name) for name in reading}
        return given | {"data": File(given["data"], **reading_options(**options))}

    if reads:
        parameters = [
            each.replace(annotation=Data if each.name == "data" and each.annotation == "File" else each.annotation)
            for each in (*parameters, *reading.values())
        ]
    parameters.insert(
        0, inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _status_of(work: Callable[[], None]) -> int:
    try:
        with _signals_raising(), _warnings_told():
            work()
            sys.stdout.flush()
    except Error as error:
        tell(f"Error: {respelled(str(error))}")
        return BAD_INPUT if isinstance(error, InputError) else NO_ESTIMATE
    except _Stopped as stopped:
        return _BY_SIGNAL + int(stopped.args[0])
    except MemoryError:
        tell("Error: There is not enough memory. Use fewer terms or levels, or a larger machine.")
        return NO_ESTIMATE
    except OSError as error:
        with suppress(OSError):  # or Python would meet the same failure again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _BY_SIGNAL + _SIGPIPE
        tell(f"Error: {error}")
        return BAD_INPUT
    return 0


@contextmanager
def _signals_raising() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        for each in earlier:  # a second Ctrl-C must not cut the clean-up short
            signal.signal(each, signal.SIG_IGN)
        raise _Stopped(number)

    known = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    earlier = {number: signal.getsignal(number) for number in known if signal.getsignal(number) != signal.SIG_IGN}
    if threading.current_thread() is not threading.main_thread():
        earlier = {}
    for number in earlier:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def _warnings_told() -> Iterator[None]:
    """Tell each warning once, as a sentence, and after the result, where it is seen."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        try:
            yield
        finally:
            for message in dict.fromkeys(str(warning.message) for warning in caught):
                tell(f"Warning: {respelled(message)}")
