"""The launch, work-groups, layouts and local memory."""

import itertools

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import ConstantMatrixDescriptor, Edge, Layout

from .harness import Probe, extents, numbered, scrambled, shapes


def test_ids_on_three_axes(build):
    w = ckw.KernelWriter("ids")
    out = w.output("out", ckw.i64, ("Z", "Y", "X", 9)).sampler()
    w.launch(("X", "Y", "Z"), group=(4, 2, 3))
    x, y, z = ids = [w.global_id(axis) for axis in range(3)]
    for at, each in enumerate([*ids, *map(w.group_id, range(3)), *map(w.local_id, range(3))]):
        out.store((z, y, x, at), each)
    run = build(w)
    for shape in ((1, 1, 1), (3, 2, 4), (4, 5, 7)):
        ids = np.moveaxis(np.indices(shape)[::-1], 0, -1)
        run.check({}, out=np.concatenate([ids, ids // (4, 2, 3), ids % (4, 2, 3)], -1))


@pytest.mark.parametrize(("leading", "group"), [((), None), ((), 16), ((2,), 16)])
def test_bands_order_the_tiles(build, leading, group):
    w = ckw.KernelWriter("bands")
    order = w.output("order", ckw.i64, (*leading, "M", "N")).sampler((1, 2))
    at = w.grid(order, band=3, group=group)
    order.store(at, w.global_id())
    covered = order.tensor.sampler().valid(at)
    if group:  # Work-items that pad the launch lie outside the tensor.
        covered = ckw.where(w.local_id() == 0, w.group_reduce("sum", covered), 0)
    w.output("covered", ckw.i32, (), init=0).sampler().atomic("add", (), covered.astype(ckw.i32))
    run = build(w)
    for m, n in shapes(3, 2):
        tiles = sorted(np.ndindex(*leading, m, (n + 1) // 2), key=lambda at: (at[:-2], at[-2] // 3, at[-1], at[-2]))
        expected = np.zeros((*leading, m, n))
        for number, (*outer, column) in enumerate(tiles):
            expected[(*outer, slice(2 * column, 2 * column + 2))] = number
        run.check({}, order=expected, covered=len(tiles))


@pytest.mark.parametrize("group", [1, 8, 17, 96])
def test_group_reductions_with_idle_items(build, group):
    w = ckw.KernelWriter("group_reductions")
    a = w.input("a", ckw.f32, "N").sampler()
    at = w.grid(a, group=group)
    x, valid = a.load(at), a.valid(at)
    results = {
        "sum": w.group_reduce("sum", x * w.constant([1.0, 2.0]))[1] / 2,
        "max": w.group_reduce("max", ckw.where(valid, -x, -np.inf)),
        "count": w.group_reduce("sum", valid),
        "full": w.group_reduce("min", valid),
    }
    for name, result in results.items():
        w.output(name, result.dtype, "N").sampler().store(at, result)
    run = build(w)
    for n in {5, *extents(group)}:
        parts = np.split(numbered(n), range(group, n, group))
        models = zip(results, (np.sum, lambda part: -part.min(), len, lambda part: len(part) == group), strict=True)
        run.check({"a": numbered(n)}, **{name: [model(part) for part in parts for _ in part] for name, model in models})


@pytest.mark.parametrize(
    "layout",
    [
        Layout.lanes(2, 4) * Layout.registers(2, 2),
        Layout.registers(2, 1) * Layout.lanes(16, 2).T,
        Layout.lanes(2, 1) * Layout.lanes(2, 16),
        Layout.lanes(1, 3) * Layout.registers(1, 2) * Layout.lanes(2, 1),
    ],
    ids=["blocked", "transposed", "two_warps", "odd"],
)
def test_tiles_spread_over_a_group(device, layout):
    probe = Probe(device, layout.lane_count)
    w, (height, width) = probe.w, layout.shape
    a = scrambled(height, 2 * width)
    tile = probe.tile(a, layout=layout)
    rows, columns = w.indices(tile)
    probe.expect(rows * 2 * width + columns + 1, numbered(*a.shape, dtype=np.int32))
    owners = np.zeros(layout.shape)
    for lane in range(layout.lane_count):
        owners[tuple(np.transpose(layout.elements(lane)))] = lane
    probe.expect(w.var(w.local_id(), like=tile, dtype=ckw.i64), np.tile(owners, 2).tolist())
    for view in (
        lambda t: t.T,
        lambda t: t[:, width:],
        lambda t: t - t.max(1, keepdims=True),
        lambda t: t.sum(0),
        lambda t: t.min(1),
        lambda t: t.sum(),
    ):
        probe.expect(view(tile), view(a))
    variable = w.var(tile)
    variable[:, :width] = tile[:, width:]
    probe.expect(variable, np.tile(a[:, width:], 2))
    probe.check()


def test_layouts_at_the_edges(build):
    layout = Layout.lanes(2, 2) * Layout.registers(1, 2)
    w = ckw.KernelWriter("layout_edges")
    a = w.input("a", ckw.i32, ("M", "N"))

    def sampler(tensor, shape=(4, 4), **edges):
        return tensor.sampler(shape, layout=layout, **edges)

    y, x = at = w.grid(sampler(a))
    tile = sampler(a).load(at)
    bias = sampler(w.input("bias", ckw.i32, "N"), 4).load(x)
    rows = sampler(w.input("rows", ckw.i32, ("M", 1)), (4, 1)).load((y, 0))
    results = {
        "biased": tile + bias,
        "clamped": sampler(a, edges=Edge.CLAMP).load((y - 1, x + 1)),
        "gathered": sampler(a).load((0, x), rows=rows),
        "dilated": sampler(a).load((2 * y, x), step=2),
        "valid": sampler(a).valid((y - 1, x + 1)).astype(ckw.i32),
    }
    for name, result in results.items():
        sampler(w.output(name, ckw.i32, ("M", "N"))).store(at, result)
    # Each row's sum is held by two lanes, of which only one may add it.
    sums = sampler(w.output("sums", ckw.i32, ("M", 1), init=0), (4, 1))
    sums.atomic("add", (y, 0), tile.sum(1, keepdims=True).astype(ckw.i32))
    run = build(w)
    for m, n in shapes(4, 4):
        data, chosen = numbered(m, n), np.arange(m)[::-1] - 1
        padded = np.pad(data, [(0, m), (0, 0)])
        run.check(
            {"a": data, "bias": data[0], "rows": chosen[:, None]},
            biased=data + data[0],
            clamped=np.pad(data, 1, mode="edge")[:-2, 2:],
            gathered=padded[chosen],
            dilated=padded[::2],
            valid=np.pad(data > 0, 1)[:-2, 2:],
            sums=data.sum(1, keepdims=True),
        )


def test_matmul_through_padded_local_memory(build):
    lanes = Layout.lanes(2, 2) * Layout.registers(2, 2)
    w = ckw.KernelWriter("local_matmul")
    a = w.input("a", ckw.f16, ("M", "K")).sampler((4, 4), layout=lanes)
    b = w.input("b", ckw.f16, ("K", "N")).sampler((4, 4), layout=lanes)
    c = w.output("c", ckw.f32, ("M", "N")).sampler((4, 4), layout=lanes)
    shared = w.local("shared", ckw.f16, (2, ConstantMatrixDescriptor(4, 4, 5)))
    assert (shared.shape, shared.strides, shared.size) == ((2, 4, 4), (20, 5, 1), 32)
    i, j = w.grid(c)
    total = w.var(0, like=c)
    for k in w.range(0, w.dim("K"), 4):
        shared.sampler((4, 4), layout=lanes).store((0, 0, 0), a.load((i, k)))
        shared.sampler((4, 4), layout=lanes.T).store((1, 0, 0), b.load((k, j)).T)
        w.barrier()
        for step in w.range(4):
            left = shared.sampler((4, 1), layout=lanes).load((0, 0, step))
            total.mma(left, shared.sampler((4, 1), layout=lanes.T).load((1, 0, step)).T)
        w.barrier()
    c.store((i, j), total)
    run = build(w)
    for m, k, n in shapes(4, 4, 4):
        x, y = numbered(m, k), scrambled(k, n)
        run.check({"a": x, "b": y}, c=x @ y + 0.0)


def test_local_memory_has_edges_too(build):
    w = ckw.KernelWriter("neighbours")
    out = w.output("out", ckw.i64, (6, 3)).sampler(3)
    w.launch(6, group=6)
    lane = w.local_id()
    first, second = (w.local("cells", ckw.i64, (2, ConstantMatrixDescriptor(1, 3, 4))) for _ in range(2))
    for scale, tensor in ((1, first), (100, second)):
        tensor.sampler().store((lane // 3, 0, lane % 3), (lane + 1) * scale)
        tensor.sampler().store((lane // 3, 0, lane % 3 + 3), -1)
    w.barrier()
    near = first.sampler((3, 1), collapse=True, edges=Edge.fill(9)).load((lane // 3 - 1, lane % 3))[:, 0]
    out.store((lane, 0), near + second.sampler(3, x=Edge.CLAMP).load((lane // 3, 0, lane % 3 - 1)))
    cells = numbered(2, 3)
    above, beside = np.pad(cells, 1, constant_values=9), np.pad(cells * 100, 1, mode="edge")
    expected = [above[y : y + 3, x + 1] + beside[y + 1, x : x + 3] for y, x in itertools.product(range(2), range(3))]
    build(w).check({}, out=expected)


def test_a_group_loops_over_a_long_row(build):
    w = ckw.KernelWriter("row_sums")
    a = w.input("a", ckw.f32, ("M", "N")).sampler((1, 256), layout=Layout.lanes(1, 256))
    y, _ = w.grid(a, axes=0)
    partial = w.var(0, like=a)
    for x in w.range(0, w.dim("N"), 256):
        partial += a.load((y, x))
    w.output("sums", ckw.f32, "M").sampler(layout=a.layout).store(y, partial.sum())
    run = build(w)
    for n in (*extents(256), 1024):
        run.check({"a": np.ones((2, n))}, sums=[n, n])
