"""Panels as matplotlib figures."""

import io
import warnings
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from maxpost.report.records import Bars, Curve, IntervalBars, Panel, Points, Section, Surface
from maxpost.report.text import printable

# From Okabe and Ito's palette, which readers with any colour vision can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_GREY = "#7d8590"
_WIDTH, _HEIGHT, _ROW_HEIGHT = 4.6, 3.4, 0.22  # inches
_LONGEST_NAME, _LONGEST_LABEL = 30, 48
# A user's name is never read as mathtext or TeX.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def sheet(title: str, sections: Sequence[Section]) -> Figure:
    """All the panels on one pyplot figure."""
    from matplotlib import pyplot

    panels = [panel for section in sections for panel in section.panels]
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    heights = [max(map(_height, panels[start : start + across])) for start in range(0, len(panels), across)]
    figure = pyplot.figure(figsize=(_WIDTH * across, sum(heights) + 0.4))
    figure.set_layout_engine("constrained", h_pad=0.1, w_pad=0.08)
    figure.suptitle(_label(title, 45 * across), fontweight="bold", **_LITERAL)
    # In a subfigure of its own, one panel's long names do not narrow the panels below it.
    cells = figure.subfigures(len(heights), across, squeeze=False, height_ratios=heights)
    for panel, cell in zip(panels, cells.flat, strict=False):
        _draw(cell.add_subplot(), panel)
    return figure


def svg(panel: Panel) -> bytes:
    """A report looks the same everywhere, and needs no TeX, whatever the user's matplotlibrc says."""
    image, own = io.BytesIO(), {"svg.fonttype": "none", "svg.hashsalt": "maxpost"}
    with style.context(["default", own]), warnings.catch_warnings():
        figure = Figure(figsize=(_WIDTH, _height(panel)), layout="constrained")
        _draw(figure.add_subplot(), panel)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently")  # the browser has the fonts
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def _height(panel: Panel) -> float:
    for layer in panel.layers:
        if isinstance(layer, IntervalBars):
            return max(1.1 + len(layer.names) * _ROW_HEIGHT * (1.7 if layer.captions else 1), 2.0)
    return _HEIGHT


def _draw(axes: Axes, panel: Panel) -> None:
    axes.set_title(_label(panel.title), loc="left", fontsize=11, fontweight="bold", **_LITERAL)
    axes.set_xlabel(_label(panel.x_label), **_LITERAL)
    axes.set_ylabel(_label(panel.y_label), **_LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9, color=_GREY)
    places = [layer.x for layer in panel.layers if isinstance(layer, Points | Curve | Surface)]
    if places and places[0].dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        whole = bool(places) and all(np.array_equal(x, np.rint(x)) for x in places)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
    if panel.log_x:
        axes.set_xscale("log")
    if panel.log_y:
        axes.set_yscale("log")
    colours, legend = cycle(_COLOURS), {}
    for layer in panel.layers:
        if isinstance(layer, IntervalBars):
            _draw_intervals(axes, layer)
            continue
        if isinstance(layer, Surface):
            _draw_surface(axes, layer)
            continue
        if isinstance(layer, Bars):
            artist: Any = axes.stairs(layer.heights, layer.edges, fill=True, color="#c9d1d9")
        elif isinstance(layer, Curve):
            artist = _draw_curve(axes, layer, _GREY if layer.guide else next(colours))
        else:
            artist = _draw_points(axes, layer, next(colours))
        if layer.label:
            legend[_label(layer.label, _LONGEST_NAME)] = artist
    if panel.diagonal:
        (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
        ends = [max(left, bottom), min(right, top)]
        axes.plot(ends, ends, color=_GREY, linewidth=1, linestyle="--", zorder=1, scalex=False, scaley=False)
    if legend:
        # A label that starts with "_" would be hidden, so the labels are set afterwards.
        box = axes.legend(legend.values(), ["x"] * len(legend), loc="best", frameon=False, fontsize=9)
        for entry, label in zip(box.get_texts(), legend, strict=True):
            entry.set(text=label, **_LITERAL)


def _draw_curve(axes: Axes, curve: Curve, colour: str) -> Any:
    if curve.lower is not None and curve.upper is not None:
        step: Any = "post" if curve.steps else None
        axes.fill_between(curve.x, curve.lower, curve.upper, step=step, color=colour, alpha=0.18, linewidth=0)
    line: dict[str, Any] = {"linewidth": 1, "linestyle": "--"} if curve.guide else {"linewidth": 1.8}
    return axes.plot(curve.x, curve.y, color=colour, drawstyle="steps-post" if curve.steps else "default", **line)[0]


def _draw_surface(axes: Axes, surface: Surface) -> None:
    colours: dict[str, Any] = {"cmap": "RdBu_r", "norm": CenteredNorm()} if surface.is_signed else {"cmap": "Greys"}
    filled = axes.contourf(surface.x, surface.y, surface.heights.T, levels=12, **colours)
    axes.figure.colorbar(filled, ax=axes).ax.tick_params(labelsize=9, color=_GREY)


def _draw_points(axes: Axes, points: Points, colour: str) -> Any:
    crowd = max(len(points.x) / 60, 1)
    opacity, size = max(crowd**-0.35, 0.3), max(5 * crowd**-0.2, 2.5)
    if points.lower is not None and points.upper is not None:
        axes.vlines(points.x, points.lower, points.upper, color=colour, linewidth=1, alpha=opacity)
    return axes.plot(points.x, points.y, "o", color=colour, markersize=size, alpha=opacity, markeredgewidth=0)[0]


def _draw_intervals(axes: Axes, intervals: IntervalBars) -> None:
    rows = np.arange(len(intervals.names))
    axes.axvline(0, color=_GREY, linewidth=1, linestyle="--")
    axes.hlines(rows, intervals.lower, intervals.upper, color=_COLOURS[0], linewidth=1.8)
    axes.plot(intervals.estimate, rows, "o", color=_COLOURS[0], markersize=5)
    axes.set_yticks(rows, [_label(name, _LONGEST_NAME) for name in intervals.names], **_LITERAL)
    axes.set_ylim(len(rows) - 0.5, -0.8 if intervals.captions else -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="y", color="#eaeef2")
    axes.set_axisbelow(True)
    if intervals.captions:
        axes.set_xticks([0])
        ends = np.array([intervals.estimate, intervals.lower, intervals.upper])
        axes.set_xlim(-1.08 if (ends < 0).any() else -0.05, 1.08 if (ends > 0).any() else 0.05)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    for row, caption in enumerate(intervals.captions):
        end, side = (-1, "left") if intervals.estimate[row] < 0 or axes.get_xlim()[1] < 1 else (1, "right")
        axes.text(end, row - 0.16, caption, ha=side, va="bottom", fontsize=8, color="#4d5661", bbox=backing)


def _label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Shortened in the middle, since names such as `region[T.north]` differ at their ends."""
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest // 2 - 1]}…{text[-longest // 2 :]}"
