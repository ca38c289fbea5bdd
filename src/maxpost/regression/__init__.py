"""Regression and classification: rows and a family become an objective, and its optimum an `Estimate`."""
