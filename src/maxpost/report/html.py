"""A summary as HTML: a fragment for a notebook, or a whole page with its pictures."""

import base64
import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from maxpost.atomic import replacing
from maxpost.report.numbers import on_decimal_points
from maxpost.report.records import Report, Summary
from maxpost.report.text import printable
from maxpost.report.wording import around_names, unmarked

if TYPE_CHECKING:
    from jinja2 import Template


def fragment(summary: Summary, heading_level: int = 1) -> str:
    return _template("summary.html").render(summary=summary, heading_level=heading_level)


def write_page(path: str | os.PathLike[str], report: Report) -> None:
    _import_matplotlib()
    from maxpost.report.figures import svg

    page, in_full = _template("page.html"), fragment(report.summary, heading_level=3)
    text = page.render(**vars(report), in_full=in_full, image=lambda panel: _address(svg(panel)))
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
def _template(name: str) -> "Template":
    """The summary's text is made printable here, and the page's by the filters that find its names."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("maxpost.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=(lambda value: printable(str(value))) if name == "summary.html" else None,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {each.__name__: each for each in (on_decimal_points, around_names, unmarked)}
    return templates.get_template(name)
