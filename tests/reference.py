"""Reference answers, kept beside the checkout because of their licences. Tests skip where they are absent."""

import json
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[2] / "shared" / "reference"


def cases(kind, folder=".", where=lambda case: True):
    """The chosen cases of one kind as pytest parameters, each with `data` as a full path."""
    listing = ROOT / folder / "cases.json"
    if not listing.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"no reference answers at {listing}"))]
    found = json.loads(listing.read_text(encoding="utf-8"))[kind]
    for case in found:
        if "data" in case:
            case["data"] = listing.parent / case["data"]
    return [pytest.param(case, id=case["name"]) for case in found if where(case)]


def table(case):
    return pd.read_csv(case["data"], engine="pyarrow")
