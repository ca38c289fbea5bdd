"""The joint Wald test of linear restrictions, with the allowances that the fit's own limits make."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.special import chdtrc, fdtrc, stdtr

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError, listed
from maxpost.estimate.delta import MOST_FALSE_ALARMS, Derived, Roots, over_all
from maxpost.estimate.record import SAVED_LEVEL, EstimateRecord
from maxpost.estimate.restrictions import CONSTANT, Form, Reader
from maxpost.estimate.warp import Warp
from maxpost.report.numbers import count, number, pvalue
from maxpost.solvers.addition import Matrix
from maxpost.solvers.dense import triangle
from maxpost.solvers.roots import Root

MOST_RESTRICTIONS = 2000
"""Also the most parameters that they may name. A test of so many takes seconds."""

# A restriction that adds a smaller share of its error to the others' repeats them.
_REPEATED = 1e-11
# A sandwich's root has half the digits, so this share of its largest error is 0.
_UNSEEN = 1e-6
_WARP_ROUNDS = 30


@dataclass(frozen=True, repr=False)
class WaldTest:
    """What `test` returns.

    Attributes:
        statistic: Wald's χ²; or F, which is that over `df`, where `residual_df` is finite.
        df: How many of the restrictions are independent.
        p: It allows for a small sample as the default limits do, while `statistic` is the plain one.
        residual_df: The second degrees of freedom of F; infinite for χ².
    """

    statistic: float
    df: int
    p: float
    residual_df: float = inf

    def __repr__(self) -> str:
        law = f"chi2({self.df})" if self.residual_df == inf else f"F({self.df}, {count(self.residual_df)})"
        return f"<Wald test: {law} = {number(self.statistic)}, p = {pvalue(self.p)}>".replace("= <", "< ")


class UntestableError(InputError):
    """The fit's covariance cannot judge these restrictions."""


def text_test(fit: EstimateRecord, given: Iterable[object]) -> WaldTest:
    forms = _forms(fit, given)
    places = np.array(sorted({place for form in forms for place, value in form.items() if value} - {CONSTANT}))
    _check_size(len(places), "parameters")
    columns = {place: column for column, place in enumerate([*places.tolist(), CONSTANT])}
    rows = np.zeros((len(forms), len(columns)))
    for row, form in zip(rows, forms, strict=True):
        row[[columns[place] for place, value in form.items() if value]] = [*filter(None, form.values())]
    if (is_open := ~np.isfinite(fit._estimates[places])).any():
        names = [name for name, place in fit._places.items() if place in places[is_open]]
        raise InputError(f"{listed(names)} has no finite estimate, so it cannot be tested. Leave it out.")
    return joint_test(fit, places, rows[:, :-1], -rows[:, -1])


def _forms(fit: EstimateRecord, given: Iterable[object]) -> list[Form]:
    reader, forms = Reader(fit._places), list[Form]()
    for text in (text for each in given for text in (each if _is_collection(each) else [each])):  # type: ignore[attr-defined]
        if not isinstance(text, str):
            raise InputError(f"test takes texts, such as test('a', 'b = 2*c'); got {text!r:.80}.")
        named = fit._places_under(text) or fit._places_under(text.strip())
        forms += [{place: 1.0} for place in named] or reader.restrictions(text)
        _check_size(len(forms), "restrictions")
    if not forms:
        raise InputError("test needs a restriction, such as test('a') for a = 0, or test('a = b').")
    return forms


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | dict)


def _check_size(size: int, what: str) -> None:
    if size > MOST_RESTRICTIONS:
        raise UntestableError(f"A Wald test takes up to {MOST_RESTRICTIONS:,} {what}, and this has {size:,} or more.")


@np.errstate(all="ignore")
def joint_test(fit: EstimateRecord, places: IntArray, rows: Array, targets: Array | float = 0.0) -> WaldTest:
    """That `rows` times the parameters at `places` equal `targets`."""
    _check_size(len(places), "parameters")
    estimate, size = rows @ fit._values[places] - targets, len(fit._values)
    roots = fit._delta_roots(over_all(rows, places, size))
    model = rows @ roots.model.take(places).to_dense()
    kept = _independent(model, estimate, np.abs(rows) @ np.abs(fit._values[places]))
    rows, estimate, model = rows[kept], estimate[kept], model[kept]
    if roots.joint_df is None and len(rows) > 1:  # Fai and Cornelius (1996) pool the df of uncorrelated ones
        sizes = np.hypot.reduce(model, axis=1)
        turn = np.linalg.svd(model / sizes[:, None], full_matrices=False)[0].T / sizes
        rows, estimate, model = turn @ rows, turn @ estimate, turn @ model
    jacobian = over_all(rows, places, size)
    derived = fit._delta(estimate, jacobian)
    if np.isnan(derived.scale + derived.centre).any():
        raise UntestableError(
            f"A parameter in this test has no error or no limits. {' '.join(fit._interval_notes())}".strip()
        )
    plain, own = (_whitening(root, places, rows, model) for root in (roots.reported, roots.allowed))
    statistic = float(np.square(plain @ (derived.centre if roots.is_recentred else estimate)).sum())
    df = _second_df(derived, roots, jacobian)
    if not fit._effects and (warped := _warped(fit, places, rows, estimate)) is not None:
        p = _tail(warped, len(rows), fit.residual_df)
    elif len(rows) == 1:
        p = float(derived.pvalues()[0])
    else:
        sd = roots.allowed.take(places).to_dense()
        widening = np.square(derived.scale / np.hypot.reduce(rows @ sd, axis=1)).mean()
        # A sandwich is a noisy matrix, so its statistic is Hotelling's.
        share = df / (df + len(rows) - 1) if roots.joint_df and df < inf else 1.0
        p = _tail(_least_square(own, derived) * share / widening, len(rows), df)
    return WaldTest(statistic / (len(rows) if df < inf else 1), len(rows), p, df)


def _independent(model: Array, estimate: Array, sizes: Array) -> IntArray:
    """The restrictions that do not follow from the others. `sizes` are those of the terms of each `estimate`."""
    lengths = np.hypot.reduce(model, axis=1, initial=0)
    if not (lengths > 0).any():
        raise UntestableError(
            "These parameters have no error, so there is nothing to test: they are fixed, on a bound or at a prior's "
            "peak, or the fit is exact. interval() has their limits."
        )
    lengths = np.where(lengths > 0, lengths, 1)
    upper, order = qr((model / lengths[:, None]).T, mode="r", pivoting=True)
    rank = int((np.abs(upper.diagonal()) > _REPEATED).sum())
    implied = solve_triangular(upper[:rank, :rank], upper[:rank, rank:]).T @ (estimate / lengths)[order[:rank]]
    scale = 1 + (sizes / lengths).max() + np.abs(implied)
    if (np.abs((estimate / lengths)[order[rank:]] - implied) > 1e-8 * scale).any():
        raise UntestableError(
            "These restrictions contradict each other, or a parameter that has no error. Leave one of them out."
        )
    return np.sort(order[:rank])


def _whitening(root: Root, places: IntArray, rows: Array, model: Array) -> Array:
    """The matrix that makes the restrictions' errors under `root` independent, with a variance of 1."""
    lower = triangle(model.T).T
    first = solve_triangular(lower, np.eye(len(lower)), lower=True)
    axes, sizes, _ = np.linalg.svd(first @ (rows @ root.take(places).to_dense()), full_matrices=False)
    if len(sizes) < len(rows) or not sizes[-1] > _UNSEEN * sizes[0]:
        raise _too_few_clusters(len(rows))
    return np.asarray((axes / sizes).T @ first)


def _too_few_clusters(size: int) -> UntestableError:
    return UntestableError(
        f"The sandwich rests on too few clusters or rows to judge {size:,} restriction{'s' * (size > 1)} at once. "
        "Test fewer, or fit again with cov='model' and a term such as (1 | group)."
    )


def _second_df(derived: Derived, roots: Roots, jacobian: Matrix) -> float:
    df, size = derived.df, len(derived.df)
    if size == 1 or np.isinf(df).all():
        return float(df[0])
    if roots.joint_df is not None:
        if not (left := roots.joint_df(jacobian, size / (1 / df).sum()) - size + 1) > 0:
            raise _too_few_clusters(size)
        return left
    if df.min() <= 2 or df.min() == df.max():
        return float(df.min())
    return float(2 + size / (1 / (df - 2)).sum())  # that of the F with the same mean


def _least_square(whitening: Array, derived: Derived) -> float:
    """Of the whitened centre that lies nearest to 0."""
    centre, shift = whitening @ derived.centre, whitening @ (derived.shift + 0 * derived.centre)
    share = np.clip(-(centre @ shift) / (shift @ shift), 0, 1) if shift.any() else 0
    return float(np.square(centre + share * shift).sum())


def _tail(square: float, size: int, df: float) -> float:
    return float(chdtrc(size, square) if df == inf else fdtrc(size, df, square / size))


def _warped(fit: EstimateRecord, places: IntArray, rows: Array, estimate: Array) -> float | None:
    """The χ² on the scales that the default limits mark out; None where those show that Wald's will do."""
    root, critical = fit._root("A test").take(places).to_dense(), fit._critical(SAVED_LEVEL)
    se, warp = np.hypot.reduce(root, axis=1), Warp.through(fit._values[places], fit._limits_of(SAVED_LEVEL, places))
    ends = np.abs(warp.scores(np.outer([-critical, critical], se)))
    if np.isnan(ends).any() or stdtr(fit.residual_df, -critical * ends).sum(axis=0).max() <= MOST_FALSE_ALARMS:
        return None
    correlations, slopes, square = root / np.where(se > 0, se, 1)[:, None], se, inf
    for _ in range(_WARP_ROUNDS):  # each time with the secants to the last nearest point
        noise = np.linalg.lstsq((rows * slopes) @ correlations, -estimate)[0]
        change, square = slopes * (correlations @ noise), float(noise @ noise)
        scores = critical * warp.scores(change)
        if np.isinf(scores).any():  # as far out as no score reaches
            slopes = np.where(np.isinf(scores), slopes / 2, slopes)
        elif np.allclose(slopes * scores, change, rtol=1e-9, atol=0):
            break
        else:
            slopes = np.where(scores != 0, change / scores, slopes)
    return square
