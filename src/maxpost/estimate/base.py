"""The result of every fit: its record, with the ways to show and save it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from maxpost.estimate import document, summaries
from maxpost.estimate.record import EstimateRecord
from maxpost.report import html, text
from maxpost.report.records import Findings, Report, Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Estimate(EstimateRecord):
    """The most probable parameters, how sure they are, and how well they explain the data. Immutable.

    Attributes:
        names: The parameters' names.
        n: The number of observations: the sum of the weights.
        residual_df: Degrees of freedom of t-based intervals; infinite where the noise is not estimated.
        notes: What a reader of the summary should know, such as why a standard error is NaN.
    """

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """The summary's table, unabridged: `estimate`, `se`, and `lower` and `upper` as in `interval()`.

        A regression under a flat or Jeffreys prior also has `z` (or `t`) and its two-sided `p`. Under any
        other prior there are `mle` and `shift`, as in `prior_effect()`, for up to 200 parameters.
        A fit with groups has `df`, and tests each coefficient that has no prior.
        """
        columns = self._even_if_changed(lambda estimate: summaries.columns(estimate, level))
        return self._frame(np.column_stack(list(columns.values())), tuple(columns))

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

    def _findings(self) -> Findings:
        """What a report opens with. A kind of estimate may say more than its parameters, also without the rows."""
        from maxpost.estimate.findings import parameter_findings

        return parameter_findings(self)

    def _report(self) -> Report:
        from maxpost.estimate.pictures import report

        return self._even_if_changed(lambda estimate: report(estimate, estimate._findings(), estimate._summary()))

    def _summary(self, level: float = 0.95) -> Summary:
        return self._even_if_changed(lambda estimate: summaries.summarise(estimate, level))
