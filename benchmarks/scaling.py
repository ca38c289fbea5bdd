"""Time and extra memory at the usual size and at ten times that: `python -m benchmarks.scaling`."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import maxpost as mp
from benchmarks import data, mixed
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


def weibull(rows: int) -> Callable[[], object]:
    return partial(mp.fit_distribution, np.random.default_rng(0).weibull(1.5, rows), "weibull")


JOBS = {
    "logistic, 20 columns, with standard errors": logistic,
    'the same under `"auto"`': automatic,
    "the same under a Laplace prior": lasso,
    "Poisson, a pooled level for every ten rows": pooled,
    "gaussian `(1 + x \\| g)`, a level for every 20 rows": random_slopes,
    "gaussian, crossed levels for every 25 and 100 rows": crossed_groups,
    "Weibull": weibull,
}


def main() -> None:
    warnings.simplefilter("ignore", mp.FitWarning)
    print("| fit | 1e6 rows | 1e7 rows |\n|---|---|---|")
    for title, prepare in JOBS.items():
        calls = (prepare(rows) for rows in (10**6, 10**7))
        cells = [f"{least_time(call):.3g} s, {traced_peak(call) / 1e6:,.0f} MB" for call in calls]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
