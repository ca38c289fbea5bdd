"""Why a Cox model's estimates are too large where its coefficients are many for its events.

Who stays at risk depends on who had the events, so the information is correlated with the score. To first order, that
inflates the effects by the crowding, times the slope here, over their own curvature.
"""

from maxpost.families.partial import Cox
from maxpost.regression.model.posterior import Iterate

# Past this the expansion says nothing more.
_MOST_CROWDING = 0.8


def crowding_of(iterate: Iterate) -> float:
    """The coefficients without a prior, for each event; 0 for any other family."""
    problem, penalty = iterate.posterior.problem, iterate.posterior.penalty
    if not isinstance(problem.family, Cox):
        return 0.0
    return min(float(((~penalty.covered).sum() - len(problem.basis.aliased)) / problem.totals.y), _MOST_CROWDING)


def selection_slope(iterate: Iterate) -> float:
    """The sum over the rows of each one's residual, times how that changes as the effects grow."""
    batch = iterate.posterior.problem.whole_batch
    local = batch.sets.at(batch.predictor(iterate.beta))
    return max(float(batch.sets.weighted(local.slope) @ local.product(batch.change(iterate.beta))), 0.0)
