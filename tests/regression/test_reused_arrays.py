"""A fit's results are those of the data as they were, whatever becomes of the user's arrays."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from oracle import MODELS, draw, settings, with_ones
from scipy import stats

import maxpost as mp
from maxpost.sklearn import MAPClassifier, MAPRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict", "ignore:The counts are")
MEASURES = "loglik", "cross_entropy", "baseline_cross_entropy", "effective_parameters", "aic", "bic"


def reuse(*arrays):
    for array in arrays:
        array[:] = array[::-1] * 2


@pytest.mark.parametrize("rows", [100, 45_000])
@pytest.mark.parametrize("model", MODELS, ids="-".join)
def test_the_measures_are_those_of_the_rows_as_they_were(model, rows):
    rng = np.random.default_rng(0)
    X, y = draw(rng, *model, rows, 4)
    weights, precision = rng.integers(0, 3, rows).astype(float), rng.integers(1, 3, rows).astype(float)
    options = {"prior": mp.Normal(0, 1), **settings(*model)}
    fit = mp.fit(X, y, weights=weights, precision=precision, **options)
    twin = mp.fit(X.copy(), y.copy(), weights=weights.copy(), precision=precision.copy(), **options)
    # `score` takes each row's log-probability at its own prediction.
    expected = fit.score(X, y, weights=weights, precision=precision)
    reuse(X, y, weights, precision)
    assert fit.cross_entropy == pytest.approx(expected, rel=1e-9)
    for name in (*MEASURES, "log_evidence"):
        assert getattr(fit, name) == pytest.approx(getattr(twin, name), rel=1e-12), name
    assert len(mp.compare({"then": fit, "now": twin})) == 2


def test_a_large_poisson_likelihood_beside_statsmodels():
    X, y = draw(np.random.default_rng(0), "poisson", "log", 50_000, 5)
    offset = np.random.default_rng(1).normal(0, 0.1, len(y))
    expected = sm.GLM(y, with_ones(X), sm.families.Poisson(), offset=offset).fit().llf
    fit = mp.fit(X, y, family="poisson", offset=offset, cov=None)
    reuse(X, y, offset)
    assert fit.loglik == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("changed", ["X", "y"])
def test_a_lasso_on_a_working_set(changed, tmp_path):
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 600, 600)
    fit = mp.fit(X, y, prior=mp.Laplace(0, 0.01), dispersion=1)
    expected = stats.norm.logpdf(y, fit.predict(X)).sum()
    reuse({"X": X, "y": y}[changed])
    assert fit.loglik == pytest.approx(expected, rel=1e-10)
    assert "changed in place" in fit.summary()
    with pytest.warns(mp.FitWarning, match="changed in place"):
        assert fit.interval().isna().all(axis=None)
    fit.save(tmp_path / "lasso.json")
    assert mp.load(tmp_path / "lasso.json").loglik == pickle.loads(pickle.dumps(fit)).loglik == fit.loglik


def test_what_needs_a_refit_is_left_out_with_a_note(tmp_path):
    X, y = draw(np.random.default_rng(0), "binomial", "logit", 45_000, 5)
    fit, twin = (mp.fit(each, y, prior=mp.Normal(0, 1)) for each in (X, X.copy()))
    X[123] = 50
    for refit in (fit.prior_effect, lambda: fit.prior_conflict, lambda: fit.interval(method="profile")):
        with pytest.raises(mp.InputError, match="changed in place"):
            refit()
    np.testing.assert_array_equal(fit.interval(), twin.interval())
    assert list(fit.table()) == ["estimate", "se", "lower", "upper"]
    fit.save(tmp_path / "model.json")
    fit.report(tmp_path / "report.html")
    for kept in (fit, mp.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert "changed in place" in kept.summary()
        assert "Prior conflict" not in kept.summary()
        assert kept.aic == twin.aic


@pytest.mark.parametrize("prior", ["auto", "normal(0, 1)", "laplace(0, 1)"])
@pytest.mark.parametrize(("estimator", "family"), [(MAPRegressor, "gaussian"), (MAPClassifier, "binomial")])
def test_an_estimator_pickles_after_its_arrays_are_reused(estimator, family, prior):
    X, y = draw(np.random.default_rng(0), family, "logit" if family == "binomial" else "identity", 25_000, 10)
    model, twin = (estimator(prior=prior).fit(each, y) for each in (X, X.copy()))
    X *= 2
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(X), twin.predict(X))
    assert copy.estimate_.loglik == twin.estimate_.loglik
    assert copy.estimate_.aic == pytest.approx(twin.estimate_.aic, abs=0.01)


def test_clustered_limits_fall_back_on_the_number_of_clusters():
    X, y = draw(np.random.default_rng(0), "gaussian", "identity", 45_000, 5)
    fit = mp.fit(X, y, cluster=np.arange(45_000) % 30)
    reuse(X, y)
    np.testing.assert_allclose(fit.interval()["upper"], fit.params + stats.t.ppf(0.975, 29) * fit.se)
    assert "changed in place" in fit.summary()
