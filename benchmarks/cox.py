"""Cox regression, and conditional logistic regression for matched sets."""

import numpy as np
import pandas as pd

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload
from benchmarks.r import in_r

_TOLERANCES = (1e-5, 1e-7, 1e-9)
# The routines under `coxph`, without its formula, residuals and concordance.
_COXPH = """
X <- as.matrix(data[, grep("^x", names(data))])
y <- if (is.null(data$entry)) Surv(data$time, data$event) else Surv(data$entry, data$time, data$event)
routine <- if (is.null(data$entry)) coxph.fit else agreg.fit
control <- coxph.control(eps = tolerance, toler.chol = 1e-12)
f <- routine(X, y, data$stratum, NULL, NULL, control, NULL, "efron", NULL, FALSE)
sqrt(diag(f$var))
f$coefficients
"""
_WHOLE_COXPH = "f <- coxph(Surv(time, event) ~ ., data, eps = tolerance)\nsqrt(diag(f$var))\nf$coefficients"
_CLOGIT = """
terms <- c(grep("^x", names(data), value = TRUE), "strata(stratum)")
f <- clogit(reformulate(terms, "event"), data, eps = tolerance)
sqrt(diag(f$var))
f$coefficients
"""


def lifetimes(rows: int, columns: int, *, ties: bool = True, strata: int = 0, entry: bool = False) -> pd.DataFrame:
    """About a third are censored. Tied times are whole days, over some years."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    life = rng.exponential(365, rows) / np.exp(X @ rng.normal(0, 0.7 / np.sqrt(columns), columns))
    watched = rng.exponential(730, rows)
    table = {"time": np.minimum(life, watched), "event": (life <= watched).astype(int)}
    if entry:
        table["entry"] = rng.uniform(0, 1000, rows)
        table["time"] += table["entry"]
    if ties:
        table |= {"time": np.ceil(table["time"])} | ({"entry": np.floor(table["entry"])} if entry else {})
    if strata:
        table["stratum"] = rng.integers(strata, size=rows)
    return pd.DataFrame(table | {f"x{number}": column for number, column in enumerate(X.T)})


def matched(sets: int, columns: int, cases: int, controls: int) -> pd.DataFrame:
    rng, size = np.random.default_rng(0), cases + controls
    event = np.tile(np.arange(size) < cases, sets).astype(int)
    X = rng.normal(size=(sets * size, columns)) + rng.normal(size=(sets, columns)).repeat(size, axis=0)
    X += event[:, None] * rng.normal(0, 0.7 / np.sqrt(columns), columns)
    table = {"event": event, "stratum": np.arange(sets).repeat(size)}
    return pd.DataFrame(table | {f"x{number}": column for number, column in enumerate(X.T)})


def ours(table: pd.DataFrame) -> np.ndarray:
    options = {role: name for role, name in (("entry", "entry"), ("strata", "stratum")) if name in table}
    if "time" in table:
        fit = mp.fit("time ~ .", table, family="cox", event="event", **options)
    else:
        fit = mp.fit("event ~ .", table, family="binomial", **options)
    assert fit.se.notna().all()
    return fit.params.to_numpy()


def lifelines(table: pd.DataFrame) -> np.ndarray:
    from lifelines import CoxPHFitter

    return CoxPHFitter().fit(table, "time", "event").params_.to_numpy()


def efron_loss(table: pd.DataFrame, answer: np.ndarray) -> float:
    """By sorting, with each stratum's times set after those of the one before."""
    eta, event = table.filter(regex="^x").to_numpy() @ answer, table.event.to_numpy() == 1
    ranks = np.unique(np.r_[table.time, table.get("entry", 0 * table.time - 1)], return_inverse=True)[1].reshape(2, -1)
    time, entry = ranks + (ranks.max() + 1) * np.asarray(table.get("stratum", 0))
    times, which, ties = np.unique(time[event], return_inverse=True, return_counts=True)
    risks = np.exp(eta).astype(np.longdouble)

    def from_then_on(values: np.ndarray) -> np.ndarray:
        order = values.argsort()
        return np.append(risks[order][::-1].cumsum()[::-1], 0)[values[order].searchsorted(times)]

    gone = (np.arange(event.sum()) - (ties.cumsum() - ties).repeat(ties)) / ties.repeat(ties)
    sums = (from_then_on(time) - from_then_on(entry)).repeat(ties)
    return float(np.log(sums - gone * np.bincount(which, np.exp(eta[event])).repeat(ties)).sum() - eta[event].sum())


def conditional_loss(table: pd.DataFrame, answer: np.ndarray) -> float:
    """For sets of one shape, by the recursion for the sum over all choices of the cases."""
    eta = (table.filter(regex="^x").to_numpy() @ answer).reshape(table.stratum.nunique(), -1)
    sums = np.eye(table.event.sum() // len(eta) + 1, 1) + np.zeros(len(eta))
    for odds in np.exp(eta).T:
        sums[1:] += odds * sums[:-1]
    return float(np.log(sums[-1]).sum() - eta.ravel() @ table.event)


def contest(table: pd.DataFrame, *peers: Peer) -> Contest:
    loss = efron_loss if "time" in table else conditional_loss
    return Contest(
        ours=lambda: ours(table),
        peers=peers,
        objective=lambda answer: loss(table, answer),
        data_bytes=int(table.memory_usage().sum()),
    )


def coxph_fit(table: pd.DataFrame) -> Peer:
    return in_r(f"survival `{'agreg' if 'entry' in table else 'coxph'}.fit`", "survival", _COXPH, table, _TOLERANCES)


def clogit(table: pd.DataFrame) -> Peer:
    return in_r("survival `clogit`", "survival", _CLOGIT, table, _TOLERANCES)


@workload("cox-tied", "Cox regression, 500,000 × 20, in whole days", target=6)
def tied() -> Contest:
    table = lifetimes(500_000, 20)
    slower = Peer("lifelines", lambda: lifelines(table), warm_up=lambda: lifelines(table[:1000]))
    return contest(table, coxph_fit(table), slower)


@workload("cox-untied", "Cox regression, 200,000 × 20, without ties", target=1)
def untied() -> Contest:
    return contest(table := lifetimes(200_000, 20, ties=False), coxph_fit(table))


@workload("cox-strata", "the same in whole days, in 10,000 strata", target=1)
def stratified() -> Contest:
    return contest(table := lifetimes(200_000, 20, strata=10_000), coxph_fit(table))


@workload("cox-entry", "the same in whole days, with late entry", target=1)
def late() -> Contest:
    return contest(table := lifetimes(200_000, 20, entry=True), coxph_fit(table))


@workload("small-cox", "Cox regression, 200 × 4, by formula", target=1)
def small() -> Contest:
    table = lifetimes(200, 4)
    whole = in_r("survival `coxph`", "survival", _WHOLE_COXPH, table, _TOLERANCES)
    return contest(table, whole, Peer("lifelines", lambda: lifelines(table)))


@workload("matched", "conditional logistic, 20,000 sets of 1:4, 10 columns", target=1)
def one_case() -> Contest:
    return contest(table := matched(20_000, 10, 1, 4), clogit(table))


@workload("matched-several", "the same, 2,000 sets of 10:40", target=1)
def several_cases() -> Contest:
    return contest(table := matched(2000, 10, 10, 40), clogit(table))
