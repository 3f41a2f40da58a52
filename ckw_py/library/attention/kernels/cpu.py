"""Flash attention for CPUs."""

import ckw_py as ckw
from ckw_py.library.attention.kernels.problem import LOG2_E, LOWEST, Arguments, Problem, masked
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN, Summation, add_with_remainder


def _exp(x: ckw.Tile) -> ckw.Tile:
    return ckw.exp(x) if x.dtype is ckw.f64 else ckw.fast_exp2(x * LOG2_E)


def attention(target: ckw.Target, problem: Problem, layout: ckw.Layout, tk: int) -> ckw.Kernel:
    """Everything is transposed, so that queries lie along the vectors of `layout`.

    Keys and values then need only scalar loads, and the softmax needs no step across a vector.
    """
    w = ckw.KernelWriter("attention", target)
    real = ckw.f64 if problem.dtype is ckw.f64 else ckw.f32
    given, (rows, tq) = Arguments(w, problem, real), layout.shape
    head_dim, clamp = -(-problem.head_dim // rows) * rows, ckw.Edge.CLAMP

    def shared(name: str, height: int) -> tuple[ckw.TensorSampler, ckw.TensorSampler]:
        tensor = w.local(name, real, (height, tq))
        return tuple(tensor.sampler((n, tq), layout=layout, edges=ckw.Edge.UNCHECKED) for n in (rows, 1))  # type: ignore[return-value]

    (_, query_row), (sums, sums_row), (block, block_row) = (
        shared("queries", head_dim),
        shared("sums", head_dim),
        shared("block", tk),
    )
    remainders, remainders_row = shared("remainders", head_dim) if problem.is_long else (None, None)
    keys, values = given.k.sampler((rows, 1), y=clamp), given.v.sampler((1, rows))
    q, out = (tensor.sampler((tq, 1), layout=layout.T) for tensor in (given.q, given.out))
    b, h, i, _ = w.grid(out, axes=(0, 1, 2), group=1)
    g = h // given.sharing

    for d in w.range(head_dim):
        query_row.store((d, 0), q.load((b, h, i, d)).T * given.scale)
        sums_row.store((d, 0), 0)
        if remainders_row:
            remainders_row.store((d, 0), 0)
    top, total = w.var(LOWEST[real], like=block_row), w.var(0, like=block_row)
    over_keys = Summation(w, [total], problem.is_long, tk)
    for j in over_keys.range(0, given.keys_seen_by(i + tq - 1), tk):
        count = ckw.minimum(given.keys_seen_by(i + tq - 1) - j, tk)
        new_top = w.var(top)
        for n in w.range(0, count, rows):
            scores = w.var(0, like=block)
            over_depth = Summation(w, [scores], problem.head_dim > LONGEST_PLAIN)
            for d in over_depth.range(0, w.dim("D"), unroll=1):
                scores.mma(keys.load((b, g, j + n, d)), query_row.load((d, 0)))
            over_depth.finish()
            if problem.mask:
                scores[...] = masked(scores[...], given.load_mask((b, h, i, j + n), (tq, rows), layout.T).T)
            with w.when(j + n + rows > given.keys_seen_by(i)):
                scores[...] = given.hide_unseen(scores[...], i, j + n, w.indices(scores)[::-1])
            new_top[...] = ckw.maximum(new_top, scores.max(axis=0, keepdims=True))
            block.store((n, 0), scores)
        if problem.is_long:
            new_top[...] = problem.raised(top, new_top[...], LOG2_E)
        fade, block_total = _exp(top - new_top), w.var(0, like=block_row)
        for n in w.range(count):
            weights = _exp(block_row.load((n, 0)) - new_top)
            block_total += weights
            block_row.store((n, 0), weights)
        top[...], total[...] = new_top, total * fade + block_total
        over_keys.scale_totals(fade)
        for e in w.range(0, w.dim("E"), rows):
            acc = w.var(0, like=sums)
            for n in w.range(count, unroll=1):
                acc.mma(values.load((b, g, j + n, e)).T, block_row.load((n, 0)))
            if remainders:
                grown, remainder = add_with_remainder(sums.load((e, 0)) * fade, remainders.load((e, 0)) * fade + acc)
                sums.store((e, 0), grown)
                remainders.store((e, 0), remainder)
            else:
                sums.store((e, 0), sums.load((e, 0)) * fade + acc)
    over_keys.finish()
    share = problem.inverse(total)
    for e in w.range(w.dim("E")):
        out.store((b, h, i, e), (sums_row.load((e, 0)) * share).T)
    return w.finish()
