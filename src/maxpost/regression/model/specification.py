"""The user's arguments, checked, and their prior laid over the model's coefficients."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray, checked_positive
from maxpost.errors import InputError, listed, unknown
from maxpost.families import (
    FAMILIES,
    Binomial,
    Family,
    Gaussian,
    RowFamily,
    Softmax,
    Tobit,
    UserFamily,
    family_named,
    link_for,
)
from maxpost.families.partial import ConditionalLogistic
from maxpost.families.zeros import HURDLE_REQUIREMENT, invalid_unless_zero, without_zeros
from maxpost.formula.encoder import Encoder, ResponseRule
from maxpost.formula.layout import Layout
from maxpost.priors.assignment import Assignment, assign
from maxpost.priors.forms import Auto, JointNormal, Key, Pooled, Prior, SinglePrior
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.matrices import PenaltyMatrix
from maxpost.priors.penalty import Penalty
from maxpost.priors.roughness import Roughness
from maxpost.priors.terms import Jeffreys, PenaltyTerm
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.further import extended
from maxpost.regression.model.grouping import of_scales, scale_names, with_groups
from maxpost.regression.model.names import class_labels, coefficient_names
from maxpost.tables.chunks import CLUSTERS
from maxpost.tables.containers import is_single

# A list of no more texts than this names columns, and a longer one labels the rows.
_MOST_NAMED_WAYS = 3
# What row options make of the families of these names.
_VARIANTS: tuple[type[RowFamily], ...] = (Tobit, ConditionalLogistic)


class Noise(NamedTuple):
    """`dispersion` is None where it is estimated, or the family has none. `estimated` names those of the family's
    held parameters that are estimated, and `freed` those that have ended as constants among its predictors.
    """

    dispersion: float | None = None
    estimated: tuple[str, ...] = ()
    freed: tuple[str, ...] = ()
    reml: bool = True


@dataclass(frozen=True)
class FamilyChoice:
    """The arguments that describe the likelihood. The response completes them.

    `named` are the coefficients that a prior or a saved model names. A parameter such as df is a constant if it is
    among them, and has no limit.
    """

    family: str | Family | None = None
    link: str | None = None
    dispersion: float | None = None
    theta: float | None = None
    power: float | None = None
    df: float | None = None
    named: Container[object] = ()

    def following(self, prior: Any) -> "FamilyChoice":
        """A regression that is the whole prior lends its family, outside which its coefficients mean nothing."""
        earlier: Any = prior.get("*") if isinstance(prior, Mapping) else prior
        is_earlier = getattr(earlier, "kind", None) == "regression"
        named = [
            *(prior if isinstance(prior, Mapping) else ()),
            *(earlier.names[earlier._shown :] if is_earlier else ()),
        ]
        if self.family is not None or not is_earlier:
            return replace(self, named=named) if named or self.named else self
        family = earlier._predictor.family
        if isinstance(own := without_zeros(family), UserFamily):
            return replace(self, family=own.law)
        power = earlier.power if self.power is None else self.power
        df = family.held.get("df") if self.df is None else self.df
        return replace(self, family=earlier.family, link=self.link or earlier.link, power=power, df=df, named=named)

    def name(self, resolved: RowFamily) -> str:
        return self.family if isinstance(self.family, str) else resolved.name

    def rule(self, has_trials: bool, has_hurdle: bool = False, *, has_strata: bool = False) -> ResponseRule:
        if has_strata and self.family in (None, Binomial.name):
            if has_trials:
                raise InputError(f"trials= does not go with strata=. {ConditionalLogistic.requirement}")
            return response_rule(ConditionalLogistic)
        if has_hurdle and self.family is not None:
            rule = self.rule(has_trials)
            assert rule.invalid is not None
            return replace(rule, invalid=partial(invalid_unless_zero, rule.invalid), requirement=HURDLE_REQUIREMENT)
        if self.family is None:
            return (
                response_rule(Binomial) if has_trials else ResponseRule("infer", _invalid_matrix, Softmax.requirement)
            )
        return response_rule(family_named(self.family))

    def resolved(self, encoder: Encoder, extras: dict[str, Any]) -> tuple[RowFamily, Noise]:
        family, noise = self._of_mean(encoder, extras)
        if encoder.submodels:
            if noise.dispersion is not None:
                option = encoder.submodels[1].option
                raise InputError(f"Beside {option}= the dispersion is estimated with the coefficients. Leave it out.")
            family = extended(family, encoder, noise.estimated)
        for name in noise.estimated:
            if family.shape and name in family.held and (f"log({name})" in self.named or name not in family.limits):
                family = family.freed(name)
        return family, noise._replace(estimated=tuple(name for name in noise.estimated if name in family.held))

    def _of_mean(self, encoder: Encoder, extras: dict[str, Any]) -> tuple[RowFamily, Noise]:
        """The family as it is without further formulas."""
        kind = family_named(self.family or self._inferred(encoder, extras.get("trials") is not None))
        kind = Tobit if kind is Gaussian and encoder.outcome.roles else kind
        is_matched = kind is Binomial if self.family else encoder.outcome.roles == ("strata",)
        kind = ConditionalLogistic if is_matched and "strata" in encoder.outcome.roles else kind
        refuse_row_options(kind if self.family or is_matched else RowFamily, encoder.outcome.roles)
        labels = class_labels(encoder)
        options = {"theta": self.theta, "power": self.power, "df": self.df}
        for name, value in options.items():
            if value is not None:
                owners = " and ".join(each.name for each in FAMILIES.values() if name in each.options)
                _refuse_misplaced(name, value, name in kind.options, f"the {owners} family")
        owners = f"{_families_with('has_dispersion')}, and to lifetimes with a sigma"
        _refuse_misplaced("dispersion", self.dispersion, kind.has_dispersion or "sigma" in kind.options, owners)
        _refuse_misplaced(
            "trials", extras.get("trials"), issubclass(kind, Binomial) and not labels, "a binomial count of successes"
        )
        _refuse_misplaced("offset", extras.get("offset"), not kind.has_classes, "families other than softmax")
        if isinstance(self.family, Family):
            _refuse_misplaced("link", self.link, False, "the built-in families; yours has its links in `parameters`")
            _refuse_misplaced("precision", extras.get("precision"), False, "the built-in families")
            names = coefficient_names(encoder, own := UserFamily.of(self.family))
            if shared := set(names[len(encoder.names) :]) & set(encoder.names):
                raise InputError(f"{min(shared)!r} names both a column and a parameter of {own.name}. Rename either.")
            return own, Noise()
        _refuse_misplaced("precision", extras.get("precision"), kind.has_precision, _families_with("has_precision"))
        link = link_for(kind, self.link)
        dispersion = None if self.dispersion is None else checked_positive("dispersion", self.dispersion)
        if dispersion is not None and "sigma" in kind.options:
            options["sigma"], dispersion = dispersion**0.5, None
        estimated = tuple(name for name in kind.options if name != "sigma" and options[name] is None)
        return kind.stated(link, encoder.response, labels, options), Noise(dispersion, estimated)

    def _inferred(self, encoder: Encoder, has_trials: bool) -> str:
        if encoder.classes is not None:
            return "softmax"
        if encoder.labels is not None:
            return "softmax" if len(encoder.labels) > 2 else "binomial"
        may_be_binomial = self.dispersion is None and self.link in (None, *Binomial.links)
        return "binomial" if has_trials or (encoder.outcome.zero_one and may_be_binomial) else "gaussian"


def response_rule(family: type[RowFamily] | RowFamily) -> ResponseRule:
    return ResponseRule(family.response_kind, family.invalid, family.requirement, family.least, family.couples_rows)


def _invalid_matrix(y: Array, trials: Array | None) -> BoolArray:
    return (Softmax if y.ndim == 2 else RowFamily).invalid(y, trials)


def refuse_row_options(kind: type[RowFamily], roles: Sequence[str]) -> None:
    """A plain `RowFamily` stands for a family that was left out: only strata alone imply one."""
    for role in roles:
        if role not in kind.row_options:
            takers = listed(
                (each.name for each in (*FAMILIES.values(), *_VARIANTS) if role in each.row_options), len(FAMILIES)
            )
            given = "upper=, like an mp.Censored," if role == "upper" else f"{role}="
            if kind is Gaussian and role in Tobit.row_options:
                raise InputError(f"{given} needs a Tobit fit. Fit the first rows with family='gaussian', event=True.")
            if kind is RowFamily:
                raise InputError(f"{given} needs a family. Pass one of {takers} as family=.")
            raise InputError(f"{given} belongs to the families {takers}. Leave it out, or change the family.")


@cache
@cache
def _families_with(feature: str) -> str:
    return f"the families {listed((name for name, each in FAMILIES.items() if getattr(each, feature)), len(FAMILIES))}"


def _refuse_misplaced(name: str, value: object, allowed: bool, owner: str) -> None:
    if value is not None and not allowed:
        raise InputError(f"{name}= belongs to {owner}. Leave it out, or change the family or the response.")


def cluster_roles(cluster: Any) -> dict[str, Any]:
    """One way or two, each a column's name or values. A list of labels is told from one of names by its length."""
    ways, shape = [cluster], getattr(cluster, "shape", ())
    if isinstance(cluster, list | tuple) and 0 < len(cluster) <= _MOST_NAMED_WAYS:
        ways = list(cluster) if all(isinstance(way, str) or not is_single(way) for way in cluster) else ways
    elif tuple(shape[1:]) == (len(CLUSTERS),):
        names = getattr(cluster, "column_names", getattr(cluster, "columns", None))
        ways = [cluster[:, 0], cluster[:, 1]] if names is None else [cluster[name] for name in names]
    if len(ways) > len(CLUSTERS):
        raise InputError(
            f"cluster takes one or two columns; got {len(ways)}. Pass the labels of so few rows as an array."
        )
    return dict(zip(CLUSTERS, ways, strict=False))


def checked_strata(strata: Any) -> Any:
    """A few different texts in a list are names of columns, since as labels they would leave nothing to compare."""
    if not isinstance(strata, list | tuple) or not 0 < len(strata) <= _MOST_NAMED_WAYS:
        return strata
    if not all(isinstance(each, str) for each in strata) or len(set(strata)) < len(strata):
        return strata
    if len(strata) > 1:
        raise InputError(
            "strata= takes one column. Join these into one, as in pandas by "
            f"table['stratum'] = table[{list(strata)!r}].astype(str).agg('/'.join, axis=1)."
        )
    return strata[0]


def covariance_kind(cov: object, cluster: object) -> str | None:
    if cov is not None and (not isinstance(cov, str) or cov not in ("model", "robust", "HC0")):
        raise unknown("cov", cov, ("model", "robust", "HC0"))
    if cluster is not None and cov is None:
        raise InputError("cluster= only changes the covariance, which cov=None skips. Leave out one of them.")
    return "cluster" if cluster is not None else cov


def is_pooled(prior: Prior, inherited: Container[str] = ()) -> Callable[[str], bool]:
    """Whether the term of that name gets a coefficient for every level."""
    by_key: dict[Key, SinglePrior] = prior if isinstance(prior, dict) else {"*": prior}
    by_name = {_bare(key): each for key, each in by_key.items() if isinstance(key, str)}
    by_name |= {_bare(name): None for key in by_key if isinstance(key, tuple) for name in key}

    def has_every_level(term: str) -> bool:
        own = by_name.get(_bare(term), by_name.get("*"))
        is_on_levels = _bare(term) in by_name and isinstance(own, PenaltyMatrix) and not own.ignores_shifts
        return term in inherited or isinstance(own, Auto | Pooled) or is_on_levels

    return has_every_level


def pooled_by_name(prior: Prior, inherited: Iterable[str]) -> dict[str, bool]:
    """The terms that the prior names and pools. Each is True if an earlier fit has shown it to be a category."""
    items = prior.items() if isinstance(prior, dict) else ()
    named = {str(key): isinstance(each, Pooled) for key, each in items if isinstance(each, Auto | Pooled)}
    return named | dict.fromkeys(inherited, True)


def tied_levels(prior: Prior) -> Callable[[str], tuple[str, ...] | None]:
    """The labels of the matrix on the category of that name, which reaches levels without rows; None without one."""
    items = prior.items() if isinstance(prior, dict) else ()
    by_name = {
        _bare(key): each.labels or () for key, each in items if isinstance(key, str) and isinstance(each, PenaltyMatrix)
    }
    return lambda name: by_name.get(_bare(name)) if by_name else None


def respelt(prior: Prior, encoder: Encoder) -> Prior:
    """With a dict's keys as the terms are named: `I(x**2)` is `I(x ** 2)`, `g` is `C(g)`, and `g:x` is `x:g`."""
    if not isinstance(prior, dict):
        return prior
    names = {*encoder.fixed_names, *(term.name for term in encoder.terms + encoder.groups), *scale_names(encoder)}
    spellings = {} if names >= prior.keys() - {"*"} else {_bare(name): name for name in names}

    def spelt(name: str) -> str:
        return name if name in names else spellings.get(_bare(name), name)

    return {spelt(key) if isinstance(key, str) else tuple(map(spelt, key)): each for key, each in prior.items()}


@lru_cache(maxsize=1024)
def _bare(name: str) -> str:
    factors = re.sub(r"[\s`'\"]", "", name).split(":")
    return ":".join(sorted(re.sub(r"^C\((\w+)\)$", r"\1", factor) for factor in factors))


class PriorPlan(NamedTuple):
    """`penalty` holds the stated priors. `family` has a coefficient for every class, where the prior calls for it."""

    family: RowFamily
    penalty: Penalty
    automatic: list[Assignment]
    sum_to_zero: IntArray


def plan_prior(prior: Prior, encoder: Encoder, family: RowFamily) -> PriorPlan:
    if encoder.curves and isinstance(prior, Jeffreys):
        raise InputError(
            "Jeffreys' prior covers all the coefficients together, and a smooth has a prior of its own. "
            "Pass prior='auto', which also keeps every estimate finite."
        )
    if encoder.groups and isinstance(prior, Jeffreys):
        raise InputError(
            "Jeffreys' prior covers all the coefficients together, and a grouping's levels have a prior of their own. "
            "Pass prior='auto' or a law such as mp.Normal(0, 2.5), which also keep every estimate finite."
        )
    if (
        family.has_classes
        and (prior is not None or encoder.curves or encoder.groups)
        and not isinstance(prior, Jeffreys)
    ):
        every_class = family.with_every_class()
        assignments = _assigned(prior, encoder, every_class)
        covered = np.zeros((len(every_class.predictors), encoder.n_columns), bool)
        for _, places, single in assignments:
            covered.flat[places] = not isinstance(single, Jeffreys)
        if covered.any() and (covered == covered[0]).all():
            sum_to_zero = ~covered[0]
            for _, places, single in assignments:
                # The classes' common shift along a flat direction would be held by nothing.
                term = single.prior(np.zeros(len(single.names))) if isinstance(single, LearnedTerm) else single
                if isinstance(term, PenaltyTerm) and term.null_space(len(places)).size:
                    sum_to_zero[places % len(sum_to_zero)] = True
            sum_to_zero[0] |= encoder.intercept and any(isinstance(each.prior, JointNormal) for each in assignments)
            return _planned(every_class, assignments, covered.size, np.flatnonzero(sum_to_zero))
    size, assignments = Coefficients.of(family, encoder.n_columns).size, _assigned(prior, encoder, family)
    if family.has_cuts and any(0 in each.places and not isinstance(each.prior, Jeffreys) for each in assignments):
        example = f"prior={{{family.predictors[1].name!r}: mp.Normal(0, 3)}}"
        raise InputError(f"Ordered classes have cuts in the place of an intercept. Name those, as in {example}.")
    return _planned(family, assignments, size, np.zeros(0, np.intp))


def _assigned(prior: Prior, encoder: Encoder, family: RowFamily) -> list[Assignment]:
    if prior is None and not encoder.curves and not encoder.groups:
        return []
    layout, (prior, on_scales) = Coefficients.of(family, encoder.n_columns), of_scales(prior, encoder)
    stated = [] if prior is None else _stated(prior, encoder, family, layout)
    return [*with_groups(stated, on_scales, encoder, layout), *_of_curves(encoder, layout)]


def _stated(prior: Prior, encoder: Encoder, family: RowFamily, layout: Coefficients) -> list[Assignment]:
    waves = [column for curve in encoder.curves for column in curve.waves]
    groups: list[dict[str, list[int]]] = []
    if isinstance(prior, dict):
        # A bare name is that column or term in every class.
        places = layout.table(np.arange(layout.size), -1)
        if family.has_classes:
            groups.append(dict(zip(encoder.names, places.T.tolist(), strict=True)))
        columns = (
            (term.name, np.setdiff1d(term.columns, waves) if term.smooth else term.columns) for term in encoder.terms
        )
        cells = ((name, places[:, own].ravel()) for name, own in columns)
        groups.append({name: own[own >= 0].tolist() for name, own in cells})
    # A smooth's line has no unit that the user knows, so a law falls on it only by name.
    if not isinstance(prior.get("*") if isinstance(prior, dict) else prior, Auto):
        waves = [column for curve in encoder.curves for column in curve.columns]
    spared = layout.places(
        np.r_[[0] * encoder.intercept + waves, encoder.n_fixed : layout.width].astype(int), constants=True
    )
    classes = (layout.n_predictors if family.has_classes else 1, family.is_shift_invariant)
    if isinstance(prior, dict):
        prior = {key: _on_contrasts(key, single, encoder) for key, single in prior.items()}
    singles = prior.values() if isinstance(prior, dict) else [prior]
    if family.shape or any(isinstance(single, JointNormal) for single in singles):
        return assign(prior, coefficient_names(encoder, family), groups, spared.tolist(), classes)
    # The names of a grouping's levels are slow to make, and only an earlier fit has a use for them.
    return assign(prior, encoder.fixed_names, groups, spared[spared < encoder.n_fixed].tolist(), classes)


def _of_curves(encoder: Encoder, layout: Coefficients) -> Iterator[Assignment]:
    """The classes of a softmax share a curve's strengths."""
    for curve in encoder.curves:
        if len(places := layout.places(curve.waves)):
            roughness = curve.roughness[curve.roughness.any(axis=1)][:, curve.roughness.any(axis=0)]
            names = (curve.name,) if len(roughness) == 1 else (f"{curve.name} along", f"{curve.name} across")
            term = Roughness(names, places, np.tile(roughness, len(places) // len(curve.waves)))
            yield Assignment(curve.name, places, term)


def _on_contrasts(key: Key, prior: SinglePrior, encoder: Encoder) -> SinglePrior:
    """A penalty on the differences among a category's levels is the same with the reference level held at 0."""
    if not isinstance(prior, PenaltyMatrix) or not isinstance(encoder.layout, Layout) or not prior.ignores_shifts:
        return prior
    widths = {term.name: len(term.columns) for term in encoder.terms}
    for place, factor in enumerate(encoder.layout.factors):
        name = encoder.layout.name_of((place,))
        if name == key and factor.width(False) == prior.size == widths.get(name, 0) + 1:
            return prior.without(factor.reference, factor.names(False)[factor.reference])
    return prior


def _planned(family: RowFamily, assignments: list[Assignment], size: int, sum_to_zero: IntArray) -> PriorPlan:
    if any(isinstance(each.prior, Jeffreys) for each in assignments):
        if not family.has_information:
            raise InputError(
                f"Jeffreys' prior needs the expected information, which {family.name} does not give. "
                "Pass prior='auto', or a law such as mp.Normal(0, 2.5)."
            )
        if len(assignments) > 1 or len(assignments[0].places) < size:
            raise InputError("Jeffreys' prior covers all the coefficients together. Pass prior='jeffreys' alone.")
        return PriorPlan(
            family.with_information(), Penalty.flat(size).plus(np.arange(size), Jeffreys()), [], sum_to_zero
        )
    automatic = [each for each in assignments if isinstance(each.prior, Auto | LearnedTerm)]
    stated = (each for each in assignments if not isinstance(each.prior, Auto | LearnedTerm))
    return PriorPlan(family, Penalty.of(stated, size), automatic, sum_to_zero)
