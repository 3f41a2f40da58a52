"""The runtime's front door."""

from __future__ import annotations

import atexit
import os
import re
import threading
import weakref
from typing import Any

import pyopencl as cl

from ckw_py.errors import ArgumentError, DeviceError, LimitError
from ckw_py.kernel import Kernel
from ckw_py.plan import Plan
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.runtime.compiled_blocks import CompiledBlockKernel
from ckw_py.runtime.driver import discovery, forks, health, pinning, pocl, pocl_wheel
from ckw_py.runtime.session import Session, _sessions, _settle
from ckw_py.targets.target import Target

_lock = threading.Lock()
# One context for each device, so that arrays can pass between all that use it.
_opened: dict[cl.Device, Device] = {}
_defaults: dict[tuple[str | None, str | None], Device] = {}
_by_queue: weakref.WeakValueDictionary[cl.CommandQueue, Device] = weakref.WeakValueDictionary()


class Device:
    """An OpenCL device with a queue. `Device(queue)` works in the caller's own context and queue."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        if not isinstance(queue, cl.CommandQueue):
            raise ArgumentError(
                f"Device takes a pyopencl.CommandQueue, not {type(queue).__name__}; try Device.default()"
            )
        forks.claim_drivers()
        if _has_lost_its_threads(queue.device):
            forks.refuse()
        if not health.has_int64(queue.device):
            raise LimitError(f"{discovery.label(queue.device)} does not work: {health.NO_INT64}")
        pocl_wheel.correct_cpu_name(queue.device)
        # Only CPU drivers abort. A GPU that the caller holds may not admit a second process.
        if discovery.kind_of(queue.device) == "cpu" and (problem := health.problem(queue.device)):
            raise DeviceError(f"{discovery.label(queue.device)} does not work: {problem}")
        self._session = Session(queue)
        _by_queue.setdefault(queue, self)

    @staticmethod
    def default() -> Device:
        """The best device that works, a GPU first. CKW_DEVICE or PYOPENCL_CTX narrows the choice."""
        request = os.environ.get("CKW_DEVICE"), os.environ.get("PYOPENCL_CTX")
        if request not in _defaults:
            with _lock:
                _defaults[request] = _open_first(discovery.requested())
        return _defaults[request]

    @staticmethod
    def all(selector: str = "") -> list[Device]:
        """The devices that work, best first. `selector` is `cpu`, `gpu` or part of a name, as in CKW_DEVICE."""
        with _lock:
            return [_open(device) for device in discovery.matching(selector) if health.problem(device) is None]

    @property
    def queue(self) -> cl.CommandQueue:
        return self._session.queue

    @property
    def target(self) -> Target:
        return self._session.target

    @property
    def last_paths(self) -> frozenset[str]:
        """Which of "wgmma", "mma.sync", "tma" and "cp.async" the latest call used. With none, it was plain OpenCL."""
        return self._session.last_paths

    def compile(self, kernel: Kernel | Plan, *, checked: bool = False, fits: Target | None = None) -> CompiledKernel:
        """Make `kernel` callable. Each variant of it is built when a call first needs it.

        A `checked` build skips unguarded accesses that fall outside a tensor, and raises OutOfBoundsError.
        The limits of `fits` are enforced as well as the device's own.
        """
        return self._compile(kernel, checked, fits, tuned=True)

    def _compile(
        self, kernel: Kernel | Plan, checked: bool = False, fits: Target | None = None, *, tuned: bool
    ) -> CompiledKernel:
        """A block kernel that is not `tuned` neither searches nor reads the tuning file."""
        if not isinstance(kernel, Kernel | Plan):
            raise ArgumentError(f"compile takes the Kernel that w.finish() returns, not {type(kernel).__name__}")
        if not isinstance(fits, Target | None):
            raise ArgumentError(f"fits must be a Target, not {type(fits).__name__}")
        if isinstance(kernel, Kernel) and kernel._adapts:
            return CompiledBlockKernel(self._session, kernel, checked, fits, tuned)
        return CompiledKernel(self._session, kernel, checked, fits)

    def __repr__(self) -> str:
        return f"<Device {discovery.label(self._session.device)}>"


def device_of(queue: cl.CommandQueue) -> Device:
    """The Device that already wraps this queue, or a new one."""
    return _by_queue.get(queue) or Device(queue)


def _open(device: cl.Device) -> Device:
    if device not in _opened:
        try:
            # Intel's CPU runtime forgets a context that only a queue holds.
            context = cl.Context([device])
            _opened[device] = Device(cl.CommandQueue(context))
        except cl.Error as error:
            raise DeviceError(f"{discovery.label(device)} could not be opened: {error}") from error
    return _opened[device]


def _open_first(candidates: list[cl.Device]) -> Device:
    problems = []
    for device in candidates:
        if problem := health.problem(device):
            problems.append(f"{discovery.label(device)} does not work: {problem}")
            continue
        try:
            return _open(device)
        except DeviceError as error:
            problems.append(str(error))
    kind = LimitError if candidates and not any(map(health.has_int64, candidates)) else DeviceError
    raise kind("no OpenCL device works.\n" + "\n".join(problems or [health.no_device()]))


def _has_lost_its_threads(device: cl.Device) -> bool:
    """Whether the parent started PoCL with its own code, unseen by us, and then forked."""
    threaded = pocl.is_pocl(device) and re.match("pthread-|cpu-(?!minimal|tbb)", device.name) is not None
    return threaded and len(pinning.running_threads()) == 1


class _InheritedSession(Session):
    """What a session becomes in a forked child. Every launch needs its session, so none has to check."""

    def __getattribute__(self, name: str) -> Any:
        if name not in ("target", "device", "last_paths") and not name.startswith("__"):
            forks.refuse()
        return super().__getattribute__(name)


def _disown() -> None:
    global _lock
    _lock = threading.Lock()  # Another thread may have held it.
    for session in _sessions:
        session.__class__ = _InheritedSession
    atexit.unregister(_settle)  # The parent's work never ends here.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
