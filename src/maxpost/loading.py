"""Opening a saved model. The file is only ever data."""

import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from maxpost.errors import InputError
from maxpost.estimate import document
from maxpost.estimate.base import Estimate
from maxpost.estimate.migration import migrated
from maxpost.estimate.saved import Saved

# The module that defines each kind. Only the one that is needed gets imported.
_MODULES = {
    "regression": "maxpost.regression.result.estimate",
    "distribution": "maxpost.distribution.estimate",
    "fusion": "maxpost.fusion.fusing",
    "track": "maxpost.fusion.tracking",
    "likelihood": "maxpost.fusion.maximizing",
    "mixture": "maxpost.mixture.estimate",
}
_AGAIN = "Restore the file from a copy, or fit and save the model again."


def load(path: str | os.PathLike[str], *, family: object = None) -> Estimate:
    """The estimate that `save` wrote. It has no rows, so it gives no profiles and no `prior_effect()`.

    A regression that was fitted with your own `Family` needs that `family` again.
    A file that is cut off, edited, past the limits or from a newer release is an `InputError`.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file that save() wrote; got a {type(path).__name__}.")
    try:
        return _restored(Saved(_verified(_read(Path(path).expanduser())).entries, family))
    except InputError as error:
        raise InputError(f"Cannot load {os.fspath(path)!r}. {error}") from error.__cause__


def _read(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > document.MAX_BYTES:
            raise InputError(f"A model file has at most {document.MAX_BYTES:,} bytes.")
        with path.open("rb") as file:
            content = file.read(size or document.MAX_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None
    if excess := document.past_limits(content):
        raise InputError(excess)
    return content


def _parsed(content: bytes) -> Any:
    too_deep = InputError(f"A model file is nested at most {document.MAX_DEPTH} deep.")
    try:
        parsed = json.loads(content)
    except RecursionError:
        raise too_deep from None
    except ValueError:
        if content.lstrip()[:1] in (b"", b"{"):
            raise InputError(f"It is cut off or damaged: it is not complete JSON. {_AGAIN}") from None
        return None
    level = [parsed] if type(parsed) in (dict, list) else []
    for _ in range(document.MAX_DEPTH):
        nested = (item.values() if type(item) is dict else item for item in level)
        level = [inner for item in nested for inner in item if type(inner) in (dict, list)]
    if any(level):
        raise too_deep
    return parsed


def _verified(content: bytes) -> Saved:
    parsed = _parsed(content)
    if not isinstance(parsed, dict) or parsed.get("format") != document.FORMAT:
        raise InputError("It is not a saved maxpost model. Name a file that save() or --save wrote.")
    saved, stated = Saved(parsed), parsed.pop("checksum", None)
    if (version := saved.get("version", int)) > document.VERSION:
        raise InputError(
            f"It has format version {version}, from a newer maxpost, and this one reads up to version "
            f"{document.VERSION}. Upgrade maxpost."
        )
    if not document.is_intact(content, parsed, stated):
        raise InputError(f"It was edited or damaged after it was saved: its checksum does not match. {_AGAIN}")
    if version < 1:
        raise saved.wrong("version")
    return migrated(saved)


def _restored(saved: Saved) -> Estimate:
    kind = saved.get("kind", str)
    if kind not in _MODULES:
        raise saved.wrong("kind")
    if saved.family is not None and not saved.has("user_family"):
        raise InputError("It was not fitted with a family of your own. Leave out family=.")
    import_module(_MODULES[kind])
    made = next(known for known in _kinds(Estimate) if vars(known).get("kind") == kind)
    try:
        estimate = made(**document.common_fields(saved) | made._restored(saved))
        estimate._description()  # it reads the kind's own numbers, and so finds those that are out of range
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise InputError(f"Its entries do not make a {kind} model. {_AGAIN}") from error
    return estimate


def _kinds(base: type[Estimate]) -> list[type[Estimate]]:
    return [kind for direct in base.__subclasses__() for kind in (direct, *_kinds(direct))]
