"""The likelihoods: readings with their noise, and the user's own function."""
