"""The information measures beside SciPy, scikit-learn and pandas.

`python -m benchmarks.information` prints the bias of each entropy estimator and the coverage of the interval.
"""

import math
from collections import Counter
from functools import partial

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


def shifted_normals(shift):
    """The information between a fair coin and a standard normal that it moves."""
    from scipy import integrate, stats

    grid = np.linspace(-10, 10 + shift, 2001)
    density = (stats.norm.pdf(grid) + stats.norm.pdf(grid, shift)) / 2
    return -integrate.simpson(density * np.log(density), x=grid) - stats.norm.entropy()


@workload("measurement_and_label", "mutual information, 1e5 measurements and labels", target=5)
def measurement_and_label():
    from sklearn.feature_selection import mutual_info_classif

    generator = np.random.default_rng(0)
    y = generator.integers(0, 2, 10**5)
    x, exact = generator.normal(2 * y), shifted_normals(2)
    peers = {"scikit-learn": lambda: mutual_info_classif(x[:, None], y, random_state=0)}
    return contest(lambda: mp.mutual_information(x, y), peers, exact, allowed=SAMPLING_ERROR)


@workload("two_measurements", "mutual information, 1e5 pairs of measurements", target=2)
def two_measurements():
    from sklearn.feature_selection import mutual_info_regression

    x, y = np.random.default_rng(0).normal(size=(2, 10**5)).cumsum(axis=0)
    peers = {"scikit-learn": lambda: mutual_info_regression(x[:, None], y, random_state=0)}
    return contest(lambda: mp.mutual_information(x, y), peers, np.log(2) / 2, allowed=SAMPLING_ERROR)


def features_contest(rows, columns, allowed):
    """A fair coin moves each normal column, most of them a little. The gap is the worst column's error."""
    from sklearn.feature_selection import mutual_info_classif

    generator, shifts = np.random.default_rng(0), 2.0 / np.arange(1, columns + 1)
    y = generator.integers(0, 2, rows)
    X, exact = generator.normal(shifts * y[:, None]), np.array([shifted_normals(shift) for shift in shifts])
    peers = {"scikit-learn": lambda: mutual_info_classif(X, y, random_state=0, n_jobs=-1)}
    return contest(lambda: mp.feature_information(X, y), peers, exact, [X, y], allowed)


@workload("features", "`feature_information`, 1e5 × 50", target=5)
def features():
    return features_contest(10**5, 50, SAMPLING_ERROR)


@workload("features_small", "`feature_information`, 500 × 30", target=5)
def features_small():
    return features_contest(500, 30, SAMPLING_ERROR * np.sqrt(10**5 / 500))


@workload("features_sparse", "`feature_information`, 20,000 × 2,000 sparse counts", target=5)
def features_sparse():
    from scipy import sparse
    from sklearn.feature_selection import mutual_info_classif

    generator = np.random.default_rng(0)
    X = sparse.random_array((20_000, 2000), density=0.01, format="csr", rng=generator)
    X.data, y = np.ceil(3 * X.data), generator.integers(0, 20, 20_000)
    peers = {"scikit-learn": lambda: mutual_info_classif(X, y)}
    return contest(lambda: mp.feature_information(X, y), peers, 0, allowed=SAMPLING_ERROR)


@workload("token_loss", "`log_loss` of logits, 4 × 256 × 50,000 in float32, a quarter padding", target=1)
def token_loss():
    from scipy import special

    generator = np.random.default_rng(0)
    z, ids = 3 * generator.standard_normal((4, 256, 50_000), np.float32), generator.integers(0, 50_000, (4, 256))
    ids[:, 192:] = -100

    def by_scipy(dtype=np.float32):
        rows, chosen = z[ids >= 0].astype(dtype, copy=False), ids[ids >= 0]
        return np.mean(special.logsumexp(rows, axis=1) - rows[np.arange(len(rows)), chosen])

    ours = partial(mp.log_loss, ids, mp.Logits(z), ignore=-100)
    return contest(ours, {"SciPy": by_scipy}, by_scipy(float), [z], allowed=1e-5)


@workload("calibrate", "`calibrate`, 20,000 × 1,000 in float32", target=1)
def calibrate():
    from scipy import optimize, special
    from sklearn.calibration import _TemperatureScaling

    generator = np.random.default_rng(0)
    z = 5 * generator.standard_normal((20_000, 1000), np.float32)
    y = (z / 2 + generator.gumbel(size=z.shape)).argmax(axis=1)
    own = z[np.arange(len(y)), y].sum(dtype=float)
    exact = optimize.brentq(lambda t: np.sum(special.softmax(z / np.float64(t), axis=1) * z) - own, 1.5, 2.5)
    peers = {"scikit-learn": lambda: 1 / _TemperatureScaling().fit(z, y).beta_}
    return contest(lambda: mp.calibrate(z, y).temperature, peers, exact, [z], allowed=1e-3)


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
