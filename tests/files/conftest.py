import ast
import re

import pytest

import maxpost as mp
from maxpost.tables.files import File, open_table, storage


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, and give its path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", 64)


@pytest.fixture(params=[16, storage.CHUNK_BYTES], ids=["streamed", "whole"])
def any_chunks(request, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", request.param)


@pytest.fixture
def read():
    return lambda path, columns=None, **options: open_table(File(path, **options)).read(columns).to_pydict()


@pytest.fixture
def column(saved):
    """Read some cells as a column of a CSV file."""

    def read(cells, uses=None, **options):
        path = saved("row,x\n" + "".join(f'r,"{cell}"\n' for cell in cells))
        return open_table(File(path, **options)).read(["x"], **(uses or {}))["x"].to_pylist()

    return read


@pytest.fixture
def remedies():
    """The options that a call's error offers, in its order, once the error is seen to match."""

    def offered(match, function, *arguments, **options):
        with pytest.raises(mp.InputError, match=match) as raised:
            function(*arguments, **options)
        found = re.findall(r"mp\.File\(path, (\w+)=(\[.*?\]|[^)]*)\)", str(raised.value))
        return [options | {name: ast.literal_eval(value)} for name, value in found]

    return offered
