"""Sweep a size across the solver's thresholds, and print the time and memory of each fit.

A cliff is a fit that is much slower than a larger one. The exit status is 1 if there is one.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import maxpost as mp
from benchmarks import data
from benchmarks.harness import traced_peak

# A fit may be this many times, and seconds, slower than a larger one: timings are noisy, and steps come whole.
_SLACK, _SLACK_SECONDS = 1.5, 0.03
PRIORS = {"flat": None, "stated": mp.Normal(0, 1), "auto": "auto"}


class Sweep(NamedTuple):
    """`prepare` makes the data of one size, and gives the call, which still takes the prior."""

    prepare: Callable[[int], Callable[..., Any]]
    sizes: Sequence[int]
    priors: dict[str, object] = PRIORS


def levels(family: str, rows: int, *shares: float, nested: bool = False, slopes: bool = False) -> Callable[[int], Any]:
    """A column, and a category with each share of the size as its levels. Every level has every outcome."""

    def prepare(size: int) -> Callable[..., Any]:
        rng, counts = np.random.default_rng(0), [max(int(share * size), 2) for share in shares]
        codes = [np.arange(rows) % counts[0], *(rng.permutation(rows) % count for count in counts[1:])]
        codes = [codes[0] % count for count in counts] if nested else codes
        x = rng.normal(size=rows)
        eta = 0.5 * x + sum(rng.normal(0, 0.5, count)[code] for count, code in zip(counts, codes, strict=True))
        y = eta + rng.logistic(size=rows)
        if family != "gaussian":
            y, classes = (
                np.digitize(y, [0] if family == "binomial" else [-1.2, -0.4, 0.4, 1.2]),
                np.arange(rows) // counts[0],
            )
            y = np.where(classes <= y.max(), classes, y)
        table = pd.DataFrame({f"g{number}": code for number, code in enumerate(codes)}).astype("category")
        formula = f"y ~ x + {' + '.join(table)}" + " + g0:x" * slopes
        return partial(mp.fit, formula, table.assign(x=x, y=y), family=family)

    return prepare


def columns(rows: int, **options: Any) -> Callable[[int], Any]:
    return lambda size: partial(mp.fit, *data.logistic(rows, size, 30), **{"family": "binomial"} | options)


def words(rows: int, per_row: int, family: str = "binomial") -> Callable[[int], Any]:
    return lambda size: partial(mp.fit, *data.words(rows, size, per_row), family=family, cov=None)


def tall(size: int) -> Callable[..., Any]:
    return partial(mp.fit, *data.logistic(size, 20), family="binomial")


def wide(size: int) -> Callable[..., Any]:
    return partial(mp.fit, *data.logistic(size, 3000, 30), family="binomial", cov=None)


_LEVELS = (100, 200, 380, 420, 1000, 2000, 4900, 5100, 10_000)
_LASSO = {"lasso": mp.Laplace(0, 1 / 300), "weak-lasso": mp.Laplace(0, 1 / 10)}
_PROPER = {name: PRIORS[name] for name in ("stated", "auto")}
SWEEPS = {
    "levels": Sweep(levels("gaussian", 100_000, 1), _LEVELS),
    "logistic-levels": Sweep(levels("binomial", 100_000, 1), _LEVELS),
    "crossed": Sweep(levels("gaussian", 100_000, 1, 1), (100, 190, 210, 600, 1200, 2400, 2600, 4000)),
    "nested": Sweep(levels("gaussian", 100_000, 1, 0.1, nested=True), _LEVELS),
    "slopes": Sweep(levels("gaussian", 100_000, 1, slopes=True), (100, 190, 210, 1000, 2400, 2600, 10_000)),
    "softmax": Sweep(levels("softmax", 50_000, 1), (50, 75, 105, 300, 990, 1010, 1300, 2000)),
    "columns": Sweep(columns(20_000), (70, 90, 140, 160, 298, 302, 390, 410, 800)),
    "ridge": Sweep(columns(20_000, cov=None), (70, 90, 140, 160, 390, 410, 800, 1600), {"stated": PRIORS["stated"]}),
    "lasso": Sweep(columns(60_000, cov=None), (100, 200, 298, 300, 398, 402, 600), _LASSO),
    "words": Sweep(
        words(20_000, 20), (298, 302, 390, 410, 1000, 2400, 2600, 4900, 5100), _PROPER | {"lasso": mp.Laplace(0, 1)}
    ),
    "linear-words": Sweep(words(20_000, 20, "gaussian"), (390, 410, 1000, 2400, 4900, 5100), _PROPER),
    "rows": Sweep(tall, (4000, 9000, 10_000, 17_000, 19_000, 49_000, 51_000, 200_000)),
    "few-rows": Sweep(wide, (500, 1400, 1600, 1950, 2050), {"stated": PRIORS["stated"]}),
}


def with_errors(fit: Callable[..., Any], prior: object) -> Any:
    """They may be made only when they are first read."""
    found = fit(prior=prior)
    return found.se if found.cov_kind else None


def seconds_of(call: Callable[[], Any], repeats: int, clock: Callable[[], float]) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("sweeps", nargs="*", metavar="sweep", help=f"any of {', '.join(SWEEPS)}; all if none is named")
    parser.add_argument("--prior", action="append", help="only this prior, such as flat, stated or auto")
    parser.add_argument(
        "--repeats", type=int, default=2, help="the least time counts; a first one may import and compile"
    )
    parser.add_argument("--cpu", action="store_true", help="count processor time, as on a busy machine")
    parser.add_argument("--no-memory", action="store_true", help="leave out the run that traces memory")
    arguments, cliffs = parser.parse_args(), []
    if unknown := set(arguments.sweeps) - set(SWEEPS):
        parser.error(f"there is no sweep {sorted(unknown)}")
    warnings.simplefilter("ignore", mp.FitWarning)
    for name in arguments.sweeps or SWEEPS:
        prepare, sizes, priors = SWEEPS[name]
        times: dict[str, list[float]] = {label: [] for label in priors if label in (arguments.prior or priors)}
        print(f"\n| {name} | {' | '.join(times)} |\n{'|---' * (1 + len(times))}|")
        for size in sizes if times else ():
            fit, cells = prepare(size), []
            for label, seconds in times.items():
                call = partial(with_errors, fit, priors[label])
                seconds.append(
                    seconds_of(call, arguments.repeats, time.process_time if arguments.cpu else time.perf_counter)
                )
                memory = "" if arguments.no_memory else f", {traced_peak(call) / 1e6:,.0f} MB"
                cells.append(f"{seconds[-1]:.3f} s{memory}")
            print(f"| {size:,} | {' | '.join(cells)} |", flush=True)
        for label, seconds in times.items():
            for number, size in enumerate(sizes[:-1]):
                if seconds[number] > _SLACK * (least := min(seconds[number + 1 :])) + _SLACK_SECONDS:
                    cliffs.append(
                        f"- {name}, {label}: {size:,} takes {seconds[number] / least:.1f} times a larger one."
                    )
    print("", *cliffs or ["No cliffs."], sep="\n")
    return int(bool(cliffs))


if __name__ == "__main__":
    sys.exit(main())
