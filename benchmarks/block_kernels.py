"""Block kernels as an author would write them. The benchmarks time them, and the tests check them."""

import runpy

import ckw_py as ckw
from benchmarks.samples import SAMPLES

attention = runpy.run_path(str(SAMPLES / "block_attention.py"))["attention"]
layer_norm = runpy.run_path(str(SAMPLES / "block_layer_norm.py"))["layer_norm"]


def matmul(dtype, left_transposed=False, right_transposed=False, batch=(), epilogue=lambda acc: acc):
    w = ckw.BlockWriter("matmul")
    m, n, k = w.block_sizes("m", "n", "k")
    left, right = (slice(None, None, -1 if each else 1) for each in (left_transposed, right_transposed))
    a = w.input("a", dtype, (*batch, *("M", "K")[left])).sampler((m, k)[left])
    b = w.input("b", dtype, (*batch, *("K", "N")[right])).sampler((k, n)[right])
    c = w.output("c", dtype, (*batch, "M", "N")).sampler((m, n))
    *at, i, j = w.grid(c)
    acc = w.var(0, like=c)
    for p in w.range(0, w.dim("K"), k):
        x, y = a.load((*at, *(i, p)[left])), b.load((*at, *(p, j)[right]))
        acc.mma(x.T if left_transposed else x, y.T if right_transposed else y)
    c.store((*at, i, j), epilogue(acc))
    return w.finish()


def softmax(dtype):
    w = ckw.BlockWriter("softmax")
    rows = w.block_sizes("rows"), w.dim("N")
    x, y = w.input("x", dtype, ("M", "N")).sampler(rows), w.output("y", dtype, ("M", "N")).sampler(rows)
    at = w.grid(y)
    e = ckw.exp(x.load(at) - x.load(at).max(axis=1, keepdims=True))
    y.store(at, e / e.sum(axis=1, keepdims=True))
    return w.finish()


def cross_entropy(dtype):
    w = ckw.BlockWriter("cross_entropy")
    rows = w.block_sizes("rows")
    x, labels = w.input("x", dtype, ("M", "N")).sampler((rows, "N")), w.input("labels", ckw.i32, "M").sampler(rows)
    loss = w.output("loss", ckw.f32, "M").sampler(rows)
    (i,) = w.grid(loss)
    logits = x.load((i, 0))
    top = logits.max(axis=1, keepdims=True)
    picked = ckw.where(w.indices(x)[1] == labels.load(i)[:, None], logits, 0).sum(axis=1)
    loss.store(i, ckw.log(ckw.exp(logits - top).sum(axis=1)) + top[:, 0] - picked)
    return w.finish()


def gated_mlp(dtype):
    w = ckw.BlockWriter("gated_mlp")
    m, n, k = w.block_sizes("m", "n", "k")
    x = w.input("x", dtype, ("M", "K")).sampler((m, k))
    gate, up = (w.input(name, dtype, ("K", "N")).sampler((k, n)) for name in ("gate", "up"))
    y = w.output("y", dtype, ("M", "N")).sampler((m, n))
    i, j = w.grid(y)
    g, u = w.var(0, like=y), w.var(0, like=y)
    for p in w.range(0, w.dim("K"), k):
        g.mma(x.load((i, p)), gate.load((p, j)))
        u.mma(x.load((i, p)), up.load((p, j)))
    y.store((i, j), g / (1 + ckw.exp(-g)) * u)
    return w.finish()


def dequantised_matmul(dtype, group=128):
    """Each `group` rows of the i8 weights share a row of scales."""
    w = ckw.BlockWriter("dequantised_matmul")
    m, n, k = w.block_sizes("m", "n", "k")
    x = w.input("x", dtype, ("M", "K")).sampler((m, k))
    weights = w.input("weights", ckw.i8, ("K", "N")).sampler((k, n))
    scales = w.input("scales", dtype, ((w.dim("K") + group - 1) // group, "N")).sampler((k, n), y=ckw.Edge.CLAMP)
    y = w.output("y", dtype, ("M", "N")).sampler((m, n))
    i, j = w.grid(y)
    acc = w.var(0, like=y)
    for p in w.range(0, w.dim("K"), k):
        acc.mma(x.load((i, p)), weights.load((p, j)) * scales.load((0, j), rows=(p + w.indices(weights)[0]) // group))
    y.store((i, j), acc)
    return w.finish()


def elementwise(dtype):
    w = ckw.BlockWriter("elementwise")
    block = w.block_sizes("m", "n")
    x, y = w.input("x", dtype, ("M", "N")).sampler(block), w.output("y", dtype, ("M", "N")).sampler(block)
    at = w.grid(y)
    y.store(at, ckw.maximum(x.load(at) * 2 + 1, 0))
    return w.finish()


def transpose(dtype):
    w = ckw.BlockWriter("transpose")
    m, n = w.block_sizes("m", "n")
    x, y = w.input("x", dtype, ("M", "N")).sampler((m, n)), w.output("y", dtype, ("N", "M")).sampler((n, m))
    i, j = w.grid(x)
    y.store((j, i), x.load((i, j)).T)
    return w.finish()


def column_sums(dtype):
    w = ckw.BlockWriter("column_sums")
    n = w.block_sizes("n")
    x, y = w.input("x", dtype, ("M", "N")).sampler(("M", n)), w.output("y", dtype, "N").sampler(n)
    (j,) = w.grid(y)
    y.store(j, x.load((0, j)).sum(axis=0))
    return w.finish()


def column_sums_in_a_loop(dtype):
    w = ckw.BlockWriter("column_sums")
    m, n = w.block_sizes("m", "n")
    x, y = w.input("x", dtype, ("M", "N")).sampler((m, n)), w.output("y", dtype, "N").sampler(n)
    (j,) = w.grid(y)
    total = w.var(0, like=y)
    for i in w.range(0, w.dim("M"), m):
        total += x.load((i, j)).sum(axis=0)
    y.store(j, total)
    return w.finish()


def stencil(dtype):
    w = ckw.BlockWriter("stencil")
    block = w.block_sizes("m", "n")
    x = w.input("x", dtype, ("M", "N")).sampler(block, edges=ckw.Edge.CLAMP)
    y = w.output("y", dtype, ("M", "N")).sampler(block)
    i, j = w.grid(y)
    around = x.load((i - 1, j)) + x.load((i + 1, j)) + x.load((i, j - 1)) + x.load((i, j + 1))
    y.store((i, j), around - 4 * x.load((i, j)))
    return w.finish()
