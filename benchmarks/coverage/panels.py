"""Panels: clusters in two ways, and fixed effects within and across the clusters."""

import numpy as np
import pandas as pd

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation

BOTH = ["firm", "year"]


def panel(rng, firms, years, by_firm=1.0, by_year=1.0, each=1):
    """A column and a response that are unrelated. Each has shocks of these sizes for a firm, and for a year."""
    firm, year = np.divmod(np.arange(firms * years).repeat(each), years)

    def shocks():
        shared = by_firm * rng.normal(size=firms)[firm] + by_year * rng.normal(size=years)[year]
        return shared + rng.normal(size=len(firm))

    return pd.DataFrame({"firm": firm, "year": year, "x": shocks(), "y": shocks()})


def drifting(rng, firms, years):
    """Shocks that fixed effects leave in: a firm's persist, and firms differ in how much a year's move them."""
    table = panel(rng, firms, years)
    exposure = rng.normal(size=firms)[table.firm]
    for name in ("x", "y"):
        walk = rng.normal(size=(firms, years)).cumsum(axis=1).ravel()
        table[name] += walk / 2 + exposure * rng.normal(size=years)[table.year]
    return table


def two_way(table):
    fit = mp.fit("y ~ x", table, cluster=BOTH)
    covered = covers(fit.interval(), 0)
    return {"slope": covered[1], "intercept": covered[0], "mean": covers(fit.predict_interval({"x": [-1.0, 1.0]}), 0)}


@situation("two ways, 30 firms in 30 years")
def _both_ample(rng):
    return two_way(panel(rng, 30, 30))


@situation("two ways, 100 firms in 4 years")
def _few_years(rng):
    return two_way(panel(rng, 100, 4))


@situation("two ways, 100 firms in 4 years, with small shocks by year")
def _few_weak_years(rng):
    return two_way(panel(rng, 100, 4, by_year=0.3))


@situation("two ways, 100 firms in 4 years, with shocks by firm alone")
def _few_idle_years(rng):
    return two_way(panel(rng, 100, 4, by_year=0))


@situation("two ways, 60 firms in 5 years, with no shared shocks")
def _independent_rows(rng):
    return two_way(panel(rng, 60, 5, 0, 0))


@situation("two ways, 6 firms in 6 years, 3 rows each")
def _few_of_both(rng):
    return two_way(panel(rng, 6, 6, each=3))


@situation("two ways and both fixed effects, 80 firms in 6 years")
def _two_ways_with_effects(rng):
    fit = mp.fit("y ~ x + C(firm) + C(year)", drifting(rng, 80, 6), cluster=BOTH)
    return {"slope": covers(fit.interval().loc["x"], 0)}


@situation("two ways, Poisson, 50 firms in 6 years")
def _two_way_counts(rng):
    table = panel(rng, 50, 6)
    table["y"] = rng.poisson(np.exp(1 + table.y / 3))
    return {"slope": covers(mp.fit("y ~ x", table, family="poisson", cluster=BOTH).interval().loc["x"], 0)}


@situation("the p-value of a null slope in two ways, 100 firms in 5 years", alpha=0.05)
def _two_way_test(rng):
    return {"test": fires(mp.fit("y ~ x", panel(rng, 100, 5), cluster=BOTH).table()["p"]["x"], 0.05)}


@situation("fixed effects within the clusters")
def _nested_effects(rng):
    shapes = {"500 firms in 2 years": (500, 2), "8 firms in 10 years": (8, 10)}
    tables = {name: panel(rng, *shape) for name, shape in shapes.items()}
    for table, (firms, years) in zip(tables.values(), shapes.values(), strict=True):
        table[["x", "y"]] += rng.normal(size=(firms, years, 2)).cumsum(axis=1).reshape(-1, 2)
    fits = {name: mp.fit("y ~ x + C(firm) + C(year)", table, cluster="firm") for name, table in tables.items()}
    return {name: covers(fit.interval().loc["x"], 0) for name, fit in fits.items()}


@situation("fixed effects of 600 pairs across 300 clusters")
def _crossed_effects(rng):
    table = panel(rng, 600, 2, by_year=0).assign(site=rng.permutation(1200) // 4)
    return {"slope": covers(mp.fit("y ~ x + C(firm)", table, cluster="site").interval().loc["x"], 0)}


@situation("100 flat levels of 6 rows, with unequal noise")
def _many_levels(rng):
    table = panel(rng, 100, 6, 0, 0)
    table["y"] *= np.exp(table.x / 3)
    options = {"robust": {"cov": "robust"}, "clustered by year": {"cluster": "year"}}
    return {name: covers(mp.fit("y ~ x + C(firm)", table, **each).interval()[2:], 0) for name, each in options.items()}
