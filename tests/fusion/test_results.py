import pickle

import numpy as np
import pandas as pd
import pytest

import maxpost as mp

Z, T = np.array([5.1, 3.0, 1.9, 1.1, 0.7, 0.4]), np.arange(6.0)
LINE = np.column_stack([np.ones(6), T])
START = {"a": 4, "b": 1}


def decay(a, b):
    return a * np.exp(-b * T)


FITS = {
    "quantity": (lambda: mp.fuse(Z, noise=2, prior=mp.Normal(0, 5)), ([2.0],)),
    "estimated": (lambda: mp.fuse(Z, LINE), ([2.0], [1, 3])),
    "law": (lambda: mp.fuse(Z, noise=mp.StudentT(4, 0, 2)), ([2.0],)),
    "correlated": (lambda: mp.fuse(Z, LINE, np.eye(6) + 0.1), ([2.0], [1, 3], 1)),
    "function": (lambda: mp.fuse(Z, decay, 0.1, start=START, bounds={"b": (0, None)}), (Z, decay)),
    "likelihood": (lambda: mp.maximize(lambda m: -m * m, [1], prior=mp.Normal(1, 2)), (lambda m: -m * m,)),
}


@pytest.mark.parametrize(("make", "more"), FITS.values(), ids=FITS)
def test_a_saved_estimate_shows_and_updates_as_it_did(make, more, tmp_path):
    fit = make()
    fit.save(tmp_path / "fit.json")
    loaded = mp.load(tmp_path / "fit.json")
    assert loaded.to_dict() == fit.to_dict()
    assert str(loaded) == str(fit)
    for again in (loaded, pickle.loads(pickle.dumps(fit))):
        assert again.update(*more).to_dict() == fit.update(*more).to_dict()
        with pytest.raises(mp.InputError, match="needs the rows"):
            again.interval(method="profile")


def test_a_saved_estimate_holds_no_readings():
    fit = mp.fuse(np.random.default_rng(0).normal(size=5000), noise=np.ones(5000))
    assert len(pickle.dumps(fit)) < 3000
    assert len(str(fit.to_dict())) < 3000


def test_the_picture_keeps_an_outlier_among_many_readings():
    z = np.random.default_rng(0).normal(size=10_000)
    z[1001] = 9
    readings, residuals = mp.fuse(z, noise=1)._panels()
    assert 9 in readings.layers[0].y
    assert len(residuals.layers[-1].y) < 2100


def test_compare():
    fits = {"line": mp.fuse(Z, LINE), "decay": mp.fuse(Z, decay, start=START)}
    assert list(mp.compare(fits).index) == ["decay", "line"]
    with pytest.raises(mp.InputError, match="different observations"):
        mp.compare({**fits, "logs": mp.fuse(np.log(Z), LINE)})


SHUFFLED = pd.Series(np.ones(6), index=[5, 4, 3, 2, 1, 0])
MISTAKES = {
    r"z\[1\] is nan": lambda: mp.fuse([1, None], noise=1),
    "Change its units": lambda: mp.fuse([1e-170, 2e-170]),
    "is nan": lambda: mp.fuse(np.ma.array([1, 2], mask=[0, 1]), noise=1),
    "no readings": lambda: mp.fuse([], noise=1),
    "real number": lambda: mp.fuse([1j, 2], noise=1),
    "one list": lambda: mp.fuse(np.ones((3, 2)), noise=1),
    "noise=…": lambda: mp.fuse(Z, 0.5),
    r"noise\[2\] is 0": lambda: mp.fuse([1, 2, 3], noise=[1, 1, 0]),
    r"noise has shape \(2,\)": lambda: mp.fuse(Z, noise=[1, 1]),
    "symmetric": lambda: mp.fuse([1, 2], noise=[[1, 0.5], [0, 1]]),
    "positive definite": lambda: mp.fuse([1, 2], noise=np.ones((2, 2))),
    "law of counts": lambda: mp.fuse(Z, noise=mp.Poisson(1)),
    "edge of its support": lambda: mp.fuse(Z, noise=mp.Exponential(1)),
    "cannot be estimated": lambda: mp.fuse([1]),
    "different orders": lambda: mp.fuse(pd.Series(Z), noise=SHUFFLED),
    "a row for each": lambda: mp.fuse(Z, LINE.T, 1),
    r"model\[0, 0\] is inf": lambda: mp.fuse([1], [[np.inf]], 1),
    "first guess": lambda: mp.fuse(Z, decay, 1),
    "from outside": lambda: mp.fuse(Z, lambda t, a, b: a * t, 1, start=START),
    "predict every reading": lambda: mp.fuse(Z[:5], decay, 1, start=START),
    "At the start": lambda: mp.fuse(Z, lambda a: np.log(a * T), 1, start=[1]),
    "two answers": lambda: mp.fuse(Z, lambda a: a + np.random.default_rng().normal(size=6), 1, start=[1]),
    "outside its bounds": lambda: mp.fuse(Z, decay, 1, start=START, bounds={"a": (0, 1)}),
    "less than upper": lambda: mp.fuse(Z, decay, 1, start=START, bounds={"a": (4, 4)}),
    "no parameter to bound 'A'": lambda: mp.fuse(Z, decay, 1, start=START, bounds={"A": (0, 9)}),
    "allows no value": lambda: mp.fuse(Z, noise=1, prior=mp.Gamma(2, 1), bounds={"x": (None, 0)}),
    "belong to mp.fit": lambda: mp.fuse(Z, LINE, 1, "auto"),
    "own noise": lambda: mp.fuse(Z, noise=np.full(6, 2)).update([1]),
    "with model=": lambda: mp.fuse(Z, LINE).update([1]),
    "Give them a start": lambda: mp.fuse(Z, decay, start=START).update(Z, lambda a, c: a * c),
    r"add \.sum": lambda: mp.maximize(lambda m: -((Z - m) ** 2), {"m": 1}),
}


@pytest.mark.parametrize(("words", "call"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_explained(words, call):
    with pytest.raises(mp.InputError, match=words):
        call()
