import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_iris, load_wine
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import maxpost as mp
from maxpost.sklearn import MAPClassifier, MAPRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict the prior")
TIGHT = {"solver": "newton-cholesky", "tol": 1e-12}


@parametrize_with_checks([MAPClassifier(), MAPRegressor(), MAPRegressor(smooth=True)])
def test_scikit_learn_s_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3, 1: 0.5}])
def test_classifier_matches_logistic_regression(n_classes, class_weight):
    X, y = load_wine(return_X_y=True)
    X, y = StandardScaler().fit_transform(X), y % n_classes
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    ours = MAPClassifier(mp.Normal(0, 0.5), class_weight=class_weight).fit(X, y, weights)
    peer = LogisticRegression(C=0.25, class_weight=class_weight, **TIGHT).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-7)
    np.testing.assert_allclose(ours.intercept_, peer.intercept_, atol=1e-7)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-7)
    np.testing.assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-6)


def test_regressor_takes_a_prior_by_column_name():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(80, 2)), columns=["price", "shelf height"])
    y = rng.poisson(np.exp(X @ [0.3, -0.2]))
    ours = MAPRegressor("poisson", {"price": "normal(0, 1)", "shelf height": "normal(0, 1)"}).fit(X, y)
    peer = PoissonRegressor(alpha=1 / 80, **TIGHT).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), rtol=1e-7)
    with pytest.raises(ValueError, match="NaN"):
        ours.fit(X.mask(X > 2), y)


def test_grid_search_pipeline_and_pickle():
    X, y = load_iris(return_X_y=True)
    grid = {"mapclassifier__prior": ["normal(0, 0.001)", "auto", "laplace(0, 3)"]}
    pipeline = make_pipeline(StandardScaler(), MAPClassifier())
    search = GridSearchCV(pipeline, grid, cv=3, scoring="neg_log_loss", error_score="raise").fit(X, y)
    assert search.cv_results_["rank_test_score"][0] == 3
    copy = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(copy.predict_proba(X), search.predict_proba(X))
    assert copy.best_estimator_[-1].estimate_.loglik == search.best_estimator_[-1].estimate_.loglik


def test_sparse_text_pipeline():
    texts = ["cheap pills now", "cheap loans now", "win cheap prizes", "lunch at noon", "notes at noon", "noon talk"]
    labels = ["spam"] * 3 + ["ham"] * 3
    pipeline = make_pipeline(TfidfVectorizer(), MAPClassifier()).fit(texts * 3, labels * 3)
    assert pipeline.predict(["cheap prizes", "talk at noon"]).tolist() == ["spam", "ham"]


def test_a_smooth_regressor_finds_the_curves():
    rng = np.random.default_rng(2)
    X = pd.DataFrame({"y": rng.uniform(-3, 3, 1500), "shelf height": rng.uniform(0, 1, 1500)})
    X["open"] = rng.integers(0, 2, 1500)
    truth = np.sin(2 * X["y"]) + 4 * (X["shelf height"] - 0.5) ** 2 + X["open"]
    model = MAPRegressor().fit(X[:1000], response := truth[:1000] + rng.normal(0, 0.2, 1000))
    assert model.score(X[1000:], truth[1000:]) < 0.5
    model.set_params(smooth=True).fit(X[:1000], response)
    # About 20 effective parameters leave an error of 0.2·√(20/1000) = 0.03.
    assert np.std(model.predict(X[1000:]) - truth[1000:]) < 0.05
    assert len(model.estimate_.smooths) == 2
    assert not hasattr(model, "coef_")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X.mask(X > 2.9))


@pytest.mark.parametrize(("n_classes", "weightless"), [(2, None), (3, None), (3, 0), (4, 1)])
def test_a_smooth_classifier_s_scores_give_its_probabilities(n_classes, weightless):
    rng = np.random.default_rng(3)
    X = rng.uniform(-2, 2, (600, 2))
    logits = 2 * np.cos(2 * X[:, :1] + 2 * np.pi * np.arange(n_classes) / n_classes)
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    model = MAPClassifier(smooth=True).fit(X, y, y != weightless)
    scores, found = model.decision_function(X), model.predict_proba(X)
    np.testing.assert_allclose(softmax(np.c_[0 * scores, scores] if n_classes == 2 else scores, axis=1), found)
    truth = softmax(np.where(np.arange(n_classes) == weightless, -np.inf, logits), axis=1)
    assert np.abs(found - truth).mean() < 0.05


def test_smooths_of_a_sparse_matrix_are_refused_with_a_remedy():
    X, y = sparse.random(60, 2, density=0.9, random_state=0), np.arange(60.0)
    with pytest.raises(mp.InputError, match=r"X\.toarray"):
        MAPRegressor(smooth=True).fit(X, y)
    assert MAPRegressor(smooth=True).fit(X.toarray(), y).predict(X.toarray()).mean() == pytest.approx(y.mean())
