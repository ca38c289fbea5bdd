"""Few levels can give a linear normal model's likelihood two maxima."""

import sys
from pathlib import Path

import pytest

import maxpost as mp

sys.path.insert(0, str(Path(__file__).parents[2]))
from benchmarks.mixed_judge import Judge, seeded


@pytest.mark.parametrize(("reml", "sign"), [(True, 1), (False, 1), (False, -1)])
def test_the_likelihood_is_the_greater_of_them(reml, sign):
    model = seeded(311)
    judge = Judge(model, reml=False)
    lower, higher = judge.greatest((1.0,)), judge.greatest((5.0,))
    assert higher > lower + 0.09
    fit = mp.fit(model.formula, model.table.assign(x=sign * model.table.x), reml=reml)
    assert fit.loglik == pytest.approx(higher, abs=1e-6)
