"""Likelihoods that compare rows within sets, and so are no sums over rows: Cox's, and conditional logistic."""
