"""A regression's posterior, over its coefficients, its levels, its noise and its learned scales."""
