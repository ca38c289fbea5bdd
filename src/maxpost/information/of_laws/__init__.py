"""Measures of a law, beside another law or beside outcomes."""
