"""The user's names for columns, coefficients and terms."""

from collections.abc import Iterable

import numpy as np

from maxpost.arrays import BoolArray
from maxpost.designs.design import Design
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Source
from maxpost.errors import InputError
from maxpost.families import RowFamily
from maxpost.formula.encoder import Encoder
from maxpost.formula.further import prefixed
from maxpost.regression.model.coefficients import Coefficients


def class_labels(encoder: Encoder) -> tuple[object, ...]:
    return encoder.labels or encoder.classes or ()


def coefficient_names(encoder: Encoder, family: RowFamily) -> tuple[str, ...]:
    """`x` in the mean's predictor, `scale:x` in another or `b:x` in a class's, and `log(shape)` for a constant."""
    predictors = family.predictors
    if not family.shape:
        return encoder.names
    prefixes = ["", *(f"{each.name}:" for each in predictors[1:])]
    prefixes[: len(encoder.submodels)] = (prefixed(each.predictor, "") for each in encoder.submodels)
    if family.has_classes:
        prefixes = [f"{label}:" for label in class_labels(encoder)[-len(predictors) :]]
    names: list[str] = []
    for prefix, (name, link, columns) in zip(prefixes, predictors, strict=True):
        if columns == ():
            names.append(name if link.name == "identity" else f"{link.name}({name})")
        elif columns is None:
            names += (prefix + each for each in encoder.names)
        else:  # the columns are this predictor's own, and named so, but for the intercept
            names += (prefix * (column < encoder.intercept) + encoder.names[column] for column in columns)
    return tuple(names)


def named_coefficients(encoder: Encoder, family: RowFamily) -> tuple[tuple[str, ...], BoolArray | None]:
    """The names that a result has, and which coefficients are latent and have none: the levels of grouped terms,
    those of smooths, and an intercept beside cuts.
    """
    if not (family.has_cuts or encoder.curves or encoder.groups):
        return coefficient_names(encoder, family), None
    smooth = np.array([column for curve in encoder.curves for column in curve.columns], np.intp)
    columns = np.concatenate([np.arange(family.has_cuts), smooth, np.arange(encoder.n_fixed, encoder.n_columns)])
    layout = Coefficients.of(family, encoder.n_columns)
    latent = np.zeros(layout.size, bool)
    latent[layout.places(columns)] = True
    names = coefficient_names(encoder, family) if family.shape else encoder.fixed_names
    return tuple(names[place] for place in np.flatnonzero(~latent)), latent


def terms_of(encoder: Encoder, columns: Iterable[int]) -> list[str]:
    """The terms that hold these columns, each once. The intercept is named only if it is alone."""
    owner = {column: term.name for term in encoder.terms + encoder.groups for column in term.columns}
    found = [int(column) for column in columns]
    others = [column for column in found if column or not encoder.intercept]
    return list(dict.fromkeys(owner.get(column, encoder.names[column]) for column in others or found))


def finite_priors(encoder: Encoder) -> str:
    """For a message: priors under which every estimate is finite. Jeffreys' cannot stand beside a learned one."""
    if encoder.curves:  # a law falls on a smooth's line only by name
        return "prior='auto'"
    is_learned = encoder.groups or any(term.every_level for term in encoder.terms)
    return f"prior={'mp.Normal(0, 2.5)' if is_learned else repr('jeffreys')} or prior='auto'"


def refuse_non_finite(design: Design, encoder: Encoder, first_row: int = 0) -> None:
    if (found := design.first_non_finite()) is not None:
        row, column, value = found
        shown = "NaN" if value != value else value
        raise InputError(
            f"X has {shown} in row {first_row + row:,} (counting from 0), column {encoder.names[column]!r}. "
            "Remove or fill that row. In a table, rows with a missing value are left out for you."
        )


def search_non_finite(source: Source, encoder: Encoder) -> None:
    """Raise if the columns hold NaN or infinity. A plain matrix is searched only once a result shows one."""

    def look(rows: Rows) -> tuple[list[tuple[int, Design | None]]]:
        return ([(rows.design.n_rows, None if rows.design.first_non_finite() is None else rows.design)],)

    first_row = 0
    for n_rows, design in source.blocks().total(look)[0]:
        if design is not None:
            refuse_non_finite(design, encoder, first_row)
        first_row += n_rows
