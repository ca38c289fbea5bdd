"""The entries of an earlier format version, as the current one has them."""

from typing import Any

from maxpost.estimate.saved import Saved


def migrated(saved: Saved) -> Saved:
    entries = saved.entries
    for step in _STEPS[saved.get("version", int) - 1 :]:
        entries = step(Saved(entries))
    return Saved(entries)


def _from_version_1(saved: Saved) -> dict[str, Any]:
    """It keeps its numbers: Wald's limits, Pearson's dispersion for new outcomes, and HC0 for "robust"."""
    entries = saved.entries | {"limits": None}
    if entries.get("cov_kind") == "robust":
        entries["cov_kind"] = "HC0"
    if entries.get("se") is not None and entries.get("covariance_root") is None:
        entries["covariance_note"] = "This file holds only standard errors. Fit the model again."
    if entries.get("kind") == "regression":
        entries["model"] = saved.get("model", dict) | {"outcome_dispersion": entries.get("dispersion")}
    return entries


def _from_version_2(saved: Saved) -> dict[str, Any]:
    """It keeps its predictions of a pooled term's new levels, which were at the effect 0."""
    if saved.entries.get("kind") != "regression":
        return saved.entries
    return saved.entries | {"model": saved.get("model", dict) | {"averages_levels": False}}


_STEPS = (_from_version_1, _from_version_2)
