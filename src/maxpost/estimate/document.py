"""The saved form of an estimate: the entries that every kind has, the checksum, and the limits."""

import hashlib
import json
import os
from dataclasses import asdict
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.atomic import replacing
from maxpost.errors import InputError
from maxpost.estimate.covariance import Covariance
from maxpost.estimate.fingerprint import SIZE
from maxpost.estimate.lazy import known
from maxpost.estimate.record import EstimateRecord
from maxpost.estimate.saved import ByName, Saved, plain
from maxpost.laws import LAWS, Law
from maxpost.laws.from_scipy import ScipyKind, saved_name
from maxpost.priors.forms import Auto, ElasticNet, JointNormal, Key, Prior, SinglePrior
from maxpost.priors.matrices import PenaltyMatrix
from maxpost.priors.multivariate import MultivariateNormal
from maxpost.priors.supplied import Unsaved
from maxpost.priors.terms import Jeffreys, PriorTerm

FORMAT, VERSION = "maxpost", 3
# The largest covariance takes 267 MB, and an updated model holds two. A coefficient takes about four values.
MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000_000, 20_000_000, 32
# Indenting takes several times as long, and nobody reads a file of more parameters.
_MOST_INDENTED = 2000
_COMPACT = (",", ":")


def to_dict(estimate: EstimateRecord) -> dict[str, Any]:
    covariance, limits = estimate._covariance and estimate._covariance(), estimate._limits_to_save()
    se = None if estimate._covariance is None else estimate._covariance().se
    by_parameter = {"params": estimate._estimates, "se": se, "limits": limits}

    def by_name(values: Array | None) -> ByName | None:
        return None if values is None else ByName(estimate.names, values[estimate._named])

    mle = dict(zip(("mle", "se"), estimate._mle, strict=True)) if estimate._shows_prior_effect() else None
    public = {
        "format": FORMAT,
        "version": VERSION,
        "kind": estimate.kind,
        **{key: by_name(values) for key, values in by_parameter.items()},
        "n": float(estimate.n),
        "residual_df": float(estimate.residual_df),
        "loglik": float(estimate.loglik),
        "effective_parameters": float(estimate.effective_parameters),
        "counted_parameters": estimate._counted_parameters and float(estimate._counted),
        "aic": estimate.aic,
        "bic": estimate.bic,
        "log_evidence": float(estimate.log_evidence),
        "prior": prior_entry(estimate._prior()),
        "prior_conflict": estimate.prior_conflict,
        "notes": estimate.notes,
    }
    internal: dict[str, object] = {
        "prior_effect": mle,
        "prior_is_tested": estimate.prior_conflict is not None,
        "covariance_root": covariance and covariance.root,
        "covariance_note": covariance and covariance.note,
        "fingerprint": estimate._fingerprint(),
        "latent": None,
        "stand_ins": None if estimate._endless is None else estimate._values,
    }
    if (latent := estimate._latent) is not None:
        own = {key: None if values is None else values[latent] for key, values in by_parameter.items()}
        internal["latent"] = {"named": estimate._named, **own}
    arrays: list[Any] = []
    entries: dict[str, Any] = plain(public | estimate._state() | internal, arrays) | {"arrays": arrays}
    return entries | {"checksum": checksum(entries)}


def extended(document: dict[str, Any], further: dict[str, Any]) -> dict[str, Any]:
    """With further entries, which `mp.load` passes over."""
    entries = {key: value for key, value in document.items() if key != "checksum"} | plain(further)
    return entries | {"checksum": checksum(entries)} if further else document


def common_fields(saved: Saved) -> dict[str, Any]:
    """The fields of `Estimate` itself, from the entries that `to_dict` wrote."""
    params = saved.section("params").numbers()
    latent, covariance, mle, limits = read_latent(saved, len(params)), None, None, None
    size = len(params if latent is None else latent)

    def with_latent(key: str, named: Array) -> Array:
        if latent is None:
            return named
        whole, entries, count = np.empty((size, *named.shape[1:])), saved.section("latent"), size - len(named)
        whole[~latent] = named
        whole[latent] = entries.vector(key, count) if named.ndim == 1 else entries.matrix(key, count, 2)
        return whole

    if saved.has("se"):
        se = saved.section("se").numbers()
        if list(se) != list(params):
            raise saved.wrong("se")
        root = saved.root("covariance_root", size) if saved.has("covariance_root") else None
        note = saved.get("covariance_note", str) if saved.has("covariance_note") else ""
        covariance = known(Covariance(with_latent("se", np.array(list(se.values()))), root, note))
    if saved.has("limits"):
        by_name = saved.section("limits")
        if list(by_name.entries) != list(params):
            raise saved.wrong("limits")
        limits = with_latent("limits", by_name.pairs())
    if saved.has("prior_effect"):
        effect = saved.section("prior_effect")
        mle = effect.vector("mle", size), effect.vector("se", size)
    if saved.number("n") <= 0 and (saved.number("n"), saved.get("kind", str)) != (0, "track"):
        raise saved.wrong("n")
    values, endless = with_latent("params", np.array(list(params.values()))), None
    if saved.has("stand_ins"):
        shown, values = values, saved.vector("stand_ins", size)
        endless = np.where(np.isfinite(shown) | np.isnan(values), 0, shown)
        if np.isinf(values).any() or not np.array_equal(values[endless == 0], shown[endless == 0], equal_nan=True):
            raise saved.wrong("stand_ins")
    return {
        "names": tuple(params),
        "n": saved.number("n"),
        "residual_df": saved.number("residual_df"),
        "notes": saved.texts("notes"),
        "_values": values,
        "_endless": endless,
        "_latent": latent,
        "_counted_parameters": known(saved.number("counted_parameters")) if saved.has("counted_parameters") else None,
        "_covariance": covariance,
        "_prior": known(read_prior(saved, "prior")),
        "_loglik": known(saved.number("loglik")),
        "_effective_parameters": known(saved.number("effective_parameters")),
        "_log_evidence": known(saved.number("log_evidence")),
        "_prior_conflict": known(saved.number("prior_conflict") if saved.get("prior_is_tested", bool) else None),
        "_fingerprint": known(tuple(saved.vector("fingerprint", SIZE)) if saved.has("fingerprint") else None),
        "_saved_mle": mle,
        "_saved_limits": limits,
        "_has_wald_limits": limits is None,
    }


def read_latent(saved: Saved, n_named: int) -> BoolArray | None:
    if not saved.has("latent"):
        return None
    entries = saved.section("latent")
    latent = ~np.isin(np.arange(n_named + len(entries.vector("params"))), entries.vector("named", n_named))
    if np.count_nonzero(~latent) != n_named:
        raise entries.wrong("named")
    return latent


def checksum(entries: dict[str, Any]) -> str:
    """It covers the entries and their order, and not the layout of the file."""
    return _digest(json.dumps(entries, separators=_COMPACT, allow_nan=False).encode("ascii"))


def is_intact(content: bytes, entries: dict[str, Any], stated: object) -> bool:
    """Whether the `stated` checksum is that of the other entries. A large file holds the very text that it covers."""
    ending = f',"checksum":"{stated}"}}\n'.encode(errors="replace")
    if content.endswith(ending) and stated == _digest(content[: -len(ending)] + b"}"):
        return True
    try:
        return stated == checksum(entries)
    except ValueError:  # NaN and Infinity as bare words, which save() never writes
        return False


def _digest(text: bytes) -> str:
    return "sha256:" + hashlib.sha256(text).hexdigest()


def write(entries: dict[str, Any], path: str | os.PathLike[str]) -> None:
    layout: dict[str, Any] = {"indent": 1} if len(entries["params"]) <= _MOST_INDENTED else {"separators": _COMPACT}
    content = (json.dumps(entries, allow_nan=False, **layout) + "\n").encode("ascii")
    if excess := past_limits(content):
        raise InputError(f"This model cannot be saved, since it could not be loaded again. {excess}")
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def past_limits(content: bytes) -> str | None:
    """The limit that a file breaks, found without parsing it."""
    if len(content) > MAX_BYTES:
        return f"A model file has at most {MAX_BYTES:,} bytes."
    if sum(map(content.count, (b",", b"[", b"{"))) > MAX_VALUES:
        return f"A model file has at most {MAX_VALUES:,} values."
    return None


def prior_entry(prior: Prior) -> dict[str, Any] | None:
    """A prior or a law as JSON."""
    match prior:
        case None:
            return None
        case dict():
            return {"form": "by_name", "priors": {str(key): _keyed_entry(key, each) for key, each in prior.items()}}
        case Law():
            return {"form": saved_name(prior), "parameters": prior.parameters}
        case ElasticNet():
            return {"form": "elastic_net", "parameters": asdict(prior)}
        case Auto():
            return {"form": "auto", "law": prior.law, "units": prior.units}
        case Jeffreys():
            return {"form": "jeffreys"}
        case PenaltyMatrix():
            return {"form": "penalty_matrix", **prior.to_dict()}
        case PriorTerm():
            return {"form": "term", "name": prior.name if isinstance(prior, Unsaved) else type(prior).__name__}
        case MultivariateNormal():
            return {"form": "multivariate_normal", "names": prior.names, "mean": prior.mean, "cov": prior.cov}
        case JointNormal():
            return {"form": "joint_normal", "names": prior.names, "mean": prior.mean, "root": prior.root}


def _keyed_entry(key: Key, prior: SinglePrior) -> dict[str, Any] | None:
    entry = prior_entry(prior)
    return entry if isinstance(key, str) or entry is None else {**entry, "on": key}


def read_prior(saved: Saved, key: str) -> Prior:
    if saved.has(key) and saved.section(key).get("form", str) == "by_name":
        priors = saved.section(key).section("priors")
        return {_read_key(priors, name): _read_single_prior(priors, name) for name in priors.entries}
    return _read_single_prior(saved, key)


def _read_key(priors: Saved, name: str) -> Key:
    return priors.section(name).texts("on") if priors.has(name) and priors.section(name).has("on") else name


def _read_single_prior(saved: Saved, key: str) -> SinglePrior:
    if not saved.has(key):
        return None
    entry = saved.section(key)
    match entry.get("form", str):
        case "elastic_net":
            return ElasticNet(**entry.section("parameters").numbers())
        case "auto":
            return Auto(entry.get("law", str), entry.get("units", str))
        case "jeffreys":
            return Jeffreys()
        case "penalty_matrix":
            matrices = entry.section("matrices")
            return PenaltyMatrix.from_entries(
                [matrices.matrix(name, columns=3) for name in matrices.entries],
                entry.get("size", int),
                entry.texts("labels") if entry.has("labels") else None,
                entry.vector("strength"),
            )
        case "term":
            return Unsaved(entry.get("name", str))
        case "multivariate_normal":
            mean = entry.vector("mean")
            named = dict(zip(entry.texts("names"), mean.tolist(), strict=True)) if entry.has("names") else None
            return MultivariateNormal(named or mean, entry.matrix("cov"))
        case "joint_normal":
            names = entry.texts("names")
            return JointNormal(names, entry.vector("mean", len(names)), entry.root("root", len(names)))
        case form if form in LAWS:
            return LAWS[form](**entry.section("parameters").numbers())
        case form if kind := ScipyKind.named(form):
            return kind(*(entry.section("parameters").get(name, float) for name in kind.domains))
    raise saved.wrong(key)
