"""Gaussian mixed models with 6 to 10 groups. The scales are fixed truths, and the levels are drawn from their law."""

import numpy as np
import pandas as pd

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation

_Z = 1.959964


def of_levels(group, truth):
    """By the levels' errors, as a reader would use them."""
    return np.abs(group.effects.to_numpy() - truth) <= _Z * group.effects_se.to_numpy()


def of_predictions(rng, fit, known, means, new, new_means):
    return {
        "a known level's mean": covers(fit.predict_interval(known), means),
        "a new level's mean": covers(fit.predict_interval(new), new_means),
        "a new level's observation": covers(
            fit.predict_interval(new, kind="observation"), new_means + rng.normal(size=len(new))
        ),
    }


def trial(rng, sizes, sd):
    """Half of the groups are treated, and the noise has sd 1."""
    g, levels, fresh = np.repeat(np.arange(len(sizes)), sizes), rng.normal(0, sd, len(sizes)), rng.normal(0, sd, 20)
    table = pd.DataFrame({"g": g, "treated": g % 2, "x": rng.normal(size=len(g))})
    means = 0.5 * table.treated + 0.3 * table.x + levels[g]
    new = pd.DataFrame({"g": -1, "treated": np.arange(20) % 2, "x": 0.0})
    return table.assign(y=means + rng.normal(size=len(g))), levels, (table, means, new, 0.5 * new.treated + fresh)


def intercepts(rng, sizes, sd, **options):
    table, levels, truths = trial(rng, sizes, sd)
    fit = mp.fit("y ~ treated + x + (1 | g)", table, **options)
    return {
        "the treatment": covers(fit.interval().loc["treated"], 0.5),
        "sd": covers(fit.auxiliary.loc["sd(g)"], sd),
        "sigma": covers(fit.auxiliary.loc["sigma"], 1),
        "levels": of_levels(fit.groups["g"], levels[:, None]),
    } | of_predictions(rng, fit, *truths)


@situation("a trial of 6 groups of 20 rows, sd 0.5")
def _trial(rng):
    return intercepts(rng, [20] * 6, 0.5)


@situation("the same by maximum likelihood")
def _likeliest(rng):
    return intercepts(rng, [20] * 6, 0.5, reml=False)


@situation("8 groups of 5 rows, sd 0.5, which is often estimated as 0")
def _small(rng):
    return intercepts(rng, [5] * 8, 0.5)


@situation("10 groups of 1 to 15 rows, sd 2")
def _uneven(rng):
    return intercepts(rng, [1, 1, 2, 2, 3, 4, 6, 8, 11, 15], 2)


@situation("a treatment without effect, 6 groups of 20 rows", alpha=0.05)
def _null(rng):
    table = trial(rng, [20] * 6, 0.5)[0]
    fit = mp.fit("y ~ treated + x + (1 | g)", table.assign(y=table.y - 0.5 * table.treated))
    return {"test": fires(fit.table().loc["treated", "p"], 0.05)}


@situation("eight schools with known errors of 9 to 18, sd 10")
def _schools(rng):
    errors, levels = np.array([15, 10, 16, 11, 9, 11, 10, 18]), rng.normal(0, 10, 8)
    table = {"y": 8 + levels + rng.normal(0, errors), "school": np.arange(8)}
    fit = mp.fit("y ~ (1 | school)", table, precision=errors**-2.0, dispersion=1)
    return {
        "the mean": covers(fit.interval().loc["Intercept"], 8),
        "sd": covers(fit.auxiliary.loc["sd(school)"], 10),
        "levels": of_levels(fit.groups["school"], levels[:, None]),
        "a school's effect": covers(fit.predict_interval(table), 8 + levels),
    }


@situation("correlated slopes, 10 groups of 8 visits")
def _slopes(rng):
    levels = rng.multivariate_normal([0, 0], [[1, 0.12], [0.12, 0.09]], 30)
    table = pd.DataFrame({"g": np.repeat(np.arange(30), 8), "x": np.tile(np.arange(8.0), 30)})
    means = 0.4 * table.x + levels[table.g, 0] + levels[table.g, 1] * table.x
    known, new = table[:80], table[80:]
    fit = mp.fit("y ~ x + (1 + x | g)", known.assign(y=means[:80] + rng.normal(size=80)))
    sds, correlation = ["sd(g)", "sd(x | g)"], fit.auxiliary.loc["cor(Intercept, x | g)"]
    return {
        "the slope": covers(fit.interval().loc["x"], 0.4),
        "sds": covers(fit.auxiliary.loc[sds], [1, 0.3]),
        "the correlation": covers(correlation, 0.4),
        "levels": of_levels(fit.groups["g"], levels[:10]),
    } | of_predictions(rng, fit, known, means[:80], new, means[80:])


@situation("10 raters crossed with 6 items")
def _crossed(rng):
    table, raters, items = pd.DataFrame({"g": np.arange(60) // 6, "h": np.arange(60) % 6}), *rng.normal(size=(2, 10))
    means = 0.7 * raters[table.g] + 0.5 * items[table.h]
    fit = mp.fit("y ~ (1 | g) + (1 | h)", table.assign(y=means + rng.normal(size=60)))
    return {
        "the mean": covers(fit.interval().loc["Intercept"], 0),
        "sds": covers(fit.auxiliary.loc[["sd(g)", "sd(h)"]], [0.7, 0.5]),
        "the items": of_levels(fit.groups["h"], 0.5 * items[:6, None]),
        "a cell's mean": covers(fit.predict_interval(table), means),
    }
