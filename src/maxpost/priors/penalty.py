"""The negative log-prior of a vector of parameters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import InputError
from maxpost.laws import Laplace, Law, Normal
from maxpost.priors.assignment import Assignment
from maxpost.priors.forms import ElasticNet, JointNormal
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.scores import ElasticNetTails, NormalScores
from maxpost.priors.terms import LOG_TWO_PI, Independent, PenaltyTerm, Placed, Quadratic, Ridge
from maxpost.solvers.addition import Addition, Tie


@dataclass(frozen=True, eq=False)
class Penalty:
    """A sum of terms, and what a solver or an inference may ask of it.

    Ridges and lassos, however many, are merged into one term with an entry for each parameter:
    `precision · (x − centre)² / 2 + rate · |x − centre|`. It has all the kinks. The other `terms` are smooth.
    """

    centre: Array
    precision: Array
    rate: Array
    terms: tuple[Placed, ...] = ()

    @classmethod
    def flat(cls, size: int) -> Self:
        return cls(np.zeros(size), np.zeros(size), np.zeros(size))

    @classmethod
    def of(cls, assignments: Iterable[Assignment], size: int) -> Self:
        """The penalty of stated priors. Automatic scales and Jeffreys' prior need a regression's design."""
        flat, terms = cls.flat(size), list[Placed]()
        for _, places, prior in assignments:
            if isinstance(prior, Normal):
                flat.centre[places], flat.precision[places] = prior.mean, _precision(prior.sd)
            elif isinstance(prior, Laplace):
                flat.centre[places], flat.rate[places] = prior.loc, 1 / prior.scale
            elif isinstance(prior, ElasticNet):
                flat.rate[places], flat.precision[places] = prior.l1, prior.l2
            elif isinstance(prior, JointNormal):
                terms.append((places, prior.term()))
            elif isinstance(prior, PenaltyTerm) and not prior.information_power:
                terms.append((places, prior))
            elif isinstance(prior, LearnedTerm):
                raise InputError("Only mp.fit learns a penalty matrix's strength. State it here, as in strength=1.")
            elif isinstance(prior, Law) and not prior.discrete:
                terms.append((places, Independent(prior)))
            elif isinstance(prior, Law):
                raise InputError(f"{prior!r} is a law of counts. A prior must be continuous, like mp.Normal.")
            else:
                raise InputError(
                    "The priors 'auto' and 'jeffreys' belong to mp.fit. State a law here, like mp.Normal(0, 1)."
                )
        return cls(flat.centre, flat.precision, flat.rate, tuple(terms))

    def plus(self, places: IntArray, term: PenaltyTerm | Ridge) -> Self:
        if isinstance(term, Ridge):
            precision = self.precision.copy()
            precision[places] += term.precision
            return replace(self, precision=precision)
        return replace(self, terms=(*self.terms, (places, term)))

    @cached_property
    def is_flat(self) -> bool:
        return not self.terms and not self.covered.any()

    @cached_property
    def covered(self) -> BoolArray:
        """Which parameters are under a prior that is not taken from the likelihood, as Jeffreys' is."""
        covered = (self.precision > 0) | (self.rate > 0)
        for places, term in self.terms:
            covered[places] |= not term.information_power
        return covered

    @cached_property
    def null_spaces(self) -> list[tuple[IntArray, Array]]:
        """For each term that leaves directions flat among its parameters: their places, and the directions."""
        return [(places, null) for places, term in self.terms if (null := term.null_space(len(places))).size]

    @cached_property
    def improper(self) -> BoolArray:
        """Which parameters move along some flat direction, so that only the data can hold them."""
        improper = ~self.covered
        for places, null in self.null_spaces:
            improper[places] |= null.any(axis=1)
        return improper

    @property
    def nullity(self) -> int:
        """How many flat directions there are among the covered parameters."""
        return sum(null.shape[1] for _, null in self.null_spaces)

    @cached_property
    def has_kinks(self) -> bool:
        return bool(self.rate.any())

    @property
    def has_curvature(self) -> bool:
        return bool(self.precision.any()) or any(not term.information_power for _, term in self.terms)

    @cached_property
    def is_nonquadratic(self) -> bool:
        """Whether the curvature depends on the parameters, so that there may be several modes."""
        return any(not term.is_quadratic and not term.information_power for _, term in self.terms)

    @cached_property
    def information_power(self) -> float:
        """The power of the information's determinant that the density has besides. `smooth` leaves it out."""
        return sum(term.information_power for _, term in self.terms)

    @property
    def is_convex(self) -> bool:
        return not self.is_nonquadratic and not self.information_power

    @property
    def is_normal(self) -> bool:
        return self.is_convex and not self.has_kinks

    @cached_property
    def middle(self) -> Array:
        """Where the prior's bulk is; 0 where it is flat."""
        middle = self.centre.copy()
        for places, term in self.terms:
            middle[places] = term.middle(len(places))
        return middle

    @cached_property
    def typical_curvature(self) -> Addition:
        """That of a normal prior of about the same widths and the same ties, leaving out the kinks."""
        return self._summed([term.typical_curvature(len(places)) for places, term in self.terms])

    @property
    def tied(self) -> list[IntArray]:
        """The places of each set of parameters whose priors depend on each other."""
        return [tie.places for tie in self.typical_curvature.ties]

    def laws(self) -> Sequence[tuple[IntArray, Law]]:
        """The parameters that each have a smooth law other than the normal. Its support bounds them."""
        return [(places, law) for places, term in self.terms if (law := _law_of(term))]

    def smooth(self, x: Array) -> tuple[float, Array, Addition]:
        """Value, gradient and curvature, leaving out the kinks."""
        distance = x - self.centre
        gradient = self.precision * distance
        value, curvatures = float(gradient @ distance) / 2, []
        for places, term in self.terms:
            own, slope, curvature = term.at(x[places])
            value += own
            gradient[places] += slope
            curvatures.append(curvature)
        return value, gradient, self._summed(curvatures) if self.is_nonquadratic else self.typical_curvature

    def _summed(self, curvatures: Sequence[Addition]) -> Addition:
        diagonal, ties = self.precision.copy() if curvatures else self.precision, list[Tie]()
        for (places, _), curvature in zip(self.terms, curvatures, strict=True):
            diagonal[places] += curvature.diagonal
            ties += [replace(tie, places=places[tie.places]) for tie in curvature.ties]
        return Addition(diagonal, tuple(ties))

    def check(self, x: Array) -> None:
        for places, term in self.terms:
            term.check(x[places])

    def kinks(self, x: Array) -> float:
        return float(self.rate @ np.abs(x - self.centre))

    def value(self, x: Array) -> float:
        return self.smooth(x)[0] + self.kinks(x)

    def hessian(self, x: Array) -> Array:
        """The whole curvature, as a dense matrix."""
        return self.smooth(x)[2].to_dense()

    def log_density(self, x: Array) -> float:
        """The normalised log-prior, in which a flat prior counts as 1. NaN if there are kinks."""
        if self.has_kinks:
            return np.nan
        constant = float((np.log(self.precision[self.precision > 0]) - LOG_TWO_PI).sum()) / 2
        return constant + sum(term.log_normaliser(len(places)) for places, term in self.terms) - self.value(x)

    def log_marginal(self, place: int, values: Array) -> Array:
        """One parameter's log-density at each of `values`, but for a constant."""
        distance = values - self.centre[place]
        total: Array = -self.precision[place] * distance**2 / 2 - self.rate[place] * np.abs(distance)
        for places, term in self.terms:
            for own in np.flatnonzero(places == place).tolist():
                total += term.log_marginal(len(places), own, values)
        return total

    def drawn(self, generator: np.random.Generator, x: Array) -> Array:
        """One draw from the prior. Along flat directions it stays at `x`."""
        tail, root = np.log(generator.random(len(x))), np.sqrt(self.precision)
        # Each side of an elastic net is a normal law's tail, and far enough out that is exponential.
        start = self.rate / root
        distance = np.where(start < 1e3, (-ndtri_exp(tail + log_ndtr(-start)) - start) / root, -tail / self.rate)
        values = np.where(self.covered, self.centre + generator.choice([-1.0, 1.0], len(x)) * distance, x)
        for places, term in self.terms:
            values[places] = term.drawn(generator, x[places])
        return values

    def anchored(self, place: int, mean: float, sd: float) -> Self:
        """This penalty plus a spring that pulls one parameter to `mean`."""
        return self.plus(np.array([place]), Quadratic.whitened(np.array([[1 / sd]]), np.array([mean])))

    def among(self, kept: BoolArray) -> Self:
        """Flat but on these parameters, which hold each term wholly or not at all."""
        terms = tuple((places, term) for places, term in self.terms if kept[places].all())
        return type(self)(kept * self.centre, kept * self.precision, kept * self.rate, terms)

    def padded(self, count: int) -> Self:
        """With so many more parameters at the end, all flat."""
        centre, precision, rate = (
            np.append(part, np.zeros(count)) for part in (self.centre, self.precision, self.rate)
        )
        return type(self)(centre, precision, rate, self.terms)

    def trimmed(self) -> Self:
        """Without the last parameter, which no term may have."""
        return type(self)(self.centre[:-1], self.precision[:-1], self.rate[:-1], self.terms)

    def without_laws(self) -> Self:
        return replace(self, terms=tuple((places, term) for places, term in self.terms if not _law_of(term)))

    def widened(self, factor: float) -> Self:
        """With a normal prior, `factor` times as wide, in place of each term that is not normal."""
        normal = replace(self, centre=self.middle, precision=self.precision.copy(), terms=())
        for places, term in self.terms:
            if term.is_quadratic:
                normal = normal.plus(places, term)
                continue
            diagonal, ties = term.typical_curvature(len(places))
            normal.precision[places] += diagonal / factor**2
            for tie in ties:
                null = term.null_space(len(places))
                normal = normal.plus(places, Quadratic(tie.scaled(factor**-2), self.middle[places], null=null))
        return normal

    @property
    def has_normal_scores(self) -> bool:
        return all(term.normal_scores() is not None for _, term in self.terms)

    def as_normal_scores(self) -> Self:
        """Half the squared normal score Φ⁻¹(F(x)) of each parameter. For a normal prior, the same penalty."""
        if self.is_normal:
            return self
        terms = [(places, term.normal_scores() or term) for places, term in self.terms]
        if len(kinked := np.flatnonzero(self.rate)):
            tails = ElasticNetTails(self.centre[kinked], self.rate[kinked], self.precision[kinked])
            terms.append((kinked, Independent(NormalScores(tails))))
        precision = np.where(self.rate > 0, 0, self.precision)
        return replace(self, precision=precision, rate=np.zeros_like(self.rate), terms=tuple(terms))


def _law_of(term: PenaltyTerm) -> Law | None:
    return term.density if isinstance(term, Independent) and isinstance(term.density, Law) else None


def _precision(sd: float) -> float:
    if not 1e-150 < sd < 1e150:
        raise InputError(f"A normal prior's sd must lie between 1e-150 and 1e150; got {sd!r}.")
    return sd**-2
