"""Each matrix instruction alone, on small integers, so that every sum is exact."""

import itertools
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py.ir.variant import Variant
from ckw_py.kernel import lower

H100 = ckw.Target.named("h100")
TARGETS = {"wgmma": H100, "mma.sync": replace(H100, cuda_arch=80)}
TURNS = list(itertools.product((False, True), repeat=2))


def product(family, dtype, shape, turn_a=False, turn_b=False, from_registers=False):
    m, n, k = shape
    w = ckw.KernelWriter("product", TARGETS[family])
    a_shape, b_shape = (k, m) if turn_a else (m, k), (n, k) if turn_b else (k, n)
    a, b = w.input("a", dtype, a_shape), w.input("b", dtype, b_shape)
    c = w.output("c", {ckw.i8: ckw.i32, ckw.f64: ckw.f64}.get(dtype, ckw.f32), (m, n)).sampler(
        (m, n), layout=w.mma_layout((m, n))
    )
    w.grid(c)
    if from_registers:
        left = a.sampler(a_shape, layout=w.mma_layout(a_shape)).load((0, 0))
    else:
        left = a.sampler(a_shape).stage((0, 0), depth=1)
    right = b.sampler(b_shape).stage((0, 0), depth=1)
    acc = w.var(3, like=c)
    acc.mma(left.T if turn_a else left, right.T if turn_b else right)
    c.store((0, 0), acc)
    return w.finish()


def assert_exact(device, family, dtype, shape, turn_a=False, turn_b=False, from_registers=False):
    m, n, k = shape
    rng = np.random.default_rng(0)
    a, b = rng.integers(-7, 8, (m, k)), rng.integers(-7, 8, (k, n))
    stored = [np.ascontiguousarray(x.T if turn else x, dtype.dtype) for x, turn in ((a, turn_a), (b, turn_b))]
    result = device.compile(product(family, dtype, shape, turn_a, turn_b, from_registers))(*stored)
    np.testing.assert_array_equal(result, a @ b + 3)
    # wgmma cannot transpose 8-bit operands, so those take the next best instruction.
    used = "mma.sync" if dtype is ckw.i8 and (turn_a or not turn_b) else family
    used = "mma.sync" if dtype is ckw.f64 else used
    present = device.target.cuda_arch == 90 if used == "wgmma" or dtype is ckw.f64 else device.target.cuda_arch >= 80
    assert device.last_paths & {"wgmma", "mma.sync"} == ({used} if present else set())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [ckw.f16, ckw.bf16, ckw.i8])
@pytest.mark.parametrize("family", TARGETS)
def test_one_instruction(device, family, dtype):
    shape = (64, 32) if family == "wgmma" else (16, 8)
    for turns in TURNS:
        assert_exact(device, family, dtype, (*shape, 32 // dtype.itemsize), *turns)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(16, 8, 8), (32, 32, 16), (64, 24, 32)])
@pytest.mark.parametrize("turns", TURNS)
def test_hopper_multiplies_doubles(device, shape, turns):
    assert_exact(device, "wgmma", ckw.f64, shape, *turns)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(64, 16, 32), (128, 96, 64), (192, 64, 128), (256, 48, 16), (32, 64, 48)])
@pytest.mark.parametrize("turns", [(False, False), (True, True)])
def test_every_swizzle_and_several_warp_groups(device, shape, turns):
    assert_exact(device, "wgmma" if shape[0] >= 64 else "mma.sync", ckw.f16, shape, *turns)


@pytest.mark.parametrize(
    ("family", "dtype", "shape", "settings"),
    [
        ("wgmma", ckw.f16, (64, 16, 32), {"from_registers": True}),
        ("mma.sync", ckw.bf16, (64, 8, 16), {"from_registers": True, "turn_b": True}),
        ("wgmma", ckw.i8, (64, 16, 64), {"turn_b": True}),
        ("mma.sync", ckw.f16, (16, 32, 16), {"turn_a": True}),
        ("wgmma", ckw.f64, (16, 16, 16), {"from_registers": True}),
    ],
)
def test_the_same_kernel_runs_anywhere(device, family, dtype, shape, settings):
    assert_exact(device, family, dtype, shape, **settings)


def test_a_tile_of_floats_multiplies_a_staged_block(device):
    a, b = (np.random.default_rng(0).integers(-7, 8, shape).astype("f4") for shape in [(16, 16), (16, 8)])
    kernel = product("mma.sync", ckw.f32, (16, 8, 16), from_registers=True)
    np.testing.assert_array_equal(device.compile(kernel)(a, b), a @ b + 3)


@pytest.mark.gpu
def test_a_kernel_that_missed_its_second_build_cannot_be_launched(device):
    program = lower(product("wgmma", ckw.f16, (64, 16, 16)), device.target, Variant())
    assert bool(program.second_build) == (device.target.cuda_arch == 90)
    names = cl.Program(device.queue.context, program.source).build().kernel_names.split(";")
    assert (program.entry in names) == (not program.second_build)


def test_mistakes_name_their_fix():
    w = ckw.KernelWriter("k", H100)
    with pytest.raises(ckw.AuthorError, match="multiple of 16 rows"):
        w.mma_layout((20, 8))
    layout = w.mma_layout((64, 16))
    a = w.input("a", ckw.f16, (64, 64))
    c = w.output("c", ckw.f32, (64, 16)).sampler((64, 16), layout=layout)
    w.grid(c)
    acc, left, right = w.var(0, like=c), a.sampler((64, 16)).stage((0, 0)), a.sampler((16, 16)).stage((0, 0))
    with pytest.raises(ckw.AuthorError, match="transpose one with"):
        acc.mma(left.T, right)
    with pytest.raises(ckw.AuthorError, match="both have one type"):
        acc.mma(acc[...], right)
    with pytest.raises(ckw.AuthorError, match=r"\.load\(layout\)"):
        acc.mma(left, acc[...])
