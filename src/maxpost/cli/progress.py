"""A progress bar on long work, and only on a terminal."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.5


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """Show how much of the file is read, and after that, that the work goes on."""
    if not sys.stderr.isatty():
        yield
        return
    from maxpost.tables.files.table import watcher

    bar = _Bar(doing)
    token = watcher.set(bar.advance)
    bar.start()
    try:
        yield
    finally:
        bar.finished.set()
        bar.join()
        watcher.reset(token)


class _Bar(threading.Thread):
    def __init__(self, doing: str) -> None:
        super().__init__(daemon=True)
        self.finished = threading.Event()
        self._doing, self._share_read, self._began = doing, 0.0, time.monotonic()

    def advance(self, share_read: float) -> None:
        self._share_read = share_read

    def run(self) -> None:
        if self.finished.wait(QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        with Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as live:
            while not self.finished.is_set():
                share, line = self._share_read, Table.grid(padding=(0, 1))
                is_reading = 0 < share < 1
                line.add_row(
                    self._doing,
                    ProgressBar(1 if is_reading else None, share, width=30),
                    f"{share:.0%} read," if is_reading else "",
                    f"{time.monotonic() - self._began:.0f} s",
                )
                live.update(line, refresh=True)
                self.finished.wait(0.1)
