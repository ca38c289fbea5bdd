"""From a sample, a law's name and what is known of it to the fields of an estimate."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from math import inf, nan
from numbers import Real
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.distribution.data.observations import Observations, observe, off_level_edges
from maxpost.distribution.data.sample import Sample
from maxpost.distribution.fitted import FittedLaw
from maxpost.distribution.kernels.extremes import ExtremeKernel, ParetoKernel
from maxpost.distribution.kernels.from_scipy import ScipyKernel
from maxpost.distribution.kernels.kernel import Kernel
from maxpost.distribution.kernels.laplace import LaplaceKernel
from maxpost.distribution.kernels.shaped import ExponentialKernel, LocationScaleKernel, LogLocationScaleKernel
from maxpost.distribution.kernels.student import StudentKernel
from maxpost.distribution.kernels.summed import BernoulliKernel, BetaKernel, CountKernel, GammaKernel
from maxpost.errors import InputError, unknown
from maxpost.estimate.lazy import Lazy
from maxpost.laws import LAWS, Law
from maxpost.laws.base import BoundKind, LawKind
from maxpost.laws.from_scipy import PREFIX, ScipyKind, scipy_names
from maxpost.parametric.axes import INFINITE
from maxpost.parametric.solution import stated_prior
from maxpost.priors.penalty import Penalty

_KERNELS: dict[str, type[Kernel]] = {
    **dict.fromkeys(("normal", "lognormal", "logistic", "gumbel"), LocationScaleKernel),
    **dict.fromkeys(("weibull", "loglogistic"), LogLocationScaleKernel),
    **dict.fromkeys(("poisson", "negative_binomial"), CountKernel),
    "exponential": ExponentialKernel,
    "student_t": StudentKernel,
    "laplace": LaplaceKernel,
    "gamma": GammaKernel,
    "beta": BetaKernel,
    "bernoulli": BernoulliKernel,
    **dict.fromkeys(("gev", "generalised_pareto"), ExtremeKernel),
    "pareto": ParetoKernel,
}
_SPELLINGS = {name.replace("_", ""): law for name, law in LAWS.items()}
_SPELLINGS |= {"t": LAWS["student_t"], "gaussian": LAWS["normal"]}
_SPELLINGS |= dict.fromkeys(("gpd", "generalizedpareto"), LAWS["generalised_pareto"])
_flat = cache(Penalty.flat)


def law_fields(
    sample: Sample, law: LawKind, prior: object = None, fixed: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """Callers silence NumPy's warnings."""
    known = _fixed_values(law, fixed)
    stated = tuple(name for name, value in zip(law.domains, known.tolist(), strict=True) if value == value)
    parsed, penalty = (None, _flat(len(known))) if prior is None else stated_prior(prior, list(law.domains), stated)
    kernel = kernel_of(law)(law, observe(off_level_edges(sample, law, known) if stated else sample, law))
    solution = FittedLaw.solve(kernel, sample, known, parsed, penalty)
    fields = solution.fields()
    fields["_values"] = kernel.reported(solution.mode.x)
    return dict(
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


def kernel_of(law: LawKind) -> Callable[[Any, Observations], Kernel]:
    return ScipyKernel if isinstance(law, ScipyKind) else _KERNELS[law.name]


def law_named(law: object) -> LawKind:
    """Letter case, spaces, hyphens and underscores in a name do not matter."""
    if isinstance(law, Law):
        raise InputError(
            f"Pass the law's name, {law.name!r}, and not {law!r}: no starting values are needed. "
            "State parameters that are known with fixed=."
        )
    if isinstance(law, str):
        if found := LAWS.get(law) or _SPELLINGS.get("".join(filter(str.isalnum, law.lower()))):
            return found
        if law.startswith(PREFIX):
            if (own := ScipyKind.named(law.replace(f"{PREFIX}stats.", PREFIX))) is None:
                raise unknown("continuous SciPy law", law.removeprefix(PREFIX), scipy_names())
            return own
    elif isinstance(law, BoundKind) or (isinstance(law, type) and law in LAWS.values()):
        return law
    elif "scipy.stats" in sys.modules:
        from scipy import stats

        if isinstance(law, stats.rv_continuous):
            return ScipyKind.of(law)
        if isinstance(frozen := getattr(law, "dist", None), stats.rv_continuous):
            raise InputError(
                f"Pass scipy.stats.{frozen.name} itself, without calling it. State known parameters with fixed=."
            )
        if isinstance(frozen or law, stats.rv_discrete):
            raise InputError("Only SciPy's continuous laws can be fitted. Pass the sum of its logpmf to mp.maximize.")
    raise unknown("law", law, LAWS)


def _fixed_values(law: LawKind, fixed: Any) -> Array:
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
