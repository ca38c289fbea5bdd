"""Every row of X meets its own y, however Dask plans and shuffles them, or else the call is refused."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client

import maxpost as mp

RNG = np.random.default_rng(0)
N = 600
LEFT = pd.DataFrame({"k": RNG.permutation(N), "x": RNG.normal(size=N), "day": RNG.integers(0, 9, N)})
RIGHT = LEFT[["k"]].assign(y=2 * LEFT.x + RNG.normal(0, 0.1, N), w=1 + 9 * (LEFT.x > 0), o=LEFT.x**2).iloc[::-1]
WHOLE = LEFT.merge(RIGHT, on="k")
FIT = mp.fit("y ~ x", WHOLE)


def least_squares(weights=1):
    return np.polyfit(WHOLE.x, WHOLE.y, 1, w=np.sqrt(weights * np.ones(N)))[::-1]


def merged(**options):
    return dd.from_pandas(LEFT, 4).merge(dd.from_pandas(RIGHT, 4, sort=False), on="k", **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Wide enough that Dask fuses the files, and differently for one column than for several."""
    folder = tmp_path_factory.mktemp("parts")
    padding = {f"pad{place}": RNG.normal(size=N) for place in range(6)}
    for name, table in {"whole": WHOLE, "left": LEFT, "right": RIGHT}.items():
        dd.from_pandas(table.reset_index(drop=True).assign(**padding), 8).to_parquet(folder / name)
    return folder


TABLES = {
    "merge": lambda folder: merged(),
    "merge by tasks": lambda folder: merged(shuffle_method="tasks"),
    "merge, cut again": lambda folder: merged().repartition(npartitions=7),
    "merge, filtered": lambda folder: (table := merged())[table.k >= 0],
    "tied index": lambda folder: merged().set_index("day"),
    "tied sort": lambda folder: merged().sort_values("day"),
    "tied sort, filtered": lambda folder: merged().sort_values("day").query("k >= 0").assign(y=lambda t: t.y + 0),
    "sorted, then shuffled": lambda folder: merged().set_index("day").reset_index().shuffle("w"),
    "groups": lambda folder: dd.from_pandas(WHOLE, 4).groupby("k").mean(split_out=3),
    "parquet": lambda folder: dd.read_parquet(folder / "whole"),
    "merged parquet": lambda folder: dd.read_parquet(folder / "left").merge(dd.read_parquet(folder / "right"), on="k"),
    "own shuffle": lambda folder: dd.from_pandas(WHOLE, 4).map_partitions(lambda part: part.sample(frac=1)),
}


@pytest.mark.parametrize("name", TABLES)
def test_columns_of_one_frame(folder, name):
    table = TABLES[name](folder)
    np.testing.assert_allclose(mp.fit(table[["x"]], table.y).params, least_squares())
    np.testing.assert_allclose(mp.fit("y ~ x", table, weights=table.w).params, least_squares(WHOLE.w))
    assert FIT.score(table[["x"]], table.y) == pytest.approx(FIT.score(WHOLE))


@pytest.mark.parametrize("name", ["merge", "merge by tasks", "parquet"])
def test_arrays_of_one_frame(folder, name):
    table = TABLES[name](folder)
    for X, y in [(table[["x"]].values, table.y.values), (table[["x"]], table.y.values), (table.x.values, table.y)]:
        np.testing.assert_allclose(mp.fit(X, y).params, least_squares())


@pytest.mark.parametrize("name", ["merged parquet", "tied index", "sorted, then shuffled"])
def test_arrays_that_were_planned_apart_are_right_or_refused(folder, name):
    """Dask draws a sort's edges at random, so two plans may happen to agree."""
    table = TABLES[name](folder)
    try:
        outcome = mp.fit(table[["x"]], table.y.values).params.tolist()
    except mp.InputError as refusal:
        outcome = "table.persist()" in str(refusal)
    assert outcome in (True, pytest.approx(least_squares().tolist()))
    table = table.persist()
    np.testing.assert_allclose(mp.fit(table[["x"]], table.y.values).params, least_squares())


def test_columns_of_one_random_array():
    array = da.zeros((N, 2), chunks=(200, 2)).map_blocks(
        lambda block: np.random.default_rng().normal(size=(len(block), 1)) * [1, 2], dtype=float
    )
    np.testing.assert_allclose(mp.fit(array[:, :1], array[:, 1]).params, [0, 2], atol=1e-12)


def test_columns_in_a_dict():
    table = merged()
    np.testing.assert_allclose(mp.fit("y ~ x", {"x": table.x, "y": table.y}).params, least_squares())


@pytest.mark.parametrize(
    "arguments",
    [
        lambda table: (table[["x"]], table.y.compute()),
        lambda table: (table[["x"]], table.y.compute().to_numpy()),
        lambda table: (table[["x"]], table.y.persist()),
        lambda table: (table[["x"]].compute(), table.y),
        lambda table: ("y ~ x", {"x": table.x, "y": table.y.compute()}),
    ],
)
def test_values_computed_earlier_need_a_fixed_order(arguments):
    for table in (merged(), merged().set_index("day")):
        with pytest.raises(mp.InputError, match=r"cannot be paired.*persist"):
            mp.fit(*arguments(table))
    for table in (merged().persist(), merged().set_index("k", divisions=[0, 200, 400, N])):
        np.testing.assert_allclose(mp.fit(*arguments(table)).params, least_squares())


def test_predictions_of_shuffled_rows():
    table = merged().repartition(npartitions=7)
    with pytest.warns(mp.FitWarning, match=r"cannot be matched to them by position.*persist"):
        predicted = FIT.predict(table, offset=table.o)
    np.testing.assert_allclose(np.sort(predicted), np.sort(FIT.predict(WHOLE, offset="o")))
    for fixed in (table.persist(), table.sort_values("k"), table.set_index("k"), merged(shuffle_method="tasks")):
        np.testing.assert_allclose(FIT.predict(fixed), FIT.predict(fixed.compute()))


@pytest.mark.parametrize("name", ["merged parquet", "tied sort", "tied index"])
def test_a_shuffle_that_keeps_the_order(folder, name):
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        table = TABLES[name](folder)
        if name.startswith("tied"):
            with pytest.warns(mp.FitWarning, match="a sort with ties"):
                FIT.predict(table)
        else:
            np.testing.assert_allclose(FIT.predict(table), FIT.predict(table.compute()))
        with pytest.raises(mp.InputError, match="cannot be paired"):
            mp.fit(table[["x"]], table.y.compute().to_numpy())


def test_one_column_in_two_roles():
    table = merged()
    fit = mp.fit(table[["x"]], table.y, weights=table.w, precision=table.w, cluster=table.index)
    np.testing.assert_allclose(fit.params, least_squares(WHOLE.w**2))


def test_a_lazy_frame_whose_order_changes():
    groups = pl.from_pandas(WHOLE).lazy().group_by("k").mean().sort(pl.col("k").shuffle())
    np.testing.assert_allclose(mp.fit("y ~ x", groups).params, least_squares())
    with pytest.warns(mp.FitWarning, match=r"cannot be matched.*collect"):
        FIT.predict(groups)
    with pytest.raises(mp.InputError, match=r"cannot be paired.*collect"):
        mp.fit(groups.select("x"), groups.collect()["y"])
    np.testing.assert_allclose(FIT.predict(groups.sort("k")), FIT.predict(WHOLE.sort_values("k")))


def test_a_shuffle_runs_once_for_all_the_passes():
    calls = []
    table = merged().map_partitions(lambda part: calls.append(1) or part, meta=merged())
    mp.fit("y ~ bs(x, df=4) + C(day)", table, weights=table.w, cov="robust")
    assert len(calls) == table.npartitions


def test_values_cut_at_other_places(tmp_path):
    classes = pd.Series(pd.Categorical(np.where(WHOLE.y + RNG.normal(size=N) > 0, 3, 5)), name="c")
    expected = mp.fit(WHOLE[["x"]], classes)
    fit = mp.fit(dd.from_pandas(WHOLE[["x"]], 3), dd.from_pandas(classes, 7))
    assert fit.classes == [3, 5]
    np.testing.assert_allclose(fit.params, expected.params, atol=1e-3)  # both within 1e-6 nats of the optimum
    WHOLE.to_csv(tmp_path / "a.csv")
    small, large = (dd.read_csv(tmp_path / "a.csv", blocksize=size) for size in (9_000, 20_000))
    np.testing.assert_allclose(mp.fit(small[["x"]], large.y).params, least_squares())
    with pytest.raises(mp.InputError, match="y has 599 rows, but the data have 600"):
        mp.fit(small[["x"]], dd.from_pandas(WHOLE.y[1:], 2))
    with pytest.raises(mp.InputError, match="index of y differs"):
        mp.fit(dd.from_pandas(WHOLE[["x"]], 3), dd.from_pandas(WHOLE.y.set_axis(WHOLE.index + 1), 2))


@pytest.mark.parametrize("method", [None, "disk"])
def test_on_a_client(folder, method):
    options = {"processes": False, "n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    with Client(silence_logs=50, **options), dask.config.set({"dataframe.shuffle.method": method}):
        for table in (merged(), TABLES["merged parquet"](folder)):
            np.testing.assert_allclose(mp.fit(table[["x"]], table.y, weights=table.w).params, least_squares(WHOLE.w))
        table = merged()
        np.testing.assert_allclose(mp.fit(table[["x"]].values, table.y.values).params, least_squares())
        if method is None:
            np.testing.assert_allclose(FIT.predict(table), FIT.predict(table.compute()))


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_pandas_objects_whose_indexes_disagree():
    reverse = WHOLE[::-1]
    shares = pd.DataFrame({"a": WHOLE.w, "b": WHOLE.day + 1})
    softmax = mp.fit(WHOLE[["x"]], shares)
    for call in [
        lambda: mp.fit(WHOLE.x.rename(None), reverse.y),
        lambda: mp.fit(WHOLE.x.to_numpy(), WHOLE.y, weights=reverse.w),
        lambda: mp.fit(reverse[["x"]], dict(shares.items())),
        lambda: mp.fit(WHOLE[["x"]], dd.from_pandas(reverse.y, 2, sort=False)),
        lambda: softmax.score(reverse, shares),
        lambda: FIT.update(WHOLE, reverse.y),
        lambda: FIT.predict(WHOLE, offset=reverse.o),
    ]:
        with pytest.raises(mp.InputError, match=r"index of .* differs"):
            call()


def test_an_estimator_warns_of_a_loose_order_and_sees_the_column_names():
    from maxpost.sklearn import MAPRegressor

    frame = pd.DataFrame({"x": np.arange(400.0), "k": np.arange(400) % 17})
    model = MAPRegressor(prior=None).fit(frame[["x"]], 2 * frame.x + frame.k % 2 / 1000)
    table = dd.from_pandas(frame, 4).shuffle("k", shuffle_method="disk")
    with pytest.warns(match="same order twice"):
        model.predict(table[["x"]])
    table = table.persist()
    assert model.predict(table[["x"]]) == pytest.approx(2 * table.x.compute().to_numpy(), abs=0.01)
