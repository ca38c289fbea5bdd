"""Run by adelie's own Python: for each tolerance on standard input, fit the path and print the seconds.

The first call, which is a warm-up, also finds adelie's best number of threads and form of matrix.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

import adelie
import numpy as np

folder = Path(sys.argv[1])
X, y, lambdas = (np.load(folder / "problem.npz")[name] for name in ("X", "y", "lambdas"))


def naive(threads, tolerance):
    matrix = adelie.matrix.dense(X, method="naive", n_threads=threads)
    state = adelie.grpnet(
        matrix,
        adelie.glm.gaussian(y),
        lmda_path=lambdas,
        tol=tolerance,
        early_exit=False,
        progress_bar=False,
        n_threads=threads,
    )
    return np.column_stack([state.intercepts, state.betas.toarray()])


def by_covariance(tolerance):
    """adelie's method for many more rows than columns."""
    means = X.mean(axis=0)
    covariance = np.asfortranarray(X.T @ X / len(y) - np.outer(means, means))
    state = adelie.gaussian_cov(
        covariance, (y - y.mean()) @ X / len(y), lmda_path=lambdas, tol=tolerance, early_exit=False, progress_bar=False
    )
    slopes = state.betas.toarray()
    return np.column_stack([y.mean() - slopes @ means, slopes])


def timed(method, tolerance):
    start = time.perf_counter()
    answer = method(tolerance)
    return time.perf_counter() - start, answer


methods = [partial(naive, 1), partial(naive, os.cpu_count())] + [by_covariance] * (len(y) > X.shape[1])
for line in sys.stdin:
    if len(methods) > 1:
        methods = [min(methods, key=lambda method: timed(method, float(line))[0])]
    seconds, answer = timed(methods[0], float(line))
    np.save(folder / "answer.npy", answer)
    print(seconds, flush=True)
