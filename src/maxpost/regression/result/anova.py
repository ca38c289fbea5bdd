"""`anova`: a test of each term, by whichever statistic is right for the fit."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from math import inf, nan
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import fdtrc

from maxpost.arrays import IntArray
from maxpost.errors import ChangedDataError, Error, FitWarning, InputError, NoEstimateError, listed, unknown, warn
from maxpost.estimate.delta import over_all
from maxpost.estimate.likelihood_ratio import Nesting
from maxpost.estimate.record import stated_priors
from maxpost.estimate.wald import UntestableError, joint_test
from maxpost.formula.encoder import Learned
from maxpost.priors.forms import JointNormal
from maxpost.regression.hyper.fitted import with_constants_freed
from maxpost.regression.inference.held import Held, Reduced
from maxpost.regression.result.assembly import Request, assemble
from maxpost.regression.result.hypotheses import Hypothesis, hypotheses, restrictions
from maxpost.regression.result.nesting import has_prior, inflation
from maxpost.regression.result.record import RegressionRecord
from maxpost.solvers.dense import triangle

if TYPE_CHECKING:
    import pandas as pd

F, RATIO, WALD = "F", "likelihood ratio", "Wald"

# Past so many columns, a refit of a linear model is quicker than their covariance.
_FEW_COLUMNS = 300
_REFIT = "Fit the model again on data in memory"


class Row(NamedTuple):
    statistic: float
    df: float
    p: float
    residual_df: float = inf


Tester = Callable[[Hypothesis], Row]
_EMPTY = Row(nan, 0, nan)


def anova(fit: RegressionRecord, terms: str | Sequence[str] | None, method: str) -> pd.DataFrame:
    import pandas as pd

    if method not in ("auto", "wald"):
        raise unknown("method", method, ("auto", "wald"))
    encoder = fit._predictor.encoder
    asked = hypotheses(encoder, frozenset(each.name for each in fit._groupings))
    names = _chosen(fit, asked, terms)
    asked = [each for each in asked if each.name in names]
    rows, reasons, kind = dict[str, Row](), defaultdict[str, list[str]](list), WALD
    for is_pooled in (True, False):
        if not (own := [each for each in asked if each.is_pooled == is_pooled]):
            continue
        if is_pooled:  # its levels are tested as plain ones
            own = [each for each in hypotheses(encoder) if any(each.name == other.name for other in own)]
        try:
            kind, tester = _tester(fit, method, keeps_pooled=not is_pooled)
        except UntestableError as reason:
            if len(own) == len(names):
                raise
            reasons[str(reason)] += [each.name for each in own]
            continue
        for hypothesis in own:
            try:
                rows[hypothesis.name] = tester(hypothesis) if len(hypothesis.columns) else _EMPTY
            except ChangedDataError:
                raise
            except Error as reason:
                reasons[str(reason)].append(hypothesis.name)
    for reason_text, untested in reasons.items():
        warn(f"There is no test of {listed(untested)}. {reason_text}")
    rows |= _smooth_rows(fit) if len(asked) < len(names) else {}
    cells = [rows.get(name, Row(nan, nan, nan)) for name in names]
    table = pd.DataFrame(cells, pd.Index(list(names), dtype=str), list(Row._fields), float)
    if np.isinf(table["residual_df"]).all():
        return table.drop(columns="residual_df").rename_axis(columns=kind)
    return table.rename_axis(columns=F)


def _chosen(fit: RegressionRecord, asked: list[Hypothesis], terms: Any) -> dict[str, None]:
    """The names of the table's rows, in order."""
    own = fit._predictor.encoder.terms
    names = {term.name: [curve.name for curve in term.curves] or [term.name] for term in own}
    names = names or {each.name: [each.name] for each in asked}
    if not names:
        raise InputError("This model has no term to test. To test its groups, compare it with a fit without them.")
    if terms is None:
        terms = names
    terms = [terms] if isinstance(terms, str) or not np.iterable(terms) else list(terms)
    for term in terms:
        if not isinstance(term, str) or term not in names:
            raise unknown("term", term, names)
    return dict.fromkeys(name for term in terms for name in names[term])


def _tester(fit: RegressionRecord, method: str, *, keeps_pooled: bool) -> tuple[str, Tester]:
    is_update = any(isinstance(prior, JointNormal) for prior in stated_priors(fit._prior()))
    if is_update and keeps_pooled:  # the earlier rows speak through the prior
        return WALD, partial(_wald, fit)
    if is_update:
        raise UntestableError("An update no longer has the earlier rows. Fit all the rows together.")
    if has_prior(fit) or not keeps_pooled:
        return _without_prior(fit, method, keeps_pooled)
    return _own_tester(fit, method)


def _own_tester(fit: RegressionRecord, method: str) -> tuple[str, Tester]:
    family, refits = fit._predictor.family, fit._refittable
    has_sandwich, is_penalised = fit.cov_kind not in ("model", None), bool(fit._predictor.encoder.curves)
    # Quasi-likelihoods, frailties and REML have no likelihood that both models share.
    is_integrated = bool(fit._method) and (refits is None or refits.fitted.integral is not None)
    lacks_ratio = bool(fit._method) and (family.is_quadratic or family.couples_rows or not is_integrated)
    is_linear = family.is_quadratic and (refits is None or fit.cov_kind is not None)
    if method == "wald" or has_sandwich or is_penalised or lacks_ratio:
        fit._root("A Wald test")
        return WALD, partial(_wald, fit)
    if refits is None and is_linear:  # the two tests are the same
        fit._root("A Wald test")
        return RATIO, partial(_wald, fit)
    if refits is None:
        raise UntestableError(
            f"Each term's test refits the rows, which a loaded, pickled or streamed estimate does not hold. {_REFIT}, "
            "or pass method='wald'."
        )
    if is_integrated or refits.penalty.information_power:
        return RATIO, _by_restriction(fit)
    by_refits = _by_refits(fit)
    if is_linear and fit._uncertainty("A test").root is not None:
        return RATIO, lambda asked: _wald(fit, asked) if len(asked.both) <= _FEW_COLUMNS else by_refits(asked)
    return RATIO, by_refits


def _without_prior(fit: RegressionRecord, method: str, keeps_pooled: bool) -> tuple[str, Tester]:
    """A prior has pulled the estimates and narrowed their errors, so the tests are of the fit without it."""
    if (refits := fit._refittable) is None:
        is_learned = fit._prior_conflict() is None and fit._covariance and fit._pivot_for("A test").overrules
        if is_learned and keeps_pooled:  # its limits are the likelihood's already
            return _own_tester(fit, method)
        raise UntestableError(
            "Terms are tested without their prior, and so need the rows, which a loaded, pickled or streamed estimate "
            f"does not hold. {_REFIT}, or ask the posterior with test()."
        )
    try:
        with refits.watch.reading(), warnings.catch_warnings(action="ignore", category=FitWarning):
            fitted, prior, chosen = refits.unaided(keeps_pooled=keeps_pooled)
            request = Request(fit.family, prior, fit.cov_kind, fit._predictor.has_offset, {})
            rows = Learned(refits.whole.encoder, refits.whole.source, fit.dropped, lambda: None)
            flat = assemble(type(fit), with_constants_freed(fitted), request, rows, chosen)
        return _own_tester(flat, method)
    except ChangedDataError:
        raise
    except Error as error:
        encoder, family = fit._predictor.encoder, fit._predictor.family
        is_plain = not (encoder.groups or encoder.curves or (keeps_pooled and fit._groupings) or family.has_dispersion)
        if isinstance(error, NoEstimateError) and is_plain and method == "auto" and fit.cov_kind in ("model", None):
            return RATIO, _by_refits(fit)  # under separation the likelihood still has a supremum
        raise UntestableError(
            "Terms are tested without their prior, and these data alone do not determine the coefficients. Use fewer "
            "terms, or ask the posterior with test()."
        ) from None


def _wald(fit: RegressionRecord, hypothesis: Hypothesis) -> Row:
    places = fit._predictor.layout.places(hypothesis.columns[:1])
    root = fit._delta_roots(over_all(np.ones((1, len(places))), places, len(fit._values))).model
    places, rows = restrictions(fit, root, hypothesis)
    if not len(rows):
        return _EMPTY
    if not np.isfinite(fit._estimates[places]).all():
        raise UntestableError("Its estimate is infinite, which Wald's test cannot judge.")
    found = joint_test(fit, places, rows)
    return Row(found.statistic, found.df, found.p, found.residual_df)


def _by_refits(fit: RegressionRecord) -> Tester:
    assert fit._refittable is not None
    held, layout, family = Held(fit._refittable), fit._predictor.layout, fit._predictor.family
    a_column = layout.n_predictors - family.is_shift_invariant if family.has_classes else 1

    @cache
    def without(columns: bytes) -> Reduced:
        return held.without(np.frombuffer(columns, np.intp))

    def tester(hypothesis: Hypothesis) -> Row:
        if fit.dispersion == 0:
            raise UntestableError("The fit is exact, so there is no noise to judge a term by.")
        larger, smaller = (without(each.tobytes()) for each in (hypothesis.relatives, hypothesis.both))
        df, statistic = (smaller.unused - larger.unused) * a_column, 2 * max(smaller.height - larger.height, 0)
        if df < 1:
            return _EMPTY
        if np.isfinite(fit.residual_df):
            return Row(statistic / df, df, float(fdtrc(df, fit.residual_df, statistic / df)), fit.residual_df)
        return _ratio_row(fit, hypothesis, statistic, df, (layout.width - larger.unused) * a_column)

    return tester


def _by_restriction(fit: RegressionRecord) -> Tester:
    """Groups' scales are learned again. Jeffreys' prior stays the whole model's (Heinze and Schemper 2002)."""
    assert fit._refittable is not None
    held, root = Held(fit._refittable), fit._root("A test of this fit")

    @cache
    def height(columns: bytes) -> float:
        own: IntArray = np.frombuffer(columns, np.intp)
        places, rows = restrictions(fit, root, Hypothesis("", own, own[:0]))
        if len(rows):
            rows = solve_triangular(triangle((rows @ root.take(places).to_dense()).T), rows, trans="T")
        return held.restricted(places, rows)

    def tester(hypothesis: Hypothesis) -> Row:
        if not (df := len(restrictions(fit, root, hypothesis)[1])):
            return _EMPTY
        statistic = 2 * max(height(hypothesis.both.tobytes()) - height(hypothesis.relatives.tobytes()), 0)
        return _ratio_row(fit, hypothesis, statistic, df, len(fit.names) - len(hypothesis.relatives))

    return tester


def _ratio_row(fit: RegressionRecord, hypothesis: Hypothesis, statistic: float, df: int, count: int) -> Row:
    factor = inflation(fit, fit._predictor.layout.places(hypothesis.columns), df, count)
    return Row(statistic, df, Nesting(df, 0, factor).pvalue(statistic))


def _smooth_rows(fit: RegressionRecord) -> dict[str, Row]:
    """Each has the test of `smooths`. Its statistic is twice what the penalised objective loses without the curve."""
    known, rows = fit._with_a_warning_if_changed(lambda each: each._smooths()), {}
    root = None if fit._covariance is None else (fit._model_covariance or fit._covariance)().root
    for curve in fit._predictor.encoder.curves:
        (edf, p, _), places, statistic = known[curve.name], fit._predictor.layout.places(curve.columns), nan
        if root is not None:
            noise, values = root.take(places).to_dense(), np.nan_to_num(fit._values[places])
            sd = np.where((sd := np.hypot.reduce(noise, axis=1, initial=0)) > 0, sd, inf)
            statistic = float(np.square(np.linalg.lstsq(noise / sd[:, None], values / sd)[0]).sum())
        is_f = np.isfinite(fit.residual_df) or fit.cov_kind not in ("model", None) or bool(fit._groupings)
        rows[curve.name] = Row(statistic / (max(edf, 1) if is_f else 1), edf, p, fit.residual_df)
    return rows
