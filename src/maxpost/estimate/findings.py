"""What any estimate found: its parameters, in sentences."""

import numpy as np

from maxpost.estimate.record import SAVED_LEVEL, EstimateRecord
from maxpost.report.records import Findings
from maxpost.report.wording import Interval, joined, name, spelt_out

_MOST_PARAMETERS = 6


def parameter_intervals(estimate: EstimateRecord) -> dict[str, Interval]:
    """Of those that the summary lists."""
    places = estimate._named[estimate._listed]
    limits = np.full((len(places), 2), np.nan)
    if estimate._covariance is not None:
        limits = estimate._limits(SAVED_LEVEL)[places]
    rows = zip(estimate._listed, estimate._estimates[places].tolist(), limits.tolist(), strict=True)
    return {estimate.names[row]: Interval(value, *ends) for row, value, ends in rows}


def parameter_findings(estimate: EstimateRecord) -> Findings:
    everything = parameter_intervals(estimate)
    found = {own: each for own, each in everything.items() if not each.lower == each.estimate == each.upper}
    shown = dict(list((found or everything).items())[:_MOST_PARAMETERS])
    if not shown:
        return Findings(["This model has no parameter to estimate."])
    clauses = [f"{name(own)} is {each.text()}" for own, each in shown.items()]
    first, each = next(iter(shown.items()))
    clauses[0] = f"{name(first)} is {spelt_out(each.text())}"
    sentences = [f"{'At the best estimate,' if len(clauses) > 1 else 'The best estimate of'} {joined(clauses)}."]
    if len(found) > len(shown):
        sentences.append(f"These are the first {len(shown)} of {len(found):,} parameters.")
    if endless := [name(own) for own, each in found.items() if np.isinf(each).any()]:
        sentences.append(f"The data do not settle {joined(endless, 'or')}: they set no limit on one side, or on both.")
    if unknown := [name(own) for own, each in found.items() if not each.has_limits]:
        sentences.append(f"No interval can be given for {joined(unknown, 'or')}.")
    return Findings(sentences, [each.figure(name(own)) for own, each in shown.items()])
