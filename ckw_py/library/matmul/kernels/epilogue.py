"""What every matmul kernel shares: batch axes that broadcast, and the epilogue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import ckw_py as ckw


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
    epilogue: Callable[..., ckw.Tile] | None = field(default=None, compare=False)
    # Stands for the epilogue where results are compared: its traced steps, as text.
    recording: str = ""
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
        return sums if self.epilogue is None else self.epilogue(sums, *tiles)


class Output:
    """Declares the extras, as extra0, extra1 and so on, and the result c."""

    def __init__(
        self,
        w: ckw.KernelWriter,
        result: Result,
        tile: tuple[int, int],
        layout: ckw.Layout | None = None,
        box: tuple[int, ...] | None = None,
        even: bool = False,
    ):
        """With `box`, an extra must span all of the box's axes or none. `even` says that N makes whole tiles."""
        if even:
            w.require(w.dim("N") % tile[1] == 0)
        rules: dict[str, Any] = {"layout": layout, "x": ckw.Edge.UNCHECKED if even else None}
        self._result, self._extras = result, []
        dims = [*result.batch_dims, "M", "N"]
        for number, (dtype, spans) in enumerate(result.extras):
            tensor = w.input(f"extra{number}", dtype, _where(spans, dims, 1))
            sampler = tensor.sampler(_where(spans[-2:], tile, 1), box=box if spans[-2] else None, **rules)
            self._extras.append((sampler, spans))
        self.sampler = w.output("c", result.dtype, dims).sampler(tile, box=box, **rules)

    def load_rows(self, origin: Sequence[Any]) -> dict[int, ckw.Tile]:
        """The first extra, if it is one row, as a bias is. Loaded before the product, it has arrived by the end."""
        return {n: s.load(_where(spans, origin, 0)) for n, (s, spans) in enumerate(self._extras[:1]) if not spans[-2]}

    def store(self, origin: Sequence[Any], sums: ckw.Tile, loaded: dict[int, ckw.Tile] | None = None) -> None:
        tiles = [
            loaded[number] if loaded and number in loaded else sampler.load(_where(spans, origin, 0))
            for number, (sampler, spans) in enumerate(self._extras)
        ]
        self.sampler.store(origin, self._result.apply(sums, tiles).astype(self._result.dtype))


class Factor(NamedTuple):
    """An operand of the product. It has only the batch axes that it `spans`, and may be stored transposed."""

    spans: tuple[bool, ...] = ()
    transposed: bool = False

    def pick(self, batch: Sequence[Any], row: Any, column: Any) -> list[Any]:
        """Extents or coordinates in the order of the stored tensor."""
        return [*compress(batch, self.spans), *((column, row) if self.transposed else (row, column))]


def _where(flags: Sequence[bool], items: Sequence[Any], otherwise: int) -> list[Any]:
    return [item if flag else otherwise for flag, item in zip(flags, items, strict=True)]
