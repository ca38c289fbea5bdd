"""`fuse` and `maximize`: few readings, curved models, heavy tails, bounds and priors."""

from typing import Any

import numpy as np
from numpy.random import Generator

import maxpost as mp
from benchmarks.coverage.harness import covers, fires, situation

TIMES, DOSES = np.linspace(0, 4, 8), np.array([0.25, 0.5, 1, 2, 4, 8])
DECAY = {"a": 2.0, "rate": 1.0}
DECAY_PRIOR = {"a": mp.Normal(2, 0.5), "rate": mp.LogNormal(0, 0.5)}
HEAVY, SHARP = mp.StudentT(3, 0, 0.5), mp.Laplace(0, 0.5)


def decay(a: float, rate: float) -> np.ndarray:
    return a * np.exp(-rate * TIMES)


def design(generator: Generator, readings: int, parameters: int) -> np.ndarray:
    return np.column_stack([np.ones(readings), generator.normal(size=(readings, parameters - 1))])


def judged(fit: Any, truth: dict[str, float]) -> dict[str, Any]:
    return dict(zip(truth, covers(fit.interval(), np.array(list(truth.values()))), strict=True))


@situation("`fuse`, 4 readings of unknown noise")
def few_readings(generator: Generator) -> dict[str, Any]:
    return judged(mp.fuse(generator.normal(10, 0.3, 4)), {"x": 10})


@situation("`fuse`, a decay at 8 times")
def known_noise(generator: Generator) -> dict[str, Any]:
    return judged(mp.fuse(generator.normal(decay(**DECAY), 0.3), decay, 0.3, start=DECAY), DECAY)


@situation("`fuse`, a saturating curve at 6 doses, unknown noise")
def saturating(generator: Generator) -> dict[str, Any]:
    def response(top: float, half: float) -> np.ndarray:
        return top * DOSES / (half + DOSES)

    truth = {"top": 1.0, "half": 3.0}
    z = generator.normal(response(**truth), 0.07)
    return judged(mp.fuse(z, response, start=truth, bounds={"half": (0, None)}), truth)


@situation("`fuse`, a broken stick")
def broken_stick(generator: Generator) -> dict[str, Any]:
    def stick(level: float, slope: float, knot: float) -> np.ndarray:
        return level + slope * np.maximum(np.arange(20) / 2 - knot, 0)

    truth = {"level": 1.0, "slope": 1.0, "knot": 4.2}
    return judged(mp.fuse(generator.normal(stick(**truth), 0.5), stick, 0.5, start=truth), truth)


@situation("`fuse`, 5 readings with Student's t noise")
def heavy_tails(generator: Generator) -> dict[str, Any]:
    return judged(mp.fuse(HEAVY.sample(5, generator), noise=HEAVY), {"x": 0})


@situation("`fuse`, a plane through 10 readings with Laplace noise")
def absolute_errors(generator: Generator) -> dict[str, Any]:
    return {"each": covers(mp.fuse(SHARP.sample(10, generator), design(generator, 10, 3), SHARP).interval(), 0)}


@situation("`fuse`, 3 amounts that cannot be negative, one of them 0", forced="a bound")
def amounts(generator: Generator) -> dict[str, Any]:
    spectra, truth = np.abs(design(generator, 12, 3)), {"x0": 0.3, "x1": 0.0, "x2": 1.0}
    z = generator.normal(spectra @ list(truth.values()), 0.5)
    return judged(mp.fuse(z, spectra, 0.5, bounds=dict.fromkeys(truth, (0, None))), truth)


@situation("`fuse`, a decay under a prior")
def decay_under_a_prior(generator: Generator) -> dict[str, Any]:
    truth = {name: law.sample(1, generator)[0] for name, law in DECAY_PRIOR.items()}
    return judged(mp.fuse(generator.normal(decay(**truth), 0.4), decay, 0.4, DECAY_PRIOR, start=DECAY), truth)


@situation("`fuse`, 3 parameters under a Laplace prior, 6 readings")
def kinks(generator: Generator) -> dict[str, Any]:
    matrix, truth = design(generator, 6, 3), SHARP.sample(3, generator)
    return {"each": covers(mp.fuse(generator.normal(matrix @ truth), matrix, 1, SHARP).interval(), truth)}


@situation("`maximize`, a normal likelihood of 6 values")
def own_normal(generator: Generator) -> dict[str, Any]:
    x, truth = generator.normal(1, 2, 6), {"mean": 1.0, "sd": 2.0}
    fit = mp.maximize(lambda mean, sd: -6 * np.log(sd) - np.square((x - mean) / sd).sum() / 2, truth, {"sd": (0, None)})
    return judged(fit, truth)


@situation("`maximize`, a chance of 0.15 in 20 trials", forced="discrete data")
def own_binomial(generator: Generator) -> dict[str, Any]:
    k = generator.binomial(20, 0.15)
    return judged(mp.maximize(lambda p: k * np.log(p) + (20 - k) * np.log1p(-p), [0.5], {"p": (0, 1)}), {"p": 0.15})


@situation("`maximize`, 7 coefficients and a spread from 20 rows")
def own_regression(generator: Generator) -> dict[str, Any]:
    matrix, y = design(generator, 20, 7), generator.normal(size=20)

    def loglik(sd: float, **slopes: float) -> float:
        return -20 * np.log(sd) - np.square((y - matrix @ list(slopes.values())) / sd).sum() / 2

    truth = {"sd": 1.0} | {f"b{place}": 0.0 for place in range(7)}
    found = judged(mp.maximize(loglik, truth, {"sd": (0, None)}), truth)
    return {"sd": found.pop("sd"), "each coefficient": list(found.values())}


@situation("`chi2_pvalue`, a decay at 8 times", alpha=0.05)
def agreement(generator: Generator) -> dict[str, Any]:
    return {"p": fires(mp.fuse(generator.normal(decay(**DECAY), 0.3), decay, 0.3, start=DECAY).chi2_pvalue, 0.05)}


@situation("`chi2_pvalue`, 4 parameters from 10 readings with Student's t noise", alpha=0.05)
def agreement_of_heavy_tails(generator: Generator) -> dict[str, Any]:
    return {"p": fires(mp.fuse(HEAVY.sample(10, generator), design(generator, 10, 4), HEAVY).chi2_pvalue, 0.05)}


@situation("`chi2_pvalue`, 14 parameters from 32 readings with Gumbel noise", alpha=0.05)
def agreement_of_skewed_noise(generator: Generator) -> dict[str, Any]:
    noise = mp.Gumbel(0, 1)
    return {"p": fires(mp.fuse(noise.sample(32, generator), design(generator, 32, 14), noise).chi2_pvalue, 0.05)}


@situation("`prior_conflict`, 40 parameters under a Laplace prior, 5 readings", alpha=0.05)
def conflict_of_many(generator: Generator) -> dict[str, Any]:
    matrix = design(generator, 5, 40)
    z = generator.normal(matrix @ SHARP.sample(40, generator))
    return {"p": fires(mp.fuse(z, matrix, 1, SHARP).prior_conflict, 0.05)}


@situation("`prior_conflict` of `maximize` on 10 values, updated with 10", alpha=0.05)
def conflict_of_own_likelihood(generator: Generator) -> dict[str, Any]:
    def normal(x: np.ndarray) -> Any:
        return lambda mean, sd: -len(x) * np.log(sd) - np.square((x - mean) / sd).sum() / 2

    first = mp.maximize(normal(generator.normal(size=10)), {"mean": 0, "sd": 1}, {"sd": (0, None)})
    return {"p": fires(first.update(normal(generator.normal(size=10))).prior_conflict, 0.05)}


@situation("`prior_conflict` of `update`, after 4 readings of unknown noise", alpha=0.05)
def conflict(generator: Generator) -> dict[str, Any]:
    return {"p": fires(mp.fuse(generator.normal(size=4)).update(generator.normal(size=20)).prior_conflict, 0.05)}


def peak(x: np.ndarray, height: float, centre: float, floor: float) -> np.ndarray:
    return floor + height * np.exp(-np.square(x - centre) / 2)


@situation("`fuse`, a peak of 12 on a floor of 2 in 20 bins, with Poisson noise")
def histogram(generator: Generator) -> dict[str, Any]:
    x, truth = np.linspace(-5, 5, 20), {"height": 12, "centre": 0, "floor": 2}
    fit = mp.fuse(generator.poisson(peak(x, **truth)), peak, "poisson", x=x, start=truth)
    found = dict(zip(truth, covers(fit.interval(), np.array(list(truth.values()))), strict=True))
    return found | {"the curve": covers(fit.predict_interval(x), peak(x, **truth))}


@situation("`fuse`, three sensors of unknown noise, 6 readings each")
def sensors(generator: Generator) -> dict[str, Any]:
    sds = np.array([0.5, 1, 3])
    fit = mp.fuse(generator.normal(0, sds.repeat(6)), sensors=np.arange(3).repeat(6))
    return {"x": covers(fit.interval(), 0), "the noises": covers(fit.auxiliary, sds)}


@situation("`advance` and `update`, position and speed after 10 steps")
def tracking(generator: Generator) -> dict[str, Any]:
    motion, drift, state = np.array([[1.0, 1], [0, 1]]), np.array([0.01, 0.04]), generator.normal(size=2)
    track: Any = mp.fuse([generator.normal(state[0])], [[1, 0]], 1, mp.MultivariateNormal(np.zeros(2), np.eye(2)))
    for _ in range(10):
        state = motion @ state + generator.normal(0, np.sqrt(drift))
        track = track.advance(motion, drift).update(generator.normal(state[0]), [[1, 0]])
    return dict(zip(("position", "speed"), covers(track.interval(), state), strict=True))
