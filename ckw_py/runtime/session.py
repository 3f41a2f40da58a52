"""A queue and what is kept for it: built code, spare memory, and memory that the device may still be using."""

import atexit
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyopencl as cl
import pyopencl.tools

from ckw_py.dtypes import DType, f16
from ckw_py.errors import CkwError, DeviceError, LimitError
from ckw_py.ir.variant import Variant
from ckw_py.kernel import Kernel, lower
from ckw_py.opencl import relay
from ckw_py.opencl.program import Program
from ckw_py.runtime.backlog import Backlog, is_finished
from ckw_py.runtime.driver import discovery, pocl
from ckw_py.runtime.driver.build import Function
from ckw_py.runtime.kept import Kept, program_bytes
from ckw_py.targets.target import Target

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


@dataclass(slots=True)
class Loan:
    """Objects that must outlive a command. They may outlive their session too."""

    objects: object
    # None until the command's event is known.
    event: cl.Event | None = None


_sessions: weakref.WeakSet["Session"] = weakref.WeakSet()
in_flight: deque[Loan] = deque()


class Session:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self.context = queue.context
        self.device = queue.device
        pocl.choose_safe_method(self.device)
        self.target = discovery.target_of(self.device)
        self.is_simulator = discovery.is_simulator(self.device)
        # Another driver may work on a copy of host memory, and write all of it back.
        self.works_in_place = pocl.is_pocl(self.device)
        self.in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self.ordered_queue = queue if self.in_order else None
        # On NVIDIA's driver a barrier's event costs the card nothing, and a launch's own 2 µs. But it has no times.
        is_profiling = queue.properties & cl.command_queue_properties.PROFILING_ENABLE
        self.ends_in_barrier = bool(self.target.cuda_arch) and not is_profiling
        # The event of the last command that we put on `queue`, if that is in order. Later ones follow it unasked.
        self.last_events: list[cl.Event] | None = None
        self.backlog = Backlog(self.device, self.target)
        self.transfer_lock = threading.Lock()
        self.last_paths: frozenset[str] = frozenset()
        self._programs: Kept[Program] = Kept(_FUNCTIONS_KEPT)
        self._functions: Kept[Function] = Kept(_FUNCTIONS_KEPT)
        # PoCL crashes if it cannot allocate at a launch. With this flag it allocates, or fails, straight away.
        self._flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if self.target.kind == "cpu" else 0)
        # GPU drivers allocate on first use. This allocator forces one, so failure comes before any write.
        self._allocate_eagerly = pyopencl.tools.ImmediateAllocator(queue, self._flags)
        self.pool = pyopencl.tools.MemoryPool(self._allocate_eagerly)
        self.pool_limit = min(2**30, self.device.global_mem_size // 8)
        # The pool's memory that each stretch of a network holds on to, as its kernels' arguments.
        self.held_scratch: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        _sessions.add(self)
        # Exit handlers run last to first, and this one must come before PoCL's directory is removed.
        atexit.unregister(_settle)
        atexit.register(_settle)

    @cached_property
    def profiling_queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.context, self.device, cl.command_queue_properties.PROFILING_ENABLE)

    @cached_property
    def relay_counts(self) -> cl.Buffer:
        """For launches on `ordered_queue`, each of which leaves it as it found it."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=bytes(relay.COUNTS_BYTES))

    def lower(self, kernel: Kernel, target: Target, variant: Variant) -> Program:
        key = kernel, target, variant
        if (program := self._programs.get(key)) is None:
            program = lower(*key)
            self._programs.add(key, program, len(program.source), [kernel])
        return program

    def function(self, source: str, *settings: Any, svm: tuple[bool, ...]) -> Function:
        # On NVIDIA's driver, a parameter that once held SVM is invalid once that is freed, even if it has been set
        # to a buffer since. So `svm`, which says where SVM is passed, gives each pattern its own kernel object.
        key = source, settings, svm
        if (function := self._functions.get(key)) is None:
            function = Function(self.context, self.device, source, *settings)
            self._functions.add(key, function, program_bytes(len(source)))
        return function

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
                    self._free_spare_memory()
                return buffer
            if scratch:
                self.backlog.room -= size
            if size < _EAGER_BYTES or not ordered:
                return cl.Buffer(self.context, self._flags, size)
            try:
                return self._allocate_eagerly(size)
            except cl.MemoryError:
                self._free_spare_memory()
                return self._allocate_eagerly(size)
        except (cl.Error, OverflowError, TypeError) as error:
            raise LimitError(
                f"out of device memory: {name!r} needs {size:,} bytes; {self.target.name} has "
                f"{self.device.global_mem_size:,} in all and allows {self.device.max_mem_alloc_size:,} in one buffer"
            ) from error

    def allocate_image(self, what: str, dtype: DType, extents: tuple[int, int]) -> cl.Image:
        channel = cl.channel_type.HALF_FLOAT if dtype is f16 else cl.channel_type.FLOAT
        texel = cl.ImageFormat(cl.channel_order.RGBA, channel)
        try:
            image = cl.create_image(self.context, cl.mem_flags.READ_WRITE, texel, extents)
        except cl.Error as error:
            raise self.failure(what, error) from error
        self.backlog.room -= image.size
        return image

    def _free_spare_memory(self) -> None:
        self.held_scratch.clear()
        self.pool.free_held()

    def failure(self, what: str, error: cl.Error) -> CkwError:
        if error.code in _OUT_OF_MEMORY:
            self._free_spare_memory()
            return LimitError(f"out of device memory: {self.target.name} could not run {what} ({error})")
        return DeviceError(f"{self.target.name} failed to run {what}: {error}")


def release_finished() -> None:
    """Drop a little more from `in_flight` than a launch adds. Call this under ENQUEUE_LOCK."""
    # The oldest may be held up for long, so it goes to the back where it cannot hold up the rest.
    for _ in range(min(2, len(in_flight))):
        if (event := in_flight[0].event) is not None and is_finished(event):
            in_flight.popleft()
        else:
            in_flight.rotate(-1)


def _settle() -> None:
    """Let work finish before Python frees its memory. The deadline is for work whose user event is never set."""
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    latest = [event for session in _sessions for event in list(session.backlog.events)]
    for event in [*latest, *(loan.event for loan in in_flight)]:
        if event is not None and not is_finished(event):
            event.command_queue.flush()
            while not is_finished(event) and time.monotonic() < deadline:
                time.sleep(0.001)
