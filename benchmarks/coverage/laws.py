"""`fit_distribution`: few values, few failures, truncation, counts and priors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation

WEAR = mp.Weibull(1.5, 100)
WEIBULL_PRIOR = {"shape": mp.Gamma(4, 2), "scale": mp.LogNormal(0, 0.5)}
NORMAL_PRIOR = {"mean": mp.Normal(0, 1), "sd": mp.LogNormal(0, 0.5)}


def judged(fit: Any, truth: mp.Law, shares: Sequence[float] = ()) -> dict[str, Any]:
    """Each estimated parameter, and the quantiles at `shares`. A survival band is the same one, read the other way."""
    covered = covers(fit.interval(), np.array(list(truth.parameters.values())))
    found = {name: each for name, each in zip(fit.names, covered, strict=True) if name not in fit.fixed}
    if shares:
        covered = covers(fit.quantile(shares), truth.quantile(shares))
        found |= {f"{share:.0%} quantile": each for share, each in zip(shares, covered, strict=True)}
    return found


def stopped(lives: np.ndarray, ages: Any) -> mp.Censored:
    return mp.Censored.right(np.minimum(lives, ages), lives <= ages)


def drawn(law: type[mp.Law], prior: dict[str, mp.Law], generator: Generator) -> mp.Law:
    return law(**{name: each.sample(1, generator)[0] for name, each in prior.items()})


def complete(title: str, truth: mp.Law, size: int, shares: Sequence[float] = (), forced: str = "") -> None:
    @situation(title, forced=forced)
    def run(generator: Generator) -> dict[str, Any]:
        return judged(mp.fit_distribution(truth.sample(size, generator), truth.name), truth, shares)


complete("normal law, 10 values", mp.Normal(5, 2), 10, [0.05])
complete("Weibull law, 5 values", WEAR, 5, [0.1])
complete("gamma law, 8 values", mp.Gamma(2, 0.5), 8)
complete("beta law, 10 values", mp.Beta(2, 5), 10)
complete("Gumbel law, 15 yearly maxima", mp.Gumbel(30, 8), 15, [0.99])
complete("GEV law, 30 yearly maxima, shape 0.15", mp.GEV(30, 8, 0.15), 30, [0.99])
complete("GEV law, 50 yearly maxima, shape −0.25", mp.GEV(30, 8, -0.25), 50, [0.99])
complete("Pareto law, 10 values", mp.Pareto(2, 1.5), 10, [0.99])
complete("Laplace law, 9 values", mp.Laplace(1, 2), 9)
complete("Student's t law, 40 values", mp.StudentT(3, 0, 1), 40, forced="df may be infinite")
complete("Poisson law, 4 events expected", mp.Poisson(0.4), 10)
complete("Bernoulli law, 3 successes expected in 30", mp.Bernoulli(0.1), 30)
complete("negative binomial law, 20 counts", mp.NegativeBinomial(2, 5), 20)


@situation("generalised Pareto law, 40 of 800 values expected above the threshold")
def peaks(generator: Generator) -> dict[str, Any]:
    truth, periods = mp.GeneralisedPareto(2, 0.2), np.array([50, 2000])
    threshold = float(truth.quantile(0.95))
    fit = mp.fit_distribution(truth.sample(800, generator), truth.name, threshold=threshold)
    names = ["scale", "shape", "the level of one row in 50", "of one in 2,000"]
    own = covers(fit.interval(), np.array([2 + 0.2 * threshold, 0.2]))
    return dict(zip(names, [*own, *covers(fit.return_level(periods), truth.quantile(1 - 1 / periods))], strict=True))


def of_scipy(title: str, name: str, truth: tuple[float, ...], size: int, forced: str = "") -> None:
    @situation(title, forced=forced)
    def run(generator: Generator) -> dict[str, Any]:
        from scipy import stats

        law = getattr(stats, name)
        fit = mp.fit_distribution(law.rvs(*truth, size=size, random_state=generator), law)
        return dict(zip(fit.names, covers(fit.interval(), np.array(truth)), strict=True))


of_scipy("SciPy's `genlogistic`, 100 values", "genlogistic", (0.6, 3, 2), 100)
of_scipy("SciPy's `expon`, whose lower end is estimated, 20 values", "expon", (3, 2), 20, "a bound")


@situation("Weibull law, 6 failures expected in 50")
def few_failures(generator: Generator) -> dict[str, Any]:
    fit = mp.fit_distribution(stopped(WEAR.sample(50, generator), WEAR.quantile(0.12)), "weibull")
    return judged(fit, WEAR, [0.1]) | {"survival far out": covers(fit.survival(100), WEAR.sf(100))}


@situation("log-logistic law, a test stopped at the 4th failure of 20")
def stopped_at_a_failure(generator: Generator) -> dict[str, Any]:
    lives = (truth := mp.LogLogistic(2, 10)).sample(20, generator)
    return judged(mp.fit_distribution(stopped(lives, np.sort(lives)[3]), "loglogistic"), truth)


@situation("exponential law, 12 units of mixed ages")
def mixed_ages(generator: Generator) -> dict[str, Any]:
    lives = (truth := mp.Exponential(0.01)).sample(12, generator)
    return judged(mp.fit_distribution(stopped(lives, generator.uniform(0, 150, 12)), "exponential"), truth)


@situation("log-normal law, 15 values, 40% under a detection limit")
def detection_limit(generator: Generator) -> dict[str, Any]:
    x, limit = (truth := mp.LogNormal(0, 1)).sample(15, generator), truth.quantile(0.4)
    fit = mp.fit_distribution(mp.Censored(np.where(x < limit, -np.inf, x), np.maximum(x, limit)), "lognormal")
    return judged(fit, truth)


@situation("Weibull law, counts of 25 units at 4 inspections")
def inspections(generator: Generator) -> dict[str, Any]:
    edges = np.array([0, 30, 60, 90, 120, np.inf])
    counts = generator.multinomial(25, np.diff(WEAR.cdf(edges)))
    return judged(mp.fit_distribution(mp.Censored(edges[:-1], edges[1:]), "weibull", weights=counts), WEAR)


@situation("log-normal law, 30 claims above a deductible")
def deductible(generator: Generator) -> dict[str, Any]:
    claims = (truth := mp.LogNormal(1, 1)).quantile(generator.uniform(0.2, 1, 30))
    return judged(mp.fit_distribution(claims, "lognormal", truncation=(truth.quantile(0.2), None)), truth)


@situation("Weibull law under a prior, 6 units, some still working")
def lives_under_a_prior(generator: Generator) -> dict[str, Any]:
    truth = drawn(mp.Weibull, WEIBULL_PRIOR, generator)
    return judged(mp.fit_distribution(stopped(truth.sample(6, generator), 1), "weibull", prior=WEIBULL_PRIOR), truth)


@situation("Poisson law under an exponential prior, 2 counts, often both 0")
def counts_under_a_prior(generator: Generator) -> dict[str, Any]:
    truth = drawn(mp.Poisson, prior := {"mean": mp.Exponential(1)}, generator)
    return judged(mp.fit_distribution(truth.sample(2, generator), "poisson", prior=prior), truth)


@situation("Weibull law, `update` of 50 units with 50 more, 6 failures expected in each")
def updated(generator: Generator) -> dict[str, Any]:
    first, second = (stopped(WEAR.sample(50, generator), WEAR.quantile(0.12)) for _ in range(2))
    return judged(mp.fit_distribution(first, "weibull").update(second), WEAR)


@situation("`prior_conflict` of a normal law, 4 values", alpha=0.05)
def conflict(generator: Generator) -> dict[str, Any]:
    x = drawn(mp.Normal, NORMAL_PRIOR, generator).sample(4, generator)
    return {"p": fires(mp.fit_distribution(x, "normal", prior=NORMAL_PRIOR).prior_conflict, 0.05)}
