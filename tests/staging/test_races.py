"""Hunts races in every way of staging. One shows only with the card full, and not in every run.

All data are small integers, so every result is exact. CKW_REPEATS sets the number of runs.
"""

import os
from functools import cache, lru_cache

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py import ops
from ckw_py.library.matmul import gpu_blockings
from ckw_py.library.matmul.op import Matmul
from ckw_py.ops import calling
from tests.retargeting import emitting_for

pytestmark = pytest.mark.gpu

REPEATS = int(os.environ.get("CKW_REPEATS", "25"))
SIDE = 3072
# The least compute capability for each way of copying, and the target that takes it.
COPIES = {
    "tma": (90, {}),
    "cp.async to wgmma": (90, {"tma": False}),
    "cp.async": (80, {"cuda_arch": 80, "local_memory_bytes": 48 * 1024}),
    "plain": (0, {"cuda_arch": 0, "local_memory_bytes": 32 * 1024, "max_group_size": 256}),
}
TYPES = [ckw.f16, ckw.bf16, ckw.i8, ckw.f32, ckw.f64, ckw.i32, ckw.i64]


@cache
def copying_by(device, copies):
    least, changes = COPIES[copies]
    if device.target.cuda_arch < least or (least == 90 and device.target.cuda_arch != 90):
        pytest.skip(f"{device.target.name} has no {copies}")
    return emitting_for(device, **changes)


@pytest.fixture(params=COPIES)
def copies(request):
    return request.param


@pytest.fixture
def gpu(device, copies):
    if device.target.kind != "gpu":
        pytest.skip("needs a GPU")
    return copying_by(device, copies)


def integers(*shape):
    """Sums of their products stay far below 256, which bf16 holds exactly."""
    return np.random.default_rng(shape).choice(np.float32([-1, 0, 0, 1]), shape)


@lru_cache(maxsize=2)
def product(m, n, k):
    a, b = integers(m, k), integers(k, n)[::-1].copy()
    return a, b, a @ b


def upload(gpu, array, dtype):
    host = np.ascontiguousarray(array.astype(dtype.dtype))
    buffer = cl.Buffer(gpu.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=host.view(np.uint8))
    return pyopencl.array.Array(gpu.queue, host.shape, host.dtype, data=buffer)


def differs(a, b):
    return a != b


def stress(gpu, run, expected, dtype):
    """Calls `run(out)` again and again, and returns the instructions that it used."""
    reference, out = upload(gpu, expected, dtype), upload(gpu, expected, dtype)
    counts = []
    for _ in range(REPEATS):
        cl.enqueue_fill_buffer(gpu.queue, out.base_data, np.uint8(0x7F), 0, out.nbytes)
        run(out)
        paths = gpu.last_paths
        counts.append(ops.sum(ops.elementwise(differs, out, reference, device=gpu), device=gpu))
    assert [int(count.get()) for count in counts] == [0] * REPEATS, "wrong elements in each run"
    return paths


def assert_copied_by(copies, paths):
    assert paths & {"tma", "cp.async"} == {copies.split()[0]} - {"plain"}


def result_type(dtype):
    return ckw.i32 if dtype is ckw.i8 else dtype


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_matmul(gpu, copies, dtype, transposed):
    left, right, expected = product(SIDE, SIDE, SIDE)
    a, b = upload(gpu, left, dtype), upload(gpu, right.T, dtype).T if transposed else upload(gpu, right, dtype)
    assert_copied_by(
        copies, stress(gpu, lambda out: ops.matmul(a, b, out=out, device=gpu), expected, result_type(dtype))
    )


@pytest.mark.parametrize("dtype", [ckw.f16, ckw.i8, ckw.f32, ckw.f64], ids=str)
@pytest.mark.parametrize("shape", [(SIDE - 3, SIDE + 8, 1000), (128, 1024, 4096)], ids=["ragged", "split-K"])
@pytest.mark.parametrize("copies", ["tma", "cp.async"])
def test_matmul_with_each_block_that_the_tuner_may_choose(gpu, dtype, shape):
    left, right, expected = product(*shape)
    arrays = {"a": upload(gpu, left, dtype), "b": upload(gpu, right, dtype)}
    given = arrays | {"out": upload(gpu, expected, result_type(dtype))}
    described = {name: calling.describe(name, x.dtype, x.shape, x.strides, 0) for name, x in given.items()}
    # Of the choices with one block shape, that with the most parts.
    choices = gpu_blockings.candidates(gpu.target, dtype, 1, *shape)
    for choice in {(each.blocking.rows, each.blocking.columns): each for each in choices}.values():
        run = gpu.compile(Matmul().plan(gpu.target, described, choice))
        stress(gpu, lambda out, run=run: run(**arrays, out=out), expected, result_type(dtype))


@cache
def convolution(channels, outputs, groups, stride):
    x, w = integers(32, 56, 56, channels), integers(outputs, 3, 3, channels // groups)
    padded, total = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 0
    for i, j in np.ndindex(3, 3):
        pixels = padded[:, i : i + 56 : stride, j : j + 56 : stride]
        total += pixels * w[:, i, j, 0] if groups > 1 else np.tensordot(pixels, w[:, i, j].T, 1)
    return x, w, total


@pytest.mark.parametrize(
    ("dtype", "channels", "outputs", "groups", "stride"),
    [
        *((dtype, 128, 128, 1, 1) for dtype in (ckw.f16, ckw.bf16, ckw.i8, ckw.f32, ckw.f64, ckw.i64)),
        *((dtype, 64, 256, 1, 2) for dtype in (ckw.f16, ckw.f32)),
        *((dtype, 144, 144, 144, stride) for dtype, stride in [(ckw.f16, 1), (ckw.bf16, 2), (ckw.f32, 1)]),
    ],
    ids=str,
)
def test_convolution(gpu, dtype, channels, outputs, groups, stride):
    *arrays, expected = convolution(channels, outputs, groups, stride)
    x, w = (upload(gpu, each, dtype) for each in arrays)
    settings = {"stride": stride, "padding": 1, "groups": groups, "device": gpu}
    stress(gpu, lambda out: ops.conv2d(x, w, out=out, **settings), expected, result_type(dtype))


@pytest.mark.parametrize("dtype", [ckw.f16, ckw.bf16, ckw.f32], ids=str)
@pytest.mark.parametrize(("head_dimension", "causal"), [(64, False), (128, True)])
@pytest.mark.parametrize("copies", list(COPIES)[:3])
def test_attention(gpu, dtype, head_dimension, causal):
    """Each query matches one key so much better than any other that the result is that key's value."""
    rng, shape = np.random.default_rng(0), (2, 32, 1500, head_dimension)
    keys, values = rng.choice(np.float32([-1, 1]), shape), rng.integers(1, 100, shape, np.int8)
    chosen = rng.integers(np.arange(1, 1501) if causal else 1500, size=1500)
    q, k, v = (upload(gpu, each, dtype) for each in (keys[:, :, chosen], keys, values))
    settings = {"causal": causal, "scale": 64, "device": gpu}
    stress(gpu, lambda out: ops.attention(q, k, v, out=out, **settings), values[:, :, chosen], dtype)


@pytest.mark.parametrize("rows", [16, 64, 1024])
@pytest.mark.parametrize("copies", list(COPIES)[:3])
def test_4_bit_weights(gpu, rows):
    left, right, expected = product(rows, 8 * SIDE, 1024)
    weights = ops.QuantisedWeights.from_integers((right + 8).astype(np.uint8), np.ones((32, 8 * SIDE), np.float16))
    a, weights = upload(gpu, left, ckw.f16), weights.to_device(gpu)
    stress(gpu, lambda out: ops.quantised_matmul(a, weights, out=out, device=gpu), expected, ckw.f16)


def authors_product(target, dtype, block, depth, persistent):
    (m, n, k), accumulator_type = block, {ckw.f16: ckw.f32, ckw.bf16: ckw.f32, ckw.i8: ckw.i32}.get(dtype, dtype)
    w = ckw.KernelWriter("product", target)
    a, b = w.input("a", dtype, ("M", "K")).sampler((m, k)), w.input("b", dtype, ("N", "K")).sampler((n, k))
    c = w.output("c", accumulator_type, ("M", "N")).sampler((m, n), layout=w.mma_layout((m, n)))
    for i, j in w.tiles(c, groups=3 * target.compute_units) if persistent else [w.grid(c)]:
        acc = w.var(0, like=c)
        for p in w.range(0, w.dim("K"), k):
            acc.mma(a.stage((i, p), depth=depth), b.stage((j, p), depth=depth).T)
        c.store((i, j), acc)
    return w.finish(), accumulator_type


@pytest.mark.parametrize(
    ("dtype", "block", "depth", "persistent"),
    [
        *((ckw.f16, (32, 32, 32), depth, False) for depth in (1, 2, 3, 5)),
        *((ckw.f16, (64, 64, 32), depth, True) for depth in (1, 2, 3)),
        (ckw.bf16, (16, 64, 64), 2, True),
        (ckw.bf16, (128, 64, 16), 4, False),
        (ckw.i8, (32, 32, 64), 2, True),
        (ckw.i8, (64, 32, 128), 2, False),
        (ckw.f32, (32, 32, 32), 2, True),
        (ckw.f32, (64, 16, 8), 1, False),
        (ckw.f64, (32, 32, 16), 2, False),
        (ckw.i64, (16, 32, 8), 3, True),
    ],
    ids=str,
)
def test_an_authors_product(gpu, copies, dtype, block, depth, persistent):
    left, right, expected = product(SIDE, SIDE, 1024)
    kernel, accumulator_type = authors_product(gpu.target, dtype, block, depth, persistent)
    run, a, b = gpu.compile(kernel), upload(gpu, left, dtype), upload(gpu, right.T, dtype)
    assert_copied_by(copies, stress(gpu, lambda out: run(a, b, c=out), expected, accumulator_type))


def authors_sums(target, dtype, depth, way):
    """Adds up a row of 32x32 blocks, which are read in one of several ways."""
    w = ckw.KernelWriter("sums", target)
    layout = ckw.Layout.lanes(16, 8) * ckw.Layout.registers(2, 4)
    x = w.input("x", dtype, ("M", "K")).sampler((32, 32))
    y = w.output("y", ckw.f32, ("M", 32)).sampler((32, 32), layout=layout)
    i, _ = w.grid(y)
    total, position = w.var(0, like=y), w.var(0)
    part = w.var(0.0, shape=(2, 4))
    corner = w.local_id() // 8 * 2, w.local_id() % 8 * 4
    for k in w.range(0, w.dim("K"), 32):
        if way == "in parts":
            part += x.stage((i, k), depth=depth).load_part(corner, (2, 4)).astype(ckw.f32)
        elif way == "in a branch":
            with w.when(k % 64 == 0):
                total += x.stage((i, k), depth=depth).load(layout).astype(ckw.f32)
            with w.otherwise():
                total += x.stage((i, k), depth=depth).load(layout).astype(ckw.f32)
        elif way == "in an inner loop":
            block = x.stage((i, k), depth=depth)
            for step in w.range(3):
                again = x.stage((i, k), depth=depth).load(layout).astype(ckw.f32)
                total += ckw.where(step == 0, again, block.load(layout).astype(ckw.f32) - again)
        else:
            # An origin that is held in a variable cannot be worked out ahead by the work-items.
            total += (
                x.stage((i, 32 * position if way == "on the spot" else k), depth=depth).load(layout).astype(ckw.f32)
            )
            position += 1
    if way == "in parts":
        y.tensor.sampler((2, 4)).store((i + corner[0], corner[1]), part)
    else:
        y.store((i, 0), total)
    return w.finish()


@pytest.mark.parametrize("way", ["whole", "in parts", "in a branch", "in an inner loop", "on the spot"])
@pytest.mark.parametrize(("dtype", "depth"), [(ckw.i8, 3), (ckw.f16, 2), (ckw.f32, 1), (ckw.f64, 2)], ids=str)
def test_an_authors_reads_of_staged_blocks(gpu, copies, dtype, depth, way):
    matrix, expected = blocks_and_sums()
    run, x = gpu.compile(authors_sums(gpu.target, dtype, depth, way)), upload(gpu, matrix, dtype)
    assert_copied_by(copies, stress(gpu, lambda out: run(x, y=out), expected, ckw.f32))


@cache
def blocks_and_sums():
    matrix = integers(2**16, 512)
    return matrix, matrix.reshape(len(matrix), -1, 32).sum(1)
