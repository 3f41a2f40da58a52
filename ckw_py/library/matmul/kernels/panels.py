"""The right factor of a product on a CPU, as panels: a few columns whose rows follow each other in memory."""

from collections.abc import Callable, Iterator, Sequence
from math import gcd
from typing import Any, NamedTuple, Protocol

import ckw_py as ckw
from ckw_py.library.matmul.kernels.epilogue import Factor

_LINE_BYTES, _LINES_AT_ONCE = 64, 2


class Form(NamedTuple):
    """With two `terms`, each i32 holds those of neighbouring rows as i16, which AVX multiplies and adds at once."""

    dtype: ckw.DType
    width: int
    terms: int = 1

    def copy(
        self, w: ckw.KernelWriter, source: ckw.Tensor, stored: Factor, batch: Sequence[Any], rows: Any, columns: Any
    ) -> Iterator[tuple[ckw.Tile, ckw.Tile, ckw.Tile]]:
        """Each piece of those ranges of a matrix, with its first row and column. It reads along the source's rows."""
        height, across = (4, gcd(self.width, 8)) if stored.transposed else (self.terms, gcd(self.width, 16))
        pieces, loops = source.sampler(stored.pick((), height, across)), ((*rows, height), (*columns, across))
        for outer in w.range(*loops[stored.transposed], unroll=1):
            for inner in w.range(*loops[not stored.transposed], unroll=1):
                k, j = (inner, outer) if stored.transposed else (outer, inner)
                piece = pieces.load(stored.pick(batch, k, j)).astype(self.dtype)
                piece = piece.T if stored.transposed else piece
                yield piece[::2] & 0xFFFF | piece[1::2] << 16 if self.terms == 2 else piece, k, j

    def within(self, column: ckw.Tile, piece: ckw.Tile) -> Any:
        return column % self.width if piece.shape[1] < self.width else 0


def pack_panels(source_type: ckw.DType, form: Form, batch_rank: int, transposed: bool) -> ckw.Kernel:
    """Copies a K x N matrix into panels, so that the product reads each as one stream."""
    w, (dtype, width, terms) = ckw.KernelWriter("pack_panels"), form
    dims, stored = [f"B{axis}" for axis in range(batch_rank)], Factor((True,) * batch_rank, transposed)
    # A work-item takes few enough of the source's rows for the prefetcher to follow.
    deep, wide = (256, width) if transposed else (16, 16 * width)
    source = w.input("source", source_type, stored.pick(dims, "K", "N"))
    count = (w.dim("N") + (width - 1)) // width
    panels = w.output("panels", dtype, [*dims, count, (w.dim("K") + (terms - 1)) // terms, width])
    *batch, row, column = w.grid(source.sampler(stored.pick((), deep, wide)), group=1)
    top, left = (column, row) if transposed else (row, column)
    ranges = (top, ckw.minimum(top + deep, w.dim("K"))), (left, ckw.minimum(left + wide, count * width))
    for piece, k, j in form.copy(w, source, stored, batch, *ranges):
        panels.sampler(piece.shape).store((*batch, j // width, k // terms, form.within(j, piece)), piece)
    return w.finish()


class Right(NamedTuple):
    """The tensor "b". Without a `source_type` it comes from `pack_panels`, with each panel as one row."""

    form: Form
    stored: Factor
    source_type: ckw.DType | None = None
    # That of panels which are kept in a narrower type, and widened a chunk at a time.
    narrow_type: ckw.DType | None = None


class PanelSource(Protocol):
    def take(self, batch: Sequence[Any], left: Any, count: Any, start: Any, stop: Any) -> Callable[..., ckw.Tile]:
        """Gives a row, by its panel's number among these and its own in the chunk, and a constant to add to that."""

    def prefetcher(
        self, batch: Sequence[Any], left: ckw.Tile, start: ckw.Tile, size: ckw.Tile, step: int, turn: ckw.Tile
    ) -> Callable[[ckw.Tile], None]:
        """A function of the trip of a loop over `step` terms. The loops of successive turns fetch a panel's chunk."""


class Panels:
    """Up to `across` panels, a chunk of `depth` terms at a time. Any that are not packed yet, it packs."""

    def __init__(
        self, w: ckw.KernelWriter, right: Right, dims: Sequence[Any], inner: ckw.Tile, depth: int, across: int
    ) -> None:
        self._w, self._right, self._depth = w, right, depth
        (dtype, width, terms), stored, source_type, narrow_type = right
        if source_type:
            self._tensor = w.input("b", source_type, stored.pick(dims, inner, "N"))
        else:
            count, length = (w.dim("N") + (width - 1)) // width, (inner + (terms - 1)) // terms * width
            self._tensor = w.input("b", narrow_type or dtype, stored.pick(dims, count, length))
        if source_type or narrow_type:
            self._packed = w.private("panels", dtype, (across, depth // terms, width))

    def take(self, batch: Sequence[Any], left: Any, count: Any, start: Any, stop: Any) -> Callable[..., ckw.Tile]:
        w, (form, stored, source_type, narrow_type), unchecked = self._w, self._right, ckw.Edge.UNCHECKED
        dtype, width, terms = form
        if not source_type and not narrow_type:
            rows, first = self._tensor.sampler((1, width), edges=unchecked), start // terms * width
            return lambda n, k, more: rows.load(stored.pick(batch, left // width + n, first + k * width + more * width))
        rows = self._packed.sampler((1, width), edges=unchecked)
        if narrow_type:
            narrow_rows = self._tensor.sampler((1, width), edges=unchecked)
            for n in w.range(count, unroll=1):
                for k in w.range(stop - start, unroll=1):
                    row = narrow_rows.load(stored.pick(batch, left // width + n, (start + k) * width))
                    rows.store((n, k, 0), row.astype(dtype))
        else:
            for piece, k, j in form.copy(w, self._tensor, stored, batch, (start, stop), (left, left + count * width)):
                place = (j - left) // width, (k - start) // terms, form.within(j, piece)
                self._packed.sampler(piece.shape, edges=unchecked).store(place, piece)
        return lambda n, k, more: rows.load((n, k + more, 0))

    def prefetcher(
        self, batch: Sequence[Any], left: ckw.Tile, start: ckw.Tile, size: ckw.Tile, step: int, turn: ckw.Tile
    ) -> Callable[[ckw.Tile], None]:
        ((_, width, terms), stored, source_type, _), line = self._right, _LINE_BYTES // self._tensor.dtype.itemsize
        run, sampler, batch = _LINES_AT_ONCE * line, self._tensor.sampler(), stored.pick(batch, 0, 0)[:-2]
        if not source_type:
            turn = ckw.minimum(turn, (step // terms * width - 1) // run)
            row, column, moves = left // width, start // terms * width + turn * (size // step) * run, (0, run)
        elif stored.transposed:
            row, column, moves = left, start + ckw.minimum(turn, (self._depth - 1) // run) * run, (1, 0)
        else:
            turn = ckw.minimum(turn, step * -(-width // run) - 1)
            row, column, moves = start + turn % step, left + turn // step * run, (step, 0)

        def prefetch(trip: ckw.Tile) -> None:
            for offset in range(0, run, line):
                sampler.prefetch((*batch, row + trip * moves[0], column + trip * moves[1] + offset))

        return prefetch
