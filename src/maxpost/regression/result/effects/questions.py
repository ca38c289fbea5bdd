"""From the arguments of `effects`, `means` and `contrasts` to their quantities."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from maxpost.arrays import Array, checked_level
from maxpost.errors import InputError, listed, unknown
from maxpost.estimate.multiplicity import adjusted, checked_adjustment
from maxpost.formula.inputs import Input, Inputs
from maxpost.regression.result.effects.arguments import Arguments
from maxpost.regression.result.effects.averages import Average, PlainSlopes, Slope, at_values, averaged
from maxpost.regression.result.effects.grid import Centre, centre_of, grid_means, numbers_to_centre
from maxpost.regression.result.effects.limits import MOST_CELLS, MOST_MEANS, MOST_PAIRS, enforce
from maxpost.regression.result.effects.quantities import Estimates, Quantities, differences, reach_of_differences
from maxpost.regression.result.effects.settings import Setting, distinct_values, every_level, stated_values
from maxpost.regression.result.effects.sources import Population, chunks_of
from maxpost.regression.result.prediction import GroupChoice
from maxpost.regression.result.record import RegressionRecord
from maxpost.tables.chunks import RowError
from maxpost.tables.containers import is_single

if TYPE_CHECKING:
    import pandas as pd

_OVER = ("grid", "rows")


def marginal_effects(
    fit: RegressionRecord,
    columns: Any = None,
    by: Any = None,
    data: Any = None,
    *,
    scale: str = "response",
    groups: GroupChoice = False,
    weights: Any = None,
    offset: Any = None,
) -> Quantities:
    """By subgroup, effect and class."""
    inputs = Inputs.of(fit._predictor.encoder)
    by, further = _subgrouping(inputs, by)
    arguments = Arguments.of(fit, inputs, scale, groups, by)
    chosen = _chosen(arguments, columns)
    grouped = frozenset[str]().union(*arguments.read_by_groups)
    plain = [
        each.name for each in chosen if not each.levels and inputs.is_plain(each.name) and each.name not in grouped
    ]
    averages: list[Average] = [PlainSlopes(arguments, plain)] if plain else []
    rows = {name: [name] for name in plain}
    with _without_row_numbers():
        for each in (each for each in chosen if each.name not in rows):
            if each.levels:
                averages.append(at_values(arguments, {each.name: every_level(each).column}, each.reference))
                rows[each.name] = [f"{each.name}[T.{level}]" for level in each.levels]
                del rows[each.name][each.reference]
            else:
                averages.append(Slope(arguments, each.name))
                rows[each.name] = [each.name]
        with chunks_of(arguments, Population(data, weights, offset), "effects()", further) as chunks:
            keys, (values, jacobian) = averaged(arguments, averages, chunks, by)
    # The plain numbers came first.
    places = {row: place for place, row in enumerate(row for own in rows.values() for row in own)}
    names = [row for each in chosen for row in rows[each.name]]
    if (order := [places[row] for row in names]) != sorted(order):
        moved = np.arange(len(values)).reshape(len(keys), len(names), -1)[:, order].ravel()
        values, jacobian = values[moved], jacobian[moved]
    index = _index(arguments, by, keys, {None: names})
    is_difference = np.repeat([bool(each.levels) for each in chosen], [len(rows[each.name]) for each in chosen])
    reach = np.where(is_difference, reach_of_differences(arguments.response.bounding_link), np.inf)
    reach = np.tile(reach.repeat(arguments.response.n_outputs), len(keys))
    return Quantities(fit, values, jacobian, index, _in_constant(arguments, values, 0), reach=reach)


def marginal_means(
    fit: RegressionRecord,
    column: Any,
    by: Any = None,
    scale: str = "response",
    *,
    at: Any = None,
    over: str = "grid",
    data: Any = None,
    groups: GroupChoice = False,
    weights: Any = None,
    offset: Any = None,
) -> Quantities:
    """By the columns of `by`, the others that have several values in `at`, the column's value, and the class."""
    if not isinstance(over, str) or over not in _OVER:
        raise unknown("choice of over=", over, _OVER)
    inputs, population = Inputs.of(fit._predictor.encoder), Population(data, weights, offset)
    settings = stated_values(inputs, at)
    focus, (by, further) = _focus(inputs, column, settings), _subgrouping(inputs, by)
    if focus.name in by:
        raise InputError(f"{focus.name!r} is both the column and in by=. Leave it out of by=.")
    if further and over == "grid":
        inputs.find(further[0])
    arguments = Arguments.of(fit, inputs, scale, groups, [focus.name, *by, *settings])
    subgroups = [name for name in by if name not in settings and over == "rows"]
    shown = [name for name in by if name not in subgroups]
    shown += [name for name, each in settings.items() if each.is_list and name not in (*by, focus.name)] + [focus.name]
    for each in (inputs.by_name[name] for name in shown if name not in settings):
        settings[each.name] = every_level(each) if each.levels else distinct_values(arguments, each, population)
    stated = {name: settings[name].column for name in dict.fromkeys([*shown, *settings])}
    keys: list[tuple[Any, ...]] = [()]
    with _without_row_numbers():
        if over == "grid":
            values, jacobian = grid_means(arguments, stated, _centre(arguments, stated, population))
        else:
            enforce(int(np.prod([len(each) for each in stated.values()], dtype=float)), MOST_MEANS)
            places = np.indices([len(each) for each in stated.values()]).reshape(len(stated), -1)
            average = at_values(arguments, {name: stated[name][own] for name, own in zip(stated, places, strict=True)})
            with chunks_of(arguments, population, "over='rows'", further) as chunks:
                keys, (values, jacobian) = averaged(arguments, [average], chunks, subgroups)
    index = _index(arguments, subgroups, keys, {name: settings[name].labels for name in shown})
    return Quantities(
        fit,
        values,
        jacobian,
        index,
        _in_constant(arguments, values, 1),
        arguments.response.bounding_link,
        bool(arguments.response.classes(fit.classes)),
    )


def contrast_table(means: Quantities, adjust: str | None, level: float) -> pd.DataFrame:
    """Each later level less each earlier one. The pairs of one subgroup and class are a family."""
    import pandas as pd

    checked_adjustment(adjust), checked_level(level)
    index, has_classes = means.index, means.has_classes
    axis = -1 - has_classes
    labels, n_classes = index.unique(index.nlevels + axis), len(index.unique(index.nlevels - 1)) if has_classes else 1
    if len(labels) < 2:
        raise InputError(f"Contrasts need two levels or values of {index.names[axis]!r}, and there is one.")
    enforce(len(index) * (len(labels) - 1) // 2, MOST_PAIRS)
    enforce(means.jacobian.nnz * (len(labels) - 1) // 2, MOST_CELLS)
    cells, (first, second) = np.arange(len(index)).reshape(-1, len(labels), n_classes), np.triu_indices(len(labels), 1)
    later, earlier = cells[:, second], cells[:, first]
    values, jacobian = differences(Estimates(means.values, means.jacobian), later.ravel(), earlier.ravel())
    texts = np.array(list(map(str, labels)), object)
    arrays = [index.get_level_values(place)[later.ravel()] for place in range(index.nlevels)]
    arrays[axis] = pd.Index(
        np.broadcast_to((texts[second] + " - " + texts[first])[:, None], later.shape).ravel(), name=index.names[axis]
    )
    in_constant = (means.in_constant[later] - means.in_constant[earlier]).ravel()
    index = pd.MultiIndex.from_arrays(arrays) if len(arrays) > 1 else arrays[0]
    pairs = Quantities(means.fit, values, jacobian, index, in_constant, reach=means.reach_of_differences)
    pairs.warn_of_gaps()
    families = np.arange(later.size).reshape(later.shape).swapaxes(1, 2).reshape(-1, len(first))
    return adjusted(pairs.derived(), families, adjust, level, pairs.index)


def _names(given: Any, argument: str) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) or is_single(given) else list(given)
    if (wrong := next((name for name in names if not isinstance(name, str)), "")) != "":
        raise InputError(f"{argument} takes the names of columns, as text; got {wrong!r:.80}.")
    return list(dict.fromkeys(map(str, names)))


def _subgrouping(inputs: Inputs, by: Any) -> tuple[list[str], list[str]]:
    """The columns of `by`, and those of them that are not in the model."""
    names = list(dict.fromkeys(inputs.aliases.get(name, name) for name in _names(by, "by=")))
    return names, [name for name in names if name not in inputs.by_name]


def _chosen(arguments: Arguments, columns: Any) -> list[Input]:
    """The inputs that have effects: of each column, its own and those of its steps."""
    inputs, layout = arguments.inputs, arguments.inputs.layout
    effects = (
        place for group in layout.coded_groups for bar in group.bars for term in bar.terms for place in term.factors
    )
    read = inputs.read_by(effects).union(name for name, terms in inputs.terms_of.items() if terms)

    def has_effect(each: Input) -> bool:
        return each.name in read and (len(each.levels) > 1 if each.levels else each.name in inputs.sloping)

    if columns is None:
        if not (found := list(filter(has_effect, inputs.by_name.values()))):
            raise InputError("The model has no column with a slope or with levels to compare, so it has no effects.")
        return found
    chosen: dict[str, Input] = {}
    for own in map(inputs.find, _names(columns, "columns")):
        if not (found := list(filter(has_effect, [own, *inputs.steps_of([own.name])]))):
            raise _no_effect(own)
        chosen |= {each.name: each for each in found}
    if not chosen:
        raise InputError("columns is empty. Name some, or leave it out for all.")
    return list(chosen.values())


def _no_effect(own: Input) -> InputError:
    if not own.levels:
        return InputError(
            f"{own.name!r} enters the model only through steps, so it has no slope. Compare two values instead, as in "
            f"contrasts({own.name!r}, at={{{own.name!r}: [1, 2]}}, over='rows')."
        )
    if len(own.levels) == 1:
        return InputError(f"{own.name!r} has only the level {listed(own.levels)}, so it has no effect.")
    return InputError(f"{own.name!r} is a grouping, which has no reference level. Use means({own.name!r}), or groups.")


def _focus(inputs: Inputs, column: Any, settings: Mapping[str, Setting]) -> Input:
    """A column that the model knows only through one category, as `d` in `C(month(d))`, stands for that."""
    own = inputs.find(column)
    steps = inputs.steps_of([own.name])
    is_hidden = own.name not in settings and not own.levels and not inputs.terms_of[own.name]
    return steps[0] if is_hidden and len(steps) == 1 else own


def _centre(arguments: Arguments, stated: Mapping[str, Any], population: Population) -> Centre:
    """Without numbers to centre, no rows are needed."""
    names, offset = numbers_to_centre(arguments, stated), population.offset
    is_number = isinstance(offset, int | float) and np.isfinite(offset) and not arguments.predictor.family.has_classes
    is_settled = is_number if offset is not None else not arguments.predictor.has_offset
    if is_settled and not (names or arguments.response.needs_strength):
        return Centre(offset=offset or 0.0)
    with chunks_of(arguments, population, f"The mean of {listed(names or ['the offset'], 4)}") as chunks:
        return centre_of(arguments, names, chunks)


def _in_constant(arguments: Arguments, values: Array, if_linear: float) -> Array:
    return np.full(len(values), if_linear) if arguments.response.is_linear else values


def _index(
    arguments: Arguments, by: Sequence[str], keys: list[tuple[Any, ...]], axes: Mapping[Any, Sequence[Any]]
) -> pd.Index:
    import pandas as pd

    classes = arguments.response.classes(arguments.fit.classes)
    indexes = [pd.Index(own, name=name) for name, own in axes.items()]
    indexes += [pd.Index(classes, name=arguments.predictor.encoder.response)] if classes else []
    if not by and len(indexes) == 1:
        return indexes[0]
    first, *others = np.indices([len(keys), *map(len, indexes)]).reshape(1 + len(indexes), -1)
    arrays = [pd.Index([key[place] for key in keys], name=name)[first] for place, name in enumerate(by)]
    arrays += [index[own] for index, own in zip(indexes, others, strict=True)]
    # Levels in the order of their rows keep the index sorted, as pandas wants it for a lookup.
    codes, levels = zip(*(each.factorize() for each in arrays), strict=True)
    return pd.MultiIndex(levels, codes, names=[each.name for each in arrays])


@contextmanager
def _without_row_numbers() -> Iterator[None]:
    """The rows were sound as they stood, so a fault is in the values that the question gave them."""
    try:
        yield
    except RowError as error:
        raise InputError(error.naming("a row that this question makes up")) from None
