"""What to say of a model with several formulas whose likelihood is greatest at an infinite coefficient."""

from functools import partial

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.errors import InputError, NoEstimateError, listed
from maxpost.families.student import ON_THE_PLANE, StudentFamily
from maxpost.families.zeros import WithZeros
from maxpost.regression.checks.existence import SeparationError
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.names import coefficient_names, terms_of
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.model.problem import Problem

# On a log or logit scale, for one sd of a column: a prior that leaves real effects almost alone.
_WEAK_SD = 2.5
# A row whose density has grown by this many nats lies on the fit: its scale has fallen by a factor of 100,000.
_COLLAPSED_NATS = 12.0
# Of the largest response: a descent towards an exact fit is given up only when it is nearer than this.
_ALL_BUT_EXACT = 1e-9

_CAUSES = {
    "mean": "the mean of some rows has no bound, as where {response} is only 0 in a level, or beside zeros only 1",
    "zero": "some rows' zeros of {response} can be called structural for certain (separation)",
    "hurdle": "some rows' zeros of {response} can be predicted for certain (separation)",
    "scale": "the scale of some rows runs to an end, as where the fit passes through every {response} of a level",
}
_LIMITS = {
    "mean": "Theta and the family's own mean fall to 0 together: the counts above 0 are so skewed that they follow the "
    "logarithmic series.",
    "zero": "The chance of a structural zero is 0 {where}: {response} has no more zeros than the counts explain.",
    "hurdle": "The chance of a zero is 0 {where}, where {response} is never 0.",
    "scale": "Theta is infinite {where}: the counts are no more spread than Poisson.",
}


def column_sizes(problem: Problem) -> Array:
    """The root mean square of each coefficient's column, about the centre that the coordinates take off."""
    sizes = np.sqrt(problem.basis.coefficients.spread(problem.only(None).column_squares / problem.totals.weight, 1))
    return np.where(sizes > 0, sizes, 1)


def collapsed_share(problem: Problem, start: Array, beta: Array) -> float:
    """Of the rows, those whose density has grown beyond all reason since the start."""
    return float(problem.batches.total(partial(_collapsed_rows, start, beta))[0] / problem.totals.n)


@np.errstate(all="ignore")
def _collapsed_rows(start: Array, beta: Array, batch: Batch) -> tuple[Array]:
    gains = (batch.terms(start).loss - batch.terms(beta).loss) / batch.responses.dispersions(1)
    is_on = gains > _COLLAPSED_NATS
    if isinstance(batch.family, StudentFamily):  # its heavy tails let go of rows that are off by their rounding alone
        y = batch.responses.y
        is_on |= np.abs(batch.family.mean(batch.predictor(beta)) - y) <= ON_THE_PLANE * np.abs(y).max(initial=0)
    return (batch.responses.count(1.0 * is_on),)


def check_some_above_zero(posterior: Posterior) -> None:
    """Raise if no row could tell the zero part from the rest."""
    problem = posterior.problem
    if not isinstance(problem.family, WithZeros) or posterior.penalty.covered.all():
        return
    if problem.family.has_trials and problem.totals.weight <= problem.totals.n:
        option = problem.encoder.submodels[1].option
        raise InputError(
            f"One trial cannot tell the zeros of {option}= from the binomial's own. Pass the successes with their "
            f"trials=, or leave out {option}=."
        )
    if not problem.totals.y:
        raise NoEstimateError(
            f"No finite estimate exists: {problem.encoder.response!r} is 0 in every row, which says nothing of the "
            f"{problem.family.name} part. Add rows above 0.",
            ["Intercept"],
        )


def runaway_error(iterate: Iterate, running: BoolArray) -> SeparationError:
    """For a descent that was left at `iterate`, with these of the user's coefficients on their way to infinity."""
    problem = iterate.posterior.problem
    encoder, layout = problem.encoder, problem.basis.coefficients
    names, places = coefficient_names(encoder, problem.family), np.flatnonzero(running)
    owners, columns = layout.intercepts.searchsorted(places, "right") - 1, layout.spread(np.arange(layout.width))
    # A constant follows the coefficients that leave it no rows.
    if not len(parts := np.unique(owners[owners < len(layout.columns)])):
        return _constant_runs(problem, names[places[-1]], problem.family.predictors[owners[-1]].name).at(iterate)
    if parts[0] == 0 and isinstance(problem.family, WithZeros) and _is_zero_or_one(problem):
        return SeparationError(
            f"No finite estimate exists: every {encoder.response!r} above 0 is 1, so the counts' mean falls to 0. Only "
            f"the zeros have anything to explain: fit family='binomial', without {encoder.submodels[1].option}=.",
            ["Intercept"],
        ).at(iterate)
    is_scale = encoder.submodels[parts[-1]].option == "scale"
    if is_scale and not problem.batches.total(partial(_missed_rows, iterate.beta))[0]:
        return SeparationError(
            f"No finite estimate exists: the fit passes through every {encoder.response!r}, so there is no spread to "
            "explain. Leave out scale=.",
            [names[layout.intercepts[parts[-1]]]],
        ).at(iterate)
    priors: dict[str, str] = {}
    for owner in parts.tolist():
        own = places[owners == owner]
        for place in own[columns[own] >= encoder.intercept].tolist() or own.tolist():
            term = terms_of(encoder, [columns[place]])[0] if columns[place] >= encoder.intercept else names[place]
            priors[term] = priors.get(term) or _prior_for(iterate, place, owner, term)
    priors |= {names[place]: f"mp.Normal(0, {_WEAK_SD})" for place in places[owners >= len(layout.columns)]}
    causes = (_CAUSES[encoder.submodels[owner].option].format(response=repr(encoder.response)) for owner in parts)
    shown = [names[place] for place in places]
    through = f" (through {listed(shown, 4)})" * (shown != list(priors))
    example = ", ".join(f"{term!r}: {law}" for term, law in priors.items())
    fewer = "drop the term, or merge its rare levels"
    if [encoder.submodels[owner].option for owner in parts] == ["zero"] and encoder.submodels[1].formula != "~ 1":
        fewer += ". Where structural zeros are few, zero='~ 1' may be all that the data can bear"
    return SeparationError(
        f"No finite estimate exists for {listed(priors)}{through}: {'; and '.join(causes)}. "
        f"Pass prior={{{example}}}; or {fewer}.",
        list(priors),
    ).at(iterate)


@np.errstate(all="ignore")
def _missed_rows(beta: Array, batch: Batch) -> tuple[int]:
    y = batch.responses.y
    is_on = np.abs(batch.family.mean(batch.predictor(beta)) - y) <= _ALL_BUT_EXACT * np.abs(y).max(initial=0)
    return (int(np.count_nonzero(~is_on)),)


def _is_zero_or_one(problem: Problem) -> bool:
    return not problem.batches.total(_other_responses)[0]


def _other_responses(batch: Batch) -> tuple[int]:
    return (int(np.count_nonzero(~np.isin(np.asarray(batch.responses.rows.y), (0, 1)))),)


def _prior_for(iterate: Iterate, place: int, predictor: int, term: str) -> str:
    """As the user would write it: weak, in the column's own units."""
    problem, sd = iterate.posterior.problem, _WEAK_SD
    if problem.family.predictors[predictor].link.scale == "mean":
        return "'auto'"
    if problem.encoder.submodels[predictor].option == "scale":
        # Each row on the fit pulls a log scale down by the prior's variance.
        start = np.zeros(len(iterate.beta))
        start[problem.basis.coordinates.intercepts] = problem.family.predictor(problem.totals.mean[None])[:, 0]
        sd /= np.sqrt(1 + problem.totals.n * collapsed_share(problem, start, iterate.beta))
    if not any(each.categorical for each in problem.encoder.terms if each.name == term):
        sd /= column_sizes(problem)[place]
    return f"mp.Normal(0, {float(f'{sd:.2g}'):g})"


def _constant_runs(problem: Problem, coefficient: str, name: str) -> SeparationError:
    stated = f"State it, as in {name}=1, or pass" if name in problem.family.limits else "Pass"
    return SeparationError(
        f"No finite estimate exists: the likelihood does not fall as {name} runs to an end of its range, which happens "
        f"where the fit passes through the few rows above 0. {stated} prior={{{coefficient!r}: mp.Normal(0, 1)}}.",
        [coefficient],
    )


def passed_over(error: NoEstimateError) -> str:
    return (
        f"This is a local optimum. The likelihood is higher where the coefficients of {listed(error.columns, 4)} run "
        "to infinity and single out a few zeros, but by no more than chance allows. The data say little of the "
        "structural zeros: give zero= fewer terms, or pass a prior."
    )


def limit_notes(problem: Problem) -> list[str]:
    """What to say of a fit that ended at a limit, or short of one."""
    notes, endless = [problem.remark] if problem.remark else [], problem.basis.endless
    if not endless:
        return notes
    names, layout = coefficient_names(problem.encoder, problem.family), problem.basis.coefficients
    sentences, response = [], repr(problem.encoder.response)
    for submodel, own in zip(problem.encoder.submodels, layout.slices, strict=False):
        if infinite := [place for place, end in endless.items() if own.start <= place < own.stop and np.isinf(end)]:
            where = "in every row" if submodel.intercept and infinite == [own.start] else "in some rows"
            sentences.append(_LIMITS[submodel.option].format(where=where, response=response))
    sentences.append(
        f"So there is no finite estimate of {listed((names[place] for place in sorted(endless)), 4)}, and the other "
        "errors take that limit as given."
    )
    return [" ".join(sentences), *notes]
