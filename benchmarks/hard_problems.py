"""Seeded regressions with the troubles that mislead a solver's stopping rule."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

MODELS = [
    ("gaussian", "identity"),
    ("binomial", "logit"),
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("binomial", "cloglog"),
    ("softmax", "log"),
    ("poisson", "log"),
    ("gamma", "log"),
    ("negative_binomial", "log"),
    ("tweedie", "log"),
]
POWER = 1.5


@dataclass
class HardProblem:
    """The columns are an intercept, `dense`, and then `thin`, which may be the levels of `codes` but the first.

    The prior is l1·|β| + l2·β²/2 on all but the intercept. `dispersion` and `theta` are None where they are estimated.
    """

    dense: np.ndarray
    thin: Any
    codes: np.ndarray | None
    family: str
    link: str
    container: str
    y: np.ndarray = field(init=False)
    weights: np.ndarray | None = None
    l1: float = 0.0
    l2: float = 0.0
    dispersion: float | None = None
    theta: float | None = None
    cov: str | None = None
    troubles: list[str] = field(default_factory=list)

    def columns(self) -> Any:
        if self.container == "table":
            table = pd.DataFrame(self.dense).add_prefix("x")
            return table if self.codes is None else table.assign(g=pd.Categorical(self.codes))
        if self.container == "sparse":
            return sparse.hstack([sparse.csr_array(self.dense), self.thin], format="csr")
        X = np.hstack([self.dense, self.thin.toarray()])
        if self.container == "dask":
            import dask.array

            return dask.array.from_array(X, chunks=(len(X) // 4 + 1, -1))
        return X

    def __str__(self) -> str:
        shape = f"{len(self.y)} × ({self.dense.shape[1]} + {self.thin.shape[1]}) {self.container}"
        return f"{self.family} {self.link}, {shape}, l1 {self.l1:.2g}, l2 {self.l2:.2g}, {', '.join(self.troubles)}"


def small_problem(seed: int) -> HardProblem:
    rng = np.random.default_rng(seed)
    if rng.random() < 0.1:
        return _problem(rng, rng.integers(25, 60), rng.integers(101, 130), proper=True, most_classes=0)
    levels = rng.integers(9, 16) if rng.random() < 0.3 else 0
    return _problem(rng, rng.integers(80, 400), rng.integers(3, 7), levels=levels)


def large_problem(seed: int) -> HardProblem:
    """In turn, each of the shapes at which the default strategy takes another short cut."""
    rng = np.random.default_rng([1, seed])
    plain: dict[str, Any] = {"proper": True, "most_classes": 0}
    shapes: list[Callable[[], HardProblem]] = [
        lambda: _problem(rng, 300_000, 4, container="array"),
        lambda: _problem(rng, 100_000, 20, container="array", most_classes=0),
        lambda: _problem(rng, 12_000, 40, container="table", most_classes=0),
        lambda: _problem(rng, 60_000, 4, levels=40, container="table", **plain),
        lambda: _problem(rng, 20_000, 4, levels=600, container="table", **plain),
        lambda: _problem(rng, 20_000, 3, words=2500, container="sparse", **plain),
        lambda: _problem(rng, 300, 900, container="array", **plain),
        lambda: _problem(rng, 800_000, 3, container="dask", most_classes=0),
    ]
    return shapes[seed % len(shapes)]()


def _problem(
    rng: np.random.Generator,
    rows: int,
    width: int,
    *,
    levels: int = 0,
    words: int = 0,
    container: str | None = None,
    proper: bool = False,
    most_classes: int = 4,
) -> HardProblem:
    models = [model for model in MODELS if most_classes or model[0] != "softmax"]
    X = rng.normal(size=(rows, width)) + rng.choice([0, 0.7]) * rng.normal(size=(rows, 1))
    thin, codes = sparse.csr_array((rows, 0)), None
    if levels:
        shares = np.arange(1, levels + 1) ** -1.5
        codes = rng.permutation(np.r_[:levels, :levels, rng.choice(levels, rows - 2 * levels, p=shares / shares.sum())])
        thin = sparse.csr_array((np.ones(rows), (np.arange(rows), codes)))[:, 1:]
    if words:
        thin = sparse.random_array((rows, words), density=10 / words, format="csr", rng=rng)
    container = container or rng.choice(["array", "sparse", "table", "table"])
    problem = HardProblem(X, thin, codes, *models[rng.integers(len(models))], container)
    sets = rng.integers(3, most_classes + 1) if problem.family == "softmax" else 1
    eta = X @ rng.normal(0, rng.choice([0.4, 1.0]) / np.sqrt(width), (width, sets))
    eta += thin @ rng.normal(0, 0.3, (thin.shape[1], sets))
    problem.troubles += ["rare levels"] * bool(levels)
    chosen = [_TROUBLES[place] for place in sorted(rng.choice(len(_TROUBLES), rng.integers(1, 4), replace=False))]
    for trouble in chosen:
        eta += trouble(rng, problem)
        problem.troubles.append(trouble.__name__.strip("_").replace("_", " "))
    problem.y = _responses(rng, problem, eta)
    if problem.weights is not None:  # a level or class without weight would have no coefficient
        for labels in (problem.y if sets > 1 else None, codes):
            problem.weights[np.unique(labels, return_index=True)[1]] += 1
    _choose_settings(rng, problem, proper)
    return problem


def _twins(rng: np.random.Generator, problem: HardProblem) -> Any:
    """The response depends on what tells two columns apart."""
    X = problem.dense
    size, difference = 10 ** rng.uniform(0, 8), rng.normal(size=len(X))
    X[:, 0] *= size
    X[:, 1] = X[:, 0] + max(size * 10 ** -rng.uniform(2, 9), 1e-4) * difference
    return 0.7 * difference[:, None]


def _chain(rng: np.random.Generator, problem: HardProblem) -> Any:
    """Three columns are nearly dependent, though no pivot in their order is very small."""
    X, share = problem.dense, 10 ** -rng.uniform(1.5, 3)
    own = rng.normal(size=(2, len(X)))
    X[:, 1] = X[:, 0] + share * X[:, 0].std() * own[0]
    X[:, 2] = 1e4 * (own[0] + share * own[1])
    return 0.7 * own[1, :, None]


def _unix_times(rng: np.random.Generator, problem: HardProblem) -> Any:
    X = problem.dense
    durations = rng.exponential(0.5, len(X))
    X[:, 0] = 1.7e9 + rng.uniform(0, 3e7, len(X))
    X[:, 1] = X[:, 0] + durations * rng.choice([1, 60])
    return durations[:, None] - 0.5


def _far_cell(rng: np.random.Generator, problem: HardProblem) -> Any:
    X = problem.dense
    X[rng.integers(len(X)), -1] = rng.choice([-1, 1]) * 10 ** rng.uniform(2, 13)
    return 0


def _far_row(rng: np.random.Generator, problem: HardProblem) -> Any:
    X = problem.dense
    X[rng.integers(len(X)), -rng.integers(2, 4) :] = rng.choice([999, -9999, 99999, 999_999_999])
    return 0


def _missing_codes(rng: np.random.Generator, problem: HardProblem) -> Any:
    X = problem.dense
    rows = rng.choice(len(X), rng.choice([1, 2, 3, len(X) // 20, len(X) // 3]), replace=False)
    X[rows, -1] = rng.choice([-999, 9999, 99999, -99_999_999])
    return 0


def _rare_events(rng: np.random.Generator, problem: HardProblem) -> Any:
    shift = -np.log(len(problem.dense) / 10) * rng.uniform(0.6, 1)
    return 0 if problem.family == "softmax" else shift


def _weights(rng: np.random.Generator, problem: HardProblem) -> Any:
    rows = len(problem.dense)
    problem.weights = rng.integers(0, 4, rows) * 1.0 if rng.random() < 0.5 else 1 + rng.lognormal(0, 2, rows)
    return 0


_TROUBLES = [_twins, _chain, _unix_times, _far_cell, _far_row, _missing_codes, _rare_events, _weights]


def _responses(rng: np.random.Generator, problem: HardProblem, eta: np.ndarray) -> np.ndarray:
    if problem.family == "softmax":
        return np.unique(np.argmax(eta + rng.gumbel(size=eta.shape), axis=1), return_inverse=True)[1]
    eta = eta[:, 0]
    mean = np.exp(eta)
    draws = {
        "gaussian": lambda: eta + rng.normal(size=len(eta)),
        "binomial": lambda: rng.random(len(eta)) < special.expit(eta),
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(2, mean / 2),
        "negative_binomial": lambda: rng.poisson(rng.gamma(1.5, mean / 1.5)),
        "tweedie": lambda: rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2),
    }
    return draws[problem.family]().astype(float)


def _choose_settings(rng: np.random.Generator, problem: HardProblem, proper: bool) -> None:
    prior = rng.choice(["normal", "laplace", "elastic net", *["flat"] * (not proper)])
    if prior in ("laplace", "elastic net"):
        problem.l1 = 10 ** rng.uniform(-0.5 if proper else -2, 1)
    if prior in ("normal", "elastic net"):
        problem.l2 = 10 ** rng.uniform(-2 if proper else -4, 1)
    is_stated = rng.random() < 0.5 or problem.dense.shape[1] > len(problem.y) or problem.thin.shape[1] > 1000
    if is_stated and problem.family in ("gaussian", "gamma", "tweedie"):
        problem.dispersion = 0.8
    if is_stated and problem.family == "negative_binomial":
        problem.theta = 1.5
    problem.cov = "model" if rng.random() < 0.4 else None


def borderline_problem(seed: int) -> HardProblem:
    """A few rows of whole numbers under a flat prior, separated about half of the time, and often only with ties."""
    rng = np.random.default_rng([2, seed])
    family, link = [model for model in MODELS if model[0] not in ("gaussian", "gamma")][rng.integers(8)]
    width, levels = rng.integers(1, 4), rng.choice([0, 0, 3, 4])
    rows = (1 + width + levels) * rng.integers(2, 7)
    X, codes = rng.integers(-3, 4, (rows, width)).astype(float), None
    thin = sparse.csr_array((rows, 0))
    if levels:
        codes = np.r_[:levels, rng.integers(0, levels, rows - levels)]
        thin = sparse.csr_array(np.eye(levels)[codes, 1:])
    problem = HardProblem(X, thin, codes, family, link, rng.choice(["array", "sparse", "table"]))
    sets = 3 if family == "softmax" else 1
    problem.y = _responses(rng, problem, X @ rng.normal(0, 0.6, (width, sets)) - (family != "binomial") * 1.5)
    if sets > 1:
        problem.y[:sets] = range(sets)
    if rng.random() < 0.5:
        X[rng.integers(rows), 0] = rng.choice([-1, 1]) * 10.0 ** rng.integers(3, 13)
        problem.troubles.append("far cell")
    if width > 1 and rng.random() < 0.3:
        X[:, 1] += 1.7e9
        problem.troubles.append("unix times")
    if width > 2 and rng.random() < 0.3:
        X[:, 2] += X[:, 1] * 2.0 ** rng.integers(0, 4)
        problem.troubles.append("twins")
    X *= 2.0 ** rng.integers(-20, 20, width)  # which loses no tie to rounding
    problem.dispersion, problem.theta = {"tweedie": 0.8}.get(family), {"negative_binomial": 1.5}.get(family)
    return problem
