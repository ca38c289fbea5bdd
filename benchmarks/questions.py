"""Questions put to a fit. Where the peer is "the fit", a ratio of 0.2 means that the answer costs five fits."""

import time

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import maxpost as mp
from benchmarks import data
from benchmarks.harness import Contest, Measured, Peer, workload


def logistic_table(rows: int = 100_000, columns: int = 10) -> pd.DataFrame:
    X, y = data.logistic(rows, columns)
    return pd.DataFrame({"y": y} | {f"x{number}": column for number, column in enumerate(X.T)})


def _least_loss(X: np.ndarray, y: np.ndarray, offset: np.ndarray | float = 0.0) -> float:
    """Of a logistic regression, by Newton's method."""
    beta = np.zeros(X.shape[1])
    for _ in range(10):
        mean = expit(X @ beta + offset)
        beta += np.linalg.solve(X.T * (mean * (1 - mean)) @ X, X.T @ (y - mean))
    eta = X @ beta + offset
    return float((np.logaddexp(0, eta) - y * eta).sum())


def _against_the_fit(table: pd.DataFrame, ask, error, allowed: float) -> Contest:
    """Each answer is of a new fit, so that nothing is remembered."""

    def fitted():
        fit = mp.fit("y ~ .", table)
        assert fit.se.notna().all()
        return fit

    def ours() -> Measured:
        fit, start = fitted(), time.perf_counter()
        return Measured(ask(fit), time.perf_counter() - start)

    def score(answer) -> float:
        return error(answer) if isinstance(answer, np.ndarray) else 0.0

    return Contest(ours, [Peer("the fit", fitted, blas_threads=(None,))], score, optimum=0, allowed=allowed)


@workload("anova", "`anova()` of a logistic fit, 100,000 × 10", target=1 / 5)
def anova() -> Contest:
    table = logistic_table()
    X, y = np.column_stack([np.ones(len(table)), table.iloc[:, 1:]]), table.y.to_numpy()
    rises = np.array([_least_loss(np.delete(X, place, 1), y) for place in range(1, X.shape[1])]) - _least_loss(X, y)
    return _against_the_fit(
        table, lambda fit: fit.anova()["statistic"].to_numpy(), lambda found: np.abs(found / 2 - rises).max(), 2e-6
    )


@workload("profile", "one profile interval of that fit", target=1 / 4)
def profile() -> Contest:
    table = logistic_table()
    X, y = np.column_stack([np.ones(len(table)), table.iloc[:, 2:]]), table.y.to_numpy()
    least = _least_loss(np.column_stack([X, table.x0]), y) + ndtri(0.975) ** 2 / 2

    def error(limits: np.ndarray) -> float:
        return max(abs(_least_loss(X, y, limit * table.x0.to_numpy()) - least) for limit in limits)

    return _against_the_fit(table, lambda fit: fit.interval(method="profile", names=["x0"]).to_numpy()[0], error, 1e-5)


@workload("effects", "marginal effects of its 10 columns", target=10)
def effects() -> Contest:
    table = logistic_table()
    X, fit = np.column_stack([np.ones(len(table)), table.iloc[:, 1:]]), mp.fit("y ~ .", table)
    beta, covariance, theirs = fit.params.to_numpy(), fit.cov.to_numpy(), []
    mean = expit(X @ beta)
    density = mean * (1 - mean)
    jacobian = (density.mean() * np.eye(len(beta)) + np.outer(beta, density * (1 - 2 * mean) @ X / len(X)))[1:]
    exact = np.array([density.mean() * beta[1:], np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))])

    def ours() -> Measured:
        fit = mp.fit("y ~ .", table)
        assert fit.se.notna().all()
        start = time.perf_counter()
        return Measured(fit.effects()[["estimate", "se"]].to_numpy().T, time.perf_counter() - start)

    def statsmodels() -> np.ndarray:
        from statsmodels.discrete.discrete_model import Logit

        theirs[:] = theirs or [Logit(table.y.to_numpy(), X).fit(disp=0)]
        found = theirs[0].get_margeff()
        return np.array([found.margeff, found.margeff_se])

    def error(found: np.ndarray) -> float:
        return float(np.abs((found - exact) / exact[1]).max())

    return Contest(
        ours, [Peer("statsmodels `get_margeff`", statsmodels)], error, optimum=0, allowed=1e-2, unit="errors"
    )


def _against_nuts(rows: int, columns: int = 20, sd: float = 2.5, wanted: int = 1000) -> Contest:
    """Each side is timed for so many effective draws of its worst coefficient: ours with the fit, and NUTS with 500
    steps of warm-up but compiled already. An answer is the posterior's means.
    """
    X, y = data.logistic(rows, columns - 1)
    X, compiled = np.column_stack([np.ones(rows), X]), []

    def sampled(n: int):
        return mp.fit(X, y, family="binomial", prior=mp.Normal(0, sd), intercept=False).posterior(n)

    def ours() -> Measured:
        start, found = time.perf_counter(), sampled(wanted)
        seconds = time.perf_counter() - start
        return Measured(found.draws.mean().to_numpy(), seconds * max(wanted / found.effective_draws, 1))

    def nuts() -> Measured:
        import jax
        import numpyro.distributions as laws
        from numpyro import sample
        from numpyro.diagnostics import effective_sample_size
        from numpyro.infer import MCMC, NUTS

        def model(X, y):
            sample("y", laws.Bernoulli(logits=X @ sample("beta", laws.Normal(0, sd).expand([columns]))), obs=y)

        def chain(key):
            run = MCMC(NUTS(model), num_warmup=500, num_samples=wanted, progress_bar=False)
            run.run(key, X, y)
            return run.get_samples()["beta"]

        compiled[:] = compiled or [jax.jit(chain).lower(jax.random.key(0)).compile()]
        start, draws = time.perf_counter(), np.asarray(compiled[0](jax.random.key(0)))
        seconds = time.perf_counter() - start
        return Measured(draws.mean(axis=0), seconds * wanted / effective_sample_size(draws[None]).min())

    # Either side's long run would do. The other's agreeing with it is the check.
    exact = sampled(40_000).table()

    def error(means: np.ndarray) -> float:
        return float(np.abs((means - exact["mean"]) / exact["sd"]).max())

    return Contest(
        ours, [Peer("NumPyro's NUTS", nuts, blas_threads=(None,))], error, optimum=0, allowed=0.15, unit="sd"
    )


@workload("posterior", "1,000 effective draws, logistic, 1,000 × 20", target=10)
def posterior() -> Contest:
    return _against_nuts(1000)


@workload("posterior_small", "the same, 200 × 20", target=10)
def posterior_small() -> Contest:
    return _against_nuts(200)


@workload("posterior_large", "the same, 20,000 × 20", target=10)
def posterior_large() -> Contest:
    return _against_nuts(20_000)
