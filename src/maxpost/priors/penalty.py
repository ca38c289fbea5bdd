"""The negative log-prior of a vector of parameters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy import linalg

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import InputError
from maxpost.laws import Laplace, Law, Normal
from maxpost.priors.assignment import Assignment
from maxpost.priors.forms import ElasticNet, JointNormal
from maxpost.priors.scores import ElasticNetTails, NormalScores
from maxpost.solvers.addition import RootTie, Tie

_LOG_TWO_PI = float(np.log(2 * np.pi))


class Density(Protocol):
    """What a penalty needs of a smooth law."""

    def logpdf(self, x: Array) -> Array: ...
    def logpdf_derivatives(self, x: Array) -> tuple[Array, Array]: ...


@dataclass(frozen=True, eq=False)
class Penalty:
    """The sum of four kinds of term. The arrays have an entry for each parameter, 0 where a term is absent.

    - independent normal: `precision · (x − centre)² / 2`
    - kinks: `rate · |x − centre|`
    - `densities`: `−logpdf(x[places])`
    - `joints`, each (places, mean, whitener): `|whitener @ (x[places] − mean)|² / 2`
    """

    centre: Array
    precision: Array
    rate: Array
    densities: tuple[tuple[IntArray, Density], ...] = ()
    joints: tuple[tuple[IntArray, Array, Array], ...] = ()

    @classmethod
    def flat(cls, size: int) -> Self:
        return cls(np.zeros(size), np.zeros(size), np.zeros(size))

    @classmethod
    def of(cls, assignments: Iterable[Assignment], size: int) -> Self:
        """The penalty of stated priors. Automatic scales and Jeffreys' prior need a regression's design."""
        flat, densities, joints = cls.flat(size), [], []
        for _, places, prior in assignments:
            if isinstance(prior, Normal):
                flat.centre[places], flat.precision[places] = prior.mean, _precision(prior.sd)
            elif isinstance(prior, Laplace):
                flat.centre[places], flat.rate[places] = prior.loc, 1 / prior.scale
            elif isinstance(prior, ElasticNet):
                flat.rate[places], flat.precision[places] = prior.l1, prior.l2
            elif isinstance(prior, JointNormal):
                joints.append((places, prior.mean, _whitener(prior)))
            elif isinstance(prior, Law) and not prior.discrete:
                densities.append((places, prior))
            elif isinstance(prior, Law):
                raise InputError(f"{prior!r} is a law of counts. A prior must be continuous, like mp.Normal.")
            else:
                raise InputError(
                    "The priors 'auto' and 'jeffreys' belong to mp.fit. State a law here, like mp.Normal(0, 1)."
                )
        return cls(flat.centre, flat.precision, flat.rate, tuple(densities), tuple(joints))

    @cached_property
    def covered(self) -> BoolArray:
        """Which parameters have a proper prior."""
        covered = (self.precision > 0) | (self.rate > 0)
        for places in [term[0] for term in self.densities] + [term[0] for term in self.joints]:
            covered[places] = True
        return covered

    @cached_property
    def is_flat(self) -> bool:
        return not self.covered.any()

    @cached_property
    def has_kinks(self) -> bool:
        return bool(self.rate.any())

    @cached_property
    def root(self) -> Array | None:
        """R, where RᵀR is the curvature of the joint terms."""
        if not self.joints:
            return None
        pieces = [np.zeros((len(whitener), len(self.centre))) for *_, whitener in self.joints]
        for piece, (places, _, whitener) in zip(pieces, self.joints, strict=True):
            piece[:, places] = whitener
        return np.vstack(pieces)

    @cached_property
    def ties(self) -> tuple[Tie, ...]:
        return tuple(RootTie.of(places, whitener) for places, _, whitener in self.joints)

    def smooth(self, x: Array) -> tuple[float, Array, Array]:
        """Value, gradient and diagonal curvature, leaving out the kinks, and the curvature in `root`."""
        distance = x - self.centre
        gradient = self.precision * distance
        value = float(gradient @ distance) / 2
        diagonal = self.precision.copy() if self.densities else self.precision
        for places, density in self.densities:
            slope, curvature = density.logpdf_derivatives(x[places])
            value -= float(density.logpdf(x[places]).sum())
            gradient[places] -= slope
            diagonal[places] -= curvature
        for places, mean, whitener in self.joints:
            whitened = whitener @ (x[places] - mean)
            value += float(whitened @ whitened) / 2
            gradient[places] += whitened @ whitener
        return value, gradient, diagonal

    def kinks(self, x: Array) -> float:
        return float(self.rate @ np.abs(x - self.centre))

    def value(self, x: Array) -> float:
        return self.smooth(x)[0] + self.kinks(x)

    def hessian(self, x: Array) -> Array:
        """The whole curvature, as a dense matrix."""
        diagonal = np.diag(self.smooth(x)[2])
        return diagonal if self.root is None else diagonal + self.root.T @ self.root

    def log_density(self, x: Array) -> float:
        """The normalised log-prior, in which a flat prior counts as 1. NaN if there are kinks."""
        if self.has_kinks:
            return np.nan
        precisions = self.precision[self.precision > 0]
        constant = (np.log(precisions) - _LOG_TWO_PI).sum() / 2
        for places, _, whitener in self.joints:
            constant += np.linalg.slogdet(whitener)[1] - len(places) * _LOG_TWO_PI / 2
        return float(constant) - self.value(x)

    def anchored(self, place: int, mean: float, sd: float) -> Self:
        """This penalty plus a spring that pulls one parameter to `mean`."""
        spring = np.array([place]), np.array([mean]), np.array([[1 / sd]])
        return replace(self, joints=(*self.joints, spring))

    def as_normal_scores(self) -> Self:
        """Half the squared normal score Φ⁻¹(F(x)) of each parameter. For a normal prior, the same penalty."""
        if not self.densities and not self.has_kinks:
            return self
        scored: list[tuple[IntArray, Density]] = [
            (places, NormalScores(law)) for places, law in self.densities if isinstance(law, Law)
        ]
        if len(kinked := np.flatnonzero(self.rate)):
            tails = ElasticNetTails(self.centre[kinked], self.rate[kinked], self.precision[kinked])
            scored.append((kinked, NormalScores(tails)))
        precision = np.where(self.rate > 0, 0, self.precision)
        return replace(self, precision=precision, rate=np.zeros_like(self.rate), densities=tuple(scored))

    def laws(self) -> Sequence[tuple[IntArray, Law]]:
        """The laws among `densities`, with their places: a law's support bounds its parameters."""
        return [(places, law) for places, law in self.densities if isinstance(law, Law)]


def _precision(sd: float) -> float:
    if not 1e-150 < sd < 1e150:
        raise InputError(f"A normal prior's sd must lie between 1e-150 and 1e150; got {sd!r}.")
    return sd**-2


def _whitener(joint: JointNormal) -> Array:
    sizes = np.linalg.norm(joint.root, axis=1)
    if joint.root.shape[1] == len(sizes) and sizes.all():
        factors, pivots, singular = linalg.lapack.dgetrf(joint.root / sizes[:, None])
        if not singular:
            whitener: Array = linalg.lapack.dgetri(factors, pivots)[0] / sizes
            return whitener
    raise InputError(
        "The earlier estimate has no uncertainty in some direction, so it cannot be a prior. "
        "If it was an exact fit, state its noise and fit it again."
    )
