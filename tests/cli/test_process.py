"""What only a real process shows: signals, pipes, start-up and a cluster."""

import io
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from maxpost.cli import cluster, progress

MAXPOST = [sys.executable, "-m", "maxpost"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(number, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [*MAXPOST, "fit", "-", "y ~ x"],
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
        **PIPES,
    ) as process:
        process.stdin.write(b"x,y\n" + b"1,2\n" * 100_000)  # more than a pipe holds, so the copy has begun
        assert list(tmp_path.iterdir())
        process.send_signal(number)
        assert process.communicate(timeout=30) == (b"", b"")
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + number, [])


def test_a_closed_pipe_is_no_error_message(line_model):
    with subprocess.Popen([*MAXPOST, "predict", line_model, "line.csv"], **PIPES) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_completion_needs_no_heavy_import():
    asked = {"_MAXPOST_COMPLETE": "complete_bash", "COMP_WORDS": "maxpost fit d f --family po", "COMP_CWORD": "5"}
    command = [sys.executable, "-X", "importtime", *MAXPOST[1:]]
    done = subprocess.run(command, env=os.environ | asked, capture_output=True, text=True)
    assert done.stdout.split() == ["poisson"]
    assert "numpy" not in done.stderr


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(is_terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.progress("Fitting"):
        deadline = time.monotonic() + (20 if is_terminal else 0.2)
        while "Fitting" not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert ("Fitting" in screen.getvalue()) == is_terminal


def test_a_fit_on_a_cluster(run):
    distributed = pytest.importorskip("distributed")
    Path("part1.csv").write_text("x;y\n0;1,5\n1;2,5\n")
    Path("part2.csv").write_text("x;y\n2;4,5\n3;7,5\n")
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local:
        outcome = run("fit", "part*.csv", "y ~ x", "--scheduler", local.scheduler_address, "--json")
        assert local.scheduler.n_tasks > 0
    assert outcome.json["params"] == pytest.approx({"Intercept": 1, "x": 2})


def test_a_scheduler_that_does_not_answer(run, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "No Dask scheduler" in run("fit", "penguins.csv", "year ~ sex", "--scheduler", address, status=2).err
