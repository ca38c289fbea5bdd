"""Temperature scaling (Guo, Pleiss, Sun and Weinberger 2017): the divisor of logits with the least log loss."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array, checked_level
from maxpost.errors import ConvergenceError, InputError, NoEstimateError
from maxpost.information.inputs.operands import Operand, refuse
from maxpost.information.inputs.predictions import Batch, Labelled, as_columns, read_labelled, read_predictions
from maxpost.information.inputs.tiles import is_short, log_probabilities, row_dots
from maxpost.information.kinds import Logits
from maxpost.tables.containers import computed

# Newton's method doubles the digits, so a relative step this small leaves an error near rounding.
_LAST_STEP = 1e-6
# Far from the optimum a softmax is saturated or flat, and its curvature says little.
_MOST_FACTOR, _MOST_STEPS = 16.0, 300
# Below this a power is 0 in float64. It stands for −inf, whose product with 0 would be NaN.
_UNDERFLOW = -800.0
# Rows enough to tell probabilities from scores.
_ROWS_INSPECTED = 1000


@dataclass(frozen=True, repr=False)
class Calibration:
    """p = softmax(logits / temperature).

    Attributes:
        temperature: Above 1, the logits were too sure of themselves. `se` is its standard error.
        cross_entropy: Of the rows used, in nats a row; `uncalibrated_cross_entropy` is at the temperature 1.
        n: The rows that counted.
    """

    temperature: float
    se: float
    cross_entropy: float
    uncalibrated_cross_entropy: float
    n: float

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Limits for the temperature, symmetric in its logarithm."""
        factor = np.exp(ndtri((1 + checked_level(level)) / 2) * self.se / self.temperature)
        return float(self.temperature / factor), float(self.temperature * factor)

    @np.errstate(all="ignore")
    def predict(self, logits: Any) -> Array:
        """Calibrated probabilities in the shape of `logits`. Log-odds give the probability of the second class."""
        values = computed({"logits": logits.values if isinstance(logits, Logits) else logits})["logits"]
        given = read_predictions(Logits(values), "logits")
        _refuse_probabilities(logits, given)
        scaled = np.divide(as_columns(given, given.values), self.temperature, dtype=float)
        logs = log_probabilities(given.with_values(scaled, given.labels))
        probabilities = np.exp(logs, out=logs)
        return probabilities[:, 1] if given.values.ndim == 1 else probabilities

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return (
            f"Temperature {self.temperature:.4g}; 95% limits {lower:.4g} to {upper:.4g}, from {self.n:,.0f} rows\n"
            f"Cross-entropy {self.cross_entropy:.4f} nats a row; {self.uncalibrated_cross_entropy:.4f} uncalibrated"
        )


class _Sums(NamedTuple):
    """The loss at an inverse temperature β, β times its slope, and β² times its curvature."""

    loss: float
    slope: float
    curvature: float


def calibrate(logits: Any, labels: Any, classes: Any = None, weights: Any = None, *, ignore: Any = None) -> Calibration:
    """Fit the temperature by maximum likelihood, on rows that the model was not trained on.

    Args:
        logits: Scores of shape `(..., classes)`, or log-odds of shape `(rows,)`. `-inf` rules a class out.
        labels, classes, weights, ignore: As for `log_loss`, with one label for each row.

    Raises:
        NoEstimateError: Where every label has its row's highest logit, or the logits are no better than chance.
    """
    data = read_labelled(
        labels, logits if isinstance(logits, Logits) else Logits(logits), "logits", classes, weights, ignore
    )
    if data.is_soft:
        raise InputError(
            "labels must have one class for each row of logits, which come first. For one-hot labels pass .argmax(-1)."
        )
    _refuse_probabilities(logits, data.predicted)
    _refuse_no_estimate(data)
    beta, low, high = 1.0, 0.0, np.inf
    sums = first = _sums(data, beta)
    for _ in range(_MOST_STEPS):
        low, high = (low, beta) if sums.slope > 0 else (beta, high)
        step = -sums.slope / sums.curvature if sums.curvature > 0 else -np.inf  # saturated
        if abs(step) < _LAST_STEP:
            temperature, n = 1 / (beta * (1 + step)), data.total_weight
            return Calibration(temperature, temperature / sums.curvature**0.5, sums.loss / n, first.loss / n, n)
        beta *= min(max(1 + step, 1 / _MOST_FACTOR), _MOST_FACTOR)
        beta = beta if low < beta < high else (low * high) ** 0.5
        sums = _sums(data, beta)
    raise ConvergenceError("The temperature was not found. Divide the logits by their standard deviation.")


def _refuse_probabilities(argument: Any, given: Operand) -> None:
    """Probabilities taken for logits would give a temperature, and nonsense."""
    values = given.values[(0,) * (given.values.ndim - 2)][:_ROWS_INSPECTED]
    if isinstance(argument, Logits) or not values.min() >= 0 or values.dtype.kind != "f":
        return
    if values.ndim == 1 and len(values) > 1 and given.values.min() >= 0 and given.values.max() <= 1:
        remedy = "scipy.special.logit(p)"
    elif values.ndim > 1 and abs(values.sum(axis=1, dtype=float) - 1).max() < 0.01:
        remedy = "np.log(p)"
    else:
        return
    raise InputError(f"The logits look like probabilities. Pass {remedy}; or, if they are logits, mp.Logits(z).")


def _below_top(predicted: Operand, batch: Batch) -> Array:
    """Each logit less the highest of its row."""
    values = as_columns(predicted, batch.values)
    values = np.array(values, float, order="F" if is_short(values.shape[1]) else "C")
    top = values.max(axis=1, keepdims=True)
    if not np.isfinite(top).all():
        refuse(predicted)
    values -= top
    return values


def _weighted(terms: list[Any], batch: Batch) -> Array:
    return np.array([term.sum() if batch.weights is None else term @ batch.weights for term in terms])


def _refuse_no_estimate(data: Labelled) -> None:
    """The loss is convex in β, so its slopes at 0 and at infinity tell whether it has a minimum between."""

    def end_slopes(batch: Batch) -> Array:
        values = _below_top(data.predicted, batch)
        own, is_possible = values[np.arange(len(values)), batch.chosen], values > -np.inf
        mean = values.sum(axis=1, where=is_possible) / is_possible.sum(axis=1)
        return _weighted([mean - own, -own, own == -np.inf], batch)

    at_zero, at_infinity, impossible = data.total(end_slopes)
    if impossible:
        raise InputError(
            f"In {impossible:,.0f} of the rows the logits rule out the label, which costs inf at any temperature. "
            "Check that labels and logits belong together, or give those rows the weight 0."
        )
    if at_zero >= 0:
        raise NoEstimateError(
            "The labels' logits are no higher than the other classes' on average, so the temperature grows without "
            "limit. Check the order of the classes and, for a language model, that the labels are shifted by one."
        )
    if at_infinity == 0:
        raise NoEstimateError(
            "Every label has the highest logit of its row, so the temperature falls to 0. Calibrate on more rows, "
            "which the model was not trained on."
        )


def _sums(data: Labelled, beta: float) -> _Sums:
    return _Sums(*data.total(partial(_batch_sums, data.predicted, beta)).tolist())


def _batch_sums(predicted: Operand, beta: float, batch: Batch) -> Array:
    scaled = _below_top(predicted, batch)
    scaled *= beta
    own = scaled[np.arange(len(scaled)), batch.chosen]
    powers = np.exp(np.maximum(scaled, _UNDERFLOW, out=scaled))
    total = np.add.reduce(powers, axis=1)
    powers *= scaled
    mean = np.add.reduce(powers, axis=1) / total
    return _weighted([np.log(total) - own, mean - own, row_dots(powers, scaled) / total - mean**2], batch)
