"""Nats, bits and other units of information."""

from math import e, log

from maxpost.arrays import checked_positive
from maxpost.errors import InputError


def nats_per_unit(base: float | None) -> float:
    """What a result in nats is divided by."""
    if base is None:
        return 1.0
    if checked_positive("base", base) <= 1:
        raise InputError(f"base must be above 1, such as 2 for bits; got {base!r}.")
    return log(base)


def unit_name(base: float | None) -> str:
    return {None: "nats", e: "nats", 2: "bits", 10: "hartleys"}.get(base) or f"base-{base:g} units"
