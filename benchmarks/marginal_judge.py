"""Mixed models of every family, and their marginal likelihood by methods that share no code with maxpost.

One scalar term is integrated by the trapezoid rule on a fine grid. Any other design takes Laplace's approximation with
dense matrices, and with the rows' derivatives from differences.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special
from scipy.special import expit, gammaln, log_expit, log_ndtr, logit, logsumexp

import maxpost as mp

_REACH, _FEWEST_POINTS = 8, 201
_ROW_STEP = 0.02


@dataclass(frozen=True)
class Law:
    """`draw(rng, eta)` gives the response's columns, and `logp(table, eta, *constants)` each row's log-probability.

    `constants(fit)` reads the law's own parameters, on scales without bounds. `information` takes what `logp`
    does, and gives each row's expected information about eta.
    """

    options: dict
    draw: Callable
    logp: Callable
    constants: Callable = field(default=lambda fit: ())
    information: Callable | None = None


def logged(*names):
    return lambda fit: np.log(fit.auxiliary.estimate[list(names)].to_numpy())


def _poisson(y, eta):
    return y * eta - np.exp(eta) - gammaln(y + 1)


def _negative_binomial(y, eta, log_theta):
    if log_theta == np.inf:
        return _poisson(y, eta)
    theta = np.exp(log_theta)
    ways = -special.betaln(y + 1, theta) - np.log(y + theta)
    return ways + y * log_expit(eta - log_theta) + theta * log_expit(log_theta - eta)


def _normal(z):
    return -z * z / 2 - np.log(2 * np.pi) / 2


def _student(t, eta, log_sigma, log_df):
    z, df = (t["y"] - eta) / np.exp(log_sigma), np.exp(log_df)
    if df == np.inf:
        return _normal(z) - log_sigma
    return -(df + 1) / 2 * np.log1p(z * z / df) - special.betaln(df / 2, 0.5) - log_df / 2 - log_sigma


def _gamma(t, eta, log_dispersion):
    shape, y = np.exp(-log_dispersion), t["y"]
    return shape * (np.log(shape * y) - eta - y * np.exp(-eta)) - np.log(y) - gammaln(shape)


def _inverse_gaussian(t, eta, log_dispersion):
    y = t["y"]
    return _normal((y * np.exp(-eta) - 1) / np.sqrt(y * np.exp(log_dispersion))) - log_dispersion / 2 - 1.5 * np.log(y)


def _tweedie(t, eta, log_dispersion, power=1.5):
    """A Poisson number of gamma amounts."""
    y, dispersion, shape = t["y"], np.exp(log_dispersion), (2 - power) / (power - 1)
    counts, rate = np.arange(1, 300)[:, None], 1 / (dispersion * (2 - power))
    amounts = np.where(y > 0, y, 1) / (dispersion * (power - 1))
    series = logsumexp(
        counts * (np.log(rate) + shape * np.log(amounts)) - gammaln(counts + 1) - gammaln(counts * shape), 0
    )
    return -rate * np.exp((2 - power) * eta) + (y > 0) * (
        series - np.log(y + (y == 0)) - amounts * np.exp((1 - power) * eta)
    )


def _draw_tweedie(rng, eta):
    return {"y": rng.gamma(rng.poisson(np.exp(eta / 2) / 0.5), 0.5 * np.exp(eta / 2))}


def _beta(t, eta, log_phi):
    a, b = np.exp(log_phi) * expit(eta), np.exp(log_phi) * expit(-eta)
    return (a - 1) * np.log(t["y"]) + (b - 1) * np.log1p(-t["y"]) - special.betaln(a, b)


def _draw_beta(rng, eta):
    return {"y": rng.beta(30 * expit(eta), 30 * expit(-eta)).clip(1e-9, 1 - 1e-9)}


def _ordinal(t, eta, *cuts):
    ends, y = np.r_[-np.inf, cuts, np.inf], np.unique(t["y"], return_inverse=True)[1]
    return log_expit(ends[y + 1] - eta) + log_expit(eta - ends[y]) + np.log(-np.expm1(ends[y] - ends[y + 1]))


def _weibull(t, eta, log_sigma):
    z = (np.log(t["y"]) - eta) / np.exp(log_sigma)
    return t["seen"] * (z - log_sigma - np.log(t["y"])) - np.exp(z)


def _tobit(t, eta, log_sigma):
    z = (t["y"] - eta) / np.exp(log_sigma)
    return np.where(t["seen"], _normal(z) - log_sigma, log_ndtr(-z))


def _censored(values, end):
    return {"y": np.minimum(values, end), "seen": values <= end}


def _inflated(t, eta, zero):
    own = log_expit(-zero) + _poisson(t["y"], eta)
    return np.where(t["y"] == 0, np.logaddexp(own, log_expit(zero)), own)


def _inflated_information(t, eta, zero):
    """A zero's score is the Poisson's, times the chance that it is not structural."""
    mean, own = np.exp(eta), log_expit(-zero) - np.exp(eta)
    return expit(-zero) * mean - np.exp(own) * expit(log_expit(zero) - own) * mean**2


def _hurdle(t, eta, zero):
    return np.where(
        t["y"] == 0, log_expit(zero), log_expit(-zero) + _poisson(t["y"], eta) - np.log(-np.expm1(-np.exp(eta)))
    )


def _by_scale(t, eta, first, slope):
    return _normal((t["y"] - eta) / np.exp(log_sd := first + slope * t["x"])) - log_sd


def _binomial(t, eta):
    y, size = t["y"], t["size"]
    return y * log_expit(eta) + (size - y) * log_expit(-eta) - special.betaln(y + 1, size - y + 1) - np.log(size + 1)


def _draw_binomial(rng, eta):
    return {"size": (size := rng.integers(1, 20, len(eta))), "y": rng.binomial(size, expit(eta))}


def _draw_counts(rng, eta):
    return {"y": rng.poisson(np.exp(eta + 1)) * (rng.random(len(eta)) > 0.3)}


class Logistic(mp.Family):
    """A user's family, with no derivatives."""

    parameters = {"centre": "identity", "width": "log"}  # noqa: RUF012

    def log_probability(self, y, centre, width):
        return log_expit((y - centre) / width) + log_expit((centre - y) / width) - np.log(width)


LAWS = {
    "binary": Law(
        {"family": "binomial"},
        lambda rng, eta: {"y": 1.0 * (rng.random(len(eta)) < expit(eta))},
        lambda t, eta: log_expit((2 * t["y"] - 1) * eta),
    ),
    "probit": Law(
        {"family": "binomial", "link": "probit"},
        lambda rng, eta: {"y": 1.0 * (rng.normal(eta) > 0)},
        lambda t, eta: log_ndtr((2 * t["y"] - 1) * eta),
    ),
    "trials": Law({"family": "binomial", "trials": "size"}, _draw_binomial, _binomial),
    "poisson": Law(
        {"family": "poisson"}, lambda rng, eta: {"y": rng.poisson(np.exp(eta))}, lambda t, eta: _poisson(t["y"], eta)
    ),
    "negative_binomial": Law(
        {"family": "negative_binomial"},
        lambda rng, eta: {"y": rng.poisson(rng.gamma(3, np.exp(eta + 0.5) / 3))},
        lambda t, eta, log_theta: _negative_binomial(t["y"], eta, log_theta),
        logged("theta"),
    ),
    "gamma": Law(
        {"family": "gamma"}, lambda rng, eta: {"y": rng.gamma(2, np.exp(eta) / 2)}, _gamma, logged("dispersion")
    ),
    "inverse_gaussian": Law(
        {"family": "inverse_gaussian", "link": "log"},
        lambda rng, eta: {"y": rng.wald(np.exp(eta), 10)},
        _inverse_gaussian,
        logged("dispersion"),
    ),
    "tweedie": Law({"family": "tweedie", "power": 1.5}, _draw_tweedie, _tweedie, logged("dispersion")),
    "tweedie's power": Law(
        {"family": "tweedie"},
        _draw_tweedie,
        lambda t, eta, log_dispersion, power: _tweedie(t, eta, log_dispersion, 1 + expit(power)),
        lambda fit: (np.log(fit.dispersion), logit(fit.power - 1)),
    ),
    "beta": Law({"family": "beta"}, _draw_beta, _beta, logged("phi")),
    "student_t": Law(
        {"family": "student_t"},
        lambda rng, eta: {"y": eta + rng.standard_t(5, len(eta))},
        _student,
        logged("sigma", "df"),
        lambda t, eta, log_sigma, log_df: np.full(len(eta), (1 - 2 / (np.exp(log_df) + 3)) * np.exp(-2 * log_sigma)),
    ),
    "ordinal": Law(
        {"family": "ordinal"},
        lambda rng, eta: {"y": np.digitize(rng.logistic(eta), [-1, 0, 1.5])},
        _ordinal,
        lambda fit: fit.params.filter(like="cut[").to_numpy(),
    ),
    "weibull": Law(
        {"family": "weibull", "event": "seen"},
        lambda rng, eta: _censored(np.exp(eta) * rng.weibull(1.5, len(eta)), 2.5),
        _weibull,
        logged("sigma"),
    ),
    "tobit": Law(
        {"family": "gaussian", "event": "seen"},
        lambda rng, eta: _censored(rng.normal(eta), 1.0),
        _tobit,
        logged("sigma"),
    ),
    "zero-inflated": Law(
        {"family": "poisson", "zero": "~ 1"},
        _draw_counts,
        _inflated,
        lambda fit: [fit.params["zero:Intercept"]],
        _inflated_information,
    ),
    "hurdle": Law(
        {"family": "poisson", "hurdle": "~ 1"}, _draw_counts, _hurdle, lambda fit: [fit.params["zero:Intercept"]]
    ),
    "scale": Law(
        {"family": "gaussian", "scale": "~ x"},
        lambda rng, eta: {"y": rng.normal(eta)},
        _by_scale,
        lambda fit: fit.params.filter(like="scale:").to_numpy(),
    ),
    "a user's": Law(
        {"family": Logistic()},
        lambda rng, eta: {"y": rng.logistic(eta, 0.6)},
        lambda t, eta, log_width: Logistic().log_probability(t["y"], eta, np.exp(log_width)),
        logged("width"),
    ),
}

DESIGNS = {
    "intercept": ("(1 | g)", [("g", ["Intercept"])]),
    "slope": ("(0 + x | g)", [("g", ["x"])]),
    "correlated": ("(1 + x | g)", [("g", ["Intercept", "x"])]),
    "uncorrelated": ("(x || g)", [("g", ["Intercept"]), ("g", ["x"])]),
    "crossed": ("(1 | g) + (1 | h)", [("g", ["Intercept"]), ("h", ["Intercept"])]),
    "nested": ("(1 | top) + (1 | g)", [("top", ["Intercept"]), ("g", ["Intercept"])]),
}
"""A formula's grouped terms, and each one's grouping and effects."""


@dataclass(frozen=True)
class Model:
    law: Law
    design: str
    table: pd.DataFrame

    @classmethod
    def drawn(cls, rng, law: str, design: str, groups: int = 20, size: float = 8, sd: float = 0.8) -> "Model":
        """The groups differ in size. `z` is the same within each."""
        g = np.repeat(np.arange(groups), 1 + rng.poisson(size - 1, groups))
        columns = {"g": g, "top": g // 3, "h": rng.integers(0, 8, len(g)), "x": rng.normal(size=len(g))}
        table = pd.DataFrame(columns | {"z": rng.normal(size=groups)[g], "Intercept": 1.0})
        eta = 0.2 + 0.5 * table.x.to_numpy() - 0.3 * table.z.to_numpy()
        for group, effects in DESIGNS[design][1]:
            for effect in effects:
                codes, own = table[group].to_numpy(), sd if effect == "Intercept" else sd / 2
                eta += rng.normal(0, own, codes.max() + 1)[codes] * table[effect].to_numpy()
        return cls(LAWS[law], design, table.assign(**LAWS[law].draw(rng, eta)))

    @property
    def formula(self) -> str:
        return f"y ~ x + z + {DESIGNS[self.design][0]}"

    def fit(self, **options):
        return mp.fit(self.formula, self.table, **self.law.options | options)


class Judge:
    """Its parameters are the fit's coefficients, the law's constants, and the entries of triangular roots."""

    def __init__(self, model: Model, fit) -> None:
        table, self._law, self._terms = model.table, model.law, DESIGNS[model.design][1]
        self._table = {name: table[name].to_numpy() for name in table}
        self.names = [name for name in ("Intercept", "x", "z") if name in fit.params.index]
        self._X, constants = table[self.names].to_numpy(), np.asarray(model.law.constants(fit), float)
        self._is_expected = "expected information" in str(fit.summary())
        self._blocks, roots = [], []
        for group, effects in self._terms:
            marks = pd.get_dummies(table[group]).to_numpy(float)
            self._blocks.append(np.array([marks * self._table[effect][:, None] for effect in effects]))
            sd, correlation = fit.groups[group].sd[effects], fit.groups[group].correlation.loc[effects, effects]
            values, vectors = np.linalg.eigh(np.outer(sd, sd) * correlation.fillna(0).to_numpy())
            roots.append(np.linalg.qr((vectors * np.sqrt(values.clip(0))).T, mode="r").T[np.tril_indices(len(sd))])
        self.estimate = np.concatenate([fit.params[self.names], constants, *roots])
        self._cuts = np.cumsum([len(self.names), len(constants), *map(len, roots[:-1])])
        self._is_scalar = len(self._terms) == len(self._terms[0][1]) == 1
        modes = (fit.groups[group].effects.loc[np.unique(table[group]), effects].T for group, effects in self._terms)
        whitened = (
            np.linalg.lstsq(self._root(root), own, rcond=1e-6)[0] for root, own in zip(roots, modes, strict=True)
        )
        self._modes = np.concatenate([each.ravel() for each in whitened])
        self._grid, earlier = np.linspace(-_REACH, _REACH, _FEWEST_POINTS), np.inf
        while self._is_scalar and abs(earlier - (earlier := self.loglik(self.estimate))) > 1e-5:  # its square is left
            self._grid = np.linspace(-_REACH, _REACH, 2 * len(self._grid) - 1)

    @staticmethod
    def _root(entries):
        root = np.zeros((int(np.sqrt(2 * len(entries))),) * 2)
        root[np.tril_indices(len(root))] = entries
        return root

    @np.errstate(all="ignore")
    def loglik(self, parameters) -> float:
        beta, constants, *roots = np.split(parameters, self._cuts)
        Z = np.hstack(
            [
                np.hstack(np.tensordot(self._root(root).T, block, 1))
                for root, block in zip(roots, self._blocks, strict=True)
            ]
        )
        eta = self._X @ beta

        def logp(changes):
            return self._law.logp(self._table, eta + changes, *constants)

        if self._is_scalar:
            rows = np.nan_to_num(logp(np.outer(self._grid, Z.sum(axis=1))), nan=-1e300, neginf=-1e300)
            by_group = rows @ (self._blocks[0][0] != 0) + _normal(self._grid)[:, None]
            return float((logsumexp(by_group, 0) + np.log(self._grid[1] - self._grid[0])).sum())
        v, stencil = self._modes, _ROW_STEP * np.arange(-3, 4)[:, None]
        for _ in range(50):
            around = logp(Z @ v + stencil)
            slope = np.array([-1, 9, -45, 0, 45, -9, 1]) @ around / (60 * _ROW_STEP)
            bend = np.array([2, -27, 270, -490, 270, -27, 2]) @ around / (180 * _ROW_STEP**2)
            curvature = np.eye(len(v)) - Z.T * bend @ Z
            step = np.linalg.solve(curvature, Z.T @ slope - v)
            if np.abs(step).max() < 1e-10:
                break
            v = v + step
        if self._is_expected:
            curvature = np.eye(len(v)) + Z.T * self._law.information(self._table, eta + Z @ v, *constants) @ Z
        return float(around[3].sum() - v @ v / 2 - np.linalg.slogdet(curvature)[1] / 2)

    def verdict(self, step: float = 2e-3) -> tuple[float, np.ndarray]:
        """The nats that Newton's step would gain, and the coefficients' errors. What is at a limit is held there."""
        moves = step * np.eye(len(self.estimate))[np.abs(self.estimate) < logit(0.99) - 1e-9 + 100 * self._may_be_large]
        here = self.loglik(self.estimate)

        def ends(move):
            return np.array([self.loglik(self.estimate + move), self.loglik(self.estimate - move)]) - here

        near, far = (np.array([ends(size * move) for move in moves]) for size in (1, 2))
        gradient, hessian = (8 * near - far) @ [1, -1] / 12, -np.diag(near.sum(axis=1))
        for first, second in combinations(range(len(moves)), 2):
            both = ends(moves[first] + moves[second]).sum() - near[[first, second]].sum()
            hessian[first, second] = hessian[second, first] = -both / 2
        values, vectors = np.linalg.eigh(hessian)
        if values[0] < -1e-3 * step**2 * max(values[-1] / step**2 * 1e-3, 1):  # a saddle, by more than rounding
            return np.inf, np.full(len(self.names), np.nan)
        inverse = (vectors / np.maximum(values, 1e-3 * step**2)) @ vectors.T
        return float(gradient @ inverse @ gradient / 2), step * np.sqrt(inverse.diagonal()[: len(self.names)])

    @property
    def _may_be_large(self):
        """All but a Tweedie power, whose range ends at a logit of 4.6."""
        is_power = np.arange(len(self.estimate)) == self._cuts[1] - 1
        return ~is_power | (self._law is not LAWS["tweedie's power"])
