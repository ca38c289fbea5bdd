"""Seeded rows for each model with `zero=`, `hurdle=` or `scale=`, and its law as SciPy has it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import maxpost as mp

# From the mean's predictor, the spread and the table.
LAWS = {
    "poisson": lambda eta, s, t: stats.poisson(np.exp(eta)),
    "negative_binomial": lambda eta, s, t: stats.nbinom(s, s / (s + np.exp(eta))),
    "binomial": lambda eta, s, t: stats.binom(t.trials, expit(eta)),
    "gaussian": lambda eta, s, t: stats.norm(eta, s),
    "student_t": lambda eta, s, t: stats.t(4, eta, s),
    "beta": lambda eta, s, t: stats.beta(expit(eta) * s, expit(-eta) * s),
    "gamma": lambda eta, s, t: stats.gamma(1 / s, scale=np.exp(eta) * s),
    "inverse_gaussian": lambda eta, s, t: stats.invgauss(np.exp(eta) * s, scale=1 / s),
    "lognormal": lambda eta, s, t: stats.lognorm(s, scale=np.exp(eta)),
    "weibull": lambda eta, s, t: stats.weibull_min(1 / s, scale=np.exp(eta)),
}
_LOG_SPREADS = {"negative_binomial": 0.7, "beta": 2.0}
_OPTIONS = {"binomial": {"trials": "trials"}, "student_t": {"df": 4}, "weibull": {"event": "event"}}


class Model(NamedTuple):
    """`y ~ x`, with `~ z` for each of the `parts`."""

    family: str
    parts: tuple[str, ...]

    def __str__(self):
        return "-".join((self.family, *self.parts))

    @property
    def has_zero_part(self):
        return self.parts[0] != "scale"

    @property
    def has_constant(self):
        return "scale" not in self.parts and self.family not in ("poisson", "binomial")

    @property
    def options(self):
        return {"family": self.family, **dict.fromkeys(self.parts, "~ z"), **_OPTIONS.get(self.family, {})}

    def fit(self, table, formula="y ~ x", **options):
        return mp.fit(formula, table, **self.options | options)

    def values(self, fit):
        """In the order that the other methods take: the coefficients, and any constant's logarithm."""
        return np.append(fit.params, np.log(fit.auxiliary.estimate) if self.has_constant else [])

    def rows(self, count=300, seed=0):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"x": rng.normal(size=count), "z": rng.normal(size=count)})
        table["trials"], table["event"] = rng.integers(3, 12, count), rng.random(count) < 0.7
        table["g"], table["w"] = rng.choice(list("abc"), count), rng.integers(3, size=count)
        spread = [_LOG_SPREADS.get(self.family, -0.7), 0.4][: 1 + ("scale" in self.parts)]
        law, chance = self.law(np.array([0.8, 0.5, *[-0.7, 1] * self.has_zero_part, *spread]), table)
        return table.assign(y=law.rvs(random_state=rng) * (rng.random(count) > chance))

    def law(self, values, table):
        """The family's own, and the chance that the zero part gives."""
        rest = values[4 if self.has_zero_part else 2 :]
        log_spread = rest[0] + rest[1] * table.z if "scale" in self.parts else rest.sum()
        chance = expit(values[2] + values[3] * table.z) if self.has_zero_part else 0 * table.z
        law = LAWS[self.family]((values[0] + values[1] * table.x).to_numpy(), np.asarray(np.exp(log_spread)), table)
        return law, chance.to_numpy()

    def share(self, values, table):
        """What the family's chances above 0 are multiplied by."""
        law, chance = self.law(values, table)
        return (1 - chance) / (law.sf(0) if "hurdle" in self.parts else 1)

    def logliks(self, values, table):
        law, chance = self.law(values, table)
        y = table.y.to_numpy()
        own = law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)
        if self.family == "weibull":
            own = np.where(table.event, own, law.logsf(y))
        if not self.has_zero_part:
            return own
        at_zero = chance + (1 - chance) * law.cdf(0) * ("zero" in self.parts)
        return np.where(y == 0, np.log(at_zero), np.log(self.share(values, table)) + own)


MODELS = [
    Model(family, tuple(parts.split()))
    for family, each in {
        "poisson": ["zero", "hurdle"],
        "negative_binomial": ["zero", "hurdle", "scale", "zero scale"],
        "binomial": ["zero", "hurdle"],
        "gamma": ["hurdle", "scale"],
        "lognormal": ["hurdle scale"],
        "beta": ["hurdle scale"],
        **{family: ["scale"] for family in ("gaussian", "student_t", "inverse_gaussian", "weibull")},
    }.items()
    for parts in each
]


def slopes(function, values, step=1e-4):
    """By central differences, along the first axis."""
    return np.array([function(values + move) - function(values - move) for move in step * np.eye(len(values))]) / (
        2 * step
    )
