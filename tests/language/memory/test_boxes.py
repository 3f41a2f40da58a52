"""Tiles whose rows run over several axes, and staging with steps."""

import itertools

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Edge, Layout
from ckw_py.ir.variant import TensorForm, Variant
from ckw_py.kernel import lower
from ckw_py.testing import check
from tests.cases import slow
from tests.language.refusal import refused

H100 = ckw.Target.named("h100")
PICTURES = ("N", "H", "W", "C")


def shifted(box, steps, fill, layout, staged, target=None, dtype=ckw.f32, columns=8):
    """out[n, i, j] = x[n, i * steps[1] - 1, j * steps[2] - 2]"""
    w = ckw.KernelWriter("shifted", target)
    tile = (int(np.prod(box)), columns)
    x = w.input("x", dtype, PICTURES).sampler(tile, box=box, edges=Edge.fill(fill), layout=layout)
    out = w.output("out", dtype, PICTURES).sampler(tile, box=box, layout=layout)
    n, i, j, c = origin = w.grid(out)
    corner = n, i * steps[1] - 1, j * steps[2] - 2, c
    if staged:
        out.store(origin, x.stage(corner, step=steps).load(layout))
    else:
        out.store(origin, x.load(corner, step=steps) + x.valid(corner, step=steps).astype(dtype))
    return w.finish()


def expected(x, steps, fill):
    _, height, width, _ = x.shape
    padded = np.pad(x, [(0, 0), (1, height * steps[1]), (2, width * steps[2]), (0, 0)], constant_values=fill)
    return padded[:, :: steps[1], :: steps[2]][:, :height, :width]


@pytest.mark.parametrize(
    ("box", "layout", "staged"),
    [((1, 2, 3), None, False), slow((2, 3, 2), Layout.lanes(4, 1), False), ((2, 2, 4), Layout.lanes(4, 2), True)],
)
def test_a_box_with_steps(device, box, layout, staged):
    steps = (1, 2, 3)
    kernel = shifted(box, steps, 7, layout, staged, columns=2)
    sizes = {"N": [1, 3], "H": [1, 4, 7], "W": [2, 9], "C": [1, 5]}
    check(kernel, lambda x: expected(x if staged else x + 1, steps, 7), device=device, sizes=sizes)


def test_the_copy_engine_moves_boxes(device):
    target, steps = device.target if device.target.cuda_arch else H100, (1, 2, 3)
    layout = ckw.KernelWriter("layout", target).mma_layout((64, 16))
    kernel = shifted((4, 2, 8), steps, 0, layout, True, target, ckw.f16, 16)
    run = device.compile(kernel)
    for shape in itertools.product([1, 5], [3], [7, 20], [8, 24]):
        x = np.random.default_rng(0).standard_normal(shape).astype(np.float16)
        np.testing.assert_array_equal(run(x), expected(x, steps, 0))
    variant = Variant((TensorForm(aligned=True, forward=True),) * 2, compact=True)
    source = lower(shifted((4, 2, 8), steps, 0, layout, True, H100, ckw.f16, 16), H100, variant).source
    assert "tensor.4d.shared" in source and "tensor.4d.global" in source


def test_staging_with_a_run_time_step(device):
    w = ckw.KernelWriter("every_nth")
    lanes = Layout.lanes(4, 2)
    x, step = w.input("x", ckw.f32, ("M", 4)).sampler((4, 4)), w.scalar("step", ckw.i32)
    out = w.output("out", ckw.f32, (4, 4)).sampler((4, 4), layout=lanes)
    w.grid(out)
    out.store((0, 0), x.stage((0, 0), step=step).load(lanes))
    x = np.arange(28, dtype=np.float32).reshape(7, 4)
    np.testing.assert_array_equal(device.compile(w.finish())(x, 3), [*x[::3], [0] * 4])


def pictures(w):
    return w.input("pictures", ckw.f32, (2, "M", "N", 4))


@refused("make 8 rows")
def test_a_box_must_match_the_tile(w, _):
    pictures(w).sampler((8, 4), box=(2, 3))


@refused("one fill for all axes")
def test_a_box_has_one_fill(w, _):
    pictures(w).sampler((8, 4), box=(2, 4), y=Edge.CLAMP)


@refused("step= needs 2 values")
def test_a_box_takes_a_step_for_each_axis(w, _):
    pictures(w).sampler((8, 4), box=(2, 4)).load((0, 0, 0, 0), step=2)


@refused("give only one")
def test_a_box_takes_no_index_tile(w, _):
    pictures(w).sampler((2, 4), box=(2, 1)).load((0, 0, 0, 0), rows=w.constant([0, 1]))


def test_each_work_item_reads_its_own_part(device):
    w = ckw.KernelWriter("parts")
    x, out = w.input("x", ckw.f32, (8, 8)).sampler((8, 8)), w.output("out", ckw.f32, (6, 4, 4)).sampler((4, 4))
    w.launch(6, group=6)
    block, (near, far) = x.stage((0, 0)), divmod(w.local_id(), 2)
    turned = block.T.load_part((4 * far, near), (4, 4)).T
    out.store((w.local_id(), 0, 0), block.load_part((near, 4 * far), (4, 4)) + 100 * turned)
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    parts = [101 * x[row : row + 4, column : column + 4] for row in range(3) for column in (0, 4)]
    np.testing.assert_array_equal(device.compile(w.finish())(x), parts)


@refused("may leave the staged block", group=4)
def test_a_part_stays_inside_its_block(w, s):
    s.a.stage((0, 0)).load_part((w.local_id(), 0), (1, 4))


@refused("read in vectors of 2", group=2)
def test_a_part_starts_on_a_vector(w, s):
    s.a.stage((0, 0)).load_part((0, w.local_id()), (1, 2))
