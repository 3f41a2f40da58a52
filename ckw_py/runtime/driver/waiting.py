"""Waits for a CPU device without going to sleep at once, since waking an idle core takes a tenth of a brief call."""

import ctypes
import sys
import time

import pyopencl as cl

_AWAKE_SECONDS = 1e-3
# Unlike os.sched_yield before Python 3.13, this lets other threads have the GIL.
_give_way = None if sys.platform == "win32" else ctypes.CDLL(None).sched_yield


def wait_awake(queue: cl.CommandQueue, event: cl.Event) -> None:
    """The driver's threads get this core whenever they want it."""
    queue.flush()
    deadline = time.perf_counter() + _AWAKE_SECONDS
    while _give_way and event.command_execution_status > 0 and time.perf_counter() < deadline:
        _give_way()
    event.wait()
