"""How a workload is declared and measured.

    @workload("weibull", "Weibull, 1e6 values", target=20)
    def weibull() -> Contest:
        x = ...
        return Contest(
            ours=lambda: mp.fit_distribution(x, "weibull").params.to_numpy(),
            peers=[Peer("SciPy", lambda: ...)],
            objective=lambda answer: -stats.weibull_min.logpdf(x, answer[0], scale=answer[1]).sum(),
        )

Both sides return their answer in one form, which code that belongs to neither side scores.
"""

import gc
import math
import time
import tracemalloc
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

REPEATS = 3
# A quick call is repeated for at least the first time, and a slow one no longer than the second.
LEAST_SECONDS, MOST_SECONDS = 0.3, 3.0
# A peer this many times slower than another cannot win by other threads or by luck, and is not repeated.
OUT_OF_REACH = 2.0


@dataclass(frozen=True)
class Measured:
    """Return this in place of an answer where the work, and so the measuring, is in another process."""

    answer: Any
    seconds: float | None = None
    peak_bytes: int | None = None


@dataclass(frozen=True)
class Peer:
    """One solver of another library. List the likely fastest first: the rest are dropped once they lose.

    Attributes:
        run: Returns the answer. It imports its library itself, so that a missing one is reported.
        tolerances: Loosest first. If there are any, `run` takes one, and counts at the first accurate one.
        begin_at: The tolerance to try first, which saves time: the search goes either way from there.
        blas_threads: The limits to try; None is all cores. Give one only where BLAS plays no part.
        warm_up: A cheap call that imports and compiles, for a peer too slow to be run twice.
    """

    name: str
    run: Callable[..., Any]
    tolerances: Sequence[float] = ()
    blas_threads: Sequence[int | None] = (1, None)
    warm_up: Callable[[], Any] | None = None
    begin_at: float | None = None


@dataclass(frozen=True)
class Contest:
    """Our call, on its defaults, against its peers.

    Attributes:
        objective: Scores an answer; less is better. An answer's gap is its score above the least known.
        optimum: The least score, if it is known, or a function that finds it from our answer. For a value
            that is computed and not optimised, let `objective` be its error, with `optimum=0`.
        allowed: The largest gap that counts as accurate, in `unit`.
        data_bytes: The size of the input, to show our extra memory as a share of it.
    """

    ours: Callable[[], Any]
    peers: Sequence[Peer]
    objective: Callable[[Any], float]
    optimum: float | Callable[[Any], float] = math.inf
    allowed: float = 1e-3
    unit: str = "nats"
    data_bytes: int | None = None


@dataclass(frozen=True)
class Workload:
    """`prepare` makes the data. What it enters into `cleanup` is closed after the measurement."""

    name: str
    title: str
    target: float
    group: str
    prepare: Callable[[], Contest]


@dataclass
class Timing:
    name: str
    seconds: float
    score: float
    peak_bytes: int | None = None


@dataclass
class Outcome:
    ours: Timing
    peer: Timing | None
    optimum: float
    allowed: float
    unit: str
    data_bytes: int | None
    remarks: list[str] = field(default_factory=list)


WORKLOADS: dict[str, Workload] = {}
cleanup = ExitStack()


def workload(name: str, title: str, *, target: float) -> Callable[[Callable[[], Contest]], Callable[[], Contest]]:
    """Register a workload in the group that its module names. `target` is peer time ÷ our time."""

    def register(prepare: Callable[[], Contest]) -> Callable[[], Contest]:
        if name in WORKLOADS:
            raise ValueError(f"Two workloads are named {name!r}.")
        WORKLOADS[name] = Workload(name, title, target, prepare.__module__.rpartition(".")[2], prepare)
        return prepare

    return register


def measure(contest: Contest, log: Callable[[str], None], *, with_peers: bool = True) -> Outcome:
    first = _timed(contest.ours)
    ours = Timing("maxpost", least_time(contest.ours), contest.objective(first.answer), first.peak_bytes)
    if ours.peak_bytes is None:
        ours.peak_bytes = traced_peak(contest.ours)
    log(f"maxpost: {ours.seconds:.3g} s")
    known = contest.optimum(first.answer) if callable(contest.optimum) else contest.optimum
    outcome = Outcome(ours, None, min(known, ours.score), contest.allowed, contest.unit, contest.data_bytes)
    for peer in contest.peers if with_peers else ():
        try:
            with warnings.catch_warnings(action="ignore"):
                _challenge(peer, contest, outcome, log)
        except ImportError as error:
            outcome.remarks.append(f"{peer.name} is missing ({error})")
        except Exception as error:
            outcome.remarks.append(f"{peer.name} failed ({type(error).__name__}: {str(error)[:200]})")
    return outcome


def _challenge(peer: Peer, contest: Contest, outcome: Outcome, log: Callable[[str], None]) -> None:
    """Find the peer's loosest accurate tolerance and best threads, and keep it if it is the fastest yet."""
    to_beat = OUT_OF_REACH * outcome.peer.seconds if outcome.peer else math.inf
    calls = [(f", tol {tolerance:g}", partial(peer.run, tolerance)) for tolerance in peer.tolerances]
    calls = calls or [("", peer.run)]
    place = peer.tolerances.index(peer.begin_at) if peer.begin_at else 0
    (peer.warm_up or calls[place][1])()
    tried, accurate = set(), None
    while 0 <= place < len(calls) and place not in tried:
        tried.add(place)
        setting, call = calls[place]
        with threadpool_limits(peer.blas_threads[0], user_api="blas"):
            trial = _timed(call)
        score = contest.objective(trial.answer)
        outcome.optimum = min(outcome.optimum, score)
        gap = score - outcome.optimum
        log(f"{peer.name}{setting}: {trial.seconds:.3g} s, gap {gap:.1e}")
        if gap <= contest.allowed:
            accurate, place = (setting, call, trial, score), place - 1
        elif trial.seconds > to_beat and accurate is None:
            return
        else:
            place += 1
    if accurate is None:
        outcome.remarks.append(f"{peer.name} was not accurate (gap {gap:.1e} after {trial.seconds:.3g} s)")
        return
    setting, call, trial, score = accurate
    if trial.seconds > to_beat:
        return
    times = {peer.blas_threads[0]: trial.seconds}
    for threads in peer.blas_threads[1:]:
        with threadpool_limits(threads, user_api="blas"):
            times[threads] = _timed(call).seconds
    threads = min(times, key=times.__getitem__)
    with threadpool_limits(threads, user_api="blas"):
        seconds = least_time(call, [times[threads]])
    log(f"{peer.name}{setting}, BLAS threads {threads or 'all'}: {seconds:.3g} s")
    if outcome.peer is None or seconds < outcome.peer.seconds:
        outcome.peer = Timing(peer.name + setting, seconds, score, trial.peak_bytes)


def _timed(call: Callable[[], Any]) -> Measured:
    start = time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    if isinstance(answer, Measured):
        return Measured(answer.answer, answer.seconds or seconds, answer.peak_bytes)
    return Measured(answer, seconds)


def least_time(call: Callable[[], Any], earlier: Sequence[float] = ()) -> float:
    gc.collect()
    times = list(earlier)
    while sum(times) < LEAST_SECONDS or (len(times) < REPEATS and sum(times) < MOST_SECONDS):
        times.append(_timed(call).seconds)
    return min(times)


def traced_peak(call: Callable[[], Any]) -> int:
    """The most memory that Python and NumPy hold for the call at one time."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
