"""Fits in threads, in child processes and from a read-only install: the same answer, and no trace left."""

import json
import multiprocessing
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  its BLAS is loaded before the threads are counted
from threadpoolctl import threadpool_info, threadpool_limits

import maxpost as mp
from maxpost.threads import single_threaded_blas, threaded_blas

PENGUINS = Path(__file__).resolve().parents[1] / "examples" / "penguins.csv"
CALLERS_THREADS = 3


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def _callers_setting(monkeypatch):
    monkeypatch.setenv("MAXPOST_THREADS", "2")
    with threadpool_limits(CALLERS_THREADS, "blas"):
        if blas_threads() != {CALLERS_THREADS}:
            pytest.skip("this BLAS has no thread count to set")
        yield
        assert blas_threads() == {CALLERS_THREADS}


def large_data():
    """Enough rows to be split over the thread pool."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 12))
    return X, (rng.logistic(size=len(X)) < X[:, 0] - X[:, 1]).astype(float)


def one_of_each():
    X, y = large_data()
    fits = (
        mp.fit(X, y, family="binomial"),
        mp.fit("body_mass_g ~ bs(flipper_length_mm, df=4) + species", PENGUINS, prior={"species": "auto"}),
        mp.fit_distribution(np.exp(X[:, 0]), "weibull"),
        mp.fuse([1.0, 0.6, 0.37], lambda a, b: a * np.exp(-b * np.arange(3)), 0.1, start={"a": 2, "b": 1}),
    )
    return np.concatenate([np.r_[fit.params, fit.se, fit.loglik] for fit in fits])


def test_fits_from_several_threads_equal_those_from_one():
    together = threading.Barrier(3)

    def work(_):
        together.wait()
        return one_of_each()

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(work, range(3)))
    np.testing.assert_allclose(results, [one_of_each()] * 3, rtol=1e-9)


def test_threads_can_share_an_estimate_that_computes_on_first_use():
    X, y = large_data()

    def use(fit):
        return np.r_[fit.loglik, fit.baseline_cross_entropy, fit.se, fit.predict_interval(X[:3])["upper"]]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(use, [mp.fit(X, y, family="binomial")] * 4))
    np.testing.assert_allclose(results, [use(mp.fit(X, y, family="binomial"))] * 4, rtol=1e-9)


def test_a_failed_fit_restores_the_blas_threads():
    X, _ = large_data()
    with pytest.raises(mp.NoEstimateError):
        mp.fit(X, X[:, 0] > 0)
    assert blas_threads() == {CALLERS_THREADS}


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere fork is missing or unsafe")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_fit_has_its_own_pool_and_the_callers_blas_threads():
    expected = one_of_each()
    assert any(thread.name.startswith("maxpost-block") for thread in threading.enumerate())
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    child = context.Process(target=lambda: sender.send((one_of_each(), blas_threads())), daemon=True)
    with single_threaded_blas():
        child.start()
    sender.close()
    assert receiver.poll(120)
    found, threads = receiver.recv()
    child.join()
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert threads == {CALLERS_THREADS}


def test_a_spawned_process_sends_back_estimates_and_errors():
    X, y = large_data()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(exec, "import scipy.linalg, threadpoolctl; threadpoolctl.threadpool_limits(3)").result()
        large = pool.submit(mp.fit, X, y, family="binomial").result()
        from_file = pool.submit(mp.fit, "sex ~ bs(body_mass_g, df=4) + species", PENGUINS).result()
        law = pool.submit(mp.fit_distribution, np.exp(X[:, 0]), "weibull").result()
        error = pool.submit(mp.fit, "y ~ x", {"y": [False, False, True, True], "x": [1, 2, 3, 4]}).exception()
        libraries = pool.submit(threadpool_info).result()
    assert large.summary() == mp.fit(X, y, family="binomial").summary()
    here = mp.fit("sex ~ bs(body_mass_g, df=4) + species", PENGUINS)
    np.testing.assert_allclose(from_file.predict(PENGUINS), here.predict(PENGUINS), rtol=1e-9)
    assert law.summary() == mp.fit_distribution(np.exp(X[:, 0]), "weibull").summary()
    assert isinstance(error, mp.NoEstimateError)
    assert error.columns == ["x"]
    assert {library["num_threads"] for library in libraries} == {3}


def test_a_read_only_install_fits_and_reports(tmp_path):
    """Permissions do not bind root, so the test also checks that nothing was written."""
    site, out = tmp_path / "site", tmp_path / "out"
    shutil.copytree(Path(mp.__file__).parent, site / "maxpost", ignore=shutil.ignore_patterns("__pycache__"))
    out.mkdir()
    installed = {path: path.stat().st_mtime_ns for path in (site, *site.rglob("*"))}
    for path in installed:
        path.chmod(0o555)
    command = ["fit", PENGUINS, "body_mass_g ~ flipper_length_mm", "--json", "--report", out / "mass.html"]
    try:
        # With -m, the package in the working folder comes before any other.
        printed = subprocess.check_output([sys.executable, "-B", "-m", "maxpost", *command], cwd=site)
    finally:
        for path in installed:
            path.chmod(0o755)
    assert json.loads(printed)["params"]["flipper_length_mm"] == pytest.approx(49.6856, abs=1e-4)
    assert "<figure" in (out / "mass.html").read_text(encoding="utf-8")
    assert {path: path.stat().st_mtime_ns for path in (site, *site.rglob("*"))} == installed


@pytest.mark.parametrize("allowed", [1, 2])
def test_a_long_factorisation_takes_no_more_threads_than_the_caller_allows(monkeypatch, allowed):
    monkeypatch.setenv("MAXPOST_THREADS", "4")
    with threadpool_limits(allowed), threaded_blas():
        assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {allowed}
