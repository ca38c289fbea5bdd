"""The family that `zero=`, `hurdle=` and `scale=` make of another."""

import numpy as np

from maxpost.errors import InputError
from maxpost.families import RowFamily, UserFamily
from maxpost.families.dispersed import Dispersed
from maxpost.families.joint import JointFamily
from maxpost.families.zeros import Hurdle, ZeroInflated, has_zeros
from maxpost.formula.encoder import Encoder


def further_formulas(zero: object, hurdle: object, scale: object) -> dict[str, object]:
    """Those that were given, in the order of their predictors."""
    if zero is not None and hurdle is not None:
        raise InputError(
            "zero= and hurdle= are two accounts of the same zeros, so pass one: zero= if the counts can be 0 by "
            "chance as well, and hurdle= if one step decides on any zero."
        )
    given = {"zero": zero, "hurdle": hurdle, "scale": scale}
    return {option: text for option, text in given.items() if text is not None}


def extended(family: RowFamily, encoder: Encoder, estimated: tuple[str, ...]) -> RowFamily:
    """With a predictor for each of the encoder's formulas. `estimated` are the held parameters that nobody stated."""
    options = [each.option for each in encoder.submodels[1:]]
    if family.has_classes or (encoder.labels and not family.has_trials):
        raise InputError(f"{options[0]}= needs the likelihood of a count or an amount, which {family.name} is not.")
    if not family.has_likelihood:
        raise InputError(
            f"{options[0]}= needs a likelihood, which {family.name} lacks. Use family='negative_binomial' for counts, "
            "and 'binomial' or 'beta' for proportions."
        )
    if family.has_dispersion:
        family = Dispersed.around(family)
    if "scale" in options:
        family = _with_spread(family, estimated)
    if options[0] != "scale":
        _check_zeros(family, options[0], encoder)
        family = (ZeroInflated if options[0] == "zero" else Hurdle).around(family)
    return placed(family, encoder)


def placed(family: RowFamily, encoder: Encoder) -> RowFamily:
    """With each formula's columns given to its predictor."""
    if not encoder.submodels:
        return family
    assert isinstance(family, JointFamily)
    names = (each.name for each in family.predictors)
    return family.with_columns(**dict(zip(names, encoder.columns_by_submodel, strict=False)))


def _with_spread(family: RowFamily, estimated: tuple[str, ...]) -> JointFamily:
    """The spread is the second predictor."""
    if not family.shape and estimated:
        family = family.freed(estimated[0])
    if not isinstance(family, JointFamily) or len(family.predictors) < 2:
        if stated := [name for name in family.held if name in family.options]:
            raise InputError(f"scale= lets {stated[0]} vary, so it cannot be stated too. Leave out one of them.")
        remedy = {"poisson": " Use family='negative_binomial'.", "exponential": " Use family='weibull'."}
        raise InputError(
            f"scale= needs a parameter for the spread, and the {family.name} family has none."
            + remedy.get(family.name, "")
        )
    return family.with_columns(**{family.predictors[1].name: None})


def _check_zeros(family: RowFamily, option: str, encoder: Encoder) -> None:
    if encoder.outcome.roles:
        raise InputError(
            f"{option}= takes no {encoder.outcome.roles[0]}=, since a censored row may or may not be a zero. Fit the "
            "zeros with family='binomial', and the other rows alone."
        )
    if not isinstance(family, UserFamily) and not family.invalid(np.full(1, -1.0), None).all():
        raise InputError(
            f"{option}= needs a law for counts or for amounts above 0, which {family.name} is not. Pass a family such "
            "as 'poisson' or 'negative_binomial', or with hurdle= also 'gamma' or 'lognormal'."
        )
    if option == "zero" and not has_zeros(family):
        raise InputError(
            f"zero= adds to a law's own zeros, and {family.name} has none. Pass hurdle= instead."
            + " If it is a law of counts, give it discrete = True." * isinstance(family, UserFamily)
        )
    if any(each.name == "zero" for each in family.predictors):
        raise InputError(f"{option}= adds a parameter named 'zero', and {family.name} has one. Rename it.")
