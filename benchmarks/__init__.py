"""maxpost beside its fastest peers, at equal accuracy. Run `python -m benchmarks --help`."""
