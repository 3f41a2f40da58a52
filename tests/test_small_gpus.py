"""GPUs with small groups, few registers, and little local memory or none."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import pyopencl as cl
import pytest

import ckw_py as ckw
from benchmarks import block_kernels
from benchmarks.default_kernels import CASES, programs
from ckw_py import ops
from ckw_py.runtime.driver import eventless
from ckw_py.runtime.driver.build import Function
from tests.blocks import references
from tests.models import building
from tests.retargeting import emitting_for

GPU = {"kind": "gpu", "vector_bytes": 16, "cuda_arch": 0, "registers": 128}
TINY = GPU | {"max_group_size": 32, "local_memory_bytes": 8192}
NO_LOCAL_MEMORY = GPU | {"real_local_memory": False, "registers": 64, "sub_group_size": 8, "max_group_size": 256}


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("name", ["portable", "h100"])
def test_the_main_operators_plan_for_the_smallest_target(name):
    target = replace(ckw.Target.named(name), max_group_size=32, local_memory_bytes=8192)
    some = "matmul 512x768x768", "convolution 3x3, stride 1, 64 channels", "depthwise 3x3, stride 1", "softmax 8192"
    for case in (*some, "matmul 1000x51x33x54", "matmul 48x100000x24", "4-bit matmul 128x4096x4096"):
        plan = CASES[f"f16 {case}"](target)
        assert max(prod(step.kernel.launch.group or ()) for step in plan.steps) <= 32
        assert max(each.local_memory_bytes for each in programs(lambda _, plan=plan: plan, target)) <= 8192


def test_small_blocks_leave_by_rows_only_where_there_is_room():
    for name, expected in ("adreno-750", 16384), ("gfx1100", 33024):
        assert programs(CASES["f32 matmul 1000x51x33x54"], ckw.Target.named(name))[-1].local_memory_bytes == expected


@pytest.mark.parametrize("case", ["matmul 4096x4096x4096", "block matmul 4096x4096x4096", "convolution 3x3, stride 1"])
def test_products_take_no_local_memory_where_it_is_not_real(case):
    (name,) = (each for each in CASES if each.startswith(f"f16 {case}"))
    assert programs(CASES[name], ckw.Target.named("mali-g610"))[-1].local_memory_bytes == 0


def test_products_are_right_in_the_smallest_groups(device):
    tiny, a, b = emitting_for(device, **TINY), integers(70, 96), integers(96, 45)
    np.testing.assert_array_equal(ops.matmul(a, b, device=tiny), a @ b)
    weights = ops.QuantisedWeights.from_integers((b + 8).astype(np.uint8), np.ones((3, 45), np.float32))
    np.testing.assert_array_equal(ops.quantised_matmul(a, weights, device=tiny), a @ b)


def test_a_block_product_is_right_with_no_staging(device):
    run = emitting_for(device, **NO_LOCAL_MEMORY).compile(block_kernels.matmul(ckw.f16, right_transposed=True))
    a, b = integers(37, 43, dtype=np.float16), integers(21, 43, dtype=np.float16)
    np.testing.assert_array_equal(run(a, b), a @ b.T)


@pytest.mark.slow
def test_operators_are_right_with_few_registers(device):
    phone, x, w = emitting_for(device, **NO_LOCAL_MEMORY), integers(1, 4, 5, 19), integers(6, 3, 3, 19)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    np.testing.assert_array_equal(ops.conv2d(x, w, padding=1, device=phone), np.einsum("nhwcij,oijc->nhwo", windows, w))
    depthwise = ops.conv2d(x, w[:1].transpose(3, 1, 2, 0), padding=1, groups=19, device=phone)
    np.testing.assert_array_equal(depthwise, np.einsum("nhwcij,ijc->nhwc", windows, w[0]))
    rows = integers(2, 4100)
    np.testing.assert_allclose(ops.softmax(rows, device=phone), references.softmax(rows), rtol=1e-5)


def test_a_block_that_is_not_staged_reads_as_a_copy_would(device):
    """A stepped box that passes the tensor's edges, whole and in parts, after its origin's variable has changed."""
    direct = emitting_for(device, **NO_LOCAL_MEMORY)
    w = ckw.KernelWriter("parts", direct.target)
    x = w.input("x", ckw.f32, (5, 6, 7))
    whole, parts = w.output("whole", ckw.f32, (8, 6)), w.output("parts", ckw.f32, (2, 4, 2, 4))
    w.launch(4, group=4)
    top, lane = w.var(-1, dtype=ckw.i64), w.local_id()
    box = x.sampler((6, 8), box=(2, 3), edges=ckw.Edge.fill(9)).stage((top, 3, 0), step=(2, 2))
    rows = x.sampler((6, 8), edges=ckw.Edge.CLAMP).stage((2, top, 0), step=2)
    top += 2
    spread = whole.sampler((8, 6), layout=ckw.Layout.lanes(4, 1))
    spread.store((0, 0), box.T.load(spread.layout))
    for number, block in enumerate((box, rows)):
        parts.sampler((2, 4)).store((number, lane, 0, 0), block.load_part((lane, 4), (2, 4)))
    kernel, data = w.finish(), np.arange(210, dtype=np.float32).reshape(5, 6, 7)
    assert "__local" not in kernel.emit(direct.target)
    boxed = np.pad(data, ((1, 0), (0, 2), (0, 1)), constant_values=9)[0:3:2, 3:8:2].reshape(6, 8)
    clamped = np.pad(data[2], ((1, 4), (0, 1)), mode="edge")[:11:2]
    got_whole, got_parts = direct.compile(kernel)(data)
    np.testing.assert_array_equal(got_whole, boxed.T)
    np.testing.assert_array_equal(got_parts, [[each[n : n + 2, 4:] for n in range(4)] for each in (boxed, clamped)])


@pytest.fixture
def strict(device, monkeypatch):
    """A GPU whose driver allows every built kernel only 48 work-items, and the groups that were launched on it."""
    build, groups = Function.__init__, []

    def limited(self, *arguments):
        build(self, *arguments)
        self.max_group_size = 48

    def counted(enqueue, queue, kernel, items, group, *rest):
        groups.append(prod(group))
        return enqueue(queue, kernel, items, group, *rest)

    monkeypatch.setattr(Function, "__init__", limited)
    for module, name in (cl, "enqueue_nd_range_kernel"), (eventless, "launch_of"):
        monkeypatch.setattr(module, name, partial(counted, getattr(module, name)))
    return emitting_for(device, **GPU, max_group_size=256), groups


@pytest.mark.parametrize("way", ["operator", "block kernel", "model"])
def test_work_is_planned_again_for_the_group_that_the_driver_allows(strict, way):
    (gpu, groups), x = strict, integers(8, 512)
    assert prod(block_kernels.softmax(ckw.f32).explicit(gpu.target, M=8, N=512)[0].launch.group) > 48
    if way == "model":
        g = building.Graph()
        (got,) = ckw.onnx.run_model(g.model(g.Softmax(g.Neg(g.input(x)))), [-x], gpu)
    else:
        got = ops.softmax(x, device=gpu) if way == "operator" else gpu.compile(block_kernels.softmax(ckw.f32))(x)
    np.testing.assert_allclose(got, references.softmax(x), rtol=1e-5)
    assert set(groups) == {32}


def test_a_group_that_the_author_chose_is_still_refused(strict):
    w = ckw.KernelWriter("wide")
    out = w.output("out", ckw.f32, 64).sampler()
    out.store(w.grid(out, group=64), 1)
    with pytest.raises(ckw.LimitError, match=r"work-group of 64 items, but as built .* it allows 48"):
        strict[0].compile(w.finish())()
