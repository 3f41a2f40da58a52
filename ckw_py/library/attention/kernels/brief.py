"""Attention for a few queries over a short cache, where the wait for memory is all that it costs."""

import math
from functools import reduce

import ckw_py as ckw
from ckw_py.library.attention.kernels.problem import LOG2_E, LOWEST, Arguments, Problem, masked

LANES, RUN = 256, 8


def keys_in_step(problem: Problem) -> int:
    """As many as fill 32 registers with keys and values."""
    return LANES * RUN // problem.head_dim * (8 // problem.dtype.itemsize)


def attention(target: ckw.Target, problem: Problem, depths: tuple[int, ...], split: bool) -> ckw.Kernel:
    """A group takes one query. Each row of its lanes has an online softmax of its own keys, and they meet at the end.

    Any `depths` are the head dimensions of keys and values, which spares their guards.
    With `split`, a group takes `length` keys, and leaves its running values for `join_parts`.
    """
    w, head_dim = ckw.KernelWriter("attention", target), problem.head_dim
    given, rows, step = Arguments(w, problem, problem.dtype, split), LANES * RUN // head_dim, keys_in_step(problem)
    for name, depth in zip("DE", depths, strict=False):
        w.require((w.dim(name) >= depth) & (w.dim(name) <= depth))
    layout = ckw.Layout.lanes(rows, head_dim // RUN) * ckw.Layout.registers(1, RUN)
    inside = ckw.Edge.UNCHECKED
    keys, values = (each.sampler((rows, head_dim), layout=layout, y=inside, z=inside) for each in (given.k, given.v))
    q, out = (each.sampler((1, head_dim), layout=layout) for each in (given.q, given.out))
    b, h, *part, i, _ = w.grid(out, axes=range(3 + split))
    g, first, last = h // given.sharing, 0, w.dim("K")
    if split:
        first = part[0] * (length := w.scalar("length", ckw.i64))
        last = ckw.minimum(first + length, last)

    query, acc = q.load((b, h, i, 0)), w.var(0, like=keys)
    top, total = (w.var(start, shape=(rows, 1), layout=layout) for start in (LOWEST[ckw.f32], 0.0))
    for j in w.range(first, last, step, unroll=1):
        starts = [j + n for n in range(0, step, rows)]
        # Lanes past the end take the last key again. With no branch between them, all loads are in flight at once.
        places = [ckw.minimum(ckw.maximum(n + w.indices(keys)[0], 0), ckw.maximum(last - 1, 0)) for n in starts]
        key_tiles, value_tiles = ([each.load((b, g, 0, 0), rows=n) for n in places] for each in (keys, values))
        masks = [given.load_mask((b, h, i, n), (1, rows), layout.T, x=ckw.Edge.CLAMP).T for n in starts if problem.mask]
        scores = [(each * query).sum(axis=1, keepdims=True) * given.scale for each in key_tiles]
        scores, seen = [*map(masked, scores, masks)] or scores, [n + w.indices(keys)[0] < last for n in starts]
        scores = [ckw.where(is_seen, each, -math.inf) for is_seen, each in zip(seen, scores, strict=True)]
        new_top = reduce(ckw.maximum, scores, top[...])
        fade, *weights = (ckw.fast_exp2((each - new_top) * LOG2_E) for each in (top, *scores))
        top[...], total[...] = new_top, sum(weights, total * fade)
        acc *= fade
        for is_seen, weight, tile in zip(seen, weights, value_tiles, strict=True):
            acc[...] = ckw.where(is_seen, ckw.multiply_add(weight, tile, acc), acc)
    highest = top.max(axis=0, keepdims=True)
    share = ckw.fast_exp2((top - highest) * LOG2_E)
    sums, whole = ((each * share).sum(axis=0, keepdims=True) for each in (acc, total))
    out.store((b, h, *part, i, 0), sums if split else sums * problem.inverse(whole))
    for tensor, value in zip(given.running, (highest, whole), strict=False):
        tensor.sampler((1, 1), layout=value.layout).store((b, h, *part, i, 0), value)
    return w.finish()
