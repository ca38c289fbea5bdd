"""From a kernel and a prior to a verified optimum, or the reason why there is none."""
