"""From OpenCL C to a function that can be launched."""

import re
import sqlite3
import time
from contextlib import suppress
from typing import Any, TypeAlias

import platformdirs
import pyopencl as cl

from ckw_py import progress
from ckw_py.errors import BuildError
from ckw_py.runtime.driver import cache, discovery, pocl, pocl_header, probe

Edits: TypeAlias = tuple[tuple[str, str], ...]


class Function:
    """A built kernel. Its arguments are state that every user shares."""

    def __init__(
        self,
        context: cl.Context,
        device: cl.Device,
        source: str,
        options: tuple[str, ...],
        entry: str,
        edits: Edits = (),
    ) -> None:
        start = time.perf_counter()
        with progress.waiting("building", entry):
            self._program, self._entry = build_cached(context, device, source, options, edits), entry
            self.kernel = self.new_kernel()
        progress.log_time("built", f"{entry} for {device.name.strip()}", start)
        self.max_group_size = self.kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        # The numbers that were last set as arguments, which a repeated launch need not set again.
        self.numbers: object = None

    def new_kernel(self) -> Any:
        """The same code, with arguments of its own."""
        return _kernel_of(self._program, self._entry)


def _kernel_of(program: Any, entry: str) -> cl.Kernel:
    """PyOpenCL passes every kernel through a cache of its own, and raises if that is read-only, full or damaged."""
    if not cl._PYOPENCL_NO_CACHE:
        with suppress(OSError, sqlite3.Error):
            # Where PyOpenCL itself fails to make this folder, it also prints a traceback.
            platformdirs.user_cache_dir("pytools", "pytools", ensure_exists=True)
            return cl.Kernel(program, entry)
        cl._PYOPENCL_NO_CACHE = True  # It would fail for the caller's programs too.
    return cl.Kernel(program, entry)


def build(context: cl.Context, device: cl.Device, source: str, options: tuple[str, ...], edits: Edits = ()) -> Any:
    """With `edits`, builds a second time from the first build's PTX; see `Program.second_build`."""
    if declared := pocl_header.with_declarations(device, source):
        with suppress(BuildError):  # The build below gives a message whose notes point into the real header.
            return _build(cl._cl._Program(context, declared), device, (*options, pocl_header.OPTION), source)
    program = _build(cl._cl._Program(context, source), device, options, source)
    if not edits:
        return program
    ptx = _binary(program, device)
    for old, new in edits:
        if old.encode() not in ptx:
            raise BuildError(f"{discovery.label(device)} gave no PTX with {old!r} in it, so it cannot build for sm_90a")
        ptx = ptx.replace(old.encode(), new.encode())
    return _build(cl._cl._Program(context, [device], [ptx]), device, options, ptx.decode(errors="replace"))


def build_cached(
    context: cl.Context, device: cl.Device, source: str, options: tuple[str, ...], edits: Edits = ()
) -> Any:
    key = ("program", *probe.identity(device), " ".join(options), source, *map(repr, edits))
    if pocl.is_pocl(device):
        return pocl.build(device, key, lambda option: build(context, device, source, (*options, option)))
    if discovery.is_simulator(device):  # Its reports quote the source, which a binary lacks.
        return build(context, device, source, options)
    return build_through_binary(context, device, source, options, key, edits)


def build_through_binary(
    context: cl.Context, device: cl.Device, source: str, options: tuple[str, ...], key: cache.Key, edits: Edits = ()
) -> Any:
    if binary := cache.load(key):
        with suppress(cl.Error, BuildError):
            return _build(cl._cl._Program(context, [device], [binary]), device, options, source)
    program = build(context, device, source, options, edits)
    with suppress(cl.Error):
        cache.store(key, _binary(program, device))
    return program


def _binary(program: Any, device: cl.Device) -> bytes:
    index = program.get_info(cl.program_info.DEVICES).index(device)
    return bytes(program.get_info(cl.program_info.BINARIES)[index])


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
