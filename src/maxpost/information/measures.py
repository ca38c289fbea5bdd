"""Surprisal, entropy, and the divergences between two distributions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import log
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, checked_level, real_numbers
from maxpost.blocks import BLOCK, map_blocks, row_blocks
from maxpost.errors import InputError
from maxpost.information.discrete.estimators import checked_method, estimate, over_counts, shrunk
from maxpost.information.discrete.interval import interval_ends
from maxpost.information.inputs.alignment import aligned, in_columns_of, spread
from maxpost.information.inputs.encoding import library_of
from maxpost.information.inputs.operands import Operand, read, refuse_entry, sample_index
from maxpost.information.inputs.tiles import log_probabilities, sum_terms
from maxpost.information.kinds import Counts, Logits, Samples
from maxpost.information.measured.estimators import TwoSamples
from maxpost.information.measured.variables import checked_discrete
from maxpost.information.of_laws.divergences import js_of_laws, kl_of_laws
from maxpost.information.of_laws.outcomes import expected_cost, mean_cost, tabulated
from maxpost.information.samples import (
    are_measurements,
    declared,
    each_sample,
    first_index,
    go_one_by_one,
    kept,
    sample_entropies,
    two_samples,
)
from maxpost.information.terms import cross_entropy_terms, js_terms, kl_terms
from maxpost.information.units import nats_per_unit
from maxpost.laws import Law


class _Divergence(NamedTuple):
    terms: Callable[..., Array]
    measured: Callable[[TwoSamples], float]


_KL, _JS = _Divergence(kl_terms, TwoSamples.kl), _Divergence(js_terms, TwoSamples.js)


def delivered(nats: Array | float, unit: float, index: Any = None) -> Any:
    """A float for one distribution, a Series for a pandas table, else an array."""
    if getattr(nats, "ndim", 0) == 0:
        return float(nats) / unit + 0.0  # adding zero turns −0.0 into 0.0
    nats /= unit
    nats += 0.0
    if index is None or np.shape(nats) != (len(index),):
        return nats
    import pandas as pd

    return pd.Series(nats, index=index)


def _not_below_zero(nats: Array) -> Array:
    """Sums of terms that are never negative, but for the rounding of the inputs."""
    return np.maximum(nats, 0, out=nats)


def surprisal(p: Any, outcome: Any = None, *, base: float | None = None, axis: int = -1) -> Any:
    """−log p: how surprising an outcome is, in nats, or in bits with `base=2`. An impossible one costs `inf`.

    Args:
        p: The probability of an event, or an array, dict or Series of them, which need not sum to 1.
            `Counts`, `Samples` and `Logits` are first turned into probabilities along `axis`. Or a law.
        outcome: For a law, the values to assess; a continuous law gives minus its log-density.

    Returns:
        The shape and labels of `p`; for `Samples`, a Series with an entry for each distinct outcome.
    """
    unit = nats_per_unit(base)
    if isinstance(p, Law) != (outcome is not None):
        raise InputError(
            "surprisal takes a law and an outcome, as in mp.surprisal(mp.Poisson(3), 7), or probabilities "
            "alone. For bits, pass base=2 by name."
        )
    if isinstance(p, Law):
        logs = p.logpdf(outcome)
        if np.isnan(logs).any():
            raise InputError("outcome has a missing value (NaN). Leave it out.")
        return _labelled_like(outcome, delivered(-logs, unit))
    if not isinstance(p, Counts | Samples | Logits):
        return _labelled_like(p, delivered(_event_logs(p), -unit))
    operand = read(p, "p", axis)
    costs = np.moveaxis(delivered(log_probabilities(operand), -unit), -1, operand.axis)
    if not isinstance(p, Samples):
        return _labelled_like(p.values, costs)
    if costs.ndim > 1:
        raise InputError("surprisal takes one sample at a time, since it labels the result by outcome.")
    import pandas as pd

    return pd.Series(costs, index=operand.labels).sort_values(kind="stable")


def _event_logs(p: Any) -> Array:
    values = real_numbers(list(p.values()) if isinstance(p, Mapping) else p, "p")
    flat, logs = values.reshape(-1), np.empty(values.size)

    def fill(span: slice) -> bool:
        block = np.log(flat[span], out=logs[span], dtype=float)
        return bool(block.max() <= 0)  # NaN, which a negative value also gives, fails too

    with np.errstate(all="ignore"):
        if not all(map_blocks(fill, row_blocks(values.size, BLOCK))):
            events = read(p if values.ndim else flat, "p")
            remedy = "A probability lies between 0 and 1. For counts pass mp.Counts(p), for scores mp.Logits(p)."
            refuse_entry(events, ~((events.values >= 0) & (events.values <= 1)), remedy)
    return logs.reshape(values.shape)


def _labelled_like(source: Any, values: Any) -> Any:
    if isinstance(source, Mapping):
        return dict(zip(source, values.tolist(), strict=True))
    if library_of(source) == "pandas" and hasattr(source, "axes"):
        return type(source)(values, *source.axes)
    return values


def entropy(
    p: Any,
    *,
    discrete: bool | None = None,
    method: str = "plugin",
    concentration: float | None = None,
    base: float | None = None,
    axis: int = -1,
) -> Any:
    """H(p) = −Σ p·log p, in nats, or in bits with `base=2`. For a continuous law, the differential entropy.

    Args:
        p: Probabilities that sum to 1 along `axis`, or `Counts`, `Samples`, `Logits` or a law.
        discrete: False takes `Samples` as measurements, rounded or not, and estimates their differential
            entropy. Otherwise equal values are one outcome.
        method: For counts and samples. `plugin` is the entropy of the observed frequencies, which is too low
            on average. `miller_madow`, `chao_shen`, `shrinkage`, `dirichlet` and `nsb` estimate the entropy
            of the distribution that they came from.
        concentration: What `dirichlet` adds to every count; 1 if left out.

    Returns:
        A float for one distribution; else the shape of `p` without `axis`, as a Series for a pandas table.
    """
    unit, prior_count = nats_per_unit(base), checked_method(method, concentration)
    discrete = checked_discrete(discrete)
    if isinstance(p, Law):
        if method != "plugin":
            raise InputError(f"The entropy of a law is exact: leave out method={method!r}.")
        return delivered(p.entropy(), unit)
    if discrete is False:
        return delivered(sample_entropies(_require_samples(p, "p"), "p", method, axis), unit, sample_index(p, axis))
    operand = read(p, "p", axis, keep_labels=False, doubt=not discrete)
    return delivered(_not_below_zero(estimate(operand, method, prior_count)), unit, operand.index)


def entropy_interval(counts: Any, level: float = 0.95, *, base: float | None = None, axis: int = -1) -> tuple[Any, Any]:
    """`(lower, upper)` for the entropy of the distribution behind some counts, in nats or in units of `base`.

    It allows for the outcomes that went unseen, judged from how many were seen a few times. Where the number
    of outcomes is known, it ends at their logarithm at most. Where it is not, and no outcome repeats, at `inf`.

    Args:
        counts: Whole counts along `axis`, with zeros for the unseen outcomes; or `Counts` or `Samples`.
            The number of outcomes is unknown for `Samples` without `outcomes`, and for counts with many ones
            and no zero.
        level: The probability that the interval is meant to cover.
    """
    unit, level = nats_per_unit(base), checked_level(level)
    wrapped = counts if isinstance(counts, Counts | Samples | Logits) else Counts(counts)
    operand = read(wrapped, "counts", axis, keep_labels=False)
    is_open = wrapped.outcomes is None if isinstance(wrapped, Samples) else None
    ends_of = partial(interval_ends, level=level, is_open=is_open)
    ends = over_counts(ends_of, replace(operand, all_seen_assumed=False), "nsb", extra=(2,))
    return delivered(ends[..., 0], unit, operand.index), delivered(ends[..., 1], unit, operand.index)


def cross_entropy(
    p: Any, q: Any, *, discrete: bool | None = None, method: str = "plugin", base: float | None = None, axis: int = -1
) -> Any:
    """H(p, q) = −Σ p·log q = H(p) + KL(p‖q): the mean cost of outcomes from p to someone who expects q.

    For `Samples` and a law it is minus the mean log-likelihood. `discrete` is as for `entropy`. The other
    arguments, units and shapes are as for `kl`.
    """
    unit, discrete = nats_per_unit(base), checked_discrete(discrete)
    if isinstance(q, Law) and method == "plugin":
        if isinstance(p, Law):
            return delivered(p.entropy() + kl_of_laws(p, q), unit)
        if isinstance(p, Samples):
            return delivered(mean_cost(p, q, axis), unit, sample_index(p, axis))
        operand = read(p, "p", axis)
        return delivered(expected_cost(operand, q), unit, operand.index)
    if discrete is False:
        nats, index = _divergence(_KL, p, q, discrete, method, axis)
        return delivered(nats + sample_entropies(p, "p", method, axis), unit, index)
    nats, index = _compare(cross_entropy_terms, *_operands(p, q, method, axis, doubt=not discrete), method)
    return delivered(nats, unit, index)


def kl(
    p: Any, q: Any, *, discrete: bool | None = None, method: str = "plugin", base: float | None = None, axis: int = -1
) -> Any:
    """KL(p‖q) = Σ p·log(p/q), in nats, or in bits with `base=2`. Never negative; `inf` where q rules out an
    outcome that p allows.

    Args:
        p, q: Probabilities that sum to 1 along `axis`, or `Counts`, `Samples`, `Logits` or laws. Labelled
            inputs align by label, and a label absent from one has probability 0 there. The other axes
            broadcast.
        discrete: For `Samples`. True takes all values as labels, and False takes numbers and times as
            measurements, which are judged by their nearest neighbours. Left out, fractions with few rows to a
            value are measurements, such whole numbers are an error, and the rest are labels. Measurements
            also have a KL to a continuous law.
        method: `shrinkage` pulls counts and samples towards uniform first, so that an outcome that a small
            sample happens to lack is not taken as impossible.

    Returns:
        A float for one pair; else the broadcast shape without `axis`, as a Series for a pandas table.
    """
    unit, discrete = nats_per_unit(base), checked_discrete(discrete)
    if isinstance(q, Law) and method == "plugin":
        if isinstance(p, Law):
            return delivered(kl_of_laws(p, q), unit)
        p = replace(p, values=kept(p.values, "p")) if isinstance(p, Samples) else p
        if isinstance(p, Samples) and not q.discrete and are_measurements(p, "p", discrete, axis):
            nats = np.maximum(mean_cost(p, q, axis) - sample_entropies(p, "p", method, axis), 0)
            return delivered(nats, unit, sample_index(p, axis))
    nats, index = _divergence(_KL, p, q, discrete, method, axis)
    return delivered(nats, unit, index)


def js(
    p: Any, q: Any, *, discrete: bool | None = None, method: str = "plugin", base: float | None = None, axis: int = -1
) -> Any:
    """The Jensen–Shannon divergence, ½·KL(p‖m) + ½·KL(q‖m) with m = (p + q)/2: from 0 to log 2.

    SciPy's `jensenshannon` is its square root. Arguments, units and shapes are as for `kl`.
    """
    unit = nats_per_unit(base)
    if isinstance(p, Law) and isinstance(q, Law) and method == "plugin":
        return delivered(js_of_laws(p, q), unit)
    nats, index = _divergence(_JS, p, q, checked_discrete(discrete), method, axis)
    return delivered(np.minimum(nats, log(2), out=nats), unit, index)


def _require_samples(argument: Any, name: str) -> Samples:
    if not isinstance(argument, Samples):
        raise InputError(f"discrete=False is for observed measurements: pass mp.Samples({name}), or leave it out.")
    return argument


def _divergence(kind: _Divergence, p: Any, q: Any, discrete: bool | None, method: str, axis: int) -> tuple[Array, Any]:
    if discrete is not False and not (isinstance(p, Samples) and isinstance(q, Samples)):
        return _compare(kind.terms, *_operands(p, q, method, axis, doubt=not discrete), method)
    p, q = _require_samples(p, "p"), _require_samples(q, "q")
    # An iterator can be read only once, and a long list is best converted once.
    p, q = (replace(each, values=kept(each.values, name)) for name, each in (("p", p), ("q", q)))
    for each in (p, q):
        discrete = declared(each, each.values, discrete)
    if go_one_by_one(p, q, discrete, axis):

        def of_pair(pair: dict[str, Any]) -> float:
            left, right = (replace(each, values=column) for each, column in zip((p, q), pair.values(), strict=True))
            return float(_divergence(kind, left, right, discrete, method, -1)[0])

        samples = {"p": p.values, "q": in_columns_of(p.values, q.values, axis)}
        return each_sample(of_pair, samples, axis), first_index([p, q], axis)
    operands = _operands(p, q, method, axis, doubt=False)
    if (ranked := two_samples(*operands, discrete, method)) is not None:
        return np.array(kind.measured(ranked)), None
    return _compare(kind.terms, *operands, method)


def _operands(p: Any, q: Any, method: str, axis: int, *, doubt: bool) -> tuple[Operand, Operand]:
    if method != "plugin":
        checked_method(method, None)
        if method != "shrinkage":
            raise InputError(f'{method!r} estimates one entropy. For two distributions use method="shrinkage".')
        counted = isinstance(p, Counts | Samples) or isinstance(q, Counts | Samples)
        if not counted or isinstance(p, Law) or isinstance(q, Law):
            raise InputError('method="shrinkage" needs mp.Counts or mp.Samples, and no law. Leave it out.')
    if isinstance(q, Law):
        return tabulated(read(p, "p", axis, doubt=doubt), q)
    if isinstance(p, Law):
        return tabulated(read(q, "q", axis, doubt=doubt), p)[::-1]
    left = read(p, "p", axis, paired=True, doubt=doubt)
    return left, read(q, "q", axis, paired=left.values.ndim > 1, doubt=doubt)


def _compare(terms: Callable[..., Array], left: Operand, right: Operand, method: str) -> tuple[Array, Any]:
    left, right = aligned(left, right)
    if method == "shrinkage":
        unseen = max(left.unseen, right.unseen)
        left, right = _smoothed(left, unseen), _smoothed(right, unseen)
    nats = _not_below_zero(sum_terms(terms, left, right))
    return nats, right.index if left.index is None else left.index


def _smoothed(operand: Operand, unseen: int) -> Operand:
    if operand.kind == "counts":
        return shrunk(operand, unseen)
    outcomes = operand.values.shape[-1]
    return spread(operand, np.arange(outcomes), outcomes + 1)
