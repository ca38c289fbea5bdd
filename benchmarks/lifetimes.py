"""Censored lifetimes with covariates, and Tobit regression."""

import numpy as np
import pandas as pd
from scipy import stats

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload
from benchmarks.r import in_r

LAWS = {"weibull": stats.gumbel_l, "lognormal": stats.norm, "loglogistic": stats.logistic}
_FITTERS = {"weibull": "WeibullAFTFitter", "lognormal": "LogNormalAFTFitter", "loglogistic": "LogLogisticAFTFitter"}
# Each gives the intercept, the slopes and log(sigma), after their errors. The first has no formula and no residuals.
_SURVREG_FIT = """
X <- cbind(1, as.matrix(data[, -(1:2)]))
law <- survreg.distributions[[survreg.distributions[["{family}"]]$dist]]
y <- {response}
f <- survreg.fit(X, y, NULL, numeric(nrow(X)), NULL, survreg.control(rel.tolerance = tolerance), law, 0, 1, 0, NULL)
sqrt(diag(f$var))
f$coefficients
"""
_SURVREG = """
f <- survreg(Surv(time, event) ~ ., data, dist = "{family}", rel.tolerance = tolerance)
sqrt(diag(vcov(f)))
c(coef(f), log(f$scale))
"""
_RIGHT = "cbind(log(data$time), data$event)"
_INTERVALS = "with(data, cbind(log(time), ifelse(upper < Inf, log(upper), 1), ifelse(upper < Inf, 3, 0)))"
_TOLERANCES = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11)


def lifetimes(rows: int, columns: int, family: str) -> pd.DataFrame:
    """About a third are right-censored."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    life = np.exp(
        2 + X @ rng.normal(0, 0.7 / np.sqrt(columns), columns) + 0.7 * LAWS[family].rvs(size=rows, random_state=rng)
    )
    watched = rng.exponential(20, rows)
    table = {"time": np.minimum(life, watched), "event": (life <= watched).astype(int)}
    return pd.DataFrame(table | {f"x{number}": column for number, column in enumerate(X.T)})


def inspected(table: pd.DataFrame) -> pd.DataFrame:
    """Each failure is known only to lie between two powers of 2."""
    last = 2 ** np.floor(np.log2(table.time))
    ends = {"time": last.where(table.event == 1, table.time), "event": np.where(table.event, 2 * last, np.inf)}
    return table.assign(**ends).rename(columns={"event": "upper"})


def ours(table: pd.DataFrame, family: str) -> np.ndarray:
    fit = mp.fit("time ~ .", table, family=family, **{table.columns[1]: table.columns[1]})
    assert fit.se.notna().all()
    return np.append(fit.params, np.log(fit.sigma))


def lifelines(table: pd.DataFrame, family: str) -> np.ndarray:
    import lifelines

    fitter = getattr(lifelines, _FITTERS[family])()
    found = (fitter.fit if "event" in table else fitter.fit_interval_censoring)(table, *table.columns[:2]).params_
    location, scale = found.index.get_level_values(0).unique()
    slopes = found[location][["Intercept", *table.columns[2:]]]
    return np.append(slopes, found[scale].iloc[0] * (1 if family == "lognormal" else -1))


def contest(table: pd.DataFrame, family: str, code: str = _SURVREG_FIT) -> Contest:
    X, law = table.iloc[:, 2:].to_numpy(), LAWS[family]

    def loss(answer: np.ndarray) -> float:
        z = (np.log(table.time) - answer[0] - X @ answer[1:-1]) / np.exp(answer[-1])
        if "event" in table:
            return -float(np.where(table.event, law.logpdf(z) - answer[-1], law.logsf(z)).sum())
        return -float(np.log(law.sf(z) - law.sf(z + np.log(table.upper / table.time) / np.exp(answer[-1]))).sum())

    name = "survival `survreg.fit`" if code is _SURVREG_FIT else "survival `survreg`"
    code = code.format(family=family, response=_RIGHT if "event" in table else _INTERVALS)
    return Contest(
        ours=lambda: ours(table, family),
        peers=[in_r(name, "survival", code, table, _TOLERANCES), Peer("lifelines", lambda: lifelines(table, family))],
        objective=loss,
        data_bytes=int(table.memory_usage().sum()),
    )


@workload("weibull-regression", "Weibull regression, 200,000 × 20, a third censored", target=6)
def weibull() -> Contest:
    return contest(lifetimes(200_000, 20, "weibull"), "weibull")


@workload("lognormal-regression", "lognormal regression, 50,000 × 20, a third censored", target=1)
def lognormal() -> Contest:
    return contest(lifetimes(50_000, 20, "lognormal"), "lognormal")


@workload("loglogistic-regression", "log-logistic regression, 50,000 × 20, a third censored", target=1)
def loglogistic() -> Contest:
    return contest(lifetimes(50_000, 20, "loglogistic"), "loglogistic")


@workload("interval-regression", "Weibull regression, 50,000 × 20, interval-censored", target=1)
def intervals() -> Contest:
    return contest(inspected(lifetimes(50_000, 20, "weibull")), "weibull")


@workload("small-weibull-regression", "Weibull regression, 200 × 4, by formula", target=1)
def small() -> Contest:
    return contest(lifetimes(200, 4, "weibull"), "weibull", _SURVREG)
