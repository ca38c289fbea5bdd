"""A regression's posterior in coordinates that have no funnel.

The scales come first. Given those, the quadratic model has a normal law for the coefficients, and their coordinates are
steps measured in that law. A linear normal model needs no such coordinates, and the largest grouping's levels never do.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from maxpost.arrays import Array, IntArray
from maxpost.errors import ConvergenceError, InputError, listed
from maxpost.estimate.posterior.defaults import ranges_of
from maxpost.estimate.posterior.sampler import MOST_COORDINATES, too_many
from maxpost.estimate.posterior.target import LOG_REACH, Priors, Start, Target, far_from
from maxpost.families.adapter import UserFamily
from maxpost.families.joint import JointFamily
from maxpost.families.zeros import without_zeros
from maxpost.priors.terms import LOG_TWO_PI
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.grouping import places_of, runs_of
from maxpost.regression.posterior import stacks
from maxpost.regression.posterior.levels import FINE_NODES, Given, LevelIntegral
from maxpost.regression.posterior.quadratic import QuadraticModel
from maxpost.regression.posterior.rows import log_likelihoods
from maxpost.regression.posterior.scales import DrawnCovariance, DrawnLasso, joined_roots, lasso_precisions
from maxpost.regression.posterior.unknowns import Unknowns
from maxpost.solvers.addition import Addition

_CELLS_AT_ONCE = 2**20
# A learned scale is followed this far in its logarithm, 20,000-fold. The curvatures lose its square in digits.
_SCALE_REACH = 10.0
# Of the diagonal: what is added against rounding, and the pivot that this leaves right to a hundredth.
_JITTER, _LEAST_PIVOT = 1e-14, 1e-12
_SANDWICH = (
    "A posterior takes the model as true, so it makes no allowance for cluster= or a robust covariance, and may be too "
    "narrow. Put the clusters in the model, as in (1 | g), or the uneven spread, with scale=."
)


class Normals(NamedTuple):
    """For each draw, the coefficients' law under the quadratic model: a step, and the logarithm of its root's size."""

    steps: Array
    log_determinants: Array


class RegressionTarget(Target):
    """Attributes:
    runs: The terms of the grouping whose levels are integrated out.
    levels: The places of those, in the shape (effects, levels).
    others: The places of the other coefficients that are free, and no scales.
    """

    def __init__(self, refits: Refits, stated: object, cov_kind: str | None) -> None:
        self.caution = "" if cov_kind in (None, "model") else _SANDWICH
        self.unknowns = unknowns = Unknowns(refits, stated)
        self.problem, self.names, self.latent = unknowns.problem, unknowns.names, len(unknowns.drawn_latent)
        self.runs, self.levels = _largest_grouping(unknowns)
        basis = self.problem.basis
        is_other = np.ones(basis.size, bool) if basis.free is None else basis.free.copy()
        is_other[self.levels] = is_other[[each.place for each in unknowns.shapes]] = False
        self.others, self.n_scales = np.flatnonzero(is_other), len(unknowns.fitted_scales)
        has_lasso = any(isinstance(term, DrawnLasso) for term in unknowns.terms)
        self.is_exact = self.problem.family.is_quadratic and unknowns.stated.is_normal and not has_lasso
        self._ranges = ranges_of([own for own in (unknowns.noise, *(each.prior for each in unknowns.shapes)) if own])

    def reading(self) -> AbstractContextManager[Any]:
        return self.unknowns.refits.watch.reading()

    def priors(self) -> Priors:
        return self.unknowns.priors()

    def remedy(self, label: str) -> str:
        for term in self.unknowns.terms:
            if label in term.names[: len(term.priors)]:
                scale = max(term.fitted[place := term.names.index(label)], term.usual[place])
                law = f"mp.StudentT(3, 0, {float(f'{2 * scale:.1g}'):g})"
                return f"State a prior for it, as in posterior(prior={{{label!r}: {law}}})."
        if label in [each.name for each in self.unknowns.positives]:
            return f"State a prior for it, as in posterior(prior={{{label!r}: mp.LogNormal(0, 1)}})."
        return super().remedy(label)

    def start(self) -> Start:
        return self._start

    @cached_property
    def _start(self) -> Start:
        unknowns, others, count = self.unknowns, self.others[: 0 if self.is_exact else None], self.n_scales
        if len(self.others) + count > MOST_COORDINATES:
            raise too_many(len(self.others) + count)
        labels = [each.name for each in (unknowns.noise, *(each.predictor for each in unknowns.shapes)) if each]
        labels += [name for term in unknowns.terms for name in term.names]
        by_place = {each.place: each.predictor.name for each in unknowns.constants if each.prior}
        labels += [by_place.get(place, unknowns.every_name[place]) for place in others.tolist()]
        factor, mean = self._first_law
        root = solve_triangular(factor, np.eye(len(factor)))[: len(others), : len(others)]
        # Where the fit is not at the mode of the quadratic model, it is the better guess.
        is_elsewhere = unknowns.refits.fitted.integral is not None or not unknowns.refits.penalty.is_convex
        reach = np.where(np.isin(others, list(by_place)), LOG_REACH, np.inf)
        return Start(
            tuple(labels),
            np.append(self._first_scales, -mean[: len(others)] * is_elsewhere),
            np.vstack([np.zeros((count, len(others))), root]),
            np.append(np.full(count, _SCALE_REACH), reach),
            np.append(self._doubtful_scales(), unknowns.stated.improper[others] & ~self._is_held(others)),
        )

    def _doubtful_scales(self) -> Array:
        own = [[not each.is_proper for each in term.priors] + [False] * len(term.names) for term in self.unknowns.terms]
        learned = (each[: len(term.names)] for each, term in zip(own, self.unknowns.terms, strict=True))
        noise = [not self.unknowns.noise.is_proper] if self.unknowns.noise else []
        return np.concatenate([noise, [False] * len(self.unknowns.shapes), *learned]).astype(bool)

    def _is_held(self, places: IntArray) -> Any:
        """By a learned prior, or by a concave log-likelihood, which falls at least linearly from a maximum."""
        learned = self.unknowns.refits.learned
        return np.isin(places, np.flatnonzero(learned)) | self.problem.family.is_convex

    def scouts(self, generator: np.random.Generator) -> Iterator[Array]:
        """A heavy tail in the likelihood or in a prior can make a mode that gives up some rows, or that prior."""
        family, stated, basis = without_zeros(self.problem.family), self.unknowns.stated, self.problem.basis
        has_modes = isinstance(family, JointFamily) and (family.has_modes or isinstance(family, UserFamily))
        if self.unknowns.terms or not (has_modes or stated.is_nonquadratic):
            return
        yield far_from(start := self.start(), generator)
        if stated.is_nonquadratic:
            values, moved = self.unknowns.values, np.flatnonzero(stated.covered)
            places = [np.where(np.arange(len(values)) == place, stated.middle, values) for place in moved]
            places += [np.where(stated.covered, stated.middle, values)]
            flat = self.unknowns.refits.mle()[0]
            places += [np.append(flat, values[len(flat) :])]
            steps = np.array([basis.from_user(each) - self.unknowns.origin for each in places])[:, self.others]
            scouts = start.centre + np.pad(steps, ((0, 0), (self.n_scales, 0)))
            yield from (scouts[:-2], scouts[-2:-1], scouts[-1:])

    def weigh(self, points: Array, generator: np.random.Generator | None) -> tuple[Array, Array]:
        size = len(self.others) + 1
        cells = self.problem.basis.size if self._has_one_factor else size * (size + self.levels.size)
        at_once = max(_CELLS_AT_ONCE // cells, 1)
        pieces = [self._weighed(points[first : first + at_once], generator) for first in range(0, len(points), at_once)]
        logs, draws = (np.concatenate(part) for part in zip(*pieces, strict=True))
        return np.where(np.isfinite(logs), logs, -np.inf), draws

    def _weighed(self, points: Array, generator: np.random.Generator | None) -> tuple[Array, Array]:
        unknowns, size, basis = self.unknowns, len(self.others), self.problem.basis
        scales, logs = self._scales(points[:, : self.n_scales])
        if self.is_exact:
            normals = np.zeros((len(points), size)) if generator is None else generator.normal(size=(len(points), size))
            logs += (np.square(normals).sum(axis=1) + size * LOG_TWO_PI) / 2
        else:
            normals = points[:, self.n_scales :] @ self._first_law[0].T
            logs += np.log(self._first_law[0].diagonal()).sum()
        beta = np.tile(unknowns.origin, (len(points), 1))
        integrated = None if self._has_one_factor else self._integrated(scales)
        steps, sizes = self._steps(scales, normals, integrated)
        beta[:, self.others] += steps
        for own, (place, predictor, _) in zip(scales.T[bool(unknowns.noise) :], unknowns.shapes, strict=False):
            beta[:, place] = predictor.link.of_mean(own)
        logs += sizes + self._integrate(beta, scales, generator, integrated)
        values = basis.to_user(beta)
        for place, predictor, _ in (each for each in unknowns.constants if each not in unknowns.shapes):
            logs += np.log(np.abs(predictor.link.jet(values[:, place], "mean").first))
        return logs + unknowns.log_prior(values, scales, self.runs), unknowns.columns(values, scales)

    def log_posterior(self, columns: Mapping[str, Array], count: int) -> Array:
        unknowns, basis = self.unknowns, self.problem.basis
        missing = [place for place in unknowns.latent.tolist() if unknowns.every_name[place] not in columns]
        if missing and not np.array_equal(missing, np.sort(self.levels, axis=None)):
            raise InputError(
                f"draws lacks {listed([unknowns.every_name[place] for place in missing], 3)}. Only one grouping's "
                "levels are integrated out. Give the others, and a smooth's coefficients, as posterior().draws does."
            )
        values, scales = unknowns.from_columns(dict(columns), count)
        beta = np.array([basis.from_user(each) for each in values]).reshape(values.shape)
        if missing:
            logs = self._integrate(beta, scales, None, nodes=FINE_NODES[len(self.levels) > 1])
        else:
            logs = log_likelihoods(self.problem, beta, unknowns.dispersions(scales)) + unknowns.log_arrangements
        logs += unknowns.log_prior(values, scales, self.runs if missing else ())
        return np.where(np.isfinite(logs), logs, -np.inf)

    def _scales(self, points: Array) -> tuple[Array, Array]:
        """With the logarithm of the Jacobian."""
        first, slopes = self._ranges.values(points[:, : len(self._ranges.lower)])
        found = [
            term.scales(points[:, span]) for term, span in zip(self.unknowns.terms, self.unknowns.spans, strict=True)
        ]
        return np.hstack([first, *(own for own, _ in found)]), sum((own for _, own in found), slopes.sum(axis=1))

    @cached_property
    def _first_scales(self) -> Array:
        own = self.unknowns.fitted_scales[: len(self._ranges.lower)]
        first = self._ranges.points(self._ranges.inside(own, own / 100))
        return np.concatenate([first, *(term.first() for term in self.unknowns.terms)])

    @cached_property
    def _model(self) -> QuadraticModel:
        return QuadraticModel.of(self.problem, self.unknowns.origin, self.others, self.levels)

    @cached_property
    def _has_one_factor(self) -> bool:
        """Whether the coefficients' precision is the same for all the scales, but for the dispersion as a factor."""
        return not self.unknowns.terms and (self.unknowns.noise is None or not self.unknowns.stated.covered.any())

    def _level_roots(self, scales: Array) -> Array:
        if not self.runs:
            return np.zeros((0, 0, len(scales)))
        own = [scales[:, self.unknowns.spans[self.unknowns.terms.index(run)]] for run in self.runs]
        return joined_roots(self.runs, own, len(self.levels) // sum(run.term.order for run in self.runs))

    def _integrated(self, scales: Array) -> tuple[Array, Array]:
        return self._model.integrated(self._level_roots(scales), self.unknowns.dispersions(scales))

    @cached_property
    def _stated_prior(self) -> tuple[Array, Array]:
        """The curvature and the gradient at the fit, of a normal prior that stands in for it."""
        unknowns, basis, information = self.unknowns, self.problem.basis, np.zeros(self.problem.basis.size)
        _, gradient, addition = (stated := unknowns.stated).smooth(unknowns.values)
        information[self.others], distances = (
            self._model.diagonal / unknowns.dispersion,
            unknowns.values - stated.centre,
        )
        kinks, (diagonal, ties) = lasso_precisions(stated.rate, distances, information), addition.positive()
        curvature = basis.curvature(Addition(diagonal + kinks, ties)).only(self.others).to_dense()
        return curvature, basis.pull_back(gradient + kinks * distances)[self.others]

    def _with_priors(self, scales: Array, matrices: Array) -> tuple[Array, Array]:
        """The curvatures and the gradients of the whole objective."""
        unknowns, diagonal = self.unknowns, self._model.diagonal
        curvatures, gradients = (
            matrices[:, :-1, :-1] + self._stated_prior[0],
            matrices[:, -1, :-1] + self._stated_prior[1],
        )
        diagonals = np.einsum("dii->di", curvatures)
        for term, span in zip(unknowns.terms, unknowns.spans, strict=True):
            if term in self.runs:
                continue
            is_free, near = np.isin(term.places, self.others), unknowns.values[term.places]
            own = np.searchsorted(self.others, term.places[is_free])
            information = diagonal[np.minimum(np.searchsorted(self.others, term.places), len(diagonal) - 1)]
            precisions = term.precisions(scales[:, span], near, information / unknowns.dispersion)
            if precisions.ndim == 2:
                diagonals[:, own] += precisions[:, is_free]
                gradients[:, own] += (precisions * near)[:, is_free]
            else:
                curvatures[:, own[:, None], own] += precisions[:, is_free][:, :, is_free]
                gradients[:, own] += (precisions @ near)[:, is_free]
        diagonals += _JITTER * np.maximum(diagonals, diagonal / unknowns.dispersions(scales)[:, None])
        return curvatures, gradients

    @cached_property
    def _first_law(self) -> tuple[Array, Array]:
        """At the first scales: the upper factor of the coefficients' precision, and the step to their mean."""
        scales = self._scales(self._first_scales[None])[0]
        [curvature], [gradient] = self._with_priors(scales, self._integrated(scales)[0])
        if not len(gradient):
            return curvature, gradient
        factor, failure = lapack.dpotrf(curvature)
        pivots = factor.diagonal() ** 2 / np.maximum(
            curvature.diagonal(), self._model.diagonal / self.unknowns.dispersion
        )
        if failure or not pivots.min() > _LEAST_PIVOT:
            name = self.unknowns.every_name[self.others[failure - 1 if failure else pivots.argmin()]]
            raise ConvergenceError(
                f"The posterior is over a million times wider in {name!r} than that coefficient's own column allows, "
                "which is more than its digits can hold. Drop a column that depends on others, or state a firmer prior."
            )
        return factor, -lapack.dpotrs(factor, gradient)[0]

    def _steps(self, scales: Array, normals: Array, integrated: tuple[Array, Array] | None) -> Normals:
        """From the fit to the coefficients that have these normal scores under the quadratic model."""
        if not len(self.others):
            return Normals(normals, np.zeros(len(normals)))
        if integrated is None:
            factor, mean = self._first_law
            first = self.unknowns.dispersions(self._scales(self._first_scales[None])[0])
            widths = np.sqrt(self.unknowns.dispersions(scales) / first)
            steps = mean + widths[:, None] * solve_triangular(factor, normals.T, check_finite=False).T
            return Normals(steps, len(mean) * np.log(widths) - np.log(factor.diagonal()).sum())
        steps, pivots = np.full((2, *normals.shape), np.nan)
        for draw, (curvature, gradient) in enumerate(zip(*self._with_priors(scales, integrated[0]), strict=True)):
            factor, failure = lapack.dpotrf(curvature.T, overwrite_a=True)
            if not failure:
                steps[draw] = lapack.dtrtrs(factor, normals[draw] - lapack.dtrtrs(factor, gradient, trans=1)[0])[0]
                pivots[draw] = factor.diagonal()
        return Normals(steps, -np.log(pivots).sum(axis=1))

    def _integrate(
        self,
        beta: Array,
        scales: Array,
        generator: np.random.Generator | None,
        integrated: tuple[Array, Array] | None = None,
        nodes: int | None = None,
    ) -> Array:
        """The log-likelihood with the levels integrated out. It puts a draw of them into `beta`."""
        unknowns, dispersions = self.unknowns, self.unknowns.dispersions(scales)
        if not self.problem.family.is_quadratic and not self.runs:
            return log_likelihoods(self.problem, beta, dispersions) + unknowns.log_arrangements
        given = self._given(beta, scales) if self.runs else None
        if self.problem.family.is_quadratic:
            logs = self._normal_log_likelihoods(beta, scales, integrated)
            if given is None or generator is None:
                return logs
            noise = generator.normal(size=given.means.shape)
            effects: Array = given.means + stacks.solved(given.factors, noise, transposed=True)
        else:
            assert given is not None
            by_level, effects = self._integral.integrals(given, nodes or self._nodes, generator)
            logs = by_level.sum(axis=1) + unknowns.log_arrangements
        beta[:, self.levels] = np.einsum("abd,bdj->daj", given.roots, effects)
        return logs

    def _given(self, beta: Array, scales: Array) -> Given:
        roots, dispersions = self._level_roots(scales), self.unknowns.dispersions(scales)
        beta[:, self.levels], steps = 0, (beta - self.unknowns.origin)[:, self.others]
        return Given(beta, dispersions, roots, *self._model.levels_given(steps, roots, dispersions))

    def _normal_log_likelihoods(self, beta: Array, scales: Array, integrated: tuple[Array, Array] | None) -> Array:
        steps = np.column_stack([(beta - self.unknowns.origin)[:, self.others], np.ones(len(beta))])
        dispersions = self.unknowns.dispersions(scales)
        logs = self._normal_constant - self.problem.totals.n * np.log(dispersions) / 2
        if not self.runs:
            return np.asarray(logs - np.vecdot(steps @ self._model.within, steps) / dispersions / 2)
        matrices, constants = integrated or self._integrated(scales)
        return np.asarray(logs + constants - np.vecdot((matrices @ steps[..., None])[..., 0], steps) / 2)

    @cached_property
    def _normal_constant(self) -> float:
        """The log-likelihood of residuals of 0 at dispersion 1."""
        [logs] = self.problem.batches.total(
            lambda batch: (batch.responses.count(np.log(batch.responses.dispersions(np.ones(batch.block.n_rows)))),)
        )
        return -float(logs + self.problem.totals.n * LOG_TWO_PI) / 2

    @cached_property
    def _integral(self) -> LevelIntegral:
        return LevelIntegral(self.problem, self.levels)

    @cached_property
    def _nodes(self) -> int:
        scales = self._scales(self._first_scales[None])[0]
        return self._integral.best_nodes(self._given(self.unknowns.origin[None].copy(), scales))


def _largest_grouping(unknowns: Unknowns) -> tuple[tuple[DrawnCovariance, ...], IntArray]:
    """Among those whose levels are independent given all else, as they are not in a Cox model or after an update."""
    problem, layout = unknowns.problem, unknowns.problem.basis.coefficients
    by_name = {each.term.names[0]: each for each in unknowns.terms if isinstance(each, DrawnCovariance)}
    best: tuple[tuple[DrawnCovariance, ...], IntArray] = (), np.zeros((0, 0), np.intp)
    for group in () if problem.family.couples_rows else (*problem.encoder.groups, *problem.encoder.pooled):
        runs = tuple(by_name[run.name] for run in runs_of([group]) if run.name in by_name)
        places = places_of(group, layout).swapaxes(0, 1).reshape(-1, group.n_levels)
        if sum(len(run.places) for run in runs) == places.size > best[1].size:
            best = runs, places
    return best
