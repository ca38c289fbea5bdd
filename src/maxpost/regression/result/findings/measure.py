"""What is said of the response: a chance, a rate, a mean or a hazard."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from maxpost.families.censored import CensoredFamily, LogLogisticFamily
from maxpost.families.partial import Cox
from maxpost.families.zeros import Hurdle, without_zeros
from maxpost.regression.result.ratios import ratio_kind
from maxpost.regression.result.record import RegressionRecord
from maxpost.report.wording import Interval, name

_LOGARITHM = re.compile(r"log\(`?([^()`]+)`?\)")
_CATEGORY = re.compile(r"C\(`?([^(),`]+)`?(?:,.*)?\)", re.DOTALL)
_YES = ("1", "1.0", "true", "yes")


@dataclass(frozen=True)
class Measure:
    """
    Attributes:
        response: Its name, marked for the page.
        nouns: Such as "rate of `bought`", for each class or for the one output.
        is_logged: It is averaged as a logarithm, and shown without.
        is_relative: Only its ratios have a meaning.
        per_exposure: It is a rate, and exp(offset) is each row's exposure.
        meaning: What a reader may ask of the noun.
    """

    response: str
    nouns: tuple[str, ...]
    is_share: bool = False
    is_logged: bool = False
    is_relative: bool = False
    per_exposure: bool = False
    meaning: str = ""

    @classmethod
    def of(cls, fit: RegressionRecord) -> Self:
        family, encoder = fit._predictor.family, fit._predictor.encoder
        response = name(response_of(fit))
        if isinstance(family, Cox):
            response = name(encoder.extra_columns.get("event", encoder.response))
            meaning = "The hazard is how fast the event comes to those who have not had it yet."
            return cls(response, ("hazard",), is_logged=True, is_relative=True, meaning=meaning)
        if family.couples_rows:
            noun = f"likelihood {event_of(fit)}"
            meaning = "Likelihoods are compared as odds, within a matched set."
            return cls(response, (noun,), is_logged=True, is_relative=True, meaning=meaning)
        if family.predicts_classes:
            nouns = tuple(f"chance that {response} is {name(each)}" for each in fit.classes or ())
            return cls(response, nouns, is_share=True)
        if family.has_trials:
            event = event_of(fit)
            return cls(response, (f"{'rate' if event.startswith('of') else 'chance'} {event}",), is_share=True)
        if ratio_kind(fit) == "ratio of geometric means" and not isinstance(family, CensoredFamily):
            response = name(_without_logarithm(encoder.response) or f"exp({encoder.response})")
            meaning = "A typical value is a geometric mean, since the model is of the logarithm."
            return cls(response, (f"typical {response}",), is_logged=True, meaning=meaning)
        if isinstance(family, LogLogisticFamily) and not (fit.sigma or np.inf) < 1:  # the mean may be infinite
            meaning = "A typical value is the geometric mean of the rows' medians."
            return cls(response, (f"typical {response}",), is_logged=True, meaning=meaning)
        mean = cls(response, (f"mean {response}",), is_share=fit.family == "beta")
        if isinstance(without_zeros(family), CensoredFamily):
            is_censored = bool(set(fit.observations or ()) - {"exact"})
            return replace(mean, meaning="A mean is that of the true values, before any censoring." * is_censored)
        if fit._predictor.has_offset and fit.link == "log" and not isinstance(family, Hurdle):
            exposure = _without_logarithm(encoder.extra_columns.get("offset", ""))
            noun = f"rate of {response} per unit of {name(exposure) if exposure else 'exposure'}"
            return cls(response, (noun,), per_exposure=True)
        return mean

    @property
    def axis(self) -> str:
        if self.is_relative:
            return "hazard ratio" if self.nouns == ("hazard",) else "odds ratio"
        return self.nouns[0] if len(self.nouns) == 1 else f"chance of each {self.response}"

    def text(self, value: Interval) -> str:
        """The estimate alone, to the digits that its limits resolve."""
        return value.texts(**self.style)[0]

    @property
    def style(self) -> dict[str, Any]:
        """For the methods of `Interval`."""
        return {"percent": self.is_share, "null": float(self.is_share or self.is_relative)}


def response_of(fit: RegressionRecord) -> str:
    """Without what only states the order of its levels."""
    text = fit._predictor.encoder.response
    return found[1] if (found := _CATEGORY.fullmatch(text)) else text


def event_of(fit: RegressionRecord) -> str:
    """As in "of `bought`", or "that `sex` is `male`"."""
    encoder = fit._predictor.encoder
    label = (encoder.labels or encoder.classes or (1,))[-1]
    if encoder.classes or str(label).lower() in _YES:
        return f"of {name(label if encoder.classes else response_of(fit))}"
    return f"that {name(response_of(fit))} is {name(label)}"


def _without_logarithm(text: str) -> str:
    return found[1] if (found := _LOGARITHM.fullmatch(text)) else ""
