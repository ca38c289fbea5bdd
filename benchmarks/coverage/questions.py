"""What is asked of a fit: tests of terms, effects, means, contrasts, functions of parameters, and the posterior."""

from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation

NODES = np.linspace(-6, 6, 121)
SHARES = softmax(-(NODES**2) / 2)


def rows(rng, count, levels=3):
    """A number, and a category whose levels differ in size."""
    codes = np.sort(np.r_[np.arange(2 * levels) % levels, rng.binomial(levels - 1, 0.4, count - 2 * levels)])
    return pd.DataFrame({"x": rng.normal(size=count), "g": np.array(list("abcdefgh"))[codes]}), codes


def drawn(rng, family, eta):
    return {
        "gaussian": lambda: rng.normal(eta),
        "binomial": lambda: 1 * (rng.random(len(eta)) < expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(2, np.exp(eta) / 2),
        "negative_binomial": lambda: rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))),
        "weibull": lambda: np.exp(eta) * rng.weibull(1.5, len(eta)),
        "cox": lambda: rng.exponential(np.exp(-eta)),
        "ordinal": lambda: np.searchsorted([-1, 0, 1], eta + rng.logistic(size=len(eta))),
    }[family]()


SIZES = {"gaussian": 15, "binomial": 50, "poisson": 25, "gamma": 25, "negative_binomial": 30, "weibull": 25}
SIZES |= {"cox": 30, "ordinal": 40}


@situation("`anova` of an idle category of 4 levels, 15 to 50 rows", alpha=0.05)
def _terms(rng):
    found = dict.fromkeys(SIZES, np.nan)
    for family, count in SIZES.items():
        table = rows(rng, count, 4)[0]
        with suppress(mp.NoEstimateError):
            fit = mp.fit("y ~ x + g", table.assign(y=drawn(rng, family, 0.5 * table.x.to_numpy())), family=family)
            found[family] = fires(fit.anova("g").p, 0.05)
    return found


@situation("`test` of that category, 15 to 25 rows", alpha=0.05)
def _restrictions(rng):
    found = {}
    for family in ("gaussian", "poisson", "gamma", "weibull"):
        table = rows(rng, SIZES[family], 4)[0]
        fit = mp.fit("y ~ x + g", table.assign(y=drawn(rng, family, 1 + 0.5 * table.x.to_numpy())), family=family)
        found[family] = fires(fit.test("g").p, 0.05)
    return found


def clusters(rng, count, size):
    """Three treatments, each given to whole clusters."""
    c = np.repeat(np.arange(count), size)
    table = pd.DataFrame({"c": c, "g": np.array(list("abc"))[c % 3], "x": rng.normal(size=len(c))})
    return table, 0.5 * table.x.to_numpy() + rng.normal(0, 0.7, count)[c]


@situation("`anova` of 3 idle treatments, given to 12 clusters of 10", alpha=0.05)
def _clustered_terms(rng):
    table, eta = clusters(rng, 12, 10)
    table = table.assign(y=rng.normal(eta), won=drawn(rng, "binomial", eta))
    fits = {
        "`cluster=`": mp.fit("y ~ x + g", table, cluster="c"),
        "gaussian groups": mp.fit("y ~ x + g + (1 | c)", table),
        "logistic groups": mp.fit("won ~ x + g + (1 | c)", table),
    }
    return {name: fires(fit.anova("g").p, 0.05) for name, fit in fits.items()}


@situation("the `p` of `compare`, 60 rows", alpha=0.05)
def _nested(rng):
    table = rows(rng, 60)[0].assign(c=np.arange(60) % 12)
    table = table.assign(y=rng.normal(table.x), k=rng.poisson(np.exp(1 + table.x / 2)))
    pairs = {
        "a term": (mp.fit("k ~ x", table, family="poisson"), mp.fit("k ~ x + g", table, family="poisson")),
        "a group's sd": (mp.fit("y ~ x", table), mp.fit("y ~ x + (1 | c)", table)),
        "`scale=`": (mp.fit("y ~ x", table), mp.fit("y ~ x", table, scale="~ g")),
    }
    return {
        name: fires(mp.compare({"small": small, "large": large}).p["large"], 0.05)
        for name, (small, large) in pairs.items()
    }


def asked(fit, table, mean):
    """`mean` gives each row's true mean at a level's code and a number."""
    x, codes = table.x.to_numpy(), table.g.map("abc".index).to_numpy()
    effects, at_means = fit.effects(), np.array([mean(code, x.mean()[None])[0] for code in range(3)])
    return {
        "slope": covers(effects.loc["x"], np.mean(mean(codes, x + 1e-5) - mean(codes, x - 1e-5)) / 2e-5),
        "difference": covers(effects.loc["g[T.b]"], np.mean(mean(1, x) - mean(0, x))),
        "means": covers(fit.means("g"), at_means),
        "all contrasts at once": covers(fit.contrasts("g"), at_means[[1, 2, 2]] - at_means[[0, 0, 1]]).min(),
    }


def of_family(rng, family, count, inverse, formula="y ~ x + g", **options):
    table, codes = rows(rng, count)
    fit = mp.fit(
        formula, table.assign(y=drawn(rng, family, 0.6 * table.x.to_numpy() + 0.4 * codes)), family=family, **options
    )
    return asked(fit, table, lambda code, x: inverse(0.6 * x + 0.4 * code))


@situation("`effects`, `means` and `contrasts`: gaussian, 15 rows, with an interaction")
def _linear(rng):
    return of_family(rng, "gaussian", 15, lambda eta: eta, "y ~ x * g")


@situation("the same, logistic, 80 rows")
def _logistic(rng):
    return of_family(rng, "binomial", 80, expit)


@situation("the same, gamma, 40 rows")
def _gamma(rng):
    return of_family(rng, "gamma", 40, np.exp)


@situation('the same, Poisson, 60 rows, under `"auto"` for the number')
def _automatic(rng):
    return of_family(rng, "poisson", 60, np.exp, prior={"x": "auto"})


@situation("the same, gaussian, treatments given to 12 clusters of 10, with `cluster=`")
def _clustered(rng):
    table, eta = clusters(rng, 12, 10)
    return asked(mp.fit("y ~ x + g", table.assign(y=rng.normal(eta)), cluster="c"), table, lambda code, x: 0.5 * x)


@situation("the same, logistic, over the law of 30 groups of 8")
def _over_levels(rng):
    table, eta = clusters(rng, 30, 8)
    fit = mp.fit("y ~ x + g + (1 | c)", table.assign(y=drawn(rng, "binomial", eta)))
    return asked(fit, table, lambda code, x: SHARES @ expit(0.5 * x + 0.7 * NODES[:, None]))


@situation("`effects` through a smooth, 200 rows")
def _smooth(rng):
    x = rng.uniform(-2, 2, 200)
    fit = mp.fit("y ~ s(x)", {"x": x, "y": rng.normal(np.sin(1.5 * x), 0.5)})
    values = np.array([-1.0, 1.0])
    return {
        "slope": covers(fit.effects().loc["x"], np.mean(1.5 * np.cos(1.5 * x))),
        "a contrast": covers(fit.contrasts("x", at={"x": values}), np.diff(np.sin(1.5 * values))),
    }


@situation("`derive`: a ratio of slopes from 20 rows; a median dose from 60; a Weibull law's median from 10")
def _functions(rng):
    X, dose = rng.normal(size=(20, 2)), np.linspace(0, 4, 60)
    line = mp.fit(X, rng.normal(X @ [1, 0.25]))
    curve = mp.fit("y ~ dose", {"dose": dose, "y": drawn(rng, "binomial", dose - 1.5)})
    law = mp.fit_distribution(2 * rng.weibull(1.5, 10), "weibull")
    return {
        "a denominator of 4 errors": covers(line.derive(lambda p: p["x1"] / p["x0"]), 0.25),
        "dose": covers(curve.derive(lambda p: -p["Intercept"] / p["dose"]), 1.5),
        "median": covers(law.derive(lambda p: p["scale"] * np.log(2) ** (1 / p["shape"])), 2 * np.log(2) ** (1 / 1.5)),
    }


@situation("`derive`: a ratio whose denominator is one error from 0", forced="the limits are often infinite")
def _near_a_pole(rng):
    X = rng.normal(size=(20, 2))
    return {"ratio": covers(mp.fit(X, rng.normal(X @ [1, 0.25])).derive(lambda p: p["x0"] / p["x1"]), 4)}


@situation("`posterior()`: logistic, 15 rows, 3 coefficients under `Normal(0, 3)`")
def _posterior(rng):
    X, beta = rng.normal(size=(15, 3)), rng.normal(0, 3, 3)
    fit = mp.fit(X, drawn(rng, "binomial", X @ beta), family="binomial", prior=mp.Normal(0, 3), intercept=False)
    return {"each": covers(fit.posterior(1000).table(), beta)}


@situation("`posterior()`: 6 groups of 4, with priors on the noise and the sd")
def _posterior_of_scales(rng):
    (sd, sigma), g = rng.gamma(2, 0.5, 2), np.arange(24) % 6
    fit = mp.fit("y ~ 1 + (1 | g)", {"g": g, "y": rng.normal(rng.normal(0, sd, 6)[g], sigma)})
    found = fit.posterior(1000, prior=dict.fromkeys(["sd(g)", "sigma"], mp.Gamma(2, 2))).table()
    return {
        name: covers(found.loc[name], truth) for name, truth in {"Intercept": 0, "sd(g)": sd, "sigma": sigma}.items()
    }
