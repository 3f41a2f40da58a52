"""Windows of a block that has been reshaped, or viewed as a wider or narrower type."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ckw_py.blocks.functions import converted
from ckw_py.blocks.lowering.emitter import Emitter
from ckw_py.blocks.lowering.holders import Holder, through_memory
from ckw_py.blocks.lowering.windows import Span, Window
from ckw_py.blocks.program import Frame, Node
from ckw_py.dtypes import compute_type
from ckw_py.ir import build, facts
from ckw_py.static.layout import Layout
from ckw_py.tiles.tile import Tile
from ckw_py.writer import values
from ckw_py.writer.memory.sampler import TensorSampler
from ckw_py.writer.rearranging import with_run_scaled


class InOrder(Holder):
    """A block in C order with no gaps, in memory that all its lanes see. So it can be read in any shape."""

    def __init__(self, out: Emitter, node: Node, layout: Layout) -> None:
        super().__init__(out, node.dtype, layout)
        self._frame, self.is_shared = node.matrix, out.schedule.group > 1
        rows, columns = (out.cuts[extent].most for extent in node.matrix)
        declare = out.w.local if self.is_shared else out.w.private
        self._array = declare("in_order", compute_type(node.dtype), rows * columns)

    def write(self, window: Window, tile: Any) -> None:
        self._sampler(self._frame, window).store(self._origin(window), tile)

    def read(self, window: Window, frame: Frame | None = None) -> Tile:
        return converted(self._sampler(frame or self._frame, window).load(self._origin(window)), self.dtype)

    def _sampler(self, frame: Frame, window: Window) -> TensorSampler:
        rows, columns = (build.apply("size", self.out.length(extent)) for extent in frame)
        matrix = replace(self._array, _extents=(rows, columns), _strides=(columns, build.ONE))
        return TensorSampler(matrix, window.layout.shape, window.layout, matrix.sampler()._axes)

    def _origin(self, window: Window) -> list[Tile]:
        return [self.out.number(span.start) for span in window.spans]


def source_window(node: Node, window: Window) -> Window:
    """Of the operand of a "reinterpret". It has all the bits of that window of the result, and may have more."""
    times, over, span = node.dtype.itemsize, node.inputs[0].dtype.itemsize, window.columns
    if times > over:
        start = build.multiply(span.start, times // over)
    else:
        start = build.apply("floor_divide", span.start, over // times)
    digits = with_run_scaled(window.layout.column_digits, times, over)
    is_exact = digits is not None and (times > over or facts.is_multiple(span.start, over // times))
    layout = replace(window.layout, column_digits=digits or ()) if is_exact else window.layout
    return Window(window.rows, Span(start, span.scope, True), layout)


def reinterpreted(out: Emitter, node: Node, window: Window, source: Tile) -> Tile:
    """`source` is the operand's `source_window`."""
    rec, layout = out.rec, source_window(node, window).layout
    whole = values.broadcast_into(source._read(rec), layout.shape, layout, "a piece")
    tile = Tile(rec, whole).view(node.dtype)
    if tile.layout.shape == window.layout.shape:
        return tile
    skipped = build.apply("remainder", window.columns.start, source.dtype.itemsize // node.dtype.itemsize)
    return through_memory(out, tile, Window(Span(), Span(skipped), window.layout))
