"""What the kernels of flash attention share. In each, a block of keys updates an online softmax."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import ckw_py as ckw

LOG2_E = math.log2(math.e)
# Stands for the largest score until there is one. Were it -inf, a row of hidden keys would give inf - inf.
LOWEST = {ckw.f32: -3.4028234663852886e38, ckw.f64: -1.7976931348623157e308}
# Scales weights of up to 2 to the top of f16's range. Very many small ones would add up, and must not round to 0.
F16_GAIN = 2.0**14


class Mask(NamedTuple):
    """bool_ says which keys count, and a float is added. It has extent 1 where `spans` is false."""

    dtype: ckw.DType
    spans: tuple[bool, ...]

    def spanned(self, items: tuple[Any, ...], otherwise: int) -> list[Any]:
        return [item if spans else otherwise for item, spans in zip(items, self.spans[-len(items) :], strict=True)]


@dataclass(frozen=True)
class Problem:
    dtype: ckw.DType
    causal: bool = False
    mask: Mask | None = None
    # What a query that sees no key gives: NaN, as a softmax would, or else zeros.
    fully_masked_is_nan: bool = False
    # Whether tensor cores take a second product, of what rounding the weights to 16 bits left out.
    exact_weights: bool = False
    # Whether there are so many keys that their sums need compensation.
    is_long: bool = False
    # For the kernels that are placed by hand: no head dimension is larger than this.
    head_dim: int = 0

    def raised(self, top: ckw.Var, highest: ckw.Tile, rate: Any) -> ckw.Tile:
        """What to subtract from the scores. Each rescaling rounds, so over many keys it waits for a weight of 2."""
        return ckw.where((highest - top) * rate > 1, highest, top) if self.is_long else highest

    def inverse(self, total: ckw.Tile | ckw.Var) -> ckw.Tile:
        return 1 / total if self.fully_masked_is_nan else ckw.where(total == 0, 0, 1 / total)


def masked(scores: ckw.Tile, mask: ckw.Tile) -> ckw.Tile:
    return ckw.where(mask, scores, -math.inf) if mask.dtype is ckw.bool_ else scores + mask.astype(scores.dtype)


class Arguments:
    """Query head h uses key head h // (H / G). The last query lines up with the last key."""

    def __init__(self, w: ckw.KernelWriter, problem: Problem, key_type: ckw.DType, split: bool = False) -> None:
        self.q = w.input("q", problem.dtype, ("B", "H", "Q", "D"))
        self.k = w.input("k", key_type, ("B", "G", "K", "D"))
        self.v = w.input("v", key_type, ("B", "G", "K", "E"))
        self.mask = None
        if problem.mask:
            self.mask = w.input("mask", problem.mask.dtype, problem.mask.spanned(("B", "H", "Q", "K"), 1))
        rows = "B", "H", *"S" * split, "Q"
        self.out = w.output("out", ckw.f32 if split else problem.dtype, (*rows, "E"))
        self.running = [w.output(name, ckw.f32, (*rows, 1)) for name in ("tops", "totals") if split]
        self.scale = w.scalar("scale", ckw.f64 if problem.dtype is ckw.f64 else ckw.f32)
        w.require((w.dim("D") <= problem.head_dim) & (w.dim("E") <= problem.head_dim))
        self.sharing = w.dim("H") // w.dim("G")
        self._w, self._problem = w, problem

    def keys_seen_by(self, query: Any) -> Any:
        count = self._w.dim("K")
        return ckw.minimum(query + 1 + count - self._w.dim("Q"), count) if self._problem.causal else count

    def load_mask(self, origin: tuple[Any, ...], tile: tuple[int, int], layout: ckw.Layout, **edges: Any) -> ckw.Tile:
        """For a tile of queries by keys."""
        mask = self._problem.mask
        assert mask and self.mask
        sampler = self.mask.sampler(mask.spanned(tile, 1), layout=layout, **edges)
        return sampler.load(mask.spanned(origin, 0))

    def hide_unseen(self, scores: ckw.Tile, i: Any, j: Any, positions: tuple[ckw.Tile, ...]) -> ckw.Tile:
        """`positions` are those of the queries and the keys, counted from i and j."""
        queries, keys = positions
        far = sum(scores.shape)
        seen = keys < ckw.minimum(self._w.dim("K") - j, far).astype(ckw.i32)
        if self._problem.causal:
            lead = i - j + self._w.dim("K") - self._w.dim("Q")
            seen = seen & (keys <= queries + ckw.clip(lead, -far, far).astype(ckw.i32))
        return ckw.where(seen, scores, -math.inf)
