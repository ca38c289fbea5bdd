"""How well `prior="auto"` predicts, beside scikit-learn's cross-validation: `python -m benchmarks.held_out`.

Each public data set is split into 5 folds, twice. Both sides learn from the same standardised columns, and
are scored by their cross-entropy on the rows left out, in nats a row. For a numeric response that is the
cross-entropy of a normal law with the held-out mean squared error as its variance. It is below 0 in some
units, so there the ratio is that of the mean squared errors.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import geometric_mean

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold
from sklearn.preprocessing import StandardScaler
from statsmodels import datasets as statsmodels_datasets

import maxpost as mp

SPLITS = {"n_splits": 5, "n_repeats": 2, "random_state": 0}


def _statsmodels(name: str, response: str, *unused: str) -> tuple[np.ndarray, np.ndarray]:
    table = getattr(statsmodels_datasets, name).load_pandas().data.drop(columns=list(unused)).dropna()
    return table.drop(columns=response).to_numpy(float), table[response].to_numpy(float)


def classification() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in ("breast_cancer", "iris", "wine", "digits"):
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True)
    yield "anes96 (vote)", *_statsmodels("anes96", "vote")
    yield "spector", *_statsmodels("spector", "GRADE")
    X, affairs = _statsmodels("fair", "affairs")
    yield "fair (any affair)", X, (affairs > 0) * 1.0


def regression() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    yield "diabetes", *datasets.load_diabetes(return_X_y=True)
    yield "longley", *_statsmodels("longley", "TOTEMP")
    yield "statecrime (murder)", *_statsmodels("statecrime", "murder", "violent")
    yield "scotland", *_statsmodels("scotland", "YES")
    yield "randhie (visits)", *_statsmodels("randhie", "mdvis")


def class_losses(X: np.ndarray, y: np.ndarray, new_X: np.ndarray, new_y: np.ndarray) -> list[float]:
    classes = np.unique(y)
    fit = mp.fit(X, y, family="binomial" if len(classes) == 2 else "softmax", prior="auto", cov=None)
    with warnings.catch_warnings(action="ignore"):
        peer = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000).fit(X, y)
    return [log_loss(new_y, guess, labels=classes) for guess in (fit.predict(new_X), peer.predict_proba(new_X))]


def squared_errors(X: np.ndarray, y: np.ndarray, new_X: np.ndarray, new_y: np.ndarray) -> list[float]:
    """RidgeCV's own three strengths are too few to be fair to it."""
    models = mp.fit(X, y, prior="auto", cov=None), RidgeCV(alphas=np.geomspace(1e-4, 1e5, 46)).fit(X, y)
    return [mean_squared_error(new_y, model.predict(new_X)) for model in models]


def held_out(X: np.ndarray, y: np.ndarray, splitter: RepeatedKFold, losses: Callable[..., list[float]]) -> np.ndarray:
    """Our loss and the peer's, as means over all the rows left out."""
    scores, sizes = [], []
    for train, test in splitter.split(X, y):
        scaler = StandardScaler().fit(X[train])
        scores.append(losses(scaler.transform(X[train]), y[train], scaler.transform(X[test]), y[test]))
        sizes.append(len(test))
    return np.average(scores, axis=0, weights=sizes)


def main() -> None:
    print('| data | rows × columns | peer | `"auto"` | peer | ratio |\n' + "|---" * 6 + "|")
    ratios = defaultdict(list)
    for peer, sets, splitter, losses in (
        ("LogisticRegressionCV", classification(), RepeatedStratifiedKFold(**SPLITS), class_losses),
        ("RidgeCV", regression(), RepeatedKFold(**SPLITS), squared_errors),
    ):
        for name, X, y in sets:
            both = held_out(X, y, splitter, losses)
            ratios[f"`{peer}`"].append(ratio := both[0] / both[1])
            ours, theirs = both if losses is class_losses else np.log(2 * np.pi * np.e * both) / 2
            shape = f"{len(X):,} × {X.shape[1]}"
            print(f"| {name} | {shape} | `{peer}` | {ours:.4f} | {theirs:.4f} | {ratio:.3f} |", flush=True)
    ratios["both"] = [ratio for own in ratios.values() for ratio in own]
    for name, own in ratios.items():
        print(f"| **geometric mean** | | {name} | | | **{geometric_mean(own):.3f}** |")


if __name__ == "__main__":
    main()
