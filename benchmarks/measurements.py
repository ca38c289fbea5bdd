"""`fuse` beside lmfit, SciPy and NumPy.

`python -m benchmarks.measurements` prints how many of NIST's nonlinear problems each library gets right.
"""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, ndtri

import maxpost as mp
from benchmarks import data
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


@workload("fuse_curve", "nonlinear `fuse`, 1e6 readings, 3 parameters", target=1.5)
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


@workload("fuse_curve_x", "the same, with the places as `x=`", target=1.5)
def long_curve_with_x() -> Contest:
    t = np.linspace(0, 10, 1_000_000)

    def model(x: Any, a: float, b: float, c: float) -> Any:
        return a * np.exp(-b * x) + c

    z = model(t, 5, 0.5, 1) + np.random.default_rng(0).normal(0, 0.1, len(t))
    problem = Problem("decay", z, lambda a, b, c: model(t, a, b, c), {"a": 1, "b": 1, "c": 0})
    return Contest(
        ours=lambda: mp.fuse(z, model, x=t, start=problem.start).params.to_numpy(),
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


def _counted_logistic(size: int, rows: int) -> tuple:
    """A log-likelihood of one vector, a list that counts its calls, and its least loss with some entries held."""
    X, y = data.logistic(rows, size - 1)
    X, calls = np.column_stack([np.ones(rows), X]), []

    def loglik(w: np.ndarray) -> float:
        calls.append(1)
        return log_expit((2 * y - 1) * (X @ w)).sum()

    def least(place: int | None = None, value: float = 0.0) -> float:
        free = np.arange(size) != place
        w = np.where(free, 0, value)
        for _ in range(12):
            p = expit(X @ w)
            w[free] += np.linalg.solve(X[:, free].T * p * (1 - p) @ X[:, free], (y - p) @ X[:, free])
        return -log_expit((2 * y - 1) * (X @ w)).sum()

    return loglik, calls, least


def _minuit(loglik, size: int, tolerance: float = 0.1):
    from iminuit import Minuit

    search = Minuit(lambda w: -loglik(w), np.zeros(size))
    search.errordef, search.tol = Minuit.LIKELIHOOD, tolerance
    return search.migrad().hesse()


def _counting(name: str, calls: list, run):
    """It says how many calls the first run takes."""
    said = set()

    def counted(*arguments):
        calls.clear()
        answer = run(*arguments)
        if arguments not in said:
            said.add(arguments)
            print(f"    {name}: {len(calls):,} calls", file=sys.stderr)
        return answer

    return counted


@workload("profiles", "`maximize` and all the profiles of 21 parameters", target=0.5)
def profiles() -> Contest:
    loglik, calls, least = _counted_logistic(21, 1000)
    height = least() + ndtri(0.975) ** 2 / 2

    def ours() -> np.ndarray:
        return mp.maximize(loglik, {"w": np.zeros(21)}).interval(method="profile").to_numpy()

    def minos() -> np.ndarray:
        found = _minuit(loglik, 21).minos(cl=0.95)
        return np.array([[each.min + each.lower, each.min + each.upper] for each in found.merrors.values()])

    def error(limits: np.ndarray) -> float:
        return max(abs(least(place, limit) - height) for place, pair in enumerate(limits) for limit in pair)

    peer = Peer("iminuit's MINOS", _counting("iminuit", calls, minos), blas_threads=(1,))
    return Contest(_counting("maxpost", calls, ours), [peer], error, optimum=0, allowed=0.02)


@workload("many_parameters", "`maximize` of 101 parameters, with errors", target=0.5)
def many_parameters() -> Contest:
    loglik, calls, least = _counted_logistic(101, 2000)

    def ours() -> np.ndarray:
        fit = mp.maximize(loglik, {"w": np.zeros(101)})
        assert fit.se.notna().all()
        return fit.params.to_numpy()

    def migrad(tolerance: float) -> np.ndarray:
        return np.array(_minuit(loglik, 101, tolerance).values)

    peer = Peer("iminuit", _counting("iminuit", calls, migrad), (1, 0.1, 0.01), blas_threads=(1,))
    return Contest(_counting("maxpost", calls, ours), [peer], lambda w: -loglik(w), optimum=least())


@workload("kalman", "1,000 steps of Kalman's filter, 4 states and 2 readings", target=0.25)
def kalman() -> Contest:
    F, H, Q = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), 0.01 * np.eye(4)
    readings = np.random.default_rng(0).normal(size=(1001, 2)) + np.arange(1001)[:, None]

    def ours() -> np.ndarray:
        track = mp.fuse(readings[0], H, 1.0, mp.MultivariateNormal(np.zeros(4), 100 * np.eye(4)))
        for z in readings[1:]:
            track = track.advance(F, Q).update(z, model=H)
        return track.params.to_numpy()

    def filterpy() -> np.ndarray:
        from filterpy.kalman import KalmanFilter

        track = KalmanFilter(4, 2)
        track.F, track.H, track.Q, track.P = F, H, Q, 100 * np.eye(4)
        track.update(readings[0])
        for z in readings[1:]:
            track.predict()
            track.update(z)
        return track.x.ravel()

    mean, covariance = np.zeros(4), 100 * np.eye(4)
    for step, z in enumerate(readings):  # in the information form
        mean, covariance = (F @ mean, F @ covariance @ F.T + Q) if step else (mean, covariance)
        precision = np.linalg.inv(covariance)
        mean = (covariance := np.linalg.inv(precision + H.T @ H)) @ (precision @ mean + H.T @ z)
    peer = Peer("filterpy", filterpy, blas_threads=(1,))
    return Contest(ours, [peer], lambda found: float(np.abs(found - mean).max()), optimum=0, allowed=1e-6, unit="units")
