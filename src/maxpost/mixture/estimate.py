"""What `fit_mixture` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError, NoEstimateError
from maxpost.estimate.base import Estimate
from maxpost.estimate.record import SAVED_LEVEL
from maxpost.estimate.refittable import with_rows
from maxpost.laws import LAWS
from maxpost.mixture.fitted import FittedMixture
from maxpost.mixture.layout import Component, Layout
from maxpost.mixture.reading import MOST_COLUMNS, read_columns
from maxpost.report.numbers import count
from maxpost.report.records import Description, Findings, Legend, Panel, Section, Table
from maxpost.report.wording import Interval

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.estimate.saved import Saved
    from maxpost.priors.forms import JointNormal

# Of more columns, a summary leaves out the correlations.
_MOST_CORRELATED = 3


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MixtureEstimate(Estimate):
    """What `fit_mixture` returns. Components count from 0, as in `weight[0]`, `mean[0]` or `mean[0,column]`."""

    kind: ClassVar[str] = "mixture"

    _refittable: FittedMixture | None = None
    _layout: Layout
    # How many rows the weak prior is worth to each component; 0 without one.
    _prior_rows: float
    # A row for each number of components that was tried: that number, the log-likelihood and the BIC.
    _candidates: Array

    @property
    def weights(self) -> Array:
        """Each component's share of the population. They add up to 1."""
        return self._by_component[:, 0].copy()

    @cached_property
    def components(self) -> tuple[Component, ...]:
        """The laws, in the order of their means. Of several columns each is an `mp.MultivariateNormal`."""
        return tuple(map(self._layout.component, self._by_component[:, 1:]))

    @property
    def prior(self) -> Any:
        """`"weak"`, or None."""
        return "weak" if self._prior_rows else None

    @property
    def candidates(self) -> pd.DataFrame:
        """`loglik` and `bic` for each number of components that was tried. NaN where it has no proper maximum."""
        import pandas as pd

        index = pd.Index(self._candidates[:, 0].astype(int), name="components")
        return pd.DataFrame(self._candidates[:, 1:], index, ["loglik", "bic"], copy=True)

    def predict(self, x: Any) -> Array:
        """The probability that each row comes from each component, shape (rows, components).

        A row with a missing value gets NaN, and so does one that no component can give.
        """
        logs, logpdf = self._joint(read_columns(x, like=self._layout).values)
        with np.errstate(all="ignore"):
            return np.exp(logs - logpdf).T.copy()

    def logpdf(self, x: Any) -> Array:
        """The mixture's log-density at each row, or for counts its log-probability, in nats."""
        return self._joint(read_columns(x, like=self._layout).values)[1]

    def score(self, x: Any, *, weights: Any = None) -> float:
        """The cross-entropy on other rows, in nats per row. Less is better."""
        columns = read_columns(x, weights, self._layout)
        columns.check_complete()
        counts = np.ones(columns.values.shape[1]) if columns.weights is None else columns.weights
        return -float(np.average(self._joint(columns.values[:, counts > 0])[1], weights=counts[counts > 0]))

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """`n` draws of the parameters, one a row, from the normal approximation of the posterior."""
        draws, weights = super().sample(n, seed), list(self.names[:: len(self._layout.own)])
        draws[weights] = draws[weights].div(draws[weights].sum(axis=1), axis=0)
        return draws

    @property
    def _by_component(self) -> Array:
        return self._values.reshape(-1, len(self._layout.own))

    @np.errstate(all="ignore")
    def _joint(self, values: Array) -> tuple[Array, Array]:
        """log(weight·density) of each component and row, and each row's log-density."""
        points = values[0] if len(values) == 1 else values.T
        logs = np.array([each.logpdf(points) for each in self.components]) + np.log(self.weights)[:, None]
        top = np.nan_to_num(logs.max(axis=0), posinf=0, neginf=0)
        return logs, top + np.log(np.exp(logs - top).sum(axis=0))

    @property
    def _listed(self) -> IntArray:
        places, width = np.arange(len(self.names)), self._layout.width
        return places if width <= _MOST_CORRELATED else places[places % len(self._layout.own) <= 2 * width]

    def _range(self) -> tuple[Array, Array]:
        return self._layout.ranges(len(self._by_component))

    def _default_limits(self, level: float) -> Array:
        return with_rows(self._refittable, "Limits").limits(self._uncertainty("Intervals"), self._critical(level))

    def _posterior_target(self, prior: object) -> NoReturn:
        raise NoEstimateError(
            "A mixture's posterior is improper: under a flat prior, a component with no rows can lie anywhere. "
            "Use interval(), or sample() for draws around the estimate."
        )

    def _as_prior(self) -> JointNormal:
        raise InputError("A mixture cannot serve as a prior. Fit all the rows together, or take one of .components.")

    def _description(self) -> Description:
        layout, components = self._layout, len(self.components)
        facts = {"Observations": count(self.n)}
        if layout.columns or layout.width > 1:
            facts["Columns" if layout.width > 1 else "Column"] = ", ".join(layout.labels)
        facts["Components"] = str(components) + ", chosen by BIC" * (len(self._candidates) > 1)
        if self._prior_rows:
            facts["Prior"] = f"weak: worth {self._prior_rows:.2g} rows to each component, to keep its spread above 0"
        tables, notes = [], []
        if len(self._candidates) > 1:
            numbers, logliks, bics = self._candidates.T
            cells = {"log-likelihood": logliks, "BIC": bics}
            texts = {heading: [f"{each:z,.2f}".replace("nan", "NaN") for each in own] for heading, own in cells.items()}
            tables.append(Table("components", [f"{each:.0f}" for each in numbers], texts))
        if layout.width > _MOST_CORRELATED:
            notes.append(Legend("The correlations within each component are in table() and in .components."))
        name = layout.law.name.replace("student_t", "Student's t").replace("_", " ")
        name = name.capitalize() if name in ("poisson", "weibull", "gumbel", "laplace") else name
        return Description(f"Mixture of {name} laws", facts, tables=tables, notes=notes)

    def _findings(self) -> Findings:
        from maxpost.mixture.findings import mixture_findings

        cells = np.column_stack([self._values, self._limits(SAVED_LEVEL)])[:: len(self._layout.own)]
        shares = [Interval(*row) for row in cells.tolist()]
        return mixture_findings(self._layout, self.n, shares, self.components, self._candidates)

    def _sections(self) -> list[Section]:
        from maxpost.mixture.pictures import sections

        return sections(self._layout, self.weights, self.components, self._candidates, self._refittable)

    def _panels(self) -> list[Panel]:
        from maxpost.mixture.pictures import certainty

        return [] if self._refittable is None else [certainty(self._refittable)]

    def _state(self) -> dict[str, object]:
        layout = self._layout
        return {
            "law": layout.law.name,
            "width": layout.width,
            "columns": layout.columns,
            "prior_rows": self._prior_rows,
            "candidates": self._candidates,
        }

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        if (law := LAWS.get(saved.get("law", str))) is None:
            raise saved.wrong("law")
        width, columns = saved.get("width", int), saved.texts("columns") if saved.has("columns") else None
        if not 0 < width <= (MOST_COLUMNS if law.name == "normal" else 1) or len(columns or [""] * width) != width:
            raise saved.wrong("width")
        layout, params = Layout(law, width, columns), saved.section("params").numbers()
        weights = np.array(list(params.values()))[:: len(layout.own)]
        if tuple(params) != layout.names(len(weights)) or not (abs(weights.sum() - 1) < 1e-9 and weights.min() > 0):
            raise saved.wrong("params")
        if not 0 <= saved.number("prior_rows") <= 1:
            raise saved.wrong("prior_rows")
        if not np.isfinite((candidates := saved.matrix("candidates", None, 3))[:, 0]).all():
            raise saved.wrong("candidates")
        return {"_layout": layout, "_prior_rows": saved.number("prior_rows"), "_candidates": candidates}
