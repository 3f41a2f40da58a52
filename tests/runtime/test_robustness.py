"""Long loops, interrupts, shared memory and large kernels leave a working process."""

import sys
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import ckw_py as ckw
from ckw_py import ops
from ckw_py.runtime import host, kept

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak as Linux reports it")


@LINUX
def test_a_time_loop_holds_little_memory(run_python, device):
    if device.target.kind == "gpu":
        pytest.skip("a GPU's queue may hold a share of its own memory, which the host's peak does not measure")
    code = """
import resource, pyopencl.array as cla
run = shift()
x = run(cla.zeros(ckw.Device.default().queue, (2048, 1024), np.float32), 1)
x.get()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for _ in range(250):
    x = run(x, 1)
assert (x.get() == 251).all()
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""
    assert int(run_python(code)) < 150


def test_an_interrupt_just_after_the_enqueue(run_python):
    code = """
from ckw_py.runtime import commands, stretches
kind = stretches.Chain if ckw.Device.default()._session.ends_in_barrier else commands.Call
x, enqueue = np.ones((3200, 3200), np.float32), kind.enqueue
ckw.ops.tanh(x)
def interrupted(*arguments):
    enqueue(*arguments)
    raise KeyboardInterrupt
kind.enqueue = interrupted
for _ in range(5):
    try:
        ckw.ops.tanh(x)
    except KeyboardInterrupt:
        print("interrupted")
kind.enqueue = enqueue
assert np.allclose(ckw.ops.tanh(x), np.tanh(1))
"""
    assert run_python(code).split() == ["interrupted"] * 5


def test_views_of_one_array_share_one_buffer(device, monkeypatch):
    spans = []

    def spy(context, flags, hostbuf):
        spans.append(np.lib.array_utils.byte_bounds(hostbuf))
        return cl.Buffer(context, flags, hostbuf=hostbuf)

    a = np.arange(40 * 30, dtype=np.float32).reshape(40, 30) % 7
    monkeypatch.setattr(host, "cl", SimpleNamespace(**vars(cl) | {"Buffer": spy}))
    assert (ops.matmul(a[3:], a.T, device=device) == a[3:] @ a.T).all()
    assert len(spans) == (2 if device.target.kind == "cpu" else 0)


def test_another_queue_is_flushed_before_it_is_waited_for(device, shift, monkeypatch):
    other, flushed = cl.CommandQueue(device.queue.context), []
    x, gate = cla.to_device(other, np.ones((2, 8), np.float32)), cl.UserEvent(other.context)
    x.add_event(marker := cl.enqueue_marker(other, [gate]))
    # Intel's CPU runtime submits it unasked.
    is_submitted = marker.command_execution_status != cl.command_execution_status.QUEUED
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda queue: flushed.append(queue))
    try:
        result = shift(x, 1)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
        monkeypatch.undo()
    assert (other in flushed or is_submitted) and device.queue in flushed
    assert (result.get() == 2).all()


def test_a_pyopencl_with_no_svm(run_python):
    code = """
import pyopencl as cl, pyopencl.array as cla, ckw_py.tuning
del cl.SVMPointer
cl.get_cl_header_version = lambda: (1, 2)  # As on macOS.
queue = ckw.Device.default().queue
empty, x, indices = (cla.to_device(queue, each) for each in (np.ones(0, "f"), np.ones(3, "f"), np.int32([7])))
ckw.tuning.use_file(sys.argv[1] + ".json")
with ckw.tuning.search(progress=False):
    assert ckw.ops.matmul(x, x).get() == 3
assert ckw.ops.tanh(empty).shape == (0,)
try:
    ckw.ops.gather(x, indices)
except ckw.OutOfBoundsError:
    print("refused")
"""
    assert run_python(code).strip() == "refused"


def large_tiles_across_a_barrier(side, group):
    w = ckw.KernelWriter("large")
    x, y = (
        declare(name, ckw.f64, ("M", side)).sampler((side, side)) for declare, name in [(w.input, "x"), (w.output, "y")]
    )
    w.launch(group, group=group)
    origin = w.local_id() * side, 0
    tile = x.load(origin)
    w.barrier()
    y.store(origin, tile + 1)
    return w.finish()


def test_private_data_past_the_usual_stack(device):
    x = np.arange(1024 * 32 * 32, dtype=np.float64).reshape(-1, 32)
    try:
        assert (device.compile(large_tiles_across_a_barrier(32, 1024))(x) == x + 1).all()
    except ckw.LimitError as error:
        if "group" not in str(error):
            raise


def test_private_data_past_a_targets_stack(device):
    with pytest.raises(ckw.LimitError, match="thread's stack"):
        device.compile(large_tiles_across_a_barrier(32, 1024), fits=ckw.Target.named("cpu"))


def test_parameters_past_the_devices_limit(device):
    w = ckw.KernelWriter("many")
    y = w.output("y", ckw.i64, 1).sampler()
    y.store(w.grid(y), sum(w.scalar(f"s{number}", ckw.i64) for number in range(130)))
    with pytest.raises(ckw.LimitError, match="CL_DEVICE_MAX_PARAMETER_SIZE"):
        device.compile(w.finish(), fits=ckw.Target.named("portable"))


def test_what_is_kept_is_weighed_and_shared_parts_count_once():
    cache = kept.Kept(most_entries=100, most_bytes=100, weigh=len)
    shared = "w" * 1000
    for number in range(10):
        cache.add(number, number, 30, [shared])
    assert [cache.get(number) for number in range(10)] == [None] * 6 + [6, 7, 8, 9]
