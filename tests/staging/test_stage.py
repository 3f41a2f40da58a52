import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py.ir.variant import TensorForm, Variant
from ckw_py.kernel import lower
from ckw_py.testing import check
from tests.cases import slow, slow_but

H100 = ckw.Target.named("h100")
SAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "samples" / "matmul_tensor_cores.py"))


def window_sums(dtype, tile, layout, depth, edge, start=0, indirect=False):
    """The sum of a row of tiles, the first at `start`, which may lie outside."""
    w = ckw.KernelWriter("window_sums", H100)
    x = w.input("x", dtype, ("M", "K")).sampler(tile, edges=edge)
    y = w.output("y", ckw.f32, ("M", tile[1])).sampler(tile, layout=layout)
    i, _ = w.grid(y)
    total, position = w.var(0, like=y), w.var(0)
    for k in w.range(start, w.dim("K"), tile[1]):
        # An origin held in a variable cannot be worked out ahead by the work-items.
        total += x.stage((i, position * tile[1] if indirect else k), depth=depth).load(layout).astype(ckw.f32)
        position += 1
    y.store((i, 0), total)
    return w.finish()


def summed(tile, start, **padding):
    def reference(x):
        wide = np.pad(x.astype(np.float64), [(0, 0), (-start, -(x.shape[1] - start) % tile[1])], **padding)
        return wide.reshape(len(x), -1, tile[1]).sum(1)

    return reference


WARP = ckw.Layout.lanes(8, 4) * ckw.Layout.registers(1, 2)
CASES = {
    "swizzled": (ckw.f16, (8, 64), WARP, 3, ckw.Edge.fill(0), -64, False, {}),
    "filled": (ckw.f32, (8, 8), WARP, 2, ckw.Edge.fill(5), -3, False, {"constant_values": 5}),
    "clamped, idle lanes": (ckw.i8, (3, 10), ckw.Layout.lanes(3, 2), 4, ckw.Edge.CLAMP, -2, False, {"mode": "edge"}),
    "on the spot": (ckw.bf16, (8, 16), WARP, 2, ckw.Edge.fill(0), 0, True, {}),
}


@pytest.mark.parametrize("name", slow_but(CASES, "filled"))
def test_staged_blocks_hold_what_a_load_gives(device, name):
    *settings, padding = CASES[name]
    check(window_sums(*settings), summed(settings[1], settings[5], **padding), device=device, atol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_staging_has_no_race(oclgrind, name):
    *settings, padding = CASES[name]
    check(window_sums(*settings), summed(settings[1], settings[5], **padding), device=oclgrind, atol=1e-3, cases=6)


@pytest.mark.parametrize(("dtype", "real_local_memory"), [(ckw.f16, True), slow(ckw.bf16, False)], ids=str)
def test_a_widened_block_is_f32(device, dtype, real_local_memory):
    w = ckw.KernelWriter("thirds", replace(H100, real_local_memory=real_local_memory))
    x = w.input("x", dtype, ("M", "K")).sampler((8, 16), edges=ckw.Edge.fill(5))
    y = w.output("y", ckw.f32, ("M", 16)).sampler((8, 16), layout=WARP)
    (i, _), total = w.grid(y), w.var(0, like=y)
    for k in w.range(0, w.dim("K"), 16):
        total += x.stage((i, k), widen=True).load(WARP) / 3
    y.store((i, 0), total)
    sums = summed((8, 16), 0, constant_values=5)
    check(w.finish(), lambda x: sums(x) / 3, device=device, rtol=1e-5, atol=1e-5, cases=8)


@pytest.mark.gpu
def test_a_tile_from_before_a_loop_stays_a_factor_in_each_step(device):
    """NVIDIA's assembler would give its registers to the second product's factor."""
    if not device.target.capabilities.async_products:
        pytest.skip("needs wgmma")
    w = ckw.KernelWriter("chain", device.target)
    block = {"shape": (128, 128), "layout": w.mma_layout((128, 128))}
    q = w.input("q", ckw.f16, ("M", 128)).sampler((128, 128), layout=block["layout"])
    k, v = (w.input(name, ckw.f16, ("N", 128)).sampler((128, 128)) for name in "kv")
    y = w.output("y", ckw.f32, ("M", 128)).sampler((128, 128), layout=block["layout"])
    at = w.grid(y)
    queries, total = q.load(at), w.var(0.0, **block)
    for j in w.range(0, w.dim("N"), 128):
        scores = w.var(0.0, **block)
        scores.mma(queries, k.stage((j, 0)).T)
        total *= ckw.minimum(abs(scores).max(axis=1, keepdims=True), 1)
        total.mma(ckw.maximum(scores, 0).astype(ckw.f16), v.stage((j, 0)))
    y.store(at, total)
    q, k, v = np.random.default_rng(0).integers(-1, 2, (3, 512, 128)).astype(np.float32)
    result = device.compile(w.finish())(*(each.astype(np.float16) for each in (q, k, v)))
    np.testing.assert_array_equal(result, np.maximum(q @ k.T, 0) @ v)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["swizzled", "on the spot"])
def test_the_arguments_decide_the_path(device, name):
    *settings, _ = CASES[name]
    run, arch = device.compile(window_sums(*settings)), device.target.cuda_arch
    host = np.random.default_rng(0).integers(-9, 9, (50, 1024)).astype(settings[0].dtype)
    whole = pyopencl.array.to_device(device.queue, host.view(np.uint16)).view(host.dtype)
    asynchronous = {"cp.async"} if arch >= 80 else set()
    for key, paths in [
        (np.s_[:, :1001], {"tma"} if arch == 90 else asynchronous),
        (np.s_[::-1, :1001], asynchronous),
        (np.s_[:, 1:1001], set()),
    ]:
        np.testing.assert_array_equal(run(whole[key]).get(), summed(settings[1], settings[5])(host[key]))
        assert device.last_paths == paths


@pytest.mark.slow
def test_the_sample_is_right_at_every_edge(device):
    check(SAMPLE["linear"](H100, 64, 16, 32, 3), SAMPLE["reference"], device=device, rtol=2e-3, atol=2e-3, cases=12)


@pytest.mark.slow
def test_the_samples_emulation_has_no_race(oclgrind):
    check(SAMPLE["linear"](H100, 16, 16, 16, 3), SAMPLE["reference"], device=oclgrind, rtol=2e-3, atol=2e-3, cases=2)


@pytest.mark.gpu
@pytest.mark.parametrize("columns", [1, 7, 8, 61, 129, 260])
def test_bulk_stores_stop_at_the_edge(device, columns):
    rng = np.random.default_rng(0)
    x, weights, bias = (rng.standard_normal(s).astype(np.float16) for s in [(333, 72), (columns, 72), (columns,)])
    whole = pyopencl.array.to_device(device.queue, np.full((400, 320), 7, np.float16))
    arrays = [pyopencl.array.to_device(device.queue, each) for each in (x, weights, bias)]
    device.compile(SAMPLE["linear"](H100, 64, 128, 32, 2))(*arrays, y=whole[8:341, 8 : 8 + columns])
    expected = np.full(whole.shape, 7.0)
    expected[8:341, 8 : 8 + columns] = SAMPLE["reference"](x, weights, bias)
    np.testing.assert_allclose(whole.get(), expected, rtol=2e-3, atol=2e-3)


def test_a_jump_after_a_branch_that_stages_and_is_always_taken(device):
    w = ckw.KernelWriter("k", H100)
    x = w.input("x", ckw.f32, ("M", 8)).sampler((8, 8))
    y = w.output("y", ckw.f32, (8, 8)).sampler((8, 8), layout=WARP)
    origin, total = w.grid(y), w.var(0, like=y)
    for k in w.range(0, w.dim("M"), 8):
        with w.when(k >= 0):
            total += x.stage((k, 0)).load(WARP)
        with w.when(k == 8):
            w.continue_()
        total += 1000
    y.store(origin, total)
    blocks = np.arange(4 * 64, dtype=np.float32).reshape(4, 8, 8)
    np.testing.assert_array_equal(device.compile(w.finish())(blocks.reshape(32, 8)), blocks.sum(0) + 3000)


def test_stores_that_the_lanes_do_not_make_together_and_tiles_taken_twice(device):
    w = ckw.KernelWriter("k", H100)
    layout = w.mma_layout((16, 16))
    x = w.input("x", ckw.f16, (16, 16)).sampler((16, 16))
    some = w.output("some", ckw.f16, (16, 16), init=0).sampler((16, 16), layout=layout)
    spread = w.output("spread", ckw.f16, (48, 16), init=0).sampler((16, 16), layout=layout)
    origins = w.tiles(some, groups=1)
    for origin in origins:
        tile = x.stage(origin).load(layout)
        with w.when(w.local_id() % 4 == 0):
            some.store(origin, tile)
    for origin in origins:
        spread.store((w.local_id() // 4 % 2 * 32, 0), x.stage(origin).load(layout))
    matrix = np.arange(1, 257, dtype=np.float16).reshape(16, 16)
    first, second = device.compile(w.finish())(matrix)
    np.testing.assert_array_equal(first, matrix * (np.arange(16) % 8 < 2))
    expected = np.zeros_like(second)
    expected[0:16:2], expected[33:48:2] = matrix[::2], matrix[1::2]
    np.testing.assert_array_equal(second, expected)


def test_the_copy_engine_gives_way_where_local_memory_is_short():
    w = ckw.KernelWriter("k", H100)
    x = w.input("x", ckw.f16, ("M", "K")).sampler((128, 128))
    y = w.output("y", ckw.f16, ("M", 128)).sampler((128, 128), layout=w.mma_layout((128, 128)))
    origin = w.grid(y)
    tile = x.stage(origin, depth=6).load(y.layout)
    y.store(origin, tile)
    w.local("later", ckw.f16, (128, 128)).sampler(y.shape, layout=y.layout).store((0, 0), tile)
    program = lower(w.finish(), H100, Variant((TensorForm(True, True, False, True, True),) * 2, compact=True))
    assert program.local_memory_bytes <= H100.local_memory_bytes and program.paths == {"tma"}


def test_a_staged_block_is_no_tile():
    _, x, y, origin = writer()
    block = x.stage(origin)
    for mistake in (lambda: block + 1, lambda: block @ block, lambda: block[0], lambda: block.load(y)):
        with pytest.raises(ckw.AuthorError, match=r"(?i)layout"):
            mistake()


def writer():
    w = ckw.KernelWriter("k")
    x = w.input("x", ckw.f32, ("M", "K")).sampler((8, 8))
    y = w.inout("y", ckw.f32, ("M", 8)).sampler((8, 8), layout=WARP)
    return w, x, y, w.grid(y)


def test_a_block_dies_with_its_device_block():
    w, x, _, (i, _) = writer()
    for k in w.range(4):
        block = x.stage((i, k))
    with pytest.raises(ckw.AuthorError, match="lasts only until"):
        block.load(WARP)


def test_only_inputs_are_staged():
    _, _, y, origin = writer()
    with pytest.raises(ckw.AuthorError, match="input"):
        y.stage(origin)


def test_the_origin_is_the_whole_groups():
    w, x, y, origin = writer()
    y.store(origin, x.stage((w.local_id(), 0)).load(WARP))
    with pytest.raises(ckw.AuthorError, match="differs between work-items"):
        w.finish()


def test_no_jump_leaves_a_block_that_stages():
    w, x, _, (i, _) = writer()
    with pytest.raises(ckw.AuthorError, match="must run to its end"):
        for k in w.range(4):
            x.stage((i, k))
            with w.when(k == 2):
                w.break_()


def test_a_ring_counts_against_local_memory():
    _, x, _, origin = writer()
    with pytest.raises(ckw.LimitError, match="local memory"):
        x.stage(origin, depth=64)
