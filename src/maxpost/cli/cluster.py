"""`--scheduler`: the files are read, and stay, on a Dask cluster's workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from maxpost.errors import InputError
from maxpost.tables.files import File

CONNECT_SECONDS = 10


@contextmanager
def on_cluster(data: File, address: str) -> Iterator[Any]:
    """Connect, and give the table that `mp.fit` takes."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'dask[distributed]'") from None
    from maxpost.tables.feeds.dask import OnWorkers

    table = OnWorkers(data)
    try:
        client = Client(address, timeout=CONNECT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r} ({error}). Give it as tcp://HOST:PORT.") from None
    with client:
        if not client.nthreads():  # type: ignore[no-untyped-call]
            raise InputError(f"The scheduler at {address!r} has no workers. Start some with: dask worker ADDRESS")
        yield table
