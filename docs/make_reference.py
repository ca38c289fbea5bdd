"""Write reference.md from the docstrings: `python docs/make_reference.py`."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import maxpost as mp
from maxpost import sklearn
from maxpost.estimate.base import Estimate
from maxpost.estimate.posterior.result import PosteriorSample
from maxpost.estimate.wald import WaldTest
from maxpost.regression.path import Path as PriorPath
from maxpost.regression.result.groups import Group

TARGET = Path(__file__).with_name("reference.md")
SECTIONS = {
    "regression": "Regression",
    "families": "Regression",
    "sklearn": "scikit-learn",
    "priors": "Priors",
    "distribution": "Distributions",
    "mixture": "Distributions",
    "fusion": "Measurements and any likelihood",
    "estimate": "Every estimate",
    "loading": "Every estimate",
    "information": "Information",
    "laws": "Laws",
    "tables": "Files",
    "errors": "Errors",
}


def signature(function):
    """Without annotations, which would drown the names."""
    kept = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([each for each in kept if each.name not in ("self", "cls")]))


def prose(docstring):
    """A docstring with its `Args:` and like sections as lists."""
    text = re.sub(r"\n {8,}", " ", inspect.cleandoc(docstring or ""))
    text = re.sub(r"^(Args|Attributes|Returns|Raises):$", r"*\1*\n", text, flags=re.MULTILINE)
    text = re.sub(r"(?<=\*Returns\*\n\n) {4}", "", text)
    return re.sub(r"^ {4}(\w+(?:, \w+)*): ", r"- `\1`: ", text, flags=re.MULTILINE)


def members(kind):
    if kind.__base__.__name__.endswith(("Record", "Diagnosed", "Questioned")):  # each is a part of one result
        yield from members(kind.__base__)
    for name, member in vars(kind).items():
        is_property = isinstance(member, property | cached_property)
        if name.endswith("_request"):  # scikit-learn adds these, in words that change with its version
            continue
        if not name.startswith("_") and (is_property or inspect.isroutine(member)) and member.__doc__:
            call = "" if is_property else signature(getattr(kind, name))
            yield f"- `.{name}{call}`: {' '.join(prose(member.__doc__).split())}"


def entry(thing, is_called):
    heading = thing.__name__ + (signature(thing) if is_called else "")
    listing = "\n".join(members(thing)) if inspect.isclass(thing) else ""
    return "\n\n".join(filter(None, [f"### `{heading}`", prose(thing.__doc__), listing]))


def public_kinds(base):
    for kind in base.__subclasses__():
        if kind.__module__.startswith("maxpost.") and "kind" in vars(kind):
            yield kind
        yield from public_kinds(kind)


def reference():
    public = [getattr(mp, name) for name in mp.__all__] + [sklearn.MAPClassifier, sklearn.MAPRegressor]
    results = [PriorPath, Group, PosteriorSample, WaldTest, *public_kinds(Estimate)]
    sections = {title: [] for title in SECTIONS.values()}
    for thing in public + sorted(results, key=lambda kind: kind.__name__):
        is_made_for_you = thing in (*results, Estimate, mp.Law) or thing.__module__ == "maxpost.errors"
        sections[SECTIONS[thing.__module__.split(".")[1]]].append(entry(thing, not is_made_for_you))
    body = [part for title, entries in sections.items() for part in (f"## {title}", *entries)]
    return (
        "\n\n".join(["# API reference", "Made from the docstrings by `python docs/make_reference.py`.", *body]) + "\n"
    )


if __name__ == "__main__":
    TARGET.write_text(reference(), encoding="utf-8")
