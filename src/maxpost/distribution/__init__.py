"""Fitting a law to a sample, which may be weighted, censored and truncated."""

from maxpost.distribution.fitting import fit_distribution
from maxpost.distribution.ranking import rank_distributions
from maxpost.distribution.result import DistributionEstimate
from maxpost.distribution.sample import Censored

__all__ = ["Censored", "DistributionEstimate", "fit_distribution", "rank_distributions"]
