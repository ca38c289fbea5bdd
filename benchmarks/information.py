"""The information measures beside SciPy, scikit-learn and pandas.

`python -m benchmarks.information` prints the bias of each entropy estimator and the coverage of the interval.
"""

import math
from collections import Counter

import numpy as np

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload

TRIALS = 1000
# About three standard errors of an estimate from 1e5 rows, in nats.
SAMPLING_ERROR = 0.01


def contest(ours, peers, exact, inputs=(), allowed=1e-9):
    """`exact` is computed here in extended precision, by code that belongs to neither side."""
    return Contest(
        ours,
        [Peer(name, run, blas_threads=(None,)) for name, run in peers.items()],
        objective=lambda answer: float(np.max(np.abs(answer - exact))),
        optimum=0,
        allowed=allowed,
        data_bytes=sum(array.nbytes for array in inputs) or None,
    )


def distributions(shape, seed=0, dtype=float):
    weights = np.random.default_rng(seed).exponential(size=shape)
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(dtype)


def exact_sum(terms):
    return terms.sum(axis=-1, dtype=np.longdouble).astype(float)


def exact_entropy(weights):
    p = weights / exact_sum(weights)[..., None]
    return -exact_sum(p * np.log(p))


def entropy_contest(p, allowed=1e-9):
    from scipy import stats

    peers = {"SciPy": lambda: stats.entropy(p, axis=-1)}
    return contest(lambda: mp.entropy(p), peers, exact_entropy(p.astype(float)), [p] * (p.size > 10), allowed)


def kl_contest(size):
    from scipy import stats

    p, q = distributions(size), distributions(size, 1)
    exact = exact_sum(p * np.log(p / q))
    return contest(lambda: mp.kl(p, q), {"SciPy": lambda: stats.entropy(p, q)}, exact, [p, q] * (size > 10))


@workload("entropy", "entropy, 1e7 values", target=4)
def entropy():
    return entropy_contest(distributions(10**7))


@workload("kl", "KL, 1e7 values", target=6)
def kl():
    return kl_contest(10**7)


@workload("log_loss", "`log_loss`, 1e6 × 10", target=8)
def log_loss():
    from sklearn import metrics

    p, y = distributions((10**6, 10)), np.random.default_rng(1).integers(0, 10, 10**6)
    exact = -exact_sum(np.log(p[np.arange(len(y)), y])) / len(y)
    return contest(lambda: mp.log_loss(y, p), {"scikit-learn": lambda: metrics.log_loss(y, p)}, exact, [y, p])


@workload("mutual_information", "mutual information, 5e6 pairs", target=20)
def mutual_information():
    from sklearn import metrics

    generator = np.random.default_rng(0)
    x = generator.integers(0, 50, 5 * 10**6)
    y = (x + generator.geometric(0.1, len(x))) % 50
    parts = [exact_entropy(np.unique(keys, return_counts=True)[1]) for keys in (x, y, 50 * x + y)]
    peers = {"scikit-learn": lambda: metrics.mutual_info_score(x, y)}
    return contest(lambda: mp.mutual_information(x, y), peers, parts[0] + parts[1] - parts[2], [x, y])


@workload("measurement_and_label", "mutual information, 1e5 measurements and labels", target=5)
def measurement_and_label():
    from scipy import integrate, stats
    from sklearn.feature_selection import mutual_info_classif

    generator = np.random.default_rng(0)
    y = generator.integers(0, 2, 10**5)
    x, grid = generator.normal(2 * y), np.linspace(-10, 12, 2001)
    density = (stats.norm.pdf(grid) + stats.norm.pdf(grid, 2)) / 2
    exact = -integrate.simpson(density * np.log(density), x=grid) - stats.norm.entropy()
    peers = {"scikit-learn": lambda: mutual_info_classif(x[:, None], y, random_state=0)}
    return contest(lambda: mp.mutual_information(x, y), peers, exact, allowed=SAMPLING_ERROR)


@workload("two_measurements", "mutual information, 1e5 pairs of measurements", target=2)
def two_measurements():
    from sklearn.feature_selection import mutual_info_regression

    x, y = np.random.default_rng(0).normal(size=(2, 10**5)).cumsum(axis=0)
    peers = {"scikit-learn": lambda: mutual_info_regression(x[:, None], y, random_state=0)}
    return contest(lambda: mp.mutual_information(x, y), peers, np.log(2) / 2, allowed=SAMPLING_ERROR)


@workload("entropy_small", "entropy, 10 values", target=1)
def entropy_small():
    return entropy_contest(distributions(10))


@workload("kl_small", "KL, 10 values", target=1)
def kl_small():
    return kl_contest(10)


@workload("entropy_rows", "entropy, 1e6 distributions of 10", target=1)
def entropy_rows():
    return entropy_contest(distributions((10**6, 10)))


@workload("entropy_float32", "entropy, 1e7 values in float32", target=1)
def entropy_float32():
    return entropy_contest(distributions(10**7, dtype="float32"), allowed=1e-5)


@workload("entropy_logits", "entropy of logits, 200 × 50,000", target=1)
def entropy_logits():
    from scipy import special, stats

    z = 3 * np.random.default_rng(0).normal(size=(200, 50_000))
    peers = {"SciPy": lambda: stats.entropy(special.softmax(z, axis=1), axis=1)}
    return contest(lambda: mp.entropy(mp.Logits(z)), peers, exact_entropy(np.exp(z)), [z])


@workload("entropy_text", "entropy of 1e6 words in pandas", target=1)
def entropy_text():
    import pandas as pd
    from scipy import stats

    listing = [f"word{k}" for k in np.random.default_rng(0).zipf(1.2, 10**6) % 5000]
    words, exact = pd.Series(listing), exact_entropy(np.array(list(Counter(listing).values())))
    peers = {"pandas and SciPy": lambda: stats.entropy(words.value_counts())}
    return contest(lambda: mp.entropy(mp.Samples(words)), peers, exact)


def print_simulation():
    """Mean error of each estimator, then the coverage and mean width of the 95% interval, all in nats."""
    methods = ("plugin", "miller_madow", "chao_shen", "shrinkage", "dirichlet", "nsb")
    shapes = {
        "uniform, 100 outcomes": np.ones(100),
        "random, 100 outcomes": distributions(100),
        "geometric, 100 outcomes": 0.7 ** np.arange(100),
        "Zipf, 100 outcomes": 1 / np.arange(1, 101),
        "Zipf, 10,000 outcomes": 1 / np.arange(1, 10_001),
    }
    columns = ("distribution", "entropy", "n", *(f"`{method}`" for method in methods), "covered", "width")
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name, weights in shapes.items():
        truth = exact_entropy(weights)
        for size in (30, 100, 1000):
            counts = np.random.default_rng(size).multinomial(size, weights / math.fsum(weights), TRIALS)
            biases = [mp.entropy(mp.Counts(counts), method=method).mean() - truth for method in methods]
            lower, upper = mp.entropy_interval(counts)
            covered = np.mean((lower <= truth) & (truth <= upper + 1e-12))  # the upper end can be log 100 itself
            cells = [name, f"{truth:.2f}", f"{size:,}", *(f"{round(bias, 2) + 0:+.2f}" for bias in biases)]
            print(f"| {' | '.join(cells)} | {covered:.0%} | {np.mean(upper - lower):.2f} |", flush=True)


if __name__ == "__main__":
    print_simulation()
