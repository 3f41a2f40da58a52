"""Matmul for CPUs: a work-item runs a register tile over a block of the result, reading packed panels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

import ckw_py as ckw
from ckw_py.library.matmul.kernels.epilogue import Factor, Output, Result
from ckw_py.library.matmul.kernels.panels import Panels, PanelSource, Right
from ckw_py.library.reduction.kernels.summation import add_with_remainder

_LONGEST = 2**48


@dataclass(frozen=True)
class Blocking:
    # The register tile.
    rows: int
    columns: int
    # Register tiles in a work-item's block.
    tiles_down: int
    tiles_across: int
    unroll: int = 4

    def narrowed(self, columns: int) -> "Blocking":
        """For a result of so few columns that packed panels would be mostly padding."""
        return replace(self, columns=min(self.columns, 1 << (columns - 1).bit_length()))

    def bands(self, w: ckw.KernelWriter, rows: ckw.Tile) -> ckw.Tile:
        """The blocks down the result. It declares "bands", the count to aim for."""
        tiles = ckw.maximum((rows + (self.rows - 1)) // self.rows, 1)
        return _blocks(tiles, self.tiles_down, w.scalar("bands", ckw.i32))

    def strips(self, w: ckw.KernelWriter) -> ckw.Tile:
        """The blocks across the result. If one may take several panels, it declares "strips" likewise."""
        panels, most = self._panels(w), self.tiles_across
        return panels if most == 1 else _blocks(panels, most, w.scalar("strips", ckw.i32))

    def columns_of(self, w: ckw.KernelWriter, block: ckw.Tile, strips: ckw.Tile) -> tuple[ckw.Tile, Any]:
        """Where a block starts, and its even share of the panels."""
        if self.tiles_across == 1:
            return block * self.columns, 1
        first, count = even_share(block, strips, self._panels(w), self.tiles_across)
        return first * self.columns, count

    def _panels(self, w: ckw.KernelWriter) -> ckw.Tile:
        return (w.dim("N") + (self.columns - 1)) // self.columns

    def rows_of(self, block: ckw.Tile, bands: ckw.Tile, rows: ckw.Tile) -> tuple[ckw.Tile, ckw.Tile]:
        """Where a block starts and ends. Heights are equal, since a short last block would leave a core idle."""
        tile_each = bands * self.rows
        height = (rows + tile_each - 1) // tile_each * self.rows
        return block * height, ckw.minimum((block + 1) * height, rows)


def even_share(number: ckw.Tile, parts: ckw.Tile, count: ckw.Tile, most: int) -> tuple[ckw.Tile, ckw.Tile]:
    """Where one of so many even parts starts, and its length. The clip changes nothing, but bounds the addresses."""
    first, end = number * count // parts, (number + 1) * count // parts
    return first, ckw.clip(end - first, 0, most)


def _blocks(pieces: ckw.Tile, most: int, wanted: ckw.Tile) -> ckw.Tile:
    return ckw.maximum((pieces + (most - 1)) // most, ckw.minimum(wanted, pieces))


class Product(NamedTuple):
    """A work-item's block of a product. The reduction axis goes in chunks, whose panels stay in the second cache."""

    target: ckw.Target
    right: Right
    blocking: Blocking
    # Terms in a chunk, and whether the next is fetched meanwhile.
    depth: int
    prefetches: bool
    is_long: bool

    def tiles(
        self,
        w: ckw.KernelWriter,
        panels: PanelSource,
        batch: Sequence[Any],
        rows: tuple[ckw.Tile, ckw.Tile],
        columns: tuple[ckw.Tile, Any],
        segments: tuple[Any, ckw.Tile],
        factor_at: Callable[[ckw.Tile, Any], Callable[..., ckw.Tile]],
    ) -> Iterator[tuple[ckw.Tile, ckw.Tile, ckw.Tile]]:
        """Each finished row of a register tile, after its row and first column.

        `columns` has the block's first, and its count of panels.
        The reduction axis is a count of `segments` of some length. For a tile's first row and a segment, `factor_at`
        gives a function from a term to that column of the left factor.
        """
        blocking, (dtype, tn, terms), (count, length) = self.blocking, self.right.form, segments
        tm, across, step, (top, bottom) = blocking.rows, blocking.tiles_across, blocking.unroll * terms, rows
        kept = [
            w.private(name, dtype, (across, tm * blocking.tiles_down, tn)).sampler((tm, tn), edges=ckw.Edge.UNCHECKED)
            for name in ("sums", "totals")[: 1 + self.is_long]
        ]
        (left, wide), depth = columns, w.scalar("depth", ckw.i32)
        w.require((depth > 0) & (depth <= self.depth) & (depth % step == 0))
        for segment, start in _chunks(w, count, length, depth):
            is_first, is_last = (segment == 0) & (start == 0), (segment + 1 == count) & (start + depth >= length)
            # The clips change nothing. They show that addresses cannot wrap, which makes for far better code.
            size, first = ckw.clip(length - start, 0, depth), ckw.clip(segment * length + start, 0, _LONGEST)
            row_of, trips = panels.take(batch, left, wide, first, first + size), size // step
            # Work-items are mostly taken in order, so after the last chunk comes the first of the next panels.
            next_left, next_first = ckw.where(is_last, left + wide * tn, left), ckw.where(is_last, 0, first + size)
            for turn in w.range((bottom - top + (tm - 1)) // tm, unroll=1):
                column_at = factor_at(i := top + turn * tm, segment)
                for n in w.range(wide, unroll=1) if across > 1 else [0]:
                    acc, place = w.var(0, shape=(tm, tn), dtype=dtype), (n, turn * tm, 0)
                    with w.when(~is_first):
                        acc[...] = kept[0].load(place)
                    prefetch = panels.prefetcher(batch, next_left + n * tn, next_first, size, step, turn)
                    # Unrolled here, since a compiler's own unrolling works out every address again.
                    for trip in w.range(trips, unroll=1):
                        # Anywhere later, it has LLVM 14 load all of the trip's factors at once, and spill them.
                        if self.prefetches:
                            prefetch(trip)
                        k, word = start + trip * step, trip * blocking.unroll
                        for later in range(blocking.unroll):
                            _add_term(w, acc, column_at(k + later * terms), row_of(n, word, later))
                    for k in w.range(trips * step, size, terms, unroll=1) if step > 1 else ():
                        _add_term(w, acc, column_at(start + k, True), row_of(n, k // terms, 0))
                    # Finished sums pass through the first tile's place, which is free by then and in the first cache.
                    home = [ckw.where(is_last, 0, at) for at in place[:2]]
                    if self.is_long:
                        total, acc[...] = add_with_remainder(ckw.where(is_first, 0, kept[1].load(place)), acc[...])
                        kept[1].store((*home, 0), total)
                    kept[0].store((*home, 0), acc)
                    # A row at a time, since code for the epilogue and the edges takes most of the time of a build.
                    for row in w.range(ckw.where(is_last, ckw.minimum(bottom - i, tm), 0), unroll=1):
                        lines = [each.tensor.sampler((1, tn), edges=ckw.Edge.UNCHECKED) for each in kept]
                        sums, *totals = (each.load((0, row, 0)) for each in lines)
                        yield i + row, left + n * tn, sum(totals, sums)


def _chunks(w: ckw.KernelWriter, count: Any, length: ckw.Tile, depth: ckw.Tile) -> Iterator[tuple[Any, ckw.Tile]]:
    for segment in w.range(count, unroll=1) if isinstance(count, ckw.Tile) else range(count):
        for start in w.range(0, ckw.maximum(length, 1), depth, unroll=1):
            yield segment, start


def _add_term(w: ckw.KernelWriter, acc: ckw.Var, column: ckw.Tile, row: ckw.Tile) -> None:
    if column.shape[1] == 2:
        pairs = w.var(0, shape=(2, row.shape[1]), dtype=ckw.i16)
        pairs[:1], pairs[1:] = row.astype(ckw.i16), (row >> 16).astype(ckw.i16)
        row = pairs[...]
    acc.mma(column, row)


def matmul(factor_type: ckw.DType, left: Factor, product: Product, result: Result) -> ckw.Kernel:
    """`a` has `factor_type`. If that is half as wide as the accumulators, a step takes a pair of terms."""
    w = ckw.KernelWriter("matmul", product.target)
    a = w.input("a", factor_type, left.pick(result.batch_dims, "M", "K"))
    panels = Panels(w, product.right, result.batch_dims, w.dim("K"), product.depth, product.blocking.tiles_across)
    return multiply(w, a, left, panels, product, result)


def launch_blocks(w: ckw.KernelWriter, result: Result, strips: ckw.Tile, bands: ckw.Tile) -> list[ckw.Tile]:
    """A work-item for each block of each matrix. It gives that matrix's place in the batch."""
    extents = [*map(w.dim, result.batch_dims)]
    w.launch((strips, bands, reduce(mul, extents, 1)), group=(1, 1, 1))
    batch, rest = list[ckw.Tile](), w.global_id(2)
    for extent in reversed(extents):
        rest, place = divmod(rest, extent)
        batch.insert(0, place)
    return batch


def multiply(
    w: ckw.KernelWriter, a: ckw.Tensor, left: Factor, panels: PanelSource, product: Product, result: Result
) -> ckw.Kernel:
    """The rest of a kernel that has declared its factors."""
    blocking, terms = product.blocking, product.right.form.terms
    c, tm = Output(w, result, (1, blocking.columns)), blocking.rows
    strips, bands = blocking.strips(w), blocking.bands(w, w.dim("M"))
    batch = launch_blocks(w, result, strips, bands)

    def factor_at(i: ckw.Tile, _: Any) -> Callable[..., ckw.Tile]:
        # Clamped rows need no guard in the inner loop, and their sums are never stored.
        rows = [ckw.minimum(i + row, w.dim("M") - 1) for row in range(tm)]

        def column_at(k: Any, may_overhang: bool = False) -> ckw.Tile:
            x = None if may_overhang and terms > 1 else ckw.Edge.UNCHECKED
            sampler = a.sampler((1, terms), x=x, y=ckw.Edge.UNCHECKED)
            return ckw.concatenate([sampler.load(left.pick(batch, row, k)) for row in rows], 0)

        return column_at

    rows, columns = blocking.rows_of(w.global_id(1), bands, w.dim("M")), blocking.columns_of(w, w.global_id(0), strips)
    for i, j, sums in product.tiles(w, panels, batch, rows, columns, (1, w.dim("K")), factor_at):
        c.store((*batch, i, j), sums)
    return w.finish()
