"""Censored regression from SciPy's laws and a linear programme. It shares no code with maxpost."""

import numpy as np
from scipy import optimize, stats

LAWS = {"weibull": stats.gumbel_l, "lognormal": stats.norm, "loglogistic": stats.logistic, "gaussian": stats.norm}


@np.errstate(all="ignore")
def on_scale(family, values):
    return np.asarray(values, float) if family == "gaussian" else np.log(np.maximum(values, 0))


@np.errstate(all="ignore")
def log_likelihoods(family, eta, sigma, lower, upper, entry=-np.inf):
    """Of each row. Open ends are infinite."""
    law = LAWS[family]
    low, high, start = ((on_scale(family, each) - eta) / sigma for each in (lower, upper, entry))
    low = np.maximum(low, start)
    above, below = law.logsf([low, high]), law.logcdf([high, low])
    nearer = np.where(low + high > 0, above, below)
    exact = law.logpdf(low) - np.log(sigma) - (0 if family == "gaussian" else np.log(lower))
    return np.where(lower == upper, exact, nearer[0] + np.log1p(-np.exp(nearer[1] - nearer[0]))) - law.logsf(start)


def recedes(family, X, lower, upper):
    """Whether some move of (coefficients, 1) / sigma, with 1 / sigma not falling, harms no row."""
    low, high = on_scale(family, lower), on_scale(family, upper)
    rows = np.vstack(
        [np.c_[-X, low][np.isfinite(low)], np.c_[X, -high][np.isfinite(high)], -np.eye(X.shape[1] + 1)[-1]]
    )
    if np.linalg.matrix_rank(rows[:-1]) < rows.shape[1] and np.linalg.matrix_rank(X) == X.shape[1]:
        return True
    return optimize.linprog(rows.sum(axis=0), rows, np.zeros(len(rows)), bounds=(-1, 1)).fun < -1e-7
