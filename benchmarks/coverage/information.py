"""`entropy_interval`, with the number of outcomes known and unknown, and the temperature of `calibrate`."""

import numpy as np
from scipy.stats import entropy

import maxpost as mp
from benchmarks.coverage.harness import situation

_AT_A_BOUND = "a uniform law's entropy is the greatest that its outcomes allow"
_NO_BOUND = "so few draws cannot bound the number of outcomes"


def _zipf(outcomes: int, power: float = 1.0) -> np.ndarray:
    return np.arange(1.0, outcomes + 1) ** -power


def _register(title: str, weights: np.ndarray, draws: int, *, is_known: bool = True, forced: str = "") -> None:
    p, truth = weights / weights.sum(), entropy(weights)

    @situation(f"{title}, {draws:,} draws{'' if is_known else ', number of outcomes unknown'}", forced=forced)
    def run(generator: np.random.Generator) -> dict[str, bool]:
        sample = mp.Samples(generator.choice(len(p), draws, p=p), outcomes=len(p) if is_known else None)
        lower, upper = mp.entropy_interval(sample)
        return {"entropy": lower <= truth <= upper + 1e-12}  # the upper end can be the truth, but for rounding


_register("A coin that lands heads one time in five", np.array([4.0, 1]), 40)
_register("Uniform on 100 outcomes", np.ones(100), 30, forced=_AT_A_BOUND)
_register("Uniform on 100 outcomes", np.ones(100), 100, is_known=False)
_register("Geometric on 100 outcomes", 0.7 ** np.arange(100), 30)
_register("Geometric on 100 outcomes", 0.7 ** np.arange(100), 100, is_known=False)
_register("Zipf on 100 outcomes", _zipf(100), 30)
_register("Zipf on 100 outcomes", _zipf(100), 100, is_known=False)
_register("Zipf on 10,000 outcomes", _zipf(10_000), 30)
_register("Zipf on 10,000 outcomes", _zipf(10_000), 1000)
_register("Zipf on 10,000 outcomes", _zipf(10_000), 30, is_known=False, forced=_NO_BOUND)
_register("Zipf on 10,000 outcomes", _zipf(10_000), 3000, is_known=False)
_register("Zipf with power 1.5 on 1,000 outcomes", _zipf(1000, 1.5), 100)
_register("One outcome of a half and 1,000 rare ones", np.r_[1000, np.ones(1000)], 10)
_register("One outcome of a half and 1,000 rare ones", np.r_[1000, np.ones(1000)], 20)


def _register_temperature(rows: int, classes: int, spread: float) -> None:
    @situation(f"`calibrate`, {rows:,} rows of {classes} logits whose calibrated sd is {spread:g}")
    def run(generator: np.random.Generator) -> dict[str, bool]:
        z = generator.normal(0, spread, (rows, classes))
        lower, upper = mp.calibrate(2 * z, (z + generator.gumbel(size=z.shape)).argmax(axis=1)).interval()
        return {"temperature": lower <= 2 <= upper}


_register_temperature(40, 2, 1)
_register_temperature(100, 10, 10)
_register_temperature(200, 100, 3)
