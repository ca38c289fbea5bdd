"""Reference answers, kept beside the checkout because of their licences.

Where they are absent their tests skip, but in continuous integration, which sets CI, they fail.
"""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[2] / "shared" / "reference"


def cases(kind, folder=".", where=lambda case: True):
    """The chosen cases of one kind as pytest parameters, each with `data` as a full path."""
    listing = ROOT / folder / "cases.json"
    if not listing.exists():
        if os.environ.get("CI", "").lower() not in ("", "0", "false"):
            raise FileNotFoundError(f"No reference answers at {listing}, and CI does not pass without them.")
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"no reference answers at {listing}"))]
    found = json.loads(listing.read_text(encoding="utf-8"))[kind]
    for case in found:
        if "data" in case:
            case["data"] = listing.parent / case["data"]
    chosen = [pytest.param(case, id=case["name"]) for case in found if where(case)]
    assert chosen, f"No {kind} case in {listing} was chosen, so its test would be skipped."
    return chosen


def table(case):
    return pd.read_csv(case["data"], engine="pyarrow")
