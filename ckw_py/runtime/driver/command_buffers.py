"""cl_khr_command_buffer, which PyOpenCL lacks. These calls have been the same in every version of it."""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

import pyopencl as cl

from ckw_py.runtime.driver.eventless import loader, wait_list

_SIZES, _HANDLES, _SYNC_POINTS = POINTER(c_size_t), POINTER(c_void_p), POINTER(c_uint32)
# The result's type, and then the parameters'.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "clCreateCommandBufferKHR": (c_void_p, c_uint32, _HANDLES, c_void_p, POINTER(c_int32)),
    "clCommandNDRangeKernelKHR": (
        *(c_int32, c_void_p, c_void_p, c_void_p, c_void_p),
        *(c_uint32, _SIZES, _SIZES, _SIZES),
        *(c_uint32, _SYNC_POINTS, _SYNC_POINTS, c_void_p),
    ),
    "clFinalizeCommandBufferKHR": (c_int32, c_void_p),
    "clEnqueueCommandBufferKHR": (c_int32, c_uint32, _HANDLES, c_void_p, c_uint32, _HANDLES, _HANDLES),
    "clReleaseCommandBufferKHR": (c_int32, c_void_p),
}


class Refused(Exception):
    """The driver would not do it, and has enqueued nothing."""


@cache
def _functions(platform: cl.Platform) -> dict[str, Any]:
    find = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("clGetExtensionFunctionAddressForPlatform", loader()))
    addresses = {name: find(platform.int_ptr, name.encode()) for name in _PROTOTYPES}
    if not all(addresses.values()):
        raise Refused(f"{platform.name} lacks a function of cl_khr_command_buffer")
    return {name: ctypes.CFUNCTYPE(*types)(addresses[name]) for name, types in _PROTOTYPES.items()}


class CommandBuffer:
    """Launches for one queue, each of which follows the one before."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue, self._functions, status = queue, _functions(queue.device.platform), c_int32()
        self._handle = self._functions["clCreateCommandBufferKHR"](1, c_void_p(queue.int_ptr), None, byref(status))
        if status.value:
            raise Refused(f"clCreateCommandBufferKHR gave {status.value}")
        weakref.finalize(self, self._functions["clReleaseCommandBufferKHR"], self._handle).atexit = False
        self._last: c_uint32 | None = None

    def add(self, kernel: cl.Kernel, items: Sequence[int], group: Sequence[int]) -> None:
        """With the arguments that `kernel` has now."""
        sizes, point = c_size_t * len(items), c_uint32()
        geometry = len(items), None, sizes(*items), sizes(*group)
        order = int(self._last is not None), self._last, point
        self._call("clCommandNDRangeKernelKHR", self._handle, None, None, kernel.int_ptr, *geometry, *order, None)
        self._last = point

    def finalize(self) -> None:
        self._call("clFinalizeCommandBufferKHR", self._handle)

    def enqueue(self, after: Sequence[cl.Event] | None) -> cl.Event:
        event = c_void_p()
        self._call("clEnqueueCommandBufferKHR", 0, None, self._handle, *wait_list(after), event)
        return cl.Event.from_int_ptr(event.value or 0, retain=False)

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._functions[name](*arguments):
            raise Refused(f"{name} gave {status}")
