"""Mask R-CNN's RoIAlign: each bin of a region pools a grid of bilinear samples."""

import math
from itertools import product
from typing import Any, NamedTuple

import ckw_py as ckw


class _Samples(NamedTuple):
    """Along one axis of a bin. Only those from `first` to before `end` can lie in the picture."""

    start: ckw.Tile
    length: ckw.Tile
    total: ckw.Tile
    first: ckw.Tile
    end: ckw.Tile
    extent: ckw.Tile

    def neighbours(self, number: ckw.Tile) -> list[tuple[ckw.Tile, ckw.Tile]]:
        """The two pixels around a sample, with their weights."""
        last = (self.extent - 1).astype(self.start.dtype)
        place = self.start + (number.astype(last.dtype) + 0.5) * self.length / self.total
        is_inside = (place >= -1) & (place <= last + 1)
        place = ckw.where(is_inside, ckw.clip(place, 0, last), 0)
        low, share = ckw.floor(place).astype(ckw.i64), place - ckw.floor(place)
        return [(low, ckw.where(is_inside, 1 - share, 0)), (ckw.minimum(low + 1, self.extent - 1), share)]


def align_regions(dtype: ckw.DType, takes_max: bool, is_centred: bool) -> ckw.Kernel:
    """A block is some channels of one bin. With a "ratio" of 0, a bin takes a sample for each pixel that it spans."""
    w = ckw.BlockWriter("align_regions")
    channels = w.block_sizes("n")
    x = w.input("x", dtype, ("N", "H", "W", "C")).sampler(channels)
    pictures, boxes = w.input("pictures", ckw.i64, ("R",)).sampler(1), w.input("boxes", dtype, ("R", 4)).sampler(1)
    out = w.output("out", dtype, ("R", "P", "Q", "C")).sampler(channels)
    real = ckw.f64 if dtype is ckw.f64 else ckw.f32
    scale, ratio = w.scalar("scale", real), w.scalar("ratio", ckw.i64)
    region, row, column, channel = origin = w.grid(out)

    def samples(side: int, place: Any, bins: Any, extent: Any) -> _Samples:
        low, high = (boxes.load((region, side + n)).max().astype(real) * scale - is_centred / 2 for n in (0, 2))
        length = (high - low if is_centred else ckw.maximum(high - low, 1)) / bins.astype(real)
        start = low + place.astype(real) * length
        total = ckw.where(ratio > 0, ratio.astype(real), ckw.maximum(ckw.ceil(length), 0))
        # Such samples are at most a pixel apart, and at least half of one. So no box, however large, takes long.
        before = ckw.clip((-1 - start) * total / length - 1, 0, 2.0**40).astype(ckw.i64, saturate=True)
        first, end = ckw.where(ratio > 0, 0, before), total.astype(ckw.i64, saturate=True)
        return _Samples(start, length, total, first, ckw.minimum(end, first + ratio + 2 * extent + 6), extent)

    down, across = samples(1, row, w.dim("P"), w.dim("H")), samples(0, column, w.dim("Q"), w.dim("W"))
    picture, pooled = pictures.load(region).max(), w.var(-math.inf if takes_max else 0, like=out, dtype=real)
    for i in w.range(down.first, down.end):
        for j in w.range(across.first, across.end):
            for (y, upright), (z, sideways) in product(down.neighbours(i), across.neighbours(j)):
                weight = upright * sideways
                term = ckw.where(weight == 0, 0, weight * x.load((picture, y, z, channel)).astype(real))
                # As ONNX and onnxruntime have it, the maximum is that of the weighted pixels.
                pooled[...] = ckw.maximum(pooled, term) if takes_max else pooled + term
    total = down.total * across.total
    if takes_max:  # Samples outside the picture are zeros.
        rows, columns = (ckw.maximum(each.end - each.first, 0).astype(real) for each in (down, across))
        out.store(origin, ckw.where((rows * columns == total) & (total > 0), pooled, ckw.maximum(pooled, 0)))
    else:
        out.store(origin, pooled / ckw.maximum(total, 1))
    return w.finish()
