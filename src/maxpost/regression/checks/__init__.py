"""Whether the optimum is unique and finite: collinearity and separation."""
