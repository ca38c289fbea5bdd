"""What a mixture found, in sentences."""

from collections.abc import Sequence

import numpy as np

from maxpost.arrays import Array
from maxpost.laws import Law
from maxpost.mixture.layout import Component, Layout
from maxpost.report.records import Findings, Table
from maxpost.report.wording import Interval, counted, joined, name, percent, plain, spelt_out

_MOST_SPELT, _MOST_FIGURES, _MOST_COLUMNS = 3, 6, 8
# A smaller difference in BIC is no strong evidence (Kass and Raftery 1995).
_CLOSE_BIC = 6.0
_CAVEAT = (
    "A component need not be a real group: one group whose values do not follow the law is also fitted as several. "
    "The intervals take the number of components as known."
)


def mixture_findings(
    layout: Layout, n: float, shares: Sequence[Interval], components: Sequence[Component], candidates: Array
) -> Findings:
    count, rows = len(components), counted(n, "row" if layout.width > 1 else "value")
    verb = "are best described by" if len(candidates) > 1 else "were fitted with"
    sentences = [f"The {rows} {verb} {counted(count, 'component')}."]
    if count > 1:
        parts = joined([percent(share.estimate) for share in shares])
        sentences[0] = f"{sentences[0][:-1]}, which hold {parts} of them."
    for place, (share, law) in enumerate(zip(shares, components, strict=True)):
        if isinstance(law, Law) and 1 < count <= _MOST_SPELT:
            low, high = law.quantile([0.05, 0.95]).tolist()
            ends = [f"{each:,.0f}" for each in (low, high)] if law.discrete else Interval(low, low, high).texts()[1:]
            sentences.append(
                f"Component {place} holds {spelt_out(share.text(percent=True))}, and nine in ten of its values lie "
                f"from {ends[0]} to {ends[1]}."
            )
    numbers, _, bics = candidates.T
    if close := [f"{each:.0f}" for each in numbers[(bics < bics[numbers == count] + _CLOSE_BIC) & (numbers != count)]]:
        sentences.append(f"The number is not sure: the fit with {joined(close, 'or')} is about as good.")
    figures = [share.figure(f"Component {place}", percent=True) for place, share in enumerate(shares[:_MOST_FIGURES])]
    return Findings(sentences, figures * (count > 1), [_table(layout, shares, components)], caveat=_CAVEAT)


def _table(layout: Layout, shares: Sequence[Interval], components: Sequence[Component]) -> Table:
    """Of many columns, those in which the components differ most."""
    means, sds = np.array([moments(each) for each in components]).transpose(1, 0, 2)
    columns = {"share": [percent(share.estimate) for share in shares]}
    for place in np.sort(np.argsort(-telling(means, sds), kind="stable")[:_MOST_COLUMNS]):
        heading = (
            "mean ± sd" if layout.columns is None and layout.width == 1 else f"{name(layout.labels[place])}, mean ± sd"
        )
        pairs = zip(means[:, place].tolist(), sds[:, place].tolist(), strict=True)
        columns[heading] = [f"{Interval(mean, mean - sd, mean + sd).texts()[0]} ± {plain(sd)}" for mean, sd in pairs]
    return Table("component", [str(place) for place in range(len(components))], columns)


def moments(component: Component) -> tuple[Array, Array]:
    """The mean and the standard deviation of each column."""
    if isinstance(component, Law):
        return np.array([component.expectation]), np.array([component.variance**0.5])
    return component.mean, np.sqrt(component.cov.diagonal())


@np.errstate(all="ignore")
def telling(means: Array, sds: Array) -> Array:
    """For each column, how far the components lie apart in it."""
    return np.asarray(means.std(axis=0) / sds.mean(axis=0))
