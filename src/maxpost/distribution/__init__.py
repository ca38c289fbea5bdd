"""Fitting a law to a sample, which may be weighted, censored and truncated."""

from maxpost.distribution.data.sample import Censored
from maxpost.distribution.estimate import DistributionEstimate, fit_distribution
from maxpost.distribution.ranking import rank_distributions

__all__ = ["Censored", "DistributionEstimate", "fit_distribution", "rank_distributions"]
