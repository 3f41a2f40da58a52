"""What all manifests share: a version, checksums, and the record of a program. docs/manifest.md is the reference."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ckw_py.errors import ExportError
from ckw_py.export import swapping
from ckw_py.export.builds import Build
from ckw_py.export.formulas import TYPES, type_name
from ckw_py.opencl.program import EXTENSIONS, Parameter, Program

FORMAT, VERSION = "ckw_py export", 4
_FILE_NAME = re.compile(r"[A-Za-z]\w*(\.\w+)+", re.ASCII)

Record: TypeAlias = dict[str, Any]
# A file's bytes, in pieces, so that weights need not be copied.
Contents: TypeAlias = Sequence[bytes | memoryview]


def digest(file_name: str, pieces: Iterable[bytes | memoryview]) -> str:
    """Version control may change the line ends of text, which changes nothing."""
    total = hashlib.sha256()
    for piece in pieces:
        total.update(piece if file_name.endswith(".weights") else bytes(piece).replace(b"\r\n", b"\n"))
    return total.hexdigest()


def _checksum(record: Record) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def seal(record: Record, files: Mapping[str, Contents]) -> bytes:
    digests = {name: digest(name, contents) for name, contents in files.items()}
    record = {"format": FORMAT, "version": VERSION, **record, "files": digests}
    return (_json(record | {"checksum": _checksum(record)}, "") + "\n").encode()


def _json(value: Any, indent: str) -> str:
    """JSON with each short value on one line."""
    if len(line := json.dumps(value)) <= 100 or not isinstance(value, dict | list):
        return line
    deeper = indent + "  "
    if isinstance(value, list):
        return "[\n" + ",\n".join(deeper + _json(each, deeper) for each in value) + f"\n{indent}]"
    entries = (f"{deeper}{json.dumps(key)}: {_json(each, deeper)}" for key, each in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def read(path: Path) -> Record:
    try:
        record = json.loads(swapping.find(path).read_bytes())
    except OSError as error:
        raise ExportError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ExportError(f"{path} is damaged or is no manifest: it is not JSON ({error})") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ExportError(f'{path} is no manifest: it lacks "format": "{FORMAT}"')
    if type(version := record.get("version")) is not int or version < 1:
        raise ExportError(f"{path} is damaged: its version is {version!r}")
    if version > VERSION:
        raise ExportError(f"{path} has version {version}, but this ckw_py reads up to {VERSION}; upgrade ckw_py")
    if record.pop("checksum", None) != _checksum(record):
        raise ExportError(f"{path} is damaged or was edited: its checksum is wrong; export it again")
    if not isinstance(record.get("files"), dict) or not all(map(_FILE_NAME.fullmatch, record["files"])):
        raise ExportError(f'{path} is damaged: "files" must hold plain file names')
    return record


def store_program(build: Build, file_name: str) -> Record:
    program = build.program
    return {
        "source": file_name,
        "entry": program.entry,
        "options": list(program.options),
        "extensions": [name for need, names in EXTENSIONS.items() if need in program.needs for name in names],
        "images": "images" in program.needs,
        "barriers": program.has_barriers,
        "private_bytes": program.private_bytes,
        "cuda_archs": build.cuda_archs and list(build.cuda_archs),
        "cpu_only": build.cpu_only,
        "instructions": sorted(program.paths),
        "local_memory_bytes": program.local_memory_bytes,
        "extra_items": program.extra_items,
        "scratch_bytes_per_group": program.scratch_bytes_per_group,
        "second_build": [list(edit) for edit in program.second_build],
        "parameters": [
            {"kind": each.kind, "name": each.name, "type": type_name(each.dtype)}
            | ({"axis": each.axis} if each.kind == "stride" else {})
            for each in program.parameters
        ],
    }


def load_program(record: Record, path: Path, digests: Mapping[str, str]) -> Build:
    """`path` is the manifest's."""
    expected, file = digests[record["source"]], path.parent / record["source"]
    try:
        source = swapping.find(file).read_bytes()
    except OSError as error:
        raise ExportError(f"{file}, which {path.name} needs, cannot be read: {error.strerror}") from None
    if digest(file.name, [source]) != expected:
        raise ExportError(f"{file} was altered after {path.name} was written: its checksum is wrong; export it again")
    needs = {need for need, names in EXTENSIONS.items() if names[0] in record["extensions"]}
    program = Program(
        entry=record["entry"],
        source=source.decode().replace("\r\n", "\n"),
        options=tuple(record["options"]),
        parameters=tuple(
            Parameter(each["kind"], each["name"], TYPES[each["type"]], each.get("axis", 0))
            for each in record["parameters"]
        ),
        local_memory_bytes=int(record["local_memory_bytes"]),
        needs=frozenset(needs | {"images"} if record["images"] else needs),
        check_sites=(),
        has_barriers=bool(record["barriers"]),
        private_bytes=int(record.get("private_bytes", 0)),
        paths=frozenset(record["instructions"]),
        extra_items=int(record["extra_items"]),
        scratch_bytes_per_group=int(record["scratch_bytes_per_group"]),
        second_build=tuple((old, new) for old, new in record["second_build"]),
    )
    archs = record["cuda_archs"] and (int(record["cuda_archs"][0]), int(record["cuda_archs"][1]))
    return Build(program, archs, cpu_only=bool(record["cpu_only"]))
