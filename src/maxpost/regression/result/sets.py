"""What only a fit that compares rows within sets has: its fields, their saved form, and their place in a summary."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import listed
from maxpost.estimate.lazy import Lazy, known
from maxpost.estimate.saved import Saved
from maxpost.families.partial import Cox, PartialFamily
from maxpost.regression.inference.baseline import Baseline
from maxpost.regression.inference.proportionality import TOGETHER, ScoreTest, proportionality
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.problem import Problem
from maxpost.regression.result.prediction import Predictor
from maxpost.regression.result.record import RegressionRecord, SetCounts
from maxpost.regression.sets.concordance import concordance
from maxpost.report.numbers import count, number, pvalue
from maxpost.report.records import Description, Table
from maxpost.solvers.addition import Matrix, dense

# The summary remarks on hazards that are not proportional at this level, and shows the tests of so many terms.
_LEVEL, _MOST_TESTS = 0.05, 20


def set_fields(refits: Refits, lazy: Callable[..., Lazy[Any]], *, has_limits: bool) -> dict[str, Any]:
    solution, batch = refits.solution, refits.solution.problem.whole_batch
    sets, strata = batch.sets, batch.responses.rows.strata
    is_cox = isinstance(solution.problem.family, Cox)
    n_strata = 0 if strata is None else int(np.count_nonzero(np.bincount(strata)))
    events = float(sets.weighted(sets.events) @ (sets.components > 0))
    fields = {
        "_set_counts": SetCounts(events, n_strata if is_cox else sets.n_components),
        "_concordance": lazy(lambda: concordance(sets, batch.predictor(solution.beta)), otherwise=np.nan),
    }
    if not is_cox:
        return fields
    return fields | {
        "_baseline": lazy(lambda: Baseline.of(solution, has_limits=has_limits), otherwise=None),
        "_proportionality": lazy(lambda: proportionality(solution, refits.informed or solution.measured), otherwise={}),
    }


def set_notes(problem: Problem) -> list[str]:
    sets, strata = problem.whole_batch.sets, problem.whole_batch.responses.rows.strata
    if merged := sets.line.merged:
        return [
            f"{merged:,} time{'s' * (merged > 1)} that differed from another only by rounding counted as equal to it."
        ]
    if isinstance(problem.family, Cox) or strata is None:
        return []
    if not (idle := np.count_nonzero(np.bincount(strata)) - sets.n_components):
        return []
    return [
        f"{idle:,} set{'s have' if idle > 1 else ' has'} no case or no control, so "
        f"{np.count_nonzero(sets.components == 0):,} of the rows say nothing of the effects."
    ]


def with_null_levels(predictor: Predictor, problem: Problem) -> Predictor:
    """With the value that each combination of aliased columns had in every row.

    One that differed between the sets is taken up by their baselines, in new rows too.
    """
    if not predictor.null_tolerances.size:
        return predictor
    vectors, basis = dense(predictor.null_vectors), problem.basis
    block = basis.plain().block(problem.whole_batch.responses.rows.design)
    least, most = np.array([(values.min(), values.max()) for values in map(block.matvec, vectors.T)]).T
    levels = (least + most) / 2 + (0 if basis.centre is None else basis.centre @ vectors)
    tolerances = np.where(most - least <= predictor.null_tolerances, predictor.null_tolerances, np.inf)
    return replace(predictor, null_vectors=vectors, null_tolerances=tolerances, null_levels=levels)


def set_entries(fit: RegressionRecord) -> dict[str, object] | None:
    if fit._set_counts is None:
        return None
    baseline = fit._baseline()
    return {
        **fit._set_counts._asdict(),
        "concordance": fit._concordance(),
        "proportional_hazards": {name: test._asdict() for name, test in fit._proportionality().items()},
        "baseline": baseline and {name: getattr(baseline, name) for name in Baseline.__dataclass_fields__},
        "null_levels": fit._predictor.null_levels,
    }


def read_set_fields(saved: Saved, width: int) -> dict[str, Any]:
    tests = saved.section("proportional_hazards")
    return {
        "_set_counts": SetCounts(saved.number("events"), saved.get("strata", int)),
        "_concordance": known(saved.number("concordance")),
        "_proportionality": known(
            {name: ScoreTest(*map(tests.section(name).number, ScoreTest._fields)) for name in tests.entries}
        ),
        "_baseline": known(_read_baseline(saved.section("baseline"), width) if saved.has("baseline") else None),
    }


def read_null_levels(saved: Saved, vectors: Matrix) -> Array | None:
    if not isinstance(vectors, np.ndarray):
        raise saved.wrong("null_vectors")
    return saved.vector("null_levels", vectors.shape[1]) if vectors.shape[1] else None


def _read_baseline(saved: Saved, width: int) -> Baseline:
    times, windows, knots = saved.vector("times"), saved.matrix("windows", None, 2), saved.vector("knots")
    strata, logs, variances = (saved.vector(key, len(times)) for key in ("strata", "logs", "variances"))
    if not (len(times) and np.isin(strata, np.arange(len(windows))).all() and (np.diff(strata) >= 0).all()):
        raise saved.wrong("strata")
    if not (len(knots) and knots[0] >= 0 and knots[-1] == len(times) - 1 and (np.diff(knots) > 0).all()):
        raise saved.wrong("knots")
    means = saved.matrix("means", len(knots), width) if saved.has("means") else None
    return Baseline(
        times, strata.astype(np.intp), logs, variances, knots.astype(np.intp), means, windows, saved.number("df")
    )


def with_sets(description: Description, fit: RegressionRecord) -> Description:
    assert fit._set_counts is not None
    family = fit._predictor.family
    assert isinstance(family, PartialFamily)
    (events, strata), facts, tests = fit._set_counts, dict(description.facts), fit._proportionality()
    by = f" by {facts['Strata']}" if "Strata" in facts else ""
    if not isinstance(family, Cox):
        facts["Strata"] = f"{strata:,} matched set{'s' * (strata != 1)}{by}, with {count(events)} cases"
    elif strata:
        facts["Strata"] = f"{strata:,}{by}, each with its own baseline hazard"
    measures = {} if np.isnan(value := fit._concordance()) else {"Concordance": f"{value:.4f} (0.5 is chance)"}
    notes = _proportionality_notes(tests)
    if np.isnan(fit.loglik):
        notes.append(
            "The levels are too many for the determinant in their likelihood, so there is no log-likelihood and no "
            "test of proportional hazards, and the scales rest on estimated traces."
        )
    return Description(
        family.title,
        facts,
        {**measures, **description.measures},
        [*description.tables, *_proportionality_tables(tests)],
        [*description.notes, *notes],
    )


def _proportionality_tables(tests: Mapping[str, ScoreTest]) -> list[Table]:
    if not tests:
        return []
    names = [name for name in tests if name != TOGETHER]
    if len(names) > _MOST_TESTS:
        names = sorted(names, key=lambda name: np.nan_to_num(tests[name].p, nan=2))[:_MOST_TESTS]
    names += [TOGETHER] * (len(names) > 1)
    statistics, df, p = zip(*(tests[name] for name in names), strict=True)
    cells = {"chi-squared": map(number, statistics), "df": map(count, df), "p": map(pvalue, p)}
    return [Table("Proportional hazards", names, {heading: list(column) for heading, column in cells.items()})]


def _proportionality_notes(tests: Mapping[str, ScoreTest]) -> list[str]:
    if not tests or not tests[TOGETHER].p < _LEVEL:
        return []
    terms = sorted((name for name in tests if name != TOGETHER and tests[name].p >= 0), key=lambda name: tests[name].p)
    worst = terms[:1] + [name for name in terms[1:] if tests[name].p < _LEVEL / len(terms)]
    return [
        f"The hazards seem not to be proportional, most clearly in {listed(worst, 4)}. A coefficient is then a mean "
        "over time, and plot() shows how it changes. Pass such a column as strata=, or split the rows at some times "
        "with entry=, and give it an effect in each period."
    ]
