"""Means on a reference grid (Searle, Speed and Milliken 1980): other categories count equally, and numbers are at
their means. The predictors are averaged, term by term, so the whole grid is never made.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.regression.result.effects.arguments import Arguments, Terms, through
from maxpost.regression.result.effects.limits import MOST_CELLS, MOST_MEANS, enforce
from maxpost.regression.result.effects.quantities import Estimates
from maxpost.regression.result.effects.sources import strength_of
from maxpost.solvers.addition import Matrix
from maxpost.tables.chunks import Chunk
from maxpost.tables.columns import Column, Labels
from maxpost.tables.times import from_numbers


class Centre(NamedTuple):
    """The means of the numbers, each as a column of one row, and of what else a row has."""

    numbers: Mapping[str, Column] = {}
    offset: float = 0.0
    strength: float | None = None


def numbers_to_centre(arguments: Arguments, stated: Collection[str]) -> list[str]:
    inputs = arguments.inputs
    sources = frozenset[str]().union(
        *(_sources(arguments, name, stated) for name in arguments.read_by(arguments.every_term))
    )
    return [name for name, each in inputs.by_name.items() if name in sources and not each.levels and name not in stated]


def centre_of(arguments: Arguments, names: list[str], chunks: Iterator[Chunk]) -> Centre:
    inputs, sums, weight = arguments.inputs, np.zeros(len(names) + 2), 0.0
    for chunk in chunks:
        weights = np.ones(chunk.n_rows) if chunk.weights is None else chunk.weights
        if chunk.matrix is None:
            columns: list[Any] = [chunk.columns[name] for name in names]
            sums[2:] += [weights @ (each if isinstance(each, np.ndarray) else each.numbers()) for each in columns]
        else:
            sums[2:] += chunk.matrix.rmatvec(weights)[np.isin(list(inputs.by_name), names)]
        offset, strength = chunk.numeric_roles().get("offset"), strength_of(chunk)
        sums[0] += 0 if offset is None else weights @ offset
        sums[1] += weights.sum() if strength is None else weights @ strength
        weight += weights.sum()
    if not weight:
        raise InputError("There are no complete rows with a weight above 0 to average over.")
    offset, strength, *means = sums / weight
    numbers = {
        name: from_numbers(np.array([mean]), time) if (time := inputs.by_name[name].time) else np.array([mean])
        for name, mean in zip(names, means, strict=True)
    }
    return Centre(numbers, offset, strength)


@np.errstate(all="ignore")
def grid_means(arguments: Arguments, stated: Mapping[str, Column], centre: Centre) -> Estimates:
    """At every combination of the stated values, of which the last vary fastest."""
    from scipy.sparse import csr_array

    sizes = {name: len(column) for name, column in stated.items()}
    enforce(count := prod(sizes.values()), MOST_MEANS)
    cells = dict(zip(sizes, np.indices(tuple(sizes.values())).reshape(len(sizes), count), strict=True))
    n_arguments = arguments.response.n_arguments
    matrix = csr_array((n_arguments * count, arguments.size))
    for varying, terms in _alike(arguments, stated, centre).items():
        own = [name for name in stated if name in varying]
        means = _term_means(arguments, terms, {name: stated[name] for name in own}, varying - {*own}, centre)
        rows = np.ravel_multi_index([cells[name] for name in own], [sizes[name] for name in own]) + np.zeros(count, int)
        rows = (np.arange(n_arguments)[:, None] * (means.shape[0] // n_arguments) + rows).ravel()
        enforce((matrix.nnz + int(np.diff(means.indptr)[rows].sum())) * arguments.response.n_outputs, MOST_CELLS)
        matrix += means[rows]
    eta: Array = (matrix @ arguments.values[:-1]).reshape(n_arguments, count)
    eta[0] += centre.offset
    strength = None if centre.strength is None else np.full(count, centre.strength)
    values, slopes, _ = arguments.response.given(strength).slopes(eta)
    return Estimates(values.T.ravel(), through(slopes, matrix))


def _sources(arguments: Arguments, name: str, stated: Collection[str]) -> frozenset[str]:
    """The inputs that settle this one's value."""
    own = arguments.inputs.by_name[name]
    follows = own.is_step and name not in stated and (own.follows or own.columns <= set(stated))
    return own.columns if follows else frozenset([name])


def _alike(arguments: Arguments, stated: Collection[str], centre: Centre) -> dict[frozenset[str], Terms]:
    """The terms, by the inputs that vary in them."""
    found: dict[frozenset[str], Any] = defaultdict(lambda: Terms([], []))
    found[frozenset()] = Terms([], [], True)
    for kind, numbers in enumerate(arguments.every_term[:2]):
        for number in numbers:
            read = arguments.read_by(Terms((), [number]) if kind else Terms([number]))
            sources = frozenset[str]().union(*(_sources(arguments, name, stated) for name in read))
            found[frozenset(name for name in sources if name not in centre.numbers)][kind].append(number)
    return found


def _term_means(
    arguments: Arguments, terms: Terms, stated: Mapping[str, Column], others: Collection[str], centre: Centre
) -> Matrix:
    """As `Arguments.matrix`, at each combination of `stated`, averaged over those of the `others`."""
    from scipy.sparse import csr_array

    inputs, axes = arguments.inputs, dict(stated)
    for name in sorted(others):
        levels = inputs.by_name[name].levels or ()
        axes[name] = Labels(np.arange(len(levels)), levels)
    enforce(count := prod(map(len, axes.values())), MOST_MEANS)
    places = np.indices([len(each) for each in axes.values()]).reshape(len(axes), count)
    read = arguments.read_by(terms)
    needed = read.union(*(inputs.by_name[name].columns for name in read))
    numbers = {name: centre.numbers[name][np.zeros(count, np.intp)] for name in needed & centre.numbers.keys()}
    values = numbers | {name: column[own] for (name, column), own in zip(axes.items(), places, strict=True)}
    matrix = arguments.matrix(
        arguments.pieces(inputs.with_values(Chunk(count, {}, {}, None, 0, None), values), terms), count
    )
    run, size = count // prod(map(len, stated.values())), matrix.shape[0]
    return csr_array((np.full(size, 1 / run), np.arange(size), np.arange(0, size + 1, run))) @ matrix
