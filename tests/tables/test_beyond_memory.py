"""A stream of files and a Dask cluster give the rows that the same table gives in memory."""

import os
import signal
import tempfile
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse
from table_helpers import all_rows, dense, learned, predicted

import maxpost as mp
from maxpost.designs.groups import StoredBlocks
from maxpost.formula import quantiles
from maxpost.tables.feeds import files as file_feed
from maxpost.tables.feeds.dask import OnWorkers
from maxpost.tables.files import FileTable

FORMULA = "y ~ g*x + C(k) + bs(z, df=6) + cr(x, df=4, constraints='center') + poly(scale(z), 3) + bs(x, df=4):h"
EXTRAS = {"weights": "w", "offset": "o", "cluster": "firm"}


def make_table(n=1500):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": np.sort(rng.gamma(2, size=n)).round(2),
            "g": rng.choice(["b", "c", "d"], n),
            "h": rng.choice(["u", "v"], n),
            "k": rng.integers(2008, 2011, n),
            "w": rng.integers(0, 4, n).astype(float),
            "o": rng.normal(size=n) / 10,
            "firm": rng.integers(0, 40, n),
        }
    )
    table.loc[n - 40 :, "g"] = "a"  # the reference level appears only in the last file
    eta = table.x - 0.3 * table.z + (table.g == "c")
    table["y"] = np.where(rng.random(n) < 1 / (1 + np.exp(-eta)), "pass", "fail")
    table["count"] = rng.negative_binomial(3, 3 / (3 + np.exp(eta / 2)))
    table["amount"] = rng.gamma(3, np.exp(eta / 2) / 3)
    table["claim"] = table.amount * (rng.random(n) < 0.6)
    table.loc[rng.choice(n, 20), "x"] = np.nan
    return table


TABLE = make_table()


@pytest.fixture
def streaming(monkeypatch):
    monkeypatch.setattr(file_feed, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(file_feed, "CHUNK_BYTES", 40_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for number, start in enumerate(range(0, len(TABLE), 500)):
        TABLE[start : start + 500].to_csv(folder / f"{number}.csv", index=False)
        TABLE[start : start + 500].to_parquet(folder / f"{number}.parquet", index=False)
    return folder


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def with_empty_partitions(table=TABLE):
    """The first and one inner partition have no rows."""
    pieces = [table[:0], table[:400], table[:0], table[400:1100], table[1100:]]
    return dd.from_map(lambda place: pieces[place], range(len(pieces)), meta=table[:0])


def assert_same_rows(result, expected):
    try:
        assert result.source.costly
        assert (result.encoder.names, result.encoder.labels) == (expected.encoder.names, expected.encoder.labels)
        assert (result.dropped, result.source.n_rows) == (expected.dropped, expected.source.n_rows)
        for text, state in expected.encoder.states.items():
            assert result.encoder.states[text].get("knots") == state.get("knots")
        for count in (50, result.source.n_rows):
            rows, wanted = all_rows(result, count), all_rows(expected, count)
            np.testing.assert_allclose(dense(rows.design), dense(wanted.design), atol=1e-12)
            for name in ("y", "weights", "offset", "cluster"):
                np.testing.assert_array_equal(getattr(rows, name), getattr(wanted, name))
        blocks = result.source.blocks().map(lambda rows: rows.y)
        assert blocks.total(lambda y: (len(y), y.sum())) == (len(wanted.y), pytest.approx(wanted.y.sum()))
    finally:
        result.close()


@pytest.mark.parametrize("pattern", ["*.csv", "*.parquet"])
def test_streamed_files(folder, streaming, pattern):
    result = learned(FORMULA, str(folder / pattern), **EXTRAS)
    assert_same_rows(result, learned(FORMULA, TABLE, **EXTRAS))
    encoder = learned(FORMULA, TABLE).encoder
    chunks = list(encoder.chunks(folder / pattern, {"offset": TABLE.o.to_numpy()}))
    assert len(chunks) > 3
    np.testing.assert_allclose(predicted(encoder, folder / pattern), predicted(encoder, TABLE), atol=1e-12)


def test_a_small_file_is_held_in_memory(folder):
    result = learned(FORMULA, folder / "*.csv")
    assert not result.source.costly
    assert result.encoder.names == learned(FORMULA, TABLE).encoder.names


def test_a_file_that_outgrows_its_estimate_is_streamed(tmp_path, monkeypatch):
    table = pd.DataFrame({"y": np.arange(20_000) % 2, "x": np.arange(20_000) % 3})
    table.to_csv(tmp_path / "a.csv.gz", index=False)
    monkeypatch.setattr(file_feed, "MEMORY_BYTES", 100_000)
    monkeypatch.setattr(file_feed, "CHUNK_BYTES", 40_000)
    assert_same_rows(learned("y ~ x", tmp_path / "a.csv.gz"), learned("y ~ x", table))


def test_arrays_beside_a_stream(folder, streaming):
    weights = TABLE.w.to_numpy()
    result = learned("y ~ z", folder / "*.csv", weights=weights, offset=2.0)
    assert_same_rows(result, learned("y ~ z", TABLE, weights=weights, offset=2.0))
    for wrong in (weights[:-1], np.append(weights, 1)):
        with pytest.raises(mp.InputError, match=f"weights has {len(wrong):,} rows"):
            learned("y ~ z", folder / "*.csv", weights=wrong)


def test_a_csv_is_parsed_once(folder, streaming, monkeypatch):
    calls, batches = [], FileTable.batches
    monkeypatch.setattr(FileTable, "batches", lambda *a, **k: calls.append(1) or batches(*a, **k))
    result = learned(FORMULA, folder / "*.csv")
    all_rows(result)
    result.close()
    assert len(calls) == 1


def test_an_error_names_the_file_and_line(folder, streaming):
    row = int(np.argmax(TABLE.z > 6))
    with pytest.raises(mp.InputError, match=rf"sqrt\(6 - z\).*line {row % 500 + 2} of .*{row // 500}\.csv"):
        learned("y ~ sqrt(6 - z)", folder / "*.csv")


@pytest.mark.parametrize("failure", [None, KeyboardInterrupt, mp.InputError])
def test_temporary_files_go_away(folder, streaming, monkeypatch, tmp_path, failure):
    opened, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **k: opened.append(make(dir=tmp_path)) or opened[-1])
    if failure is None:
        learned(FORMULA, folder / "*.csv").close()
    else:

        class Failing:
            def __contains__(self, name):
                raise failure

        with pytest.raises(failure):
            learned(FORMULA, folder / "*.csv", auto=Failing())
    assert {file.closed for file in opened} == {True}
    assert not os.listdir(tmp_path)


def test_knots_among_more_distinct_values_than_are_held(folder, streaming, monkeypatch):
    monkeypatch.setattr(quantiles, "DISTINCT_HELD", 300)
    monkeypatch.setattr(quantiles, "_MILESTONE_SPACING", 32)
    result = learned("y ~ cr(o, df=9) + cr(z, df=5)", folder / "*.parquet")
    result.close()
    for name, df in (("o", 9), ("z", 5)):
        expected = np.quantile(np.unique(TABLE[name]), np.linspace(0, 1, df))
        np.testing.assert_allclose(result.encoder.states[f"cr({name}, df={df})"]["knots"], expected, rtol=1e-13)


def test_dask_without_a_client():
    assert_same_rows(learned(FORMULA, with_empty_partitions(), **EXTRAS), learned(FORMULA, TABLE, **EXTRAS))


def test_dask_on_a_cluster(client):
    assert_same_rows(learned(FORMULA, with_empty_partitions(), **EXTRAS), learned(FORMULA, TABLE, **EXTRAS))
    encoder = learned(FORMULA, TABLE).encoder
    np.testing.assert_allclose(predicted(encoder, with_empty_partitions()), predicted(encoder, TABLE))


def test_errors_come_back_from_the_workers(client):
    with pytest.raises(mp.InputError, match=r"log\(x\) has no finite value in row \d+ of partition 1"):
        learned("y ~ log(x)", with_empty_partitions())
    with pytest.raises(mp.InputError, match="Did you mean 'firm'"):
        learned("y ~ z", with_empty_partitions(), cluster="frim")
    with pytest.raises(mp.InputError, match="Column 0 of X is nan in row"):
        learned(da.from_array(TABLE[["x"]].to_numpy(), 400), TABLE.y)


X = TABLE[["z", "o", "w"]].to_numpy()
Y = TABLE.amount.to_numpy()


@pytest.mark.parametrize(
    "make",
    [
        lambda: (da.from_array(X, (400, 2)), da.from_array(Y, 400)),
        lambda: (da.from_array(X, 400), da.from_array(Y, 410)),
        lambda: (da.from_array(X, 400), Y),
        lambda: (da.from_array(X, 400).map_blocks(sparse.csr_matrix), dd.from_pandas(TABLE.amount, 3)),
        lambda: (with_empty_partitions()[["z", "o", "w"]].values, with_empty_partitions().amount.values),
        lambda: (with_empty_partitions()[["z", "o", "w"]], with_empty_partitions().amount),
        lambda: (with_empty_partitions()[["z", "o", "w"]], TABLE.amount),
        lambda: (with_empty_partitions()[["z", "o", "w"]], da.from_array(Y, 700)),
    ],
)
def test_dask_x_and_y_are_paired_by_row(make):
    result = learned(*make(), offset=0.5)
    rows = all_rows(result)
    result.close()
    np.testing.assert_array_equal(dense(rows.design)[:, 1:], X)
    np.testing.assert_array_equal(rows.y, Y)


@pytest.mark.parametrize("pattern", ["*.csv", "*.parquet"])
def test_files_read_by_the_workers(folder, client, pattern):
    result = learned(FORMULA, OnWorkers(folder / pattern), **EXTRAS)
    assert_same_rows(result, learned(FORMULA, TABLE, **EXTRAS))
    with pytest.raises(mp.InputError, match=rf"sqrt\(6 - z\).*2\.{pattern[2:]}"):
        learned("y ~ sqrt(6 - z)", OnWorkers(folder / pattern))


def test_a_sample_stays_on_the_workers(client):
    result = learned("y ~ z", with_empty_partitions())
    process, n_rows = result.source.sampled(100).blocks().total(lambda rows: (os.getpid(), rows.design.n_rows))
    result.close()
    assert (process != os.getpid(), n_rows) == (True, 100)


FITS = {
    "gaussian": ("amount ~ g*x + bs(z, df=5)", {"precision": "k"}),
    "logistic": ("y ~ g + x + z", {"weights": "w", "offset": "o"}),
    "probit": ("y ~ g + x", {"link": "probit", "cov": "robust"}),
    "clustered": ("y ~ g + x", {"cluster": "firm"}),
    "trials": ("count ~ g + x", {"family": "binomial", "trials": "k"}),
    "softmax": ("g ~ x + h", {"prior": mp.Normal(0, 1)}),
    "poisson": ("count ~ g + x", {"family": "poisson", "offset": "o"}),
    "negative binomial": ("count ~ g + x", {"family": "negative_binomial"}),
    "gamma": ("amount ~ g + x", {"family": "gamma", "weights": "w"}),
    "tweedie": ("claim ~ g + x", {"family": "tweedie", "power": 1.5}),
    "laplace": ("y ~ g + x + z + o + h", {"prior": mp.Laplace(0, 0.1)}),
    "elastic net": ("amount ~ g + x + z + o + h", {"prior": mp.ElasticNet(30, 5)}),
    "student t": ("y ~ g + x", {"prior": mp.StudentT(3, 0, 1)}),
    "jeffreys": ("y ~ g + x", {"prior": "jeffreys"}),
    "auto": ("y ~ x + z + o", {"prior": "auto"}),
    "auto laplace": ("y ~ x + z + o", {"prior": mp.Auto("laplace")}),
    "pooled": ("amount ~ x + g + C(firm)", {"prior": {"g": "auto", "C(firm)": "auto"}}),
}


def assert_same_fit(name, table):
    formula, options = FITS[name]
    fit, expected = mp.fit(formula, table, **options), mp.fit(formula, TABLE, **options)
    assert (list(fit.params.index), fit.dropped) == (list(expected.params.index), expected.dropped)
    # Two fits within 1e-6 nats of one optimum may lie 0.003 standard errors apart.
    assert (np.abs(fit.params - expected.params) <= 0.003 * expected.se.fillna(0)).all()
    np.testing.assert_allclose(fit.se, expected.se, rtol=1e-3)
    for measure in ("loglik", "aic", "cross_entropy", "baseline_cross_entropy", "dispersion", "log_evidence"):
        assert getattr(fit, measure) == pytest.approx(getattr(expected, measure), rel=1e-5, nan_ok=True)
    assert fit.prior_conflict == pytest.approx(expected.prior_conflict, abs=0.01)
    return fit, expected


@pytest.mark.filterwarnings("ignore:.*prior.*:maxpost.errors.FitWarning")
@pytest.mark.parametrize("name", FITS)
def test_streamed_fits(folder, streaming, name):
    fit, expected = assert_same_fit(name, folder / "*.parquet")
    offset = {"offset": "o"} if "offset" in FITS[name][1] else {}
    np.testing.assert_allclose(fit.predict(folder / "*.csv", **offset), fit.predict(TABLE, **offset))
    assert fit.score(folder / "*.csv") == pytest.approx(expected.score(TABLE), rel=1e-5)


@pytest.mark.filterwarnings("ignore:.*prior.*:maxpost.errors.FitWarning")
@pytest.mark.parametrize("name", ["clustered", "softmax", "laplace", "auto"])
def test_fits_on_a_cluster(client, name):
    assert_same_fit(name, with_empty_partitions())


def test_separation_is_found_in_one_partition(client, tmp_path, streaming):
    table = TABLE.assign(h=TABLE.h.where((TABLE.index < 1490) | (TABLE.y == "pass"), "rare"))
    table.to_parquet(tmp_path / "rare.parquet")
    for data in (tmp_path / "rare.parquet", with_empty_partitions(table)):
        with pytest.raises(mp.NoEstimateError) as error:
            mp.fit("y ~ z + h", data)
        assert error.value.columns == ["h"]


def before_each_pass(monkeypatch, action):
    """Calls `action` with the number of each pass over all the rows."""
    passes, total = [], StoredBlocks.total

    def counted(blocks, function):
        if len(getattr(blocks.store, "futures", "many")) > 1:
            passes.append(function)
            action(len(passes))
        return total(blocks, function)

    monkeypatch.setattr(StoredBlocks, "total", counted)
    return passes


def test_few_passes(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400_000, 20)), columns=list("abcdefghijklmnopqrst"))
    table["y"] = rng.logistic(size=len(table)) < table.a - table.b / 2 - 1
    passes = before_each_pass(monkeypatch, lambda number: None)
    assert mp.fit("y ~ .", dd.from_pandas(table, 4)).se.notna().all()
    assert 0 < len(passes) <= 6


def test_workers_keep_nothing_after_a_fit(client):
    mp.fit("y ~ z", with_empty_partitions())
    deadline = time.monotonic() + 10  # the workers hear of it a moment later
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(client.has_what().values())


def test_a_worker_killed_during_the_fit(client, monkeypatch):
    def kill(number):
        if number == 2:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(client.run(os.getpid)[holder])
            os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

    killed = []
    before_each_pass(monkeypatch, kill)
    assert_same_fit("logistic", with_empty_partitions())
    assert len(killed) == 1
    assert killed[0] not in client.run(os.getpid).values()
