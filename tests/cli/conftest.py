import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from maxpost.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the examples in it."""
    shutil.copy(Path(__file__).parents[2] / "examples" / "penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(folder, capsys):
    """Run a command in this process, and check its exit status."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        outcome = Outcome(ended.value.code, *capsys.readouterr())
        assert outcome.status == status, (arguments, outcome.err)
        assert not (status and outcome.out)
        return outcome

    return run


@pytest.fixture
def line_model(run, folder):
    """A saved fit of y = 1 + 2x, whose residuals are orthogonal to x."""
    (folder / "line.csv").write_text("x,y\n0,1.5\n1,2.5\n2,4.5\n3,7.5\n")
    run("fit", "line.csv", "y ~ x", "--save", "line.json")
    return "line.json"
