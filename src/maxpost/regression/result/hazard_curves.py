"""The survival probabilities and the quantiles of new rows under a Cox model.

The band is symmetric in the logarithm of the cumulative hazard. A quantile's limits are where it crosses.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.block import Block
from maxpost.designs.parts import Dense
from maxpost.errors import InputError, warn
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.inference.baseline import Baseline
from maxpost.regression.model.averaging import over_levels
from maxpost.regression.result.curves import Doubt, Question
from maxpost.regression.sets.times import rounded_up

# A cumulative hazard this near its target has reached it.
_ROUNDING = 1e-12


class _Rows(NamedTuple):
    """Each has the event times from `first` to before `stop`.

    `unseen` is the variance that new levels add, and `doubt` that of the product with any columns.
    """

    eta: Array
    unseen: Array
    first: IntArray
    stop: IntArray
    windows: Array
    columns: Array | None
    doubt: Callable[[Block], Doubt] | None


@dataclass(frozen=True, eq=False)
class HazardCurves:
    question: Question
    baseline: Baseline
    level: float
    _outlasted: list[float] = field(default_factory=list)

    @property
    def width(self) -> int:
        """As in `Curves`."""
        return len(self.question.points) + (0 if self.baseline.means is None else self.baseline.means.shape[1])

    def __call__(
        self, eta: Array, unseen: Array, block: Block, strata: IntArray | None, doubt: Callable[[Block], Doubt] | None
    ) -> Array:
        """Shape (1 or 3, points, rows): with a `doubt`, the limits too."""
        baseline, strata = self.baseline, np.zeros(len(eta), np.intp) if strata is None else strata
        if ((strata < 0) | (strata >= len(baseline.windows))).any() or np.isnan(baseline.windows[strata]).any():
            raise InputError(
                "Some new rows are of a stratum that the fit had no rows of. Each stratum has its own baseline hazard, "
                "so theirs is not known. Leave those rows out, or fit without strata=."
            )
        columns = None if doubt is None or baseline.means is None else block.to_dense()
        first, stop = baseline.bounds[strata], baseline.bounds[strata + 1]
        rows = _Rows(eta, np.nan_to_num(unseen), first, stop, baseline.windows[strata].T, columns, doubt)
        answer = self._survival if self.question.kind == "survival" else self._quantile
        found = np.stack([answer(rows, point) for point in self.question.points], axis=1)
        if columns is None:
            found[1:] = np.nan
        return found[:1] if doubt is None else found

    def warn_of_gaps(self, *, has_covariance: bool) -> None:
        """After the last rows."""
        if has_covariance and self.baseline.means is None:
            warn(f"These curves' limits are NaN, since the model has over {MAX_DENSE_PARAMETERS:,} coefficients.")
        if self._outlasted:
            where = " of a stratum" * (len(self.baseline.windows) > 1)
            warn(
                f"No row{where} was followed past {min(self._outlasted):.6g}, and a Cox model says nothing of later "
                "times. Its last estimate is carried on there, with a lower limit of 0. To extrapolate, fit a law "
                "such as family='weibull'."
            )

    def _survival(self, rows: _Rows, time: float) -> Array:
        baseline, reached = self.baseline, rounded_up(np.array(time), self.baseline.times)
        passed = _first(rows.first, rows.stop, lambda places: baseline.times[places] > reached)
        hazards, is_early = np.exp(self._band(rows, passed - 1)), passed == rows.first
        # Before the first event, the most that may give none. One event's step is the first hazard times its variance.
        first = np.minimum(rows.first, len(baseline.times) - 1)
        most = -np.log((1 - self.level) / 2) * np.exp(baseline.logs[first] + rows.eta) * baseline.variances[first]
        most = np.where(time <= rows.windows[0], 0, np.where(rows.stop > rows.first, most, np.inf))
        hazards[:, is_early], hazards[2, is_early] = 0, most[is_early]
        if (is_late := time > rounded_up(rows.windows[1], baseline.times)).any():
            hazards[2, is_late] = np.inf
            self._outlasted.append(rows.windows[1, is_late].min())
        return np.exp(-hazards[[0, 2, 1]])

    def _quantile(self, rows: _Rows, share: float) -> Array:
        """Infinite where a curve does not fall so far while any row is followed."""
        baseline, target = self.baseline, np.log(-np.log1p(-share)) - _ROUNDING
        own = lower = upper = _first(
            rows.first, rows.stop, lambda places: _over_levels(baseline.logs[places] + rows.eta, rows.unseen) >= target
        )
        if rows.columns is not None:
            lower = _first(rows.first, own, lambda places: self._band(rows, places)[2] >= target)
            upper = _first(own, rows.stop, lambda places: self._band(rows, places)[1] >= target)
        places = np.array([own, lower, upper])
        times = np.where(places < rows.stop, baseline.times.take(places, mode="clip"), np.inf)
        times[1] = np.minimum(times[1], np.where(rows.stop > rows.first, *rows.windows[::-1]))
        times[1:, np.isnan(self._band(rows, own - 1)[1])] = np.nan
        return times

    def _band(self, rows: _Rows, places: IntArray) -> Array:
        """The logarithm of each row's cumulative hazard at one of the times, and its limits."""
        baseline, places = self.baseline, places.clip(0)
        logs = baseline.logs[places] + rows.eta
        estimate = _over_levels(logs, rows.unseen)
        if rows.columns is None or rows.doubt is None or baseline.means is None:
            return np.array([estimate] * 3)
        departures = rows.columns - baseline.means[np.searchsorted(baseline.knots, places)]
        shifts, variances, critical = rows.doubt(
            Block(len(logs), departures.shape[1], ((slice(None), Dense(departures)),))
        )
        critical = critical if departures.shape[1] else 0.0  # without coefficients there is only the baseline
        own_critical = stdtrit(baseline.df, (1 - self.level) / 2)
        reach = np.sqrt(critical**2 * variances[0, 0] + own_critical**2 * baseline.variances[places])
        least, most = logs + np.min(shifts, axis=0) - reach, logs + np.max(shifts, axis=0) + reach
        return np.array([estimate, np.minimum(least, estimate), np.maximum(most, estimate)])


def _over_levels(logs: Array, variances: Array) -> Array:
    """The logarithm of the cumulative hazard that gives the mean survival over the new levels' law."""
    if not variances.any():
        return logs
    gone = over_levels(lambda each: -np.expm1(-np.exp(each)), logs, variances)
    return np.where(variances[0] > 0, np.log(-np.log1p(-gone.clip(max=1))), logs)


def _first(low: IntArray, high: IntArray, holds: Callable[[IntArray], BoolArray]) -> IntArray:
    """By bisection, each row's first place from `low` to before `high` at which something holds; else `high`."""
    while (is_open := low < high).any():
        middle = (low + high) // 2
        is_met = holds(middle * is_open)
        low, high = np.where(is_open & ~is_met, middle + 1, low), np.where(is_open & is_met, middle, high)
    return high
