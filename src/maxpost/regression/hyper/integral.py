"""What a result asks of a likelihood that has the groups' levels integrated out, at its maximum."""

from typing import Protocol

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.families.base import LinearPredictor
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.penalty import Penalty
from maxpost.solvers.roots import Root


class Integral(Protocol):
    """Its *parameters* are the coordinates of all but the levels; then the constants that the fit's family holds, such
    as the logarithm of theta; and lastly the relative changes of the groups' covariances. Any answer may read the rows.
    """

    @property
    def terms(self) -> list[GroupCovariance]: ...

    @property
    def is_level(self) -> BoolArray:
        """Among the fit's coordinates."""

    @property
    def constants(self) -> list[tuple[int, LinearPredictor, float]]:
        """Those constants, and one that may be infinite, each with its place among the parameters and its value."""

    @property
    def is_singular(self) -> bool: ...

    @property
    def parameter_root(self) -> Array:
        """Of the inverse Hessian."""

    @property
    def prior_curvature(self) -> Array:
        """The part of the Hessian that the coefficients' prior has."""

    def root(self, parameter_root: Array) -> Root:
        """Of the covariance of the fit's coordinates. Each level has its own doubt, and follows the parameters."""

    def errors(self, rows: Array) -> Array:
        """Of these combinations of the fit's coordinates, which have no levels in them."""

    def cluster_scores(self, owners: list[IntArray], count: int) -> Array:
        """The gradient's part in each of `count` clusters. `owners` has, by term, the cluster of each level."""

    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        """As in `Refittable`, with the groups' scales at their best. The penalty's word on the levels is left out."""
