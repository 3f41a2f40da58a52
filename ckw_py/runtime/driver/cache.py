"""A store on disk that may lose an entry, but never fails and never returns a damaged one."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import platformdirs

from ckw_py.runtime.driver.files import replace_whole

FORMAT_VERSION = 1
SIZE_LIMIT = 256 * 2**20
_CHECKSUM_BYTES = hashlib.sha256().digest_size

Key: TypeAlias = tuple[str, ...]


def directory() -> Path:
    return Path(os.environ.get("CKW_CACHE_DIR") or platformdirs.user_cache_dir("ckw_py")).absolute()


def load(key: Key) -> bytes | None:
    path = _path(key)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    payload = entry[_CHECKSUM_BYTES:]
    if entry[:_CHECKSUM_BYTES] != _checksum(path, payload):
        return None
    with suppress(OSError):
        os.utime(path)  # Trimming drops the least recently used.
    return payload


def store(key: Key, payload: bytes) -> None:
    path = _path(key)
    # A draft that a killed process leaves behind is trimmed like any entry.
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_whole(path, _checksum(path, payload) + payload)
        _trim(path.parent)


def _path(key: Key) -> Path:
    return directory() / f"entries-v{FORMAT_VERSION}" / hashlib.sha256(ascii(key).encode()).hexdigest()


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _trim(entries: Path) -> None:
    files = []
    for file in os.scandir(entries):
        with suppress(OSError):  # Another process may be trimming too.
            status = file.stat()
            files.append((status.st_mtime_ns, status.st_size, file.path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > SIZE_LIMIT:
            with suppress(OSError):
                os.unlink(path)
