"""A summary as HTML: a fragment for a notebook, or a whole page with its pictures."""

import base64
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from maxpost.atomic import replacing
from maxpost.report.numbers import on_decimal_points
from maxpost.report.records import Section, Summary
from maxpost.report.text import printable

if TYPE_CHECKING:
    from jinja2 import Environment


def fragment(summary: Summary) -> str:
    return _templates().get_template("summary.html").render(summary=summary)


def write_page(path: str | os.PathLike[str], summary: Summary, sections: Sequence[Section]) -> None:
    _import_matplotlib()
    from maxpost.report.figures import svg

    page = _templates().get_template("page.html")
    text = page.render(summary=summary, sections=sections, image=lambda panel: _address(svg(panel)))
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _import_matplotlib() -> None:
    """It refuses to be imported under a wrong MPLBACKEND, though a report needs no back end."""
    if "matplotlib" not in sys.modules and (backend := os.environ.pop("MPLBACKEND", None)):
        try:
            with suppress(ValueError):
                import_module("matplotlib").rcParams["backend"] = backend
        finally:
            os.environ["MPLBACKEND"] = backend


def _address(svg: bytes) -> str:
    """As an image, an SVG can run nothing, and its ids cannot clash with another's."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode("ascii")


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("maxpost.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["on_decimal_points"] = on_decimal_points
    return templates
