"""Block kernels, exported with free dims, in C and loaded."""

import ctypes
import pickle
import time
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest
from blocks import references

import ckw_py as ckw
from benchmarks import block_kernels
from ckw_py import cli, export
from ckw_py.ir.evaluate import evaluate

from .harness import Library, Refusal, download, tensor, upload
from .spy import Spied

pytestmark = pytest.mark.c_tools
RANDOM = np.random.default_rng(0)


def on_device(device, **arrays):
    return {name: tensor(upload(device, each) if each.size else None) for name, each in arrays.items()}


def test_a_softmax_changes_its_plan_from_run_to_run_alike_in_c_and_python(device, tmp_path):
    assert not cli.main(["export", f"{block_kernels.__file__}:softmax", "f32", "-o", str(tmp_path)])
    library = Spied(tmp_path / "softmax.json").create(device)
    loaded = pickle.loads(pickle.dumps(export.load(tmp_path / "softmax.json")))
    run, sources = device.compile(loaded), []
    # The long rows are split, and the second of them needs larger temporaries.
    for shape, launches in [((5, 17), 1), ((1, 20000), 3), ((3, 131072), 3), ((3, 1), 1)]:
        x = 5 * RANDOM.standard_normal(shape, np.float32)
        tensors = on_device(device, x=x, y=0 * x)
        library.enqueue(library.arguments(M=shape[0], N=shape[1], **tensors)).wait()
        y = download(device, tensors["y"].owner).reshape(shape)
        np.testing.assert_allclose(y, references.softmax(x.astype(np.float64)), rtol=2e-5)
        np.testing.assert_array_equal(run(x), y)
        assert sum(getattr(each, "length", 1) for each in run.bind(x)._schedule.commands) == launches
        sources.append(cl.Kernel.from_int_ptr(library.pointer("last_kernel")).program.source)
    assert sources[0] == sources[3] != sources[1] == sources[2]
    for rows, columns in [(0, 20000), (2, 0)]:
        library.enqueue(library.arguments(M=rows, N=columns, x=tensor(None), y=tensor(None))).wait()
        assert run(np.ones((rows, columns), np.float32)).shape == (rows, columns)
    library.release()


def marked_product():
    """Only its `init` sets `mark`."""
    w = ckw.BlockWriter("marked_product")
    m, n, k = w.block_sizes("m", "n", "k")
    a, b = w.input("a", ckw.f32, ("M", "K")).sampler((m, k)), w.input("b", ckw.f32, ("K", "N")).sampler((k, n))
    c = w.output("c", ckw.f32, ("M", "N")).sampler((m, n))
    w.output("mark", ckw.f32, (2,), init=7)
    i, j = w.grid(c)
    acc = w.var(0, like=c)
    for p in w.range(0, w.dim("K"), k):
        acc.mma(a.load((i, p)), b.load((p, j)))
    c.store((i, j), acc * w.scalar("factor", ckw.f32))
    return w.finish().with_block_sizes(m=4, n=16)


@pytest.fixture(scope="module")
def product(device, tmp_path_factory):
    # With few compute units every long K is split into as many parts, and the temporaries never grow.
    target = replace(device.target, compute_units=max(device.target.compute_units, 16))
    path = export.write(marked_product(), tmp_path_factory.mktemp("product"), target=target)
    library = Spied(path, "-O2")
    yield library, path
    library.release()


def split_call(device, library, depth=5001):
    """The arguments of a call that splits K, and its exact result."""
    a, b = (RANDOM.integers(-3, 4, shape).astype(np.float32) for shape in [(3, depth), (depth, 5)])
    tensors = on_device(device, a=a, b=b, c=np.zeros((3, 5), np.float32), mark=np.zeros(2, np.float32))
    return library.arguments(M=3, N=5, K=depth, factor=2, **tensors), (2 * a @ b).ravel().tolist()


def contents(device, arguments, name):
    return download(device, arguments.owners[name].owner).tolist()


def test_runs_that_share_temporaries_take_turns_on_any_queues_and_leave_nothing_behind(device, product):
    context, library = device.queue.context, product[0]
    queues = [
        cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE) for _ in "ab"
    ]
    calls, gate = [split_call(device, library, depth) for depth in (2501, 9001, 5001)], cl.UserEvent(context)
    library.create(device).enqueue(calls[0][0]).wait()  # Now no build can pass for waiting.
    try:
        events = [
            library.enqueue(calls[1][0], queue=queues[0], after=[gate]),
            library.enqueue(calls[2][0], queue=queues[1]),
        ]
        queues[1].flush()
        time.sleep(0.05)
        early = events[1].command_execution_status
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    cl.wait_for_events(events)
    assert early != cl.command_execution_status.COMPLETE
    for arguments, wanted in calls:
        assert (contents(device, arguments, "c"), contents(device, arguments, "mark")) == (wanted, [7, 7])
    made, alive = (ctypes.c_int.in_dll(library.code, name) for name in ("buffers_made", "buffers_alive"))
    assert (made.value, alive.value) == (2, 1)
    library.release()
    assert alive.value == 0


def test_a_later_launch_that_cannot_be_built_stops_the_run_before_it_writes(device, product):
    library = product[0].create(device)
    arguments, wanted = split_call(device, library)
    first = library.record["plans"][0]["launches"][0]["variants"][0]
    # The first launch finds its entry in this, and the second does not.
    with (
        library.posing(source=f"__kernel void {first['entry']}(void) {{}}"),
        pytest.raises(Refusal, match="clCreateKernel"),
    ):
        library.enqueue(arguments)
    assert contents(device, arguments, "mark") == [0, 0]
    library.create(device).enqueue(arguments).wait()
    assert contents(device, arguments, "c") == wanted


def test_a_loaded_product_takes_any_depth_and_strides(device, product):
    run = device.compile(export.load(product[1]))
    for depth, factor in [(5001, 2), (3001, 3), (7, 1)]:
        a, b = (RANDOM.integers(-3, 4, shape).astype(np.float32) for shape in [(3, depth), (depth, 5)])
        c, mark = run(a=a, b=np.asfortranarray(b) if depth == 7 else b, factor=factor)
        assert (c.tolist(), mark.tolist()) == ((factor * a @ b).tolist(), [7, 7])


def smoothed():
    """Its variable has to be stored, which bounds N."""
    w = ckw.BlockWriter("smoothed")
    rows = w.block_sizes("rows"), w.dim("N")
    x, y = w.input("x", ckw.f32, ("M", "N")).sampler(rows), w.output("y", ckw.f32, ("M", "N")).sampler(rows)
    at, state = w.grid(y), w.var(0, like=y)
    for _ in w.range(w.scalar("steps", ckw.i32)):
        state[...] = state * 0.5 + x.load(at)
    y.store(at, state)
    return w.finish()


def test_sizes_past_the_last_plan_are_refused_in_plain_words(device, tmp_path):
    if device.target.kind != "cpu":
        pytest.skip("it is exported for CPUs")
    path = export.write(smoothed(), tmp_path, target="cpu")
    library, run = Library(path).create(device), device.compile(export.load(path))
    most = int(library.record["preconditions"][-1]["message"].split()[-1])
    assert most >= 2**16 and f"Requires N <= {most}" in library.header
    x = np.ones((1, most + 1), np.float32)
    tensors = on_device(device, x=x, y=x)
    with pytest.raises(Refusal, match=f"PRECONDITION_FAILED: this export needs N <= {most}$"):
        library.enqueue(library.arguments(M=1, N=most + 1, steps=2, **tensors))
    with pytest.raises(ckw.ArgumentError, match=f"this export needs N <= {most}, where N = {most + 1}"):
        run(x=x, steps=2)
    with pytest.raises(ckw.LimitError, match="exported for CPUs, and h100 is not one"):
        device.compile(export.load(path), fits=ckw.Target.named("h100"))
    library.enqueue(library.arguments(M=1, N=most, steps=2, **tensors)).wait()
    assert download(device, tensors["y"].owner).tolist() == [1.5] * most + [1]


def windowed():
    w = ckw.BlockWriter("windowed")
    rows, width = w.block_sizes("rows"), w.dim("N") - w.dim("skip")
    w.input("unused", ckw.f32, "skip")
    x, y = w.input("x", ckw.f32, ("M", "N")).sampler((rows, width)), w.output("y", ckw.f32, "M").sampler(rows)
    (i,) = w.grid(y)
    y.store(i, x.load((i, 0)).sum(axis=1))
    return w.finish()


@pytest.mark.parametrize("kernel", [windowed, lambda: block_kernels.matmul(ckw.f16)], ids=["windowed", "matmul"])
def test_each_size_has_a_plan_whose_kernels_take_it(kernel):
    plans = kernel()._plans(ckw.Target.named("h100"))
    for length in (0, 1, 33, 1024, 1025, 16385, 2**21, 2**33):
        for rows in (1, 5000):
            sizes = (
                {"M": rows, "N": 64, "K": length}
                if "K" in kernel().program.dims
                else {"M": rows, "N": length + 3, "skip": 3}
            )
            taking = [plan for plan in plans if evaluate(plan.condition, sizes)]
            assert not taking[-1].aligned
            needs = [x.condition for plan in taking for each in plan.launches.kernels for x in each.requirements]
            assert all(evaluate(each, sizes) for each in needs)


def test_an_h100_export_compiles_and_refuses_other_devices(device, tmp_path):
    if device.target.cuda_arch:
        pytest.skip("this device may run it")
    path = export.write(block_kernels.attention(ckw.f16, 32).with_block_sizes(m=64, n=32), tmp_path, target="h100")
    with pytest.raises(Refusal, match=r"UNSUPPORTED_DEVICE: .* NVIDIA GPU"):
        Library(path).create(device)
    with pytest.raises(ckw.LimitError, match="exported for h100"):
        device.compile(export.load(path))


@pytest.mark.gpu
def test_an_h100_product_runs_in_each_plan(device, tmp_path):
    if device.target.cuda_arch != 90:
        pytest.skip("this device cannot run code for h100")
    path = export.write(block_kernels.matmul(ckw.f16), tmp_path, target="h100")
    library, run = Library(path).create(device), device.compile(export.load(path))
    for m, n, k in [(704, 520, 64), (301, 259, 67), (64, 64, 8192), (3, 5, 5001), (1536, 1024, 16448), (1, 8, 8)]:
        a, b = (RANDOM.integers(-1, 2, shape).astype(np.float16) for shape in [(m, k), (k, n)])
        wanted, tensors = a.astype(np.float32) @ b, on_device(device, a=a, b=b, c=np.zeros((m, n), np.float16))
        library.enqueue(library.arguments(M=m, N=n, K=k, **tensors)).wait()
        np.testing.assert_array_equal(download(device, tensors["c"].owner, np.float16).reshape(m, n), wanted)
        np.testing.assert_array_equal(run(a, b), wanted)


@pytest.mark.slow
def test_scans_and_rearrangements_run_alike_in_c_and_python(device, tmp_path):
    w = ckw.BlockWriter("rearranged")
    x, y = w.input("x", ckw.f32, ("M", "N")).sampler("N"), w.output("y", ckw.f32, ("M", 2 * w.dim("N")))
    w.require(w.dim("N") <= 512)
    at = w.grid(x)
    swapped = x.load(at).view(ckw.u64).reshape(2, -1).T.reshape(-1).view(ckw.f32)
    y.sampler(2 * w.dim("N")).store(at, ckw.concatenate([swapped, x.load(at).cumsum(0)]))
    path = export.write(w.finish(), tmp_path, target=device.target)
    library, run = Spied(path).create(device), device.compile(export.load(path))
    for length in (4, 500):
        given = RANDOM.integers(-9, 9, (3, length)).astype(np.float32)
        expected = np.hstack([given.reshape(3, 2, -1, 2).swapaxes(1, 2).reshape(3, -1), given.cumsum(1)])
        tensors = on_device(device, x=given, y=0 * expected)
        library.enqueue(library.arguments(M=3, N=length, **tensors)).wait()
        np.testing.assert_array_equal(download(device, tensors["y"].owner).reshape(expected.shape), expected)
        np.testing.assert_array_equal(run(given), expected)
    library.release()


def test_the_explicit_writers_lookups_and_loops_run_alike_in_c_and_python(device, tmp_path):
    w = ckw.KernelWriter("lookups")
    across, down = ckw.Layout.lanes(1, 4) * ckw.Layout.registers(1, 2), ckw.Layout.lanes(1, 4)
    x, y = w.input("x", ckw.i32, "N"), w.inout("y", ckw.i32, "N").sampler(8, layout=down)
    (at,) = w.grid(y)
    table = w.private("table", ckw.i32, 3).sampler(3, x=ckw.Edge.WRAP)
    table.store(0, x.sampler(3).load(0))
    w.prelude("int twice(int a) { return 2 * a; }")
    total = w.var(0, dtype=ckw.i32)
    for turn in w.loop():
        total += table.gather((at + turn,))
        with w.when(turn == 3):
            w.break_()
    w.raw("$total = twice($total);", total=total)
    tile = x.sampler(8, layout=across, x=ckw.Edge.REFLECT).load(at - 2).to_layout(down)
    drawn = (ckw.random.uniform(0, 0 * at) * 2**24).astype(ckw.i32)
    result = tile + total + tile.argmax(0).astype(ckw.i32) + drawn
    y.atomic("compare_exchange", at, result, expected=0, mask=tile != 5)
    path = export.write(w.finish(), tmp_path, target=device.target)

    given, before = RANDOM.integers(0, 9, 16, np.int32), RANDOM.integers(0, 2, 16, np.int32)
    tiles = np.pad(given, (2, 0), "reflect")[:16].reshape(2, 8)
    totals = 2 * (given[:3].sum() + given[[0, 2]])
    # 0x6627E8D5 is Philox's published first word for a key and a counter of 0.
    results = tiles + (totals + tiles.argmax(1))[:, None] + (0x6627E8D5 >> 8)
    expected = np.where((before == 0) & (tiles.ravel() != 5), results.ravel(), before)
    library, tensors = Spied(path).create(device), on_device(device, x=given, y=before)
    library.enqueue(library.arguments(N=16, **tensors)).wait()
    np.testing.assert_array_equal(download(device, tensors["y"].owner, np.int32), expected)
    np.testing.assert_array_equal(device.compile(export.load(path))(given, before), expected)
