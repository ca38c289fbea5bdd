"""The sample: checked, grouped by kind of censoring, and summed."""
