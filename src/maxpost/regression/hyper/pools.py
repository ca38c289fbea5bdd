"""The coefficients that share each automatic scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.formula.further import prefixed
from maxpost.laws import Laplace, Normal
from maxpost.priors.assignment import Assignment
from maxpost.priors.forms import Auto, SinglePrior, pooled
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.penalty import Penalty
from maxpost.priors.terms import Ridge
from maxpost.regression.hyper.standardising import Columns
from maxpost.regression.model.problem import Problem
from maxpost.solvers.addition import Addition

# Of one row, in a logit or a log scale: about that of an even chance.
_UNITLESS_CURVATURE = 0.25


@dataclass(frozen=True, eq=False)
class Pool(LearnedTerm):
    """Independent coefficients, each with the precision `strength · units`, or under a Laplace law the rate
    `strength · √units`. As a learned term it is normal, with the variance 1 / strength.

    Attributes:
        term: A categorical term's name, or None for the numeric columns.
        first: At dispersion 1, the strength at which a search starts: the pool explains a good part of one row's noise.
    """

    term: str | None
    units: Array
    law: str = "normal"
    first: float = 1.0

    def strength_in(self, penalty: Penalty) -> float:
        first, unit = self.places[0], self.units[0]
        return float(penalty.rate[first] / np.sqrt(unit) + penalty.precision[first] / unit)

    def with_strength(self, penalty: Penalty, strength: float) -> Penalty:
        part = "rate" if self.law == "laplace" else "precision"
        values = getattr(penalty, part).copy()
        values[self.places] = strength * (np.sqrt(self.units) if self.law == "laplace" else self.units)
        return replace(penalty, **{part: values})

    def with_variance(self, penalty: Penalty, logs: Array) -> Penalty:
        """For a Laplace law."""
        return self.with_strength(penalty, np.sqrt(2 * np.exp(-logs[0])))

    def laws(self, penalty: Penalty, names: Sequence[str]) -> dict[str, SinglePrior]:
        """As a stated prior: a law for the categorical term, or for each numeric column."""
        strength = self.strength_in(penalty)

        def law(unit: float) -> Normal | Laplace:
            if self.law == "laplace":
                return Laplace(0, float(1 / (strength * np.sqrt(unit))))
            return Normal(0, float(1 / np.sqrt(strength * unit)))

        if self.term:
            return {self.term: pooled(law(self.units[0]))}
        return {names[place]: law(unit) for place, unit in zip(self.places, self.units, strict=True)}

    @property
    def unit(self) -> float:
        is_alike = self.term or (self.units == self.units[0]).all()
        return float(self.units[0] ** -0.5) if is_alike else 1.0

    def start(self, information: Array, dispersion: float) -> Array:
        return np.log([dispersion / self.first])

    def prior(self, logs: Array) -> Ridge:
        return Ridge(np.exp(-logs[0]) * self.units)

    def slopes(self, logs: Array) -> list[Addition]:
        return [Addition(self.prior(logs).precision)]

    def log_determinant(self, logs: Array) -> tuple[float, Array]:
        return float(np.log(self.units).sum() - len(self.units) * logs[0]), np.array([float(len(self.units))])

    def draws(self, logs: Array, normals: Array) -> Array:
        return normals / np.sqrt(self.prior(logs).precision)[:, None]


def first_strengths(problem: Problem) -> Array:
    """For each predictor, that of a category's levels at dispersion 1."""
    # A first dispersion holds the levels' variance too, so they get half. Else a smaller start is the safer.
    return (2 if problem.family.has_dispersion else 4) * _row_curvatures(problem)


def _row_curvatures(problem: Problem) -> Array:
    curvatures = np.full(len(problem.family.predictors), problem.observation_curvature)
    curvatures[1 : len(problem.encoder.submodels)] = _UNITLESS_CURVATURE
    return curvatures


def pools_of(problem: Problem, automatic: Sequence[Assignment], moments: Columns) -> list[Pool]:
    """For each kind of automatic prior: one for each categorical term, and one for each formula's numeric columns."""
    layout, squares, pools = problem.basis.coefficients, moments.squares, []
    column_of = layout.spread(np.arange(layout.width), -1)
    owners = np.zeros(layout.size, np.intp)
    for number, own in enumerate(layout.slices[1 : len(problem.encoder.submodels)], 1):
        owners[own] = number
    curvatures, firsts = _row_curvatures(problem)[owners], first_strengths(problem)[owners]
    for auto in dict.fromkeys(each.prior for each in automatic if isinstance(each.prior, Auto)):
        chosen = np.zeros(layout.size, bool)
        for _, places, prior in automatic:
            chosen[places] = prior == auto
        if chosen[column_of < problem.intercept].any():
            raise InputError("The intercept cannot have an automatic prior. Leave it flat, or state a law for it.")
        for term in (term for term in problem.encoder.terms if term.categorical):
            columns = np.arange(term.columns.start, term.columns.stop)
            places = layout.places(columns)
            if len(places := places[chosen[places]]):
                units = np.full(len(places), squares[columns].sum() or 1)
                pools.append(Pool((f"sd({term.name})",), places, term.name, units, auto.law, firsts[places[0]]))
                chosen[places] = False
        for owner in np.unique(owners[chosen]):
            places, submodels = np.flatnonzero(chosen & (owners == owner)), problem.encoder.submodels
            columns = column_of[places]
            variances, units = moments.variances[columns] * (squares[columns] > 0), moments.rare_units[columns]
            if auto.units == "raw":
                units = np.full(len(places), variances.mean() or 1)
            explained = (float(np.sum(variances / units)) or 1) / (1 if submodels else len(layout.columns))
            name = prefixed(submodels[owner].predictor if submodels else "", "numeric columns")
            pools.append(Pool((f"sd({name})",), places, None, units, auto.law, curvatures[places[0]] * explained))
    return pools
