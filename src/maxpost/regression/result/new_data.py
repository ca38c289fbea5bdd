"""A fit meets new rows with their responses: it is scored on them, or updated by them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import IntArray
from maxpost.designs.block import Block
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Source
from maxpost.errors import InputError, listed
from maxpost.estimate.base import Estimate
from maxpost.estimate.lazy import known
from maxpost.families import link_for
from maxpost.families.partial import Cox
from maxpost.formula.encoder import Encoder, Learned
from maxpost.formula.layout import Layout
from maxpost.priors.assignment import assign
from maxpost.priors.forms import JointNormal
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.fitted import fit_stated
from maxpost.regression.inference.intervals import Earlier
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.further import placed
from maxpost.regression.model.names import class_labels, coefficient_names, search_non_finite
from maxpost.regression.model.posing import posed, working_on
from maxpost.regression.model.scores import scores
from maxpost.regression.model.specification import Noise, PriorPlan, response_rule
from maxpost.regression.result.assembly import Record, Request, assemble
from maxpost.regression.result.new_levels import fit_with_new_levels, with_new_levels, with_scales_of
from maxpost.regression.result.prediction import Predictor, warn_of_unknowable
from maxpost.regression.result.record import RegressionRecord
from maxpost.regression.result.smooths import updated_rows
from maxpost.regression.sets.bound import sets_of
from maxpost.regression.sets.concordance import concordance
from maxpost.regression.sets.gathering import Gathered
from maxpost.solvers.addition import Matrix
from maxpost.solvers.roots import Root

# Of a standard error: too little to show in an interval.
_SHIFT_SHARE = 1e-3
# A dense prior on so many coefficients costs a fraction of a second.
_FEW_TO_TIE = 1000


def score(fit: RegressionRecord, data: Any, y: Any, extras: dict[str, Any]) -> float:
    if fit._scoring_dispersion() == 0:
        raise InputError("The fit is exact, so it gives other data no probability. State a dispersion, and refit.")
    with rows_to_score(fit, data, y, extras) as source:
        return cross_entropy_on(fit, source, fit._scoring_dispersion())


def learned_rows(fit: RegressionRecord, data: Any, y: Any, extras: dict[str, Any]) -> Learned:
    predictor = fit._predictor
    variances = partial(predictor.unseen_variances, roots=predictor.group_roots)
    takes_new_levels = predictor.averages_levels and bool(predictor.level_variances or predictor.group_roots)
    rule = response_rule(predictor.family)
    return predictor.encoder.rows(data, y, extras, rule, variances if takes_new_levels else None)


@contextmanager
def rows_to_score(fit: RegressionRecord, data: Any, y: Any, extras: dict[str, Any]) -> Iterator[Source]:
    with working_on(learned := learned_rows(fit, data, y, extras)):
        yield Gathered.of(learned.source) if fit._predictor.family.couples_rows else learned.source


def cross_entropy_on(fit: RegressionRecord, source: Source, dispersion: float) -> float:
    """NaN, with a warning, if the fit cannot predict some of the rows."""
    predictor = fit._predictor
    batch = source.blocks().map(partial(Batch.of, family=predictor.family, basis=Basis(predictor.layout)))
    found = scores(batch, np.nan_to_num(fit._values), [dispersion])
    if not found.outcomes:
        raise InputError("No row has any trials or counts, so there is nothing to score.")
    if np.isnan(total := float(found.log_probability[0])) or np.isinf(total):
        search_non_finite(source, predictor.encoder)
        total = -np.inf  # a mean outside the family's range
    warn_of_unknowable(unknowable := _count_unknowable(predictor, source))
    return np.nan if unknowable else -total / found.outcomes


def concordance_on(fit: RegressionRecord, data: Any, y: Any, extras: dict[str, Any]) -> float:
    """Harrell's, of a Cox model or a regression of times, on other rows that are exact or right-censored."""
    family, cox = fit._predictor.family, Cox(link_for(Cox, None))
    rows = Gathered.of(fit._predictor.encoder.rows(data, y, extras, response_rule(family)).source).rows
    eta = np.atleast_2d(Batch.of(rows, family, Basis(fit._predictor.layout)).predictor(np.nan_to_num(fit._values)))[0]
    if rows.other_end is not None and ((rows.other_end != rows.y) & (rows.other_end < np.inf)).any():
        raise InputError(
            "Concordance needs the order of the events, which left or interval censoring hides. Use the "
            "cross-entropy, as in scoring=lambda model, X, y: -model.estimate_.score(X, y)."
        )
    return concordance(sets_of(rows, cox), eta if family.couples_rows else -eta)


def update(fit: Record, data: Any, y: Any, extras: dict[str, Any]) -> Record:
    if fit.dispersion == 0:
        raise InputError("An exact fit leaves no uncertainty to update. State a dispersion, and refit.")
    family, old = fit._predictor.family, fit._predictor.encoder
    posterior, encoder = posterior_of(fit), old.widened(data, y, extras)
    earlier, family = set(old.names), placed(family, encoder)
    kept = np.array([place for place, name in enumerate(encoder.names) if name in earlier], np.intp)
    null_vectors = _with_rows_at(kept, encoder.n_columns, fit._predictor.null_vectors)
    predictor = replace(fit._predictor, encoder=encoder, family=family, null_vectors=null_vectors)
    names, prior = coefficient_names(encoder, family), with_new_levels(posterior, fit._predictor, encoder)
    penalty = Penalty.of(assign(prior, names), len(names))
    learned = encoder.rows(data, y, extras, response_rule(family))
    with working_on(learned):
        if unknowable := _count_unknowable(predictor, learned.source):
            raise InputError(
                f"{unknowable:,} of the new rows bear on {listed(fit.aliased)}, of which the earlier rows said "
                "nothing. Fit all the rows together, or give the first fit a prior."
            )
        problem = posed(learned, PriorPlan(family, penalty, [], kept[list(fit._sum_to_zero)]))
        if fit.aliased:
            basis = replace(problem.basis, aliased=kept[fit._predictor.layout.table(np.isnan(fit._values)).any(axis=0)])
            problem = replace(
                problem, basis=basis, null_vectors=null_vectors, null_tolerances=predictor.null_tolerances
            )
        noise = Noise(fit.dispersion if family.has_dispersion else None)
        integrated = fit_with_new_levels(problem, prior, noise, fit._predictor)
        fitted, chosen = integrated or (fit_stated(problem, penalty, noise, exact=True), None)
        request = Request(fit.family, prior, "model", predictor.has_offset, predictor.level_variances)
        updated = assemble(type(fit), fitted, request, learned, chosen, _earlier(fit, encoder, names))
    constants = {each.name for each in family.predictors}
    held = fit._even_if_changed(
        lambda each: {name: row for name, row in each._auxiliary().items() if name not in constants}
    )
    return replace(
        with_scales_of(updated, fit),
        residual_df=fit.residual_df,
        _outcome_dispersion=known(fit._outcome_dispersion()),
        _auxiliary=known(held),
        _smooths=known(updated_rows(updated, fit)),
    )


def _with_rows_at(places: IntArray, size: int, rows: Matrix) -> Matrix:
    if isinstance(rows, np.ndarray):
        whole = np.zeros((size, rows.shape[1]))
        whole[places] = rows
        return whole
    from scipy.sparse import eye_array

    return (eye_array(size, format="csc")[:, places] @ rows).tocsc()


def _earlier(fit: RegressionRecord, encoder: Encoder, names: tuple[str, ...]) -> Earlier | None:
    """None if the posterior carries the fit's limits forward. Clustered rows would need the new rows' clusters."""
    pivot = fit._with_a_warning_if_changed(lambda each: each._pivot_for("An update"))
    centres, root = pivot.band.centres, pivot.band.root
    if not pivot.overrules:
        return None
    if fit.clusters or centres is None or root is None:
        return Earlier(None, has_band=not fit.clusters and not np.isnan(pivot.band.widening))
    root, width = root.scaled(pivot.band.widening), fit._predictor.encoder.n_columns
    if fit._predictor.family.is_shift_invariant:  # they sum to 0 over the classes, and a prior needs a variance there
        root = _with_shifts(root, width, np.flatnonzero(~root.is_level[:width]), _SHIFT_SHARE)
    joint = JointNormal(fit._every_name(), centres[0], root)
    joint = joint.marginal(np.flatnonzero(np.isfinite(fit._values)).tolist())
    return Earlier(Penalty.of(assign(with_new_levels(joint, fit._predictor, encoder), names), len(names)))


def posterior_of(fit: RegressionRecord) -> JointNormal:
    """Softmax coefficients that sum to 0 get a unit variance along their sum, which no likelihood sees."""
    model = fit if fit._model_covariance is None else replace(fit, _covariance=fit._model_covariance)
    if fit._sum_to_zero:
        root = _with_shifts(model._root("Its use as a prior"), fit._predictor.layout.width, np.array(fit._sum_to_zero))
        model = replace(model, _covariance=known(replace(model._uncertainty("Its use as a prior"), root=root)))
    return Estimate._as_prior(model)


def _with_shifts(root: Root, width: int, columns: IntArray, share: float = 1.0) -> Root:
    """With a shift of all the classes' coefficients of each of these columns, by that share of their error."""
    from scipy.sparse import csr_array, vstack

    shifts = csr_array((share * root.sd()[columns], (columns, np.arange(len(columns)))), (width, len(columns)))
    return root.plus(vstack([shifts] * (root.size // width), format="csr"))


def levels_to_lend(fit: RegressionRecord) -> dict[str, tuple[Any, ...]]:
    """Those that a later fit must keep if this one is its prior: all but the largest category's.

    Integrating one out would tie together all the levels of the largest category that it was seen with.
    """
    layout = fit._predictor.encoder.layout
    if not isinstance(layout, Layout) or len(fit._values) <= _FEW_TO_TIE:
        return {}
    levels = {factor.variable.name: factor.levels for factor in layout.factors if factor.levels}
    return dict(sorted(levels.items(), key=lambda item: len(item[1]))[:-1])


def check_same_meaning(earlier: Encoder, later: Encoder) -> None:
    """Raise if a coefficient would keep its name but change its meaning, so that an earlier fit would mislead."""
    earlier = earlier.spelt_as(later)
    changed = [
        key for key, state in earlier.states.items() if key in later.states and repr(later.states[key]) != repr(state)
    ]
    causes = [f"the transform {str(key)!r} learns other constants from these rows" for key in changed]
    if class_labels(earlier) and class_labels(later) and class_labels(earlier) != class_labels(later):
        causes.append(f"the labels were {listed(class_labels(earlier))}, and are now {listed(class_labels(later))}")
    options, others = ([f"{each.option}=" for each in own.submodels[1:]] for own in (earlier, later))
    if options and options != others:
        causes.append(f"it had {' and '.join(options)}, and this fit has {' and '.join(others) or 'no such formula'}")
    if isinstance(earlier.layout, Layout) and isinstance(later.layout, Layout):
        before = {factor.variable.name: factor for factor in earlier.layout.factors}
        for factor in (later.layout.factors[place] for place in sorted(later.layout.closed)):
            known = before.get(factor.variable.name)
            if (
                known
                and known.levels
                and factor.levels
                and known.levels[known.reference] != factor.levels[factor.reference]
            ):
                causes.append(f"{factor.variable.name!r} has another reference level in these rows")
    smooths = {term.name for term in earlier.terms if term.smooth}
    causes += [f"{term.name} learns its knots from these rows" for term in later.terms if term.name in smooths]
    shapes = {group.name: (group.effects, group.blocks) for group in earlier.groups}
    causes += [
        f"the grouping {group.name!r} has other effects or correlations"
        for group in later.groups
        if shapes.get(group.name, own := (group.effects, group.blocks)) != own
    ]
    pooled = {term.name: term.every_level for term in earlier.terms}
    causes += [
        f"{term.name!r} is pooled in only one of the fits"
        for term in later.terms
        if pooled.get(term.name, term.every_level) != term.every_level
    ]
    if causes:
        raise InputError(
            f"The earlier estimate's coefficients mean something else here: {causes[0]}. "
            "Use earlier.update(table), which keeps the levels and transforms."
        )


def _count_unknowable(predictor: Predictor, source: Source) -> int:
    return source.blocks().total(partial(_block_unknowable, predictor))[0] if predictor.null_tolerances.size else 0


def _block_unknowable(predictor: Predictor, rows: Rows) -> tuple[int]:
    unknowable = predictor.unknowable(Block.gather(rows.design))
    return (int(np.count_nonzero(unknowable if rows.weights is None else unknowable * rows.weights)),)
