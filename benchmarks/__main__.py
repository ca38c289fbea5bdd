"""Run each workload in a fresh process, and print a Markdown table of the results."""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import WORKLOADS, Outcome, Timing, Workload, cleanup, measure
from maxpost import FitWarning

GROUPS = (
    "regression",
    "priors",
    "shapes",
    "panels",
    "mixed",
    "marginal",
    "smooths",
    "lifetimes",
    "families",
    "zeros",
    "cox",
    "questions",
    "information",
    "distributions",
    "mixtures",
    "measurements",
    "files",
    "beyond_memory",
)
COLUMNS = ("workload", "maxpost", "fastest peer", "peer", "ratio", "target", "our gap", "peer's gap", "our memory")
# These can slow the peers.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="groups or workloads; all of them if none is named")
    parser.add_argument("--list", action="store_true", help="list the workloads")
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    parser.add_argument("--outcome", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.outcome:
        group, name = arguments.names
        import_module(f"benchmarks.{group}")
        warnings.simplefilter("ignore", FitWarning)  # a prior made strong on purpose contradicts its data
        with cleanup:
            outcome = measure(WORKLOADS[name].prepare(), log, with_peers=not arguments.ours)
        arguments.outcome.write_bytes(pickle.dumps(outcome))
        return 0

    for group in GROUPS:
        if find_spec(f"benchmarks.{group}"):
            import_module(f"benchmarks.{group}")
    if unknown := set(arguments.names) - {*GROUPS, *WORKLOADS}:
        parser.error(f"there is no group or workload {sorted(unknown)}; see --list")
    wanted = set(arguments.names or GROUPS)
    chosen = [workload for workload in WORKLOADS.values() if wanted & {workload.name, workload.group}]
    if arguments.list:
        for workload in chosen:
            print(f"{workload.group:15}{workload.name:25}{workload.title}")
        return 0
    return print_table(chosen, ours_only=arguments.ours)


def print_table(workloads: list[Workload], *, ours_only: bool) -> int:
    """The exit status is 1 if a workload failed or our answer was not accurate."""
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    remarks, status = [], 0
    for workload in workloads:
        outcome = run_apart(workload, ours_only=ours_only)
        if outcome is None:
            status = 1
            remarks.append(f"- {workload.title}: **failed**.")
            continue
        if not outcome.ours.score - outcome.optimum <= outcome.allowed:
            status = 1
            outcome.remarks.append("**maxpost was not accurate**")
        print(f"| {' | '.join(cells(workload, outcome))} |", flush=True)
        remarks += [f"- {workload.title}: {remark}." for remark in outcome.remarks]
    print("", *remarks, sep="\n")
    return status


def run_apart(workload: Workload, *, ours_only: bool) -> Outcome | None:
    print(workload.name, file=sys.stderr, flush=True)
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outcome")
        command = [sys.executable, "-m", "benchmarks", workload.group, workload.name, "--outcome", path]
        subprocess.run(command + ["--ours"] * ours_only, env=environment, stdout=sys.stderr, check=False)
        return pickle.loads(path.read_bytes()) if path.exists() else None


def cells(workload: Workload, outcome: Outcome) -> list[str]:
    ours, peer = outcome.ours, outcome.peer

    def gap(timing: Timing) -> str:
        return f"{timing.score - outcome.optimum:.0e} {outcome.unit}".replace("0e+00", "0").strip()

    memory = f"{ours.peak_bytes / 1e6:,.1f} MB"
    if outcome.data_bytes:
        memory += f" ({ours.peak_bytes / outcome.data_bytes:.0%} of the data)"
    target = f"{workload.target:g}×"
    if peer is None:
        return [workload.title, duration(ours.seconds), "–", "–", "–", target, gap(ours), "–", memory]
    if peer.peak_bytes:
        memory += f"; peer {peer.peak_bytes / 1e6:,.0f} MB"
    ratio = peer.seconds / ours.seconds
    target += "" if ratio >= workload.target else " (missed)"
    times = [duration(ours.seconds), peer.name, duration(peer.seconds), f"**{ratio:.1f}×**"]
    return [workload.title, *times, target, gap(ours), gap(peer), memory]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def log(line: str) -> None:
    print(f"    {line}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
