"""A law with further zeros beside its own (Lambert 1992), or in their place (Mullahy 1986)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, log_expit, logit, ndtr, ndtri

from maxpost.arrays import Array, BoolArray
from maxpost.families.base import Ends, LinearPredictor, RowFamily, Terms
from maxpost.families.joint import FAR, JointFamily, delegated
from maxpost.families.links import LINKS
from maxpost.families.scalar import logistic_terms

HURDLE_REQUIREMENT = "Beside hurdle= a response is 0, or else above 0 and one that the family can have. Correct it."

# The least share of zeros, or of other rows, from which a descent starts.
_LEAST_START = 0.02
# In logits: how far to each side of the first start the others lie.
_SIDEWAYS = 2.0
# A count with this chance of being above 0 has, given that, the law of its limit to six digits.
_LEAST_TAIL = 1e-7


@dataclass(frozen=True)
class WithZeros(JointFamily):
    """The predictors are the base law's first, the logit of a zero, and then the base law's others.

    The base law's loss at 0 must have all its constants. A row is 0 as a whole, so its `strength`, the precision or
    the trials, bears on the base law alone.
    """

    base: RowFamily
    strength: Array | float = field(default=1.0, compare=False)

    part: ClassVar[str]
    """What the model is called."""

    name, scale, links, least = map(delegated, ("name", "scale", "links", "least"))
    response_kind, requirement = map(delegated, ("response_kind", "requirement"))
    has_trials, has_precision, has_quantiles = map(delegated, ("has_trials", "has_precision", "has_quantiles"))
    held, limits, limit_note, trial_values = map(delegated, ("held", "limits", "limit_note", "trial_values"))
    log_arrangements, has_information = map(delegated, ("log_arrangements", "has_information"))

    @classmethod
    def around(cls, base: RowFamily) -> Self:
        first, *others = base.predictors
        return cls(base.link, (first, LinearPredictor("zero", LINKS["logit"]), *others), base)

    def _with_base(self, base: RowFamily) -> Self:
        """It may have more constants, or fewer."""
        kept, added = self.parameters[: len(base.predictors) + 1], base.predictors[len(self.parameters) - 1 :]
        start = self.start[: len(kept)]
        if start and added:
            values = np.array([each.link.of_mean(np.array(self.held[each.name])) for each in added])
            start += tuple(np.nan_to_num(values, posinf=0).tolist())
        is_informed = self.is_informed and base.has_information
        return replace(self, parameters=kept + added, base=base, start=start, is_informed=is_informed)

    def with_held(self, **values: float) -> Self:
        return self._with_base(self.base.with_held(**values))

    def freed(self, name: str) -> Self:
        return self._with_base(self.base.freed(name))

    def given(self, strength: Array | None, ends: Ends | None = None) -> Self:
        return self if strength is None else replace(self, base=self.base.given(strength), strength=strength)

    @property
    def far_ends(self) -> Mapping[int, float]:
        of_base = self.base.far_ends if isinstance(self.base, JointFamily) else {}
        return {1: -FAR} | {place + 1: end for place, end in of_base.items()}

    def is_discrete(self, y: Array) -> bool | BoolArray:
        return np.asarray(self.base.is_discrete(y) | (y == 0))

    def of_base(self, eta: Array) -> Array:
        """The base law's predictors."""
        return np.delete(eta, 1, axis=0) if self.base.shape else eta[0]

    def base_terms(self, y: Array, eta: Array) -> Terms:
        """With axes for the predictors, also where there is one."""
        loss, slope, _, curvature = self.base.terms(y, self.of_base(eta))
        if not self.base.shape:
            slope, curvature = slope[None], curvature[None, None]
        return Terms(loss, slope, curvature, curvature)

    def _joined(self, base: Terms, loss: Array, slope: Array, curvature: Array, cross: Array | float = 0.0) -> Terms:
        """From the terms in the base law's predictors, a whole row's in the logit, and the curvature between them."""
        count, n_rows = base.slope.shape
        slopes, curvatures = np.empty((count + 1, n_rows)), np.empty((count + 1, count + 1, n_rows))
        others = np.r_[0, 2 : count + 1]
        slopes[others], curvatures[others[:, None], others] = base.slope, base.observed
        curvatures[1, others] = curvatures[others, 1] = cross
        slopes[1], curvatures[1, 1] = slope / self.strength, curvature / self.strength
        return Terms(base.loss + loss / self.strength, slopes, curvatures, curvatures)

    def information(self, eta: Array) -> Array:
        """Above 0, a row's curvature is the base law's plus a part that does not depend on the response."""
        zeros, of_base, own = np.zeros(eta.shape[1]), self.of_base(eta), np.ix_(*[np.r_[0, 2 : len(eta)]] * 2)
        if isinstance(self.base, JointFamily):
            expected = self.base.information(of_base)
        else:
            expected = self.base.terms(zeros, of_base).expected[None, None]
        if has_zeros(self.base):
            at_zero = self.base_terms(zeros, eta)
            expected = expected - np.exp(-self.strength * at_zero.loss) * at_zero.observed
        some, at_zero = _stand_ins(zeros), self._exact_terms(zeros, eta)
        added = self._exact_terms(some, eta).observed
        added[own] -= self.base_terms(some, eta).observed
        surprise = self.strength * at_zero.loss
        information: Array = np.exp(-surprise) * at_zero.observed - np.expm1(-surprise) * added
        information[own] += self._share(eta) * expected
        return information

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("The base law applies the link.")

    def _share(self, eta: Array) -> Array:
        """What the base law's chances above 0 are multiplied by."""
        share: Array = expit(-eta[1])
        return share

    def mean(self, eta: Array) -> Array:
        return self._share(eta) * self.base.mean(self.of_base(eta))

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        share, of_base = self._share(eta), self.of_base(eta)
        return share * (self.base.variance(of_base, dispersion) + (1 - share) * self.base.mean(of_base) ** 2)

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        above = np.where((y > 0) | has_zeros(self.base), self.base.survival(y, self.of_base(eta), dispersion), 1)
        return np.where(y < 0, 1, self._share(eta) * above)

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return 1 - self.survival(y, eta, dispersion)

    def outcome_at(self, score: Array, eta: Array) -> Array:
        is_zero = ndtr(score) <= expit(eta[1])
        own = np.where(is_zero, 0, -ndtri(ndtr(-score) / self._share(eta)))
        return np.where(is_zero, 0, self.base.outcome(own, self.of_base(eta), 1 / self.strength))

    def started(self, y: Array, weights: Array, offset: Array) -> Self:
        """The base law starts from the rows above 0."""
        base, rows = self.base, np.flatnonzero(y)
        if isinstance(base, JointFamily):
            some = (y[rows], weights[rows], offset[rows]) if len(rows) else (_stand_ins(y), weights, offset)
            base = base.started(*some)
        return JointFamily.started(replace(self, base=base), y, weights, offset)

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        zeros = np.clip(np.average(y == 0, weights=weights), _LEAST_START, 1 - _LEAST_START)
        if isinstance(self.base, JointFamily):
            return np.insert(self.base.start, 1, logit(zeros))
        counted = weights * (y > 0) if y.any() else weights
        mean = np.average(_stand_ins(y), weights=counted)
        first = self.link.of_mean(np.asarray(np.minimum(mean, 1 - _LEAST_START) if self.has_trials else mean))
        return np.array([first - np.average(offset, weights=counted), logit(zeros)])

    def sideways(self, y: Array, eta: Array) -> Array:
        if not isinstance(self.base, JointFamily):
            return super().sideways(y, eta)
        return np.insert(self.base.sideways(_stand_ins(y), self.of_base(eta)), 0, 0, axis=1)

    def verify(self, y: Array, eta: Array) -> None:
        if isinstance(self.base, JointFamily) and (rows := (y > 0) | has_zeros(self.base)).any():
            self.base.verify(y[rows], self.of_base(eta)[:, rows])


@dataclass(frozen=True)
class ZeroInflated(WithZeros):
    """The logit is that of a structural zero. Any other row follows the base law, and may be 0 too."""

    part = "zero-inflated"

    invalid = delegated("invalid")

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        loss, slope, _, curvature = self.base_terms(y, eta)
        is_zero = y == 0
        own_loss, own_slope, own_curvature = logistic_terms(is_zero, eta[1])
        # Once a zero is seen, its logit of being structural grows by the base law's surprise at it.
        rows = np.flatnonzero(is_zero)
        surprise = (self.strength * loss)[rows]
        seen = eta[1, rows] + surprise
        follows, doubt = np.ones(len(y)), np.zeros(len(y))
        follows[rows], structural = expit(-seen), expit(seen)
        doubt[rows] = follows[rows] * structural
        loss[rows] = 0
        own_loss[rows] += log_expit(seen)
        own_slope[rows] *= structural * -np.expm1(-surprise)
        cross = -doubt * slope
        curvature = follows * curvature + (self.strength * cross)[:, None] * slope
        base = Terms(loss, follows * slope, curvature, curvature)
        return self._joined(base, own_loss, own_slope, own_curvature - doubt, cross)

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        of_base = log_expit(-eta[1]) + self.base.log_probability(y, self.of_base(eta), dispersion)
        return np.asarray(np.where(y == 0, np.logaddexp(log_expit(eta[1]), of_base), of_base))

    def sideways(self, y: Array, eta: Array) -> Array:
        """The zeros may be explained by either part, and each account can have an optimum of its own."""
        moves = np.zeros((2, len(eta) - 1))
        moves[:, 0] = -_SIDEWAYS, _SIDEWAYS
        return np.vstack([moves, super().sideways(y, eta)])


@dataclass(frozen=True)
class Hurdle(WithZeros):
    """The logit is that of any zero. The other rows follow the base law, given that they are not 0."""

    part = "hurdle"
    requirement = HURDLE_REQUIREMENT

    def invalid(self, y: Array, trials: Array | None) -> BoolArray:  # type: ignore[override]
        return invalid_unless_zero(self.base.invalid, y, trials)

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        is_zero = y == 0
        loss, slope, _, curvature = self.base_terms(_stand_ins(y), eta)
        if has_zeros(self.base):
            at_zero = self.base_terms(np.zeros(len(y)), eta)
            surprise = self.strength * at_zero.loss
            odds = 1 / np.expm1(surprise)
            pull = odds * at_zero.slope
            loss = loss - np.log1p(odds) / self.strength
            curvature = curvature + odds * at_zero.observed - pull[:, None] * (self.strength * (pull + at_zero.slope))
            slope = slope + pull
        loss, slope, curvature = (np.where(is_zero, 0, each) for each in (loss, slope, curvature))
        return self._joined(Terms(loss, slope, curvature, curvature), *logistic_terms(is_zero, eta[1]))

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        of_base = self.base.log_probability(_stand_ins(y), self.of_base(eta), dispersion)
        return np.asarray(
            np.where(y == 0, log_expit(eta[1]), log_expit(-eta[1]) + of_base - np.log(self._above_zero(eta)))
        )

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return super().survival(y, self._lifted(eta), dispersion)

    def outcome_at(self, score: Array, eta: Array) -> Array:
        return super().outcome_at(score, self._lifted(eta))

    def _lifted(self, eta: Array) -> Array:
        """Where a count is all but surely 0, its tail has too few digits. Above 0 its law is the same with a larger
        mean, if theta grows with it.
        """
        if self.link.name != "log" or self.has_trials or not np.all(self.base.is_discrete(np.ones(1))):
            return eta
        lift = np.log(np.maximum(_LEAST_TAIL / self._above_zero(eta), 1))
        return np.asarray(eta + np.outer([1, 0, *(each.name == "theta" for each in self.parameters[2:])], lift))

    def _above_zero(self, eta: Array) -> Array | float:
        """The base law's own chance of that."""
        if not has_zeros(self.base):
            return 1.0
        chance: Array = -np.expm1(-self.strength * self.base.loss(np.zeros(eta.shape[1]), self.of_base(eta)))
        return chance

    def _share(self, eta: Array) -> Array:
        return super()._share(eta) / self._above_zero(eta)


def has_zeros(family: RowFamily) -> bool:
    """Whether the law gives 0 a chance of its own."""
    return bool(np.all(family.is_discrete(np.zeros(1))))


def without_zeros(family: RowFamily) -> RowFamily:
    """The base law, if there is one."""
    return family.base if isinstance(family, WithZeros) else family


def invalid_unless_zero(
    invalid: Callable[[Array, Array | None], BoolArray], y: Array, trials: Array | None
) -> BoolArray:
    return np.asarray((invalid(y, trials) & (y != 0)) | (y < 0))


def _stand_ins(y: Array) -> Array:
    """With a response that the base law can have in the place of each 0."""
    return np.where(y == 0, y.max(initial=0) or 0.5, y)
