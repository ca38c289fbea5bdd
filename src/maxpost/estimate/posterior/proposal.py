"""A mixture of Student's laws, refitted to weighted draws (Cappé, Douc, Guillin, Marin and Robert 2008)."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import lgamma, log, pi
from typing import Self

import numpy as np
from scipy.special import softmax

from maxpost.arrays import Array
from maxpost.estimate.posterior.weights import effective_number

# Each component gives this share of its draws to a wide law, which bounds the weights where the tails are long.
_WIDE_SHARE, _WIDE_DF, _WIDENING = 0.06, 2.0, 1.3
_MOST_COMPONENTS, _DRAWS_A_PARAMETER = 10, 8
# A new component starts on this share of the draws, those of the largest weights, and takes as much of the mixture.
_NEW_SHARE = 0.1
_LEAST_SHARE = 1e-4
_MIXTURE_STEPS = 4


@dataclass(frozen=True, eq=False)
class Component:
    """`root @ root.T` is its scale matrix."""

    share: float
    centre: Array
    root: Array

    @property
    def df(self) -> float:
        """With these, a normal posterior loses a twentieth of the draws, in any dimension."""
        return 2.0 * len(self.centre) + 4

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self.root).T

    def whitened(self, points: Array) -> Array:
        return np.asarray((points - self.centre) @ self._whitener)

    def drawn(self, count: int, generator: np.random.Generator) -> Array:
        is_wide = generator.random(count) < _WIDE_SHARE
        df = np.where(is_wide, _WIDE_DF, self.df)
        radii = np.where(is_wide, _WIDENING, 1) * np.sqrt(df / generator.chisquare(df))
        steps: Array = generator.standard_normal((count, len(self.centre))) @ self.root.T
        return np.asarray(self.centre + radii[:, None] * steps)

    def log_density(self, points: Array) -> Array:
        """Times its share."""
        size, squares = len(self.centre), np.square(self.whitened(points)).sum(axis=1)
        narrow = log(1 - _WIDE_SHARE) + _student(squares, size, self.df)
        wide = log(_WIDE_SHARE) + _student(squares / _WIDENING**2, size, _WIDE_DF) - size * log(_WIDENING)
        return np.asarray(np.logaddexp(narrow, wide) + log(self.share) - np.linalg.slogdet(self.root)[1])

    def refitted(self, points: Array, weights: Array) -> Self:
        """One step of EM. Of the change in the centre, the widths and the correlations, each keeps only what is more
        than its noise (James and Stein), so that many coordinates that were right already stay so.
        """
        size, steps = len(self.centre), self.whitened(points)
        own = weights * (self.df + size) / (self.df + np.square(steps).sum(axis=1))
        own /= own.sum()
        mean = own @ steps
        steps -= mean
        weighted, squares = steps * own[:, None], np.square(steps)
        change, noisy = weighted.T @ steps - np.eye(size), np.square(weighted)
        noise, is_own = noisy.T @ squares - (own @ own) * np.square(change + np.eye(size)), np.eye(size, dtype=bool)
        of_widths, of_others = (_signal(change[cells], noise[cells]) for cells in (is_own, ~is_own))
        widths = np.sqrt(1 + change.diagonal())
        correlation = np.where(
            is_own, 1, min(of_others, 1 - size * (own @ own) / 2) * change / np.outer(widths, widths)
        )
        root = np.sqrt(1 + of_widths * change.diagonal())[:, None] * np.linalg.cholesky(correlation)
        centre = self.centre + self.root @ (_signal(mean, noisy) * mean)
        return type(self)(float(weights.sum()), centre, self.root @ root)


@dataclass(frozen=True, eq=False)
class Proposal:
    components: tuple[Component, ...]

    @classmethod
    def of(cls, components: list[Component]) -> Self:
        """With shares that add up to 1."""
        total = sum(each.share for each in components)
        return cls(tuple(replace(each, share=each.share / total) for each in components))

    def drawn(self, count: int, generator: np.random.Generator) -> Array:
        counts = generator.multinomial(count, [each.share for each in self.components])
        return np.vstack([each.drawn(own, generator) for each, own in zip(self.components, counts, strict=True)])

    def log_density(self, points: Array) -> Array:
        return np.asarray(np.logaddexp.reduce([each.log_density(points) for each in self.components]))

    def refitted(self, points: Array, shares: Array, *, may_grow: bool) -> "Proposal":
        """To these weighted points, with a further component where they are enough to place one."""
        size, proposal = points.shape[1], self
        affordable = min(
            effective_number(shares) / (_DRAWS_A_PARAMETER * (size + 1) * (size + 2) / 2), _MOST_COMPONENTS
        )
        if may_grow and len(self.components) + 1 <= affordable:
            proposal = self._grown(points, shares)
        for _ in range(1 if len(proposal.components) == 1 else _MIXTURE_STEPS):
            proposal = proposal._stepped(points, shares)
        return proposal

    def _stepped(self, points: Array, shares: Array) -> "Proposal":
        """A component with too few points to be placed stays where it is."""
        owned = shares * softmax([each.log_density(points) for each in self.components], axis=0)
        return self.of(
            [
                each.refitted(points, own)
                if effective_number(own) > points.shape[1] + 2
                else replace(each, share=float(own.sum()))
                for each, own in zip(self.components, owned, strict=True)
                if own.sum() > _LEAST_SHARE
            ]
        )

    def _grown(self, points: Array, shares: Array) -> "Proposal":
        """The largest weights may lie all around, so only those on the side of the very largest count."""
        main, heavy = self.components[0], np.argsort(shares)[-int(_NEW_SHARE * len(shares)) :]
        steps = main.whitened(points[heavy])
        weights = shares[heavy] * (steps @ steps[-1] > 0)
        if effective_number(weights) <= points.shape[1] + 2:
            return self
        return self.of([*self.components, replace(main.refitted(points[heavy], weights), share=_NEW_SHARE)])


def _student(squares: Array, size: int, df: float) -> Array:
    constant = lgamma((df + size) / 2) - lgamma(df / 2) - size * log(df * pi) / 2
    return np.asarray(constant - (df + size) / 2 * np.log1p(squares / df))


def _signal(change: Array, variances: Array) -> float:
    square = float(np.square(change).sum())
    return float(np.clip(1 - variances.sum() / square, 0, 1)) if square else 0.0
