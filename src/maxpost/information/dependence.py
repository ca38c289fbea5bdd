"""What one variable tells about another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError
from maxpost.information.discrete.chance import is_mostly_chance
from maxpost.information.discrete.estimators import checked_method, estimate, over_counts, shrinkage, shrinkage_strength
from maxpost.information.inputs.alignment import in_order_of, places_of, spread
from maxpost.information.inputs.encoding import encode_rows
from maxpost.information.inputs.operands import (
    MOST_SAMPLE_CELLS,
    Operand,
    read,
    refuse,
    unseen_outcomes,
)
from maxpost.information.inputs.tally import Tally, tally
from maxpost.information.inputs.tiles import log_probabilities, sum_terms
from maxpost.information.kinds import Counts, Logits, Samples
from maxpost.information.measured.estimators import differential_entropy, measured_information
from maxpost.information.measured.variables import (
    Part,
    are_plain_codes,
    are_surely_labels,
    checked_discrete,
    classified,
    parts_of,
    refuse_ambiguous,
)
from maxpost.information.measures import delivered
from maxpost.information.samples import declared, each_sample, first_index, refuse_method
from maxpost.information.terms import entropy_terms, kl_terms, ratio_cost
from maxpost.information.units import nats_per_unit
from maxpost.laws import Law
from maxpost.tables.containers import computed

# With this many rows to each occupied cell, counting is off by a sixtieth of a nat at most.
_AMPLE_ROWS = 30

Discrete = bool | tuple[bool | None, bool | None] | None


class _Joint(NamedTuple):
    """The counts of the pairs (x, y), of x and of y."""

    pairs: Operand
    x: Operand
    y: Operand


class _Measures(NamedTuple):
    """One measure: of labels as counted, of labels by another method, and of measurements."""

    plugin: Callable[[Tally], float]
    estimated: Callable[[_Joint], float]
    measured: Callable[[list[Part], list[Part], IntArray], float]
    counts_second: bool = False
    """Whether this is an entropy of the second variable, which like any entropy takes whole numbers as labels."""


def mutual_information(
    x: Any,
    y: Any = None,
    *,
    discrete: Discrete = None,
    method: str = "plugin",
    concentration: float | None = None,
    base: float | None = None,
    axis: int = -1,
) -> Any:
    """I(X; Y) = Σ p(x, y)·log[p(x, y) / (p(x)·p(y))], in nats, or in bits with `base=2`.

    Args:
        x, y: Paired observations of two variables, along `axis`; other axes broadcast. Tuples take several
            variables together. Or `x` alone: a table in its last two axes, as `Counts`, `Logits` or joint
            probabilities; a dict or Series labelled by pairs (x, y) is such a table.
        discrete: True takes all values as labels, and False takes numbers and times as measurements, which
            are judged by their nearest neighbours. A pair speaks for `x` and `y` apart. Left out, fractions
            with few rows to a value are measurements, such whole numbers are an error, and the rest are labels.
        method, concentration: For labels, as for `entropy`. `plugin` is never negative, and too high on average.
            The others give H(X) + H(Y) − H(X, Y); with `miller_madow`, `chao_shen` or `nsb` that can be negative.

    Returns:
        A float for one pair of variables, else an array.
    """
    unit, prior_count = nats_per_unit(base), checked_method(method, concentration)
    stated = _for_each(discrete, is_table=y is None)

    def estimated(joint: _Joint) -> float:
        of_pairs, of_x, of_y = _entropies(joint, method, prior_count)
        return of_x + of_y - of_pairs

    if y is None:
        nats = _over_tables(x, "x", _table_information if method == "plugin" else estimated, method)
        return delivered(nats, unit)
    measures = _Measures(tally_information, estimated, measured_information)
    return delivered(_over_pairs({"x": x, "y": y}, stated, axis, measures, method), unit, first_index([x, y], axis))


def conditional_entropy(
    y: Any,
    given: Any = None,
    *,
    discrete: Discrete = None,
    method: str = "plugin",
    concentration: float | None = None,
    base: float | None = None,
    axis: int = -1,
) -> Any:
    """H(Y | X) = H(X, Y) − H(X) = H(Y) − I(X; Y): what is left unknown of `y` once `given` is known.

    Pass paired observations, or `y` alone as a table with a row for each value of X and a column for each
    value of Y. The other arguments, units and shapes are as for `mutual_information`. If `y` is a measurement,
    `discrete` must say so, and the entropy is differential. Under `discrete=False`, whole numbers with few
    values stay labels; `discrete=(False, False)` makes measurements of them too.
    """
    unit, prior_count = nats_per_unit(base), checked_method(method, concentration)
    of_y, of_given = _for_each(discrete, is_table=given is None)

    def estimated(joint: _Joint) -> float:
        of_pairs, of_x, _ = _entropies(joint, method, prior_count)
        return of_pairs - of_x

    def measured(known: list[Part], unknown: list[Part], counts: IntArray) -> float:
        if of_y is None and any(part.is_measured for part in unknown):
            raise InputError(
                f"{unknown[0].name} holds measurements. For their differential entropy, which depends on the units, "
                "pass discrete=False. If each value is an outcome of its own, pass discrete=(True, None)."
            )
        if not isinstance(discrete, tuple | list):
            unknown = [part._replace(is_measured=part.is_measured and not are_plain_codes(part)) for part in unknown]
        nats = differential_entropy(unknown, counts) - measured_information(known, unknown, counts)
        return nats if any(part.is_measured for part in unknown) else max(nats, 0.0)

    if given is None:
        return delivered(_over_tables(y, "y", _table_remainder if method == "plugin" else estimated, method), unit)
    measures = _Measures(tally_remainder, estimated, measured, counts_second=True)
    nats = _over_pairs({"given": given, "y": y}, (of_given, of_y), axis, measures, method)
    return delivered(nats, unit, first_index([given, y], axis))


def _for_each(discrete: Discrete, *, is_table: bool) -> tuple[bool | None, bool | None]:
    pair = discrete if isinstance(discrete, tuple | list) and len(discrete) == 2 else (discrete, discrete)
    first, second = map(checked_discrete, pair)
    if is_table and False in (first, second):
        raise InputError("A table counts labels. For discrete=False, pass both variables' observations.")
    return first, second


def tally_information(pairs: Tally) -> float:
    """The plug-in mutual information: KL from the occupied cells to the product of the margins."""
    size = float(pairs.counts.sum())
    products = pairs.margin(0).astype(float)[pairs.codes[0]] * pairs.margin(1)[pairs.codes[1]]
    full = len(products) == len(pairs.labels[0]) * len(pairs.labels[1])
    in_empty_cells = 0.0 if full else size * size - products.sum()
    return max(float(products @ ratio_cost(pairs.counts * size / products) + in_empty_cells) / size**2, 0.0)


def tally_remainder(pairs: Tally) -> float:
    """The plug-in entropy of the second column given the first."""
    return float(pairs.counts @ np.log(pairs.margin(0)[pairs.codes[0]] / pairs.counts) / pairs.counts.sum())


def _entropies(joint: _Joint, method: str, prior_count: float) -> tuple[float, float, float]:
    """H(X, Y), H(X), H(Y). The priors of the margins are those that the prior of the pairs implies."""
    if method == "shrinkage":
        strength = over_counts(shrinkage_strength, joint.pairs, method).reshape(1)
        nats = [over_counts(partial(shrinkage, strength=strength), part, method) for part in joint]
    else:
        sizes = [len(part.values) + part.unseen for part in joint]
        nats = [estimate(part, method, prior_count * sizes[0] / n) for part, n in zip(joint, sizes, strict=True)]
    return float(nats[0]), float(nats[1]), float(nats[2])


def _over_pairs(
    variables: dict[str, Any], discrete: Sequence[bool | None], axis: int, measures: _Measures, method: str
) -> Array:
    def of_pair(pair: dict[str, Any]) -> float:
        (first, size), (second, other_size) = ((name, len(column)) for name, column in pair.items())
        if size != other_size:
            raise InputError(
                f"{first} has {size:,} observations and {second} has {other_size:,}: they must be paired. "
                "For a figure for each column of a table, pass axis=0; to take several variables together, "
                "pass list(zip(a, b))."
            )
        counted = tally(pair)
        unseen = list(map(unseen_outcomes, variables.values(), map(len, counted.labels), pair))
        stated = list(map(declared, variables.values(), pair.values(), discrete))
        if sides := _with_measurements(counted, list(pair), stated, method, measures.counts_second):
            return measures.measured(sides[0], sides[1], counted.counts)
        if method == "plugin":
            return measures.plugin(counted)
        margins = [Operand(name, "counts", counted.margin(c), unseen=unseen[c]) for c, name in enumerate(pair)]
        cells = (len(counted.labels[0]) + unseen[0]) * (len(counted.labels[1]) + unseen[1])
        pairs = Operand("pairs", "counts", counted.counts, unseen=cells - len(counted.counts))
        return measures.estimated(_Joint(pairs, *margins))

    return each_sample(of_pair, _paired(variables, axis), axis)


def _with_measurements(
    counted: Tally, names: list[str], discrete: list[bool | None], method: str, counts_second: bool
) -> list[list[Part]]:
    """Each variable's parts; or nothing, where all are labels."""
    if all(discrete) or (False not in discrete and all(map(are_surely_labels, counted.labels))):
        return []
    rows = int(counted.counts.sum())
    if False not in discrete and rows >= _AMPLE_ROWS * len(counted.counts):
        return []
    first, second = map(parts_of, counted.labels, counted.codes, names)
    sides = [
        classified(first, discrete[0], rows, prefers_labels=method != "plugin"),
        classified(second, discrete[1], rows, prefers_labels=method != "plugin" or counts_second),
    ]
    is_measured = any(part.is_measured for side in sides for part in side)

    def is_biased() -> bool:
        return is_mostly_chance(tally_information(counted), counted.margin(0), counted.margin(1))

    if method == "plugin":
        unstated = [part for at in range(1 if counts_second else 2) if discrete[at] is None for part in sides[at]]
        refuse_ambiguous(unstated, rows, None if is_measured else is_biased)
    if not is_measured:
        return []
    refuse_method(method, sides[0] + sides[1])
    return sides


def _paired(variables: dict[str, Any], axis: int) -> dict[str, Any]:
    for name, variable in variables.items():
        if isinstance(variable, Counts | Logits | Law):
            raise InputError(
                f"{name} must be observations: two distributions alone do not tell how they depend on each "
                "other. Pass paired observations, or one table as mp.Counts(table)."
            )
    values = computed({name: v.values if isinstance(v, Samples) else v for name, v in variables.items()})
    first, second = values
    values[second] = in_order_of(values[first], values[second], f"{first} and {second}", axis)
    return values


def _over_tables(argument: Any, name: str, measure: Callable[[Any], float], method: str) -> Array:
    """`measure` takes a matrix of checked weights for the plug-in method, else a `_Joint`."""
    table = None if isinstance(argument, Samples | Law) else _crossed(read(argument, name))
    if table is None or table.values.ndim < 2 or not table.values.size:
        raise InputError(
            f"{name} alone must be a table with a row for each value of one variable and a column for each "
            "value of the other, such as mp.Counts(pd.crosstab(x, y)). Or pass both variables' observations."
        )
    result = np.empty(table.values.shape[:-2])
    for place in np.ndindex(result.shape):
        weights = table.values[place]
        if table.kind == "logits":
            weights = np.exp(log_probabilities(table.with_values(weights.ravel(), None))).reshape(weights.shape)
        total = weights.sum(dtype=float)
        wrong_total = table.kind == "probabilities" and abs(total - 1) > table.tolerance
        if not (weights.min() >= 0 and weights.max() < np.inf):
            refuse(table)
        if wrong_total or not 0 < total < np.inf:
            refuse(table.with_values(weights.ravel(), None))
        if method == "plugin":
            result[place] = measure(weights)
        else:
            parts = weights.ravel(), weights.sum(axis=1, dtype=float), weights.sum(axis=0, dtype=float)
            result[place] = measure(_Joint(*(replace(table, values=part, labels=None) for part in parts)))
    return result


def _crossed(operand: Operand) -> Operand:
    """A distribution whose labels are pairs (x, y), as a table with a row for each x."""
    labels = [] if operand.labels is None or operand.values.ndim > 1 else operand.labels.tolist()
    if not (labels and all(isinstance(label, tuple) and len(label) == 2 for label in labels)):
        return operand
    places_of(labels, operand.name)
    (rows, of_x), (columns, of_y) = (
        encode_rows(list(side), slice(0, len(labels)), operand.name) for side in zip(*labels, strict=True)
    )
    if (cells := len(of_x) * len(of_y)) > MOST_SAMPLE_CELLS:
        raise InputError(f"{operand.name} makes a table of over {MOST_SAMPLE_CELLS:,} cells. Pass the observations.")
    table = spread(operand, rows * len(of_y) + columns, cells)
    return table.with_values(table.values.reshape(len(of_x), len(of_y)), of_y)


def _mean_over_rows(terms: Callable[..., Array], weights: Array, *others: Operand) -> float:
    totals = weights.sum(axis=1, dtype=float)
    rows = weights if totals.all() else weights[totals > 0]
    return max(float(totals[totals > 0] @ sum_terms(terms, Operand("x", "counts", rows), *others) / totals.sum()), 0)


def _table_information(weights: Array) -> float:
    return _mean_over_rows(kl_terms, weights, Operand("y", "counts", weights.sum(axis=0, dtype=float)))


def _table_remainder(weights: Array) -> float:
    return _mean_over_rows(entropy_terms, weights)
