"""Where a whole block's elements are kept: a variable's, or those of a value that cannot be worked out again."""

from __future__ import annotations

from abc import ABC, abstractmethod
from itertools import product
from typing import Any, Literal

from ckw_py.blocks.functions import converted
from ckw_py.blocks.lowering.emitter import Emitter
from ckw_py.blocks.lowering.windows import Span, Window, runs_down
from ckw_py.blocks.program import Frame
from ckw_py.dtypes import DType, compute_type
from ckw_py.ir import build
from ckw_py.ir.build import ZERO
from ckw_py.ir.expr import Expr
from ckw_py.static.layout import Layout, register_shape
from ckw_py.tiles.functions import where
from ckw_py.tiles.tile import Tile
from ckw_py.tiles.variable import Var
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.sampler import Tensor, TensorSampler


class Holder(ABC):
    """It is written in windows of its `layout`, and can be read in any."""

    def __init__(self, out: Emitter, dtype: DType, layout: Layout) -> None:
        self.out, self.dtype, self.layout = out, dtype, layout

    @abstractmethod
    def read(self, window: Window) -> Tile: ...

    @abstractmethod
    def write(self, window: Window, tile: Any) -> None: ...


class InRegisters(Holder):
    """A block of one piece."""

    def __init__(self, out: Emitter, tile: Tile | Var) -> None:
        super().__init__(out, tile.dtype, tile.layout)
        self.tile = tile

    def read(self, window: Window) -> Tile:
        if window.rows.start == window.columns.start == ZERO and window.layout.shape == self.layout.shape:
            return self.tile.to_layout(window.layout)
        return through_memory(self.out, self.tile[...], window)

    def write(self, window: Window, tile: Any) -> None:
        self.tile[...] = tile


class InArray(Holder):
    """A block in a private array, as a CPU keeps it. Its rows lie the way that the layout's vectors do."""

    def __init__(self, out: Emitter, dtype: DType, layout: Layout, shape: tuple[int, int], name: str) -> None:
        super().__init__(out, dtype, layout)
        self._is_turned = runs_down(layout)
        self._array = out.w.private(name, compute_type(dtype), shape[::-1] if self._is_turned else shape)

    def read(self, window: Window) -> Tile:
        sampler, origin = self._place(window.T if self._is_turned else window)
        tile = converted(sampler.load(origin), self.dtype)
        return tile.T if self._is_turned else tile

    def write(self, window: Window, tile: Any) -> None:
        sampler, origin = self._place(window.T if self._is_turned else window)
        sampler.store(origin, tile.T if self._is_turned and isinstance(tile, Tile) else tile)

    def _place(self, window: Window) -> tuple[TensorSampler, list[Tile]]:
        return _sampler(self._array, window), [self.out.number(span.start) for span in window.spans]


class InPieces(Holder):
    """A long block on a GPU. Each lane keeps its registers of every piece in a private array."""

    def __init__(self, out: Emitter, dtype: DType, layout: Layout, frame: Frame, name: str) -> None:
        super().__init__(out, dtype, layout)
        counts = [-(-out.cuts[extent].most // size) for extent, size in zip(frame, layout.shape, strict=True)]
        self._own = Layout.registers(*register_shape(layout))
        array = out.w.private(name, compute_type(dtype), (*counts, *self._own.shape))
        self._sampler = array.sampler(self._own.shape, edges=Edge.UNCHECKED)
        self._guarded, self._counts = array.sampler(self._own.shape), counts

    def read(self, window: Window) -> Tile:
        if window.layout.shape == self.layout.shape and not any(span.is_shifted for span in window.spans):
            return self._piece(self._sampler, window).to_layout(window.layout)
        out, result = self.out, None
        for starts in product(*(self._starts_under(window, axis) for axis in (0, 1))):
            piece = self._piece(self._guarded, Window(Span(starts[0]), Span(starts[1]), self.layout))
            offsets = [out.rec.bind(build.subtract(x.start, n)) for x, n in zip(window.spans, starts, strict=True)]
            part = through_memory(out, piece, Window(Span(offsets[0]), Span(offsets[1]), window.layout))
            rows, columns = (out.positions(window.layout, axis) + out.number(offsets[axis]) for axis in (0, 1))
            result = part if result is None else where((rows >= 0) & (columns >= 0), part, result)
        assert result is not None
        return result

    def _piece(self, sampler: TensorSampler, window: Window) -> Tile:
        return converted(self.out.in_layout(sampler.load(self._origin(window)), self.layout), self.dtype)

    def _starts_under(self, window: Window, axis: int) -> list[Expr]:
        """Of the pieces that the window may overlap."""
        if self._counts[axis] == 1:
            return [ZERO]
        size, span, length = self.layout.shape[axis], window.spans[axis], window.layout.shape[axis]
        first = build.multiply(build.apply("floor_divide", span.start, size), size)
        count = 1 if length == size and not span.is_shifted else 1 + -(-(length - 1) // size)
        return [build.add(first, at * size) for at in range(count)]

    def write(self, window: Window, tile: Any) -> None:
        whole = self.out.w.var(tile, layout=self.layout, dtype=self.dtype)
        self._sampler.store(self._origin(window), self.out.in_layout(whole[...], self._own))

    def _origin(self, window: Window) -> list[Any]:
        places = zip(window.spans, self.layout.shape, strict=True)
        return [*(self.out.number(build.apply("floor_divide", span.start, size)) for span, size in places), 0, 0]


def through_memory(out: Emitter, tile: Tile, window: Window) -> Tile:
    """Any part of a tile, from the first of the lanes that hold each element. Outside the tile it is 0."""
    w, shape = out.w, tile.layout.shape
    space: Literal["local", "private"] = "local" if tile.layout.lane_count > 1 else "private"
    array = w._declarations.array("part", compute_type(tile.dtype), shape, space)
    if space == "local":
        out.rec.barrier()
    array.sampler(shape, layout=tile.layout).store((0, 0), tile)
    if space == "local":
        out.rec.barrier()
    guarded = window._replace(rows=window.rows._replace(is_shifted=True))
    origin: list[Expr] = [span.start for span in window.spans]
    return converted(_sampler(array, guarded).load([*map(out.number, origin)]), tile.dtype)


def _sampler(array: Tensor, window: Window) -> TensorSampler:
    """Each lane may read its own part of its own copy of a private array."""
    edges = Edge.fill(0) if any(span.is_shifted for span in window.spans) else Edge.UNCHECKED
    return TensorSampler(array, window.layout.shape, window.layout, array.sampler(edges=edges)._axes)
