"""The marginal likelihood of the data, by Laplace's method (Tierney and Kadane 1986)."""

import numpy as np

from maxpost.arrays import Array
from maxpost.priors.penalty import Penalty


def log_evidence(loglik: float, penalty: Penalty, mode: Array, size: int, log_determinant: float) -> float:
    """From the log-determinant of the curvature at the `mode`, in `size` free directions. NaN if that is singular."""
    volume = (size * np.log(2 * np.pi) - log_determinant) / 2
    return float(loglik + penalty.log_density(mode) + volume) if np.isfinite(volume) else np.nan
