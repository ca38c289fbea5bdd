"""Under heavy tails, another part of the rows may hold an optimum of its own, or an unbounded likelihood."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import Error
from maxpost.families.student import ON_THE_PLANE, StudentFamily
from maxpost.regression.hyper.fitted import Fitted
from maxpost.regression.model.names import coefficient_names
from maxpost.regression.solve.descent import solve
from maxpost.regression.solve.joint import joint_start, start_on
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.trimming import Cloud

# With more degrees of freedom, no sizeable part of the rows is let go.
_HEAVY_DF = 10.0
# In nats: a mode that is less likely than this by more has under 5% of its weight.
_RIVAL_NATS = 3.0
# In errors, summed over the coefficients: a nearer optimum is the same one.
_DISTINCT = 0.5


def rival_notes(fitted: Fitted) -> list[str]:
    solution, problem = fitted.solution, fitted.solution.problem
    if not isinstance(problem.family, StudentFamily):
        return []
    df = fitted.held_family.held.get("df", 1.0)
    if df > _HEAVY_DF or (cloud := Cloud.of(problem)) is None:
        return []
    planes = cloud.planes(solution.beta[problem.basis.coordinates.slices[0]])[1:]
    share = _tied_share(cloud, planes, problem.intercept)
    if share > (1 - share) * (min(df, 1) if fitted.noise.freed else df):
        return [
            f"{share:.0%} of the rows of {problem.encoder.response!r} can be fitted exactly, so the likelihood has no "
            f"bound as sigma falls to 0. This is the best optimum with a sigma above 0. "
            f"{problem.family.remedy_for_collapse(share)}"
        ]
    notes = (_rival(solution, plane) for plane in planes if problem.is_small and problem.basis.columns is None)
    return [note for note in notes if note][:1]


def _tied_share(cloud: Cloud, planes: list[Array], has_intercept: bool) -> float:
    """The most that share a value or lie on one of the planes; 0 if they are so few that some always would."""
    near = ON_THE_PLANE * cloud.median(np.abs(cloud.y))
    counts = [cloud.weights @ (np.abs(cloud.residuals(plane)) <= near) for plane in planes]
    counts.append(np.bincount(np.unique(cloud.y, return_inverse=True)[1], cloud.weights).max() * has_intercept)
    return float(max(counts) / cloud.weights.sum()) if max(counts) > 2 * cloud.columns.shape[1] else 0.0


def _rival(solution: Solution, plane: Array) -> str | None:
    posterior, problem = replace(solution.posterior, rank_checked=True), solution.problem
    with suppress(Error):
        found = solve(posterior, joint_start(posterior, start_on(problem, solution.beta, plane)), certify=False)
        moves = (found.beta - solution.beta) * np.sqrt(np.abs(solution.iterate.information.diagonal))
        behind, own = found.value - solution.value, problem.basis.coordinates.slices[0]
        if abs(behind) < _RIVAL_NATS and np.abs(moves[own]).sum() > _DISTINCT and found.iterate.factor.least_pivot > 0:
            place = int(np.abs(moves[own]).argmax())
            name = coefficient_names(problem.encoder, problem.family)[place]
            return (
                f"The likelihood has a second optimum within {abs(behind):.2g} nats, which takes other rows for the "
                f"outliers: there {name!r} is {found.values[place]:.4g}, and not {solution.values[place]:.4g}. The "
                "errors do not allow for it. Look for a column that tells the two kinds of row apart."
            )
    return None
