"""Measurements, any likelihood, and discrete hypotheses."""

from maxpost.fusion.estimates import Fusion, Maximum
from maxpost.fusion.fusing import fuse
from maxpost.fusion.hypotheses import Belief, bayes
from maxpost.fusion.maximizing import maximize

__all__ = ["Belief", "Fusion", "Maximum", "bayes", "fuse", "maximize"]
