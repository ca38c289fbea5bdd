"""What a result says of its smooths: a line for each curve, which is saved with it."""

from dataclasses import replace

import numpy as np

from maxpost.errors import Error
from maxpost.estimate.saved import Saved
from maxpost.formula.encoder import Encoder
from maxpost.formula.smooths.terms import SmoothCurve
from maxpost.regression.inference.clustered import OneWay, clustered
from maxpost.regression.inference.covariance import Errors
from maxpost.regression.inference.refits import Refits
from maxpost.regression.result.record import RegressionRecord
from maxpost.regression.smooths.significance import CurvePosterior, SmoothRow
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start
from maxpost.report.numbers import MISSING, pvalue
from maxpost.report.records import Legend, Table

# A curve is steep if its root mean square is over so many logits. A p-value under the second needs no second test.
_STEEP, _CLEAR = 3.0, 1e-10
# For each row, a precision that holds a coefficient at 0.
_HOLDING = 1e6


def smooth_rows(refits: Refits, errors: Errors | None, df: float) -> dict[str, SmoothRow]:
    """By curve. `df` is the residual one."""
    solution, rows = refits.solution, {}
    layout, precision = solution.problem.basis.coefficients, refits.penalty.precision
    sandwich = errors.sandwich if errors else None
    is_tested = not refits.fitted.is_exact and (errors is None or errors.kind == "model" or sandwich is not None)
    iterate = refits.informed or solution.measured
    for curve in solution.problem.encoder.curves:
        found, p = CurvePosterior.at(iterate, curve), np.nan
        if is_tested and sandwich and sandwich.clusters:
            # A curve takes up part of the clusters' own effects, so their spread is measured without it.
            without = clustered(replace(sandwich.bread, beta=solution.beta + found.removal(solution.values)))
            p = found.pvalue(
                solution.values, without.root, np.inf, without.scores if isinstance(without, OneWay) else None
            )
        elif is_tested:
            p = found.pvalue(solution.values, sandwich.root if sandwich else None, df)
            if not sandwich and _may_hide(refits, curve, p):
                p = min(p, _score_test(refits, curve, df))
        rows[curve.name] = SmoothRow(found.edf, p, precision[layout.places(curve.columns)[: len(curve.columns)]])
    return rows


def _may_hide(refits: Refits, curve: SmoothCurve, p: float) -> bool:
    """A curve that all but separates the outcomes leaves no information at the estimate (Hauck and Donner 1977)."""
    solution = refits.solution
    own = solution.values[solution.problem.basis.coefficients.places(curve.columns)]
    return bool(solution.problem.family.can_escape and p > _CLEAR and np.linalg.norm(own) > _STEEP)


def _score_test(refits: Refits, curve: SmoothCurve, df: float) -> float:
    """On the likelihood's parabola where the curve is 0."""
    problem, penalty = refits.whole, refits.penalty
    held = penalty.precision.copy()
    held[problem.basis.coefficients.places(curve.columns)] += _HOLDING * problem.totals.weight
    start = problem.basis.to_user(baseline_start(problem, penalty))
    try:
        values = refits.least(replace(penalty, precision=held), start)[0]
    except Error:
        return 1.0
    posterior = replace(refits.solution.posterior, problem=problem)
    iterate = posterior.at(problem.basis.from_user(values), problem.strategy.exact_form(penalty))
    if not np.isfinite(iterate.value):
        return 1.0
    return CurvePosterior.at(iterate, curve).pvalue(Solution(iterate, iterate.step()).values, None, df)


def unknown_rows(encoder: Encoder) -> dict[str, SmoothRow]:
    return {curve.name: SmoothRow(np.nan, np.nan, np.full(len(curve.columns), np.nan)) for curve in encoder.curves}


def updated_rows(fit: RegressionRecord, earlier: RegressionRecord) -> dict[str, SmoothRow]:
    """After an update, under the earlier fit's strengths. Its sandwich cannot be carried into a test."""
    rows, predictor, values = {}, fit._predictor, np.nan_to_num(fit._values)
    before = earlier._even_if_changed(lambda each: each._smooths())
    for curve in predictor.encoder.curves:
        precision, root = before[curve.name].precision, fit._root("The table of smooths")
        found = CurvePosterior.of(root, precision, curve, predictor.layout, predictor.family.is_shift_invariant)
        p = found.pvalue(values, None, earlier.residual_df) if earlier.cov_kind == "model" else np.nan
        rows[curve.name] = SmoothRow(found.edf, p, precision)
    return rows


def read_smooth_rows(saved: Saved, encoder: Encoder) -> dict[str, SmoothRow]:
    rows = {}
    for curve in encoder.curves:
        own = saved.section("smooths").section(curve.name)
        rows[curve.name] = SmoothRow(own.number("edf"), own.number("p"), own.vector("precision", len(curve.columns)))
    return rows


def smooth_tables(fit: RegressionRecord) -> list[Table]:
    rows = fit._smooths()
    terms = [term for term in fit._predictor.encoder.terms for _ in term.curves]
    columns = {
        "knots": [" x ".join(map(str, term.smooth.means.shape)) for term in terms if term.smooth],
        "edf": [MISSING if np.isnan(row.edf) else f"{row.edf:z.2f}" for row in rows.values()],
        "p": [MISSING if np.isnan(row.p) else pvalue(row.p) for row in rows.values()],
    }
    return [Table("Smooths", list(rows), columns)] if rows else []


def smooth_notes(fit: RegressionRecord) -> list[str]:
    encoder = fit._predictor.encoder
    if not encoder.curves:
        return []
    legend = "edf is how many coefficients a smooth is worth, 1 for a straight line, and p tests that it is 0."
    notes: list[str] = [Legend(legend)]
    present = {term.name for term in encoder.terms} | {group.name for group in encoder.groups}
    for term in encoder.terms:
        if term.smooth and term.smooth.call.by and len(term.curves) > 1:
            by, prefix = term.smooth.call.by.name, term.name.removesuffix(term.smooth.call.name)
            if present.isdisjoint({prefix + by, f"{prefix}C({by})", prefix + by.removeprefix("C(").removesuffix(")")}):
                notes.append(f"Each curve of {term.name} sums to 0, so the levels share a mean. Add + {by} to free it.")
    return notes
