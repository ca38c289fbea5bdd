"""The objective's own shape in one parameter or two, as tables to plot."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array, IntArray, checked_level, finite_floats, refuse_first
from maxpost.errors import InputError, unknown, warn
from maxpost.estimate.contour import RAYS, Outline
from maxpost.estimate.profile import HeldFit
from maxpost.estimate.record import SAVED_LEVEL, EstimateRecord

if TYPE_CHECKING:
    import pandas as pd

MOST_POINTS = 10_000
# A profile is drawn at so many values, this much farther to each side than its 95% limits.
_DRAWN, _BEYOND_LIMITS = 41, 1.5
_OPEN_REACH = 10.0  # in standard errors, where the data set no limit


def contour(estimate: EstimateRecord, names: Sequence[str], level: float, points: int) -> pd.DataFrame:
    import pandas as pd

    level, places = checked_level(level), _places(estimate, names)
    if not (isinstance(points, Integral) and RAYS <= points <= MOST_POINTS):
        raise InputError(f"points must be a whole number from {RAYS} to {MOST_POINTS:,}; got {points!r:.40}.")
    df, frame = estimate.residual_df, _frame(estimate, places)
    # Twice the quantile of F(2, df), which for a known noise is χ²'s.
    squared = df * np.expm1(-2 / df * np.log1p(-level)) if df < np.inf else -2 * np.log1p(-level)
    outline = Outline(_held(estimate, places, frame), places, frame, float(np.sqrt(squared))).points(int(points) - 1)
    if (lost := np.isnan(outline[:, 0])).any():
        warn(
            f"The region of {names[0]!r} and {names[1]!r} is open, so its outline has a gap of NaN: the data set no "
            "limit there, or the likelihood has no maximum. A prior, bounds or a lower level may close it."
        )
        outline = outline[~(lost & np.roll(lost, 1)) | (lost.all() & (np.arange(len(lost)) == 0))]
    return pd.DataFrame(np.vstack([outline, outline[:1]]), columns=list(names))


@np.errstate(all="ignore")
def profile(estimate: EstimateRecord, name: str, values: ArrayLike | None) -> pd.DataFrame:
    import pandas as pd

    places = _places(estimate, [name])
    frame, centre = _frame(estimate, places), float(estimate._values[places[0]])
    held = _held(estimate, places, frame)
    lower, upper = held.ends[:, 0]
    if values is None:
        reach = estimate._limits(SAVED_LEVEL)[places][0] - centre
        reach = np.where(np.isfinite(reach), _BEYOND_LIMITS * reach, _OPEN_REACH * frame[0, 0] * np.array([-1, 1]))
        low, high = np.clip(centre + reach, lower, upper)
        grid = np.union1d(np.linspace(low, centre, _DRAWN // 2 + 1), np.linspace(centre, high, _DRAWN // 2 + 1))
    else:
        grid = finite_floats(values, "values").reshape(-1)
        if len(grid) > MOST_POINTS:
            raise InputError(f"values has {len(grid):,} entries, and each costs a fit. Pass at most {MOST_POINTS:,}.")
        refuse_first(grid, (grid < lower) | (grid > upper), "values", f"{name} lies between {lower:g} and {upper:g}.")
    found, order = np.full((len(grid), 1 + len(estimate._values)), np.nan), np.argsort(grid)
    for outwards in (order[grid[order] < centre][::-1], order[grid[order] >= centre]):
        start = held.optimum.x
        for row in outwards.tolist():
            point = held.at(start, grid[row : row + 1])
            found[row, 0] = np.nan if point.state == "lost" else max(point.height - held.optimum.height, 0)
            if found[row, 0] < np.inf:
                found[row, 1:] = start = point.x
    others = [own for own in range(estimate._shown) if estimate.names[own] != name]
    columns = ["rise", *(estimate.names[own] for own in others)]
    return pd.DataFrame(found[:, np.r_[0, 1 + estimate._named[others]]], pd.Index(grid, name=name), columns)


def _places(estimate: EstimateRecord, names: Sequence[str]) -> IntArray:
    for name in names:
        if not isinstance(name, str) or name not in estimate.names:
            raise unknown("parameter", name, estimate.names)
    if len(set(names)) < len(names):
        raise InputError(f"A contour needs two different parameters. For {names[0]!r} alone, use profile().")
    places = estimate._named[[estimate.names.index(name) for name in names]]
    se = estimate._uncertainty("A profile").se
    for name, place in zip(names, places.tolist(), strict=True):
        if se[place] == 0 or not np.isfinite(estimate._estimates[place]):
            cause = "is fixed, or fitted exactly" if se[place] == 0 else "has no finite estimate"
            raise InputError(f"{name!r} {cause}, so it has no profile. Choose another parameter.")
    return places


def _frame(estimate: EstimateRecord, places: IntArray) -> Array:
    """A lower triangular root of these parameters' covariance. One on a bound or a kink goes by its limits."""
    se = estimate._uncertainty("A profile").se[places]
    if np.isnan(se).any():
        limits = estimate._limits(SAVED_LEVEL)[places] - estimate._values[places, None]
        reach = np.nanmax(np.where(np.isfinite(limits), np.abs(limits), 0), axis=1) / 2
        return np.diag(
            np.where(se > 0, se, np.where(reach > 0, reach, np.maximum(np.abs(estimate._values[places]), 1)))
        )
    correlation = estimate._root("A profile").take(places).columns(np.arange(len(places))) / se / se[:, None]
    return np.asarray(se[:, None] * np.linalg.cholesky(correlation + 1e-14 * np.eye(len(se))))


def _held(estimate: EstimateRecord, places: IntArray, frame: Array) -> HeldFit:
    return estimate._holding(places, 1 / np.hypot.reduce(np.linalg.inv(frame), axis=0))
