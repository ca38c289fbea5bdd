"""The posterior itself, by Pareto-smoothed adaptive importance sampling. Each kind of estimate gives a `Target`."""
