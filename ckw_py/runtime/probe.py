"""A script that builds and launches one kernel on the device whose identity is given as its arguments.

It runs in a child process, because a broken driver may abort. It imports nothing else of ours, to start quickly.
"""

import sys

import numpy as np
import pyopencl as cl

_SOURCE = "kernel void probe(global int* values) { values[get_global_id(0)] *= 3; }"


def identity(device: cl.Device) -> tuple[str, ...]:
    """What tells one kind of device and driver from another, in any process."""
    return device.platform.name, device.platform.version, device.name, device.version, device.driver_version


def listed_devices() -> list[cl.Device]:
    """Every device, once each, though the loader may list a platform twice."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    by_platform: dict[tuple[str, str], list[cl.Device]] = {}
    for platform in platforms:
        try:
            by_platform.setdefault((platform.name, platform.version), list(platform.get_devices()))
        except cl.Error:
            continue
    return [device for devices in by_platform.values() for device in devices]


def main(wanted: tuple[str, ...]) -> str | None:
    device = next((device for device in listed_devices() if identity(device) == wanted), None)
    if device is None:
        return "a new process does not list this device"
    try:
        context = cl.Context([device])
        queue = cl.CommandQueue(context)
        values = np.arange(8, dtype=np.int32)
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        cl.Kernel(cl.Program(context, _SOURCE).build(), "probe")(queue, values.shape, None, buffer)
        cl.enqueue_copy(queue, values, buffer)
    except cl.Error as error:
        return str(error)
    return None if values.tolist() == list(range(0, 24, 3)) else f"a kernel gave wrong results: {values}"


if __name__ == "__main__":
    sys.exit(main(tuple(sys.argv[1:])))
