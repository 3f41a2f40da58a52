"""How a staged block lies in local memory."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

from ckw_py.dtypes import DType
from ckw_py.ir import build, facts
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.builder import Builder, StoredTile
from ckw_py.ir.expr import Expr, Memory
from ckw_py.ir.statements import Store
from ckw_py.static.layout import Layout, register_offsets, register_shape, vector_width

CHUNK_BYTES = 16
SLOT_ALIGNMENT_BYTES = 1024
_BANK_ROW_BYTES = 128


@dataclass(frozen=True)
class Arrangement:
    """Panels of `panel` columns, one after another, each in rows.

    Within a swizzled panel each row's 16-byte chunks are permuted, so that eight rows of one column lie in
    eight different banks. It is the pattern that TMA writes and that wgmma reads.
    """

    dtype: DType
    rows: int
    columns: int
    panel: int
    swizzled: bool

    @staticmethod
    def of(dtype: DType, rows: int, columns: int) -> Arrangement:
        row_bytes = columns * dtype.itemsize
        panel_bytes = next((size for size in (128, 64, 32) if row_bytes % size == 0), 0)
        # No matrix instruction reads 32-bit types, and their long rows are read along the row.
        if not panel_bytes or rows % 8 or (dtype.itemsize == 4 and row_bytes > _BANK_ROW_BYTES):
            return Arrangement(dtype, rows, columns, columns, swizzled=False)
        return Arrangement(dtype, rows, columns, panel_bytes // dtype.itemsize, swizzled=True)

    def padded(self) -> Arrangement:
        """For lanes that read down long rows, which would all start in one bank. No copy engine writes this."""
        clashes = not self.swizzled and self.panel_bytes % _BANK_ROW_BYTES == 0
        return replace(self, panel=self.panel + self.chunk) if clashes else self

    @property
    def chunk(self) -> int:
        return CHUNK_BYTES // self.dtype.itemsize

    @property
    def panel_bytes(self) -> int:
        return self.panel * self.dtype.itemsize

    @property
    def slot_elements(self) -> int:
        unit = (SLOT_ALIGNMENT_BYTES if self.swizzled else _BANK_ROW_BYTES) // self.dtype.itemsize
        return -(-self.rows * max(self.columns, self.panel) // unit) * unit

    def offset(self, row: Expr, column: Expr) -> Expr:
        """Constant terms stay outside the swizzle where they can, so that many addresses share one register."""
        (row_rest, row_term), (column_rest, column_term) = build.split_constant(row), build.split_constant(column)
        start = build.add(build.multiply(row_rest, self.panel), row_term * self.panel)
        if not self.swizzled:
            return build.add(start, column)
        panels, column = column_term // self.panel, build.add(column_rest, column_term % self.panel)
        if facts.of(column).high >= self.panel:
            start = build.add(
                start, build.multiply(build.apply("floor_divide", column, self.panel), self.rows * self.panel)
            )
            column = build.apply("remainder", column, self.panel)
        in_eight = build.apply("remainder", build.add(row_rest, row_term % 8), 8)
        phase = build.apply("floor_divide", in_eight, _BANK_ROW_BYTES // self.panel_bytes)
        column = build.apply("bitwise_xor", column, build.multiply(phase, self.chunk))
        return build.add(build.add(start, column), panels * self.rows * self.panel)


@dataclass(frozen=True, eq=False)
class ArrangedMatrix:
    """Rows and columns are those of the matrix as it is seen, after any transposition."""

    arrangement: Arrangement
    transposed: bool = field(default=False, kw_only=True)

    @property
    def dtype(self) -> DType:
        return self.arrangement.dtype

    @property
    def shape(self) -> tuple[int, int]:
        stored = self.arrangement.rows, self.arrangement.columns
        return stored[::-1] if self.transposed else stored

    @property
    def T(self) -> Self:
        return replace(self, transposed=not self.transposed)


@dataclass(frozen=True, eq=False)
class LocalMatrix(ArrangedMatrix):
    memory: Memory
    base: Expr

    def address(self, row: Expr, column: Expr) -> Expr:
        offset = self.arrangement.offset(*((column, row) if self.transposed else (row, column)))
        rest, term = build.split_constant(offset)
        return build.address(self.memory, build.add(build.add(self.base, rest), term))

    def segments(self, builder: Builder, layout: Layout, top: Expr = ZERO, left: Expr = ZERO) -> list[tuple[Expr, int]]:
        """The address and width of each vector of this lane's registers. `left` is a multiple of the width."""
        assert not self.transposed
        width = min(vector_width(layout), self.arrangement.chunk)
        top = build.add(top, builder.lane_offset(layout.row_digits, "lane_row"))
        left = build.add(left, builder.lane_offset(layout.column_digits, "lane_column"))
        return [
            (self.address(build.add(top, row), build.add(left, column)), width)
            for row in register_offsets(layout.row_digits)
            for column in register_offsets(layout.column_digits)[::width]
        ]

    def write(self, builder: Builder, tile: StoredTile) -> None:
        for at, (address, width) in enumerate(self.segments(builder, tile.layout)):
            row, column = divmod(at * width, register_shape(tile.layout)[1])
            builder.emit(Store(address, ONE, tile.vector(row, column, width)))
