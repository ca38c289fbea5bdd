"""A summary as plain text."""

import textwrap
import unicodedata
from collections.abc import Mapping

from maxpost.report.numbers import on_decimal_points
from maxpost.report.records import Summary, Table

WIDTH = 80


class Text(str):
    """A string that a prompt or a notebook shows as it would print."""

    def __repr__(self) -> str:
        return str(self)


def render(summary: Summary) -> Text:
    tables = list(map(_table, summary.tables))
    width = min(max(*(_width(table[0]) for table in tables), WIDTH), 110)
    notes = [line for note in summary.notes for line in _wrapped("- ", note, width)]
    head = [printable(summary.title), *_labelled(summary.facts, width)]
    blocks = [head, *tables, _labelled(summary.measures, width), notes]
    return Text("\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks if block))


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and other control characters in a user's name."""
    return "".join(
        character if character.isprintable() or unicodedata.category(character) == "Zs" else repr(character)[1:-1]
        for character in text
    )


def _table(table: Table) -> list[str]:
    names = list(map(printable, (table.title, *table.names)))
    widest = max(map(_width, names))
    lines = [name + " " * (widest - _width(name)) for name in names]
    for heading, cells in table.columns.items():
        padded = on_decimal_points(cells)
        column = [f"{heading:^{max(map(len, padded), default=0)}}", *padded]
        width = max(map(len, column))
        lines = [f"{line}  {cell:>{width}}" for line, cell in zip(lines, column, strict=True)]
    return [lines[0], "-" * _width(lines[0]), *lines[1:]]


def _labelled(facts: Mapping[str, str], width: int) -> list[str]:
    indent = max(map(len, facts), default=0) + 2
    return [line for label, fact in facts.items() for line in _wrapped(label.ljust(indent), fact, width)]


def _wrapped(label: str, text: str, width: int) -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=printable(label),
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width(text: str) -> int:
    """The cells of a terminal that `text` fills."""
    return sum(
        0 if unicodedata.combining(character) else 1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
    )
