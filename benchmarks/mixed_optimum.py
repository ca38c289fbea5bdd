"""Whether seeded gaussian mixed models all converge, and end as high as an independent search does.

`python -m benchmarks.mixed_optimum --models 500`. The exit status is 1 if any fails, or ends below the search from
lme4's start. A higher maximum that only another start finds is listed.
"""

import argparse
import sys
import warnings

import maxpost as mp
from benchmarks.mixed_judge import STARTS, Judge, seeded

PROMISED_NATS = 1e-6


def shortfalls(seed: int, starts: tuple[float, ...] = STARTS) -> tuple[float, float, bool]:
    """In nats below the judge's restricted and plain likelihoods; and whether the fit lies on an edge."""
    model = seeded(seed)
    fit = mp.fit(model.formula, model.table)
    is_singular = any(
        (group.sd == 0).any() or (group.correlation.abs().to_numpy() == 1).sum() > len(group.sd)
        for group in fit.groups.values()
    )
    return (
        Judge(model).greatest(starts) - fit.restricted_loglik,
        Judge(model, reml=False).greatest(starts) - fit.loglik,
        is_singular,
    )


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.mixed_optimum", description=__doc__)
    parser.add_argument("--models", type=int, default=500)
    count, found, lower, faults = parser.parse_args().models, [], [], []
    warnings.simplefilter("error")
    for seed in range(count):
        try:
            found.append(shortfalls(seed))
        except mp.Error as error:
            faults.append(f"- seed {seed}: {error}")
        else:
            if not max(found[-1][:2]) <= PROMISED_NATS:
                is_local = max(shortfalls(seed, (1.0,))[:2]) <= PROMISED_NATS
                line = f"- seed {seed}: {max(found[-1][:2]):.2g} nats below the judge"
                (lower if is_local else faults).append(line + ", as the search from lme4's start is" * is_local + ".")
    restricted, plain, singular = zip(*found, strict=True)
    print(f"{len(found)} of {count} converged, {sum(singular)} with a scale of 0 or a correlation of ±1.")
    for name, gaps in (("REML", restricted), ("Maximum likelihood", plain)):
        above = sum(gap < -PROMISED_NATS for gap in gaps)
        print(f"{name}: at most {max(gaps):.1e} nats below the judge, and above it in {above}.")
    print(*lower, *faults, sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
