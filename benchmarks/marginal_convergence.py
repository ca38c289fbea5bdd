"""Fit seeded, ordinary mixed models outside the gaussian family, and have an independent judge look at each optimum."""

import argparse
import sys
import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np

import maxpost as mp
from benchmarks.marginal_judge import DESIGNS, LAWS, Judge, Model

PROMISED_NATS = 1e-6
# The common laws are drawn more often.
_LAWS = [*LAWS, *["binary", "poisson", "negative_binomial"] * 3]


class Outcome(NamedTuple):
    law: str
    design: str
    gap: float = 0.0
    is_singular: bool = False
    error: mp.Error | None = None


def ordinary(seed: int) -> tuple[str, Model]:
    """6 to 40 groups of 3 to 12 rows on average. A sixth of the models have no variation between groups."""
    rng = np.random.default_rng(seed)
    law, design = _LAWS[seed % len(_LAWS)], rng.choice(list(DESIGNS))
    groups, size, sd = rng.choice([6, 10, 20, 40]), rng.choice([3, 6, 12]), rng.choice([0, 0.2, 0.5, 0.5, 1, 1.5])
    return law, Model.drawn(rng, law, design, groups, max(size, 60 / groups), sd)


def judged(seed: int, judges: bool = True) -> Outcome:
    law, model = ordinary(seed)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", mp.FitWarning)
            fit = model.fit()
            is_singular = "singular" in str(fit.summary())
    except mp.Error as error:
        return Outcome(law, model.design, error=error)
    return Outcome(law, model.design, Judge(model, fit).verdict()[0] if judges else 0.0, is_singular)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.marginal_convergence", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--unjudged", action="store_true", help="only look for errors, which is quicker")
    arguments, by_design, status = parser.parse_args(), defaultdict(list), 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        found = judged(seed, not arguments.unjudged)
        by_design[found.design].append(found)
        if found.error or not found.gap <= PROMISED_NATS:
            print(f"seed {seed}, {found.law}, {found.design}: {found.error or found.gap!r}", file=sys.stderr)
            status = 1
    print("| design | fits | singular | errors | largest gap, in nats |\n|---|---|---|---|---|")
    for design, found in by_design.items():
        counts = len(found), sum(each.is_singular for each in found), sum(each.error is not None for each in found)
        print(f"| `{DESIGNS[design][0]}` | {' | '.join(map(str, counts))} | {max(each.gap for each in found):.1e} |")
    return status


if __name__ == "__main__":
    sys.exit(main())
