"""What any estimate found: its parameters, in sentences."""

from dataclasses import replace

import numpy as np

from maxpost.estimate.record import SAVED_LEVEL, EstimateRecord, stated_priors
from maxpost.report.records import Findings
from maxpost.report.wording import Interval, counted, joined, name, spelt_out

_MOST_PARAMETERS, _IN_A_SENTENCE = 6, 3
# Readings with a p-value under this do not agree.
_LEVEL = 0.05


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
    clauses = [f"{name(own)} is {each.text()}" for own, each in shown.items()][:_IN_A_SENTENCE]
    first, each = next(iter(shown.items()))
    clauses[0] = f"{name(first)} is {spelt_out(each.text())}"
    sentences = [f"{'At the best estimate,' if len(clauses) > 1 else 'The best estimate of'} {joined(clauses)}."]
    if len(found) > len(shown):
        sentences.append(f"The figures show the first {len(shown)} of {len(found):,} parameters.")
    if endless := [name(own) for own, each in found.items() if np.isinf(each).any()]:
        sentences.append(f"The data do not settle {joined(endless, 'or')}: they set no limit on one side, or on both.")
    if unknown := [name(own) for own, each in found.items() if not each.has_limits]:
        sentences.append(f"No interval can be given for {joined(unknown, 'or')}.")
    return Findings(sentences, [each.figure(name(own)) for own, each in shown.items()])


def readings_findings(estimate: EstimateRecord, agreement: float, *, of_one_quantity: bool) -> Findings:
    """`agreement` is the p-value of the readings' fit, or NaN."""
    found = parameter_findings(estimate)
    sentences = list(found.sentences)
    if of_one_quantity:
        [quantity] = parameter_intervals(estimate).values()
        earlier = " and what was known before" * bool(stated_priors(estimate._prior()))
        sentences[0] = f"From {counted(estimate.n, 'reading')}{earlier}, the quantity is {spelt_out(quantity.text())}."
        found = replace(found, figures=[quantity.figure("Best estimate")])
    other = "each other" if of_one_quantity else "the model"
    if agreement < _LEVEL:
        sentences.append(
            f"The readings differ from {other} by more than their stated noise explains, so the intervals may be too "
            "narrow. Look for a faulty reading, or for noise that is understated."
        )
    elif agreement >= _LEVEL:
        sentences.append(f"The readings agree with {other} as well as their stated noise leads one to expect.")
    return replace(found, sentences=sentences)
