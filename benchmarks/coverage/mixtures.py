"""`fit_mixture`: components that lie apart, that overlap, of counts, and of several columns."""

from typing import Any

import numpy as np
from numpy.random import Generator

import maxpost as mp
from benchmarks.coverage.harness import covers, situation

SHARE = 0.35


def pair(title: str, first: mp.Law, second: mp.Law, size: int) -> None:
    @situation(title)
    def run(generator: Generator) -> dict[str, Any]:
        x = np.where(generator.random(size) < SHARE, first.sample(size, generator), second.sample(size, generator))
        truth = np.array([SHARE, *first.parameters.values(), 1 - SHARE, *second.parameters.values()])
        covered = covers(mp.fit_mixture(x, 2, first.name).interval(), truth).reshape(2, -1)
        return dict(zip(["weight", *first.domains], covered.T, strict=True))


pair("two normal components 6 sds apart, 40 values", mp.Normal(0, 1), mp.Normal(6, 1), 40)
pair("two normal components 3 sds apart, 200 values", mp.Normal(0, 1), mp.Normal(3, 1), 200)
pair("two Poisson components of means 2 and 8, 100 counts", mp.Poisson(2), mp.Poisson(8), 100)


@situation("two normal components of two correlated columns, 100 rows")
def correlated(generator: Generator) -> dict[str, Any]:
    x = generator.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 100)
    x[generator.random(100) >= SHARE, 0] += 6
    truth = np.array([SHARE, 0, 0, 1, 1, 0.5, 1 - SHARE, 6, 0, 1, 1, 0.5])
    covered = covers(mp.fit_mixture(x, 2).interval(), truth).reshape(2, -1)
    parts = {"weight": covered[:, 0], "means": covered[:, 1:3], "sds": covered[:, 3:5], "correlation": covered[:, 5]}
    return {name: each.ravel() for name, each in parts.items()}
