"""`posterior()` and `log_posterior()`, and what the first returns."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from maxpost.arrays import Array, checked_level, floats, generator_for
from maxpost.errors import InputError, listed, unknown, warn
from maxpost.estimate.posterior.sampler import weighted_draws
from maxpost.estimate.posterior.target import Target
from maxpost.estimate.posterior.weights import effective_number

_MOST_DRAWS, _MOST_CELLS = 1_000_000, 50_000_000
# A normal law has 3, and an exponential one 9.
_MOST_KURTOSIS = 100
_SHOWN_ROWS = 40


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorSample:
    """Draws from the posterior itself, as `posterior()` gives them.

    Attributes:
        draws: Equally weighted, one a row. The columns are those of `params`, then the noise, the family's constants
            and the learned scales, and last any levels and spline coefficients. A draw may come more than once.
        effective_draws: How many independent draws they are worth.
        pareto_k: The shape of the tail of the importance weights. It is under 0.7, and the less the better.
        log_evidence: log p(data), in nats. NaN where the prior is improper, with the reason in `notes`.
        log_evidence_se: Its Monte Carlo error.
        notes: The default priors that were used, and what else a reader should know.
    """

    draws: pd.DataFrame
    effective_draws: float
    pareto_k: float
    log_evidence: float
    log_evidence_se: float
    notes: tuple[str, ...]
    _latent: int = 0

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """`mean`, `sd`, and the `lower` and `upper` ends of the central interval, for each column of `draws`."""
        values, tail = self.draws.to_numpy(), (1 - checked_level(level)) / 2
        # Around a draw, a column that is fixed has exactly its value and no spread.
        steps = values - np.where(np.isfinite(values[0]), values[0], 0)
        with np.errstate(all="ignore"):
            lower, upper = np.quantile(values, [tail, 1 - tail], axis=0)
            sd = np.sqrt(np.square(steps - steps.mean(axis=0)).sum(axis=0) / (len(values) - 1))
            columns = {"mean": values[0] + steps.mean(axis=0), "sd": sd, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, self.draws.columns)

    def __repr__(self) -> str:
        table = self.table().iloc[: self.draws.shape[1] - self._latent]
        evidence = f", log evidence {self.log_evidence:.2f}" if np.isfinite(self.log_evidence) else ""
        lines = [
            f"Posterior: {len(self.draws):,} draws worth {self.effective_draws:,.0f}, "
            f"Pareto k {self.pareto_k:.2f}{evidence}",
            table.to_string(float_format="{:.4g}".format, max_rows=_SHOWN_ROWS),
            *[f"table() also has {self._latent:,} levels or spline coefficients."] * bool(self._latent),
        ]
        return "\n".join([*lines, *self.notes])


def posterior_of(target: Target, n: int, seed: int | np.random.Generator | None) -> PosteriorSample:
    generator = generator_for(n, seed)
    if not 2 <= n <= (most := min(_MOST_DRAWS, _MOST_CELLS // len(target.names))):
        raise InputError(f"n must be from 2 to {most:,} for this fit; got {n:,}.")
    with target.reading():
        (draws, weights, notes), priors = weighted_draws(target, n, generator), target.priors()
        chosen, shown = weights.resampled(n, generator), len(target.names) - target.latent
        notes += _on_long_tails(target.names[:shown], draws[chosen, :shown])
    if target.caution:
        notes.append(target.caution)
        warn(target.caution)
    error = np.sqrt(max(1 / weights.effective - 1 / len(draws), 0))
    return PosteriorSample(
        pd.DataFrame(draws[chosen], columns=list(target.names), copy=False),
        effective_number(np.bincount(chosen).astype(float)),
        weights.k,
        weights.log_mean - priors.log_mass,
        float(error if np.isfinite(priors.log_mass) else np.nan),
        (*notes, *priors.notes),
        target.latent,
    )


def _on_long_tails(names: tuple[str, ...], draws: Array) -> list[str]:
    squares = np.square(draws - draws.mean(axis=0))
    is_long = np.square(squares / squares.sum(axis=0)).sum(axis=0) > _MOST_KURTOSIS / len(draws)
    if not is_long.any():
        return []
    return [
        f"The tails of {listed(compress(names, is_long), 4)} are so long that a mean and an sd rest on a few draws, "
        "and may not exist. Go by the limits."
    ]


def log_posterior_of(target: Target, needed: tuple[str, ...], draws: Any) -> Array | float:
    """`needed` are the names of `params`."""
    if hasattr(draws, "keys"):
        given = {name: draws[name] for name in draws.keys()}  # noqa: SIM118 (a Series would give its values)
    elif hasattr(draws, "columns"):
        given = {name: draws[name] for name in getattr(draws, "column_names", draws.columns)}
    else:
        given = _by_place(floats(draws, "draws"), needed, target)
    known = set(target.names)
    for name in given:
        if name not in known:
            raise unknown("parameter", name, target.names)
    if missing := [name for name in needed if name not in given]:
        raise InputError(f"draws lacks {listed(missing)}. Give a column for each parameter, as sample() does.")
    columns = [floats(values, f"draws[{name!r}]") for name, values in given.items()]
    if len(shapes := {each.shape for each in columns} - {()}) > 1 or any(len(each) > 1 for each in shapes):
        raise InputError("Each parameter in draws must have one number, or one list of as many as the others.")
    count = next(iter(shapes), (1,))[0]
    with target.reading():
        logs = target.log_posterior(dict(zip(given, (own + np.zeros(count) for own in columns), strict=True)), count)
    return logs if shapes else float(logs[0])


def _by_place(values: Array, needed: tuple[str, ...], target: Target) -> dict[str, Array]:
    widths = sorted({len(needed), len(target.names) - target.latent, len(target.names)})
    if values.ndim not in (1, 2) or values.shape[-1] not in widths:
        raise InputError(
            f"draws has shape {values.shape}. It needs a row for each draw, and {' or '.join(map(str, widths))} "
            f"columns in the order {listed(target.names)}. Or pass a table with those names."
        )
    return dict(zip(target.names, values.T, strict=False))
