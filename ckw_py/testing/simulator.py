"""Oclgrind as a device in this process."""

import atexit
import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO
from unittest import mock

import pyopencl as cl

from ckw_py.errors import DeviceError
from ckw_py.runtime import Device, simulation
from ckw_py.testing.report import CheckError

_SETTINGS = {
    "OCLGRIND_DATA_RACES": "1",
    "OCLGRIND_UNINITIALIZED": "1",
    "OCLGRIND_LOCAL_MEM_SIZE": str(48 * 1024),
    # It counts for the whole process, and falls silent at this number.
    "OCLGRIND_MAX_ERRORS": str(2**31 - 1),
}
_FINDINGS_SHOWN = 5


@contextmanager
def oclgrind() -> Iterator[Device]:
    """A simulated GPU. If it sees a race, a divergent barrier or a bad read, the block ends in a CheckError."""
    device = open_device()
    try:
        yield device
    finally:
        raise_findings()


def open_device() -> Device:
    return _start()[0]


def raise_findings() -> None:
    if findings := take_findings():
        raise CheckError(findings)


def take_findings() -> str:
    """The first finding of each kind since the last call."""
    if not _start.cache_info().currsize:
        return ""
    device, log = _start()
    device.queue.finish()
    readers = {f"Kernel: {name}" for name in simulation.image_readers}
    simulation.image_readers.clear()
    findings: dict[str, list[str]] = {}
    for headline, *details in _findings_in(log):
        if "uninitialized" not in headline.lower() or readers.isdisjoint(map(str.strip, details)):
            # Every work-item repeats a finding, with an address of its own.
            findings.setdefault(headline.partition(" address ")[0], [headline, *details])
    os.ftruncate(log.fileno(), 0)  # This frees the disk. Oclgrind writes on from where we have read to.
    shown = [line for each in list(findings.values())[:_FINDINGS_SHOWN] for line in each]
    return "\n".join(["Oclgrind reports:", *shown]) if shown else ""


def _findings_in(log: IO[bytes]) -> Iterator[list[str]]:
    """Each is a headline and indented details."""
    lines: list[str] = []
    for line in filter(bytes.strip, log):
        if lines and not line[:1].isspace():
            yield lines
            lines = []
        lines.append(line.decode(errors="replace").rstrip())
    if lines:
        yield lines


@cache
def _start() -> tuple[Device, IO[bytes]]:
    # Optimised code has instructions that Oclgrind cannot run, and may lack the faulty access. Each build reads this.
    os.environ["OCLGRIND_BUILD_OPTIONS"] = "-cl-opt-disable"
    log = tempfile.NamedTemporaryFile(prefix="ckw-oclgrind-")  # noqa: SIM115
    atexit.register(log.close)
    with mock.patch.dict(os.environ, _SETTINGS, OCLGRIND_LOG=log.name):
        return Device(cl.CommandQueue(cl.Context(_platform().get_devices()))), log


def _platform() -> cl.Platform:
    """OpenCL's loader serves any driver's objects, so one that it does not list needs no registration."""
    library = _library()
    address = ctypes.c_void_p()
    try:
        # Deep binding keeps it to its own Clang. With that of a PoCL that is already loaded, it crashes.
        ctypes.CDLL(str(library), getattr(os, "RTLD_DEEPBIND", 0)).clIcdGetPlatformIDsKHR(
            1, ctypes.byref(address), None
        )
    except (OSError, AttributeError) as error:
        raise DeviceError(f"Oclgrind's library {library} could not be loaded: {error}") from error
    return cl.Platform.from_int_ptr(address.value or 0)


def _library() -> Path:
    command = shutil.which("oclgrind")
    if command is None:
        raise DeviceError(
            "Oclgrind is not on PATH; install it with `apt install oclgrind`, "
            'or leave its tests out with `pytest -m "not oclgrind"`'
        )
    prefix = Path(command).resolve().parents[1]
    for pattern in ("lib*/liboclgrind-rt-icd.*", "lib*/oclgrind/liboclgrind-rt-icd.*"):
        for library in prefix.glob(pattern):
            return library
    raise DeviceError(f"{command} has no liboclgrind-rt-icd under {prefix}; install it with `apt install oclgrind`")
