"""A whole network as C, OpenCL and a weights file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ckw_py.errors import ExportError
from ckw_py.export import c_text, files, manifest, weights
from ckw_py.export.c_network import NetworkTables
from ckw_py.export.c_text import braces, comment, string, table
from ckw_py.export.commands import Port, TargetPlans
from ckw_py.export.formulas import TYPES, type_name
from ckw_py.export.manifest import Contents, Record
from ckw_py.templates import templates

_PARTS = "checksums", "binaries", "weights", "commands", "states", "warming", "network"


class Dim(NamedTuple):
    name: str
    least: int
    most: int
    # The carried input and its axis, if only carried inputs have this dim. A state then knows its value.
    held_by: tuple[str, int] | None = None


def write_network(
    targets: Sequence[TargetPlans],
    directory: str | os.PathLike[str],
    title: str,
    name: str | None = None,
    dims: Sequence[Dim] = (),
) -> Path:
    """Returns the manifest's path. `create` tries the targets in this order.

    `title` is the name of the model's file, and `name` what the user wants its files to be called.
    """
    name_given, name = name is not None, c_text.export_name(name, Path(title).stem)
    plans = [plan for each in targets for plan in each.plans]
    ports = {
        "inputs": list(map(_port, zip(*(plan.inputs for plan in plans), strict=True))),
        "outputs": list(map(_port, zip(*(plan.outputs for plan in plans), strict=True))),
    }
    tables = NetworkTables(targets)
    file, builds = tables.weights, {f"{name}.{at}.cl": build for (build, _), at in tables.functions.items()}
    record = {
        "kind": "network",
        "name": title.removesuffix(".onnx"),
        "c_name": name,
        "target": ", ".join(each.target.name for each in targets),
        "dims": [{"name": each.name, "least": each.least, "most": each.most} for each in dims],
        **ports,
        "carry": [{"output": output, "input": fed} for output, fed in targets[0].carry.items()],
        "checks": tables.checks,
        "weights": {"file": f"{name}.weights", "version": weights.VERSION, "bytes": file.size, "crc32": file.crc},
        "launches": max(sum(each.kind == "call" for each in plan.steps) + bool(plan.checks) for plan in plans),
        "targets": [
            {"name": each.target.name, "plans": len(each.plans), "programs": programs}
            for each, programs in zip(targets, tables.functions_of, strict=True)
        ],
        "programs": [manifest.store_program(build, source) for source, build in builds.items()],
    }
    read = set().union(*(plan.read_outputs for plan in plans))
    texts = {source: build.program.source for source, build in builds.items()} | {
        f"{name}.h": _header(record, dims),
        f"{name}.c": _source(record, dims, tables, read),
        f"{name}.main.c": _main(record, any(each.target.kind == "gpu" for each in targets)),
    }
    contents: dict[str, Contents] = {each: [text.encode()] for each, text in texts.items()}
    return files.save(directory, record, contents | {f"{name}.weights": file.contents()}, name_given)


def _port(in_each_plan: Sequence[Port]) -> Record:
    first = in_each_plan[0]
    if any((each.dtype, len(each.shape)) != (first.dtype, len(first.shape)) for each in in_each_plan):
        raise ExportError(f"the type or rank of {first.name!r} changes with the dims; export narrower ranges")
    axes = [set(extents) for extents in zip(*(each.shape for each in in_each_plan), strict=True)]
    shape = [extent if not others and isinstance(extent, int) else None for extent, *others in axes]
    size = max(each.most_bytes for each in in_each_plan)
    return {"name": first.name, "type": type_name(first.dtype), "shape": shape, "bytes": size}


def _header(record: Record, dims: Sequence[Dim]) -> str:
    feeders = {each["input"]: f", carried from {each['output']!r}" for each in record["carry"]}
    summary = [
        comment(f"{side}s[{at}] {port['name']!r}: {port['type']} {str(tuple(port['shape'])).replace('None', '?')}")
        + comment(feeders.get(port["name"], "") * (side == "input"))
        for side in ("input", "output")
        for at, port in enumerate(record[f"{side}s"])
    ]
    fields = c_text.field_names(each.name for each in dims)
    members = [
        f"int64_t {fields[name]}; /* {comment(name)}: {least} to {most}{'. Only a first run reads it' * bool(held)} */"
        for name, least, most, held in dims
    ]
    return c_text.header(
        "network_header",
        name=record["c_name"],
        target=comment(repr(record["target"])),
        summary="\n".join(f"     {line}" for line in summary),
        input_count=len(record["inputs"]),
        output_count=len(record["outputs"]),
        dims="\n".join(f"    {line}" for line in members or ["int64_t unused;"]),
    )


def _source(record: Record, dims: Sequence[Dim], tables: NetworkTables, read_outputs: set[int]) -> str:
    name, inputs, outputs = record["c_name"], record["inputs"], record["outputs"]
    carried, input_names = [each["input"] for each in record["carry"]], [port["name"] for port in inputs]
    access = ["CKW_READ"] * len(inputs)
    access += ["CKW_READ | " * (at in read_outputs) + "CKW_WRITTEN" for at in range(len(outputs))]
    holders = [(carried.index(x.held_by[0]), x.held_by[1]) if x.held_by else (-1, 0) for x in dims]
    ports = [
        *_port_tables(name, "inputs", inputs),
        *_port_tables(name, "outputs", outputs),
        f"const {name}_dims {name}_least_dims = {braces(*[c_text.integer(x.least) for x in dims] or ['0'])};",
        f"const {name}_dims {name}_most_dims = {braces(*[c_text.integer(x.most) for x in dims] or ['0'])};",
        table("static const char *const ckw_dim_names[]", [*(string(each.name) for each in dims), '""']),
        f"static const int ckw_dim_holders[][2] = {braces(*(braces(*each) for each in (*holders, (-1, 0))))};",
        f"static const int ckw_carried[] = {braces(*map(input_names.index, carried), 0)};",
        f"static const int ckw_port_access[] = {braces(*access, 0)};",
        f"static const int ckw_port_itemsizes[] = {braces(*(TYPES[x['type']].itemsize for x in inputs + outputs), 0)};",
    ]
    words = tables.words() | {
        "name": name,
        "ports": "\n".join(ports),
        "dim_count": len(dims),
        "carried_count": len(carried),
        "magic": weights.MAGIC,
        "weights_version": weights.VERSION,
        "weights_crc": record["weights"]["crc32"],
        "weights_bytes": record["weights"]["bytes"],
    }
    parts = templates(*(f"host/{part}.c" for part in _PARTS))
    return "\n\n".join([c_text.support(name, tables.max_rank), *(parts[x].substitute(words) for x in _PARTS)]) + "\n"


def _port_tables(name: str, side: str, ports: list[Record]) -> list[str]:
    shapes = [
        f"static const int64_t ckw_{side}_{at}[] = {braces(*[-1 if n is None else n for n in port['shape']] or [0])};"
        for at, port in enumerate(ports)
    ]
    rows = [
        braces(string(port["name"]), string(port["type"]), len(port["shape"]), f"ckw_{side}_{at}", port["bytes"])
        for at, port in enumerate(ports)
    ]
    return [*shapes, table(f"const ckw_port {name}_{side}[]", [*rows, braces("NULL", "NULL", 0, "NULL", 0)])]


def _main(record: Record, prefers_gpu: bool) -> str:
    carried = {each["input"] for each in record["carry"]}
    main = templates("host/main.c")["main"].substitute(
        name=record["c_name"],
        device_type="CL_DEVICE_TYPE_GPU" if prefers_gpu else "CL_DEVICE_TYPE_CPU",
        dim_names=braces(*(string(each["name"]) for each in record["dims"]), "NULL"),
        dim_count=len(record["dims"]),
        carried_count=len(carried),
        carried=braces(*(port["name"] in carried for port in record["inputs"]), 0),
    )
    return main + "\n"
