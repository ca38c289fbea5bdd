"""Which prior falls on which parameter."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from maxpost.arrays import IntArray
from maxpost.errors import InputError, listed, unknown
from maxpost.priors.forms import ElasticNet, JointNormal, Key, Prior, SinglePrior
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.matrices import PenaltyMatrix
from maxpost.priors.multivariate import MultivariateNormal
from maxpost.priors.supplied import Supplied
from maxpost.priors.terms import Jeffreys, PriorTerm


class Assignment(NamedTuple):
    """One prior and the places of the parameters under it. `key` is its name in the user's dict."""

    key: Key
    places: IntArray
    prior: SinglePrior | LearnedTerm


def assign(
    prior: Prior,
    names: Sequence[str],
    groups: Sequence[Mapping[str, Sequence[int]]] = (),
    spared: Sequence[int] = (),
    classes: tuple[int, bool] = (1, False),
) -> list[Assignment]:
    """Match a parsed prior to parameters, leaving out those with a flat one.

    A dict's key is a parameter's name, else a name in one of `groups` (narrowest first), or `"*"`; the narrowest
    that fits wins, but a tuple keeps all that it names. `spared` parameters get a prior only by name, from an earlier
    estimate, or from a matrix that has rows for them. `classes` says how many classes have coefficients, and whether
    that is all of them.
    """
    if prior is None:
        return []
    by_key: dict[Key, SinglePrior] = prior if isinstance(prior, dict) else {"*": prior}
    owner = np.full(len(names), -1)
    keys, named = list(by_key), {}
    if "*" in by_key:
        owner[:], lone = keys.index("*"), by_key["*"]
        covers_all = isinstance(lone, PenaltyMatrix) and lone.size * classes[0] == len(names)
        if isinstance(lone, MultivariateNormal):
            covers_all = bool(lone.names) or len(names) in (len(lone.mean), len(lone.mean) * classes[0])
        if not covers_all and not isinstance(lone, JointNormal | Jeffreys):
            owner[list(spared)] = -1
    if set(keys) - {"*"}:
        wanted = {name for key in keys for name in (key if isinstance(key, tuple) else (key,))}
        scopes = [{name: [place] for place, name in enumerate(names) if name in wanted}, *groups]
        named = {key: _places_of(key, scopes, names) for key in keys if key != "*"}
        for scope in reversed(scopes):
            for number, key in enumerate(keys):
                if isinstance(key, str) and key in scope:
                    owner[list(scope[key])] = number
        for key in (key for key in keys if isinstance(key, tuple)):
            owners = [keys[each] for each in owner[named[key]] if each >= 0]
            if any(isinstance(each, tuple) or each in key for each in owners) or len(set(named[key])) < len(named[key]):
                raise InputError(f"The prior names one of {listed(key)} twice. Give each coefficient one prior.")
            owner[named[key]] = keys.index(key)
    assignments = []
    owned = np.argsort(owner, kind="stable")
    edges = np.searchsorted(owner[owned], np.arange(len(keys) + 1))
    for number, (key, single) in enumerate(by_key.items()):
        places = np.array(named[key]) if isinstance(key, tuple) else owned[edges[number] : edges[number + 1]]
        if single not in (None, ElasticNet(0, 0)) and len(places):
            assignments += _placed(Assignment(key, places, single), names, classes)
    return assignments


def key_text(key: Key) -> str:
    return key if isinstance(key, str) else ", ".join(key) if len(key) <= 3 else f"{key[0]}, …, {key[-1]}"


def _places_of(key: Key, scopes: Sequence[Mapping[str, Sequence[int]]], names: Sequence[str]) -> list[int]:
    places: list[int] = []
    for name in key if isinstance(key, tuple) else (key,):
        if (found := next((scope[name] for scope in scopes if name in scope), None)) is None:
            raise unknown("term or parameter", name, dict.fromkeys(chain(*scopes[:0:-1], names)))
        places += found
    return places


def _placed(assignment: Assignment, names: Sequence[str], classes: tuple[int, bool]) -> list[Assignment]:
    """With a prior that ties its parameters together made to fit them. Each class has its own copy."""
    key, places, prior = assignment
    if isinstance(prior, JointNormal):
        return [Assignment(key, *_matched(prior, places, names))]
    if isinstance(prior, MultivariateNormal) and (prior.names or len(prior.mean) == len(places)):
        return [Assignment(key, _under(prior, places, names), prior._term())]
    if not isinstance(prior, MultivariateNormal | PenaltyMatrix | PriorTerm) or isinstance(prior, Jeffreys):
        return [assignment]
    numbers = places // (len(names) // classes[0])
    by_class = [places[numbers == number] for number in np.unique(numbers)]
    if isinstance(prior, MultivariateNormal):
        return [Assignment(key, _under(prior, own, names), prior._term()) for own in by_class]
    if isinstance(prior, PriorTerm):
        return [Assignment(key, own, Supplied(prior, len(own), classes[1])) for own in by_class]
    term = prior.placed("coefficients" if key == "*" else key_text(key), by_class, names, classes[1])
    return [Assignment(key, term.places, term if prior.strength == "auto" else term.prior(prior.logs))]


def _under(prior: MultivariateNormal, places: IntArray, names: Sequence[str]) -> IntArray:
    """The places of its entries."""
    by_name = {names[place]: place for place in places.tolist()}
    if prior.names is None and len(prior.mean) != len(places):
        raise InputError(
            f"The MultivariateNormal prior has {len(prior.mean):,} entries, and falls on the {len(places):,} "
            f"parameters {listed(by_name)}. Give it an entry for each, or name its own with a dict as its mean."
        )
    for name in prior.names or ():
        if name not in by_name:
            raise unknown("parameter for the MultivariateNormal prior named", name, by_name)
    return places if prior.names is None else np.array([by_name[name] for name in prior.names])


def _matched(joint: JointNormal, places: IntArray, names: Sequence[str]) -> tuple[IntArray, JointNormal]:
    known = {name: place for place, name in enumerate(joint.names)}
    shared = [place for place in places if names[place] in known]
    if not shared:
        raise InputError(
            f"The earlier estimate has {listed(joint.names)}, and none of this model's "
            f"{listed(names[place] for place in places)}. It is matched by name, so use the same names."
        )
    return np.array(shared), joint.marginal([known[names[place]] for place in shared])
