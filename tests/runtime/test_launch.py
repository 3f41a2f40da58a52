"""Bound launches, queues, events, threads and the lifetime of memory."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import ckw_py as ckw
from ckw_py.errors import ArgumentError
from ckw_py.runtime import compiled

from . import kernels


def filled(queue, value, shape=(2, 8)):
    array = cla.to_device(queue, np.full(shape, value, np.float32))
    array.finish()  # A blocking write may return before it is done.
    return array


@contextmanager
def closed_gate(queue):
    gate = cl.UserEvent(queue.context)
    try:
        yield gate
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)


@pytest.fixture(params=["in order", "out of order"])
def queue(request, device):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    return cl.CommandQueue(device.queue.context, properties=unordered if request.param == "out of order" else 0)


def test_bound_launches_of_one_kernel_keep_their_own_arguments(device, shift):
    x, y = filled(device.queue, 0), filled(device.queue, 0, (3, 4))
    launches = [shift.bind(x, 1, x), shift.bind(y, 100, y)]
    assert (x.get() == 0).all()
    for launch in launches * 3 + launches[:1] * 20:
        launch()
    assert (x.get() == 23).all()
    assert (launches[1].outputs.get() == 300).all()


def test_bound_launch_reads_numpy_arrays_anew(shift):
    a = np.zeros((2, 8), np.float32)
    launch = shift.bind(a, 1)
    for value in (3, 5):
        a[...] = value
        launch()
        assert (launch.outputs == value + 1).all()


def test_launch_waits_for_its_events_and_passes_them_on(device, shift, queue):
    a, c = filled(device.queue, 1), filled(device.queue, 0)
    peek = np.empty(c.shape, np.float32)
    with closed_gate(queue) as gate:
        event = shift.bind(a, 1, c)(queue=queue, wait_for=[gate])
        later = shift(c, 10)
        cl.enqueue_copy(cl.CommandQueue(queue.context), peek, c.base_data)
        assert event.command_queue == queue
    assert (peek == 0).all()
    assert (later.get() == 12).all()


@pytest.mark.parametrize("way", ["wait_for", "wait", "poll"])
def test_another_queue_sees_a_slow_launchs_result_once_its_event_is_complete(device, way):
    w = ckw.KernelWriter("slow")
    cell, steps = w.inout("cell", ckw.u32, ()).sampler(), w.scalar("steps", ckw.i32)
    w.launch(1)
    value = w.var(cell.load(()))
    for _ in w.range(steps):
        value[...] = value * value + value + 1
    cell.store((), value)
    run, other, seen = device.compile(w.finish()), cl.CommandQueue(device.queue.context), np.zeros((), np.uint32)
    cells = [cla.to_device(device.queue, np.ones((), np.uint32)) for _ in range(3)]
    expected = run(cells[0], 2_000_000).get()
    event = run.bind(cells[1], 2_000_000)()
    run(cells[2], 1000)
    device.queue.flush()
    if way == "wait":
        event.wait()
    while way == "poll" and event.command_execution_status > cl.command_execution_status.COMPLETE:
        pass
    cl.enqueue_copy(other, seen, cells[1].base_data, wait_for=[event] if way == "wait_for" else None)
    assert seen == expected != 1


def test_long_chain_neither_blocks_nor_piles_up_events(queue):
    run = ckw.Device(queue).compile(kernels.shift())
    x, y = filled(queue, 0), filled(queue, 0)
    with closed_gate(queue) as gate:
        x.add_event(gate)
        for _ in range(20):
            run(x, 1, y)
            run(y, 1, x)
        assert len(x.events) == 1
    assert (x.get() == 40).all()


def test_a_write_waits_for_an_earlier_read(device, shift, queue):
    x, y, z = (filled(device.queue, value) for value in (1, 0, 50))
    with closed_gate(queue) as gate:
        shift.bind(x, 1, y)(queue=queue, wait_for=[gate])
        shift(z, 1, x)
    assert (x.get() == 51).all()
    assert (y.get() == 2).all()


def test_callers_own_context(device):
    context = cl.Context([device.queue.device])  # Intel's CPU runtime forgets one that only a queue holds.
    queue = cl.CommandQueue(context)
    c = ckw.Device(queue).compile(kernels.shift())(filled(queue, 1), 2)
    assert c.queue is queue
    assert (c.get() == 3).all()


def test_bad_queue_or_events(device, shift):
    launch, other = shift.bind(filled(device.queue, 1), 1), cl.Context([device.queue.device])
    with pytest.raises(ArgumentError, match="queue must be"):
        launch(queue=cl.CommandQueue(other))
    with pytest.raises(ArgumentError, match="wait_for must be"):
        launch(wait_for=[3])


def test_host_memory_lives_while_the_device_may_read_it(device, shift, queue):
    memory = np.full((2, 8), 4, np.float32)
    alive = weakref.ref(memory)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
    launch = shift.bind(cla.Array(queue, memory.shape, memory.dtype, data=buffer), 1, c := filled(queue, 0))
    with closed_gate(queue) as gate:
        launch(queue=queue, wait_for=[gate])
        del memory, buffer, launch
        gc.collect()
        assert alive() is not None
    assert (c.get() == 5).all()
    shift(c, 1).get()
    assert alive() is None


@pytest.mark.parametrize("on_device", [False, True])
def test_threads_share_a_kernel(device, shift, on_device):
    def results(value, shape):
        a = filled(device.queue, value, shape) if on_device else np.full(shape, value, np.float32)
        outputs = [shift(a, value + 1) for _ in range(1000)]
        return set(np.ravel([each.get() if on_device else each for each in outputs]))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(results, [0, 100], [(2, 8), (3, 4)])) == [{1}, {201}]
    finally:
        sys.setswitchinterval(interval)


def test_exit_with_work_still_queued(run_python, device, tmp_path):
    code = """
from ckw_py.runtime.driver import health
health._examine = lambda device: None
import pyopencl.array
device = ckw.Device.default()
run = device.compile(pickle.load(open(sys.argv[1], "rb")))
run(pyopencl.array.empty(device.queue, (2, 4), np.float32), 1)
"""
    assert run_python(code, CKW_CACHE_DIR=tmp_path) == ""


def test_memory_is_flat_over_many_shapes(device, monkeypatch):
    monkeypatch.setattr(compiled, "SCHEDULES_KEPT", 16)
    run = device.compile(kernels.shift())
    a = np.ones((1, 1537), np.float32)

    def blocks_after(widths):
        for width in widths:
            assert run(a[:, :width], 1)[0, -1] == 2
        gc.collect()
        return sys.getallocatedblocks()

    # The backlog of events swings between one batch and two, so both counts come after whole batches.
    settled = blocks_after([*range(1, 513)] * 4)
    assert blocks_after(range(513, 1537)) - settled < 500


@pytest.mark.parametrize("on_device", [False, True])
def test_a_bound_launch_takes_new_scalars(device, shift, on_device):
    a = np.arange(8, dtype=np.float32).reshape(2, 4)
    launch = shift.bind(cla.to_device(device.queue, a) if on_device else a, 1)
    for scalars, by in [({"by": 0.5}, 0.5), ({}, 1), ({"by": np.float32(-3), "queue": device.queue}, -3)]:
        launch(**scalars).wait()
        assert ((launch.outputs.get() if on_device else launch.outputs) == a + by).all()
    for scalars, message in [({"a": a}, r"no scalar 'a'; it has \(by\)"), ({"by": "1"}, "'by' must be a number")]:
        with pytest.raises(ArgumentError, match=message):
            launch(**scalars)


def test_a_new_scalar_that_a_formula_uses_is_checked_again(device):
    w = ckw.KernelWriter("fill_some")
    count, value, out = w.scalar("count", ckw.i32), w.scalar("value", ckw.i32), w.output("out", ckw.i32, 4, init=0)
    w.require(count <= 4, "count must be at most 4")
    w.launch(count)
    out.sampler().store(w.global_id(0), value)
    launch = device.compile(w.finish()).bind(count=1, value=7)
    for scalars, expected in [
        ({"count": 3}, [7, 7, 7, 0]),
        ({"count": 2, "value": 5}, [5, 5, 0, 0]),
        ({}, [7, 0, 0, 0]),
    ]:
        launch(**scalars)
        assert launch.outputs.tolist() == expected
    with pytest.raises(ArgumentError, match="at most 4"):
        launch(count=5)
    with pytest.raises(ArgumentError, match=r"'c' has shape \(4,\)"):
        device.compile(kernels.prefix()).bind(np.ones(3, np.float32), 1)(extra=2)
