"""Where the rows of a sampled tile lie in its tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ckw_py import dtypes
from ckw_py.dtypes import DType, i64
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.expr import Expr, Memory
from ckw_py.ir.region import Box, Region
from ckw_py.static.array import NotOneValue, as_list
from ckw_py.static.layout import Layout, register_offsets
from ckw_py.tiles.tile import TileLike
from ckw_py.writer import values
from ckw_py.writer.memory.addressing import Coordinate, SampledAxis, box_rows, joined
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.operand import as_index, as_operand
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value

Origin: TypeAlias = Sequence[TileLike] | TileLike
Step: TypeAlias = Sequence[TileLike] | TileLike | None
MISSING = SampledAxis(ONE, ZERO, Edge.fill(0), is_missing=True)


@dataclass(eq=False, repr=False)
class Storage(NotOneValue):
    _rec: Recorder
    _memory: Memory
    _extents: tuple[Expr, ...]
    # In elements. For an image, in rows, with 0 for x.
    _strides: tuple[Expr, ...]
    _access: Literal["input", "output", "inout"]
    _has_init: bool = False

    @property
    def name(self) -> str:
        return self._memory.name

    @property
    def dtype(self) -> DType:
        return self._memory.dtype

    def _check_access(self, writing: bool) -> None:
        if writing and self._access == "input":
            raise AuthorError(f"{self.name!r} is an input and cannot be written; declare it with w.inout")
        if not writing and self._access == "output":
            raise AuthorError(f"{self.name!r} is an output and cannot be read; declare it with w.inout")

    def _require_defined_start(self, writes: str) -> None:
        if self._access == "output" and not self._has_init:
            raise AuthorError(
                f"{writes} would leave the rest of {self.name!r} undefined; "
                "declare it with w.output(..., init=0) or with w.inout"
            )

    def _check_scatter(self) -> None:
        self._check_access(writing=True)
        if self._memory.space == "image":
            raise AuthorError("an image is written in whole texels, so it takes no scatter; use a buffer")
        self._require_defined_start("a scatter")

    def _check_atomic_writes(self, scatters_unmasked: bool) -> None:
        self._require_defined_start("atomics")
        if scatters_unmasked:
            raise AuthorError(
                "these atomics are indexed by loaded data, so the fill past its edge would be counted too; "
                "pass mask=sampler.valid(origin) of that load, or mask=True if no fill can occur"
            )


class Sampling(NotOneValue):
    def __init__(
        self,
        tensor: Storage,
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
        *self._outer, self._y, self._x = [MISSING] * (2 - len(axes)) + list(axes)
        self._box = box or layout.shape[:1]
        if len(self._box) > 1:
            self._outer, self._y = list(axes[: -len(self._box) - 1]), joined(axes[:-1])

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def __repr__(self) -> str:
        return f"TensorSampler({self.tensor.name!r}, {self.dtype}, tile {self.shape})"

    def _origin(self, origin: Any) -> list[Any]:
        coordinates = as_list(origin)
        if len(coordinates) != self._rank:
            raise AuthorError(f"{self} needs {self._rank} coordinates, one for each axis, not {len(coordinates)}")
        return coordinates

    def _region(self, origin: Origin, step: Step) -> Region:
        at = [as_index(self.tensor._rec, each, "a coordinate") for each in self._origin(origin)]
        extents, strides = [axis.extent for axis in self._axes], [axis.stride for axis in self._axes]
        return Region(self.tensor._memory, extents, strides, at, self._stepped(step))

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
            return box_rows(rec, self._stepped(step), self._axes[len(self._outer) : -1], origin, digits)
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
