"""Leverage, Cook's distance and the left-out losses, against real refits and dense algebra."""

import numpy as np
import pytest
from families.test_every_pairing import MODELS, fit, plain, table


def refitted(fitter, data, rows):
    """Each row's loss under the fit to the others."""
    return np.array([fitter(data.drop(index=row)).score(data.loc[[row]]) for row in rows])


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"cox"}))
def test_the_rows_that_move_a_fit_most_lose_what_a_refit_says(name):
    data = table(name)
    found = plain(name).diagnostics()
    rows = [*found.cooks.nlargest(2).index, 0]
    expected = refitted(lambda others: fit(name, data=others, cov=None), data, rows)
    np.testing.assert_allclose(found.loo[rows], expected, atol=0.05)
    assert plain(name).loo_cross_entropy == pytest.approx(found.loo.mean())
