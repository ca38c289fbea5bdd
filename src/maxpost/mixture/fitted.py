"""A fitted mixture while its rows are at hand: its errors, its limits, and what a reader must know of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import InputError
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS, Covariance
from maxpost.estimate.ranges import Unbounded
from maxpost.estimate.refittable import Refittable
from maxpost.mixture.ascent import FLAT, climb
from maxpost.mixture.doubts import Doubt
from maxpost.mixture.layout import Layout
from maxpost.mixture.model import Evaluation, Mixture, Model
from maxpost.mixture.profile import MixtureProfile
from maxpost.priors.penalty import Penalty
from maxpost.solvers.dense import Cholesky, inverse_root
from maxpost.solvers.roots import Root

# Where the overlap adds no more variance to any local coordinate, the log-likelihood is near enough to a parabola.
_SLIGHT_VARIANCE = 0.001
# Of all the profiles together, in parameters × multiplications for a curvature: a few seconds.
_MOST_PROFILE_WORK, _CALL_WORK = 2e9, 3e6


@dataclass(frozen=True, eq=False)
class FittedMixture(Refittable):
    """The components are in the order in which users see them."""

    model: Model
    mixture: Mixture
    layout: Layout
    doubts: list[Doubt]

    @cached_property
    def here(self) -> Evaluation:
        with np.errstate(all="ignore"):
            return self.model.evaluate(self.mixture)

    @cached_property
    def values(self) -> Array:
        return self.model.values(self.mixture).ravel()

    @property
    def penalty(self) -> Penalty:
        return Penalty.flat(len(self.values))

    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        raise InputError("A mixture takes no prior but its own.")

    def identified(self, covered: BoolArray) -> int:
        return len(self.values) - 1

    @np.errstate(all="ignore")
    def mle(self) -> tuple[Array, Array]:
        """The maximum of the likelihood alone that lies nearest."""
        plain = self.model.under(rows=0.0, blurs=False)
        if (summit := climb(plain, self.mixture)).state != "peak":
            return np.full(len(self.values), np.nan), np.full(len(self.values), np.nan)
        fitted = FittedMixture(plain, plain.at_limits(summit.at).mixture, self.layout, [])
        return fitted.values, fitted.covariance().se

    @cached_property
    def _undefined(self) -> BoolArray:
        undefined = np.zeros(self.here.gradient.shape, bool)
        for doubt in self.doubts:
            undefined[doubt.components, int(doubt.have_weights) :] = True
        return undefined.ravel()

    @cached_property
    @np.errstate(all="ignore")
    def _local_root(self) -> tuple[Array, Array]:
        """Of the covariance in local coordinates; and the directions that the data leave open, as columns."""
        model, here = self.model, self.here
        free = np.tile(model.regular, len(here.shares))
        scale = free / np.repeat(np.sqrt(model.expected(self.mixture) + model.prior.rows), model.size)
        matrix = model.information(here) * scale * scale[:, None] + np.diag(~free)
        if (factor := Cholesky(matrix)).least_pivot > 1000 * FLAT:
            return scale[:, None] * inverse_root(factor.upper), np.zeros((len(scale), 0))
        bends, axes = np.linalg.eigh(matrix)
        is_bent = bends > FLAT
        return scale[:, None] * axes[:, is_bent] / np.sqrt(bends[is_bent]), axes[:, ~is_bent]

    @np.errstate(all="ignore")
    def covariance(self) -> Covariance:
        """From the observed information, by Louis's formula."""
        if (size := len(self.values)) > MAX_DENSE_PARAMETERS:
            note = (
                f"A mixture has standard errors for up to {MAX_DENSE_PARAMETERS:,} parameters, and this has {size:,}."
            )
            return Covariance(np.full(size, np.nan), None, note)
        (local, level), slopes = self._local_root, self.model.jacobian(self.mixture)
        lower, upper = self.layout.ranges(count := len(self.mixture.parts))
        is_fixed = (np.arange(size) == 0) & (count == 1)
        is_open = np.linalg.norm(slopes(level), axis=1) > 1e-3 * np.abs(slopes(np.ones((size, 1)))[:, 0]) + is_fixed
        on_limit = ((self.values == lower) | (self.values == upper)) & ~is_fixed
        root = slopes(local) * ~is_fixed[:, None]
        undefined = self._undefined | is_open | on_limit | ~(root.any(axis=1) | is_fixed)
        note = "A standard error is NaN where the data do not settle the parameter, or it lies at an end of its range."
        found = Covariance.of(Root(np.where(undefined[:, None], 0, root)), undefined)
        return Covariance(found.se, found.root, note * bool(undefined.any()))

    @cached_property
    def _own_rows(self) -> Array:
        """For each parameter, the rows of its component; none for a weight or a count, which has no spread to learn."""
        rows = np.tile(np.maximum(self.model.counts(self.here), 2)[:, None], self.model.size)
        rows[:, 0] = np.inf
        return rows.ravel() if self.model.has_spread and self.model.size > 2 else np.full(rows.size, np.inf)

    @cached_property
    def needs_profiles(self) -> bool:
        """Whether the log-likelihood is far from a parabola: the components overlap, and have few rows for that."""
        if self.model.has_corners or len(self.values) > MAX_DENSE_PARAMETERS:
            return False
        variances = np.square(self._local_root[0]).sum(axis=1).reshape(self.here.gradient.shape)
        if self.layout.law.name == "normal":  # for components that lie apart, Student's limits serve
            variances -= 1 / (self.model.counts(self.here)[:, None] * self.model.metric)
        return bool(variances.max() > _SLIGHT_VARIANCE or self._local_root[1].size or np.isinf(self.values).any())

    @property
    def affords_profiles(self) -> bool:
        size = len(self.values)
        return size * (len(self.model.rows) * size * (size + 60) + _CALL_WORK) < _MOST_PROFILE_WORK

    @np.errstate(all="ignore")
    def limits(self, covariance: Covariance, critical: float) -> Array:
        """Each component's allow for its own few rows, as Student's t does."""
        rows, se = self._own_rows, covariance.se
        is_few, student = np.isfinite(rows), -stdtrit(rows - 1, ndtr(-critical))
        if self.needs_profiles and self.affords_profiles:
            # The likelihood root at which a normal mean has Student's limits.
            criticals = np.where(is_few, np.sqrt(rows * np.log1p(student**2 / (rows - 1))), critical)
            return self._walked(covariance, criticals, np.arange(len(se)))
        reach = np.outer([-1, 1], np.where(is_few, student * np.sqrt(rows / (rows - 1)), critical))
        is_sd = np.tile([name == "sd" for name, *_ in self.layout.own], len(self.mixture.parts))
        squares = chdtri(rows[is_sd] - 1, ndtr([[-critical], [critical]]))
        reach[:, is_sd] = np.log(rows[is_sd] / squares) * np.sqrt(rows[is_sd] / 2)
        scale = Unbounded.around(self.values, np.zeros(len(se)), self.layout.ranges(len(self.mixture.parts)))
        return np.where(se[:, None] == 0, self.values[:, None], scale.value(reach * se).T)

    def profile_limits(self, values: Array, se: Array, critical: float) -> Array:
        if self.model.has_corners:
            raise InputError(f"A mixture of {self.layout.law.name} laws has corners, and no profile. Use interval().")
        covariance = self.covariance()
        places = np.flatnonzero(~np.isnan(se) | np.isnan(covariance.se))
        return self._walked(covariance, np.full(len(se), critical), places)

    @np.errstate(all="ignore")
    def _walked(self, covariance: Covariance, criticals: Array, places: IntArray) -> Array:
        limits = np.outer(np.where(covariance.se == 0, self.values, np.nan), [1, 1])
        if covariance.root is None:
            return limits
        for place in places[~self._undefined[places] & (covariance.se[places] != 0)].tolist():
            domain = self.layout.own[place % self.model.size][2]
            profile = MixtureProfile(self.model, self.here, covariance.root.core, place, domain)
            limits[place] = profile.limits(criticals[place])
        return limits
