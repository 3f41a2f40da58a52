"""Whether a device can build and launch a kernel, and how to mend it if not."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pyopencl as cl

from ckw_py import progress
from ckw_py.runtime.driver import cache, installing, pocl, pocl_wheel, probe

NO_INT64 = "it has no 64-bit integers (cles_khr_int64), which kernels need for their indices"
_TIMEOUT_SECONDS = 120
_verdicts: dict[cache.Key, str | None] = {}


def problem(device: cl.Device, afresh: bool = False) -> str | None:
    """What is wrong with a device and how to mend it, or None. A pass is remembered on disk."""
    if not has_int64(device):
        return NO_INT64
    if not _can_start_python():
        lacks_linker = pocl_wheel.drives(device) and shutil.which("ld") is None
        return _linker_advice() if lacks_linker else None
    # PoCL runs a linker for every kernel, so a pass holds only while the same one is found.
    key = ("works", *probe.identity(device), shutil.which("ld") or "")
    if not afresh and key not in _verdicts and cache.load(key) == b"yes":
        _verdicts[key] = None
    if afresh or key not in _verdicts:
        with progress.waiting("trying", device.name.strip()):
            _verdicts[key] = _examine(device)
        cache.store(key, b"no" if _verdicts[key] else b"yes")
    return _verdicts[key]


def has_int64(device: cl.Device) -> bool:
    return device.profile != "EMBEDDED_PROFILE" or "cles_khr_int64" in device.extensions.split()


def no_device() -> str:
    return f"No driver lists a device. Install your GPU's OpenCL driver, or else: {installing.advice()}."


def _can_start_python() -> bool:
    """In a frozen application, or one that embeds Python, `sys.executable` may start the application again."""
    interpreter = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
    return interpreter and not getattr(sys, "frozen", False) and os.path.isfile(probe.__file__)


def _examine(device: cl.Device) -> str | None:
    # We may have been found through a relative path, from a directory that the program has since left.
    paths = map(str, [*sys.path, Path(__file__).parents[3]])
    environment = os.environ | {"PYOPENCL_NO_CACHE": "1", "PYTHONPATH": os.pathsep.join(paths)}
    with ExitStack() as stack:
        try:
            if workspace := pocl.workspace():
                workspace.reclaim()
                # An empty cache makes PoCL use its compiler and linker.
                environment["POCL_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory(dir=workspace.root))
            child = subprocess.run(
                [sys.executable, "-P", probe.__file__, *probe.identity(device)],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"it could not be tried in a child process: {error}"
    if child.returncode == 0:
        return None
    log = child.stderr.decode(errors="replace").strip() or f"the process ended with status {child.returncode}"
    return f"{_advice(device, log)}\n{textwrap.indent(log[-1000:], '    ')}"


def _advice(device: cl.Device, log: str) -> str:
    if "unknown target CPU" in log:
        return f"this PoCL is older than the CPU; {installing.advice()}"
    if pocl.is_pocl(device) and ("linker command failed" in log or shutil.which("ld") is None):
        return _linker_advice()
    return "it failed to run a trivial kernel; reinstall or update its driver"


def _linker_advice() -> str:
    return (
        "PoCL needs the linker `ld` on PATH, and the C libraries that come with a compiler; "
        f"`apt install gcc libc6-dev` or your system's equivalent, or else: {installing.advice()}"
    )
