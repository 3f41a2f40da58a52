"""Files that other processes may be reading."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path


def replace_whole(path: Path, data: bytes, durable: bool = False) -> None:
    """A reader sees the old contents or the new, never part of either. If `durable`, that holds after a power cut."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(data)
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
