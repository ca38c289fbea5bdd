"""What the summary of a lifetime or a censored response adds."""

from dataclasses import replace

from maxpost.families.censored import INFINITE_MEAN, CensoredFamily, LogLogisticFamily, Tobit, WeibullFamily
from maxpost.regression.result.record import RegressionRecord
from maxpost.report.numbers import count, number
from maxpost.report.records import Description

_SPELLINGS = {"loglogistic": "Log-logistic"}


def observation_facts(fit: RegressionRecord) -> dict[str, str]:
    """Nothing where no row could be censored."""
    if not (counts := fit.observations):
        return {}
    exact = f"event{'s' * (counts.get('exact') != 1)}" if "event" in fit._predictor.encoder.outcome.roles else "exact"
    return {"Observed": ", ".join(f"{count(n)} {exact if kind == 'exact' else kind}" for kind, n in counts.items())}


def with_censoring(fit: RegressionRecord, description: Description) -> Description:
    family, measures, notes = fit._predictor.family, dict(description.measures), tuple(description.notes)
    if not isinstance(family, CensoredFamily):
        return description
    title = f"{_SPELLINGS.get(family.name, family.name.capitalize())} regression (effects on log time)"
    if isinstance(family, Tobit):
        title = f"Tobit regression (gaussian, {fit.link} link)"
    if fit.sigma is not None and family.options:
        measures = {"sigma": f"{number(fit.sigma)}; held fixed"} | measures
        if isinstance(family, WeibullFamily):
            value, *errors = measures["sigma"].split(";")
            measures["sigma"] = ";".join([f"{value} (shape = 1 / sigma = {number(1 / fit.sigma)})", *errors])
        if isinstance(family, LogLogisticFamily) and fit.sigma >= 1:
            notes += (INFINITE_MEAN,)
    return replace(description, title=title, measures=measures, notes=notes)
