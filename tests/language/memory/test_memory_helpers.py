"""The row-by-row helpers, for buffers and for images."""

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Edge, MemoryOpBufferHelper, MemoryOpImage2dHelper
from tests.language.harness import assert_same, numbered, shapes, window

HELPERS = {"buffer": MemoryOpBufferHelper, "image2d": MemoryOpImage2dHelper}


def move(helper, tile, rows, x, *outer):
    helper.initialize(tile, x, *outer)
    for row, y in rows.items():
        helper.write_row(row, y)
    return helper.finalize()


def flip_rows(storage, dtype):
    """Turns each slice upside down, moving rows in an order of its own."""
    w = ckw.KernelWriter("flip")
    shape = ("B", "Z", "M", "N")
    a = w.input("a", dtype, shape, storage=storage).sampler((3, 8))
    out = w.output("out", dtype, shape, storage=storage).sampler((3, 8))
    batch, z, y, x = w.grid(out)
    tile = move(HELPERS[storage](a, "load"), None, {row: y + row for row in (2, 0, 1)}, x, z, batch)
    writer = HELPERS[storage](out, "store")
    for rows in ((1,), (), (2, 0)):
        move(writer, tile, {row: w.dim("M") - 1 - y - row for row in rows}, x, z, batch)
    return w


def test_buffer_rows(build):
    run = build(flip_rows("buffer", ckw.f32))
    for shape in shapes(3, 8):
        x = numbered(2, 3, *shape)
        run.check({"a": x}, out=x[:, :, ::-1])


@pytest.mark.parametrize("dtype", [ckw.f32, ckw.f16])
def test_image_rows(device, dtype):
    run = device.compile(flip_rows("image2d", dtype).finish())
    for shape in shapes(3, 8):
        x = numbered(2, 3, *shape, dtype=dtype.dtype)
        np.testing.assert_array_equal(run(a=x), x[:, :, ::-1])


@pytest.mark.parametrize("storage", HELPERS)
def test_skipped_elements_keep_the_variables_values(device, storage):
    w = ckw.KernelWriter("skip")
    a = w.input("a", ckw.f16, ("M", "N"), storage=storage)
    y, x = w.scalar("y", ckw.i32), w.scalar("x", ckw.i32)
    w.launch(1)
    for name, x_rule in (("skipped", Edge.SKIP), ("filled", Edge.fill(9))):
        sampler = a.sampler((3, 4), y=Edge.SKIP, x=x_rule)
        variable = w.var(w.constant(-numbered(3, 4)), like=sampler)
        move(HELPERS[storage](sampler, "load"), variable, {0: y, 2: y + 2}, x)
        w.output(name, ckw.f32, (3, 4)).sampler((3, 4)).store((0, 0), variable)
    run = device.compile(w.finish())
    for shape in shapes(3, 4):
        for origin in ((0, 0), (-1, -2), (1, 3)):
            data = numbered(*shape, dtype=np.float16)
            loaded = window(data, origin, (3, 4))
            loaded[1] = 0
            row_inside = np.array([0 <= origin[0] + row < shape[0] and row != 1 for row in range(3)])[:, None]
            skipped, filled = run(data, *origin)
            np.testing.assert_array_equal(skipped, np.where(loaded > 0, loaded, -numbered(3, 4)))
            np.testing.assert_array_equal(
                filled, np.where(loaded > 0, loaded, np.where(row_inside, 9, -numbered(3, 4)))
            )


@pytest.mark.parametrize("storage", HELPERS)
def test_samplers_go_through_the_helpers(device, monkeypatch, storage):
    helper, write_row = HELPERS[storage], HELPERS[storage].write_row
    monkeypatch.setattr(helper, "write_row", lambda self, row, y: write_row(self, row, y) if row else None)
    w = ckw.KernelWriter("without_row_0")
    a = w.input("a", ckw.f32, (2, 4), storage=storage).sampler((2, 4))
    at = w.grid(a)
    w.output("out", ckw.f32, (2, 4), init=-1, storage=storage).sampler((2, 4)).store(at, a.load(at)[::-1] + 1)
    assert device.compile(w.finish())(numbered(2, 4)).tolist() == [[-1] * 4, [1] * 4]


def test_image_edges_stay_within_a_slice(device):
    w = ckw.KernelWriter("image_edges")
    shape = ("Z", "M", "N")
    a = w.input("a", ckw.f32, shape, storage="image2d")
    dy, dx = w.scalar("dy", ckw.i32), w.scalar("dx", ckw.i32)
    outputs = [w.output(name, ckw.f32, shape).sampler((2, 4)) for name in ("texels", "lanes", "clamped")]
    z, y, x = at = w.grid(outputs[0])
    filled, clamped = a.sampler((2, 4), edges=Edge.fill(-1)), a.sampler((2, 4), edges=Edge.CLAMP)
    for out, sampler, left in zip(outputs, (filled, filled, clamped), (x + 4 * dx, x + dx, x + 4 * dx), strict=True):
        out.store(at, sampler.load((z, y + dy, left)))
    w.output("moved", ckw.f32, shape, init=0, storage="image2d").sampler((2, 4)).store((z, y + dy, x + 4 * dx), 1)
    run = device.compile(w.finish())
    for m, n in shapes(2, 4):
        data = numbered(3, m, n)
        for down, across in ((0, 0), (1, 1), (-1, -1), (3, 0)):
            moved = window(np.ones((3, m + m % 2, n + -n % 4)), (0, -down, -4 * across), data.shape)
            expected = [
                window(data, (0, down, 4 * across), data.shape, constant_values=-1),
                window(data, (0, down, across), data.shape, constant_values=-1),
                window(data, (0, down, 4 * across), data.shape, mode="edge"),
                moved,
            ]
            for at, (got, wanted) in enumerate(zip(run(data, down, across), expected, strict=True)):
                assert_same(got, wanted, 0, f"output {at} of {m}x{n}, moved by {down}, {across}")


def test_collapsed_half_image_with_indirect_rows(device):
    w = ckw.KernelWriter("image_rows")
    a = w.input("a", ckw.f32, ("H", "W", "C"), storage="image2d").sampler((3, 4), collapse=True)
    out = w.output("out", ckw.f16, (3, "C"), storage="image2d").sampler((3, 4))
    at = w.grid(out)
    out.store(at, a.load(at, rows=w.constant([4, -1, 6])) + 0.3)
    data = numbered(2, 3, 5) * 37
    expected = np.stack([data[1, 1], data[0, 0] * 0, data[0, 0] * 0]) + np.float32(0.3)
    np.testing.assert_array_equal(device.compile(w.finish())(data), expected.astype(np.float16))


def test_an_image_wider_than_the_device_allows(device):
    widest = device.target.max_image_shape[0]
    with pytest.raises(ckw.LimitError, match=str(widest)):
        device.compile(flip_rows("image2d", ckw.f32).finish())(a=np.zeros((1, 1, 1, 4 * widest + 1), np.float32))
