import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import ckw_py as ckw
from ckw_py.runtime import stopwatch
from ckw_py.runtime.timing import Timing

from . import kernels


@pytest.mark.parametrize("on_device", [False, True])
def test_each_run_happens_once_and_in_order(device, split, on_device):
    place = (lambda x: cla.to_device(device.queue, x)) if on_device else np.copy
    ones, total, second = (place(np.full(9, n, np.int32)) for n in (1, 0, 0))

    def two_launches():
        split(split(ones, total)[1], second)

    timing = ckw.bench(two_launches, warmup=0, duration=0, min_runs=7)
    assert timing.clock == "device" and len(timing.samples) == 7 and min(timing.samples) > 0
    assert [(x.get() if on_device else x).tolist() for x in (total, second)] == [[7] * 9, [14] * 9]


def test_a_sample_is_the_sum_of_the_drivers_own_times(device, split):
    launch, seen = split.bind(np.ones(9, np.int32), cla.to_device(device.queue, np.zeros(9, np.int32))), []

    def three_launches():
        for _ in range(3):
            launch()
        seen.append(stopwatch.timed_events.get())

    timing = ckw.bench(three_launches, warmup=1e-9, duration=0, min_runs=2)
    assert len(seen) > 2 and [event.command_type for event in seen[-1]] == [cl.command_type.NDRANGE_KERNEL] * 3
    assert timing.samples[-1] == pytest.approx(sum(x.profile.end - x.profile.start for x in seen[-1]) / 1e9)


def test_a_timed_launch_keeps_its_place_on_a_queue_of_any_order(device):
    queue = cl.CommandQueue(device.queue.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    ones, total = (cla.to_device(queue, np.full(9, n, np.int32)) for n in (1, 0))
    launch, gate = ckw.Device(queue).compile(kernels.split()).bind(ones, total), cl.UserEvent(queue.context)
    try:
        with stopwatch.timing() as events:
            launch(wait_for=[gate])
            launch()
        assert [event.command_execution_status > cl.command_execution_status.RUNNING for event in events] == [True] * 2
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert total.get().tolist() == [2] * 9


def test_other_work_is_timed_on_the_hosts_clock(device, shift):
    for fn in (lambda: np.ones(9).sum(), lambda: shift(np.ones((0, 4), np.float32), 1)):
        timing = ckw.bench(fn, warmup=0, duration=0)
        assert timing.clock == "host" and len(timing.samples) == 5 and timing.seconds > 0


def test_the_hosts_clock_waits_for_the_device(device, split):
    ones, total = (cla.to_device(device.queue, np.full(9, n, np.int32)) for n in (1, 0))
    timing = ckw.bench(lambda: split(ones, total), warmup=0, duration=0, clock="host")
    assert timing.clock == "host" and total.events[-1].command_execution_status == cl.command_execution_status.COMPLETE
    assert total.get().tolist() == [5] * 9


def test_a_timings_figures():
    samples = 3e-3, 1e-3, 9e-3, 2e-3, 5e-4, 4e-3
    timing = Timing(samples, "device")
    assert timing.seconds == np.median(samples)
    assert timing.spread == pytest.approx(np.subtract(*np.percentile(samples, [75, 25])))
    assert str(timing) == "2.50 ms, spread 2.50 ms (median of 6 on the device's clock, from 500.0 us to 9.00 ms)"
    assert Timing((1.0,), "host").spread == 0


def test_refusals_and_errors_leave_nothing_timed():
    with pytest.raises(ckw.ArgumentError, match="a function of no arguments"):
        ckw.bench(np.ones(3))
    for name, value in [("warmup", -1), ("duration", np.nan), ("duration", "1"), ("min_runs", 0), ("clock", "wall")]:
        with pytest.raises(ckw.ArgumentError, match=f"'{name}' must be"):
            ckw.bench(int, **{name: value})
    with pytest.raises(ZeroDivisionError):
        ckw.bench(lambda: 1 / 0)
    assert stopwatch.timed_events.get() is None
