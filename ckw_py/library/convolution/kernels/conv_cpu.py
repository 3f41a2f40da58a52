"""Convolution for CPUs: matmul's register tile, whose rows are pixels that it reads straight from the feature map."""

from collections.abc import Callable, Iterator

import ckw_py as ckw
from ckw_py.library.convolution.kernels.windows import Placement
from ckw_py.library.matmul.kernels.epilogue import Output, Result
from ckw_py.library.matmul.kernels.matmul_cpu import Blocking, Product
from ckw_py.library.matmul.kernels.panels import Panels
from ckw_py.library.reduction.kernels.summation import Summation


def convolution(
    accumulator_type: ckw.DType,
    result: Result,
    blocking: Blocking,
    inside: bool,
    even: bool,
    is_long: bool,
    together: bool,
) -> ckw.Kernel:
    """The result's axes are group, image, row, column and channel. `panels` has each tap's packed weights.

    If no window leaves the feature map it is `inside`, and `x` is a view with the taps of each result's pixel.
    `even` says that the channels fill their panels. Code for edges would take most of the time of a build.
    A sum that `is_long` skips taps in the padding. With `together`, a work-item takes its pixels through every group.
    """
    w = ckw.KernelWriter("convolution")
    tm, tn, step = blocking.rows, blocking.columns, blocking.unroll
    pixel_dims = ("B2", "M", "KH", "KW") if inside else ("H", "W")
    edges = ckw.Edge.UNCHECKED if inside else ckw.Edge.fill(0)
    x = w.input("x", accumulator_type, ("B0", "B1", *pixel_dims, "C")).sampler((1, 1), edges=edges)
    count = (w.dim("N") + (tn - 1)) // tn
    panels = w.input("panels", accumulator_type, ("B0", count, "KH", "KW", "C", tn)).sampler(
        (1, tn), edges=ckw.Edge.UNCHECKED
    )
    c = Output(w, result, (1, tn), even=even)
    w.require(w.dim("C") % step == 0)
    placement = None if inside else Placement(w)
    stride = [w.scalar(name, ckw.i32) for name in ("row_stride", "column_stride") if placement]
    pixel_count = w.dim("B1") * w.dim("B2") * w.dim("M")

    w.launch((count, bands := blocking.bands(w, pixel_count), 1 if together else "B0"), group=(1, 1, 1))
    panel, block, own_group = (w.global_id(axis) for axis in range(3))
    for first in w.range(*blocking.rows_of(block, bands, pixel_count), tm):
        pixels = list(_pixels_from(w, first, tm))
        # Pixels past the last are read from the last image, and their sums are never stored.
        pictures = [ckw.minimum(picture, w.dim("B1") - 1) for picture, _, _ in pixels]
        rows, columns = (
            placement.taps_inside(n, [pixel[1 + n] for pixel in pixels], stride[n], size, x.tensor.shape[2 + n])
            if is_long and placement
            else (0, size)
            for n, size in enumerate((w.dim("KH"), w.dim("KW")))
        )
        for group in w.range(w.dim("B0")) if together else [own_group]:
            sums = [w.var(0, like=c.sampler, dtype=accumulator_type) for _ in pixels]
            summation = Summation(w, sums, is_long, step)
            for down in w.range(*rows, unroll=1):
                for across in w.range(*columns, unroll=1):
                    tap = down, across
                    places = [placement.tap(at, stride, tap) if placement else (*at, *tap) for _, *at in pixels]
                    # Unrolled here, since a compiler's own unrolling works out every address again.
                    for k in summation.range(0, w.dim("C"), step, unroll=1):
                        for later in range(step):
                            row = panels.load((group, panel, *tap, k + later, 0))
                            for acc, picture, place in zip(sums, pictures, places, strict=True):
                                acc.mma(x.load((group, picture, *place, k + later)), row)
            summation.finish()
            for acc, pixel in zip(sums, pixels, strict=True):
                c.store((group, *pixel, panel * tn), acc[...])
    return w.finish()


def in_chunks(factor_type: ckw.DType, product: Product, result: Result, even: bool) -> ckw.Kernel:
    """As `convolution` for windows that are inside, but with a matmul's chunks. `b` has each group's weights.

    If `factor_type` is half as wide as the accumulators, a step takes a pair of channels.
    """
    w, blocking, terms = ckw.KernelWriter("convolution", product.target), product.blocking, product.right.form.terms
    maps = w.input("x", factor_type, ("B0", "B1", "B2", "M", "KH", "KW", "C"))
    x = maps.sampler((1, terms), edges=ckw.Edge.UNCHECKED)
    w.require(w.dim("C") % terms == 0)
    taps = w.dim("KH") * w.dim("KW")
    panels = Panels(w, product.right, ["B0"], taps * w.dim("C"), product.depth, blocking.tiles_across)
    c, pixel_count = Output(w, result, (1, blocking.columns), even=even), w.dim("B1") * w.dim("B2") * w.dim("M")
    strips, bands = blocking.strips(w), blocking.bands(w, pixel_count)
    w.launch((strips, bands, "B0"), group=(1, 1, 1))
    columns, group = blocking.columns_of(w, w.global_id(0), strips), w.global_id(2)

    top, bottom = rows = blocking.rows_of(w.global_id(1), bands, pixel_count)
    # Every chunk needs the pixels' places again.
    table = w.private("pixels", ckw.i64, (blocking.rows * blocking.tiles_down, 3)).sampler(edges=ckw.Edge.UNCHECKED)
    for row in w.range((bottom - top + (blocking.rows - 1)) // blocking.rows * blocking.rows, unroll=1):
        # Past the last pixel that one is read again, and those sums are never stored.
        for axis, at in enumerate(next(_pixels_from(w, ckw.minimum(top + row, pixel_count - 1), 1))):
            table.store((row, axis), at)

    def factor_at(first: ckw.Tile, segment: ckw.Tile) -> Callable[..., ckw.Tile]:
        pixels = [[table.load((first - top + row, axis)) for axis in range(3)] for row in range(blocking.rows)]
        tap = divmod(segment, w.dim("KW"))
        places = [(group, *pixel, *tap) for pixel in pixels]
        return lambda k, _=False: ckw.concatenate([x.load((*place, k)) for place in places], 0)

    for number, j, sums in product.tiles(w, panels, [group], rows, columns, (taps, w.dim("C")), factor_at):
        c.store((group, *next(_pixels_from(w, number, 1)), j), sums)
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
