"""Small programs on the inputs at which similar tools have gone wrong."""

import numpy as np
import pytest

import ckw_py as ckw

from .harness import extents, numbered


def row_kernel(dtype, **edges):
    w = ckw.KernelWriter("rows")
    a = w.input("a", dtype, ("M", "N")).sampler((1, 4), **edges)
    out = w.output("out", dtype, ("M", "N")).sampler((1, 4))
    y, _ = w.grid(out, axes=0)
    return w, a, out, ((y, x) for x in w.range(0, w.dim("N"), 4)), ((y, x) for x in w.range(0, w.dim("N"), 4))


@pytest.mark.parametrize(
    ("dtype", "row", "expected"),
    [(ckw.f32, [1, 1, 1, 1, -3], [0.620174] * 4 + [-1.860521]), (ckw.f16, [300] * 4, [1] * 4)],
)
def test_rms_norm(build, dtype, row, expected):
    w, a, out, first_pass, second_pass = row_kernel(dtype)
    squares = w.var(0, like=a)
    for at in first_pass:
        squares += a.load(at) ** 2
    scale = ckw.rsqrt(squares.sum() / w.dim("N"))
    for at in second_pass:
        out.store(at, a.load(at) * scale)
    build(w).check({"a": [row]}, out=[expected], rtol=2e-6)


def test_softmax_narrower_than_a_vector(build):
    w, a, out, first_pass, second_pass = row_kernel(ckw.f32)
    total = w.var(0.0)
    for at in first_pass:
        total += ckw.where(a.valid(at), ckw.exp(a.load(at)), 0).sum()
    for at in second_pass:
        out.store(at, ckw.exp(a.load(at)) / total)
    build(w).check({"a": [[1, 2, 3]]}, out=[[0.090031, 0.244728, 0.665241]], rtol=1e-5)


def test_last_item_stays_inside(build):
    w = ckw.KernelWriter("increment")
    a, triples = w.inout("a", ckw.f32, "N").sampler(8), w.inout("triples", ckw.u8, ("T", 3)).sampler((1, 3))
    (x,) = w.grid(a)
    a.store(x, a.load(x) + 1)
    with w.when(x == 0):
        for y in w.range(w.dim("T")):
            triples.store((y, 0), triples.load((y, 0))[:, ::-1])
    run = build(w)
    for n in (20, *extents(8)):
        run.check(
            {"a": numbered(n), "triples": numbered(4, 3)},
            dense=True,
            a=numbered(n) + 1,
            triples=numbered(4, 3)[:, ::-1],
        )


def test_misaligned_rows_and_stale_output(build):
    w = ckw.KernelWriter("matmul")
    a = w.input("a", ckw.f32, ("M", "K")).sampler((4, 4))
    b = w.input("b", ckw.f32, ("K", "N")).sampler((4, 8))
    c = w.output("c", ckw.f32, ("M", "N")).sampler((4, 8))
    i, j = w.grid(c)
    acc = w.var(0, like=c)
    for k in w.range(0, w.dim("K"), 4):
        acc.mma(a.load((i, k)), b.load((k, j)))
    c.store((i, j), ckw.maximum(acc[...], 0))
    run = build(w)
    run.check({"a": (np.arange(387) % 7).reshape(3, 129), "b": np.ones((129, 1))}, dense=True, c=[[381], [390], [385]])
    run.check({"a": [[2]], "b": [[3]], "c": [[np.nan]]}, dense=True, c=[[6]])
    # Here every row is aligned.
    run.check({"a": numbered(5, 12), "b": numbered(12, 20)}, dense=True, c=numbered(5, 12) @ numbered(12, 20))


@pytest.mark.parametrize("width", [8, 16])
def test_powers_and_remainders_of_wide_f64_vectors(build, width):
    """With AVX-512, PoCL 3 gives 4.3 % -2.1 as -2.0875, and at 16 elements it may never return."""
    w = ckw.KernelWriter("wide")
    a, b = (w.input(name, ckw.f64, "N").sampler(width) for name in "ab")
    out = w.output("out", ckw.f64, (3, "N")).sampler((1, width))
    (at,) = w.grid(a)
    for row, function in enumerate([np.remainder, np.floor_divide, np.power]):
        out.store((row, at), function(a.load(at), b.load(at)))
    x, y = np.abs(np.random.default_rng(0).normal(0, 5, 999)), np.random.default_rng(1).normal(0, 5, 999)
    x[3], y[3] = 4.3, -2.1
    build(w).check({"a": x, "b": y}, rtol=1e-14, out=[x % y, x // y, x**y])
