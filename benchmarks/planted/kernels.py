"""A small right kernel of each family that the samples lack, each followed by its reference."""

import numpy as np

import ckw_py as ckw


def row_sums(lanes=8):
    w = ckw.KernelWriter("row_sums")
    x, out = w.input("x", ckw.f32, ("M", "N")).sampler(), w.output("out", ckw.f32, "M").sampler()
    w.launch(w.dim("M") * lanes, group=lanes)
    row, lane = w.group_id(), w.local_id()
    acc = w.var(0.0)
    for j in w.range(lane, w.dim("N"), lanes):
        acc += x.load((row, j))
    out.store(row, w.group_reduce("sum", acc[...]), mask=lane == 0)
    return w.finish()


def row_sums_reference(x):
    return x.sum(axis=1)


def tree_maximum(lanes=8):
    w = ckw.KernelWriter("tree_maximum")
    x = w.input("x", ckw.f32, ("M", "N")).sampler(x=ckw.Edge.fill(-np.inf))
    out, shared = w.output("out", ckw.f32, "M").sampler(), w.local("shared", ckw.f32, lanes).sampler()
    w.launch(w.dim("M") * lanes, group=lanes)
    row, lane = w.group_id(), w.local_id()
    best = w.var(-np.inf)
    for j in w.range(0, w.dim("N"), lanes):
        shared.store(lane, x.load((row, j + lane)))
        w.barrier()
        for half in (4, 2, 1):
            with w.when(lane < half):
                shared.store(lane, ckw.maximum(shared.load(lane), shared.load(lane + half)))
            w.barrier()
        best[...] = ckw.maximum(best, shared.load(0))
        w.barrier()
    out.store(row, best, mask=lane == 0)
    return w.finish()


def tree_maximum_reference(x):
    return x.max(axis=1)


def running_sum():
    w = ckw.KernelWriter("running_sum")
    x, out = w.input("x", ckw.i32, ("M", "N")).sampler(), w.output("out", ckw.i32, ("M", "N")).sampler()
    row, _ = w.grid(out, axes=0)
    total = w.var(0, like=out)
    for j in w.range(w.dim("N")):
        total += x.load((row, j))
        out.store((row, j), total)
    return w.finish()


def running_sum_reference(x):
    return x.cumsum(axis=1)


def transpose(side=4):
    w = ckw.KernelWriter("transpose")
    lanes = ckw.Layout.lanes(side, side)
    x = w.input("x", ckw.f32, ("M", "N")).sampler((side, side), layout=lanes)
    out = w.output("out", ckw.f32, ("N", "M")).sampler((side, side), layout=lanes)
    i, j = w.grid(x)
    block = w.local("block", ckw.f32, (side, side))
    block.sampler((side, side), layout=lanes).store((0, 0), x.load((i, j)))
    w.barrier()
    out.store((j, i), block.sampler((side, side), layout=lanes.T).load((0, 0)).T)
    return w.finish()


def transpose_reference(x):
    return x.T


def stencil():
    w = ckw.KernelWriter("stencil")
    x = w.input("x", ckw.f32, ("H", "W")).sampler((2, 4), edges=ckw.Edge.CLAMP)
    rate, out = w.scalar("rate", ckw.f32), w.output("out", ckw.f32, ("H", "W")).sampler((2, 4))
    i, j = w.grid(out)
    around = x.load((i - 1, j)) + x.load((i + 1, j)) + x.load((i, j - 1)) + x.load((i, j + 1))
    out.store((i, j), x.load((i, j)) + rate * around)
    return w.finish()


def stencil_reference(x, rate):
    padded = np.pad(x, 1, mode="edge")
    return x + rate * (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:])


def variance():
    w = ckw.KernelWriter("variance")
    x, out = w.input("x", ckw.f32, ("M", "N")).sampler(4), w.output("out", ckw.f32, "M").sampler()
    (row,) = w.grid(out)
    sums, squares = w.var(0, like=x), w.var(0, like=x)
    for j in w.range(0, w.dim("N"), 4):
        sums += x.load((row, j))
    mean = sums.sum() / w.dim("N")
    for j in w.range(0, w.dim("N"), 4):
        squares += ckw.where(x.valid((row, j)), x.load((row, j)) - mean, 0) ** 2
    out.store(row, squares.sum() / w.dim("N"))
    return w.finish()


def variance_reference(x):
    return x.var(axis=1)


def lower_triangle():
    w = ckw.KernelWriter("lower_triangle")
    x, offset = w.input("x", ckw.f32, ("M", "N")).sampler((2, 4)), w.scalar("offset", ckw.i32)
    out = w.output("out", ckw.f32, ("M", "N"), init=0).sampler((2, 4))
    i, j = w.grid(out)
    rows, columns = w.indices(out)
    out.store((i, j), x.load((i, j)), mask=j + columns <= i + rows + offset)
    return w.finish()


def lower_triangle_reference(x, offset):
    return np.tril(x, offset)


def column_sums():
    w = ckw.KernelWriter("column_sums")
    x = w.input("x", ckw.i32, ("M", "N")).sampler((4, 4))
    out = w.output("out", ckw.i32, "N", init=0).sampler(4)
    i, j = w.grid(x)
    out.atomic("add", j, x.load((i, j)).sum(axis=0).astype(ckw.i32))
    return w.finish()


def column_sums_reference(x):
    return x.sum(axis=0)


def causal_attention():
    w = ckw.KernelWriter("causal_attention")
    q, k, v = (w.input(name, ckw.f32, ("T", 4)).sampler(4) for name in "qkv")
    out = w.output("out", ckw.f32, ("T", 4)).sampler(4)
    t, _ = w.grid(out, axes=0)
    top, total, acc = w.var(-np.inf), w.var(0.0), w.var(0, like=out)
    for s in w.range(0, t + 1):
        score = (q.load((t, 0)) * k.load((s, 0))).sum()
        new_top = ckw.maximum(top, score)
        fade, weight = ckw.exp(top - new_top), ckw.exp(score - new_top)
        total *= fade
        total += weight
        acc *= fade
        acc += weight * v.load((s, 0))
        top[...] = new_top
    out.store((t, 0), acc / total)
    return w.finish()


def causal_attention_reference(q, k, v):
    scores = np.where(np.tri(len(q)), q @ k.T, -np.inf)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights @ v / weights.sum(axis=1, keepdims=True)


def staged_matmul():
    w = ckw.KernelWriter("staged_matmul")
    layout = ckw.Layout.lanes(2, 2) * ckw.Layout.registers(2, 2)
    a, b = w.input("a", ckw.f32, ("M", "K")).sampler((4, 4)), w.input("b", ckw.f32, ("K", "N")).sampler((4, 4))
    c = w.output("c", ckw.f32, ("M", "N")).sampler((4, 4), layout=layout)
    i, j = w.grid(c)
    acc = w.var(0, like=c)
    for k in w.range(0, w.dim("K"), 4):
        acc.mma(a.stage((i, k)), b.stage((k, j)))
    c.store((i, j), acc)
    return w.finish()


def staged_matmul_reference(a, b):
    return a @ b
