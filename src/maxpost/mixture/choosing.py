"""The number of components, by BIC."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

from maxpost.mixture.doubts import are_empty
from maxpost.mixture.model import Model
from maxpost.mixture.search import Found, best_maximum, finished
from maxpost.mixture.spreads import COARSE

# BIC can rise before it falls, so the search goes on for so many more components.
_PATIENCE = 3


class Candidate(NamedTuple):
    """`blurred_bic` is of values that are spread over the cells of their rounding. A spare component has no rows."""

    found: Found
    loglik: float
    bic: float
    blurred_bic: float
    is_coarse: bool
    has_spare: bool


def candidate(found: Found) -> Candidate:
    model, here = found.model, found.summit.at
    loglik, is_rounded = float(here.logpdf @ model.rows.counts), model.has_spread and model.rows.step.any()
    costs = model.blur_costs(here) if is_rounded else 0.0
    if model.prior.blurs:
        loglik = float(model.under(blurs=False).evaluate(here.mixture).logpdf @ model.rows.counts)
    bic = log(model.rows.n) * (here.gradient.size - 1) - 2 * loglik
    is_coarse = bool(is_rounded and model.coarseness(here).max() > COARSE)
    return Candidate(found, loglik, bic, bic + 2 * costs, is_coarse, bool(are_empty(model, here).any()))


def choose(model: Model, counts: Sequence[int], *, is_open: bool) -> tuple[int | None, dict[int, Candidate | None]]:
    """The best of `counts`, and all that were tried. An open search stops when BIC has turned."""
    candidates: dict[int, Candidate | None] = {}
    for count in counts:
        fewer = candidates.get(count - 1)
        found = best_maximum(model, count, fewer and fewer.found.summit.at.mixture, is_final=len(counts) == 1)
        candidates[count] = found and candidate(found)
        if is_open and count - (_best(candidates) or 0) >= _PATIENCE:
            break
    best = _best(candidates)
    while len(counts) > 1 and best and (rough := candidates[best]):
        found = finished(rough.found.model, rough.found.summit.at.mixture)
        candidates[best] = found and candidate(found)
        if found:
            break
        best = _best(candidates)
    return best, candidates


def _best(tried: dict[int, Candidate | None]) -> int | None:
    """A density at rounded values overrates a component that rests on them, so such a fit must win when blurred."""
    candidates = {count: each for count, each in tried.items() if each}
    candidates = {count: each for count, each in candidates.items() if not each.has_spare} or candidates
    best = min(candidates, key=lambda count: candidates[count].blurred_bic, default=None)
    if best is None or candidates[best].is_coarse:
        return best
    return min((count for count, each in candidates.items() if not each.is_coarse), key=lambda n: candidates[n].bic)
