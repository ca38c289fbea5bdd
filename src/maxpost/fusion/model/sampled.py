"""A start for a long curve, from a sample of its readings, at which the model is cheap."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from maxpost.arrays import Array
from maxpost.fusion.model.curves import CurveReadings
from maxpost.fusion.model.function import UserFunction
from maxpost.fusion.model.inputs import CurveModel, with_inputs
from maxpost.parametric.solution import least
from maxpost.priors.penalty import Penalty

# Two steps on all the readings then remain, of the usual ten. With fewer readings a sample saves nothing.
_LEAST_READINGS, _SHARE = 50_000, 1 / 32


def sampled_start(readings: CurveReadings, curve: CurveModel, start: Array) -> Array:
    """It is `start` again, unless the sample leads to a better place for all the readings."""
    z, noise, function = readings.z, readings.noise, readings.function
    if len(z) < _LEAST_READINGS or (x := curve.along(len(z))) is None or not noise.is_normal or noise.upper is not None:
        return start
    # At random, since even steps would hide a period.
    rows = np.unique(np.random.default_rng(0).integers(len(z), size=int(_SHARE * len(z))))
    with suppress(Exception):  # the model may hold for its own x alone
        model = with_inputs(curve.versions[0], x[rows], function.parameters.shapes)
        few = UserFunction(model, function.parameters, "model")
        if np.allclose(few.at_start, function.at_start.reshape(-1)[rows], rtol=1e-6, atol=0):
            own = replace(noise, count=len(rows), scale=np.broadcast_to(noise.scale, z.shape)[rows])
            found = least(CurveReadings(z[rows], own, few, None, observed=False), Penalty.flat(len(start)), start)[0]
            before, after = (
                noise.standardised(z, each.reshape(-1)) for each in (function.at_start, readings.predict(found))
            )
            return found if after @ after < before @ before else start
    return start
