"""What every result can do: intervals, evidence, comparison, saving."""
