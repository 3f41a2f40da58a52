"""What a CPU alone gets: masked moves, products of pairs, and runs of tiles."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import ckw_py as ckw
from tests.cases import needs_guards_kept
from tests.retargeting import emitting_for, hide_instructions

RNG = np.random.default_rng(0)
WIDTHS = 4, 8, 16


@pytest.fixture(
    params=[(), ("AVX512VL", "AVX512BW"), ("AVX512VL", "AVX512BW", "AVX2", "AVX")], ids=["own", "avx2", "sse"]
)
def instructions(request, monkeypatch):
    hide_instructions(monkeypatch, request.param)


def before_a_closed_page(values):
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    array = memory[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    array[...] = values
    return array


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_parts_of_vectors_and_pairs_of_terms(device, instructions):
    needs_guards_kept(device)
    w = ckw.KernelWriter("parts")
    x, start = w.input("x", ckw.f32, "N"), w.scalar("start", ckw.i64)
    loaded, stored = w.output("loaded", ckw.f32, (3, 16), init=0), w.inout("stored", ckw.i32, (3, "N"))
    a, b = w.input("a", ckw.i16, (3, 4)).sampler((3, 4)), w.input("b", ckw.i16, (4, 16))
    sums = [w.output(f"sums{width}", ckw.i32, (3, width)).sampler((3, width)) for width in WIDTHS[1:]]
    w.launch(1)
    for row, width in enumerate(WIDTHS):
        loaded.sampler(width).store((row, 0), x.sampler(width, edges=ckw.Edge.fill(-1)).load(start))
        stored.sampler(width).store((row, start), w.constant(np.arange(width), ckw.i32))
    for each in sums:
        acc = w.var(0, like=each)
        acc.mma(a.load((0, 0)), b.sampler((4, each.shape[1])).load((0, 0)))
        each.store((0, 0), acc)
    run = device.compile(w.finish())

    a, b = (RNG.choice(np.int16([-32768, -32768, -1, 7, 32767]), shape) for shape in [(3, 4), (4, 16)])
    for length in (1, 5, 19):
        x = before_a_closed_page(np.arange(length, dtype=np.float32))
        for start in (-(2**40), -17, -15, -3, 0, 2, length - 1, length, 2**32):
            canvas = np.full((3, length + 32), -5, np.int32)
            got, _, *products = run(x=x, start=start, stored=canvas[:, 16:-16], a=a, b=b)
            wanted = np.full_like(canvas, -5)
            for row, width in enumerate(WIDTHS):
                places = start + np.arange(width)
                inside = (places >= 0) & (places < length)
                np.testing.assert_array_equal(got[row, :width], np.where(inside, places, -1))
                wanted[row, 16 + places[inside]] = np.flatnonzero(inside)
            np.testing.assert_array_equal(canvas, wanted)
    for product in products:
        np.testing.assert_array_equal(product, (a.astype("i8") @ b[:, : product.shape[1]]).astype("i4"))


@pytest.mark.parametrize("rank", [1, 3])
def test_each_tile_of_a_run_acts_as_its_own_work_item(device, rank):
    w, dims = ckw.KernelWriter("runs"), ("D", "H", "W")[-rank:]
    x, y = w.input("x", ckw.i32, dims).sampler(edges=ckw.Edge.CLAMP), w.output("y", ckw.i64, dims, init=-1).sampler()
    total = w.var(1000)
    *outer, j = at = w.grid(y)
    total += x.load((*outer, j - 3)) - x.load((*outer, j + 2))
    with w.when(x.load(at) % 7 == 0):
        w.return_()
    y.store(at, total + 10_000 * w.global_id())
    run = device.compile(w.finish())

    for length in (0, 1, 2, 4, 6, 256, 257, 600):
        x = RNG.integers(0, 100, (2, 3, length)[-rank:], np.int32)
        left, right = (x[..., np.clip(np.arange(length) + shift, 0, length - 1)] for shift in (-3, 2))
        numbers = np.arange(x.size).reshape(x.shape)
        np.testing.assert_array_equal(run(x), np.where(x % 7, 1000 + left - right + 10_000 * numbers, -1))


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_prefetch_far_outside_changes_nothing(device, kind):
    w = ckw.KernelWriter("ahead")
    x, y = w.input("x", ckw.f32, ("M", "N")).sampler(4), w.output("y", ckw.f32, ("M", "N")).sampler(4)
    i, j = at = w.grid(y)
    x.prefetch((i + 2**30, j - 7))
    y.store(at, x.load(at) + 1)
    data = np.arange(30, dtype=np.float32).reshape(3, 10)
    run = emitting_for(device, kind=kind).compile(w.finish(), checked=True)
    assert ("prefetch(" in run.explain(data).source) == (kind == "cpu")
    np.testing.assert_array_equal(run(data), data + 1)


def test_only_a_buffer_is_prefetched():
    w = ckw.KernelWriter("ahead")
    with pytest.raises(ckw.AuthorError, match="only a buffer can be prefetched"):
        w.private("own", ckw.f32, 8).sampler().prefetch(0)


def test_addresses_stay_short_when_an_unrolled_loop_steps_an_index_on():
    w = ckw.KernelWriter("stepping")
    x, y = w.input("x", ckw.f32, "N").sampler(edges=ckw.Edge.UNCHECKED), w.output("y", ckw.f32, "M").sampler()
    step, total = w.scalar("step", ckw.i32).astype(ckw.i64), 0
    (place,) = at = w.grid(y)
    for _ in range(1100):
        place = place + step
        total = total + x.load(place)
    y.store(at, total)
    assert max(line.count("+") for line in w.finish().emit(ckw.Target.named("cpu")).splitlines()) < 20
