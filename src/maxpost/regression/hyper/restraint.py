"""Weak priors on the scales of an additive model under `"auto"`.

With dozens of curves and few rows, some can fit nearly every outcome. The evidence then favours too large a scale, or
no noise at all, and new rows are predicted with a confidence that they do not bear out.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

from maxpost.laws import Normal, StudentT
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.penalty import Penalty
from maxpost.priors.roughness import Roughness
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.starts import baseline_start, rough_dispersion

# Of Student's law on the size of a curve's bends. However large those are, it costs 3 effective parameters.
_DF = 2
# As a logit or a logarithm: that law's scale, and the sd of the law on the standardised slopes' sd.
_USUAL_BEND, _LARGEST_SLOPES = 0.5, 10.0
# Beside a dispersion, fewer curves need no prior. With fewer rows for each, they need it even without "auto".
_MANY_CURVES, _ROWS_A_CURVE = 5, 4


def restrained(problem: Problem, terms: Sequence[LearnedTerm]) -> Sequence[LearnedTerm]:
    family, count, is_auto = problem.family, len(problem.encoder.curves), any(map(_is_numeric_pool, terms))
    if family.has_dispersion:
        if count < _MANY_CURVES or not (is_auto or problem.totals.n < _ROWS_A_CURVE * count):
            return terms
        variance = rough_dispersion(problem, baseline_start(problem, Penalty.flat(problem.basis.coefficients.size)))
        bend = sqrt(variance / problem.observation_curvature) / count
    elif count and is_auto and family.link.name not in ("identity", "inverse"):
        bend, terms = _USUAL_BEND, [_with_slopes_bounded(term) if _is_numeric_pool(term) else term for term in terms]
    else:
        return terms
    # The bends of a coefficient that varies, as in s(x, by=z), are in the units of z.
    smooths = (term for term in problem.encoder.terms if term.smooth and term.smooth.call.by)
    varying = tuple(term.name for term in smooths if term.curves[0].level is None)
    return [
        replace(term, scale_priors=dict.fromkeys(term.names, StudentT(_DF, 0, bend)))
        if isinstance(term, Roughness) and not term.names[0].startswith(varying)
        else term
        for term in terms
    ]


def _is_numeric_pool(term: LearnedTerm) -> bool:
    return isinstance(term, Pool) and term.term is None


def _with_slopes_bounded(pool: LearnedTerm) -> LearnedTerm:
    return replace(pool, scale_priors={pool.names[0]: Normal(0, _LARGEST_SLOPES * pool.unit)})
