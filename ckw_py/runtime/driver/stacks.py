"""The stacks of PoCL's threads, which hold every work-item's values that are live across a barrier."""

import ctypes
import sys
from collections.abc import Callable

import pyopencl as cl

from ckw_py.runtime.driver import pinning, pocl
from ckw_py.targets.target import GROUP_PRIVATE_BYTES

# Pages that are never touched cost only addresses.
_LARGE_STACK_BYTES = 128 * 2**20
_ATTRIBUTES_BYTES = 256  # More than any C library's pthread_attr_t.

# The stack size of each device whose threads started in `list_with_large_stacks`.
_stack_bytes: dict[cl.Device, int] = {}


def group_private_bytes(device: cl.Device) -> int:
    """The most that a program's `private_bytes` may be."""
    if sys.platform != "linux" or not pocl.is_pocl(device):
        return GROUP_PRIVATE_BYTES
    # The estimate can be low, so a large stack leaves it a wide margin.
    return max(_default_stack() * 3 // 4, _stack_bytes.get(device, 0) // 4)


def list_with_large_stacks(list_devices: Callable[[], list[cl.Device]]) -> list[cl.Device]:
    """PoCL starts its threads when its devices are first listed, which the caller's own code may have done."""
    if sys.platform != "linux":
        return list_devices()
    import resource  # Windows has none.

    # PoCL aborts if it cannot start a thread.
    if any(
        resource.getrlimit(each)[0] != resource.RLIM_INFINITY for each in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    ):
        return list_devices()
    usual, earlier = _default_stack(), pinning.running_threads()
    try:
        granted = _default_stack(max(usual, _LARGE_STACK_BYTES))
        devices = list_devices()
    finally:
        _default_stack(usual)
    cpus = [device for device in devices if pocl.is_pocl(device) and device.type & cl.device_type.CPU]
    if len(pinning.running_threads() - earlier) >= sum(device.max_compute_units for device in cpus):
        _stack_bytes.update(dict.fromkeys(cpus, granted))
    return devices


def _default_stack(wanted: int | None = None) -> int:
    """The bytes that a new thread gets, after asking for `wanted`."""
    libc, attributes, size = ctypes.CDLL(None), ctypes.create_string_buffer(_ATTRIBUTES_BYTES), ctypes.c_size_t()
    libc.pthread_getattr_default_np(attributes)
    if wanted:
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(wanted))
        libc.pthread_setattr_default_np(attributes)
        libc.pthread_getattr_default_np(attributes)
    libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
    return size.value
