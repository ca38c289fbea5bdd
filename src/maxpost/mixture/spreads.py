"""The scale of the default prior, and whether a component has a spread of its own.

A prior as wide as all the data would swamp components that lie far apart, and one as wide as the typical component
would swamp a narrow peak. So its covariance is the harmonic mean of those that the data settle, which is less than
any of them times their number.
"""

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.mixture.ascent import Summit, climb
from maxpost.mixture.model import Evaluation, Model
from maxpost.solvers.dense import triangle

_NEXT_TO_NOTHING = 1e-20
# The prior's scale is settled once it is within this factor of what the fit gives.
_SETTLED, _MOST_TURNS = 2.0, 8
# A root that is worse conditioned gives a covariance whose least variance is rounding.
_FLATTEST = 1e6
# Without a prior: the least rows beyond the columns, and the least share of the data's sd, of a proper component.
_SPARE_ROWS, _LEAST_SHARE, _APART = 1.5, 0.02, 0.1
COARSE = 1.5
"""A component whose sd is less than the rounding's step over this gains by resting on the rounded values."""


def pooled(model: Model, cells: Array) -> Array:
    """The covariance within the cells of one partition, or where they have too few rows, a share of the whole."""
    count, width = len(cells), model.rows.width
    is_settled = len(model.rows) > count + width or (model.prior.blurs and model.rows.step.all())
    cells, share = (cells, 1) if is_settled else (np.ones((1, len(model.rows))), 1 / count**2)
    log_weights, parts = model.under(scatter=_NEXT_TO_NOTHING * np.eye(width)).from_cells(cells[None]).at(0)
    roots = model.roots(parts)
    scatter = share * np.einsum("k,kij,klj->il", np.exp(log_weights), roots, roots)
    return np.asarray(scatter + np.diag(1e-9 * scatter.diagonal() + _NEXT_TO_NOTHING))


def are_settled(model: Model, here: Evaluation) -> BoolArray:
    """The components that have enough different rows, and that explain far more than chance would."""
    rows, counts, shares = model.rows, model.counts(here), here.shares
    distinct = counts**2 / (np.square(shares) @ np.square(rows.counts))
    has_rows: BoolArray = (counts > 2 * (rows.width + 2)) & (distinct > rows.width + _SPARE_ROWS)
    if len(counts) == 1:
        return has_rows
    losses = rows.n * np.log1p(-counts / rows.n) - np.log(np.maximum(1 - shares, 1e-16)) @ rows.counts
    return np.asarray(has_rows & (losses > model.size * np.log(rows.n)))


def harmonic_whitener(model: Model, here: Evaluation, chosen: BoolArray) -> Array:
    """The inverse root of the harmonic mean. It keeps its digits where a component is all but flat."""
    inverses = np.linalg.inv(model.roots(here.mixture.parts[chosen]))
    return np.asarray(triangle(inverses.reshape(-1, model.rows.width)) / np.sqrt(len(inverses)))


def prior_shares(model: Model, here: Evaluation) -> Array:
    """For each component, the greatest share of its variance in any direction that the prior supplies."""
    if not (model.prior.rows and model.has_spread):
        return np.zeros(len(here.shares))
    inverses = np.linalg.inv(model.roots(here.mixture.parts))
    greatest = np.linalg.eigvalsh(inverses @ model.prior.scatter @ inverses.swapaxes(1, 2))[:, -1]
    return np.asarray(greatest * model.prior.rows / (model.counts(here) + model.prior.rows))


def with_own_scale(model: Model, summit: Summit, tolerance: float) -> tuple[Model, Summit]:
    """Under a prior that is no wider than the components. One that narrows without end has no say in it."""
    if not (model.prior.rows and model.has_spread) or prior_shares(model, summit.at).max() < 1e-9:
        return model, summit
    chosen = are_settled(model, summit.at)
    while chosen.any():
        trial, reached = model, summit
        for _ in range(_MOST_TURNS):
            whitener = harmonic_whitener(trial, reached.at, chosen)
            if np.linalg.eigvalsh(whitener @ trial.prior.scatter @ whitener.T)[-1] < _SETTLED:
                return trial, reached
            root = np.linalg.inv(whitener)
            if np.linalg.cond(root / np.linalg.norm(root, axis=1)[:, None]) > _FLATTEST:
                break
            trial = trial.under(scatter=root @ root.T)
            if (narrower := climb(trial, reached.at.mixture, tolerance)).state == "lost":
                break
            reached = narrower
        chosen[np.argmax(np.where(chosen, prior_shares(trial, reached.at), -1))] = False
    return model, summit


def is_proper(model: Model, here: Evaluation) -> bool:
    """Whether a maximum of the likelihood alone is more than a chance alignment of a few rows, or of rounded ones."""
    if len(here.shares) == 1 or not model.has_spread:
        return True
    whole = model.roots(model.from_cells(np.ones((1, 1, len(model.rows)))).parts[0])
    shares = np.linalg.svd(np.linalg.solve(whole, model.roots(here.mixture.parts)), compute_uv=False)[:, -1]
    has_rows = model.counts(here) > model.rows.width + _SPARE_ROWS
    # Where the components lie far apart all are narrow, so each is judged against the widest.
    is_wide = (shares > _LEAST_SHARE * (1 if shares.max() > _APART else shares.max())) | are_settled(model, here)
    return bool((has_rows & is_wide & (model.coarseness(here) < 2 * COARSE)).all())
