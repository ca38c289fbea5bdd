"""The questions that a regression answers of its terms and columns. The work loads when one is asked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from maxpost.regression.result.derived import combinations_of, delta_roots, derived, parameter_links, term_places
from maxpost.regression.result.diagnosed import Diagnosed
from maxpost.regression.result.record import RegressionRecord

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.arrays import Array
    from maxpost.estimate.delta import Derived, Roots
    from maxpost.estimate.likelihood_ratio import Nesting
    from maxpost.estimate.parameters import Links
    from maxpost.estimate.record import EstimateRecord
    from maxpost.regression.inference.combinations import Combinations
    from maxpost.regression.result.prediction import GroupChoice
    from maxpost.solvers.addition import Matrix


class Questioned(Diagnosed):
    def anova(self, terms: str | Sequence[str] | None = None, *, method: str = "auto") -> pd.DataFrame:
        """By term, or for those in `terms`: `statistic`, `df` and `p` of the test that it adds nothing.

        The tests are of type II: a term is dropped from the model that lacks the terms which contain it. The statistic
        is F, with its `residual_df`, where the dispersion is estimated or the errors are a sandwich's; Wald's χ² beside
        smooths or frailties; and else the likelihood ratio. `columns.name` says which. `method="wald"` refits nothing,
        and so serves a loaded or streamed fit. Under a prior, the tests are those of the fit without it.
        """
        from maxpost.regression.result.anova import anova

        return anova(self, terms, method)

    def effects(
        self,
        columns: Any = None,
        by: Any = None,
        data: Any = None,
        *,
        scale: str = "response",
        level: float = 0.95,
        groups: GroupChoice = False,
        weights: Any = None,
        offset: Any = None,
    ) -> pd.DataFrame:
        """Average marginal effects: `estimate`, `se`, `lower`, `upper` and `p`, indexed by subgroup, effect and class.

        The row `x` is the slope of the response's mean in that number, through every term that uses it. The row
        `g[T.b]` is the mean with every row at level `b`, less that with every row at the reference level.

        Args:
            columns: A name or a list of names. Left out, all that the model has but its groupings.
            by: Columns whose values split the rows into subgroups, each with its own average.
            data: The rows to average over: any table, matrix or file. Left out, the fit's own.
            scale: `"response"`, as `predict` gives it, or `"link"`.
            groups: False averages over the law of each grouping's levels. True or a list keeps the rows' own.
            weights: Of the rows in `data`. Left out, the fit's column of weights if it is there.
            offset: Likewise. One number, such as 0 for rates, needs no `data`.
        """
        from maxpost.regression.result.effects.questions import marginal_effects

        found = marginal_effects(self, columns, by, data, scale=scale, groups=groups, weights=weights, offset=offset)
        found.warn_of_gaps()
        return found.table(level, tested=True)

    def means(
        self,
        column: str,
        by: Any = None,
        scale: str = "response",
        *,
        at: Mapping[str, Any] | None = None,
        over: str = "grid",
        level: float = 0.95,
        data: Any = None,
        groups: GroupChoice = False,
        weights: Any = None,
        offset: Any = None,
    ) -> pd.DataFrame:
        """The adjusted mean at each level of a column: `estimate`, `se`, `lower` and `upper`, indexed by the columns
        of `by`, the level and the class. The arguments that are not listed are those of `effects`.

        Args:
            at: Values to hold columns at, such as `{"age": 40}`. A list gives a row for each of its values.
            over: `"grid"` weights the other categories equally, on the scale of the link, and holds numbers and the
                offset at their means, as R's emmeans does. `"rows"` sets every row to the level, and averages their
                predictions, as `effects` does.
        """
        from maxpost.regression.result.effects.questions import marginal_means

        rows = {"data": data, "groups": groups, "weights": weights, "offset": offset}
        found = marginal_means(self, column, by, scale, at=at, over=over, **rows)
        found.warn_of_gaps()
        return found.table(level)

    def contrasts(
        self,
        column: str,
        by: Any = None,
        scale: str = "response",
        adjust: str | None = "tukey",
        *,
        at: Mapping[str, Any] | None = None,
        over: str = "grid",
        level: float = 0.95,
        data: Any = None,
        groups: GroupChoice = False,
        weights: Any = None,
        offset: Any = None,
    ) -> pd.DataFrame:
        """The differences between `means`, in rows such as `"b - a"`: `estimate`, `se`, `lower`, `upper` and `p`.

        With `adjust="tukey"` or `"holm"`, the p-values and limits hold for all the pairs at once, within each subgroup
        and class. With None they hold for each alone.
        """
        from maxpost.regression.result.effects.questions import contrast_table, marginal_means

        rows = {"data": data, "groups": groups, "weights": weights, "offset": offset}
        return contrast_table(marginal_means(self, column, by, scale, at=at, over=over, **rows), adjust, level)

    def _delta(self, estimate: Array, jacobian: Matrix) -> Derived:
        return derived(self, self._combinations, estimate, jacobian)

    def _delta_roots(self, jacobian: Matrix) -> Roots:
        return delta_roots(self, self._combinations, jacobian)

    @cached_property
    def _combinations(self) -> Combinations:
        return combinations_of(self)

    def _places_under(self, name: str) -> list[int]:
        return [self._places[name]] if name in self._places else term_places(self, name)

    def _parameter_links(self) -> Links:
        return parameter_links(self)

    def _as_ratios(self, table: pd.DataFrame) -> pd.DataFrame:
        from maxpost.regression.result.ratios import as_ratios

        return as_ratios(self, table)

    def _has_plain_likelihood(self) -> bool:
        from maxpost.regression.result.nesting import has_plain_likelihood

        return has_plain_likelihood(self)

    def _nesting(self, smaller: EstimateRecord) -> Nesting | None:
        from maxpost.regression.result.nesting import nesting

        return nesting(self, smaller) if isinstance(smaller, RegressionRecord) else None
