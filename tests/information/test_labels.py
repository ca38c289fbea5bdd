"""Labels in every container mean the same outcomes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import maxpost as mp
from maxpost.sklearn import MAPRegressor

P = np.array([[0.7, 0.2, 0.1], [0.2, 0.5, 0.3], [0.1, 0.3, 0.6], [0.5, 0.4, 0.1]])
PLACES = [0, 1, 2, 0]
LOSS = -np.log([0.7, 0.5, 0.6, 0.5]).mean()


def ordered(labels, order):
    categorical = pd.Categorical(labels, order, ordered=True)
    containers = [categorical, pd.Series(categorical), pa.array(categorical), pa.chunked_array([pa.array(categorical)])]
    return [*containers, pl.Series(labels, dtype=pl.Enum(order))] if isinstance(order[0], str) else containers


@pytest.mark.parametrize("order", [["low", "mid", "high"], [2, 0, 1], ["low", "unused", "mid", "high"]])
def test_a_declared_order_names_the_columns(order):
    used = [label for label in order if label != "unused"]
    labels = [used[place] for place in PLACES]
    for column in ordered(labels, order):
        assert mp.log_loss(column, P) == pytest.approx(LOSS)
        assert mp.log_loss(column, P[:, ::-1], classes=used[::-1]) == pytest.approx(LOSS)
        assert mp.log_loss(column, np.r_[P[:3], [[np.nan] * 3]], weights=[2, 1, 1, 0]) == pytest.approx(
            -np.log([0.7, 0.7, 0.5, 0.6]).mean()
        )
        assert mp.kl(mp.Samples(column), [0.5, 0.25, 0.25]) == pytest.approx(0)


def test_a_declared_order_covers_a_class_that_is_absent():
    for column in ordered(["low", "low"], ["low", "high"]):
        assert mp.log_loss(column, [0.1, 0.2]) == pytest.approx(-np.log([0.9, 0.8]).mean())


@pytest.mark.parametrize("order", [["low", "high"], ["low", "mid", "high"]])
def test_the_loss_of_a_fit_with_ordered_classes(order):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    y = pd.qcut(x + noise, len(order), labels=order)
    fit = mp.fit(x, y)
    assert mp.log_loss(y, fit.predict(x)) == pytest.approx(fit.cross_entropy)


@pytest.mark.parametrize("container", [list, np.array, pa.array, pl.Series, pd.Series])
def test_bytes_match_the_text_that_they_spell(container):
    classes = ["é", "z", "\\xe9"]
    labels = container([classes[place].encode() for place in PLACES])
    assert mp.log_loss(labels, P, classes=classes) == pytest.approx(LOSS)
    assert mp.kl(mp.Samples(labels), dict(zip(classes, [0.5, 0.25, 0.25], strict=True))) == pytest.approx(0)
    latin = container([b"\xe9", b"z", b"z", b"z"])
    with pytest.raises(mp.InputError, match="not UTF-8"):
        mp.log_loss(latin, P, classes=classes)
    assert mp.entropy(mp.Samples(latin)) == pytest.approx(stats.entropy([1, 3]))


def test_polars_objects_are_their_values():
    labels = pl.Series([f"class {place}" for place in PLACES], dtype=pl.Object)
    assert mp.entropy(mp.Samples(labels)) == pytest.approx(stats.entropy([2, 1, 1]))
    assert mp.mutual_information(labels, [0, 0, 1, 1]) == pytest.approx(np.log(2) / 2)
    assert mp.log_loss(labels, P) == pytest.approx(LOSS)


class Tensor:
    """Like torch's, it converts to an array, and its `take` wants one of its own kind."""

    def __init__(self, values):
        self.values = np.array(values)

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __iter__(self):
        return map(Tensor, self.values)

    def take(self, index):
        return Tensor(self.values.take(index.values))


@pytest.mark.parametrize("container", [list, Tensor])
@pytest.mark.parametrize("labels", [[0, 1, 2, -100], [0, 1, 1, -100], [0, 0, 0, -100], [0, 1, 2, np.nan]])
def test_padding_of_weight_zero_is_no_class(container, labels):
    expected = -np.log(P[range(3), labels[:3]]).mean()
    assert mp.log_loss(container(labels), P, weights=container([True, True, True, False])) == pytest.approx(expected)


def test_columns_of_a_shuffled_dask_table_stay_paired():
    x = np.random.default_rng(0).normal(size=800)
    left = dd.from_pandas(pd.DataFrame({"k": range(800), "x": x, "p": 1 / (1 + np.exp(-x))}), npartitions=8)
    table = left.merge(dd.from_pandas(pd.DataFrame({"k": range(800), "y": 1.0 * (x > 0)}), npartitions=8), on="k")
    assert mp.log_loss(table.y, table.p) == pytest.approx(np.log1p(np.exp(-abs(x))).mean())
    assert mp.mutual_information(table.x, table.y) == pytest.approx(mp.mutual_information(x, x > 0))
    model = MAPRegressor(prior=None).fit(table[["x"]], table.y)
    assert model.score(table[["x"]], table.y) == pytest.approx(np.corrcoef(x, x > 0)[0, 1] ** 2)
