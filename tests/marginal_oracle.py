"""Minus the log marginal likelihood, from the textbook and with dense matrices."""

import numpy as np
from oracle import losses
from scipy import linalg, optimize, special

STEP = 1e-2


def reml(y, fixed, covariance):
    """From the covariance of the responses, with no coefficient in sight (Harville 1977)."""
    solved = np.linalg.solve(covariance, np.column_stack([fixed, y]))
    gram = fixed.T @ solved[:, :-1]
    residuals = y - fixed @ np.linalg.solve(gram, fixed.T @ solved[:, -1])
    determinants = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(gram)[1]
    squares = residuals @ np.linalg.solve(covariance, residuals)
    return ((len(y) - fixed.shape[1]) * np.log(2 * np.pi) + determinants + squares) / 2


def laplace(family, link, design, y, precision, start=None, **held):
    """Up to a constant, and without the prior's normaliser. Softmax has every class, and `precision` covers all."""
    beta = np.zeros(len(precision)) if start is None else start
    for _ in range(100):
        value, gradient, hessian = _derivatives(family, link, design, y, beta, held)
        step = np.linalg.solve(hessian + precision, gradient + precision @ beta)
        if np.abs(step).max() < 1e-11:
            return value + (beta @ precision @ beta + np.linalg.slogdet(hessian + precision)[1]) / 2
        beta = beta - step / max(np.abs(design @ step.reshape(-1, design.shape[1]).T).max(), 1)
    raise AssertionError("Newton's method did not converge.")


def _derivatives(family, link, design, y, beta, held):
    if family == "softmax":
        eta = design @ beta.reshape(-1, design.shape[1]).T
        shares, own = special.softmax(eta, axis=1), np.eye(eta.shape[1])
        bends = shares[:, :, None] * (own - shares[:, None])
        hessian = np.einsum("nkl,ni,nj->kilj", bends, design, design, optimize=True).reshape(len(beta), -1)
        return losses(family, link, y, eta).sum(), ((shares - own[y]).T @ design).ravel(), hessian
    around = np.array([losses(family, link, y, design @ beta + STEP * step, **held) for step in range(-3, 4)])
    slopes = np.array([-1, 9, -45, 0, 45, -9, 1]) @ around / (60 * STEP)
    bends = np.array([2, -27, 270, -490, 270, -27, 2]) @ around / (180 * STEP**2)
    return around[3].sum(), slopes @ design, (design.T * bends) @ design


def log_pseudo_determinant(matrix, rank):
    return np.log(linalg.eigvalsh(matrix)[-rank:]).sum()


def left_to_gain(objective, variances):
    """In nats, by a search without derivatives in the standard deviations, in which 0 is no edge."""
    sd = np.sqrt(variances)
    simplex = np.vstack([sd, sd + np.diag(0.05 * np.maximum(sd, 0.1 * sd.max() + 0.01))])
    options = {"initial_simplex": simplex, "xatol": 1e-4 * sd.max(), "fatol": 1e-8}
    found = optimize.minimize(lambda each: objective(each**2 + 1e-13), sd, method="Nelder-Mead", options=options)
    return objective(sd**2 + 1e-13) - found.fun


def indicators(codes):
    return np.asarray(np.asarray(codes)[:, None] == np.unique(codes), float)


def differences(size, order):
    rows = np.diff(np.eye(size), order, axis=0)
    return rows.T @ rows
