import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import special
from sklearn import metrics

import maxpost as mp

LABELS, CLASSES = ["low", "high", "mid"], ["low", "mid", "high"]
ROWS = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.25, 0.5, 0.25]])


def test_the_stated_order_of_the_classes_is_kept():
    expected = pytest.approx(0.520216, abs=1e-6)
    table = pd.DataFrame(ROWS, columns=CLASSES)
    assert mp.log_loss(LABELS, ROWS, classes=CLASSES) == expected
    assert mp.log_loss([2, 0, 1], mp.Logits(np.log(ROWS)), classes=[2, 1, 0]) == expected
    assert mp.log_loss(LABELS, pd.DataFrame(ROWS), classes=np.array(CLASSES)) == expected
    for named in (table, pl.from_pandas(table), table.to_dict("list"), mp.Logits(np.log(table))):
        assert mp.log_loss(LABELS, named) == expected
    assert mp.log_loss(pd.get_dummies(LABELS), table) == expected
    assert mp.log_loss(pd.get_dummies(LABELS), ROWS, classes=CLASSES) == expected
    assert mp.log_loss(pd.Series(LABELS, list("abc"))[::-1], table.set_axis(list("abc"))) == expected
    assert mp.log_loss(["b", "a"], [0.2, 0.8], classes=["b", "a"]) == pytest.approx(-np.log(0.8))
    assert mp.log_loss([0, 1], [0.8, 0.2], classes=[1, 0]) == pytest.approx(-np.log(0.8))


@pytest.mark.parametrize(("rows", "classes"), [(20, 3), (140_000, 3), (3000, 100)])
@pytest.mark.parametrize("order", "CF")
def test_against_scikit_learn(rows, classes, order):
    generator = np.random.default_rng(0)
    z, weights = np.asarray(generator.normal(size=(rows, classes)), order=order), generator.random(rows)
    p, y = special.softmax(z, axis=1), np.arange(rows)[::-1] * classes // rows
    expected = pytest.approx(metrics.log_loss(y, p, sample_weight=weights), rel=1e-12)
    names = np.array([f"class {k:03}" for k in range(classes)])[y]
    for labels in (y, y + 1, y * 1.0, y[:, None], names, names.tolist(), pl.Series(names), np.eye(classes)[y]):
        assert mp.log_loss(labels, p, weights=weights) == expected
    assert mp.log_loss(y, mp.Logits(z), weights=weights) == expected
    assert mp.log_loss(y, p.astype("float32")) == pytest.approx(metrics.log_loss(y, p), rel=1e-7)


def test_more_classes_than_a_tile_holds():
    z, y = np.random.default_rng(0).normal(size=(3, 70_000)), [0, 69_999, 65_536]
    expected = pytest.approx(-special.log_softmax(z, axis=1)[range(3), y].mean())
    assert mp.log_loss(y, mp.Logits(z)) == expected
    assert mp.log_loss(y, special.softmax(z, axis=1)) == expected


def test_two_classes():
    p = np.array([0.9, 0.2, 0.6])
    expected = pytest.approx(-np.log([0.9, 0.8, 0.6]).mean())
    for labels in ([1, 0, 1], [True, False, True], ["yes", "no", "yes"], [1, -1, 1], [1.0, 0.0, 1.0]):
        assert mp.log_loss(labels, p) == expected
        assert mp.log_loss(labels, p[:, None]) == expected
        assert mp.log_loss(labels, mp.Logits(special.logit(p))) == expected
    assert mp.log_loss([1], [0.25], base=2) == mp.log_loss([(0, 1)], [(0.75, 0.25)], base=2) == 2
    assert mp.log_loss([0.25], [0.6]) == pytest.approx(-0.25 * np.log(0.6) - 0.75 * np.log(0.4))


def test_nothing_is_clipped_and_weight_zero_is_no_row():
    assert mp.log_loss([1, 0], [0.0, 0.5]) == np.inf
    assert mp.log_loss([1, 0], [0.0, 0.5], weights=[0, 3], base=2) == 1
    assert mp.log_loss([[0, 1], [2, 0], [0, 0]], [0.0, 0.5, 1.0], weights=[0, 3, 1], base=2) == 1
    assert str(mp.log_loss([1, 0], [1.0, 0.0])) == str(mp.log_loss([1, 0], mp.Logits([np.inf, -np.inf]))) == "0.0"
    assert mp.log_loss([0], mp.Logits([[-2000, 2000]])) == 4000
    assert mp.log_loss([1], mp.Logits([50])) == pytest.approx(np.exp(-50), rel=1e-14, abs=0)
    assert mp.log_loss([0], [1e-20]) == pytest.approx(1e-20, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((LABELS[:2], ROWS), "2 labels and 3 rows"),
        ((["a", "a", "b"], ROWS), "Pass classes="),
        (([0, 1, 3, 4], ROWS[[0, 1, 2, 2]]), "Pass classes="),
        (([0, -1, 0], ROWS), "Pass classes="),
        ((["yes"], [0.5]), "Pass classes="),
        ((LABELS, ROWS, ["low", "mid", "top"]), "'high' are not among"),
        ((LABELS, ROWS, ["low", "mid"]), "2 entries"),
        ((LABELS, ROWS, ["low", "low", "mid"]), "more than once"),
        ((LABELS, ROWS, set(CLASSES)), "in order"),
        ((LABELS, pd.DataFrame(ROWS, columns=CLASSES), LABELS), "Leave classes out"),
        ((LABELS, ROWS * 2), r"probabilities\[0, :\] sums to 2"),
        ((LABELS, np.log(ROWS)), "mp.Logits"),
        (([0, 1], [0.5, 1.5]), "1.5 at position 1"),
        (([0, 1], mp.Logits([0.5, np.nan])), "nan at position 1"),
        (([0, np.nan], [0.5, 0.5]), "missing"),
        (([0.9, 0.2], [1, 0]), "swapped"),
        ((LABELS, ROWS, None, [1, -1, 1]), r"weights\[1\] is -1"),
        ((LABELS, ROWS, None, [0, 0, 0]), "add up to 0"),
        ((LABELS, ROWS, None, [1, 1]), "each of the 3 rows"),
        (([], []), "empty"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(mp.InputError, match=message):
        mp.log_loss(*arguments)


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_a_row_of_weight_0_may_hold_anything(container):
    predictions = [[0.8, 0.2], [np.nan, np.nan], [0.3, 0.7]]
    loss = mp.log_loss(container(["a", "other", "b"]), predictions, weights=[1, 0, 3])
    assert loss == pytest.approx(-(np.log(0.8) + 3 * np.log(0.7)) / 4)
