"""Estimates from measurements, by their nearest neighbours."""
