"""Launches that make no event, which PyOpenCL cannot do. On an H100 an event costs the card and the host 2 µs each."""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import c_size_t, c_void_p
from functools import cache
from itertools import starmap
from typing import Any, TypeAlias

import pyopencl as cl

# The arguments of clEnqueueNDRangeKernel. Converting them takes longer than the call, so they are kept.
Launch: TypeAlias = tuple[Any, ...]


@cache
def loader() -> ctypes.CDLL:
    """Looking in PyOpenCL's own library finds whichever loader that is linked to."""
    return ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__)


def launch_of(queue: cl.CommandQueue, kernel: cl.Kernel, items: Sequence[int], group: Sequence[int]) -> Launch:
    """It keeps neither the queue nor the kernel alive."""
    sizes, handles = c_size_t * len(items), (c_void_p(queue.int_ptr), c_void_p(kernel.int_ptr))
    return *handles, len(items), None, sizes(*items), sizes(*group), 0, None, None


def wait_list(events: Sequence[cl.Event] | None) -> tuple[int, Any]:
    return (len(events), (c_void_p * len(events))(*(each.int_ptr for each in events))) if events else (0, None)


def enqueue(launches: list[Launch], after: Sequence[cl.Event] | None) -> None:
    """On a queue that is in order, with the arguments that their kernels have now. It stops at the first that fails."""
    if after and launches:
        launches = [(*launches[0][:-3], *wait_list(after), None), *launches[1:]]
    for status in filter(None, starmap(loader().clEnqueueNDRangeKernel, launches)):
        raise cl.RuntimeError(cl._cl._ErrorRecord("clEnqueueNDRangeKernel", status, ""))
