"""Measurements, any likelihood, and discrete hypotheses."""

from maxpost.fusion.fusing import Fusion, fuse
from maxpost.fusion.hypotheses import Belief, bayes
from maxpost.fusion.maximizing import Maximum, maximize

__all__ = ["Belief", "Fusion", "Maximum", "bayes", "fuse", "maximize"]
