"""Safe use of PoCL: above all a private cache directory, filled from our own cache and saved to it.

PoCL aborts the process if a file in its cache is damaged or the disk is full, and lists no device if it cannot
write there. Program binaries would be the usual way round that, but asking for one compiles the kernel again.
"""

import atexit
import io
import os
import re
import shutil
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache as once
from pathlib import Path

import pyopencl as cl

from ckw_py.runtime import cache

_PREFIX = "ckw-pocl-"
_SPACE_NEEDED = 64 * 2**20
_RECENT_PROGRAMS = 4


def is_pocl(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language"


def major_version(device: cl.Device) -> int:
    return int(major[0]) if (major := re.match(r"\d+", device.driver_version)) else 0


def choose_safe_method(device: cl.Device) -> None:
    """PoCL 7.1's default way of running a group gets some loops between barriers wrong. CBS, new in 4.0, does not."""
    if is_pocl(device) and major_version(device) >= 4:
        os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")


class Workspace:
    """PoCL keeps a folder for each program here, and adds machine code to it for each new group size."""

    def __init__(self, parent: Path) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        _claim(self.path)
        self._process = os.getpid()
        self._lock = threading.RLock()
        # Each program's folders, and those of their files that our cache already has.
        self._programs: dict[cache.Key, tuple[set[Path], set[Path]]] = {}
        atexit.register(self._close)

    @contextmanager
    def building(self, key: cache.Key) -> Iterator[None]:
        """Restore a program's folder ahead of its build, and note it for saving."""
        with self._lock:
            before = set(self.path.glob("*/*"))
            restored = self._restore(key, before)
            yield
            if folders := set(self.path.glob("*/*")) - before:
                self._programs[key] = folders, restored
            # Saving as we go leaves most of the work done if the process is killed.
            for recent in list(self._programs)[-_RECENT_PROGRAMS:]:
                self._save(recent)

    def _restore(self, key: cache.Key, folders_in_use: set[Path]) -> set[Path]:
        payload = cache.load(key)
        if payload is None:
            return set()
        with zipfile.ZipFile(io.BytesIO(payload)) as archive:
            files = {self.path / name for name in archive.namelist()}
            # Two sources can share a folder, and code that is loaded must not be written over.
            if any(folders_in_use.intersection(file.parents) for file in files):
                return set()
            try:
                archive.extractall(self.path)
            except OSError:
                for file in files:
                    file.unlink(missing_ok=True)
                return set()
        return files

    def _save(self, key: cache.Key) -> None:
        folders, saved = self._programs[key]
        with suppress(OSError):
            files = {file for folder in folders for file in folder.rglob("*") if file.suffix in (".bc", ".so")}
            if files - saved:
                payload = io.BytesIO()
                with zipfile.ZipFile(payload, "w", strict_timestamps=False) as archive:
                    for file in files:
                        archive.write(file, file.relative_to(self.path))
                cache.store(key, payload.getvalue())
                saved |= files

    def _close(self) -> None:
        if os.getpid() == self._process:  # A forked child shares its parent's directory.
            for key in list(self._programs):
                self._save(key)
            shutil.rmtree(self.path, ignore_errors=True)


@once
def workspace() -> Workspace | None:
    """None if the user gave PoCL a directory, or if there is nowhere to make one."""
    if "POCL_CACHE_DIR" in os.environ or sys.platform == "win32":
        return None
    for find_parent in (cache.directory, tempfile.gettempdir):
        with suppress(OSError):
            parent = Path(find_parent())
            parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(parent)
            disk = os.statvfs(parent)
            # PoCL loads shared libraries from the directory.
            executable = not disk.f_flag & getattr(os, "ST_NOEXEC", 0)
            if executable and disk.f_bavail * disk.f_frsize >= _SPACE_NEEDED:
                return Workspace(parent)
    return None


def _claim(path: Path) -> int:
    """Lock a directory until the descriptor is closed or the process ends. Raises OSError if it is taken."""
    import fcntl  # Windows has none.

    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_abandoned(parent: Path) -> None:
    for path in parent.glob(_PREFIX + "*"):
        with suppress(OSError):
            # The age protects a directory that has been made but not yet claimed.
            if time.time() - path.stat().st_mtime > 60:
                os.close(_claim(path))
                shutil.rmtree(path)
