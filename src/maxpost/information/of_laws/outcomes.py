"""A law beside a list of outcomes, or beside observations."""

from typing import Any

import numpy as np

from maxpost.arrays import Array, real_numbers
from maxpost.blocks import BLOCK, map_blocks, row_blocks
from maxpost.errors import InputError, listed
from maxpost.information.inputs.alignment import places_of, spread
from maxpost.information.inputs.encoding import as_column, library_of
from maxpost.information.inputs.operands import Operand, observations_last, refuse_entry
from maxpost.information.inputs.tiles import log_probabilities
from maxpost.information.kinds import Samples
from maxpost.information.of_laws.divergences import highest
from maxpost.laws import Law


def _numeric_outcomes(operand: Operand, law: Law) -> Array:
    """The labels, or else the positions 0, 1, 2, …"""
    if operand.labels is None:
        return np.arange(operand.values.shape[-1], dtype=float)
    places_of(operand.labels.tolist(), operand.name)
    try:
        return np.asarray(real_numbers(operand.labels, operand.name), float)
    except InputError:
        raise InputError(
            f"{law!r} is a law of numbers, but {operand.name} has the labels "
            f"{listed(operand.labels.tolist(), 4)}. Label its outcomes with numbers."
        ) from None


def tabulated(operand: Operand, law: Law) -> tuple[Operand, Operand]:
    """Both over the operand's outcomes and one more, which stands for all the others."""
    if not law.discrete:
        raise InputError(
            f"{law!r} has a density, and {operand.name} has probabilities: the two cannot be compared "
            "outcome by outcome. For measurements use mp.kl(mp.Samples(x), law, discrete=False) or "
            "mp.cross_entropy(mp.Samples(x), law); else bin the law with its cdf."
        )
    outcomes = _numeric_outcomes(operand, law)
    logs = law.logpdf(outcomes)
    if highest(law) == np.inf:
        # What is left of 1 is known only to rounding, but the upper tail bounds it from below.
        rest = np.fmax(np.log1p(-min(np.exp(logs).sum(), 1 - 2**-53)), law.logsf(outcomes.max()))
        if np.array_equal(np.sort(outcomes), np.arange(len(outcomes))):
            rest = law.logsf(outcomes.max())
    else:
        rest = np.logaddexp.reduce(law.logpdf(np.setdiff1d([0, 1], outcomes)), initial=-np.inf)
    table = Operand(repr(law), "logits", np.append(logs, rest))
    return spread(operand, np.arange(len(outcomes)), len(outcomes) + 1), table


@np.errstate(all="ignore")
def expected_cost(operand: Operand, law: Law) -> Array:
    """−Σ p(x)·logpdf(x) over the operand's outcomes."""
    if operand.labels is None and not law.discrete:
        raise InputError(
            f"{operand.name} has no labels, so there are no values at which to take the density of {law!r}. "
            f"For observations pass mp.Samples({operand.name}); else pass a dict from value to probability."
        )
    logs, costs = log_probabilities(operand), -law.logpdf(_numeric_outcomes(operand, law))
    terms = np.where(logs > -np.inf, np.where(np.isinf(costs), costs, np.exp(logs) * costs), 0)
    return _infinity_wins(terms.sum(axis=-1))


@np.errstate(all="ignore")
def mean_cost(samples: Samples, law: Law, axis: int) -> Array:
    """The mean of −logpdf over observations, which need not be counted first."""
    column = samples.values
    if library_of(column) not in ("numpy", "pandas"):
        column = as_column(column, "p")
    values = observations_last(real_numbers(column, "Under a law, the samples of p"), axis, "p")

    def block_sum(span: slice) -> Any:
        return law.logpdf(values[..., span]).sum(axis=-1)

    size = values.shape[-1]
    total = np.sum(map_blocks(block_sum, row_blocks(size, max(BLOCK * size // values.size, 1))), axis=0)
    if np.isnan(total).any():
        refuse_entry(Operand("p", "counts", values, axis=axis), np.isnan(values), "Leave missing values out.")
    return _infinity_wins(-total / size)


def _infinity_wins(costs: Array) -> Array:
    """An impossible outcome costs inf, even beside one where the density is infinite."""
    return np.where(np.isnan(costs), np.inf, costs)
