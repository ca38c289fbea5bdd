"""What one variable tells about another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.information.alignment import in_order_of, places_of, spread
from maxpost.information.encoding import as_column, encode_rows
from maxpost.information.estimators import checked_method, estimate, over_counts, shrinkage, shrinkage_strength
from maxpost.information.kinds import Counts, Logits, Samples
from maxpost.information.measures import delivered
from maxpost.information.operands import (
    MOST_SAMPLE_CELLS,
    Operand,
    observations_last,
    read,
    refuse,
    sample_index,
    unseen_outcomes,
)
from maxpost.information.tally import Tally, looks_continuous, tally
from maxpost.information.terms import entropy_terms, kl_terms, ratio_cost
from maxpost.information.tiles import log_probabilities, sum_terms
from maxpost.information.units import nats_per_unit
from maxpost.laws import Law


class _Joint(NamedTuple):
    """The counts of the pairs (x, y), of x and of y."""

    pairs: Operand
    x: Operand
    y: Operand


def mutual_information(
    x: Any,
    y: Any = None,
    *,
    method: str = "plugin",
    concentration: float | None = None,
    base: float | None = None,
    axis: int = -1,
) -> Any:
    """I(X; Y) = Σ p(x, y)·log[p(x, y) / (p(x)·p(y))], in nats, or in bits with `base=2`.

    Args:
        x, y: Paired observations of two variables with discrete outcomes, along `axis`; other axes broadcast.
            Or `x` alone: a table in its last two axes, as `Counts`, `Logits` or joint probabilities;
            a dict or Series labelled by pairs (x, y) is such a table.
        method, concentration: As for `entropy`. `plugin` is never negative, and too high on average. The
            others give H(X) + H(Y) − H(X, Y); with `miller_madow`, `chao_shen` or `nsb` that can be negative.

    Returns:
        A float for one pair of variables, else an array.
    """
    unit, prior_count = nats_per_unit(base), checked_method(method, concentration)

    def estimated(joint: _Joint) -> float:
        of_pairs, of_x, of_y = _entropies(joint, method, prior_count)
        return of_x + of_y - of_pairs

    if y is None:
        nats = _over_tables(x, "x", _table_information if method == "plugin" else estimated, method)
        return delivered(nats, unit)
    nats = _over_pairs({"x": x, "y": y}, axis, tally_information if method == "plugin" else estimated, method)
    index = sample_index(x, axis)
    return delivered(nats, unit, sample_index(y, axis) if index is None else index)


def conditional_entropy(
    y: Any,
    given: Any = None,
    *,
    method: str = "plugin",
    concentration: float | None = None,
    base: float | None = None,
    axis: int = -1,
) -> Any:
    """H(Y | X) = H(X, Y) − H(X) = H(Y) − I(X; Y): what is left unknown of `y` once `given` is known.

    Pass paired observations, or `y` alone as a table with a row for each value of X and a column for each
    value of Y. Methods, units and shapes are as for `mutual_information`.
    """
    unit, prior_count = nats_per_unit(base), checked_method(method, concentration)

    def estimated(joint: _Joint) -> float:
        of_pairs, of_x, _ = _entropies(joint, method, prior_count)
        return of_pairs - of_x

    if given is None:
        return delivered(_over_tables(y, "y", _table_remainder if method == "plugin" else estimated, method), unit)
    nats = _over_pairs({"given": given, "y": y}, axis, tally_remainder if method == "plugin" else estimated, method)
    index = sample_index(given, axis)
    return delivered(nats, unit, sample_index(y, axis) if index is None else index)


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


def _over_pairs(variables: dict[str, Any], axis: int, measure: Callable[[Any], float], method: str) -> Array:
    """`measure` takes a `Tally` for the plug-in method, else a `_Joint`."""
    columns = _paired_columns(variables, axis)

    def of_pair(pair: dict[str, Any]) -> float:
        counted, unseen = tally(pair), []
        for (name, variable), labels in zip(variables.items(), counted.labels, strict=True):
            size = len(pair[name])
            if not isinstance(variable, Samples) and looks_continuous(labels, size):
                raise InputError(
                    f"{name} looks continuous: {len(labels):,} distinct values in {size:,} observations "
                    f"would seem to explain anything. Bin it, as with pd.qcut({name}, 10), or pass "
                    f"mp.Samples({name}) if each value is an outcome of its own."
                )
            unseen.append(unseen_outcomes(variable, len(labels), name))
        if method == "plugin":
            return measure(counted)
        margins = [Operand(name, "counts", counted.margin(c), unseen=unseen[c]) for c, name in enumerate(pair)]
        cells = (len(counted.labels[0]) + unseen[0]) * (len(counted.labels[1]) + unseen[1])
        return measure(_Joint(Operand("pairs", "counts", counted.counts, unseen=cells - len(counted.counts)), *margins))

    shapes = [np.shape(column)[:-1] if isinstance(column, np.ndarray) else () for column in columns.values()]
    try:
        result = np.empty(np.broadcast_shapes(*shapes))
    except ValueError:
        raise InputError(f"The variables come in the shapes {shapes[0]} and {shapes[1]}, which differ.") from None
    for place in np.ndindex(result.shape):
        result[place] = of_pair(
            {
                name: np.broadcast_to(column, result.shape + column.shape[-1:])[place] if shape else column
                for (name, column), shape in zip(columns.items(), shapes, strict=True)
            }
        )
    return result


def _paired_columns(variables: dict[str, Any], axis: int) -> dict[str, Any]:
    for name, variable in variables.items():
        if isinstance(variable, Counts | Logits | Law):
            raise InputError(
                f"{name} must be observations: two distributions alone do not tell how they depend on each "
                "other. Pass paired observations, or one table as mp.Counts(table)."
            )
    values = {name: v.values if isinstance(v, Samples) else v for name, v in variables.items()}
    first, second = values
    values[second] = in_order_of(values[first], values[second], f"{first} and {second}", axis)
    columns = {name: observations_last(as_column(v, name), axis, name) for name, v in values.items()}
    sizes = [column.shape[-1] if isinstance(column, np.ndarray) else len(column) for column in columns.values()]
    if sizes[0] != sizes[1]:
        raise InputError(
            f"{first} has {sizes[0]:,} observations and {second} has {sizes[1]:,}: they must be paired. "
            "For a figure for each column of a table, pass axis=0; to take several variables together, "
            "pass list(zip(a, b))."
        )
    return columns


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
