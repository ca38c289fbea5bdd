"""Mixtures by SciPy's densities and plain EM, which share no code with maxpost."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import maxpost as mp

PAIRS = {
    "normal": (mp.Normal(0, 1), mp.Normal(4, 0.7)),
    "lognormal": (mp.LogNormal(0, 0.4), mp.LogNormal(1.6, 0.3)),
    "logistic": (mp.Logistic(0, 1), mp.Logistic(7, 0.6)),
    "gumbel": (mp.Gumbel(0, 1), mp.Gumbel(7, 1.5)),
    "laplace": (mp.Laplace(0, 1), mp.Laplace(5, 0.7)),
    "student_t": (mp.StudentT(3, 0, 1), mp.StudentT(2, 9, 1)),
    "weibull": (mp.Weibull(0.9, 1), mp.Weibull(5, 10)),
    "loglogistic": (mp.LogLogistic(4, 1), mp.LogLogistic(6, 5)),
    "exponential": (mp.Exponential(1), mp.Exponential(0.05)),
    "gamma": (mp.Gamma(2, 2), mp.Gamma(20, 3)),
    "beta": (mp.Beta(2, 12), mp.Beta(9, 4)),
    "poisson": (mp.Poisson(1), mp.Poisson(7)),
    "negative_binomial": (mp.NegativeBinomial(2, 2), mp.NegativeBinomial(20, 30)),
}


def drawn(laws, sizes, seed=0):
    generator = np.random.default_rng(seed)
    return np.concatenate([law.sample(size, generator) for law, size in zip(laws, sizes, strict=True)]).astype(float)


def clusters(rows, columns, count, apart, seed=0):
    """Rows of correlated normal components, and which each came from."""
    generator = np.random.default_rng(seed)
    labels, means = generator.integers(count, size=rows), apart * generator.normal(size=(count, columns))
    roots = np.eye(columns) + generator.normal(size=(count, columns, columns)) / 2 / columns**0.5
    return means[labels] + np.einsum("nij,nj->ni", roots[labels], generator.normal(size=(rows, columns))), labels


def joint(x, weights, laws):
    frozen = [law.to_scipy() for law in laws]
    return np.column_stack([(each.logpmf if hasattr(each, "pmf") else each.logpdf)(x) for each in frozen]) + np.log(
        weights
    )


def loglik(x, weights, laws):
    return logsumexp(joint(x, weights, laws), axis=1).sum()


def loglik_of_pair(x, kind, free):
    """`free` is the parameters in their order, without the second weight."""
    size = len(free) // 2
    return loglik(x, [free[0], 1 - free[0]], [kind(*free[1 : 1 + size]), kind(*free[1 + size :])])


def em(x, shares, steps):
    """The log-likelihood that EM reaches from these shares of the rows."""
    for _ in range(steps):
        logs = [
            stats.multivariate_normal(np.average(x, 0, own), np.cov(x.T, aweights=own, ddof=0)).logpdf(x)
            + np.log(own.mean())
            for own in shares.T
        ]
        logpdf = logsumexp(logs, axis=0)
        shares = np.exp(logs - logpdf).T
    return logpdf.sum()
