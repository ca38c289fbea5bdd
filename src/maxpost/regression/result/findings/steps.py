"""The coefficients that can be read alone: what one step in a column does, as a ratio or in the response's units."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from maxpost.estimate.record import SAVED_LEVEL
from maxpost.formula.expressions import Name, Operation, Transformed
from maxpost.formula.layout import TermFactor
from maxpost.regression.result.findings.measure import event_of
from maxpost.regression.result.findings.model import Model
from maxpost.regression.result.findings.statements import ALPHA, Statement, Verdict
from maxpost.regression.result.ratios import ratio_kind
from maxpost.report.records import Section, Table
from maxpost.report.wording import Interval, capitalised, exact, name, spelt_out

_MOST_STEPS, _MOST_OF_A_TERM = 20, 8
# A step is a power of 10 that keeps the logarithm of its ratio within these, so that the ratio can be read.
_LEAST_LOG, _MOST_LOG = 0.005, 7.0
_DOUBLINGS = {"log": math.log(2), "log10": math.log10(2)}
_READINGS = {
    "odds ratio": "Odds are the chance of an outcome over the chance of its opposite, so 20% is 1 to 4.",
    "time ratio": "A time ratio of 2 makes every time twice as long.",
}


class Step(NamedTuple):
    """
    Attributes:
        column: The input that moves.
        label: Such as "`age` up by 10".
        clause: The same to open a sentence.
        kind: Of ratio. Empty for a difference, and None where only the sign can be read.
        noun: What it changes.
    """

    column: str
    label: str
    clause: str
    kind: str | None
    noun: str
    size: Interval

    @property
    def text(self) -> str:
        return self.size.text(null=1) if self.kind else self.size.text(signed=True)

    def statement(self, rivals: int) -> Statement:
        """For a fit without rows to average over."""
        size, verdict = self.size, self._verdict(rivals)
        if self.kind is None:
            change = f"{'rises' if size.estimate > 0 else 'falls'}" if verdict != "unclear" else "shows no clear change"
            return Statement(f"{self.clause}, the {self.noun} {change}.", verdict)
        change = f"{'are' if self.noun.startswith('odds') else 'is'} multiplied by" if self.kind else "changes by"
        doubt = ", which could be chance" * (verdict in ("unclear", "borderline"))
        figure = size.figure(f"{capitalised(self.kind or 'change')}: {self.label}", null=1, signed=not self.kind)
        return Statement(f"{self.clause}, the {self.noun} {change} {spelt_out(self.text)}{doubt}.", verdict, (figure,))

    @np.errstate(all="ignore")
    def _verdict(self, rivals: int) -> Verdict:
        estimate, lower, upper = size = self.size.map(np.log) if self.kind else self.size
        if not size.has_limits or not size.excludes(0):
            return "unclear" if size.has_limits else "unknown"
        distance = 1.96 * np.divide(estimate, estimate - (lower if estimate > 0 else upper))
        return "clear" if rivals == 1 or 2 * ndtr(-distance) * rivals < ALPHA else "borderline"


def steps_of(model: Model) -> tuple[list[Step], int]:
    """The clearest, in the formula's order, and how many there are in all."""
    fit, inputs, chosen, total = model.fit, model.inputs, list[tuple[int, int]](), 0
    layout = fit._predictor.layout
    for number in filter(lambda number: _stands_alone(model, number), range(len(inputs.layout.coded_terms))):
        start, end = inputs.starts[number : number + 2].tolist()
        order = np.argsort(-model.clarities[start:end], kind="stable")[:_MOST_OF_A_TERM] if end > start + 1 else [0]
        chosen += ((number, start + int(at)) for at in order)
        total += end - start
    outputs = len(model.measure.nouns) - 1 if fit._predictor.family.has_classes else 1
    chosen = sorted(sorted(chosen, key=lambda each: -model.clarities[each[1]])[: max(_MOST_STEPS // outputs, 1)])
    places = layout.table(np.arange(layout.size), -1)
    steps = [step for number, column in chosen for step in _steps(model, number, column, places[:, column].tolist())]
    return steps[:_MOST_STEPS], total * outputs


def step_section(model: Model, steps: list[Step], total: int) -> list[Section]:
    if not (shown := [step for step in steps if step.kind is not None]):
        return []
    by_noun: dict[tuple[str | None, str], list[Step]] = {}
    for step in shown:
        by_noun.setdefault((step.kind, step.noun), []).append(step)
    tables = [
        Table(capitalised(noun), [each.label for each in own], {capitalised(kind or "change"): [e.text for e in own]})
        for (kind, noun), own in by_noun.items()
    ]
    kind = shown[0].kind or ""
    parts = ["Each line is one change, with the other columns as they were. In brackets are 95% intervals."]
    parts += ["A ratio of 1 is no change, and 2 is a doubling.", _READINGS.get(kind, "")] * bool(kind)
    parts += ["They hold within one level of the groups."] * bool(kind and model.fit._groupings)
    if len(steps) < total:
        parts.append(f"These are the {len(steps)} clearest of {total:,}, so chance has made some of them look larger.")
    heading = capitalised(kind.replace("ratio", "ratios", 1)) if kind else "Step by step"
    return [Section(heading, [], " ".join(filter(None, parts)), tables=tables)]


def _stands_alone(model: Model, number: int) -> bool:
    """Whether a term is one factor, against a reference, whose columns are in no other term of its formula."""
    inputs = model.inputs
    term = inputs.layout.coded_terms[number]
    if len(term.factors) > 1 or term.smooth or term.every_level or not term.codings:
        return False
    factor, names = inputs.layout.factors[term.factors[0]], inputs.read_by(term.factors)
    if inputs.starts[number + 1] - inputs.starts[number] != (len(factor.levels) - 1 if factor.levels else 1):
        return False
    others = (inputs.layout.coded_terms[other] for each in names for other in inputs.terms_of[each] if other != number)
    is_shared = any(inputs.layout.predictor_of(other.factors) == factor.variable.predictor for other in others)
    return len(names) == 1 and len(factor.levels or "..") > 1 and not is_shared


def _steps(model: Model, number: int, column: int, places: list[int]) -> Iterator[Step]:
    fit, inputs = model.fit, model.inputs
    [place] = inputs.layout.coded_terms[number].factors
    factor, [own] = inputs.layout.factors[place], inputs.read_by([place])
    for owner, at in enumerate(places):
        is_against_first = fit._predictor.family.is_shift_invariant
        if at < 0 or (is_against_first and not owner) or not np.isfinite(size := _size(model, at, places[0]))[0]:
            continue
        if size.estimate == 0 and not size.upper > size.lower:
            continue
        kind, noun = _meaning(model, owner, len(places))
        if factor.levels:
            others = [level for at, level in enumerate(factor.levels) if at != factor.reference]
            new, old = name(others[column - inputs.starts[number]]), name(factor.levels[factor.reference])
            label, clause, length = (
                f"{name(own)}: {new} against {old}",
                f"Where {name(own)} is {new} and not {old}",
                1.0,
            )
        else:
            label, clause, length = _stride(model, factor, own, abs(size.estimate) if kind else 1, size)
        size = size.map(lambda value: value * length)  # noqa: B023
        with np.errstate(over="ignore"):
            yield Step(own, label, clause, kind, noun, size.map(np.exp) if kind else size)


def _size(model: Model, place: int, first: int) -> Interval:
    """Where every class has coefficients, only their differences count."""
    fit = model.fit
    value = float(fit._estimates[place] - fit._estimates[first] * fit._predictor.family.is_shift_invariant)
    if fit._covariance is None or not np.isfinite(value):
        return Interval(value)
    if not fit._predictor.family.is_shift_invariant:
        return Interval(value, *fit._limits(SAVED_LEVEL)[place].tolist())
    if fit._covariance().root is None:
        return Interval(value)
    jacobian = np.zeros((1, len(fit._values)))
    jacobian[0, [place, first]] = 1, -1
    return Interval(value, *fit._delta(np.array([value]), jacobian).limits(SAVED_LEVEL)[0].tolist())


def _meaning(model: Model, owner: int, n_owners: int) -> tuple[str | None, str]:
    """The kind of a predictor's steps, and what they change."""
    fit, measure = model.fit, model.measure
    family, submodels, response = fit._predictor.family, fit._predictor.encoder.submodels, measure.response
    if family.has_classes:
        classes = fit.classes or []
        return "odds ratio", f"odds that {response} is {name(classes[owner - n_owners])} and not {name(classes[0])}"
    if owner:
        own, option = family.predictors[owner], submodels[owner].option if submodels else ""
        if option in ("zero", "hurdle"):
            return "odds ratio", f"odds that {response} is {'bound to be ' * (option == 'zero')}0"
        return ("ratio" if own.link.name == "log" else None), f"{name(own.name)} of {response}"
    kind = ratio_kind(fit) or ("" if fit.link == "identity" else None)
    if family.has_cuts:
        return kind, f"{'odds' if kind else 'chance'} of a higher {response}"
    noun = measure.nouns[0]
    if kind == "odds ratio":
        noun = f"odds {event_of(fit)}" if family.has_trials or family.couples_rows else f"odds of {response}"
    elif kind == "time ratio":
        noun = f"typical {response}"
    elif kind == "hazard ratio" and family.has_trials:
        noun = f"hazard {event_of(fit)}"
    apart = {"zero": " where it is not bound to be 0", "hurdle": " where it is not 0"}
    return kind, noun + "".join(apart.get(each.option, "") for each in submodels)


def _stride(model: Model, factor: TermFactor, own: str, rate: float, size: Interval) -> tuple[str, str, float]:
    """The label, the clause and the length of a number's step. `rate` is about the logarithm of its ratio."""
    expression, column, time = factor.variable.expression, name(own), model.inputs.by_name[own].time
    if isinstance(expression, Operation) and expression.operator in _DOUBLINGS and expression.operands == (Name(own),):
        return f"{column} doubled", f"Where {column} is twice as large", _DOUBLINGS[expression.operator]
    is_centred = isinstance(expression, Transformed) and expression.text == f"center({own})"
    if isinstance(expression, Transformed) and expression.text == f"scale({own})":
        return f"{column} up by one standard deviation", f"With each standard deviation of {column}", 1.0
    if not (isinstance(expression, Name) or is_centred):
        column, time = name(factor.variable.name), None
    power = 0
    if rate != 1 and (rate := np.fmax(rate, (size.upper - size.lower) / 4)) and np.isfinite(rate):
        power = max(math.ceil(math.log10(10 * _LEAST_LOG / rate)), 0) if rate < _LEAST_LOG else power
        power = -math.ceil(math.log10(rate / _MOST_LOG)) if rate > _MOST_LOG else power
    unit = "" if time is None else f" {'year' if time.kind == 'date' else 'day'}{'s' * (power != 0)}"
    length = f"{exact(10.0**power)}{unit}"
    return f"{column} up by {length}", f"Where {column} is higher by {length}", 10.0**power
