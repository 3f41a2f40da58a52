"""From OpenCL C to a function that can be launched."""

import re
from contextlib import nullcontext, suppress
from typing import Any

import pyopencl as cl

from ckw_py.errors import BuildError
from ckw_py.runtime import cache, discovery, pocl, probe


class Function:
    """A built kernel. Its arguments are state that every user shares."""

    def __init__(self, context: cl.Context, device: cl.Device, source: str, options: tuple[str, ...], entry: str):
        self.kernel: Any = cl.Kernel(build_cached(context, device, source, options), entry)
        self.max_group_size = self.kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        # The numbers that were last set as arguments, which a repeated launch need not set again.
        self.numbers: object = None


def build(context: cl.Context, device: cl.Device, source: str, options: tuple[str, ...]) -> Any:
    return _build(cl._cl._Program(context, source), device, options, source)


def build_cached(context: cl.Context, device: cl.Device, source: str, options: tuple[str, ...]) -> Any:
    key = ("program", *probe.identity(device), " ".join(options), source)
    if pocl.is_pocl(device):
        workspace = pocl.workspace()
        with workspace.building(key) if workspace else nullcontext():
            return build(context, device, source, options)
    if discovery.is_simulator(device):  # Its reports quote the source, which a binary lacks.
        return build(context, device, source, options)
    return build_through_binary(context, device, source, options, key)


def build_through_binary(
    context: cl.Context, device: cl.Device, source: str, options: tuple[str, ...], key: cache.Key
) -> Any:
    if binary := cache.load(key):
        with suppress(cl.Error, BuildError):
            return _build(cl._cl._Program(context, [device], [binary]), device, options, source)
    program = build(context, device, source, options)
    with suppress(cl.Error):
        index = program.get_info(cl.program_info.DEVICES).index(device)
        cache.store(key, bytes(program.get_info(cl.program_info.BINARIES)[index]))
    return program


def _build(program: Any, device: cl.Device, options: tuple[str, ...], source: str) -> Any:
    # PyOpenCL's public `build` adds a cache and options of its own, and warns about any log at all.
    try:
        program._build(options=" ".join(options).encode(), devices=[device])
    except cl.Error as error:
        log = str(error)
        with suppress(cl.Error):
            log = program.get_build_info(device, cl.program_build_info.LOG).strip() or log
        raise BuildError(f"{discovery.label(device)} could not build the kernel:\n{_annotate(log, source)}") from None
    return program


def _annotate(log: str, source: str) -> str:
    """The log, with each source line that it mentions under the mention."""
    lines = source.split("\n")

    def quote(mention: re.Match[str]) -> str:
        number = int(mention[1])
        return mention[0] + (f"\n{number:6} | {lines[number - 1]}" if 0 < number <= len(lines) else "")

    return re.sub(r"(?:\.cl|>|^\d*):(\d+):\d+.*", quote, log, flags=re.MULTILINE)
