"""Why a law has no estimate for these data, in the user's terms."""

from math import inf

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.data.observations import Observations
from maxpost.errors import ConvergenceError, NoEstimateError, listed
from maxpost.laws.base import LawKind
from maxpost.parametric import diagnosis

_SPREADS = {"normal": "sd", "lognormal": "sdlog", "gamma": "shape", "weibull": "shape", "loglogistic": "shape"}


def refuse_known_cases(law: LawKind, data: Observations) -> None:
    """Raise if the data's pattern alone rules out an estimate with every parameter free."""
    if not law.discrete and (known := _pattern(law, data)) is not None:
        cause, names = known
        raise NoEstimateError(f"No estimate exists for the {law.name} law: {cause}. {_remedy(law, names)}", names)


def no_estimate(
    law: LawKind, data: Observations, covered: BoolArray, start: Array, end: Array, travel: Array, loose: BoolArray
) -> NoEstimateError:
    """For a search that moved `travel` in working coordinates, and ended flat in the `loose` parameters, if in any."""
    went = np.abs(travel * loose if loose.any() else travel)
    far = went > max(2, went.max() / 8)
    loose = far if far.any() else loose if loose.any() else went >= went.max() / 15
    names = np.array(list(law.domains))[loose].tolist()
    if far.any():
        moves = " and ".join(
            f"{name} {'grows' if to > origin else 'falls'} (past {to:.3g})"
            for name, origin, to in zip(names, start[far], end[far], strict=True)
        )
        cause = f"the fit keeps improving as {moves}"
    else:
        cause = f"the data do not determine {listed(names)}, and many values fit equally well"
    if (known := _pattern(law, data)) is not None:
        cause += f", because {known[0]}"
    elif data.truncated:
        cause += ". What the truncation leaves does not show where the body of the law lies"
    elif law.name == "student_t":
        cause += ". The law collapses onto one value, as it can with few or repeated values"
    remedy = _remedy(law, names)
    if covered[loose].all():
        remedy = f"The prior is too weak to prevent it. {remedy}"
    return NoEstimateError(f"No estimate exists for the {law.name} law: {cause}. {remedy}", names)


def not_reached(law: LawKind, x: Array) -> ConvergenceError:
    advice = "Check that the law, and any fixed value or prior, suit the data and their units."
    return diagnosis.not_reached(list(law.domains), x, advice, of=f" of the {law.name} law")


def _remedy(law: LawKind, names: list[str]) -> str:
    name = "df" if law.name == "student_t" and "df" in names else names[0]
    real = law.domains[name].lower < 0
    prior = "mp.Normal(guess, sd)" if real else "mp.Beta(2, 2)" if name == "p" else "mp.LogNormal(log_guess, 1)"
    fixing = f"state it with fixed={{{name!r}: value}} or " if len(law.domains) > 1 else ""
    return f"If you know something of {name}, {fixing}pass prior={{{name!r}: {prior}}}. Or try another law."


def _pattern(law: LawKind, data: Observations) -> tuple[str, list[str]] | None:
    """A pattern in the data that leaves the likelihood without a peak, and the parameters that run off."""
    names, exact = list(law.domains), data.exact
    if exact is not None and (exact.values[:8] != exact.values[0]).any():
        return None
    seen = [group for group in data.groups if group.sign > 0]
    spread = [_SPREADS.get(law.name, "scale")] if law.name != "beta" else names
    position = [name for name in names if name not in (*spread, "df")] or names
    windows = [np.atleast_2d(group.values) for group in data.groups if group.sign < 0]
    if exact is None and all(group.kind == "above" for group in seen):
        return "every value is right-censored, so the data give only lower limits", position
    if exact is None and all(group.kind == "below" for group in seen):
        return "every value is left-censored, so the data give only upper limits", position
    lowest, highest = common_range(data)
    if lowest > highest:
        return None
    if law.discrete or len(names) == 1:
        least = min((float(window[0].min()) for window in windows), default=-inf) + law.discrete
        if exact is not None and lowest <= max(law.support[0], least):
            return f"every value is {lowest:.15g}, the least that could be seen", names
        return None
    if exact is None:
        return f"every interval allows the value {highest:.15g}, so nothing shows the spread", spread
    if len(seen) > 1:
        return (f"every exact value is {lowest:.15g}, as each censored one may be, so nothing shows the spread", spread)
    return f"the data are constant (every value is {lowest:.15g}), so nothing shows the spread", spread


def common_range(data: Observations) -> tuple[float, float]:
    """The values that every row allows, or comes arbitrarily close to."""
    lowest, highest = -inf, inf
    for group in data.groups:
        ends = np.atleast_2d(group.values)
        if group.sign > 0 and group.kind != "below":
            lowest = max(lowest, float(ends[0].max()))
        if group.sign > 0 and group.kind != "above":
            highest = min(highest, float(ends[-1].min()))
    return lowest, highest
