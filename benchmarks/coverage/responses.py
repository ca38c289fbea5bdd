"""Ordered classes, proportions, heavy tails, and the families whose dispersion or power is estimated."""

import numpy as np
from scipy import special

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation, warns
from benchmarks.coverage.regression import tweedie

INTERCEPT, SLOPE, NEW_ROWS = 0.3, 0.7, 10
CUTS = np.array([-1.0, 0.3, 1.5])

# By family: a response for each predictor, its mean, and the other parameters' true values.
LAWS = {
    "beta": (lambda rng, eta: rng.beta(6 * special.expit(eta), 6 * special.expit(-eta)), special.expit, {"phi": 6}),
    "student_t": (lambda rng, eta: eta + rng.standard_t(4, len(eta)), np.asarray, {"sigma": 1, "df": 4}),
    "inverse_gaussian": (lambda rng, eta: rng.wald(np.exp(eta), 4), np.exp, {"dispersion": 0.25}),
    "quasipoisson": (
        lambda rng, eta: rng.poisson(rng.gamma(np.exp(eta + 1), 1)),
        lambda eta: np.exp(eta + 1),
        {"dispersion": 2},
    ),
    "quasibinomial": (
        lambda rng, eta: rng.beta(4 * special.expit(eta), 4 * special.expit(-eta)),
        special.expit,
        {"dispersion": 0.2},
    ),
    "tweedie": (
        lambda rng, eta: tweedie(rng, np.exp(eta + 3), 6),
        lambda eta: np.exp(eta + 3),
        {"dispersion": 6, "power": 1.5},
    ),
}


def measured(family, rows, columns, rng):
    draw, mean, others = LAWS[family]
    X = rng.normal(size=(rows + NEW_ROWS, columns))
    y = draw(rng, eta := INTERCEPT + SLOPE * X[:, 0])
    fit = mp.fit(X[:rows], y[:rows], family=family)
    found = {
        "slope": covers(fit.interval().iloc[1], SLOPE),
        "mean": covers(fit.predict_interval(X[rows:]), mean(eta[rows:])),
    }
    found |= {name: covers(limits, others[name]) for name, limits in fit.auxiliary.iterrows()}
    if not family.startswith("quasi") and family != "tweedie":  # whose zeros force more
        found["a new observation"] = covers(fit.predict_interval(X[rows:], kind="observation"), y[rows:])
    return found


def register(title, run, *arguments):
    situation(title)(lambda rng: run(*arguments, rng))


for family in LAWS:
    for rows, columns in ((25, 2), (150, 12)):
        register(f"{family}, {rows} rows, {columns + 1} coefficients", measured, family, rows, columns)


def ordered(rng, slopes, rows):
    X = rng.normal(size=(rows, len(slopes)))
    return X, np.digitize(X @ slopes + rng.logistic(size=rows), CUTS)


def ordinal(rows, columns, rng):
    slopes = np.eye(columns)[0] * 1.5
    (X, y), new = ordered(rng, slopes, rows), rng.normal(size=(NEW_ROWS, columns))
    if len(set(y)) <= len(CUTS):
        raise mp.NoEstimateError("A class is empty.")
    fit = mp.fit(X, y, family="ordinal")
    covered = covers(fit.interval(), np.r_[slopes, CUTS])
    chances = np.diff(special.expit(np.r_[-np.inf, CUTS, np.inf] - (new @ slopes)[:, None]))
    return {
        "slope": covered[0],
        "a slope of 0": covered[1:columns],
        "cuts": covered[columns:],
        "chances": covers(fit.predict_interval(new).swaplevel(axis=1), chances),
    }


register("ordinal, four classes, 30 rows, 2 columns", ordinal, 30, 2)
register("ordinal, four classes, 100 rows, 20 columns", ordinal, 100, 20)


@situation("a slope of 0 beside a real one, 30 rows", alpha=0.05)
def _tests(rng):
    X = rng.normal(size=(30, 2))
    responses = {family: draw(rng, INTERCEPT + SLOPE * X[:, 0]) for family, (draw, _, _) in LAWS.items()}
    responses["ordinal"] = np.digitize(SLOPE * X[:, 0] + rng.logistic(size=30), CUTS)
    return {family: fires(mp.fit(X, y, family=family).table()["p"]["x1"], 0.05) for family, y in responses.items()}


@situation("the warning of conflict with a true prior, ordinal, 60 rows, 15 columns", alpha=0.01)
def _conflict(rng):
    X, y = ordered(rng, rng.normal(0, 0.7, 15), 60)
    return {"fires": warns(lambda: mp.fit(X, y, family="ordinal", prior=mp.Normal(0, 0.7)), "contradict")}
