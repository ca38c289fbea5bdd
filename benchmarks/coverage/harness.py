"""Situations with a known truth, and how often the defaults are right in them.

A situation is a function of a random generator. It draws one data set, fits it, and returns a dict with an
entry for each row of the table. An entry says whether the interval covered or the test fired, or gives the
share of several that did; it is NaN where there was no interval or no p-value.
"""

import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom

import maxpost as mp

GROUPS = (
    "regression",
    "families",
    "responses",
    "zeros",
    "sandwiches",
    "panels",
    "priors",
    "mixed",
    "marginal",
    "smooths",
    "lifetimes",
    "cox",
    "questions",
    "laws",
    "mixtures",
    "measurements",
    "information",
)
COVERED = (0.91, 0.99)
# A test at level α may fire between these multiples of α.
FIRED = (0.4, 1.8)
# A situation in which more runs than this have no answer is not an ordinary one.
MOST_UNANSWERED = 0.2

Run = Callable[[np.random.Generator], Mapping[str, Any]]


@dataclass(frozen=True)
class Situation:
    """`alpha` is the level of a test or a warning, and None for 95% intervals.

    `forced` says why the rate may be safer than it should be: discrete data or a bound.
    """

    group: str
    title: str
    run: Run
    alpha: float | None = None
    forced: str = ""

    @property
    def allowed(self) -> tuple[float, float]:
        if self.alpha is None:
            return COVERED[0], 1.0 if self.forced else COVERED[1]
        return 0.0 if self.forced else FIRED[0] * self.alpha, FIRED[1] * self.alpha


class Rate(NamedTuple):
    situation: Situation
    what: str
    rate: float
    answered: int
    runs: int

    def holds(self, chance: float | None = None) -> bool:
        """With a `chance`, a rate may lie as far outside as the limit's own would with that probability."""
        low, high = self.situation.allowed
        if chance is not None and self.answered:
            low = binom.ppf(chance, self.answered, low) / self.answered
            high = binom.isf(chance, self.answered, high) / self.answered
        return bool(low <= self.rate <= high) and self.answered >= (1 - MOST_UNANSWERED) * self.runs


_SITUATIONS: list[Situation] = []


def situation(title: str, *, alpha: float | None = None, forced: str = "") -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        _SITUATIONS.append(Situation(run.__module__.rpartition(".")[2], title, run, alpha, forced))
        return run

    return register


def situations() -> list[Situation]:
    for group in GROUPS:
        if find_spec(f"benchmarks.coverage.{group}"):
            import_module(f"benchmarks.coverage.{group}")
    return sorted(_SITUATIONS, key=lambda each: GROUPS.index(each.group))


def covers(limits: Any, truth: Any) -> Any:
    """1 or 0, or NaN without limits. `limits` has `lower` and `upper`, as a row or a table of `interval()` does."""
    lower, upper = np.asarray(limits["lower"], float), np.asarray(limits["upper"], float)
    return np.where(np.isnan(lower) | np.isnan(upper), np.nan, (lower <= truth) & (truth <= upper))


def fires(pvalue: Any, alpha: float) -> Any:
    pvalue = np.asarray(pvalue, float)
    return np.where(np.isnan(pvalue), np.nan, pvalue < alpha)


def warns(call: Callable[[], object], words: str) -> bool:
    """Whether the call gives a warning that holds these words."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return any(words in str(each.message) for each in caught)


def study(situation: Situation, runs: int) -> list[Rate]:
    """A run whose data have no estimate, as under separation, is left out and counted."""
    outcomes = defaultdict(list)
    for number in range(runs):
        generator = np.random.default_rng([zlib.crc32(situation.title.encode()), number])
        try:
            with warnings.catch_warnings(action="ignore", category=mp.FitWarning):
                found = situation.run(generator)
        except mp.NoEstimateError:
            continue
        for what, outcome in found.items():
            outcomes[what].append(float(np.mean(outcome)))
    answered = {what: [each for each in found if not np.isnan(each)] for what, found in outcomes.items()}
    return [
        Rate(situation, what, float(np.mean(found)) if found else np.nan, len(found), runs)
        for what, found in (answered or {"no estimate": []}).items()
    ]
