"""`ckw.bench`."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Literal

from ckw_py import progress
from ckw_py.errors import ArgumentError
from ckw_py.runtime import stopwatch
from ckw_py.runtime.driver import pinning
from ckw_py.runtime.session import _sessions

_MOST_RUNS = 1000


@dataclass(frozen=True, repr=False)
class Timing:
    """What `bench` returns. It prints as one line."""

    samples: tuple[float, ...]
    """The seconds of each run."""
    clock: Literal["device", "host"]
    """Whose clock gave them: "device" or "host"."""

    @property
    def seconds(self) -> float:
        """The median."""
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range, in seconds."""
        if len(self.samples) == 1:
            return 0.0
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return high - low

    def __repr__(self) -> str:
        runs = f"median of {len(self.samples)} on the {self.clock}'s clock"
        extremes = f"from {time_text(min(self.samples))} to {time_text(max(self.samples))}"
        return f"{time_text(self.seconds)}, spread {time_text(self.spread)} ({runs}, {extremes})"


def bench(
    fn: Callable[[], object],
    *,
    warmup: float = 0.05,
    duration: float = 0.2,
    min_runs: int = 5,
    clock: Literal["device", "host"] = "device",
) -> Timing:
    """Times `fn()`: the device's time in the kernels, operators and models that it launches.

    After a first call, which may build, it warms up for `warmup` seconds; with 0 there is neither. It then runs for
    `duration` seconds, and at least `min_runs` times. A function that launches none is timed on the host's clock.
    So is any with `clock="host"`, until its work is finished. That counts Python, copies and gaps too.
    """
    if not callable(fn):
        raise ArgumentError(f"bench takes a function of no arguments, such as lambda: run(x), not {type(fn).__name__}")
    for name, value in (("warmup", warmup), ("duration", duration)):
        if not (isinstance(value, Real) and 0 <= value < math.inf):
            raise ArgumentError(f"{name!r} must be a finite number of seconds, at least 0, not {value!r}")
    if not isinstance(min_runs, int) or min_runs < 1:
        raise ArgumentError(f"'min_runs' must be an integer of at least 1, not {min_runs!r}")
    if clock not in ("device", "host"):
        raise ArgumentError(f"'clock' must be 'device' or 'host', not {clock!r}")
    run = partial(_run, fn, clock == "device")
    with progress.waiting("timing", getattr(fn, "__name__", "a launch")):
        if warmup:
            run()
            _repeat(run, warmup, 0)
        on_device, on_host = zip(*_repeat(run, duration, min_runs), strict=True)
    return Timing(on_device, "device") if any(on_device) else Timing(on_host, "host")


def _repeat(run: Callable[[], tuple[float, float]], duration: float, min_runs: int) -> list[tuple[float, float]]:
    runs: list[tuple[float, float]] = []
    end = time.perf_counter() + duration
    while len(runs) < min_runs or (time.perf_counter() < end and len(runs) < _MOST_RUNS):
        runs.append(run())
    return runs


def _run(fn: Callable[[], object], reads_device_clock: bool) -> tuple[float, float]:
    """Its seconds on the device's clock, and on the host's."""
    start = time.perf_counter()
    with ExitStack() as stack:
        events = stack.enter_context(stopwatch.timing()) if reads_device_clock else []
        fn()
    if events:
        on_device = stopwatch.seconds_of(events)
        pinning.workers.pin()
    else:
        on_device = 0.0
        for session in list(_sessions):  # It may have used PyOpenCL on a device's queue.
            session.queue.finish()
    return on_device, time.perf_counter() - start


def time_text(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
