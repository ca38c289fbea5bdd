"""A parameter that is an array has a name for each entry: `w[0]`, or `m[0, 1]`."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from math import prod
from typing import Any

import numpy as np

_ELEMENT = re.compile(r"(\w+)\[(\d{1,9}(?:, \d{1,9})*)\]")


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{', '.join(map(str, index))}]" for index in np.ndindex(shape)] if shape else [name]


def vector_places(names: Iterable[str]) -> dict[str, list[int]]:
    """The places of each array's entries among `names`."""
    places = defaultdict(list)
    for place, name in enumerate(names):
        if name.endswith("]") and (element := _ELEMENT.fullmatch(name)):
            places[element[1]].append(place)
    return dict(places)


def regrouped(values: Mapping[str, Any], wanted: Container[str] | None = None) -> dict[str, Any]:
    """With the entries of each `wanted` array put together again, if they are all there and in order."""
    names = list(values)
    owners, arrays = dict[str, str](), {}
    for name, places in vector_places(names).items():
        own = [names[place] for place in places]
        shape = tuple(int(index) + 1 for index in own[-1][len(name) + 1 : -1].split(", "))
        is_wanted = name not in values and (wanted is None or name in wanted)
        if is_wanted and prod(shape) == len(own) and own == element_names(name, shape):
            arrays[name] = np.reshape([values[each] for each in own], shape)
            owners |= dict.fromkeys(own, name)
    return {owners.get(name, name): arrays[owners[name]] if name in owners else values[name] for name in names}
