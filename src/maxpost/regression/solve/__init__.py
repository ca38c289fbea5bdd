"""From a posterior to its certified optimum."""
