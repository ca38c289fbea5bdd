"""A logistic fit to 1e7 × 20, streamed from Parquet and on two Dask workers.

`python -m benchmarks.beyond_memory ROWS [--csv | --dask]` prints the figures in docs/large-data.md.
"""

import multiprocessing
import pickle
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data, objectives
from benchmarks.harness import Contest, Measured, Peer, cleanup, workload
from benchmarks.peers import TOLERANCES, coefficients

ROWS, COLUMNS, FILE_ROWS = 10_000_000, 20, 1_000_000


@workload("streamed", "streamed Parquet, logistic, 1e7 × 20", target=1.5)
def streamed() -> Contest:
    X, y = data.logistic(ROWS, COLUMNS)
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    for start in range(0, ROWS, FILE_ROWS):
        rows = slice(start, start + FILE_ROWS)
        write_part(folder, start, X[rows], y=y[rows])
    objective = objectives.Glm(X, y)

    def peer(solver: str, begin_at: float) -> Peer:
        run = partial(in_own_process, ("polars", "sklearn.linear_model"), load_and_fit, folder, solver)
        return Peer(f"Polars, scikit-learn `{solver}`", run, TOLERANCES, (None,), lambda: None, begin_at)

    return Contest(
        partial(in_own_process, ("maxpost.regression.fitting", "formulaic"), stream, folder),
        [peer("lbfgs", 1e-6), peer("newton-cholesky", 1e-5)],
        objective,
        objective.least,
        data_bytes=X.nbytes,
    )


@workload("dask", "Dask, two workers, logistic, 1e7 × 20", target=5)
def on_dask() -> Contest:
    import dask.array as da
    from distributed import wait

    import maxpost as mp

    X, y = data.logistic(ROWS, COLUMNS)
    client = two_workers()

    def on_workers(values: np.ndarray) -> Any:
        parts = np.split(values, ROWS // FILE_ROWS)
        futures = client.scatter(parts, hash=False)
        return da.concatenate([da.from_delayed(part, parts[0].shape, float) for part in futures]).persist()

    inputs = on_workers(X), on_workers(y)
    wait(inputs)
    objective = objectives.Glm(X, y)

    def peer(solver: str, begin_at: float) -> Peer:
        def run(tolerance: float, rows: slice = slice(None)) -> np.ndarray:
            from dask_ml.linear_model import LogisticRegression

            model = LogisticRegression(C=1.0, solver=solver, tol=tolerance, max_iter=500)
            return coefficients(model.fit(*(values[rows] for values in inputs)))

        return Peer(f"dask-ml `{solver}`", run, TOLERANCES, (None,), partial(run, 1, slice(10_000)), begin_at)

    return Contest(
        lambda: mp.fit(*inputs, family="binomial", prior=mp.Normal(0, 1), cov=None).params.to_numpy(),
        [peer("lbfgs", 1e2), peer("newton", 1e-2)],
        objective,
        objective.least,
    )


def two_workers() -> Any:
    from distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, silence_logs=50)
    return cleanup.enter_context(Client(cleanup.enter_context(cluster)))


def write_part(folder: Path, number: int, X: np.ndarray, **others: Any) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    table = pa.table({f"x{place}": column for place, column in enumerate(X.T)} | others)
    if "--csv" in sys.argv:
        pyarrow.csv.write_csv(table, folder / f"{number:09}.csv")
    else:
        pyarrow.parquet.write_table(table, folder / f"{number:09}.parquet", use_dictionary=["g"])


def stream(folder: Path) -> np.ndarray:
    import maxpost as mp

    return mp.fit("y ~ .", folder, family="binomial", prior=mp.Normal(0, 1), cov=None).params.to_numpy()


def load_and_fit(folder: Path, solver: str, tolerance: float) -> np.ndarray:
    import polars as pl
    from sklearn.linear_model import LogisticRegression

    table = pl.read_parquet(folder / "*.parquet")
    X, y = table.drop("y").to_numpy(), table["y"].to_numpy()
    del table
    return coefficients(LogisticRegression(C=1.0, solver=solver, tol=tolerance, max_iter=500).fit(X, y))


def in_own_process(imports: tuple[str, ...], function: Callable[..., Any], *arguments: Any) -> Measured:
    """The time leaves out the imports. The memory is that of the whole process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, imports, function, *arguments).result()


def _measured(imports: tuple[str, ...], function: Callable[..., Any], *arguments: Any) -> Measured:
    for name in imports:
        import_module(name)
    start = time.perf_counter()
    answer = function(*arguments)
    seconds = time.perf_counter() - start
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return Measured(answer, seconds, 1024 * int(peak))


def counted_fit(table: Any) -> list[tuple[int, int]]:
    """For each pass over the encoded rows, the bytes of the function sent and of the sums returned."""
    import cloudpickle

    import maxpost as mp
    from maxpost.designs.groups import StoredBlocks

    passes, total = [], StoredBlocks.total

    def counted(blocks: Any, function: Any) -> Any:
        sums = total(blocks, function)
        if len(getattr(blocks.store, "futures", "many")) > 1:  # not a pass over the sample
            passes.append((len(cloudpickle.dumps((function, blocks.view))), len(pickle.dumps(sums))))
        return sums

    StoredBlocks.total = counted
    try:
        mp.fit("y ~ .", table, family="binomial")
    finally:
        StoredBlocks.total = total
    return passes


def report(rows: int) -> None:
    """Twelve numeric columns and a category of 50 levels, with standard errors. One file is repeated."""
    import dask.dataframe as dd
    import pyarrow as pa

    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    rng, levels = np.random.default_rng(0), [f"level {code}" for code in range(50)]
    X, codes = rng.standard_normal((FILE_ROWS, 12)).round(5), rng.integers(0, 50, FILE_ROWS)
    y = data.events(X @ np.linspace(-0.6, 0.6, 12) + codes / 50 - 1, rng)
    write_part(folder, 0, X, g=pa.array(levels).take(codes), y=y)
    (first,) = folder.iterdir()
    for start in range(FILE_ROWS, rows, FILE_ROWS):
        first.with_stem(f"{start:09}").hardlink_to(first)
    fit = in_own_process(("maxpost.regression.fitting", "formulaic"), counted_fit, folder / "*")
    print(f"stream: {fit.seconds:.1f} s, {fit.peak_bytes / 1e6:.0f} MB, {len(fit.answer)} passes")
    if "--dask" in sys.argv:
        two_workers()
        start = time.perf_counter()
        passes = counted_fit(dd.read_parquet(folder))
        print(f"Dask: {time.perf_counter() - start:.1f} s; bytes out and back in each pass: {passes}")


if __name__ == "__main__":
    with cleanup:
        report(int(float(sys.argv[1])))
