"""The components over the data, how surely the rows belong to them, and BIC against their number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.mixture.fitted import FittedMixture
from maxpost.mixture.layout import Layout
from maxpost.report.records import Bars, Curve, Layer, Panel, Points, Section
from maxpost.report.wording import percent

_MOST_BARS, _CURVE_POINTS, _MOST_POINTS, _MOST_NAMED = 80, 120, 2000, 8
_LOG_AXIS_RATIO = 300
_SURE = 0.9
# The radius that holds 95% of a normal law in a plane.
_RADIUS = 2.4477


@np.errstate(all="ignore")
def sections(
    layout: Layout, weights: Array, components: Sequence[Any], candidates: Array, fitted: FittedMixture | None
) -> list[Section]:
    panels = [(_on_a_line if layout.width == 1 else _in_a_plane)(layout, weights, components, fitted)]
    if len(candidates) > 1:
        numbers, _, bics = candidates[np.isfinite(candidates[:, 2])].T
        layers: list[Layer] = [Curve(numbers, bics, guide=True), Points(numbers, bics)]
        levels = [str(number) * (number in numbers) for number in range(int(numbers.max()) + 1)]
        panels.append(Panel("How many components", "components", "BIC", layers, "Lower is better.", x_levels=levels))
    return [Section("The components", panels)]


def _label(place: int, weights: Array) -> str:
    return f"{place}: {percent(float(weights[place]))}" * (len(weights) <= _MOST_NAMED)


def _on_a_line(layout: Layout, weights: Array, laws: Sequence[Any], fitted: FittedMixture | None) -> Panel:
    """Each component has its own points on the axis, so that a narrow one is drawn whole."""
    tails = np.array([law.quantile([0.002, 0.02, 0.5, 0.98, 0.998]) for law in laws])
    low, high = tails[:, 1].min(), tails[:, 3].max()
    low, high = max(tails[:, 0].min(), low - (high - low) / 4), min(tails[:, 4].max(), high + (high - low) / 4)
    discrete = layout.law.discrete
    in_logs = not discrete and 0 == layout.law.support[0] < low and high > _LOG_AXIS_RATIO * tails[:, 2].min() / 10
    spaced = np.geomspace if in_logs else np.linspace
    bars = int(np.clip(4 * (fitted.model.rows.n if fitted else 1) ** (1 / 3), 10, _MOST_BARS))
    edges, step = spaced(low, high, bars + 1), 1.0 if discrete else fitted and not in_logs and fitted.model.rows.step[0]
    if step and high - low < 1000 * step:  # bars that held different numbers of rounded values would be jagged
        origin = fitted.model.rows.values[0, 0] if fitted else 0.0
        width = step * np.ceil((high - low + step) / (_MOST_BARS if discrete else bars) / step)
        edges = np.arange(origin + step * (np.floor((low - origin) / step) - 0.5), high + width, width)
    if discrete:
        x = (edges[1:] + edges[:-1]) / 2
        heights = np.array([np.diff(law.cdf(edges)) / np.diff(edges) for law in laws])
    else:
        own = [law.quantile(np.linspace(0.002, 0.998, _CURVE_POINTS // 2)) for law in laws]
        x = np.unique(np.clip(np.concatenate([spaced(low, high, 2 * _CURVE_POINTS), *own]), low, high))
        heights = np.array([law.pdf(x) for law in laws]) * (x if in_logs else 1)
    heights *= weights[:, None]
    layers: list[Layer] = [Curve(x, own, _label(place, weights), series=place) for place, own in enumerate(heights)]
    if len(laws) > 1:
        layers.append(Curve(x, heights.sum(axis=0), "all", guide=True))
    caption = "Each component is drawn in proportion to its share."
    if fitted is not None:
        rows = fitted.model.rows
        counted = np.histogram(rows.values[0], edges, weights=rows.counts)[0] / rows.n
        layers.insert(0, Bars(edges, counted / np.diff(np.log(edges) if in_logs else edges), "data"))
        caption += " Their sum should follow the bars."
        if (outside := 1 - counted.sum()) > 1e-9:
            caption += f" Beyond the edges lie {100 * outside:.2g}% of the data."
    x_label = layout.columns[0] if layout.columns else "count" if discrete else "observation"
    y_label = "probability" if discrete else "density of the logarithm" if in_logs else "density"
    return Panel(
        "The components" + " over the data" * bool(fitted), x_label, y_label, layers, caption, log_x=bool(in_logs)
    )


def _in_a_plane(layout: Layout, weights: Array, laws: Sequence[Any], fitted: FittedMixture | None) -> Panel:
    """Of more than two columns, the plane in which the components lie farthest apart (Fisher 1936)."""
    means, covs = np.array([law.mean for law in laws]), np.array([law.cov for law in laws])
    axes, centre, labels = np.eye(layout.width)[:, :2], np.zeros(layout.width), layout.labels[:2]
    caption = "An ellipse holds 95% of its component."
    if layout.width > 2 and len(laws) > 1:
        within, centre = np.tensordot(weights, covs, 1), weights @ means
        sd = np.sqrt(within.diagonal())
        whitener = np.linalg.inv(np.linalg.cholesky(within / sd / sd[:, None])) / sd
        apart = (means - centre) @ whitener.T
        # Two means settle one direction, and the differences in spread the other.
        spreads = whitener @ covs @ whitener.T - np.eye(layout.width)
        between = (apart.T * weights) @ apart + np.tensordot(weights, spreads @ spreads, 1) / 100
        axes = whitener.T @ np.linalg.eigh(between)[1][:, :-3:-1]
        strongest = np.abs(axes * sd[:, None]).argmax(axis=0)
        axes *= np.sign(axes[strongest, [0, 1]])
        labels = tuple(f"direction {n + 1}, most of all {layout.labels[each]}" for n, each in enumerate(strongest))
        caption = f"The {layout.width} columns are seen from where the components lie farthest apart. {caption}"
    turn = np.linspace(0, 2 * np.pi, _CURVE_POINTS)
    layers: list[Layer] = []
    if fitted is not None:
        rows = fitted.model.rows
        shown = np.unique(np.cumsum(rows.counts).searchsorted((np.arange(_MOST_POINTS) + 0.5) * rows.n / _MOST_POINTS))
        points, owners = (rows.values[:, shown].T - centre) @ axes, fitted.here.shares[:, shown].argmax(axis=0)
        for place in range(len(laws)):
            x, y = points[owners == place].T
            layers.append(Points(x, y, series=place, are_data=True))
        caption += " A row has the colour of its likeliest component."
    for place, (mean, cov) in enumerate(zip(means, covs, strict=True)):
        x, y = _RADIUS * np.linalg.cholesky(axes.T @ cov @ axes) @ [np.cos(turn), np.sin(turn)]
        middle = (mean - centre) @ axes
        layers.append(Curve(middle[0] + x, middle[1] + y, _label(place, weights), series=place))
    return Panel("The components" + " over the data" * bool(fitted), labels[0], labels[1], layers, caption)


def certainty(fitted: FittedMixture) -> Panel:
    rows, highest = fitted.model.rows, fitted.here.shares.max(axis=0)
    edges = np.linspace(0, 1, 21)
    edges = edges[edges > min(1 / len(fitted.here.shares), 0.5) - 0.049]
    counted = np.histogram(np.minimum(highest, 1), edges, weights=rows.counts)[0] / rows.n
    sure = percent(min(float(rows.counts @ (highest >= _SURE)) / rows.n, 1))
    caption = f"{sure} of the rows belong to one component with a chance of {_SURE:.0%} or more."
    x_label = "chance of the row's likeliest component"
    return Panel(
        "How surely rows belong",
        x_label,
        "share of rows",
        [Bars(edges, counted)],
        caption,
        x_percent=True,
        y_percent=True,
    )
