"""Components that the data do not settle."""

from typing import NamedTuple

import numpy as np

from maxpost.arrays import BoolArray, IntArray
from maxpost.mixture.model import Evaluation, Model
from maxpost.mixture.spreads import prior_shares
from maxpost.report.wording import joined

# A spread of which the prior or the rounding supplies more is theirs.
_MOSTLY = 0.5
_NO_ROWS, _SAME_COMPONENT, _PROBED_ROWS = 0.05, 1e-3, 200
_FEWER = "The data need fewer components; without components=, BIC chooses the number."


class Doubt(NamedTuple):
    """The parameters of these components have no errors, but for their weights if they `have_weights`."""

    components: list[int]
    reason: str
    have_weights: bool

    @property
    def note(self) -> str:
        subject = "Each of components" if len(self.components) > 1 else "Component"
        return f"{subject} {joined(list(map(str, self.components)))} {self.reason}"


def are_empty(model: Model, here: Evaluation) -> BoolArray:
    return np.asarray(model.counts(here) < _NO_ROWS * min(model.rows.n / len(here.shares), 1))


def doubts(model: Model, here: Evaluation, order: IntArray) -> list[Doubt]:
    """Numbered as in `order`."""
    is_empty = are_empty(model, here)
    is_given = (prior_shares(model, here) > _MOSTLY) & ~is_empty
    is_rounded = (model.prior.blurs and model.coarseness(here) ** 2 / 12 > _MOSTLY) & ~is_given & ~is_empty
    logs = np.log(here.shares[:, :: max(len(model.rows) // _PROBED_ROWS, 1)]) - here.mixture.log_weights[:, None]
    is_twin = (np.abs(logs[:, None] - logs).max(axis=-1) < _SAME_COMPONENT).sum(axis=1) > 1
    found = [
        (is_empty, f"has next to no rows. {_FEWER}", False),
        (is_twin & ~is_empty, f"is the same as another. {_FEWER}", False),
        (is_given, "rests on too few different values to have a spread of its own, so it has the prior's.", True),
        (is_rounded, "is narrower than the rounding of the values, so it has the spread of the rounding.", True),
    ]
    return [Doubt(np.flatnonzero(mask[order]).tolist(), reason, have) for mask, reason, have in found if mask.any()]
