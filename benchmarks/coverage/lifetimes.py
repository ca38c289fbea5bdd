"""Lifetimes with covariates, and Tobit regression."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import gamma

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation

LAWS = {
    "weibull": stats.gumbel_l,
    "lognormal": stats.norm,
    "loglogistic": stats.logistic,
    "exponential": stats.gumbel_l,
    "gaussian": stats.norm,
}
TRUTH, NEW = np.array([2, 0.5, 0]), np.array([[0, 0], [1, -1], [-1, 0.5]])


def sigma_of(family):
    return 1.0 if family == "exponential" else 0.6


def at(family, X, standard):
    """The response at that value of the standard law."""
    value = TRUTH[0] + X @ TRUTH[1:] + sigma_of(family) * standard
    return value if family == "gaussian" else np.exp(value)


def drawn(rng, family, rows):
    X = rng.normal(size=(rows, 2))
    return X, at(family, X, LAWS[family].rvs(size=rows, random_state=rng))


def covered(fit, family):
    found = {"intercept": covers(fit.interval().iloc[0], TRUTH[0]), "slope": covers(fit.interval().iloc[1], TRUTH[1])}
    if family != "exponential":
        found["sigma"] = covers(fit.auxiliary.loc["sigma"], sigma_of(family))
    quantiles = fit.quantile(NEW, [0.1, 0.5])
    for place, (name, share) in enumerate({"first decile": 0.1, "median": 0.5}.items()):
        found[name] = covers(quantiles.iloc[place::2], at(family, NEW, LAWS[family].ppf(share)))
    time = at(family, NEW[0], LAWS[family].ppf(0.3))
    shift = NEW @ TRUTH[1:] / sigma_of(family)
    return found | {"survival": covers(fit.survival(NEW, time), LAWS[family].sf(LAWS[family].ppf(0.3) - shift))}


def at_random(family, rng, rows=25, **options):
    X, life = drawn(rng, family, rows)
    watched = drawn(rng, family, rows)[1] * 1.5
    return mp.fit(X, mp.Censored.right(np.minimum(life, watched), life <= watched), family=family, **options)


def few_events(family, rng):
    """The study ends for all rows at once."""
    X, life = drawn(rng, family, 100)
    end = at(family, NEW[0], LAWS[family].ppf(0.05))
    return mp.fit(X, mp.Censored.right(np.minimum(life, end), life <= end), family=family)


def studied(design, family):
    return lambda rng: covered(design(family, rng), family)


for _family in LAWS:
    _name = "Tobit" if _family == "gaussian" else _family
    situation(f"{_name}, 25 rows, censored at random")(studied(at_random, _family))
    situation(f"{_name}, 100 rows, with 6 to 11 events expected")(studied(few_events, _family))


@situation("weibull, 40 rows seen only at inspections")
def _inspected(rng):
    X, life = drawn(rng, "weibull", 40)
    visits = np.array([0, 2, 4, 8, 16, np.inf])
    last = visits.searchsorted(life)
    return covered(mp.fit(X, mp.Censored(visits[last - 1], visits[last]), family="weibull"), "weibull")


@situation("weibull, 60 rows that enter late")
def _late(rng):
    X, life = drawn(rng, "weibull", 200)
    entry = rng.uniform(0, 5, 200)
    X, life, entry = (each[life > entry][:60] for each in (X, life, entry))
    y = mp.Censored.right(np.minimum(life, entry + 10), life <= entry + 10)
    return covered(mp.fit(X, y, family="weibull", entry=entry), "weibull")


@situation("weibull, 100 rows that were each inspected once")
def _once(rng):
    X, life = drawn(rng, "weibull", 100)
    visit = drawn(rng, "weibull", 100)[1]
    y = mp.Censored(np.where(life > visit, visit, 0), np.where(life > visit, np.inf, visit))
    return covered(mp.fit(X, y, family="weibull"), "weibull")


@situation("weibull, the mean and a new lifetime")
def _means(rng):
    found, means = {}, at("weibull", NEW, 0) * gamma(1 + sigma_of("weibull"))
    for name, design in (("25 rows", at_random), ("few events", few_events)):
        fit, (X, life) = design("weibull", rng), drawn(rng, "weibull", 20)
        found[f"mean, {name}"] = covers(fit.predict_interval(NEW), means)
        found[f"lifetime, {name}"] = covers(fit.predict_interval(X, kind="observation"), life)
    return found


@situation("weibull, 40 censored rows, robust errors")
def _robust(rng):
    return covered(at_random("weibull", rng, 40, cov="robust"), "weibull")


@situation("weibull, 60 censored rows, under auto")
def _automatic(rng):
    return covered(at_random("weibull", rng, 60, prior="auto"), "weibull")


@situation("weibull, a frailty in 20 groups of 5 censored rows")
def _frailty(rng):
    (X, life), site = drawn(rng, "weibull", 100), np.arange(100) // 5
    life, watched = life * rng.lognormal(0, 0.6, 20)[site], rng.exponential(15, 100)
    table = {"time": np.minimum(life, watched), "failed": life <= watched, "x": X[:, 0], "site": site}
    fit = mp.fit("time ~ x + (1 | site)", table, family="weibull", event="failed")
    truths = {"Intercept": TRUTH[0], "x": TRUTH[1], "sigma": sigma_of("weibull"), "sd(site)": 0.6}
    limits = pd.concat([fit.interval(), fit.auxiliary])
    return {name: covers(limits.loc[name], truth) for name, truth in truths.items()}


@situation("weibull, the p-value of a null effect", alpha=0.05)
def _null(rng):
    designs = {"25 rows": at_random, "few events": few_events}
    return {name: fires(design("weibull", rng).table().p.iloc[2], 0.05) for name, design in designs.items()}
