"""Estimates and intervals from the counts of outcomes."""
