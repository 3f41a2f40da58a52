"""How to get a driver on each platform, and the installation of conda-forge's PoCL with no root."""

import os
import shlex
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pyopencl as cl

from ckw_py.errors import DeviceError
from ckw_py.runtime.driver.files import replace_whole

# The loader in PyOpenCL's Linux wheels reads the .icd files here, as well as the system's.
_LIBRARIES = Path(cl.__file__).parent / ".libs"


def advice() -> str:
    """What gives this machine a CPU device."""
    if sys.platform == "darwin":
        return (
            "PyOpenCL's wheel for macOS sees Apple's OpenCL framework alone. In a conda environment, "
            "`conda install -c conda-forge pyopencl pocl` gives a PyOpenCL that sees other drivers, and one for the CPU"
        )
    if sys.platform == "win32":
        return "install Intel's CPU Runtime for OpenCL Applications"
    if not _can_install():
        return "install PoCL from where you got PyOpenCL, as with `apt install pocl-opencl-icd` or `conda install pocl`"
    python = shlex.quote(sys.executable)
    first = "" if find_spec("rattler") else f"{python} -m pip install py-rattler && "
    return f"get a CPU driver, with no root: `{first}{python} -m ckw_py doctor --install-driver`"


def _can_install() -> bool:
    return sys.platform == "linux" and any(_LIBRARIES.glob("libOpenCL*")) and not getattr(sys, "frozen", False)


def install() -> Path:
    """Put PoCL and a linker beside PyOpenCL, and say where. Processes that list their devices afterwards see it."""
    if not _can_install() or not find_spec("rattler"):
        raise DeviceError(f"this Python cannot install a driver as it stands; {advice()}")
    prefix = _LIBRARIES / "conda-forge-pocl"
    try:
        fetch_pocl(prefix)
        # This comes last, so that the loader never sees half a driver.
        replace_whole(prefix.with_suffix(".icd"), (prefix / "etc/OpenCL/vendors/pocl.icd").read_bytes())
    except Exception as error:  # Rattler's errors share no narrower base.
        raise DeviceError(f"PoCL could not be installed from conda-forge into {prefix}: {error}") from error
    return prefix


def fetch_pocl(prefix: Path) -> None:
    """Unpack conda-forge's PoCL and a linker in `prefix`. It takes py-rattler."""
    import asyncio

    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        asyncio.run(_fetch(prefix, Path(downloads)))


async def _fetch(prefix: Path, downloads: Path) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"],
        ["pocl-cpu", f"ld_impl_{rattler.Subdir.current()}"],
        gateway=rattler.Gateway(downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, prefix, cache_dir=downloads / "packages", show_progress=os.isatty(2))
