"""The `ckw` command."""

import argparse
from collections.abc import Sequence
from importlib import metadata

from ckw_py.errors import CkwError


def doctor() -> int:
    """List the devices, try each in a child process, and say how to mend those that fail."""
    from ckw_py.runtime import Device, cache, discovery, health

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


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ckw", description="Tools for kernels written with ckw_py.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help=doctor.__doc__, description=doctor.__doc__).set_defaults(run=doctor)
    status: int = parser.parse_args(arguments).run()
    return status
