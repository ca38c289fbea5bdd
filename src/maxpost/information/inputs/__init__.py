"""A user's arguments, as distributions to read in tiles or as tallies of observations."""
