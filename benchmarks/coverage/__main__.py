"""Simulate each situation, and print a Markdown table of how often the defaults were right."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from threadpoolctl import threadpool_limits

from benchmarks.coverage.harness import Rate, situations, study

# A rate from a thousand runs is itself uncertain. That matters for a test at 1%, which fires about ten times.
_CHANCE = 0.01


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("names", nargs="*", help="groups, or words from titles; everything if none is named")
    parser.add_argument("--runs", type=int, default=1000, help="data sets for each situation")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    arguments = parser.parse_args()
    chosen = [
        place
        for place, each in enumerate(situations())
        if not arguments.names or any(name == each.group or name in each.title for name in arguments.names)
    ]
    if not chosen:
        parser.error(f"no group or title matches {arguments.names}")
    print("| situation | should be | rate |\n|---|---|---|", flush=True)
    status = 0
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for line, holds in pool.map(partial(row, arguments.runs), chosen):
            print(line, flush=True)
            status |= not holds
    return status


def row(runs: int, place: int) -> tuple[str, bool]:
    situation = situations()[place]
    with threadpool_limits(1):
        rates = study(situation, runs)
    target = f"{100 * (situation.alpha or 0.95):g}%"
    if situation.forced:
        target += f" or {'more' if situation.alpha is None else 'less'} ({situation.forced})"
    return f"| {situation.title} | {target} | {'; '.join(map(cell, rates))} |", all(map(holds, rates))


def holds(rate: Rate) -> bool:
    return rate.holds(None if rate.situation.alpha is None else _CHANCE)


def cell(rate: Rate) -> str:
    runs = f" (of {rate.answered:,} with an answer)" if rate.answered < rate.runs else ""
    return f"{rate.what} {rate.rate:.1%}{runs}" + ("" if holds(rate) else " **(missed)**")


if __name__ == "__main__":
    sys.exit(main())
