"""Keeps PoCL's threads on a core each, except while they may be compiling.

They are woken while the caller still holds a core, so Linux puts two of them together, and a short call ends before
it parts them. POCL_AFFINITY is no cure: it ignores which cores the process may use, and ties the compiler to one.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

import pyopencl as cl

from ckw_py.runtime.driver import pocl

# With more, one idle core is a small loss, and a thread tied to a busy one is a likelier cost.
_MOST_CORES = 8


def running_threads() -> set[int]:
    with suppress(OSError):
        return set(map(int, os.listdir("/proc/self/task")))
    return set()


class Workers:
    def __init__(self) -> None:
        self._cores: list[int] = []
        self._threads: list[int] = []
        self._pinned = False

    def adopt(self, threads: set[int], devices: Iterable[cl.Device]) -> None:
        """`threads` began as the devices were listed. They are taken only if each PoCL has one for every core."""
        if sys.platform != "linux" or "POCL_AFFINITY" in os.environ:
            return
        cores = sorted(os.sched_getaffinity(0))
        pocls = [device for device in devices if pocl.is_pocl(device)]
        # PoCL 7 starts one more ahead of its workers, which still take the cores in turn.
        expected = sum(len(cores) + (pocl.major_version(device) >= 7) for device in pocls)
        fitting = all(device.max_compute_units == len(cores) for device in pocls)
        if 1 < len(cores) <= _MOST_CORES and fitting and len(threads) == expected:
            self._cores, self._threads = cores, sorted(threads)

    def pin(self) -> None:
        if self._threads and not self._pinned:
            self._place(pinned=True)

    def release(self) -> None:
        if self._pinned:
            self._place(pinned=False)

    def _place(self, pinned: bool) -> None:
        self._pinned = pinned
        for number, thread in enumerate(self._threads):
            own, shared = {self._cores[number % len(self._cores)]}, set(self._cores)
            before, after = (shared, own) if pinned else (own, shared)
            with suppress(OSError):
                if os.sched_getaffinity(thread) == before:  # Otherwise someone else has placed it since.
                    os.sched_setaffinity(thread, after)


workers = Workers()
