"""Groupings whose scales no data of their shape could tell."""

import numpy as np

from maxpost.errors import InputError
from maxpost.priors.grouped import GroupCovariance
from maxpost.regression.model.grouping import runs_of
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise, PriorPlan


def check_groups(problem: Problem, plan: PriorPlan, noise: Noise) -> None:
    encoder, totals = problem.encoder, problem.totals
    learned = {key for key, _, term in plan.automatic if isinstance(term, GroupCovariance) and term.held is None}
    for run in (run for run in runs_of((*encoder.groups, *encoder.pooled)) if run.name in learned):
        name, n_levels = run.group.name, run.group.n_levels
        if n_levels == 1 and run.group in encoder.groups:
            raise InputError(
                f"The grouping {name!r} has one level in these rows, which says nothing of how levels vary. "
                "Leave that term out."
            )
        # Weights are counts, so a row of weight 2 is two rows of its level.
        if n_levels >= totals.rows >= totals.outcomes and "Intercept" in run.effects:
            columns = run.group.table[run.group.effects.index("Intercept")]
            if np.count_nonzero(problem.column_squares[columns]) >= totals.rows:  # a pooled product has empty levels
                _refuse_one_row_a_level(name, problem, noise)


def _refuse_one_row_a_level(name: str, problem: Problem, noise: Noise) -> None:
    """Counts and trials show by their spread what a level adds. Other responses have no spread to compare with."""
    family, remedy = problem.family, "Leave that term out, or group the rows by a column whose values repeat."
    if family.has_dispersion and noise.dispersion is None:
        reason = "cannot be told from the noise"
        remedy += " If each row's variance is known, pass its inverse as precision=, with dispersion=1."
    elif any(each.name in ("sigma", "dispersion") for each in family.predictors):
        reason = "cannot be told from the noise"
    elif family.has_trials or family.has_cuts:
        reason = "does not show in a single outcome"
    else:
        return
    raise InputError(
        f"{name!r} has a level for each of the {problem.totals.rows:,} rows, so how much its levels vary {reason}. "
        + remedy
    )
