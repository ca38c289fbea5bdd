"""Stated priors, with the truth drawn from them, and learned ones, with a fixed truth."""

import numpy as np

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation
from benchmarks.coverage.regression import MEANS, simulated


def stated(rng, family, rows, columns, prior, intercept=0.0, **options):
    truth = np.r_[intercept, prior.sample(columns, rng)]
    return mp.fit(*simulated(rng, family, rows, truth), family=family, prior=prior, **options), truth


def covered(rng, family, fit, truth):
    new = rng.normal(size=(20, len(truth) - 1))
    mean = covers(fit.predict_interval(new), MEANS[family](truth[0] + new @ truth[1:]))
    return covers(fit.interval(), truth), mean


def drawn(rng, family, *arguments, **options):
    coefficients, mean = covered(rng, family, *stated(rng, family, *arguments, **options))
    return {"slopes": coefficients[1:], "mean": mean}


def learned(rng, family, rows, columns, prior, effects):
    truth = np.r_[0, effects, np.zeros(columns - len(effects))]
    fit = mp.fit(*simulated(rng, family, rows, truth), family=family, prior=prior)
    coefficients, mean = covered(rng, family, fit, truth)
    return {"the largest effect": coefficients[1], "a null one": coefficients[-1], "mean": mean}


@situation("a normal prior, gaussian, 12 rows, 6 columns")
def _normal(rng):
    return drawn(rng, "gaussian", 12, 6, mp.Normal(0, 0.3))


@situation("a normal prior, logistic, 100 rows, 30 columns")
def _normal_logistic(rng):
    return drawn(rng, "binomial", 100, 30, mp.Normal(0, 1))


@situation("a wide normal prior, logistic, 30 rows, often separated")
def _separated(rng):
    return drawn(rng, "binomial", 30, 3, mp.Normal(0, 2.5))


@situation("a normal prior, negative binomial, 30 rows, 5 columns")
def _normal_counts(rng):
    return drawn(rng, "negative_binomial", 30, 5, mp.Normal(0, 0.3), 1)


@situation("a normal prior and robust errors, 20 rows, 5 columns")
def _normal_robust(rng):
    return drawn(rng, "gaussian", 20, 5, mp.Normal(0, 0.2), cov="robust")


@situation("a Laplace prior, gaussian, 30 rows, 10 columns")
def _laplace(rng):
    return drawn(rng, "gaussian", 30, 10, mp.Laplace(0, 0.15))


@situation("a Laplace prior, logistic, 60 rows, 8 columns")
def _laplace_logistic(rng):
    return drawn(rng, "binomial", 60, 8, mp.Laplace(0, 0.5))


@situation("a Student-t prior, Poisson, 20 rows, 3 columns")
def _student(rng):
    return drawn(rng, "poisson", 20, 3, mp.StudentT(4, 0, 0.2))


@situation("a gamma prior, gaussian, 10 rows, 2 columns")
def _positive(rng):
    return drawn(rng, "gaussian", 10, 2, mp.Gamma(2, 6))


@situation('`"auto"`, 100 rows, 20 columns, 3 real effects')
def _auto(rng):
    return learned(rng, "gaussian", 100, 20, "auto", [0.5, 0.3, 0.2])


@situation('`"auto(laplace)"`, the same')
def _auto_laplace(rng):
    return learned(rng, "gaussian", 100, 20, "auto(laplace)", [0.5, 0.3, 0.2])


@situation('`"auto"`, logistic, 150 rows, 10 columns')
def _auto_logistic(rng):
    return learned(rng, "binomial", 150, 10, "auto", [1.2, 0.5])


@situation('`"auto"`, an exposure with a confounder, 60 rows')
def _confounded(rng):
    confounder = rng.normal(size=60)
    X = np.column_stack([0.8 * confounder + 0.6 * rng.normal(size=60), confounder, rng.normal(size=(60, 3))])
    return {"exposure": covers(mp.fit(X, 0.6 * confounder + rng.normal(size=60), prior="auto").interval().iloc[1], 0)}


@situation("prior conflict, with a true prior", alpha=0.05)
def _conflict(rng):
    cases = {
        "gaussian, 20 rows": ("gaussian", 20, 3, mp.Normal(0, 0.5)),
        "Poisson, 20 rare counts": ("poisson", 20, 5, mp.Normal(0, 0.5), -1),
        "logistic, 30 × 3": ("binomial", 30, 3, mp.Normal(0, 2.5)),
    }
    return {what: fires(stated(rng, *case)[0].prior_conflict, 0.05) for what, case in cases.items()}


@situation("prior conflict, logistic, 100 rows, 30 columns", alpha=0.05)
def _conflict_near_separation(rng):
    return {"test": fires(stated(rng, "binomial", 100, 30, mp.Normal(0, 0.5))[0].prior_conflict, 0.05)}


def pooled(rng, family, levels, rows, sd):
    g, x, effects = np.repeat(np.arange(levels), rows), rng.normal(size=levels * rows), rng.normal(0, sd, levels)
    eta = 0.5 * x + effects[g]
    y = {"binomial": rng.logistic(size=len(g)) < eta, "poisson": rng.poisson(np.exp(eta))}.get(family)
    table = {"g": g, "x": x, "y": eta + rng.normal(size=len(g)) if y is None else y}
    fit = mp.fit("y ~ x + C(g)", table, family=family, prior={"g": "auto"})
    return {"sd": covers(fit.auxiliary.loc["sd(C(g))"], sd), "slope": covers(fit.interval().loc["x"], 0.5)}


@situation('a category under `"auto"`, gaussian, 8 levels of 5 rows')
def _few_levels(rng):
    return pooled(rng, "gaussian", 8, 5, 0.7)


@situation('a category under `"auto"`, logistic, 50 levels of 10 rows')
def _binary_levels(rng):
    return pooled(rng, "binomial", 50, 10, 1)


@situation('a category under `"auto"`, Poisson, 30 levels of 4 rows')
def _counted_levels(rng):
    return pooled(rng, "poisson", 30, 4, 0.6)


@situation("a penalty matrix of learned strength, 100 rows, 20 lags")
def _lags(rng):
    steps, truth = np.diff(np.eye(20), axis=0), np.r_[0, rng.normal(0, 0.15, 20).cumsum()]
    fit = mp.fit(*simulated(rng, "gaussian", 100, truth), prior=mp.PenaltyMatrix(steps.T @ steps))
    return {"sd": covers(fit.auxiliary.loc["sd(coefficients)"], 0.15), "slopes": covers(fit.interval(), truth)[1:]}
