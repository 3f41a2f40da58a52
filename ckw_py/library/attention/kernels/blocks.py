"""Flash attention as a block kernel, which fits any device and any head dimension."""

import math

import ckw_py as ckw
from ckw_py.library.attention.kernels.problem import F16_GAIN, LOG2_E, LOWEST, Problem, masked
from ckw_py.library.reduction.kernels.summation import Summation

_USUAL_KEYS = 64


def attention(problem: Problem, weight_type: ckw.DType, split: bool = False) -> ckw.Kernel:
    """Query head h uses key head h // (H / G). The last query lines up with the last key.

    With `split` it is flash decoding: each block takes `length` keys, and leaves its running values for `join_parts`.
    """
    w, dtype = ckw.BlockWriter("attention"), problem.dtype
    m, n = w.block_sizes("m", "n")
    real = ckw.f64 if dtype is ckw.f64 else ckw.f32
    q = w.input("q", dtype, ("B", "H", "Q", "D")).sampler((m, "D"))
    k = w.input("k", dtype, ("B", "G", "K", "D")).sampler((n, "D"))
    v = w.input("v", dtype, ("B", "G", "K", "E")).sampler((n, "E"))
    if problem.mask:
        spanned = problem.mask.spanned
        mask = w.input("mask", problem.mask.dtype, spanned(("B", "H", "Q", "K"), 1)).sampler(spanned((m, n), 1))
    rows = "B", "H", *"S" * split, "Q"
    out, scale = w.output("out", real if split else dtype, (*rows, "E")).sampler((m, "E")), w.scalar("scale", real)
    running = [w.output(name, real, (*rows, 1)).sampler((m, 1)) for name in ("tops", "totals") if split]
    b, h, *part, place, _ = w.grid(out)
    # Late queries see the most keys, so they start first.
    i = (w.dim("Q") - 1) // m * m - place if problem.causal else place
    g, keys, lead = h // (w.dim("H") // w.dim("G")), w.dim("K"), i + w.dim("K") - w.dim("Q")
    first = 0
    if split:
        first = part[0] * (length := w.scalar("length", ckw.i64))
        keys = ckw.minimum(first + length, keys)

    queries, acc = q.load((b, h, i, 0)), w.var(0, like=out)
    top, total = (w.var(start, shape=(m, 1), dtype=real) for start in (LOWEST[real], 0))
    summation = Summation(w, [acc, total], problem.is_long, _USUAL_KEYS)
    for j in summation.range(first, ckw.minimum(lead + m, keys) if problem.causal else keys, n):
        scores = queries @ k.load((b, g, j, 0)).T * scale
        if problem.mask:
            scores = masked(scores, mask.load(spanned((b, h, i, j), 0)))
        down, across = w.indices(scores)
        seen = (j + across < keys) & (j + across <= lead + down) if problem.causal else j + across < keys
        scores = ckw.where(seen, scores, -math.inf)
        new_top = problem.raised(top, ckw.maximum(top, scores.max(axis=1, keepdims=True)), LOG2_E)
        weights, fade = ckw.exp(scores - new_top), ckw.exp(top - new_top)
        if problem.is_long and weight_type is ckw.f16:
            weights = weights * F16_GAIN
        top[...], total[...] = new_top, total * fade + weights.sum(axis=1, keepdims=True)
        summation.scale_totals(fade)
        values, rounded = v.load((b, g, j, 0)), weights.astype(weight_type)
        acc[...] = acc * fade + rounded @ values
        if problem.exact_weights:
            acc.mma((weights - rounded).astype(dtype), values)
    summation.finish()
    out.store((b, h, *part, i, 0), acc if split else acc * problem.inverse(total))
    for sampler, value in zip(running, (top, total), strict=False):
        sampler.store((b, h, *part, i, 0), value)
    return w.finish()


def join_parts(problem: Problem) -> ckw.Kernel:
    w, real = ckw.BlockWriter("join_parts"), ckw.f64 if problem.dtype is ckw.f64 else ckw.f32
    n = w.block_sizes("n")
    parts = w.input("parts", real, ("B", "H", "Q", "S", "E")).sampler(("S", n))
    tops, totals = (w.input(name, real, ("B", "H", "Q", "S", 1)).sampler(("S", 1)) for name in ("tops", "totals"))
    out = w.output("out", problem.dtype, ("B", "H", "Q", "E")).sampler(n)
    *row, j = at = w.grid(out)
    top = tops.load((*row, 0, 0))
    weights = ckw.exp(top - top.max())
    total = (totals.load((*row, 0, 0)) * weights).sum()
    out.store(at, (parts.load((*row, 0, j)) * weights).sum(axis=0) * problem.inverse(total))
    return w.finish()
