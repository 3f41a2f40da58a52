"""What the kernels that slide a window over NHWC feature maps share."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import ckw_py as ckw

Pair = tuple[int, int]
# Of a row that a CPU pads: the elements of a work-item, and of a load.
_PIECE, _VECTOR = 4096, 16


class Placement:
    """Where a window's taps lie in the feature map. Declares top, left, row_gap and column_gap."""

    def __init__(self, w: ckw.KernelWriter | ckw.BlockWriter) -> None:
        self._top, self._left, self._row_gap, self._column_gap = (
            w.scalar(name, ckw.i32).astype(ckw.i64) for name in ("top", "left", "row_gap", "column_gap")
        )

    def tap(self, pixel: Sequence[Any], stride: Sequence[Any], tap: Sequence[Any]) -> tuple[ckw.Tile, ckw.Tile]:
        """The input's row and column that one tap of an output pixel's window reads."""
        return (
            pixel[0] * stride[0] - self._top + tap[0] * self._row_gap,
            pixel[1] * stride[1] - self._left + tap[1] * self._column_gap,
        )

    def taps_inside(self, axis: int, pixels: Sequence[Any], stride: Any, size: Any, extent: Any) -> tuple[Any, Any]:
        """Along rows (0) or columns (1): the range of taps beyond which these output pixels read only padding."""
        before, gap = (self._left, self._column_gap) if axis else (self._top, self._row_gap)
        lowest, highest = (reduce(pick, pixels) * stride - before for pick in (ckw.minimum, ckw.maximum))
        start = ckw.maximum(-(highest // gap), 0)
        return start, ckw.maximum(ckw.minimum(-((lowest - extent) // gap), size), start)


def pad_feature_maps(source_type: ckw.DType, dtype: ckw.DType, pixels: int, channels: int, loops: bool) -> ckw.Kernel:
    """Copies feature maps to (top, left) of zeros. A row of `padded` is that many neighbouring pixels.

    With several `pixels`, each takes `channels` elements of the row, so that narrow pixels are stored as vectors.
    A work-item that `loops` takes a whole row of the feature maps, and so works out its place only once.
    """
    w = ckw.KernelWriter("pad_pictures")
    source = w.input("source", source_type, ("G", "N", "H", "W", "C")).sampler((pixels, channels))
    width = "D" if pixels == 1 else pixels * channels
    padded = w.output("padded", dtype, ("G", "N", "rows", "runs", width)).sampler((1, pixels * channels))
    top, left = (w.scalar(name, ckw.i32).astype(ckw.i64) for name in ("top", "left"))
    group, picture, row, own_run, channel = w.grid(padded, axes=(0, 1, 2, 4), group=1) if loops else w.grid(padded)
    for run in w.range(w.dim("runs"), unroll=1) if loops else [own_run]:
        tile = source.load((group, picture, row - top, run * pixels - left, channel)).astype(dtype)
        line = w.var(0, like=padded, dtype=dtype)
        for pixel in range(pixels):
            line[0, pixel * channels : (pixel + 1) * channels] = tile[pixel]
        padded.store((group, picture, row, run, channel), line)
    return w.finish()


def pad_rows(source_type: ckw.DType, dtype: ckw.DType) -> ckw.Kernel:
    """The same on a CPU, where a row's pixels have no gaps. `left` counts elements."""
    w = ckw.KernelWriter("pad_pictures")
    source = w.input("source", source_type, ("G", "N", "H", "W")).sampler(_VECTOR)
    padded = w.output("padded", dtype, ("G", "N", "rows", "D"))
    top, left = (w.scalar(name, ckw.i64) for name in ("top", "left"))
    group, picture, row, first = w.grid(padded.sampler(_PIECE), group=1)
    for at in w.range(first, ckw.minimum(first + _PIECE, w.dim("D")), _VECTOR, unroll=1):
        piece = source.load((group, picture, row - top, at - left))
        padded.sampler(_VECTOR).store((group, picture, row, at), piece.astype(dtype))
    return w.finish()
