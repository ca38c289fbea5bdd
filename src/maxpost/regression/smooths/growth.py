"""A smooth's basis grows until it no longer binds.

It binds if the fit uses most of it, or if the residuals hold waves too quick for it, which the fit cannot see at all.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import fdtrc

from maxpost.arrays import Array
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory, Viewed
from maxpost.errors import warn
from maxpost.formula.encoder import Learned, Term
from maxpost.formula.smooths.learning import Plan, learn_smooths
from maxpost.formula.smooths.terms import Smooth, SmoothCurve
from maxpost.regression.hyper.approach import Start
from maxpost.regression.hyper.fitted import Fitted
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.solution import Solution

# For a curve and for a surface's margin: the share of its functions that a fit may use, the most knots, and how
# often a cell is halved in search of quicker waves.
_USABLE_SHARE, _MOST_KNOTS, _HALVINGS = (0.75, 0.85), (640, 32), (6, 3)
# No basis grows once the smooths have so many coefficients. A step of the search then takes about a second.
_MOST_COEFFICIENTS = 3000
# For each width of bin. A false alarm costs one more fit.
_ALARM = 2e-4
# In χ², for each bin: 1 is noise, and freeing a function costs the evidence about 2 more. Lesser waves stay smoothed.
_PRICE = 3.0
# Of a wave's height as a logit or a logarithm. Without it one row of a rare class would outweigh all the others.
_WAVE_PRECISION = 0.25
# Of a bin. Evenly spaced values lie on the edges, and rounding must not decide their bin.
_NUDGE = 1e-5
# Of the effective numbers in a first guess.
_SURE_SHARE = 0.98
# Curves that are worth this share of the rows leave too few to show overdispersion. Under so many rows that is no sign.
_INTERPOLATING_SHARE, _FEWEST_ROWS = 0.75, 30


def binding_note(name: str) -> str:
    return (
        f"{name} has all the knots that it is given by default, and the data call for more. Neighbouring rows may "
        "share their noise, or the curve may jump. If it is truly that wavy, state k."
    )


def warn_of_interpolation(fitted: Fitted) -> None:
    """Where the family fixes the noise, any more of it passes for waves, and no residuals are left to show that."""
    solution, family = fitted.solution, fitted.solution.problem.family
    n, columns = solution.problem.totals.n, [at for curve in solution.problem.encoder.curves for at in curve.columns]
    if family.name not in ("poisson", "binomial") or n < _FEWEST_ROWS or len(columns) < _INTERPOLATING_SHARE * n:
        return
    if (
        solution.measured.factor.is_direct
        and (edf := _effective_shares(solution)[columns].sum()) > _INTERPOLATING_SHARE * n
    ):
        remedy = "quasibinomial" if family.has_trials else "negative_binomial"
        warn(
            f"The smooths are worth {edf:,.0f} coefficients for {n:,.0f} rows, so they follow nearly every row. If the "
            f"counts vary more than the {family.name} family allows, that is noise and the bands are too narrow. Use "
            f"family={remedy!r}, or a term (1 | row) for a column that numbers the rows."
        )


def wanted_sizes(fitted: Fitted) -> dict[str, tuple[int, ...]]:
    """By term, the knots on each margin of each smooth that binds, as far as it has distinct values for them.

    A first guess asks only for what the exact fit would surely ask for too.
    """
    solution = fitted.solution
    terms = [
        term for term in solution.problem.encoder.terms if term.smooth and _room(term.smooth) != _sizes(term.smooth)
    ]
    if not terms or fitted.is_exact or not solution.measured.factor.is_direct:
        return {}
    shares, wanted = _effective_shares(solution), {}
    family = solution.problem.family
    has_fixed_noise = not family.has_dispersion and family.link.name not in ("identity", "inverse")
    binned: Sequence[Sequence[tuple[Array, Array]]] = [()] * len(terms)
    if fitted.scales and fitted.scales.is_guess:
        shares *= _SURE_SHARE
    else:
        binned = solution.problem.batches.total(partial(_binned_scores, solution.beta, terms))
    for term, by_curve in zip(terms, binned, strict=True):
        assert term.smooth
        doublings = np.max([_crowded(term.smooth, curve, shares) for curve in term.curves], axis=0).astype(int)
        doublings = np.maximum(
            doublings, max((_doublings_to_waves(*sums, has_fixed_noise) for sums in by_curve), default=0)
        )
        sizes = tuple(np.minimum(np.array(_sizes(term.smooth)) * 2**doublings, _room(term.smooth)).tolist())
        if sizes != _sizes(term.smooth):
            wanted[term.name] = sizes
    return wanted


def enlarged(learned: Learned, wanted: dict[str, tuple[int, ...]], fitted: Fitted) -> Learned | None:
    """The same rows with those knots, within the limits; None if no basis may grow."""
    if not wanted:
        return None
    terms, sizes = list[Term](), list[list[int]]()
    classes = len(fitted.solution.values) / learned.encoder.n_columns
    spare = _MOST_COEFFICIENTS / classes - sum(len(term.columns) for term in learned.encoder.terms if term.smooth)
    for term in (term for term in learned.encoder.terms if term.name in wanted):
        assert term.smooth
        old = _sizes(term.smooth)
        new = np.maximum(np.minimum(wanted[term.name], _MOST_KNOTS[len(old) - 1]), old)
        if 0 < (added := len(term.curves) * (new.prod() - np.prod(old))) <= spare:
            terms, sizes, spare = [*terms, term], [*sizes, new.tolist()], spare - added
    if not terms:
        return None
    smooths = learn_smooths(
        [_plan(term.smooth) for term in terms], sizes, learned.source.blocks(), partial(_read, terms)
    )
    encoder = learned.encoder.with_smooths({term.name: own for term, own in zip(terms, smooths, strict=True)})
    recode, source = partial(_recoded, terms, smooths), learned.source
    source = InMemory(recode(source.rows)) if isinstance(source, InMemory) else Viewed(source, recode)
    return learned._replace(encoder=encoder, source=source)


def carried(fitted: Fitted, problem: Problem) -> Start:
    """The fit's scales and curves, for a problem whose smooths may have more knots."""
    assert fitted.scales is not None
    optimum, earlier = fitted.scales.optimum, fitted.solution.problem
    logs = dict(zip([*optimum.scales.names, ""], optimum.logs.tolist(), strict=False))
    old, new = (each.basis.coefficients for each in (earlier, problem))
    if old.n_predictors != new.n_predictors:
        return Start(logs)
    table, encoders = old.table(fitted.solution.values), (earlier.encoder, problem.encoder)
    pieces, end = [], 0
    for before, after in zip(*(each.terms for each in encoders), strict=True):
        if before.smooth and after.smooth and before.smooth is not after.smooth:
            pieces.append(table[:, end : before.columns.start])
            for curve, larger in zip(before.curves, after.curves, strict=True):
                own = before.smooth.carried(curve, table[:, curve.columns], after.smooth)
                pieces.append(own[:, *larger.functions])
            end = before.columns.stop
            if not fitted.scales.is_guess:  # quick waves are found only from a start that lets them through
                logs = {name: log for name, log in logs.items() if not name.startswith(before.name)}
    values = new.flat(np.hstack([*pieces, table[:, end:]]), old.constants_in(fitted.solution.values))
    return Start(logs, values)


def _plan(smooth: Any) -> Plan:
    return Plan(smooth.call, tuple(each.grid.axis for each in smooth.margins), smooth.candidates, smooth.omitted)


def _sizes(smooth: Smooth) -> tuple[int, ...]:
    return smooth.means.shape


def _room(smooth: Smooth) -> tuple[int, ...]:
    """The most knots that the values and the formula allow."""
    margins = zip(_plan(smooth).n_values, smooth.call.sizes, _sizes(smooth), strict=True)
    return tuple(size if stated else values for values, stated, size in margins)


def _effective_shares(solution: Solution) -> Array:
    """For each column, the share of its coefficients' curvature that the data supply."""
    basis, shares = solution.problem.basis, np.zeros(len(solution.values))
    precision = solution.posterior.penalty.precision[basis.places]
    shares[basis.places] = 1 - solution.measured.factor.inverse_diagonal() * precision
    means: Array = np.nanmean(basis.coefficients.table(shares, np.nan), axis=0)
    return means / (1 - solution.problem.family.is_shift_invariant / len(basis.coefficients.columns))


def _crowded(smooth: Smooth, curve: SmoothCurve, shares: Array) -> list[bool]:
    """For each margin, whether the fit uses nearly all its functions, in a product with any one of the other's."""
    table = np.zeros(_sizes(smooth))
    table[tuple(curve.functions)] = shares[curve.columns]
    table.flat[0] = 1  # the constant, which is mostly the intercept's
    return [table.sum(axis=at).max() > _USABLE_SHARE[table.ndim - 1] * size for at, size in enumerate(table.shape)]


def _parts_of(term: Term, rows: Rows) -> list[Any]:
    design = rows.design
    return [part for span, part in zip(design.spans, design.parts, strict=True) if span.start in term.columns]


@np.errstate(all="ignore")
def _binned_scores(beta: Array, terms: Sequence[Term], batch: Batch) -> tuple[tuple[tuple[Array, Array], ...], ...]:
    """For each curve, the sums of the slopes and of their variances, with an axis of fine bins for each margin."""
    found, layout = batch.terms(beta), batch.coordinates
    # An observed curvature is no variance: that of an outlier may be 0.
    least = np.square(found.slope) if batch.family.has_full_curvature else 0
    slopes, variances = (
        np.atleast_2d(batch.responses.weighted(each))
        for each in (found.slope, np.maximum(batch.family.own_curvatures(found.expected), least))
    )

    def of_curve(part: Any, predictors: list[int]) -> tuple[Array, Array]:
        fine, bins, shape = 2 ** _HALVINGS[len(part.margins) - 1], 0, []
        for cells, offsets, table in part.margins:
            shape.append(fine * (len(table) - 2))
            own = ((cells + offsets) * fine + (_NUDGE - fine)).astype(np.intp)
            bins = bins * shape[-1] + np.clip(own, 0, shape[-1] - 1, out=own)
        values = part.scaled(slopes[predictors]), part.scaled(part.scaled(variances[predictors]))
        sums = np.array([[np.bincount(bins, row, np.prod(shape)) for row in each] for each in values])
        return sums[0].reshape(-1, *shape), sums[1].reshape(-1, *shape)

    def predictors_of(term: Term) -> list[int]:
        return [number for number, own in enumerate(layout.columns) if own is None or term.columns.start in own]

    rows = batch.responses.rows
    return tuple(tuple(of_curve(part, predictors_of(term)) for part in _parts_of(term, rows)) for term in terms)


def _doublings_to_waves(slopes: Array, variances: Array, has_fixed_noise: bool) -> int:
    """How often the cells must be halved to reach waves in the residuals that the evidence would pay for; else 0.

    What a width of bin explains is measured against what the finer ones add. Against the family's own noise alone,
    repeated rows and overdispersion would pass for waves.
    """
    explained, counts, prior = [], [], _WAVE_PRECISION if has_fixed_noise else np.finfo(float).tiny
    for halving in range(_HALVINGS[slopes.ndim - 2] + 1):
        if halving:
            slopes, variances = _in_pairs(slopes), _in_pairs(variances)
        explained.append(np.vdot(slopes, slopes / (variances + prior)))
        counts.append(np.count_nonzero(variances))
    squares, bins = np.array(explained[:0:-1]), np.array(counts[:0:-1])  # from the cells on
    degrees = counts[0] - bins
    noise = np.maximum((explained[0] - squares) / np.maximum(degrees, 1), has_fixed_noise)
    gains = np.where(fdtrc(bins, degrees, squares / bins / noise) < _ALARM, squares / noise - _PRICE * bins, 0)
    return max(int(gains.argmax()), 1) if gains.max() > 0 else 0


def _in_pairs(sums: Array) -> Array:
    """Of neighbouring bins, along each margin."""
    sums = sums[..., ::2] + sums[..., 1::2]
    return sums if sums.ndim == 2 else sums[:, ::2] + sums[:, 1::2]


def _read(terms: Sequence[Any], rows: Rows) -> tuple[list[list[Array]], Array | None]:
    positions = []
    for term in terms:
        margins = zip(term.smooth.margins, _parts_of(term, rows)[0].margins, strict=True)
        positions.append([spline.grid.positions(own.cells, own.offsets) for spline, own in margins])
    return positions, rows.weights


def _recoded(terms: Sequence[Term], smooths: Sequence[Smooth], rows: Rows) -> Rows:
    new: dict[Any, Any] = {}
    for term, smooth, positions in zip(terms, smooths, _read(terms, rows)[0], strict=True):
        old = _parts_of(term, rows)
        new |= dict(zip(old, smooth.parts(positions, [part.scale for part in old], old[0].compiled), strict=True))
    return replace(rows, design=replace(rows.design, parts=tuple(new.get(part, part) for part in rows.design.parts)))
