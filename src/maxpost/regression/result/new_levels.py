"""The levels that a later fit has and the earlier one never saw: their prior, and how they are integrated out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.errors import InputError, listed, warn
from maxpost.estimate.lazy import known
from maxpost.families import RowFamily
from maxpost.formula.encoder import Encoder, GroupedTerm
from maxpost.priors.assignment import assign
from maxpost.priors.forms import JointNormal
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.fitted import Chosen, Fitted
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.further import placed
from maxpost.regression.model.grouping import Run, places_of, runs_of
from maxpost.regression.model.names import coefficient_names
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise
from maxpost.regression.result.groups import Record
from maxpost.regression.result.prediction import Predictor
from maxpost.regression.result.record import RegressionRecord
from maxpost.solvers.dense import Cholesky

# Of a level's standard error.
_TRACE = 1e-4
# Beside integrated levels, the earlier coefficients have a dense curvature. So many take a few seconds.
_MOST_EARLIER = 1000
# Below this pivot a covariance needs axes of its own, which a part of a grouping's columns cannot have.
_LEAST_PIVOT = 1e-3
# In standard errors.
_HARMFUL_BIAS = 0.5


def with_new_levels(posterior: JointNormal, earlier: Predictor, encoder: Encoder) -> JointNormal:
    """The posterior, and independent of it the pooled prior of each level that the earlier fit never saw."""
    respelt = earlier.encoder.spelt_as(encoder)
    renamed = dict(zip(*(coefficient_names(each, earlier.family) for each in (earlier.encoder, respelt)), strict=True))
    posterior = JointNormal(tuple(renamed[name] for name in posterior.names), posterior.mean, posterior.root)
    seen, variances = set(respelt.names), np.zeros(encoder.n_columns)
    for term in encoder.terms:
        new = [column for column in term.columns if encoder.names[column] not in seen]
        variances[new] = earlier.level_variances.get(term.name, 0)
        if np.isnan(variances[new]).any():
            raise InputError(
                f"The penalty matrix of {term.name!r} has no row for {listed(encoder.names[each] for each in new)}. "
                "Declare every level in the first fit, by C(g, levels=…), or fit all the rows together."
            )
    shared = {group.name for group in respelt.groups}
    groups = [pair for pair in _with_new_ones(earlier, encoder) if pair[0].name in shared and pair[0] in encoder.groups]
    if not variances.any() and not groups:
        return posterior
    family = placed(earlier.family, encoder) if earlier.encoder.submodels else earlier.family
    layout, names = Coefficients.of(family, len(variances)), np.array(coefficient_names(encoder, family), object)
    added = np.flatnonzero(variances := layout.spread(variances))
    posterior = _extended(posterior, names[added], np.sqrt(variances[added]))
    for group, is_new in groups:
        places = places_of(group, layout)[..., is_new].reshape(len(group.effects), -1)
        root = _of_full_rank(replace(earlier, encoder=respelt), group.name, posterior)
        posterior = _with_new_effects(posterior, names[places], root)
    return posterior


def _of_full_rank(earlier: Predictor, name: str, posterior: JointNormal) -> Array:
    """A grouping's root, with a trace of every effect: a prior needs some variance even where a scale is 0."""
    [group] = (each for each in earlier.encoder.groups if each.name == name)
    names = coefficient_names(earlier.encoder, earlier.family)
    first = [posterior.names.index(names[place]) for place in places_of(group, earlier.layout)[:, 0, 0]]
    return np.hstack([earlier.group_roots[name], _TRACE * np.diag(posterior.root.take(np.array(first)).sd())])


def _extended(posterior: JointNormal, names: Any, sd: Array) -> JointNormal:
    if not len(sd):
        return posterior
    return JointNormal(
        (*posterior.names, *names), np.r_[posterior.mean, np.zeros(len(sd))], posterior.root.extended(sd)
    )


def _with_new_effects(posterior: JointNormal, names: Any, root: Array) -> JointNormal:
    """`names` has the shape (effects, levels), and `root` is that of one level's covariance."""
    from scipy.sparse import block_diag, eye_array, kron

    # Upper triangular, like the levels' own part of a posterior's root.
    upper = np.asarray(np.linalg.qr(root[::-1].T, mode="r")).T[::-1, ::-1]
    mixing = block_diag([eye_array(len(posterior.names)), kron(upper, eye_array(names.shape[1]))], format="csr")
    whole = _extended(posterior, names.ravel(), np.ones(names.size))
    return replace(whole, root=whole.root.mapped(mixing))


def fit_with_new_levels(
    problem: Problem, prior: JointNormal, noise: Noise, earlier: Predictor
) -> tuple[Fitted, Chosen] | None:
    """With those levels integrated out, under the earlier scales; None where they stay at their modes."""
    if not (terms := _terms_to_integrate(earlier, problem.encoder, problem.family)):
        return None
    from maxpost.regression.hyper.integrated.fitting import fit_integrated

    names = coefficient_names(problem.encoder, problem.family)
    new = {names[place] for term in terms for place in term.places}
    others = prior.marginal([place for place, name in enumerate(prior.names) if name not in new])
    stated = Penalty.of(assign(others, names), len(names))
    fitted = fit_integrated(problem, stated, terms, noise, None)
    return None if isinstance(fitted, str) else (fitted, Chosen(lambda whole: whole, "", stated.covered))


def _terms_to_integrate(earlier: Predictor, encoder: Encoder, family: RowFamily) -> list[GroupCovariance]:
    """A linear normal model has the same answer without an integral."""
    if family.is_quadratic:
        return []
    layout, terms = Coefficients.of(family, encoder.n_columns), []
    for group, is_new in _with_new_ones(earlier, encoder):
        for run in runs_of([group]):
            root = earlier.group_roots[group.name][run.block]
            if root.any(axis=1).all() and Cholesky(root @ root.T).least_pivot > _LEAST_PIVOT:
                places = places_of(group, layout)[run.block][..., is_new].ravel()
                terms.append(replace(GroupCovariance.of(group.name, run.effects, places), held=root @ root.T))
    return terms if layout.size - sum(len(term.places) for term in terms) <= _MOST_EARLIER else []


def with_scales_of(fit: Record, earlier: RegressionRecord) -> Record:
    """A grouping whose levels the earlier fit's posterior covered keeps that fit's scales."""
    encoder, before = fit._predictor.encoder, earlier._predictor
    pooled = {group.name for group in encoder.pooled} & {group.name for group in before.encoder.pooled}
    shared = {group.name for group in encoder.groups} & {group.name for group in before.encoder.groups}
    learned = {group.name for group in fit._groupings if Run(group, group.blocks[0]).name in fit._auxiliary()}
    if not (roots := {name: root for name, root in before.group_roots.items() if name in (pooled | shared) - learned}):
        return fit
    _warn_of_modes(fit, replace(before, group_roots=roots))
    wide = earlier._even_if_changed(lambda each: each._wide_roots()) or roots
    wide = {**(fit._wide_roots() or fit._predictor.group_roots), **{name: wide[name] for name in roots}}
    predictor = replace(fit._predictor, group_roots={**fit._predictor.group_roots, **roots})
    return replace(fit, _predictor=predictor, _wide_roots=known(wide))


def _warn_of_modes(fit: RegressionRecord, earlier: Predictor) -> None:
    """Taken at their modes, levels move the mean predictor by up to half their mean posterior variance."""
    if fit._method or fit._predictor.family.is_quadratic or fit._covariance is None:
        return
    for group, is_new in _with_new_ones(earlier, fit._predictor.encoder):
        variances = fit._covariance().se[places_of(group, fit._predictor.layout)[0][:, is_new]] ** 2
        error = np.sqrt((np.square(earlier.group_roots[group.name][0]).sum() + variances.mean()) / is_new.sum())
        if group.effects[0] == "Intercept" and variances.mean() / 2 > _HARMFUL_BIAS * error:
            warn(
                f"The {is_new.sum():,} new levels of {group.name!r} are not integrated out here, and their rows say so "
                "little that this may bias the coefficients. Fit all the rows together."
            )


def _with_new_ones(earlier: Predictor, encoder: Encoder) -> Iterator[tuple[GroupedTerm, BoolArray]]:
    """The groupings of both fits that have new levels, and which those are."""
    if not (groups := [each for each in (*encoder.groups, *encoder.pooled) if each.name in earlier.group_roots]):
        return
    seen = set(earlier.encoder.spelt_as(encoder).names)
    for group in groups:
        if (is_new := np.array([encoder.names[column] not in seen for column in group.table[0]])).any():
            yield group, is_new
