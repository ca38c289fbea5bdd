"""The best maximum for a given number of components: a race on a sample, and then ascents on all the rows."""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from maxpost.mixture import spreads
from maxpost.mixture.ascent import TOLERANCE, Summit, climb, is_cheap
from maxpost.mixture.exploring import Tried, explore
from maxpost.mixture.model import Evaluation, Mixture, Model
from maxpost.mixture.starts import grown, merged, partitions

ROUGH = 0.01
"""In nats: enough to tell two maxima apart."""
_TO_ROUNDING = 1e-15
# A sample has at least so many rows, and so many for each component and column.
_LEAST_SAMPLE, _SAMPLE_EACH = 300, 24
# The work of one round, for all the starts together, in rows × components × (columns + 4)².
_ROUND_WORK = 300_000
_LEAST_STARTS, _MOST_STARTS, _WITHOUT_PRIOR = 3, 12, 5
# A rival that is this many standard errors behind on a sample would be behind on all the rows.
_SURELY_BEHIND = 2.5
_MOST_RIVALS = 3
_GROWTH = 8


class Found(NamedTuple):
    """A maximum, and the model that it is of: the search settles the prior's scale."""

    model: Model
    summit: Summit


def best_maximum(model: Model, count: int, fewer: Mixture | None = None, *, is_final: bool) -> Found | None:
    """`fewer` is the best with one component less. Unless it `is_final`, a rough one will do."""
    size = max(_LEAST_SAMPLE, _SAMPLE_EACH * count * (model.rows.width + 2)) * (1 if model.prior.rows else 3)
    sample = _on_sample(model, size)
    sample, tried = _race(sample, count, fewer, len(model.rows) / len(sample.rows))
    scaled = sample
    if tried and sample.rows is not model.rows:  # a scale that is settled on the sample saves passes over all the rows
        scaled = spreads.with_own_scale(sample, Summit(sample.evaluate(tried[0].mixture), "peak"), ROUGH)[0]
    model = model.under(scatter=scaled.prior.scatter)
    while len(tried := _rivals(sample, tried, model)) > 1 and len(model.rows) > 2 * _GROWTH * size:
        sample = _on_sample(model, size := _GROWTH * size)
        tried = explore(sample, _stacked(tried), [])
    summits: list[Summit] = []
    for each in tried:
        summit = climb(model, each.mixture, ROUGH, needed=max((own.at.height for own in summits), default=-inf))
        if summit.state != "lost" and (model.prior.rows or spreads.is_proper(model, summit.at)):
            summits.append(summit)
    for summit in sorted(summits, key=lambda summit: -summit.at.height):
        own, summit = spreads.with_own_scale(model, summit, ROUGH)
        if found := finished(own, summit.at, ROUGH if model.prior.rows and not is_final else None):
            return found
    return None


def finished(model: Model, start: Evaluation | Mixture, tolerance: float | None = None) -> Found | None:
    """At the maximum, verified. The blur that kept the search off the rounded values stays only if it is needed."""
    mixture = start if isinstance(start, Mixture) else start.mixture
    tolerance = tolerance or (_TO_ROUNDING if is_cheap(model, len(mixture.parts)) else TOLERANCE)
    if model.prior.blurs:
        summit = climb(plain := model.under(blurs=False), mixture, tolerance)
        is_wide = len(mixture.parts) == 1 or plain.coarseness(summit.at).max() < 2 * spreads.COARSE
        if summit.state != "lost" and is_wide:
            return Found(plain, summit._replace(at=plain.at_limits(summit.at)))
    summit = climb(model, start, tolerance)
    if summit.state == "lost" or not (model.prior.rows or spreads.is_proper(model, summit.at)):
        return None
    return Found(model, summit._replace(at=model.at_limits(summit.at)))


def prior_rows(n: float) -> float:
    """It fades as the data grow, yet slowly enough to bar a collapse (Chen, Tan and Zhang 2008)."""
    return 1 / sqrt(max(n, 1))


def _on_sample(model: Model, size: int) -> Model:
    rows = model.rows.thinned(size)
    return model if rows is model.rows else model.on(rows).under(rows=model.prior.rows and prior_rows(rows.n))


def _race(model: Model, count: int, fewer: Mixture | None, thinning: float) -> tuple[Model, list[Tried]]:
    rows = model.rows
    work = len(rows) * count * (rows.width + 4) ** 2
    wanted = int(np.clip(_ROUND_WORK / work + thinning / 8, _LEAST_STARTS, _MOST_STARTS))
    wanted *= 1 if model.prior.rows else _WITHOUT_PRIOR
    cells = partitions(rows, count, wanted) if count > 1 else np.ones((1, 1, len(rows)))
    if model.has_spread:
        model = model.under(scatter=spreads.pooled(model, cells[0]))
    if fewer is not None:
        here = model.evaluate(fewer)
        cells = np.vstack([cells, grown(rows, here.shares, here.logpdf, wanted)])
    starter = model.under(rows=prior_rows(rows.n) / (1 if model.prior.rows else 100))
    tried = explore(model, starter.from_cells(cells), [])
    for _ in range(2 * count * (count > 1)):  # split and merge (Ueda and others 2000)
        if (best := _best_proper(model, tried)) is None:
            break
        here = model.evaluate(best.mixture)
        fewer_cells = merged(rows, here.shares, max(min(wanted // 4, count), 1))
        cells = np.vstack([grown(rows, each, here.logpdf, wanted // len(fewer_cells)) for each in fewer_cells])
        tried = explore(model, starter.from_cells(cells), tried)
        if (_best_proper(model, tried) or best).height < best.height + 1:
            break
    return model, tried


def _best_proper(model: Model, tried: list[Tried]) -> Tried | None:
    proper = (each for each in tried if model.prior.rows or spreads.is_proper(model, model.evaluate(each.mixture)))
    return next(proper, None)


def _rivals(sample: Model, tried: list[Tried], model: Model) -> list[Tried]:
    """Those that may turn out best on all the rows, once they have converged."""
    if not model.prior.rows or len(tried) < 2:
        return tried
    best, unseen = tried[0], sqrt(max(1 - len(sample.rows) / len(model.rows), 0))

    def lead(each: Tried) -> float:
        error = np.sqrt(np.square((each.logpdf - best.logpdf) * sample.rows.counts).sum())
        return float(each.height - best.height + 20 * min(each.gain, 1) + _SURELY_BEHIND * unseen * error)

    return [best, *[each for each in tried[1:] if lead(each) > 0][: _MOST_RIVALS - 1]]


def _stacked(tried: list[Tried]) -> Mixture:
    return Mixture(*(np.array(each) for each in zip(*(each.mixture for each in tried), strict=True)))
