"""Flash attention. Each block of keys updates an online softmax, so no matrix of scores is ever stored."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import ckw_py as ckw
from ckw_py.library.matmul.kernels.matmul_gpu import count_roundings
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN, Summation, add_with_remainder

_LOG2_E = math.log2(math.e)
# Stands for the largest score until there is one. Were it -inf, a row of hidden keys would give inf - inf.
_LOWEST = {ckw.f32: -3.4028234663852886e38, ckw.f64: -1.7976931348623157e308}
# Scales weights of up to 2 to the top of f16's range. Very many small ones would add up, and must not round to 0.
_F16_GAIN = 2.0**14


class Mask(NamedTuple):
    """bool_ says which keys count, and a float is added. It has extent 1 where `spans` is false."""

    dtype: ckw.DType
    spans: tuple[bool, ...]


@dataclass(frozen=True)
class Problem:
    dtype: ckw.DType
    # No head dimension is larger than this.
    head_dim: int
    causal: bool
    mask: Mask | None
    # What a query that sees no key gives: NaN, as a softmax would, or else zeros.
    fully_masked_is_nan: bool = False
    # Whether tensor cores take a second product, of what rounding the weights to 16 bits left out.
    exact_weights: bool = False
    # Whether there are so many keys that their sums need compensation.
    is_long: bool = False

    def raised(self, top: ckw.Var, highest: ckw.Tile, rate: Any) -> ckw.Tile:
        """What to subtract from the scores. Each rescaling rounds, so over many keys it waits for a weight of 2."""
        return ckw.where((highest - top) * rate > 1, highest, top) if self.is_long else highest

    def inverse(self, total: ckw.Var) -> ckw.Tile:
        return 1 / total if self.fully_masked_is_nan else ckw.where(total == 0, 0, 1 / total)


class _Arguments:
    """Query head h uses key head h // (H / G). The last query lines up with the last key."""

    def __init__(self, w: ckw.KernelWriter, problem: Problem, key_type: ckw.DType) -> None:
        self.q = w.input("q", problem.dtype, ("B", "H", "Q", "D"))
        self.k = w.input("k", key_type, ("B", "G", "K", "D"))
        self.v = w.input("v", key_type, ("B", "G", "K", "E"))
        self.mask = None
        if problem.mask:
            self.mask = w.input("mask", problem.mask.dtype, self._spanned(problem.mask, ("B", "H", "Q", "K"), 1))
        self.out = w.output("out", problem.dtype, ("B", "H", "Q", "E"))
        self.scale = w.scalar("scale", ckw.f64 if problem.dtype is ckw.f64 else ckw.f32)
        w.require((w.dim("D") <= problem.head_dim) & (w.dim("E") <= problem.head_dim))
        self.sharing = w.dim("H") // w.dim("G")
        self._w, self._problem = w, problem

    def keys_seen_by(self, query: Any) -> Any:
        count = self._w.dim("K")
        return ckw.minimum(query + 1 + count - self._w.dim("Q"), count) if self._problem.causal else count

    def load_mask(self, origin: tuple[Any, ...], tile: tuple[int, int], layout: ckw.Layout) -> ckw.Tile:
        """For a tile of queries by keys."""
        mask = self._problem.mask
        assert mask and self.mask
        sampler = self.mask.sampler(self._spanned(mask, tile, 1), layout=layout)
        return sampler.load(self._spanned(mask, origin, 0))

    def hide_unseen(self, scores: ckw.Tile, i: Any, j: Any, positions: tuple[ckw.Tile, ...]) -> ckw.Tile:
        """`positions` are those of the queries and the keys, counted from i and j."""
        queries, keys = positions
        far = sum(scores.shape)
        seen = keys < ckw.minimum(self._w.dim("K") - j, far).astype(ckw.i32)
        if self._problem.causal:
            lead = i - j + self._w.dim("K") - self._w.dim("Q")
            seen = seen & (keys <= queries + ckw.clip(lead, -far, far).astype(ckw.i32))
        return ckw.where(seen, scores, -math.inf)

    @staticmethod
    def _spanned(mask: Mask, items: tuple[Any, ...], otherwise: int) -> list[Any]:
        return [item if spans else otherwise for item, spans in zip(items, mask.spans[-len(items) :], strict=True)]


def _exp(x: ckw.Tile) -> ckw.Tile:
    return ckw.exp(x) if x.dtype is ckw.f64 else ckw.fast_exp2(x * _LOG2_E)


def _masked(scores: ckw.Tile, mask: ckw.Tile) -> ckw.Tile:
    return ckw.where(mask, scores, -math.inf) if mask.dtype is ckw.bool_ else scores + mask.astype(scores.dtype)


def staged(target: ckw.Target, problem: Problem, tq: int, tk: int, stages: int, prescale: bool) -> ckw.Kernel:
    """For GPUs, on tensor cores if it can. Without `prescale` the scale joins the exponent, and must be positive."""
    w = ckw.KernelWriter("attention", target)
    given, head_dim = _Arguments(w, problem, problem.dtype), problem.head_dim
    if problem.dtype is ckw.f32:
        # Each lane reads local memory four neighbours at a time. Rows of 32 lie there without bank conflicts.
        scores_layout, span = ckw.Layout.lanes(16, 8), 32
        out_layout = scores_layout * ckw.Layout.registers(1, 4)
    else:
        scores_layout, out_layout, span = w.mma_layout((tq, tk)), w.mma_layout((tq, head_dim)), head_dim
    bulk = problem.dtype is not ckw.f32  # Multiply-adds need the registers that TMA's warp would take.
    out = given.out.sampler((tq, head_dim), layout=out_layout)
    b, h, place, _ = w.grid(out)
    # Late queries see the most keys, so they start first.
    i = ckw.maximum((w.dim("Q") - 1) // tq * tq - place, 0) if problem.causal else place
    g, rate = h // given.sharing, _LOG2_E if prescale else given.scale * _LOG2_E

    queries = {d: given.q.sampler((tq, span)).stage((b, h, i, d), depth=1, bulk=bulk) for d in range(0, head_dim, span)}
    acc = w.var(0, like=out)
    top, total = (w.var(first, shape=(tq, 1), layout=out.layout) for first in (_LOWEST[ckw.f32], 0.0))
    summation = Summation(w, [acc, total], problem.is_long, count_roundings(target, problem.dtype, tk))
    for j in summation.range(0, given.keys_seen_by(i + tq - 1), tk):
        keys = {d: given.k.sampler((tk, span)).stage((b, g, j, d), depth=stages, bulk=bulk) for d in queries}
        scores = w.var(0.0, shape=(tq, tk), layout=scores_layout)
        for d in queries:
            scores.mma(queries[d], keys[d].T)
        if prescale:
            scores *= given.scale
        if problem.mask:
            scores[...] = _masked(scores[...], given.load_mask((b, h, i, j), (tq, tk), scores.layout))
        with w.when(j + tk > given.keys_seen_by(i)):
            scores[...] = given.hide_unseen(scores[...], i, j, w.indices(scores))
        new_top = problem.raised(top, ckw.maximum(top, scores.max(axis=1, keepdims=True)), rate)
        weights, fade = (ckw.fast_exp2((each - new_top) * rate) for each in (scores, top))
        if problem.is_long and problem.dtype is ckw.f16:
            weights = weights * _F16_GAIN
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


def portable(target: ckw.Target, problem: Problem, layout: ckw.Layout, tk: int) -> ckw.Kernel:
    """Everything is transposed, so that queries lie along the vectors and lanes of `layout`.

    Keys and values then need only scalar loads, the softmax needs no step across a vector, and each lane
    keeps to its own columns of local memory, so there is no barrier.
    """
    w = ckw.KernelWriter("attention", target)
    real = ckw.f64 if problem.dtype is ckw.f64 else ckw.f32
    given, (rows, tq) = _Arguments(w, problem, real), layout.shape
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
    b, h, i, _ = w.grid(out, axes=(0, 1, 2), group=layout.lane_count)
    g = h // given.sharing

    for d in w.range(head_dim):
        query_row.store((d, 0), q.load((b, h, i, d)).T * given.scale)
        sums_row.store((d, 0), 0)
        if remainders_row:
            remainders_row.store((d, 0), 0)
    top, total = w.var(_LOWEST[real], like=block_row), w.var(0, like=block_row)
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
                scores[...] = _masked(scores[...], given.load_mask((b, h, i, j + n), (tq, rows), layout.T).T)
            with w.when(j + n + rows > given.keys_seen_by(i)):
                scores[...] = given.hide_unseen(scores[...], i, j + n, w.indices(scores)[::-1])
            new_top[...] = ckw.maximum(new_top, scores.max(axis=0, keepdims=True))
            block.store((n, 0), scores)
        if problem.is_long:
            new_top[...] = problem.raised(top, new_top[...], _LOG2_E)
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
