"""Components of any other law, in one dimension. A component is the coordinates of its `Form`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray, IntArray
from maxpost.blocks import map_blocks, row_blocks
from maxpost.mixture.forms import AT_LIMIT, Form, Terms
from maxpost.mixture.model import Evaluation, Mixture, Model, Round, WeakPrior, normalise
from maxpost.mixture.rows import Rows

_BLOCK_CELLS = 1 << 15
# In a round, a step has at least this curvature for each row, and at most this length.
_LEAST_BEND, _LONGEST_STEP = 0.1, 0.8
_NARROWEST = 1e-12
_NEAR_LIMIT, _NO_LOSS = 0.01, 1e-9
_NEIGHBOURS = 6
_LEAST_SHARE = 1e-80


@dataclass(frozen=True, eq=False)
class LawModel(Model):
    """`unit` is the spread of one component that has all the rows."""

    form: Form
    unit: float
    width: int

    @classmethod
    def of(cls, rows: Rows, prior: WeakPrior, form: Form) -> Self:
        model = cls(rows, prior._replace(rows=0.0, blurs=False), form, 1.0, 0)
        [[whole]] = model.from_cells(np.ones((1, 1, len(rows)))).parts
        return cls(rows, prior, form, 1.0 if form.spread is None else float(np.exp(whole[form.spread])), len(whole))

    @property
    def size(self) -> int:
        return self.width + 1

    @property
    def has_spread(self) -> bool:  # type: ignore[override]
        return self.form.spread is not None

    @property
    def has_corners(self) -> bool:  # type: ignore[override]
        return bool(self.form.corner)

    @property
    def metric(self) -> Array:
        return np.ones(self.size)

    @property
    def held(self) -> BoolArray:
        return np.asarray((np.arange(self.size) == 1) & self.has_corners)

    @property
    def regular(self) -> BoolArray:
        return ~self.held | (self.form.corner == "kink")

    @cached_property
    def _blur(self) -> Array:
        """For each row, the squared spread of a component whose peak is about as wide as the row's cell."""
        cells = self.rows.step * self.form.stretch(self.rows.values[0]) * self.form.peak / self.unit
        return np.broadcast_to(np.square(cells) * np.pi / 6, len(self.rows))

    def _terms(self, parts: Array, rows: Any) -> Terms:
        terms = self.form.terms(self.rows.values[0, rows], *(at := _apart(parts[..., None, :])))
        if not self.prior.blurs or (place := self.form.spread) is None:
            return terms
        cost = self._blur[rows] * np.square(self.unit / np.exp(at[place]))
        terms.slopes[place] = terms.slopes[place] + cost
        terms.bends[place][place] = terms.bends[place][place] - 2 * cost
        return terms._replace(logpdf=terms.logpdf - cost / 2)

    def _units(self, parts: Array) -> Array:
        return _together(self.form.units(*_apart(parts)), parts.shape[:-1])

    def _prior_terms(self, parts: Array) -> tuple[Array, Array, Array]:
        """For one of the prior's rows: its log-density in each coordinate, with two derivatives."""
        height, slope, bend = np.zeros((3, *parts.shape))
        if (place := self.form.spread) is not None:
            relative = parts[..., place] - np.log(self.unit)
            ratio = self.prior.scatter[0, 0] * np.exp(-2 * relative)
            height[..., place], slope[..., place], bend[..., place] = -relative - ratio / 2, ratio - 1, -2 * ratio
            return height, slope, bend
        # Of counts: mean / (1 + mean) keeps the mean above 0, and theta / (1 + theta) keeps theta so.
        root, fold = parts[..., 0], parts[..., 1:]
        rest = 1 / (1 + root**2)
        height[..., 0], slope[..., 0] = np.log(root**2 * rest), 2 * rest / root
        bend[..., 0] = -2 * rest * (1 / root**2 + 2 * rest)
        height[..., 1:], slope[..., 1:] = -2 * np.log(np.cosh(fold)), -2 * np.tanh(fold)
        bend[..., 1:] = -2 / np.cosh(fold) ** 2
        return height, slope, bend

    def _pass(self, mixture: Mixture, shares: Array | None = None) -> tuple[Any, Array, Array, Array, Array]:
        """The height, each row's log-density, and each component's rows, gradient and complete information."""
        log_weights, parts = mixture
        counts, width = self.rows.counts, self.width
        logpdf = np.empty((*log_weights.shape[:-1], len(counts)))

        def part(block: slice) -> Array:
            terms = self._terms(parts, block)
            logs = terms.logpdf + log_weights[..., None]
            logpdf[..., block] = normalise(logs)
            if shares is not None:
                shares[:, block] = logs
            is_out, weighted = logs < _LEAST_SHARE, logs * counts[block]
            summed = [1.0, *terms.slopes, *(each for row in terms.bends for each in row)]
            if is_out.any():  # far out in a tail, or beyond an end, the derivatives may be anything
                summed = [np.where(is_out, 0, each) for each in summed]
            return np.stack([(weighted * each).sum(axis=-1) for each in summed], axis=-1)

        sums = np.sum(map_blocks(part, row_blocks(len(counts), max(_BLOCK_CELLS // log_weights.size, 512))), axis=0)
        height, gradient, bends = logpdf @ counts, sums[..., 1 : width + 1], np.empty((*parts.shape, width))
        row, column = np.tril_indices(width)
        bends[..., row, column] = bends[..., column, row] = sums[..., width + 1 :]
        if self.prior.rows:
            of_prior, slope, bend = (self.prior.rows * each for each in self._prior_terms(parts))
            height = height + (of_prior.sum(axis=-1) + self.prior.added_count * log_weights).sum(axis=-1)
            gradient, bends = gradient + slope, bends + bend[..., None] * np.eye(width)
        units = self._units(parts)
        return height, logpdf, sums[..., 0], gradient * units, -bends * units[..., None] * units[..., None, :]

    def evaluate(self, mixture: Mixture) -> Evaluation:
        parts, shares = mixture.parts, np.empty((len(mixture.parts), len(self.rows)))
        height, logpdf, counts, slopes, information = self._pass(mixture, shares)
        expected, units = self.expected(mixture), self._units(parts)

        def complete() -> Array:
            curvature = np.zeros((len(parts), self.size, self.size))
            curvature[:, 0, 0], curvature[:, 1:, 1:] = expected, information
            return curvature

        def scores(components: IntArray, rows: Any) -> Array:
            own = shares[components][:, rows]
            found = np.stack(np.broadcast_arrays(1.0, *self._terms(parts[components], rows).slopes), axis=1)
            found[:, 1:] *= units[components, :, None]
            return np.where(own[:, None] < _LEAST_SHARE, 0, found)

        gradient = np.column_stack([counts + self.prior.added_count - expected, slopes])
        noise = 64 * EPSILON * (np.abs(logpdf) @ self.rows.counts + np.sqrt(counts) @ np.abs(parts / units).max(axis=1))
        return Evaluation(mixture, float(height), gradient, shares, logpdf, complete, scores, float(noise))

    def _moved(self, parts: Array, step: Array) -> Array:
        return self._off_limits(parts + step * self._units(parts))

    def _off_limits(self, parts: Array) -> Array:
        for place in self.form.folded:
            parts[..., place] = np.maximum(np.abs(parts[..., place]), AT_LIMIT)
        return parts

    def round(self, mixtures: Mixture) -> Round:
        """One step of Newton's method stands in for each component's own maximum (Lange 1995)."""
        heights, logpdf, counts, gradient, information = self._pass(mixtures)

        def advance(going: BoolArray) -> Mixture:
            free = self.regular[1:]
            bends, axes = np.linalg.eigh(np.nan_to_num(information[going]) * np.outer(free, free))
            bends = np.maximum(np.abs(bends), _LEAST_BEND * (counts[going, :, None] + self.prior.rows))
            step = np.einsum(
                "...ij,...j->...i", axes, np.einsum("...i,...ij->...j", gradient[going] * free, axes) / bends
            )
            step /= np.maximum(np.abs(step).max(axis=-1, keepdims=True) / _LONGEST_STEP, 1)
            return Mixture(self.log_weights(counts[going]), self._moved(mixtures.parts[going], step))

        return Round(heights, logpdf, counts, advance)

    def from_cells(self, cells: Array) -> Mixture:
        rows, weighted = self.rows, cells * self.rows.counts + 1e-100
        counts, y = weighted.sum(axis=-1), rows.points[1]
        mean = weighted @ y / counts
        sd = np.sqrt((weighted * np.square(y - mean[..., None])).sum(axis=-1) / counts + _NARROWEST**2)
        own = rows.values[0, (cells >= cells.max(axis=-1, keepdims=True) / 2).argmax(axis=-1)]
        parts = _together(self.form.start(rows.centre + rows.unit * mean, rows.unit * sd, own), counts.shape)
        if (place := self.form.spread) is not None:
            squares = (
                counts * np.square(np.exp(parts[..., place]) / self.unit) + self.prior.blurs * weighted @ self._blur
            )
            squares = (squares + self.prior.rows * self.prior.scatter[0, 0]) / (counts + self.prior.rows)
            parts[..., place] = np.log(np.sqrt(squares) * self.unit)
        return Mixture(self.log_weights(counts), parts)

    def roots(self, parts: Array) -> Array:
        spreads = np.ones(parts.shape[:-1]) if self.form.spread is None else np.exp(parts[..., self.form.spread])
        return spreads[..., None, None] / self.unit

    def named(self, parts: Array) -> Array:
        return _together(self.form.named(*_apart(parts)), parts.shape[:-1])

    def from_named(self, values: Array) -> Array:
        return self._off_limits(_together(self.form.from_named(*_apart(values)), values.shape[:-1]))

    def slopes(self, parts: Array) -> Array:
        """By a complex step, which is exact."""
        moved = parts[:, None] + 1e-30j * self._units(parts)[:, None] * np.eye(self.width)
        return 1e30 * self.named(moved).imag.swapaxes(1, 2)

    def coarseness(self, here: Evaluation) -> Array:
        blurs = here.shares @ (self.rows.counts * self._blur) / self.counts(here)
        return np.sqrt(12 * blurs) / self.roots(here.mixture.parts)[:, 0, 0] * self.has_spread

    def blur_costs(self, here: Evaluation) -> float:
        return float(self.counts(here) @ np.square(self.coarseness(here))) / 24

    def is_sound(self, parts: Array, counts: Array) -> Any:
        is_sound = (self.roots(parts)[..., 0, 0] > _NARROWEST) & self.form.is_bounded(*_apart(parts))
        if not self.prior.rows:
            is_sound &= counts > (1.1 if self.has_spread and self.width > 1 else 1e-6)
        return is_sound.all(axis=-1)

    def at_limits(self, here: Evaluation) -> Evaluation:
        for place in self.form.folded:
            for component in np.flatnonzero(here.mixture.parts[:, place] < _NEAR_LIMIT):
                parts = here.mixture.parts.copy()
                parts[component, place] = AT_LIMIT
                there = self.evaluate(here.mixture._replace(parts=parts))
                here = there if there.height > here.height - _NO_LOSS - here.noise else here
        return here

    def jumps(self, here: Evaluation) -> Mixture | None:
        """Between two values the likelihood is convex in a location with a corner, so the best one is on a value."""
        if not self.has_corners:
            return None
        best, values = here, self.form.scaled(self.rows.values[0])
        reach = np.r_[:_NEIGHBOURS, _NEIGHBOURS * 1.5 ** np.arange(np.log(len(values)) / np.log(1.5))].astype(int)
        for component in range(len(here.shares)):
            log_weights, parts = best.mixture
            places = values.searchsorted(parts[component, 0]) + np.r_[-reach, reach]
            trials = np.tile(parts[component], (len(places := np.unique(places.clip(0, len(values) - 1))), 1))
            trials[:, 0] = values[places]
            others = np.delete(best.shares, component, axis=0).sum(axis=0)
            rest = np.where(others > _LEAST_SHARE, np.log(others), -np.inf) + best.logpdf - log_weights[component]
            heights = sum(
                np.logaddexp(rest[block], self._terms(trials, block).logpdf) @ self.rows.counts[block]
                for block in row_blocks(len(values), _BLOCK_CELLS // len(trials))
            )
            moved = parts.copy()
            moved[component] = trials[np.argmax(heights)]
            if moved[component, 0] != parts[component, 0]:
                there = self.evaluate(Mixture(log_weights, moved))
                best = there if there.height > best.height + best.noise else best
        return None if best is here else best.mixture


def _apart(parts: Array) -> list[Array]:
    return [parts[..., place] for place in range(parts.shape[-1])]


def _together(columns: list[Any], shape: tuple[int, ...]) -> Array:
    whole = np.empty((*shape, len(columns)), np.result_type(*columns))
    for place, column in enumerate(columns):
        whole[..., place] = column
    return whole
