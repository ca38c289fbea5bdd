"""A response's loss and its derivatives in the linear predictor."""

from maxpost.errors import InputError, listed, unknown
from maxpost.families.adapter import UserFamily
from maxpost.families.base import RowFamily
from maxpost.families.beta import BetaFamily
from maxpost.families.censored import LIFETIMES, Tobit
from maxpost.families.links import LINKS, Link
from maxpost.families.negative_binomial import NegativeBinomialFamily
from maxpost.families.ordinal import Ordinal
from maxpost.families.own import Family
from maxpost.families.partial import Cox
from maxpost.families.quasi import QuasiBinomial, QuasiPoisson
from maxpost.families.scalar import Binomial, GammaFamily, Gaussian, InverseGaussian, PoissonFamily, Tweedie
from maxpost.families.softmax import Softmax
from maxpost.families.student import StudentFamily

__all__ = [
    "FAMILIES",
    "Binomial",
    "Family",
    "Gaussian",
    "RowFamily",
    "Softmax",
    "Tobit",
    "UserFamily",
    "family_named",
    "link_for",
]

FAMILIES: dict[str, type[RowFamily]] = {
    family.name: family
    for family in (
        *(Gaussian, StudentFamily),
        *(Binomial, QuasiBinomial, BetaFamily, Softmax, Ordinal),
        *(PoissonFamily, QuasiPoisson, NegativeBinomialFamily),
        *(GammaFamily, InverseGaussian, Tweedie),
        *(*LIFETIMES, Cox),
    )
}


def family_named(name: object) -> type[RowFamily]:
    """The kind of family for a name, or for a user's object."""
    if isinstance(name, type) and issubclass(name, Family):
        raise InputError(f"family= takes an instance, and not the class. Pass family={name.__name__}().")
    if isinstance(name, Family):
        if type(name).__name__ in FAMILIES:
            raise InputError(f"{type(name).__name__!r} is the name of a built-in family. Give the class another.")
        return UserFamily
    if not isinstance(name, str) or name not in FAMILIES:
        raise InputError(f"{unknown('family', name, FAMILIES)} For another law, write a subclass of mp.Family.")
    return FAMILIES[name]


def link_for(family: type[RowFamily], name: str | None) -> Link:
    if name is not None and (not isinstance(name, str) or name not in LINKS):
        raise unknown("link", name, LINKS)
    if name is not None and name not in family.links:
        raise InputError(f"The {family.name} family has no {name} link. Choose from {listed(family.links)}.")
    return LINKS[family.links[0] if name is None else name]
