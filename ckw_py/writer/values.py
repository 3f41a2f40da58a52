"""What a tile is made of: registers in a layout. Views and broadcasts only rearrange them, and record nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import AuthorError, StaticIndexError
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.static.array import static_index
from ckw_py.static.buffer import StaticBufferTupleOfVector, registers_of
from ckw_py.static.layout import (
    Axis,
    Digit,
    Layout,
    extent,
    private_layout,
    register_offsets,
    register_shape,
    row_vectors,
    tidy,
    vector_width,
)
from ckw_py.tiles.shapes import Shape, broadcast_shape, check_broadcasts_into, full_key, matrix_shape
from ckw_py.tiles.types import TileValue, check_fits
from ckw_py.writer import limits

# A scalar register: a vector, and a position in it.
Register: TypeAlias = tuple[Expr, int]


@dataclass(frozen=True, eq=False)
class Value(TileValue):
    """A tile of one axis lies along the layout's columns. Registers hold `compute_type(dtype)`, row by row."""

    layout: Layout
    registers: StaticBufferTupleOfVector

    def rows(self) -> list[list[Register]]:
        flat, width = list(self.registers), register_shape(self.layout)[1]
        return [flat[start : start + width] for start in range(0, len(flat), width)]

    def vectors(self) -> list[Expr]:
        return [join(self.registers.vector(at)) for at in range(self.registers.vector_count)]

    def vectors_by_row(self) -> list[list[Expr]]:
        """Unlike `vectors`, these may differ in width."""
        return [[join(row[start : start + width]) for start, width in row_vectors(self.layout)] for row in self.rows()]


def check_size(layout: Layout) -> None:
    held = extent(tuple(digit for digit in layout.row_digits + layout.column_digits if not digit.lane_stride))
    fix = "loop over smaller tiles, or spread the tile over a group with layout="
    limits.enforce("elements of one tile in each work-item", held, limits.TILE_REGISTERS, fix)


def from_registers(dtype: DType, shape: Shape, layout: Layout, flat: list[Register], loaded: bool = False) -> Value:
    return Value(dtype, shape, layout, registers_of(vector_width(layout), flat), loaded=loaded)


def from_vectors(dtype: DType, shape: Shape, layout: Layout, vectors: Sequence[Expr], loaded: bool = False) -> Value:
    return from_registers(dtype, shape, layout, split(vectors), loaded)


def from_scalar(scalar: Expr, dtype: DType | None = None) -> Value:
    return from_registers(dtype or scalar.dtype, (), private_layout(1, 1), [(scalar, 0)])


def from_number(number: Number, dtype: DType) -> Value:
    check_fits(number, dtype)
    return from_scalar(build.const(dtypes.compute_type(dtype), number), dtype)


def split(vectors: Sequence[Expr]) -> list[Register]:
    return [(vector, element) for vector in vectors for element in range(vector.width)]


def runs(registers: Sequence[Register]) -> Iterator[tuple[int, int]]:
    """(start, legal width) of the stretches that lie side by side in one vector."""
    start = 0
    while start < len(registers):
        vector, element = registers[start]
        length = 1
        for other, other_element in registers[start + 1 : start + vector.width - element]:
            if other is not vector or other_element != element + length:
                break
            length += 1
        width = 1 << length.bit_length() - 1
        yield start, width
        start += width


def join(registers: Sequence[Register]) -> Expr:
    """The vector of these registers."""
    vector, element = registers[0]
    if len(registers) == 1:
        return build.elements(vector, element)
    if all(other is vector and other_element == element for other, other_element in registers):
        return build.splat(build.elements(vector, element), len(registers))
    return build.pack([build.elements(*registers[start], width) for start, width in runs(registers)])


def transposed(value: Value, shape: Shape) -> Value:
    flat = [register for column in zip(*value.rows(), strict=True) for register in column]
    return from_registers(value.dtype, shape, value.layout.T, flat, value.loaded)


def common_frame(values: Sequence[Value]) -> tuple[Shape, Layout]:
    """The shape and layout that these broadcast to."""
    first = values[0]
    if all(value.layout is first.layout and value.shape == first.shape for value in values):
        return first.shape, first.layout
    shape = broadcast_shape([value.shape for value in values])
    axes: list[Axis] = []
    for candidates in zip(*((value.layout.row_digits, value.layout.column_digits) for value in values), strict=True):
        spread = {digits for digits in candidates if digits}
        if len(spread) > 1:
            layouts = " and ".join(str(value.layout) for value in values if value.shape)
            raise AuthorError(
                f"these tiles have different layouts, {layouts}; give their samplers the same layout=, "
                "or convert one with .to_layout"
            )
        axes.append(spread.pop() if spread else ())
    layout = Layout(axes[0], axes[1], max(value.layout.lane_count for value in values))
    if any(_overlap(row, column) for row in layout.row_digits for column in layout.column_digits):
        raise AuthorError(
            f"the rows and the columns of {layout} would use the same lanes; convert a tile with .to_layout"
        )
    check_size(layout)
    return shape, layout


def _overlap(a: Digit, b: Digit) -> bool:
    return a.lane_stride < b.lane_stride * b.size and b.lane_stride < a.lane_stride * a.size


def broadcast(value: Value, shape: Shape, layout: Layout) -> Value:
    """`value` in a frame that `common_frame` has allowed."""
    if value.layout == layout:
        return value if value.shape == shape else replace(value, shape=shape)
    height, width = register_shape(layout)
    flat = [register for row in value.rows() for register in row * (width // len(row))]
    return from_registers(value.dtype, shape, layout, flat * (height * width // len(flat)), value.loaded)


def broadcast_into(value: Value, shape: Shape, layout: Layout, destination: str) -> Value:
    """`value` in the frame of a place that it is written to."""
    ours = value.layout
    check_broadcasts_into(value.shape, shape, destination)
    same_digits = ours.row_digits in ((), layout.row_digits) and ours.column_digits in ((), layout.column_digits)
    if not same_digits or ours.lane_count > layout.lane_count:
        raise AuthorError(
            f"the tile has {ours}, but {destination} has {layout}; give both the same layout=, "
            "such as layout=tile.layout for the result of a reduction"
        )
    return broadcast(value, shape, layout)


def view(value: Value, key: Any) -> Value:
    """NumPy's basic indexing."""
    keys, rank = full_key(key, value.shape), len(value.shape)
    picks = [(digits, range(1)) for digits in (value.layout.row_digits, value.layout.column_digits)]
    shape = []
    axis = 2 - rank
    for each in keys:
        if each is not None:
            picks[axis] = _pick(picks[axis][0], each)
            axis += 1
        if each is None or isinstance(each, slice):
            shape.append(1 if each is None else extent(picks[axis - 1][0]))
    (row_digits, row_picks), (column_digits, column_picks) = picks
    width = register_shape(value.layout)[1]
    flat = [value.registers[row * width + column] for row in row_picks for column in column_picks]
    layout = Layout(row_digits, column_digits, value.layout.lane_count)
    result = from_registers(value.dtype, tuple(shape), layout, flat, value.loaded)
    return result if layout.shape == matrix_shape(result.shape) else transposed(result, result.shape)


def _pick(digits: Axis, key: Any) -> tuple[Axis, range]:
    """The digits that remain of an axis, and the registers along it that `key` selects."""
    length = extent(digits)
    if isinstance(key, slice):
        for part in (key.start, key.stop, key.step):
            if part is not None:
                static_index(part, 2**62)
        chosen = range(length)[key] if key.step != 0 else range(0)
        if not chosen:
            raise StaticIndexError(f"this slice takes nothing from an axis of extent {length}")
    else:
        chosen = range(start := static_index(key, length), start + 1)
    held = len(register_offsets(digits))
    if held == length:
        return tidy((Digit(len(chosen)),)), chosen
    inner = digits if digits[0].lane_stride else digits[1:]
    unit, unit_held = extent(inner), len(register_offsets(inner))
    if chosen.step != 1 or chosen.start % unit or chosen.stop % unit:
        raise AuthorError(
            f"this axis is spread over lanes, so a view must start and stop at multiples of {unit}; "
            "convert the tile with .to_layout to take any other part"
        )
    first, last = chosen.start // unit, chosen.stop // unit
    return tidy((Digit(last - first), *inner)), range(first * unit_held, last * unit_held)
