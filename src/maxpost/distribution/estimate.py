"""`fit_distribution`, and the estimate that it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from math import inf, isnan
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array
from maxpost.distribution.assembly import law_fields, law_named
from maxpost.distribution.data.sample import Censored, column, read_sample
from maxpost.distribution.fitted import FittedLaw
from maxpost.distribution.inference.bands import outlined_band, quantile_band, survival_band
from maxpost.distribution.thresholds import Exceedances, law_above, rows_above
from maxpost.errors import InputError, unknown, warn
from maxpost.estimate.base import Estimate
from maxpost.estimate.lazy import Lazy, known
from maxpost.estimate.record import SAVED_LEVEL
from maxpost.estimate.refittable import with_rows
from maxpost.laws import LAWS, Law
from maxpost.laws.base import Domain, LawKind
from maxpost.laws.from_scipy import PREFIX, ScipyKind, saved_name
from maxpost.priors.forms import JointNormal
from maxpost.report.numbers import count, number, resolving_digits
from maxpost.report.records import Description, Findings, Panel

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.estimate.posterior.target import Target
    from maxpost.estimate.saved import Saved

Truncation = tuple[ArrayLike | None, ArrayLike | None]

_TITLES = {
    "lognormal": "Log-normal",
    "loglogistic": "Log-logistic",
    "student_t": "Student's t",
    "negative_binomial": "Negative binomial",
    "gev": "Generalised extreme-value",
    "generalised_pareto": "Generalised Pareto",
}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DistributionEstimate(Estimate):
    """What `fit_distribution` returns. Under truncation, all of it describes the law before truncation."""

    kind: ClassVar[str] = "distribution"

    _refittable: FittedLaw | None = None
    _kind_of_law: LawKind
    _fixed: tuple[str, ...]
    _counts: Lazy[dict[str, float]]
    # NaN for an end that differs from row to row.
    _truncation: tuple[float, float]
    # The outline at `SAVED_LEVEL`, of an estimate that no longer has its rows.
    _saved_outline: Array | None = None
    _exceedances: Exceedances | None = None

    @property
    def law(self) -> Law:
        """The law at the estimate, such as `Weibull(shape=1.3, scale=418)`."""
        return self._kind_of_law(*self._values.tolist())

    @property
    def fixed(self) -> dict[str, float]:
        """The parameters that were stated and not estimated."""
        return {name: value for name, value in self.law.parameters.items() if name in self._fixed}

    def quantile(self, q: ArrayLike, level: float = 0.95, method: str = "auto") -> pd.DataFrame:
        """The value below which a share `q` lies: a table of `estimate`, `lower` and `upper`, indexed by q.

        The default limits cover as those of `interval()` do. `"wald"` gives the delta method's, on the log scale
        for a positive law.
        """
        levels = column(q, "q")
        if (laws := self._outline(level, method)) is not None:
            return _band(outlined_band(lambda law: law.quantile(levels), self.law, laws), levels, "q")
        return _band(self._by_delta_method(quantile_band, levels, level), levels, "q")

    def survival(self, x: ArrayLike, level: float = 0.95, method: str = "auto") -> pd.DataFrame:
        """P(X > x): a table of `estimate`, `lower` and `upper`, indexed by x.

        The default limits are those of `quantile`, read the other way. `"wald"` gives the delta method's for
        log(−log P).
        """
        values = column(x, "x")
        if (laws := self._outline(level, method)) is not None:
            return _band(outlined_band(lambda law: law.sf(values), self.law, laws), values, "x")
        return _band(self._by_delta_method(survival_band, values, level), values, "x")

    def return_level(self, period: ArrayLike, level: float = 0.95, method: str = "auto") -> pd.DataFrame:
        """The value that one row in `period` exceeds: a table of `estimate`, `lower` and `upper`, indexed by period.

        For yearly maxima the period is in years. With a threshold it counts all the rows, those below it too, and
        the limits include the doubt about the share above. They are otherwise those of `quantile`.
        """
        periods, peaks = column(period, "period"), self._exceedances
        self._critical(level)
        if peaks and self._truncation != (-inf, inf):
            raise InputError(
                "Truncation hides how often the threshold is passed. Use quantile, for the values above it."
            )
        share, *ends = np.ones(3) if peaks is None else peaks.shares(level)
        if (short := ~(periods * share > 1)).any():
            reason = f", as one row in {1 / share:.4g} exceeds the threshold" * bool(share < 1)
            raise InputError(f"A period must be more than {1 / share:.4g} rows{reason}; got {periods[short][0]:g}.")
        band = self.quantile(1 - 1 / (periods * share), level, method).to_numpy(copy=True)
        with np.errstate(invalid="ignore"):
            for side, end in enumerate(ends if share < 1 else (), 1):
                # The two doubts are independent, and add in squares on each side (Zou and Donner 2008).
                moved = self.law.quantile(np.maximum(1 - 1 / (periods * end), 0)) - band[:, 0]
                band[:, side] = band[:, 0] + (-1) ** side * np.hypot(band[:, side] - band[:, 0], np.nan_to_num(moved))
        return _band(np.maximum(band, -inf if peaks is None else peaks.threshold), periods, "period")

    def update(
        self, x: ArrayLike | Censored, *, weights: ArrayLike | None = None, truncation: Truncation | None = None
    ) -> DistributionEstimate:
        """A fit to further rows, whose prior is this posterior's normal approximation.

        The fixed parameters and the threshold carry over, and so does the truncation unless another is given.
        """
        if truncation is None and any(map(isnan, self._truncation)):
            raise InputError("This fit had a truncation for each row. Pass that of the new rows as truncation=.")
        window = self._truncation if truncation is None else truncation
        threshold = self._exceedances.threshold if self._exceedances else None
        return fit_distribution(
            x, self._kind_of_law, weights=weights, prior=self, fixed=self.fixed, truncation=window, threshold=threshold
        )

    def _default_limits(self, level: float) -> Array:
        lower, upper = with_rows(self._refittable, "Limits").limits().of_parameters(self._critical(level)).T
        return np.column_stack([np.minimum(lower, self._values), np.maximum(upper, self._values)])

    def _posterior_target(self, prior: object) -> Target:
        from maxpost.estimate.posterior.defaults import TOWARDS_A_LIMIT, PositivePrior
        from maxpost.parametric.target import ParametricTarget

        fit = with_rows(self._refittable, "The posterior")
        flat = compress(self.names, ~fit.penalty.covered & ~fit.held)
        endless = [name for name in flat if inf in self._kind_of_law.domains[name].limits]
        return ParametricTarget(fit, prior, [PositivePrior(name, TOWARDS_A_LIMIT[name]) for name in endless])

    def _range(self) -> tuple[Array, Array]:
        domains = self._kind_of_law.domains.values()
        return np.array([domain.lower for domain in domains]), np.array([domain.upper for domain in domains])

    def _outline(self, level: float, method: str = "auto") -> Array | None:
        """None where the delta method is asked for, or is all that a saved model has."""
        if method not in ("auto", "wald"):
            raise unknown("method", method, ("auto", "wald"))
        critical = self._critical(level)
        if method == "wald":
            return None
        if self._refittable is not None:
            if level not in self._known_outlines:
                self._known_outlines[level] = self._refittable.limits().outline(critical)
            return self._known_outlines[level]
        if self._saved_outline is None or level == SAVED_LEVEL:
            return self._saved_outline
        saved, scale = self._saved_outline, self._unbounded()
        assert scale is not None  # every law has a parameter with a bound
        points = scale.value(critical / self._critical(SAVED_LEVEL) * scale.steps(saved))
        points = np.where(np.isfinite(saved) & np.isfinite(self._values), points, saved)
        return points[_are_laws(self._kind_of_law, points)]

    @cached_property
    def _known_outlines(self) -> dict[float, Array]:
        return {}

    def _without_rows(self) -> Self:
        return replace(super()._without_rows(), _saved_outline=self._outline(SAVED_LEVEL))

    def _by_delta_method(self, band: Callable[[Law, Array, Array, float], Array], at: Array, level: float) -> Array:
        values, se = band(self.law, self._root("An interval").core, at, self._critical(level)), self.se.to_numpy()
        if np.isnan(se).any() and not (se > 0).any():  # what was estimated lies on a limit
            values[:, 1:] = np.nan
        return values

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
        if peaks := self._exceedances:
            facts["Threshold"] = (
                f"{peaks.threshold:.12g}, which {count(peaks.above)} of {count(peaks.rows)} rows exceed"
            )
        if self._fixed:
            facts["Fixed"] = ", ".join(f"{name} = {value:.12g}" for name, value in self.fixed.items())
        spread = law.variance**0.5
        digits = resolving_digits(law.expectation, spread)
        measures = {"Mean, sd": f"{number(law.expectation, digits)}, {number(spread)}"}
        if not law.discrete:
            quartiles = law.quantile([0.25, 0.5, 0.75]).tolist()
            measures["Quartiles"] = ", ".join(number(value, digits) for value in quartiles)
        title = law.name.replace(PREFIX, "SciPy's ")
        return Description(f"{_TITLES.get(law.name, title[0].upper() + title[1:])} distribution", facts, measures)

    def _findings(self) -> Findings:
        from maxpost.distribution.inference.findings import law_findings
        from maxpost.estimate.findings import parameter_intervals

        found = law_findings(self.law, lambda q: self.quantile(q).to_numpy(), parameter_intervals(self))
        if peaks := self._exceedances:
            among = f"{count(peaks.above)} of {count(peaks.rows)} values exceed {peaks.threshold:.12g}."
            found = replace(found, sentences=[f"{among} The rest is about those.", *found.sentences])
        if self._truncation == (-inf, inf):
            return found
        return replace(found, caveat=f"{found.caveat} They include the values that truncation kept from being seen.")

    def _panels(self) -> list[Panel]:
        from maxpost.distribution.inference.pictures import panels

        return [] if self._refittable is None else panels(self.law, self.survival, self._refittable.sample)

    def _state(self) -> dict[str, object]:
        return {
            "law": saved_name(self._kind_of_law),
            **({"exceedances": list(self._exceedances)} if self._exceedances else {}),
            "fixed": self._fixed,
            "truncation": self._truncation,
            "observations": self._counts(),
            "outline": self._outline(SAVED_LEVEL),
        }

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        law: LawKind | None = LAWS.get(name := saved.get("law", str)) or ScipyKind.named(name)
        if law is None:
            raise saved.wrong("law")
        peaks = Exceedances(*saved.vector("exceedances", 3).tolist()) if saved.has("exceedances") else None
        if peaks is not None:
            if not 0 < peaks.above <= peaks.rows < inf:
                raise saved.wrong("exceedances")
            law = law_above(law, peaks.threshold, None)[0]
        params = saved.section("params").numbers()
        if list(params) != list(law.domains):
            raise saved.wrong("params")
        law(*params.values())
        if not set(saved.texts("fixed")) <= set(params):
            raise saved.wrong("fixed")
        laws = saved.matrix("outline", None, len(params)) if saved.has("outline") else None
        if laws is not None and not all(_are_laws(law, laws)):
            raise saved.wrong("outline")
        return {
            "_saved_outline": laws,
            "_kind_of_law": law,
            "_exceedances": peaks,
            "_fixed": saved.texts("fixed"),
            "_truncation": tuple(saved.vector("truncation", 2).tolist()),
            "_counts": known(saved.section("observations").numbers()),
        }


def _are_laws(law: LawKind, points: Array) -> list[bool]:
    return [all(map(Domain.holds, law.domains.values(), point)) for point in points.tolist()]


def _band(values: Array, index: Array, name: str) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(values, index=pd.Index(index, name=name), columns=["estimate", "lower", "upper"])


def fit_distribution(
    x: ArrayLike | Censored,
    law: str | type[Law] | Any,
    *,
    weights: ArrayLike | None = None,
    prior: object = None,
    fixed: Mapping[str, float] | None = None,
    truncation: Truncation | None = None,
    threshold: float | None = None,
) -> DistributionEstimate:
    """The most probable parameters of a law, given a sample. No starting values are needed.

    It maximises Σ weight·log(p(row) / P(truncation)) + log prior, where p is the density of an exact value,
    or the probability of a count or of a censored row's interval.

    Args:
        x: The values, shape `(n,)`, or `mp.Censored(lower, upper)`.
        law: A name such as `"weibull"`, a class such as `mp.Weibull`, or a continuous SciPy law such as
            `scipy.stats.skewnorm`, whose parameters are then named as there.
        weights: How many times each row counts, shape `(n,)`.
        prior: A dict of laws by parameter, such as `{"shape": mp.Gamma(2, 1)}`, one law for all the
            estimated parameters, or an earlier estimate. None gives the maximum-likelihood estimate.
        fixed: The values of parameters that are known, by name. They are reported with an error of 0.
        truncation: `(lower, upper)`, where values outside that range, ends included, could never have entered
            the sample. An end is a number, None, or has an entry for each row, as ages at entry do.
            For counts in which zeros could not be seen, pass `(1, None)`.
        threshold: For `"generalised_pareto"` and `"pareto"`: the law begins there, and is fitted to the values
            strictly above it. The other rows count only for `return_level`.

    Raises:
        InputError: A value is missing, or lies outside the law's support or the truncation.
        NoEstimateError: The likelihood has no peak, as for constant data or if every row is right-censored.
    """
    with np.errstate(all="ignore"):
        sample = read_sample(x, weights, truncation)
        kind, peaks = law_named(law), None
        if threshold is not None:
            kind, fixed = law_above(kind, threshold, fixed)
            rows, sample = sample.n, rows_above(sample, threshold)
            peaks = Exceedances(float(threshold), sample.n, rows)
            if (earlier := getattr(prior, "_exceedances", None)) and earlier.threshold == threshold:
                peaks = peaks._replace(above=earlier.above + peaks.above, rows=earlier.rows + rows)
        estimate = DistributionEstimate(**law_fields(sample, kind, prior, fixed), _exceedances=peaks)
    if estimate.law.discrete:
        sample.warn_if_zeros_seem_meant()
    for limit in with_rows(estimate._refittable, "A fit").infinite_estimates():
        warn(f"The estimate of {limit}")
    return estimate
