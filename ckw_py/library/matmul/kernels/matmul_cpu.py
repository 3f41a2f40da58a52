"""Matmul for CPUs: a work-item runs a register tile over a block of the result, reading packed panels."""

from dataclasses import dataclass, replace
from math import gcd

import ckw_py as ckw
from ckw_py.library.matmul.kernels.epilogue import Factor, Output, Result
from ckw_py.library.reduction.kernels.summation import Summation


@dataclass(frozen=True)
class Blocking:
    # The register tile.
    rows: int
    columns: int
    # Register tiles in a work-item's block.
    tiles_down: int
    tiles_across: int
    unroll: int = 1

    def narrowed(self, columns: int) -> "Blocking":
        """For a result of so few columns that packed panels would be mostly padding."""
        return replace(self, columns=min(self.columns, 1 << (columns - 1).bit_length()))

    def count(self, rows: ckw.Tile) -> ckw.Tile:
        tallest = self.rows * self.tiles_down
        return ckw.maximum((rows + (tallest - 1)) // tallest, 1)

    def rows_of(self, block: ckw.Tile, rows: ckw.Tile) -> tuple[ckw.Tile, ckw.Tile]:
        """Where a block starts and ends. Heights are equal, since a short last block would leave a core idle."""
        tile_each = self.count(rows) * self.rows
        height = (rows + tile_each - 1) // tile_each * self.rows
        return block * height, ckw.minimum((block + 1) * height, rows)


def pack_panels(
    dtype: ckw.DType, accumulator_type: ckw.DType, batch_rank: int, width: int, transposed: bool, terms: int = 1
) -> ckw.Kernel:
    """Copies a K x N matrix into panels of `width` columns, so that the product reads each as one stream.

    With two `terms`, each i32 holds those of neighbouring rows as i16. AVX multiplies and adds such pairs at once.
    """
    w = ckw.KernelWriter("pack_panels")
    dims, stored = [f"B{axis}" for axis in range(batch_rank)], Factor((True,) * batch_rank, transposed)
    # A work-item reads along the source's rows, and few enough of them for the prefetcher to follow.
    height, across, deep, wide = (4, gcd(width, 8), 256, width) if transposed else (terms, width, 16, 16 * width)
    source = w.input("source", dtype, stored.pick(dims, "K", "N"))
    count = (w.dim("N") + (width - 1)) // width
    panels = w.output("panels", accumulator_type, [*dims, count, (w.dim("K") + (terms - 1)) // terms, width])
    pieces = source.sampler(stored.pick((), height, across))
    *batch, row, column = w.grid(source.sampler(stored.pick((), deep, wide)), group=1)
    top, left = (column, row) if transposed else (row, column)
    for j in w.range(left, ckw.minimum(left + wide, count * width), across):
        for k in w.range(top, ckw.minimum(top + deep, w.dim("K")), height):
            piece = pieces.load(stored.pick(batch, k, j)).astype(accumulator_type)
            piece = piece.T if transposed else piece
            if terms == 2:
                piece = piece[::2] & 0xFFFF | piece[1::2] << 16
            place = *batch, j // width, k // terms, j % width if across < width else 0
            panels.sampler(piece.shape).store(place, piece)
    return w.finish()


def matmul(
    factor_type: ckw.DType,
    accumulator_type: ckw.DType,
    left: Factor,
    right: Factor,
    result: Result,
    blocking: Blocking,
    unpacked: ckw.DType | None,
    is_long: bool = False,
) -> ckw.Kernel:
    """`b` comes from `pack_panels` or, where too few rows would share that work, is a matrix of type `unpacked`.

    `a` has `factor_type`. If that is half as wide as the accumulators, a step takes a pair of terms.
    """
    w = ckw.KernelWriter("matmul")
    tm, tn, tk = blocking.rows, blocking.columns, accumulator_type.itemsize // factor_type.itemsize
    # Clamped rows need no guard in the inner loop, and their sums are never stored.
    a = w.input("a", factor_type, left.pick(result.batch_dims, "M", "K")).sampler((tm, tk), y=ckw.Edge.CLAMP)
    if unpacked:
        b = w.input("b", unpacked, right.pick(result.batch_dims, "K", "N")).sampler((tk, tn))
    else:
        count = (w.dim("N") + (tn - 1)) // tn
        shape = *right.pick(result.batch_dims, count, (w.dim("K") + (tk - 1)) // tk), tn
        b = w.input("b", accumulator_type, shape).sampler((1, tn), edges=ckw.Edge.UNCHECKED)
    c = Output(w, result, (tm, tn))
    tallest, width = tm * blocking.tiles_down, tn * blocking.tiles_across

    *batch, top, first = w.grid(c.sampler.tensor.sampler((tallest, width)), group=1)
    for i in w.range(*blocking.rows_of(top // tallest, w.dim("M")), tm):
        for j in w.range(first, ckw.minimum(first + width, w.dim("N")), tn):
            acc = w.var(0, like=c.sampler, dtype=accumulator_type)
            panel = j // tn
            summation = Summation(w, [acc], is_long)
            for k in summation.range(0, w.dim("K"), tk, unroll=blocking.unroll):
                row = b.load(right.pick(batch, k, j) if unpacked else [*right.pick(batch, panel, k // tk), 0])
                if tk == 2 and not unpacked:
                    pairs = w.var(0, shape=(2, tn), dtype=ckw.i16)
                    pairs[:1], pairs[1:] = row.astype(ckw.i16), (row >> 16).astype(ckw.i16)
                    row = pairs[...]
                acc.mma(a.load(left.pick(batch, i, k)), row.astype(factor_type))
            summation.finish()
            c.store((*batch, i, j), acc[...])
    return w.finish()
