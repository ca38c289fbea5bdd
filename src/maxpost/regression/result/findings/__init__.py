"""What a regression found, in the response's units and the levels' names, for its report and for `plot("x")`."""
