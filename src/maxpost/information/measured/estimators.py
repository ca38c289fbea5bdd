"""Information measures of measurements, from each row's nearest neighbours.

Each takes the cells of a tally: a variable's parts, and how many rows each cell has. Where rounding ties rows,
the result is the mean over every way of breaking the ties, so nothing is drawn at random.
"""

from collections.abc import Sequence
from math import log

import numpy as np
from scipy.special import digamma, xlogy

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError
from maxpost.information.measured.neighbours import Cloud, Line, Reach, space_of
from maxpost.information.measured.ties import piled_value, rounded_alike, rounding_widths, without_copies
from maxpost.information.measured.variables import Part, joint_codes, placed, totals_by

# More neighbours give less noise and more smoothing, which hurts sooner in more dimensions.
_MOST_IN_A_PLANE, _MOST_IN_SPACE = 5, 4


def _neighbours(rows: IntArray, dimensions: int) -> IntArray:
    """How many of a group's other rows make a neighbourhood."""
    wanted = np.cbrt(rows)
    if dimensions > 1:
        wanted = np.minimum(wanted / 1.5, _MOST_IN_A_PLANE if dimensions == 2 else _MOST_IN_SPACE)
    return np.minimum(np.ceil(wanted).astype(np.int64), (rows + 2) // 4)


def _share_of_shell(reach: Reach, neighbours: IntArray) -> tuple[Array, Array]:
    """The mean and variance of the beta law of how far into its shell the last neighbour lies."""
    size = reach.shell + (reach.radius > 0)  # at radius 0 the shell holds the centre too
    share = (neighbours - np.maximum(reach.inside - 1, 0)) / size
    return share, share * (1 - share) / (size + 1)


def _distinct(parts: Sequence[Part]) -> tuple[IntArray, IntArray]:
    """One cell for each combination of these parts, and each cell's combination."""
    _, first, codes = np.unique(joint_codes(parts, len(parts[0].codes)), return_index=True, return_inverse=True)
    return first, codes


def _margin(parts: Sequence[Part], counts: IntArray, order: IntArray, radius: IntArray) -> Reach:
    """The rows around each cell, taken in this order, by these parts alone."""
    points, groups = placed(parts, counts)
    if not any(part.is_measured for part in parts):
        rows = totals_by(groups, counts)[groups[order]]
        return Reach(radius, rows * (radius > 0), rows * (radius == 0))
    if points.shape[1] == 1:
        return Line(points, counts).around(points[order], radius)
    first, codes = _distinct(parts)
    return Cloud(points[first], totals_by(codes, counts)).around(points[order], radius)


@np.errstate(all="ignore")
def measured_information(x: Sequence[Part], y: Sequence[Part], counts: IntArray) -> float:
    """The estimator of Kraskov, Stögbauer and Grassberger (2004) on ranks; beside labels, that of Ross (2014)."""
    counts = without_copies(y, x, without_copies(x, y, counts))
    points, groups = placed([*x, *y], counts)
    order = points[:, 0].argsort()
    points, weights = points[order], counts[order]
    neighbours = _neighbours(totals_by(groups, counts), points.shape[1])[groups[order]]
    joint = space_of(points, weights).reach(points, neighbours + 1)
    margins = [_margin(parts, counts, order, joint.radius) for parts in (x, y)]

    share, variance = _share_of_shell(joint, neighbours)
    shells = np.maximum(margins[0].shell + margins[1].shell, 1)
    # The last neighbour lies on the edge of one margin, and is not counted in it.
    met = [margin.inside + margin.shell * (share - (1 - share) / shells) for margin in margins]
    growth = [margin.shell * (1 + 1 / shells) / rows for margin, rows in zip(margins, met, strict=True)]
    corner = growth[0] * growth[1] * share * (1 - share)
    unrest = (
        ((growth[0] + growth[1]) / (1 + corner)) ** 2 * variance * np.maximum(shells - joint.shell, 0) / (shells + 1)
    )
    terms = digamma(neighbours) - digamma(met[0]) - digamma(met[1]) - np.log1p(corner) + unrest / 2
    tied = joint.radius == 0
    terms[tied] = digamma(joint.shell[tied]) - digamma(margins[0].shell[tied]) - digamma(margins[1].shell[tied])
    terms = np.where(neighbours > 0, terms + digamma(counts.sum()), 0)  # a label seen once tells nothing
    return max(float(weights @ terms / weights.sum()), 0.0)


class TwoSamples:
    """Two samples ranked together. `side` has the code 0 in the cells of the first, and 1 in those of the second."""

    def __init__(self, parts: Sequence[Part], side: Part, counts: IntArray) -> None:
        counts = without_copies(parts, [side], counts)
        parts = [rounded_alike(part, side.codes, counts) for part in parts]
        first, codes = _distinct(parts)
        points, groups = placed(parts, counts)
        self.points, self.groups = points[first], groups[first]
        self.counts = [totals_by(codes, counts * (side.codes == each)) for each in (0, 1)]
        self.sizes = [int(each.sum()) for each in self.counts]
        self.spaces = [space_of(self.points[each > 0], each[each > 0]) for each in self.counts]

    def _in_group(self, side: int, cells: IntArray) -> IntArray:
        return totals_by(self.groups, self.counts[side])[self.groups[cells]]

    def kl(self) -> float:
        """The mean log-odds of the first sample among the neighbours of its own rows.

        A neighbourhood grows until it holds both samples. That leaves no bias where the odds are even across it.
        """
        cells = np.flatnonzero(self.counts[0])
        centres, sizes = self.points[cells], [self._in_group(side, cells) for side in (0, 1)]
        if not sizes[1].all():
            return np.inf
        wanted = _neighbours(np.minimum(*sizes), centres.shape[1]) + 1
        radius = space_of(self.points, self.counts[0] + self.counts[1]).reach(centres, wanted).radius
        found = [space.within(centres, radius).astype(float) for space in self.spaces]
        for side, least in ((0, 2), (1, 1)):  # a row is its own nearest neighbour
            lacking = np.flatnonzero((found[side] < least) & (sizes[side] >= least))
            first = self.spaces[side].reach(centres[lacking], np.full(len(lacking), least))
            before = self.spaces[1 - side].around(centres[lacking], first.radius)
            found[1 - side][lacking] = before.inside + before.shell / (first.shell + 1)
        log_odds = digamma(found[0]) - digamma(found[1] + 1) - digamma(self.sizes[0]) + digamma(self.sizes[1] + 1)
        return max(float(self.counts[0][cells] @ log_odds / self.sizes[0]), 0.0)

    def js(self) -> float:
        """From the rows of the smaller sample, since it limits the detail that can be seen."""
        overlaps = [self._overlap(side) for side in (0, 1) if self.sizes[side] == min(self.sizes)]
        return float(np.clip(log(2) - np.mean(overlaps) / 2, 0, log(2)))

    @np.errstate(all="ignore")
    def _overlap(self, side: int) -> float:
        """The mean of (1 + r)·log(1 + r) − r·log r, where r is the other sample's density over this one's."""
        cells = np.flatnonzero(self.counts[side])
        centres, scale = self.points[cells], max(self.sizes[side] - 1, 1) / self.sizes[1 - side]
        neighbours = _neighbours(self._in_group(side, cells), centres.shape[1])
        own = self.spaces[side].reach(centres, neighbours + 1)
        other = self.spaces[1 - side].around(centres, own.radius)
        share, variance = _share_of_shell(own, neighbours)
        met = np.where(neighbours > 0, other.inside + other.shell * share, self._in_group(1 - side, cells))
        neighbours = np.maximum(neighbours, 1)
        ratio = scale * met / neighbours
        # The function is concave, so noise in the ratio lowers it. The mean over the ties has removed some noise.
        averaged = variance * other.shell * (other.shell + own.shell + (own.radius > 0))
        noise = np.maximum(ratio * (scale + ratio) / neighbours - averaged * (scale / neighbours) ** 2, 0)
        terms = xlogy(1 + ratio, 1 + ratio) - xlogy(ratio, ratio)
        terms += np.where(ratio > 0, noise / (2 * ratio * (1 + ratio)), 0)
        return float(self.counts[side][cells] @ terms / self.sizes[side])


def differential_entropy(parts: Sequence[Part], counts: IntArray) -> float:
    """By the chain rule: each part's own entropy, less what the earlier ones tell about it."""
    parts = sorted(parts, key=lambda part: part.is_measured)
    labels = sum(not part.is_measured for part in parts)
    shares = np.bincount(joint_codes(parts[:labels], len(counts)), counts) / counts.sum()
    total = -float(xlogy(shares, shares).sum())
    for place, part in enumerate(parts[labels:], labels):
        total += _by_spacings(part, totals_by(part.codes, counts))
        if place:
            first, codes = _distinct(parts[: place + 1])
            *earlier, last = (each._replace(codes=each.codes[first]) for each in parts[: place + 1])
            total -= measured_information(earlier, [last], totals_by(codes, counts))
    return total


def _by_spacings(part: Part, ties: IntArray) -> float:
    """Vasicek's estimator (1976), with the digamma terms that leave it no bias where the density is flat."""
    if part.values.dtype.kind in "mMO":
        raise InputError(
            f"The entropy of times depends on their unit. Pass {part.name} as a number of days or seconds."
        )
    values = part.values.astype(float)
    if not np.isfinite(values).all():
        raise InputError(f"{part.name} has an infinite value, so it has no density. Leave that value out.")
    if (pile := piled_value(values, ties)) is not None:
        raise InputError(
            f"{part.name} piles up on the value {pile:g}, so it has no density and no differential entropy. "
            "Leave that value out, or pass discrete=True."
        )
    widths = rounding_widths(values, ties)  # tied rows lie anywhere in these
    size, value_of = int(ties.sum()), np.repeat(np.arange(len(ties)), ties)
    rows = np.arange(size)
    shares = (rows - (ties.cumsum() - ties)[value_of] + 1) / (ties[value_of] + 1)
    # Towards an end the density changes within few rows, so the window narrows.
    half = np.clip(np.minimum(rows, rows[::-1]) // 4, 1, max(int(np.cbrt(size)), 1))
    low, high = np.maximum(rows - half, 0), np.minimum(rows + half, size - 1)
    shifts = widths[value_of] * (shares - 0.5)
    spans = values[value_of[high]] - values[value_of[low]] + (shifts[high] - shifts[low])

    def unrest(share: Array, row: IntArray) -> Array:
        return np.asarray((widths[value_of[row]] / spans) ** 2 * share * (1 - share) / (ties[value_of[row]] + 2))

    together = unrest(shares[high] - shares[low], low)
    noise = np.where(value_of[low] == value_of[high], together, unrest(shares[low], low) + unrest(shares[high], high))
    return float(np.mean(np.log(spans) - noise / 2 - digamma(high - low)) + digamma(size + 1))
