"""A race: the contenders take turns at batches of calls, and `ckw.bench` times each on the host's clock."""

import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array

import ckw_py as ckw

_BATCH_SECONDS = 0.01
_SPIN_STEPS = 10**6
_FEW_CALLS, _MOST_CALLS, _MOST_RESTS = 16, 200, 30
MOST_SETS = 16


class Stream:
    """Where a contender's work runs. This one is the host itself."""

    can_hold = False

    def hold(self, seconds: float) -> Callable[[], object]:
        """Keeps the device busy for about that long, and returns a function that waits for the end of it."""
        raise NotImplementedError

    def finish(self) -> None:
        pass


class OpenClStream(Stream):
    def __init__(self, device: ckw.Device) -> None:
        self._device, self.can_hold = device, device.target.kind == "gpu"
        if self.can_hold:
            self._spin = device.compile(_spin_kernel())
            self._cell = pyopencl.array.to_device(device.queue, np.ones((), np.float32))
            self._steps_per_second = _SPIN_STEPS / ckw.bench(self._spin.bind(self._cell, _SPIN_STEPS)).seconds

    def hold(self, seconds: float) -> Callable[[], object]:
        event = self._spin.bind(self._cell, int(seconds * self._steps_per_second))()
        self._device.queue.flush()
        return lambda: (self._device.queue.flush(), event.wait())

    def finish(self) -> None:
        self._device.queue.finish()

    def host_seconds(self, call: Callable[[], object], calls: int) -> float:
        """For one call. A CPU device waits meanwhile, or the time would be that of waking its threads."""
        queue = self._device.queue
        gate = None if self.can_hold else cl.UserEvent(queue.context)
        if gate:
            cl.enqueue_marker(queue, wait_for=[gate])
        start = time.perf_counter()
        for _ in range(calls):
            call()
        seconds = time.perf_counter() - start
        if gate:
            gate.set_status(cl.command_execution_status.COMPLETE)
        queue.finish()
        return seconds / calls


class CudaStream(Stream):
    can_hold = True

    def __init__(self) -> None:
        import torch

        self._cuda = torch.cuda

    def hold(self, seconds: float) -> Callable[[], object]:
        self._cuda._sleep(int(seconds * 2e9))
        event = self._cuda.Event()
        event.record()
        return event.synchronize

    def finish(self) -> None:
        self._cuda.synchronize()


def _spin_kernel() -> ckw.Kernel:
    w = ckw.KernelWriter("spin")
    cell, steps = w.inout("cell", ckw.f32, ()).sampler(), w.scalar("steps", ckw.i32)
    w.launch(1)
    value = w.var(cell.load(()))
    for _ in w.range(steps):
        value *= value
    cell.store((), value)
    return w.finish()


class Contender(NamedTuple):
    stream: Stream
    # Takes the number of the call, so that it can rotate through sets of inputs.
    call: Callable[[int], object]


def race(contenders: dict[str, Contender], rounds: int, rest: float) -> dict[str, float]:
    """Each contender's median seconds for a call.

    On a GPU a batch is queued while the card is held busy, so the time is the card's and not Python's.
    `rest` seconds pass before each batch, for a GPU to cool, and then as long as a peer's threads still spin.
    """
    batches = {name: _size_batch(contender) for name, contender in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            _wait_until_idle(rest)
            times[name].append(_time_batch(contender, *batches[name]))
    return {name: statistics.median(each) for name, each in times.items()}


def _wait_until_idle(rest: float) -> None:
    for _ in range(_MOST_RESTS):
        start = time.process_time()
        time.sleep(rest)
        if time.process_time() - start < rest / 4:
            return


def _time_batch(contender: Contender, calls: int, host_seconds: float) -> float:
    stream, call = contender
    if not stream.can_hold:
        return _seconds(lambda: (_repeat(call, calls), stream.finish())) / calls
    released, start = stream.hold(held := 3 * calls * host_seconds + 0.003), time.monotonic()
    _repeat(call, calls)
    # A batch that began before it was all queued would look too fast. A driver's queue holds only so many launches.
    if time.monotonic() - start > 0.8 * held:
        stream.finish()
        if calls > _FEW_CALLS:
            return _time_batch(contender, calls // 2, 2 * host_seconds)
        return _time_batch(Contender(_Unheld(stream), call), calls, host_seconds)
    released()
    return _seconds(stream.finish) / calls


def _repeat(call: Callable[[int], object], calls: int) -> None:
    for number in range(calls):
        call(number)


def _seconds(work: Callable[[], object]) -> float:
    """Of one turn, on the only clock that every peer has."""
    return ckw.bench(work, warmup=0, duration=0, min_runs=1, clock="host").seconds


class _Unheld(Stream):
    def __init__(self, stream: Stream) -> None:
        self.finish = stream.finish


def _size_batch(contender: Contender) -> tuple[int, float]:
    """Calls in a batch, and the host's seconds for each."""
    stream, call = contender
    # The first pass builds kernels and, on a GPU, brings every set of inputs over.
    for calls in (MOST_SETS if stream.can_hold else 1, 3):
        start = time.perf_counter()
        _repeat(call, calls)
        host = time.perf_counter() - start
        whole = host + _seconds(stream.finish)
    seconds = (max(whole - host, host / 4) if stream.can_hold else whole) / calls
    return min(_MOST_CALLS, math.ceil(_BATCH_SECONDS / max(seconds, 1e-6))), host / calls
