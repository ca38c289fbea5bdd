"""A fit on the scale of its response: average marginal effects, means by level, and their contrasts."""
