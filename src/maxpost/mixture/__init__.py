"""Finite mixtures: of any law in one dimension, and of normal laws in many."""

from maxpost.mixture.fitting import fit_mixture

__all__ = ["fit_mixture"]
