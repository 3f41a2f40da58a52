"""One way of timing for every contender: batches of calls on the wall clock, taken in turns."""

import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import ckw_py as ckw

_BATCH_SECONDS = 0.01
_MOST_CALLS = 200


class Stream:
    """Where a contender's work runs. This one is the host itself."""

    def hold(self, seconds: float) -> Callable[[], object]:
        """Keeps the device busy for about that long, and returns a function that waits for the end of it."""
        raise NotImplementedError

    def finish(self) -> None:
        pass

    can_hold = False


class OpenClStream(Stream):
    def __init__(self, device: ckw.Device) -> None:
        self._device, self.can_hold = device, device.target.kind == "gpu"
        if self.can_hold:
            import numpy as np
            import pyopencl.array

            self._spin = device.compile(_spin_kernel())
            self._cell = pyopencl.array.to_device(device.queue, np.ones((), np.float32))
            self._steps_per_second = 1e6
            for _ in range(2):
                start = time.perf_counter()
                self.hold(0.1)()
                self._steps_per_second *= 0.1 / (time.perf_counter() - start)
                self._steps_per_second = max(self._steps_per_second, 1e8)

    def hold(self, seconds: float) -> Callable[[], object]:
        event = self._spin.bind(self._cell, int(seconds * self._steps_per_second))()
        self._device.queue.flush()
        return lambda: (self._device.queue.flush(), event.wait())

    def finish(self) -> None:
        self._device.queue.finish()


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
    `rest` seconds pass before each batch, for a GPU to cool and for a CPU's spinning threads to sleep.
    """
    batches = {name: _size_batch(contender) for name, contender in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, (stream, call) in contenders.items():
            calls, host_seconds = batches[name]
            time.sleep(rest)
            released = stream.hold(2 * calls * host_seconds + 0.002) if stream.can_hold else None
            start = time.perf_counter()
            for number in range(calls):
                call(number)
            if released:
                released()
                start = time.perf_counter()
            stream.finish()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(each) for name, each in times.items()}


def _size_batch(contender: Contender) -> tuple[int, float]:
    """Calls in a batch, and the host's seconds for each."""
    stream, call = contender
    for calls in (1, 3):
        start = time.perf_counter()
        for number in range(calls):
            call(number)
        host = time.perf_counter() - start
        stream.finish()
        whole = time.perf_counter() - start
    seconds = (whole - host if stream.can_hold else whole) / calls
    return min(_MOST_CALLS, math.ceil(_BATCH_SECONDS / max(seconds, 1e-6))), host / calls
