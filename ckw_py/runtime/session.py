"""A queue and what is kept for it: built code, spare memory, and memory that the device may still be using."""

import atexit
import threading
import time
import weakref
from collections import deque
from functools import lru_cache
from typing import Any

import pyopencl as cl
import pyopencl.tools

from ckw_py.errors import CkwError, DeviceError, LimitError
from ckw_py.kernel import lower
from ckw_py.runtime import discovery, pocl
from ckw_py.runtime.build import Function

# Guards kernel arguments, pooled memory and arrays' events. Nothing waits for the device while holding it.
ENQUEUE_LOCK = threading.Lock()

_FUNCTIONS_KEPT = 512
_EAGER_BYTES = 2**24
_EXIT_WAIT_SECONDS = 10
_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)

_sessions: weakref.WeakSet["Session"] = weakref.WeakSet()
# Objects that must outlive a command, with its event. They may outlive their session too.
in_flight: deque[tuple[cl.Event, object]] = deque()


class Session:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self.context = queue.context
        self.device = queue.device
        pocl.choose_safe_method(self.device)
        self.target = discovery.target_of(self.device)
        self.in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        # The last command that we put on `queue`, if that is in order. Later ones follow it unasked.
        self.last_event: cl.Event | None = None
        self.transfer_lock = threading.Lock()
        self.last_paths: frozenset[str] = frozenset()
        self.lower = lru_cache(_FUNCTIONS_KEPT)(lower)
        # On NVIDIA's driver, a parameter that once held SVM is invalid once that is freed, even if it has been set
        # to a buffer since. So `svm`, which says where SVM is passed, gives each pattern its own kernel object.
        context, device = self.context, self.device
        self.function = lru_cache(_FUNCTIONS_KEPT)(lambda *settings, svm: Function(context, device, *settings))
        # PoCL crashes if it cannot allocate at a launch. With this flag it allocates, or fails, straight away.
        self._flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if self.target.kind == "cpu" else 0)
        # GPU drivers allocate on first use. This allocator forces one, so failure comes before any write.
        self._allocate_eagerly = pyopencl.tools.ImmediateAllocator(queue, self._flags)
        self.pool = pyopencl.tools.MemoryPool(self._allocate_eagerly)
        self.pool_limit = min(2**30, self.device.global_mem_size // 8)
        _sessions.add(self)
        # Exit handlers run last to first, and this one must come before PoCL's directory is removed.
        atexit.unregister(_settle)
        atexit.register(_settle)

    def can_use(self, queue: cl.CommandQueue) -> bool:
        return queue.context == self.context and queue.device == self.device

    def allocate(self, name: str, size: int, at_once: bool, scratch: bool) -> Any:
        """Device memory for `name`. `at_once` promises a first use on `queue`, and `scratch` that it is the last."""
        if not size:
            return None
        # The pool and the eager allocator rely on the order of `queue`.
        ordered = at_once and self.in_order
        try:
            if ordered and scratch and size <= self.pool_limit // 2:
                buffer = self.pool.allocate(size)
                if self.pool.managed_bytes > self.pool_limit:
                    self.pool.free_held()
                return buffer
            if size < _EAGER_BYTES or not ordered:
                return cl.Buffer(self.context, self._flags, size)
            try:
                return self._allocate_eagerly(size)
            except cl.MemoryError:
                self.pool.free_held()
                return self._allocate_eagerly(size)
        except (cl.Error, OverflowError, TypeError) as error:
            raise LimitError(
                f"out of device memory: {name!r} needs {size:,} bytes; {self.target.name} has "
                f"{self.device.global_mem_size:,} in all and allows {self.device.max_mem_alloc_size:,} in one buffer"
            ) from error

    def failure(self, what: str, error: cl.Error) -> CkwError:
        if error.code in _OUT_OF_MEMORY:
            self.pool.free_held()
            return LimitError(f"out of device memory: {self.target.name} could not run {what} ({error})")
        return DeviceError(f"{self.target.name} failed to run {what}: {error}")


def is_finished(event: cl.Event) -> bool:
    return event.command_execution_status <= cl.command_execution_status.COMPLETE  # A failure is negative.


def release_finished() -> None:
    """Drop a little more from `in_flight` than a launch adds. Call this under ENQUEUE_LOCK."""
    # The oldest may be held up for long, so it goes to the back where it cannot hold up the rest.
    for _ in range(min(2, len(in_flight))):
        oldest = in_flight.popleft()
        if not is_finished(oldest[0]):
            in_flight.append(oldest)


def _settle() -> None:
    """Let work finish before Python frees its memory. The deadline is for work whose user event is never set."""
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    for event in [*(session.last_event for session in _sessions), *(event for event, _ in in_flight)]:
        if event is not None and not is_finished(event):
            event.command_queue.flush()
            while not is_finished(event) and time.monotonic() < deadline:
                time.sleep(0.001)
