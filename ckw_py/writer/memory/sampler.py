"""Samplers: a tensor, a tile shape and a rule for each edge."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from ckw_py import dtypes
from ckw_py.dtypes import DType, bool_, i32, i64
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.ir.local import Arrangement
from ckw_py.ir.statements import Block, If
from ckw_py.static.array import NotOneValue, as_list, is_sequence, static_size
from ckw_py.static.layout import Layout, register_offsets
from ckw_py.tiles.tile import StagedTile, Tile, TileLike
from ckw_py.writer import values
from ckw_py.writer.memory import bulk, staging
from ckw_py.writer.memory.access import Access
from ckw_py.writer.memory.addressing import ONE, ZERO, Coordinate, SampledAxis
from ckw_py.writer.memory.box import Box, joined
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.memory_helpers import MemoryOpBufferHelper, MemoryOpHelper, MemoryOpImage2dHelper
from ckw_py.writer.operand import as_index, as_operand, is_loaded
from ckw_py.writer.values import Value

if TYPE_CHECKING:
    from ckw_py.writer.memory.tensor import Tensor

Origin: TypeAlias = Sequence[TileLike] | TileLike
Step: TypeAlias = Sequence[TileLike] | TileLike | None
AtomicOperation: TypeAlias = Literal["add", "min", "max", "and", "or", "xor", "exchange"]

_MISSING = SampledAxis(ONE, ZERO, Edge.fill(0), is_missing=True)


class TensorSampler(NotOneValue):
    """Loads and stores tiles of one shape at any origin, inside the tensor or not. Made by `tensor.sampler`.

    An origin has one coordinate for each axis. Row r of a tile lies at y + r * `step` or, given an
    index tile, at y + `rows`[r], where -1 means padding. On a tensor of one axis, both act on x.
    A sampler with a box takes one step for each of the box's axes.
    """

    _FIX = "load a tile from it"

    def __init__(
        self,
        tensor: Tensor,
        shape: tuple[int, ...],
        layout: Layout,
        axes: Sequence[SampledAxis],
        box: tuple[int, ...] | None = None,
    ) -> None:
        self.tensor, self.shape, self.layout = tensor, shape, layout
        self._axes = tuple(axes)
        self._rank = len(axes)
        # Which of (..., z, y, x) are the tensor's own, for a checked build's report.
        self._reported_axes = slice(max(2 - len(axes), 0), None)
        *self._outer, self._y, self._x = [_MISSING] * (2 - len(axes)) + list(axes)
        self._box = box or layout.shape[:1]
        if len(self._box) > 1:
            self._outer, self._y = list(axes[: -len(self._box) - 1]), joined(axes[:-1])

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def __repr__(self) -> str:
        return f"TensorSampler({self.tensor.name!r}, {self.dtype}, tile {self.shape})"

    def load(self, origin: Origin, *, step: Step = None, rows: Tile | None = None) -> Tile:
        """The tile at `origin`. Its elements outside the tensor follow the edge rules."""
        if self._indexes_x(step, rows):
            return self._from_column(self._as_column().load((*self._origin(origin), 0), step=step, rows=rows))
        tile = self._helper("load", None, origin, step, rows, None).finalize()
        assert tile is not None
        return tile

    def store(
        self,
        origin: Origin,
        tile: TileLike,
        *,
        step: Step = None,
        rows: Tile | None = None,
        mask: TileLike | None = None,
    ) -> None:
        """Writes `tile`, broadcast to the sampler's shape, but not outside the tensor or where `mask` is false."""
        rec, helper = self.tensor._rec, self._helper("store", tile, origin, step, rows, mask)
        in_bulk: Expr = build.FALSE
        statements: Block = ()
        if self.tensor._memory.space == "global" and step is rows is mask is None:
            in_bulk, statements = bulk.store(
                rec, self.tensor._memory, self._axes, self._indices(origin), self._stepped(None), helper._source
            )
        if not statements:
            helper.finalize()
            return
        first = len(rec.scope.statements)
        helper.finalize()
        rec.scope.statements[first:] = [If(in_bulk, statements, tuple(rec.scope.statements[first:]))]

    def stage(self, origin: Origin, *, step: Step = None, depth: int = 2) -> StagedTile:
        """Has the whole group copy the tile at `origin`, which must be the same for all of it, to local memory.

        In a loop, up to `depth` steps' tiles are held at once, so that copies run ahead of their use.
        """
        tensor, rec = self.tensor, self.tensor._rec
        if tensor._access != "input" or tensor._memory.space != "global" or len(self.shape) != 2 or self._rank < 2:
            raise AuthorError("only tiles of two axes, from an input buffer, can be staged; use w.local and w.barrier")
        arrangement = Arrangement.of(self.dtype, *self.layout.shape)
        layout = staging.copy_layout(arrangement, prod(rec.require_group("staging")))
        copier, depth = TensorSampler(tensor, self.shape, layout, self._axes, self._box), static_size("depth", depth, 1)

        def access() -> Access:
            helper = copier._helper("load", None, origin, step, None, None)
            return helper._finish(widest=arrangement.chunk)

        place = self._axes, self._indices(origin), self._stepped(step)
        return StagedTile(staging.stage(rec, tensor._memory, *place, arrangement, layout, depth, access))

    def atomic(
        self,
        operation: AtomicOperation,
        origin: Origin,
        tile: TileLike,
        *,
        step: Step = None,
        rows: Tile | None = None,
        mask: TileLike | None = None,
    ) -> Tile:
        """Like `store`, but combines each element with memory in one step. Returns what was there, or 0 if skipped.

        Of the lanes that hold copies of an element only one acts, and then the result cannot be used.
        """
        if operation not in get_args(AtomicOperation):
            raise AuthorError(f"an atomic operation is one of {get_args(AtomicOperation)}, not {operation!r}")
        needs_integers = operation in ("and", "or", "xor") and self.dtype.kind == "f"
        if self.dtype.itemsize < 4 or needs_integers or self.tensor._memory.space == "image":
            raise AuthorError(f"there is no atomic {operation} for {self}; use a buffer of a 32- or 64-bit type")
        old = self._helper("store", tile, origin, step, rows, mask)._finalize_atomic(operation)
        return self._from_column(old) if self._indexes_x(step, rows) else old

    def valid(self, origin: Origin, *, step: Step = None, rows: Tile | None = None) -> Tile:
        """True for the elements of that load which come from the tensor, and false for fill, clamping and padding."""
        if self._indexes_x(step, rows):
            return self._from_column(self._as_column().valid((*self._origin(origin), 0), step=step, rows=rows))
        rec = self.tensor._rec
        rec.check_lanes(self.layout.lane_count)
        values.check_size(self.layout)
        *outer, y, x = self._full_origin(origin)
        ys = self._row_coordinates(y, step, rows)
        first = Coordinate.of(as_index(rec, x, "x"), rec.lane_offset(self.layout.column_digits, "lane_column"))
        width = values.vector_width(self.layout)
        xs = [first.plus(offset) for offset in register_offsets(self.layout.column_digits)[::width]]
        y_axis = self._y.for_access(rec, [(at, 1) for at in ys], writing=False)
        x_axis = self._x.for_access(rec, [(at, width) for at in xs], writing=False)
        planes = [Coordinate.of(as_index(rec, each, "a coordinate")) for each in outer]
        terms = [
            term
            for axis, at in zip(self._outer, planes, strict=True)
            for term in axis.for_access(rec, [(at, 1)], writing=False).contains(at)
        ]
        columns = [rec.bind(_lanes_inside(x_axis, at, width)) for at in xs]
        flags = [rec.bind(build.all_of([*terms, *y_axis.contains(at), at.present or build.TRUE])) for at in ys]
        vectors = [
            rec.bind(build.apply("logical_and", build.splat(flag, width), each)) for flag in flags for each in columns
        ]
        loaded = _any_loaded(*outer, y, x, step, rows)
        return Tile(rec, values.from_vectors(bool_, self.shape, self.layout, vectors, loaded))

    def _helper(
        self, op: Literal["load", "store"], tile: Any, origin: Origin, step: Any, rows: Any, mask: Any
    ) -> MemoryOpHelper:
        if self._indexes_x(step, rows):
            tile, mask = (_to_column(self, each) for each in (tile, mask))
            return self._as_column()._helper(op, tile, (*self._origin(origin), 0), step, rows, mask)
        *outer, y, x = self._full_origin(origin)
        helper = (MemoryOpImage2dHelper if self.tensor._memory.space == "image" else MemoryOpBufferHelper)(self, op)
        self.tensor._rec.check_lanes(self.layout.lane_count)
        values.check_size(self.layout)
        coordinates = self._row_coordinates(y, step, rows)
        helper.initialize(tile, x, outer[-1] if outer else 0, outer[:-1], mask=mask)
        helper._scatters |= _any_loaded(y, step, rows)
        for row, at in enumerate(coordinates):
            helper.write_row(row, at)
        return helper

    def _origin(self, origin: Any) -> list[Any]:
        coordinates = as_list(origin)
        if len(coordinates) != self._rank:
            raise AuthorError(f"{self} needs {self._rank} coordinates, one for each axis, not {len(coordinates)}")
        return coordinates

    def _indices(self, origin: Origin) -> list[Expr]:
        return [as_index(self.tensor._rec, each, "a coordinate") for each in self._origin(origin)]

    def _full_origin(self, origin: Origin) -> list[Any]:
        """(..., y, x). A box's y is the list of its coordinates."""
        *before, x = [0] * (2 - self._rank) + self._origin(origin)
        count = len(self._outer)
        return [*before[:count], before[count:] if self._y.is_box else before[count], x]

    def _stepped(self, step: Any) -> Box:
        steps = [1] * len(self._box) if step is None else as_list(step)
        if len(steps) != len(self._box):
            raise AuthorError(f"step= needs {len(self._box)} values, one for each axis that the rows run over")
        return Box(self._box, tuple(as_index(self.tensor._rec, each, "step") for each in steps))

    def _row_coordinates(self, y: Any, step: Any, rows: Any) -> list[Coordinate]:
        rec, digits = self.tensor._rec, self.layout.row_digits
        if self._y.is_box:
            if rows is not None:
                raise AuthorError("box= and rows= both place the rows; give only one")
            origin = [as_index(rec, each, "a coordinate") for each in y]
            return self._stepped(step).rows(rec, self._axes[len(self._outer) : -1], origin, digits)
        top = as_index(rec, y, "y")
        if rows is not None:
            if step is not None:
                raise AuthorError("step= and rows= both place the rows; give only one")
            return [
                Coordinate(rec.bind(build.add(top, index)), present=build.apply("not_equal", index, -1))
                for index in self._row_indices(rows)
            ]
        (stride,) = self._stepped(step).steps
        shift = build.multiply(rec.lane_offset(digits, "lane_row"), stride)
        if (fixed := build.value_of(stride)) is not None:
            return [Coordinate.of(top, shift).plus(offset * int(fixed)) for offset in register_offsets(digits)]
        first = rec.bind(build.add(top, shift))
        return [
            Coordinate(rec.bind(build.add(first, build.multiply(stride, each)))) for each in register_offsets(digits)
        ]

    def _row_indices(self, rows: Any) -> list[Expr]:
        rec, height = self.tensor._rec, self.layout.shape[0]
        indices = as_operand(rec, rows)
        shapes = [(height,), (height, 1)] + [()] * (height == 1)
        if not isinstance(indices, Value) or indices.dtype.kind not in "iu" or indices.shape not in shapes:
            raise AuthorError(f"rows= takes an integer tile of shape {shapes[0]} or {shapes[1]}, not {rows!r}")
        column = values.transposed(indices, (height, 1)) if len(indices.shape) == 1 else indices
        frame = Layout(self.layout.row_digits, (), self.layout.lane_count)
        column = values.broadcast_into(column, (height, 1), frame, "a column of the sampler's tile")
        entries = [rec.bind(vector) for vector in column.vectors()]
        if indices.dtype is dtypes.u64:  # Too large for an i64 is outside, and must not wrap around to -1.
            entries = [build.make("saturate", i64, 1, (entry,)) for entry in entries]
        return [build.cast(entry, i64) for entry in entries]

    def _indexes_x(self, step: Any, rows: Any) -> bool:
        return self._rank == 1 and (step is not None or rows is not None)

    def _as_column(self) -> TensorSampler:
        """A sampler of one axis as one of two, whose rows are single elements."""
        if self.tensor._memory.space == "image":
            raise AuthorError("step= and rows= need an image of at least two axes")
        column = TensorSampler(self.tensor, self.layout.T.shape, self.layout.T, [self._x, _MISSING])
        column._reported_axes = slice(1)
        return column

    def _from_column(self, column: Tile) -> Tile:
        return type(column)(column._rec, values.transposed(column._value, self.shape))


def _any_loaded(*given: Any) -> bool:
    return any(_any_loaded(*each) if is_sequence(each) else is_loaded(each) for each in given)


def _to_column(sampler: TensorSampler, given: Any) -> Any:
    rec = sampler.tensor._rec
    if given is None or not isinstance(value := as_operand(rec, given), Value):
        return given

    def turn(row: Value) -> Value:
        return values.transposed(row, row.layout.T.shape)

    return Tile(rec, rec.untyped.note(turn(value), turn, value))


def _lanes_inside(axis: SampledAxis, at: Coordinate, width: int) -> Expr:
    """Compares small lane numbers, which stay 32 bits wide whatever the coordinate is."""
    if width == 1:
        return build.all_of(axis.contains(at))
    start = build.apply("minimum", build.apply("maximum", at.position(), -width), axis.extent)
    low, high = (
        build.splat(build.cast(build.apply("minimum", build.subtract(end, start), width), i32), width)
        for end in (build.apply("maximum", start, 0), axis.extent)
    )
    lanes = build.pack([build.const(i32, lane) for lane in range(width)])
    return build.apply("logical_and", build.apply("less_equal", low, lanes), build.less(lanes, high))
