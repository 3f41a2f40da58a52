"""A block that a whole group reads, as from local memory."""

from __future__ import annotations

from dataclasses import dataclass

from ckw_py.errors import AuthorError
from ckw_py.ir import build, facts
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.expr import Expr
from ckw_py.ir.local import ArrangedMatrix, LocalMatrix
from ckw_py.static.layout import Layout, fit, private_layout, vector_width
from ckw_py.tiles.tile import Staged, Tile, TileLike
from ckw_py.tiles.writer import Scope, TileWriter
from ckw_py.writer import arithmetic, values
from ckw_py.writer.operand import as_index
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value


@dataclass(frozen=True, eq=False, kw_only=True)
class StagedBlock(ArrangedMatrix):
    rec: Recorder
    scope: Scope

    def check_usable(self, rec: TileWriter) -> None:
        if rec is not self.rec or not self.scope.is_open:
            raise AuthorError("a staged block lasts only until the end of the device block that staged it")

    def read(self, layout: Layout, top: Expr = ZERO, left: Expr = ZERO) -> Value:
        if self.transposed:
            return values.transposed(self._read_stored(layout.T, left, top), layout.shape)
        return self._read_stored(layout, top, left)

    def _read_stored(self, layout: Layout, top: Expr, left: Expr) -> Value:
        raise NotImplementedError

    def read_part(self, top: Expr, left: Expr, layout: Layout) -> Value:
        values.check_size(layout)
        for start, length, extent in zip((top, left), layout.shape, self.shape, strict=True):
            if facts.of(start).low < 0 or facts.of(start).high + length > extent:
                raise AuthorError(
                    f"a part of shape {layout.shape} at this origin may leave the staged block of shape {self.shape}; "
                    "work the origin out from w.local_id and loop counters, or bound it with ckw.clip"
                )
        along, stored = (top, layout.T) if self.transposed else (left, layout)
        width = min(vector_width(stored), self.arrangement.chunk)
        if self.arrangement.columns % width or not facts.is_multiple(along, width):
            raise AuthorError(
                f"this part is read in vectors of {width}, which must divide the length of the block's stored rows "
                "and the part's start along them; read narrower parts"
            )
        return self.read(layout, top, left)

    def read_whole(self, layout: Layout | None) -> Value:
        if not isinstance(layout, Layout | None):
            raise AuthorError(f"a staged block's load takes a ckw.Layout, such as sampler.layout, not {layout!r}")
        layout = private_layout(*self.shape) if layout is None else fit(layout, *self.shape)
        self.rec.check_lanes(layout.lane_count)
        values.check_size(layout)
        return self.read(layout)


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalBlock(StagedBlock, LocalMatrix):
    def _read_stored(self, layout: Layout, top: Expr, left: Expr) -> Value:
        segments = (self.T if self.transposed else self).segments(self.rec, layout, top, left)
        loads = (build.load(address, ONE, width) for address, width in segments)
        vectors = [arithmetic.from_storage(self.rec, each, self.dtype) for each in loads]
        return values.from_vectors(self.dtype, layout.shape, layout, vectors, loaded=True)


class StagedTile(Staged):
    """A block in local memory, from `sampler.stage`. The whole group can read it until the device block ends."""

    _FIX = "read it with .load(layout)"

    def __init__(self, block: StagedBlock) -> None:
        self._block, self._scope = block, block.scope
        self.dtype, self.shape = block.dtype, block.shape

    def __repr__(self) -> str:
        return f"StagedTile({self.dtype}, shape={self.shape})"

    @property
    def T(self) -> StagedTile:
        return StagedTile(self._block.T)

    def load(self, layout: Layout | None = None) -> Tile:
        """The block as a tile in `layout`; without one, every work-item gets all of it."""
        return Tile(self._block.rec, self._usable(self._block.rec).read_whole(layout))

    def load_part(self, origin: tuple[TileLike, TileLike], shape: tuple[int, int]) -> Tile:
        """A private tile at each work-item's own row and column, which must be seen to lie inside the block."""
        rec = self._block.rec
        if not all(isinstance(each, tuple | list) and len(each) == 2 for each in (origin, shape)):
            raise AuthorError("load_part takes an origin (row, column) and a shape (rows, columns)")
        top, left = (as_index(rec, each, "a coordinate") for each in origin)
        return Tile(rec, self._usable(rec).read_part(top, left, Layout.registers(*shape)))

    def _usable(self, rec: TileWriter) -> StagedBlock:
        self._block.check_usable(rec)
        return self._block
