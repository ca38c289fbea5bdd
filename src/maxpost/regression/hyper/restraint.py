"""Weak priors on the scales of an additive model under `"auto"`, where outcomes can be separated.

With dozens of curves and few rows, some curve can fit nearly every outcome. Laplace's approximation then favours an
ever larger scale, and new rows are predicted with a confidence that they do not bear out.
"""

from collections.abc import Sequence
from dataclasses import replace

from maxpost.laws import Normal, StudentT
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.roughness import Roughness
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.model.problem import Problem

# On the size of a curve's bends, as a logit or a logarithm. However large those are, it costs 3 effective parameters.
_OF_BENDS = StudentT(2, 0, 0.5)
# On the sd of the standardised slopes.
_LARGEST_SLOPES = 10.0


def restrained(problem: Problem, terms: Sequence[LearnedTerm]) -> Sequence[LearnedTerm]:
    family = problem.family
    is_unitless = not family.has_dispersion and family.link.name not in ("identity", "inverse")
    if not (problem.encoder.curves and is_unitless and any(map(_is_numeric_pool, terms))):
        return terms
    # The bends of a coefficient that varies, as in s(x, by=z), are in the units of z.
    smooths = (term for term in problem.encoder.terms if term.smooth and term.smooth.call.by)
    varying = tuple(term.name for term in smooths if term.curves[0].level is None)
    return [term if term.names[0].startswith(varying) else _with_prior(term) for term in terms]


def _is_numeric_pool(term: LearnedTerm) -> bool:
    return isinstance(term, Pool) and term.term is None


def _with_prior(term: LearnedTerm) -> LearnedTerm:
    if isinstance(term, Roughness):
        return replace(term, scale_priors=dict.fromkeys(term.names, _OF_BENDS))
    if _is_numeric_pool(term):
        return replace(term, scale_priors={term.names[0]: Normal(0, _LARGEST_SLOPES * term.unit)})
    return term
