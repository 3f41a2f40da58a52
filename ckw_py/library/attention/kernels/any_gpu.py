"""Flash attention as a block kernel, which fits any GPU and any head dimension."""

import math

import ckw_py as ckw
from ckw_py.library.attention.kernels.problem import F16_GAIN, LOG2_E, LOWEST, Problem, masked
from ckw_py.library.reduction.kernels.summation import Summation

_USUAL_KEYS = 64


def attention(problem: Problem, weight_type: ckw.DType) -> ckw.Kernel:
    """Query head h uses key head h // (H / G). The last query lines up with the last key."""
    w, dtype = ckw.BlockWriter("attention"), problem.dtype
    m, n = w.block_sizes("m", "n")
    real = ckw.f64 if dtype is ckw.f64 else ckw.f32
    q = w.input("q", dtype, ("B", "H", "Q", "D")).sampler((m, "D"))
    k = w.input("k", dtype, ("B", "G", "K", "D")).sampler((n, "D"))
    v = w.input("v", dtype, ("B", "G", "K", "E")).sampler((n, "E"))
    if problem.mask:
        spanned = problem.mask.spanned
        mask = w.input("mask", problem.mask.dtype, spanned(("B", "H", "Q", "K"), 1)).sampler(spanned((m, n), 1))
    out, scale = w.output("out", dtype, ("B", "H", "Q", "E")).sampler((m, "E")), w.scalar("scale", real)
    b, h, place, _ = w.grid(out)
    # Late queries see the most keys, so they start first.
    i = (w.dim("Q") - 1) // m * m - place if problem.causal else place
    g, keys, lead = h // (w.dim("H") // w.dim("G")), w.dim("K"), i + w.dim("K") - w.dim("Q")

    queries, acc = q.load((b, h, i, 0)), w.var(0, like=out)
    top, total = (w.var(first, shape=(m, 1), dtype=real) for first in (LOWEST[real], 0))
    summation = Summation(w, [acc, total], problem.is_long, _USUAL_KEYS)
    for j in summation.range(0, ckw.minimum(lead + m, keys) if problem.causal else keys, n):
        scores = queries @ k.load((b, g, j, 0)).T * scale
        if problem.mask:
            scores = masked(scores, mask.load(spanned((b, h, i, j), 0)))
        rows, columns = w.indices(scores)
        seen = (j + columns < keys) & (j + columns <= lead + rows) if problem.causal else j + columns < keys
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
    out.store((b, h, i, 0), acc * problem.inverse(total))
    return w.finish()
