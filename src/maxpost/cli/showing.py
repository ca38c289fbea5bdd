"""Results to standard output, and everything else to standard error. A user's text is never markup."""

import ast
import json
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

_TEXT = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_LAW = r"mp\.\w+\([^()]*\)"
_VALUE = rf"{_TEXT}|{_LAW}|True|False|None|-?\d+(?:\.\d+)?(?:e-?\d+)?"
_KEYWORDS = (
    "prior|family|link|weights|precision|trials|offset|cluster|cov|dispersion|theta|power|df|intercept|"
    "noise|fixed|level|kind|reml|groups|zero|hurdle|scale"
)
_COMMANDS = {
    "fit": "maxpost fit",
    "fuse": "maxpost fuse",
    "fit_distribution": "maxpost dist",
    "rank_distributions": "maxpost dist without --law",
}
_REMEDY = re.compile(
    rf"mp\.File\(path, (?P<option>\w+)=(?P<setting>{_VALUE}|\[(?:{_TEXT}|[\d, ])*\])\)"
    rf"|\b(?P<keyword>{_KEYWORDS})=(?P<value>{_VALUE}|\{{(?:{_TEXT}: (?:{_VALUE})(?:, )?)+\}}|(?=[ .,;]|$))"
    rf"|(?P<law>mp\.[A-Z]\w+\([^()]*\))|mp\.(?P<function>{'|'.join(_COMMANDS)})\b"
    rf"|(?<!\w){_TEXT}"  # a quoted name or cell is the user's, and stays as it is
)


def show(text: str) -> None:
    _write(text, sys.stdout)


def tell(text: str) -> None:
    from maxpost.report.text import printable

    _write("\n".join(map(printable, text.split("\n"))), sys.stderr)


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(f"{text}\n".encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def show_json(content: Mapping[str, Any]) -> None:
    from maxpost.estimate.saved import plain

    show(json.dumps(plain(content), indent=2, allow_nan=False))


def show_table(
    title: str,
    names: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    *,
    heading: str = "",
    facts: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
) -> None:
    """A table in the layout of a fit's summary."""
    from maxpost.report import text
    from maxpost.report.records import Summary, Table

    show(text.render(Summary(title, facts or {}, [Table(heading, names, columns)], {}, notes)))


def respelled(message: str) -> str:
    """A message with its remedies as flags to paste: `prior="jeffreys"` becomes `--prior jeffreys`."""
    return _REMEDY.sub(_as_flags, message)


def _as_flags(remedy: re.Match[str]) -> str:
    name, written = remedy["option"] or remedy["keyword"], remedy["setting"] or remedy["value"]
    if remedy["law"]:
        return _as_prior_text(remedy["law"])
    if not name:
        return _COMMANDS.get(remedy["function"], remedy[0])
    flag = "--" + name.replace("_", "-")
    if not written:
        return flag
    try:
        value = ast.literal_eval(re.sub(rf"{_TEXT}|({_LAW})", _law_as_text, written))
    except (SyntaxError, ValueError):
        return remedy[0]
    if isinstance(value, bool):
        return flag if value else f"--no-{flag[2:]}"
    if isinstance(value, dict):
        value = [f"{term}={each}" for term, each in value.items()]
    words = ["none" if each is None else str(each) for each in (value if isinstance(value, list) else [value])]
    return " ".join(f"{flag} {shlex.quote(word)}" for word in words)


def _law_as_text(found: re.Match[str]) -> str:
    return _as_prior_text(found[1]) if found[1] else found[0]


def _as_prior_text(law: str) -> str:
    return repr(law.removeprefix("mp.").lower())
