"""Whether one regression is a special case of another, and how far their likelihood ratio is from its χ² law."""

from math import inf, isclose, log

import numpy as np

from maxpost.arrays import IntArray
from maxpost.errors import ChangedDataError
from maxpost.estimate.likelihood_ratio import Nesting, normal_inflation
from maxpost.families import UserFamily
from maxpost.families.zeros import without_zeros
from maxpost.formula.encoder import GroupedTerm
from maxpost.regression.inference.spans import spans_within
from maxpost.regression.result.record import RegressionRecord

# By family, the wider one that it is a case of, and with which parameter at which value.
_SPECIAL_CASES = {
    "poisson": ("negative_binomial", "theta", inf),
    "gaussian": ("student_t", "df", inf),
    "exponential": ("weibull", "dispersion", 1.0),
}
# Past this share of the rows' information, the first-order factor says nothing more.
_MOST_CROWDED = 0.7


def has_prior(fit: RegressionRecord) -> bool:
    """Beside the laws of groups and the roughness of smooths, which are part of the model."""
    tested, is_level = fit._tested(), np.zeros(len(fit._values), bool)
    for grouping in fit._groupings:
        is_level[fit._predictor.layout.places(grouping.columns)] = True
    if tested is None:
        return not is_level[fit._named].all()
    return not (tested | is_level)[fit._named].all()


def has_plain_likelihood(fit: RegressionRecord) -> bool:
    """Whether `loglik` is a maximum, of rows that are taken to follow the model."""
    if fit.cov_kind not in ("model", None) or fit._predictor.encoder.curves or has_prior(fit):
        return False
    return not fit._plan().penalty.information_power


def nesting(larger: RegressionRecord, smaller: RegressionRecord) -> Nesting | None:
    own, levels = _bounded_in_family(larger, smaller), _bounded_in_groups(larger, smaller)
    if own is None or levels is None or not _has_columns_of(larger, smaller):
        return None
    df, known = round(larger._counted - smaller._counted), set(smaller.names)
    places = larger._shown_places[[name not in known for name in larger.names[: larger._shown]]]
    places = places[~larger._predictor.layout.spread(_level_columns(larger), False)[places]]
    factor = inflation(larger, places, df, len(larger.names) - _level_columns(larger)[: larger._shown].sum())
    return Nesting(df, own + levels, factor if len(places) and not own + levels else 1.0)


def inflation(fit: RegressionRecord, places: IntArray, size: int, count: int) -> float:
    """Bartlett's factor for holding `size` of `count` coefficients, which lie at `places`."""
    family, factor = fit._predictor.family, 1.0
    if fit._groupings and fit._covariance is not None:
        df, widening = _allowance(fit, places)
        # REML's limits need no widening, but the ratio is of maximum-likelihood fits.
        factor = normal_inflation(size, df, 1 + (size + 1) / df if family.is_quadratic else widening)
    elif np.isfinite(fit.residual_df):
        factor = normal_inflation(size, fit.residual_df, fit.n / fit.residual_df)
    elif (family.has_full_curvature or family.limits) and fit._covariance is not None:
        factor = normal_inflation(size, *_allowance(fit, places))
    return factor / (1 - min((count - size / 2) / _discrete_rows(fit), _MOST_CROWDED))


def _allowance(fit: RegressionRecord, places: IntArray) -> tuple[float, float]:
    """The degrees of freedom of these coefficients' limits, and how much larger a variance those assume."""
    pivot = fit._with_a_warning_if_changed(lambda each: each._pivot_for("A test"))
    ratios = np.square(pivot.scale[places] / fit._uncertainty("A test").se[places])
    if not (is_known := np.isfinite(ratios)).any():
        return inf, 1.0
    share = float((1 / pivot.degrees(fit.residual_df)[places[is_known]]).mean())
    return 1 / share if share else inf, float(ratios[is_known].mean())


def _discrete_rows(fit: RegressionRecord) -> float:
    """How many fair coins the outcomes are worth. Among so many, each coefficient adds one part to the ratio's mean
    (Lawley 1956; Sur, Chen and Candès 2019). Infinite for counts and measurements.
    """
    family = fit._predictor.family
    if fit._set_counts is not None:
        return fit._set_counts.events
    if not (family.has_trials or family.predicts_classes) or family.has_full_curvature:
        return inf
    if not fit._groupings and not isclose(fit.cross_entropy * fit.n, -fit.loglik, rel_tol=1e-6):  # several trials
        return inf
    return max(min(-fit.loglik / log(2), fit.n if family.has_cuts else inf), 1)


def _bounded_in_family(larger: RegressionRecord, smaller: RegressionRecord) -> int | None:
    """How many of the larger's own parameters the smaller holds at a limit; None if its law is no case of that one."""
    (wide, theirs), (narrow, own) = _law(larger), _law(smaller)
    if wide != narrow or any(own.get(name) != value for name, value in theirs.items()):
        return None
    bounded = sum(value == inf for name, value in own.items() if name not in theirs)
    parts, own_parts = (_columns_by_option(fit) for fit in (larger, smaller))
    if not own_parts.keys() <= parts.keys() or "hurdle" in parts.keys() - own_parts.keys():
        return None
    # Where a part is at its limit its slopes mean nothing, and the ratio has no known law.
    if "scale" in parts.keys() - own_parts.keys() and (0 not in parts["scale"] or "theta" in own.keys() - theirs):
        return None
    if "zero" in parts.keys() - own_parts.keys():
        return bounded + 1 if parts["zero"] == (0,) else None
    return bounded


def _law(fit: RegressionRecord) -> tuple[tuple[object, ...], dict[str, float]]:
    """What names its widest family, and the parameters of that which were stated."""
    family, name, stated = fit._predictor.family, fit.family, dict[str, float]()
    if own := [each for each in ("theta", "df", "power") if each in family.held]:
        estimated = fit._even_if_changed(lambda each: each._auxiliary_rows())
        stated = {each: family.held[each] for each in own if each not in estimated}
    if (family.has_dispersion and np.isinf(fit.residual_df)) or "sigma" in family.held:
        stated["dispersion"] = fit.dispersion
    if name in _SPECIAL_CASES:
        name, parameter, stated[parameter] = _SPECIAL_CASES[name]
    base = without_zeros(family)
    return (name, fit.link, family.couples_rows, isinstance(base, UserFamily) and type(base.law)), stated


def _columns_by_option(fit: RegressionRecord) -> dict[str, tuple[int, ...]]:
    encoder = fit._predictor.encoder
    if not encoder.submodels:
        return {"mean": tuple(range(encoder.n_columns))}
    return dict(zip((each.option for each in encoder.submodels), encoder.columns_by_submodel, strict=True))


def _bounded_in_groups(larger: RegressionRecord, smaller: RegressionRecord) -> int | None:
    """How many scales and correlations among the effects that only the larger has; None if it lacks any."""
    theirs, own = ([run for group in fit._groupings for run in _runs(group)] for fit in (larger, smaller))
    if not all(any(key == other and effects <= more for other, more in theirs) for key, effects in own):
        return None
    added = (len(effects.difference(*(fewer for other, fewer in own if other == key))) for key, effects in theirs)
    return sum(count * (count + 1) // 2 for count in added)


def _runs(group: GroupedTerm) -> list[tuple[object, frozenset[str]]]:
    names = frozenset(name.removeprefix("C(").removesuffix(")") for name in group.name.split(":"))
    return [((names, group.n_levels), frozenset(group.effects[block.start : block.stop])) for block in group.blocks]


def _level_columns(fit: RegressionRecord) -> np.ndarray:
    is_level = np.zeros(fit._predictor.layout.width, bool)
    for grouping in fit._groupings:
        is_level[grouping.columns] = True
    return is_level


def _has_columns_of(larger: RegressionRecord, smaller: RegressionRecord) -> bool:
    """By the rows, where both fits hold them in one order; and else by the terms' names."""
    if larger._refittable is not None and smaller._refittable is not None:
        theirs, own = (
            {
                option: np.array(each)[~_level_columns(fit)[list(each)]]
                for option, each in _columns_by_option(fit).items()
            }
            for fit in (larger, smaller)
        )
        try:
            if (found := spans_within(smaller._refittable, own, larger._refittable, theirs)) is not None:
                return found
        except ChangedDataError:
            pass
    (theirs_named, their_roles), (own_named, own_roles) = _by_name(larger), _by_name(smaller)
    return theirs_named is not None and own_named is not None and own_named <= theirs_named and their_roles == own_roles


def _by_name(fit: RegressionRecord) -> tuple[set[object] | None, list[str | None]]:
    """Its terms, and the columns that weigh its rows. The terms are None where names do not tell."""
    encoder, pooled = fit._predictor.encoder, {each.name for each in fit._groupings}
    roles = [encoder.extra_columns.get(role) for role in ("offset", "precision", "trials")]
    if isinstance(layout := encoder.layout, int) or (fit._predictor.has_offset and roles[0] is None):
        return None, roles
    terms: set[object] = {option for option, own in _columns_by_option(fit).items() if encoder.intercept and 0 in own}
    for term in (term.factors for term in layout.coded_terms if layout.name_of(term.factors) not in pooled):
        factors = (layout.factors[place] for place in term)
        terms.add(frozenset((each.variable.predictor, each.variable.name, each.width(False)) for each in factors))
    return terms, roles
