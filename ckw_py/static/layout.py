"""Which work-item holds which element of a tile."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import NamedTuple, TypeAlias

from ckw_py.errors import AuthorError
from ckw_py.static import pictures
from ckw_py.static.array import static_size
from ckw_py.static.limits import check_items

# A row of more registers than this is generated for a short build, and not for the last of its speed.
WIDE_ROW = 128
# The most rows and columns that a notebook's picture has.
_DRAWN = 64


class Digit(NamedTuple):
    """One digit of a coordinate: `lane // lane_stride % size`, or part of a register's number if the stride is 0."""

    size: int
    lane_stride: int = 0


# An axis's digits, the most significant first.
Axis: TypeAlias = tuple[Digit, ...]


@dataclass(frozen=True, repr=False)
class Layout:
    """A map from (lane, register) to (row, column), where a lane is a work-item of the group.

    Build one from `Layout.lanes` and `Layout.registers`. `outer * inner` puts a copy of
    `inner` at each position of `outer`.
    """

    row_digits: Axis
    column_digits: Axis
    # Lanes that differ only in ways that no digit reads hold copies of the same elements.
    lane_count: int = 1

    @staticmethod
    def lanes(rows: int, columns: int) -> Layout:
        """One element for each of rows * columns work-items, numbered along the rows."""
        rows, columns = static_size("rows", rows, 1), static_size("columns", columns, 1)
        return Layout(tidy((Digit(rows, columns),)), tidy((Digit(columns, 1),)), rows * columns)

    @staticmethod
    def registers(rows: int, columns: int) -> Layout:
        """A block that one work-item holds whole."""
        return private_layout(static_size("rows", rows, 1), static_size("columns", columns, 1))

    def __mul__(self, inner: Layout) -> Layout:
        if not isinstance(inner, Layout):
            return NotImplemented

        def nest(outer_axis: Axis, inner_axis: Axis) -> Axis:
            return tidy((*(Digit(size, stride * inner.lane_count) for size, stride in outer_axis), *inner_axis))

        return Layout(
            nest(self.row_digits, inner.row_digits),
            nest(self.column_digits, inner.column_digits),
            self.lane_count * inner.lane_count,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return extent(self.row_digits), extent(self.column_digits)

    @property
    def T(self) -> Layout:
        return Layout(self.column_digits, self.row_digits, self.lane_count)

    def elements(self, lane: int) -> list[tuple[int, int]]:
        """The (row, column) of each of a lane's registers, in order."""
        check_items(prod(size for size, stride in self.row_digits + self.column_digits if not stride))
        top, left = (
            sum(lane // stride % size * weight for size, stride, weight in lane_digits(axis))
            for axis in (self.row_digits, self.column_digits)
        )
        rows, columns = register_offsets(self.row_digits), register_offsets(self.column_digits)
        return [(top + row, left + column) for row in rows for column in columns]

    def __repr__(self) -> str:
        def words(axis: Axis) -> str:
            parts = [f"{size} lanes {stride} apart" if stride else f"{size} registers" for size, stride in axis]
            return " x ".join(parts) or "1"

        return f"Layout(rows: {words(self.row_digits)}; columns: {words(self.column_digits)}; {self.lane_count} lanes)"

    def _repr_svg_(self) -> str:
        """For a notebook. Of the lanes that hold copies of an element, it names the first."""
        rows, columns = (range(min(n, _DRAWN)) for n in self.shape)
        down, across = [_holder(self.row_digits, y) for y in rows], [_holder(self.column_digits, x) for x in columns]
        width = prod(size for size, stride in self.column_digits if not stride)
        cells = {(y, x): (down[y][0] + across[x][0], down[y][1] * width + across[x][1]) for y in rows for x in columns}
        corner = f", in the first {len(rows)}x{len(columns)}" * (max(self.shape) > _DRAWN)
        return pictures.layout(f"lane:register of each element of a {self.shape} tile{corner}", cells)


def _holder(axis: Axis, coordinate: int) -> tuple[int, int]:
    """What a coordinate adds to the number of its lane, and its place among that lane's along the axis."""
    lane, register, registers = 0, 0, 1
    for size, stride in reversed(axis):
        coordinate, digit = divmod(coordinate, size)
        if stride:
            lane += digit * stride
        else:
            register, registers = register + digit * registers, registers * size
    return lane, register


@cache
def private_layout(rows: int, columns: int) -> Layout:
    return Layout(tidy((Digit(rows),)), tidy((Digit(columns),)))


def tidy(axis: Axis) -> Axis:
    """The one form of an axis, so that equal maps compare equal."""
    digits: list[Digit] = []
    for digit in axis:
        if digit.size == 1:
            continue
        if digits and digits[-1].lane_stride == digit.lane_stride * digit.size:
            digit = Digit(digits.pop().size * digit.size, digit.lane_stride)
        digits.append(digit)
    return tuple(digits)


def extent(axis: Axis) -> int:
    return prod(digit.size for digit in axis)


@cache
def register_offsets(axis: Axis) -> tuple[int, ...]:
    """Where along the axis each of lane 0's registers lies."""
    offsets = [0]
    for size, lane_stride in axis:
        offsets = [offset * size + value for offset in offsets for value in range(1 if lane_stride else size)]
    return tuple(offsets)


def lane_digits(axis: Axis) -> list[tuple[int, int, int]]:
    """(size, lane stride, weight in the coordinate) of each digit that the lane decides."""
    return [(size, stride, extent(axis[at + 1 :])) for at, (size, stride) in enumerate(axis) if stride]


def copy_digits(layout: Layout) -> list[Digit]:
    """The digits of the lane's number that tell copies of one element apart."""
    copies, covered = [], 1
    used = [digit for digit in layout.row_digits + layout.column_digits if digit.lane_stride]
    for size, stride in [*sorted(used, key=lambda digit: digit.lane_stride), Digit(1, layout.lane_count)]:
        if stride > covered:
            copies.append(Digit(stride // covered, covered))
        covered = stride * size
    return copies


def run_length(axis: Axis) -> int:
    """How many neighbouring elements a lane holds."""
    return axis[-1].size if axis and not axis[-1].lane_stride else 1


def fit(layout: Layout, rows: int, columns: int) -> Layout:
    """`layout` repeated to cover a tile. Along an axis of extent 1, every lane gets a copy."""

    def cover(axis: Axis, length: int) -> Axis:
        if length == 1:
            return ()
        if length % extent(axis):
            raise AuthorError(
                f"a layout of shape {layout.shape} cannot cover a {rows}x{columns} tile; "
                "make the tile's extents multiples of the layout's"
            )
        return tidy((Digit(length // extent(axis)), *axis))

    return Layout(cover(layout.row_digits, rows), cover(layout.column_digits, columns), layout.lane_count)


def vector_width(layout: Layout) -> int:
    """Of the vectors that hold a lane's elements. OpenCL's widest has 16."""
    run = run_length(layout.column_digits)
    return min(run & -run, 16)


def register_shape(layout: Layout) -> tuple[int, int]:
    return len(register_offsets(layout.row_digits)), len(register_offsets(layout.column_digits))


@cache
def row_vectors(layout: Layout) -> tuple[tuple[int, int], ...]:
    """The first register and the width of each vector in which one of a lane's rows is worked on.

    A wide row takes vectors of 16 whatever its length, since thousands of narrow ones take minutes to build.
    """
    length, width, start = register_shape(layout)[1], vector_width(layout), 0
    if length == run_length(layout.column_digits) > WIDE_ROW:
        width = 16
    vectors = []
    while start < length:
        vectors.append((start, min(width, 1 << (length - start).bit_length() - 1)))
        start += vectors[-1][1]
    return tuple(vectors)
