"""Samplers at and past the edges of tensors."""

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Edge
from tests.language.harness import Probe, canaries, extents, numbered, scrambled, shapes, window

OFFSETS = [(0, 0), (-1, -1), (-3, -5), (1, 2), (2, -9), (40, 0), (0, -40)]


def test_loads_under_each_rule(build):
    rules = {
        "zero": ({}, {}),
        "filled": ({"edges": Edge.fill(-np.inf)}, {"constant_values": -np.inf}),
        "by_axis": ({"y": Edge.fill(7), "x": Edge.fill(-0.0)}, {"constant_values": [(7, 7), (-0.0, -0.0)]}),
        "clamped": ({"edges": Edge.CLAMP}, {"mode": "edge"}),
        "skipped": ({"edges": Edge.SKIP}, {}),
    }
    w = ckw.KernelWriter("edges")
    a, shift = w.input("a", ckw.f32, ("M", "N")), (w.scalar("dy", ckw.i32), w.scalar("dx", ckw.i32))
    outputs = {name: w.output(name, ckw.f32, ("M", "N")).sampler((2, 4)) for name in [*rules, "mixed", "valid"]}
    at = w.grid(outputs["zero"])
    for name, (edges, _) in rules.items():
        outputs[name].store(at, a.sampler((2, 4), **edges).load(at + shift))
    mixed = a.sampler((2, 4), y=Edge.CLAMP, x=Edge.fill(5))
    outputs["mixed"].store(at, mixed.load(at + shift))
    outputs["valid"].store(at, mixed.valid(at + shift).astype(ckw.f32))
    run = build(w)
    for shape in shapes(2, 4):
        x = numbered(*shape)
        for dy, dx in OFFSETS:
            run.check(
                {"a": x, "dy": dy, "dx": dx},
                **{name: window(x, (dy, dx), shape, **padding) for name, (_, padding) in rules.items()},
                mixed=window(window(x, (dy, 0), shape, mode="edge"), (0, dx), shape, constant_values=5),
                valid=window(np.ones(shape), (dy, dx), shape),
            )


def test_stores_outside_do_nothing_and_keep_their_tile(build):
    w = ckw.KernelWriter("stores")
    a = w.input("a", ckw.i16, ("M", "N")).sampler((3, 6))
    shift = w.scalar("dy", ckw.i64), w.scalar("dx", ckw.i64)
    at = w.grid(a)
    tile = w.var(a.load(at))
    for name, edge in (("plain", Edge.fill(3)), ("clamped", Edge.CLAMP)):
        w.inout(name, ckw.i16, ("M", "N")).sampler((3, 6), edges=edge).store(at + shift, tile, mask=a.valid(at))
    w.output("kept", ckw.i16, ("M", "N")).sampler((3, 6)).store(at, tile)
    run = build(w)
    for shape in shapes(3, 6):
        x, old = numbered(*shape), np.full(shape, -1)
        for dy, dx in OFFSETS:
            moved = window(x, (-dy, -dx), shape, constant_values=-1)
            run.check({"a": x, "dy": dy, "dx": dx, "plain": old, "clamped": old}, plain=moved, clamped=moved, kept=x)


def test_five_axes_are_guarded_at_both_ends(build):
    w = ckw.KernelWriter("five")
    a, out = w.input("a", ckw.i32, tuple("ABCDE")), w.output("out", ckw.i32, tuple("ABCDE")).sampler((2, 2))
    shift = [w.scalar(f"d{axis}", ckw.i32) for axis in range(3)] + [0, 0]
    at = w.grid(out)
    out.store(at, a.sampler((2, 2), batch=Edge.fill(-1), z=Edge.fill(-2)).load(at + shift))
    w.output("clamped", ckw.i32, tuple("ABCDE")).sampler((2, 2)).store(
        at, a.sampler((2, 2), edges=Edge.CLAMP).load(at + shift)
    )
    w.inout("moved", ckw.i32, tuple("ABCDE")).sampler((2, 2)).store(at + shift, 1)
    run = build(w)
    for shape in ((1, 1, 1, 1, 1), (2, 3, 2, 3, 5), (1, 2, 5, 2, 2)):
        x = numbered(*shape)
        for offsets in ((0, 0, 0), (1, 0, 0), (-1, 0, 1), (0, 1, -1), (0, -1, 0)):
            origin = (*offsets, 0, 0)
            run.check(
                {"a": x, "moved": x * 0} | {f"d{axis}": each for axis, each in enumerate(offsets)},
                out=window(x, origin, shape, constant_values=[(-1, -1), (-1, -1), (-2, -2), (0, 0), (0, 0)]),
                clamped=window(x, origin, shape, mode="edge"),
                moved=window(np.ones(shape), [-each for each in origin], shape),
            )


def test_static_extents(build):
    w = ckw.KernelWriter("static")
    (step,) = w.grid(w.input("steps", ckw.u8, 3).sampler())
    given, expected = {"steps": np.zeros(3)}, {}
    for rows, columns in zip(extents(3), extents(4)[::-1], strict=True):
        name, x = f"{rows}x{columns}", numbered(rows, columns)
        a = w.input(f"a{name}", ckw.f32, x.shape).sampler((3, 4), x=Edge.fill(-1), y=Edge.fill(-1))
        out = w.output(f"out{name}", ckw.f32, x.shape).sampler((3, 4))
        for left in range(0, columns, 4):
            out.store((step * 3, left), a.load((step * 3 - 1, left + 1)))
        given[f"a{name}"], expected[f"out{name}"] = x, window(x, (-1, 1), x.shape, constant_values=-1)
    build(w).check(given, **expected)


def test_every_type_has_leftovers_and_a_fill(build, device):
    fills = {
        ckw.bool_: True,
        ckw.i8: -128,
        ckw.u16: 65535,
        ckw.u64: 2**64 - 1,
        ckw.f16: -0.1,
        ckw.bf16: 0.1,
    } | ({ckw.f64: 0.1} if device.target.fp64 else {})
    w = ckw.KernelWriter("types")
    inputs = [w.input(f"a_{dtype}", dtype, "N").sampler(8, x=Edge.fill(fill)) for dtype, fill in fills.items()]
    at = w.grid(inputs[0])
    for a in inputs:
        w.output(f"out_{a.dtype}", a.dtype, "N").sampler(8).store(at, a.load(at + 1))
    run = build(w)
    for n in extents(8):
        given = {dtype: (numbered(n) % 3).astype(dtype.dtype) for dtype in fills}
        expected = {f"out_{dtype}": np.append(x[1:], np.array(fills[dtype], x.dtype)) for dtype, x in given.items()}
        run.check({f"a_{dtype}": x for dtype, x in given.items()}, **expected)


def test_fills_that_a_float_cannot_tell_apart(device):
    probe = Probe(device, group=1)
    tensor = probe.w.local("cell", ckw.i64, (1, 1))
    probe.expect(tensor.sampler((1, 2), y=Edge.fill(2**60), x=Edge.fill(2**60 + 1)).load((1, 0)), [[2**60, 2**60 + 1]])
    probe.check()


@pytest.mark.parametrize(("shape", "group"), [(("M", "N"), None), (("M", "N"), 4), ((4, 15), None)])
def test_overlapping_min_stores_each_element_once(build, shape, group):
    w = ckw.KernelWriter("overlapping")
    a = w.input("a", ckw.i32, shape).sampler((3, 8), edges=Edge.OVERLAPPING_MIN)
    at = w.grid(a, group=group)
    w.output("copy", ckw.i32, shape).sampler((3, 8), edges=Edge.OVERLAPPING_MIN).store(at, a.load(at))
    w.output("visits", ckw.i32, shape, init=0).sampler((3, 8)).atomic("add", at, 1)
    w.output("left", ckw.i32, shape).sampler((3, 8)).store(at, at[1].astype(ckw.i32))
    totals = ckw.where(w.constant([True, False]), a.load(at).sum(), a.valid(at).sum())
    w.output("totals", ckw.i32, 2, init=0).sampler(2).atomic("add", 0, totals.astype(ckw.i32))
    run = build(w)
    for m, n in shapes(3, 8) if "M" in shape else [shape]:
        x, spare = numbered(m, n), -n % 8
        left = np.maximum((np.arange(n) + spare) // 8 * 8 - spare, 0)
        run.check({"a": x}, copy=x, visits=np.ones((m, n)), left=np.tile(left, (m, 1)), totals=[x.sum(), x.size])


def test_unchecked_axes_under_a_padded_launch(build):
    w = ckw.KernelWriter("unchecked")
    a = w.input("a", ckw.f32, ("M", "N")).sampler((1, 4), edges=Edge.UNCHECKED)
    out = w.output("out", ckw.f32, ("M", "N")).sampler((1, 4), edges=Edge.UNCHECKED)
    at = w.grid(out, group=8)
    out.store(at, a.load(at) + 1)
    run = build(w, checked=True)
    for shape in ((1, 4), (3, 12), (2, 16)):
        run.check({"a": numbered(*shape)}, out=numbered(*shape) + 1)
    with pytest.raises(ckw.OutOfBoundsError):
        run.run({"a": numbered(1, 5), "out": numbered(1, 5)})


def test_dilated_rows(build):
    w = ckw.KernelWriter("dilated")
    a, line = w.input("a", ckw.f32, ("M", "N")).sampler((3, 4)), w.input("line", ckw.f32, "M").sampler(3)
    top, step = w.scalar("top", ckw.i32), w.scalar("step", ckw.i32)
    _, x = w.grid(a, axes=1)
    for name, rows in (
        ("taken", a.load((top, x), step=step)),
        ("backward", a.load((top, x), step=-2)),
        ("valid", a.valid((top, x), step=step).astype(ckw.f32)),
    ):
        w.output(name, ckw.f32, (3, "N")).sampler((3, 4)).store((0, x), rows)
    w.inout("placed", ckw.f32, ("M", "N")).sampler((3, 4)).store((top, x), w.constant([[1.0], [2], [3]]), step=step)
    with w.when(x == 0):
        w.output("picked", ckw.f32, 3).sampler(3).store(0, line.load(top, step=step))
    run = build(w)
    for m, n in shapes(3, 4):
        x = numbered(m, n)
        for first, stride in ((0, 1), (-2, 2), (1, 3), (m, -1)):
            rows, padded, placed = (
                first + stride * np.arange(3) + 20,
                np.pad(x, [(20, 20), (0, 0)]),
                np.zeros((m + 40, n)),
            )
            placed[rows] = [[1], [2], [3]]
            run.check(
                {"a": x, "line": x[:, 0], "top": first, "step": stride, "placed": x * 0},
                taken=padded[rows],
                backward=padded[first + 20 - 2 * np.arange(3)],
                valid=padded[rows] > 0,
                placed=placed[20:-20],
                picked=padded[rows, 0],
            )


def test_indirect_rows(build):
    w = ckw.KernelWriter("indirect")
    table, index = w.input("table", ckw.f32, ("M", "N")), w.input("index", ckw.i32, "R").sampler(3, x=Edge.fill(-1))
    gathered = w.output("gathered", ckw.f32, ("R", "N")).sampler((3, 4))
    r, x = at = w.grid(gathered)
    rows = index.load(r)
    gathered.store(at, table.sampler((3, 4), y=Edge.fill(-5)).load((1, x), rows=rows))
    clamped = table.sampler((3, 4), y=Edge.CLAMP)
    w.output("clamped", ckw.f32, ("R", "N")).sampler((3, 4)).store(at, clamped.load((1, x), rows=rows[:, None]))
    w.output("valid", ckw.bool_, ("R", "N")).sampler((3, 4)).store(at, clamped.valid((1, x), rows=rows))
    w.output("scattered", ckw.i32, ("M", "N"), init=-9).sampler((3, 4)).store((1, x), rows[:, None], rows=rows)
    run = build(w)
    for count, n in shapes(3, 4):
        x, chosen = numbered(5, n), np.array([2, -1, 0, 4, -2, 3, 2**31 - 1, -(2**31), 1])[:count]
        valid, nearest = ((chosen >= 0) & (chosen < 4))[:, None], x[np.clip(chosen + 1, 0, 4)]
        scattered = np.full((5, n), -9)
        scattered[chosen[valid[:, 0]] + 1] = chosen[valid[:, 0], None]
        run.check(
            {"table": x, "index": chosen},
            gathered=np.where(valid, nearest, -5),
            clamped=np.where(chosen[:, None] == -1, 0, nearest),
            valid=valid.repeat(n, 1),
            scattered=scattered,
        )


def test_gather_on_one_axis(build):
    w = ckw.KernelWriter("gather")
    table = w.input("table", ckw.i32, "N").sampler(4)
    index = w.input("index", ckw.i64, "R").sampler(4)
    at = w.grid(index)
    rows = index.load(at)
    from_the_end = ckw.where(rows < 0, rows + w.dim("N"), rows)
    for name, each in (("padded", rows), ("wrapped", from_the_end), ("unsigned", rows.astype(ckw.u64))):
        w.output(name, ckw.i32, "R").sampler(4).store(at, table.load(0, rows=each))
    w.output("put", ckw.i64, "N", init=7).sampler(4).store(0, rows, rows=rows, mask=index.valid(at))
    build(w).check(
        {"table": [10, 20, 30], "index": [-1, 2, 3, 1, -3]},
        padded=[0, 30, 0, 20, 0],
        wrapped=[30, 30, 0, 20, 10],
        unsigned=[0, 30, 0, 20, 0],
        put=[7, 1, 2],
    )


def test_masks(build):
    w = ckw.KernelWriter("masks")
    a = w.input("a", ckw.f32, ("M", "N")).sampler((2, 4))
    at = w.grid(a)
    tile = a.load(at)
    masks = {"each": tile > 0, "by_row": tile[:, :1] > 0, "by_column": tile[0] > 0, "never": False}
    for name, mask in masks.items():
        w.output(name, ckw.f32, ("M", "N")).sampler((2, 4)).store(at, tile, mask=mask)
    run = build(w)
    for m, n in shapes(2, 4):
        x = scrambled(m, n)
        deciding = [x, x[:, np.arange(n) // 4 * 4], x[np.arange(m) // 2 * 2], x * 0]
        run.check(
            {"a": x},
            **{
                name: np.where(each > 0, x, canaries(x.shape, x.dtype))
                for name, each in zip(masks, deciding, strict=True)
            },
        )


@pytest.mark.parametrize("joined", [True, False])
def test_collapse(build, joined):
    w = ckw.KernelWriter("collapse")
    a = w.input("a", ckw.f32, ("B", "H", "W", "C"))
    out, clamped = (
        w.output(name, ckw.f32, ("B", "H", "W", "C")).sampler((3, 4), collapse=True) for name in ("out", "clamped")
    )
    at = w.grid(out)
    out.store(at, a.sampler((3, 4), collapse=True, y=Edge.fill(-1)).load(at - (0, 1, 0)))
    clamped.store(at, a.sampler((3, 4), collapse=True, y=Edge.CLAMP).load(at - (0, -2, 0)))
    run = build(w)
    for shape in ((1, 1, 1, 1), (2, 2, 2, 3), (2, 3, 2, 4), (1, 2, 5, 11), (2, 1, 4, 5), (2, 4, 1, 5)):
        x = numbered(*shape)
        flat = x.reshape(shape[0], -1, shape[3])
        run.check(
            {"a": x},
            dense=joined,
            out=window(flat, (0, -1, 0), flat.shape, constant_values=-1).reshape(shape),
            clamped=window(flat, (0, 2, 0), flat.shape, mode="edge").reshape(shape),
        )


@pytest.mark.parametrize("mode", ["wrap", "reflect", "symmetric"])
def test_periodic_rules_are_those_of_numpy_pad(device, mode):
    w = ckw.KernelWriter("pad")
    a = w.input("a", ckw.i16, ("M", "N")).sampler(2, edges=getattr(Edge, mode.upper()))
    out = w.output("out", ckw.i16, (w.dim("M") + 42, w.dim("N") + 42)).sampler(2)
    at = w.grid(out)
    out.store(at, a.load(at - (21, 21)))
    run = device.compile(w.finish())
    for shape in [(2, 3), (5, 2), (1, 7), (3, 1)]:
        np.testing.assert_array_equal(run(given := numbered(*shape, dtype=np.int16)), np.pad(given, 21, mode))


def test_a_period_holds_past_the_largest_coordinate(probe):
    x, top = probe.w.private("x", ckw.i32, 3), probe.tile(np.int64(2**63 - 2))
    x.sampler(3).store(0, probe.tile(np.int32([0, 1, 2])))
    for edge, period in ((Edge.WRAP, [0, 1, 2]), (Edge.REFLECT, [0, 1, 2, 1]), (Edge.SYMMETRIC, [0, 1, 2, 2, 1, 0])):
        probe.expect(x.sampler(4, x=edge).load(top), [period[(2**63 - 2 + at) % len(period)] for at in range(4)])
    probe.check()
