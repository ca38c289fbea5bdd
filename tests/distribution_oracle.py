"""Random problems for `fit_distribution`, and their objective from SciPy's formulas alone."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

import maxpost as mp
from maxpost.laws import LAWS

# For each law: SciPy's distribution, its arguments, and a way to draw parameters.
PEERS = {
    "normal": (stats.norm, lambda m, s: (m, s), "ls"),
    "lognormal": (stats.lognorm, lambda m, s: (s, 0, np.exp(m)), "ls"),
    "student_t": (stats.t, lambda v, m, s: (v, m, s), "Sls"),
    "laplace": (stats.laplace, lambda m, s: (m, s), "ls"),
    "logistic": (stats.logistic, lambda m, s: (m, s), "ls"),
    "gumbel": (stats.gumbel_r, lambda m, s: (m, s), "ls"),
    "exponential": (stats.expon, lambda r: (0, 1 / r), "s"),
    "gamma": (stats.gamma, lambda a, r: (a, 0, 1 / r), "Ss"),
    "weibull": (stats.weibull_min, lambda k, s: (k, 0, s), "Ss"),
    "loglogistic": (stats.fisk, lambda k, s: (k, 0, s), "Ss"),
    "beta": (stats.beta, lambda a, b: (a, b), "SS"),
    "bernoulli": (stats.bernoulli, lambda p: (p,), "p"),
    "poisson": (stats.poisson, lambda m: (m,), "S"),
    "negative_binomial": (stats.nbinom, lambda t, m: (t, t / (t + m)), "SS"),
}
_DRAWS = {
    "l": lambda rng: rng.normal(0, 3),
    "s": lambda rng: np.exp(rng.uniform(-1.5, 1)),
    "S": lambda rng: np.exp(rng.uniform(-0.7, 2.7)),
    "p": lambda rng: rng.uniform(0.05, 0.95),
}
_TO_LINE = {"l": lambda v: v, "s": np.log, "S": np.log, "p": special.logit}
_FROM_LINE = {"l": lambda v: v, "s": np.exp, "S": np.exp, "p": special.expit}


@dataclass
class Problem:
    name: str
    truth: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    weights: np.ndarray
    window: tuple
    fixed: dict
    prior: dict

    def fit(self):
        with warnings.catch_warnings(action="ignore", category=mp.FitWarning):
            return mp.fit_distribution(
                mp.Censored(self.lower, self.upper),
                self.name,
                weights=self.weights,
                truncation=self.window,
                fixed=self.fixed,
                prior=self.prior or None,
            )

    @np.errstate(all="ignore")
    def loglik(self, values):
        peer, arguments, _ = PEERS[self.name]
        discrete, arguments = LAWS[self.name].discrete, arguments(*values)
        if self.name == "negative_binomial" and values[0] > 1e7:  # past this, SciPy's formula is noise
            peer, arguments = stats.poisson, values[1:]
        exact = self.lower == self.upper
        total = (peer.logpmf if discrete else peer.logpdf)(self.lower[exact], *arguments) @ self.weights[exact]
        floor, ceiling = self.window[0] - 0.5 * discrete, self.window[1]
        if exact.all() and (floor, ceiling) == (-np.inf, np.inf):
            return total
        ends = np.c_[np.clip([self.lower[~exact], self.upper[~exact]], floor, ceiling), [floor, ceiling]]
        below, above = peer.cdf(ends, *arguments), peer.sf(ends, *arguments)
        mass = np.where(below[1] < above[0], below[1] - below[0], above[0] - above[1])
        if not mass[-1] > max(1e-200, 1e-6 * min(below[1, -1], above[0, -1])):
            return -np.inf  # too few digits are left to judge by
        return total + np.log(mass) @ np.append(self.weights[~exact], -self.weights.sum())

    def objective(self, values):
        named = dict(zip(LAWS[self.name].domains, values, strict=True))
        with np.errstate(all="ignore"):
            total = self.loglik(values)
            for name, law in self.prior.items():
                peer, arguments, _ = PEERS[law.name]
                total += peer.logpdf(named[name], *arguments(*law.parameters.values()))
        return -total if np.isfinite(total) else 1e300

    def simplex(self, start, size, evaluations=600):
        """Nelder and Mead's search. Gives the parameters, the objective, and how far it went."""
        kinds = PEERS[self.name][2]
        free = [place for place, name in enumerate(LAWS[self.name].domains) if name not in self.fixed]

        def values(line):
            found = np.array(start, dtype=float)
            with np.errstate(all="ignore"):
                found[free] = [_FROM_LINE[kinds[place]](t) for place, t in zip(free, line, strict=True)]
            return found

        with np.errstate(all="ignore"):
            origin = np.nan_to_num([_TO_LINE[kinds[place]](start[place]) for place in free], posinf=15, neginf=-15)
        corners = origin + size * np.vstack([np.zeros(len(free)), np.eye(len(free))])
        options = {"initial_simplex": corners, "xatol": 1e-5, "fatol": 1e-9, "maxfev": evaluations}
        best = optimize.minimize(
            lambda line: self.objective(values(line)), origin, method="Nelder-Mead", options=options
        )
        return values(best.x), best.fun, np.abs(best.x - origin).max()


def draw_problem(name, seed, sizes=(3, 6, 15, 60, 300)):
    rng, kind = np.random.default_rng(seed), LAWS[name]
    peer, arguments, kinds = PEERS[name]
    truth = np.array([_DRAWS[letter](rng) for letter in kinds])
    law = peer(*arguments(*truth))
    levels = np.array([rng.choice([0, 0, rng.uniform(0, 0.7)]), rng.choice([1, 1, 1, rng.uniform(0.8, 1)])])
    window = tuple(np.where((levels > 0) & (levels < 1), law.ppf(levels), [-np.inf, np.inf]))
    size = rng.choice(sizes)
    x, first, second = law.ppf(rng.uniform(*levels, (3, size)))
    lower, upper = x.copy(), x.copy()
    censored = rng.random(size) < rng.choice([0, 0, 0.3, 0.7, 1])
    style = rng.choice(["right", "left", "status", "interval"])
    low, high = np.minimum(first, second), np.maximum(first, second)
    if style == "interval":
        lower = np.where(censored, np.where(x > high, high, np.where(x > low, low, -np.inf)), x)
        upper = np.where(censored, np.where(x > high, np.inf, np.where(x > low, high, low)), x)
    if style in ("right", "status"):
        lower, upper = np.where(censored & (x > first), [first, np.full(size, np.inf)], [lower, upper])
    if style in ("left", "status"):
        lower, upper = np.where(censored & (x <= first), [np.full(size, -np.inf), first], [lower, upper])
    weights = rng.uniform(0.2, 4, size) if rng.random() < 0.3 else np.ones(size)
    names, fixed, prior = list(kind.domains), {}, {}
    if len(names) > 1 and rng.random() < 0.25:
        place = rng.integers(len(names))
        fixed[names[place]] = truth[place]
    if rng.random() < 0.4:
        for parameter, letter, value in zip(names, kinds, truth, strict=True):
            if parameter not in fixed and rng.random() < 0.7:
                guess = value + rng.normal() if letter == "l" else value * np.exp(rng.normal(0, 0.5))
                choices = {
                    "l": [mp.Normal(guess, 1), mp.Laplace(guess, 0.5), mp.StudentT(4, guess, 1)],
                    "p": [mp.Beta(2, 3), mp.Beta(1, 1), mp.Normal(0.5, 0.2)],
                }.get(letter) or [
                    mp.Gamma(3, 3 / guess),
                    mp.LogNormal(np.log(guess), 0.7),
                    mp.Laplace(guess, guess / 3),
                ]
                prior[parameter] = choices[rng.integers(3)]
    return Problem(name, truth, lower, upper, weights, window, fixed, prior)
