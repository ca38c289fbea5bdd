"""What is minimised: the rows, the coefficients, the likelihood and the posterior."""
