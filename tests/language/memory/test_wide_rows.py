"""Rows so wide that a CPU loops over them at an edge."""

import itertools
import time
import uuid

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Edge
from ckw_py.testing import check
from tests.language.harness import Runner, canaries, scrambled, window

# Its last vectors are narrower than the others.
WIDTH = 143
slow = pytest.mark.slow


def softmax(width, name="softmax"):
    w = ckw.KernelWriter(name)
    x = w.input("x", ckw.f32, ("M", "N")).sampler(width, x=Edge.fill(-np.inf))
    y = w.output("y", ckw.f32, ("M", "N")).sampler(width)
    w.require(w.dim("N") <= width)
    row = x.load(at := w.grid(y))
    powers = ckw.exp(row - row.max())
    y.store(at, powers / powers.sum())
    return w.finish()


def softmax_in_numpy(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("dtype", "edge", "padding"),
    [
        (np.float16, Edge.fill(7), {"constant_values": ((0, 0), (7, 7))}),
        pytest.param(np.bool_, Edge.SKIP, {}, marks=slow),
        pytest.param(np.int64, Edge.CLAMP, {"mode": "edge"}, marks=slow),
        pytest.param(np.float32, Edge.REFLECT, {"mode": "reflect"}, marks=slow),
        pytest.param(np.int8, Edge.WRAP, {"mode": "wrap"}, marks=slow),
    ],
)
def test_loads_and_stores_at_every_edge(device, dtype, edge, padding):
    w = ckw.KernelWriter("wide")
    rules = {"edges" if "mode" in padding else "x": edge}
    x, y = w.input("x", dtype, ("M", "N")), w.output("y", dtype, ("M", "N"))
    origin = w.scalar("i", ckw.i64), w.scalar("j", ckw.i64)
    w.launch(1)
    tile = x.sampler((2, WIDTH), **rules).load(origin)
    w.output("tile", dtype, (2, WIDTH)).sampler((2, WIDTH)).store((0, 0), tile)
    y.sampler((2, WIDTH), **rules).store(origin, tile)
    runner = Runner(device, w.finish())
    for length, i, j in itertools.product((5, 150), (-1, 1, 2), (-200, -3, 0, 6, 7, 149, 150)):
        given = scrambled(3, length, dtype=dtype)
        stored, part = canaries(given.shape, dtype), np.s_[max(i, 0) : i + 2, max(j, 0) : max(j + WIDTH, 0)]
        stored[part] = given[part]
        results = runner.run(
            {"x": given, "y": canaries(given.shape, dtype), "tile": np.zeros((2, WIDTH)), "i": i, "j": j}
        )
        np.testing.assert_array_equal(results["tile"], window(given, (i, j), (2, WIDTH), **padding))
        np.testing.assert_array_equal(results["y"], stored)


@slow
def test_arithmetic_on_an_odd_width(device):
    w = ckw.KernelWriter("odd")
    x = w.input("x", ckw.f16, ("M", "N")).sampler((2, WIDTH))
    y = w.output("y", ckw.f32, ("M", "N")).sampler((2, WIDTH))
    tile = w.var(ckw.where(x.valid(at := w.grid(y)), x.load(at), -99))
    tile += w.indices(x)[1].astype(ckw.f32)
    y.store(at, tile.cumsum(1) + tile.max(0) - x.load(at).sum(1, keepdims=True), mask=tile > 2)
    given = scrambled(2, WIDTH - 2)
    grown, blank = given + np.arange(WIDTH - 2), canaries(given.shape, np.float32)
    expected = grown.cumsum(1) + grown.max(0) - given.sum(1, keepdims=True)
    Runner(device, w.finish()).check({"x": given}, y=np.where(grown > 2, expected, blank))


def test_the_guards_do_not_grow_with_the_width():
    narrow, wide = (softmax(width).emit(ckw.Target.named("cpu")) for width in (192, 1536))
    assert narrow.count("if (") == wide.count("if (")


@slow
def test_check(device):
    check(softmax(WIDTH), softmax_in_numpy, device=device)


@slow
@pytest.mark.parametrize(("width", "order"), [(1536, "C"), (1536, "F"), (1535, "C")])
def test_a_wide_softmax_builds_quickly(device, width, order):
    x, start = np.asarray(scrambled(3, 1500), order=order), time.process_time()
    found = device.compile(softmax(width, f"uncached_{uuid.uuid4().hex}"))(x)
    assert time.process_time() - start < 5 or "pocl" not in device.queue.device.platform.version.lower()
    np.testing.assert_allclose(found, softmax_in_numpy(x), rtol=1e-5)
