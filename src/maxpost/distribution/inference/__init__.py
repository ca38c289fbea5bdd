"""Limits, bands and pictures of a fitted law."""
