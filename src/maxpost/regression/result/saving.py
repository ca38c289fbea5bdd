"""A regression's own entries in a saved model."""

from typing import Any

import numpy as np

from maxpost.errors import InputError
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.estimate.covariance import Covariance
from maxpost.estimate.document import read_latent, read_prior
from maxpost.estimate.lazy import Lazy, known
from maxpost.estimate.saved import Saved
from maxpost.families import Family, RowFamily, UserFamily
from maxpost.families.zeros import without_zeros
from maxpost.formula.saving import encoder_from_dict, encoder_to_dict
from maxpost.laws import Laplace, Normal
from maxpost.priors.forms import pooled
from maxpost.regression.inference.auxiliary import dispersion_row
from maxpost.regression.inference.level_law import LevelLaw
from maxpost.regression.inference.pivot import Band, Pivot
from maxpost.regression.inference.satterthwaite import VarianceForms
from maxpost.regression.model.further import extended
from maxpost.regression.model.names import named_coefficients
from maxpost.regression.model.specification import FamilyChoice
from maxpost.regression.result.groups import group_entries, read_groups
from maxpost.regression.result.prediction import Predictor
from maxpost.regression.result.record import RegressionRecord
from maxpost.regression.result.sets import read_null_levels, read_set_fields, set_entries
from maxpost.regression.result.smooths import read_smooth_rows
from maxpost.solvers.roots import Root

_HELD = ("theta", "power", "df")


def state_of(fit: RegressionRecord) -> dict[str, object]:
    predictor, base = fit._predictor, without_zeros(fit._predictor.family)
    return {
        "family": fit.family,
        "link": fit.link,
        "formula": fit.formula,
        "classes": fit.classes
        and [label if isinstance(label, str | int | float) else str(label) for label in fit.classes],
        "dispersion": float(fit.dispersion),
        **{name: predictor.family.held.get(name) for name in _HELD},
        "auxiliary": {name: row._asdict() for name, row in {**fit._auxiliary_rows(), **fit._auxiliary()}.items()},
        "smooths": {name: row._asdict() for name, row in fit._smooths().items()},
        **group_entries(fit),
        "user_family": base.signature if isinstance(base, UserFamily) else None,
        "sets": set_entries(fit),
        "rows": fit.rows,
        "observations": fit.observations,
        "dropped": fit.dropped,
        "aliased": fit.aliased,
        "cov_kind": fit.cov_kind,
        "clusters": fit.clusters,
        "cross_entropy": fit.cross_entropy,
        "baseline_cross_entropy": fit.baseline_cross_entropy,
        "model": {
            "encoder": encoder_to_dict(predictor.encoder),
            "has_offset": predictor.has_offset,
            "stated_sigma": "sigma" in predictor.family.held and "sigma" in base.options,
            "every_class": predictor.family.is_shift_invariant,
            "levelled": fit._sum_to_zero,
            "level_variances": predictor.level_variances,
            "averages_levels": predictor.averages_levels,
            "null_vectors": predictor.null_vectors,
            "null_tolerances": predictor.null_tolerances,
            "scoring_dispersion": fit._scoring_dispersion(),
            "outcome_dispersion": fit._outcome_dispersion(),
            "pivot": _pivot_entries(fit._pivot()),
            "variance_forms": (forms := fit._variance_forms()) and forms.entries(),
            "level_law": (law := fit._level_law()) and law.entries(),
            "posterior_root": fit._model_covariance and fit._model_covariance().root,
        },
    }


def fields_from(saved: Saved) -> dict[str, Any]:
    model = saved.section("model")
    encoder = encoder_from_dict(model.get("encoder", dict))
    held: dict[str, Any] = {name: saved.number(name) for name in _HELD if saved.has(name)}
    if model.has("stated_sigma") and model.get("stated_sigma", bool):
        held["dispersion"] = saved.number("dispersion")
    choice = FamilyChoice(
        saved.get("family", str), saved.get("link", str), **held, named=saved.section("params").entries
    )
    family = _user_family(saved) if saved.has("user_family") else choice.resolved(encoder, {})[0]
    if saved.has("user_family") and encoder.submodels:
        family = extended(family, encoder, ())
    if model.get("every_class", bool):
        family = family.with_every_class()
    (names, latent), width = named_coefficients(encoder, family), encoder.n_columns
    if names != tuple(saved.section("params").entries):
        raise saved.wrong("params")
    size = len(names if latent is None else latent)
    if not np.array_equal(read_latent(saved, len(names)), latent):  # type: ignore[arg-type]
        raise saved.wrong("latent")
    null_vectors, sum_to_zero = model.dense_or_sparse("null_vectors", width), model.vector("levelled")
    if not np.isin(sum_to_zero, np.arange(width)).all():
        raise model.wrong("levelled")
    variances = model.section("level_variances").numbers()
    if {term.name for term in encoder.terms if term.every_level} - set(variances):
        raise model.wrong("level_variances")
    posterior = None
    if model.has("posterior_root"):
        root = model.root("posterior_root", size)
        posterior = Lazy(lambda: Covariance.of(root, root.sd() == 0))
    cov_kind = saved.get("cov_kind", str) if saved.has("cov_kind") else None
    if cov_kind not in (None, "model", "robust", "HC0", "cluster"):
        raise saved.wrong("cov_kind")
    tolerances = model.vector("null_tolerances", null_vectors.shape[1])
    prior = read_prior(saved, "prior")
    if isinstance(prior, dict):
        prior |= {term: pooled(law) for term in variances if isinstance(law := prior.get(term), Normal | Laplace)}
    roots, of_groups = read_groups(saved, encoder)
    has_offset, averages = model.get("has_offset", bool), model.get("averages_levels", bool)
    levels = read_null_levels(saved.section("sets"), null_vectors) if family.couples_rows else None
    predictor = Predictor(encoder, family, has_offset, null_vectors, tolerances, variances, roots, averages, levels)
    return {
        **of_groups,
        **(read_set_fields(saved.section("sets"), width) if family.couples_rows else {}),
        **(_from_split_covariance(saved, size) if model.has("split_covariance") else {}),
        "_prior": known(prior),
        "family": choice.family,
        "dispersion": saved.number("dispersion"),
        "dropped": saved.get("dropped", int),
        "rows": saved.get("rows", int),
        "observations": saved.section("observations").numbers() if saved.has("observations") else None,
        "cov_kind": cov_kind,
        "clusters": _read_clusters(saved),
        "_pivot": known(_read_pivot(model.section("pivot"), size) if model.has("pivot") else None),
        "_variance_forms": known(
            VarianceForms.read(model.section("variance_forms"), size) if model.has("variance_forms") else None
        ),
        "_level_law": known(
            LevelLaw.read(model.section("level_law"), encoder, size) if model.has("level_law") else None
        ),
        "_outcome_dispersion": known(model.number("outcome_dispersion")),
        "_predictor": predictor,
        "_model_covariance": posterior,
        "_sum_to_zero": tuple(int(column) for column in sum_to_zero),
        "_auxiliary": known(_read_auxiliary(saved, family)),
        "_smooths": known(read_smooth_rows(saved, encoder)),
        "_cross_entropy": known(saved.number("cross_entropy")),
        "_baseline_cross_entropy": known(saved.number("baseline_cross_entropy")),
        "_scoring_dispersion": known(model.number("scoring_dispersion")),
    }


def _read_clusters(saved: Saved) -> int | tuple[int, ...] | None:
    if isinstance(saved.entries.get("clusters"), list):
        return tuple(int(count) for count in saved.vector("clusters", 2))
    return saved.get("clusters", int) if saved.has("clusters") else None


def _from_split_covariance(saved: Saved, size: int) -> dict[str, Any]:
    """Format version 1 held the covariance of one wide category as a narrow root and a diagonal."""
    from scipy.sparse import csr_array, diags_array

    parts = saved.section("model").section("split_covariance")
    loadings, own = parts.matrix("root", size), csr_array(diags_array(np.sqrt(parts.vector("diagonal", size))))
    se = np.array(list(saved.section("se").numbers().values()))
    return {"_covariance": known(Covariance(se, Root(np.eye(loadings.shape[1]), csr_array(loadings), own)))}


def _user_family(saved: Saved) -> UserFamily:
    """The object that was passed, if it is the law that was fitted."""
    name, known_as = saved.get("family", str)[:80], saved.section("user_family")
    if not isinstance(saved.family, Family):
        raise InputError(
            f"It was fitted with your own family {name!r}, and a file holds no code. "
            f"Pass that object again: mp.load(path, family={name}(...))."
        )
    family = UserFamily.of(saved.family)
    parameters, values = family.signature.values()
    is_same = list(parameters.items()) == list(known_as.get("parameters", dict).items()) and np.allclose(
        values, known_as.vector("log_probabilities", len(values)), rtol=1e-8, atol=1e-8, equal_nan=True
    )
    if not is_same:
        raise InputError(
            f"It was fitted with another law than this {family.name}: the parameters, their links or the "
            f"log-probabilities differ from those of {name!r}. Pass the family as it was, or fit again."
        )
    return family


def _read_auxiliary(saved: Saved, family: RowFamily) -> dict[str, Auxiliary]:
    if saved.has("auxiliary"):
        rows = saved.section("auxiliary")
        return {name: Auxiliary(*map(rows.section(name).number, Auxiliary._fields)) for name in rows.entries}
    # An earlier file has the estimates alone, and does not say whether theta was stated.
    held = {name: Auxiliary(family.held[name]) for name in family.limits}
    is_estimated = family.has_dispersion and np.isfinite(saved.number("residual_df"))
    return held | (dispersion_row(family, Auxiliary(saved.number("dispersion"))) if is_estimated else {})


def _pivot_entries(pivot: Pivot | None) -> dict[str, object] | None:
    return None if pivot is None else vars(pivot) | {"band": pivot.band._asdict()}


def _read_pivot(saved: Saved, size: int) -> Pivot:
    df, shift, pvalues = (saved.vector(key, size) if saved.has(key) else None for key in ("df", "shift", "pvalues"))
    tilted = saved.vector("tilted") if saved.has("tilted") else None
    if tilted is not None and not (len(tilted) and np.isin(tilted, np.arange(size)).all()):
        raise saved.wrong("tilted")
    entries = saved.section("band")
    band = Band(
        entries.matrix("centres", None, size) if entries.has("centres") else None,
        entries.root("root", size) if entries.has("root") else None,
        entries.number("widening"),
        entries.number("df") if entries.has("df") else None,
        entries.vector("widenings", size) if entries.has("widenings") else None,
    )
    if band.centres is not None and not len(band.centres):
        raise entries.wrong("centres")
    places = None if tilted is None else tilted.astype(np.intp)
    centre, scale = saved.vector("centre", size), saved.vector("scale", size)
    return Pivot(centre, scale, df, shift, places, pvalues, band, saved.get("overrules", bool), saved.texts("notes"))
