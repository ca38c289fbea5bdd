"""Each law's log-likelihood, with its derivatives in working coordinates."""
