"""What the data leave open about learned scales, by one law for every family.

Along each principal axis, a variance plus the error variance of one coefficient is taken as a multiple of χ², as it is
in a balanced design. That law is given the axis's own effective number and information, after Satterthwaite. It
holds at a variance of 0 too, where a normal approximation says nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtrc, chdtri, ndtr, ndtri

from maxpost.arrays import Array, BoolArray
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.priors.grouped import GroupCovariance, entries_of, symmetric
from maxpost.priors.learned import LearnedTerm
from maxpost.regression.hyper.scoring import Optimum

_TAILS = np.array([0.025, 0.975])
# A scale with no more than this share of its information left by the others is not determined.
_UNDETERMINED = 1e-8
# No law has fewer degrees of freedom than two levels give.
_LEAST_COUNT = 1.0
# Nodes for the posterior of a variance, halvings in search of its mixture's quantile, and draws for a correlation.
_NODES, _HALVINGS, _DRAWS = 200, 30, 2000
# Levels that vary less than their errors would by so small a chance count as varying that little, and no less.
_LEAST_CHANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Doubt:
    """Arrays have an entry for each of the optimum's `logs`, and variances are in units of their estimates.

    Attributes:
        hessian: The curvature of the objective, or what stands in for it.
        is_open: The scales of which the data say nothing.
        spent: What maximum likelihood leaves out of account: how far each effective number would fall if the flat
            coefficients were integrated out too. It is 0 under REML.
        is_wanted: The scales whose law is asked for.
    """

    optimum: Optimum[Any]
    hessian: Array
    is_open: BoolArray
    spent: Array
    is_wanted: BoolArray

    @cached_property
    @np.errstate(all="ignore")
    def _covariances(self) -> Array:
        """Of the change within each term, whose own variances of 0 count as unknown. NaN if it is not determined."""
        optimum, scales = self.optimum, self.optimum.scales
        is_known = np.asarray((optimum.is_zero | self.is_open | scales.is_held)[scales.cells].all(axis=0))
        found = np.full(self.hessian.shape, np.nan)
        for span in (*scales.spans, slice(len(scales.names), len(found))):
            if self.is_wanted[span].any() and not (self.is_open | scales.is_held)[span].any():
                found[span, span] = _among(optimum.trial.information, span, ~is_known)
                if np.isfinite(found[span, span]).all() and not optimum.is_zero[span].any():
                    observed = _among(self.hessian, span, ~is_known)
                    found[span, span] = np.where(np.isnan(observed), found[span, span], observed)
        return found

    @cached_property
    @np.errstate(all="ignore")
    def _axes(self) -> tuple[Array, Array, Array]:
        """Each variance plus the error variance; the degrees of freedom of that; and the factor that makes it
        unbiased. The last is under 1 where the levels vary less than their errors do.
        """
        trial, variances = self.optimum.trial, self._covariances.diagonal()
        totals = np.where(self.optimum.scales.is_variance, np.maximum(variances * trial.df / 2, 1), np.nan)
        counts = 2 * totals**2 / variances
        left = np.maximum(counts - self.spent * totals, np.minimum(counts, _LEAST_COUNT))
        ratios = np.where(self.optimum.is_zero, np.maximum(1 - 2 * trial.gradient / trial.df, 0), 1)
        return totals, np.maximum(left, _LEAST_COUNT), ratios * counts / left

    @cached_property
    def bias(self) -> Array:
        """The change from the estimates to about where REML would be."""
        totals, _, ratios = self._axes
        return np.nan_to_num(totals * np.maximum(ratios - 1, 0))

    @cached_property
    @np.errstate(all="ignore")
    def _stretch(self) -> Array:
        """By how much the errors are larger there."""
        totals, counts, ratios = self._axes
        growth = totals * np.maximum(ratios, 1) * np.sqrt(2 / counts / self._covariances.diagonal())
        return np.asarray(np.sqrt(np.nan_to_num(growth, nan=1)[self.optimum.scales.cells].prod(axis=0)))

    @cached_property
    @np.errstate(all="ignore")
    def covariance(self) -> Array:
        """Of the change, as Satterthwaite's degrees of freedom take it: a variance of 0 counts as known."""
        stretch = self._stretch if self.spent.any() else np.ones(len(self.spent))
        covariance = self.optimum.covariance(self.hessian, self.is_open) * np.outer(stretch, stretch)
        is_freed = self.optimum.is_zero & (self.bias > 0)
        return np.asarray(covariance + np.diag(np.where(is_freed, self._covariances.diagonal() * stretch**2, 0)))

    @property
    def residual_df(self) -> float:
        """Of the estimated dispersion."""
        return float(2 / self._covariances[-1, -1] / self._stretch[-1] ** 2 * (1 + self.bias[-1]) ** 2)

    @cached_property
    @np.errstate(all="ignore")
    def widening(self) -> tuple[Array, Array]:
        """The change at which a new level's normal 95% limits are those of its mixture over the variance's posterior.
        And for each entry, the multiple of the coefficients' slope in it that is their spread under that posterior.

        The prior is Berger and Bernardo's (1992): flat in the sd near 0, and in its logarithm far from it.
        """
        scales, size = self.optimum.scales, len(self.spent)
        change, spreads = np.zeros(size), np.nan_to_num(np.sqrt(self._covariances.diagonal()) * self._stretch)
        own = np.flatnonzero(np.isfinite(self._axes[0][: len(scales.names)]))
        totals, counts, ratios = (each[own, None] for each in self._axes)
        errors, nodes = totals - 1, (np.arange(_NODES) + 0.5) / _NODES
        squares = np.maximum(counts * ratios * totals, errors * chdtri(counts, 1 - _LEAST_CHANCE))
        edge = chdtrc(counts, squares / errors)
        drawn = squares / chdtri(counts, edge + (1 - edge) * nodes**2)
        variances = np.maximum(drawn - errors, 1e-12 * drawn)
        weights = nodes * np.sqrt(drawn / variances)
        weights /= weights.sum(axis=1, keepdims=True)
        lower, upper = variances[:, :1], variances[:, -1:]
        for _ in range(_HALVINGS):
            middle = np.sqrt(lower * upper)
            is_short = np.vecdot(weights, ndtr(ndtri(_TAILS[0]) * np.sqrt(middle / variances)))[:, None] > _TAILS[0]
            lower, upper = np.where(is_short, middle, lower), np.where(is_short, upper, middle)
        change[own] = np.maximum(upper[:, 0] - 1, 0)
        spreads[own] = np.sqrt(np.vecdot(weights, ((variances - 1) * totals / drawn) ** 2))
        return change, spreads

    @cached_property
    def wide_logs(self) -> Array:
        """After that change. The dispersion's doubt is left to Student's t."""
        change, count = self.widening[0], len(self.optimum.scales.names)
        return self.optimum.scales.moved(self.optimum.trial.logs, np.r_[change[:count], self.bias[count:]])

    def rows(self, term: LearnedTerm, span: slice) -> dict[str, Auxiliary]:
        """Each sd and correlation with its error and its limits. One that is at an edge has no error."""
        logs, covariance = self.optimum.trial.logs[span], self._covariances[span, span]
        is_zero, own = (self.optimum.is_zero | self.is_open & (self.optimum.trial.df < 0.5))[span], term.is_variance
        slopes, (totals, counts, _) = term.variances(logs)[1], (each[span][own] for each in self._axes)
        entries = slopes @ (own & ~is_zero)
        stretched = covariance * np.outer(self._stretch[span], self._stretch[span])
        weights = slopes[own][:, own] * totals
        count = (weights @ counts / weights.sum(axis=1))[:, None]
        reach = np.sqrt(np.vecdot(slopes @ stretched, slopes)[own, None] * count / 2)
        ends = (slopes @ (own + self.bias[span]))[own, None] + reach * (count / chdtri(count, _TAILS) - 1)
        estimates, limits = np.sqrt(entries[own]), np.sqrt(np.maximum(ends, 0))
        gradients = slopes[own] / np.where(estimates > 0, 2 * estimates, np.nan)[:, None]
        if isinstance(term, GroupCovariance) and term.order > 1:
            first, second = self.optimum.scales.cells[:, span][:, ~own] - span.start
            sizes = estimates[first] * estimates[second]
            correlations = np.clip(entries[~own] / sizes, -1, 1)
            shares = slopes[own] / entries[own, None]
            turns = slopes[~own] / sizes[:, None] - correlations[:, None] * (shares[first] + shares[second]) / 2
            if (~is_zero[own]).sum() < 2:
                correlations, turns = np.sign(correlations), turns + np.nan
            estimates, gradients = np.r_[estimates, correlations], np.vstack([gradients, turns])
            limits = np.vstack([limits, self._correlation_limits(term, span, stretched)])
        errors = np.sqrt(np.vecdot(gradients @ covariance, gradients))
        is_known = np.isfinite(limits).all(axis=1)
        limits[is_known] = np.c_[np.fmin(limits[:, 0], estimates), np.fmax(limits[:, 1], estimates)][is_known]
        table = np.c_[estimates, errors, limits].tolist()
        return {name: Auxiliary(*row) for name, row in zip(term.names, table, strict=True)}

    def _correlation_limits(self, term: GroupCovariance, span: slice, covariance: Array) -> Array:
        """From fixed draws, in which the logarithm of the covariance plus the errors' is normal, as Fisher's z is."""
        order, logs = term.order, self.optimum.trial.logs[span]
        if not np.isfinite(covariance).all():
            return np.full((len(logs) - order, 2), np.nan)
        first, second = self.optimum.scales.cells[:, span] - span.start
        totals, counts, ratios = (each[span][:order] for each in self._axes)
        # On so many degrees of freedom, the variance of z is not their inverse but that of two fewer.
        covariance = covariance * counts.max() / max(counts.max() - 2, _LEAST_COUNT)
        sizes, errors = np.sqrt(totals * np.maximum(ratios, 1)), np.sqrt(covariance.diagonal())
        # Drawn among the standardised effects, so that the signs of the principal axes change nothing.
        normals, axes = np.random.default_rng(0).standard_normal((_DRAWS // 2, order, order)), term.principal(logs)[1]
        normals = entries_of(axes.T @ normals @ axes) * np.sqrt(2 - term.is_variance)
        values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
        changes = normals @ (vectors * np.sqrt(np.abs(values))) @ vectors.T * errors
        changes = np.vstack([changes, -changes]) / (sizes[first] * sizes[second])
        values, vectors = np.linalg.eigh(symmetric(changes, order))
        values, vectors = np.linalg.eigh(
            (vectors * np.exp(values)[:, None]) @ vectors.mT - np.diag((totals - 1) / sizes**2)
        )
        values[:, -1] = np.abs(values[:, -1])  # a draw with no variance left keeps the axis that would have some first
        roots = (term.root(logs) * sizes) @ (vectors * np.sqrt(np.maximum(values, 0))[:, None])
        roots /= np.linalg.norm(roots, axis=2, keepdims=True)
        correlations = np.clip((roots @ roots.mT)[:, first[order:], second[order:]], -1, 1)
        return np.asarray(np.quantile(correlations, _TAILS, axis=0).T.round(12))


def _among(information: Array, span: slice, is_unknown: BoolArray) -> Array:
    """The covariance of some parameters while these others are unknown too; NaN if that leaves them undetermined."""
    own, others = np.arange(len(information))[span], is_unknown & (information.diagonal() > 0)
    others[own], sizes = False, np.sqrt(np.abs(information.diagonal()))
    unit = np.nan_to_num(information / np.outer(sizes, sizes), posinf=0, neginf=0)
    across = unit[own][:, others]
    left = unit[span, span] - across @ np.linalg.lstsq(unit[others][:, others], across.T, rcond=1e-10)[0]
    if not np.linalg.eigvalsh(left)[0] > _UNDETERMINED:
        return np.full(left.shape, np.nan)
    return np.asarray(np.linalg.inv(left) / np.outer(sizes[own], sizes[own]))
