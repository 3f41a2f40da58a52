"""`ckw doctor`."""

from argparse import ArgumentParser
from importlib import metadata

from ckw_py.errors import CkwError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--install-driver",
        action="store_true",
        help="first download conda-forge's PoCL, a CPU driver of 500 MB, into this Python environment (Linux)",
    )


def run(install_driver: bool) -> int:
    """List the devices, try each in a child process, and say how to mend those that fail."""
    from ckw_py.runtime import Device
    from ckw_py.runtime.driver import cache, discovery, health, installing

    if install_driver:
        print(f"Installed PoCL in {installing.install()}")
    print(f"PyOpenCL {metadata.version('pyopencl')}; caches in {cache.directory()}")
    for device in discovery.installed():
        target = discovery.target_of(device)
        print(f"\n{discovery.label(device)}")
        print(
            f"  {target.kind}, {target.compute_units} compute units, {device.global_mem_size / 2**30:.1f} GiB, "
            f"groups of up to {target.max_group_size}, {target.local_memory_bytes // 1024} KiB of local memory",
            flush=True,
        )
        problem = health.problem(device, afresh=True)
        print(f"  FAILED: {problem}" if problem else "  ok: built and ran a kernel")
    try:
        print(f"\nDefault device: {discovery.label(Device.default().queue.device)}")
    except CkwError as error:
        # Each device's own failure is already shown.
        print(f"\nNo default device: {str(error).splitlines()[0] if discovery.installed() else error}")
        return 1
    return 0
