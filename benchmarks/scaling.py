"""Time and extra memory at the usual size and at ten times that: `python -m benchmarks.scaling`."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import maxpost as mp
from benchmarks import cox, data, marginal, mixed, smooths
from benchmarks.harness import least_time, traced_peak


def logistic(rows: int) -> Callable[[], object]:
    return partial(mp.fit, *data.logistic(rows, 20), family="binomial")


def automatic(rows: int) -> Callable[[], object]:
    return partial(logistic(rows), prior="auto")


def lasso(rows: int) -> Callable[[], object]:
    return partial(logistic(rows), prior=mp.Laplace(0, 1))


def pooled(rows: int) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    store, x = rng.integers(0, rows // 10, rows), rng.standard_normal(rows)
    y = rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.5, rows // 10)[store]))
    table = pd.DataFrame({"y": y, "x": x, "store": pd.Categorical(store)})
    return partial(mp.fit, "y ~ x + store", table, family="poisson", prior={"store": "auto"})


def random_slopes(rows: int) -> Callable[[], object]:
    return partial(mixed.ours, "y ~ x + (1 + x | g)", mixed.slopes(rows, rows // 20))


def crossed_groups(rows: int) -> Callable[[], object]:
    return partial(mixed.ours, "y ~ x + (1 | g) + (1 | h)", mixed.crossed(rows, rows // 25, rows // 100))


def logistic_groups(rows: int) -> Callable[[], object]:
    return partial(mixed.ours, "y ~ a + b + c + (1 | g)", marginal.visits(rows, g=(rows // 10, 1.0)))


def logistic_crossed(rows: int) -> Callable[[], object]:
    table = marginal.visits(rows, g=(rows // 25, 1.0), h=(rows * 3 // 500, 0.5))
    return partial(mixed.ours, "y ~ a + b + c + (1 | g) + (1 | h)", table)


def curves(rows: int) -> Callable[[], object]:
    return partial(smooths.ours, smooths.additive(rows, "abcd", "binomial")[0], "binomial")


def hazards(rows: int) -> Callable[[], object]:
    return partial(cox.ours, cox.lifetimes(rows, 20))


def weibull(rows: int) -> Callable[[], object]:
    return partial(mp.fit_distribution, np.random.default_rng(0).weibull(1.5, rows), "weibull")


JOBS = {
    "logistic, 20 columns, with standard errors": (logistic, 10**6),
    'the same under `"auto"`': (automatic, 10**6),
    "the same under a Laplace prior": (lasso, 10**6),
    "Poisson, a pooled level for every ten rows": (pooled, 10**6),
    "`(1 + x \\| g)`, gaussian, a level for every 20 rows": (random_slopes, 200_000),
    "crossed groups, gaussian, a level for every 25 and 100 rows": (crossed_groups, 10**5),
    "`(1 \\| g)`, logistic, a level for every ten rows": (logistic_groups, 10**5),
    "crossed groups, logistic, a level for every 25 and 167 rows": (logistic_crossed, 50_000),
    "four smooths, logistic": (curves, 500_000),
    "Cox regression, 20 columns": (hazards, 200_000),
    "a Weibull law": (weibull, 10**6),
}


def main() -> None:
    warnings.simplefilter("ignore", mp.FitWarning)
    print("| fit | rows | there | at ten times the rows | ratio of times |\n|---|---|---|---|---|")
    for title, (prepare, rows) in JOBS.items():
        calls = (prepare(size) for size in (rows, 10 * rows))
        usual, large = [(least_time(call), traced_peak(call) / 1e6) for call in calls]
        cells = " | ".join(f"{seconds:.3g} s, {memory:,.0f} MB" for seconds, memory in (usual, large))
        print(f"| {title} | {rows:,} | {cells} | {large[0] / usual[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
