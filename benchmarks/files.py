"""`maxpost fit` on a CSV file beside the script that a user would write, each as a whole process."""

import compileall
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import maxpost
from benchmarks.harness import Contest, Measured, Peer, cleanup, workload

# Every process reports its own peak memory as it ends, where Linux tells it.
_PEAK = """
import atexit, os, sys
if os.path.exists("/proc/self/status"):
    peak = lambda: open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
    atexit.register(lambda: print(peak(), file=sys.stderr))
"""
_MAXPOST = "from maxpost.cli import main; main()"
_STATSMODELS = """
import pandas as pd, statsmodels.formula.api as smf
fit = smf.logit(sys.argv[2], pd.read_csv(sys.argv[1])).fit(disp=0)
fit.bse
print(fit.params.to_json(double_precision=15))
"""
_GLUM = """
import json, glum, pandas as pd
table = pd.read_csv(sys.argv[1], engine="pyarrow")
table["region"] = table["region"].astype("category")
y = table.pop("y")
model = glum.GeneralizedLinearRegressor(
    family="binomial", alpha=1 / len(y), l1_ratio=0, drop_first=True, gradient_tol=float(sys.argv[2])
).fit(table, y)
names = [name.replace("[", "[T.") for name in model.feature_names_]
print(json.dumps({"Intercept": model.intercept_, **dict(zip(names, model.coef_))}))
"""


def _run(script: str, *arguments: object) -> Measured:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _PEAK + script, *map(str, arguments)], capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        raise RuntimeError(done.stderr[-300:])
    printed, peak = json.loads(done.stdout), "".join(done.stderr.split()[-1:])
    return Measured(printed.get("params", printed), seconds, 1024 * int(peak) if peak.isdecimal() else None)


def _logistic_file(n_rows: int, n_columns: int, n_regions: int, prior_precision: float):
    """The file, its formula and the objective of named coefficients."""
    import pyarrow as pa
    import pyarrow.csv

    # An installed package comes compiled, as the peers do; a checkout may not be.
    compileall.compile_dir(Path(maxpost.__file__).parent, quiet=1)
    random = np.random.default_rng(0)
    x = (random.normal(size=(n_rows, n_columns)) + 0.7 * random.normal(size=(n_rows, 1))).round(5)
    region, labels = random.integers(n_regions, size=n_rows), [f"r{code:02}" for code in range(n_regions)]
    eta = x @ random.normal(0, 0.3, n_columns) + random.normal(0, 0.5, n_regions)[region]
    y = (random.logistic(size=n_rows) < eta).astype(int)
    columns = {f"x{place}": x[:, place] for place in range(n_columns)}
    if n_regions > 1:
        columns["region"] = pa.array(labels).take(region)
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "data.csv"
    pyarrow.csv.write_csv(pa.table({"y": y, **columns}), path, pyarrow.csv.WriteOptions(quoting_style="none"))

    def objective(named: dict[str, float]) -> float:
        slopes = np.array([named[f"x{place}"] for place in range(n_columns)])
        effects = np.array([0, *(named[f"region[T.{label}]"] for label in labels[1:])])
        eta = named["Intercept"] + x @ slopes + effects[region]
        return (np.logaddexp(0, eta) - y * eta).sum() + prior_precision * (slopes @ slopes + effects @ effects) / 2

    return path, "y ~ " + " + ".join(columns), objective


@workload("command_small", "`maxpost fit` on a CSV of 500 × 8, whole process", target=1.2)
def command_small() -> Contest:
    path, formula, objective = _logistic_file(500, 8, n_regions=1, prior_precision=0)
    return Contest(
        ours=partial(_run, _MAXPOST, "fit", path, formula, "--family", "binomial", "--json"),
        peers=[Peer("statsmodels script", partial(_run, _STATSMODELS, path, formula), blas_threads=(None,))],
        objective=objective,
    )


@workload("command_large", "`maxpost fit` on a CSV of 2e6 rows, whole process", target=2)
def command_large() -> Contest:
    path, formula, objective = _logistic_file(2_000_000, 10, n_regions=20, prior_precision=1)
    options = ("--family", "binomial", "--prior", "normal(0, 1)", "--cov", "none", "--json")
    glum = Peer(
        "pandas and glum script",
        partial(_run, _GLUM, path),
        tolerances=(1e-3, 1e-4, 1e-5, 1e-6, 1e-8),
        begin_at=1e-4,
        blas_threads=(None,),
    )
    return Contest(partial(_run, _MAXPOST, "fit", path, formula, *options), [glum], objective)
