"""The tuning file. It is JSON, and all that it can do is pick one of the candidates that the code offers."""

import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ckw_py.errors import TuningError
from ckw_py.runtime.driver import cache
from ckw_py.runtime.driver.files import replace_whole

FORMAT, VERSION = "ckw_py tuning", 1

PathLike: TypeAlias = str | os.PathLike[str]
Entry: TypeAlias = dict[str, Any]

# Each forgets choices that were made from the file as it was.
on_change: list[Callable[[], object]] = []
# Counts those changes.
generation = 0
_chosen: Path | None = None


class Key(NamedTuple):
    name: str
    sizes: str
    device: str
    driver: str
    source: str


def use_file(path: PathLike | None) -> None:
    """Reads and stores winners in this file from now on. None goes back to CKW_TUNING_FILE or the default."""
    global _chosen
    chosen = None if path is None else Path(path).absolute()
    if chosen:
        read(chosen)
    _chosen = chosen
    _changed()


def current() -> Path:
    return Path(_chosen or os.environ.get("CKW_TUNING_FILE") or _default()).absolute()


def entries(path: Path, warn_if_missing: bool) -> list[Entry]:
    try:
        status = path.stat()
    except OSError:
        if warn_if_missing and path != _default():
            warnings.warn(f"the tuning file {path} is missing, so the default kernels are used", stacklevel=2)
        return []
    return _read_once(path, status.st_mtime_ns, status.st_size, status.st_ino)


def key_of(entry: Entry) -> Key:
    return Key(*(entry[field].strip() for field in Key._fields))


def read(path: Path) -> dict[str, Any]:
    """The whole document. A missing file is an empty one."""

    def damaged(problem: str) -> TuningError:
        return TuningError(f"the tuning file {path} is damaged: {problem}. Mend it, or delete it and tune again")

    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except FileNotFoundError:
        return {"format": FORMAT, "version": VERSION, "winners": []}
    except OSError as error:
        raise TuningError(f"the tuning file {path} cannot be read: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise damaged(f"line {error.lineno}, column {error.colno} is not JSON ({error.msg})") from None
    except (ValueError, RecursionError) as error:
        raise damaged(str(error)) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise TuningError(f'{path} is not a tuning file: it lacks "format": "{FORMAT}"')
    version = document.get("version")
    if not isinstance(version, int | float) or not version >= VERSION:
        raise damaged(f'"version" is {json.dumps(version)}, where the number {VERSION} is needed')
    if version > VERSION:
        raise TuningError(
            f"the tuning file {path} has version {version}, but this ckw_py reads version {VERSION}. "
            "Upgrade ckw_py, or tune into another file"
        )
    if not isinstance(document.get("winners"), list):
        raise damaged('"winners" must be a list')
    seen: dict[Key, int] = {}
    for number, entry in enumerate(document["winners"], 1):
        if not isinstance(entry, dict) or "settings" not in entry:
            raise damaged(f'winner {number} must be an object with "settings"')
        for field in Key._fields:
            if not isinstance(entry.get(field), str):
                raise damaged(f'winner {number} needs "{field}", as text')
        if (first := seen.setdefault(key_of(entry), number)) != number:
            raise damaged(f"winners {first} and {number} are for the same work")
    return document


def store(path: Path, entry: Entry) -> None:
    """Adds or replaces one winner."""
    with editing(path) as document:
        add(document, entry)


def add(document: dict[str, Any], entry: Entry) -> None:
    others = [each for each in document["winners"] if key_of(each) != key_of(entry)]
    document["winners"] = sorted([*others, entry], key=key_of)


@contextmanager
def editing(path: Path) -> Iterator[dict[str, Any]]:
    """The whole document, which replaces the file in one step if the block ends well. Other writers wait."""
    from filelock import FileLock  # It is slow to import, and only a search needs it.

    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock"), mode=0o666):
            yield (document := read(path))
            replace_whole(path, (json.dumps(document, indent=2) + "\n").encode(), durable=True)
    except OSError as error:
        raise TuningError(f"the tuning file {path} cannot be written: {error.strerror}") from None
    _changed()


def _default() -> Path:
    return cache.directory() / f"tuning-v{VERSION}.json"


def _changed() -> None:
    global generation
    generation += 1
    _read_once.cache_clear()
    for forget in on_change:
        forget()


@lru_cache(maxsize=16)
def _read_once(path: Path, *_: int) -> list[Entry]:
    return list(read(path)["winners"])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{json.dumps(name)} appears twice in one object")
        fields[name] = value
    return fields
