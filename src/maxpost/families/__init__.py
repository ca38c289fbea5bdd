"""A response's loss and its derivatives in the linear predictor."""

from maxpost.errors import InputError, listed, unknown
from maxpost.families.base import RowFamily
from maxpost.families.links import LINKS, Link
from maxpost.families.negative_binomial import NegativeBinomial
from maxpost.families.scalar import Binomial, Gamma, Gaussian, Poisson, Tweedie
from maxpost.families.softmax import Softmax

__all__ = ["Binomial", "NegativeBinomial", "Poisson", "RowFamily", "Softmax", "Tweedie", "family_named", "link_for"]

FAMILIES: dict[str, type[RowFamily]] = {
    family.name: family for family in (Gaussian, Binomial, Softmax, Poisson, Gamma, NegativeBinomial, Tweedie)
}


def family_named(name: str) -> type[RowFamily]:
    if not isinstance(name, str) or name not in FAMILIES:
        raise unknown("family", name, FAMILIES)
    return FAMILIES[name]


def link_for(family: type[RowFamily], name: str | None) -> Link:
    if name is not None and (not isinstance(name, str) or name not in LINKS):
        raise unknown("link", name, LINKS)
    if name is not None and name not in family.links:
        raise InputError(f"The {family.name} family has no {name} link. Choose from {listed(family.links)}.")
    # Softmax has one link under two names.
    return LINKS[family.links[0] if name is None or family is Softmax else name]
