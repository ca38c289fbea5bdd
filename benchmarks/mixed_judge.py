"""Seeded gaussian mixed models, and a judge of their optimum that shares no code with maxpost.

The judge builds the responses' covariance as a dense matrix, and searches lme4's Cholesky factors from several starts.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, optimize

# Multiples of the identity. The first is lme4's start.
STARTS = (1.0, 0.1, 5.0)
# The bars, and for each covariance its grouping and its effects.
DESIGNS = {
    "(1 | g)": [("g", ["one"])],
    "(1 + x | g)": [("g", ["one", "x"])],
    "(x || g)": [("g", ["one"]), ("g", ["x"])],
    "(1 + x + z | g)": [("g", ["one", "x", "z"])],
    "(1 | g) + (1 | h)": [("g", ["one"]), ("h", ["one"])],
    "(1 | g/h)": [("g", ["one"]), ("g:h", ["one"])],
    "(1 + x | g) + (1 | h)": [("g", ["one", "x"]), ("h", ["one"])],
    "(1 + x | g) + (1 + z | h)": [("g", ["one", "x"]), ("h", ["one", "z"])],
}


class Model(NamedTuple):
    formula: str
    table: pd.DataFrame
    terms: list[tuple[str, list[str]]]


def seeded(seed: int) -> Model:
    """Of 4 to 25 uneven groups. Scales of 0 and correlations of ±1 are among the truths."""
    rng = np.random.default_rng(seed)
    bars, terms = list(DESIGNS.items())[seed % len(DESIGNS)]
    count = rng.integers(4, 26)
    g = np.repeat(
        np.arange(count), rng.integers(2, 8, count) + 2 * sum(len(effects) for _, effects in terms) * (count < 10)
    )
    n, others = len(g), 3 if "/" in bars else rng.integers(3, 10)
    table = pd.DataFrame({"g": g, "h": rng.permutation(n) % others, "one": 1.0, "z": rng.normal(size=n)})
    table["x"] = rng.choice([0, 0, 3]) + rng.normal(size=n) + rng.choice([0, 1]) * rng.normal(size=count)[g]
    table["treated"], table["g:h"] = g % 2, table.g * others + table.h
    y = 1 + table.x + rng.normal(size=n)
    for grouping, effects in terms:
        root = rng.normal(size=(len(effects), len(effects))) * rng.choice([0, 0.2, 0.6, 1, 4], len(effects))
        levels = rng.normal(size=(table[grouping].max() + 1, len(effects))) @ root.T
        y += (levels[table[grouping]] * table[effects].to_numpy()).sum(axis=1)
    return Model(f"y ~ x + z + treated + {bars}", table.assign(y=y), terms)


class Judge:
    """Minus the log-likelihood, with the coefficients and the noise profiled out (Bates and others 2015)."""

    def __init__(self, model: Model, *, reml: bool = True) -> None:
        table, self.reml = model.table, reml
        self.columns = table[["one", "x", "z", "treated", "y"]].to_numpy(float)
        self.parts = [
            (np.equal.outer(*[table[grouping].to_numpy()] * 2), table[effects].to_numpy())
            for grouping, effects in model.terms
        ]
        self.cells = [np.tril_indices(len(effects)) for _, effects in model.terms]

    def at(self, entries: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient in the entries of the relative Cholesky factors."""
        (n, width), covariance, roots = self.columns.shape, np.eye(len(self.columns)), []
        pieces = np.split(entries, np.cumsum([len(rows) for rows, _ in self.cells])[:-1])
        for (same, effects), cells, piece in zip(self.parts, self.cells, pieces, strict=True):
            roots.append(root := np.zeros((effects.shape[1],) * 2))
            root[cells] = piece
            covariance += same * (effects @ root @ root.T @ effects.T)
        lower = linalg.cholesky(covariance, lower=True, check_finite=False)
        whitener = linalg.lapack.dtrtri(lower, lower=True)[0]
        axes, upper = np.linalg.qr(whitener @ self.columns)
        left, pivots, axes = n - (width - 1) * self.reml, np.abs(upper.diagonal()), whitener.T @ axes
        value = np.log(lower.diagonal()).sum() + self.reml * np.log(pivots[:-1]).sum()
        value += left / 2 * (1 + np.log(2 * np.pi * pivots[-1] ** 2 / left))
        slope = whitener.T @ whitener - (axes * np.r_[[self.reml] * (width - 1), left]) @ axes.T
        by_term = zip(self.parts, roots, self.cells, strict=True)
        return value, np.concatenate(
            [(effects.T @ (slope * same) @ effects @ root)[cells] for (same, effects), root, cells in by_term]
        )

    def greatest(self, starts: tuple[float, ...] = STARTS) -> float:
        identity = np.concatenate([rows == columns for rows, columns in self.cells]).astype(float)
        options = {"ftol": 1e-14, "gtol": 1e-7, "maxcor": 30}
        found = (
            optimize.minimize(self.at, size * identity, jac=True, method="L-BFGS-B", options=options) for size in starts
        )
        return -min(each.fun for each in found)
