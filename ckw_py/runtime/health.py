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

from ckw_py.runtime import cache, pocl, probe

_INSTALL_POCL = (
    "install a current PoCL: `apt install pocl-opencl-icd`, or `conda install -c conda-forge pocl` with "
    "OCL_ICD_VENDORS set to that environment's etc/OpenCL/vendors"
)
NO_DEVICE = f"No driver lists a device. Install your GPU's OpenCL driver, or {_INSTALL_POCL}."
_TIMEOUT_SECONDS = 120
_verdicts: dict[cache.Key, str | None] = {}


def problem(device: cl.Device, afresh: bool = False) -> str | None:
    """What is wrong with a device and how to mend it, or None. A pass is remembered on disk."""
    # PoCL runs a linker for every kernel, so a pass holds only while the same one is found.
    key = ("works", *probe.identity(device), shutil.which("ld") or "")
    if not afresh and key not in _verdicts and cache.load(key) == b"yes":
        _verdicts[key] = None
    if afresh or key not in _verdicts:
        _verdicts[key] = _examine(device)
        cache.store(key, b"no" if _verdicts[key] else b"yes")
    return _verdicts[key]


def _examine(device: cl.Device) -> str | None:
    # We may have been found through a relative path, from a directory that the program has since left.
    paths = map(str, [*sys.path, Path(__file__).parents[2]])
    environment = os.environ | {"PYOPENCL_NO_CACHE": "1", "PYTHONPATH": os.pathsep.join(paths)}
    with ExitStack() as stack:
        if workspace := pocl.workspace():
            # An empty cache makes PoCL use its compiler and linker.
            environment["POCL_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory(dir=workspace.path))
        try:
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
        return f"this PoCL is older than the CPU; {_INSTALL_POCL}"
    if pocl.is_pocl(device) and shutil.which("ld") is None:
        return "PoCL needs the linker `ld` on PATH; install it with `apt install binutils` or your system's equivalent"
    return "it failed to run a trivial kernel; reinstall or update its driver"
