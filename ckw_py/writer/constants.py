"""Tiles that need no load: constants, and positions within a tile."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number, i32
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.static.array import is_sequence, static_sizes
from ckw_py.static.layout import Layout, fit, private_layout, register_offsets
from ckw_py.tiles.shapes import Shape, matrix_shape
from ckw_py.tiles.types import common_type
from ckw_py.writer import arithmetic, values
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value

_NOT_NUMBERS = "a constant is a number, or lists or an array of numbers with rows of equal length"


def frame(lengths: Sequence[int], layout: Layout | None = None) -> tuple[Shape, Layout]:
    shape = static_sizes("a tile's extent", lengths)
    layout = fit(layout or private_layout(1, 1), *matrix_shape(shape))
    values.check_size(layout)
    return shape, layout


def from_array(rec: Recorder, given: Any, dtype: DType | None) -> Value:
    _check_lengths(given)
    # As objects, Python's integers keep every bit.
    try:
        array = np.asarray(given, None if isinstance(given, np.ndarray | np.generic) else object)
    except ValueError:
        raise AuthorError(_NOT_NUMBERS) from None
    shape, layout = frame(array.shape)
    numbers = [each.item() if isinstance(each, np.generic) else each for each in array.ravel().tolist()]
    if not all(isinstance(number, int | float) for number in numbers):
        raise AuthorError(_NOT_NUMBERS)
    if dtype is None and array.dtype == object:
        value = _from_numbers(numbers, common_type(numbers), shape, layout)
        return rec.untyped.note(value, lambda: _from_numbers(numbers, dtypes.f64, shape, layout))
    return _from_numbers(numbers, dtype or dtypes.as_dtype(array.dtype), shape, layout)


def _check_lengths(given: Any) -> None:
    """Before NumPy reads every item."""
    lengths: list[int] = []
    while is_sequence(given) and not isinstance(given, str) and len(given) and len(lengths) < 2:
        lengths.append(len(given))
        given = given[0]
    frame(lengths)


def _from_numbers(numbers: list[Number], dtype: DType, shape: Shape, layout: Layout) -> Value:
    registers = [values.from_number(number, dtype).registers[0] for number in numbers]
    if dtype in dtypes.HALVES:
        registers = [(build.const(dtypes.f32, dtypes.round_to(dtype, number)), 0) for number in numbers]
    return values.from_registers(dtype, shape, layout, registers)


def indices(rec: Recorder, shape: Shape, layout: Layout) -> list[Value]:
    rec.check_lanes(layout.lane_count)
    found = []
    for digits, name in ((layout.row_digits, "lane_row"), (layout.column_digits, "lane_column")):
        along = Layout((), digits, layout.lane_count)
        values.check_size(along)
        offsets = [(build.const(i32, offset), 0) for offset in register_offsets(digits)]
        first = values.from_scalar(build.cast(rec.lane_offset(digits, name), i32))
        found.append(arithmetic.apply(rec, "add", values.from_registers(i32, along.shape, along, list(offsets)), first))
    rows, columns = found
    if len(shape) == 2:
        return [values.transposed(rows, rows.shape[::-1]), columns]
    return [values.view(columns, 0)][: len(shape)]
