"""Where a compiler may change the meaning of code that looks right."""

import numpy as np
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py.templates import templates
from tests.retargeting import emitting_for

from .harness import numbered


def test_a_barrier_shows_a_neighbours_store_to_a_tensor(build):
    w = ckw.KernelWriter("shift_twice")
    x = w.inout("x", ckw.i32, 65).sampler(x=ckw.Edge.UNCHECKED)
    seen = w.output("seen", ckw.i32, 64).sampler()
    w.launch(64, group=64)
    i = w.local_id()
    first = x.load(i + 1)
    w.barrier()
    x.store(i, first)
    w.barrier()
    seen.store(i, x.load(i + 1))
    build(w).check({"x": numbered(65)}, dense=True, seen=np.minimum(numbered(64) + 2, 65))


def test_elements_that_move_as_one_word_are_seen_one_at_a_time(device):
    w = ckw.KernelWriter("pairs")
    x = w.inout("x", ckw.i16, 8)
    one, pair = (x.sampler(width, x=ckw.Edge.UNCHECKED) for width in (1, 2))
    seen = w.output("seen", ckw.i16, 2).sampler(1)
    place, other = w.scalar("place", ckw.i32), w.scalar("other", ckw.i32)
    w.launch(1)
    before = one.load(place)
    pair.store(2 * other.astype(ckw.i64), 7)
    after = one.load(place)
    seen.store(0, before)
    seen.store(1, after)
    # Every NVIDIA GPU gets such words, and this old one gets no PTX with them.
    run = emitting_for(device, cuda_arch=device.target.cuda_arch or 60).compile(w.finish())
    values = pyopencl.array.to_device(device.queue, np.zeros(8, np.int16))
    assert run(values, place=3, other=1)[1].get().tolist() == [0, 7]


@pytest.fixture(params=[False, True], ids=["by_integers", "by_fma"])
def loose_device(device, monkeypatch, request):
    """Its own quotients and roots are as inexact as OpenCL allows."""
    sections = templates("numeric.cl", "gpu.cl", "cpu.cl", "sub_groups.cl")
    for name, exact in [("divide.f", "near = a / b"), ("sqrt.f", "near = sqrt(x)")]:
        assert exact in sections[name].template
        loose = sections[name].template.replace(exact, f"{exact} * (1.0f - 0x1p-23f)")
        monkeypatch.setattr(sections[name], "template", loose)
    return emitting_for(device, kind="gpu", exact_division=False, fast_fma=request.param)


def test_quotients_and_roots_are_corrected_where_the_device_rounds_loosely(loose_device):
    w = ckw.KernelWriter("quotients")
    a, b = (w.input(name, ckw.f32, "N").sampler(4) for name in "ab")
    quotients, roots = (w.output(name, ckw.f32, "N").sampler(4) for name in ("quotients", "roots"))
    at = w.grid(roots)
    quotients.store(at, a.load(at) / b.load(at))
    roots.store(at, ckw.sqrt(a.load(at)))
    rng, ends = np.random.default_rng(0), [0, -0.0, np.inf, -np.inf, np.nan]
    whole = np.arange(1, 2000)
    pairs = [(whole * n, whole) for n in (1, 3, 41, whole)] + [rng.standard_normal((2, 9999))]
    pairs += [rng.standard_normal((2, 9999)) * 2.0 ** rng.integers(-50, 50, (2, 9999))]
    pairs += [np.reshape(np.meshgrid(ends, [*ends, 3]), (2, -1)), ([3] * len(ends), ends)]
    tops, bottoms = np.concatenate(pairs, axis=1).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = tops / bottoms, np.sqrt(tops)
    np.testing.assert_array_equal(loose_device.compile(w.finish())(tops, bottoms), expected)


def test_clamping_at_the_ends_of_i64(build):
    w = ckw.KernelWriter("far")
    x = w.input("x", ckw.i32, ("M", "N")).sampler((2, 4), edges=ckw.Edge.CLAMP, layout=ckw.Layout.lanes(1, 2))
    y = w.output("y", ckw.i32, (2, 4)).sampler((2, 4), layout=x.layout)
    y.store(w.grid(y), x.load((w.scalar("row", ckw.i64), w.scalar("column", ckw.i64))))
    run, matrix = build(w), numbered(3, 6)
    for row, i in [(2**63 - 1, -1), (-(2**63), 0)]:
        for column, j in [(2**63 - 1, -1), (2**63 - 3, -1), (-(2**63), 0)]:
            run.check({"x": matrix, "row": row, "column": column}, y=np.full((2, 4), matrix[i, j]))


def test_a_shift_whose_count_becomes_31_by_unrolling(device):
    w = ckw.KernelWriter("shifts")
    x = w.input("x", ckw.i64, "N").sampler(2)
    y = w.output("y", ckw.i64, (6, 3))
    top = w.scalar("top", ckw.i64)
    w.launch(1)
    for count in w.range(28, 34, unroll=6):
        y.sampler((1, 2)).store((count - 28, 0), w.dim("N") - (x.load(0) << count))
        y.sampler((1, 1)).store((count - 28, 2), w.dim("N") - (top << count))
    values = np.int64([-77, 2**40 + 12345, 2**63 - 2])
    run = emitting_for(device, kind="gpu").compile(w.finish())
    np.testing.assert_array_equal(run(values[:2], top=values[2]), 2 - (values << np.arange(28, 34)[:, None]))
