"""Surprisal, entropy, and the divergences between two distributions."""

from collections.abc import Callable, Mapping
from math import log
from typing import Any

import numpy as np

from maxpost.arrays import Array, checked_level, real_numbers
from maxpost.errors import InputError
from maxpost.information.against_laws import expected_cost, mean_cost, tabulated
from maxpost.information.alignment import aligned, spread
from maxpost.information.between_laws import js_of_laws, kl_of_laws
from maxpost.information.blocks import BLOCK, map_blocks, row_blocks
from maxpost.information.encoding import library_of
from maxpost.information.estimators import checked_method, estimate, over_counts, shrunk
from maxpost.information.interval import interval_ends
from maxpost.information.kinds import Counts, Logits, Samples
from maxpost.information.operands import Operand, read, refuse_entry, sample_index
from maxpost.information.terms import cross_entropy_terms, js_terms, kl_terms
from maxpost.information.tiles import log_probabilities, sum_terms
from maxpost.information.units import nats_per_unit
from maxpost.laws import Law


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
    p: Any, *, method: str = "plugin", concentration: float | None = None, base: float | None = None, axis: int = -1
) -> Any:
    """H(p) = −Σ p·log p, in nats, or in bits with `base=2`. For a continuous law, the differential entropy.

    Args:
        p: Probabilities that sum to 1 along `axis`, or `Counts`, `Samples`, `Logits` or a law.
        method: For counts and samples. `plugin` is the entropy of the observed frequencies, which is too low
            on average. `miller_madow`, `chao_shen`, `shrinkage`, `dirichlet` and `nsb` estimate the entropy
            of the distribution that they came from.
        concentration: What `dirichlet` adds to every count; 1 if left out.

    Returns:
        A float for one distribution; else the shape of `p` without `axis`, as a Series for a pandas table.
    """
    unit, prior_count = nats_per_unit(base), checked_method(method, concentration)
    if isinstance(p, Law):
        if method != "plugin":
            raise InputError(f"The entropy of a law is exact: leave out method={method!r}.")
        return delivered(p.entropy(), unit)
    operand = read(p, "p", axis, keep_labels=False)
    return delivered(_not_below_zero(estimate(operand, method, prior_count)), unit, operand.index)


def entropy_interval(counts: Any, level: float = 0.95, *, base: float | None = None, axis: int = -1) -> tuple[Any, Any]:
    """`(lower, upper)` for the entropy of the distribution behind some counts, in nats or in units of `base`.

    It is the credible interval of the NSB posterior, with the upper end raised where the counts hint at a
    long unseen tail or could be uniform. It lies within 0 and the logarithm of the number of outcomes.

    Args:
        counts: Whole counts along `axis`, with zeros for the unseen outcomes; or `Counts` or `Samples`.
        level: The probability that the interval is meant to cover.
    """
    unit, level = nats_per_unit(base), checked_level(level)
    wrapped = counts if isinstance(counts, Counts | Samples | Logits) else Counts(counts)
    operand = read(wrapped, "counts", axis, keep_labels=False)
    ends = over_counts(lambda seen, bins: interval_ends(seen, bins, level), operand, "nsb", extra=(2,))
    return delivered(ends[..., 0], unit, operand.index), delivered(ends[..., 1], unit, operand.index)


def cross_entropy(p: Any, q: Any, *, method: str = "plugin", base: float | None = None, axis: int = -1) -> Any:
    """H(p, q) = −Σ p·log q = H(p) + KL(p‖q): the mean cost of outcomes from p to someone who expects q.

    For `Samples` and a law it is minus the mean log-likelihood. Arguments, units and shapes are as for `kl`.
    """
    unit = nats_per_unit(base)
    if isinstance(q, Law) and method == "plugin":
        if isinstance(p, Law):
            return delivered(p.entropy() + kl_of_laws(p, q), unit)
        if isinstance(p, Samples):
            return delivered(mean_cost(p, q, axis), unit, sample_index(p, axis))
        operand = read(p, "p", axis)
        return delivered(expected_cost(operand, q), unit, operand.index)
    nats, index = _compare(cross_entropy_terms, p, q, method, axis)
    return delivered(nats, unit, index)


def kl(p: Any, q: Any, *, method: str = "plugin", base: float | None = None, axis: int = -1) -> Any:
    """KL(p‖q) = Σ p·log(p/q), in nats, or in bits with `base=2`. Never negative; `inf` where q rules out an
    outcome that p allows.

    Args:
        p, q: Probabilities that sum to 1 along `axis`, or `Counts`, `Samples`, `Logits` or laws. Labelled
            inputs align by label, and a label absent from one has probability 0 there. The other axes
            broadcast.
        method: `shrinkage` pulls counts and samples towards uniform first, so that an outcome that a small
            sample happens to lack is not taken as impossible.

    Returns:
        A float for one pair; else the broadcast shape without `axis`, as a Series for a pandas table.
    """
    unit = nats_per_unit(base)
    if isinstance(p, Law) and isinstance(q, Law) and method == "plugin":
        return delivered(kl_of_laws(p, q), unit)
    nats, index = _compare(kl_terms, p, q, method, axis)
    return delivered(nats, unit, index)


def js(p: Any, q: Any, *, method: str = "plugin", base: float | None = None, axis: int = -1) -> Any:
    """The Jensen–Shannon divergence, ½·KL(p‖m) + ½·KL(q‖m) with m = (p + q)/2: from 0 to log 2.

    SciPy's `jensenshannon` is its square root. Arguments, units and shapes are as for `kl`.
    """
    unit = nats_per_unit(base)
    if isinstance(p, Law) and isinstance(q, Law) and method == "plugin":
        return delivered(js_of_laws(p, q), unit)
    nats, index = _compare(js_terms, p, q, method, axis)
    return delivered(np.minimum(nats, log(2), out=nats), unit, index)


def _compare(terms: Callable[..., Array], p: Any, q: Any, method: str, axis: int) -> tuple[Array, Any]:
    if method != "plugin":
        checked_method(method, None)
        if method != "shrinkage":
            raise InputError(f'{method!r} estimates one entropy. For two distributions use method="shrinkage".')
        counted = isinstance(p, Counts | Samples) or isinstance(q, Counts | Samples)
        if not counted or isinstance(p, Law) or isinstance(q, Law):
            raise InputError('method="shrinkage" needs mp.Counts or mp.Samples, and no law. Leave it out.')
    if isinstance(q, Law):
        left, right = tabulated(read(p, "p", axis), q)
    elif isinstance(p, Law):
        right, left = tabulated(read(q, "q", axis), p)
    else:
        left = read(p, "p", axis, paired=True)
        left, right = aligned(left, read(q, "q", axis, paired=left.values.ndim > 1))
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
