"""The libraries that fit the same regressions, each giving its coefficients with the intercept first."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.harness import Peer

# Some libraries test the gradient of the summed loss, and some that of the mean.
TOLERANCES = tuple(float(f"1e{exponent}") for exponent in range(2, -17, -1))
_MODULES = {
    "scikit-learn": "sklearn.linear_model",
    "scikit-learn-intelex": "sklearnex.linear_model",
    "glum": "glum",
    "skglm": "skglm",
}


def coefficients(model: Any) -> np.ndarray:
    return np.column_stack([np.ravel(model.intercept_), np.atleast_2d(model.coef_)]).squeeze()


def estimator(
    library: str, name: str, X: Any, y: Any, *, begin_at: float | None, label: str = "", **settings: Any
) -> Peer:
    """The class `name` of a library with scikit-learn's interface. `begin_at=None`: it has no tolerance."""
    keyword = "gradient_tol" if library == "glum" else "tol"

    def run(tolerance: float | None = None, rows: slice = slice(None)) -> np.ndarray:
        make: Callable[..., Any] = getattr(import_module(_MODULES[library]), name)
        model = make(**settings, **({keyword: tolerance} if tolerance else {}))
        return coefficients(model.fit(X, y) if rows == slice(None) else model.fit(X[rows], y[rows]))

    return Peer(
        f"{library} `{label or settings.get('solver', name)}`",
        run,
        TOLERANCES if begin_at else (),
        warm_up=lambda: run(begin_at, slice(None, None, 20)),
        begin_at=begin_at,
    )


def logistic(library: str, solver: str, X: Any, y: Any, begin_at: float) -> Peer:
    """`C=1` is the prior Normal(0, 1)."""
    return estimator(library, "LogisticRegression", X, y, begin_at=begin_at, C=1.0, solver=solver, max_iter=2000)


def glum(family: str, X: Any, y: Any, begin_at: float, strength: float = 1.0, **settings: Any) -> Peer:
    """glum averages the loss over the rows, so its `alpha` is the strength of the summed penalty over n."""
    settings = {"family": family, "alpha": strength / len(y), "l1_ratio": 0, "solver": "irls-ls"} | settings
    return estimator("glum", "GeneralizedLinearRegressor", X, y, begin_at=begin_at, **settings)
