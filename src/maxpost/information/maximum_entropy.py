"""The least committal distribution that has some stated expectations."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, real_numbers
from maxpost.errors import InputError, NoEstimateError, warn
from maxpost.information.inputs.alignment import places_of
from maxpost.information.inputs.operands import read
from maxpost.information.inputs.tiles import log_probabilities
from maxpost.information.kinds import Logits
from maxpost.information.measures import entropy, kl
from maxpost.information.units import nats_per_unit, unit_name
from maxpost.laws import Law

_REMEDY = "Leave that outcome out of the support, or change the function."


class UnmetConstraintError(InputError, NoEstimateError):
    """No distribution has the expectations asked for. `columns` names the constraint at fault."""


@dataclass(frozen=True, eq=False, repr=False)
class MaxEntropy:
    """p(x) ∝ prior(x)·exp(Σ multipliers[j]·f_j(x)).

    Attributes:
        support: The outcomes, as given.
        probabilities: One for each outcome.
        entropy: Of these probabilities, in `unit`.
        kl: Their divergence from the prior, in `unit`: the information that the constraints add.
        multipliers: One for each constraint, in nats per unit of its function. It is 0 for a constraint that
            the earlier ones imply, and ±inf for one that can be met only by ruling outcomes out.
    """

    support: NDArray[Any]
    probabilities: Array
    entropy: float
    kl: float
    multipliers: Array
    unit: str

    def __repr__(self) -> str:
        with np.printoptions(precision=6, threshold=12, linewidth=100):
            return (
                f"Maximum entropy on {len(self.support):,} outcomes: {self.entropy:.6g} {self.unit}, "
                f"{self.kl:.6g} {self.unit} from the prior\n"
                f"probabilities {self.probabilities}\nmultipliers   {self.multipliers}"
            )


def max_entropy(support: Any, constraints: Any = (), prior: Any = None, *, base: float | None = None) -> MaxEntropy:
    """The distribution of greatest entropy, or of least KL from `prior`, with E[f(X)] = value for each pair.

    Args:
        support: The possible outcomes: numbers, text, tuples, or the rows of a matrix.
        constraints: Pairs `(f, value)`. `f` is a function of an outcome, or its values on the support.
        prior: A distribution over the support, in any form that `entropy` takes; uniform if left out. A law
            is weighed at the points of the support.
        base: 2 gives `entropy` and `kl` in bits.

    Raises:
        InputError: It is a `NoEstimateError` too where the constraints cannot be met, and names the first
            one that cannot be met together with those before it.
    """
    from maxpost.information.tilting import tilt  # the solvers bring scipy.linalg, which is slow to import

    nats_per_unit(base)
    outcomes = _read_support(support)
    log_prior = _read_prior(prior, outcomes)
    pairs = _read_pairs(constraints)
    names = [_name(number, function) for number, (function, _) in enumerate(pairs)]
    values = np.array([_evaluate(f, outcomes, name) for (f, _), name in zip(pairs, names, strict=True)])
    values, targets = (values.reshape(len(pairs), len(outcomes)), np.array([float(value) for _, value in pairs]))
    found = tilt(values, targets, log_prior)
    if found is None:
        raise _unmet(values, targets, log_prior, names)
    for row in np.flatnonzero(found.blurred):
        warn(
            f"{names[row]} had no effect: within the rounding of its large values, the earlier constraints "
            "imply it. If it should add something, centre its function, as in (x - mean)**2."
        )
    logs = Logits(found.log_probabilities)
    probabilities, multipliers = np.exp(found.log_probabilities), found.multipliers + 0.0
    probabilities.flags.writeable = multipliers.flags.writeable = False
    nats = entropy(logs, base=base), kl(logs, Logits(log_prior), base=base)
    return MaxEntropy(outcomes, probabilities, *nats, multipliers, unit_name(base))


def _read_support(given: Any) -> NDArray[Any]:
    support = _sized(given) if np.iterable(given) and not isinstance(given, set | frozenset | Mapping) else ()
    if not len(support):
        raise InputError("support must list the possible outcomes in order, such as range(1, 7).")
    if hasattr(support, "__array__") or all(isinstance(outcome, Real | list) for outcome in support):
        outcomes = np.array(support)
    else:
        outcomes = np.fromiter(support, object, len(support))
    if outcomes.ndim == 1 and (outcomes.dtype.kind not in "fiu" or len(np.unique(outcomes)) < len(outcomes)):
        places_of(outcomes.tolist(), "support")
    return outcomes


def _sized(values: Any) -> Any:
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step)
    return values if hasattr(values, "__len__") else list(values)


def _read_prior(prior: Any, outcomes: NDArray[Any]) -> Array:
    if prior is None:
        return np.zeros(len(outcomes))
    if isinstance(prior, Law):
        logs = prior.logpdf(real_numbers(outcomes, "support, under a law as the prior,"))
    else:
        operand = read(prior, "prior")
        logs = log_probabilities(operand)
        numbered = hasattr(operand.labels, "start") and not np.isin(operand.labels, outcomes).all()
        if operand.labels is not None and logs.ndim == outcomes.ndim == 1 and not numbered:
            places = places_of(operand.labels.tolist(), "prior")
            logs = np.append(logs, -np.inf)[[places.get(outcome, -1) for outcome in outcomes.tolist()]]
    if logs.shape != (len(outcomes),):
        raise InputError(
            f"prior must have one entry for each of the {len(outcomes):,} outcomes; got shape {logs.shape}."
        )
    if not np.isfinite(logs.max()):
        fault = "gives no probability to any outcome" if logs.max() < 0 else "is not finite at an outcome"
        raise InputError(f"prior {fault} of the support. Check its labels or parameters.")
    return logs


def _read_pairs(constraints: Any) -> list[tuple[Any, float]]:
    shape = "constraints must be a list of pairs (function, expected value), such as [(lambda x: x, 4.5)]."
    try:
        listing = constraints.items() if isinstance(constraints, Mapping) else constraints
        pairs = [(function, value) for function, value in (() if listing is None else listing)]
    except (TypeError, ValueError):
        raise InputError(shape) from None
    for number, (_, value) in enumerate(pairs):
        expected = real_numbers(value, f"The expected value of constraints[{number}]") if not callable(value) else None
        if expected is None or expected.ndim or not np.isfinite(expected):
            raise InputError(f"constraints[{number}] has the expected value {value!r:.60}. {shape}")
    return pairs


def _name(number: int, function: Any) -> str:
    own = getattr(function, "__name__", "<lambda>")
    return f"constraints[{number}]" + ("" if own == "<lambda>" else f" ({own})")


def _evaluate(function: Any, outcomes: NDArray[Any], name: str) -> Array:
    try:
        with np.errstate(all="ignore"):
            given = _call(function, outcomes) if callable(function) else function
    except (ArithmeticError, ValueError) as error:
        raise InputError(f"{name} has no value at an outcome ({error}). {_REMEDY}") from error
    values = real_numbers(given, f"The values of {name}")
    if values.shape != (len(outcomes),):
        raise InputError(
            f"{name} must give a number for each of the {len(outcomes):,} outcomes; got shape {values.shape}."
        )
    if not (finite := np.isfinite(values)).all():
        raise InputError(
            f"{name} is {values[~finite][0]} at the outcome {outcomes[~finite][:1].tolist()[0]!r}. {_REMEDY}"
        )
    return values.astype(float)


def _call(function: Any, outcomes: NDArray[Any]) -> Any:
    """On all outcomes at once where the function allows that, else on each."""
    if outcomes.dtype.kind in "fiu":
        try:
            values = function(outcomes.astype(float))  # a copy, and x**k cannot wrap round
            # On a square matrix, a function of one row gives the right shape and the wrong values.
            if np.shape(values) == (len(outcomes),) and outcomes.shape[1:] != outcomes.shape[:1]:
                return values
        except (TypeError, ValueError, IndexError, AttributeError):
            pass
    return [function(outcome) for outcome in (outcomes.tolist() if outcomes.ndim == 1 else outcomes.copy())]


def _unmet(values: Array, targets: Array, log_prior: Array, names: list[str]) -> UnmetConstraintError:
    """Name a constraint that fails alone; else the first to fail, and those that it conflicts with."""
    from maxpost.information.tilting import tilt

    def fails(rows: list[int]) -> bool:
        return tilt(values[rows], targets[rows], log_prior) is None

    allowed = values[:, log_prior > -np.inf]
    where = "on the support" if allowed.shape == values.shape else "on the outcomes that the prior allows"
    for row, (name, own, target) in enumerate(zip(names, allowed, targets, strict=True)):
        if not own.min() <= target <= own.max() and fails([row]):
            return UnmetConstraintError(
                f"{name} cannot be met: it asks for an expected value of {target:.15g}, but its function "
                f"lies between {own.min():.15g} and {own.max():.15g} {where}. "
                "Change the value, or widen the support.",
                [name],
            )
    last = next(row for row in range(len(names)) if fails(list(range(row + 1))))
    needed = list(range(last))
    for row in range(last):
        if fails([*(kept for kept in needed if kept != row), last]):
            needed.remove(row)
    return UnmetConstraintError(
        f"{names[last]} cannot be met: no distribution {where} has the expected value {targets[last]:.15g} "
        f"together with {', '.join(f'{names[row]} = {targets[row]:.15g}' for row in needed)}. "
        "Change one of these values, or leave a constraint out.",
        [names[last]],
    )
