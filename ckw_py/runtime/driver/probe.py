"""A script that builds and launches one kernel on the device whose identity is given as its arguments.

It runs in a child process, because a broken driver may abort.
"""

import sys
from contextlib import suppress

import numpy as np
import pyopencl as cl

from ckw_py.runtime.driver import pocl_wheel

_SOURCE = "kernel void probe(global int* values) { values[get_global_id(0)] *= 3; }"


def identity(device: cl.Device) -> tuple[str, ...]:
    """What tells one kind of device and driver from another, in any process."""
    driver = device.platform.name, device.platform.version, device.driver_version
    return *driver, device.name, device.version, pocl_wheel.cpu_name(device)


def listed_devices() -> list[cl.Device]:
    """Every device, once each, though the loader may list a platform twice. Two platforms may share a name."""
    devices: list[cl.Device] = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    for device in devices:
        pocl_wheel.correct_cpu_name(device)
    return list(dict.fromkeys(devices))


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
