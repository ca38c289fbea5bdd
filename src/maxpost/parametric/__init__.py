"""The engine for a few named parameters: likelihood and prior, search, verification, and limits."""
