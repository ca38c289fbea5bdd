"""Peers in R. Each runs in a process of its own, which holds the table in memory and times itself."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Measured, Peer, cleanup


def in_r(name: str, package: str, code: str, table: pd.DataFrame, tolerances: Sequence[float] = ()) -> Peer:
    """`code` is the body of a function of `data` and `tolerance`, with `package` loaded. The numbers that it returns,
    flattened, are the answer. Columns that are not numbers arrive as factors, and truth values as logicals.
    """

    @cache
    def start() -> tuple[subprocess.Popen[str], Path]:
        if not _has(package):
            raise ImportError(f"install R and its package {package}")
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        classes = [{"b": "logical", "i": "integer", "f": "numeric"}.get(each.kind, "factor") for each in table.dtypes]
        (folder / "classes.txt").write_text("\n".join(classes) + "\n")
        (folder / "peer.R").write_text(f"library({package})\nfit <- function(data, tolerance) {{\n{code}\n}}\n")
        table.to_csv(folder / "table.csv", index=False)
        command = ["Rscript", Path(__file__).with_name("serve.R"), folder]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return cleanup.enter_context(process), folder

    def run(tolerance: float = np.nan) -> Measured:
        process, folder = start()
        print(tolerance, file=process.stdin, flush=True)
        if not (seconds := process.stdout.readline()):
            raise RuntimeError("R stopped with the error above")
        return Measured(np.fromfile(folder / "answer"), float(seconds))

    return Peer(name, run, tolerances, blas_threads=(None,), warm_up=start)


def _has(package: str) -> bool:
    command = ["Rscript", "-e", f"quit(status = !nzchar(system.file(package = '{package}')))"]
    return shutil.which("Rscript") is not None and subprocess.run(command, check=False).returncode == 0
