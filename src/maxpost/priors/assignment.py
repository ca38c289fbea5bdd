"""Which prior falls on which parameter."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from maxpost.arrays import IntArray
from maxpost.errors import InputError, listed, unknown
from maxpost.priors.forms import ElasticNet, JointNormal, Prior, SinglePrior
from maxpost.priors.terms import Jeffreys


class Assignment(NamedTuple):
    """One prior and the places of the parameters under it. `key` is its name in the user's dict."""

    key: str
    places: IntArray
    prior: SinglePrior


def assign(
    prior: Prior, names: Sequence[str], groups: Sequence[Mapping[str, Sequence[int]]] = (), spared: Sequence[int] = ()
) -> list[Assignment]:
    """Match a parsed prior to parameters, leaving out those with a flat one.

    A dict's key is a parameter's name, else a name in one of `groups` (narrowest first), or `"*"`; the
    narrowest that fits wins. `spared` parameters get a prior only by name, or from an earlier estimate.
    """
    if prior is None:
        return []
    by_key = prior if isinstance(prior, dict) else {"*": prior}
    owner = np.full(len(names), -1)
    keys = list(by_key)
    if "*" in by_key:
        owner[:] = keys.index("*")
        if not isinstance(by_key["*"], JointNormal | Jeffreys):
            owner[list(spared)] = -1
    if set(keys) - {"*"}:
        scopes = [{name: [place] for place, name in enumerate(names)}, *groups]
        for key in keys:
            if key != "*" and not any(key in scope for scope in scopes):
                raise unknown(
                    "term or parameter", key, dict.fromkeys(name for scope in reversed(scopes) for name in scope)
                )
        for scope in reversed(scopes):
            for number, key in enumerate(keys):
                if key in scope:
                    owner[list(scope[key])] = number
    assignments = []
    owned = np.argsort(owner, kind="stable")
    edges = np.searchsorted(owner[owned], np.arange(len(keys) + 1))
    for number, (key, single) in enumerate(by_key.items()):
        places: IntArray = owned[edges[number] : edges[number + 1]]
        if isinstance(single, JointNormal) and len(places):
            places, single = _matched(single, places, names)
        if single not in (None, ElasticNet(0, 0)) and len(places):
            assignments.append(Assignment(key, places, single))
    return assignments


def _matched(joint: JointNormal, places: IntArray, names: Sequence[str]) -> tuple[IntArray, JointNormal]:
    known = {name: place for place, name in enumerate(joint.names)}
    shared = [place for place in places if names[place] in known]
    if not shared:
        raise InputError(
            f"The earlier estimate has {listed(joint.names)}, and none of this model's "
            f"{listed(names[place] for place in places)}. It is matched by name, so use the same names."
        )
    return np.array(shared), joint.marginal([known[names[place]] for place in shared])
