"""The objectives that score both sides of a regression workload. They share no code with maxpost.

An answer is an array of coefficients, intercept first. `least` takes a Newton step from a good answer, and so
finds how far even that answer lies above the optimum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, log_softmax


@dataclass(frozen=True)
class Glm:
    """Summed negative log-likelihood, less a constant, + l1·|β| + l2·β²/2 on all but the intercept.

    `power` is the Tweedie power (0 gaussian, 1 Poisson, 2 gamma), or None for a logistic model.
    """

    X: Any
    y: np.ndarray
    power: float | None = None
    dispersion: float = 1.0
    l1: float = 0.0
    l2: float = 1.0

    def __call__(self, answer: np.ndarray) -> float:
        slopes = answer[1:]
        return float(self._rows(answer)[0].sum() + self.l1 * np.abs(slopes).sum() + self.l2 * slopes @ slopes / 2)

    def least(self, answer: np.ndarray) -> float:
        _, slope, curvature = self._rows(answer)
        gradient = np.r_[slope.sum(), slope @ self.X + self.l2 * answer[1:]]
        gradient[1:] = least_subgradient(gradient[1:], answer[1:], self.l1)
        if sparse.issparse(self.X):
            diagonal = np.r_[curvature.sum(), curvature @ self.X.power(2) + self.l2]

            def product(vector: np.ndarray) -> np.ndarray:
                rows = curvature * (self.X @ vector[1:] + vector[0])
                return np.r_[rows.sum(), rows @ self.X + self.l2 * vector[1:]]

            return self(answer) - _decrement(gradient, product, diagonal)
        free = (answer != 0) | (gradient != 0)
        step = np.linalg.solve(self._hessian(curvature)[np.ix_(free, free)], gradient[free])
        return self(answer) - float(gradient[free] @ step) / 2

    def standard_errors(self, answer: np.ndarray) -> np.ndarray:
        return np.sqrt(np.diag(np.linalg.inv(self._hessian(self._rows(answer)[2]))))

    def _hessian(self, curvature: np.ndarray) -> np.ndarray:
        hessian = np.diag(np.r_[0.0, np.full(self.X.shape[1], self.l2)])
        for start in range(0, len(self.X), 10_000):
            block, roots = self.X[start : start + 10_000], np.sqrt(curvature[start : start + 10_000, None])
            weighted = np.hstack([roots, roots * block])
            hessian += weighted.T @ weighted
        return hessian

    def _rows(self, answer: np.ndarray) -> np.ndarray:
        """Each row's loss, and its first and second derivative in the linear predictor."""
        eta, y, power = self.X @ answer[1:] + answer[0], self.y, self.power
        if power is None:
            mean = expit(eta)
            parts = np.logaddexp(0, eta) - y * eta, mean - y, mean * (1 - mean)
        elif power == 0:
            parts = (eta - y) ** 2 / 2, eta - y, np.ones(len(y))
        else:
            rising, falling = np.exp((2 - power) * eta), y * np.exp((1 - power) * eta)
            first = eta if power == 2 else rising / (2 - power)
            second = y * eta if power == 1 else falling / (1 - power)
            parts = first - second, rising - falling, (2 - power) * rising - (1 - power) * falling
        return np.array(parts) / self.dispersion


@dataclass(frozen=True)
class Softmax:
    """Summed cross-entropy + β²/2. An answer has a row for each class."""

    X: np.ndarray
    y: np.ndarray

    def __call__(self, answer: np.ndarray) -> float:
        logs = log_softmax(self._predictors(answer), axis=1)
        return float(np.square(answer[:, 1:]).sum() / 2 - logs[np.arange(len(logs)), self.y].sum())

    def least(self, answer: np.ndarray) -> float:
        shares = np.exp(log_softmax(self._predictors(answer), axis=1))

        def summed(rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
            return np.column_stack([rows.sum(axis=0), rows.T @ self.X + coefficients[:, 1:]]).ravel()

        def product(vector: np.ndarray) -> np.ndarray:
            rows = shares * self._predictors(vector.reshape(answer.shape))
            return summed(rows - shares * rows.sum(axis=1, keepdims=True), vector.reshape(answer.shape))

        gradient = summed(shares - np.eye(len(answer))[self.y], answer)
        return self(answer) - _decrement(gradient, product, np.ones(answer.size))

    def _predictors(self, answer: np.ndarray) -> np.ndarray:
        return self.X @ answer[:, 1:].T + answer[:, 0]


@dataclass(frozen=True)
class LassoPath:
    """The mean over the steps of |y − Xβ|²/2 + rate·|β|. An answer has a row for each of `rates`."""

    X: np.ndarray
    y: np.ndarray
    rates: np.ndarray

    def __call__(self, answer: np.ndarray) -> float:
        misfit = np.square(self._residuals(answer)).sum(axis=1) / 2
        return float(np.mean(misfit + self.rates * np.abs(answer[:, 1:]).sum(axis=1)))

    def least(self, answer: np.ndarray) -> float:
        residuals = self._residuals(answer)
        slopes = least_subgradient(residuals @ self.X, answer[:, 1:], self.rates[:, None])
        gradients = np.column_stack([residuals.sum(axis=1), slopes])
        free = (answer != 0) | (gradients != 0)
        ever = free.any(axis=0)
        columns = np.column_stack([np.ones(len(self.y)), self.X[:, ever[1:]]])
        gram, gaps = columns.T @ columns, []
        for gradient, places in zip(gradients[:, ever], free[:, ever], strict=True):
            gaps.append(gradient[places] @ np.linalg.solve(gram[np.ix_(places, places)], gradient[places]) / 2)
        return self(answer) - float(np.mean(gaps))

    def _residuals(self, answer: np.ndarray) -> np.ndarray:
        return answer[:, 1:] @ self.X.T + answer[:, :1] - self.y


def least_subgradient(gradient: np.ndarray, slopes: np.ndarray, rate: Any) -> np.ndarray:
    """Of the smooth part + rate·|β|: zero everywhere exactly at the optimum."""
    return np.where(slopes != 0, gradient + rate * np.sign(slopes), gradient - np.clip(gradient, -rate, rate))


def _decrement(gradient: np.ndarray, product: Any, diagonal: np.ndarray) -> float:
    hessian = LinearOperator((len(gradient),) * 2, product, dtype=float)
    step = cg(hessian, gradient, rtol=1e-3, maxiter=150, M=sparse.diags(1 / diagonal))[0]
    return float(gradient @ step) / 2
