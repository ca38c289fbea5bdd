import numpy as np
import pytest
from scipy import stats

from maxpost.laws import shapes
from maxpost.laws.censored import between

PEERS = [
    (shapes.NORMAL, stats.norm),
    (shapes.LAPLACE, stats.laplace),
    (shapes.LOGISTIC, stats.logistic),
    (shapes.GUMBEL_MIN, stats.gumbel_l),
    (shapes.GUMBEL_MAX, stats.gumbel_r),
    (shapes.StudentShape(3), stats.t(3)),
]


@pytest.mark.parametrize(("shape", "peer"), PEERS)
@pytest.mark.parametrize("width", [1e-12, 1e-6, 0.01, 0.7])
def test_an_interval_has_the_derivatives_of_its_integrated_density(shape, peer, width):
    lower = np.array([-2.5, -0.9, 0.3, 1.8])
    nodes, weights = np.polynomial.legendre.leggauss(20)

    def log_mass(m, s):
        z = (lower + width * (nodes[:, None] + 1) / 2 - m) / np.exp(s)
        return np.log(weights @ peer.pdf(z) * width / 2) - s

    h = 1e-4  # the differences are then good to about 1e-6
    f = {(m, s): log_mass(m * h, s * h) for m in (-1, 0, 1) for s in (-1, 0, 1)}
    expected = [
        f[0, 0],
        (f[1, 0] - f[-1, 0]) / (2 * h),
        (f[0, 1] - f[0, -1]) / (2 * h),
        (f[1, 0] - 2 * f[0, 0] + f[-1, 0]) / h**2,
        (f[1, 1] - f[1, -1] - f[-1, 1] + f[-1, -1]) / (4 * h**2),
        (f[0, 1] - 2 * f[0, 0] + f[0, -1]) / h**2,
    ]
    with np.errstate(all="ignore"):
        found = between(shape, np.array([lower, lower + width]), np.full(4, width))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
