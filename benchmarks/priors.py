"""Automatic and Laplace priors, and the lasso path."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import maxpost as mp
from benchmarks import data, peers
from benchmarks.harness import Contest, Measured, Peer, cleanup, workload
from benchmarks.objectives import Glm, LassoPath

STEPS, RATIO = 50, 0.01


@workload("auto", '`"auto"`, logistic, 1e5 × 100', target=5)
def auto() -> Contest:
    """The two sides choose their scales by different rules, so they are scored on rows that neither saw."""
    both_X, both_y = data.logistic(200_000, 100)
    X, y = both_X[:100_000], both_y[:100_000]
    held_out = Glm(both_X[100_000:], both_y[100_000:], l2=0)
    rivals = [
        peers.estimator(
            "scikit-learn",
            "LogisticRegressionCV",
            X,
            y,
            begin_at=None,
            label=f"LogisticRegressionCV(n_jobs={jobs})",
            scoring="neg_log_loss",
            n_jobs=jobs,
        )
        for jobs in (1, -1)
    ]
    return Contest(
        ours=lambda: mp.fit(X, y, family="binomial", prior="auto", cov=None).params.to_numpy(),
        peers=rivals,
        objective=lambda answer: held_out(answer) / len(held_out.y),
        allowed=1e-4,
        unit="nats a held-out row",
        data_bytes=X.nbytes,
    )


@workload("laplace", "Laplace prior, logistic, 1e5 × 200", target=2)
def laplace() -> Contest:
    X, y = data.logistic(100_000, 200, active=40)
    rate = 100.0
    objective = Glm(X, y, l1=rate, l2=0)
    return Contest(
        ours=lambda: mp.fit(X, y, family="binomial", prior=mp.Laplace(0, 1 / rate), cov=None).params.to_numpy(),
        peers=[
            peers.glum("binomial", X, y, 1e-3, strength=rate, l1_ratio=1, solver="irls-cd"),
            peers.estimator("skglm", "SparseLogisticRegression", X, y, begin_at=1e-3, alpha=rate / len(y)),
        ],
        objective=objective,
        optimum=objective.least,
        data_bytes=X.nbytes,
    )


@workload("path", "lasso path, 1e5 × 200", target=2)
def tall_path() -> Contest:
    return _path(100_000, 200)


@workload("wide-path", "lasso path, 2,000 × 10,000", target=1)
def wide_path() -> Contest:
    return _path(2_000, 10_000)


def _path(rows: int, columns: int) -> Contest:
    """Both sides get column-major data, which adelie prefers. Gaps are in nats, as the noise is 1."""
    X, rng = data.correlated(rows, columns)
    X = np.asfortranarray(X)
    y = data.predictor(X, rng, 3.0, active=40) + rng.standard_normal(rows)
    rates = np.abs((y - y.mean()) @ X).max() * np.geomspace(1, RATIO, STEPS)
    objective = LassoPath(X, y, rates)
    return Contest(
        ours=lambda: np.asarray(mp.path(X, y, family="gaussian", steps=STEPS, ratio=RATIO).params),
        peers=[_adelie(X, y, rates / rows)],
        objective=objective,
        optimum=objective.least,
        unit="nats a step",
        data_bytes=X.nbytes,
    )


def _adelie(X: np.ndarray, y: np.ndarray, lambdas: np.ndarray) -> Peer:
    """adelie needs NumPy 1.26, so it runs in the Python that ADELIE_PYTHON names, and times itself."""

    @cache
    def start() -> tuple[subprocess.Popen[str], Path]:
        if "ADELIE_PYTHON" not in os.environ:
            raise ImportError("set ADELIE_PYTHON to a Python that has it")
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        np.savez(folder / "problem.npz", X=X, y=y, lambdas=lambdas)
        command = [os.environ["ADELIE_PYTHON"], Path(__file__).with_name("adelie_path.py"), folder]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return cleanup.enter_context(process), folder

    def run(tolerance: float) -> Measured:
        process, folder = start()
        print(tolerance, file=process.stdin, flush=True)
        seconds = float(process.stdout.readline())
        return Measured(np.load(folder / "answer.npy"), seconds)

    return Peer("adelie", run, peers.TOLERANCES, blas_threads=(None,), begin_at=1e-8)
