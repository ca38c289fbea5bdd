"""The estimate of a law."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, isnan
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array
from maxpost.distribution.bands import quantile_band, survival_band
from maxpost.distribution.profile import AlongAxis
from maxpost.distribution.sample import Censored, column
from maxpost.distribution.solution import FittedLaw
from maxpost.errors import InputError
from maxpost.estimate.base import Estimate
from maxpost.estimate.later import Later, known
from maxpost.estimate.live import Live
from maxpost.estimate.profile import Track
from maxpost.laws import LAWS, Law
from maxpost.priors.forms import JointNormal
from maxpost.report.numbers import count, number, resolving_digits
from maxpost.report.records import Description, Panel

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.distribution.fitting import Truncation
    from maxpost.estimate.saved import Saved

_TITLES = {
    "lognormal": "Log-normal",
    "loglogistic": "Log-logistic",
    "student_t": "Student's t",
    "negative_binomial": "Negative binomial",
}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DistributionEstimate(Estimate):
    """What `fit_distribution` returns. Under truncation, all of it describes the law before truncation."""

    kind: ClassVar[str] = "distribution"

    _kind_of_law: type[Law]
    _fixed: tuple[str, ...]
    _counts: Later[dict[str, float]]
    # NaN for an end that differs from row to row.
    _truncation: tuple[float, float]

    @property
    def law(self) -> Law:
        """The law at the estimate, such as `Weibull(shape=1.3, scale=418)`."""
        return self._kind_of_law(*self._values.tolist())

    @property
    def fixed(self) -> dict[str, float]:
        """The parameters that were stated and not estimated."""
        return {name: value for name, value in self.law.parameters.items() if name in self._fixed}

    def quantile(self, q: ArrayLike, level: float = 0.95) -> pd.DataFrame:
        """The value below which a share `q` lies: a table of `estimate`, `lower` and `upper`, indexed by q.

        The interval is the delta method's, on the log scale for a positive law, so it stays in the support.
        """
        levels = column(q, "q")
        return self._band(quantile_band(self.law, self._root("A quantile"), levels, self._critical(level)), levels, "q")

    def survival(self, x: ArrayLike, level: float = 0.95) -> pd.DataFrame:
        """P(X > x): a table of `estimate`, `lower` and `upper`, indexed by x.

        The interval is the delta method's for log(−log P), so it stays between 0 and 1.
        """
        values = column(x, "x")
        return self._band(survival_band(self.law, self._root("Survival"), values, self._critical(level)), values, "x")

    def update(
        self, x: ArrayLike | Censored, *, weights: ArrayLike | None = None, truncation: Truncation | None = None
    ) -> DistributionEstimate:
        """A fit to further rows, whose prior is this posterior's normal approximation.

        The fixed parameters carry over, and so does the truncation unless another is given.
        """
        from maxpost.distribution.fitting import fit_distribution

        if truncation is None and any(map(isnan, self._truncation)):
            raise InputError("This fit had a truncation for each row. Pass that of the new rows as truncation=.")
        window = self._truncation if truncation is None else truncation
        return fit_distribution(x, self._kind_of_law, weights=weights, prior=self, fixed=self.fixed, truncation=window)

    def _tracks(self, live: Live, se: Array) -> list[Track]:
        assert isinstance(live, FittedLaw)
        return [AlongAxis(live, place) for place in np.flatnonzero(~live.held).tolist()]

    def _band(self, values: Array, index: Array, name: str) -> pd.DataFrame:
        import pandas as pd

        se = self._uncertainty("An interval").se
        if np.isnan(se).any() and not (se > 0).any():  # what was estimated lies on a limit
            values[:, 1:] = np.nan
        return pd.DataFrame(values, index=pd.Index(index, name=name), columns=["estimate", "lower", "upper"])

    def _as_prior(self) -> JointNormal:
        if infinite := [
            name for name, value in self.law.parameters.items() if value == inf and name not in self._fixed
        ]:
            raise InputError(
                f"This estimate cannot serve as a prior: {infinite[0]} is infinite, so its posterior is not "
                f"normal. Fit all the rows together, or fit again with fixed={{{infinite[0]!r}: np.inf}}."
            )
        joint = super()._as_prior()
        return joint.marginal([place for place, name in enumerate(joint.names) if name not in self._fixed])

    def _description(self) -> Description:
        law, counts = self.law, self._counts()
        kinds = ", ".join(f"{count(size)} {kind}" for kind, size in counts.items())
        facts = {"Observations": count(self.n) + ("" if list(counts) == ["exact"] else f": {kinds}")}
        ends = [
            f"{word} {'a limit for each row' if isnan(end) else format(end, '.12g')}"
            for word, end in zip(("below", "above"), self._truncation, strict=True)
            if abs(end) != inf
        ]
        if ends:
            facts["Truncation"] = f"nothing {' or '.join(ends)} could be seen"
        if self._fixed:
            facts["Fixed"] = ", ".join(f"{name} = {value:.12g}" for name, value in self.fixed.items())
        spread = law.variance**0.5
        digits = resolving_digits(law.expectation, spread)
        measures = {"Mean, sd": f"{number(law.expectation, digits)}, {number(spread)}"}
        if not law.discrete:
            quartiles = law.quantile([0.25, 0.5, 0.75]).tolist()
            measures["Quartiles"] = ", ".join(number(value, digits) for value in quartiles)
        return Description(f"{_TITLES.get(law.name, law.name.capitalize())} distribution", facts, measures)

    def _panels(self) -> list[Panel]:
        from maxpost.distribution.pictures import panels

        return panels(self, self._live.sample) if isinstance(self._live, FittedLaw) else []

    def _state(self) -> dict[str, object]:
        return {
            "law": self._kind_of_law.name,
            "fixed": self._fixed,
            "truncation": self._truncation,
            "observations": self._counts(),
        }

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        if (law := LAWS.get(saved.get("law", str))) is None:
            raise saved.wrong("law")
        params = saved.section("params").numbers()
        if list(params) != list(law.domains):
            raise saved.wrong("params")
        law(**params)
        if not set(saved.texts("fixed")) <= set(params):
            raise saved.wrong("fixed")
        return {
            "_kind_of_law": law,
            "_fixed": saved.texts("fixed"),
            "_truncation": tuple(saved.vector("truncation", 2).tolist()),
            "_counts": known(saved.section("observations").numbers()),
        }
