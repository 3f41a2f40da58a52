"""Convolution for CPUs: matmul's register tile, whose rows are pixels that it reads straight from the feature map."""

from collections.abc import Iterator

import ckw_py as ckw
from ckw_py.library.convolution.kernels.windows import Placement
from ckw_py.library.matmul.kernels.epilogue import Output, Result
from ckw_py.library.matmul.kernels.matmul_cpu import Blocking
from ckw_py.library.reduction.kernels.summation import Summation


def convolution(
    accumulator_type: ckw.DType, result: Result, blocking: Blocking, inside: bool, even: bool, is_long: bool = False
) -> ckw.Kernel:
    """The result's axes are group, image, row, column and channel. `panels` has each tap's packed weights.

    `inside` vouches that no window leaves the feature map, and `even` that the channels fill their panels.
    Code for edges would take most of the time of a build. A sum that `is_long` skips taps in the padding.
    """
    w = ckw.KernelWriter("convolution")
    tm, tn = blocking.rows, blocking.columns
    edges = ckw.Edge.UNCHECKED if inside else ckw.Edge.fill(0)
    x = w.input("x", accumulator_type, ("B0", "B1", "H", "W", "C")).sampler((1, 1), edges=edges)
    count = (w.dim("N") + (tn - 1)) // tn
    panels = w.input("panels", accumulator_type, ("B0", count, "KH", "KW", "C", tn)).sampler(
        (1, tn), edges=ckw.Edge.UNCHECKED
    )
    c = Output(w, result, (1, tn), even=even)
    placement, stride = Placement(w), [w.scalar(name, ckw.i32) for name in ("row_stride", "column_stride")]
    pixel_count = w.dim("B1") * w.dim("B2") * w.dim("M")
    even_end = w.dim("C") // blocking.unroll * blocking.unroll

    w.launch((count, blocking.count(pixel_count), "B0"), group=(1, 1, 1))
    panel, block, group = (w.global_id(axis) for axis in range(3))
    for first in w.range(*blocking.rows_of(block, pixel_count), tm):
        pixels = list(_pixels_from(w, first, tm))
        # Pixels past the last are read from the last image, and their sums are never stored.
        pictures = [ckw.minimum(picture, w.dim("B1") - 1) for picture, _, _ in pixels]
        sums = [w.var(0, like=c.sampler, dtype=accumulator_type) for _ in pixels]
        summation = Summation(w, sums, is_long, blocking.unroll)
        rows, columns = (
            placement.taps_inside(n, [pixel[1 + n] for pixel in pixels], stride[n], size, x.tensor.shape[2 + n])
            if is_long and not inside
            else (0, size)
            for n, size in enumerate((w.dim("KH"), w.dim("KW")))
        )
        for down in w.range(*rows):
            for across in w.range(*columns):
                places = [placement.tap(pixel[1:], stride, (down, across)) for pixel in pixels]
                # Unrolled here, since a compiler's own unrolling works out every address again.
                for start, stop, step in ((0, even_end, blocking.unroll), (even_end, w.dim("C"), 1)):
                    for k in summation.range(start, stop, step, unroll=1):
                        for later in range(step):
                            row = panels.load((group, panel, down, across, k + later, 0))
                            for acc, picture, place in zip(sums, pictures, places, strict=True):
                                acc.mma(x.load((group, picture, *place, k + later)), row)
        summation.finish()
        for acc, pixel in zip(sums, pixels, strict=True):
            c.store((group, *pixel, panel * tn), acc[...])
    return w.finish()


def _pixels_from(w: ckw.KernelWriter, first: ckw.Tile, count: int) -> Iterator[tuple[ckw.Tile, ckw.Tile, ckw.Tile]]:
    """The image, row and column of each. Counting on is cheaper than dividing again."""
    height, width = w.dim("B2"), w.dim("M")
    line, column = divmod(first, width)
    picture, row = divmod(line, height)
    for _ in range(count):
        yield picture, row, column
        ends_row = column + 1 == width
        ends_picture = ends_row & (row + 1 == height)
        column = ckw.where(ends_row, 0, column + 1)
        picture, row = picture + ends_picture, ckw.where(ends_picture, 0, row + ends_row)
