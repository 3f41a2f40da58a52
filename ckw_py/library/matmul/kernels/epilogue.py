"""What every matmul kernel shares: batch axes that broadcast, and the epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import ckw_py as ckw
from ckw_py.library.elementwise.kernels.maps import Fusion


class Extra(NamedTuple):
    """A tensor that the epilogue reads. It has the result's axes, with extent 1 where `spans` is false."""

    dtype: ckw.DType
    spans: tuple[bool, ...]


@dataclass(frozen=True)
class Result:
    """c = epilogue(accumulator + bias, *operands). The bias, if there is one, is the first of `extras`."""

    dtype: ckw.DType
    batch_rank: int = 0
    has_bias: bool = False
    extras: tuple[Extra, ...] = ()
    epilogue: Fusion | None = None
    # A product of bools is summed as integers, and is true where the sum is not 0.
    counts_truths: bool = False

    @property
    def batch_dims(self) -> list[str]:
        return [f"B{axis}" for axis in range(self.batch_rank)]

    def apply(self, sums: ckw.Tile, tiles: Sequence[ckw.Tile]) -> ckw.Tile:
        if self.counts_truths:
            sums = sums != 0
        if self.has_bias:
            sums, tiles = sums + tiles[0], tiles[1:]
        return sums if self.epilogue is None else self.epilogue.function(sums, *tiles)


class Output:
    """Declares the extras, as extra0, extra1 and so on, and the result c."""

    def __init__(
        self,
        w: ckw.KernelWriter | ckw.BlockWriter,
        result: Result,
        tile: tuple[Any, Any],
        layout: ckw.Layout | None = None,
        box: tuple[int, ...] | None = None,
        even: bool = False,
    ):
        """With `box`, an extra must span all of the box's axes or none. `even` says that N makes whole tiles."""
        if even:
            w.require(w.dim("N") % tile[1] == 0)
        rules: dict[str, Any] = {"x": ckw.Edge.UNCHECKED if even else None} | ({"layout": layout} if layout else {})
        boxed: dict[str, Any] = rules | ({"box": box} if box else {})
        self._result, self._extras = result, []
        self._numbers = result.epilogue.numbers.declare(w) if result.epilogue else []
        dims = [*result.batch_dims, "M", "N"]
        for number, (dtype, spans) in enumerate(result.extras):
            tensor = w.input(f"extra{number}", dtype, _where(spans, dims, 1))
            sampler = tensor.sampler(_where(spans[-2:], tile, 1), **(boxed if spans[-2] else rules))
            self._extras.append((sampler, spans))
        self.sampler: Any = w.output("c", result.dtype, dims).sampler(tile, **boxed)

    def load_rows(self, origin: Sequence[Any]) -> dict[int, ckw.Tile]:
        """The first extra, if it is one row, as a bias is. Loaded before the product, it has arrived by the end."""
        return {n: s.load(_where(spans, origin, 0)) for n, (s, spans) in enumerate(self._extras[:1]) if not spans[-2]}

    def store(self, origin: Sequence[Any], sums: ckw.Tile, loaded: dict[int, ckw.Tile] | None = None) -> ckw.Tile:
        """Returns what it stored."""
        tiles = [
            loaded[number] if loaded and number in loaded else sampler.load(_where(spans, origin, 0))
            for number, (sampler, spans) in enumerate(self._extras)
        ]
        finished = self._result.apply(sums, [*tiles, *self._numbers]).astype(self._result.dtype)
        self.sampler.store(origin, finished)
        return finished


class Factor(NamedTuple):
    """An operand of the product. It has only the batch axes that it `spans`, and may be stored transposed."""

    spans: tuple[bool, ...] = ()
    transposed: bool = False

    def pick(self, batch: Sequence[Any], row: Any, column: Any) -> list[Any]:
        """Extents or coordinates in the order of the stored tensor."""
        return [*compress(batch, self.spans), *((column, row) if self.transposed else (row, column))]


def _where(flags: Sequence[bool], items: Sequence[Any], otherwise: int) -> list[Any]:
    return [item if flag else otherwise for flag, item in zip(flags, items, strict=True)]
