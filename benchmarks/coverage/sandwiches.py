"""Robust and clustered errors, with few rows and few clusters."""

import numpy as np

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation
from benchmarks.coverage.regression import DRAWS


def robust(rng, X, noise):
    fit = mp.fit(X, 1 + X[:, 0] + noise * rng.normal(size=len(X)), cov="robust")
    covered = covers(fit.interval().iloc[:2], 1)
    return {"intercept": covered[0], "slope": covered[1]}


def trial(rng, sizes, treated, family="gaussian", effect=0.0):
    """Treatment by cluster, and a column that varies within them. Each cluster has an effect of its own."""
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    X = np.column_stack([cluster < treated, rng.normal(size=len(cluster))])
    y = DRAWS[family](rng, effect * X[:, 0] + rng.normal(0, 0.5, len(sizes))[cluster])
    return mp.fit(X, y, family=family, cluster=cluster)


def clustered(fit):
    covered = covers(fit.interval().iloc[1:], 0)
    return {"treatment": covered[0], "a column within clusters": covered[1]}


@situation("robust, 30 rows, a skewed column, equal noise")
def _skewed(rng):
    return robust(rng, rng.lognormal(size=(30, 1)), 1)


@situation("robust, 30 rows, a skewed column, noise that grows with it")
def _skewed_and_unequal(rng):
    X = rng.lognormal(size=(30, 1))
    return robust(rng, X, X[:, 0])


@situation("robust, 4 treated rows among 30, with twice the noise")
def _few_treated(rng):
    X = np.column_stack([np.arange(30) < 4, rng.normal(size=30)])
    return robust(rng, X, 1 + X[:, 0])


@situation("robust Poisson, 40 overdispersed counts")
def _overdispersed(rng):
    X = rng.normal(size=(40, 2))
    fit = mp.fit(X, DRAWS["negative_binomial"](rng, 1 + X[:, 0] / 2), family="poisson", cov="robust")
    covered = covers(fit.interval(), [1, 0.5, 0])
    return {"intercept": covered[0], "slope": covered[1]}


@situation("4 clusters of 20")
def _four(rng):
    return clustered(trial(rng, [20] * 4, 2))


@situation("6 clusters of 20")
def _six(rng):
    fit, new = trial(rng, [20] * 6, 3), np.column_stack([np.arange(20) % 2, rng.normal(size=20)])
    return clustered(fit) | {"mean": covers(fit.predict_interval(new), 0)}


@situation("12 clusters of 5 to 60 rows")
def _unequal(rng):
    return clustered(trial(rng, rng.integers(5, 61, 12), 6))


@situation("3 treated clusters among 40")
def _few_treated_clusters(rng):
    fit = trial(rng, [10] * 40, 3)
    treated, control = covers(fit.predict_interval(np.array([[1.0, 0.5], [0.0, 0.5]])), 0)
    return clustered(fit) | {"a treated row's mean": treated, "a control's": control}


@situation("logistic, 8 clusters of 30")
def _logistic(rng):
    return clustered(trial(rng, [30] * 8, 4, "binomial"))


@situation("a panel of 10 firms and 8 years, with a level for each, and serial noise")
def _panel(rng):
    firm, year = np.divmod(np.arange(80), 8)
    table = {"firm": firm, "year": year, "law": (firm < 4) & (year >= 4)}
    table["y"] = rng.normal(size=(10, 8)).cumsum(axis=1).ravel()
    return {"slope": covers(mp.fit("y ~ law + C(firm) + C(year)", table, cluster="firm").interval().iloc[1], 0)}


@situation("the p-value of a null treatment, given by cluster", alpha=0.05)
def _null(rng):
    fits = {f"{count} clusters": trial(rng, [20] * count, count // 2) for count in (4, 10)}
    return {what: fires(fit.table()["p"].iloc[1], 0.05) for what, fit in fits.items()}


@situation("prior conflict, with a true prior and 40 clusters", alpha=0.05)
def _conflict(rng):
    cluster, prior = np.repeat(np.arange(40), 10), mp.Normal(0, 0.3)
    X = rng.normal(size=(40, 3))[cluster]
    y = X @ prior.sample(3, rng) + rng.normal(0, 2, 40)[cluster] + rng.normal(size=400)
    return {"test": fires(mp.fit(X, y, cluster=cluster, prior=prior).prior_conflict, 0.05)}
