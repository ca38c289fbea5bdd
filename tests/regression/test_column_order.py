"""Among thousands of coefficients, automatic scales rest on probes, which must not follow the columns' places."""

import numpy as np
import pytest
from scipy import sparse

import maxpost as mp


def test_the_order_and_signs_of_many_columns_do_not_matter():
    rng = np.random.default_rng(0)
    X = (sparse.random_array((4000, 2500), density=0.003, rng=rng, format="csr") > 0) * 1.0
    y = rng.logistic(size=4000) < X @ rng.normal(0, 0.7, 2500)
    moved = (X @ sparse.diags_array(rng.choice([-2.0, 3.0], 2500)))[:, rng.permutation(2500)]
    first, second = (mp.fit(each, y, prior="auto", cov=None).predict(each) for each in (X, moved))
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_the_names_of_many_levels_do_not_matter():
    rng = np.random.default_rng(0)
    levels, names = rng.integers(0, 7000, (2, 100_000)), rng.permutation(7000)
    y = rng.logistic(size=100_000) < rng.normal(0, 0.7, 7000)[levels].sum(axis=0)
    first, second = (
        mp.fit("y ~ C(a) + C(b)", {"y": y, "a": a, "b": b}, prior="auto", cov=None) for a, b in (levels, names[levels])
    )
    assert first.prior["C(a)"].sd == pytest.approx(second.prior["C(a)"].sd, rel=1e-6)
