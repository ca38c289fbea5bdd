"""Dense, sparse and categorical columns behind three products, in row blocks."""
