"""What a fitted law says of the values, in sentences."""

from collections.abc import Callable, Mapping

import numpy as np

from maxpost.arrays import Array
from maxpost.laws import Law
from maxpost.report.records import Findings
from maxpost.report.wording import Interval, exact, spelt_out

_SHARES = np.array([0.05, 0.5, 0.95])
_CAVEAT = "These figures and their intervals hold if the values follow this law."


def law_findings(law: Law, quantiles: Callable[[Array], Array], parameters: Mapping[str, Interval]) -> Findings:
    """`quantiles` gives the estimate and its limits, in columns."""
    if law.name == "bernoulli":
        [rate] = parameters.values()
        sentence = f"The chance of a 1 is {spelt_out(rate.text(percent=True))}."
        return Findings([sentence], [rate.figure("Chance of a 1", percent=True)])
    low, median, high = (Interval(*row) for row in quantiles(_SHARES).tolist())
    if law.discrete:
        mean = next(
            (each for each in parameters.values() if np.isclose(each.estimate, law.expectation, rtol=1e-12, atol=0)),
            Interval(law.expectation),
        )
        between = f"At least nine in ten lie from {exact(low.estimate)} to {exact(high.estimate)}."
        return Findings(
            [f"The mean count is {spelt_out(mean.text())}.", between], [mean.figure("Mean")], caveat=_CAVEAT
        )
    sentences = [
        f"Half of the values lie below {spelt_out(median.text())}, and nine in ten between "
        f"{low.texts()[0]} and {high.texts()[0]}."
    ]
    if law.expectation == np.inf:
        sentences.append("The tail is so long that the values have no finite mean.")
    figures = [low.figure("5% lie below"), median.figure("Median"), high.figure("5% lie above")]
    return Findings(sentences, figures, caveat=_CAVEAT)
