"""Maximum likelihood and Firth's estimate, on few rows and few events."""

from functools import partial

import numpy as np
from scipy import special

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation, warns


def tweedie(rng, mean, dispersion, power=1.5):
    """A Poisson number of gamma amounts."""
    events = rng.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
    return rng.gamma(events * (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1))


DRAWS = {
    "gaussian": lambda rng, eta: eta + rng.normal(size=eta.shape),
    "binomial": lambda rng, eta: (rng.random(eta.shape) < special.expit(eta)).astype(float),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "gamma": lambda rng, eta: rng.gamma(1, np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(1, np.exp(eta))),
    "tweedie": lambda rng, eta: tweedie(rng, np.exp(eta), 2),
}
MEANS = dict.fromkeys(DRAWS, np.exp) | {"gaussian": np.asarray, "binomial": special.expit}


def simulated(rng, family, rows, truth):
    """Standard normal columns, and a response whose coefficients are `truth`, the intercept first."""
    X = rng.normal(size=(rows, len(truth) - 1))
    return X, DRAWS[family](rng, truth[0] + X @ truth[1:])


def flat(rng, family, rows, truth, **options):
    X, y = simulated(rng, family, rows, np.array(truth))
    fit, new = mp.fit(X, y, family=family, **options), rng.normal(size=(20, X.shape[1]))
    covered, eta = covers(fit.interval(), truth), truth[0] + new @ truth[1:]
    mean = MEANS[family](eta)
    return {"intercept": covered[0], "slope": covered[1], "mean": covers(fit.predict_interval(new), mean)}


def null_test(rng, family, rows, truth, **options):
    X, y = simulated(rng, family, rows, np.array([*truth, 0]))
    return fires(mp.fit(X, y, family=family, **options).table()["p"].iloc[-1], 0.05)


@situation("gaussian, 8 rows, 3 coefficients")
def _gaussian(rng):
    return flat(rng, "gaussian", 8, [1, 2, 0])


@situation("logistic, 30 rows, 3 coefficients")
def _logistic(rng):
    return flat(rng, "binomial", 30, [0, 1, 0.5])


@situation("logistic, about 8 events in 200 rows")
def _rare_events(rng):
    return flat(rng, "binomial", 200, [-3.5, 0.8, 0])


@situation("logistic, 200 rows, 21 coefficients")
def _many_columns(rng):
    return flat(rng, "binomial", 200, [0, 1.5, -1, 0.5, *[0] * 17])


@situation("logistic, 100 rows, 16 coefficients")
def _more_columns(rng):
    return flat(rng, "binomial", 100, [0, 1.5, -1, 0.5, *[0] * 12])


@situation("Firth's logistic estimate, 20 rows, a strong effect")
def _firth(rng):
    return flat(rng, "binomial", 20, [0, 2.5, 0], prior="jeffreys")


@situation("Firth's logistic estimate, about 4 events in 100 rows")
def _firth_rare(rng):
    return flat(rng, "binomial", 100, [-3.5, 0.8, 0], prior="jeffreys")


@situation("softmax, 60 rows, 3 classes")
def _softmax(rng):
    X, slopes = rng.normal(size=(60, 2)), np.array([[0, 1, -1], [0, 0.5, 0]])
    y = np.array(list("abc"))[np.argmax(X @ slopes + rng.gumbel(size=(60, 3)), axis=1)]
    fit, new = mp.fit(X, y), rng.normal(size=(20, 2))
    chances = special.softmax(new @ slopes, axis=1)
    return {
        "slope": covers(fit.interval().iloc[1], 1),
        "probability": covers(fit.predict_interval(new)["b"], chances[:, 1]),
    }


@situation("Poisson, 15 rows with about 1 count each")
def _poisson(rng):
    return flat(rng, "poisson", 15, [0, 0.5, 0])


@situation("gamma, 15 rows, as skewed as the exponential law")
def _gamma(rng):
    return flat(rng, "gamma", 15, [1, 0.5, 0])


@situation("negative binomial, 20 rows, theta estimated")
def _negative_binomial(rng):
    return flat(rng, "negative_binomial", 20, [1.5, 0.5, 0, 0])


@situation("Tweedie, 25 rows")
def _tweedie(rng):
    return flat(rng, "tweedie", 25, [0.5, 0.5, 0], power=1.5)


@situation("a new observation, 15 rows")
def _observations(rng):
    found = {}
    for family in ("gaussian", "gamma"):
        X, y = simulated(rng, family, 35, np.array([1, 0.5]))
        fit = mp.fit(X[:15], y[:15], family=family)
        found[family] = covers(fit.predict_interval(X[15:], kind="observation"), y[15:])
    return found


@situation("the p-value of a null effect, 15 to 40 rows", alpha=0.05)
def _null_effects(rng):
    rows = {"gaussian": 15, "poisson": 20, "gamma": 15, "negative_binomial": 20, "tweedie": 25, "binomial": 40}
    return {
        family.replace("_", " "): null_test(rng, family, n, [0.5, 0.5], power=1.5 if family == "tweedie" else None)
        for family, n in rows.items()
    }


@situation("gamma, 30 rows with a coefficient of variation of 1.4")
def _skewed_gamma(rng):
    X = rng.normal(size=(30, 2))
    limits = mp.fit(X, rng.gamma(0.5, 2 * np.exp(X[:, 0] / 2)), family="gamma").interval()
    return dict(zip(("intercept", "slope"), covers(limits, [0, 0.5, 0]), strict=False))


@situation("the warning of overdispersion", alpha=0.01)
def _overdispersion(rng):
    found = {}
    for what, rows, level in (("Poisson, 30 rows", 30, 2), ("200 rare counts", 200, -1.5)):
        X, y = simulated(rng, "poisson", rows, np.array([level, 0.7, 0, 0]))
        found[what] = warns(partial(mp.fit, X, y, family="poisson"), "overdispersed")
    X = rng.normal(size=(40, 2))
    successes = rng.binomial(8, special.expit(X[:, 0] - 1))
    return found | {"binomial, 8 trials": warns(partial(mp.fit, X, successes, trials=8), "overdispersed")}
