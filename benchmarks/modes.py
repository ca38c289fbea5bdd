"""Does a fit with `zero=` or `hurdle=` ever end below pscl or glmmTMB? Their likelihoods have several optima.

    python -m benchmarks.modes [PROBLEMS]

The problems are small and seeded. Many have few or no structural zeros, where the optima are hardest to tell apart.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import expit

import maxpost as mp
from benchmarks.harness import cleanup
from benchmarks.r import in_r

MEAN = "y ~ x + z + g"
# In nats: at a vast theta, the peers' own log-likelihoods are rounded by nearly this much.
SLACK = 1e-4

_EACH = """
sapply(split(data, data$problem), function(d) tryCatch({{
  zero <- as.character(d$zero[1]); hurdle <- d$option[1] == "hurdle"; poisson <- d$family[1] == "poisson"
  suppressWarnings({fit})
}}, error = function(e) NaN))
"""
_PEERS = {
    "pscl": f"""(if (hurdle) pscl::hurdle else zeroinfl)(as.formula(paste("{MEAN} |", sub("~", "", zero))), d,
        dist = if (poisson) "poisson" else "negbin")$loglik""",
    "glmmTMB": f"""-glmmTMB({MEAN}, d, ziformula = as.formula(zero), se = FALSE, family =
        paste0(if (hurdle) "truncated_", if (poisson) "poisson" else "nbinom2"))$fit$objective""",
}


def problem(number: int) -> pd.DataFrame:
    """Its columns `option`, `zero` and `family` hold the call."""
    rng = np.random.default_rng(number)
    rows, option = rng.choice([50, 150, 500]), rng.choice(["zero", "zero", "zero", "hurdle"])
    family, zero = rng.choice(["poisson", "negative_binomial"]), rng.choice(["~ 1", "~ x", "~ g", "~ x + z + g"])
    x, z, g = rng.normal(size=rows), rng.exponential(size=rows), rng.integers(3, size=rows)
    mean = rng.choice([0.7, 2, 8]) * np.exp(0.5 * x - 0.3 * z + 0.3 * g)
    if theta := rng.choice([0, 0.5, 3]):
        mean = rng.gamma(theta, mean / theta)
    logit = rng.choice([-np.inf, -2.5, -1, 0]) + rng.normal() * x + rng.normal(0, 0.7, 3)[g]
    y = rng.poisson(mean) * (rng.random(rows) > expit(logit))
    call = {"problem": number, "option": option, "zero": zero, "family": family}
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": np.array(list("abc"))[g], **call})


def ours(table: pd.DataFrame) -> tuple[str, float]:
    """The kind of outcome, and the log-likelihood."""
    option, zero, family = table.loc[0, ["option", "zero", "family"]]
    try:
        with warnings.catch_warnings(action="ignore", category=mp.FitWarning):
            fit = mp.fit(MEAN, table, family=family, **{option: zero})
    except mp.NoEstimateError:
        return "no estimate", np.nan
    if any("local optimum" in note for note in fit.notes):
        return "a local optimum, with a warning", fit.loglik
    return "an optimum" if np.isfinite(fit.params).all() else "a limit, with a warning", fit.loglik


def peers(tables: list[pd.DataFrame]) -> dict[str, np.ndarray]:
    with cleanup:
        stacked = pd.concat(tables)
        return {name: in_r(name, name, _EACH.format(fit=fit), stacked).run().answer for name, fit in _PEERS.items()}


def main(count: int = 120) -> int:
    """The exit status is 1 if a fit is below a peer's and does not say so."""
    tables = [problem(number) for number in range(count)]
    kinds, logliks = map(np.array, zip(*map(ours, tables), strict=True))
    gains = {name: logliks - theirs for name, theirs in peers(tables).items()}
    print("| outcome | fits |", *(f"above {name} | below it |" for name in gains), "\n|---" + "|---" * 5 + "|")
    for kind, fits in Counter(kinds).most_common():
        counts = (
            f"{np.sum(gain[kinds == kind] > 0.01)} | {np.sum(gain[kinds == kind] < -SLACK)} |"
            for gain in gains.values()
        )
        print(f"| {kind} | {fits} |", *counts)
    return int(any(((gain < -SLACK) & (kinds != "a local optimum, with a warning")).any() for gain in gains.values()))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
