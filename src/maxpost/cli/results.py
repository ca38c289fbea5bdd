"""Where an estimate goes: the screen, a saved model and a report. No output replaces an input."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from maxpost.atomic import replacing
from maxpost.cli import answers
from maxpost.cli.showing import show, show_json, show_table
from maxpost.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.estimate.base import Estimate
    from maxpost.tables.files import File


def check_outputs(outputs: Mapping[str, str | None], data: "File | None", models: Sequence[str] = ()) -> None:
    """Refuse, before the work begins, an output that could not be written or would replace an input."""
    inputs = []
    for path in (*(stored.path for stored in (data.stored if data else ())), *models):
        with suppress(OSError):
            inputs.append(os.stat(os.path.expanduser(path)))
    with suppress(OSError, ValueError):
        inputs += [os.fstat(sys.stdin.fileno())] if data and data.path == "-" else []
    flags: dict[str, str] = {}
    for flag, given in outputs.items():
        if given is None:
            continue
        path = os.path.realpath(os.path.expanduser(given))
        if given == "-" or os.path.isdir(path):
            raise InputError(f"{flag} needs the name of a file; got {given!r}.")
        if os.path.exists(path) and any(os.path.samestat(os.stat(path), each) for each in inputs):
            raise InputError(f"{flag} {given} would replace an input. Give another name.")
        if flags.setdefault(path, flag) != flag:
            raise InputError(f"{flags[path]} and {flag} name the same file. Give each its own.")
        if not os.access(folder := os.path.dirname(path), os.W_OK):
            problem = "is not writable" if os.path.isdir(folder) else "does not exist"
            raise InputError(f"Cannot write {given!r}: its folder {problem}.")


def write(estimate: "Estimate", save: str | None, report: str | None) -> None:
    """Write both files or neither."""
    with ExitStack() as files:
        if report is not None:
            estimate.report(files.enter_context(replacing(report)))
        if save is not None:
            estimate.save(save)


def present(estimate: "Estimate", level: float, asked: Sequence[answers.Answer] = (), *, as_json: bool) -> None:
    if as_json:
        show_json(answers.as_json(estimate, asked))
    else:
        show(estimate.summary(level))
        answers.show_after(asked, level)


def show_ranking(title: str, ranking: "pd.DataFrame", notes: Sequence[str] = ()) -> None:
    """A table from `compare` or `rank_distributions`."""
    from maxpost.report.numbers import count, pvalue

    formats = {"weight": "{:.3f}".format, "ks": "{:.4f}".format, "effective_parameters": count, "parameters": count}
    formats["p"] = lambda value: pvalue(value) if value >= 0 else ""
    columns = {
        str(name): [formats.get(name, "{:,.2f}".format)(value) for value in values]
        for name, values in ranking.select_dtypes("number").dropna(axis="columns", how="all").items()
    }
    show_table(title, list(ranking.index), columns, notes=notes)
