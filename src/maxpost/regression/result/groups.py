"""A result's groups: their scales and their levels' effects, and how those are saved and passed on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.estimate.lazy import known
from maxpost.estimate.saved import Saved
from maxpost.formula.encoder import Encoder, GroupedTerm
from maxpost.regression.model.grouping import places_of
from maxpost.regression.result.record import RegressionRecord

if TYPE_CHECKING:
    import pandas as pd

Record = TypeVar("Record", bound=RegressionRecord)


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """One grouping of a fit, as `fit.groups["subject"]` gives it. All is in the linear predictor's units."""

    _fit: RegressionRecord
    _term: GroupedTerm

    @property
    def sd(self) -> pd.Series:
        """The standard deviation of each effect among the levels."""
        import pandas as pd

        return pd.Series(np.linalg.norm(self._root, axis=1), list(self._term.effects), name="sd")

    @property
    def correlation(self) -> pd.DataFrame:
        """Between the effects of one level. It is NaN for an effect whose sd is 0."""
        import pandas as pd

        effects = list(self._term.effects)
        return pd.DataFrame(correlations_of(self._term, self._root), effects, effects)

    @property
    def effects(self) -> pd.DataFrame:
        """How far each level lies from the coefficients in `params`: its most probable effects, a row for each."""
        return self._frame(self._fit._values)

    @property
    def effects_se(self) -> pd.DataFrame:
        """Their errors, which include the doubt about the other coefficients and about the scales."""
        return self._frame(self._fit._with_a_warning_if_changed(_errors))

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """`estimate`, `se`, `lower` and `upper` of the effects, indexed by level and then by effect."""
        import pandas as pd

        lower, upper = self._fit._with_a_warning_if_changed(lambda fit: fit._limits(level)).T
        frames = self.effects, self.effects_se, self._frame(lower), self._frame(upper)
        index = pd.MultiIndex.from_product([frames[0].index, frames[0].columns], names=[self._term.name, "effect"])
        values = np.column_stack([frame.to_numpy().ravel() for frame in frames])
        return pd.DataFrame(values, index, ["estimate", "se", "lower", "upper"])

    def __repr__(self) -> str:
        sds = ", ".join(f"{effect}={sd:.4g}" for effect, sd in self.sd.items())
        return f"<group {self._term.name!r} of {self._term.n_levels:,} levels, with sd {sds}>"

    @property
    def _root(self) -> Array:
        return self._fit._predictor.group_roots[self._term.name]

    def _frame(self, values: Array) -> pd.DataFrame:
        import pandas as pd

        names, places = effect_places(self._fit, self._term)
        levels = pd.Index(self._fit._predictor.encoder.levels_of(self._term), name=self._term.name)
        return pd.DataFrame(values[places.T], levels, names)


def _errors(fit: RegressionRecord) -> Array:
    """Where a level has no limits of its own, its plain standard error stands."""
    scale = fit._pivot_for("Standard errors").scale
    return np.where(np.isnan(scale), fit._uncertainty("Standard errors").se, scale)


def effect_places(fit: RegressionRecord, group: GroupedTerm) -> tuple[list[str], IntArray]:
    """The name of each effect, for a softmax in each class, and the places of its levels."""
    places = places_of(group, fit._predictor.layout).swapaxes(0, 1)
    prefixes = [f"{label}:" for label in (fit.classes or ())[-len(places) :]] if len(places) > 1 else [""]
    return [prefix + effect for prefix in prefixes for effect in group.effects], places.reshape(-1, group.n_levels)


@np.errstate(invalid="ignore")
def correlations_of(group: GroupedTerm, root: Array) -> Array:
    matrix = np.zeros((len(root), len(root)))
    for block in group.blocks:
        own = root[block] / np.linalg.norm(root[block], axis=1, keepdims=True)
        matrix[np.ix_(block, block)] = (own @ own.T).clip(-1, 1)
    np.fill_diagonal(matrix, 1)
    return matrix


def group_entries(fit: RegressionRecord) -> dict[str, object]:
    roots, wide = fit._predictor.group_roots, fit._wide_roots()
    return {
        "method": fit._method or None,
        "restricted_loglik": fit.restricted_loglik,
        "groups": {
            group.name: {
                "levels": group.n_levels,
                "sd": dict(zip(group.effects, np.linalg.norm(roots[group.name], axis=1), strict=True)),
                "root": roots[group.name],
                "wide_root": (wide or roots)[group.name],
            }
            for group in fit._groupings
        },
    }


def read_groups(saved: Saved, encoder: Encoder) -> tuple[dict[str, Array], dict[str, Any]]:
    """The predictor's roots, and the record's fields."""
    entries = saved.section("groups") if saved.has("groups") or encoder.groups else Saved({})
    groups = (*encoder.groups, *(each for each in encoder.pooled if entries.has(each.name)))
    roots, wide = (
        {group.name: entries.section(group.name).matrix(key, len(group.effects)) for group in groups}
        for key in ("root", "wide_root")
    )
    method = saved.get("method", str) if saved.has("method") else ""
    return roots, {
        "_method": method,
        "_restricted_loglik": known(saved.number("restricted_loglik") if method == "REML" else None),
        "_wide_roots": known(wide),
    }
