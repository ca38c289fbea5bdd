"""Ordered classes, proportions, heavy tails, and the families with a dispersion."""

from collections.abc import Callable
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload
from benchmarks.r import in_r

Draw = Callable[[np.random.Generator, np.ndarray], np.ndarray]

LAWS = {"logit": stats.logistic, "probit": stats.norm}
TOLERANCES = (1e-2, 1e-4, 1e-6, 1e-8)
# `clm` without its formula. It gives the slopes and then the cuts, and has their variance.
_CLM = """
X <- cbind("(Intercept)" = 1, as.matrix(data[, -1]))
control <- list(gradTol = tolerance, relTol = tolerance)
f <- clm.fit(factor(data$y, ordered = TRUE), X, link = "{link}", control = control)
sqrt(diag(f$vcov))
c(f$beta, f$alpha)
"""
_TWEEDIE = """
f <- gam(reformulate(names(data)[-1], "y"), data = data, family = tw(), method = "ML")
c(coef(f), f$family$getTheta(TRUE))
"""


def simulated(rows: int, columns: int, draw: Draw) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = draw(rng, 0.3 + X @ rng.normal(0, 0.7 / np.sqrt(columns), columns))
    return pd.DataFrame({"y": y} | {f"x{number}": column for number, column in enumerate(X.T)})


def with_ones(table: pd.DataFrame) -> np.ndarray:
    return np.column_stack([np.ones(len(table)), table.iloc[:, 1:]])


def contest(
    table: pd.DataFrame, peers: list[Peer], loss: Callable[..., float], *others: str, **options: object
) -> Contest:
    """An answer is the coefficients, and then the parameters that `others` names."""

    def ours() -> np.ndarray:
        fit = mp.fit("y ~ .", table, **options)
        assert fit.se.notna().all()
        return np.r_[fit.params, [getattr(fit, name) for name in others]]

    return Contest(ours, peers, loss, data_bytes=int(table.memory_usage().sum()))


def ordinal(rows: int, columns: int, classes: int, link: str = "logit") -> Contest:
    law, shares = LAWS[link], np.arange(1, classes) / classes
    table = simulated(
        rows, columns, lambda rng, eta: np.digitize(eta + law.rvs(size=rows, random_state=rng), law.ppf(shares))
    )
    X, y = table.iloc[:, 1:].to_numpy(), table.y.to_numpy()

    def loss(answer: np.ndarray) -> float:
        eta, cuts = X @ answer[:columns], np.r_[-np.inf, answer[columns:], np.inf]
        return -float(np.log(law.cdf(cuts[y + 1] - eta) - law.cdf(cuts[y] - eta)).sum())

    peer = in_r("ordinal `clm.fit`", "ordinal", _CLM.format(link=link), table, (10, *TOLERANCES))
    return contest(table, [peer], loss, family="ordinal", link=link)


def beta(rows: int, columns: int) -> Contest:
    table = simulated(rows, columns, lambda rng, eta: rng.beta(8 * special.expit(eta), 8 * special.expit(-eta)))
    X = with_ones(table)

    def statsmodels(method: str) -> np.ndarray:
        from statsmodels.othermod.betareg import BetaModel

        found = BetaModel(table.y.to_numpy(), with_ones(table)).fit(method=method, disp=False)
        assert np.isfinite(found.bse).all()
        return np.r_[found.params[:-1], np.exp(found.params[-1])]

    def loss(answer: np.ndarray) -> float:
        mean = special.expit(X @ answer[:-1])
        return -float(stats.beta.logpdf(table.y, mean * answer[-1], (1 - mean) * answer[-1]).sum())

    peers = [Peer(f"statsmodels {method}", lambda method=method: statsmodels(method)) for method in ("newton", "bfgs")]
    return contest(table, peers, loss, "phi", family="beta")


def student(rows: int, columns: int) -> Contest:
    table = simulated(rows, columns, lambda rng, eta: eta + rng.standard_t(4, rows))
    X = with_ones(table)

    def statsmodels() -> np.ndarray:
        from statsmodels.miscmodels.tmodel import TLinearModel

        with redirect_stdout(None):
            found = TLinearModel(table.y.to_numpy(), with_ones(table)).fit(method="bfgs", disp=False)
        assert np.isfinite(found.bse).all()
        return np.r_[found.params[:-2], abs(found.params[-1]), found.params[-2]]

    def loss(answer: np.ndarray) -> float:
        return -float(stats.t.logpdf(table.y, answer[-1], X @ answer[:-2], answer[-2]).sum())

    peers = [Peer("statsmodels", statsmodels)]
    return contest(table, peers, loss, "sigma", "df", family="student_t")


def tweedie(rows: int, columns: int) -> Contest:
    table = simulated(rows, columns, lambda rng, eta: rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)))
    X, numbers = with_ones(table), np.arange(1, 41)[:, None]
    y, is_zero = table.y.to_numpy(), table.y.to_numpy() == 0

    def at(log_dispersion: float, mean: np.ndarray, power: float) -> float:
        count, shape = mean ** (2 - power) / (np.exp(log_dispersion) * (2 - power)), (2 - power) / (power - 1)
        amounts = stats.gamma.logpdf(y[~is_zero], numbers * shape, scale=(mean / count / shape)[~is_zero])
        terms = stats.poisson.logpmf(numbers, count[~is_zero]) + amounts
        return float(count[is_zero].sum() - special.logsumexp(terms, axis=0).sum())

    def loss(answer: np.ndarray) -> float:
        """At the likeliest dispersion, since the fits report different ones."""
        return optimize.minimize_scalar(at, (0.6, 0.8), args=(np.exp(X @ answer[:-1]), answer[-1]), tol=1e-5).fun

    return contest(table, [in_r("mgcv `tw`", "mgcv", _TWEEDIE, table)], loss, "power", family="tweedie")


def dispersed(family: str, theirs: str, draw: Draw, half_deviance: Callable[..., np.ndarray]) -> Contest:
    table = simulated(200_000, 20, draw)
    X, y = with_ones(table), table.y.to_numpy()

    def glum(tolerance: float) -> np.ndarray:
        from glum import GeneralizedLinearRegressor

        link = "logit" if theirs == "binomial" else "log"
        found = GeneralizedLinearRegressor(family=theirs, link=link, alpha=0, gradient_tol=tolerance)
        found.fit(table.iloc[:, 1:], y).std_errors(table.iloc[:, 1:], y, robust=False, expected_information=True)
        return np.r_[found.intercept_, found.coef_]

    def statsmodels(tolerance: float) -> np.ndarray:
        from statsmodels import api

        families = api.families
        own = {"poisson": families.Poisson(), "binomial": families.Binomial()}
        model = api.GLM(y, with_ones(table), own.get(theirs) or families.InverseGaussian(families.links.Log()))
        found = model.fit(scale="X2", tol=tolerance * len(y))
        assert np.isfinite(found.bse).all()
        return np.asarray(found.params)

    peers = [Peer("glum", glum, TOLERANCES), Peer("statsmodels", statsmodels, TOLERANCES)]
    return contest(table, peers, lambda answer: float(half_deviance(y, X @ answer).sum()), family=family)


@workload("ordinal", "ordinal, five classes, 200,000 × 20", target=15)
def _ordinal() -> Contest:
    return ordinal(200_000, 20, 5)


@workload("ordinal-probit", "ordinal probit, 11 classes, 50,000 × 8", target=1)
def _probit() -> Contest:
    return ordinal(50_000, 8, 11, "probit")


@workload("small-ordinal", "ordinal, five classes, 300 × 4", target=1)
def _small_ordinal() -> Contest:
    return ordinal(300, 4, 5)


@workload("beta", "beta, 100,000 × 20", target=1)
def _beta() -> Contest:
    return beta(100_000, 20)


@workload("small-beta", "beta, 300 × 4", target=1)
def _small_beta() -> Contest:
    return beta(300, 4)


@workload("student-t", "Student-t with its df, 20,000 × 10", target=1)
def _student() -> Contest:
    return student(20_000, 10)


@workload("small-student-t", "Student-t with its df, 300 × 4", target=1)
def _small_student() -> Contest:
    return student(300, 4)


@workload("tweedie-power", "Tweedie with its power, 20,000 × 10", target=1)
def _tweedie() -> Contest:
    return tweedie(20_000, 10)


@workload("inverse-gaussian", "inverse gaussian, 200,000 × 20", target=1)
def _inverse_gaussian() -> Contest:
    return dispersed(
        "inverse_gaussian",
        "inverse.gaussian",
        lambda rng, eta: rng.wald(np.exp(eta), 4),
        lambda y, eta: 4 * (y * np.exp(-eta) - 1) ** 2 / (2 * y),
    )


@workload("quasipoisson", "quasi-Poisson, 200,000 × 20", target=1)
def _quasipoisson() -> Contest:
    return dispersed(
        "quasipoisson",
        "poisson",
        lambda rng, eta: 2.0 * rng.poisson(np.exp(eta) / 2),
        lambda y, eta: (np.exp(eta) - y * eta) / 2,
    )


@workload("quasibinomial", "quasi-binomial shares, 200,000 × 20", target=1)
def _quasibinomial() -> Contest:
    return dispersed(
        "quasibinomial",
        "binomial",
        lambda rng, eta: rng.binomial(4, special.expit(eta)) / 4,
        lambda y, eta: 4 * (np.logaddexp(0, eta) - y * eta),
    )
