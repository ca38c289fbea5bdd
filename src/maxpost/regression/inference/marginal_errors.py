"""The errors of a fit that maximises a marginal likelihood: from its Hessian over all the parameters, the scales
included, or from the sandwich of its gradient's parts in clusters that hold whole groups.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import stdtrit

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Least
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.families import RowFamily
from maxpost.priors.grouped import GroupCovariance
from maxpost.regression.hyper.integral import Integral
from maxpost.regression.hyper.integrated.panels import levels_in
from maxpost.regression.hyper.scale_errors import LearnedScales
from maxpost.regression.inference.bread import ROUNDING, Allowance, Bread, Sandwich, influences
from maxpost.regression.inference.inverse import Inverse, in_user_terms
from maxpost.regression.inference.scale_allowance import ScaleAllowance
from maxpost.regression.model.batch import Batch, Responses
from maxpost.regression.model.problem import Problem
from maxpost.solvers.roots import Root, semidefinite_root

_TAIL = 0.025
# With more, their degrees of freedom are not worth a pass.
_MANY_CLUSTERS = 1000
_NONE = np.iinfo(np.intp).max


@dataclass(frozen=True, eq=False)
class MarginalInverse(Inverse):
    """Without a direct factor, the levels have no errors."""

    integral: Integral

    @cached_property
    def _parts(self) -> tuple[Root, IntArray | None]:
        root = self.integral.root(self.integral.parameter_root)
        return root, None if self.iterate.factor.is_direct else np.flatnonzero(~self.integral.is_level)


class GroupSandwich(Sandwich):
    """`owners` has, by term, the cluster of each level. It has a factor G/(G − 1)."""

    def __init__(
        self, inverse: MarginalInverse, scales: LearnedScales, owners: list[IntArray], is_stated: bool
    ) -> None:
        self.bread, self._integral, self._scales = Bread(inverse, inverse.iterate.beta), inverse.integral, scales
        self._count = count = 1 + max(int(own.max()) for own in owners)
        self.clusters, model = (count,) * is_stated, inverse.integral.parameter_root
        scores = inverse.integral.cluster_scores(owners, count) @ model
        self._meat = scores.T @ scores * count / (count - 1)
        self.parameter_root = model @ semidefinite_root(self._meat)
        self._df = _carrying_clusters(inverse, owners, count) - 1
        if not is_stated:
            self.note = f"The sandwich takes the {count:,} outermost groups as its clusters."

    @cached_property
    def root(self) -> Root:
        return in_user_terms(self._integral.root(self.parameter_root), self.bread.problem.basis)

    @cached_property
    def band_root(self) -> Root:
        """With what a prior on the coefficients leaves open."""
        model = self._integral.parameter_root
        whole = model @ semidefinite_root(self._meat + model.T @ self._integral.prior_curvature @ model)
        return in_user_terms(self._integral.root(whole), self.bread.problem.basis)

    @cached_property
    def vanishing(self) -> BoolArray:
        return np.asarray(self.bread.relative(self.band_root) < ROUNDING)

    def allowance(self) -> Allowance:
        """The groups' residuals are too small as the scales' estimates are, and have their degrees of freedom."""
        scale, count = self.band_root.sd(), self._count
        df, places = np.full(len(scale), count - 1.0), np.flatnonzero(~self._integral.is_level & (scale > 0))
        growth, own_df = ScaleAllowance(self._scales, self._scales.doubt, self.bread.inverse.iterate).satterthwaite(
            places
        )
        scale[places] *= np.sqrt(np.maximum(growth * (count - 1) / count, 1))
        df[places] = np.maximum(np.fmin(own_df, self._df[places]), 1)
        return Allowance(scale, df)

    def rough_allowance(self, se: Array) -> Allowance:
        return Allowance(se, np.full(len(se), self._count - 1.0))


def _carrying_clusters(inverse: MarginalInverse, owners: list[IntArray], count: int) -> Array:
    """For each coefficient, how many equal clusters would share its variance as evenly as these do."""
    bread, integral, iterate = Bread(Inverse(inverse.iterate), inverse.iterate.beta), inverse.integral, inverse.iterate
    found, places = np.full(len(iterate.beta), float(count)), bread.followed[~integral.is_level[bread.followed]]
    if count > _MANY_CLUSTERS or not len(places) or iterate.addition is None:
        return found
    influence, columns = bread.influence(places), _columns_of(inverse.problem, integral.terms[0])
    shares = inverse.problem.batches.total(partial(_row_shares, iterate.beta, influence, columns, owners[0], count))[0]
    for own, row in zip(shares, influence, strict=True):
        by_level = row * iterate.addition.product(row) * bread.dispersion
        for term, owner in zip(integral.terms, owners, strict=True):
            own += np.bincount(owner, by_level[term.places].reshape(-1, len(owner)).sum(axis=0), count)
    found[places] = shares.sum(axis=1) ** 2 / np.vecdot(shares, shares)
    return found


@np.errstate(all="ignore")
def _row_shares(
    beta: Array, influence: Array, columns: IntArray, owners: IntArray, count: int, batch: Batch
) -> tuple[Array]:
    clusters = Coded(owners[levels_in(batch.responses.rows, columns).codes - 1] + 1, count)
    parts = (np.einsum("ckn,ckn->cn", *pair) for pair in influences(batch, batch.terms(beta).expected, influence))
    return (np.vstack([clusters.rmatvec(batch.responses.weighted(part)) for part in parts]),)


def _columns_of(problem: Problem, term: GroupCovariance) -> IntArray:
    """Of its first effect."""
    layout = problem.basis.coefficients
    return np.unique(layout.spread(np.arange(layout.width))[term.places[: term.n_levels]])


def group_sandwich(inverse: MarginalInverse, scales: LearnedScales, kind: str) -> GroupSandwich | None:
    """Over the stated clusters, or else the levels of the coarsest grouping. None unless every group lies in one."""
    problem = inverse.problem
    columns = [_columns_of(problem, term) for term in inverse.integral.terms]
    outermost = None if kind == "cluster" else min(columns, key=len)
    found = problem.source.blocks().total(partial(_cluster_ranges, problem.family, columns, outermost))
    lowest, highest = [each[0].value for each in found], [-each[1].value for each in found]
    if any((low < high).any() for low, high in zip(lowest, highest, strict=True)):
        return None
    seen = np.unique(lowest[0][lowest[0] < _NONE])
    if len(seen) < 2:
        return None
    owners = [np.minimum(seen.searchsorted(own), len(seen) - 1) for own in lowest]
    return GroupSandwich(inverse, scales, owners, kind == "cluster")


def _cluster_ranges(
    family: RowFamily, columns: list[IntArray], outermost: IntArray | None, rows: Rows
) -> tuple[tuple[Least, Least], ...]:
    """By term and level, the least of its rows' clusters, and minus the greatest. Two ways count as a range."""
    rows, found = Responses.of(rows, family).rows, []
    clusters = levels_in(rows, outermost).codes[:, None] if outermost is not None else rows.cluster
    assert clusters is not None
    first = clusters[:, 0].astype(np.intp)
    for own in columns:
        codes, ends = levels_in(rows, own).codes, np.full((2, len(own) + 1), _NONE)
        np.minimum.at(ends[0], codes, first)
        np.minimum.at(ends[1], codes, -first - (clusters.shape[1] > 1))
        found.append((Least(ends[0, 1:]), Least(ends[1, 1:])))
    return tuple(found)


def constant_errors(integral: Integral, problem: Problem, sandwich: Sandwich | None, df: float) -> dict[str, Auxiliary]:
    """Of a dispersion, theta and the like. The limits are Student's on the scale of the link, and no narrower than the
    model's. One that may be infinite has them on that of its inverse root, which reaches that end.
    """
    found, model = {}, integral.parameter_root
    reported = sandwich.parameter_root if isinstance(sandwich, GroupSandwich) else model
    for place, (name, link, _), value in integral.constants:
        se, model_se = (float(np.linalg.norm(root[place])) for root in (reported, model))
        if not model_se > 0:
            continue
        estimate, slope, _ = link.jet(np.array(value), "mean")
        reach = stdtrit(max(df, 1), _TAIL) * max(se, model_se) * np.array([1, -1])
        limits = link.mean(value + reach)
        if name in problem.family.limits:
            limits = estimate / np.square(np.maximum(1 - reach / 2, 0))
        found[name] = Auxiliary(float(estimate), se * abs(float(slope)), *limits.tolist())
    return found
