"""Minimise an objective, measured in nats. Nothing here knows of families, files or names."""
