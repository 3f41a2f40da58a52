"""Puts an export into its directory: all of it or none, and over nothing but an earlier export of the same thing."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ckw_py.errors import ExportError
from ckw_py.export import manifest, swapping
from ckw_py.export.manifest import Contents, Record

_ADVICE = "so nothing was exported; move it away, or choose another directory or name"


def save(directory: str | os.PathLike[str], record: Record, files: Mapping[str, Contents], name_given: bool) -> Path:
    """Returns the manifest's path. `name_given` says that the user chose the record's `c_name`."""
    path = Path(directory, f"{record['c_name']}.json")
    files = {**files, path.name: [manifest.seal(record, files)]}
    outcome = f"nothing was exported to {directory}"
    try:
        with ExitStack() as stack:
            for folder in reversed([each for each in path.parents if not each.exists()]):
                with suppress(FileExistsError):
                    folder.mkdir()
                    stack.callback(_remove_if_empty, folder)
            stack.enter_context(swapping.locked(path.parent))
            swapping.settle(path.parent)
            stack.callback(swapping.settle, path.parent)
            swapping.swap(path.parent, _replaceable(path, _earlier_files(path, record, name_given), files), files)
            outcome = f"the export to {directory} was written, but could not be tidied up; export again"
    except OSError as error:
        raise ExportError(f"{outcome}: {error.strerror or error}") from None
    return path


def _earlier_files(path: Path, record: Record, name_given: bool) -> dict[str, str]:
    """The checksums of the files of the export that `record` may replace."""
    if not os.path.lexists(path):
        return {}
    try:
        earlier = manifest.read(path)
    except ExportError as error:
        raise ExportError(f"{path} is in the way, {_ADVICE} ({error})") from None
    # As where the file system ignores case.
    if earlier.get("c_name") != record["c_name"]:
        raise ExportError(f"{path} is the manifest of the export {earlier.get('c_name')!r}, {_ADVICE}")
    # A network of version 1 has no "name". A name in ASCII is nearly all there in its `c_name`.
    name = earlier.get("name", record["name"] if record["name"].isascii() else None)
    if not name_given and (earlier.get("kind"), name) != (record["kind"], record["name"]):
        owner = f"the {earlier.get('kind')} {name!r}" if name else "a network"
        raise ExportError(
            f"{record['name']!r} would replace {owner} in {path}, so nothing was exported; give it a name of its own "
            f"with --name (name= in Python), or replace that one with --name {record['c_name']}"
        )
    return dict(earlier["files"])


def _replaceable(path: Path, earlier: Mapping[str, str], files: Mapping[str, Contents]) -> list[str]:
    """The files that the earlier export left, and that nobody has changed."""
    found = [path.name] * os.path.lexists(path)
    for name in sorted((earlier.keys() | files.keys()) - {path.name}):
        file = path.parent / name
        known = {earlier.get(name), manifest.digest(name, files[name]) if name in files and file.exists() else None}
        if file.is_file() and manifest.digest(name, [file.read_bytes()]) in known:
            found.append(name)
        elif name in files and os.path.lexists(file):
            origin = "was changed after it was exported" if name in earlier else "is not from an earlier export"
            raise ExportError(f"{file} {origin}, {_ADVICE}")
    return found


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
