"""What a family provides. It sees responses and linear predictors; weights and priors live elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from maxpost.arrays import Array, BoolArray
from maxpost.families.links import LINKS, Link, Scale

DIFFERENCE_STEP = 1e-3
"""A five-point difference over this step errs by about 1e-12, from its truncation and its rounding alike."""

# Beyond this normal score a probability is 1 to the last digit.
_LARGEST_SCORE, _SCORE_ERROR = 8.0, 1e-11


def slope_at_zero(function: Callable[[Array], Array], step: Array) -> Array:
    """By a five-point difference."""
    near, far = (function(size * step) - function(-size * step) for size in (1, 2))
    return (8 * near - far) / (12 * step)


class LinearPredictor(NamedTuple):
    """One parameter of a row's law, on the scale of its link.

    `columns` are the design's columns on which it depends: None for all, and none for a constant.
    """

    name: str
    link: Link
    columns: tuple[int, ...] | None = None


def constant(name: str, link: str = "log") -> LinearPredictor:
    """A parameter that is the same in every row."""
    return LinearPredictor(name, LINKS[link], ())


class Ends(NamedTuple):
    """What is known of responses that are censored, or were seen only above their `entry`. It is as `Rows` has it."""

    y: Array
    other_end: Array | None
    entry: Array | None


class Terms(NamedTuple):
    """Each row's loss at dispersion 1, its slopes in the predictors, and two versions of its curvature.

    The loss is the negative log-likelihood, less whatever does not depend on the predictors. A curvature is a number,
    a diagonal less an outer product, or a full matrix; the family's `hessian_product` and `pair` read it.
    """

    loss: Array
    slope: Array
    expected: Array
    observed: Array


@dataclass(frozen=True)
class RowFamily(ABC):
    """A response's law, row by row. These defaults are for one predictor, the mean's: a subclass writes its loss
    once, on the `scale` that suits it.

    Arrays have rows on their last axis. Call the methods under `np.errstate`: a predictor outside the
    family's range gives NaN.
    """

    link: Link

    name: ClassVar[str]
    scale: ClassVar[Scale]
    links: ClassVar[tuple[str, ...]]
    """The default comes first."""
    convex_links: ClassVar[tuple[str, ...]]
    """Those under which the loss is convex and finite for every predictor."""
    response_kind: ClassVar[Literal["number", "binary", "labels", "ordered"]] = "number"
    requirement: ClassVar[str] = ""
    options: ClassVar[tuple[str, ...]] = ()
    """The arguments of `fit` that state its held parameters. Each is estimated where it is left out."""
    row_options: ClassVar[tuple[str, ...]] = ()
    """Which of `event`, `upper`, `entry` and `strata` it takes."""
    least: ClassVar[float] = -np.inf
    """The lower end of a censored response that is as good as an open one."""
    has_dispersion: ClassVar[bool] = False
    has_likelihood: ClassVar[bool] = True
    """Without one, `log_probability` is that of the law at dispersion 1, and only scores the means."""
    has_information: ClassVar[bool] = True
    """Whether it can give the expected information, as Jeffreys' prior needs."""
    has_trials: ClassVar[bool] = False
    has_precision: ClassVar[bool] = True
    """Whether a row may have a `precision`, which divides its variance."""
    has_whole_loss: ClassVar[bool] = False
    """Whether the loss of a row without trials or a precision has all its constants."""
    has_classes: ClassVar[bool] = False
    """Whether the response and its mean are the shares of several classes, each with a predictor."""
    has_cuts: ClassVar[bool] = False
    """Whether the response is an ordered class. Its constants are then cuts, which do the intercept's work."""
    couples_rows: ClassVar[bool] = False
    """Whether it compares rows within sets, and so has no intercept, and no loss for a row alone."""
    has_full_curvature: ClassVar[bool] = False
    """Whether a row's curvature is any symmetric matrix, which has no root."""
    canonical_scale: ClassVar[bool] = False
    limits: ClassVar[Mapping[str, float]] = {}
    """For a held parameter that may be best at an end of its range, that end. The law is then a simpler one."""
    limit_note: ClassVar[str] = ""
    """What to say of a fit that ends at such a limit."""

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> "RowFamily":
        """From the user's arguments, which it checks, and the labels that the response has."""
        return cls(link)

    @cached_property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        """An offset is added to the first. Constants come last."""
        return (LinearPredictor("mean", self.link),)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row's predictors."""
        return ()

    @property
    def held(self) -> Mapping[str, float]:
        """The law's parameters that are no predictors, but stay as they are."""
        return {}

    def is_at_limit(self, name: str) -> bool:
        return name in self.limits and self.held.get(name) == self.limits[name]

    @property
    def variance_power(self) -> float:
        """Of a family with a dispersion: its variance is that times the mean to this power."""
        return 0.0

    @property
    def held_spread(self) -> float:
        """What the held parameters add to the variance, over the squared mean."""
        return 0.0

    @property
    def has_quantiles(self) -> bool:
        return self.has_likelihood and not self.predicts_classes

    @property
    def predicts_classes(self) -> bool:
        """Whether its mean is a probability for each class."""
        return self.has_classes or self.has_cuts

    def with_held(self, **values: float) -> "RowFamily":
        """The same law at other values of those parameters."""
        return replace(self, **values)  # type: ignore[arg-type]

    def with_every_class(self) -> "RowFamily":
        """With a predictor for each class, and none as the reference."""
        return self

    def with_information(self) -> "RowFamily":
        """With the expected information as `Terms.expected`, also where that is otherwise the observed."""
        return self

    def freed(self, name: str) -> "RowFamily":
        """The same law with that held parameter as its last predictor, a constant."""
        raise NotImplementedError

    def trial_values(self, name: str, mean: Array) -> Array:
        """Where to look for a held parameter, given the mean response. They run towards its limit, and the last is
        all but there.
        """
        raise NotImplementedError

    def given(self, strength: Array | None, ends: Ends | None = None) -> Self:
        """For the rows of one block, where the loss needs more of each than its response."""
        return self

    @property
    def is_canonical(self) -> bool:
        """Whether the observed curvature is the expected one."""
        return self.canonical_scale and self.link.is_direct(self.scale)

    @property
    def is_shift_invariant(self) -> bool:
        """Whether adding the same to all of a row's predictors changes nothing."""
        return False

    @property
    def is_quadratic(self) -> bool:
        return self.scale == "mean" and self.is_canonical

    @property
    def is_convex(self) -> bool:
        return self.is_convex_in_mean

    @property
    def is_convex_in_mean(self) -> bool:
        """Whether it is convex while any other parameters are held."""
        return self.link.name in self.convex_links

    @property
    def has_edge(self) -> bool:
        """Whether some values of the first predictor give no mean, or one outside the family's range."""
        is_wider = self.link.scale != self.scale and self.link.scale != "logit" and self.scale != "mean"
        return is_wider or self.link.name == "inverse"

    @property
    def can_escape(self) -> bool:
        """Whether some response is fitted best by an infinite predictor."""
        return self.link.to_zero != 0

    def coded(self, y: Array) -> Array:
        """A column of responses, as `terms` takes it."""
        return y.astype(float, copy=False)

    def total(self, y: Array, weights: Array | None) -> Array:
        """The weighted sum of the responses, in the shape of one row's mean."""
        return np.asarray(np.add.reduce(y, -1) if weights is None else np.dot(y, weights))

    def terms(self, y: Array, eta: Array) -> Terms:
        if self.link.is_direct(self.scale):
            return self._terms_on_scale(y, eta)
        value, first, second = self.link.jet(eta, self.scale)
        loss, slope, expected, observed = self._terms_on_scale(y, value)
        stretch = first**2
        return Terms(loss, slope * first, expected * stretch, observed * stretch + slope * second)

    def loss(self, y: Array, eta: Array) -> Array:
        return self.terms(y, eta).loss

    def mean(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def predictor(self, mean: Array) -> Array:
        """The predictor that gives this mean; not finite if none does."""
        return self.link.of_mean(mean)

    def typical_curvature(self, mean: Array) -> float:
        """In the first predictor, of a row at the mean response."""
        return float(self.pair(self.terms(mean, self.predictor(mean)).expected, 0, 0)[0])

    def hessian_product(self, curvature: Array, change: Array) -> Array:
        """How each row's slope changes with its predictor."""
        return curvature * change

    def pair(self, curvature: Array, first: int, second: int) -> Array:
        """Each row's curvature between two of its predictors."""
        return curvature

    def own_curvatures(self, curvature: Array) -> Array:
        """Each row's curvature in each of its predictors, in the shape of the predictors."""
        return curvature

    def diagonal_and_outer(self, curvature: Array) -> tuple[Array, Array]:
        """a and u, of shape (predictors, rows), such that each row's curvature is diag(a) − uuᵀ."""
        return curvature[None], np.zeros((1, len(curvature)))

    def leverage(self, curvature: Array, variances: Array) -> Array:
        """The share of its own fit that each row supplies, if the others leave its predictors these variances."""
        return curvature * variances / (1 + curvature * variances)

    def information_slope(self, eta: Array, variances: Array) -> Array:
        """The slope of tr(expected curvature · variances), with `variances` of shape (predictors, predictors, rows)."""
        value, first, second = self.link.jet(eta, self.scale)
        expected = self._terms_on_scale(np.ones_like(eta), value).expected
        slope: Array = variances[0, 0] * expected * first * (self._log_information_slope(value) * first**2 + 2 * second)
        return slope

    def curvature_slope(self, y: Array, eta: Array, variances: Array) -> Array:
        """The same for the observed curvature: the loss's third derivatives, summed against `variances`."""
        if self.is_canonical:
            return self.information_slope(eta, variances)

        def product(axis: int, move: Array) -> Array:
            moved = np.array(eta, ndmin=2)
            moved[axis] += move
            observed = self.terms(y, moved.reshape(eta.shape)).observed
            return self.hessian_product(observed, variances[axis].reshape(eta.shape))

        # Their order does not matter, so only the predictors that vary need be moved.
        steps, axes = np.atleast_2d(self.steps(y, eta)), np.flatnonzero(variances.any(axis=(1, 2))).tolist()
        return sum((slope_at_zero(partial(product, axis), steps[axis]) for axis in axes), np.zeros(eta.shape))

    def steps(self, y: Array, eta: Array) -> Array:
        """For differences in each predictor. One on the mean's own scale has units, and a pole or an edge at 0."""
        if self.link.scale != "mean" and (self.link.scale != "log" or self.scale != "logit"):
            return np.full(eta.shape, DIFFERENCE_STEP)
        edge = np.minimum(eta, 1 - eta) if self.scale == "logit" else eta
        return DIFFERENCE_STEP * np.abs(edge)

    def margins(self, y: Array, changes: Array) -> tuple[Array, BoolArray]:
        """What changes in the predictors, shape (changes, predictors, rows), do to each row's fit.

        The loss never rises along a change whose margins are at least 0 where the second result is true,
        and 0 elsewhere. Margins have shape (changes, conditions, rows).
        """
        ways = self._escape_ways(y)
        return changes * np.where(ways == 0, 1.0, ways), ways[None] != 0

    def holding(self, y: Array, terms: Terms, least: Array | float) -> Array:
        """A curvature that is 0 where a row may be escaping: at a limit, with a Pearson χ² under `least`."""
        tight = terms.slope**2 <= least * terms.expected
        return np.asarray(~(tight & (self._escape_ways(y) != 0)) if tight.any() else ~tight, float)

    def _escape_ways(self, y: Array) -> Array:
        return np.where(y <= 0, float(self.link.to_zero), 0.0)

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        """Which rows of the response, as the user gave it, break `requirement`."""
        return np.zeros(len(y), bool)

    def is_discrete(self, y: Array) -> bool | BoolArray:
        return not self.has_dispersion

    def log_arrangements(self, y: Array, trials: Array) -> Array:
        """The logarithm of the binomial or multinomial coefficient, which `log_probability` leaves out."""
        return np.zeros(len(trials))

    @abstractmethod
    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        """With all constants. `dispersion` is each row's own: the fit's, over its precision and trials."""

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        """Of the response, before any censoring; NaN where it is not known. `dispersion` is each row's own."""
        return dispersion * self.link.jet(eta, "mean").first ** 2 / self.terms(self.mean(eta), eta).expected

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        """The probability of a response of at most `y`, in a family that `has_quantiles`. Unless a subclass has a
        formula, it is found by bisection among the quantiles.
        """
        score, step = np.zeros(len(y)), _LARGEST_SCORE / 2
        while step > _SCORE_ERROR:
            score += np.where(self.outcome(score, eta, dispersion) <= y, step, -step)
            step /= 2
        return np.where(np.abs(score) > _LARGEST_SCORE - 4 * _SCORE_ERROR, score > 0, ndtr(score))

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        """The probability of a response above `y`."""
        return 1 - self.cdf(y, eta, dispersion)

    def outcome(self, score: Array, eta: Array, dispersion: Array | float) -> Array:
        """`quantile`, from the predictors."""
        return self.quantile(score, self.mean(eta), dispersion + np.zeros(len(score)))

    def quantile(self, score: Array, mean: Array, dispersion: Array) -> Array:
        """The outcome at each normal score, for means inside the family's range. Classes have none."""
        return np.full_like(mean, np.nan)

    def drawn(self, generator: np.random.Generator, mean: Array, size: Array) -> Array:
        """Each row's mean of `size` random outcomes, in a family without a dispersion."""
        raise NotImplementedError

    @abstractmethod
    def _terms_on_scale(self, y: Array, value: Array) -> Terms: ...

    def _log_information_slope(self, value: Array) -> Array | float:
        """The slope, on `scale`, of the logarithm of the expected curvature, where that is not constant."""
        return 0.0
