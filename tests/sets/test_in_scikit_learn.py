"""Censored responses in scikit-learn's model selection."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_score, train_test_split

import maxpost as mp
from maxpost.sklearn import MAPRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(120, 2)), np.arange(120)[::-1], ["a", "b"])
TIMES = pd.Series(np.ceil(5 * np.exp(X.a) * rng.weibull(2, 120)), X.index)
EVENTS = rng.random(120) < 0.7


def counted_concordance(risk, times, events, weights):
    is_later = (times[:, None] < times) | ((times[:, None] == times) & ~events)
    pairs = events[:, None] * is_later * np.outer(weights, weights)
    return (pairs * (np.sign(risk[:, None] - risk) + 1) / 2).sum() / pairs.sum()


@pytest.mark.parametrize("family", ["cox", "weibull", "gaussian"])
def test_cross_validation_splits_a_censored_response_and_gives_the_concordance(family):
    folds, times = KFold(2, shuffle=True, random_state=0), TIMES.to_numpy()
    model = MAPRegressor(family, prior=None)
    found = cross_val_score(model, X, mp.Censored.right(TIMES, EVENTS), cv=folds, error_score="raise")
    for score, (train, test) in zip(found, folds.split(X), strict=True):
        fit = mp.fit(X.iloc[train], times[train], family=family, event=EVENTS[train])
        risk = fit.predict(X.iloc[test]) * (1 if family == "cox" else -1)
        assert score == pytest.approx(counted_concordance(risk, times[test], EVENTS[test], np.ones(60)))


@pytest.mark.parametrize("smooth", [False, True])
def test_a_cox_model_s_score_is_no_r_squared_of_hazard_ratios(smooth):
    model, weights = MAPRegressor("cox", smooth=smooth).fit(X, TIMES), np.arange(120) % 3
    expected = counted_concordance(model.predict(X), TIMES.to_numpy(), np.ones(120, bool), weights)
    assert model.score(X, TIMES, weights) == pytest.approx(expected)


def test_chosen_rows_keep_their_labels():
    train, _, lives, _ = train_test_split(X, mp.Censored.right(TIMES, EVENTS), random_state=0)
    assert lives.lower.tolist() == TIMES[train.index].tolist()
    mp.fit(train, lives, family="weibull")
    with pytest.raises(mp.InputError, match="index of y differs"):
        mp.fit(train, lives[::-1], family="weibull")


def test_intervals_are_scored_by_their_cross_entropy():
    lives = mp.Censored(TIMES - 1, TIMES)
    with pytest.raises(mp.InputError, match="scoring=") as error:
        MAPRegressor("weibull").fit(X, lives).score(X, lives)
    assert "-model.estimate_.score(X, y)" in str(error.value)
    found = cross_val_score(
        MAPRegressor("weibull"), X, lives, cv=2, scoring=lambda model, X, y: -model.estimate_.score(X, y)
    )
    assert (found < 0).all()
