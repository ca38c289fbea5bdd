"""The estimate that a user gets: its assembly, predictions, summary, pictures and saved form."""
