"""Probability distributions: as priors, as noise, as results of a fit, and for the information measures."""

from maxpost.laws.base import Law
from maxpost.laws.beta import Beta
from maxpost.laws.counts import Bernoulli, NegativeBinomial, Poisson
from maxpost.laws.extremes import GEV, GeneralisedPareto, Pareto
from maxpost.laws.positive import Exponential, Gamma, LogLogistic, LogNormal, Weibull
from maxpost.laws.real import Gumbel, Laplace, Logistic, Normal, StudentT

LAWS: dict[str, type[Law]] = {
    law.name: law
    for law in (
        *(Normal, LogNormal, StudentT, Laplace, Logistic, Gumbel),
        *(Exponential, Gamma, Weibull, LogLogistic, Beta),
        *(GEV, GeneralisedPareto, Pareto),
        *(Bernoulli, Poisson, NegativeBinomial),
    )
}

__all__ = [
    "GEV",
    "LAWS",
    "Bernoulli",
    "Beta",
    "Exponential",
    "Gamma",
    "GeneralisedPareto",
    "Gumbel",
    "Laplace",
    "Law",
    "LogLogistic",
    "LogNormal",
    "Logistic",
    "NegativeBinomial",
    "Normal",
    "Pareto",
    "Poisson",
    "StudentT",
    "Weibull",
]
