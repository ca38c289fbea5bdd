"""A learned term of the prior, with its scales drawn. `scales` has a row for each draw, in the units reported."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import betaln

from maxpost.arrays import Array
from maxpost.estimate.posterior.defaults import PositivePrior, ranges_of
from maxpost.estimate.posterior.target import Ranges
from maxpost.laws import StudentT
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm, ScaledMatrix
from maxpost.priors.roughness import Roughness
from maxpost.priors.terms import LOG_TWO_PI
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.posterior import stacks
from maxpost.solvers.addition import dense

# The default Cauchy law's scale, over the sd at which a term explains about as much as the noise.
_WIDE = 2.5
# Of that sd: a search for the posterior's bulk starts no lower, nor from a partial correlation nearer 1 than this.
_LEAST_FIRST, _MOST_FIRST_CORRELATION = 0.05, 0.9999


class DrawnTerm(ABC):
    """Attributes:
    names: Of the scales: the standard deviations, which have `priors`, and then any correlations.
    fitted: Their estimates.
    usual: The standard deviations at which the term explains about as much as the noise.
    """

    def __init__(self, term: LearnedTerm, logs: Array, information: Array, dispersion: float, is_flat: bool) -> None:
        """`is_flat` says so of the default prior, which is else half of Cauchy's law."""
        self.term, self.places, self._logs = term, term.places, logs
        names = () if term.held is not None else term.names
        self.names = tuple(name if name.startswith(("sd(", "cor(")) else f"sd({name})" for name in names)
        count = int(term.is_variance[: len(names)].sum())
        self.fitted = np.sqrt(term.variances(logs)[0][:count])
        self.usual = np.sqrt(term.variances(term.start(information, dispersion))[0][:count])
        self.priors = [
            PositivePrior(name, term.scale_priors[own], is_stated=term.is_reported)
            if own in term.scale_priors
            else PositivePrior(name, None if is_flat else StudentT(1, 0, float(scale)))
            for name, own, scale in zip(self.names, names, np.maximum(_WIDE * self.usual, self.fitted), strict=False)
        ]

    @property
    def ranges(self) -> Ranges:
        return ranges_of(self.priors)

    def first(self) -> Array:
        """Coordinates from which to look for the posterior's bulk."""
        ranges, sds = ranges_of(self.priors), np.maximum(self.fitted[: len(self.priors)], _LEAST_FIRST * self.usual)
        return ranges.points(ranges.inside(sds, sds / 100))

    def scales(self, points: Array) -> tuple[Array, Array]:
        """At these coordinates, with the logarithm of the Jacobian."""
        scales, slopes = self.ranges.values(points)
        return scales, slopes.sum(axis=1)

    def log_prior(self, scales: Array) -> Array:
        return sum((each.log_density(own) for each, own in zip(self.priors, scales.T, strict=False)), 0 * scales.sum(1))

    @abstractmethod
    def log_density(self, scales: Array, x: Array) -> Array:
        """Of the coefficients `x`."""

    @abstractmethod
    def precisions(self, scales: Array, near: Array, information: Array) -> Array:
        """A matrix for each draw, or its diagonal. It stands in for a law that is not normal, around `near`."""

    def _strengths(self, scales: Array) -> Array:
        """The reciprocal of each variance as the term counts it."""
        return np.asarray(np.exp(-self._logs) * np.square(self.fitted / scales))


class DrawnRidge(DrawnTerm):
    term: Pool | Roughness

    def log_density(self, scales: Array, x: Array) -> Array:
        precisions = self._ridge(scales)
        return np.asarray((np.log(precisions) - LOG_TWO_PI - precisions * x * x).sum(axis=1) / 2)

    def precisions(self, scales: Array, near: Array, information: Array) -> Array:
        return self._ridge(scales)

    def _ridge(self, scales: Array) -> Array:
        return self._strengths(scales) @ (self.term.units[None] if isinstance(self.term, Pool) else self.term.roughness)


class DrawnLasso(DrawnRidge):
    def log_density(self, scales: Array, x: Array) -> Array:
        rates = np.sqrt(2 * self._ridge(scales))
        return np.asarray((np.log(rates / 2) - rates * np.abs(x)).sum(axis=1))

    def precisions(self, scales: Array, near: Array, information: Array) -> Array:
        return lasso_precisions(np.sqrt(2 * self._ridge(scales)), near, information)


class DrawnMatrices(DrawnTerm):
    term: ScaledMatrix

    def log_density(self, scales: Array, x: Array) -> Array:
        logs = np.full(len(x), np.nan)
        for draw, own in enumerate(-np.log(self._strengths(scales))):
            if np.isfinite(own).all():
                prior = self.term.prior(own)
                logs[draw] = prior.log_normaliser(x.shape[1]) - prior.at(x[draw])[0]
        return logs

    def precisions(self, scales: Array, near: Array, information: Array) -> Array:
        return np.tensordot(self._strengths(scales), self._matrices, 1)

    @cached_property
    def _matrices(self) -> Array:
        return np.array([dense(part.tie.matrix) for part in self.term.parts])


class DrawnCovariance(DrawnTerm):
    """All correlation matrices are equally likely. Their coordinates are partial correlations, which are independent
    and may each be anything from −1 to 1 (Lewandowski, Kurowicka and Joe 2009).
    """

    term: GroupCovariance

    def __init__(self, term: LearnedTerm, logs: Array, information: Array, dispersion: float, is_flat: bool) -> None:
        super().__init__(term, logs, information, dispersion, is_flat)
        order, root = self.term.order, self.term.root(logs)
        self._pairs = np.array(list(combinations(range(order if self.names else 0), 2)), np.intp).reshape(-1, 2).T
        self._powers = (order - 2 - self._pairs[0]) / 2
        unit = root / np.linalg.norm(root, axis=1, keepdims=True)
        self.fitted = np.append(self.fitted, (unit @ unit.T)[*self._pairs])

    @property
    def ranges(self) -> Ranges:
        own, ones = ranges_of(self.priors), np.ones(len(self._powers))
        return Ranges(np.append(own.lower, -ones), np.append(own.upper, ones))

    def first(self) -> Array:
        """With a little of the usual variance added, so that a singular fit has partial correlations too."""
        if not self._powers.size:
            return super().first()
        root = np.hstack([self.term.root(self._logs), _LEAST_FIRST * 4 * self.term.axes * self._usual_size])
        lower = np.linalg.cholesky(root @ root.T)
        partial = (lower / np.sqrt(np.square(lower)[:, ::-1].cumsum(axis=1)[:, ::-1])).T[*self._pairs]
        ranges, sds = ranges_of(self.priors), np.linalg.norm(root, axis=1)
        correlations = 2 * np.arctanh(np.clip(partial, -_MOST_FIRST_CORRELATION, _MOST_FIRST_CORRELATION))
        return np.append(ranges.points(ranges.inside(sds, sds / 100)), correlations)

    @property
    def _usual_size(self) -> float:
        return float(self.usual[0] / np.linalg.norm(self.term.axes[0]))

    def scales(self, points: Array) -> tuple[Array, Array]:
        scales, jacobian = super().scales(points)
        if self.term.order <= 2 or not self.names:
            return scales, jacobian
        order, partial = self.term.order, scales[:, self.term.order :].copy()
        lower, left = np.zeros((len(points), order, order)), np.ones((len(points), order))
        for (column, row), own in zip(self._pairs.T, partial.T, strict=True):
            lower[:, row, column] = own * np.sqrt(left[:, row])
            left[:, row] *= 1 - own**2
        lower[:, range(order), range(order)] = np.sqrt(left)
        scales[:, order:] = (lower @ lower.mT)[:, *self._pairs]
        return scales, jacobian + np.log1p(-np.square(partial)) @ self._powers

    def log_prior(self, scales: Array) -> Array:
        shapes = self._powers + 1
        return np.asarray(super().log_prior(scales) - ((2 * shapes - 1) * np.log(2) + betaln(shapes, shapes)).sum())

    def roots(self, scales: Array) -> Array:
        """Lower triangular, of the covariance; shape (effects, effects, draws)."""
        if self.term.held is not None:
            return np.linalg.cholesky(self.term.held)[..., None].repeat(len(scales), axis=-1)
        order = self.term.order
        correlations = np.ones((order, order, len(scales)))
        correlations[*self._pairs[::-1]] = scales[:, order:].T
        return np.asarray(scales.T[:order, None] * stacks.cholesky(correlations))

    def log_density(self, scales: Array, x: Array) -> Array:
        roots, order = self.roots(scales), self.term.order
        whitened = stacks.solved(roots[..., None], x.reshape(len(x), order, -1).swapaxes(0, 1))
        constant = self.term.n_levels * (stacks.log_determinants(roots) + order * LOG_TWO_PI / 2)
        return np.asarray(-np.square(whitened).sum(axis=(0, 2)) / 2 - constant)

    def precisions(self, scales: Array, near: Array, information: Array) -> Array:
        whiteners = stacks.solved(self.roots(scales), np.eye(self.term.order)[..., None])
        inverses = np.einsum("cad,cbd->dab", whiteners, whiteners)
        if self.term.order == 1:
            return np.asarray(inverses[:, 0].repeat(self.term.n_levels, axis=1))
        return np.asarray(np.kron(inverses, np.eye(self.term.n_levels)))


def drawn_term(term: LearnedTerm, logs: Array, information: Array, dispersion: float, *, is_flat: bool) -> DrawnTerm:
    kind: type[DrawnTerm] = DrawnLasso if isinstance(term, Pool) and term.law == "laplace" else DrawnRidge
    if isinstance(term, GroupCovariance | ScaledMatrix):
        kind = DrawnCovariance if isinstance(term, GroupCovariance) else DrawnMatrices
    return kind(term, logs, information, dispersion, is_flat)


def lasso_precisions(rates: Array, near: Array, information: Array) -> Array:
    """Of the normal prior that touches a Laplace prior at a coefficient's typical distance from the kink."""
    return np.where(rates > 0, rates / np.sqrt(near**2 + 1 / (information + rates**2 / 4)), 0)


def joined_roots(terms: Sequence[DrawnCovariance], scales: Sequence[Array], copies: int) -> Array:
    """Of the runs of one grouping together, for each of so many predictors."""
    order = sum(each.term.order for each in terms)
    whole, first = np.zeros((copies * order, copies * order, len(scales[0]))), 0
    for roots in [each.roots(own) for each, own in zip(terms, scales, strict=True)] * copies:
        whole[first : first + len(roots), first : first + len(roots)] = roots
        first += len(roots)
    return whole
