"""`fit_distribution`: from the user's arguments to an estimate."""

from collections.abc import Mapping
from math import inf, nan
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array
from maxpost.distribution.axes import INFINITE
from maxpost.distribution.kernel import Kernel
from maxpost.distribution.observations import observe, off_level_edges
from maxpost.distribution.result import DistributionEstimate
from maxpost.distribution.robust import Kinked, Student
from maxpost.distribution.sample import Censored, Sample, read_sample
from maxpost.distribution.shaped import Memoryless, Powered, Shaped
from maxpost.distribution.solution import FittedLaw
from maxpost.distribution.summed import Betas, Coin, Counts, Gammas
from maxpost.errors import InputError, unknown, warn
from maxpost.estimate.lazy import Lazy
from maxpost.estimate.parametric import stated_prior
from maxpost.laws import LAWS, Law
from maxpost.priors.penalty import Penalty

_KERNELS: dict[str, type[Kernel]] = {
    **dict.fromkeys(("normal", "lognormal", "logistic", "gumbel"), Shaped),
    **dict.fromkeys(("weibull", "loglogistic"), Powered),
    **dict.fromkeys(("poisson", "negative_binomial"), Counts),
    "exponential": Memoryless,
    "student_t": Student,
    "laplace": Kinked,
    "gamma": Gammas,
    "beta": Betas,
    "bernoulli": Coin,
}
_SPELLINGS = {name.replace("_", ""): law for name, law in LAWS.items()}
_SPELLINGS |= {"t": LAWS["student_t"], "gaussian": LAWS["normal"]}
_FLAT = {size: Penalty.flat(size) for size in (1, 2, 3)}

Truncation = tuple[ArrayLike | None, ArrayLike | None]


def fit_distribution(
    x: ArrayLike | Censored,
    law: str | type[Law],
    *,
    weights: ArrayLike | None = None,
    prior: object = None,
    fixed: Mapping[str, float] | None = None,
    truncation: Truncation | None = None,
) -> DistributionEstimate:
    """The most probable parameters of a law, given a sample. No starting values are needed.

    It maximises Σ weight·log(p(row) / P(truncation)) + log prior, where p is the density of an exact value,
    or the probability of a count or of a censored row's interval.

    Args:
        x: The values, shape `(n,)`, or `mp.Censored(lower, upper)`.
        law: A name such as `"weibull"`, or a class such as `mp.Weibull`.
        weights: How many times each row counts, shape `(n,)`.
        prior: A dict of laws by parameter, such as `{"shape": mp.Gamma(2, 1)}`, one law for all the
            estimated parameters, or an earlier estimate. None gives the maximum-likelihood estimate.
        fixed: The values of parameters that are known, by name. They are reported with an error of 0.
        truncation: `(lower, upper)`, where values outside that range, ends included, could never have entered
            the sample. An end is a number, None, or has an entry for each row, as ages at entry do.
            For counts in which zeros could not be seen, pass `(1, None)`.

    Raises:
        InputError: A value is missing, or lies outside the law's support or the truncation.
        NoEstimateError: The likelihood has no peak, as for constant data or if every row is right-censored.
    """
    with np.errstate(all="ignore"):
        sample = read_sample(x, weights, truncation)
        estimate = fit_sample(sample, law_named(law), prior, fixed)
    assert isinstance(estimate._refittable, FittedLaw)
    if estimate.law.discrete:
        sample.warn_if_zeros_seem_meant()
    for limit in estimate._refittable.limits():
        warn(f"The estimate of {limit}")
    return estimate


def fit_sample(
    sample: Sample, law: type[Law], prior: object = None, fixed: Mapping[str, float] | None = None
) -> DistributionEstimate:
    """Callers silence NumPy's warnings."""
    known = _fixed_values(law, fixed)
    stated = tuple(name for name, value in zip(law.domains, known.tolist(), strict=True) if value == value)
    parsed, penalty = (None, _FLAT[len(known)]) if prior is None else stated_prior(prior, list(law.domains), stated)
    kernel = _KERNELS[law.name](law, observe(off_level_edges(sample, law, known) if stated else sample, law))
    solution = FittedLaw.solve(kernel, sample, known, parsed, penalty)
    fields = solution.fields()
    fields["_values"] = kernel.reported(solution.mode.x)
    return DistributionEstimate(
        **fields,
        n=sample.n,
        _fingerprint=Lazy(lambda: sample.fingerprint(law.discrete)),
        _kind_of_law=law,
        _fixed=stated,
        _counts=Lazy(sample.counts),
        _truncation=(
            nan if sample.floor.ndim else float(sample.floor),
            nan if sample.ceiling.ndim else float(sample.ceiling),
        ),
    )


def law_named(law: object) -> type[Law]:
    """Letter case, spaces, hyphens and underscores in a name do not matter."""
    if isinstance(law, Law):
        raise InputError(
            f"Pass the law's name, {law.name!r}, and not {law!r}: no starting values are needed. "
            "State parameters that are known with fixed=."
        )
    if isinstance(law, str):
        if found := LAWS.get(law) or _SPELLINGS.get("".join(filter(str.isalnum, law.lower()))):
            return found
    elif isinstance(law, type) and law in LAWS.values():
        return law
    raise unknown("law", law, LAWS)


def _fixed_values(law: type[Law], fixed: Any) -> Array:
    if fixed is None:
        return np.array([nan] * len(law.domains))
    if not hasattr(fixed, "items"):
        raise InputError(f"fixed must be a dict of values by name, such as {{{next(iter(law.domains))!r}: 1}}.")
    values = dict.fromkeys(law.domains, nan)
    for name, value in fixed.items():
        if name not in law.domains:
            raise unknown(f"parameter of the {law.name} law named", name, law.domains)
        if not (isinstance(value, Real) and law.domains[name].holds(value)):
            raise InputError(f"The fixed {name} must be {law.domains[name].wording}; got {value!r}.")
        values[name] = INFINITE if value == inf else float(value)
    return np.array(list(values.values()))
