"""The result of every fit: its record, with the ways to show and save it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from maxpost.errors import InputError
from maxpost.estimate import document, summaries
from maxpost.estimate.record import EstimateRecord
from maxpost.report import html, text
from maxpost.report.records import Findings, Report, Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maxpost.arrays import Array
    from maxpost.estimate.posterior.result import PosteriorSample
    from maxpost.estimate.posterior.target import Target
    from maxpost.estimate.wald import WaldTest


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Estimate(EstimateRecord):
    """The most probable parameters, how sure they are, and how well they explain the data. Immutable.

    Attributes:
        names: The parameters' names.
        n: The number of observations: the sum of the weights.
        residual_df: Degrees of freedom of t-based intervals; infinite where the noise is not estimated.
        notes: What a reader of the summary should know, such as why a standard error is NaN.
    """

    def table(self, level: float = 0.95, *, ratios: bool = False) -> pd.DataFrame:
        """The summary's table, unabridged: `estimate`, `se`, and `lower` and `upper` as in `interval()`.

        A regression under a flat or Jeffreys prior also has `z` (or `t`) and its two-sided `p`. Under any
        other prior there are `mle` and `shift`, as in `prior_effect()`, for up to 200 parameters.
        A fit with groups has `df`, and tests each coefficient that has no prior.

        With `ratios`, a regression's estimates and limits are exponentiated: odds, rate, hazard or time ratios.
        """
        columns = self._even_if_changed(lambda estimate: summaries.columns(estimate, level))
        table = self._frame(np.column_stack(list(columns.values())), tuple(columns))
        return self._as_ratios(table) if ratios else table

    def test(self, *restrictions: str | Iterable[str]) -> WaldTest:
        """The joint Wald test of linear restrictions, as in `test("a", "b = 2*c")`: `.statistic`, `.df` and `.p`.

        A bare name means "= 0", and may be a whole term's or vector's. Backticks quote a name. The statistic is F where
        the noise is estimated or the errors are a sandwich's, and else χ². Under a prior it asks the posterior.
        """
        from maxpost.estimate.wald import text_test

        return text_test(self, restrictions)

    def derive(self, function: Callable[[Any], Any], level: float = 0.95) -> pd.Series | pd.DataFrame:
        """`estimate`, `se`, `lower` and `upper` of a function of the parameters, such as `lambda p: p["a"] / p["b"]`.

        A function that gives a dict or an array gets a DataFrame. `se` is the delta method's. The limits follow the
        function's own shape: a ratio's are Fieller's, and are infinite where its denominator may be 0.
        """
        from maxpost.estimate.functions import derive

        return self._with_a_warning_if_changed(lambda estimate: derive(estimate, function, level))

    def profile(self, name: str, values: ArrayLike | None = None) -> pd.DataFrame:
        """The profile of one parameter, with a row for each of its `values`: by default 41, which span its interval.

        `rise` is how many nats worse than at the estimate the best fit is there. The other parameters follow it.
        """
        from maxpost.estimate import regions

        return regions.profile(self, name, values)

    def contour(self, a: str, b: str, level: float = 0.95, *, points: int = 100) -> pd.DataFrame:
        """The outline of the joint profile region of two parameters: a column for each, and a closed loop of rows.

        On it twice the `rise` is the quantile of χ² with two degrees of freedom, or twice F's if the noise is
        estimated. It runs along any bound that cuts the region, and has a row of NaN where that is open.
        """
        from maxpost.estimate import regions

        return regions.contour(self, (a, b), level, points)

    def summary(self, level: float = 0.95) -> str:
        """What was fitted, the parameters with intervals, what the prior did, and how well it all fits."""
        return text.render(self._summary(level))

    def plot(self) -> Figure:
        """The report's pictures, as one matplotlib figure."""
        from maxpost.report import figures

        report = self._report()
        return figures.sheet(report.summary.title, report.sections)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write what was found, with pictures and then the summary, as one HTML file that needs no network."""
        html.write_page(path, self._report())

    def posterior(
        self, n: int = 4000, seed: int | np.random.Generator | None = 0, *, prior: object = None
    ) -> PosteriorSample:
        """`n` draws from the posterior itself, over the noise and the learned scales too, by importance sampling.

        The result has `draws`, `table()`, `pareto_k` and `log_evidence`. `prior` is a dict of laws for what the fit
        estimates beside its parameters, such as `{"sigma": mp.Gamma(2, 1)}`. The result's `notes` give the defaults.

        Raises:
            NoEstimateError: The posterior is improper.
            ConvergenceError: The importance weights cannot be trusted.
        """
        from maxpost.estimate.posterior.result import posterior_of

        return posterior_of(self._posterior_target(prior), n, seed)

    def log_posterior(self, draws: Any, *, prior: object = None) -> Array | float:
        """Log-likelihood + log-prior of each draw, for any sampler. It is −inf outside the parameters' range.

        `draws` is a table or a dict by name, or an array in the order of `posterior().draws`. One draw gives a float.
        A noise or a scale that is left out stays at its estimate, and a grouping's levels are then integrated out.
        `prior` is as in `posterior`.
        """
        from maxpost.estimate.posterior.result import log_posterior_of

        target = self._default_target if prior is None else self._posterior_target(prior)
        return log_posterior_of(target, self.names[: self._shown], draws)

    def to_dict(self) -> dict[str, Any]:
        """All that `save` writes, in strict JSON's types: NaN is None, and infinity is `"Infinity"`."""
        return self._even_if_changed(document.to_dict)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file for `mp.load`, completely or not at all. It holds no rows and no functions."""
        document.write(self.to_dict(), path)

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        return summaries.one_line(self)

    def _repr_html_(self) -> str:
        return html.fragment(self._summary())

    def _as_ratios(self, table: pd.DataFrame) -> pd.DataFrame:
        raise InputError("Only a regression has ratios. For another function of the parameters, use derive().")

    def _posterior_target(self, prior: object) -> Target:
        raise InputError(f"An estimate of the kind {self.kind!r} has no posterior. Use sample().")

    @cached_property
    def _default_target(self) -> Target:
        """A sampler may ask for one draw at a time."""
        return self._posterior_target(None)

    def _findings(self) -> Findings:
        """What a report opens with. A kind of estimate may say more than its parameters, also without the rows."""
        from maxpost.estimate.findings import parameter_findings

        return parameter_findings(self)

    def _report(self, findings: Callable[[Self], Findings] = methodcaller("_findings")) -> Report:
        from maxpost.estimate.pictures import report

        return self._even_if_changed(lambda estimate: report(estimate, findings(estimate), estimate._summary()))

    def _summary(self, level: float = 0.95) -> Summary:
        return self._even_if_changed(lambda estimate: summaries.summarise(estimate, level))
