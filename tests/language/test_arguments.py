"""Scalars, formulas, preconditions and a tensor's components."""

import numpy as np
import pytest

import ckw_py as ckw

from .harness import MARGIN, X_MARGIN, numbered


def test_scalars_of_every_type(build, device):
    values = {
        ckw.bool_: True,
        ckw.i8: -128,
        ckw.u8: 255,
        ckw.i16: -3,
        ckw.u32: 2**32 - 1,
        ckw.i64: -(2**63),
        ckw.u64: 2**64 - 1,
    }
    values |= {ckw.f16: 0.1, ckw.bf16: 0.1, ckw.f32: -0.0} | ({ckw.f64: 0.1} if device.target.fp64 else {})
    w = ckw.KernelWriter("scalars")
    w.launch(1)
    for dtype in values:
        w.output(f"out_{dtype}", dtype, 2).sampler(2).store(0, w.scalar(dtype.name, dtype))
    build(w).check(
        {dtype.name: value for dtype, value in values.items()},
        **{f"out_{dtype}": [value] * 2 for dtype, value in values.items()},
    )


def test_formulas_and_requirements(device):
    w = ckw.KernelWriter("strided")
    a, stride = w.input("a", ckw.f32, "N"), w.scalar("stride", ckw.i32)
    w.require(stride > 0, "the stride must be positive")
    w.require((w.dim("N") >= 3) & (a.size < 100))
    tensor = w.output("out", ckw.f32, (w.dim("N") - 3) // stride + 1)
    out = tensor.sampler()
    (x,) = w.grid(out)
    out.store(x, a.sampler(3).load(x * stride).sum())
    w.output("twice", ckw.i64, ckw.minimum(2 * tensor.shape[0], 4), init=0).sampler().store(x, tensor.size)
    run = device.compile(w.finish())
    for n, step in ((3, 1), (8, 2), (9, 2), (9, 50)):
        sums, twice = run(numbered(n), step)
        expected = np.convolve(numbered(n), np.ones(3), "valid")[::step]
        np.testing.assert_array_equal(sums, expected)
        assert twice.tolist() == ([len(expected)] * len(expected) + [0] * len(expected))[:4]
    for n, step, words in ((5, 0, "must be positive"), (5, -1, "must be positive"), (2, 1, "N"), (100, 1, "N < 100")):
        with pytest.raises(ckw.ArgumentError, match=words):
            run(numbered(n), step)


def test_components(build):
    w = ckw.KernelWriter("components")
    a = w.input("a", ckw.f32, ("Z", 3, "X"))
    assert (a.name, a.dtype, a.shape[1], type(a.shape)) == ("a", ckw.f32, 3, ckw.MultiIndex)
    out = w.output("out", ckw.i64, 9).sampler()
    w.launch(1)
    for at, component in enumerate([*a.shape, *a.strides, a.offset, a.size, a.shape[0] * a.shape[2]]):
        out.store(at, component)
    row = 5 + 2 * X_MARGIN
    plane = row * (3 + 2 * MARGIN)
    build(w).check({"a": numbered(2, 3, 5)}, out=[2, 3, 5, plane, row, 1, MARGIN * (plane + row) + X_MARGIN, 30, 10])


def test_views_and_strides(device):
    w = ckw.KernelWriter("product")
    a, b = (w.input(name, ckw.i64, ("M", "N")).sampler((2, 4)) for name in "ab")
    at = w.grid(a)
    w.output("product", ckw.i64, ("M", "N")).sampler((2, 4)).store(at, a.load(at) * b.load(at))
    run = device.compile(w.finish())
    line, block = np.arange(16)[None], numbered(5, 9, dtype=np.int64)
    assert run(line[:, 1:5], line[:, 8:12]).tolist() == [[8, 18, 30, 44]]
    assert run(line[:0, :4], line[:0, :4]).shape == (0, 4)
    for other in (np.asfortranarray(block), block[::-1, ::-1]):
        np.testing.assert_array_equal(run(block, other), block * other)
