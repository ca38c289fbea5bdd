"""Mixed models outside the gaussian family. The scales are fixed truths, and the levels are drawn from their law."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation
from benchmarks.coverage.mixed import of_levels
from benchmarks.marginal_judge import LAWS

TRUTH = pd.Series({"Intercept": -0.3, "treated": 0.5, "x": 0.6})


def trial(rng, law, groups, size, sd, *, shift=0.0):
    """Half of the groups are treated. It gives the table, the levels, and the linear predictor."""
    g, levels = np.repeat(np.arange(groups), size), rng.normal(0, sd, groups)
    table = pd.DataFrame({"g": g, "treated": g % 2, "x": rng.normal(size=len(g))})
    eta = (TRUTH.Intercept + shift + TRUTH.treated * table.treated + TRUTH.x * table.x + levels[g]).to_numpy()
    return table.assign(**LAWS[law].draw(rng, eta)), levels, eta


def intercepts(rng, law, groups, size, sd, *, shift=0.0, mean=None, constants=None, **options):
    table, levels, eta = trial(rng, law, groups, size, sd, shift=shift)
    fit = mp.fit("y ~ treated + x + (1 | g)", table, **LAWS[law].options, **options)
    limits = fit.interval()
    found = (
        {"intercept": covers(limits.loc["Intercept"], TRUTH.Intercept + shift)} if "Intercept" in limits.index else {}
    )
    found |= {"treatment": covers(limits.loc["treated"], TRUTH.treated), "slope": covers(limits.loc["x"], TRUTH.x)}
    if options:
        return found
    found |= {"sd": covers(fit.auxiliary.loc["sd(g)"], sd), "levels": of_levels(fit.groups["g"], levels[:, None])}
    found |= {name: covers(fit.auxiliary.loc[name], value) for name, value in (constants or {}).items()}
    return found | ({"a known level's mean": covers(fit.predict_interval(table), mean(eta))} if mean else {})


@situation("binary visits: 200 groups of 4 rows, sd 2")
def _visits(rng):
    return intercepts(rng, "binary", 200, 4, 2, mean=expit)


@situation('the same under "auto"')
def _automatic(rng):
    table = trial(rng, "binary", 200, 4, 2)[0].astype({"g": "category"})
    limits = mp.fit("y ~ treated + x + g", table, prior="auto").interval()
    return {"treatment": covers(limits.loc["treated"], TRUTH.treated), "slope": covers(limits.loc["x"], TRUTH.x)}


@situation("Poisson counts: 150 groups of 3 rows, sd 1")
def _counts(rng):
    return intercepts(rng, "poisson", 150, 3, 1, mean=np.exp)


@situation("a binary trial of 6 groups of 40 rows, sd 0.7")
def _six(rng):
    return intercepts(rng, "binary", 6, 40, 0.7, mean=expit)


@situation("Poisson counts: 8 groups of 10 rows, sd 0.5")
def _eight(rng):
    return intercepts(rng, "poisson", 8, 10, 0.5, shift=1.5, mean=np.exp)


@situation("the same, clustered by group")
def _clustered(rng):
    return intercepts(rng, "poisson", 8, 10, 0.5, shift=1.5, cluster="g")


@situation("negative binomial counts: 10 groups of 12 rows, sd 0.7")
def _overdispersed(rng):
    found = intercepts(rng, "negative_binomial", 10, 12, 0.7, shift=0.5, constants={"theta": 3})
    return {name: each for name, each in found.items() if name != "intercept"}  # which that law's draws shift


@situation("gamma amounts: 10 groups of 5 rows, sd 0.7")
def _amounts(rng):
    return intercepts(rng, "gamma", 10, 5, 0.7, mean=np.exp, constants={"dispersion": 0.5})


@situation("censored Weibull lifetimes: 20 groups of 5 rows, sd 0.7")
def _lifetimes(rng):
    return intercepts(rng, "weibull", 20, 5, 0.7, constants={"sigma": 1 / 1.5})


@situation("ordered classes: 10 groups of 15 rows, sd 1")
def _ordered(rng):
    return intercepts(rng, "ordinal", 10, 15, 1)


@situation("binary rows: 30 raters crossed with 8 items")
def _crossed(rng):
    table, raters, items = pd.DataFrame({"g": np.arange(240) // 8, "h": np.arange(240) % 8}), *rng.normal(size=(2, 30))
    eta = raters[table.g] + 0.7 * items[table.h]
    fit = mp.fit("y ~ (1 | g) + (1 | h)", table.assign(**LAWS["binary"].draw(rng, eta)))
    return {
        "intercept": covers(fit.interval().loc["Intercept"], 0),
        "sds": covers(fit.auxiliary.loc[["sd(g)", "sd(h)"]], [1, 0.7]),
        "the items": of_levels(fit.groups["h"], 0.7 * items[:8, None]),
    }


@situation("Poisson counts with correlated slopes: 10 groups of 10 rows")
def _slopes(rng):
    levels = rng.multivariate_normal([0, 0], [[0.36, 0.072], [0.072, 0.09]], 10)
    table = pd.DataFrame({"g": np.repeat(np.arange(10), 10), "x": rng.normal(size=100)})
    eta = 1.5 + levels[table.g, 0] + (0.4 + levels[table.g, 1]) * table.x
    fit = mp.fit("y ~ x + (1 + x | g)", table.assign(y=rng.poisson(np.exp(eta))), family="poisson")
    return {
        "slope": covers(fit.interval().loc["x"], 0.4),
        "sds": covers(fit.auxiliary.loc[["sd(g)", "sd(x | g)"]], [0.6, 0.3]),
        "the correlation": covers(fit.auxiliary.loc["cor(Intercept, x | g)"], 0.4),
        "levels": of_levels(fit.groups["g"], levels),
    }


@situation("a treatment without effect: 6 groups of 40 binary rows", alpha=0.05)
def _null(rng):
    table, _, eta = trial(rng, "binary", 6, 40, 0.7)
    table = table.assign(**LAWS["binary"].draw(rng, eta - TRUTH.treated * table.treated.to_numpy()))
    return {"test": fires(mp.fit("y ~ treated + x + (1 | g)", table).table().loc["treated", "p"], 0.05)}


@situation("a true prior beside 100 groups of 4 binary rows", alpha=0.05)
def _conflict(rng):
    g, X = np.repeat(np.arange(100), 4), rng.normal(size=(400, 3))
    eta = X @ rng.normal(0, 0.7, 3) + rng.normal(0, 1.5, 100)[g]
    table = pd.DataFrame(X, columns=list("abc")).assign(g=g, **LAWS["binary"].draw(rng, eta))
    return {"conflict": fires(mp.fit("y ~ a + b + c + (1 | g)", table, prior=mp.Normal(0, 0.7)).prior_conflict, 0.05)}


@situation("Poisson counts in 40 groups of 3 rows, sd 1", alpha=0.01, forced="few counts")
def _spread(rng):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mp.FitWarning)
        fit = mp.fit("y ~ treated + x + (1 | g)", trial(rng, "poisson", 40, 3, 1, shift=1)[0], family="poisson")
    return {"overdispersion": any("overdispersed" in note for note in fit.notes)}
