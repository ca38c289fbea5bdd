"""Fitting a law, beside SciPy's `fit`. Both answers are scored with SciPy's log-densities."""

from functools import partial

import numpy as np

import maxpost as mp
from benchmarks.harness import Contest, Peer, workload


def contest(law: mp.Law, size: int, peer_name: str, stated: dict[str, float], censored: bool = False) -> Contest:
    """Our answer is a law, and SciPy's is the arguments of its distribution."""
    from scipy import stats

    peer, x = getattr(stats, peer_name), law.sample(size, seed=0)
    limits = law.quantile(np.random.default_rng(1).uniform(0.3, 1, size)) if censored else np.inf
    ended, x = x <= limits, np.minimum(x, limits)
    ours = mp.Censored.right(x, ended) if censored else x
    theirs = stats.CensoredData.right_censored(x, ~ended) if censored else x

    def objective(answer: mp.Law | tuple[float, ...]) -> float:
        fitted = answer.to_scipy() if isinstance(answer, mp.Law) else peer(*answer)
        return -float(fitted.logpdf(x[ended]).sum() + fitted.logsf(x[~ended]).sum())

    return Contest(
        ours=lambda: mp.fit_distribution(ours, law.name).law,
        peers=[Peer("SciPy", lambda: peer.fit(theirs, **stated), blas_threads=(None,))],
        objective=objective,
        data_bytes=x.nbytes,
    )


AT_ZERO = {"floc": 0}
# name, title, target, and the arguments of `contest`
CASES = [
    ("weibull", "Weibull, 1e6 values", 20, mp.Weibull(1.5, 2), 10**6, "weibull_min", AT_ZERO),
    ("student_t", "Student-t, 1e5 values", 10, mp.StudentT(4, 1, 2), 10**5, "t", {}),
    ("weibull_censored", "censored Weibull, 1e5", 10, mp.Weibull(1.5, 2), 10**5, "weibull_min", AT_ZERO, True),
    ("normal_law", "normal, 1e6 values", 1, mp.Normal(5, 2), 10**6, "norm", {}),
    ("gamma_law", "gamma, 1e6 values", 1, mp.Gamma(3, 2), 10**6, "gamma", AT_ZERO),
    ("gumbel", "Gumbel, 1e6 values", 1, mp.Gumbel(1, 2), 10**6, "gumbel_r", {}),
    ("gev", "GEV, 1e5 values", 1, mp.GEV(30, 8, 0.15), 10**5, "genextreme", {}),
    ("gev_small", "GEV, 60 values", 1, mp.GEV(30, 8, 0.15), 60, "genextreme", {}),
    (
        "generalised_pareto",
        "generalised Pareto, 1e5 values",
        1,
        mp.GeneralisedPareto(2, 0.3),
        10**5,
        "genpareto",
        AT_ZERO,
    ),
    ("laplace_law", "Laplace, 1e6 values", 1, mp.Laplace(1, 2), 10**6, "laplace", {}),
    ("gamma_censored", "censored gamma, 1e5", 1, mp.Gamma(3, 2), 10**5, "gamma", AT_ZERO, True),
    ("weibull_small", "censored Weibull, 100", 1, mp.Weibull(1.5, 2), 100, "weibull_min", AT_ZERO, True),
]
for name, title, target, *arguments in CASES:
    prepare = partial(contest, *arguments)
    prepare.__module__ = __name__
    workload(name, title, target=target)(prepare)
