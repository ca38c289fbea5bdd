"""Smooth terms: how they are written, their knots and splines, and their columns."""
