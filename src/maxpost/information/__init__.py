"""Information measures: entropy, divergences, dependence, log loss and maximum entropy."""

from maxpost.information.calibration import Calibration, calibrate
from maxpost.information.dependence import conditional_entropy, mutual_information
from maxpost.information.features import feature_information
from maxpost.information.kinds import Counts, Logits, Samples
from maxpost.information.maximum_entropy import MaxEntropy, max_entropy
from maxpost.information.measures import cross_entropy, entropy, entropy_interval, js, kl, surprisal
from maxpost.information.scoring import log_loss

__all__ = [
    "Calibration",
    "Counts",
    "Logits",
    "MaxEntropy",
    "Samples",
    "calibrate",
    "conditional_entropy",
    "cross_entropy",
    "entropy",
    "entropy_interval",
    "feature_information",
    "js",
    "kl",
    "log_loss",
    "max_entropy",
    "mutual_information",
    "surprisal",
]
