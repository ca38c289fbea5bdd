"""Errors and 95% limits of an estimated dispersion, and of a family's own parameter such as theta or df."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf, isfinite, log, nan, sqrt

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from maxpost.arrays import Array
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.families import RowFamily
from maxpost.families.links import POWER_LINK
from maxpost.families.scalar import InverseGaussian
from maxpost.families.zeros import WithZeros
from maxpost.laws.censored import named_counts
from maxpost.regression.hyper.auxiliary import derivatives_at, freed_terms, hermite
from maxpost.regression.hyper.power import Profile, terms_at
from maxpost.regression.inference.keyed import KeyedRows, indicator
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import solve
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import PROMISED_NATS, StalledError

GIVEN_POWER = "dispersion at this power"
"""A row that is not shown: a quantile depends on the dispersion and the power only together."""

_TAIL = 0.025
# Shares are bounded, so their kurtosis can lie this far under the normal law's. The rows then say if it is more.
_BOUNDED = 0.5
# On the scale of the link: with a smaller error the likelihood is a parabola, which a few values near the top show.
_NEARLY_NORMAL = 0.03
# The same where each value would take a fit.
_NEARLY_NORMAL_PROFILE = 0.1
# In errors: how far those values reach.
_REACH = 2.0
# Of the rows. Past all of them, as with tiny weights, the adjustment would outweigh the likelihood.
_MOST_SPENT = 0.9
# In errors: a bias that costs no coverage to speak of.
_NEGLIGIBLE_BIAS = 0.05


def known_without_rows(
    solution: Solution, estimated: tuple[str, ...], dispersion: float | None
) -> dict[str, Auxiliary]:
    """The estimates alone. `dispersion` is None unless it was estimated."""
    family = solution.problem.family
    found = {name: Auxiliary(family.held[name]) for name in estimated}
    return found if dispersion is None else found | dispersion_row(family, Auxiliary(dispersion))


def dispersion_row(family: RowFamily, row: Auxiliary) -> dict[str, Auxiliary]:
    """Where it is the variance itself, its root."""
    if family.variance_power:
        return {"dispersion": row}
    sigma = sqrt(row.estimate)
    return {"sigma": Auxiliary(sigma, row.se / (2 * sigma) if sigma else nan, sqrt(row.lower), sqrt(row.upper))}


def dispersion_errors(solution: Solution, df: float, is_sandwich: bool) -> dict[str, Auxiliary]:
    """Pearson's estimate is about χ² over its degrees of freedom, of which skewed responses leave fewer. For the
    gaussian family that is exact.
    """
    problem, dispersion = solution.problem, solution.posterior.dispersion
    power, strength = problem.family.variance_power, problem.totals.weight / problem.totals.n
    skew = power * (power - 1) * dispersion * float(problem.totals.mean) ** (power - 2) / strength if power else 0
    variance = (2 + skew - _BOUNDED * problem.family.has_trials) / df
    se, allowance = sqrt(variance), 1.0
    if is_sandwich:
        seen, own_df = _sandwich(solution, partial(_pearson_scores, dispersion * df / problem.totals.n))
        se = sqrt(seen) / problem.totals.n
        allowance = _allowance(se**2 / variance, own_df)
    own_df = 2 / (variance * allowance)
    lower, upper = own_df / chdtri(own_df, np.array([_TAIL, 1 - _TAIL]))
    if isinstance(problem.family, InverseGaussian) and not is_sandwich:  # its deviance is χ², and far steadier
        ends = 2 * solution.loss / dispersion / chdtri(df, np.array([_TAIL, 1 - _TAIL]))
        lower, upper = min(ends[0], 1), max(ends[1], 1)
    return dispersion_row(problem.family, Auxiliary(*(dispersion * np.array([1, se, lower, upper])).tolist()))


def held_errors(refits: Refits, name: str, is_sandwich: bool) -> dict[str, Auxiliary]:
    """The error is from the observed information, in which the parameter is orthogonal to the coefficients."""
    solution, problem = refits.solution, refits.solution.problem
    if problem.family.is_at_limit(name):
        return {name: _with_limits(refits, name, problem.family.held[name], nan, nan, 1.0)}
    freed, estimate = problem.family.freed(name), problem.family.held[name]
    own, allowance = freed.predictors[-1].link.of_mean(np.array([estimate])), 1.0
    curvature = problem.batches.total(partial(derivatives_at, freed, solution.beta, own))[0][2, 0]
    se = model_se = curvature**-0.5 if curvature > 0 else nan
    if is_sandwich:
        seen, own_df = _sandwich(solution, partial(_held_scores, freed, own[0]))
        se = sqrt(seen) / curvature
        allowance = _allowance((se / model_se) ** 2, own_df)
    return {name: _with_limits(refits, name, estimate, se, model_se, allowance)}


def power_errors(refits: Refits, found: Mapping[str, Auxiliary], is_sandwich: bool) -> dict[str, Auxiliary]:
    """From the parabola of its profile likelihood, which at an end of its range still has a slope.

    A dispersion that is `found` has the units of the response to 2 − power, so it takes on much of that doubt.
    """
    solution, problem, given = refits.solution, refits.solution.problem, found.get("dispersion")
    if refits.fitted.is_exact:
        return {}
    power, n = problem.family.held["power"], problem.totals.n
    profile = Profile(power, log(solution.posterior.dispersion))
    profile = profile.moved(
        power, problem, solution.beta, is_stated=refits.fitted.noise.dispersion is not None, near=PROMISED_NATS
    )
    se = model_se = profile.curvature**-0.5 if profile.curvature > 0 else nan
    df = max(n - refits.effective_number(), 1)
    allowance = _allowance(n / df, df)
    if is_sandwich and isfinite(se):
        seen, own_df = _sandwich(solution, partial(_power_scores, profile))
        se = sqrt(seen) / profile.curvature
        allowance = max(allowance, _allowance((se / model_se) ** 2, own_df))
    is_at_limit, rise = problem.family.is_at_limit("power"), allowance * ndtri(_TAIL) ** 2
    slope = abs(profile.slope) * is_at_limit
    reach = rise / (slope + np.sqrt(slope**2 + rise * max(profile.curvature, 0)))
    ends = np.clip(power + np.array([-reach, reach]), 1, 2)
    if not is_at_limit:  # the likelihood falls ever faster towards an end that the rows rule out
        linked = POWER_LINK.of_mean(np.array(power))
        skewed = POWER_LINK.mean(linked + np.array([-reach, reach]) / POWER_LINK.jet(linked, "mean").first)
        ends = np.array([min(ends[0], skewed[0]), max(ends[1], skewed[1])])
    rows = {"power": Auxiliary(power, nan if is_at_limit else se, *ends.tolist())}
    if given is None or not isfinite(given.se):
        return rows
    own = np.abs(np.log(np.array([given.lower, given.upper]) / given.estimate))
    lower, upper = given.estimate * np.exp([-1, 1] * np.hypot(own, profile.drift * min(reach, 1)))
    wider = Auxiliary(given.estimate, float(np.hypot(given.se, given.estimate * profile.drift * se)), lower, upper)
    return rows | {"dispersion": wider, GIVEN_POWER: given}


def _power_scores(profile: Profile, beta: Array, batch: Batch) -> Array:
    slope = terms_at(beta, profile.log_dispersion, profile.power, batch).slope
    return np.asarray((slope[2] + profile.drift * slope[1]) / batch.responses.dispersions(1))


def freed_errors(refits: Refits, name: str, se: float, model_se: float) -> dict[str, Auxiliary]:
    """Of the last constant, from its errors on the scale of its link. Nothing where the coefficients' own kind of
    limits will do.
    """
    if model_se < _NEARLY_NORMAL_PROFILE or not isfinite(model_se):
        return {}
    estimate = refits.fitted.held_family.held[name]
    return {name: _with_limits(refits, name, estimate, se, model_se, _allowance((se / model_se) ** 2, inf))}


def _with_limits(refits: Refits, name: str, estimate: float, se: float, model_se: float, allowance: float) -> Auxiliary:
    """The limits are where the likelihood has fallen by `allowance` times the χ² quantile, once it allows for the
    coefficients that were fitted (Cox and Reid 1987). They hold the estimate, and may reach the parameter's limit.
    """
    problem = refits.solution.problem
    freed = problem.family.with_held(**{name: estimate}).freed(name)
    constants = problem.basis.coefficients.constants
    link, spent = freed.predictors[-1].link, min(refits.effective_number() - constants, _MOST_SPENT * problem.totals.n)
    trials, own = link.of_mean(freed.trial_values(name, problem.totals.mean)), link.of_mean(np.array([estimate]))
    values = np.interp(np.arange(0, len(trials) - 0.9, 0.5), np.arange(len(trials)), trials)
    if isfinite(model_se):
        # The adjustment's slope is at most half the parameters.
        reach = min(_REACH * model_se * sqrt(allowance) + allowance * spent * model_se**2 / 2, 1)
        reaches = reach * np.linspace(-1.5, 1.5, 4)
        values = np.append(values[: 0 if model_se < _NEARLY_NORMAL and reaches[-1] < 1 else None], own + reaches)
    values = np.unique(values[np.isfinite(values)])

    def adjusted(losses: Array, information: Array) -> Array:
        return np.asarray((losses / allowance + spent / 2 * np.log(information)) / (ndtri(_TAIL) ** 2 / 2))

    if problem.family.shape:
        values, (losses, slopes, _, information) = _profile(refits, name, own[0], values, adjusted)
    else:
        at_values = partial(derivatives_at, freed, refits.solution.beta, values)
        losses, slopes, _, information = problem.batches.total(at_values)[0]
    grid, curve = hermite(values, losses, slopes)
    rise = adjusted(curve, np.exp(np.interp(grid, values, np.log(information))))
    rise -= np.nanmin(rise)
    inside = np.flatnonzero(rise <= 1)
    ends = [
        np.interp(1, rise[[last, last + way]], grid[[last, last + way]]) if 0 <= last + way < len(grid) else way * inf
        for last, way in ((inside[0], -1), (inside[-1], 1))
    ]
    lower, upper = np.sort(link.mean(np.array(ends)))
    stretch = abs(float(link.jet(own, "mean").first[0]))
    return Auxiliary(estimate, se * stretch, min(float(lower), estimate), max(float(upper), estimate))


def _profile(
    refits: Refits, name: str, own: float, values: Array, adjusted: Callable[[Array, Array], Array]
) -> tuple[Array, Array]:
    """`derivatives_at`, with all else fitted anew. It goes from `own` to each side, until `adjusted` has risen by 1."""
    solution, problem = refits.solution, refits.solution.problem
    is_held = name in problem.family.held
    freed = problem.family.freed(name) if is_held else problem.family
    link, penalty = freed.predictors[-1].link, refits.penalty if is_held else refits.penalty.trimmed()
    own, found = min(own, values[-1]), {}
    for side in (np.r_[own, values[values < own][::-1]], values[values > own]):
        start = solution.values[: len(penalty.centre)]
        with suppress(StalledError):  # a scale may collapse on the way, and that side then has no limit
            for value in side:
                held = refits.whole.with_family(problem.family.with_held(**{name: float(link.mean(value))}))
                posterior = replace(solution.posterior, problem=held, penalty=penalty, rank_checked=True)
                refit = solve(posterior, held.basis.from_user(start), certify=False)
                at_value = partial(derivatives_at, freed, refit.beta, np.array([value]))
                found[value] = refit.problem.batches.total(at_value)[0][:, 0]
                found[value][0] += refit.value - refit.loss
                start, rises = refit.values, adjusted(*np.array(list(found.values())).T[::3])
                if not rises[-1] - rises.min() <= 1:
                    break
    return np.array(sorted(found)), np.array([found[value] for value in sorted(found)]).T


def constants_bias(refits: Refits, spent: float, n: float) -> Array | None:
    """What the same allowance for `spent` coefficients among `n` rows adds to the constants among the predictors, and
    to the level of a scale's formula, to first order.
    """
    problem, iterate, layout = refits.solution.problem, refits.informed, refits.solution.problem.basis.coefficients
    if iterate is None or spent**2 < _NEGLIGIBLE_BIAS**2 * 2 * n:
        return None
    with refits.watch.reading():
        information, slopes, sums = problem.batches.total(partial(_information_slopes, refits.solution.beta))
    # For a normal law's scale, this makes the first order exact.
    spent = -n * np.log(max(1 - spent / n, 1 / n))
    first = len(layout.columns) - (scale_slice(problem) is not None)
    slopes[:first] = 0
    by_predictor = np.repeat(slopes, [own.stop - own.start for own in problem.basis.coordinates.slices])
    shift = problem.basis.to_user(
        -iterate.factor.solve(spent / 2 * by_predictor / information * sums / problem.totals.weight)
    )
    shift[: layout.slices[first].start] = 0
    return np.nan_to_num(shift)


def scale_slice(problem: Problem) -> slice | None:
    """The coefficients of `scale=`, which are the last that have columns."""
    submodels = problem.encoder.submodels
    return (
        problem.basis.coefficients.slices[len(submodels) - 1] if submodels and submodels[-1].option == "scale" else None
    )


def rows_of_the_spread(problem: Problem) -> float:
    """A zero part leaves the spread only the rows above 0, and a row that is bounded on one side counts half."""
    if isinstance(problem.family, WithZeros):
        return float(problem.batches.total(_rows_above_zero)[0])
    counts = {} if problem.totals.censoring is None else named_counts(problem.totals.censoring)
    one_sided = counts.get("right-censored", 0) + counts.get("left-censored", 0)
    return problem.totals.n - one_sided / 2


def _rows_above_zero(batch: Batch) -> tuple[Array]:
    return (batch.responses.count(1.0 * (batch.responses.y > 0)),)


@np.errstate(all="ignore")
def _information_slopes(beta: Array, batch: Batch) -> tuple[Array, Array, Array]:
    """The curvature in the first predictor, its slope in each, and the sum of each coordinate's column."""
    responses, eta = batch.responses, batch.predictor(beta)
    first = np.zeros((len(eta), *eta.shape))
    first[0, 0] = 1
    slopes = batch.family.curvature_slope(responses.y, eta, first)
    return (
        responses.total(batch.terms(beta).observed[0, 0]),
        responses.total(slopes),
        batch.gradient(np.ones(eta.shape)),
    )


def _allowance(ratio: float, df: float) -> float:
    """A sandwich of skewed scores is often too small, so limits are no narrower than the model's."""
    widened = ratio * (stdtrit(max(df, 1), _TAIL) / ndtri(_TAIL)) ** 2
    return max(float(widened), 1) if isfinite(widened) else 1.0


def _sandwich(solution: Solution, scores: "partial[Array]") -> tuple[float, float]:
    """The variance of the sum of the rows' scores, and how many rows or clusters carry it: its degrees of freedom,
    taken low since a skewed score's variance is least where its sum is. Of two ways of clustering, the larger.
    """
    by_row, *ways = solution.problem.batches.total(partial(_score_sums, scores, solution.beta))
    by_way = [way.merged()[1] for way in ways]
    found = [
        [len(sums), *(np.sum((sums - sums.mean()) ** power) for power in (2, 4))] for sums in by_way if len(sums) > 1
    ]
    count, squares, fourths = max(found, key=lambda sums: sums[1], default=by_row)
    return float(squares * count / (count - 1) if found else squares), float(min(squares**2 / fourths, count - 1))


@np.errstate(all="ignore")
def _score_sums(scores: "partial[Array]", beta: Array, batch: Batch) -> tuple[Array, *tuple[KeyedRows, ...]]:
    own, responses = scores(beta, batch), batch.responses
    copies = own if responses.copies is None else own * responses.copies
    ways = () if responses.rows.cluster is None else responses.rows.cluster.T
    by_way = (KeyedRows([(keys, levels.rmatvec(copies)[:, None])]) for keys, levels in map(indicator, ways))
    return responses.count(own ** np.array([[0], [2], [4]])), *by_way


def _pearson_scores(mean_square: float, beta: Array, batch: Batch) -> Array:
    terms = batch.terms(beta)
    return np.asarray(
        terms.slope**2 / np.maximum(terms.expected, 1e-300) / batch.responses.dispersions(mean_square) - 1
    )


def _held_scores(freed: RowFamily, value: float, beta: Array, batch: Batch) -> Array:
    return np.asarray(next(freed_terms(freed, beta, [value], batch)).slope[-1] / batch.responses.dispersions(1))
