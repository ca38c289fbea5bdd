"""A large linear mixed model's errors, from sums that a fixed column shares with an effect."""

import numpy as np
import pandas as pd
import pytest

import maxpost as mp


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("fixed", [["x"], ["nearly_x"], ["w", "x"], ["far", "x"]], ids="+".join)
def test_estimates_and_errors_are_those_of_generalised_least_squares(fixed, reml):
    rng, levels, size = np.random.default_rng(0), 600, 6
    g = np.arange(levels * size) % levels
    x, w, noise = rng.normal(size=(3, len(g)))
    y = 1 + x + rng.normal(size=levels)[g] + rng.normal(size=levels)[g] * x + noise
    nearly_x = np.where(np.arange(len(g)) < 3000, x, w)
    table = pd.DataFrame({"y": y, "x": x, "w": w, "far": w + 100, "nearly_x": nearly_x, "g": g})
    fit = mp.fit(f"y ~ {' + '.join(fixed)} + (1 + x | g)", table, reml=reml)

    found = fit.groups["g"]
    covariance = found.correlation.to_numpy() * np.outer(found.sd, found.sd)
    effects, columns = (
        np.column_stack([np.ones(len(g)), table[names]]).reshape(size, levels, -1).swapaxes(0, 1)
        for names in (["x"], [*fixed, "y"])
    )
    variances = effects @ covariance @ effects.mT + fit.dispersion * np.eye(size)
    gram = (columns.mT @ np.linalg.solve(variances, columns)).sum(axis=0)
    inverse = np.linalg.inv(gram[:-1, :-1])
    np.testing.assert_allclose(fit.params, inverse @ gram[:-1, -1], rtol=1e-7)
    np.testing.assert_allclose(fit.se, np.sqrt(inverse.diagonal()), rtol=1e-7)
    np.testing.assert_allclose(fit.cov, inverse, rtol=1e-6)
    np.testing.assert_array_equal(fit.table()["se"], fit.se)
