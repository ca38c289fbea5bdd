"""Which factors of a term lose their reference column, so that no term repeats what earlier ones span.

The choices are formulaic's, so the columns are those of its model matrix.
"""

from collections.abc import Sequence
from itertools import product
from typing import TypeAlias

from maxpost.formula import limits
from maxpost.formula.parsing import Product

Coding: TypeAlias = tuple[tuple[int, bool], ...]
"""One run of columns: the product of these factors, each marked with whether it is reduced."""


def choose_codings(
    terms: Sequence[Product], spans_intercept: Sequence[bool], every_level: Sequence[bool], intercept: bool
) -> list[tuple[Coding, ...]]:
    spanned: set[frozenset[tuple[int, bool]]] = {frozenset()} if intercept else set()
    codings: list[tuple[Coding, ...]] = []
    steps = 0
    for term, in_full in zip(terms, every_level, strict=True):
        choices = [((place, True), None) if spans_intercept[place] else ((place, False),) for place in term]
        spans = [tuple(filter(None, choice)) for choice in product(*choices)]
        fresh = [span for span in spans if frozenset(span) not in spanned]
        steps += len(spans) - 1 + (0 if in_full else (len(fresh) - 1) ** 2)
        remedy = "Use interactions of fewer categories."
        limits.enforce(steps, limits.EXPANSION_STEPS, "The formula's number of products", remedy)
        # Levels that a prior pulls to zero cannot stand in for the intercept, or for a common slope.
        spanned.update(map(frozenset, spans[:-1] if in_full else spans))
        codings.append((tuple((place, False) for place in term),) if in_full else tuple(_merged(fresh)))
    return codings


def _merged(spans: list[Coding]) -> list[Coding]:
    """Apply "rest + rest:reduced = rest:full" for as long as it applies."""
    merged: list[Coding] = []
    for span in sorted(spans, key=len):
        _absorb(merged, span)
    return merged


def _absorb(merged: list[Coding], span: Coding) -> None:
    factors = set(span)
    for rest in merged:
        if len(rest) == len(span) - 1 and factors.issuperset(rest):
            ((place, reduced),) = factors.difference(rest)
            if reduced:
                merged.remove(rest)
                widened = tuple((at, False) if at == place else (at, flag) for at, flag in span)
                merged[:] = _merged([*merged, widened])
                return
    merged.append(span)
