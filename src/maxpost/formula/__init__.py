"""Formulas: from their text to terms, and from the terms and a table to the rows of a model."""
