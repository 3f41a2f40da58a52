"""Row-by-row loads and stores. Every sampler works through these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from ckw_py import dtypes
from ckw_py.dtypes import bool_, f32
from ckw_py.errors import AuthorError
from ckw_py.ir import build, facts
from ckw_py.ir.expr import VECTOR_WIDTHS, Expr
from ckw_py.ir.statements import Call, Statement, Store
from ckw_py.static.array import as_list, is_sequence, static_index
from ckw_py.static.layout import copy_digits, register_offsets, register_shape, row_vectors, vector_width
from ckw_py.tiles.tile import Tile, TileLike
from ckw_py.tiles.variable import Var
from ckw_py.tiles.writer import TileWriter
from ckw_py.writer import arithmetic, values
from ckw_py.writer.memory import loading, storing
from ckw_py.writer.memory.access import Access, Piece, Segment
from ckw_py.writer.memory.addressing import Coordinate
from ckw_py.writer.memory.sampling import Sampling
from ckw_py.writer.operand import as_index, as_operand, is_loaded
from ckw_py.writer.values import Value

TEXEL = 4


class _HeldByOneLane(Tile):
    """What an atomic returns where lanes hold copies of an element: the first lane alone has acted."""

    def _storage(self, rec: TileWriter) -> Value:
        raise AuthorError(
            "several lanes hold each element of this atomic, and only one of them got its old value; make the "
            "atomic with no layout= under `with w.when(w.local_id() == 0):`, and share the result through w.local"
        )


class MemoryOpHelper(ABC):
    _SPACES: ClassVar[tuple[str, ...]]

    def __init__(self, sampler: Sampling, operation: Literal["load", "store"]) -> None:
        if operation not in ("load", "store"):
            raise AuthorError(f'a memory helper\'s operation is "load" or "store", not {operation!r}')
        tensor = getattr(sampler, "tensor", None)
        if tensor is None or tensor._memory.space not in self._SPACES:
            raise AuthorError(f"{type(self).__name__} takes a sampler of {' or '.join(self._SPACES)} memory")
        tensor._check_access(operation == "store")
        self._sampler, self._writing = sampler, operation == "store"
        self._tensor, self._memory, self._rec = tensor, tensor._memory, tensor._rec
        self._unfinished: AuthorError | None = None

    def initialize(
        self, tile: TileLike | None, x: TileLike, z: TileLike = 0, batch: Any = 0, *, mask: TileLike | None = None
    ) -> None:
        """`tile` is the value to store, or the Var to load into, or None to load a new tile.

        `batch` is the coordinate of the axis before z, or a sequence for all the axes before z.
        Elements are not moved where `mask` is false.
        """
        rec, sampler = self._rec, self._sampler
        if self._unfinished is not None:
            raise AuthorError("this helper is already in use; call finalize before the next initialize")
        rec.check_lanes(sampler.layout.lane_count)
        values.check_size(sampler.layout)
        self._var = None
        if self._writing:
            rec.require_launch("a store")
            self._source = self._fitted(tile, self._memory.dtype, repr(self._tensor.name))
        elif isinstance(tile, Var):
            self._var = tile
            if tile.layout != sampler.layout or tile.dtype not in (sampler.dtype, dtypes.compute_type(sampler.dtype)):
                raise AuthorError(f"{tile} does not match {sampler}; make it with w.var(0, like=sampler)")
        elif tile is not None:
            raise AuthorError("a load goes into a Var, or with None into a new tile; a Tile cannot change")
        self._mask = None if mask is None else self._fitted(mask, bool_, "a mask")

        given = [*as_list(batch), z]
        count = len(sampler._outer)
        if not is_sequence(batch):
            given = [0] * (count - 2) + given
        spare, given = given[: len(given) - count], given[len(given) - count :]
        if len(given) != count or any(type(each) is not int or each for each in spare):
            raise AuthorError(f"{sampler} has {count} axes before y, so z and batch must give just that many")
        self._scatters = any(map(is_loaded, [x, *given]))
        self._outer = [Coordinate.of(as_index(rec, each, "a coordinate")) for each in given]
        shift = rec.lane_offset(sampler.layout.column_digits, "lane_column")
        self._x = Coordinate.of(as_index(rec, x, "x"), shift)
        self._rows: dict[int, Coordinate] = {}
        self._scope = rec.scope
        self._unfinished = AuthorError("this memory helper is never finalized, so it moves nothing; call finalize()")
        rec.unfinished.append(self._unfinished)

    def write_row(self, row: int, y: TileLike | Coordinate) -> None:
        """Moves the tile's row `row` from or to the tensor's row `y`.

        Under a layout with lanes, `row` counts one work-item's own rows, and `y` is that work-item's coordinate.
        """
        self._check_in_use()
        row = static_index(row, register_shape(self._sampler.layout)[0])
        if row in self._rows:
            raise AuthorError(f"row {row} was already written; finalize, then initialize again to move it twice")
        if self._sampler._y.is_box and not isinstance(y, Coordinate):
            raise AuthorError("a box places its own rows; give the helper a sampler without box=")
        self._scatters |= is_loaded(y)
        self._rows[row] = y if isinstance(y, Coordinate) else Coordinate.of(as_index(self._rec, y, "y"))

    def finalize(self) -> Tile | None:
        """Records the rows. A load returns the tile, in which rows that were not written are the Var's, or 0."""
        access, rec, dtype = self._finish(), self._rec, self._memory.dtype
        may_mask = self._memory.space != "image" and (rec.target is None or rec.target._may_have_avx)
        access.takes_parts = may_mask and dtype.itemsize == 4 and self._mask is None
        access.takes_loops = self._memory.space != "image" and (rec.target is None or rec.target.kind == "cpu")
        if self._writing:
            if self._scatters or (any(y.present for y in self._rows.values()) and not self._sampler._y.is_box):
                self._tensor._require_defined_start("a scatter")

            def write(piece: Piece, vector: Expr) -> Statement:
                return self._write(piece, arithmetic.to_storage(rec, vector, dtype))

            storing.store(access, self._memory, self._source, write)
            return None
        start = self._fitted(0 if self._var is None else self._var, dtype, repr(self._tensor.name))
        stored_type = f32 if self._memory.space == "image" else dtypes.storage_type(dtype)
        tile = Tile(rec, loading.load(access, start, stored_type, self._read, keep_skipped=self._var is not None))
        if self._var is not None:
            self._var[...] = tile
        return tile

    def _finalize_atomic(self, operation: str, expected: Any) -> Tile:
        if expected is not None:
            expected = self._fitted(expected, self._memory.dtype, repr(self._tensor.name))
        access = self._finish()
        self._tensor._check_atomic_writes(self._scatters and self._mask is None)
        old = storing.atomic(access, self._memory, self._source, operation, expected)
        return (_HeldByOneLane if copy_digits(old.layout) else Tile)(self._rec, old)

    @abstractmethod
    def _segments(self) -> Sequence[tuple[int, int]]:
        """The first register and the width of each in a row."""

    @abstractmethod
    def _read(self, piece: Piece, others: Expr) -> Expr: ...

    @abstractmethod
    def _write(self, piece: Piece, stored: Expr) -> Statement: ...

    def _fitted(self, tile: Any, dtype: dtypes.DType, role: str) -> Value:
        value = arithmetic.coerce(self._rec, as_operand(self._rec, tile), dtype, role)
        place = f"the sampler of {self._tensor.name!r}"
        return values.broadcast_into(value, self._sampler.shape, self._sampler.layout, place)

    def _check_in_use(self) -> None:
        if self._unfinished is None:
            raise AuthorError("this helper is not in use; call initialize first")
        if self._rec.scope is not self._scope:
            raise AuthorError("initialize, write_row and finalize must all be in the same device block")

    def _finish(self, widest: int = VECTOR_WIDTHS[0]) -> Access:
        self._check_in_use()
        rec, sampler, writing = self._rec, self._sampler, self._writing
        rec.unfinished = [each for each in rec.unfinished if each is not self._unfinished]
        self._unfinished = None
        rec.accesses[self._memory] += 1
        offsets = register_offsets(sampler.layout.column_digits)
        xs = [
            (column, min(width, widest), self._x.plus(offsets[column]))
            for start, width in self._segments()
            for column in range(start, start + width, widest)
        ]
        return Access(
            rec,
            self._tensor.name,
            sampler._reported_axes,
            [
                (axis.for_access(rec, [(at, 1)], writing), at)
                for axis, at in zip(sampler._outer, self._outer, strict=True)
            ],
            sampler._y.for_access(rec, [(y, 1) for y in self._rows.values()], writing),
            sampler._x.for_access(rec, [(x, width) for _, width, x in xs], writing),
            [Segment(row, column, width, y, x) for row, y in self._rows.items() for column, width, x in xs],
            vouched=build.TRUE if writing or self._memory.is_array else rec.active,
            padded=writing and self._memory.space == "image",
            mask=self._mask.rows() if self._mask else None,
        )


class MemoryOpBufferHelper(MemoryOpHelper):
    """Moves a tile's rows from or to a buffer or local memory. `operation` is "load" or "store".

    Call `initialize`, then `write_row` for each row to be moved, then `finalize`, all in one device block.
    """

    _SPACES = ("global", "local", "private")

    def _segments(self) -> Sequence[tuple[int, int]]:
        return row_vectors(self._sampler.layout)

    def _read(self, piece: Piece, others: Expr) -> Expr:
        part = (*piece.part, others) if piece.part else ()
        return build.load(build.address(self._memory, piece.offset), self._sampler._x.stride, piece.width, *part)

    def _write(self, piece: Piece, stored: Expr) -> Statement:
        stride = self._sampler._x.stride if piece.width > 1 else build.index(1)
        return Store(build.address(self._memory, piece.offset), stride, stored, piece.part)


class MemoryOpImage2dHelper(MemoryOpHelper):
    """Moves a tile's rows from or to an image, a texel of four elements at a time."""

    _SPACES = ("image",)

    def _segments(self) -> Sequence[tuple[int, int]]:
        width = self._segment_width()
        return [(column, width) for column in range(0, register_shape(self._sampler.layout)[1], width)]

    def _segment_width(self) -> int:
        if vector_width(self._sampler.layout) >= TEXEL and facts.is_multiple(self._x.position(), TEXEL):
            return TEXEL
        if self._writing and self._x.base in self._rec.shifts:
            raise AuthorError(
                "OVERLAPPING_MIN on x shifts tiles off the texels, and an image is written in whole texels; "
                "use another rule for x in the grid's sampler, or a tensor whose width is a constant multiple of 4"
            )
        if self._writing:
            raise AuthorError(
                "an image is written in whole texels; make the tile's width a multiple of 4, "
                "and x one too, such as the x of w.grid or 4 * i"
            )
        return 1

    def _place(self, piece: Piece) -> tuple[Expr, Expr, Expr]:
        image = build.address(self._memory, build.index(0))
        return image, build.apply("floor_divide", piece.x.position(), TEXEL), piece.offset

    def _read(self, piece: Piece, others: Expr) -> Expr:
        texel = build.make("texel", f32, TEXEL, self._place(piece))
        if piece.width == TEXEL:
            return texel
        value, element = build.elements(texel, 0), build.apply("remainder", piece.x.position(), TEXEL)
        for other in range(1, TEXEL):
            value = build.apply("where", build.apply("equal", element, other), build.elements(texel, other), value)
        return value

    def _write(self, piece: Piece, stored: Expr) -> Statement:
        if piece.width < TEXEL:
            raise AuthorError("an image is written in whole texels, so its mask cannot vary along a row")
        # Rounding to f16 comes first, since a driver may round a texel toward zero.
        return Call("write_texel", (*self._place(piece), build.cast(stored, f32)))


def helper_for(sampler: Sampling, operation: Literal["load", "store"]) -> MemoryOpHelper:
    is_image = sampler.tensor._memory.space == "image"
    return (MemoryOpImage2dHelper if is_image else MemoryOpBufferHelper)(sampler, operation)
