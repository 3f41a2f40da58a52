"""Writes a kernel's export, and loads one."""

import os
from pathlib import Path

from ckw_py import progress
from ckw_py.errors import ArgumentError, ExportError
from ckw_py.export import c_kernel, c_text, files, kernel_records, manifest
from ckw_py.kernel import Kernel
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
    with progress.waiting("exporting", name):
        record, builds = kernel_records.store(kernel, target, name)
    # The launcher is made from the record, so the two cannot disagree.
    stored = kernel_records.restore(record, lambda variant: builds[variant["source"]])
    header, source = c_kernel.launcher(stored, kernel_records.numbers_of(record), name)
    texts = {file: build.program.source for file, build in builds.items()} | {f"{name}.h": header, f"{name}.c": source}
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
        stored = kernel_records.restore(record, lambda x: manifest.load_program(x, path, record["files"]))
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ExportError(f"{path} is damaged: {problem}") from None
    # A lone launch can also be a step of a plan, as the kernel that it came from could.
    first, *others = stored.kernels
    return stored if others or stored.plans[0].launches.temporaries else first


def as_target(target: Target | str | None) -> Target:
    return PORTABLE if target is None else target if isinstance(target, Target) else Target.named(target)
