"""The numbers of every fit, and the limits and draws that follow from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
from scipy.special import stdtrit

from maxpost.arrays import Array, BoolArray, IntArray, checked_level, generator_for
from maxpost.errors import ChangedDataError, InputError, listed, unknown, warn
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS, Covariance
from maxpost.estimate.delta import Derived, Roots, mapped, touches
from maxpost.estimate.lazy import Lazy, known
from maxpost.estimate.likelihood_ratio import Nesting
from maxpost.estimate.parameters import Links, vectors_among
from maxpost.estimate.profile import HeldFit, warn_of_lost_limit
from maxpost.estimate.ranges import Unbounded
from maxpost.estimate.refittable import Refittable, with_rows
from maxpost.laws import Law
from maxpost.priors.assignment import assign
from maxpost.priors.forms import JointNormal, Prior
from maxpost.priors.terms import Jeffreys
from maxpost.report.records import Description, Panel, Section
from maxpost.solvers.addition import Matrix
from maxpost.solvers.roots import Root

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.estimate.saved import Saved

Result = TypeVar("Result")

MOST_ROWS = 200
"""A summary of more parameters shows the first and the last few, and spares the fit without the prior."""

SAVED_LEVEL = 0.95
_DRAWN_CELLS = 4_000_000
_CHANGED = "The data were changed in place after the fit, so what would need them again is left out."


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class EstimateRecord:
    """What summaries, pictures and saved files are made from. `Estimate` adds those, and describes the fields."""

    kind: ClassVar[str]
    # Whether the parameters are effects, of which a reader asks if they are zero.
    _effects: ClassVar[bool] = False

    names: tuple[str, ...]
    n: float
    residual_df: float = np.inf
    notes: tuple[str, ...] = ()
    _values: Array
    _covariance: Lazy[Covariance] | None
    _prior: Lazy[Prior]
    _loglik: Lazy[float]
    _effective_parameters: Lazy[float]
    _log_evidence: Lazy[float]
    _prior_conflict: Lazy[float | None]
    # The sums of `fingerprint`, by which `compare` knows the observations again; None where they are unknown.
    _fingerprint: Lazy[tuple[float, ...] | None]
    _refittable: Refittable | None = field(default=None)
    # `_mle` as it was saved, so that a loaded estimate has the same summary.
    _saved_mle: tuple[Array, Array] | None = None
    # The default limits at `SAVED_LEVEL`, of an estimate that no longer has its rows.
    _saved_limits: Array | None = None
    # A model that was saved without limits keeps Wald's.
    _has_wald_limits: bool = False
    # None, or 0 but where `_values` only stands in for a limit: there ±infinity, or NaN if any value would do.
    _endless: Array | None = None
    # Which of `_values` have no name, and are in no table, as a group's levels. Arrays by parameter have them too.
    _latent: BoolArray | None = None
    # What AIC and BIC count, where that is not the effective number.
    _counted_parameters: Lazy[float] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self._without_rows().__dict__

    def __copy__(self) -> Self:
        return self  # it is immutable, and a copy through `__getstate__` would lose the rows

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def params(self) -> pd.Series:
        """The estimates, by name."""
        return self._series(self._estimates, "estimate")

    @property
    def se(self) -> pd.Series:
        """The standard errors, by name. NaN where the normal approximation does not hold."""
        return self._series(self._uncertainty("Standard errors").se, "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates, as a dense matrix over at most 5,000 of them."""
        if len(self.names) > MAX_DENSE_PARAMETERS:
            raise InputError(
                f"cov is a dense matrix, which for {len(self.names):,} coefficients would take "
                f"{8e-9 * len(self.names) ** 2:,.1f} GB; it is given for up to {MAX_DENSE_PARAMETERS:,}. "
                "Use .se, table(), predict_interval() or sample(), which need none."
            )
        import pandas as pd

        places, names = self._shown_places, self.names[: self._shown]
        whole = self._root("The covariance").take(places).columns(np.arange(len(places)))
        undefined = np.isnan(self._uncertainty("The covariance").se[places])
        matrix = np.where(undefined[:, None] | undefined, np.nan, (whole + whole.T) / 2)
        return pd.DataFrame(matrix, index=_index(names), columns=_index(names))

    @property
    def prior(self) -> Prior:
        """The prior as used, with every automatic scale filled in."""
        prior = self._prior()
        return dict(prior) if isinstance(prior, dict) else prior

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, in nats, with all its constants."""
        return self._loglik()

    @property
    def effective_parameters(self) -> float:
        """Each parameter counts by the share of its curvature that the data supply."""
        return self._effective_parameters()

    @property
    def aic(self) -> float:
        """−2·loglik + 2·effective parameters. Of groups, whose levels `loglik` integrates out, the scales count."""
        return 2 * (self._counted - self.loglik)

    @property
    def bic(self) -> float:
        """−2·loglik + log(n)·parameters, counted as for `aic`."""
        return float(np.log(self.n)) * self._counted - 2 * self.loglik

    @property
    def log_evidence(self) -> float:
        """log p(data) by Laplace's method. NaN without a smooth proper prior on all but an intercept."""
        return self._log_evidence()

    @property
    def prior_conflict(self) -> float | None:
        """The p-value of "these data could have come from this prior"; None without a stated proper prior."""
        return self._prior_conflict()

    def interval(
        self, level: float = 0.95, method: str = "auto", *, names: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """`lower` and `upper` limits of each parameter, or of those in `names`, which saves the others' profiles.

        The default limits cover about as often as `level` says, also with few rows, and stay in the
        parameter's range. `"wald"` gives the estimate ± a multiple of `se`. `"profile"` follows the
        objective's own shape, and is infinite where the data set no limit. A name may be a whole term's or vector's.
        """
        import pandas as pd

        places = self._shown_places if names is None else self._chosen(names)
        if method == "auto":
            limits = self._with_a_warning_if_changed(lambda estimate: estimate._limits_of(level, places))
        elif method == "wald":
            limits = self._wald_limits(level)[places]
        elif method == "profile":
            limits = self._profiles_of(level, places)
        else:
            raise unknown("method", method, ("auto", "wald", "profile"))
        own = (
            self.names[: self._shown]
            if names is None
            else map(self.names.__getitem__, self._named.searchsorted(places))
        )
        return pd.DataFrame(limits, index=_index(tuple(own)), columns=_index(("lower", "upper")))

    def prior_effect(self) -> pd.DataFrame:
        """`mle`, `map`, and `shift`: map − mle, in the MLE's standard errors. NaN where no MLE exists."""
        with_rows(self._refittable, "prior_effect()")
        mle, shift = self._mle[0], self._shift()
        return self._frame(np.column_stack([mle, self._estimates, shift]), ("mle", "map", "shift"))

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """`n` draws, one a row, from the normal approximation of the posterior.

        A parameter with bounds is normal on a log or logit scale, so that every draw lies within them.
        """
        import pandas as pd

        generator, scale, places = generator_for(n, seed), self._unbounded(), self._shown_places

        def draws(count: int) -> Array:
            steps = self._steps(count, generator)
            whole = self._estimates + steps if scale is None else scale.draws(steps, self._root("Sampling").sd())
            return whole[:, places]

        # Latent parameters may be far more than the others, and are dropped batch by batch.
        batch = max(n if self._latent is None else _DRAWN_CELLS // len(self._values), 1)
        found = [draws(min(batch, n - start)) for start in range(0, max(n, 1), batch)]
        return pd.DataFrame(np.vstack(found), columns=list(self.names[: self._shown]))

    # Each kind of estimate fills in the methods down to `_restored`.

    @property
    def _shown(self) -> int:
        """How many of `names`, from the first on, are in `params` and the tables beside it."""
        return len(self.names)

    @property
    def _listed(self) -> IntArray:
        """Which of those the summary and its picture have."""
        return np.arange(self._shown)

    def _default_limits(self, level: float) -> Array:
        """Limits that cover as `level` says, shape (parameters, 2). It is called only while `_refittable` is there."""
        return self._unbounded_limits(level)

    def _steps(self, n: int, generator: np.random.Generator) -> Array:
        """Draws with mean 0 and the estimate's covariance, one a row."""
        root = self._root("Sampling")
        return root.apply(generator.standard_normal((n, root.n_sources)).T).T

    def _limits_of(self, level: float, places: IntArray) -> Array:
        """The default limits of some of `_values`, shape (places, 2). A kind that walks to them may spare the rest."""
        return self._limits(level)[places]

    def _profiles_of(self, level: float, places: IntArray) -> Array:
        """The same for `interval(method="profile")`."""
        se = np.full(len(self._values), np.nan)
        se[places] = self._uncertainty("Intervals").se[places]
        return self._profiles(level, se)[places]

    def _profiles(self, level: float, se: Array) -> Array:
        """The limits of `interval(method="profile")`, for the parameters whose `se` is not NaN."""
        limits = self._profile_limits(level, se)
        for own in np.flatnonzero(np.isnan(limits[self._named]).any(axis=1)).tolist():
            if se[place := self._named[own]] > 0 or not np.isnan(limits[place]).all():
                warn_of_lost_limit(self.names[own])
        return limits

    def _holding(self, places: IntArray, units: Array) -> HeldFit:
        """Refits with these parameters held. `units` are the errors that each has while the others among them are."""
        return with_rows(self._refittable, "A profile").holding(self._values, places, units)

    def _interval_notes(self) -> tuple[str, ...]:
        """What the summary says of the default limits, such as why some are NaN."""
        return ()

    def _delta(self, estimate: Array, jacobian: Matrix) -> Derived:
        """The delta method. The Jacobian is dense or CSR, with a row for each quantity and a column for each of
        `_values`. A quantity has no error if it depends on a parameter that has none.
        """
        purpose = "The error of a derived quantity"
        se = mapped(self._root(purpose), jacobian).sd()
        is_open = touches(jacobian, np.isnan(self._uncertainty(purpose).se))
        return Derived.plain(estimate, np.where(is_open, np.nan, se), self.residual_df)

    def _delta_roots(self, jacobian: Matrix) -> Roots:
        """For the joint law of those quantities."""
        root = self._root("A joint test or a derived quantity")
        return Roots(root, root, root)

    def _places_under(self, name: str) -> list[int]:
        """Those of a parameter, or of all that have this name together. Empty for an unknown name."""
        if name in self._places:
            return [self._places[name]]
        return self._vectors[name].ravel().tolist() if name in self._vectors else []

    def _parameter_links(self) -> Links:
        return {}

    def _has_plain_likelihood(self) -> bool:
        """Whether `loglik` is a maximum, so that a ratio of two has its usual law."""
        return not stated_priors(self._prior())

    def _nesting(self, smaller: EstimateRecord) -> Nesting | None:
        """How a fit of the same observations, with fewer parameters, is a special case of this one, if it is."""
        return None

    def _pvalues(self) -> Array:
        """Of "this parameter is 0", for a kind whose parameters are effects."""
        raise NotImplementedError

    def _tested(self) -> BoolArray | None:
        """Which effects have a test, or None if none has.

        An informative prior narrows the errors and pulls the estimate, so their ratio is no test.
        """
        is_flat = all(isinstance(prior, Jeffreys) for prior in stated_priors(self._prior()))
        return np.ones(len(self._values), bool) if self._effects and is_flat else None

    def _degrees(self) -> Array | None:
        """Each parameter's own degrees of freedom, if the table is to have them."""
        return None

    def _every_name(self) -> tuple[str, ...]:
        """With a name for each latent parameter too."""
        return self.names

    def _range(self) -> tuple[Array, Array]:
        """The least and the greatest value of each parameter, whatever the prior. It must work without the rows."""
        return np.full(len(self._values), -np.inf), np.full(len(self._values), np.inf)

    def _description(self) -> Description:
        """The title and this kind's own lines of the summary. It must work without the rows."""
        return Description("Estimate")

    def _sections(self) -> list[Section]:
        """This kind's own pictures of its estimates. It must work without the rows."""
        return []

    def _panels(self) -> list[Panel]:
        """This kind's own pictures. Leave out those that need the rows, if `_refittable` is None."""
        return []

    def _state(self) -> dict[str, object]:
        """This kind's own entries of `to_dict()`: its public numbers, and all that `_restored` needs."""
        return {}

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        """This kind's own dataclass fields, from the entries that `_state` wrote."""
        return {}

    @property
    def _estimates(self) -> Array:
        """`_values` as the user sees them."""
        return self._values if self._endless is None else np.where(self._endless == 0, self._values, self._endless)

    def _as_prior(self) -> JointNormal:
        """The posterior's normal approximation. It is silent on parameters that have no estimate."""
        root = self._root("Its use as a prior")
        names, estimated = self._every_name(), np.isfinite(self._values)
        if (stuck := estimated & np.isnan(self._uncertainty("Its use as a prior").se)).any():
            raise InputError(
                f"This estimate cannot serve as a prior: {listed(np.array(names)[stuck].tolist())} "
                "lie at an exact zero, on a bound or at infinity, where the posterior is not normal. "
                "Fit all the rows together, or use a normal prior."
            )
        return JointNormal(names, self._values, root).marginal(np.flatnonzero(estimated).tolist())

    @cached_property
    def _named(self) -> IntArray:
        """The places of `names` among `_values`."""
        return np.arange(len(self.names)) if self._latent is None else np.flatnonzero(~self._latent)

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(self.names, self._named.tolist(), strict=True))

    @cached_property
    def _vectors(self) -> dict[str, IntArray]:
        return vectors_among(self._places)

    def _chosen(self, names: Any) -> IntArray:
        """The places of some of `params`, in the order given."""
        places: dict[int, None] = {}
        for name in [names] if isinstance(names, str) or not np.iterable(names) else names:
            own = self._places_under(name) if isinstance(name, str) else []
            if not own or self._named.searchsorted(max(own)) >= self._shown:
                raise unknown("parameter", name, self.names[: self._shown])
            places |= dict.fromkeys(own)
        return np.array(list(places), np.intp)

    @property
    def _shown_places(self) -> IntArray:
        return self._named[: self._shown]

    @property
    def _counted(self) -> float:
        return (self._counted_parameters or self._effective_parameters)()

    @cached_property
    def _mle(self) -> tuple[Array, Array]:
        """The maximum-likelihood estimate and its standard errors, which cost a second fit."""
        return self._saved_mle or with_rows(self._refittable, "prior_effect()").mle()

    def _shows_prior_effect(self) -> bool:
        if self._refittable is None:
            return self._saved_mle is not None
        return self._covariance is not None and len(self.names) <= MOST_ROWS and bool(stated_priors(self._prior()))

    def _shift(self) -> Array:
        mle, se = self._mle
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self._values - mle) / se

    def _even_if_changed(self, show: Callable[[Self], Result]) -> Result:
        try:
            return show(self)
        except ChangedDataError:
            return show(self._without_rows())

    def _with_a_warning_if_changed(self, limits: Callable[[Self], Result]) -> Result:
        try:
            return limits(self)
        except ChangedDataError as changed:
            warn(f"These limits are NaN, or the normal approximation's, which may cover less. {changed}")
            return limits(self._without_rows())

    def _without_rows(self) -> Self:
        """A copy with every lazy result computed, or left out with a note if the rows have changed."""
        lost = []

        def kept(compute: Callable[[], Any], otherwise: object) -> Any:
            try:
                return compute()
            except ChangedDataError:
                lost.append(compute)
                return otherwise

        lazy = {each.name: value for each in fields(self) if isinstance(value := getattr(self, each.name), Lazy)}
        computed: dict[str, Any] = {name: known(kept(value, value.otherwise)) for name, value in lazy.items()}
        computed["_saved_mle"] = kept(lambda: self._mle, None) if self._shows_prior_effect() else None
        computed["_saved_limits"] = kept(self._limits_to_save, None)
        return replace(self, **computed, _refittable=None, notes=(*self.notes, *[_CHANGED] * bool(lost)))

    def _limits(self, level: float) -> Array:
        self._uncertainty("Intervals")
        if self._has_wald_limits:
            return self._wald_limits(level)
        if self._refittable is None:
            return self._unbounded_limits(level)
        if checked_level(level) not in self._known_limits:
            self._known_limits[level] = self._default_limits(level)
        return self._known_limits[level]

    @cached_property
    def _known_limits(self) -> dict[float, Array]:
        return {}

    def _limits_to_save(self) -> Array | None:
        return None if self._covariance is None or self._has_wald_limits else self._limits(SAVED_LEVEL)

    @np.errstate(all="ignore")
    def _unbounded_limits(self, level: float) -> Array:
        """Saved limits stretched to another level, or else Wald's, on a scale where each parameter is unbounded."""
        scale, saved, critical = self._unbounded(), self._saved_limits, self._critical(level)
        if saved is None:
            steps = np.outer([-critical, critical], self._uncertainty("Intervals").se)
            return self._wald_limits(level) if scale is None else scale.value(steps).T
        if level == SAVED_LEVEL:
            return saved
        stretch = critical / self._critical(SAVED_LEVEL)
        if scale is None:
            stretched = np.asarray(self._values + stretch * (saved.T - self._values), float)
        else:
            # From a bound the objective rises along a straight line, and not a parabola.
            on_bound = (self._values == scale.lower) | (self._values == scale.upper)
            stretched = scale.value(np.where(on_bound, stretch**2, stretch) * scale.steps(saved.T))
        return np.where(np.isfinite(saved) & np.isfinite(self._values)[:, None], stretched.T, saved)

    def _unbounded(self) -> Unbounded | None:
        """None if no parameter has a bound, from its own range or from its prior's support."""
        lower, upper = (np.array(ends, float) for ends in self._range())
        for places, law in self._prior_laws():
            # A lone law spares what is fixed, which may then lie outside its support.
            places = places[(law.support[0] <= self._values[places]) & (self._values[places] <= law.support[1])]
            lower[places] = np.maximum(lower[places], law.support[0])
            upper[places] = np.minimum(upper[places], law.support[1])
        if np.isinf(lower).all() and np.isinf(upper).all():
            return None
        return Unbounded.around(self._values, self._uncertainty("Intervals").se, (lower, upper))

    def _prior_laws(self) -> list[tuple[IntArray, Law]]:
        """The laws in the prior, with the places of their parameters."""
        prior = self._prior()
        singles = prior if isinstance(prior, dict) else {"*": prior}
        # The others may have been laid over fewer parameters, where some are fixed.
        assignments = assign({key: law if isinstance(law, Law) else None for key, law in singles.items()}, self.names)
        return [(places, law) for _, places, law in assignments if isinstance(law, Law)]

    def _profile_limits(self, level: float, se: Array) -> Array:
        return with_rows(self._refittable, "A profile").profile_limits(self._values, se, self._critical(level))

    def _wald_limits(self, level: float) -> Array:
        critical = self._critical(level)
        return self._values[:, None] + np.outer(self._uncertainty("Intervals").se, [-critical, critical])

    def _critical(self, level: float) -> float:
        """How many standard errors an interval reaches to each side."""
        return -float(stdtrit(self.residual_df, (1 - checked_level(level)) / 2))

    def _uncertainty(self, purpose: str) -> Covariance:
        if self._covariance is None:
            raise InputError(f"{purpose} cannot be had from a fit with cov=None. Fit again with cov='model'.")
        return self._covariance()

    def _root(self, purpose: str) -> Root:
        if (covariance := self._uncertainty(purpose)).root is None:
            raise InputError(f"{purpose} cannot be had. {covariance.note}")
        return covariance.root

    def _series(self, values: Array, name: str) -> pd.Series:
        import pandas as pd

        return pd.Series(values[self._shown_places], index=_index(self.names[: self._shown]), name=name, copy=False)

    def _frame(self, values: Array, columns: tuple[str, ...]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(
            values[self._shown_places], index=_index(self.names[: self._shown]), columns=_index(columns)
        )


def stated_priors(prior: Prior) -> list[object]:
    singles = prior.values() if isinstance(prior, dict) else [prior]
    return [single for single in singles if single is not None]


def _index(names: tuple[str, ...]) -> pd.Index:
    """Building an index is a fifth of a small fit, so short ones are kept. A copy lets no rename leak."""
    return _kept_index(names).copy(deep=True) if len(names) <= 1000 else _kept_index.__wrapped__(names)


@lru_cache(maxsize=64)
def _kept_index(names: tuple[str, ...]) -> pd.Index:
    import pandas as pd

    return pd.Index(names)
