"""The shape of a matrix in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ckw_py.errors import AuthorError
from ckw_py.static.array import MultiIndex, static_size


@dataclass(frozen=True, init=False)
class ConstantMatrixDescriptor:
    """Rows, columns and a row stride. A stride above `columns` pads rows, to spread them over memory banks."""

    rows: int
    columns: int
    row_stride: int

    def __init__(self, rows: int, columns: int, row_stride: int | None = None) -> None:
        object.__setattr__(self, "rows", static_size("rows", rows))
        object.__setattr__(self, "columns", static_size("columns", columns))
        stride = columns if row_stride is None else row_stride
        object.__setattr__(self, "row_stride", static_size("row_stride", stride, columns))

    @property
    def lengths(self) -> MultiIndex:
        """(rows, columns)."""
        return MultiIndex(self.rows, self.columns)

    @property
    def element_count(self) -> int:
        """rows * columns."""
        return self.rows * self.columns

    @property
    def element_space(self) -> int:
        """rows * row_stride: the elements of memory that it takes."""
        return self.rows * self.row_stride

    def offset(self, row: Any, column: Any) -> Any:
        """Where an element lies. Each index is a Python integer or a value on the device."""
        return _widened(row) * self.row_stride + _widened(column)

    def sub_matrix(self, rows: int, columns: int) -> ConstantMatrixDescriptor:
        """A smaller block that keeps the row stride."""
        if static_size("rows", rows) > self.rows or static_size("columns", columns) > self.columns:
            raise AuthorError(f"a {rows}x{columns} block does not fit in {self}")
        return ConstantMatrixDescriptor(rows, columns, self.row_stride)


def _widened(index: Any) -> Any:
    """An offset would wrap around in the type of an 8- or 16-bit index."""
    dtype = getattr(index, "dtype", None)
    return index.astype("int32") if dtype is not None and dtype.kind in "iu" and dtype.itemsize < 4 else index
