"""Any continuous law of SciPy's, as one of ours. `scipy.stats` is imported only when one is named."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.laws.base import POSITIVE, REAL, BoundKind, Domain, Law, LawKind

PREFIX = "scipy."
# As a share of a value's own scale. Near the fourth root of the rounding, which suits a second difference.
STEP = 1e-4


def scipy_names() -> list[str]:
    from scipy import stats

    return [name for name, value in vars(stats).items() if isinstance(value, stats.rv_continuous)]


@dataclass(frozen=True)
class ScipyKind(BoundKind):
    """`source` is the name of one of SciPy's own laws, or else the user's `rv_continuous`."""

    source: Any

    support = (-inf, inf)

    @classmethod
    def named(cls, name: str) -> Self | None:
        """From a name such as `scipy.skewnorm`, which is only ever looked up among SciPy's laws."""
        return cls(own) if (own := name.removeprefix(PREFIX)) != name and own in scipy_names() else None

    @classmethod
    def of(cls, distribution: Any) -> Self:
        own = cls.named(PREFIX + distribution.name)
        is_own = own and type(own.distribution) is type(distribution)
        return own if own and is_own and own.distribution.a == distribution.a else cls(distribution)

    @property
    def is_scipys_own(self) -> bool:
        return isinstance(self.source, str)

    @property
    def distribution(self) -> Any:
        from scipy import stats

        return vars(stats)[self.source] if self.is_scipys_own else self.source

    @property
    def name(self) -> str:  # type: ignore[override]
        return PREFIX + self.source if self.is_scipys_own else f"your {self.source.name}"

    @cached_property
    def domains(self) -> dict[str, Domain]:  # type: ignore[override]
        distribution = self.distribution
        names = (distribution.shapes or "").replace(",", " ").split()
        if hasattr(distribution, "_shape_info"):
            shapes = [_domain(shape.endpoints, shape.inclusive) for shape in distribution._shape_info()]
        else:  # SciPy takes a shape to be positive unless told otherwise
            shapes = [REAL if "_argcheck" in vars(type(distribution)) else POSITIVE] * len(names)
        return dict(zip(names, shapes, strict=True)) | {"loc": REAL, "scale": POSITIVE}

    def __call__(self, *values: float) -> Law:
        return ScipyLaw(self, values)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source,)


def saved_name(law: Law | LawKind) -> str:
    """A saved model holds no code, so it can only name a law."""
    kind = law.kind if isinstance(law, ScipyLaw) else law
    if isinstance(kind, ScipyKind) and not kind.is_scipys_own:
        raise InputError(
            f"A saved model holds no code, so it cannot hold {law.name} law. Keep fit.table() and fit.cov."
        )
    return law.name


def _domain(endpoints: tuple[float, float], inclusive: tuple[bool, bool]) -> Domain:
    lower, upper = endpoints
    reached = tuple(
        float(end) for end, is_in in zip((lower, upper), inclusive, strict=True) if is_in and abs(end) < inf
    )
    ends = [f"at least {lower:g}" if lower in reached else f"above {lower:g}"] * bool(lower > -inf)
    ends += [f"at most {upper:g}" if upper in reached else f"below {upper:g}"] * bool(upper < inf)
    return Domain(float(lower), float(upper), f"a finite number {' and '.join(ends)}".strip(), reached)


class ScipyLaw(Law):
    """What `fit.law` is after a fit of a SciPy law. Its parameters are attributes, with SciPy's names."""

    support = (-inf, inf)
    kind: ScipyKind
    values: tuple[float, ...]

    def __init__(self, kind: ScipyKind, values: Iterable[float]) -> None:
        named = dict(zip(kind.domains, values, strict=True))
        vars(self).update(named, kind=kind, name=kind.name, domains=kind.domains)
        self.__post_init__()
        if self.support[0] != self.support[0]:
            raise InputError(f"SciPy does not allow {self!r}. Check its shapes.")

    def _own_support(self) -> tuple[float, float]:
        vars(self)["values"] = tuple(self.parameters.values())
        lower, upper = self._call("support")
        return float(lower), float(upper)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A law is immutable. For another {name}, make a new one.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScipyLaw) and (self.kind, self.values) == (other.kind, other.values)

    def __hash__(self) -> int:
        return hash((self.kind, self.values))

    def __repr__(self) -> str:
        return self.name + super().__repr__().removeprefix(type(self).__name__)

    def _with(self, values: Iterable[float]) -> Self:
        return type(self)(self.kind, values)

    def _call(self, method: str, *x: Any, **options: Any) -> Any:
        with np.errstate(all="ignore"):
            return getattr(self.kind.distribution, method)(*x, *self.values, **options)

    @cached_property
    def expectation(self) -> float:
        return float(self._call("mean"))

    @cached_property
    def variance(self) -> float:
        return float(self._call("var"))

    def entropy(self) -> float:
        return float(self._call("entropy"))

    def _logpdf(self, x: Array) -> Array:
        return np.asarray(self._call("logpdf", x))

    def _logcdf(self, x: Array) -> Array:
        return np.asarray(self._call("logcdf", x))

    def _logsf(self, x: Array) -> Array:
        return np.asarray(self._call("logsf", x))

    def _quantile(self, q: Array) -> Array:
        return np.asarray(self._call("ppf", q))

    @cached_property
    def _quartiles(self) -> Array:
        return self.quantile([0.25, 0.5, 0.75])

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        lower, median, upper = self._quartiles
        room = np.minimum(x - self.support[0], self.support[1] - x)
        step = x + STEP * np.minimum(upper - lower + np.abs(x - median), room) - x
        behind, here, ahead = self.logpdf([x - step, x, x + step])
        return (ahead - behind) / (2 * step), (ahead - 2 * here + behind) / step / step

    def _draw(self, generator: np.random.Generator, n: int) -> Array:
        return np.asarray(self._call("rvs", size=n, random_state=generator))

    def _in_scipy(self, stats: Any) -> Any:
        return self.kind.distribution(*self.values)
