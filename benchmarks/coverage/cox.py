"""Cox regression, and conditional logistic regression for matched sets."""

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation

TRUTH = pd.Series({"x": 0.5, "arm": -0.7})
NEW = pd.DataFrame({"x": [0, 1, -1], "arm": [0, 1, 1]})
SHARES = np.array([0.05, 0.1, 0.2, 0.3, 0.4])


def drawn(rng, rows, *, watched=2.0, arm=None, standard=None):
    """The cumulative hazard is t²·exp(η). `standard` are the rows' values of that at their events."""
    table = pd.DataFrame({"x": rng.normal(size=rows), "arm": np.arange(rows) % 2 if arm is None else arm})
    life = np.sqrt((rng.exponential(size=rows) if standard is None else standard) / np.exp(table @ TRUTH))
    end = rng.uniform(watched / 2, watched, rows)
    return table.assign(time=np.minimum(life, end), event=life <= end)


def cox(table, formula="time ~ x + arm", **options):
    return mp.fit(formula, table, family="cox", event="event", **options)


def coefficients(fit):
    return {name: covers(fit.interval().loc[name], truth) for name, truth in TRUTH.items()}


def band(fit, times, **options):
    truth = np.exp(-np.outer(np.exp(NEW @ TRUTH), np.square(times)))
    return {"survival": covers(fit.survival(NEW.assign(**options), times), truth.ravel())}


def proportional(fit):
    return fires(fit.proportional_hazards.p.iloc[-1], 0.05)


@situation("Cox, about 12 events in 60 rows")
def few_events(rng):
    fit = cox(drawn(rng, 60, watched=0.7))
    return coefficients(fit) | band(fit, [0.2, 0.3, 0.4, 0.5])


@situation("Cox, about 6 events in 40 rows, Jeffreys' prior", forced="few events")
def firth(rng):
    table = drawn(rng, 40, watched=0.6)
    return coefficients(cox(table, prior="jeffreys"))


@situation("Cox, 150 rows with late entry, in 3 strata")
def curves(rng):
    table = drawn(rng, 170).assign(entry=rng.uniform(-0.5, 0.5, 170), site=np.arange(170) % 3)
    fit = cox(table.query("time > entry"), entry="entry", strata="site")
    quantiles = np.sqrt(np.outer(np.exp(-NEW @ TRUTH), -np.log1p(-SHARES))).ravel()
    found = coefficients(fit) | band(fit, [0.3, 0.6, 0.9, 1.2], site=0)
    return found | {"quantiles": covers(fit.quantile(NEW.assign(site=0), SHARES), quantiles)}


@situation("Cox, 150 rows and 25 columns")
def many_columns(rng):
    X, truth = rng.normal(size=(150, 25)), np.r_[1, 0.5, -0.5, np.zeros(22)]
    fit = mp.fit(X, rng.exponential(size=150) / np.exp(X @ truth), family="cox")
    found = covers(fit.interval(), truth)
    return {"the largest effect": found[0], "no effect": found[3:]}


@situation("Cox, 40 rows, robust errors")
def robust(rng):
    return coefficients(cox(drawn(rng, 40), cov="robust"))


def clustered(rng, clusters, size):
    """A normal copula ties each cluster's rows, and leaves their own law as it is. The arm goes by cluster."""
    own = np.arange(clusters).repeat(size)
    scores = 0.5 * rng.normal(size=clusters)[own] + np.sqrt(0.75) * rng.normal(size=len(own))
    return cox(drawn(rng, len(own), arm=own % 2, standard=-log_ndtr(scores)).assign(c=own), cluster="c")


@situation("Cox, 8 clusters of 20, the arm by cluster")
def few_clusters(rng):
    fit = clustered(rng, 8, 20)
    return coefficients(fit) | band(fit, [0.3, 0.6, 0.9, 1.2])


@situation("Cox, 40 clusters of 5, the arm by cluster")
def many_clusters(rng):
    fit = clustered(rng, 40, 5)
    return coefficients(fit) | band(fit, [0.3, 0.6, 0.9, 1.2])


@situation("Cox, a frailty of 20 groups of 8, the arm by group")
def frailty(rng):
    own, effects = np.arange(20).repeat(8), rng.normal(0, 0.6, 20)
    table = drawn(rng, 160, arm=own % 2, standard=rng.exponential(size=160) / np.exp(effects[own]))
    fit = cox(table.assign(g=own), "time ~ x + arm + (1 | g)")
    return coefficients(fit) | {"sd": covers(fit.auxiliary.loc["sd(g)"], 0.6)}


@situation("the test of proportional hazards", alpha=0.05)
def proportional_hazards(rng):
    tied = drawn(rng, 200).assign(time=lambda table: np.ceil(20 * table.time))
    return {
        "about 25 events": proportional(cox(drawn(rng, 60, watched=1.1))),
        "200 rows, tied": proportional(cox(tied)),
        "40 clusters of 5": proportional(clustered(rng, 40, 5)),
    }


@situation("Cox, the test of a true prior", alpha=0.05)
def conflict(rng):
    def pvalue(rows, columns):
        X = rng.normal(size=(rows, columns))
        time = rng.exponential(size=rows) / np.exp(X @ rng.normal(0, 0.3, columns))
        return mp.fit(X, time, family="cox", prior=mp.Normal(0, 0.3)).prior_conflict

    return {f"{rows} × {columns}": fires(pvalue(rows, columns), 0.05) for rows, columns in ((30, 3), (60, 20))}


def matched(rng, sets, size, **options):
    """Each set has an intercept of its own, which goes with its rows' columns."""
    level = rng.normal(size=sets).repeat(size)
    table = pd.DataFrame({"x": level + rng.normal(size=len(level)), "arm": rng.integers(0, 2, len(level))})
    table["case"] = table @ TRUTH - level + rng.logistic(size=len(level)) > 0
    strata = np.arange(sets).repeat(size)
    return coefficients(mp.fit("case ~ x + arm", table, family="binomial", strata=strata, **options))


@situation("conditional logistic, about 40 discordant pairs")
def pairs(rng):
    return matched(rng, 85, 2)


@situation("conditional logistic, 12 sets of 8")
def sets(rng):
    return matched(rng, 12, 8)


@situation("conditional logistic, 12 sets of 8, robust errors")
def robust_sets(rng):
    return matched(rng, 12, 8, cov="robust")
