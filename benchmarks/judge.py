"""How far an answer to a hard problem is from the optimum, by code that shares nothing with maxpost.

Predictors and gradients are summed in extended precision, steps come from a QR factorisation of all the rows, and
each is followed to the minimum along its line. Kinks are met by the feature-sign search.
Whether an optimum exists is decided in whole numbers, without rounding.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import lcm

import numpy as np
from scipy import linalg, sparse, special

from benchmarks.hard_problems import POWER, HardProblem

LONG = np.longdouble
EPSILON = np.finfo(float).eps
# In nats: a step that expects less, and leaves every row's curvature as it was, ends the search.
_SETTLED = 1e-11
_MAX_STEPS = 400


class UndecidedError(Exception):
    """The judge's own search did not end."""


@dataclass
class Judge:
    """Coefficients have shape (sets, columns), intercept first. Predictors have shape (rows, classes)."""

    problem: HardProblem
    dispersion: float
    theta: float | None
    l1: float
    l2: float

    def __post_init__(self) -> None:
        problem = self.problem
        weights = np.ones(len(problem.y)) if problem.weights is None else problem.weights
        used = np.flatnonzero(weights)
        self.copies, self.y = weights[used], problem.y[used]
        self.dense, self.thin = np.column_stack([np.ones(len(used)), problem.dense[used]]), problem.thin[used]
        self.classes = int(problem.y.max()) + 1 if problem.family == "softmax" else 1
        if self.classes > 1 or self.thin.shape[1] < 50:
            self.dense, self.thin = np.hstack([self.dense, self.thin.toarray()]), self.thin[:, :0]
        self.weights = self.copies[:, None] / self.dispersion
        self.penalised = np.arange(self.dense.shape[1] + self.thin.shape[1]) > 0

    @np.errstate(all="ignore")
    def gap(self, answer: np.ndarray) -> tuple[float, float]:
        """Nats above the optimum, and what the rounding of the answer and its predictors to float64 may cost."""
        answer = np.nan_to_num(answer).reshape(-1, len(self.penalised))
        best = self._optimum(answer.astype(LONG))
        errors = 4 * EPSILON * self._predictors(np.abs(best), np.abs(self.dense), abs(self.thin)).astype(float)
        eta = self._predictors(best)
        rise = self._terms(eta + errors)[0] + self._terms(eta - errors)[0] - 2 * self._terms(eta)[0]
        return float(self._value(answer.astype(LONG)) - self._value(best)), float(np.abs(self.weights * rise).sum())

    @np.errstate(all="ignore")
    def dispersion_gap(self, answer: np.ndarray) -> float:
        """In nats, from Pearson's χ² over the rows less the effective number of coefficients."""
        answer = np.nan_to_num(answer)[None]
        eta = self._predictors(answer)
        power = {"gaussian": 0, "gamma": 2, "tweedie": POWER}[self.problem.family]
        expected = np.exp((2 - power) * eta.astype(float)) if power else np.ones(eta.shape)
        pearson = self.copies @ np.where(expected > 0, self._terms(eta)[1] ** 2 / expected, 0)[:, 0]
        active = (answer != 0) | ~self.penalised | bool(self.l2 and not self.l1)
        effective = float(active.sum())
        if self.l2:
            solve = self._solver(expected, active)
            effective -= self.l2 * np.diag(solve(np.eye(active.sum())))[1:].sum()
        freedom = self.copies.sum() - effective
        # Under a Laplace prior the count jumps, and the fixed point may lie on a jump.
        logs = np.log(self.dispersion * (freedom + bool(self.l1) * np.array([-1, 1])) / pearson)
        return float(freedom / 4 * np.clip(0, *logs) ** 2)

    @np.errstate(all="ignore")
    def theta_gap(self, answer: np.ndarray) -> float:
        """In nats, what the best theta for these means would gain."""
        eta = self._predictors(np.nan_to_num(answer)[None])[:, 0].astype(float)
        y, theta, logit = self.y, self.theta, eta - np.log(self.theta)
        share, rest = special.expit(logit), special.expit(-logit)
        slope = special.digamma(y + theta) - special.digamma(theta) - np.logaddexp(0, logit) + share - y * rest / theta
        bend = (
            special.polygamma(1, y + theta) - special.polygamma(1, theta) + share**2 / theta + y * (rest / theta) ** 2
        )
        return float((self.copies @ slope) ** 2 / abs(self.copies @ bend) / 2)

    def _optimum(self, beta: np.ndarray) -> np.ndarray:
        rate = np.broadcast_to(self.l1 * self.penalised, beta.shape)
        movable = np.ones(beta.shape, bool)
        movable[0, 0] = not len(beta) == self.classes > 1  # a shift of all the intercepts changes nothing
        signs, refused = np.sign(beta) * (rate > 0), np.zeros(beta.shape, bool)
        for _ in range(_MAX_STEPS):
            eta, active = self._predictors(beta), movable & ((signs != 0) | (rate == 0))
            _, slopes, bends = self._terms(eta)
            # Nor does a shift of a column whose kinks pull equally both ways.
            is_level = (signs != 0).all(axis=0) & (signs.sum(axis=0) == 0) & (self.l2 == 0)
            active[0] &= ~is_level
            gradient = self._pull(slopes, beta) + rate * signs
            step = np.zeros(beta.shape, LONG)
            step[active] = -self._solver(bends, active)(gradient[active].astype(float))
            change = self._predictors(step)
            if (backwards := (step * signs < 0) & (beta == 0)).any():
                signs[backwards], refused = 0, refused | backwards
                continue
            noise = float((self.weights * bends * (4 * EPSILON * eta) ** 2).sum())
            is_steady = (self._terms(eta + change)[2] >= 0.6 * bends - 1e-290).all()
            if -(gradient * step).sum() > _SETTLED + noise or not is_steady:
                reaches = np.where(step * signs < 0, -beta / step, np.inf)
                length = self._line_minimum(beta, step, eta, change, rate * signs, reaches.min())
                beta = np.where(reaches <= length, 0, beta + length * step)
                signs = np.sign(beta) * (rate > 0)
                refused &= -(gradient * step).sum() < 100 * _SETTLED
                continue
            bent = bends * (change - (self.classes > 1) * (bends * change).sum(axis=1, keepdims=True))
            slope = self._pull(slopes + bent, beta)
            excess = np.where(movable & (signs == 0) & ~active & ~refused, np.abs(slope) - rate, 0)
            if excess.max() <= 1e-9 * self.l1:
                return beta
            newcomer = np.unravel_index(excess.argmax(), beta.shape)
            signs[newcomer], refused[newcomer] = -np.sign(slope[newcomer]), True
        raise UndecidedError

    def _line_minimum(self, beta, step, eta, change, kink_slopes, limit):
        def is_falling(length):
            prior = kink_slopes + self.l2 * self.penalised * (beta + length * step)
            return (self.weights * self._terms(eta + length * change)[1] * change).sum() + (prior * step).sum() < 0

        low, high = 0.0, min(1.0, limit)
        while is_falling(high):
            if high >= min(limit, 1e6):
                return high
            low, high = high, min(2 * high, limit)
        for _ in range(200):
            if high - low < 0.01 * high:
                break
            low, high = ((low + high) / 2, high) if is_falling((low + high) / 2) else (low, (low + high) / 2)
        return low

    def _solver(self, bends: np.ndarray, active: np.ndarray):
        """The inverse Hessian on the active coefficients: dense columns by QR, and thin ones by what that leaves."""
        width = self.dense.shape[1]
        on_dense, on_thin = active[:, :width].ravel(), active[0, width:]
        roots = np.sqrt(self.weights * bends)
        if self.classes == 1:
            rows = roots * self.dense[:, on_dense]
        else:
            mixing = roots[:, :, None] * (np.eye(self.classes) - bends[:, None, :])[:, :, -len(active) :]
            rows = np.einsum("nks,nj->nksj", mixing, self.dense).reshape(-1, on_dense.size)[:, on_dense]
        sizes = np.linalg.norm(rows, axis=0)
        ridge = np.tile(self.l2 * self.penalised[:width], len(active))[on_dense] + (4 * EPSILON * sizes) ** 2
        stacked = np.vstack([rows, np.diag(np.sqrt(ridge + (sizes == 0)))])
        stacked = stacked[order := np.argsort(-np.abs(stacked).max(axis=1))]  # heavy rows first keeps the light ones
        if not on_thin.any():
            upper = linalg.qr(stacked, mode="r")[0][: len(sizes)]
            return lambda vector: linalg.cho_solve((upper, False), vector)
        basis, upper = linalg.qr(stacked, mode="economic")
        thin = sparse.csr_array(self.thin[:, on_thin].multiply(roots))
        cross = (thin.T @ basis[np.argsort(order)][: len(roots)]).T
        left = (thin.T @ thin).toarray() - cross.T @ cross
        left[np.diag_indices_from(left)] += self.l2 + 1e-13 * left.diagonal() + 1e-100
        whole = np.block([[upper, cross], [np.zeros(cross.T.shape), linalg.cholesky(left)]])
        return lambda vector: linalg.cho_solve((whole, False), vector)

    @cached_property
    def _long(self) -> tuple[np.ndarray, sparse.csr_array]:
        return self.dense.astype(LONG), self.thin.astype(LONG)

    def _predictors(self, beta: np.ndarray, *columns) -> np.ndarray:
        dense, thin = columns or self._long
        eta = np.dot(dense, beta[:, : dense.shape[1]].T) + thin @ beta[:, dense.shape[1] :].T
        return np.pad(eta, ((0, 0), (self.classes - len(beta), 0)))

    def _pull(self, slopes: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """The gradient, without the kinks."""
        weighted = (self.weights * slopes).astype(LONG)
        if self.classes > 1:  # a row's slopes sum to 0, and only a weak prior holds their rounding in check
            largest = np.abs(weighted).argmax(axis=1)
            weighted[np.arange(len(weighted)), largest] -= weighted.sum(axis=1)
        weighted = weighted[:, -len(beta) :]
        dense, thin = self._long
        return np.hstack([np.dot(weighted.T, dense), (thin.T @ weighted).T]) + self.l2 * self.penalised * beta

    def _value(self, beta: np.ndarray) -> float:
        slopes = beta[:, 1:]
        loss = (self.weights * self._terms(self._predictors(beta))[0]).sum(dtype=LONG)
        return loss + self.l1 * np.abs(slopes).sum() + self.l2 * np.square(slopes).sum() / 2

    def _terms(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's loss, slope and curvature. For softmax the last is the probabilities."""
        family, link, y = self.problem.family, self.problem.link, self.y[:, None]
        if family == "softmax":
            own = y == np.arange(self.classes)
            logs = special.log_softmax((eta - eta.max(axis=1, keepdims=True)).astype(float), axis=1)
            others = np.where(own, 0, np.exp(logs))
            return -logs[own][:, None], others - own * others.sum(axis=1, keepdims=True), np.exp(logs)
        eta = eta.astype(float)
        if family == "gaussian":
            return (eta - y) ** 2 / 2, eta - y, np.ones(eta.shape)
        if link == "probit":
            margin = (2 * y - 1) * eta
            hazard = np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2))
            return -special.log_ndtr(margin), (1 - 2 * y) * hazard, np.clip(hazard * (hazard + margin), 0, 1)
        if link == "cloglog":
            rate = np.exp(np.minimum(eta, 600))
            odds = 1 / special.exprel(np.minimum(rate, 1e4))
            bend = odds * np.where(rate < 1e-6, rate / 2, np.minimum(rate, 1e4) + odds - 1)
            loss = np.where(eta < -30, -eta, -np.log(-np.expm1(-rate)))
            return np.where(y, loss, rate), np.where(y, -odds, rate), np.where(y, bend, rate)
        if family == "binomial" or (family == "negative_binomial" and np.isfinite(self.theta)):
            failures, logit = (1 - y, eta) if family == "binomial" else (self.theta, eta - np.log(self.theta))
            up, down = special.expit(logit), special.expit(-logit)
            loss = y * np.logaddexp(0, -logit) + failures * np.logaddexp(0, logit)
            return loss, failures * up - y * down, (y + failures) * up * down
        power = {"gamma": 2, "tweedie": POWER}.get(family, 1)
        rising, falling = np.exp((2 - power) * eta), np.where(y > 0, y * np.exp((1 - power) * eta), 0)
        first = eta if power == 2 else rising / (2 - power)
        second = y * eta if power == 1 else falling / (1 - power)
        return first - second, rising - falling, (2 - power) * rising - (1 - power) * falling


def is_separated(family: str, design: np.ndarray, y: np.ndarray) -> bool:
    """Whether some direction worsens no row and improves one, for the floats exactly as they are.

    By Stiemke's lemma there is none if and only if the rows' conditions cancel under weights that are all positive.
    """
    if family in ("gaussian", "gamma"):
        return False
    is_indicator = np.isin(design, (0, 1)).all(axis=0)
    if not is_indicator.all() and is_indicator.any() and is_separated(family, design[:, is_indicator], y):
        return True  # far quicker, since these columns have few distinct rows
    if family == "softmax":
        classes = np.eye(int(y.max()) + 1)[:, 1:]
        conditions = np.vstack([np.kron(classes[own] - classes, row) for row, own in zip(design, y, strict=True)])
    elif family == "binomial":
        conditions = design * (2 * y[:, None] - 1)
    else:
        conditions = np.vstack([-design, design[y > 0]])
    equations = np.array([_whole_numbers(column) for column in np.unique(conditions, axis=0).T], object)
    return not _has_solution(equations, -equations.sum(axis=1))


def _whole_numbers(values: np.ndarray) -> list[int]:
    fractions = [Fraction(value) for value in values.tolist()]
    scale = lcm(*(each.denominator for each in fractions))
    return [int(each * scale) for each in fractions]


def _has_solution(matrix: np.ndarray, right: np.ndarray) -> bool:
    """Whether matrix · x = right for some x ≥ 0: the simplex method's first phase, with Bareiss's exact division."""
    tableau = np.column_stack([matrix, right]) * np.where(right < 0, -1, 1)[:, None]
    tableau, divisor = np.vstack([tableau, tableau.sum(axis=0)]), 1
    basis, is_stuck = list(range(-len(matrix), 0)), False
    while tableau[-1, -1]:
        gains = tableau[-1, :-1]
        if gains.max() <= 0:
            return False
        column = int(np.argmax(gains > 0 if is_stuck else gains))  # Bland's rule cannot cycle
        rows = np.flatnonzero(tableau[:-1, column] > 0)
        row = min(rows, key=lambda each: (Fraction(tableau[each, -1], tableau[each, column]), basis[each]))
        pivot, is_stuck, basis[row] = tableau[row].copy(), tableau[row, -1] == 0, column
        tableau = (tableau * pivot[column] - np.outer(tableau[:, column], pivot)) // divisor
        tableau[row], divisor = pivot, pivot[column]
    return True
