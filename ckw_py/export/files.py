"""Puts an export into its directory: all of it or none, and over nothing but an earlier export."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ckw_py.errors import ExportError
from ckw_py.export import manifest
from ckw_py.export.manifest import Contents, Record


def save(directory: str | os.PathLike[str], name: str, record: Record, files: Mapping[str, Contents]) -> Path:
    """Returns the manifest's path."""
    path = Path(directory, f"{name}.json")
    files = {**files, path.name: [manifest.seal(record, files)]}
    try:
        _install(path.parent, files, _replaceable(path, files))
    except OSError as error:
        raise ExportError(f"nothing was exported to {directory}: {error.strerror or error}") from None
    return path


def _replaceable(path: Path, files: Mapping[str, Contents]) -> list[str]:
    """The files that an earlier export of this name left, and that nobody has changed."""
    advice = "so nothing was exported; move it away, or choose another directory or name"
    earlier = {}
    if os.path.lexists(path):
        try:
            earlier = manifest.read(path)["files"]
        except ExportError as error:
            raise ExportError(f"{path} is in the way, {advice} ({error})") from None
    found = [path.name] * os.path.lexists(path)
    for name in sorted((earlier.keys() | files.keys()) - {path.name}):
        file = path.parent / name
        known = {earlier.get(name), manifest.digest(name, files[name]) if name in files and file.exists() else None}
        if file.is_file() and manifest.digest(name, [file.read_bytes()]) in known:
            found.append(name)
        elif name in files and os.path.lexists(file):
            origin = "was changed after it was exported" if name in earlier else "is not from an earlier export"
            raise ExportError(f"{file} {origin}, {advice}")
    return found


def _install(directory: Path, files: Mapping[str, Contents], replaced: list[str]) -> None:
    with ExitStack() as undo:
        for folder in reversed([each for each in (directory, *directory.parents) if not each.exists()]):
            with suppress(FileExistsError):
                folder.mkdir()
                undo.callback(_remove_if_empty, folder)
        staging = Path(tempfile.mkdtemp(prefix=".ckw-export-", dir=directory))
        undo.callback(shutil.rmtree, staging, ignore_errors=True)
        for name, pieces in files.items():
            with open(staging / name, "wb") as file:
                file.writelines(pieces)
        # The old manifest goes first and the new one comes last, so one never stands beside the other's files.
        moves = [(directory / name, staging / f"old-{name}") for name in replaced]
        for source, destination in moves + [(staging / name, directory / name) for name in files]:
            os.replace(source, destination)
            undo.callback(os.replace, destination, source)
        undo.pop_all()
    shutil.rmtree(staging, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
