"""A mixture's parameters as users see them: for each component in turn, its weight and then its law's own."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.laws import Law
from maxpost.laws.base import POSITIVE, PROBABILITY, REAL, Domain
from maxpost.mixture.normal import correlation_matrices
from maxpost.priors.multivariate import MultivariateNormal

Component = Law | MultivariateNormal
CORRELATION = Domain(-1.0, 1.0, "a number between -1 and 1")


@dataclass(frozen=True)
class Layout:
    """`columns` are the names that the data had, if any."""

    law: type[Law]
    width: int
    columns: tuple[str, ...] | None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return self.columns or (("x",) if self.width == 1 else tuple(f"x{place}" for place in range(self.width)))

    @cached_property
    def own(self) -> list[tuple[str, str, Domain]]:
        """Each parameter of one component: its name, the columns that it is of, and its range."""
        if self.width == 1:
            return [(name, "", domain) for name, domain in {"weight": PROBABILITY, **self.law.domains}.items()]
        labels = [f",{label}" for label in self.labels]
        return [
            ("weight", "", PROBABILITY),
            *(("mean", label, REAL) for label in labels),
            *(("sd", label, POSITIVE) for label in labels),
            *(("correlation", one + other, CORRELATION) for row, other in enumerate(labels) for one in labels[:row]),
        ]

    def names(self, count: int) -> tuple[str, ...]:
        return tuple(f"{name}[{place}{of}]" for place in range(count) for name, of, _ in self.own)

    def ranges(self, count: int) -> tuple[Array, Array]:
        lower, upper = np.tile([domain[:2] for *_, domain in self.own], (count, 1)).T
        return lower, upper

    def component(self, values: Array) -> Component:
        """From its parameters but the weight."""
        if (width := self.width) == 1:
            return self.law(*values.tolist())
        mean, sd, [correlation] = (
            values[:width],
            values[width : 2 * width],
            correlation_matrices(values[None, 2 * width :], width),
        )
        named = dict(zip(self.columns, mean.tolist(), strict=True)) if self.columns else mean
        return MultivariateNormal(named, correlation * sd * sd[:, None])

    def order(self, values: Array) -> IntArray:
        """By the mean, of the first column that differs. Laws without a finite one go by their medians."""
        if self.width > 1 or self.law.name == "normal":
            return np.lexsort(values[:, : self.width].T[::-1])
        laws = [self.law(*row) for row in values.tolist()]
        keys = [(law.expectation, 0.0 if law.expectation < inf else float(law.quantile(0.5))) for law in laws]
        return np.lexsort(np.array([(median, median if mean != mean else mean) for mean, median in keys]).T)
