"""Panels as matplotlib figures."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from maxpost.report.records import Bars, Curve, IntervalBars, Panel, Points, Section, Surface
from maxpost.report.wording import exact, shortened, unmarked

# From Okabe and Ito's palette, which readers with any colour vision can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_GREY = "#7d8590"
_WIDTH, _HEIGHT, _ROW_HEIGHT = 4.6, 3.4, 0.22  # inches
_LONGEST_NAME, _LONGEST_LABEL = 30, 48
# So many characters of levels' names fit side by side under a panel.
_LEVELS_WIDTH, _LONGEST_LEVEL = 50, 20
_CAPTION_WIDTH, _LONGEST_CAPTION = 105, 800
_MARKERS = {0: "o", 1: "^", -1: "v"}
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


def single(panel: Panel) -> Figure:
    """One panel on a pyplot figure, with its caption."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(1.4 * _WIDTH, 1.4 * _height(panel)), layout="constrained")
    _draw(axes, panel)
    caption = textwrap.fill(shortened(unmarked(panel.caption), _LONGEST_CAPTION), _CAPTION_WIDTH)
    figure.supxlabel(caption, x=0.01, ha="left", fontsize=8, color="#4d5661", **_LITERAL)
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
    axes.spines[["left", "bottom"]].set_color(_GREY)
    _set_scales(axes, panel)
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
            artist = _draw_curve(axes, layer, _colour(layer.series, colours, is_grey=layer.guide))
        else:
            artist = _draw_points(axes, layer, _colour(layer.series, colours, is_grey=layer.are_data))
        if layer.label:
            legend[_label(layer.label, _LONGEST_NAME)] = artist
    for axis, is_logged in ((axes.xaxis, panel.log_x), (axes.yaxis, panel.log_y)):
        if is_logged:
            _write_out_logs(axis)
    if panel.diagonal:
        (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
        ends = [max(left, bottom), min(right, top)]
        axes.plot(ends, ends, color=_GREY, linewidth=1, linestyle="--", zorder=1, scalex=False, scaley=False)
    if legend:
        # A label that starts with "_" would be hidden, so the labels are set afterwards.
        box = axes.legend(legend.values(), ["x"] * len(legend), loc="best", edgecolor="none", fontsize=9)
        for entry, label in zip(box.get_texts(), legend, strict=True):
            entry.set(text=label, **_LITERAL)


def _colour(series: int | None, unused: Iterator[str], *, is_grey: bool) -> str:
    if series is not None:
        return _COLOURS[series % len(_COLOURS)]
    return _GREY if is_grey else next(unused)


def _set_scales(axes: Axes, panel: Panel) -> None:
    places = [layer.x for layer in panel.layers if isinstance(layer, Points | Curve | Surface)]
    if levels := [_label(level, _LONGEST_LEVEL) for level in panel.x_levels]:
        slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        is_crowded = len(levels) * (max(map(len, levels)) + 1) > _LEVELS_WIDTH
        axes.set_xticks(range(len(levels)), levels, **_LITERAL, **(slanted if is_crowded else {}))
        axes.set_xlim(-0.6, len(levels) - 0.4)
    elif places and places[0].dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        whole = bool(places) and not panel.x_percent and all(np.array_equal(x, np.rint(x)) for x in places)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
    for axis, is_percent in ((axes.xaxis, panel.x_percent), (axes.yaxis, panel.y_percent)):
        if is_percent:
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(FuncFormatter(lambda share, _: f"{exact(round(100 * share, 10))}%"))
    if panel.log_x:
        axes.set_xscale("log")
    if panel.log_y:
        axes.set_yscale("log")


def _write_out_logs(axis: Axis) -> None:
    """A few decades read better as 0.5, 1, 2 than as powers of 10."""
    low, high = axis.get_view_interval()
    if not 1e-4 < low < high < min(1e7, 1e5 * low):
        return
    locator = LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,))
    axis.set_major_locator(locator if high > 6 * low else MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: exact(value)))
    axis.set_minor_formatter(NullFormatter())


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
    opacity, size, depth = (min(opacity, 0.55), 0.9 * size, 0.9) if points.are_data else (opacity, size, 2)
    look: dict[str, Any] = {"color": colour, "alpha": opacity, "zorder": depth}
    if points.lower is not None and points.upper is not None:
        axes.vlines(points.x, points.lower, points.upper, linewidth=1.5 if crowd == 1 and depth > 1 else 1, **look)
    look |= {"markerfacecolor": "none", "markeredgewidth": 0.8} if points.bound else {"markeredgewidth": 0}
    return axes.plot(points.x, points.y, _MARKERS[points.bound], markersize=size, **look)[0]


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
    if not intervals.common_scale:
        axes.set_xticks([0])
        ends = np.array([intervals.estimate, intervals.lower, intervals.upper])
        axes.set_xlim(-1.08 if (ends < 0).any() else -0.05, 1.08 if (ends > 0).any() else 0.05)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    for row, caption in enumerate(intervals.captions):
        end, side = (0.01, "left") if intervals.estimate[row] < np.mean(axes.get_xlim()) else (0.99, "right")
        look: dict[str, Any] = {"fontsize": 8, "color": "#4d5661", "transform": axes.get_yaxis_transform()}
        axes.text(end, row - 0.16, caption, ha=side, va="bottom", bbox=backing, **look, **_LITERAL)


def _label(text: str, longest: int = _LONGEST_LABEL) -> str:
    return shortened(unmarked(text), longest)
