"""A whole network as C, OpenCL and a weights file."""

import math
import os
import struct
from pathlib import Path

from ckw_py.export import c_text, files, manifest
from ckw_py.export.c_text import braces, comment, string, table
from ckw_py.export.commands import Command, Commands, list_commands
from ckw_py.export.formulas import type_name
from ckw_py.export.manifest import Contents, Record
from ckw_py.launching.commands import Passed
from ckw_py.launching.scalars import pack
from ckw_py.network import Network
from ckw_py.plan import Operand
from ckw_py.targets.target import Target
from ckw_py.templates import templates

_MAGIC, _WEIGHTS_VERSION = "CKWWGHTS", 1


def write_network(
    network: Network, target: Target, directory: str | os.PathLike[str], title: str, name: str | None = None
) -> Path:
    """The network's plans must have been made for `target`. Returns the manifest's path.

    `title` is the name of the model's file, and `name` what the user wants its files to be called.
    """
    name_given, name = name is not None, c_text.export_name(name, Path(title).stem)
    commands = list_commands(network, target)
    size, operands = sum(map(len, commands.weights)), network.plan.operands
    record = {
        "kind": "network",
        "name": title.removesuffix(".onnx"),
        "c_name": name,
        "target": target.name,
        "inputs": list(map(_port, network.input_names, operands)),
        "outputs": list(map(_port, network.output_names, operands[len(network.input_names) :])),
        "checks": list(network.checks),
        "weights": {"file": f"{name}.weights", "version": _WEIGHTS_VERSION, "bytes": size, "crc32": commands.crc},
        "launches": sum(each.kind == "call" for each in commands.steps),
        "programs": [manifest.store_program(build, f"{name}.{at}.cl") for (build, _), at in commands.programs.items()],
    }
    main = templates("host/main.c")["main"].substitute(name=name, device_type=f"CL_DEVICE_TYPE_{target.kind.upper()}")
    texts = {f"{name}.{at}.cl": build.program.source for (build, _), at in commands.programs.items()}
    texts |= {
        f"{name}.h": _header(record),
        f"{name}.c": _source(record, commands, operands),
        f"{name}.main.c": main + "\n",
    }
    contents: dict[str, Contents] = {file: [text.encode()] for file, text in texts.items()}
    header = struct.pack("<8sIIQ", _MAGIC.encode(), _WEIGHTS_VERSION, commands.crc, size)
    return files.save(directory, record, contents | {f"{name}.weights": [header, *commands.weights]}, name_given)


def _port(name: str, operand: Operand) -> Record:
    shape = list(map(int, operand.shape))
    size = math.prod(shape) * operand.dtype.itemsize
    return {"name": name, "type": type_name(operand.dtype), "shape": shape, "bytes": size}


def _header(record: Record) -> str:
    summary = [
        "     " + comment(f"{side}s[{at}] {port['name']!r}: {port['type']} {tuple(port['shape'])}")
        for side in ("input", "output")
        for at, port in enumerate(record[f"{side}s"])
    ]
    return c_text.header(
        "network_header",
        name=record["c_name"],
        target=comment(repr(record["target"])),
        summary="\n".join(summary),
        input_count=len(record["inputs"]),
        output_count=len(record["outputs"]),
    )


def _source(record: Record, commands: Commands, operands: tuple[Operand, ...]) -> str:
    name, ports = record["c_name"], operands[: len(record["inputs"]) + len(record["outputs"])]
    access = [
        "CKW_READ" if port.access == "input" else "CKW_READ | " * (at in commands.read) + "CKW_WRITTEN"
        for at, port in enumerate(ports)
    ]
    tables = [
        *c_text.programs(list(commands.programs)),
        *_port_tables(name, "inputs", record["inputs"]),
        *_port_tables(name, "outputs", record["outputs"]),
        f"static const int ckw_port_access[] = {braces(*access, 0)};",
        f"static const int ckw_port_itemsizes[] = {braces(*(port.dtype.itemsize for port in ports), 0)};",
        table("static const char *const ckw_checks[]", [*map(string, record["checks"]), '""']),
        *_command_tables("ckw_setup", commands.setup),
        *_command_tables("ckw_steps", commands.steps),
    ]
    source = templates("host/network.c")["network"].substitute(
        name=name,
        buffer_count=commands.buffer_count,
        program_count=len(commands.programs),
        check_count=len(record["checks"]),
        kept_faults=commands.kept_faults,
        tables="\n".join(tables),
        magic=_MAGIC,
        weights_version=_WEIGHTS_VERSION,
        weights_crc=commands.crc,
        weights_bytes=record["weights"]["bytes"],
    )
    ranks = [each.numbers[3] for each in commands.setup + commands.steps if each.kind == "fill"]
    return f"{c_text.support(name, max(ranks, default=0))}\n\n{source}\n"


def _port_tables(name: str, side: str, ports: list[Record]) -> list[str]:
    shapes = [
        f"static const int64_t ckw_{side}_{at}[] = {braces(*port['shape'] or [0])};" for at, port in enumerate(ports)
    ]
    rows = [
        braces(string(port["name"]), string(port["type"]), len(port["shape"]), f"ckw_{side}_{at}", port["bytes"])
        for at, port in enumerate(ports)
    ]
    return [*shapes, table(f"const ckw_port {name}_{side}[]", [*rows, braces("NULL", "NULL", 0, "NULL", 0)])]


def _command_tables(title: str, commands: list[Command]) -> list[str]:
    tables, rows = [], []
    for at, (kind, index, numbers, arguments) in enumerate(commands):
        pointers = ["NULL", "NULL"]
        if numbers:
            pointers[0] = f"{title}_{at}"
            tables.append(f"static const int64_t {pointers[0]}[] = {braces(*map(c_text.integer, map(int, numbers)))};")
        if kind == "call":
            pointers[1] = f"{title}_{at}_arguments"
            passed = list(map(_argument, arguments))
            tables.append(table(f"static const ckw_argument {pointers[1]}[]", [*passed, braces("CKW_END", 0, 0, 0)]))
        rows.append(braces(f"CKW_{kind.upper()}", index, *pointers))
    return [*tables, table(f"static const ckw_command {title}[]", [*rows, braces("CKW_END", 0, "NULL", "NULL")])]


def _argument(passed: Passed) -> str:
    data = pack(passed.dtype, passed.value) if passed.dtype else b""
    return braces(f"CKW_{passed.kind.upper()}" if data else "CKW_MEMORY", passed.slot, len(data), c_text.bits(data))
