"""Laws on the whole real line: a standard shape, moved and stretched."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from maxpost.arrays import Array
from maxpost.laws.base import POSITIVE, POSITIVE_OR_INFINITE, REAL, Law
from maxpost.laws.shapes import GUMBEL_MAX, LAPLACE, LOGISTIC, NORMAL, Shape, student

_LARGEST = float(np.finfo(float).max)


class FromShape(Law):
    """A rising function of a variable Z that has a standard shape."""

    @abstractmethod
    def standard_form(self) -> tuple[Shape, float, float]:
        """The law of Z, and the location and the scale that it is given."""

    @abstractmethod
    def _to_standard(self, x: Array) -> Array: ...

    @abstractmethod
    def _from_standard(self, z: Array) -> Array: ...

    @property
    def _shape(self) -> Shape:
        return self.standard_form()[0]

    def _logcdf(self, x: Array) -> Array:
        return self._shape.logcdf(self._to_standard(x))

    def _logsf(self, x: Array) -> Array:
        return self._shape.logsf(self._to_standard(x))

    def _quantile(self, q: Array) -> Array:
        return self._from_standard(self._shape.quantile(q))

    def _draw(self, generator: np.random.Generator, n: int) -> Array:
        return self._from_standard(self._shape.draw(generator, n))


class LocationScale(FromShape):
    """The law of location + scale·Z."""

    support = (-math.inf, math.inf)

    @property
    def expectation(self) -> float:
        shape, location, scale = self.standard_form()
        return math.nan if math.isnan(shape.variance) else location + scale * shape.mean

    @property
    def variance(self) -> float:
        shape, _, scale = self.standard_form()
        return shape.variance * scale * scale

    @np.errstate(all="ignore")
    def entropy(self) -> float:
        shape, _, scale = self.standard_form()
        return shape.entropy + math.log(scale)

    def _to_standard(self, x: Array) -> Array:
        _, location, scale = self.standard_form()
        return np.minimum(np.maximum((x - location) / scale, -_LARGEST), _LARGEST)

    def _from_standard(self, z: Array) -> Array:
        _, location, scale = self.standard_form()
        return location + scale * z

    def _logpdf(self, x: Array) -> Array:
        shape, _, scale = self.standard_form()
        return shape.density(self._to_standard(x))[0] - math.log(scale)

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        shape, _, scale = self.standard_form()
        _, first, second = shape.density(self._to_standard(x))
        return first / scale, second / scale / scale


@dataclass(frozen=True, repr=False)
class Normal(LocationScale):
    """Density exp(−z²/2) / (sd·√(2π)), where z = (x − mean) / sd."""

    mean: float
    sd: float

    name = "normal"
    _scipy_name = "norm"
    domains: ClassVar = {"mean": REAL, "sd": POSITIVE}

    def standard_form(self) -> tuple[Shape, float, float]:
        return NORMAL, self.mean, self.sd


@dataclass(frozen=True, repr=False)
class StudentT(LocationScale):
    """Density ∝ (1 + z²/df)^(−(df + 1)/2), where z = (x − loc) / scale. At `df=inf`, the normal law."""

    df: float
    loc: float
    scale: float

    name = "student_t"
    _scipy_name = "t"
    domains: ClassVar = {"df": POSITIVE_OR_INFINITE, "loc": REAL, "scale": POSITIVE}

    def standard_form(self) -> tuple[Shape, float, float]:
        return student(self.df), self.loc, self.scale


@dataclass(frozen=True, repr=False)
class _LocAndScale(LocationScale):
    loc: float
    scale: float

    domains: ClassVar = {"loc": REAL, "scale": POSITIVE}
    _standard: ClassVar[Shape]

    def standard_form(self) -> tuple[Shape, float, float]:
        return self._standard, self.loc, self.scale


@dataclass(frozen=True, repr=False)
class Laplace(_LocAndScale):
    """Density exp(−|x − loc| / scale) / (2·scale). As a prior it is an L1 penalty of rate 1/scale."""

    name = "laplace"
    _standard = LAPLACE


@dataclass(frozen=True, repr=False)
class Logistic(_LocAndScale):
    """P(X ≤ x) = 1 / (1 + exp(−z)), where z = (x − loc) / scale."""

    name = "logistic"
    _standard = LOGISTIC


@dataclass(frozen=True, repr=False)
class Gumbel(_LocAndScale):
    """The law of maxima: P(X ≤ x) = exp(−exp(−z)), where z = (x − loc) / scale."""

    name = "gumbel"
    _scipy_name = "gumbel_r"
    _standard = GUMBEL_MAX
