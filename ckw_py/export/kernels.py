"""A kernel to its manifest, and back."""

import os
from collections.abc import Iterable
from pathlib import Path

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, ExportError
from ckw_py.export import c_kernel, c_text, files, formulas, manifest
from ckw_py.export.builds import ANY_STRIDES, Build, StoredKernel, choose_builds
from ckw_py.export.formulas import TYPES, type_name
from ckw_py.export.manifest import Record
from ckw_py.ir.expr import Param
from ckw_py.ir.variant import TensorForm, Variant
from ckw_py.kernel import Kernel
from ckw_py.launching.shapes import tensors_of
from ckw_py.signature import Argument, Launch, Requirement, ScalarArgument, TensorArgument
from ckw_py.targets.target import PORTABLE, Target


def write(
    kernel: Kernel, directory: str | os.PathLike[str], *, target: Target | str | None = None, name: str | None = None
) -> Path:
    """Write NAME.json, NAME.h, NAME.c and a .cl file for each variant. Returns the manifest's path.

    `target` defaults to the one that the kernel was written for, or else "portable". `name` defaults to the kernel's.
    """
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"export takes the Kernel that w.finish() returns, not {type(kernel).__name__}")
    name_given = name is not None
    target, name = as_target(target or kernel.target), c_text.export_name(name, kernel.name)
    builds = choose_builds(kernel, target)
    record = _store(kernel, target, builds, name)
    # The launcher is made from the record, so the two cannot disagree.
    header, source = c_kernel.launcher(_restore(record, builds), _numbers(record), name)
    texts = {each["source"]: build.program.source for each, build in zip(record["variants"], builds, strict=True)}
    texts |= {f"{name}.h": header, f"{name}.c": source}
    return files.save(directory, record, {file: [text.encode()] for file, text in texts.items()}, name_given)


def load(path: str | os.PathLike[str]) -> Kernel:
    """The kernel that a manifest describes, for `Device.compile`. Its .cl files must lie beside it."""
    path = Path(path)
    record = manifest.read(path)
    if record.get("kind") != "kernel":
        raise ExportError(f"{path} describes a {record.get('kind')}, and only a kernel can be loaded")
    try:
        if record["version"] == 1:
            # It gave -w to code for CPUs alone, and its TMA could overwrite what was being read.
            sound = [each for each in record["variants"] if "tma" not in each["instructions"]]
            record["variants"] = [each | {"cpu_only": "-w" in each["options"]} for each in sound]
        return _restore(record, [manifest.load_program(each, path, record["files"]) for each in record["variants"]])
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ExportError(f"{path} is damaged: {problem}") from None


def as_target(target: Target | str | None) -> Target:
    return PORTABLE if target is None else target if isinstance(target, Target) else Target.named(target)


def _store(kernel: Kernel, target: Target, builds: list[Build], name: str) -> Record:
    tensors = tensors_of(kernel)
    extents = [extent for tensor in tensors for extent in tensor.shape]
    return {
        "kind": "kernel",
        "name": kernel.name,
        "c_name": name,
        "target": target.name,
        "dims": list(dict.fromkeys(each.name for each in extents if isinstance(each, Param) and each.kind == "dim")),
        "arguments": [_store_argument(each) for each in kernel.arguments],
        "preconditions": [
            {"condition": formulas.store(each.condition), "message": each.message} for each in kernel.requirements
        ],
        "launch": {
            "items": [formulas.store(count) for count in kernel.launch.items],
            "group": list(kernel.launch.group) if kernel.launch.group else None,
        },
        "variants": [
            {"assumes": _store_assumptions(build.assumes, tensors)} | manifest.store_program(build, f"{name}.{at}.cl")
            for at, build in enumerate(builds)
        ],
    }


def _store_argument(argument: Argument) -> Record:
    record = {"name": argument.name, "type": type_name(argument.dtype)}
    if isinstance(argument, ScalarArgument):
        return record | {"kind": "scalar"}
    return record | {
        "kind": argument.storage,
        "access": argument.access,
        "shape": [formulas.store(extent) for extent in argument.shape],
        "init": None if argument.init is None else formulas.store_number(argument.dtype, argument.init),
    }


def _store_assumptions(variant: Variant, tensors: list[TensorArgument]) -> Record:
    flags = [[flag for flag, holds in form._asdict().items() if holds] for form in variant.forms]
    return {"compact": variant.compact, "tensors": {each.name: own for each, own in zip(tensors, flags, strict=True)}}


def _numbers(record: Record) -> dict[str, Param]:
    numbers = {name: Param(dtypes.i64, 1, None, "dim", name) for name in record["dims"]}
    for each in record["arguments"]:
        if each["kind"] == "scalar":
            numbers[each["name"]] = Param(dtypes.compute_type(TYPES[each["type"]]), 1, None, "scalar", each["name"])
    return numbers


def _restore(record: Record, builds: Iterable[Build]) -> StoredKernel:
    numbers, group = _numbers(record), record["launch"]["group"]
    arguments = tuple(_restore_argument(each, numbers) for each in record["arguments"])
    tensors = [each.name for each in arguments if isinstance(each, TensorArgument)]
    assumptions = [_restore_assumptions(each["assumes"], tensors) for each in record["variants"]]
    if assumptions[-1:] != [Variant((ANY_STRIDES,) * len(tensors))]:
        raise ValueError("the last variant must assume nothing")
    return StoredKernel(
        name=record["name"],
        arguments=arguments,
        launch=Launch(
            tuple(formulas.load(count, numbers) for count in record["launch"]["items"]),
            None if group is None else tuple(map(int, group)),
        ),
        requirements=tuple(
            Requirement(formulas.load(each["condition"], numbers), each["message"]) for each in record["preconditions"]
        ),
        target=None,
        body=(),
        names=(),
        tiles=(),
        builds=tuple(build._replace(assumes=each) for build, each in zip(builds, assumptions, strict=True)),
        exported_for=record["target"],
    )


def _restore_argument(record: Record, numbers: dict[str, Param]) -> Argument:
    dtype = TYPES[record["type"]]
    if record["kind"] == "scalar":
        return ScalarArgument(record["name"], dtype)
    if record["kind"] not in ("buffer", "image2d") or record["access"] not in ("input", "output", "inout"):
        raise ValueError(f"{record['name']!r} has an unknown kind or access")
    shape = tuple(formulas.load(extent, numbers) for extent in record["shape"])
    init = None if record["init"] is None else formulas.load_number(dtype, record["init"])
    return TensorArgument(record["name"], dtype, shape, record["access"], record["kind"], init)


def _restore_assumptions(record: Record, tensors: list[str]) -> Variant:
    forms: list[TensorForm] = [ANY_STRIDES._replace(**dict.fromkeys(record["tensors"][name], True)) for name in tensors]
    return Variant(tuple(forms), bool(record["compact"]))
