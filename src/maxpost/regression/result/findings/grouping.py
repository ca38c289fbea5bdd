"""How much the levels of a grouping differ, in sentences."""

from collections.abc import Iterator

import numpy as np

from maxpost.priors.grouped import sd_name
from maxpost.regression.result.findings.model import Model
from maxpost.regression.result.group_display import scale_rows
from maxpost.regression.result.ratios import ratio_kind
from maxpost.report.wording import Interval, joined, name, plain

_MOST_GROUPINGS = 3
_MULTIPLIED = {"odds ratio": "odds", "hazard ratio": "hazard"}


@np.errstate(over="ignore")
def grouping_sentences(model: Model) -> Iterator[str]:
    fit, measure = model.fit, model.measure
    rows, kind = scale_rows(fit), ratio_kind(fit)
    for group in fit._predictor.encoder.groups[:_MOST_GROUPINGS]:
        levels = f"the {group.n_levels:,} levels of {name(group.name)}"
        sds = {
            effect: rows[sd_name(group.name, effect)] for effect in group.effects if sd_name(group.name, effect) in rows
        }
        if not any(row.estimate > 0 for row in sds.values()):
            yield f"At the best estimate, {levels} differ no more than chance explains."
            continue
        slopes = [name(effect) for effect, row in sds.items() if effect != "Intercept" and row.estimate > 0]
        sentence = f"The effect of {joined(slopes, most=3)} differs among {levels}." if slopes else ""
        if (row := sds.get("Intercept")) and row.estimate > 0 and not slopes:
            sd, sentence = Interval(row.estimate, row.lower, row.upper), f"There are differences among {levels}"
            if kind:
                noun = _MULTIPLIED.get(kind, measure.nouns[0])
                sentence += (
                    f": two in three lie within a factor of {sd.map(np.exp).text(null=1)} of the middle, in the {noun}"
                )
            elif fit.link == "identity":
                sentence += f": two in three have a {measure.nouns[0]} within {sd.text()} of the middle"
            sentence += "."
        elif len(slopes) == 1 and not kind and fit.link == "identity":
            [sd] = (Interval(row.estimate) for effect, row in sds.items() if name(effect) in slopes)
            sentence = f"{sentence[:-1]}: in two of three it lies within {plain(sd.estimate)} a unit of the usual one."
        yield sentence
