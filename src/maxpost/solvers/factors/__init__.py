"""Ways to hold a curvature, each with a `Factor` that inverts it: dense, blocked, or by conjugate gradients."""

from maxpost.solvers.factors.blocked import BlockedCurvature
from maxpost.solvers.factors.dense import DenseCurvature, DenseFactor, RootCurvature, ShiftInvariantCurvature
from maxpost.solvers.factors.interface import Curvature, Factor
from maxpost.solvers.factors.iterative import Outline, ProductCurvature
from maxpost.solvers.factors.rows import row_covariances

__all__ = [
    "BlockedCurvature",
    "Curvature",
    "DenseCurvature",
    "DenseFactor",
    "Factor",
    "Outline",
    "ProductCurvature",
    "RootCurvature",
    "ShiftInvariantCurvature",
    "row_covariances",
]
