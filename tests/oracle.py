"""Regression objectives written from the textbook, with SciPy's densities and optimisers, to check maxpost by."""

import numpy as np
from scipy import optimize, special, stats

MEANS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": lambda eta: 1 / eta,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
MODELS = [
    ("gaussian", "identity"),
    ("gaussian", "log"),
    ("gaussian", "inverse"),
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("binomial", "cloglog"),
    ("softmax", "log"),
    ("poisson", "log"),
    ("poisson", "identity"),
    ("gamma", "log"),
    ("gamma", "inverse"),
    ("gamma", "identity"),
    ("negative_binomial", "log"),
    ("tweedie", "log"),
]
POWER = 1.4


def settings(family, link):
    return {"family": family, "link": link} | ({"power": POWER} if family == "tweedie" else {})


def draw(rng, family, link, n, p, strength=0.6):
    """Correlated columns, and a response from that model."""
    X = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    slopes = strength * rng.normal(size=(p, 3)) / np.sqrt(max(p, 1))
    if family == "softmax":
        return X, np.argmax(X @ slopes + rng.gumbel(size=(n, 3)), axis=1)
    eta = X @ slopes[:, 0]
    if link == "identity" and family != "gaussian":
        eta = 12 + 3 * np.tanh(eta)
    mean = MEANS[link]({"inverse": 0.3 + 0.1 * np.tanh(eta), "log": 1 + eta}.get(link, eta))
    responses = {
        "gaussian": lambda: mean + 0.5 * rng.normal(size=n),
        "binomial": lambda: rng.random(n) < mean,
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(4, mean / 4),
        "negative_binomial": lambda: rng.poisson(rng.gamma(1.5, mean / 1.5)),
        "tweedie": lambda: rng.gamma(1.5 * rng.poisson(mean**0.6), mean**0.4 / 1.5),
    }
    return X, responses[family]().astype(float)


def losses(family, link, y, eta, dispersion=1.0, theta=None):
    """Each row's negative log-likelihood, less terms without the predictor. Softmax has a column a class."""
    if family == "softmax":
        return -special.log_softmax(eta, axis=1)[np.arange(len(y)), y]
    mean = MEANS[link](eta)
    if family == "negative_binomial" and np.isfinite(theta):
        return (y + theta) * np.log1p(mean / theta) - special.xlogy(y, mean)
    if family == "binomial":
        return -special.xlogy(y, mean) - special.xlog1py(1 - y, -mean)
    if family in ("poisson", "negative_binomial"):
        return np.where(mean > 0, mean - special.xlogy(y, mean), np.nan)
    if family == "tweedie":
        return (mean ** (2 - POWER) / (2 - POWER) + y * mean ** (1 - POWER) / (POWER - 1)) / dispersion
    if family == "gamma":
        return -stats.gamma.logpdf(y, 1 / dispersion, scale=mean * dispersion)
    return (y - mean) ** 2 / (2 * dispersion)


def gain_left(smooth, x, rate=0.0, scale=1.0):
    """How much of `smooth(x) + Σ rate·|x|` L-BFGS-B still gains from x, over its positive and negative parts."""
    size, rate = len(x), np.broadcast_to(rate, x.shape)

    def objective(parts):
        with np.errstate(all="ignore"):
            value = smooth(scale * (parts[:size] - parts[size:])) + (rate * scale) @ (parts[:size] + parts[size:])
        return value if np.isfinite(value) else 1e30

    start = np.r_[np.maximum(x / scale, 0), np.maximum(-x / scale, 0)]
    options = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 40}
    found = optimize.minimize(objective, start, jac="3-point", bounds=[(0, None)] * len(start), options=options)
    assert objective(start) < 1e30
    return objective(start) - found.fun


def is_separated(family, design, y):
    """Albert and Anderson's linear programme, on all the rows at once."""
    if family == "softmax":
        classes = np.eye(y.max() + 1)[:, 1:]
        rising = np.vstack([np.kron(classes[own] - classes, row) for row, own in zip(design, y, strict=True)])
        level = np.zeros((0, rising.shape[1]))
    elif family == "binomial":
        rising, level = design * (2 * y[:, None] - 1), design[:0]
    else:
        rising, level = -design[y == 0], design[y > 0]
    found = optimize.linprog(-rising.sum(axis=0), -rising, np.zeros(len(rising)), level, np.zeros(len(level)), (-1, 1))
    return -found.fun > 1e-6


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])
