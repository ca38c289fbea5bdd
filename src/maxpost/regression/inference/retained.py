"""The rows that a fit keeps for its lazy results. The user may reuse the arrays as soon as the fit returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.block import Block
from maxpost.designs.design import Design
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory, Source
from maxpost.errors import ChangedDataError
from maxpost.regression.model.posing import is_large
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.model.problem import arithmetic

# The loss does not show a change in a column whose coefficient is 0, so a few whole rows are watched too.
_WATCHED_ROWS = 16


@dataclass(frozen=True, eq=False)
class Watch:
    """Tells whether the rows are still those that gave `iterate`.

    Attributes:
        responses: The rows for work that needs no columns. Of the user's own arrays, it is a copy without them.
        sums: Of the watched rows; None if the fit has rows of its own.
    """

    iterate: Iterate
    responses: Source
    sums: Array | None = None

    @classmethod
    def of(cls, iterate: Iterate) -> Self:
        source, basis = iterate.posterior.problem.source, iterate.posterior.problem.basis
        if not isinstance(source, InMemory) or not is_large(source, basis.coefficients.size):
            return cls(iterate, source)
        copies = {name: column.copy() for name, column in _beside_the_columns(source).items()}
        return cls(iterate, InMemory(Rows(Design(source.n_rows, (), True), **copies)), _watched_sums(source))

    @property
    def is_shared(self) -> bool:
        return self.sums is not None

    @contextmanager
    def reading(self, *, columns: bool = True) -> Iterator[None]:
        """For work on the retained rows after the fit. It raises if that needs `columns` that have changed."""
        problem = self.iterate.posterior.problem
        with arithmetic(problem.totals.rows, problem.basis.coefficients.size):
            if columns and not self._is_unchanged():
                raise ChangedDataError(
                    "The data have been changed in place since the fit, and this result needs them again. "
                    "Ask for it before you change them, or fit a copy."
                )
            yield

    def _is_unchanged(self) -> bool:
        if self.sums is None:
            return True
        iterate, problem = self.iterate, self.iterate.posterior.problem
        assert isinstance(problem.source, InMemory)
        then, now = _beside_the_columns(self.responses), _beside_the_columns(problem.source)
        pairs = [(self.sums, _watched_sums(problem.source)), *((then[name], now[name]) for name in now)]
        if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
            return False
        loss = replace(problem).likelihood.sums(iterate.beta).loss
        return abs(loss - iterate.sums.loss) <= 1e-9 * abs(loss) + 100 * iterate.noise() * iterate.posterior.dispersion


def _beside_the_columns(source: Source) -> dict[str, Any]:
    assert isinstance(source, InMemory)
    return {name: column for name, column in vars(source.rows).items() if name != "design" and column is not None}


def _watched_sums(source: InMemory) -> Array:
    design = source.rows.design.take(np.arange(_WATCHED_ROWS) * source.n_rows // _WATCHED_ROWS)
    return Block.gather(design).rmatvec(np.arange(1.0, _WATCHED_ROWS + 1))
