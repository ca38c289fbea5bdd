"""Writing a file completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from maxpost.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file beside `path`, with the same ending, and move it into place if the block succeeds.

    A file that is replaced keeps its permissions, and a symbolic link is followed.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name; got a {type(path).__name__}.")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    temporary = target.parent / f".{secrets.token_hex(6)}.{target.name[-50:]}"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {os.fspath(path)!r}: it is a folder or a device. Name a file.")
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror if target.parent.is_dir() else "Its folder does not exist"
        raise InputError(f"Cannot write {os.fspath(path)!r}. {cause or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
