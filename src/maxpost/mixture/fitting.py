"""`fit_mixture`: the checks of its arguments, and the assembly of its estimate."""

from collections.abc import Iterable
from itertools import islice
from math import nan
from numbers import Integral
from typing import Any

import numpy as np

from maxpost.distribution.assembly import law_named
from maxpost.errors import ConvergenceError, InputError, NoEstimateError, listed, warn
from maxpost.estimate.fingerprint import fingerprint
from maxpost.estimate.lazy import Lazy, known
from maxpost.laws import Law
from maxpost.mixture.choosing import Candidate, choose
from maxpost.mixture.doubts import doubts
from maxpost.mixture.estimate import MixtureEstimate
from maxpost.mixture.fitted import FittedMixture
from maxpost.mixture.forms import FORMS
from maxpost.mixture.layout import Layout
from maxpost.mixture.model import Model, WeakPrior
from maxpost.mixture.normal import NormalModel
from maxpost.mixture.reading import Columns, read_columns
from maxpost.mixture.rows import Rows
from maxpost.mixture.search import prior_rows
from maxpost.mixture.univariate import LawModel
from maxpost.threads import single_threaded_blas

MOST_COMPONENTS = 200
MOST_CHOSEN = 30
"""Without `components`, BIC chooses among no more."""


def fit_mixture(
    x: Any,
    components: int | Iterable[int] | None = None,
    law: str | type[Law] = "normal",
    *,
    weights: Any = None,
    prior: str | None = "weak",
) -> MixtureEstimate:
    """The groups that a sample is made of, where no label says which row is whose. Nothing is left to chance.

    It maximises Σ weight·log Σₖ shareₖ·pₖ(row) + log prior.

    Args:
        x: The values, shape `(n,)`. For normal components also a matrix `(n, columns)` or a table.
        components: How many there are, or several numbers for BIC to choose from. With None, BIC chooses from 1 up.
        law: That of every component: a name such as `"poisson"`, or a class such as `mp.Poisson`.
        weights: How many times each row counts, shape `(n,)`.
        prior: `"weak"` is worth 1/√n rows to each component, and keeps its spread above 0. None gives the best
            maximum of the likelihood at which no component rests on a few rows.

    Raises:
        InputError: A value is missing, or lies outside the law's support.
        NoEstimateError: A column is constant or follows from the others; or with `prior=None`, every maximum is
            degenerate.
    """
    if prior is not None and not (isinstance(prior, str) and prior == "weak"):
        raise InputError(f'A mixture\'s prior is "weak", or None for maximum likelihood; got {prior!r:.80}.')
    counts, columns = _counts(components), read_columns(x, weights)
    layout = Layout(_component_law(law, columns), len(columns.values), columns.names)
    with np.errstate(all="ignore"), single_threaded_blas():
        model = _model(columns, layout, has_prior=prior is not None)
        counts = _possible(counts, model)
        best, candidates = choose(model, counts, is_open=components is None)
        if best is None:
            raise _no_maximum(counts[0], model)
        estimate = _estimate(layout, best, candidates)
    if components is None and best == MOST_CHOSEN:
        warn(f"BIC was still falling at {best} components. To try more, pass components=range({best}, {2 * best}).")
    return estimate


def _counts(components: Any) -> list[int]:
    if components is None:
        return list(range(1, MOST_CHOSEN + 1))
    counts = list(islice(components, MOST_COMPONENTS + 1)) if np.iterable(components) else [components]
    are_whole = all(isinstance(each, Integral) and not isinstance(each, bool) for each in counts)
    if not (counts and are_whole and 1 <= min(counts) <= max(counts) <= MOST_COMPONENTS):
        raise InputError(
            f"components must be a whole number from 1 to {MOST_COMPONENTS}, several such as range(1, 6), or None for "
            f"BIC to choose; got {components!r:.80}."
        )
    return sorted(set(map(int, counts)))


def _possible(counts: list[int], model: Model) -> list[int]:
    if counts[0] > (distinct := len(model.rows)):
        raise InputError(
            f"x has {distinct:,} different row{'s' * (distinct > 1)}, which cannot tell {counts[0]} components apart. "
            "Ask for fewer, or leave components= out for BIC to choose."
        )
    return [count for count in counts if count <= distinct]


def _component_law(law: Any, columns: Columns) -> type[Law]:
    named = law_named(law)
    if named.name == "bernoulli":
        raise InputError("A mixture of Bernoulli laws is one Bernoulli law. Use mp.fit_distribution(x, 'bernoulli').")
    if not isinstance(named, type) or (named.name != "normal" and named.name not in FORMS):
        raise InputError(f"A mixture's law is one of {listed(['normal', *FORMS], 20)}; got {named.name!r}.")
    if named.name != "normal" and len(columns.values) > 1:
        raise InputError(
            f"x has {len(columns.values)} columns, and only normal components can have several. Pass one column, or "
            "transform the columns, as by np.log, and leave law= out."
        )
    return named


def _model(columns: Columns, layout: Layout, *, has_prior: bool) -> Model:
    columns.check_complete()
    columns.check_support(law := layout.law)
    form = FORMS.get(law.name)
    rows = Rows.of(columns.values, columns.weights, None if form is None else form.scaled)
    if not np.isfinite(np.square(rows.points).sum() if len(rows) < 1000 else rows.unit.sum()):
        raise InputError("The values of x are too far apart for floating-point numbers. Take their logarithms.")
    if len(law.domains) > 1 and not law.discrete and (dependent := rows.dependent()):
        raise _no_spread(dependent, rows, columns, layout)
    blurs = has_prior and not law.discrete and bool(rows.step.any())
    prior = WeakPrior(prior_rows(rows.n) * has_prior, np.eye(rows.width), blurs)
    return NormalModel(rows, prior) if form is None else LawModel.of(rows, prior, form)


def _no_spread(dependent: list[int], rows: Rows, columns: Columns, layout: Layout) -> NoEstimateError:
    names = [layout.labels[place] for place in dependent]
    if len(rows) <= rows.width:
        cause = f"x has {len(rows):,} different row{'s' * (len(rows) > 1)}, and a spread takes {rows.width + 1}."
        return NoEstimateError(f"No estimate exists: {cause} Pass more rows, one for each observation.", names)
    labels = ", ".join(map(columns.label, dependent[:8])) + f" and {len(dependent) - 8} more" * (len(dependent) > 8)
    return NoEstimateError(
        f"No estimate exists: {labels} {'are' if len(dependent) > 1 else 'is'} constant or can be computed from the "
        f"earlier columns, so the rows have no density. Leave {'them' if len(dependent) > 1 else 'it'} out.",
        names,
    )


def _no_maximum(count: int, model: Model) -> Exception:
    if model.prior.rows:
        return ConvergenceError(f"No start led to a maximum with {count} components. Try fewer, or another law.")
    return NoEstimateError(
        f"The likelihood has no proper maximum with {count} component{'s' * (count > 1)}: from every start, one "
        "shrinks onto a few rows, empties, or joins another. Leave out prior=None, or ask for fewer components."
    )


def _estimate(layout: Layout, best: int, candidates: dict[int, Candidate | None]) -> MixtureEstimate:
    chosen = candidates[best]
    assert chosen is not None
    model, here = chosen.found.model, chosen.found.summit.at
    mixture = here.mixture.at(order := layout.order(model.named(here.mixture.parts)))
    fitted, rows = FittedMixture(model, mixture, layout, doubts(model, here, order)), model.rows
    for note in (notes := tuple(doubt.note for doubt in fitted.doubts)):
        warn(note)
    proper = {count: each for count, each in candidates.items() if each and (count == best or not each.has_spare)}
    table = [(count, *((each.loglik, each.bic) if (each := proper.get(count)) else (nan, nan))) for count in candidates]
    return MixtureEstimate(
        names=layout.names(best),
        n=rows.n,
        notes=notes,
        _values=fitted.values,
        _covariance=Lazy(fitted.covariance),
        _prior=known(None),
        _loglik=known(chosen.loglik),
        _effective_parameters=known(float(len(fitted.values) - 1)),
        _log_evidence=known(nan),
        _prior_conflict=known(None),
        _fingerprint=Lazy(lambda: tuple(fingerprint(rows.values.T, rows.counts, layout.law.discrete).tolist())),
        _refittable=fitted,
        _layout=layout,
        _prior_rows=model.prior.rows,
        _candidates=np.array(table, float),
    )
