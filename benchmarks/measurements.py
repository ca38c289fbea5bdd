"""`fuse` beside lmfit, SciPy and NumPy.

`python -m benchmarks.measurements` prints how many of NIST's nonlinear problems each library gets right.
"""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload

NIST = Path(__file__).resolve().parents[2] / "shared" / "reference" / "nist" / "cases.json"
RIGHT = 1e-4


class Problem(NamedTuple):
    name: str
    z: Any
    model: Callable[..., Any]
    start: dict[str, float]
    certified: Any = None

    def nats(self, answer: Any) -> float:
        """The negative log-likelihood at the best noise, less a constant."""
        return len(self.z) * float(np.log(np.square(self.z - self.model(*answer)).sum())) / 2


def nist_problems() -> list[Problem]:
    """27 sets, each from both of its starts."""
    problems = []
    for case in json.loads(NIST.read_text(encoding="utf-8"))["nonlinear"]:
        data = np.genfromtxt(NIST.parent / case["data"], delimiter=",", names=True)
        scope = {name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "arctan", "pi")}
        scope |= {name: data[name].copy() for name in data.dtype.names}
        model = eval(f"lambda {', '.join(case['certified'])}: {case['model']}", scope)
        z, certified = eval(case["response"], scope), np.array(list(case["certified"].values()))
        problems += [Problem(f"{case['name']} {n}", z, model, case[f"start{n}"], certified) for n in (1, 2)]
    return problems


def by_maxpost(problem: Problem) -> Any:
    return mp.fuse(problem.z, problem.model, start=problem.start).params.to_numpy()


def by_lmfit(problem: Problem) -> Any:
    import lmfit

    result = lmfit.minimize(
        lambda parameters: problem.model(**parameters.valuesdict()) - problem.z, lmfit.create_params(**problem.start)
    )
    if not result.success:
        raise RuntimeError(result.message)
    return np.array(list(result.params.valuesdict().values()))


def by_curve_fit(problem: Problem) -> Any:
    from scipy.optimize import curve_fit

    return curve_fit(lambda _, *x: problem.model(*x), None, problem.z, list(problem.start.values()))[0]


def verdict(library: Callable[[Problem], Any], problem: Problem) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            answer = library(problem)
    except (mp.Error, RuntimeError, ValueError):
        return "an error"
    return "right" if np.abs(answer / problem.certified - 1).max() <= RIGHT else "wrong, with no error"


def nist() -> Contest:
    """Only the problems that lmfit gets right, so that its failures cost it no time."""
    problems = [problem for problem in nist_problems() if verdict(by_lmfit, problem) == "right"]
    return Contest(
        ours=lambda: [by_maxpost(problem) for problem in problems],
        peers=[Peer("lmfit", lambda: [by_lmfit(problem) for problem in problems], blas_threads=(1,))],
        objective=lambda answers: max(
            float(np.abs(answer / problem.certified - 1).max())
            for problem, answer in zip(problems, answers, strict=True)
        ),
        optimum=0,
        allowed=RIGHT,
        unit="relative error",
    )


if NIST.exists():
    workload("nist", "nonlinear `fuse`, NIST's sets", target=1)(nist)


@workload("fuse_curve", "nonlinear `fuse`, 1e6 readings, 3 parameters", target=1)
def long_curve() -> Contest:
    t = np.linspace(0, 10, 1_000_000)

    def model(a: float, b: float, c: float) -> Any:
        return a * np.exp(-b * t) + c

    z = model(5, 0.5, 1) + np.random.default_rng(0).normal(0, 0.1, len(t))
    problem = Problem("decay", z, model, {"a": 1, "b": 1, "c": 0})
    return Contest(
        ours=lambda: by_maxpost(problem),
        peers=[Peer("lmfit", lambda: by_lmfit(problem), blas_threads=(1,))],
        objective=problem.nats,
    )


@workload("fuse_linear", "linear `fuse`, 20,000 readings, 300 parameters", target=1)
def wide_matrix() -> Contest:
    rng = np.random.default_rng(0)
    matrix, sd = rng.normal(size=(20_000, 300)) + rng.normal(size=(20_000, 1)), rng.uniform(0.5, 2, 20_000)
    z = matrix @ rng.normal(size=300) + sd * rng.normal(size=len(sd))
    return Contest(
        ours=lambda: mp.fuse(z, matrix, sd).params.to_numpy(),
        peers=[Peer("NumPy `lstsq`, no errors", lambda: np.linalg.lstsq(matrix / sd[:, None], z / sd)[0])],
        objective=lambda answer: float(np.square((z - matrix @ answer) / sd).sum()) / 2,
        data_bytes=matrix.nbytes,
    )


def print_accuracy() -> None:
    problems, verdicts = nist_problems(), ("right", "an error", "wrong, with no error")
    print(f"| library, on defaults | right to 4 digits | {' | '.join(verdicts[1:])} |\n|---|---|---|---|")
    for name, library in (("maxpost", by_maxpost), ("SciPy `curve_fit`", by_curve_fit), ("lmfit", by_lmfit)):
        found = [verdict(library, problem) for problem in problems]
        print(f"| {name} | {' | '.join(str(found.count(one)) for one in verdicts)} |")


if __name__ == "__main__":
    print_accuracy()
