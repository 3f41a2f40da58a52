"""Flash attention for NVIDIA's GPUs, with its blocks staged by hand."""

import ckw_py as ckw
from ckw_py.library.attention.kernels.problem import F16_GAIN, LOG2_E, LOWEST, Arguments, Problem, masked
from ckw_py.library.matmul.kernels.matmul_gpu import count_roundings
from ckw_py.library.reduction.kernels.summation import Summation


def staged(
    target: ckw.Target,
    problem: Problem,
    tq: int,
    tk: int,
    stages: int,
    prescale: bool,
    query_stages: int = 1,
    persistent: bool = False,
) -> ckw.Kernel:
    """On tensor cores if it can. Without `prescale` the scale joins the exponent, and must be positive.

    With no `query_stages` the queries stay in registers. A `persistent` kernel takes the number of its `groups`.
    """
    w = ckw.KernelWriter("attention", target)
    given, head_dim = Arguments(w, problem, problem.dtype), problem.head_dim
    if problem.dtype is ckw.f32:
        # Each lane reads local memory four neighbours at a time. Rows of 32 lie there without bank conflicts.
        scores_layout, span = ckw.Layout.lanes(16, 8), 32
        out_layout = scores_layout * ckw.Layout.registers(1, 4)
    else:
        scores_layout, out_layout, span = w.mma_layout((tq, tk)), w.mma_layout((tq, head_dim)), head_dim
    bulk = problem.dtype is not ckw.f32  # Multiply-adds need the registers that TMA's warp would take.
    out = given.out.sampler((tq, head_dim), layout=out_layout)
    for b, h, place, _ in w.tiles(out, groups=w.scalar("groups", ckw.i32)) if persistent else [w.grid(out)]:
        # Late queries see the most keys, so they start first.
        i = ckw.maximum((w.dim("Q") - 1) // tq * tq - place, 0) if problem.causal else place
        g, rate = h // given.sharing, LOG2_E if prescale else given.scale * LOG2_E
        queries: dict[int, ckw.Tile | ckw.StagedTile] = {
            d: given.q.sampler((tq, span)).stage((b, h, i, d), depth=query_stages, bulk=bulk)
            if query_stages
            else given.q.sampler((tq, span), layout=out_layout).load((b, h, i, d))
            for d in range(0, head_dim, span)
        }
        acc = w.var(0, like=out)
        top, total = (w.var(first, shape=(tq, 1), layout=out.layout) for first in (LOWEST[ckw.f32], 0.0))
        summation = Summation(w, [acc, total], problem.is_long, count_roundings(target, problem.dtype, tk))
        for j in summation.range(0, given.keys_seen_by(i + tq - 1), tk):
            keys = {d: given.k.sampler((tk, span)).stage((b, g, j, d), depth=stages, bulk=bulk) for d in queries}
            scores = w.var(0.0, shape=(tq, tk), layout=scores_layout)
            for d in queries:
                scores.mma(queries[d], keys[d].T)
            if prescale:
                scores *= given.scale
            if problem.mask:
                scores[...] = masked(scores[...], given.load_mask((b, h, i, j), (tq, tk), scores.layout))
            with w.when(j + tk > given.keys_seen_by(i)):
                scores[...] = given.hide_unseen(scores[...], i, j, w.indices(scores))
            new_top = problem.raised(top, ckw.maximum(top, scores.max(axis=1, keepdims=True)), rate)
            weights, fade = (ckw.fast_exp2((each - new_top) * rate) for each in (scores, top))
            if problem.is_long and problem.dtype is ckw.f16:
                weights = weights * F16_GAIN
            top[...] = new_top
            total[...] = ckw.multiply_add(total, fade, weights.sum(axis=1, keepdims=True))
            acc *= fade
            summation.scale_totals(fade)
            rounded = weights.astype(problem.dtype)
            values = given.v.sampler((tk, head_dim)).stage((b, g, j, 0), depth=stages, bulk=bulk)
            acc.mma(rounded, values)
            if problem.exact_weights:
                acc.mma((weights - rounded).astype(problem.dtype), values)
        summation.finish()
        out.store((b, h, i, 0), acc * problem.inverse(total))
    return w.finish()
