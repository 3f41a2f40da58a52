"""Replaces several files of a directory in one step, even if the process is killed.

The old and the new files go into two folders of a hidden one. Each name in the directory becomes a symbolic link by
way of `current`, which points at the old folder, and one rename points that at the new. `settle` then moves the files
of `current` over the links, which finishes a swap or undoes it, and changes nothing that a reader sees.

Where there are no links, the old files are moved away before `current` appears, so the two sets never mix.
"""

import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_STAGING = ".ckw-export"


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """A parallel build may write several exports into one directory."""
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(directory / f"{_STAGING}.lock"):
            yield
    else:
        import fcntl  # Elsewhere than on Windows, filelock leaves its file behind.

        descriptor = os.open(directory, os.O_RDONLY)
        try:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def swap(directory: Path, old: Collection[str], new: Mapping[str, Iterable[bytes | memoryview]]) -> None:
    """Changes nothing if it raises. Hold the lock, and call `settle` before and after."""
    staging = directory / _STAGING
    for folder in (staging, staging / "old", staging / "new"):
        folder.mkdir()
    for name, pieces in new.items():
        with open(staging / "new" / name, "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
    names = sorted({*old, *new})
    if _prepare_links(directory, old, names):
        for name in names:
            os.replace(staging / "links" / name, directory / name)
        os.replace(staging / "next", staging / "current")
    else:
        for name in old:
            os.replace(directory / name, staging / "old" / name)
        os.replace(staging / "new", staging / "current")


def _prepare_links(directory: Path, old: Iterable[str], names: Iterable[str]) -> bool:
    """False on a file system that has none, such as FAT. Windows cannot rename over a link to a folder."""
    staging = directory / _STAGING
    if sys.platform == "win32":
        return False
    try:
        for folder in ("links", "kept"):
            (staging / folder).mkdir()
        for name in old:
            os.link((directory / name).resolve(), staging / "kept" / name)
        for name in names:
            os.symlink(_link_target(name), staging / "links" / name)
        os.symlink("new", staging / "next")
        os.symlink("kept", staging / "current")
    except OSError:
        return False
    return True


def settle(directory: Path) -> None:
    """Leaves plain files and no hidden folder, however far a swap got. Hold the lock."""
    staging, current = directory / _STAGING, _current(directory)
    # A link to a file that only the other set has leads nowhere.
    for name in os.listdir(directory):
        if _is_our_link(directory / name) and not (current / name).exists():
            os.unlink(directory / name)
    for name in os.listdir(current) if current.exists() else ():
        if _is_our_link(directory / name) or not os.path.lexists(directory / name):
            os.replace(current / name, directory / name)
    # `old` goes first, since without `current` it would count again.
    for folder in (staging / "old", staging):
        if folder.exists():
            shutil.rmtree(folder)


def find(path: Path) -> Path:
    """Where a file is, which after a kill on a file system without links may be the hidden folder."""
    staged = _current(path.parent) / path.name
    return staged if not os.path.exists(path) and os.path.exists(staged) else path


def _current(directory: Path) -> Path:
    staging = directory / _STAGING
    return staging / ("current" if os.path.exists(staging / "current") else "old")


def _link_target(name: str) -> str:
    return f"{_STAGING}/current/{name}"


def _is_our_link(path: Path) -> bool:
    with suppress(OSError):
        return os.readlink(path) == _link_target(path.name)
    return False
