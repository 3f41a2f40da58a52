"""Changes of a tile's layout, by shuffles or by way of the writer's own memory."""

from dataclasses import replace
from math import prod

from ckw_py import dtypes
from ckw_py.ir import build
from ckw_py.ir.build import ZERO
from ckw_py.ir.local import Arrangement
from ckw_py.static.layout import Layout, lane_digits, register_shape, vector_width
from ckw_py.writer import arithmetic, shuffles, values
from ckw_py.writer.lane_moves import LaneMove
from ckw_py.writer.memory.access import guarded
from ckw_py.writer.memory.staged import LocalBlock
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value


def to_layout(rec: Recorder, value: Value, layout: Layout) -> Value:
    rec.check_lanes(layout.lane_count)
    values.check_size(layout)
    have = value.layout
    if (have.row_digits, have.column_digits) == (layout.row_digits, layout.column_digits):
        return value if have == layout else replace(value, layout=layout)
    # A half-precision result has the digits of f32 until it is stored, and must keep them.
    is_exact = value.dtype in dtypes.HALVES and all(
        arithmetic.before_widening(rec, each, value.dtype) for each in value.vectors()
    )
    stored = value.dtype if is_exact else dtypes.compute_type(value.dtype)
    move = LaneMove.between(have, layout) if have.lane_count > 1 and stored.itemsize == 4 else None
    if move is None or move.span > shuffles.widths(rec)[0] or have.lane_count % move.span:
        return _through_memory(rec, value, layout, stored)
    width = vector_width(layout)
    like = [build.const(stored, 0, width)] * (prod(register_shape(layout)) // width)
    vectors = shuffles.where_possible(
        rec,
        like,
        [move.span],
        lambda _: move.apply(rec, value),
        lambda: _through_memory(rec, value, layout, stored).vectors(),
    )
    if not lane_digits(layout.row_digits + layout.column_digits):
        vectors = [rec.bind(build.apply("uniform", each)) for each in vectors]
    return values.from_vectors(value.dtype, value.shape, layout, vectors, value.loaded)


def _through_memory(rec: Recorder, value: Value, layout: Layout, stored: dtypes.DType) -> Value:
    have, (rows, columns) = value.layout, layout.shape
    is_shared = have.lane_count > 1
    # The odd row length spreads a column over the banks.
    pitch = columns | 1 if is_shared and min(rows, columns) > 1 else columns
    memory = rec.scratch(stored, rows * pitch) if is_shared else rec.allocate_private("whole", stored, rows * pitch)
    block = LocalBlock(Arrangement(stored, rows, pitch, pitch, swizzled=False), memory, ZERO, rec=rec, scope=rec.scope)

    with rec.capture() as stores:
        block.write(rec, arithmetic.stored(rec, value, stored))
    for statement in guarded(rec.holds_first_copy(have), stores):
        rec.emit(statement)
    if is_shared:
        rec.barrier()
    moved = block.read(layout)
    if is_shared:
        rec.barrier()
    return replace(moved, dtype=value.dtype, shape=value.shape, loaded=value.loaded)
