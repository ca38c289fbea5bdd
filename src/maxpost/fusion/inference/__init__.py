"""Limits, and the tests of the readings and of the prior."""
