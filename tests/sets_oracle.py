"""The likelihoods that compare rows, written straight from their definitions, and seeded tables for them."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import maxpost as mp

FORMULA = "time ~ x + z + g"


def lifetimes(seed=0, rows=120):
    """With tied times, late entries, three strata, weights, an offset and clusters."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=rows), "z": rng.normal(50, 10, rows), "g": rng.choice([*"abc"], rows)})
    life = rng.exponential(10, rows) / np.exp(0.7 * table.x + 0.02 * (table.z - 50) + 0.5 * (table.g == "b"))
    watched, entry = rng.exponential(25, rows), rng.integers(0, 6, rows) * rng.integers(0, 2, rows)
    return table.assign(
        time=entry + np.ceil(np.minimum(life, watched)),
        event=life <= watched,
        entry=entry,
        site=rng.choice(["n", "s", "w"], rows),
        w=rng.integers(1, 4, rows),
        o=rng.normal(0, 0.3, rows),
        c=rng.integers(0, max(rows // 5, 2), rows),
    )


def matched(seed=0, sets=40, most=6, one_case=False):
    rng = np.random.default_rng(seed)
    own = np.arange(sets).repeat(rng.integers(2, most + 1, sets))
    table = pd.DataFrame({"set": own, "x": rng.normal(size=len(own)) + own % 5, "z": rng.integers(0, 2, len(own))})
    eta = 0.8 * (table.x - own % 5) - 0.5 * table.z
    if one_case:
        draws = eta + rng.gumbel(size=len(own))
        return table.assign(y=1 * (draws == draws.groupby(own).transform("max")))
    return table.assign(y=1 * (eta + rng.logistic(size=len(own)) > 0))


def cox(table, formula=FORMULA, **options):
    return mp.fit(formula, table, family="cox", event="event", **options)


def clogit(table, formula="y ~ x + z", **options):
    return mp.fit(formula, table, family="binomial", strata="set", **options)


def columns(table):
    return np.column_stack([table.x, table.z, table.g == "b", table.g == "c"])


def _expansion(choices, chosen, beta):
    """Of choosing one among rows of columns with the offsets last: the loss, its gradient and its Hessian."""
    logs, values = choices @ np.append(beta, 1), choices[:, :-1]
    shares = np.exp(logs - logsumexp(logs))
    centred = values - shares @ values
    return logsumexp(logs) - chosen @ np.append(beta, 1), shares @ values - chosen[:-1], centred.T * shares @ centred


def efron(X, table, beta, entry=None, strata=None, offset=None):
    """The loss, its gradient and its Hessian."""
    time, event, parts = table.time.to_numpy(), table.event.to_numpy(bool), []
    start = np.full(len(time), -np.inf) if entry is None else table[entry].to_numpy()
    stratum = np.zeros(len(time)) if strata is None else table[strata].to_numpy()
    X = np.column_stack([X, 0 * time if offset is None else table[offset]])
    for own, now in set(zip(stratum[event], time[event], strict=True)):
        at_risk = (stratum == own) & (start < now) & (now <= time)
        tied = at_risk & event & (time == now)
        for gone in np.arange(tied.sum()) / tied.sum():
            choices = X[at_risk]
            choices[:, -1] += np.log1p(-gone * tied[at_risk])
            parts.append(_expansion(choices, X[tied].mean(axis=0), beta))
    return [sum(each) for each in zip(*parts, strict=True)]


def conditional(table, beta):
    parts = []
    for _, rows in table.groupby("set"):
        X = np.column_stack([rows.x, rows.z, 0 * rows.x])
        choices = np.array([X[list(cases)].sum(axis=0) for cases in combinations(range(len(X)), rows.y.sum())])
        parts.append(_expansion(choices, rows.y.to_numpy() @ X, beta))
    return [sum(each) for each in zip(*parts, strict=True)]


def gap(gradient, hessian):
    """In nats, from the optimum."""
    return gradient @ np.linalg.solve(hessian, gradient) / 2
