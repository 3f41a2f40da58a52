"""Tensors, and the samplers that read and write them: each a tile shape and a rule for each edge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any, Literal, NoReturn, TypeAlias, get_args

from ckw_py import dtypes
from ckw_py.dtypes import bool_, compute_type, i32
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.ir.local import Arrangement
from ckw_py.ir.region import Box
from ckw_py.ir.statements import Block, Call, If
from ckw_py.kernel import TileAccess
from ckw_py.static.array import MultiIndex, is_sequence, static_size, static_sizes
from ckw_py.static.layout import Layout, fit, private_layout, register_offsets, row_vectors
from ckw_py.tiles.shapes import matrix_shape
from ckw_py.tiles.tile import Tile, TileLike
from ckw_py.writer import values
from ckw_py.writer.memory import staging
from ckw_py.writer.memory.access import Access
from ckw_py.writer.memory.addressing import Coordinate, SampledAxis
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.memory_helpers import MemoryOpHelper, helper_for
from ckw_py.writer.memory.sampling import MISSING, Origin, Sampling, Step, Storage
from ckw_py.writer.memory.scattered import Scattered, with_other
from ckw_py.writer.memory.staged import StagedTile
from ckw_py.writer.memory.unstaged import UnstagedBlock
from ckw_py.writer.operand import as_index, as_operand, is_loaded, scalar_tile
from ckw_py.writer.values import Value

AtomicOperation: TypeAlias = Literal["add", "min", "max", "and", "or", "xor", "exchange", "compare_exchange"]


@dataclass(eq=False, repr=False)
class Tensor(Storage):
    """An argument of a kernel, or local memory. It is read and written through samplers.

    Its extents and strides are Python integers where they are static, and scalar tiles where they are not.
    """

    _FIX = "load a tile through a sampler"

    @property
    def shape(self) -> MultiIndex:
        return MultiIndex(map(self._component, self._extents))

    @property
    def size(self) -> int | Tile:
        total: int | Tile = prod(self.shape)
        return total

    @property
    def strides(self) -> MultiIndex:
        """In elements."""
        if self._memory.space == "image":
            raise AuthorError(f"{self.name!r} is an image, which has no strides")
        return MultiIndex(map(self._component, self._strides))

    @property
    def offset(self) -> int | Tile:
        """Elements between the buffer's start and the tensor's first."""
        return self._component(build.param("offset", self.name)) if self._memory.space == "global" else 0

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, {len(self._extents)} axes)"

    def __getitem__(self, key: Any) -> NoReturn:
        raise AuthorError("a tensor is read through a sampler: tensor.sampler(tile_shape).load(origin)")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise AuthorError("a tensor is written through a sampler: tensor.sampler(tile_shape).store(origin, tile)")

    def sampler(
        self,
        tile_shape: int | Sequence[int] = (),
        *,
        x: Edge | None = None,
        y: Edge | None = None,
        z: Edge | None = None,
        batch: Edge | None = None,
        edges: Edge | None = None,
        collapse: bool = False,
        box: Sequence[int] | None = None,
        layout: Layout | None = None,
    ) -> TensorSampler:
        """Tiles over the last axes. `edges` is the rule for the axes that get none; the default is Edge.fill(0).

        `collapse` joins z and y into one axis, under y's rule. `layout` spreads each tile over a work-group.
        With `box`, a tile's rows run in C order over that many axes before x, with those extents.
        """
        shape = static_sizes("a tile's extent", tile_shape)
        rows, columns = matrix_shape(shape)
        rank = len(self._extents)
        if collapse and (rank < 3 or z is not None):
            raise AuthorError("collapse= joins z and y under y's rule, so it needs three or more axes, and no z=")
        if prod(shape[: max(len(shape) - rank, 0)]) > 1:
            raise AuthorError(f"a tile of shape {shape} has more axes than {self}")
        for name, rule, least_rank in (("x", x, 1), ("y", y, 2), ("z", z, 3), ("batch", batch, 4), ("edges", edges, 0)):
            if rule is not None:
                self._check_rule(name, rule, least_rank)
        if layout is not None and not isinstance(layout, Layout):
            raise AuthorError(f"layout= takes a ckw.Layout, not {layout!r}")

        if layout and layout.lane_count > 1 and self._memory.space == "private":
            raise AuthorError(f"{self.name!r} is each work-item's own, so its tiles have no lanes; leave layout= out")
        if not self._memory.is_array:
            self._rec.tiles[self.name, shape] = None
        rules = ([batch] * rank + [z, y, x])[3:]
        axes = [
            SampledAxis(extent, stride, rule or edges or Edge.fill(0))
            for extent, stride, rule in zip(self._extents, self._strides, rules, strict=True)
        ]
        if collapse:
            axes[-3:-1] = [self._collapsed(*axes[-3:-1])]
        layout = fit(layout, rows, columns) if layout else private_layout(rows, columns)
        return TensorSampler(self, shape, layout, axes, None if box is None else self._checked_box(box, rows, axes))

    def _checked_box(self, box: Any, rows: int, axes: Sequence[SampledAxis]) -> tuple[int, ...]:
        extents = static_sizes("a box's extent", box)
        if not 0 < len(extents) < len(axes) or prod(extents) != rows:
            raise AuthorError(f"box={extents} must give extents on axes before x of {self} that make {rows} rows")
        if self._memory.space == "image" or any(axis.collapsed for axis in axes):
            raise AuthorError("box= does not work with images or with collapse=")
        if any(axis.edge.rule != "fill" or repr(axis.edge) != repr(axes[0].edge) for axis in axes):
            raise AuthorError("box= needs one fill for all axes; give it as edges=ckw.Edge.fill(value)")
        return extents

    def _check_rule(self, name: str, rule: Any, least_rank: int) -> None:
        if not isinstance(rule, Edge):
            raise AuthorError(f"{name}= takes an edge rule, such as ckw.Edge.fill(0) or ckw.Edge.CLAMP, not {rule!r}")
        if len(self._extents) < least_rank:
            raise AuthorError(f"{self} has no {name} axis; x is the last axis, y the one before it, then z and batch")
        if not dtypes.holds(self.dtype, rule.value):
            raise AuthorError(f"the fill value {rule.value!r} does not fit in {self.name!r}, which is {self.dtype}")

    def _collapsed(self, z: SampledAxis, y: SampledAxis) -> SampledAxis:
        joined: Expr = build.param("joined", self.name, dtypes.bool_)
        if self._memory.space != "global":
            joined = build.const(dtypes.bool_, z.stride == build.apply("scale", y.extent, y.stride))
        return SampledAxis(build.apply("scale", z.extent, y.extent), y.stride, y.edge, (joined, y.extent, z.stride))

    def _check_atomic(self, operation: str, expected: Any) -> None:
        if operation not in get_args(AtomicOperation):
            raise AuthorError(f"an atomic operation is one of {get_args(AtomicOperation)}, not {operation!r}")
        if (operation == "compare_exchange") != (expected is not None):
            raise AuthorError('"compare_exchange" needs expected=, the value to replace; no other atomic takes it')
        needs_integers = operation in ("and", "or", "xor") and self.dtype.kind == "f"
        if self.dtype.itemsize < 4 or needs_integers or self._memory.space in ("image", "private"):
            raise AuthorError(f"there is no atomic {operation} for {self}; use a buffer of a 32- or 64-bit type")

    def _component(self, value: Expr) -> int | Tile:
        fixed = build.value_of(value)
        return scalar_tile(self._rec, value, self._rec.root) if fixed is None else int(fixed)


class TensorSampler(Sampling):
    """Loads and stores tiles of one shape at any origin, inside the tensor or not. Made by `tensor.sampler`.

    An origin has one coordinate for each axis. Row r of a tile lies at y + r * `step` or, given an
    index tile, at y + `rows`[r], where -1 means padding. On a tensor of one axis, both act on x.
    A sampler with a box takes one step for each of the box's axes.
    """

    _FIX = "load a tile from it"
    tensor: Tensor

    def load(
        self,
        origin: Origin,
        mask: TileLike | None = None,
        other: TileLike = 0,
        *,
        step: Step = None,
        rows: Tile | None = None,
    ) -> Tile:
        """The tile at `origin`. Its elements outside the tensor follow the edge rules.

        Where `mask` is false nothing is read, and the element is `other`.
        """
        tile = self._helper("load", None, origin, step, rows, mask).finalize()
        assert tile is not None
        return with_other(self._from_column(tile) if self._indexes_x(step, rows) else tile, mask, other)

    def gather(self, indices: Origin, mask: TileLike | None = None, other: TileLike = 0) -> Tile:
        """Like `load`, with an integer tile or number for each axis. They broadcast to the result's shape.

        The edge rules apply, to -1 as to any other index. The sampler's own shape does not matter.
        """
        return with_other(Scattered(self, indices, mask).gather(), mask, other)

    def scatter(self, indices: Origin, tile: TileLike, mask: TileLike | None = None) -> None:
        """Like `store`, at the places that `gather` would read. Of several writes to one place, any may win."""
        Scattered(self, indices, mask).scatter(tile)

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
        clipped = all(x.edge not in (Edge.UNCHECKED, Edge.OVERLAPPING_MIN) and not x.collapsed for x in self._axes)
        if self.tensor._memory.space == "global" and clipped and step is rows is mask is None:
            in_bulk, statements = staging.bulk_store(rec, self._region(origin, None), helper._source)
        if not statements:
            helper.finalize()
            return
        first = len(rec.scope.statements)
        helper.finalize()
        rec.scope.statements[first:] = [If(in_bulk, statements, tuple(rec.scope.statements[first:]))]

    def stage(
        self, origin: Origin, *, step: Step = None, depth: int = 2, bulk: bool = True, widen: bool = False
    ) -> StagedTile:
        """Has the whole group copy the tile at `origin`, which must be the same for all of it, to local memory.

        In a loop, up to `depth` steps' tiles are held at once, so that copies run ahead of their use.
        `bulk=False` rules out TMA, whose extra warp takes registers. With `widen`, f16 and bf16 become f32 on the way,
        and not at each use. Where the target's local memory is not real, nothing is copied: each use reads the tensor.
        """
        tensor, rec = self.tensor, self.tensor._rec
        if tensor._access != "input" or tensor._memory.space != "global" or len(self.shape) != 2 or self._rank < 2:
            raise AuthorError("only tiles of two axes, from an input buffer, can be staged; use w.local and w.barrier")
        arrangement = Arrangement.of(compute_type(self.dtype) if widen else self.dtype, *self.layout.shape)
        layout = staging.copy_layout(arrangement, prod(rec.require_group("staging")))
        copier, depth = TensorSampler(tensor, self.shape, layout, self._axes, self._box), static_size("depth", depth, 1)
        if rec.target and not rec.target.real_local_memory:
            region, rec.scope.holds_stage = self._region(origin, step), True
            return StagedTile(UnstagedBlock(arrangement, rec=rec, scope=rec.scope, region=region, load=self._load_box))

        def access() -> Access:
            helper = copier._helper("load", None, origin, step, None, None)
            return helper._finish(widest=arrangement.chunk)

        zeros = all(x.edge.rule in ("fill", "skip") and repr(float(x.edge.value)) == "0.0" for x in self._axes)
        in_bulk = bulk and zeros and arrangement.dtype is self.dtype and not any(axis.collapsed for axis in self._axes)
        return StagedTile(staging.stage(rec, self._region(origin, step), in_bulk, arrangement, layout, depth, access))

    def atomic(
        self,
        operation: AtomicOperation,
        origin: Origin,
        tile: TileLike,
        *,
        step: Step = None,
        rows: Tile | None = None,
        mask: TileLike | None = None,
        expected: TileLike | None = None,
    ) -> Tile:
        """Like `store`, but combines each element with memory in one step. Returns what was there, or 0 if skipped.

        "compare_exchange" writes only where memory has the bits of `expected`.
        Of the lanes that hold copies of an element only one acts, and then the result cannot be used.
        """
        self.tensor._check_atomic(operation, expected)
        expected = _to_column(self, expected) if self._indexes_x(step, rows) else expected
        old = self._helper("store", tile, origin, step, rows, mask)._finalize_atomic(operation, expected)
        return self._from_column(old) if self._indexes_x(step, rows) else old

    def prefetch(self, origin: Origin) -> None:
        """Has a CPU start to fetch the cache line at `origin`, which may lie outside. On a GPU it does nothing."""
        rec, memory = self.tensor._rec, self.tensor._memory
        if memory.space != "global" or any(axis.collapsed or axis.is_box for axis in self._axes):
            raise AuthorError("only a buffer can be prefetched, and by a sampler with no box and no collapsed axes")
        places = zip(self._full_origin(origin), (*self._outer, self._y, self._x), strict=True)
        terms = (build.apply("scale", as_index(rec, at, "a coordinate"), axis.stride) for at, axis in places)
        rec.emit(Call("prefetch", (build.address(memory, reduce(build.add, terms)),)))

    def valid(self, origin: Origin, *, step: Step = None, rows: Tile | None = None) -> Tile:
        """True for the elements of that load which lie inside the tensor, and false for the rest and for padding."""
        if self._indexes_x(step, rows):
            return self._from_column(self._as_column().valid((*self._origin(origin), 0), step=step, rows=rows))
        rec = self.tensor._rec
        rec.check_lanes(self.layout.lane_count)
        values.check_size(self.layout)
        *outer, y, x = self._full_origin(origin)
        ys = self._row_coordinates(y, step, rows)
        first = Coordinate.of(as_index(rec, x, "x"), rec.lane_offset(self.layout.column_digits, "lane_column"))
        offsets = register_offsets(self.layout.column_digits)
        xs = [(first.plus(offsets[column]), width) for column, width in row_vectors(self.layout)]
        y_axis = self._y.for_access(rec, [(at, 1) for at in ys], writing=False)
        x_axis = self._x.for_access(rec, xs, writing=False)
        planes = [Coordinate.of(as_index(rec, each, "a coordinate")) for each in outer]
        terms = [
            term
            for axis, at in zip(self._outer, planes, strict=True)
            for term in axis.for_access(rec, [(at, 1)], writing=False).contains(at)
        ]
        columns = [rec.bind(_elements_inside(x_axis, *each)) for each in xs]
        flags = [rec.bind(build.all_of([*terms, *y_axis.contains(at), at.present or build.TRUE])) for at in ys]
        vectors = [
            rec.bind(build.apply("logical_and", build.splat(flag, each.width), each))
            for flag in flags
            for each in columns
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
        helper = helper_for(self, op)
        self.tensor._rec.check_lanes(self.layout.lane_count)
        values.check_size(self.layout)
        if not self.tensor._memory.is_array:
            is_plain = step is rows is None and len(self._box) == 1 and not any(axis.collapsed for axis in self._axes)
            self.tensor._rec.tile_accesses[TileAccess(self.tensor.name, op, self.layout, is_plain)] = None
        coordinates = self._row_coordinates(y, step, rows)
        helper.initialize(tile, x, outer[-1] if outer else 0, outer[:-1], mask=mask)
        helper._scatters |= _any_loaded(y, step, rows)
        for row, at in enumerate(coordinates):
            helper.write_row(row, at)
        return helper

    def _load_box(self, layout: Layout, origin: list[Expr], box: Box) -> Value:
        rec = self.tensor._rec
        at, steps = ([scalar_tile(rec, x) for x in each] for each in (origin, box.steps))
        tile = TensorSampler(self.tensor, layout.shape, layout, self._axes, box.extents).load(at, step=steps)
        value: Value = tile._read(rec)
        return value

    def _indexes_x(self, step: Any, rows: Any) -> bool:
        return self._rank == 1 and (step is not None or rows is not None)

    def _as_column(self) -> TensorSampler:
        """A sampler of one axis as one of two, whose rows are single elements."""
        if self.tensor._memory.space == "image":
            raise AuthorError("step= and rows= need an image of at least two axes")
        column = TensorSampler(self.tensor, self.layout.T.shape, self.layout.T, [self._x, MISSING])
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


def _elements_inside(axis: SampledAxis, at: Coordinate, width: int) -> Expr:
    """Compares small positions, which stay 32 bits wide whatever the coordinate is."""
    if width == 1:
        return build.all_of(axis.contains(at))
    low, high = (build.splat(each, width) for each in axis.part_inside(at, width))
    places = build.pack([build.const(i32, at) for at in range(width)])
    return build.apply("logical_and", build.apply("less_equal", low, places), build.less(places, high))
