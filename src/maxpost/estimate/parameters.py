"""Parameters by name, as the user's own functions and arguments have them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from maxpost.arrays import Array, IntArray

Links = Mapping[str, tuple[int, Callable[[Array], Array]]]
"""For a parameter that is held on another scale, as sigma is as `log(sigma)`: that one's place, and the way back."""

_ENTRY = re.compile(r"(.+)\[(\d+(?:, ?\d+)*)\]", re.ASCII)


def vectors_among(places: Mapping[str, int]) -> dict[str, IntArray]:
    """The places of each whole array whose entries are named as in `w[0]` or `m[0, 1]`."""
    entries: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)
    for name, place in places.items():
        if name.endswith("]") and (entry := _ENTRY.fullmatch(name)):
            entries[entry[1]][tuple(map(int, entry[2].split(",")))] = place
    vectors = {}
    for name, own in entries.items():
        shape = tuple(index + 1 for index in max(own))
        if np.prod(shape, dtype=float) == len(own) and sorted(own) == list(np.ndindex(shape)):
            vectors[name] = np.array([own[index] for index in np.ndindex(shape)]).reshape(shape)
    return vectors


class Parameters(Mapping[str, Any]):
    """`p["a"]` or `p.a` is a number. `p["w"]` is the array of `w[0]`, `w[1]` and so on, as is `p[["a", "b"]]`."""

    def __init__(self, places: Mapping[str, int], vectors: Mapping[str, IntArray], links: Links, values: Array) -> None:
        self._places, self._vectors, self._links, self._values = places, vectors, links, values

    def __getitem__(self, name: Any) -> Any:
        if not isinstance(name, str):
            if not np.iterable(name):
                raise KeyError(name)
            return np.array([self[each] for each in name])
        if name in self._places:
            return self._values[self._places[name]]
        if name in self._links:
            place, back = self._links[name]
            return back(self._values[[place]])[0]
        return self._values[self._vectors[name]]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(f"p is a mapping of the parameters by name, and has no {name!r}.")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._values[list(self._places.values())], dtype)

    def offered(self) -> list[str]:
        return [*self._links, *self._vectors, *self._places]
