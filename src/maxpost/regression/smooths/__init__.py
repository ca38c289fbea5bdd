"""What a fit asks of its smooths: whether a basis binds, and whether a curve is there at all."""
