"""A regression's side of the delta method."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.delta import Derived, Roots
from maxpost.estimate.parameters import Links
from maxpost.regression.inference.combinations import Combinations, lone_coefficients
from maxpost.regression.inference.overlap import joint_df
from maxpost.regression.model.grouping import places_of
from maxpost.regression.result.record import RegressionRecord

if TYPE_CHECKING:
    from maxpost.solvers.addition import Matrix


def combinations_of(fit: RegressionRecord) -> Combinations:
    purpose, layout = "The error of a derived quantity", fit._predictor.layout
    fit._root(purpose)
    is_random = layout.spread(np.isin(np.arange(layout.width), _smooth_columns(fit)), False)
    for grouping in fit._groupings:
        is_random[places_of(grouping, layout)] = True
    pivot = fit._with_a_warning_if_changed(lambda each: each._pivot_for(purpose))
    model = fit._model_covariance().root if fit._model_covariance else None
    forms = fit._even_if_changed(lambda each: each._variance_forms())
    return Combinations(fit._values, fit._uncertainty(purpose), model, pivot, fit.residual_df, is_random, forms)


def delta_roots(fit: RegressionRecord, combinations: Combinations, jacobian: Matrix) -> Roots:
    roots = combinations.roots(jacobian)
    if fit.cov_kind == "model":
        return roots
    clusters = (fit.clusters,) if isinstance(fit.clusters, int) else fit.clusters or ()
    return roots._replace(joint_df=partial(joint_df, fit._refittable, clusters))


def _smooth_columns(fit: RegressionRecord) -> list[int]:
    return [column for curve in fit._predictor.encoder.curves for column in curve.columns]


def derived(fit: RegressionRecord, combinations: Combinations, estimate: Array, jacobian: Matrix) -> Derived:
    """A lone coefficient whose limits follow its prior's shape or its profile keeps them."""
    found, pivot = combinations.derived(estimate, jacobian), combinations.pivot
    if pivot.tilted is None and pivot.pvalues is None:
        return found
    own, factors = lone_coefficients(jacobian)
    if (own < 0).all():
        return found
    offsets = np.where(own >= 0, estimate - factors * fit._values[own], np.nan)

    def limits(level: float) -> Array:
        return np.sort(offsets[:, None] + factors[:, None] * fit._limits(level)[own])

    is_of_zero = np.abs(offsets) <= 1e-12 * np.abs(estimate)
    pvalues = None if pivot.pvalues is None else np.where(is_of_zero, pivot.pvalues[own], np.nan)
    return replace(found, known_limits=limits, known_pvalues=pvalues)


def term_places(fit: RegressionRecord, name: str) -> list[int]:
    """Those of a term's coefficients that have an estimate. Of a plain matrix under softmax, a column is a term."""
    encoder = fit._predictor.encoder
    columns = [column for term in encoder.terms if term.name == name and not term.smooth for column in term.columns]
    columns = columns or [column for column, each in enumerate(encoder.fixed_names) if each == name]
    places = np.intersect1d(fit._predictor.layout.places(columns), fit._named)
    return list((places[~np.isnan(fit._values[places])] if np.isfinite(fit._values[places]).any() else places).tolist())


def parameter_links(fit: RegressionRecord) -> Links:
    predictors, size = fit._predictor.family.predictors, len(fit._values)
    own = range(fit._shown - len(fit.names), 0)
    return {predictors[place].name: (size + place, predictors[place].link.mean) for place in own}
