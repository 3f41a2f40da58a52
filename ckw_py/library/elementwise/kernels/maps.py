"""One kernel for every elementwise chain, and so also for copies, casts and transposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import pos
from typing import Any, NamedTuple

import ckw_py as ckw


class Source(NamedTuple):
    """An input with the result's axes. It has extent 1 on whichever of the last two it does not span."""

    dtype: ckw.DType
    spans_rows: bool = True
    spans_columns: bool = True
    # Set if it is passed with the last two axes swapped: the layout in which to read it so.
    transposed: ckw.Layout | None = None

    def pick(self, place: Sequence[Any], otherwise: int) -> list[Any]:
        """Of the result's extents or coordinates, this tensor's."""
        *outer, row, column = place
        last = [row if self.spans_rows else otherwise, column if self.spans_columns else otherwise]
        return [*outer, *(last[::-1] if self.transposed else last)]

    def load(self, tensor: ckw.Tensor, layout: ckw.Layout, origin: Sequence[Any]) -> ckw.Tile:
        """What goes with the result's tile of that layout and origin."""
        return tensor.sampler(self.pick(layout.shape, 1), layout=self.transposed or layout).load(self.pick(origin, 0))


@dataclass(frozen=True)
class Fusion:
    """An elementwise function of tiles, whose result is converted to `dtype`. By default it only converts."""

    dtype: ckw.DType
    function: Callable[..., ckw.Tile] = field(default=pos, compare=False, repr=False)
    # Stands for the function in comparisons: equal steps give equal text, whichever function took them.
    recording: str = ""

    def __call__(self, *tiles: ckw.Tile) -> ckw.Tile:
        return self.function(*tiles).astype(self.dtype)


def elementwise(
    target: ckw.Target, fusion: Fusion, sources: Sequence[Source], rank: int, layout: ckw.Layout, steps: int
) -> ckw.Kernel:
    """out = fusion(x0, x1, ...), on two or more axes. A work-item or group takes `steps` tiles along a row."""
    w = ckw.KernelWriter("elementwise", target)
    dims = [f"D{axis}" for axis in range(rank)]
    tensors = [w.input(f"x{number}", each.dtype, each.pick(dims, 1)) for number, each in enumerate(sources)]
    out = w.output("out", fusion.dtype, dims)
    rows, columns = layout.shape
    *outer, i, first = w.grid(out.sampler((rows, steps * columns), layout=layout))

    def step(j: Any) -> None:
        origin = (*outer, i, j)
        tiles = [source.load(tensor, layout, origin) for tensor, source in zip(tensors, sources, strict=True)]
        tiles = [_turned(w, x, layout) if source.transposed else x for x, source in zip(tiles, sources, strict=True)]
        out.sampler(layout.shape, layout=layout).store(origin, fusion(*tiles))

    if steps == 1:
        step(first)
    else:
        for j in w.range(first, ckw.minimum(first + steps * columns, w.dim(dims[-1])), columns):
            step(j)
    return w.finish()


def _turned(w: ckw.KernelWriter, tile: ckw.Tile, layout: ckw.Layout) -> ckw.Tile:
    """The transpose of `tile`, in `layout`."""
    if layout == tile.layout.T:
        return tile.T
    rows, columns = tile.shape
    bits = tile.view(ckw.u16) if tile.dtype in (ckw.f16, ckw.bf16) else tile
    # The odd row length spreads a column over the banks.
    block = w.local("block", bits.dtype, ckw.ConstantMatrixDescriptor(rows, columns, row_stride=columns + 1))
    block.sampler(tile.shape, layout=tile.layout).store((0, 0), bits)
    w.barrier()
    turned = block.sampler(tile.shape, layout=layout.T).load((0, 0)).T
    return turned if bits is tile else turned.view(tile.dtype)
