"""The hyperparameters: the dispersion, and the scales of automatic priors."""
