"""Normal components in any number of dimensions.

A component is the lower triangle A that takes a point (1, x) to (1, z), where z is standard normal. A move is
A → (I + B)A with B a lower triangle, whose diagonal is a logarithm. A row's scores are then I − zzᵀ, and one pass
for the weighted moments of z gives the gradient, the complete information and the step of EM.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from maxpost.arrays import EPSILON, Array, IntArray
from maxpost.blocks import map_runs, row_blocks
from maxpost.laws.special import LOG_ROOT_TWO_PI
from maxpost.mixture.model import NO_DOUBT, Evaluation, Mixture, Model, Round, normalise

# A block of z stays in the cache.
_BLOCK_CELLS, _LEAST_BLOCK, _THREADED_BLOCKS = 100_000, 256, 8
# A narrower component has no digits of its own left.
_MOST_SHARPNESS = 1e13


@dataclass(frozen=True, eq=False)
class NormalModel(Model):
    @cached_property
    def size(self) -> int:
        return len(self._lower[0])

    @cached_property
    def _lower(self) -> tuple[IntArray, IntArray]:
        return _triangle_places(self.rows.width + 1)

    @cached_property
    def _own(self) -> Array:
        """The identity, but for the constant's entry."""
        return np.diag([0.0] + [1.0] * self.rows.width)

    @cached_property
    def _scatter(self) -> Array:
        scatter = np.zeros_like(self._own)
        scatter[1:, 1:] = self.prior.rows * self.prior.scatter
        return scatter

    @cached_property
    def _blur(self) -> Array:
        """The variance of the rounding of each column."""
        return np.square(self.rows.step / self.rows.unit) / 12

    @cached_property
    def metric(self) -> Array:
        return 1 + self._own[self._lower]

    @cached_property
    def _constant(self) -> float:
        """Of each row's log-density. The constant's own square is taken back."""
        return 0.5 - float(np.sum(LOG_ROOT_TWO_PI + np.log(self.rows.unit)))

    def _pass(self, mixture: Mixture, shares: Array | None = None) -> tuple[Any, Array, Array, Array]:
        """The height, the moments of (1, z) with the prior's, each row's log-density, and the moments of the blur."""
        log_weights, frames = mixture
        points, counts, prior = self.rows.points, self.rows.counts, self.prior
        turned = frames.swapaxes(-1, -2)
        log_sizes = np.log(frames.diagonal(0, -2, -1)).sum(axis=-1)
        offsets, blurred = log_weights + log_sizes + self._constant, np.zeros(())
        if prior.blurs:
            blurred = frames[..., 1:] * self._blur @ turned[..., 1:, :]
            offsets -= blurred.trace(0, -2, -1) / 2
        stacked = frames.reshape(-1, len(points))
        logpdf = np.empty((*offsets.shape[:-1], len(counts)))

        def part(block: slice) -> Array:
            x = points[:, block]
            z = (stacked @ x).reshape(*frames.shape[:-1], -1)
            logs = np.einsum("...jn,...jn->...n", z, z)
            logs *= -0.5
            logs += offsets[..., None]
            logpdf[..., block] = normalise(logs)
            if shares is not None:
                shares[:, block] = logs
            logs *= counts[block]
            z *= logs[..., None, :]
            return z.reshape(len(stacked), -1) @ x.T

        blocks = row_blocks(len(counts), max(_BLOCK_CELLS // len(stacked), _LEAST_BLOCK))
        if len(blocks) < _THREADED_BLOCKS:
            sums = list(map(part, blocks))
        else:
            sums = [each for run in map_runs(lambda run: list(map(part, run)), blocks, 1) for each in run]
        moments = sum(sums[1:], sums[0]).reshape(frames.shape) @ turned
        height = logpdf @ counts
        if prior.blurs:
            moments += moments[..., :1, :1] * blurred
        if prior.rows:
            added = frames @ self._scatter @ turned
            moments += added
            height += (prior.rows * log_sizes - added.trace(0, -2, -1) / 2 + prior.added_count * log_weights).sum(
                axis=-1
            )
        return height, moments, logpdf, blurred

    def evaluate(self, mixture: Mixture) -> Evaluation:
        frames, (row, column), points = mixture.parts, self._lower, self.rows.points
        shares = np.empty((len(frames), len(self.rows)))
        height, moments, logpdf, blurred = self._pass(mixture, shares)
        counts, expected, on_diagonal = moments[:, 0, 0], self.expected(mixture), self._own[row, column]
        gradient = (counts + self.prior.rows)[:, None] * on_diagonal - moments[:, row, column]
        gradient[:, 0] = counts + self.prior.added_count - expected

        def complete() -> Array:
            curvature: Array = moments[:, column[:, None], column] * (row[:, None] == row)
            curvature *= 1 + np.diag(on_diagonal)
            curvature[:, 0, 0] = expected
            return curvature

        def scores(components: IntArray, rows: Any) -> Array:
            z = frames[components] @ points[:, rows]
            found, first, opposite = np.empty((len(z), self.size, z.shape[-1])), 1, -z
            found[:, 0] = 1
            for place in range(1, len(points)):
                np.multiply(
                    opposite[:, place, None], z[:, : place + 1], out=found[:, first : (first := first + place + 1)]
                )
                found[:, first - 1] += 1
            if self.prior.blurs:
                found -= blurred[components][:, row, column, None]
            return found

        def most_missing() -> float:
            """The trace of that share."""
            doubts = shares * (1 - shares)
            if (doubts @ self.rows.counts / counts).sum() * self.size > 1:
                return np.inf
            total = 0.0
            for frame, doubt, count in zip(frames, doubts, counts, strict=True):
                rows = np.flatnonzero(doubt > NO_DOUBT)
                squares = np.square(frame @ points[:, rows]).sum(axis=0)
                total += (doubt[rows] * self.rows.counts[rows]) @ (np.square(squares) + len(points)) / count
            return total

        def matched() -> Mixture:
            return self._matched(frames, moments.copy())

        digits = np.abs(frames).max(axis=(1, 2)) @ np.sqrt(counts)
        noise = 16 * EPSILON * (abs(height) + self.rows.n * len(points) + digits)
        return Evaluation(
            mixture, float(height), gradient, shares, logpdf, complete, scores, noise, matched, most_missing
        )

    def _moved(self, parts: Array, step: Array) -> Array:
        move, every = np.zeros(parts.shape), np.arange(parts.shape[-1])
        move[:, self._lower[0][1:], self._lower[1][1:]] = step
        move[:, every, every] = np.exp(move[:, every, every])
        return move @ parts

    def _matched(self, frames: Array, moments: Array) -> Mixture:
        """The step of EM."""
        counts = np.maximum(moments[..., 0, 0], 1e-100)
        factor = _cholesky(moments, counts)
        frames = np.linalg.solve(factor, frames) * np.sqrt(counts + self.prior.rows)[..., None, None]
        frames *= _triangle_mask(frames.shape[-1])
        frames[..., 0, 0] = 1
        return Mixture(self.log_weights(counts), frames)

    def from_cells(self, cells: Array) -> Mixture:
        points = self.rows.points
        weighted = cells * self.rows.counts
        moments = np.array([(weighted * each) @ points.T for each in points]).transpose(1, 2, 0, 3)
        moments[..., 1:, 1:] += moments[..., :1, :1] * np.diag(self._blur * self.prior.blurs)
        return self._matched(np.eye(len(points)), moments + self._scatter)

    def round(self, mixtures: Mixture) -> Round:
        heights, moments, logpdf, _ = self._pass(mixtures)
        return Round(
            heights, logpdf, moments[..., 0, 0], lambda going: self._matched(mixtures.parts[going], moments[going])
        )

    def is_sound(self, parts: Array, counts: Array) -> Any:
        is_sound = np.abs(parts).max(axis=(-1, -2, -3)) < _MOST_SHARPNESS
        return is_sound if self.prior.rows else is_sound & (counts.min(axis=-1) > self.rows.width + 0.1)

    def coarseness(self, here: Evaluation) -> Array:
        return np.linalg.svd(here.mixture.parts[:, 1:, 1:] * np.sqrt(12 * self._blur), compute_uv=False)[:, 0]

    def blur_costs(self, here: Evaluation) -> float:
        return float(self.counts(here) @ np.square(here.mixture.parts[:, 1:, 1:]).sum(axis=1) @ self._blur) / 2

    def roots(self, parts: Array) -> Array:
        return np.linalg.inv(parts[..., 1:, 1:])

    def named(self, parts: Array) -> Array:
        """Means, standard deviations, and the correlations below the diagonal."""
        inverses = np.linalg.inv(parts)
        roots, (row, column) = inverses[:, 1:, 1:], _triangle_places(self.rows.width, -1)
        sd = np.sqrt(np.square(roots).sum(axis=-1))
        roots /= sd[..., None]
        correlations = (roots @ roots.swapaxes(-1, -2))[:, row, column]
        return np.hstack([self.rows.centre + self.rows.unit * inverses[:, 1:, 0], sd * self.rows.unit, correlations])

    def from_named(self, values: Array) -> Array:
        width, centre, unit = self.rows.width, self.rows.centre, self.rows.unit
        sd, inverses = values[:, width : 2 * width] / unit, np.zeros((len(values), width + 1, width + 1))
        inverses[:, 0, 0], inverses[:, 1:, 0] = 1, (values[:, :width] - centre) / unit
        try:
            inverses[:, 1:, 1:] = np.linalg.cholesky(correlation_matrices(values[:, 2 * width :], width))
            inverses[:, 1:, 1:] *= np.where(sd > 0, sd, np.nan)[..., None]
            return np.linalg.inv(inverses) * _triangle_mask(width + 1)
        except np.linalg.LinAlgError:
            return np.full(inverses.shape, np.nan)

    def slopes(self, parts: Array) -> Array:
        """The inverse of A, which holds the mean and the root, changes by minus itself times B."""
        width, unit = self.rows.width, self.rows.unit[:, None]
        inverses, (row, column) = np.linalg.inv(parts)[:, 1:], (each[1:] for each in self._lower)
        sd = np.sqrt(np.square(inverses[..., 1:]).sum(axis=-1, keepdims=True))
        first, second = inverses[..., row] / sd, inverses[..., column] / sd * (column > 0)
        one, other = _triangle_places(width, -1)
        in_log_sd, correlations = -first * second, self.named(parts)[:, 2 * width :, None]
        in_correlations = -first[:, one] * second[:, other] - first[:, other] * second[:, one]
        in_correlations -= correlations * (in_log_sd[:, one] + in_log_sd[:, other])
        return np.hstack([-first * (column == 0) * sd * unit, in_log_sd * sd * unit, in_correlations])


def correlation_matrices(below: Array, width: int) -> Array:
    """From the entries below the diagonal, a row for each matrix."""
    matrices, (row, column) = np.tile(np.eye(width), (len(below), 1, 1)), _triangle_places(width, -1)
    matrices[:, row, column] = matrices[:, column, row] = below
    return matrices


def _cholesky(moments: Array, counts: Array) -> Array:
    """Of moments that rounding may have left singular. The next step of EM takes back what is added here."""
    every = np.arange(moments.shape[-1])
    moments[..., 0, 0], ridge = counts, 1e-14
    while True:
        moments[..., every, every] += ridge * np.abs(moments[..., every, every]) + 1e-200
        try:
            return np.linalg.cholesky(moments)
        except np.linalg.LinAlgError:
            if (ridge := 1000 * ridge) > 1e6:
                return np.full(moments.shape, np.nan)


@cache
def _triangle_places(size: int, diagonal: int = 0) -> tuple[IntArray, IntArray]:
    return np.tril_indices(size, diagonal)


@cache
def _triangle_mask(size: int) -> Array:
    return np.tri(size)
