"""Depthwise and narrowly grouped convolution for CPUs. Rows pass through a padded ring, so taps need no guards."""

from typing import Any, NamedTuple

import ckw_py as ckw
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.matmul.kernels.epilogue import Output, Result
from ckw_py.library.matmul.kernels.matmul_cpu import even_share


class Blocking(NamedTuple):
    # The register tile: neighbouring pixels of a row, and one vector of channels.
    pixels: int
    channels: int
    # The most of those that a work-item takes along a row, and across the channels.
    tiles: int
    vectors: int


def convolution(
    target: ckw.Target,
    x_type: ckw.DType,
    dtype: ckw.DType,
    size: Pair,
    stride: Pair,
    result: Result,
    blocking: Blocking,
    even: bool,
    members: int,
) -> ckw.Kernel:
    """The result's axes are 1, image, row, column and channel. A work-item takes that many "rows" of an image.

    `dtype` is that of the weights and the sums. `even` says that the channels make whole vectors.
    A group has that many `members`, input channels and outputs alike, and a vector holds whole groups.
    """
    w, (pixels, width, tiles, vectors) = ckw.KernelWriter("depthwise_convolution", target), blocking
    unchecked = ckw.Edge.UNCHECKED
    last_axis = unchecked if even else ckw.Edge.fill(0)
    x = w.input("x", x_type, (1, "B1", "H", "W", "N")).sampler(width, x=last_axis, edges=unchecked)
    weights = w.input("weights", dtype, (1, *size, members, "N")).sampler(width, x=last_axis, edges=unchecked)
    c = Output(w, result, (1, width), even=even)
    top, left, rows = (w.scalar(name, ckw.i32) for name in ("top", "left", "rows"))
    w.require((w.dim("B0") == 1) & (rows > 0))

    def span(count: Any) -> Any:
        return (count * pixels - 1) * stride[1] + size[1]

    ring = w.private("ring", dtype, (vectors, size[0], span(tiles) | 1, width)).sampler(width, edges=unchecked)
    finished = w.private("sums", dtype, (pixels, width)).sampler((1, width), edges=unchecked)
    vector_count, tile_count = (w.dim("N") + (width - 1)) // width, (w.dim("M") + (pixels - 1)) // pixels
    strips, pieces = (vector_count + (vectors - 1)) // vectors, (tile_count + (tiles - 1)) // tiles
    bands = (w.dim("B2") + rows - 1) // rows
    w.launch((strips, pieces, bands * w.dim("B1")), group=(1, 1, 1))
    first_vector, own_vectors = even_share(w.global_id(0), strips, vector_count, vectors)
    first_tile, own_tiles = even_share(w.global_id(1), pieces, tile_count, tiles)
    picture, band = divmod(w.global_id(2), bands)
    start, length = first_tile * (pixels * stride[1]) - left, span(own_tiles)

    def fetch(line: ckw.Tile) -> None:
        y = line - top
        for place in w.range(length, unroll=1):
            at = start + place
            is_inside = (y >= 0) & (y < w.dim("H")) & (at >= 0) & (at < w.dim("W"))
            with w.when(is_inside):
                for v in w.range(own_vectors, unroll=1):
                    pixel = x.load((0, picture, y, at, (first_vector + v) * width))
                    ring.store((v, line % size[0], place, 0), pixel.astype(dtype))
            with w.otherwise():
                for v in w.range(own_vectors, unroll=1):
                    ring.store((v, line % size[0], place, 0), 0)

    for i in w.range(band * rows, ckw.minimum((band + 1) * rows, w.dim("B2")), unroll=1):
        kept = ckw.where(i == band * rows, 0, max(size[0] - stride[0], 0))
        for line in w.range(i * stride[0] + kept, i * stride[0] + size[0], unroll=1):
            fetch(line)
        for tile in w.range(own_tiles, unroll=1):
            column = (first_tile + tile) * pixels
            for v in w.range(own_vectors, unroll=1):
                channel = (first_vector + v) * width
                sums = [w.var(0, shape=(width,), dtype=dtype) for _ in range(pixels)]
                slot = w.var(i * stride[0] % size[0])
                for down in w.range(size[0], unroll=1):
                    places = sorted({at * stride[1] + across for at in range(pixels) for across in range(size[1])})
                    under = {at: ring.load((v, slot, tile * (pixels * stride[1]) + at, 0)) for at in places}
                    for member in range(members):
                        spread = {at: _spread(pixel, member, members) for at, pixel in under.items()}
                        for across in range(size[1]):
                            factor = weights.load((0, down, across, member, channel))
                            for at, acc in enumerate(sums):
                                acc[...] = ckw.multiply_add(spread[at * stride[1] + across], factor, acc)
                    slot[...] = ckw.where(slot == size[0] - 1, 0, slot + 1)
                for at, acc in enumerate(sums):
                    finished.store((at, 0), acc[None])
                # A pixel at a time, since code for the epilogue and the edges takes most of the time of a build.
                for pixel in w.range(ckw.minimum(w.dim("M") - column, pixels), unroll=1):
                    c.store((0, picture, i, column + pixel, channel), finished.load((pixel, 0)))
    return w.finish()


def _spread(pixel: ckw.Tile, member: int, members: int) -> ckw.Tile:
    """Each channel replaced by that member of its group."""
    if members == 1:
        return pixel
    if members == pixel.shape[0]:
        return pixel[member]
    return ckw.concatenate([pixel[n - n % members + member :][:1] for n in range(pixel.shape[0])])
