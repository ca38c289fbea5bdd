"""Normal mixtures, beside scikit-learn's `GaussianMixture`. Both answers are scored with SciPy's log-densities."""

from functools import partial
from typing import Any

import numpy as np

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload


def contest(rows: int, columns: int, count: int, apart: float) -> Contest:
    """An answer is the weights, the means and the covariances. `apart` is the sd of the centres."""
    from scipy import special, stats

    rng = np.random.default_rng(0)
    centres, labels = rng.normal(0, apart, (count, columns)), rng.choice(count, rows, p=rng.dirichlet([8] * count))
    roots = np.eye(columns) + rng.normal(0, 0.7 / np.sqrt(columns), (count, columns, columns)) * (columns > 1)
    x = rng.normal(size=(rows, columns))
    for label in range(count):
        x[labels == label] = centres[label] + x[labels == label] @ roots[label]

    def ours() -> tuple[Any, ...]:
        fit = mp.fit_mixture(x, count)
        parts = fit.components
        return (
            fit.weights,
            [each.mean for each in parts],
            [each.cov if columns > 1 else each.variance for each in parts],
        )

    def theirs(tolerance: float) -> tuple[Any, ...]:
        from sklearn.mixture import GaussianMixture

        fit = GaussianMixture(count, tol=tolerance, reg_covar=1e-9, max_iter=10_000, random_state=0).fit(x)
        return fit.weights_, fit.means_, fit.covariances_

    def objective(answer: tuple[Any, ...]) -> float:
        parts = zip(*answer, strict=True)
        logs = [np.log(weight) + stats.multivariate_normal.logpdf(x, mean, cov) for weight, mean, cov in parts]
        return -float(special.logsumexp(logs, axis=0).sum())

    peer = Peer("scikit-learn", theirs, tolerances=[10.0**-power for power in range(3, 12)])
    # Each side has its own guard against a collapse, which costs a little likelihood.
    return Contest(ours, [peer], objective, allowed=0.01, data_bytes=x.nbytes)


CASES = [
    ("mixture", "normal mixture, 100,000 × 10, 5 components", 3, 100_000, 10, 5, 2.0),
    ("mixture_overlapping", "the same, overlapping", 3, 100_000, 10, 5, 0.7),
    ("mixture_column", "normal mixture, 20,000 values, 3 components", 1, 20_000, 1, 3, 6.0),
    ("mixture_small", "normal mixture, 500 × 2, 3 components", 1, 500, 2, 3, 4.0),
]
for name, title, target, *arguments in CASES:
    prepare = partial(contest, *arguments)
    prepare.__module__ = __name__
    workload(name, title, target=target)(prepare)
