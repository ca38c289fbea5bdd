"""Families as a user would write them, each with a twin in SciPy."""
# ruff: noqa: RUF012

import numpy as np
from scipy import special, stats

import maxpost as mp


class Weibull(mp.Family):
    """Its shape is not orthogonal to its scale, so an error that ignored the shape would show."""

    parameters = {"scale": "log", "shape": "log"}

    def log_probability(self, y, scale, shape):
        z = shape * np.log(y / scale)
        return np.log(shape / y) + z - np.exp(z)

    def quantile(self, probability, scale, shape):
        return scale * (-np.log1p(-probability)) ** (1 / shape)


class Normal(mp.Family):
    parameters = {"mean": "identity", "sd": "log"}

    def log_probability(self, y, mean, sd):
        return -np.square((y - mean) / sd) / 2 - np.log(sd) - np.log(2 * np.pi) / 2

    def quantile(self, probability, mean, sd):
        return mean + sd * special.ndtri(probability)


class QuickNormal(Normal):
    def derivatives(self, y, mean, sd):
        z = (y - mean) / sd
        cross = -2 * z / sd**2
        return [z / sd, (z * z - 1) / sd], [[-1 / sd**2, cross], [cross, (1 - 3 * z * z) / sd**2]]


class Student(mp.Family):
    parameters = {"mean": "identity", "sd": "log", "df": "log"}

    def log_probability(self, y, mean, sd, df):
        return (
            -(df + 1) / 2 * np.log1p(((y - mean) / sd) ** 2 / df) - np.log(sd * df**0.5) - special.betaln(df / 2, 0.5)
        )


class Counts(mp.Family):
    parameters = {"mean": "log"}
    discrete = True

    def log_probability(self, y, mean):
        return special.xlogy(y, mean) - mean - special.gammaln(y + 1)


class Shares(mp.Family):
    parameters = {"mean": "logit", "phi": "log"}

    def log_probability(self, y, mean, phi):
        a, b = mean * phi, (1 - mean) * phi
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)


LAWS = {
    Weibull: lambda eta, shape: stats.weibull_min(np.exp(shape), scale=np.exp(eta)),
    Normal: lambda eta, sd: stats.norm(eta, np.exp(sd)),
    QuickNormal: lambda eta, sd: stats.norm(eta, np.exp(sd)),
    Student: lambda eta, sd, df: stats.t(np.exp(df), eta, np.exp(sd)),
    Counts: lambda eta: stats.poisson(np.exp(eta)),
    Shares: lambda eta, phi: stats.beta(np.exp(phi) * special.expit(eta), np.exp(phi) * special.expit(-eta)),
}
"""From the predictors to SciPy's law."""

CONSTANTS = {Weibull: [0.5], Normal: [-0.5], QuickNormal: [-0.5], Student: [-0.5, 1.0], Counts: [], Shares: [2.5]}


def log_probabilities(law, y):
    return law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)
