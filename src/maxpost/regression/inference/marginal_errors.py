"""The errors of a fit that maximises a marginal likelihood: from its Hessian over all the parameters, the scales
included, or from the sandwich of its gradient's parts in clusters that hold whole groups.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import stdtrit

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Least
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.families import RowFamily
from maxpost.regression.hyper.integral import Integral
from maxpost.regression.hyper.integrated.panels import levels_in
from maxpost.regression.hyper.scale_errors import LearnedScales
from maxpost.regression.inference.bread import ROUNDING, Allowance, Bread, Sandwich
from maxpost.regression.inference.inverse import Inverse, in_user_terms
from maxpost.regression.model.batch import Responses
from maxpost.regression.model.problem import Problem
from maxpost.solvers.roots import Root, semidefinite_root

_TAIL = 0.025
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
        return self.rough_allowance(self.band_root.sd())

    def rough_allowance(self, se: Array) -> Allowance:
        return Allowance(se, np.full(len(se), self._count - 1.0))


def group_sandwich(inverse: MarginalInverse, scales: LearnedScales, kind: str) -> GroupSandwich | None:
    """Over the stated clusters, or else the levels of the coarsest grouping. None unless every group lies in one."""
    problem, terms = inverse.problem, inverse.integral.terms
    layout = problem.basis.coefficients
    by_place = layout.spread(np.arange(layout.width))
    columns = [np.unique(by_place[term.places[: term.n_levels]]) for term in terms]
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
