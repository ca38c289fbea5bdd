"""Search hard problems for a fit that misses its optimum, or raises an error that is not true."""

import argparse
import sys
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import maxpost as mp
from benchmarks.hard_problems import POWER, HardProblem, borderline_problem, large_problem, small_problem
from benchmarks.judge import Judge, UndecidedError, is_separated
from maxpost.regression.model.strategy import Forced, forcing

PROMISED_NATS = 1e-6
STRATEGIES = {
    "default": None,
    "Newton": Forced(),
    "an earlier curvature": Forced(preconditioned=True),
    "a sample's curvature": Forced(preconditioned=True, sample=0.3),
    "a stream": Forced(preconditioned=True, sample=0.3, streamed=True),
    "conjugate gradients": Forced("product"),
    "blocks": Forced("blocked"),
    "a working set": Forced(preconditioned=True, screened=True),
    "coordinate descent": Forced("product", screened=True, swept=True),
    "the dual form": Forced(dual=True),
}
# One problem in this many is also fitted as a path, under each strategy.
PATH_EVERY = 8
_MOST_EXACT_ROWS = 1000


class Trial(NamedTuple):
    """`gap` is in nats beyond rounding, and None where the fit raised. `fault` is empty if all is well."""

    strategy: str
    gap: float | None
    fault: str


def trials(problem: HardProblem, strategies: dict[str, Forced | None], with_path: bool) -> Iterator[Trial]:
    @cache
    def has_no_optimum() -> bool:
        judge = Judge(problem, 1, None, 0, 0)
        flat = judge.dense[:, :1] if problem.l1 or problem.l2 else judge.dense
        return len(flat) <= _MOST_EXACT_ROWS and is_separated(problem.family, flat, judge.y)

    for name, forced in strategies.items():
        if not _applies(problem, forced):
            continue
        for gaps in (_fit_gaps, _path_gaps)[: 1 + (with_path and bool(problem.l1 or problem.l2))]:
            label = name if gaps is _fit_gaps else "a path, under each of these"
            try:
                with forcing(forced), warnings.catch_warnings(action="ignore", category=mp.FitWarning):
                    gap = np.max(gaps(problem, has_no_optimum))
            except (mp.Error, UndecidedError) as error:
                is_true = isinstance(error, mp.NoEstimateError) and has_no_optimum()
                yield Trial(label, None, "" if is_true else f"{name}: {type(error).__name__}: {error}")
            else:
                yield Trial(label, gap, "" if gap <= PROMISED_NATS else f"{name}: {gap:.2g} nats from the optimum")


def _applies(problem: HardProblem, forced: Forced | None) -> bool:
    """False where the strategy would only repeat another."""
    if forced is None:
        return True
    is_wide = problem.dense.shape[1] > len(problem.y)
    has_levels = problem.codes is not None and problem.container == "table"
    return not (
        (forced.screened and not problem.l1)
        or (forced.dual and (problem.l1 or not is_wide))
        or (forced.sample and is_wide)
        or (forced.kind == "blocked" and not has_levels)
    )


def _options(problem: HardProblem) -> dict[str, Any]:
    names = ("family", "link", "weights", "dispersion", "theta")
    return {name: getattr(problem, name) for name in names} | {"power": POWER if problem.family == "tweedie" else None}


def _prior(problem: HardProblem) -> Any:
    if problem.l1:
        return mp.ElasticNet(problem.l1, problem.l2) if problem.l2 else mp.Laplace(0, 1 / problem.l1)
    return mp.Normal(0, problem.l2**-0.5) if problem.l2 else None


def _beyond_rounding(judge: Judge, answer: np.ndarray) -> float:
    gap, rounding = judge.gap(answer)
    return gap - rounding


def _fit_gaps(problem: HardProblem, has_no_optimum: Any) -> list[float]:
    # The test of the prior against the data would refit each problem up to 200 times, after the optimum is found.
    with patch("maxpost.regression.inference.conflict.Conflict.suspected", return_value=1.0):
        fit = mp.fit(problem.columns(), problem.y, prior=_prior(problem), cov=problem.cov, **_options(problem))
    if has_no_optimum():
        return [np.inf]
    judge, answer = Judge(problem, fit.dispersion, fit.theta, problem.l1, problem.l2), fit.params.to_numpy()
    gaps = [_beyond_rounding(judge, answer)]
    if problem.family in ("gaussian", "gamma", "tweedie") and problem.dispersion is None:
        gaps.append(judge.dispersion_gap(answer))
    if problem.family == "negative_binomial" and problem.theta is None and np.isfinite(fit.theta):
        gaps.append(judge.theta_gap(answer))
    return gaps


def _path_gaps(problem: HardProblem, has_no_optimum: Any) -> list[float]:
    path = mp.path(problem.columns(), problem.y, prior=_prior(problem), steps=5, ratio=1e-4, **_options(problem))
    gaps = []
    for scale, answer in zip(path.scales, path.params.to_numpy(), strict=True):
        l1, l2 = (1 / scale, problem.l2 / problem.l1 / scale) if problem.l1 else (0, scale**-2)
        gaps.append(_beyond_rounding(Judge(problem, path.dispersion, path.theta, l1, l2), answer))
    return gaps


def small_trials(seed: int) -> Iterator[Trial]:
    return trials(small_problem(seed), STRATEGIES, with_path=seed % PATH_EVERY == 0)


def large_trials(seed: int) -> Iterator[Trial]:
    return trials(large_problem(seed), {"default, at real sizes": None}, with_path=False)


def borderline_trials(seed: int) -> Iterator[Trial]:
    return trials(borderline_problem(seed), {"default, on the border of separation": None}, with_path=False)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.certified", description=__doc__)
    parser.add_argument("--small", type=int, default=2000, help="how many small problems, each under every strategy")
    parser.add_argument("--large", type=int, default=48, help="how many at real sizes")
    parser.add_argument("--borderline", type=int, default=2000, help="how many tiny ones that may be separated")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    worst: dict[str, float] = defaultdict(float)
    for count, draw, run in (
        (arguments.small, small_problem, small_trials),
        (arguments.large, large_problem, large_trials),
        (arguments.borderline, borderline_problem, borderline_trials),
    ):
        for seed in range(arguments.first, arguments.first + count):
            for strategy, gap, fault in run(seed):
                counts[strategy].update(fits=1, raised=gap is None and not fault, faults=bool(fault))
                worst[strategy] = max(worst[strategy], gap or 0)
                if fault:
                    print(f"{draw.__name__}({seed}) [{draw(seed)}] {strategy} > {fault}", file=sys.stderr)
    print(
        "| strategy | fits | rightly refused | largest gap, in nats | misses and false errors |\n|---|---|---|---|---|"
    )
    for strategy, count in counts.items():
        print(f"| {strategy} | {count['fits']:,} | {count['raised']:,} | {worst[strategy]:.1e} | {count['faults']:,} |")
    print(f"\n{time.process_time():.0f} s of processor time")
    return int(any(count["faults"] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
