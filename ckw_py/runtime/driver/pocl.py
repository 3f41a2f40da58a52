"""Safe use of PoCL: above all a private cache directory, filled from our own cache and saved to it.

PoCL aborts the process if a file in its cache is damaged or the disk is full, and lists no device if it cannot
write there. Program binaries would be the usual way round that, but asking for one compiles the kernel again.
"""

import atexit
import hashlib
import io
import os
import re
import shutil
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache as once
from pathlib import Path
from typing import Any

import pyopencl as cl

from ckw_py.errors import DeviceError
from ckw_py.runtime.driver import cache

_PREFIX = "ckw-pocl-"
_SPACE_TO_START = 64 * 2**20
_SPACE_TO_COMPILE = 16 * 2**20
_RECENT_PROGRAMS = 4
# The caller's own programs land in our directory too. We never see their sources, so they share one entry.
_CALLERS_KEY = ("the caller's own PoCL programs",)
_CALLERS_PROGRAMS_KEPT = 128


def is_pocl(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language"


def major_version(device: cl.Device) -> int:
    return int(major[0]) if (major := re.match(r"\d+", device.driver_version)) else 0


def choose_safe_method(device: cl.Device) -> None:
    """PoCL 7.1's default way of running a group gets some loops between barriers wrong. CBS, new in 4.0, does not."""
    if is_pocl(device) and major_version(device) >= 4 and "POCL_WORK_GROUP_METHOD" not in os.environ:
        # PoCL's threads read it whenever a launch makes them compile, so it has to stay. Outside `os.environ`, it is in
        # no copy of that, and no one who restores that takes it away.
        os.putenv("POCL_WORK_GROUP_METHOD", "cbs")


def build(device: cl.Device, key: cache.Key, build_with: Callable[[str], Any]) -> Any:
    """The program that `build_with` makes, given one more option."""
    choose_safe_method(device)
    prepare_to_compile(device)
    # PoCL names a program's folder after its options too. This keeps apart programs that it would take for the same,
    # such as those for two CPUs that it calls "generic".
    option = f"-DCKW_PROGRAM_{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}"
    if (private := workspace()) and private.in_use:
        return private.build(key, lambda: build_with(option))
    return build_with(option)


def prepare_to_compile(device: cl.Device) -> None:
    """Make PoCL's directory again if it was deleted, and refuse to go on if PoCL could not write there."""
    if not is_pocl(device) or sys.platform == "win32":
        return
    private = workspace()
    folder = private.path if private and private.in_use else _own_directory()
    try:
        if private and private.in_use:
            private.reclaim()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:  # Free space says nothing of quotas.
            trial.write(b"?")
        free = shutil.disk_usage(folder).free
    except OSError as error:
        raise DeviceError(f"PoCL cannot compile, because it cannot write in {folder}: {error}") from error
    if free < _SPACE_TO_COMPILE:
        raise DeviceError(f"PoCL needs {_SPACE_TO_COMPILE:,} free bytes in {folder} to compile, and there are {free:,}")


@once
def _own_directory() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("POCL_CACHE_DIR") or Path(caches, "pocl", "kcache"))


@dataclass
class _Built:
    """What one key has in the workspace."""

    folders: set[Path]
    # The files that our cache already has.
    saved: set[Path]
    # Our own reference to each program. Kernels hold their program, and launches their kernel until they end.
    programs: list[cl.Program]


class Workspace:
    """PoCL keeps a folder for each program in `path`, and adds machine code to it for each new group size."""

    def __init__(self, parent: Path) -> None:
        self.root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        self.path = self.root / "programs"
        # Whether PoCL took `path`. It does not if the caller's own code started it first.
        self.in_use = False
        self._claimed = _claim(self.root)
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._built: dict[cache.Key, _Built] = {}
        self._callers_files = self._restore(_CALLERS_KEY)
        atexit.register(self._close)

    def reclaim(self) -> None:
        """Make the directory again if it was deleted. Raises OSError if someone else's has taken its place."""
        with self._lock:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = self.root.lstat()
            if found.st_uid != os.fstat(self._claimed).st_uid:  # PoCL would load machine code from it.
                raise PermissionError(f"{self.root} now belongs to another user")
            if not os.path.samestat(found, os.fstat(self._claimed)):
                deleted, self._claimed = self._claimed, _claim(self.root)
                os.close(deleted)

    def build(self, key: cache.Key, build: Callable[[], Any]) -> Any:
        """Restore a program's folder ahead of its build, and note it for saving."""
        with self._lock:
            self._remove_dropped()
            before = set(self.path.glob("*/*"))
            # Code that is loaded must not be written over.
            built = self._built.pop(key, None) or _Built(set(), self._restore(key), [])
            self._built[key] = built
            try:
                program = build()
            finally:
                built.folders |= set(self.path.glob("*/*")) - before
            built.programs.append(cl.Program.from_int_ptr(program.int_ptr))
            # Saving as we go leaves most of the work done if the process is killed.
            for recent in list(self._built)[-_RECENT_PROGRAMS:]:
                self._save(recent, self._built[recent])
            return program

    def _remove_dropped(self) -> None:
        for key, built in list(self._built.items()):
            built.programs = [program for program in built.programs if program.reference_count > 1]
            if not built.programs:
                self._save(key, built)
                for folder in self._built.pop(key).folders:
                    shutil.rmtree(folder, ignore_errors=True)

    def _restore(self, key: cache.Key) -> set[Path]:
        payload = cache.load(key)
        if payload is None:
            return set()
        with zipfile.ZipFile(io.BytesIO(payload)) as archive:
            files = {self.path / name for name in archive.namelist()}
            try:
                archive.extractall(self.path)
            except OSError:
                for file in files:
                    file.unlink(missing_ok=True)
                return set()
        return files

    def _save(self, key: cache.Key, built: _Built) -> None:
        folders, saved = built.folders, built.saved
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
            for key, built in list(self._built.items()):
                self._save(key, built)
            self._save_callers()
            shutil.rmtree(self.root, ignore_errors=True)

    def _save_callers(self) -> None:
        with suppress(OSError):
            folders = set(self.path.glob("*/*")).difference(*(built.folders for built in self._built.values()))
            # PoCL leaves this file in each folder that it uses.
            used_first = sorted(folders, key=lambda folder: not (folder / "last_accessed").exists())
            self._save(_CALLERS_KEY, _Built(set(used_first[:_CALLERS_PROGRAMS_KEPT]), self._callers_files, []))


@once
def workspace() -> Workspace | None:
    """None if the user gave PoCL a directory, or if there is nowhere to make one."""
    if "POCL_CACHE_DIR" in os.environ or sys.platform == "win32":
        return None
    # The cache comes second, because people delete it while programs run.
    for find_parent in (tempfile.gettempdir, cache.directory):
        with suppress(OSError):
            parent = Path(find_parent())
            parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(parent)
            disk = os.statvfs(parent)
            # PoCL loads shared libraries from the directory.
            executable = not disk.f_flag & getattr(os, "ST_NOEXEC", 0)
            if executable and disk.f_bavail * disk.f_frsize >= _SPACE_TO_START:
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
